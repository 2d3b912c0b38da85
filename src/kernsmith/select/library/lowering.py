"""`Lowering`: what each kind of kernel must tell an export, and the symbols that stand for its arguments."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from kernsmith.arrays import ArraySpec
from kernsmith.core.dtypes import DType
from kernsmith.core.expression import Expression
from kernsmith.core.values import Config
from kernsmith.export.library.description import Apart, Argument, Condition, ExportedBuild, Formula3
from kernsmith.kernel.geometry import Formula
from kernsmith.kernel.shape_kinds import SizeClasses
from kernsmith.select.choice import Choice
from kernsmith.select.library.exportable import Example
from kernsmith.select.library.tracing import FormulaSymbol, Tracer, Untraceable, formula_of, taking_symbols
from kernsmith.space.restriction import NamedValues, make_restriction


@dataclass(frozen=True)
class LoweringContext:
    """What is known of the calls that one `NAME_launch` will get, and what it is built for."""

    name: str
    #: Those of the arrays, as tuned files label them; None if nothing tells.
    dtypes: tuple[str | None, ...] | None
    examples: Sequence[Example]
    #: The arguments themselves, if the export was given them.
    args: Sequence[Any] | None
    choices: Sequence[Choice]
    #: The configurations of those, and then any default.
    configs: Sequence[Config]
    #: CUDA's, the newest first.
    targets: Sequence[str]
    device: int | str | None


@dataclass(frozen=True)
class Requirements:
    """What a configuration needs of a call: its conditions, and a grid that is defined and not empty."""

    conditions: tuple[Condition, ...]
    grid: Formula3


class Lowering(ABC):
    """One kernel's configurations as formulas and programs.

    Its methods raise CompileError, LaunchError or ArgumentError for a configuration that cannot run, which is then
    passed over, and any other UsageError for what cannot be exported.
    """

    symbols: "Symbols"
    apart: Sequence[Apart] = ()
    notes: Sequence[str] = ()

    @abstractmethod
    def requirements(self, config: Config) -> Requirements:
        """Returns what a configuration requires of a call, and compiles nothing."""

    @abstractmethod
    def variants(self, config: Config) -> list[ExportedBuild]:
        """The builds of a configuration, whose conditions include its requirements'."""

    @abstractmethod
    def size_classes(self, config: Config) -> SizeClasses:
        """Returns the classes of size by which a configuration's kinds of shape are named."""

    @abstractmethod
    def captured(self) -> dict[str, Any]:
        """As `KernelSpec.captured`, for any launch: what Python functions decide is there as expressions."""

    @abstractmethod
    def built_in(self, position: int) -> Any:
        """The value of an argument that C does not pass."""


@runtime_checkable
class Lowerable(Protocol):
    """A spec of a package above this one, which brings its own lowering."""

    def lowering(self, context: LoweringContext) -> Lowering: ...


class Symbols:
    """A kernel's arguments as symbols. Each size of an array that is read from them becomes a further argument."""

    def __init__(self, kernel: str, own: Sequence[Argument], elements: Sequence[DType | None]) -> None:
        self.tracer, self._own = Tracer(kernel), own
        self.arrays = {
            p: SymbolicArray(self.tracer, each, elements[p]) for p, each in enumerate(own) if each.kind == "array"
        }
        self.scope: dict[str, Any] = {each.name: self._symbol(p, each) for p, each in enumerate(own)}

    @property
    def arguments(self) -> list[Argument]:
        return [*self._own, *(size for array in self.arrays.values() for size in array.arguments)]

    def learn_ranks(self, example: Example) -> None:
        for position, array in self.arrays.items():
            if isinstance(spec := example[position], ArraySpec):
                array.rank = spec.ndim

    def values_in(self, example: Example) -> dict[str, Any]:
        """Returns what the variables are in a call."""
        numbers = ((each.variable, v) for each, v in zip(self._own, example, strict=True) if each.kind == "number")
        values = {variable: np.asarray(value).item() for variable, value in numbers}
        for position, array in self.arrays.items():
            spec = example[position]
            values |= {array.axis(a).formula: spec.size if a is None else spec.shape[a] for a in [*array.read]}
        return values

    def sizes(self, what: str, formula: Formula, values: Mapping[str, Any]) -> Formula3:
        """Traces a geometry. `values` are the other names that it may read."""
        parts, scope = [*map(taking_symbols, formula.parts)], NamedValues({**self.scope, **values})
        for part in parts:
            if isinstance(part, Expression):
                part.require_names(scope, "parameter or argument")

        def three() -> list[str]:
            given = (part(scope) if callable(part) else part for part in parts)
            sizes = [size for each in given for size in (each if isinstance(each, tuple | list) else [each])]
            if not 1 <= len(sizes) <= 3:
                raise ArithmeticError
            return [*map(formula_of, sizes), "1", "1"]

        traced = self.tracer.trace(what + _places(formula.functions), three)

        def along(axis: int) -> str:
            return traced.formula(lambda sizes: FormulaSymbol(sizes[axis], self.tracer))

        return along(0), along(1), along(2)

    def reader(
        self, given: str | Callable[..., Any], role: str, values: Mapping[str, Any]
    ) -> tuple[str, Callable[[], Any]]:
        """Returns the label of a requirement or of a key's part, and a function that evaluates it on the symbols."""
        scope = NamedValues({**self.scope, **values})
        parsed = make_restriction(taking_symbols(given), scope, role, "parameter or argument")
        holds = taking_symbols(parsed.expression) if parsed.expression else parsed.holds
        return parsed.label, lambda: holds(scope)

    def requirement(self, given: str | Callable[..., Any], values: Mapping[str, Any]) -> Condition:
        label, holds = self.reader(given, "requirement", values)
        traced = self.tracer.trace(label, lambda: each if isinstance(each := holds(), FormulaSymbol) else bool(each))
        name = label if isinstance(given, str) else label.partition(" at ")[0]  # with no path of this machine
        return Condition((traced.formula(undefined="0"),), f"it fails the {name}")

    def as_expression(self, formula: str) -> str:
        """Rewrites a formula's variables as the arguments and their sizes."""
        names = {each.variable: each.name for each in self._own}

        def spelt(match: re.Match[str]) -> str:
            name, part = names[match[1]], (match[2] or "").replace("last", "-")
            return f"size({name})" if part == "size" else f"shape({name})[{part}]" if part else name

        return re.sub(r"\b(a\d+)(?:_(size|(?:last)?\d+))?\b", spelt, formula)

    def _symbol(self, position: int, argument: Argument) -> Any:
        if argument.kind == "number":
            return FormulaSymbol(argument.variable, self.tracer)
        return self.arrays.get(position) or _Opaque(argument.name)


class SymbolicArray:
    """An array whose sizes are known only at a launch. It answers as an `ArraySpec` does, and as a tensor."""

    def __init__(self, tracer: Tracer, argument: Argument, dtype: DType | None) -> None:
        self._tracer, self._argument, self.element = tracer, argument, dtype
        self.rank: int | None = None
        #: The axes that have been read; None stands for the number of elements.
        self.read: set[int | None] = set()
        #: Whether its shape has been read whole, so that the other sizes follow from that.
        self.is_whole = False

    @property
    def arguments(self) -> list[Argument]:
        axes = sorted(self.read, key=lambda axis: (axis is None, axis))
        names = ((self._name(self._argument.name, axis), self._name(self._argument.variable, axis)) for axis in axes)
        return [Argument(name, variable, "size", np.dtype(np.int64)) for name, variable in names]

    @property
    def dtype(self) -> DType:
        if self.element is None:
            raise Untraceable(f"nothing tells the dtype of {self._argument.name}: pass args=")
        return self.element

    @property
    def ndim(self) -> int:
        if self.rank is None:
            raise Untraceable(f"nothing tells how many dimensions {self._argument.name} has: pass args=")
        return self.rank

    @property
    def shape(self) -> "SymbolicShape":
        return SymbolicShape(self)

    @property
    def size(self) -> Any:
        return math.prod(self.shape) if self.is_whole else self.axis(None)

    @property
    def nbytes(self) -> Any:
        return self.size * self.dtype.itemsize

    def numel(self) -> Any:
        return self.size

    def axis(self, axis: int | None) -> FormulaSymbol:
        axis = range(self.ndim)[axis] if self.is_whole and axis is not None else axis
        self.read.add(axis)
        return FormulaSymbol(self._name(self._argument.variable, axis), self._tracer)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        raise Untraceable(f"len({self._argument.name}) must be a plain number: take its shape")

    @staticmethod
    def _name(array: str, axis: int | None) -> str:
        return f"{array}_{'size' if axis is None else axis}".replace("-", "last")


class SymbolicShape:
    def __init__(self, array: SymbolicArray) -> None:
        self._array = array

    def __len__(self) -> int:
        return self._array.ndim

    def __iter__(self) -> Iterator[FormulaSymbol]:
        axes = range(len(self))
        self._array.is_whole = True
        return iter([self._array.axis(axis) for axis in axes])

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index] if isinstance(index, slice) else self._array.axis(index)

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, SymbolicShape) else other)

    __hash__ = None  # type: ignore[assignment]


class _Opaque:
    """An argument that a formula cannot read, such as a struct."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: Any) -> Any:
        raise Untraceable(f"it reads {self._name}, which is no plain number")

    __getattr__ = __getitem__ = __bool__ = __eq__ = __hash__ = __repr__ = _refuse


def _places(functions: Sequence[Callable[..., Any]]) -> str:
    codes = (code for each in functions if (code := getattr(each, "__code__", None)))
    return "".join(f" (the function {code.co_name} at {code.co_filename}:{code.co_firstlineno})" for code in codes)
