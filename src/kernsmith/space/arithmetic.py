"""Python's arithmetic on arrays. Each operation marks the elements at which NumPy's answer may not be Python's."""

import ast
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

_MAX_INT = 2**61  # leaves int64 room for the error of an estimate in floats
_MAX_EXACT_FLOAT = 2**53
_MAX_PLACES = 62


class NotNumeric(Exception):
    """Values or an operation that arrays do not have."""


class Numbers(NamedTuple):
    values: Any  # bool, int64 or float64; anything at all where `unsure`
    unsure: Any = np.False_  # broadcasts against `values`
    bound: int = 1  # on the magnitude of integers, so that most operations need no test for overflow

    @property
    def is_float(self) -> bool:
        return bool(self.values.dtype.kind == "f")


def from_python(values: Sequence[Any]) -> Numbers:
    """Integers or floats, whichever there are more of. The rest are unsure."""
    is_int = np.array([type(value) in (int, bool) and abs(value) < _MAX_INT for value in values])
    is_float = np.array([type(value) is float for value in values])
    sure, dtype = (is_float, np.float64) if is_float.sum() > is_int.sum() else (is_int, np.int64)
    if not sure.any():
        raise NotNumeric
    array: Any = np.array([value if ok else 0 for value, ok in zip(values, sure.tolist(), strict=True)], dtype)
    return Numbers(array, np.False_ if sure.all() else ~sure, 1 if sure is is_float else int(abs(array).max()))


def compare(operator: ast.cmpop, left: Numbers, right: Numbers) -> Numbers:
    if type(operator) not in _COMPARISONS:
        raise NotNumeric
    if left.is_float or right.is_float:
        left, right = _floats(left), _floats(right)
    return Numbers(_COMPARISONS[type(operator)](left.values, right.values), left.unsure | right.unsure)


def choose(test: Numbers, chosen: Numbers, other: Numbers) -> Numbers:
    if chosen.is_float != other.is_float:
        raise NotNumeric
    unsure = test.unsure | np.where(test.values, chosen.unsure, other.unsure)
    return Numbers(np.where(test.values, chosen.values, other.values), unsure, max(chosen.bound, other.bound))


def negate(operand: Numbers) -> Numbers:
    return operand._replace(values=-_signed(operand))


def absolute(operand: Numbers) -> Numbers:
    return operand._replace(values=abs(_signed(operand)))


def binary(operator: ast.operator, left: Numbers, right: Numbers) -> Numbers:
    if left.is_float or right.is_float or isinstance(operator, ast.Div):
        return _binary_of_floats(operator, _floats(left), _floats(right))
    a, b, unsure = _signed(left), _signed(right), left.unsure | right.unsure
    match operator:
        case ast.Add() | ast.Sub():
            return _growing(_ARITHMETIC[type(operator)], a, b, unsure, left.bound + right.bound)
        case ast.Mult():
            return _growing(np.multiply, a, b, unsure, left.bound * right.bound)
        case ast.FloorDiv() | ast.Mod():
            return Numbers(_ARITHMETIC[type(operator)](a, b), unsure | (b == 0), max(left.bound, right.bound))
        case ast.BitAnd() | ast.BitOr() | ast.BitXor():
            values = _BITWISE[type(operator)](a, b)
            return Numbers(values, unsure | (abs(values) >= _MAX_INT), min(2 * max(left.bound, right.bound), _MAX_INT))
    places, most = np.clip(b, 0, _MAX_PLACES), min(right.bound, _MAX_PLACES)
    unsure = unsure | (places != b)
    match operator:
        case ast.Pow():
            return _growing(np.power, a, places, unsure, max(1, left.bound) ** most)
        case ast.LShift():
            return _growing(np.multiply, a, 1 << places, unsure, left.bound << most)
        case ast.RShift():
            return Numbers(a >> places, unsure, left.bound)
    raise NotNumeric


def gcd(left: Numbers, right: Numbers) -> Numbers:
    if left.is_float or right.is_float:
        raise NotNumeric
    return Numbers(np.gcd(_signed(left), _signed(right)), left.unsure | right.unsure, max(left.bound, right.bound))


def extreme(function: Callable[[Any, Any], Any], left: Numbers, right: Numbers) -> Numbers:
    if left.is_float != right.is_float:
        raise NotNumeric
    return Numbers(function(left.values, right.values), left.unsure | right.unsure, max(left.bound, right.bound))


def whole(rounding: Callable[[Any], Any], operand: Numbers) -> Numbers:
    if not operand.is_float:
        return operand
    unsure = operand.unsure | ~(abs(operand.values) < _MAX_INT)
    return Numbers(rounding(operand.values).astype(np.int64), unsure, _MAX_INT)


def _signed(operand: Numbers) -> Any:
    return operand.values.astype(np.int64) if operand.values.dtype.kind == "b" else operand.values


def _floats(operand: Numbers) -> Numbers:
    """Python divides and compares large integers exactly."""
    if operand.is_float:
        return operand
    rounded = abs(operand.values) > _MAX_EXACT_FLOAT if operand.bound > _MAX_EXACT_FLOAT else np.False_
    return Numbers(operand.values.astype(np.float64), operand.unsure | rounded)


def _binary_of_floats(operator: ast.operator, left: Numbers, right: Numbers) -> Numbers:
    if type(operator) not in _ARITHMETIC:  # NumPy's powers may differ from the C library's in the last bit
        raise NotNumeric
    values = _ARITHMETIC[type(operator)](left.values, right.values)
    return Numbers(values, left.unsure | right.unsure | ~np.isfinite(values))  # as after a division by zero


def _growing(function: Callable[[Any, Any], Any], a: Any, b: Any, unsure: Any, bound: int) -> Numbers:
    if bound >= _MAX_INT:
        unsure = unsure | (abs(function(a.astype(np.float64), b)) >= _MAX_INT / 2)
    return Numbers(function(a, b), unsure, min(bound, _MAX_INT))


_ARITHMETIC: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.true_divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.remainder,
}
_BITWISE: dict[type[ast.AST], np.ufunc] = {
    ast.BitAnd: np.bitwise_and,
    ast.BitOr: np.bitwise_or,
    ast.BitXor: np.bitwise_xor,
}
_COMPARISONS: dict[type[ast.AST], np.ufunc] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
