"""From a problem and a schedule to launches: [pack A] [pack B] [list the groups] the main loop [finish the outputs].

An emulated product first measures its operands, and then has two main loops, as `emulation.py` describes.
"""

import functools
import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from kernsmith.backends.plan import Launch, Plan
from kernsmith.core.expression import ceil_div
from kernsmith.errors import LaunchError
from kernsmith.ops.gemm.emulation import in_steps
from kernsmith.ops.gemm.expansion import with_sums_joined
from kernsmith.ops.gemm.finishing import AS_IT_IS, StagedOutput, of_no_values, through_float32, through_totals
from kernsmith.ops.gemm.loops import LOOPS
from kernsmith.ops.gemm.loops.fma import held
from kernsmith.ops.gemm.loops.loop import SPLIT
from kernsmith.ops.gemm.outputs import Output, ReducedOutput, RoundedOutput
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.schedule import STREAM_K, Schedule
from kernsmith.ops.generate.fields import Field, Labels, Tensor, Workspaces, combined, constant, stacked
from kernsmith.ops.generate.passes import Pass
from kernsmith.ops.generate.program import CodegenContext

#: For the `fma` loop that follows an emulated product. The few tiles that it sums again keep all else waiting, so they
#: are small and take long steps.
_AFTER_EMULATION = Schedule("fma", 32, 32, 32, 2, 4, 2)


def has_main_loop(problem: Problem) -> bool:
    """Whether there are tiles to compute. If not, the schedule plays no part."""
    return (problem.size(problem.depth) > 1 or problem.needs_main_loop) and problem.size(problem.out) > 0


def make_plan(problem: Problem, schedule: Schedule, context: CodegenContext) -> Plan:
    def launches(steps: Iterable[Pass | Launch]) -> tuple[Launch, ...]:
        kept = (each for each in steps if isinstance(each, Launch) or each.size(each.labels))
        return tuple(each if isinstance(each, Launch) else each.launch(context, problem.operator.real) for each in kept)

    if not problem.size(problem.out):
        return Plan(launches(x for each in problem.outputs for x in of_no_values(problem, each)), strided=True)
    if not problem.size(problem.depth):  # so that no launch is given an empty array
        problem = replace(problem, a=constant(0), b=stacked([constant(0)] * problem.operator.members))
    workspaces = Workspaces(len(context.names))
    if not has_main_loop(problem):
        problem, _, after = _staged(problem, workspaces)
        return Plan(launches([_elementwise(problem), *after]), workspaces.nbytes, strided=True)
    if LOOPS[schedule.loop].emulates(problem.operator):
        measuring, first, second = in_steps(arranged(problem, _AFTER_EMULATION), context, workspaces)
        steps = [*measuring, *_tiled(first, schedule, context, workspaces)]
        steps += _tiled(second, _AFTER_EMULATION, context, workspaces)
    else:
        steps = _tiled(problem, schedule, context, workspaces)
    return Plan(launches(steps), workspaces.nbytes, strided=True)


def _tiled(
    problem: Problem, schedule: Schedule, context: CodegenContext, workspaces: Workspaces
) -> list[Pass | Launch]:
    """The main loop, with all that goes before and after it."""
    loop, operator = LOOPS[schedule.loop], problem.operator
    problem, packing = packed(arranged(problem, schedule), schedule, workspaces)
    if not loop.can_read(problem):
        raise LaunchError(f"the {schedule.loop} loop cannot index a product of {problem.sizes}")
    slots = {each.slot: loop.slots(problem, schedule, context.device, each) for each in problem.reduced}
    problem, before, after = _staged(replace(problem, extents={**problem.extents, **slots}), workspaces)
    first: list[Pass | Launch] = [*packing, *before]
    if problem.groups:
        scheduler = loop.scheduler(problem, schedule, context.device)
        spans = workspaces.add(scheduler.spans_bytes)
        first.append(scheduler.listing_spans(context, spans))
        problem = replace(problem, groups=replace(problem.groups, spans=spans))
    tiles = loop.depth_tiles(problem, schedule)
    if schedule.split_k > 1 and (splits := ceil_div(tiles, ceil_div(tiles, schedule.split_k))) > 1:
        problem, adding = _split(problem, operator, splits, schedule.swap, workspaces)
        after.insert(0, adding)
    if schedule.split_k == STREAM_K:
        own, device = problem.operator, context.device
        warps = loop.resources(own, schedule, device)[0] // 32 * math.prod(schedule.cluster_shape)
        scheduler, wave = loop.scheduler(problem, schedule, device), loop.wave(own, schedule, device)
        if found := scheduler.streamed(wave, tiles, warps, workspaces):
            problem = replace(problem, stream=found[0])
            first.append(found[1])
    return [*first, loop.launch(with_sums_joined(problem), schedule, context), *after]


def _staged(problem: Problem, workspaces: Workspaces) -> tuple[Problem, list[Pass], list[Pass]]:
    """The problem with workspaces for the outputs that need one; and the passes that go before it, and after."""

    def stage(output: Output) -> StagedOutput:
        if isinstance(output, ReducedOutput):
            return through_totals(problem, output, workspaces)
        return (
            through_float32(problem, output, workspaces) if isinstance(output, RoundedOutput) else StagedOutput(output)
        )

    staged = [stage(output) for output in problem.outputs]
    before, after = [x for each in staged for x in each.before], [x for each in staged for x in each.after]
    return replace(problem, outputs=tuple(each.output for each in staged)), before, after


def arranged(problem: Problem, schedule: Schedule) -> Problem:
    """Orders each group's indices from the fastest, and lays the result along columns unless SWAP is set."""
    out, (a, b) = problem.lead, (side.largest(problem.extents) for side in (problem.a, problem.b))
    problem = replace(
        problem,
        batch=_ordered(problem.batch, out),
        rows=_ordered(problem.rows, out if schedule.lead_m == "out" else a),
        columns=_ordered(problem.columns, out if schedule.lead_n == "out" else b),
        depth=_ordered(problem.depth, a if schedule.lead_k == "a" else b),
    )
    return problem.transposed() if problem.lies_along_rows != schedule.swap else problem


def packed(problem: Problem, schedule: Schedule, workspaces: Workspaces) -> tuple[Problem, list[Pass]]:
    """The problem as its loop reads it, and the passes that pack what the schedule names or the loop cannot read."""
    loop, names = LOOPS[schedule.loop], "ba" if problem.operator.swapped else "ab"
    problem = loop.problem_for(problem)
    asked = {side for side, name in zip("ab", names, strict=True) if name in schedule.pack}
    pack = functools.partial(_pack, problem, loop.can_transpose(problem.operator))
    by_size = sorted("ab", key=lambda side: problem.size(problem.rows if side == "a" else problem.columns))
    enough = (more for more in ("", *by_size) if loop.can_read(pack(asked.union(more), Workspaces(0))[0]))
    return pack(asked.union(next(enough, "ab")), workspaces)


def _ordered(labels: Labels, lead: Tensor | None) -> Labels:
    known = lead.fastest() if lead else ()
    return tuple(sorted(labels, key=(*known, *labels).index))


def _pack(
    problem: Problem, can_transpose: bool, sides: Collection[str], workspaces: Workspaces
) -> tuple[Problem, list[Pass]]:
    passes = []
    for side in sorted(sides):
        kind, outer = getattr(problem.operator, side), problem.rows if side == "a" else problem.columns
        kind = held(kind) if kind.pair else kind  # kernels have no type for a pair of narrower numbers
        whole: Field = getattr(problem, side)
        # A copy is quickest if it leaves any transposing to the loop.
        lead, batch = whole.largest(problem.extents), tuple(filter(whole.varies, problem.batch))
        transposes = lead is not None and lead.fastest()[0] in outer and can_transpose
        if problem.ragged in (outer, problem.depth) and problem.ragged:  # a group may start anywhere in such a line
            transposes = problem.ragged == problem.depth
        line, rest = (outer, problem.depth) if transposes else (problem.depth, outer)
        copies = []
        for member in whole.members:
            tensor = workspaces.dense(kind, line, rest + batch, problem.extents, padded=True)
            passes.append(Pass(problem.extents, line + rest + batch, member, kind, AS_IT_IS, [tensor]))
            copies.append(Field((tensor,)))
        problem = (
            replace(problem, a=stacked(copies)) if side == "a" else replace(problem, b=stacked(copies), weights=())
        )
    return problem, passes


def _split(
    problem: Problem, operator: Operator, splits: int, swap: bool, workspaces: Workspaces
) -> tuple[Problem, Pass]:
    """Makes the split of K a batch index. Returns that problem, and the pass that adds `operator`'s sums up."""
    extents, kind = {**problem.extents, SPLIT: splits}, operator.sum
    line, rest = (problem.rows, problem.columns) if swap else (problem.columns, problem.rows)
    partial = workspaces.dense(kind, line, (*rest, *problem.batch, SPLIT), extents, padded=True)
    labels, add = line + rest + problem.batch, operator.add
    adding = Pass(extents, labels, Field((partial,)), kind, problem.d, problem.sinks, (SPLIT,), add=add)
    outputs = (Output(AS_IT_IS.compute, (partial,)),)
    return replace(problem, extents=extents, batch=(SPLIT, *problem.batch), operands=(), outputs=outputs), adding


def _elementwise(problem: Problem) -> Pass:
    operator = problem.operator

    def product(a: Any, b: Any) -> Any:
        return operator.accumulate(operator.zero, a, b)

    terms = combined(product, [problem.a, problem.b]) if problem.size(problem.depth) else constant(operator.zero)
    labels = problem.batch + problem.rows + problem.columns
    return Pass(problem.extents, labels, terms, operator.sum, problem.d, problem.sinks)
