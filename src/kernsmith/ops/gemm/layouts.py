"""Matrices that are not one strided array. Any of these may stand where `matmul` takes an array."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernsmith.errors import UsageError


class Split(NamedTuple):
    """A complex array, with its parts in two real ones."""

    real: Any
    imag: Any


class Dual(NamedTuple):
    """An array of dual numbers, value + derivative × ε with ε² = 0. The epilogue is differentiated too."""

    value: Any
    derivative: Any


class Diagonal(NamedTuple):
    """The matrix, or batch of them, with the last axis of `values` on its diagonal. Nothing off it takes part."""

    values: Any


@dataclass(frozen=True, eq=False)
class Layout:
    """An array whose elements a function finds, from their indices and then the flat `arrays`.

    >>> toeplitz = Layout((n, n), lambda i, j, edges: edges[i - j + n - 1], [edges])

    An index that falls outside an array reads its nearest end.
    """

    shape: Sequence[int]
    element: Callable[..., Any]
    arrays: Sequence[Any] = ()

    def __post_init__(self) -> None:
        if not (
            isinstance(self.shape, tuple | list) and all(isinstance(n, int | np.integer) and n >= 0 for n in self.shape)
        ):
            raise UsageError(f"a layout's shape is a tuple of sizes, not {self.shape!r:.60}")
        if not isinstance(self.arrays, tuple | list):
            raise UsageError("a layout's arrays go in a list: Layout(shape, element, [data])")
