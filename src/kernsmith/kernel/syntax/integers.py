"""C's integer constant expressions: the conditions of `#if` and the lengths of arrays."""

import operator
import re
from collections.abc import Callable, Sequence

_Operation = Callable[[int, int], int]
_LOOSEST_FIRST: tuple[dict[str, _Operation], ...] = (
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda a, b: a << (b & 63), ">>": lambda a, b: a >> (b & 63)},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": lambda a, b: int(a / b), "%": lambda a, b: a - b * int(a / b)},
)
_BINARY = {name: (level, op) for level, group in enumerate(_LOOSEST_FIRST) for name, op in group.items()}
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "-": operator.neg,
    "+": int,
    "~": lambda a: -a - 1,
}


def evaluate(tokens: Sequence[str]) -> int | None:
    """None if the tokens are anything but numbers and operators."""
    stack = " ".join(tokens).replace("< <", "<<").replace("> >", ">>").split()[::-1]
    try:
        value = _conditional(stack)
    except (ArithmeticError, IndexError, RecursionError, ValueError):
        return None
    return None if stack else int(value)


def _conditional(stack: list[str]) -> int:
    value = _binary(stack, 0)
    if stack[-1:] != ["?"]:
        return value
    stack.pop()
    if_true, _, if_false = _conditional(stack), stack.pop(), _conditional(stack)
    return if_true if value else if_false


def _binary(stack: list[str], loosest: int) -> int:
    value = _operand(stack)
    while stack and stack[-1] in _BINARY and _BINARY[stack[-1]][0] >= loosest:
        level, operation = _BINARY[stack.pop()]
        value = operation(value, _binary(stack, level + 1))
    return value


def _operand(stack: list[str]) -> int:
    token = stack.pop()
    if token in _UNARY:
        return _UNARY[token](_operand(stack))
    if token == "(":
        value, _ = _conditional(stack), stack.pop()
        return value
    digits = token.replace("'", "").rstrip("uUlL")
    return int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0)
