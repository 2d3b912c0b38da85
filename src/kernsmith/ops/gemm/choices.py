"""Calling a product, with the schedule that was tuned for it or else the one that the cost model favours."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernsmith.core import dtypes
from kernsmith.errors import warn
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.launch.placement import Placement
from kernsmith.kernel.spec import KernelSpec
from kernsmith.ops.calling.call import CallOptions, NewResult, OpCall
from kernsmith.ops.calling.kernel import allocator_like, on_each_model
from kernsmith.ops.gemm.descriptor import PLAIN, GemmDescriptor
from kernsmith.ops.gemm.endings import arrays_of, gives_tuple, joined
from kernsmith.ops.gemm.estimates import CycleEstimate
from kernsmith.ops.gemm.kernel import GemmSpec
from kernsmith.ops.gemm.outputs import RoundedOutput
from kernsmith.ops.gemm.posing import bind
from kernsmith.ops.gemm.problem import Problem
from kernsmith.ops.gemm.schedule import ORDERS, Schedule
from kernsmith.ops.trace.tape import Tape
from kernsmith.select.choice import Distance, TuningCase
from kernsmith.select.selector import Ranker, Selector
from kernsmith.select.stored import Candidate, ChoiceTable, is_current

if TYPE_CHECKING:
    from kernsmith.select.workload.calls import WorkloadCall
    from kernsmith.tuning.result import Result

_MOST_REMEMBERED = 1024

SHIPPED = Path(__file__).with_name("tuned_sm90.json")
_NEIGHBOURS = 4
_SIMILAR, _BENEFIT = 8.0, 0.96  # the product of the sizes' ratios; and what an estimate is then multiplied by
_BUDGET = 48
_DEFAULTS = 4  # of the best estimates, which each product of a workload tries


class GemmCall(OpCall[GemmSpec]):
    family = "gemm"

    def __init__(self, descriptor: GemmDescriptor, options: CallOptions) -> None:
        super().__init__("gemm", options)
        self._descriptor = descriptor

    def _spec(self, arguments: Arguments, placement: Placement, stream: Any) -> tuple[GemmSpec, NewResult | None]:
        descriptor, values, new = self._descriptor, list(arguments.values), None
        if not descriptor.out:
            results = bind(descriptor, arguments).results
            descriptor = descriptor._replace(out=tuple(result.form for result in results))
            allocators = [allocator_like(arguments, x.shape, x.dtype) for result in results for x in result.arrays]
            is_one_array = descriptor.out == (PLAIN,) and not gives_tuple(descriptor)
            new = NewResult(allocators, None if is_one_array else functools.partial(joined, descriptor), arrays_of)
            values += [allocator.allocate(stream) for allocator in allocators]
        orders: Mapping[str, Tape] = ORDERS | dict(self._options.orders)
        return GemmSpec(descriptor, values, placement.context.info, orders), new

    def _rankers(self, spec: GemmSpec, table: ChoiceTable) -> list[Ranker]:
        """The shipped choice for this very problem comes first, and then the cost model."""

        def shipped(_: KernelSpec, case: TuningCase) -> Iterator[Candidate]:
            return (replace(each, is_trusted=True) for each in spec.table(SHIPPED).exact_key(spec, case))

        def cost_model(_: KernelSpec, case: TuningCase) -> list[Candidate]:
            return [Candidate(likeliest(spec, table, case)[0].schedule.config, is_default=True, is_trusted=True)]

        return [shipped, cost_model]

    def _checks(self, spec: GemmSpec) -> dict[str, Any]:
        return tolerances_for(spec)

    def _tune(self, spec: GemmSpec, file: Path) -> "Result":
        return tune(spec, file)


call_for = functools.lru_cache(maxsize=_MOST_REMEMBERED)(GemmCall)


def likeliest(spec: GemmSpec, table: ChoiceTable, case: TuningCase) -> list[CycleEstimate]:
    """Ranks schedules by their estimates. What won on a similar problem is a candidate, and is slightly favoured."""
    near = [*islice(_neighbours(spec, table, case), _NEIGHBOURS)]
    favoured = {tiling for far, tiling in near if not far.labels and far.ratio <= _SIMILAR}
    ranked = spec.ranked(more=[tiling for far, tiling in near if far.ratio <= _SIMILAR])
    weighed = (CycleEstimate(cycles * (_BENEFIT if _tiling(each) in favoured else 1), each) for cycles, each in ranked)
    return sorted(weighed, key=lambda each: each.cycles)


def _neighbours(spec: GemmSpec, table: ChoiceTable, case: TuningCase) -> Iterator[tuple[Distance, Schedule]]:
    """The tilings that won for these types on this architecture, the nearest first."""
    for far, choice in table.by_distance(case):
        is_alike = (choice.case.architecture, choice.case.dtypes) == (case.architecture, case.dtypes)
        if is_alike and is_current(spec, choice):
            yield far, _tiling(Schedule.of(spec.checked_config(choice.config, "the tuned file")))


def _tiling(schedule: Schedule) -> Schedule:
    """The schedule without the parameters that the cost model chooses anew for each problem."""
    return replace(schedule, split_k=1, pack="none", lead_m="out", lead_n="out", lead_k="a")


def tune(spec: GemmSpec, file: Path, **options: Any) -> "Result":
    """Search from the estimates, and keep the winner. Unless told otherwise, the schedules check each other."""
    return on_each_model(spec, options, functools.partial(_tune, file))


def workload_call(spec: GemmSpec, file: Path, options: Mapping[str, Any]) -> "WorkloadCall":
    from kernsmith.select.workload.calls import WorkloadCall

    selector, case = Selector(spec, spec.table(file)), spec.case()
    given = {"device": spec.device.index, **options}
    defaults = [each.schedule.config for each in likeliest(spec, selector.table, case)[:_DEFAULTS]]

    def search(keywords: dict[str, Any]) -> "Result":
        return _tune(file, spec, given | keywords)

    return WorkloadCall(selector, case, spec.arguments, _checking(spec, options) | given, search, defaults)


def _checking(spec: GemmSpec, options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords with which schedules check each other, unless the options have a check."""
    from kernsmith.checking.options import Majority

    return {} if options.keys() & {"expect", "check"} else {"expect": Majority(), **tolerances_for(spec)}


def _tune(file: Path, spec: GemmSpec, options: dict[str, Any]) -> "Result":
    from kernsmith.checking.options import Baseline
    from kernsmith.checking.vote import NoMajority
    from kernsmith.formats.recording import Entry, Recording

    selector, case = Selector(spec, spec.table(file)), spec.case()
    ranked = likeliest(spec, selector.table, case)
    prior = Recording("gemm", "estimate", [Entry(each.config, "ok", cycles, {}, None) for cycles, each in ranked])
    defaults = {"budget": _BUDGET, "prior": prior} | _checking(spec, options)
    try:
        result = selector.tune(case, spec.arguments, defaults | options)
    except NoMajority:  # a call with tune=True takes no check, so it keeps the result that it has when untuned
        defaults["expect"] = Baseline(ranked[0].schedule.config)
        result = selector.tune(case, spec.arguments, defaults | options)
    if "expect" in defaults and (wrong := [trial for trial in result.trials if trial.status == "wrong"]):
        warn(
            f"{len(wrong)} schedules were passed over, since their results differ ({wrong[0].reason}); where "
            "that is only rounding, as under an epilogue with steps, give it a tolerance: gemm.tune(kernel, atol=...)"
        )
    return result


def tolerances_for(spec: GemmSpec) -> dict[str, Any]:
    """A sum in another order may be quantised to the next integer, so those may differ by 1."""
    steps = [each for each in spec.problem.outputs if isinstance(each, RoundedOutput) and each.dtype.kind == "i"]
    atol = {spec.names[each.sinks[0].argument]: 1 for each in steps}
    return {"rtol": _rtol_for(spec.problem)} | ({"atol": atol} if atol else {})


def _rtol_for(problem: Problem) -> float:
    """The tolerance of the least precise step: storing the result, summing over K, or the tensor cores."""
    from kernsmith.checking.tolerances import default_rtol

    operator, stored = problem.operator, [sink.kind.dtype for output in problem.outputs for sink in output.sinks]
    is_short = operator.a.dtype.name.startswith("float8") or operator.float32 == "tf32"  # about float16's digits
    summing = default_rtol(operator.sum.dtype, problem.sizes["k"]) if operator.sum.dtype.kind == "f" else 0
    storing = [default_rtol(dtype) for dtype in stored if dtypes.is_float(dtype)]
    return max(*storing, summing, 2 * default_rtol(dtypes.named("float16")) * is_short) if storing else 0
