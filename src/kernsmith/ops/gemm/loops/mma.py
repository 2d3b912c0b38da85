"""The tensor-core loop for sm_80 and later, `mma.cuh`."""

import numpy as np

from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.plan import Launch
from kernsmith.core.dtypes import Array
from kernsmith.ops.gemm.costs import Costs
from kernsmith.ops.gemm.loops.fma import resident_blocks
from kernsmith.ops.gemm.loops.loop import (
    LoopLimits,
    MainLoop,
    Storing,
    Tilings,
    Workload,
    feeds_tensor_cores,
    for_stack,
    is_k_major,
    load_penalty,
    print_result,
    print_scales,
    print_sides,
    result_view,
    slowest,
    spreading_bytes,
    start_program,
)
from kernsmith.ops.gemm.loops.scheduler import KERNELS
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.schedule import Schedule
from kernsmith.ops.gemm.semirings import PLUS_TIMES
from kernsmith.ops.generate.fields import Field, Labels, runs
from kernsmith.ops.generate.program import CodegenContext, generation
from kernsmith.ops.generate.views import widest_vector
from kernsmith.ops.trace.c_code import F64, Kind
from kernsmith.ops.trace.pairs import Complex

#: For each element type: the instruction, the first architecture that has it, and its products a cycle.
#: `MmaCosts.product` is what the 16-bit types lose to reading fragments. float64 loses nothing, so its rate is raised.
_INSTRUCTIONS = {
    "float16": ("m16n8k16.row.col.f32.f16.f16.f32", 80, 1300),
    "bfloat16": ("m16n8k16.row.col.f32.bf16.bf16.f32", 80, 1300),
    "float32": ("m16n8k8.row.col.f32.tf32.tf32.f32", 80, 650),
    "float64": ("m16n8k16.row.col.f32.f16.f16.f32", 80, 300),  # it has its own, and this is never called
    "int8": ("m16n8k32.row.col.s32.s8.s8.s32", 80, 2600),
    "float8_e4m3fn": ("m16n8k32.row.col.f32.e4m3.e4m3.f32", 89, 1300),
    "float8_e5m2": ("m16n8k32.row.col.f32.e5m2.e5m2.f32", 89, 1300),
}
_STEP_BYTES = 32  # of K, in one instruction
_SMALL_BYTES, _LARGE_TILE, _SHORT_DEPTH = 32 << 10, 4096, 64
_TILES, _PARTS = (16, 32, 64, 128, 256), (16, 32, 64, 128)


def _step_bytes(operator: Operator, schedule: Schedule, device: DeviceInfo) -> int:
    """Hopper has a float64 instruction of twice the depth, which moves the sums half as often.

    A tile needs two steps. Small parts wait for memory anyway; and a few warps with large ones make so many copies each
    that they have no registers for fragments of twice the size.
    """
    s = schedule
    if operator.a.pair:
        return 2 * _STEP_BYTES
    part, warps = s.part_m * s.part_n * operator.members, s.tile_m * s.tile_n // (s.part_m * s.part_n)
    suits = part == 1024 or (part > 1024 and warps >= 8)
    is_deep = operator.a.itemsize == 8 and generation(device) >= 90 and s.tile_k >= 16 and suits
    return _STEP_BYTES * (1 + is_deep)


def _has_even_depth(field: Field, problem: Problem) -> bool:
    """Whether every step along K is the same distance in memory."""
    found = [runs(source, problem.depth, problem.extents) for source in field.sources]
    return all(len(each) == 1 and each[0].block == 1 for each in found)


def _comes_in_vectors(field: Field, outer: Labels, problem: Problem) -> bool:
    """Whether cp.async brings it, 16 bytes at a time."""
    size, k_major = problem.operator.a.itemsize, is_k_major(field, problem)
    along = problem.depth if k_major else outer
    widths = (widest_vector(each.plain, (), along, problem.extents, 16) for each in field.members)
    return min(widths) * size == 16 and (k_major or size > 1)


def _suits_l1(field: Field, problem: Problem) -> bool:
    """Whether it is so small that L1 can hold it, where all blocks would otherwise queue for the same lines of L2."""
    lead = field.largest(problem.extents)
    return lead is not None and lead.size(problem.extents) * lead.kind.itemsize <= _SMALL_BYTES


def _gains_by_persisting(problem: Problem, schedule: Schedule) -> bool:
    """With a short K, a block mostly waits to load or to store, and few large ones fit beside it to fill that time."""
    is_large = schedule.tile_m * schedule.tile_n * problem.operator.members >= _LARGE_TILE
    return is_large and 0 < problem.size(problem.depth) <= _SHORT_DEPTH and not (problem.reduced or problem.stream)


def _is_complex128(operator: Operator) -> bool:
    return operator.semiring == PLUS_TIMES and operator.a == operator.b == operator.sum == Kind(F64, Complex)


class Mma(MainLoop):
    def operator_for(self, operator: Operator) -> Operator:
        """It takes complex128 as it is, and so need not pack it."""
        return operator if _is_complex128(operator) else super().operator_for(operator)

    def problem_for(self, problem: Problem) -> Problem:
        return problem if _is_complex128(problem.operator) else super().problem_for(problem)

    def limits(self, operator: Operator, device: DeviceInfo) -> LoopLimits | None:
        name, size, words = operator.a.dtype.name, operator.a.itemsize, operator.sum.itemsize // 4
        if not (operator.suits_tensor_cores or _is_complex128(operator)) or name not in _INSTRUCTIONS:
            return None
        if generation(device) < _INSTRUCTIONS[name][1] or operator.scale_depth * size % _STEP_BYTES:
            return None
        members, sums, lines = operator.members, words * operator.members, f"(TILE_M + TILE_N * {operator.members})"
        threads = "TILE_M // PART_M * (TILE_N // PART_N) * 32"
        depths = tuple(nbytes * operator.a.lanes // size for nbytes in (64, 128, 256))
        values = {"TILE_M": _TILES, "TILE_N": _TILES, "TILE_K": depths}
        values |= {"PART_M": _PARTS, "PART_N": _PARTS, "STAGES": (2, 3, 4, 5, 6)}
        rules = [
            "PART_M <= TILE_M and PART_N <= TILE_N",
            f"64 <= {threads} <= 512",
            f"PART_M * PART_N * {sums} <= 4096 and TILE_M * TILE_N * {sums} <= 32768",  # they stay in registers
            f"{lines} * TILE_K * {size} <= 256 * {threads}",
        ]
        atom = 32 * operator.a.lanes
        padding = f"(max(TILE_M, TILE_K) + max(TILE_N, TILE_K) * {members}) * {atom} * (SHARED == 'padded')"
        shared_bytes = f"max(STAGES * ({lines} * TILE_K * {size} + {padding}), {threads} * {64 * words})"
        return LoopLimits({**values, "SHARED": ("swizzled", "padded")}, threads, shared_bytes, rules)

    def presets(self, operator: Operator, device: DeviceInfo) -> list[Schedule]:
        size = operator.a.itemsize  # below, K is in bytes
        large = [(128, 256, 128, 64, 64, stages) for stages in (3, 4)]
        large += [(128, 128, 128, 64, 64, 3), (128, 128, 64, 64, 64, 4)]
        if size == 16:
            large = [(64, 64, 128, 32, 32, 4), (64, 64, 128, 16, 64, 4), (32, 64, 128, 16, 32, 4)]
        elif size == 8 or operator.float32 == "emulate":  # their sums take more registers
            large = [(128, 128, 128, 64, 32, 3), (128, 64, 128, 64, 32, 3), (128, 64, 128, 32, 32, 3)]
        small = [(64, 64, 128, 32, 32, 4), (32, 32, 256, 16, 16, 4), (32, 32, 128, 16, 16, 3)]
        # Each of these is also taken the other way round. A deep product needs many bytes on their way, and a tall one
        # many blocks on each multiprocessor.
        narrow = [(64, 16, 256, 16, 16, 4), (64, 32, 256, 16, 16, 4)]
        narrow += [(64, 16, 128, 16, 16, 3), (64, 32, 128, 16, 32, 3)]
        if size < 16:
            small += [(64, 64, 256, 16, 32, 4), (64, 64, 128, 32, 32, 3), (32, 32, 64, 16, 16, 2)]
        if size < 8:
            narrow += [(128, n, k, 32, n, 2) for n in (16, 32) for k in (64, 128)]
        small += narrow + [(n, m, k, columns, rows, stages) for m, n, k, rows, columns, stages in narrow]
        found = [
            Schedule("mma", m, n, k // size, rows, columns, stages) for m, n, k, rows, columns, stages in large + small
        ]
        return for_stack(found[: len(large)], operator.members) + found[len(large) :]

    def step_cycles(self, operator: Operator, t: Tilings, load: Workload, costs: Costs) -> Array:
        c, nbytes = costs.mma, t.k * operator.a.itemsize
        products = c.product * t.m * t.n * t.k * operator.a.lanes**2 / _INSTRUCTIONS[operator.a.dtype.name][2]
        reads = t.m * t.n * nbytes * (1 / t.part_m + 1 / t.part_n) / 128
        lines = np.minimum(t.m, load.sizes[0]) + np.minimum(t.n, load.sizes[1])
        fetches, penalty = lines * nbytes / c.l2_bytes_a_cycle, c.scraps * load_penalty(load.sides)
        latency = c.latency / (t.stages - 1) / load.together
        return slowest(products, reads, fetches, latency, sharpness=3) * (1 + penalty)

    def tile_cycles(self, t: Tilings, storing: Storing, costs: Costs) -> Array:
        """Blocks that share a multiprocessor wait for their first tiles at the same time."""
        waiting = np.ceil(storing.turns / t.per_sm) * (costs.mma.tile + costs.mma.latency)
        return np.asarray(waiting + storing.turns * costs.mma.store * t.m * t.n * storing.stored)

    def blocks_per_sm(self, operator: Operator, schedule: Schedule, device: DeviceInfo) -> int:
        """Registers hold the sums, the fragments of two steps, an offset for each copy, and some addresses."""
        s, (threads, shared_bytes) = schedule, self.resources(operator, schedule, device)
        width = s.part_n * operator.members
        sums = s.part_m * width * operator.sum.itemsize // 128
        fragments = (s.part_m + width) * _step_bytes(operator, s, device) // 64
        copies = (s.tile_m + s.tile_n * operator.members) * s.tile_k * operator.a.itemsize // (16 * threads)
        return resident_blocks(sums + fragments + copies + 32, threads, shared_bytes, device)

    def owners(self, schedule: Schedule) -> tuple[int, int]:
        return schedule.tile_m // schedule.part_m, schedule.tile_n // schedule.part_n

    def can_run(self, problem: Problem) -> bool:
        return feeds_tensor_cores(problem)

    def launch(self, problem: Problem, schedule: Schedule, context: CodegenContext) -> Launch:
        operator, scheduler = problem.operator, self.scheduler(problem, schedule, context.device)
        program = start_program(scheduler, schedule, context)
        program.define(INSTRUCTION=f'"{_INSTRUCTIONS[operator.a.dtype.name][0]}"', d_ALONG_ROWS=False)
        program.define(
            PROMOTES=operator.float32 == "emulate", STEP_BYTES=_step_bytes(operator, schedule, context.device)
        )
        program.define(
            a_EVEN_DEPTH=_has_even_depth(problem.a, problem), b_EVEN_DEPTH=_has_even_depth(problem.b, problem)
        )
        print_sides(program, problem, schedule, (operator.a, operator.b))
        if problem.scales:
            print_scales(program, problem, schedule.tile_k, schedule.part_n)
        print_result(program, problem, result_view(problem, False, 8))
        # Anything else takes more registers, and it is better to lose a block than to spill them.
        sides = ((problem.a, problem.rows), (problem.b, problem.columns))
        is_plain = not (problem.scales or problem.groups) and all(_comes_in_vectors(*each, problem) for each in sides)
        resident = self.blocks_per_sm(operator, schedule, context.device)
        per_sm = resident if is_plain else 1
        threads, shared_bytes = self.resources(operator, schedule, context.device)
        # A persistent block's patches begin at its last stage.
        with_patches = shared_bytes - shared_bytes // schedule.stages + threads * 16 * operator.sum.itemsize
        can_persist = is_plain and with_patches <= context.device.max_shared_bytes and scheduler.units < 2**31
        persists = can_persist and _gains_by_persisting(problem, schedule)
        blocks = min(scheduler.units, per_sm * context.device.compute_units) if persists else scheduler.units
        program.define(
            PERSISTS=persists, a_CACHED=_suits_l1(problem.a, problem), b_CACHED=_suits_l1(problem.b, problem)
        )
        program.sizes(units=scheduler.units, blocks=blocks)
        shared_bytes = max(shared_bytes, persists * with_patches, spreading_bytes(blocks, resident, context.device))
        return program.launch(KERNELS / "mma.cuh", blocks, threads, shared_bytes, per_sm)
