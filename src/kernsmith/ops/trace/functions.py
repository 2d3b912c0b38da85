"""Functions for transforms, epilogues, semirings and layouts. They work on NumPy arrays too."""

import math
from collections.abc import Callable
from typing import Any

from kernsmith.errors import UsageError
from kernsmith.ops.trace.symbolic import apply, checked_dtype


def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where the condition holds, and else `y`."""
    return apply("where", condition, x, y)


def minimum(x: Any, y: Any) -> Any:
    """NaN if either is."""
    return apply("minimum", x, y)


def maximum(x: Any, y: Any) -> Any:
    """NaN if either is."""
    return apply("maximum", x, y)


def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    """`x`, held between the bounds that are given."""
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def cast(x: Any, dtype: Any) -> Any:
    """`x` rounded to a dtype. As a function's last step, it sets the type of the result."""
    return apply("cast", x, checked_dtype(dtype, "cast"))


def exp(x: Any) -> Any:
    return apply("exp", x)


def log(x: Any) -> Any:
    return apply("log", x)


def sqrt(x: Any) -> Any:
    return apply("sqrt", x)


def tanh(x: Any) -> Any:
    return apply("tanh", x)


def erf(x: Any) -> Any:
    return apply("erf", x)


def sigmoid(x: Any) -> Any:
    return apply("sigmoid", x)


def relu(x: Any) -> Any:
    return apply("maximum", x, 0)


def silu(x: Any) -> Any:
    return x * apply("sigmoid", x)


def gelu(x: Any, approximate: str = "none") -> Any:
    """By the error function, or with `approximate="tanh"` by the usual cubic."""
    if approximate == "tanh":
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    if approximate != "none":
        raise UsageError(f'approximate is "none" or "tanh", not {approximate!r}')
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


#: Other libraries' functions that are no primitive, by name.
COMPOSED: dict[str, Callable[..., Any]] = {
    "relu": lambda x, inplace=False: relu(x),
    "silu": lambda x, inplace=False: silu(x),
    "gelu": gelu,
    "clamp": clamp,
    "clip": lambda x, a_min=None, a_max=None, **bounds: clamp(x, **{"min": a_min, "max": a_max} | bounds),
    "where": where,
    "abs": abs,
    "expit": sigmoid,
    "round": lambda x: apply("rint", x),
    "ceil": lambda x: -apply("floor", -x),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "isnan": lambda x: x != x,
    "logical_and": lambda x, y: (x != 0) & (y != 0),
    "logical_or": lambda x, y: (x != 0) | (y != 0),
    "logical_not": lambda x: x == 0,
}
