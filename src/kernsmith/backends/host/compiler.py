"""Builds shared objects with `$CC`, `$CXX` or `$FC`, and knows how each family of compilers spells its options."""

import contextlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path

from kernsmith.backends import precompiled
from kernsmith.backends.host.symbols import find_symbol
from kernsmith.backends.library_headers import compile_with_libraries
from kernsmith.build import Binary, Unit, build_variables, compile_error
from kernsmith.cache.locks import starting_process
from kernsmith.core.digest import digest
from kernsmith.errors import CompileError, DeviceError

#: The variable that names a compiler, and the usual ones. The second of those is the one to install.
_COMMANDS = {
    "c": ("CC", ("cc", "gcc", "clang")),
    "c++": ("CXX", ("c++", "g++", "clang++")),
    "fortran": ("FC", ("gfortran", "gfortran", "flang", "flang-new", "ifx", "ifort", "nvfortran")),
}
_NATIVE = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
# -z defs: an undefined function is this trial's compile error, not a failure to load.
# -Bsymbolic: a kernel called `select` or `index` is the user's, not libc's.
_LINKING = ("-Wl,-z,defs", "-Wl,-Bsymbolic")
_SHARED = ("-fPIC", "-shared")
_OUTPUT = "kernel.so"
#: GCC's built-in declarations take 2 to 4 MB. A header that adds little to them, as <math.h> does, saves no time.
_LEAST_HEADER_BYTES = 6 << 20

_ENVIRONMENT = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
#: These choose the programs that a compiler runs, and the libraries that a binary loads.
_TOOL_PATHS = ("COMPILER_PATH", "GCC_EXEC_PREFIX", "LD_RUN_PATH")

#: An empty function in every binary; calling it measures what a call costs.
NOTHING = "kernsmith_nothing"
#: How the name of a pointer to a kernel starts. Any other symbol is the kernel's own.
ENTRY = "kernsmith_entry_"

USES_OPENMP = re.compile(r"^\s*[!c*]\$omp|omp_lib|_OPENMP", re.MULTILINE | re.IGNORECASE)
USES_OPENACC = re.compile(r"^\s*[!c*]\$acc|^\s*use\b.*\bopenacc|_OPENACC", re.MULTILINE | re.IGNORECASE)
_FORTRAN_SOURCE = re.compile(r"[^-].*\.(f(or|tn|pp|\d\d)?|cuf)", re.IGNORECASE)
# gfortran gives the place, then the line with a mark under it, and only then the diagnostic.
_DIAGNOSTIC = re.compile(r"^(.+:\d+:[\d-]+:)\n\n((?:(?: .*|\.+|.+:\d+:[\d-]+:)?\n)*?)([A-Z][\w ]+:)(.*\n)", re.M)
_FORTRAN_NOTHING = f"      subroutine {NOTHING}() bind(c)\n      end\n"  # valid in both source forms


@dataclass(frozen=True)
class Toolchain:
    flags: tuple[str, ...]
    openmp: tuple[str, ...] = ("-fopenmp",)
    openacc: tuple[str, ...] = ("-fopenacc",)
    #: What the source's name must end in, for a compiler whose `-x` is missing or holds for all its inputs.
    suffix: str = ""
    #: The variables that change what it builds, beside the search paths.
    environment: tuple[str, ...] = ()
    #: What fills local variables with poison, where the source does not set them.
    poisoning: tuple[str, ...] = ()


_GNU = Toolchain(("-O3", _NATIVE, *_SHARED, "-pipe", *_LINKING), poisoning=("-ftrivial-auto-var-init=pattern",))
# Its start-up code leaves symbols for the loader to find, so it cannot have -z defs. It targets the host by default.
_NVHPC = Toolchain(("-O3", *_SHARED, "-Wl,-Bsymbolic"), ("-mp",), ("-acc",))
_FAMILIES = {
    "c": {r"^(nvc|pgcc)$": replace(_NVHPC, suffix=".c")},
    "c++": {
        r"^nvcc\b": Toolchain(
            ("-O3", "-shared", f"-Xcompiler={_NATIVE},-fPIC", "-Xlinker=-z,defs,-Bsymbolic"),
            openmp=("-Xcompiler=-fopenmp",),
            suffix=".cu",
            environment=("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"),
        ),
        r"^(nv|pg)c\+\+": replace(_NVHPC, suffix=".cpp"),
    },
    "fortran": {
        r"flang": Toolchain(("-O3", _NATIVE, *_SHARED, "-ffixed-line-length=1000", *_LINKING), openacc=()),
        r"if(x|ort)\b": Toolchain(("-O3", "-xHost", *_SHARED, "-extend-source", *_LINKING), ("-qopenmp",), ()),
        r"^(nv|pg)f(ortran|9\d)": replace(_NVHPC, flags=(*_NVHPC.flags, "-Mextend")),
        r"": Toolchain(
            (*_GNU.flags, "-ffree-line-length-none", "-ffixed-line-length-none"),
            poisoning=("-finit-real=nan", "-finit-integer=-1", "-finit-derived"),
        ),
    },
}


def find_command(language: str) -> list[str]:
    variable, usual = _COMMANDS[language]
    if chosen := os.environ.get(variable, "").strip():
        command = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        if not shutil.which(command[0]):
            raise DeviceError(f"the compiler {command[0]}, named by ${variable}, was not found")
        return command
    for name in usual:
        if shutil.which(name):
            return [name]
    raise DeviceError(f"no {language.capitalize()} compiler was found: install {usual[1]}, or set ${variable}")


def toolchain_of(language: str, command: Sequence[str]) -> Toolchain:
    """Recognises a compiler by its name, so that no process is started. An unknown one is taken to be like GCC."""
    names = [Path(word).name for word in takewhile(lambda word: not word.startswith("-"), command)]
    families = _FAMILIES[language].items()
    return next((family for pattern, family in families if any(re.search(pattern, name) for name in names)), _GNU)


class HostCompiler:
    def __init__(self, language: str) -> None:
        self._language = language
        self._command = find_command(language)
        self._toolchain = toolchain_of(language, self._command)
        # The files' sizes and dates stand for the version, so that a cache hit starts no process.
        programs = [_describe_program(word) for word in self._command]
        settings = [os.environ.get(name) for name in (*_ENVIRONMENT, *self._toolchain.environment)]
        further = [
            name for name in (*_TOOL_PATHS, *build_variables(language)) if name not in self._toolchain.environment
        ]
        settings += [f"{name}={value}" for name in further if (value := os.environ.get(name))]
        self.identity = f"{language} {digest(programs, self._toolchain.flags, settings, platform.libc_ver())}"

    def compile(self, unit: Unit, target: str) -> Binary:
        try:
            return self._with_header(unit, target) or compile_with_libraries(self._compile_once, unit)
        finally:  # neither a binary nor an error may be stored under the key of other files
            unit.sources.require_unchanged()

    def _with_header(self, unit: Unit, target: str) -> Binary | None:
        """Compiles with a precompiled header if there is one. An error is left to a compile with no header to blame."""
        if not (self._toolchain is _GNU and precompiled.may_precompile(unit)):
            return None
        command = self._command_for(unit)
        precompiler = precompiled.Precompiler(
            digest(self.identity, target, command, unit.options),
            partial(self._make_header, command),
            partial(self._use_header, command),
        )
        with contextlib.suppress(CompileError):
            return precompiled.compile_with_header(precompiler, unit)
        return None

    def _make_header(self, command: list[str], unit: Unit, path: Path) -> list[str]:
        with self._scratch() as scratch:
            main, rules = _write_source(unit, unit.text(), scratch / "kernsmith_precompiled.h"), scratch / "rules"
            inputs = ["-c", "-x", f"{self._language}-header", str(main), "-MD", "-MF", str(rules)]
            self._run([*command, *inputs, *unit.options], unit, scratch, path)
            with path.open("rb") as file:
                if file.read(4) != b"gpch":
                    raise CompileError("the compiler is not GCC")
            if path.stat().st_size < _LEAST_HEADER_BYTES:
                raise CompileError("it would save too little")
            return [each for each in _prerequisites(os.fsdecode(rules.read_bytes())) if Path(each).parent != scratch]

    def _use_header(self, command: list[str], unit: Unit, path: Path) -> Binary:
        """GCC adds the suffix itself. No file has the shorter name, so it fails if it cannot use the header."""
        with self._scratch() as scratch:
            return self._link([*command, "-include", str(path.with_suffix(""))], unit, scratch)

    def _compile_once(self, unit: Unit) -> Binary:
        with self._scratch() as scratch:
            return self._build(unit, scratch)

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        try:
            with tempfile.TemporaryDirectory(prefix="kernsmith-") as scratch:
                yield Path(scratch)
        except OSError as error:
            raise CompileError(f"cannot run {self._command[0]}: {error}", transient=True) from None

    def _build(self, unit: Unit, scratch: Path) -> Binary:
        return self._link(self._command_for(unit), unit, scratch)

    def _command_for(self, unit: Unit) -> list[str]:
        # Not every compiler has OpenMP, so only a source that mentions it asks for it.
        texts = [unit.text(), *(header.text for header in unit.sources.headers)]
        openmp = unit.sources.salt or any("omp" in text or "_OPENMP" in text for text in texts)
        return [
            *self._command,
            *self._toolchain.flags,
            *(self._toolchain.openmp if openmp else ()),
            *(f"-I{directory}" for directory in unit.sources.search_dirs),
        ]

    def _link(self, command: list[str], unit: Unit, scratch: Path) -> Binary:
        names, suffix = {symbol: f"{ENTRY}{index}" for index, symbol in enumerate(unit.exports)}, self._toolchain.suffix
        main = _write_source(
            unit, unit.text() + self._exports(unit, names), scratch / (unit.sources.main.name + suffix)
        )
        inputs = [str(main)] if suffix else ["-x", self._language, str(main), "-x", "none"]
        output = self._run([*command, *inputs, *unit.options, "-lm"], unit, scratch, scratch / _OUTPUT)
        return Binary(output.read_bytes(), names)

    def _exports(self, unit: Unit, names: dict[str, str]) -> str:
        """Returns source that exports a pointer to each function, be it static, mangled or a template's."""
        address = unit.address if self._language == "c++" else "&{}".format
        lines = [f"void (*{name})(void) = (void (*)(void)){address(symbol)};" for symbol, name in names.items()]
        lines.append(f"void {NOTHING}(void) {{}}")
        body = "\n".join(f'__attribute__((visibility("default"))) {line}' for line in lines)
        body = f'extern "C" {{ {body} }}' if self._language == "c++" else body
        return f'#line 1 "<kernel name>"\n{body}\n'

    def _run(self, command: list[str], unit: Unit, scratch: Path, output: Path, cwd: Path | None = None) -> Path:
        with starting_process:
            process = subprocess.Popen(
                [*command, "-o", str(output)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env={**os.environ, "TMPDIR": str(scratch), "LC_ALL": "C"},
            )
        with process:
            try:
                printed = b"".join(process.communicate())
            except BaseException:
                process.kill()
                raise
        if (status := process.returncode) or not output.exists():  # where SIGCHLD is ignored, every status reads as 0
            log = self._rewrite_log(printed.decode(errors="replace"), unit)
            may_be_killed = status <= 0 or status > 128  # the latter from a wrapper script
            ending = f"ended with status {status}" if status else "wrote no binary"
            raise compile_error(log or f"the compiler {ending}", transient=may_be_killed)
        return output

    def _rewrite_log(self, log: str, unit: Unit) -> str:
        """Returns the compiler's log with the user's file and line on the line of each diagnostic."""
        return log


def _write_source(unit: Unit, text: str, path: Path) -> Path:
    """Writes a text to a path, and the unit's headers beside it."""
    unit.sources.write_headers(path.parent)
    path.write_bytes(text.encode(errors="surrogateescape"))
    return path


def _prerequisites(rule: str) -> list[str]:
    """Returns the files that a rule for make depends on."""
    words = re.findall(r"(?:\\.|[^\s\\])+", rule.partition(": ")[2])
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]


def _describe_program(word: str) -> object:
    if not (found := shutil.which(word)):
        return word
    path = Path(found).resolve()
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns


class FortranCompiler(HostCompiler):
    def _build(self, unit: Unit, scratch: Path) -> Binary:
        """Compiles in `scratch`, since module files are written to the current directory and read from there first."""
        sources, toolchain = unit.sources, self._toolchain
        texts = {header.name: f"{header.text}\n" for header in sources.headers}  # an `include` knows no #line
        texts[sources.main.name] = unit.text() + _FORTRAN_NOTHING
        for name, text in texts.items():
            (scratch / name).write_text(text, encoding="utf-8", errors="surrogateescape")
        options = list(_with_absolute_paths(unit.options))
        modules = [word for word in options if _FORTRAN_SOURCE.fullmatch(word)]  # built first, for the kernel to use
        code = "".join([*texts.values(), *(Path(each).read_text("latin-1") for each in modules)])
        command = [
            *_with_absolute_paths(self._command),
            *toolchain.flags,
            *(toolchain.openmp if sources.salt or USES_OPENMP.search(code) else ()),
            *(toolchain.openacc if USES_OPENACC.search(code) else ()),
            *(f"-I{directory}" for directory in sources.search_dirs),
            *modules,
            sources.main.name,
            *(word for word in options if word not in modules),
        ]
        image = self._run(command, unit, scratch, scratch / _OUTPUT, cwd=scratch).read_bytes()
        return Binary(image, {entry: find_symbol(image, entry) for entry in unit.exports})

    def _rewrite_log(self, log: str, unit: Unit) -> str:
        origins = {file.name: file.origin for file in unit.sources.files}
        log = re.sub(r"(?:\./)?(kernsmith_\w+\.\w+)", lambda match: origins.get(match[1], match[0]), log)
        return _DIAGNOSTIC.sub(lambda match: f"{match[1]} {match[3].lower()}{match[4]}{match[2]}", log)


def _with_absolute_paths(words: Sequence[str]) -> Iterator[str]:
    """Yields a command's words with each path made absolute, so that they mean the same in another directory."""
    for word in words:
        flag = next((flag for flag in ("-L", "-I", "@") if word.startswith(flag)), "")
        path = word.removeprefix(flag)
        is_path = os.path.exists(path) or _FORTRAN_SOURCE.fullmatch(word)
        yield flag + os.path.abspath(path) if is_path else word
