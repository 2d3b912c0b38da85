"""A condition on parameters, written as a string or a function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from kernsmith.errors import UsageError, hint
from kernsmith.expression import Expression, Scope

Condition: TypeAlias = str | Callable[..., Any]


@dataclass(frozen=True)
class Restriction:
    label: str
    names: tuple[str, ...]  # the parameters that it may read
    holds: Callable[[Scope], Any]


class NamedValues(dict[str, Any]):
    """The one mapping that a user's function receives. A misspelt key gets a suggestion."""

    def __missing__(self, name: str) -> Any:
        raise UnknownName(f"nothing is called {name}{hint(name, self)}")


class UnknownName(UsageError, KeyError):
    __str__ = UsageError.__str__  # KeyError would put the message in quotes


def make_restriction(condition: Condition, parameters: Mapping[str, Sequence[Any]]) -> Restriction:
    if isinstance(condition, str):
        expression = Expression(condition, "restriction")
        expression.require_names(parameters, "parameter")
        return Restriction(expression.label, expression.names, expression)
    if not callable(condition):
        raise UsageError(f"a restriction is a string or a function, not {condition!r}")
    return _from_function(condition, tuple(parameters))


def _from_function(function: Callable[..., Any], parameters: tuple[str, ...]) -> Restriction:
    """A function takes parameters by name, or all of them as one mapping."""
    label = f"restriction {getattr(function, '__name__', type(function).__name__)}"
    if code := getattr(function, "__code__", None):
        label += f" at {code.co_filename}:{code.co_firstlineno}"
    declared = inspect.signature(function).parameters.values()
    named = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    names = tuple(p.name for p in named if p.name in parameters)
    unknown = [p.name for p in named if p.name not in parameters and p.default is p.empty]
    if len(unknown) == 1 and not names:
        return Restriction(label, parameters, lambda scope: function(NamedValues(scope)))
    if unknown:
        raise UsageError(f"{label}: no parameter {unknown[0]}{hint(unknown[0], parameters)}")
    if any(p.kind is p.VAR_KEYWORD for p in declared):
        names = parameters
    return Restriction(label, names, lambda scope: function(**{name: scope[name] for name in names}))
