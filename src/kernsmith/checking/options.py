"""The options with which a user says how a run is checked."""

import math
import numbers
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from kernsmith.core.dtypes import Array
from kernsmith.errors import UsageError

Check: TypeAlias = Callable[[Mapping[str, Array]], Any]
Limit: TypeAlias = float | Mapping[str, float] | None
#: Arrays by name or position; a name alone is one array.
Names: TypeAlias = str | Collection[str | int]


class Baseline:
    """A value for `expect`: every configuration must give this one's outputs. It need not be in the space."""

    def __init__(self, config: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        self.config = {**(config or {}), **more}


class Majority:
    """A value for `expect`: a configuration counts as verified if it agrees with the majority of the others."""


@dataclass(frozen=True)
class CheckOptions:
    """How a run is checked. The first eight fields are keywords of `ks.tune`."""

    expect: Any = None
    check: Check | None = None
    rtol: Limit = None
    atol: Limit = None
    scratch: Names = ()
    as_given: Names = ()
    padded: Names = ()
    exam: bool | Literal["all"] = True
    #: Whether precision is being tuned, so that configurations are not held to each other's values.
    may_differ: bool = False
    #: Whether their errors are measured too, so that one may leave out terms that another takes in.
    approximates: bool = False
    #: Whether a fault that all configurations share, or the lack of a majority, leaves the run with a winner.
    is_lenient: bool = False

    def __post_init__(self) -> None:
        if not (self.check is None or callable(self.check)):
            raise UsageError("check is a function of the outputs; arrays go in expect")
        if not (isinstance(self.exam, bool) or self.exam == "all"):
            raise UsageError(f'exam is True, False or "all", not {self.exam!r:.60}')
        for role, given in {"rtol": self.rtol, "atol": self.atol}.items():
            for limit in given.values() if isinstance(given, Mapping) else [] if given is None else [given]:
                if not (isinstance(limit, numbers.Real) and 0 <= float(limit) < math.inf):
                    raise UsageError(f"{role} must be a number from 0 up, not {limit!r}")
        for role in ("scratch", "as_given", "padded"):
            self.names(role)

    def names(self, role: str) -> list[str | int]:
        """Returns the arrays that the keyword `role` lists, and refuses a value that is no such list."""
        given = getattr(self, role)
        is_list = isinstance(given, str | list | tuple | set | frozenset | None)
        if not (is_list and all(isinstance(x, str | int) for x in listed(given))):
            raise UsageError(f'{role} lists arrays by name, as in {role}=["y"], not {given!r:.60}')
        return listed(given)


def listed(names: Names | None) -> list[str | int]:
    return [names] if isinstance(names, str) else list(names or ())
