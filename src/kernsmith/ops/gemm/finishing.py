"""The passes around a main loop for outputs that it cannot store as they are: reduced ones and quantised ones."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kernsmith.core.expression import ceil_div
from kernsmith.ops.gemm.outputs import Output, ReducedOutput, RoundedOutput
from kernsmith.ops.gemm.problem import Problem
from kernsmith.ops.gemm.scaling import scale_for, scales_shape, unscaled
from kernsmith.ops.generate.fields import Coordinate, Field, Labels, Workspaces, constant
from kernsmith.ops.generate.passes import Pass
from kernsmith.ops.trace.c_code import F32, Kind
from kernsmith.ops.trace.symbolic import maximum, where

AS_IT_IS = Field(())


class StagedOutput(NamedTuple):
    """An output as the main loop writes it, and the passes that go before and after."""

    output: Output
    before: Sequence[Pass] = ()
    after: Sequence[Pass] = ()


def through_totals(problem: Problem, output: ReducedOutput, workspaces: Workspaces) -> StagedOutput:
    """Gives each result a total in each slot. They start empty, and are merged in a fixed order at the end."""
    reduction, slot, extents = output.reduction, (output.slot,), problem.extents
    kind, labels = reduction.total_kind, _kept(problem, output)
    totals = workspaces.dense(kind, labels, slot, extents)
    empty = Pass(extents, labels + slot, constant(reduction.start), kind, AS_IT_IS, [totals])
    merging = Pass(extents, labels, Field((totals,)), kind, _ending(output), output.sinks, slot, add=reduction.merge)
    return StagedOutput(replace(output, totals=totals), [empty], [merging])


def of_no_values(problem: Problem, output: Output) -> list[Pass]:
    """What is still to be stored if the result is empty: totals, and the scales of blocks that span a whole axis."""
    if isinstance(output, ReducedOutput):
        terms, kind = constant(output.reduction.start), output.reduction.total_kind
        return [Pass(problem.extents, _kept(problem, output), terms, kind, _ending(output), output.sinks)]
    if not isinstance(output, RoundedOutput):
        return []
    shape = scales_shape(tuple(problem.extents[label] for label in problem.out), output.block)
    extents, least = dict(zip(problem.out, shape, strict=True)), constant(float(scale_for(0.0, output.dtype.name)))
    return [Pass(extents, problem.out[::-1], least, Kind(F32), AS_IT_IS, [replace(output.sinks[1], blocks={})])]


def _kept(problem: Problem, output: ReducedOutput) -> Labels:
    return tuple(label for label in reversed(problem.out) if label != output.label and problem.extents[label] != 1)


def _ending(output: ReducedOutput) -> Field:
    return Field((), lambda total: output.after(output.reduction.result(total)))


def through_float32(problem: Problem, output: RoundedOutput, workspaces: Workspaces) -> StagedOutput:
    """Stores the values in a workspace of whole blocks. One pass finds each block's scale, and another rounds."""
    (values, scales), name, extents = output.sinks, output.dtype.name, dict(problem.extents)
    axes, batch = problem.out[:-3:-1], problem.out[-3::-1]
    sizes = {x: min(size or extents[x], extents[x]) for x, size in zip(axes, output.block[::-1], strict=True)}
    padded = extents | {x: ceil_div(extents[x], size) * size for x, size in sizes.items()}
    wide = workspaces.dense(Kind(F32), axes[:1], (axes[1], *batch), padded)
    wide = replace(wide, strides={x: stride for x, stride in wide.strides.items() if extents[x] > 1})

    # For the scales, an axis's own label counts its blocks, and a new one counts within a block.
    within = {x: f"within {x}" for x in axes}
    blocked = extents | {x: padded[x] // sizes[x] for x in axes} | {within[x]: sizes[x] for x in axes}
    strides = {x: stride * sizes.get(x, 1) for x, stride in wide.strides.items() if blocked[x] > 1}
    strides |= {within[x]: wide.strides[x] for x in axes if sizes[x] > 1}
    indices = [Coordinate({x: sizes[x], within[x]: 1}) for x in axes]

    def magnitude(value: Any, column: Any, row: Any) -> Any:
        return where((column < extents[axes[0]]) & (row < extents[axes[1]]), abs(value), 0)

    source = replace(wide, strides=strides)
    is_ragged = math.prod(padded.values()) > math.prod(extents.values())
    terms = Field((source, *indices), magnitude) if is_ragged else Field((source,), abs)
    finish = Field((), lambda greatest: scale_for(greatest, name))
    depth = tuple(within[x] for x in axes if sizes[x] > 1)
    scaling = Pass(blocked, (*axes, *batch), terms, Kind(F32), finish, [replace(scales, blocks={})], depth, add=maximum)
    rounded = Field((wide, scales), lambda value, scale: unscaled(value, scale, name))
    rounding = Pass(extents, (*axes, *batch), rounded, Kind(F32), AS_IT_IS, [values])
    return StagedOutput(Output(output.value, (wide,)), after=[scaling, rounding])
