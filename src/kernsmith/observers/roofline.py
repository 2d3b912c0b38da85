"""`Roofline`: how near a trial comes to the least time that its device's measured rates allow."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernsmith.backends.contract import Device
from kernsmith.core import dtypes
from kernsmith.core.expression import Expression
from kernsmith.errors import UsageError
from kernsmith.measure.probe import Probe
from kernsmith.observers import ceilings, controls
from kernsmith.space.restriction import NamedValues

Amount: TypeAlias = float | str | Callable[[Mapping[str, Any]], float]


class _Ceiling(NamedTuple):
    """The name of a reading, and the function that measures the peak rate of which it is a share."""

    reading: str
    measure: Callable[[Device, ceilings.Kernels], float]


_CEILINGS = {
    "flops": _Ceiling("compute_share", ceilings.arithmetic_rate),
    "bytes": _Ceiling("memory_share", ceilings.copy_rate),
}
_MEASURING_S = 60.0  # it takes under one, but may have to compile first
_rates: dict[object, float] = {}


@dataclass(frozen=True)
class Roofline:
    """Reports `compute_share` and `memory_share` of the device's measured rates, and as `roofline` the greater.

    Args:
        flops: Floating-point operations in a launch: a number, or an expression or function as a metric is.
        bytes: What a launch must read from and write to the device's memory, likewise. One of the two will do.
        dtype: The type of the arithmetic, float32 or float64.
    """

    flops: Amount | None = None
    bytes: Amount | None = None
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        if not self._amounts():
            raise UsageError('Roofline needs flops= or bytes=, such as bytes="12 * n"')
        dtype = str(dtypes.as_dtype(self.dtype) or self.dtype)
        if dtype not in ("float32", "float64"):
            raise UsageError(f"Roofline measures arithmetic in float32 or float64, not {dtype}")
        vars(self).update(dtype=dtype)

    @property
    def names(self) -> tuple[str, ...]:
        return ("roofline", *(_CEILINGS[role].reading for role in self._amounts()))

    def require_names(self, known: Iterable[str]) -> None:
        for amount in self._amounts().values():
            if isinstance(amount, Expression):
                amount.require_names(known, "parameter or argument")

    def observe(self, probe: Probe) -> dict[str, float]:
        shares = {}
        for role, amount in self._amounts().items():
            count = _checked(role, amount(NamedValues(probe.values)) if callable(amount) else amount)
            shares[_CEILINGS[role].reading] = count / self._rate(role, probe) / probe.time
        return {"roofline": max(shares.values()), **shares}

    def _amounts(self) -> dict[str, Any]:
        given = {role: amount for role in _CEILINGS if (amount := getattr(self, role)) is not None}
        return {role: _parsed(role, amount) for role, amount in given.items()}

    def _rate(self, role: str, probe: Probe) -> float:
        kernels = ceilings.Kernels(probe.device, np.dtype(self.dtype))
        if (key := (role, kernels, controls.in_force())) not in _rates:  # other clocks have other ceilings
            with probe.borrow_device(_MEASURING_S) as device:
                _rates[key] = _CEILINGS[role].measure(device, kernels)
        return _rates[key]


def _parsed(role: str, amount: Amount) -> Any:
    if isinstance(amount, str):
        return Expression(amount, f"Roofline's {role}")
    return amount if callable(amount) else _checked(role, amount)


def _checked(role: str, count: object) -> float:
    if isinstance(count, bool) or not (isinstance(count, numbers.Real) and 0 <= float(count) < math.inf):
        raise UsageError(f"Roofline's {role} must come to a number from 0 up, not {count!r:.60}")
    return float(count)
