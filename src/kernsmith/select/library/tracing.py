"""Turns expressions and functions of a call's arguments into formulas, by running them on symbols.

A function that branches on a symbol is run again for each way, so `min`, `and` and `if` need nothing of their own.
"""

import ast
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType, SimpleNamespace
from typing import Any, Generic, NoReturn, TypeVar

from kernsmith.core.expression import Expression, Scope
from kernsmith.errors import KernsmithError, UsageError, shorten
from kernsmith.export.library.description import UNDEFINED

_MOST_DECISIONS, _MOST_WAYS = 40, 1024

T = TypeVar("T")


class Untraceable(BaseException):
    """What was done to a symbol has no formula. It is no Exception, so that the traced function cannot catch it."""


class _Undecided(BaseException):
    """Stops a function at a test that it has not met before."""


def formula_of(value: Any) -> str:
    if isinstance(value, FormulaSymbol):
        return value.formula
    value = value.value if type(value).__name__ == "constexpr" else value
    if not (isinstance(value, numbers.Real) or type(value).__name__ == "bool") or not math.isfinite(value):
        raise Untraceable(f"it has {shorten(repr(value))} where a finite number is needed")
    number = int(value) if value % 1 == 0 else float(value)
    return repr(number) if number >= 0 else f"({number!r})"


def _operator(layout: str, is_truth: bool = False) -> Callable[..., Any]:
    """Returns a method that fills `layout` with the symbol and any other operand."""

    def method(self: "FormulaSymbol", *others: Any) -> Any:
        if not all(isinstance(each, FormulaSymbol | numbers.Real) for each in others):
            return NotImplemented
        return FormulaSymbol(layout.format(*map(formula_of, (self, *others))), self.tracer, is_truth)

    return method


def _both_ways(layout: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(layout), _operator(layout.format("{1}", "{0}"))


class FormulaSymbol:
    """A number that is known only at a launch."""

    __array_ufunc__ = None

    def __init__(self, formula: str, tracer: "Tracer", is_truth: bool = False) -> None:
        self.formula, self.tracer, self.is_truth = formula, tracer, is_truth

    def __bool__(self) -> bool:
        return self.tracer.decide(self.formula)

    def _needs_value(self, *_: Any) -> NoReturn:
        raise Untraceable("it needs an argument's very value, as for an index, a table, a text or a compiled function")

    __index__ = __float__ = __hash__ = __str__ = __format__ = __repr__ = _needs_value
    __add__, __radd__ = _both_ways("({} + {})")
    __sub__, __rsub__ = _both_ways("({} - {})")
    __mul__, __rmul__ = _both_ways("({} * {})")
    __truediv__, __rtruediv__ = _both_ways("({} / {})")
    __floordiv__, __rfloordiv__ = _both_ways("({} // {})")
    __mod__, __rmod__ = _both_ways("({} % {})")
    __pow__, __rpow__ = _both_ways("({} ** {})")
    __lshift__, __rlshift__ = _both_ways("({} * 2 ** {})")
    __rshift__, __rrshift__ = _both_ways("({} // 2 ** {})")
    __and__, __rand__ = _both_ways("({} & {})")
    __or__, __ror__ = _both_ways("({} | {})")
    __xor__, __rxor__ = _both_ways("({} ^ {})")
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = (
        _operator(f"({{}} {sign} {{}})", is_truth=True) for sign in ("==", "!=", "<", "<=", ">", ">=")
    )
    __neg__, __pos__, __invert__, __abs__ = map(_operator, ("(-{})", "{}", "(-1 - {})", "abs({})"))
    __floor__, __ceil__ = _operator("({} // 1)"), _operator("(-(-{} // 1))")
    __trunc__ = _operator("({0} // 1 if {0} >= 0 else -(-{0} // 1))")
    bit_length = _operator("(log2(abs({0})) // 1 + 1 if {0} else 0)")

    def __round__(self) -> "FormulaSymbol":
        return FormulaSymbol(f"round({self.formula})", self.tracer)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other


def _on_symbols(plain: Callable[..., Any], layout: str) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        if symbols := [each for each in operands if isinstance(each, FormulaSymbol)]:
            formulas = [*map(formula_of, operands)]
            return FormulaSymbol(layout.format(*formulas, all=", ".join(formulas)), symbols[0].tracer)
        return plain(*operands)

    return function


#: These insist on a real number, so a traced function gets others in their place.
_BUILTINS = {
    "int": lambda x, *base: math.trunc(x) if isinstance(x, FormulaSymbol) else int(x, *base),
    "float": _on_symbols(float, "{}"),
}
_MATH = {name: _on_symbols(getattr(math, name), f"{name}({{all}})") for name in ("gcd", "log2", "sqrt")}


class SymbolicExpression(Expression):
    """An expression whose functions all take symbols."""

    def _translate_node(self, node: ast.expr) -> Callable[[Scope], Any]:
        match node:
            case ast.Call(ast.Name(name), operands, []) if name in _BUILTINS | _MATH:
                return self._apply((_BUILTINS | _MATH)[name], *operands)
            case ast.Set(items):  # which would hash what is looked for
                return self._apply(lambda *each: each, *items)
        return super()._translate_node(node)


def taking_symbols(function: Any) -> Any:
    """Returns an expression or a function, with the `int`, `float` and `math` that it names able to take symbols."""
    if isinstance(function, Expression):
        return SymbolicExpression(function.text, "formula", function.tree)
    if not isinstance(function, FunctionType):
        return function
    swaps: dict[int, object] = {id(getattr(math, name)): each for name, each in _MATH.items()}
    swaps[id(math)] = SimpleNamespace(**vars(math) | _MATH)
    scope = _BUILTINS | {name: swaps.get(id(value), value) for name, value in function.__globals__.items()}
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@dataclass(frozen=True)
class Traced(Generic[T]):
    """What a function gives: a `value`, or with a `test`, one of two. It has neither where it is undefined."""

    value: tuple[T] | None = None
    test: str = ""
    branches: "tuple[Traced[T], Traced[T]] | None" = None

    def formula(self, part: Callable[[T], Any] = lambda value: value, undefined: str = UNDEFINED) -> str:
        """Returns one formula for some part of its values."""
        if self.branches is None:
            return undefined if self.value is None else formula_of(part(self.value[0]))
        yes, no = (each.formula(part, undefined) for each in self.branches)
        return yes if yes == no else f"({yes} if {self.test} else {no})"

    def ways(self, tests: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], T]]:
        """Yields each value, with the formulas that are true where the function gives it."""
        if self.branches:
            yield from self.branches[0].ways((*tests, self.test))
            yield from self.branches[1].ways((*tests, f"(not {self.test})"))
        elif self.value:
            yield tests, self.value[0]


class Tracer:
    """Runs functions of its symbols, for one kernel."""

    def __init__(self, kernel: str) -> None:
        self._kernel, self._ways = kernel, 0
        self._decided: Mapping[str, bool] = {}

    def decide(self, test: str) -> bool:
        if test not in self._decided:
            raise _Undecided(test)
        return self._decided[test]

    def trace(self, what: str, function: Callable[[], T]) -> Traced[T]:
        """Runs a function down each of its branches. Raises UsageError, which names `what`, if that cannot be done."""
        self._ways = 0
        try:
            return self._explore(function, {})
        except Untraceable as reason:
            cause = str(reason)
        except KernsmithError:
            raise
        except Exception as error:
            cause = f"on symbols it raises {type(error).__name__}: {shorten(str(error), 200)}"
        raise UsageError(
            f"{self._kernel} cannot be exported: its {what} cannot be traced, since {cause}. "
            "Write it as an expression, or with arithmetic and comparisons alone"
        )

    def _explore(self, function: Callable[[], T], decided: Mapping[str, bool]) -> Traced[T]:
        self._decided, self._ways = decided, self._ways + 1
        if self._ways > _MOST_WAYS:
            raise Untraceable("it branches in too many ways")
        try:
            return Traced((function(),))
        except ArithmeticError:
            return Traced()
        except _Undecided as open_test:
            test = str(open_test)
        if len(decided) == _MOST_DECISIONS:
            raise Untraceable("it loops for as long as an argument says")
        yes, no = (self._explore(function, {**decided, test: way}) for way in (True, False))
        return Traced(None, test, (yes, no))
