"""Shared objects from `$CC` or `$CXX`."""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from kernsmith.build import Binary, Unit, compile_error
from kernsmith.digest import digest
from kernsmith.errors import CompileError, DeviceError

_COMMANDS = {"c": ("CC", ("cc", "gcc", "clang")), "c++": ("CXX", ("c++", "g++", "clang++"))}
_NATIVE = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
# -z defs: an undefined function is this trial's compile error, not a failure to load.
# -Bsymbolic: a kernel called `select` or `index` is the user's, not libc's.
_FLAGS = ("-O3", _NATIVE, "-fPIC", "-shared", "-pipe", "-Wl,-z,defs", "-Wl,-Bsymbolic")
_ENVIRONMENT = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")

#: An empty function in every binary; calling it measures what a call costs.
NOTHING = "kernsmith_nothing"


class HostCompiler:
    def __init__(self, language: str) -> None:
        self._language = language
        self._command = _find_command(language)
        # The files' sizes and dates stand for the version, so that a cache hit starts no process.
        programs = [_describe_program(word) for word in self._command]
        settings = [os.environ.get(name) for name in _ENVIRONMENT]
        self.identity = f"{language} {digest(programs, _FLAGS, settings, platform.libc_ver())}"

    def compile(self, unit: Unit, target: str) -> Binary:
        names = {symbol: f"kernsmith_entry_{index}" for index, symbol in enumerate(unit.exports)}
        source = (unit.text() + self._exports(names)).encode(errors="replace")
        try:
            with tempfile.TemporaryDirectory(prefix="kernsmith-") as scratch:
                return Binary(self._run(unit, source, Path(scratch)), names)
        except OSError as error:
            raise CompileError(f"cannot run {self._command[0]}: {error}", transient=True) from None

    def _exports(self, names: dict[str, str]) -> str:
        """A pointer to each function, so that static, mangled and templated ones are found alike."""
        lines = [f"void (*{name})(void) = (void (*)(void))&{symbol};" for symbol, name in names.items()]
        lines.append(f"void {NOTHING}(void) {{}}")
        body = "\n".join(f'__attribute__((visibility("default"))) {line}' for line in lines)
        body = f'extern "C" {{ {body} }}' if self._language == "c++" else body
        return f'#line 1 "<kernel name>"\n{body}\n'

    def _run(self, unit: Unit, source: bytes, scratch: Path) -> bytes:
        unit.sources.write_headers(scratch)
        main, output = scratch / unit.sources.main.name, scratch / "kernel.so"
        main.write_bytes(source)
        # Not every compiler has OpenMP, so only a source that mentions it asks for it.
        texts = [source.decode(), *(header.text for header in unit.sources.headers)]
        openmp = unit.sources.salt or any("omp" in text or "_OPENMP" in text for text in texts)
        command = [
            *self._command,
            *_FLAGS,
            *(["-fopenmp"] if openmp else []),
            *(f"-I{directory}" for directory in unit.sources.search_dirs),
            *("-x", self._language, str(main), "-x", "none"),
            *unit.options,
            *("-lm", "-o", str(output)),
        ]
        environment = {**os.environ, "TMPDIR": str(scratch), "LC_ALL": "C"}
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=False)
        if done.returncode:
            log = (done.stdout + done.stderr).decode(errors="replace")
            killed = done.returncode < 0 or done.returncode > 128  # the latter from a wrapper script
            raise compile_error(log or f"the compiler ended with status {done.returncode}", transient=killed)
        return output.read_bytes()


def _find_command(language: str) -> list[str]:
    variable, usual = _COMMANDS[language]
    if chosen := os.environ.get(variable, "").strip():
        command = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        if not shutil.which(command[0]):
            raise DeviceError(f"the compiler {command[0]}, named by ${variable}, was not found")
        return command
    for name in usual:
        if shutil.which(name):
            return [name]
    raise DeviceError(f"no {language.upper()} compiler was found: install {usual[1]}, or set ${variable}")


def _describe_program(word: str) -> object:
    if not (found := shutil.which(word)):
        return word
    path = Path(found).resolve()
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns
