"""A model of a schedule's time, in cycles of a large GPU. `costs.py` has its constants."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kernsmith.backends.contract import DeviceInfo
from kernsmith.core.dtypes import Array
from kernsmith.core.expression import ceil_div
from kernsmith.ops.gemm.costs import Costs
from kernsmith.ops.gemm.emulation import LINES_A_BLOCK
from kernsmith.ops.gemm.expansion import TERMS
from kernsmith.ops.gemm.loops import LOOPS
from kernsmith.ops.gemm.loops.loop import SECTOR, Access, Storing, Tilings, Workload, is_k_major, reads_matrix, slowest
from kernsmith.ops.gemm.problem import Problem
from kernsmith.ops.gemm.schedule import STREAM_K, Schedule
from kernsmith.ops.generate.fields import Field, Labels
from kernsmith.ops.generate.passes import Pass
from kernsmith.ops.trace.c_code import CodeBuilder

_SPECIAL, _SPECIAL_SLOTS = re.compile(r"sigmoid|exp|log|tanh|erf|sqrt|sin|cos|pow| / "), 12  # on the slower units
_IN_FOURS = 0.9  # the share of multiprocessors that clusters of four can fill
_LONG_SUM, _FULL_WAVES = 3e5, 0.9  # the cycles from which, and the share of places under which, stream-K always gains
_LONG_PIECE = 4096  # bytes, from which a contiguous piece's length no longer matters


class Breakdown(NamedTuple):
    """Estimates and what they rest on. Each part broadcasts to a row for each tiling and a column for each split."""

    cycles: Array  # of all that follows packing; infinite for a schedule that is not worth trying
    packing: Any
    #: A factor for calls that go on until power limits the clock. No fit finds it, since timings take turns.
    sustained: Array
    #: Positive numbers, whose ratios matter; and shares or flags.
    magnitudes: Sequence[Any]
    shares: Sequence[Any]

    @property
    def total(self) -> Array:
        return np.asarray(self.cycles + self.packing)

    def features(self, rows: Array, columns: Array) -> Array:
        """What a correction takes, with a row for each of these places."""

        def at_places(parts: Sequence[Any]) -> Array:
            return np.array([np.broadcast_to(each, self.cycles.shape)[rows, columns] for each in parts], np.float32)

        return np.concatenate([np.log(at_places(self.magnitudes)), at_places(self.shares)]).T


class _Grid(NamedTuple):
    """How schedules cut a problem up."""

    rows: Array  # of tiles
    columns: Array
    depth: Array  # in steps
    splits: Array
    is_split: Array
    streams: Array
    stretches: Array  # of K, by splits and by a cluster
    blocks: Array
    turns: Array  # the blocks of the busiest multiprocessor
    waves: Array  # and its work in whole tiles, which stream-K evens out
    occupied: Array  # the share of multiprocessors at work


def _epilogue_instructions(problem: Problem) -> int:
    """About how many issue slots the epilogue takes for each element."""
    code = CodeBuilder(problem.operator.real)
    problem.d.sample(code, *[code.load("sum", problem.operator.sum)] * problem.operator.members)
    special = sum(bool(_SPECIAL.search(line)) for line in code.lines) + len(problem.reduced)
    return len(code.lines) + _SPECIAL_SLOTS * special


class CostModel:
    """Estimates the cycles of a problem that is arranged and packed as `schedule` says."""

    def __init__(self, problem: Problem, passes: Sequence[Pass], schedule: Schedule, device: DeviceInfo) -> None:
        self._loop, self._operator, self._units = LOOPS[schedule.loop], problem.operator, device.compute_units
        self._packed = [each.size(each.labels) * each.kind.itemsize for each in passes]
        tiled, outer_depth = self._loop.tiled(problem)
        sizes, self._outer_depth, extents = tiled.typical_sizes, tiled.size(outer_depth), problem.extents
        self._sizes = sizes | {"n": sizes["n"] * problem.operator.members}  # a stack costs what a wider matrix does

        def side(field: Field, outer: Labels) -> Access:
            k_major = is_k_major(field, problem)
            groups = (tiled.depth, outer) if k_major else (outer, tiled.depth)
            is_plain = all(member.plain for member in field.members)
            access = Access.of(field.largest(extents), field.sources, *groups, extents, k_major, is_plain)
            return replace(access, nbytes=access.nbytes * len(field.members))

        self._a, self._b = side(tiled.a, tiled.rows), side(tiled.b, tiled.columns)
        groups = (tiled.rows, tiled.columns) if schedule.swap else (tiled.columns, tiled.rows)
        is_plain = not (any(source.strides for source in tiled.operands) or tiled.reduced)
        access = Access.of(tiled.lead, tiled.operands, *groups, extents, k_major=False, is_plain=is_plain)
        self._d = replace(access, nbytes=access.nbytes * len(tiled.sinks))
        self._is_narrow = all(each.kind.itemsize == 2 for each in tiled.sinks) and not tiled.reduced
        self._reads_matrix = reads_matrix(tiled)
        self._instructions = _epilogue_instructions(problem) / problem.operator.members
        self._has_ragged_rows = bool(problem.groups and problem.groups.along == "rows")

    def breakdown(self, t: Tilings, splits: Array, costs: Costs) -> Breakdown:
        c, grid, (_, m, n, _) = costs.common, self._grid(t, splits), self._sizes.values()
        steps, ending = self._loop_cycles(t, grid, costs)
        a, b, bandwidth = self._a, self._b, c.bytes_a_cycle * self._units
        read = sum(each.nbytes * (1 + c.scraps_read * SECTOR / each.together_bytes) for each in (a, b))
        written = self._d.nbytes * (1 + c.scraps_written * SECTOR / self._d.together_bytes)
        traffic = read * (1 + grid.streams * c.stream_traffic) + written * ~grid.is_split
        memory = traffic / bandwidth / np.minimum(grid.occupied / c.saturating, 1)
        partials = grid.splits * float(self._sizes["batch"] * m * n * self._operator.sum.itemsize)
        finish = grid.is_split * (c.finish + (c.finish_traffic * partials + written) / bandwidth)
        total = (
            c.launch
            + self._loop.start_cycles(t, costs)
            + slowest(steps + ending, memory, sharpness=c.sharpness)
            - self._loop.counted_reading(costs) * (a.nbytes + b.nbytes) / bandwidth
            + finish
        )
        if self._loop.emulates(self._operator):
            total = total + c.finish + 2 * partials / grid.splits / bandwidth + self._measuring_cycles(costs)

        with np.errstate(invalid="ignore"):  # a loop may find a step infinite
            parts = [each / total for each in (steps, ending, memory, finish)]
        is_hot = (grid.turns > 1) & (steps > 2 * np.maximum(memory, ending))
        is_countless = grid.blocks >= 2**31  # so it comes last, and its launch says why it cannot run
        return Breakdown(
            cycles=np.where(self._is_futile(t, grid, steps), np.inf, total * (1 + 1000 * is_countless)),
            packing=sum(c.pack + c.pack_traffic * nbytes / bandwidth for nbytes in self._packed),
            sustained=1 - is_hot * self._loop.sustained_gain(t),
            magnitudes=[total, *self._magnitudes(t, grid)],
            shares=[*self._fillings(t, grid), *parts, grid.streams, grid.is_split, *self._flags(t)],
        )

    def _grid(self, t: Tilings, splits: Array) -> _Grid:
        batch, m, n, k = self._sizes.values()
        streams, splits = splits == STREAM_K, np.maximum(splits, 1)
        rows, columns = ceil_div(m, t.m * t.along_m) * t.along_m, ceil_div(n, t.n * t.along_n) * t.along_n
        if self._has_ragged_rows:  # a group's last tile is half empty, on average
            rows = np.maximum(rows, m / t.m + t.along_m / 2)
        stretches = splits * t.along_k
        depth, blocks = ceil_div(k, t.k) * float(self._outer_depth), float(batch) * rows * columns * stretches
        turns = np.ceil(blocks / self._units / np.where(t.along_k > 2, _IN_FOURS, 1))
        waves = np.where(streams, np.maximum(blocks / self._units, turns - 0.75), turns)
        occupied = blocks / (waves * self._units)
        return _Grid(rows, columns, depth, splits, splits > 1, streams, stretches, blocks, turns, waves, occupied)

    def _loop_cycles(self, t: Tilings, grid: _Grid, costs: Costs) -> tuple[Array, Array]:
        """What the busiest multiprocessor spends on its steps along K, and on starting and ending its tiles."""
        c, (_, m, n, _), turns, waves = costs.common, self._sizes.values(), grid.turns, grid.waves
        if not self._loop.is_persistent:  # a last wave's blocks crowd onto the multiprocessors that end first
            waves = waves + c.last_wave * ~grid.streams * (turns > t.per_sm) * (-turns % t.per_sm)
        load = Workload((self._a, self._b), (m, n), grid.occupied, np.minimum(turns, t.per_sm))
        steps = waves * np.ceil(grid.depth / grid.stretches) * self._loop.step_cycles(self._operator, t, load, costs)
        steps = steps * (1 + grid.streams * c.stream_step)

        stored = np.minimum(m / t.m, 1) * np.minimum(n / t.n, 1)
        storing = Storing(
            self._d, grid.is_split, turns, stored, steps, grid.streams, self._is_narrow, self._reads_matrix
        )
        epilogue = c.instruction * self._instructions * t.m * t.n * stored * ~grid.is_split
        hidden = np.minimum(epilogue * (turns - 1), steps) * (t.pingpong + c.beside * (t.per_sm > 1))
        fixing_up = grid.streams * (c.stream + c.stream_byte * t.m * t.n * self._operator.sum.itemsize)
        return steps, self._loop.tile_cycles(t, storing, costs) + turns * epilogue - hidden + fixing_up

    def _is_futile(self, t: Tilings, grid: _Grid, steps: Array) -> Array:
        """Whether another way to split K is sure to be as good."""
        units, turns, streams = self._units, grid.turns, grid.streams
        may_stream = (4 * grid.blocks >= units) & (turns <= 8 * t.per_sm) & (grid.depth >= 8) & (t.along_k == 1)
        found = streams & (~may_stream | (grid.waves == turns))
        found = found | (grid.stretches > 1) & ((grid.blocks > 4 * units) | (grid.depth < 2 * grid.stretches))
        found = found | (t.along_k > 1) & (turns > t.per_sm)  # such clusters must all fit at once
        if self._loop.needs_full_waves and streams.shape[1] > 1 and streams.any():  # if stream-K is on offer
            filled = grid.blocks / (units * t.per_sm * np.ceil(turns / t.per_sm))
            is_wasteful = (turns > t.per_sm) & (filled < _FULL_WAVES) & (steps > _LONG_SUM)
            found = found | is_wasteful & may_stream & ~streams & ~grid.is_split
        return np.asarray(found)

    def _fillings(self, t: Tilings, grid: _Grid) -> list[Any]:
        """How full the device is, the multiprocessors' places, the tiles' rows, and their columns."""
        places, (_, m, n, _) = np.ceil(grid.turns / t.per_sm) * t.per_sm, self._sizes.values()
        return [grid.occupied, grid.turns / places, m / (grid.rows * t.m), n / (grid.columns * t.n)]

    def _magnitudes(self, t: Tilings, grid: _Grid) -> list[Any]:
        element, (batch, m, n, k) = self._operator.a, self._sizes.values()
        found: list[Any] = [grid.turns, np.minimum(grid.turns, t.per_sm), grid.depth / grid.stretches]
        found += [grid.rows, grid.columns, grid.splits, batch, m, n // self._operator.members, k * self._outer_depth]
        found += [element.itemsize, element.lanes, 1 + self._instructions]
        found += [t.m, t.n, t.k * element.itemsize, t.m + t.n, t.part_m, t.part_n, np.gcd(t.n, 64), t.stages, t.per_sm]
        found += [t.along_m, t.along_n, t.along_k]
        for each in (self._a, self._b, self._d):
            found += [each.alignment, each.vector_bytes, min(each.together_bytes, _LONG_PIECE)]
        return found

    def _flags(self, t: Tilings) -> list[Any]:
        operator, of_operands = self._operator, [self._a.k_major, self._b.k_major, self._d.is_plain, self._reads_matrix]
        kinds = [operator.weight_bits / 8, bool(operator.scale_depth), operator.float32 == "emulate"]
        loops = [loop is self._loop for loop in LOOPS.values()]
        return [t.pingpong, t.by_tma, t.schedules[0].swap, self._has_ragged_rows, *of_operands, *kinds, *loops]

    def _measuring_cycles(self, costs: Costs) -> float:
        """For an emulated product to find its operands' ranges. Few lines leave multiprocessors idle."""
        (batch, m, n, k), c = self._sizes.values(), costs.common
        depth = k * self._outer_depth / TERMS
        rounds = sum(max(batch * lines / self._units, LINES_A_BLOCK) for lines in (m, n))
        return 2 * c.finish + 4 * rounds * depth / c.bytes_a_cycle
