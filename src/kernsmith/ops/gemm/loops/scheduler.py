"""`TileScheduler`: how a problem's tiles make units of work. `scheduler.cl` is its half on the device."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.plan import Launch
from kernsmith.core.expression import ceil_div
from kernsmith.ops.gemm.problem import Problem, StreamK
from kernsmith.ops.gemm.schedule import Schedule, check_order
from kernsmith.ops.generate.fields import Field, Workspaces, constant
from kernsmith.ops.generate.passes import Pass
from kernsmith.ops.generate.program import CodegenContext, Program
from kernsmith.ops.trace.c_code import I32, CodeBuilder, Kind, c_type
from kernsmith.ops.trace.pairs import Complex
from kernsmith.ops.trace.tape import Tape, replay

KERNELS = Path(__file__).parents[1] / "kernels"
_SPAN_BYTES = 32
_MOST_STRETCHES = 4  # whole ones in a tile, since a single block adds them up
_UNITS_EACH = 16  # for each compute unit, at most, where fewer units mean fewer totals to keep


@dataclass(frozen=True)
class TileScheduler:
    problem: Problem
    tile: tuple[int, int]  # rows and columns
    batches: int
    row_tiles: int
    column_tiles: int
    #: How many units share a column of tiles, and a row. It is one for each tile, unless the epilogue reduces that way.
    row_runs: int
    column_runs: int

    @classmethod
    def of(cls, problem: Problem, tile: tuple[int, int], device: DeviceInfo) -> Self:
        batches, m, n, _ = problem.sizes.values()
        rows, columns = ceil_div(m, tile[0]), ceil_div(n, tile[1])
        if problem.groups and problem.groups.along == "rows":  # each group may end in a partial tile
            batches, rows = 1, min(rows + batches, m)
        reduced, row_runs, column_runs = {each.label for each in problem.reduced}, rows, columns
        if reduced.intersection(problem.columns):
            others = batches * (int(rows**0.5) if reduced.intersection(problem.rows) else rows)
            column_runs = _runs(columns, others, device)
        if reduced.intersection(problem.rows):
            row_runs = _runs(rows, batches * column_runs, device)
        return cls(problem, tile, batches, rows, columns, row_runs, column_runs)

    @property
    def units(self) -> int:
        stream = self.problem.stream
        return self.batches * self.row_runs * self.column_runs + (stream.units - stream.tiles if stream else 0)

    @property
    def spans_bytes(self) -> int:
        return _SPAN_BYTES * self._spans

    def print(self, program: Program, schedule: Schedule, order: Tape) -> None:
        """Prints all that `scheduler.cl` needs but the sizes along K."""
        problem, sizes, groups = self.problem, self.problem.sizes, self.problem.groups
        program.sizes(rows=sizes["m"], columns=sizes["n"], row_runs=self.row_runs, column_runs=self.column_runs)
        program.define(REDUCES=bool(problem.reduced), CLUSTER_K=schedule.cluster_k)
        program.define(SUMS_MAY_BE_EMPTY=bool(groups) or not sizes["k"] or schedule.cluster_k > 1)
        along = groups and groups.along
        program.define(GROUPS_ROWS=along == "rows", GROUPS_DEPTH=along == "depth")
        program.define(STREAMS=bool(stream := problem.stream))
        if stream:
            program.sizes(stream_units=stream.units, stream_tiles=stream.tiles)
            program.sizes(stream_steps=stream.steps, stream_share=stream.share)
            program.define(STREAM_SUMS=program.pointer(stream.sums, "u8", written=True))
            program.define(STREAM_COUNTS=program.pointer(stream.counts, "i32", written=True))
        if groups:
            program.define(SPANS=program.pointer(groups.spans, "i64"))
        if problem.reduced:
            program.sizes(row_tiles=self.row_tiles, row_turns=ceil_div(self.row_tiles, self.row_runs))
            program.sizes(column_tiles=self.column_tiles, column_turns=ceil_div(self.column_tiles, self.column_runs))

        check_order(schedule.order, order, self.row_runs, self.column_runs)
        code = CodeBuilder()
        place = replay(order, [code.load(name, Kind(I32)) for name in ("block", "rows", "columns")])
        program.formula("i32x2 order(i32 block, i32 rows, i32 columns)", code, Complex(*place), Kind(I32, Complex))

    def streamed(self, wave: int, steps: int, warps: int, workspaces: Workspaces) -> tuple[StreamK, Pass] | None:
        """Stream-K for a device that holds `wave` units at once, and the pass that zeroes its counts.

        It is None if the last wave is full, or nearly so. A tile has `steps` along K, and at most so many `warps`.
        """
        tiles, operator = self.units % wave, self.problem.operator
        share = max(ceil_div(tiles * steps, wave), ceil_div(steps, _MOST_STRETCHES))
        if not tiles or share == steps or wave * steps >= 2**31:
            return None
        sums = workspaces.add((wave + tiles) * math.prod(self.tile) * operator.members * operator.sum.itemsize)
        extents = {"warp": tiles * warps}
        counts = workspaces.dense(Kind(I32), ("warp",), (), extents)
        zeroing = Pass(extents, ("warp",), constant(0), Kind(I32), Field(()), [counts])
        return StreamK(wave, tiles, steps, share, sums, counts.argument), zeroing

    def listing_spans(self, context: CodegenContext, spans: int) -> Launch:
        """The launch of `groups.cl`, which fills the workspace at the position `spans`."""
        problem, groups = self.problem, self.problem.groups
        assert groups
        length, ends, threads = problem.size(problem.ragged), groups.ends, min(64, context.device.max_threads)
        program = context.program([ends], problem.extents, [length, self._spans])
        program.sizes(groups=ends.size, stride=ends.stride, length=length, spans=self._spans)
        program.define(TILE=self.tile[0] * (groups.along == "rows"))
        program.define(ENDS=program.pointer(ends.argument, c_type(ends.dtype)))
        program.define(SPANS=program.pointer(spans, "i64", written=True))
        return program.launch(KERNELS / "groups.cl", ceil_div(self._spans, threads), threads, 0)

    @property
    def _spans(self) -> int:
        return self.row_tiles if self.problem.groups and self.problem.groups.along == "rows" else self.batches


def _runs(tiles: int, others: int, device: DeviceInfo) -> int:
    """Into how many units a line of tiles goes, beside `others` such lines: the fewest that end soonest."""
    runs = np.arange(1, min(tiles, ceil_div(_UNITS_EACH * device.compute_units, others)) + 1)
    return int(runs[np.argmin(ceil_div(runs * others, device.compute_units) * ceil_div(tiles, runs))])
