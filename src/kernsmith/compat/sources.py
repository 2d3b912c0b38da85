"""A script's sources: their language, their text for a configuration, and how they are compiled.

CUDA sources were written for PyCUDA, which runs nvcc, so their options and implied headers are translated for NVRTC.
"""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kernsmith.cache import BinaryCache, settings
from kernsmith.cache.directory import SOURCES
from kernsmith.compat.formulas import Params
from kernsmith.compat.limits import NotSupported
from kernsmith.core.digest import digest
from kernsmith.core.files import decode_text, write_atomically
from kernsmith.errors import DeviceError, UsageError, hint

_BACKENDS = {
    **dict.fromkeys(("CUDA", "CUPY", "NVCUDA", "PYCUDA"), "cuda"),
    **dict.fromkeys(("C", "C++"), "c++"),
    "OPENCL": "opencl",
    "FORTRAN": "fortran",
}
_FORTRAN_COMPILERS = ("gfortran", "nvfortran", "pgfortran", "ftn", "ifort", "ifx", "flang")
_UNROLL_FACTOR = "loop_unroll_factor"

#: Of nvcc's options, those for the host compiler mean nothing to NVRTC, and the target is always the device's own.
_NVCC_DROPPED_WITH_VALUE = (
    *("-Xcompiler", "--compiler-options", "-ccbin", "--compiler-bindir"),
    *("-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code"),
)
_NVCC_KEPT_WITH_VALUE = ("-std", "--std", "-Xptxas", "--ptxas-options", "-maxrregcount", "--maxrregcount")
_NVCC_DROPPED = re.compile(r"-O\d|-g|-m64|-w|-Wall|-Wno-dep.*|--?(expt-)?(relaxed-constexpr|extended-lambda)")

#: nvcc includes the C library's headers unasked. This maps the names that kernels use from them to declarations.
_IMPLIED = {
    r"u?int(8|16|32|64)_t|M_(E|PI|SQRT2)|U?INT_M(AX|IN)|INFINITY|NAN": "#include <math.h>",
    "ushort": "typedef unsigned short ushort;",
    "uint": "typedef unsigned int uint;",
    "ulong": "typedef unsigned long ulong;",
}


def is_file_name(source: object) -> bool:
    if not isinstance(source, str):
        return isinstance(source, os.PathLike)
    is_plain = len(source) <= 250 and not re.search(r"[;{}\n]", source)
    return is_plain and (os.path.isfile(source) or re.fullmatch(r"[^()#]*\.\w{1,6}", source) is not None)


def text_of(source: Any, params: Params | None = None) -> str:
    source = source(dict(params or {})) if callable(source) else source
    if is_file_name(source):
        try:
            return decode_text(Path(source).read_bytes())
        except OSError as error:
            raise MissingSource(f"cannot read the kernel's source {source}: {error.strerror}") from None
    if not isinstance(source, str):
        raise UsageError(f"a kernel's source is text, a file's name or a function, not {type(source).__name__}")
    return source


def language_of(kernel_string: str) -> str:
    marks = {"__global__": "CUDA", "__kernel": "OpenCL", "@cuda": "Julia", "@kernel": "Julia"}
    return next((name for mark, name in marks.items() if mark in kernel_string.lower()), "C")


class MissingSource(UsageError, FileNotFoundError):
    pass


class ScriptSources:
    """A call's `kernel_source`. Of a list, the first is compiled, and includes or reads the others."""

    def __init__(self, given: Any, lang: str | None, compiler: str | None, options: Sequence[str] | None) -> None:
        self._main, *self._others = given if isinstance(given, list | tuple) and given else [given]
        for other in (other for other in self._others if not is_file_name(other)):
            raise UsageError(f"after the first, a kernel's sources are files' names, not {other!r:.60}")
        self.path = Path(self._main) if is_file_name(self._main) else None
        self._text = None if callable(self._main) else text_of(self._main)
        if lang is None and self._text is None:
            raise UsageError('a source that is a function needs lang=, such as "CUDA"')
        lang = language_of(self._text or "") if lang is None else lang
        #: The language that was given or detected, in capitals.
        self.lang = str(lang).upper()
        self.backend = self._backend(lang, os.path.basename(compiler or ""))
        self._compiler = compiler or self._cuda_compiler()
        self._options = [options] if isinstance(options, str) else list(options or ())

    @property
    def is_cuda_host_code(self) -> bool:
        return self.backend == "c++" and os.path.basename(self._compiler or "").startswith("nvcc")

    def options(self) -> list[str]:
        words = [word for option in self._options for word in (option.split(" ", 1) if option[:1] == "-" else [option])]
        if self.backend == "cuda":
            return list(_options_for_nvrtc(words))
        if self.backend == "opencl":
            return [word for option in self._options for word in option.split()]
        # A script's own flags say how much to optimise, and the last one counts.
        return ["-O0", *words, *["-lOpenCL"] * ("CL/cl.h" in (self._text or ""))]

    @contextlib.contextmanager
    def compiler_chosen(self) -> Iterator[None]:
        variable = {"c++": "CXX", "fortran": "FC"}.get(self.backend)
        if not (variable and self._compiler):
            yield
            return
        if not (shutil.which(self._compiler) or shutil.which(self._compiler.split(" ")[0])):
            raise DeviceError(f"compiler= names {self._compiler}, which was not found")
        before, os.environ[variable] = os.environ.get(variable), self._compiler
        try:
            yield
        finally:
            if before is None:
                del os.environ[variable]
            else:
                os.environ[variable] = before

    def original(self, params: Params) -> str:
        return text_of(self._main, params) if self._text is None else self._text

    def prepared(self, text: str, defines: Mapping[str, str]) -> tuple[str, dict[str, str]]:
        """Returns the text to compile, and the defines that are left for the compiler."""
        for other in map(os.fspath, self._others):
            text = _naming_a_copy(text, other, defines)
        if self.backend != "cuda":
            return text, dict(defines)
        text, constants, left = with_unroll_factors(text, defines)
        if before := [*_implied_declarations(text), *constants]:
            text = "\n".join([*before, "#line 1", text])
        return text, left

    def _backend(self, lang: str, compiler: str) -> str:
        if self.lang in ("HIP", "JULIA", "HYPERTUNER"):
            raise NotSupported(f"the language {lang}", "it runs CUDA, OpenCL, C, C++ and Fortran")
        if (backend := _BACKENDS.get(self.lang)) is None:
            raise UsageError(f"no language {lang!r}{hint(lang, _BACKENDS)}")
        is_fortran = compiler.startswith(_FORTRAN_COMPILERS) or (
            self.path and self.path.suffix.lower().startswith(".f")
        )
        return "fortran" if backend == "c++" and is_fortran else backend

    def _cuda_compiler(self) -> str | None:
        """Returns "nvcc" for host code that launches CUDA kernels itself."""
        text, suffix = self._text or "", self.path.suffix if self.path else ""
        is_cuda = suffix == ".cu" or re.search(r"__global|__syncthreads|threadIdx|#include <cuda|cudaMemcpy", text)
        return "nvcc" if self.backend == "c++" and is_cuda and shutil.which("nvcc") else None


def with_unroll_factors(text: str, defines: Mapping[str, str]) -> tuple[str, list[str], dict[str, str]]:
    """Returns a CUDA source, the lines that declare its unroll factors, and the other defines.

    `#pragma unroll` expands no macro, so a factor is a constant. For 0 the pragma goes, and the compiler chooses.
    """
    factors = {name: value for name, value in defines.items() if _UNROLL_FACTOR in name}
    for name in (name for name, value in factors.items() if value == "0"):
        text = re.sub(rf"(?m)^[ \t]*#pragma\s+unroll\s+{name}\b.*", "", text)
    constants = [f"constexpr int {name} = {value};" for name, value in factors.items() if value != "0"]
    return text, constants, {name: value for name, value in defines.items() if name not in factors}


def _naming_a_copy(text: str, name: str, defines: Mapping[str, str]) -> str:
    mention = rf"(?m)^(?!\s*#\s*include)(.*?){re.escape(name)}"
    return re.sub(mention, lambda found: found[1] + _copy(name, defines), text)


def _copy(name: str, defines: Mapping[str, str]) -> str:
    """Returns the path of a copy, with the defines before it, of a file that the kernel reads as it runs."""
    text = "".join(f"#define {key} {value}\n" for key, value in defines.items()) + f"#line 1\n{text_of(name)}"
    path = settings.directory() / SOURCES / f"{digest(text)}{Path(name).suffix}"
    if is_new := not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text.encode(errors="surrogateescape"))
    BinaryCache().note_use(path, is_written=is_new)
    return str(path)


def _options_for_nvrtc(given: Iterable[str]) -> Iterator[str]:
    words = iter(given)
    for word in words:
        option = f"{word}={next(words, '')}" if word in (*_NVCC_DROPPED_WITH_VALUE, *_NVCC_KEPT_WITH_VALUE) else word
        if not (option.partition("=")[0] in _NVCC_DROPPED_WITH_VALUE or _NVCC_DROPPED.fullmatch(option)):
            yield option


@functools.lru_cache(maxsize=16)
def _implied_declarations(text: str) -> list[str]:
    """Returns declarations of the names that a source leaves to nvcc. One with headers of its own gets none."""
    if re.search(r'#\s*include\s*"', text):
        return []
    return [
        line
        for names, line in _IMPLIED.items()
        if re.search(rf"\b({names})\b", text)
        and not re.search(rf"(\btypedef\b[^;]*|\b(using|define)\s+)\b({names})\b\s*[;=\s]|\b({names})\s*=[^=]", text)
    ]
