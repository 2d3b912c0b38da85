"""Hopper's loop for quantised weights, `unpack_wgmma.cuh`: they are unpacked in registers, as wgmma's A."""

import itertools
from dataclasses import replace

import numpy as np

from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.plan import Launch
from kernsmith.core.dtypes import Array
from kernsmith.core.expression import ceil_div
from kernsmith.ops.gemm.costs import Costs
from kernsmith.ops.gemm.loops.loop import (
    LoopLimits,
    Storing,
    Tilings,
    Workload,
    print_depth,
    print_result,
    result_view,
    shared_room,
    slowest,
    start_program,
)
from kernsmith.ops.gemm.loops.scheduler import KERNELS
from kernsmith.ops.gemm.loops.unpack import HALVES, Unpack, print_factors
from kernsmith.ops.gemm.loops.wgmma import TmaLayout, tma_layout
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.schedule import K_CLUSTERS, STREAM_K, Schedule
from kernsmith.ops.generate.program import CodegenContext, Program, generation
from kernsmith.ops.generate.views import print_places

_HEIGHTS = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_WARPGROUPS = ((1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (3, 1), (4, 1))  # of presets: side by side, and along K
_CLUSTERS = ("none", *K_CLUSTERS)
_LINE_BITS = 1024  # the most that a box takes of one row or column
_SLAB, _STEP_K = 64, 16  # the weights of one instruction
_SLAB_REGISTERS = 24  # for a slab's weights, besides its sums
_MOST_WIDTHS = 4  # of instruction in one kernel, each with a loop to compile
_PREFETCH_BYTES = 1 << 15  # of a block's weights


class UnpackWgmma(Unpack):
    is_persistent = True

    def limits(self, operator: Operator, device: DeviceInfo) -> LoopLimits | None:
        if not operator.weight_bits or operator.a.dtype.name not in HALVES or generation(device) != 90:
            return None
        values = {"TILE_M": _HEIGHTS, "TILE_N": (64, 128, 192, 256), "TILE_K": (64, 128, 256, 512, 768, 1024)}
        values |= {"PART_M": _HEIGHTS, "PART_N": (64, 128), "STAGES": tuple(range(2, 13))}
        lines, teams = f"TILE_N * {operator.members}", f"ceil_div(TILE_K, {_deepest_slot(operator)})"
        consumers, slabs = f"TILE_N // PART_N * {teams}", f"PART_N // {_SLAB} * {operator.members}"
        registers = f"(176 if {consumers} <= 2 else 112 if {consumers} == 3 else 80)"
        rules = [
            "PART_M == TILE_M and TILE_N % PART_N == 0",
            f"SPLIT_K != {STREAM_K} and PACK in ('none', 'a')",
            f"{consumers} <= 4 and {slabs} <= 4",
            f"{slabs} * (TILE_M // 2 + {_SLAB_REGISTERS}) <= {registers}",
        ]
        ring = f"STAGES * (TILE_K * (TILE_M * 2 + {lines} * {operator.weight_bits} // 8) + 16 * {teams})"
        shared_bytes = f"{ring} + 16 + max({teams} - 1, 0 if CLUSTER == 'none' else 1) * TILE_M * {lines} * 4"
        return LoopLimits({**values, "CLUSTER": _CLUSTERS}, f"({consumers} + 1) * 128", shared_bytes, rules)

    def presets(self, operator: Operator, device: DeviceInfo) -> list[Schedule]:
        """Each has as many stages as there is room for, with one block on a multiprocessor or with two."""
        found = []
        for m, (across, teams), cluster, per_sm in itertools.product(_HEIGHTS, _WARPGROUPS, _CLUSTERS, (1, 2)):
            if operator.members > 1 and across * teams * per_sm > 3:  # a stack's sums would be spilled
                continue
            slot = _deepest_slot(operator) if teams > 1 or m * operator.members <= 64 else 128
            bare = Schedule("unpack_wgmma", m, across * _SLAB, teams * slot, m, _SLAB, 0, cluster=cluster)
            rest, with_one = (self.resources(operator, replace(bare, stages=n), device)[1] for n in (0, 1))
            preset = replace(bare, stages=min((shared_room(device, per_sm) - rest) // (with_one - rest), 8))
            if preset.stages > 1 + (across * teams == 1) and self.blocks_per_sm(operator, preset, device) == per_sm:
                found.append(preset)
        return found

    def blocks_per_sm(self, operator: Operator, schedule: Schedule, device: DeviceInfo) -> int:
        threads, shared_bytes = self.resources(operator, schedule, device)
        registers = schedule.part_n // _SLAB * operator.members * (schedule.tile_m // 2 + _SLAB_REGISTERS)
        has_registers = registers <= {256: 176, 384: 56}.get(threads, 0) and schedule.tile_m <= 128
        return 1 + (has_registers and shared_bytes <= shared_room(device, 2))

    def step_cycles(self, operator: Operator, t: Tilings, load: Workload, costs: Costs) -> Array:
        c, m, weight_bytes = costs.unpack_wgmma, load.sizes[0], operator.weight_bits / 8
        warpgroups = ceil_div(t.k, _deepest_slot(operator)) * t.n / t.part_n
        rows, instructions = np.minimum(t.m, m + c.spare * t.m), t.n / _SLAB * t.k / _STEP_K
        issued = c.unpacking * (operator.weight_bits / 4) ** c.bits + c.row * rows + c.slot * warpgroups / instructions
        stalling = 1 + c.lone / (warpgroups * load.together) ** 2
        products = instructions * slowest(issued, c.product * rows, sharpness=4) * stalling
        fetches = (c.activations * np.minimum(t.m, m) + weight_bytes * t.n) * t.k / c.bytes_a_cycle
        return np.where(t.m > max(2 * m, _HEIGHTS[0]), np.inf, slowest(products, fetches, sharpness=3))

    def tile_cycles(self, t: Tilings, storing: Storing, costs: Costs) -> Array:
        c, blocks, turns = costs.unpack_wgmma, t.along_k, storing.turns
        start = c.first_stage * (2 * t.m + t.n / 2) * t.k + c.alone * (t.per_sm == 1) + c.cluster * (blocks > 1)
        sums = t.m * t.n * storing.stored * (c.store + c.handover * (blocks - 1))
        return np.asarray(start + np.ceil(turns / t.per_sm) * c.tile + turns * sums)

    def owners(self, schedule: Schedule) -> tuple[int, int]:
        return 4, schedule.tile_n // schedule.part_n * 32

    def can_run(self, problem: Problem) -> bool:
        return super().can_run(problem) and bool(_weight_layouts(problem))

    def can_read(self, problem: Problem) -> bool:
        return super().can_read(problem) and bool(_activation_layout(problem) and _weight_layouts(problem))

    def launch(self, problem: Problem, schedule: Schedule, context: CodegenContext) -> Launch:
        s, operator, device = schedule, problem.operator, context.device
        scheduler, cluster = self.scheduler(problem, s, device), s.cluster_k
        program, (a_lanes, b_lanes) = start_program(scheduler, s, context), self.owners(s)
        part_k = min(s.tile_k, _deepest_slot(operator))
        line_bytes = part_k * operator.weight_bits // 8
        program.define(TILE_M=s.tile_m, TILE_N=s.tile_n, PART_N=s.part_n, PART_K=part_k)
        program.define(a_LANES=a_lanes, a_PART=s.tile_m // a_lanes, b_LANES=b_lanes, b_PART=s.tile_n // b_lanes)
        print_depth(program, problem.extents, problem.size(problem.depth), s.tile_k)
        prefetched = _PREFETCH_BYTES // (s.tile_n * operator.members * line_bytes)
        program.sizes(units=scheduler.units, prefetch_depth=prefetched * part_k)

        a, b = _activation_layout(problem), _weight_layouts(problem)
        assert a
        _print_maps(program, problem, "a", [a], _LINE_BITS // 16, s.tile_m)
        _print_maps(program, problem, "b", b, line_bytes, s.tile_n)
        print_factors(program, problem, part_k)
        _print_instructions(program, problem, s.tile_m)
        print_result(program, problem, result_view(problem, False, 2))

        # Groups' tiles differ in their work, and only the device knows where clusters fit. So it deals those out.
        is_persistent = cluster == 1 and not problem.groups
        blocks = min(scheduler.units, self.wave(operator, s, device)) if is_persistent else scheduler.units * cluster
        resources, per_sm = self.resources(operator, s, device), self.blocks_per_sm(operator, s, device)
        return program.launch(KERNELS / "unpack_wgmma.cuh", blocks, *resources, per_sm, cluster, uses="hopper.cuh")


def _deepest_slot(operator: Operator) -> int:
    return _LINE_BITS // operator.weight_bits


def _activation_layout(problem: Problem) -> TmaLayout | None:
    return tma_layout(problem.a.plain, problem.depth, problem.rows, problem.batch, problem.extents)


def _weight_layouts(problem: Problem) -> list[TmaLayout]:
    """The layout of each member's bytes, or none. They share their coordinates, so their dimensions must match."""
    (label,), extents = problem.depth, problem.extents
    in_bytes = {**extents, label: extents[label] * problem.operator.weight_bits // 8}
    stored = (replace(each.stored, blocks={}) for each in problem.weights)
    layouts = (tma_layout(each, problem.depth, problem.columns, problem.batch, in_bytes) for each in stored)
    found = [each for each in layouts if each]
    is_alike = len({tuple(run.labels for run in each.dimensions) for each in found}) == 1
    return found if is_alike and len(found) == len(problem.weights) else []


def _print_maps(program: Program, problem: Problem, name: str, members: list[TmaLayout], line: int, tile: int) -> None:
    """Prints an operand's tensor maps, and its coordinates along the batch. A box is no larger than the matrix."""
    first, names = members[0], [f"{name}_map{number or ''}" for number in range(len(members))]
    span = min(first.dimensions[1].extent, tile)
    for own, member in zip(names, members, strict=True):
        program.tensor_map(own, member.tensor_map((line, span)))
    program.size(f"{name}_span", span)
    program.define(**{f"{name}_RANK": len(first.dimensions), f"{name.upper()}_MAPS": ", ".join(f"&{x}" for x in names)})
    print_places(program, name, first.coordinates(problem.extents), {"batch": problem.batch}, problem.extents)


def _print_instructions(program: Program, problem: Problem, tile_m: int) -> None:
    """Prints wgmma for each number of rows that a tile may take. Its operands must be listed one by one."""
    steps = (each for each in range(16, tile_m, 8) if tile_m % each == 0 and _MOST_WIDTHS * each >= tile_m)
    step, half = next(steps, tile_m) if problem.groups else tile_m, HALVES[problem.operator.a.dtype.name]
    program.define(ROW_STEP=step)
    program.add("template <int ROWS> INLINE void wgmma(f32* d, const u32* a, u64 b) {")
    for rows in range(step, tile_m + 1, step):
        count = rows // 2
        sums, weights = (", ".join(f"%{i}" for i in each) for each in (range(count), range(count, count + 4)))
        bound = ", ".join(f'"+f"(d[{i}])' for i in range(count))
        program.add(
            f"  if constexpr (ROWS == {rows})",
            f'    asm volatile("wgmma.mma_async.sync.aligned.m64n{rows}k16.f32.{half}.{half} "',
            f'      "{{{sums}}}, {{{weights}}}, %{count + 4}, 1, 1, 1, 0;"',
            f'      : {bound} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));',
        )
    program.add("}")
