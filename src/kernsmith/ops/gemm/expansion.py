"""Products that tensor cores cannot take as they are, as longer sums of real numbers that they can.

A complex product is a real one of twice the depth, with a stack of two: one member for each part of the result.
complex128 is the exception, since the `mma` loop takes it as it is.

An emulated float32 is two float16 parts: its rounded value, and the rounded rest. Three of their four products reach
float32's digits, so the depth grows threefold. `emulation.py` first scales the operands into float16's range.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernsmith.core import dtypes
from kernsmith.ops.gemm.descriptor import MOST_MEMBERS
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.semirings import PLUS_TIMES
from kernsmith.ops.generate.fields import Coordinate, Field, combined, stacked
from kernsmith.ops.trace.c_code import F32, Kind
from kernsmith.ops.trace.pairs import Complex
from kernsmith.ops.trace.symbolic import cast, where

_PART, _TERM = "complex part", "emulated term"  # labels of the depth
#: A's rest by B's value, A's value by B's rest, and both values. The least come first, while the sum is small.
TERMS = 3
#: A rest is about 2^-12 of its value. Lifting it, and lowering its partner, keeps both as far from underflow.
_LIFT = 2.0**6
#: The parts hold all the digits of a scaled element from the first of these up. One below it errs by about the second.
LEAST_WHOLE, LOST = 2.0**-7, 2.0**-31
_LEAST = 2.0**-102  # below this, a number's last digits are subnormal


def expanded_operator(operator: Operator) -> Operator:
    """The arithmetic that tensor cores would do for this one."""
    if _is_complex(operator):
        element, total = Kind(operator.a.dtype), Kind(operator.sum.dtype)
        operator = replace(operator, a=element, b=element, sum=total, members=2 * operator.members)
    if operator.is_real_product and operator.float32 == "emulate":
        part = Kind(dtypes.named("float16"))
        operator = replace(operator, a=part, b=part)
    return operator


def is_expanded(operator: Operator) -> bool:
    return expanded_operator(operator) != operator


def expanded(problem: Problem) -> Problem:
    """The operands as tensor cores take them. The outputs still take the caller's sums: see `with_sums_joined`."""
    operator = expanded_operator(problem.operator)
    if _is_complex(problem.operator):
        a = _along(_PART, problem.a, _by_part)
        b = [_along(_PART, member, factor) for member in problem.b.members for factor in (_for_real, _for_imaginary)]
        problem = _deepened(problem, _PART, 2, a, b)
    if operator.float32 == "emulate" and operator.is_real_product:
        a = _along(_TERM, problem.a, functools.partial(_emulated_part, 0))
        b = [_along(_TERM, member, functools.partial(_emulated_part, 1)) for member in problem.b.members]
        problem = _deepened(problem, _TERM, TERMS, a, b)
    return replace(problem, operator=operator)


def with_sums_joined(problem: Problem) -> Problem:
    """An expanded problem whose outputs take each pair of real sums as the complex one that it is."""
    if _PART not in problem.extents:
        return problem
    count = problem.operator.members

    def joining(value: Callable[..., Any], *values: Any) -> Any:
        return value(*map(Complex, values[:count:2], values[1:count:2]), *values[count:])

    outputs = (replace(each, value=functools.partial(joining, each.value)) for each in problem.outputs)
    return replace(problem, outputs=tuple(outputs))


def can_use(total: Any) -> Any:
    """Whether an emulated sum is as good as float32's, which rounds in its own way where sums underflow."""
    if isinstance(total, Complex):
        return can_use(total.first) & can_use(total.second)
    return (abs(total) < math.inf) & has_normal_digits(total)


def has_normal_digits(value: Any) -> Any:
    return (abs(value) >= _LEAST) | (value == 0)


def _is_complex(operator: Operator) -> bool:
    is_float = dtypes.is_float(operator.a.dtype) and operator.a.dtype.itemsize > 1
    are_complex = operator.a.pair is Complex and operator.b.pair is Complex
    return operator.semiring == PLUS_TIMES and is_float and are_complex and 2 * operator.members <= MOST_MEMBERS


def _along(label: str, field: Field, function: Callable[[Any, Any], Any]) -> Field:
    """A function of a field's value and of its index along a new label."""
    return combined(function, [field, Field((Coordinate({label: 1}, period=8),))])


def _deepened(problem: Problem, label: str, extent: int, a: Field, b: list[Field]) -> Problem:
    extents = {**problem.extents, label: extent}
    return replace(problem, extents=extents, depth=(*problem.depth, label), a=a, b=stacked(b))


def _by_part(value: Any, part: Any) -> Any:
    return where(part == 0, value.real, value.imag)


def _for_real(value: Any, part: Any) -> Any:
    return where(part == 0, value.real, -value.imag)


def _for_imaginary(value: Any, part: Any) -> Any:
    return where(part == 0, value.imag, value.real)


def _emulated_part(side: int, value: Any, term: Any) -> Any:
    """It is rounded to float16 as it is stored. The rest of an infinity is NaN."""
    rounded = cast(cast(value, dtypes.named("float16")), F32)
    return where(term == 2, rounded, where(term == side, (value - rounded) * _LIFT, rounded * (1 / _LIFT)))
