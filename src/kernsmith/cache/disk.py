"""Looks binaries up in the user's own cache and then in any read-only layers, and explains each miss.

Whatever is wrong with a cache costs a compile, and no more.
"""

import contextlib
import json
import logging
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kernsmith.build import Binary, Compiler, CompilerIdentity, Unit, binary_key
from kernsmith.cache import directory, settings
from kernsmith.cache.directory import CacheDir
from kernsmith.core.digest import digest
from kernsmith.errors import CompileError, shorten, warn

_log = logging.getLogger("kernsmith.cache")
#: Raise it when a unit comes to be compiled differently. Old entries are then missed, and pruned in their turn.
_REVISION = 2
_DIGESTED = ("the source", "the header ", "the files", "the compiler")  # whose values would tell a reader nothing


class BinaryCache:
    """The compiled binaries and remembered compile errors on disk, in the directories that `settings` names."""

    def __init__(self) -> None:
        self._cap_bytes, self._warned = settings.cap_bytes(), False
        self._own = _trusted(CacheDir(settings.directory()), any_owner=False)
        layers = (_trusted(CacheDir(directory), any_owner=True) for directory in settings.layers())
        self._cache_dirs = [cache_dir for cache_dir in (self._own, *layers) if cache_dir]

    def get(self, compiler: CompilerIdentity, unit: Unit, target: str) -> Binary | CompileError | None:
        """Look up a unit's binary or its remembered failure. A miss gives None."""
        key, damaged = binary_key(compiler, unit, target), False
        for cache_dir in self._cache_dirs:
            if (data := cache_dir.read(_name(key))) is None:
                continue
            if (found := directory.unpack(key, data)) is not None:
                if cache_dir is self._own:
                    cache_dir.touch(_name(key))
                return found
            damaged = True
        _report_miss(unit, lambda: "its entry was damaged" if damaged else self._explain(compiler, unit, target))
        return None

    def has(self, key: str) -> bool:
        return any(cache_dir.has(_name(key)) for cache_dir in self._cache_dirs)

    def build(self, compiler: Compiler, unit: Unit, target: str) -> Binary:
        """Give the unit's binary, and compile it in this thread unless it is cached."""
        result = self.get(compiler, unit, target)
        if result is None:
            started = time.monotonic()
            try:
                result = replace(compiler.compile(unit, target), compile_s=time.monotonic() - started)
            except CompileError as error:
                result = error
            self.put(compiler, unit, target, result)
        if isinstance(result, CompileError):
            raise result
        return result

    def note_use(self, path: Path, is_written: bool) -> None:
        """Note the use of a tuned file or a source in the cache's directory, which shares the cap with binaries."""
        if self._own:
            with contextlib.suppress(OSError):
                self._own.note_use(path, is_written, self._cap_bytes)

    def _explain(self, compiler: CompilerIdentity, unit: Unit, target: str) -> str:
        note = next(filter(None, (cache_dir.read(_note_name(unit)) for cache_dir in self._cache_dirs)), None)
        return _describe_changes(unit, _build_inputs(compiler, unit, target), note)

    def put(self, compiler: CompilerIdentity, unit: Unit, target: str, result: Binary | CompileError) -> None:
        if self._own is None or (isinstance(result, CompileError) and result.transient):
            return
        key, note = binary_key(compiler, unit, target), json.dumps(_build_inputs(compiler, unit, target))
        try:
            self._own.write(_note_name(unit), note.encode(), self._cap_bytes)
            self._own.write(_name(key), directory.pack(key, result), self._cap_bytes)
        except OSError as error:
            if not self._warned:
                self._warned = True
                warn(f"binaries are not being cached in {self._own.directory}: {error.strerror}")


def _name(key: str) -> str:
    name = digest(_REVISION, key)
    return f"{name[:2]}/{name}"


def _trusted(cache_dir: CacheDir, any_owner: bool) -> CacheDir | None:
    if reason := cache_dir.why_untrusted(any_owner):
        warn(f"the cache {cache_dir.directory} is not used: {reason}")
        return None
    return cache_dir


def _note_name(unit: Unit) -> str:
    return f"last/{digest(unit.symbols[0].partition('<')[0])}"


def _build_inputs(compiler: CompilerIdentity, unit: Unit, target: str) -> dict[str, str]:
    """Describe all that goes into a build, so that the next miss can be explained by what has changed."""
    return {
        "the source": digest(unit.sources.main.text),
        **{f"the header {Path(header.origin).name}": digest(header.text) for header in unit.sources.headers},
        **{f"the define {name}": value for name, value in unit.defines},
        "the files that the options name": unit.sources.inputs,
        "the symbols": ", ".join(unit.exports),
        "the options": " ".join(unit.options),
        "the compiler": compiler.identity,
        "the target": target,
    }


def _describe_changes(unit: Unit, now: dict[str, str], note: bytes | None) -> str:
    if unit.sources.salt:
        return "its includes cannot be listed, so its binaries are never reused"
    try:
        before = dict(json.loads(note or b""))
    except (TypeError, ValueError):
        return "this cache has no build of it"
    changes = [
        name if name.startswith(_DIGESTED) else f"{name} ({before.get(name) or 'none'} -> {now.get(name) or 'none'})"
        for name in now | before
        if now.get(name) != before.get(name)
    ]
    return f"changed since its last build: {shorten(', '.join(changes), 400)}" if changes else "its entry was removed"


def _report_miss(unit: Unit, reason: Callable[[], str]) -> None:
    """Log a miss to "kernsmith.cache" at INFO, and to standard error if KERNSMITH_CACHE_LOG is set."""
    printed = os.environ.get("KERNSMITH_CACHE_LOG", "0") not in ("", "0")
    if printed or _log.isEnabledFor(logging.INFO):
        line = f"cache miss for {unit.symbols[0]}: {reason()}"
        _log.info(line)
        if printed:
            print(f"kernsmith: {line}", file=sys.stderr)
