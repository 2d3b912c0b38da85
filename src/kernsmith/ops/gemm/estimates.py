"""A rough model of a schedule's time: enough to pick a sensible one at once, and to start a search.

It counts cycles of a large GPU, and only the order of its answers is used. `costs.py` has its constants.
"""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernsmith.backends.contract import DeviceInfo
from kernsmith.core.dtypes import Array
from kernsmith.core.expression import ceil_div
from kernsmith.ops.gemm.costs import Costs, shipped_costs
from kernsmith.ops.gemm.emulation import LINES_A_BLOCK
from kernsmith.ops.gemm.expansion import TERMS
from kernsmith.ops.gemm.loops import LOOPS
from kernsmith.ops.gemm.loops.loop import SECTOR, Access, Storing, Tilings, Workload, is_k_major, reads_matrix, slowest
from kernsmith.ops.gemm.lowering import arranged, packed
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.schedule import COMMON, STREAM_K, Schedule
from kernsmith.ops.gemm.spaces import common_values
from kernsmith.ops.generate.fields import Field, Labels, Workspaces
from kernsmith.ops.generate.passes import Pass
from kernsmith.ops.trace.c_code import CodeBuilder

_SPLITS = np.array([COMMON["SPLIT_K"]])
_WORKSPACE_SHARE = 1 / 16  # of the device's memory, for packed operands; and again for an emulated product's sums
_SPECIAL, _SPECIAL_SLOTS = re.compile(r"sigmoid|exp|log|tanh|erf|sqrt|sin|cos|pow| / "), 12  # on the slower units
_IN_FOURS = 0.9  # the share of multiprocessors that clusters of four can fill
_KEPT = 12  # for each way to arrange the problem


class CycleEstimate(NamedTuple):
    cycles: float
    schedule: Schedule


def ranked(problem: Problem, device: DeviceInfo, shapes: Sequence[Schedule], kept: int = _KEPT) -> list[CycleEstimate]:
    """The fastest estimates for these tilings, under any split, packing and order of indices, the best first."""
    found = []
    for tilings in _tilings(problem.operator, device, tuple(shapes)):
        can_stream = device.backend == "cuda" and LOOPS[tilings.schedules[0].loop].has_stream_k
        splits = _SPLITS[:, :1] if problem.needs_main_loop else _SPLITS if can_stream else _SPLITS[:, :-1]
        for first, model in _arrangements(problem, device, tilings.schedules[0]):
            cycles = model.cycles(tilings, splits, shipped_costs())
            common = {name: getattr(first, name) for name in ("lead_m", "lead_n", "lead_k", "pack")}
            for place in np.argsort(cycles, axis=None)[:kept].tolist():
                row, column = divmod(place, splits.size)
                schedule = replace(tilings.schedules[row], split_k=int(splits[0, column]), **common)
                found.append(CycleEstimate(float(cycles[row, column]), schedule))
    return sorted((each for each in found if each.cycles < np.inf), key=lambda each: each.cycles)


def estimator(problem: Problem, device: DeviceInfo, schedules: Sequence[Schedule]) -> Callable[[Costs], Array]:
    """A function from the constants to the cycles of each of these schedules, just as they are.

    Each constant may be an array of the shape (n, 1, 1), which gives n rows of estimates at once.
    """
    places: dict[object, list[int]] = collections.defaultdict(list)
    for place, s in enumerate(schedules):
        places[s.loop, s.swap, s.pack, s.lead_m, s.lead_n, s.lead_k].append(place)
    parts = []
    for own in places.values():
        alike = tuple(schedules[place] for place in own)
        model = CostModel(*packed(arranged(problem, alike[0]), alike[0], Workspaces(0)), alike[0], device)
        parts.append((own, model, _tilings(problem.operator, device, alike)[0], np.array([[s.split_k] for s in alike])))

    def cycles(costs: Costs) -> Array:
        found = np.empty((*np.shape(costs.common.launch)[:1], len(schedules)))
        for own, model, tilings, splits in parts:
            found[..., own] = model.cycles(tilings, splits, costs)[..., 0]
        return found

    return cycles


@functools.lru_cache(maxsize=64)
def _tilings(operator: Operator, device: DeviceInfo, shapes: tuple[Schedule, ...]) -> list[Tilings]:
    """Groups the tilings that arrange a problem alike, so that each group is estimated at once."""
    groups: dict[object, list[Schedule]] = {}
    for shape in shapes:
        groups.setdefault((shape.loop, shape.swap), []).append(shape)
    found = []
    for group in groups.values():
        loop = LOOPS[group[0].loop]
        own = loop.operator_for(operator)
        found.append(Tilings(group, [loop.blocks_per_sm(own, each, device) for each in group], own.members))
    return found


def _arrangements(problem: Problem, device: DeviceInfo, shape: Schedule) -> Iterator[tuple[Schedule, "CostModel"]]:
    values, seen, room = common_values(problem), set(), device.memory_bytes * _WORKSPACE_SHARE
    is_emulated = LOOPS[shape.loop].emulates(problem.operator)
    if is_emulated and problem.size(problem.out) * problem.operator.members * problem.operator.sum.itemsize > room:
        return
    for m, n, k, pack in itertools.product(*(values[name] for name in ("LEAD_M", "LEAD_N", "LEAD_K", "PACK"))):
        schedule = replace(shape, lead_m=m, lead_n=n, lead_k=k, pack=pack)
        ready, passes = packed(arranged(problem, schedule), schedule, workspaces := Workspaces(0))
        outcome = (m, n, k, *(bool(first.plain and first.plain.padded) for first in (ready.a, ready.b.members[0])))
        fits = sum(workspaces.nbytes.values()) <= room
        if outcome not in seen and fits and LOOPS[shape.loop].can_read(ready):
            seen.add(outcome)
            yield schedule, CostModel(ready, passes, schedule, device)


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

    def cycles(self, tilings: Tilings, splits: Array, costs: Costs) -> Array:
        """The estimates, with a row for each tiling and a column for each split of K."""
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
        busy = steps + self._loop.tile_cycles(t, storing, costs)
        epilogue = c.instruction * self._instructions * t.m * t.n * stored * ~is_split
        hidden = np.minimum(epilogue * (turns - 1), steps) * (t.pingpong + c.beside * (t.per_sm > 1))
        busy = busy + turns * epilogue - hidden
        busy = busy + streams * (c.stream + c.stream_byte * t.m * t.n * self._operator.sum.itemsize)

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
            + packing
            + slowest(busy, memory, sharpness=c.sharpness)
            - self._loop.counted_reading(costs) * (a.nbytes + b.nbytes) / bandwidth
            + finish
        )
        if self._loop.emulates(self._operator):
            total = total + c.finish + 2 * partials / splits / bandwidth + self._measuring_cycles(costs)
        is_too_fine = (stretches > 1) & ((blocks > 4 * self._units) | (depth < 2 * stretches))
        is_futile = is_futile | (t.along_k > 1) & (streams | (turns > t.per_sm))
        return np.where(is_too_fine | is_futile, np.inf, total)

    def _measuring_cycles(self, costs: Costs) -> float:
        """For an emulated product to find its operands' ranges. Few lines leave multiprocessors idle."""
        (batch, m, n, k), c = self._sizes.values(), costs.common
        depth = k * self._outer_depth / TERMS
        rounds = sum(max(batch * lines / self._units, LINES_A_BLOCK) for lines in (m, n * self._operator.members))
        return 2 * c.finish + 4 * rounds * depth / c.bytes_a_cycle
