"""`Accuracy`: how far a kernel's outputs are from a reference."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from kernsmith.arrays import to_numpy
from kernsmith.core import dtypes
from kernsmith.core.dtypes import Array, DType
from kernsmith.errors import UsageError, hint
from kernsmith.measure.probe import Probe

#: A function of the output and the reference, both in double precision.
Measure: TypeAlias = Callable[[Array, Array], float]


def _rms(sizes: Array) -> float:
    scale = sizes.max() or 1.0  # so that no square overflows
    return float(scale * np.sqrt(np.mean((sizes / scale) ** 2)))


def _share(part: Any, whole: Any) -> Any:
    """Returns `part / whole`, taking an error of 0 for no error even where `whole` is 0."""
    return np.where(part == 0, 0.0, np.divide(part, whole))


def _spacing(sizes: Array, dtype: DType) -> Array:
    """Returns the distance between neighbouring numbers of a dtype (one ulp) at these magnitudes."""
    if not dtypes.is_inexact(dtype):
        return np.ones_like(sizes)
    info = dtypes.float_info(dtype)
    spacing: Array = np.ldexp(float(info.eps), np.frexp(np.maximum(sizes, float(info.smallest_normal)))[1] - 1)
    return spacing


#: Each is a function of the errors' magnitudes, the reference's, and the output's type.
_MEASURES: dict[str, Callable[[Array, Array, DType], Any]] = {
    "absolute": lambda errors, sizes, dtype: errors.max(),
    "relative": lambda errors, sizes, dtype: _share(errors, sizes).max(),
    "rms": lambda errors, sizes, dtype: _rms(errors),
    "normalised": lambda errors, sizes, dtype: _share(_rms(errors), _rms(sizes)),
    "ulp": lambda errors, sizes, dtype: (errors / _spacing(sizes, dtype)).max(),
}


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Accuracy:
    """Measures the greatest error among the outputs. A NaN where the reference has none is an infinite error.

    Args:
        reference: Arrays by argument name; or one array, if the kernel writes only one.
        measure: "absolute", "relative" or "ulp", each at its worst element; "rms"; "normalised", the RMS error over
            the reference's RMS; or a function of the output and the reference, in double precision.
        name: The reading's name.
    """

    _references: dict[str | None, Array]
    _measure: str | Measure
    names: tuple[str]
    weighs_error = True

    def __init__(self, reference: Any, measure: str | Measure = "normalised", name: str = "error") -> None:
        measure = "normalised" if measure == "normalized" else measure
        if not (callable(measure) or (isinstance(measure, str) and measure in _MEASURES)):
            raise UsageError(f"no error measure {measure!r}{hint(measure, _MEASURES)}")
        given = reference if isinstance(reference, Mapping) else {None: reference}
        references = {key: _in_double(to_numpy(value)) for key, value in given.items()}
        if not references:
            raise UsageError("Accuracy needs a reference: {name: array}")
        vars(self).update(_references=references, _measure=measure, names=(name,))

    def observe(self, probe: Probe) -> dict[str, float]:
        if None in self._references and len(probe.outputs) != 1:
            raise UsageError(
                f"the kernel may write {', '.join(probe.outputs) or 'nothing'}; name each: {{name: array}}"
            )
        named = ((name or probe.outputs[0], reference) for name, reference in self._references.items())
        return {self.names[0]: max(self._error(name, probe.output(name), reference) for name, reference in named)}

    def _error(self, name: str, output: Array, reference: Array) -> float:
        if reference.shape != output.shape and (reference.size != output.size or min(reference.ndim, output.ndim) > 1):
            raise UsageError(f"the reference for {name} has shape {reference.shape}, and the argument {output.shape}")
        got, reference = _in_double(output), reference.reshape(output.shape)
        with np.errstate(all="ignore"):
            if callable(self._measure):
                error = float(self._measure(got, reference))
            else:
                agrees = (got == reference) | (np.isnan(got) & np.isnan(reference))
                errors, sizes = np.where(agrees, 0, np.abs(got - reference)), np.nan_to_num(np.abs(reference), posinf=0)
                error = float(_MEASURES[self._measure](errors, sizes, output.dtype)) if errors.size else 0.0
        return math.inf if math.isnan(error) else error


def _in_double(array: Array) -> Array:
    if not dtypes.is_numeric(array.dtype):
        raise UsageError(f"Accuracy compares arrays of numbers, not of {array.dtype}")
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
