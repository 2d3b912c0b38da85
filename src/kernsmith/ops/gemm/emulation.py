"""The launches around an emulated float32 product, which keep it within the range of its float16 parts.

    measure each line of A and B -> scale, split and multiply -> unscale and check each sum -> the epilogue

Each row of A and each column of B is scaled by the power of two that takes its greatest element to the top of float16's
range. An element far below that loses digits. A sum in which the loss could show becomes NaN, as does any that an
infinity reaches. The `fma` loop, which applies the epilogue, sums such a tile again in float32.
"""

import functools
import math
import operator
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

from kernsmith.backends.plan import Launch
from kernsmith.core.expression import ceil_div
from kernsmith.ops.gemm.expansion import LEAST_WHOLE, LOST, has_normal_digits
from kernsmith.ops.gemm.loops.loop import is_k_major
from kernsmith.ops.gemm.loops.scheduler import KERNELS
from kernsmith.ops.gemm.outputs import Output
from kernsmith.ops.gemm.problem import Problem
from kernsmith.ops.generate.fields import Field, Labels, Tensor, Workspaces, combined, stacked
from kernsmith.ops.generate.program import CodegenContext
from kernsmith.ops.generate.views import View, widest_vector
from kernsmith.ops.trace.c_code import F32, Kind
from kernsmith.ops.trace.pairs import Complex
from kernsmith.ops.trace.symbolic import where

T = TypeVar("T")

_THREADS, _RANGE_BYTES = 256, 16
LINES_A_BLOCK = 16
_EPSILON = 2.0**-23


class LineRanges(NamedTuple, Generic[T]):
    """What `ranges.cuh` finds for each line of an operand."""

    scale: T
    inverse: T
    norm: T  # of the scaled line
    loss: T  # times another line's norm, the least sum that does not show this one's lost digits; 0 if it loses none


class Steps(NamedTuple):
    measuring: list[Launch]
    multiplying: Problem  # stores its bare sums
    finishing: Problem  # starts from those


def in_steps(problem: Problem, context: CodegenContext, workspaces: Workspaces) -> Steps:
    measuring, ranges, scaled = [], [], []
    for field, outer in ((problem.a, problem.rows), *((member, problem.columns) for member in problem.b.members)):
        batch = tuple(filter(field.varies, problem.batch))
        own = LineRanges(*(workspaces.dense(Kind(F32), outer, batch, problem.extents, padded=True) for _ in range(4)))
        measuring.append(_measuring(problem, field, outer, batch, own, context))
        ranges.append(own)
        scaled.append(combined(operator.mul, [field, Field((own.scale,))]))

    members, rest = problem.operator.members, (*problem.rows, *(x for x in problem.batch if x in problem.out))
    sums = [
        workspaces.dense(problem.operator.sum, problem.columns, rest, problem.extents, padded=True)
        for _ in range(members)
    ]
    outputs = tuple(Output(functools.partial(_stored, members, number), (each,)) for number, each in enumerate(sums))
    operands = tuple(tensor for each in ranges for tensor in each)
    multiplying = replace(problem, a=scaled[0], b=stacked(scaled[1:]), operands=operands, outputs=outputs)
    return Steps(measuring, multiplying, replace(problem, given_sums=stacked([Field((each,)) for each in sums])))


def _measuring(
    problem: Problem, field: Field, outer: Labels, batch: Labels, ranges: LineRanges[Tensor], context: CodegenContext
) -> Launch:
    extents, k_major, element = problem.extents, is_k_major(field, problem), problem.operator.a
    groups, along = {"batch": batch, "outer": outer, "depth": problem.depth}, "depth" if k_major else "outer"
    lead = field.largest(extents)
    vector = widest_vector(lead and replace(lead, padded=False), field.sources, groups[along], extents, 4)
    program = context.program([*field.sources, *ranges], extents, problem.sizes.values())
    View("a", field, groups, along, vector, extents, problem.operator.real).print_reader(program, element)
    blocks = ceil_div(problem.size(outer), LINES_A_BLOCK)
    pitch = ranges.scale.strides[batch[0]] if batch else 0
    program.sizes(lines=problem.size(outer), depth=problem.size(problem.depth), blocks=blocks, pitch=pitch)
    program.define(a_K_MAJOR=k_major, LINES=LINES_A_BLOCK, AT_ONCE=8)
    program.define(LEAST_WHOLE=f"{LEAST_WHOLE}f", LOSS_OF_SMALL=f"{LOST / _EPSILON}f")
    for name, tensor in ranges._asdict().items():
        program.define(**{name.upper(): program.pointer(tensor.argument, "f32", written=True)})
    shared_bytes = _THREADS * (1 if k_major else vector) * _RANGE_BYTES
    return program.launch(KERNELS / "ranges.cuh", problem.size(batch) * blocks, _THREADS, shared_bytes)


def _stored(members: int, number: int, *values: Any) -> Any:
    """One member's sum, from the sums of all, and then the ranges of A and of each B."""
    a, *b = (LineRanges(*values[start : start + 4]) for start in range(members, len(values), 4))
    total = values[number]
    if isinstance(total, Complex):
        return Complex(_unscaled(total.first, a, b[number]), _unscaled(total.second, a, b[number]))
    return _unscaled(total, a, b[number])


def _unscaled(total: Any, a: LineRanges[Any], b: LineRanges[Any]) -> Any:
    """The product of the two inverses may be out of range, so they are applied in turn."""
    half_way = total * a.inverse
    is_sound = (abs(total) >= a.loss * b.norm + b.loss * a.norm) & has_normal_digits(half_way)
    return where(is_sound & ((half_way != 0) | (total == 0)), half_way * b.inverse, math.nan)
