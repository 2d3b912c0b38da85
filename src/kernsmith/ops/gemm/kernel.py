"""`GemmSpec`: a product, with its space of schedules and a plan for each."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from kernsmith.backends.contract import DeviceInfo
from kernsmith.core import dtypes
from kernsmith.core.digest import digest
from kernsmith.core.expression import Scope
from kernsmith.core.values import Config, show
from kernsmith.errors import LaunchError, UsageError, hint
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.geometry import Formula
from kernsmith.kernel.spec import Fingerprint, Geometry, NamedArguments, Planned
from kernsmith.ops.calling.fingerprint import generator_fingerprint
from kernsmith.ops.calling.kernel import OpSpec
from kernsmith.ops.calling.overlaps import kept_apart
from kernsmith.ops.gemm import estimates, spaces
from kernsmith.ops.gemm.descriptor import GemmDescriptor, argument_names
from kernsmith.ops.gemm.encoding import as_data
from kernsmith.ops.gemm.estimates import CycleEstimate
from kernsmith.ops.gemm.expansion import is_expanded
from kernsmith.ops.gemm.loops import LOOPS
from kernsmith.ops.gemm.loops.loop import parsed
from kernsmith.ops.gemm.lowering import arranged, has_main_loop, make_plan
from kernsmith.ops.gemm.posing import bind
from kernsmith.ops.gemm.problem import Problem
from kernsmith.ops.gemm.schedule import IDLE, Schedule
from kernsmith.ops.generate.fields import Source, Tensor, runs
from kernsmith.ops.generate.program import CodegenContext
from kernsmith.ops.trace.tape import Tape
from kernsmith.select.choice import TuningCase
from kernsmith.space import Space
from kernsmith.space.parameters import checked_value


class GemmSpec(OpSpec):
    package, revision = "gemm", "gemm-1"

    def __init__(
        self, descriptor: GemmDescriptor, args: Sequence[Any], device: DeviceInfo, orders: Mapping[str, Tape]
    ) -> None:
        assert descriptor.out
        super().__init__("gemm", argument_names(descriptor), args, device)
        self.descriptor, self._orders = descriptor, orders
        self.problem = bind(descriptor, self.arguments)
        self.loops = spaces.loops_for(self.problem, device)

    @functools.cached_property
    def whole_space(self) -> Space:
        return spaces.space_for(self.problem, self.device, self._orders, self.ranked()[0].schedule)

    @property
    def default(self) -> Config:
        """The schedule that the cost model favours."""
        return self.ranked()[0].schedule.config

    @property
    def has_choices(self) -> bool:
        return has_main_loop(self.problem)

    def _constructor_arguments(self) -> tuple[Any, ...]:
        return self.descriptor, self.arguments.values, self.device, self._orders

    def made_for(self, device: DeviceInfo) -> Self:
        return type(self)(self.descriptor, self.arguments.values, device, self._orders)

    def plan(self, config: Config, arguments: Arguments, suitable: bool = False) -> Planned:
        schedule, problem = Schedule.of(config), self._bound(arguments)
        device, names = self.device, self.names
        if reason := spaces.why_invalid(schedule, spaces.loops_for(problem, device), device, self._orders):
            raise LaunchError(f"{show(config)} does not suit these arguments: {reason}")
        written = [sink.argument for output in problem.outputs for sink in output.sinks]
        apart, is_plain = kept_apart(arguments.views, written, names)
        plan = make_plan(problem, schedule, CodegenContext(device, arguments.values, names, self._orders))
        arrays = frozenset(names[position] for position in arguments.views)
        return Planned(plan, names, self._scope(arguments, problem) | config, arrays, apart, is_plain)

    def named(self, arguments: Arguments, likely: Iterable[Config] = ()) -> NamedArguments:
        return NamedArguments(self.names, self._scope(arguments, self._bound(arguments)))

    def fingerprint(self, config: Config) -> Fingerprint:
        """Also covers the function behind the schedule's tile order, which may be the caller's."""
        order = repr(self._orders.get(config.get("ORDER", "")))
        return generator_fingerprint(self.package, self.revision, self.backend, order)

    def captured(self, arguments: Arguments | None) -> dict[str, Any]:
        """The space is left out, since it follows from the arrays and the device."""
        orders = {name: as_data(tape) for name, tape in self._orders.items()}
        return {"kind": "gemm", "descriptor": as_data(self.descriptor), "orders": orders}

    def where_zero(self) -> tuple[str, "GemmSpec", Arguments] | None:
        """If beta is 0, C is never read."""
        if "beta" not in self.names or "beta_1" in self.names:
            return None
        descriptor, given = self.descriptor._replace(beta=None, c=None), self.arguments.values
        kept = [each for name, each in zip(self.names, given, strict=True) if name.split("_")[0] not in ("beta", "c")]
        spec = GemmSpec(descriptor, kept, self.device, self._orders)
        return "beta", spec, spec.arguments

    def case(self) -> TuningCase:
        problem, descriptor, device = self.problem, self.descriptor, self.device
        operator = problem.operator
        semiring = (
            "plus_times"
            if operator.is_real_product
            else digest(repr(operator.semiring.key), operator.a.lanes, operator.b.lanes)[:8]
        )
        functions = (
            descriptor.a.transform,
            descriptor.b.transform,
            descriptor.epilogue,
            descriptor.c and descriptor.c.key,
            *(side.key for side in (descriptor.a, descriptor.b) if side.members > 1 or side.forms[0].has_scales),
            *([problem.groups.along] if problem.groups else []),
        )
        ordered = arranged(problem, IDLE)
        sources = [ordered.a.largest(problem.extents), ordered.b.largest(problem.extents), ordered.lead]
        key = problem.sizes | {
            "layout": ",".join(_layout(source, ordered) for source in sources),
            "semiring": semiring if operator.float32 == "never" else f"{semiring}_{operator.float32}",
            "functions": digest(repr(functions))[:8] if any(functions) else "none",
        }
        types = (_class_of(operator.a.dtype), _class_of(problem.outputs[0].sinks[0].kind.dtype))
        return TuningCase(self.name, self.backend, {}, device.name, device.architecture, types, key)

    def ranked(self, loop: str | None = None, more: Iterable[Schedule] = ()) -> list[CycleEstimate]:
        """The presets of a loop and `more`, each with its estimate. By default, those of any loop that may be best."""
        operator, device, loops = self.problem.operator, self.device, [loop] if loop else self._likely_loops()
        presets = [preset for each in loops for preset in spaces.presets(each, operator, device)]
        may_swap = spaces.is_worth_swapping(self.problem)
        shapes = [s for s in dict.fromkeys([*more, *presets]) if may_swap or not s.swap]
        if device.kind != "gpu" or not has_main_loop(self.problem) or not self.problem.sizes["k"]:
            return [CycleEstimate(1.0, shapes[0])]  # a neighbour's, or else the first preset
        # The correction knows the schedules that come near the best, which those of another loop seldom do.
        is_favoured = loop is None or loop == self.default["LOOP"]
        return estimates.ranked(self.problem, device, shapes, corrected=is_favoured)

    def checked_config(self, given: Mapping[str, Any], what: str) -> Config:
        known = IDLE.config
        for name in given.keys() - known:
            raise UsageError(f"{what}: no parameter {name}{hint(name, known)}")
        config = {name: checked_value(name, value) for name, value in given.items()}
        bases: Iterable[Config] = [{}] if config.keys() == known.keys() else self._bases(config.get("LOOP"))
        reasons = []
        for base in bases:
            schedule = Schedule.of(base | config)
            if schedule.loop == "wgmma" and "PART_N" not in config:
                schedule = replace(schedule, part_n=schedule.tile_n)
            if not (reason := spaces.why_invalid(schedule, self.loops, self.device, self._orders)):
                return schedule.config
            reasons.append(reason)
        raise UsageError(f"{what}: {show(config)} cannot run: {reasons[0]}")

    def _likely_loops(self) -> list[str]:
        """Tensor cores are faster if they take the elements as they are, unless a matrix is thin.

        `dot` is slow to widen bytes or to unpack weights, so it never gains there. Hopper's loop for weights replaces
        the general one.
        """
        operator, loops = self.problem.operator, [name for name in self.loops if LOOPS[name].suits(self.problem)]
        if not (fast := [name for name in loops if LOOPS[name].has_tensor_cores]) or is_expanded(operator):
            return loops
        if "unpack_wgmma" in fast:
            return [name for name in fast if name != "unpack"]
        return [*fast, "dot"] if "dot" in loops and operator.a.itemsize > 1 and "unpack" not in fast else fast

    def _bases(self, loop: Any) -> Iterator[Config]:
        """The configurations that may complete a partial one, the likeliest first.

        `dot` takes almost any values and is slow with most, so its presets come last.
        """
        loop, operator = loop if loop in self.loops else None, self.problem.operator
        yield from (schedule.config for _, schedule in self.ranked(loop))
        for each in [loop] if loop else [*(name for name in reversed(self.loops) if name != "dot"), "dot"]:
            yield from (schedule.config for schedule in spaces.presets(each, operator, self.device))

    @property
    def geometry(self) -> Geometry:  # type: ignore[override]
        sizes = self.problem.sizes

        def blocks(scope: Scope) -> tuple[int, int, int]:
            m, n = (sizes["n"], sizes["m"]) if scope["SWAP"] else (sizes["m"], sizes["n"])
            return -(-m // scope["TILE_M"]), -(-n // scope["TILE_N"]), max(scope["SPLIT_K"], 1)

        threads = Formula(lambda scope: parsed(self.loops[scope["LOOP"]].threads)(scope), "block")
        shared_bytes = Formula(lambda scope: parsed(self.loops[scope["LOOP"]].shared_bytes)(scope), "shared_bytes")
        return Geometry(threads, Formula(blocks, "grid"), shared_bytes)

    def _bound(self, arguments: Arguments) -> Problem:
        arguments.require_count(self.names)
        return self.problem if arguments is self.arguments else bind(self.descriptor, arguments)

    def _scope(self, arguments: Arguments, problem: Problem) -> dict[str, Any]:
        return arguments.described(self.names) | problem.sizes


def _class_of(dtype: dtypes.DType) -> str:
    """The name of a type in tuned files. Floats of one size share it, since they run alike."""
    return f"float{8 * dtype.itemsize}" if dtypes.is_float(dtype) else dtype.name


def _layout(source: Source | None, problem: Problem) -> str:
    """Describes a tensor's strides for a tuned file.

    It lists the runs from the fastest, each by its group's letter and its place there, with a ! if lines start
    unaligned.
    """
    if not isinstance(source, Tensor):
        return "-"
    groups = {"l": problem.batch, "m": problem.rows, "n": problem.columns, "k": problem.depth}
    found = [
        (abs(run.stride), f"{letter}{place or ''}")
        for letter, labels in groups.items()
        for place, run in enumerate(runs(source, labels, problem.extents))
        if run.stride
    ]
    unaligned = math.gcd(source.alignment, *(stride * source.kind.itemsize for stride, _ in found if stride > 1)) % 16
    return "".join(name for _, name in sorted(found)) + "!" * bool(unaligned)
