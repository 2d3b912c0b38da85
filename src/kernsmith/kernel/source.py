"""Reads a source and the user's headers once, so that a run compiles what its keys describe.

Each header gets a flat name, and the `#include` lines are rewritten to match. The result does not
depend on where the files lie, and needs no file system to compile.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernsmith.build import SourceFile, Sources
from kernsmith.errors import UsageError
from kernsmith.files import clean_text, decode_text
from kernsmith.kernel.syntax.tokens import blank_comments

MAX_BYTES = 64 << 20  # of a source with all its headers
MAX_HEADERS = 5000

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include\b *\t*(?:("[^"\n]*"|<[^>\n]*>)|\w)', re.MULTILINE)
_SEARCHES = re.compile(r"__has_include|#[ \t]*(include_next|embed)")


@dataclass(frozen=True)
class Snapshot:
    sources: Sources
    texts: dict[str, str]  # by flat name
    #: Whether code that is not in `texts` takes part, such as a system header.
    has_unseen_code: bool


def take_snapshot(source: str | Path, name: str, include_dirs: Sequence[Path], forced: bool) -> Snapshot:
    """`forced` says that a compiler option includes a file of its own."""
    reader = _Reader(include_dirs)
    if isinstance(source, Path):
        text, origin, directory = reader.read(source), str(source), source.parent
    else:
        text, origin, directory = clean_text(source), f"<{name}>", Path.cwd()
        reader.count(len(text), origin)
    main = SourceFile("kernsmith_main", reader.rewrite(text, directory), origin)
    headers: list[SourceFile] = []
    while len(headers) < len(reader.found):
        path, flat_name = reader.found[len(headers)]
        headers.append(SourceFile(flat_name, reader.rewrite(reader.read(path), path.parent), str(path)))
    texts = {file.name: file.text for file in (main, *headers)}
    if reader.searches or forced:
        directories = tuple(str(each) for each in (directory, *include_dirs))
        return Snapshot(Sources(SourceFile(main.name, text, origin), (), directories, os.urandom(8).hex()), texts, True)
    return Snapshot(Sources(main, tuple(headers)), texts, reader.has_system_headers)


class _Reader:
    def __init__(self, include_dirs: Sequence[Path]) -> None:
        self._include_dirs = include_dirs
        self._names: dict[Path, str] = {}
        self._size = 0
        self.found: list[tuple[Path, str]] = []
        self.searches = False  # for files, in a way that only a compiler can follow
        self.has_system_headers = False

    def read(self, path: Path) -> str:
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"cannot read the source {path}: {error.strerror}") from None
        self.count(len(data), str(path))
        if "\0" in (text := decode_text(data)):
            raise UsageError(f"{path} is not source text: it has NUL bytes (save it as UTF-8)")
        return text

    def count(self, nbytes: int, origin: str) -> None:
        self._size += nbytes
        if self._size > MAX_BYTES or len(self.found) > MAX_HEADERS:
            raise UsageError(f"{origin}: a source may have {MAX_HEADERS} headers and {MAX_BYTES >> 20} MiB in all")

    def rewrite(self, text: str, directory: Path) -> str:
        """Conditionals are not followed: a header that might be included counts."""
        code, parts, done = blank_comments(text), [], 0
        self.searches |= bool(_SEARCHES.search(code))
        for match in _INCLUDE.finditer(code):
            if not match[1]:
                self.searches = True
            elif flat_name := self._locate(match[1], directory):
                parts += [text[done : match.start(1)], f'"{flat_name}"']
                done = match.end(1)
            else:
                self.has_system_headers = True
        return "".join([*parts, text[done:]])

    def _locate(self, spelling: str, directory: Path) -> str | None:
        directories = [directory, *self._include_dirs] if spelling[0] == '"' else self._include_dirs
        for path in (each / spelling[1:-1].replace("\\", "/") for each in directories):
            if os.path.isfile(path):
                if (real := path.resolve()) not in self._names:
                    self._names[real] = f"kernsmith_header_{len(self.found)}.h"
                    self.found.append((path, self._names[real]))
                return self._names[real]
        return None
