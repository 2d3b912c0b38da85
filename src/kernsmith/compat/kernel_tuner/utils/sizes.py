"""The sizes that a region's arguments name, and arguments of those sizes."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from kernsmith.compat.kernel_tuner.utils.regions import Data
from kernsmith.core.dtypes import Array, DType
from kernsmith.core.expression import EVALUATION_ERRORS, MAX_CHARACTERS, MAX_DEPTH, Expression
from kernsmith.errors import UsageError, warn
from kernsmith.kernel.syntax.ctype import resolve
from kernsmith.kernel.syntax.tokens import blank_comments, split, tokenize

Lines: TypeAlias = Sequence[str] | None
Dimensions: TypeAlias = Mapping[str, Any] | None

_NUMBER_SUFFIX = re.compile(r"(?<![\w.])([\d.]+(?:[eE][-+]?\d+)?)[uUlLfF]+\b")
_RANDOM_INTEGERS = 1024


class ArraySize:
    """An array's extents."""

    def __init__(self) -> None:
        self.size: list[int] = []

    def __iter__(self) -> Iterator[int]:
        return iter(self.size)

    def __len__(self) -> int:
        return len(self.size)

    def add(self, dim: int) -> None:
        """Appends an extent, unless it is below 1."""
        self.size += [dim] * (dim >= 1)

    def clear(self) -> None:
        self.size.clear()

    def get(self) -> int:
        """Returns the number of elements, which is 0 without extents."""
        return math.prod(self.size) if self.size else 0


def parse_size(size: Any, preprocessor: Lines = None, dimensions: Dimensions = None) -> ArraySize:
    """Evaluates comma-separated extents over the defines and `dimensions`, which take precedence.

    The result is empty if a name is unknown.
    """
    values = [_evaluate(extent, preprocessor, dimensions, whole=True) for extent in extents_of(size)]
    parsed = ArraySize()
    for value in () if None in values else values:
        parsed.add(int(value))
    return parsed


def extents_of(size: Any) -> list[str]:
    parts = split(re.findall(r"[(),]|[^(),]+", str(size)), brackets="(")
    return ["".join(part).strip() for part in parts]


def allocate_signature_memory(data: Data, preprocessor: Lines = None, user_dimensions: Dimensions = None) -> list[Any]:
    """Makes a region's arguments: flat arrays of random numbers, and scalars whose value is their size."""
    arguments: list[Any] = []
    for name, (p_type, size) in data.items():
        is_array, extents = "*" in p_type, extents_of(size)
        whole = is_array or _dtype(p_type).kind != "f"
        values = [_evaluate(extent, preprocessor, user_dimensions, whole) for extent in extents]
        if None in values:
            outcome = "empty" if is_array else "0"
            warn(f"{name} is {outcome}, since {size} is not known: #define it, or give it in user_dimensions")
        value = 0 if None in values else math.prod(values)
        try:
            arguments.append(allocate_array(p_type, int(value)) if is_array else allocate_scalar(p_type, value))
        except (OverflowError, ValueError) as error:
            raise UsageError(f"{name}({p_type}:{size}) cannot be {value}: {error}") from None
    return arguments


def allocate_array(p_type: str, size: int) -> Array:
    """Fills an array from NumPy's global generator, which scripts seed. An unknown type gets bytes of zero."""
    dtype = _dtype(p_type)
    if dtype == np.byte:
        return np.zeros(size, dtype)
    values = np.random.randint(_RANDOM_INTEGERS, size=size) if dtype.kind in "iu" else np.random.rand(size)
    return values.astype(dtype)


def allocate_scalar(p_type: str, size: float) -> Any:
    return _dtype(p_type).type(size)


def dtype_of(p_type: str) -> DType | None:
    """Returns the dtype of a scalar type, or of what a pointer type points to."""
    return resolve(tokenize(p_type), {}, "c++").dtype


def _dtype(p_type: str) -> DType:
    dtype = dtype_of(p_type)
    return np.dtype(np.byte) if dtype is None else dtype


def _evaluate(text: str, preprocessor: Lines, dimensions: Dimensions, whole: bool) -> Any:
    """Evaluates a size as C would, or returns None for an unknown name. With `whole`, `/` drops the remainder."""
    defines = (re.match(r"\s*#\s*define\s+(\w+)\s+(\S.*)", blank_comments(line)) for line in preprocessor or ())
    macros = {match[1]: match[2] for match in defines if match} | {k: str(v) for k, v in (dimensions or {}).items()}
    expanded = text
    for _ in range(MAX_DEPTH):
        before, expanded = expanded, re.sub(r"\w+", lambda word: macros.get(word[0], word[0]), expanded)
        if expanded == before or len(expanded) > MAX_CHARACTERS:
            break
    expanded = _NUMBER_SUFFIX.sub(r"\1", expanded)
    expression = Expression(re.sub(r"/+", "//", expanded) if whole else expanded, f"size {text}, which is")
    try:
        return None if expression.names else expression({}) + 0
    except EVALUATION_ERRORS as error:
        raise UsageError(f"{expression.label}: {error}") from None
