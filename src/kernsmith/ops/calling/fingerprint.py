"""The fingerprint of a generated kernel, which changes with the code that generates it."""

import functools
from pathlib import Path

from kernsmith.core.digest import digest, digest_bytes
from kernsmith.kernel.options import environment_key
from kernsmith.kernel.spec import Fingerprint

_OPS = Path(__file__).parents[1]
_SUFFIXES = (".cl", ".cuh", ".py")
#: The modules that only call, choose, check or differentiate kernels.
_NOT_GENERATING = (
    "__init__",
    "choices",
    "choosing",
    "correction",
    "cost_model",
    "costs",
    "derivatives",
    "estimates",
    "function",
    "interface",
    "reference",
    "table",
    "terms",
    "training",
)


def generator_fingerprint(package: str, revision: str, backend: str, *more: object) -> Fingerprint:
    """Covers the generator in a package of `ops`, the driver's build options and `more`.

    The generated text would not serve: it depends on the arrays, and a choice is also used for other sizes.
    """
    return Fingerprint((revision, _files_key(package), environment_key(backend), *more), revision)


@functools.cache
def _files_key(package: str) -> str:
    paths = (path for each in (package, "generate", "trace") for path in sorted((_OPS / each).rglob("[!.]*")))
    files = (path for path in paths if path.suffix in _SUFFIXES and path.stem not in _NOT_GENERATING)
    return digest([digest_bytes(path.read_bytes().replace(b"\r\n", b"\n")) for path in files])
