"""The directory of binaries. Any number of processes may share it, and any of them may be killed."""

import os
from pathlib import Path

from kernsmith.build import Binary, Compiler, Unit, binary_key
from kernsmith.cache import entry
from kernsmith.errors import CompileError, warn
from kernsmith.files import write_atomically


def default_directory() -> Path:
    if chosen := os.environ.get("KERNSMITH_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernsmith"


class BinaryCache:
    def __init__(self) -> None:
        self.directory = default_directory()
        self._warned = False

    def get(self, key: str) -> Binary | CompileError | None:
        """A binary, a remembered failure, or None."""
        try:
            return entry.unpack(key, self._path(key).read_bytes())
        except OSError:
            return None

    def put(self, key: str, result: Binary | CompileError) -> None:
        if isinstance(result, CompileError) and result.transient:
            return
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path(key).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path(key), entry.pack(key, result), mode=0o600)
        except OSError as error:
            if not self._warned:
                self._warned = True
                warn(f"binaries are not being cached in {self.directory}: {error.strerror}")

    def build(self, compiler: Compiler, unit: Unit, target: str) -> Binary:
        """The unit's binary, compiled in this thread unless it is cached."""
        key = binary_key(compiler, unit, target)
        result = self.get(key)
        if result is None:
            try:
                result = compiler.compile(unit, target)
            except CompileError as error:
                result = error
            self.put(key, result)
        if isinstance(result, CompileError):
            raise result
        return result

    def _path(self, key: str) -> Path:
        return self.directory / entry.VERSION / key[:2] / key
