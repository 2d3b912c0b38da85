"""One directory of entries. Any number of processes may share it, and any of them may be killed.

v1/ab/ab12...   an entry, under its key; its modification time is its last use
v1/last/cd34... what a kernel's latest build was made of, to explain the next miss
v1/headers/...  precompiled headers, each with a manifest whose modification time is its last use
v1/tally        one byte for each block written, so that its length says when to prune
tuned/NAME-0123456789ab.json   a Triton function's choices. Each edit starts a new one, so these are pruned too
"""

import contextlib
import hashlib
import json
import os
import stat
import time
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path

from kernsmith.build import Binary, Demands
from kernsmith.core.files import PARTIAL_SUFFIX, write_atomically
from kernsmith.errors import CompileError

#: Names the subdirectory too, so that releases with different formats can share a cache.
VERSION = "v1"
HEADERS, HEADER_SUFFIX, MANIFEST_SUFFIX = "headers", ".gch", ".manifest"
SOURCES = "sources"  # for the files that host code reads as it runs
#: The share of the cap that precompiled headers may take. A few of them could push out every binary otherwise.
HEADER_SHARE = 0.45

_BLOCK_BYTES = 4096
_PRUNED_SHARE = 0.9  # of the cap, so that the next write does not prune again
_ABANDONED_S = 600.0
_VERSIONED = f"tuned/*-{'[0-9a-f]' * 12}.json"
_COPIES = f"{SOURCES}/{'[0-9a-f]' * 32}*"
_BINARY_FILES, _TUNED_FILES = (
    (f"{VERSION}/[0-9a-f][0-9a-f]/*", f"{VERSION}/last/*", f"{VERSION}/{HEADERS}/*", _COPIES),
    (_VERSIONED, f"{_VERSIONED}.*{PARTIAL_SUFFIX}"),
)


def _checksum(key: str, body: bytes) -> bytes:
    """Hash the key as well as the body, so that an entry that was copied to another name counts as damaged."""
    return hashlib.sha256(key.encode() + body).hexdigest().encode()


def seal(key: str, body: bytes) -> bytes:
    return _checksum(key, body) + b"\n" + body


def unseal(key: str, data: bytes) -> bytes | None:
    """Give the body that `seal` was given, or None if it is damaged."""
    checksum, _, body = data.partition(b"\n")
    return body if checksum == _checksum(key, body) else None


def pack(key: str, result: Binary | CompileError) -> bytes:
    if isinstance(result, Binary):
        demands = {"demands": astuple(result.demands)} if result.demands else {}
        body = (
            json.dumps({"names": result.names, "compile_s": result.compile_s, **demands}).encode()
            + b"\n"
            + result.image
        )
    else:
        body = json.dumps({"reason": result.reason, "log": result.log}).encode() + b"\n"
    return seal(key, body)


def unpack(key: str, data: bytes) -> Binary | CompileError | None:
    """Decode an entry, or give None if it is damaged."""
    if (body := unseal(key, data)) is None:
        return None
    line, _, image = body.partition(b"\n")
    fields = json.loads(line)
    if "names" not in fields:
        return CompileError(fields["reason"], fields["log"])
    demands = None
    if "demands" in fields:
        threads, shared_bytes, scratch_bytes = fields["demands"]
        demands = Demands(threads, shared_bytes, tuple(scratch_bytes))
    return Binary(image, fields["names"], demands, fields.get("compile_s", 0.0))


@dataclass(frozen=True, order=True)
class CachedFile:
    used_ns: int
    path: Path
    nbytes: int  # in whole blocks, as the disk counts

    @property
    def is_entry(self) -> bool:
        return self.path.parent.name not in ("last", "tuned", HEADERS, SOURCES) and self.path.suffix != PARTIAL_SUFFIX

    @property
    def is_header(self) -> bool:
        return self.path.suffix == HEADER_SUFFIX

    @property
    def is_tuned(self) -> bool:
        return self.path.parent.name == "tuned" and self.path.suffix == ".json"


def _blocks(nbytes: int) -> int:
    return -(-nbytes // _BLOCK_BYTES)


def _last_use_ns(path: Path, status: os.stat_result) -> int:
    """A header itself is never touched, since each process would then have to read it through again."""
    if path.suffix == HEADER_SUFFIX:
        with contextlib.suppress(FileNotFoundError):
            return path.with_suffix(MANIFEST_SUFFIX).stat().st_mtime_ns
    return status.st_mtime_ns


def _touch(path: Path) -> None:
    with contextlib.suppress(OSError):
        now = time.time_ns()  # finer than the file system's own clock
        os.utime(path, ns=(now, now))


class CacheDir:
    def __init__(self, directory: Path) -> None:
        self.directory, self._root = directory, directory / VERSION

    def why_untrusted(self, any_owner: bool) -> str | None:
        """Give the reason not to run this directory's binaries, if someone else could have put them there."""
        try:
            status = self._root.stat()
        except OSError:
            return None
        if status.st_mode & (stat.S_IWOTH if any_owner else stat.S_IWOTH | stat.S_IWGRP) and self._is_reachable():
            return f"others can write to it (chmod -R go-w {self._root})"
        if not any_owner and status.st_uid not in (0, os.geteuid()):
            return "it belongs to another user (to read it all the same, name it in KERNSMITH_CACHE_LAYERS)"
        return None

    def path(self, name: str) -> Path:
        return self._root / name

    def prepare(self, name: str) -> Path:
        """Give the path of a file that is about to be written, and make its directories."""
        path = self._root / name
        for directory in (self.directory, self._root, path.parent):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path

    def has(self, name: str) -> bool:
        return os.path.exists(self._root / name)

    def read(self, name: str) -> bytes | None:
        try:
            return (self._root / name).read_bytes()
        except OSError:
            return None

    def touch(self, name: str) -> None:
        _touch(self._root / name)

    def note_use(self, path: Path, is_written: bool, cap_bytes: int) -> None:
        """Notes that a tuned file or a source in this directory was just used, or written."""
        _touch(path)
        if is_written:
            self._count(path.stat().st_size, cap_bytes)

    def write(self, name: str, data: bytes, cap_bytes: int) -> None:
        write_atomically(self.prepare(name), data, mode=0o600)
        self.touch(name)
        self._count(len(data), cap_bytes)

    def _count(self, nbytes: int, cap_bytes: int) -> None:
        with self._tally() as tally:
            uncounted = not os.fstat(tally).st_size
            os.write(tally, bytes(_blocks(nbytes)))
            over = os.fstat(tally).st_size * _BLOCK_BYTES > cap_bytes
        if uncounted or over:
            self.prune_to_fit(cap_bytes)

    def prune_to_fit(self, cap_bytes: int) -> None:
        """Count the files anew, and remove those for which the cap has no room."""
        headers = [each for each in self.contents() if each.is_header]
        while sum(each.nbytes for each in headers) > cap_bytes * HEADER_SHARE:
            headers.pop(0).path.unlink(missing_ok=True)
        self.prune(int(cap_bytes * _PRUNED_SHARE))

    def contents(self) -> list[CachedFile]:
        """List the files, least recently used first."""
        found = []
        for path in (path for pattern in (*_BINARY_FILES, *_TUNED_FILES) for path in self.directory.glob(pattern)):
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                found.append(CachedFile(_last_use_ns(path, status), path, _blocks(status.st_size) * _BLOCK_BYTES))
        return sorted(found)

    def prune(self, keep_bytes: int, unused_s: float | None = None, keeps_tuned: bool = False) -> list[CachedFile]:
        """Remove the least recently used files, and those that killed writers left. Returns what was removed."""
        contents, removed, now = self.contents(), [], time.time()
        total = sum(each.nbytes for each in contents)
        for each in contents:
            age_s = now - each.used_ns / 1e9
            if each.path.suffix == PARTIAL_SUFFIX:
                is_removed = age_s > _ABANDONED_S or not keep_bytes
            else:
                is_removed = total > keep_bytes or (unused_s is not None and age_s > unused_s)
            if is_removed and not (keeps_tuned and each.is_tuned):
                each.path.unlink(missing_ok=True)
                total -= each.nbytes
                removed.append(each)
        if contents:
            with self._tally() as tally:
                os.ftruncate(tally, total // _BLOCK_BYTES)
        return removed

    def _is_reachable(self) -> bool:
        return bool(self.directory.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH))

    @contextlib.contextmanager
    def _tally(self) -> Iterator[int]:
        self._root.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(self._root / "tally", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            yield descriptor
        finally:
            os.close(descriptor)
