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
        self._sizes, self._outer_depth, extents = tiled.typical_sizes, tiled.size(outer_depth), problem.extents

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

    def breakdown(self, tilings: Tilings, splits: Array, costs: Costs) -> Breakdown:
        t, (batch, m, n, k), a, b, d = tilings, self._sizes.values(), self._a, self._b, self._d
        c, n = costs.common, n * self._operator.members
        streams, splits = splits == STREAM_K, np.maximum(splits, 1)
        rows, columns = ceil_div(m, t.m * t.along_m) * t.along_m, ceil_div(n, t.n * t.along_n) * t.along_n
        if self._has_ragged_rows:  # a group's last tile is half empty, on average
            rows = np.maximum(rows, m / t.m + t.along_m / 2)
        stretches, is_split = splits * t.along_k, splits > 1
        depth, blocks = ceil_div(k, t.k) * float(self._outer_depth), float(batch) * rows * columns * stretches
        turns = np.ceil(blocks / self._units / np.where(t.along_k > 2, _IN_FOURS, 1))
        waves = np.where(streams, np.maximum(blocks / self._units, turns - 0.75), turns)
        occupied = blocks / (waves * self._units)
        is_futile = streams & ((4 * blocks < self._units) | (turns > 8 * t.per_sm) | (depth < 8) | (waves == turns))
        if not self._loop.is_persistent:  # a last wave's blocks crowd onto the multiprocessors that end first
            waves = waves + c.last_wave * ~streams * (turns > t.per_sm) * (-turns % t.per_sm)
        stored = np.minimum(m / t.m, 1) * np.minimum(n / t.n, 1)
        load = Workload((a, b), (m, n), occupied, np.minimum(turns, t.per_sm))
        steps = waves * np.ceil(depth / stretches) * self._loop.step_cycles(self._operator, t, load, costs)
        steps = steps * (1 + streams * c.stream_step)
        storing = Storing(d, is_split, turns, stored, steps, streams, self._is_narrow, self._reads_matrix)
        ending = self._loop.tile_cycles(t, storing, costs)
        epilogue = c.instruction * self._instructions * t.m * t.n * stored * ~is_split
        hidden = np.minimum(epilogue * (turns - 1), steps) * (t.pingpong + c.beside * (t.per_sm > 1))
        ending = ending + turns * epilogue - hidden
        ending = ending + streams * (c.stream + c.stream_byte * t.m * t.n * self._operator.sum.itemsize)

        bandwidth = c.bytes_a_cycle * self._units
        read = sum(each.nbytes * (1 + c.scraps_read * SECTOR / each.together_bytes) for each in (a, b))
        written = d.nbytes * (1 + c.scraps_written * SECTOR / d.together_bytes)
        read = read * (1 + streams * c.stream_traffic)
        memory = (read + written * ~is_split) / bandwidth / np.minimum(occupied / c.saturating, 1)
        partials = splits * float(batch * m * n * self._operator.sum.itemsize)
        finish = is_split * (c.finish + (c.finish_traffic * partials + written) / bandwidth)
        packing = sum(c.pack + c.pack_traffic * nbytes / bandwidth for nbytes in self._packed)
        total = (
            c.launch
            + self._loop.start_cycles(t, costs)
            + slowest(steps + ending, memory, sharpness=c.sharpness)
            - self._loop.counted_reading(costs) * (a.nbytes + b.nbytes) / bandwidth
            + finish
        )
        if self._loop.emulates(self._operator):
            total = total + c.finish + 2 * partials / splits / bandwidth + self._measuring_cycles(costs)
        is_too_fine = (stretches > 1) & ((blocks > 4 * self._units) | (depth < 2 * stretches))
        is_futile = is_futile | (t.along_k > 1) & (streams | (turns > t.per_sm)) | (blocks >= 2**31)

        magnitudes = [total, turns, load.together, depth / stretches, rows, columns, splits, *self._magnitudes(t)]
        shares = [occupied, turns / (np.ceil(turns / t.per_sm) * t.per_sm), m / (rows * t.m), n / (columns * t.n)]
        with np.errstate(invalid="ignore"):  # a loop may find a step infinite
            shares += [*(each / total for each in (steps, ending, memory, finish)), streams, is_split]
        cycles = np.where(is_too_fine | is_futile, np.inf, total)
        is_hot = (turns > 1) & (steps > 2 * np.maximum(memory, ending))
        return Breakdown(
            cycles, packing, 1 - is_hot * self._loop.sustained_gain(t), magnitudes, shares + self._flags(t)
        )

    def _magnitudes(self, t: Tilings) -> list[Any]:
        element, (batch, m, n, k) = self._operator.a, self._sizes.values()
        found: list[Any] = [batch, m, n, k * self._outer_depth, element.itemsize, element.lanes, 1 + self._instructions]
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
        rounds = sum(max(batch * lines / self._units, LINES_A_BLOCK) for lines in (m, n * self._operator.members))
        return 2 * c.finish + 4 * rounds * depth / c.bytes_a_cycle
