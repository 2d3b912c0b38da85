"""Reading a JSON file as it was saved or shipped: in any common encoding, gzipped or not."""

import contextlib
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernsmith.errors import FormatError
from kernsmith.files import decode_text

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 4 << 20


class Unreadable(FormatError):
    """A file whose bytes cannot be had, whatever they would say."""


def read_json(path: Path, max_bytes: int) -> Any:
    return parse_json(path, read_text(path, max_bytes))


def read_text(path: Path, max_bytes: int) -> str:
    """`max_bytes` bounds the file, and what it unpacks to."""
    data = bytearray()
    with unpacked(path) as file:
        too_large = path.stat().st_size > max_bytes
        while not too_large and (chunk := file.read(_CHUNK_BYTES)):
            data += chunk
            too_large = len(data) > max_bytes
    if too_large:
        raise FormatError(f"{path} is too large: the limit is {max_bytes / 2**20:g} MiB, unpacked")
    return decode_text(bytes(data))


def parse_json(path: Path, text: str) -> Any:
    if not text or text.isspace():
        raise FormatError(f"{path} is empty")
    try:
        return json.loads(text)
    except RecursionError:
        raise FormatError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise FormatError(f"{path} is not valid JSON: {error}") from None


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """The file's bytes. Its contents say whether it is gzipped: browsers unpack downloads and keep the name."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
    except EOFError:
        raise Unreadable(f"{path} is a gzip file that was cut short") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise Unreadable(f"{path} is a damaged gzip file: {error}") from None
    except OSError as error:
        raise Unreadable(f"cannot read {path}: {error.strerror}") from None
