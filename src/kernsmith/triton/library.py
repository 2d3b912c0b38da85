"""A Triton function's lowering, for `export_library`.

Triton compiles for its arguments: an integer that is 1, an integer or address that 16 divides, and every
`tl.constexpr`. A library cannot compile, so each configuration travels in a few such builds. The most specialised one
that suits a call runs, and the last assumes nothing of integers and addresses.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from kernsmith.arrays import ALIGNMENT, ArraySpec, ArrayView
from kernsmith.backends.plan import Null, Operand, Plan, Pointer
from kernsmith.backends.triton.bundle import Bundle
from kernsmith.build import Unit
from kernsmith.core.expression import Expression
from kernsmith.core.values import Config, show
from kernsmith.errors import CompileError, UsageError
from kernsmith.export.library.description import Argument, Condition, ExportedBuild, Formula3, Step
from kernsmith.export.library.interface import is_number
from kernsmith.export.library.programs import compiled_for, cubin_of
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.shape_kinds import SizeClasses, shape_kind
from kernsmith.kernel.spec import KernelSpec, Planned
from kernsmith.select.library.exportable import Example
from kernsmith.select.library.lowering import Lowering, LoweringContext, Requirements, SymbolicArray, Symbols
from kernsmith.select.library.tracing import FormulaSymbol, Traced, Untraceable, formula_of, taking_symbols
from kernsmith.space.restriction import NamedValues
from kernsmith.triton.function import TritonFunction, scalar_dtype

_MOST_CASES = 32
#: For each integer and address that a build assumes something of, by position: 1, or a divisor.
Assumptions = Mapping[int, int]


@dataclass(frozen=True)
class _Case:
    """The values that are compiled in but follow the arguments, and the formulas that hold where they are these."""

    values: Mapping[str, Any]
    tests: tuple[str, ...]


def require_own_sizes(kernel: str, grid: Any, constants: Mapping[str, Any]) -> None:
    """Refuses a grid that was written for one call, as Triton's usually is, since it would be too small for others."""
    if not inspect.isfunction(grid):
        return
    around, parameters = inspect.getclosurevars(grid), inspect.signature(grid).parameters
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    for name, value in {**around.globals, **around.nonlocals, **defaults}.items():
        is_compiled_in = isinstance(value, int) and name in constants and constants[name] == value
        if not (is_compiled_in or inspect.ismodule(value) or callable(value)):
            raise UsageError(
                f"{kernel} cannot be exported: its grid reads the variable {name}, and so would not follow a call's "
                'sizes. Take them from its parameter, as in meta["n"], and write a constant as a number'
            )


class _Tensor:
    """An array as a heuristic or a grid gets it. Its dtype is spelt as in their own array library."""

    def __init__(self, name: str, array: SymbolicArray, example: Any) -> None:
        self._name, self._array, self._example = name, array, example

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._array, attribute)

    @property
    def dtype(self) -> Any:
        if isinstance(self._example, ArraySpec | np.ndarray):
            raise Untraceable(f"it reads the dtype of {self._name}: pass args= with the tensors that calls have")
        return self._example.dtype

    def element_size(self) -> int:
        return self._array.dtype.itemsize


class TritonLowering(Lowering):
    """`values_of` gives all that a configuration tells the function, with the spec's constants.

    `tabulated` makes the kernel of a capture from a function that gives each configuration's columns.
    """

    def __init__(
        self,
        spec: KernelSpec,
        function: TritonFunction,
        values_of: Callable[[Config], dict[str, Any]],
        tabulated: Callable[[Callable[[Config, Bundle], dict[str, Any]]], dict[str, Any]],
        context: LoweringContext,
    ) -> None:
        self._spec, self._function, self._values_of, self._context = spec, function, values_of, context
        self._tabulated = tabulated
        if not context.examples:
            self._refuse("Triton takes its arguments' types from a call; call it first, or pass args=")
        self._example = context.examples[0]
        names, scope = spec.named(Arguments(spec.name, [None] * len(self._example)))
        self._fixed: dict[str, Any] = {}
        self._arguments = [self._argument(position, name) for position, name in enumerate(names)]
        self.symbols = Symbols(spec.name, self._arguments, [getattr(each, "dtype", None) for each in self._example])
        self.symbols.scope = {**scope, **self.symbols.scope, **self._fixed}
        given = context.args or self._example
        self._tensors = {names[p]: _Tensor(names[p], array, given[p]) for p, array in self.symbols.arrays.items()}
        self.notes = [f"It is compiled for {show(self._fixed)}."] * bool(self._fixed)

    def requirements(self, config: Config) -> Requirements:
        return Requirements((), self._grid(self._values_of(config) | {**self._cases(config)[0].values}))

    def variants(self, config: Config) -> list[ExportedBuild]:
        variants, errors = list[ExportedBuild](), []
        for case in self._cases(config):
            values = self._function.defaults | self._values_of(config) | self._fixed | {**case.values}
            built_for = Condition((" and ".join(["1", *case.tests]),), f"it is compiled for {show(case.values)}")
            builds = {(build := self._build(values, each))[0]: (build[1], each) for each in self._assumptions()}
            for unit, (operands, assumed) in builds.items():
                conditions = (*[built_for] * bool(case.tests), *map(self._assumption, assumed.items()))
                try:
                    variants += self._variants_of(unit, operands, values, conditions)
                except CompileError as error:  # as when the function needs a stride to be 1
                    if error.transient:
                        raise
                    errors.append(error)
        if not variants:
            raise errors[0]
        return variants

    def size_classes(self, config: Config) -> SizeClasses:
        arrays = [np.empty(0, each.dtype) for each in self._example if isinstance(each, ArraySpec)]
        return shape_kind(self._spec, config, Planned(Plan(()), (), {}), Arguments(self._spec.name, arrays)).classes

    def captured(self) -> dict[str, Any]:
        """A configuration has a branch for each way through its heuristics."""
        spelt, arguments = self.symbols.as_expression, {each.name for each in self._arguments}

        def row(config: Config, bundle: Bundle) -> dict[str, Any]:
            branches = []
            for tests, computed in self._computed(config).ways():
                values = self._function.defaults | self._values_of(config) | computed
                grid = self._blocks(self._values_of(config) | computed)
                own = {name: value for name, value in values.items() if name not in arguments}
                formulas = {name: spelt(each.formula) for name, each in own.items() if isinstance(each, FormulaSymbol)}
                fixed = bundle.encode({name: each for name, each in own.items() if name not in formulas}, "a value")
                test = spelt(" and ".join(["1", *tests]))
                branches.append({"if": test, "values": fixed, "computed": formulas, "grid": [*map(spelt, grid)]})
            return {"branches": branches}

        return self._tabulated(row)

    def built_in(self, position: int) -> Any:
        return self._fixed[self._arguments[position].name]

    def _argument(self, position: int, name: str) -> Argument:
        parameter, value, variable = self._function.parameters[name], self._example[position], f"a{position}"
        if isinstance(value, ArraySpec) and not parameter.is_constexpr:
            return Argument(name, variable, "array", value.dtype, parameter.is_const)
        if isinstance(value, int | float | np.generic):
            seen = [each[position] for each in self._context.examples if type(each[position]) is type(value)]
            widest = np.asarray(max(seen, key=lambda each: abs(float(each)))).item()
            dtype = np.asarray(widest).dtype if parameter.is_constexpr else scalar_dtype(parameter, widest)
            return Argument(name, variable, "number" if is_number(dtype) else "bytes", dtype)
        value = self._context.args[position] if self._context.args else value
        if value is ... or not (value is None or parameter.is_constexpr):
            advice = "; pass args=, which tells its value" * parameter.is_constexpr
            self._refuse(f"{name} is neither a tensor, a number nor None{advice}")
        self._fixed[name] = value
        return Argument(name, variable, "built in")

    def _calls_for(self, config: Config) -> Iterator[Example]:
        """Yields the examples, and the first of them with each key that this configuration has won."""
        yield from self._context.examples
        for key in (choice.case.key for choice in self._context.choices if choice.config == config):
            own = zip(self._arguments, self._example, strict=True)
            yield tuple(key.get(each.name, value) if each.kind == "number" else value for each, value in own)

    def _computed(self, config: Config) -> Traced[dict[str, Any]]:
        """Traces the heuristics, and the `tl.constexpr` numbers among the arguments. It branches on what is a truth."""
        symbols, parameters = self.symbols, self._function.parameters
        constant = [
            each.name for each in self._arguments if each.kind == "number" and parameters[each.name].is_constexpr
        ]
        heuristics = [(name, taking_symbols(each)) for name, each in self._function.heuristics]

        def evaluated() -> dict[str, Any]:
            known = NamedValues(symbols.scope | self._tensors | self._values_of(config))
            for name, heuristic in heuristics:
                value = heuristic(known)
                known[name] = bool(value) if isinstance(value, FormulaSymbol) and value.is_truth else value
            return {name: known[name] for name in (*constant, *dict(heuristics))}

        return symbols.tracer.trace("heuristics", evaluated)

    def _cases(self, config: Config) -> list[_Case]:
        """A heuristic that is true or false gets a case for each. A number is only ever what it was in some call."""
        symbols, cases = self.symbols, dict[tuple[str, ...], _Case]()
        for tests, values in self._computed(config).ways():
            formulas = {name: each.formula for name, each in values.items() if isinstance(each, FormulaSymbol)}
            for call in self._calls_for(config):
                found = {name: Expression(each, name)(symbols.values_in(call)) for name, each in formulas.items()}
                own = (*tests, *(f"{formulas[name]} == {formula_of(value)}" for name, value in found.items()))
                cases.setdefault(own, _Case(values | found, own))
        if not 0 < len(cases) <= _MOST_CASES:
            self._refuse(
                f"its heuristics and tl.constexpr arguments call for {len(cases)} builds of each configuration"
            )
        return [*cases.values()]

    def _assumptions(self) -> list[Assumptions]:
        """Returns what each build assumes, the most first. An integer that was 1 in every call is likely a stride."""
        parameters, examples = self._function.parameters, self._context.examples
        aligned = dict.fromkeys(self.symbols.arrays, ALIGNMENT)
        integers = [
            position
            for position, each in enumerate(self._arguments)
            if each.dtype is not None and each.dtype.kind in "iu" and each.kind == "number"
            if not parameters[each.name].is_constexpr
        ]
        ones = {position: 1 for position in integers if all(call[position] == 1 for call in examples)}
        whole = [position for position in integers if all(call[position] % ALIGNMENT == 0 for call in examples)]
        tiers = (dict.fromkeys(each, ALIGNMENT) | ones for each in (integers, whole, ()))
        return [*(aligned | each for each in tiers), {}]

    def _assumption(self, assumed: tuple[int, int]) -> Condition:
        argument = self._arguments[assumed[0]]
        if assumed[1] == 1:
            return Condition((f"{argument.variable} == 1",), f"it is compiled for {argument.name}=1")
        return Condition((f"{argument.low_bits} % {assumed[1]} == 0",), f"{assumed[1]} does not divide {argument.name}")

    def _build(self, values: Mapping[str, Any], assumed: Assumptions) -> tuple[Unit, tuple[Operand, ...]]:
        """Specialises the function for made-up arguments, of which just that is true which is `assumed`."""
        given, positions, views = dict(values), {}, {}
        for position, each in enumerate(self._arguments):
            if each.kind == "built in" or self._function.parameters[each.name].is_constexpr:
                continue
            assert each.dtype is not None
            positions[each.name], number = position, assumed.get(position, 3)
            if each.kind == "array":
                views[position] = ArrayView(None, self._example[position], (), number)
            elif each.dtype.kind in "iu" and each.dtype.itemsize == 8 and number != 1:  # which its value must show
                number += 2**31 if each.dtype.kind == "i" else 2**63
            given[each.name] = number if each.dtype.kind in "iu" else False if each.dtype.kind == "b" else 0.0
        return self._function.specialise(given, positions, views)

    def _blocks(self, values: Mapping[str, Any]) -> Formula3:
        return self.symbols.sizes("grid", self._spec.geometry.grid, {**values, **self._tensors})

    def _grid(self, values: Mapping[str, Any]) -> Formula3:
        x, y, z = self._blocks(values)
        return x if (size := values.get("num_ctas", 1)) == 1 else f"({x} * {size})", y, z

    def _variants_of(
        self, unit: Unit, operands: Sequence[Operand], values: Mapping[str, Any], conditions: tuple[Condition, ...]
    ) -> Iterator[ExportedBuild]:
        grid, cluster = self._grid(values), (str(values.get("num_ctas", 1)), "1", "1")
        modes = bool(values.get("launch_pdl")), bool(values.get("launch_cooperative_grid"))
        for target, binary in compiled_for("triton", unit, self._context.targets):
            assert binary.demands
            sizes, first = binary.demands.scratch_bytes, len(self._arguments)
            scratch = (Pointer(first + index, True) if any(sizes) else Null() for index in range(len(sizes)))
            block, shared_bytes = (str(binary.demands.threads), "1", "1"), str(binary.demands.shared_bytes)
            program = cubin_of(binary, target, self._spec.name)
            step = Step(program, (*operands, *scratch), grid, block, cluster, shared_bytes, *modes)
            yield ExportedBuild(
                (step,), conditions, tuple(" * ".join([*grid, str(size)]) for size in sizes if any(sizes))
            )

    def _refuse(self, cause: str) -> NoReturn:
        raise UsageError(f"{self._spec.name} cannot be exported: {cause}")
