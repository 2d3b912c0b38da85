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
    start_program,
)
from kernsmith.ops.gemm.loops.scheduler import KERNELS
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.schedule import Schedule
from kernsmith.ops.generate.fields import Field, Labels, runs
from kernsmith.ops.generate.program import CodegenContext, generation
from kernsmith.ops.generate.views import widest_vector

#: For each element type: the instruction, the first architecture that has it, and its products a cycle.
_INSTRUCTIONS = {
    "float16": ("m16n8k16.row.col.f32.f16.f16.f32", 80, 1300),
    "bfloat16": ("m16n8k16.row.col.f32.bf16.bf16.f32", 80, 1300),
    "float32": ("m16n8k8.row.col.f32.tf32.tf32.f32", 80, 650),
    "float64": ("m16n8k16.row.col.f32.f16.f16.f32", 80, 128),  # it has its own, and this is never called
    "int8": ("m16n8k32.row.col.s32.s8.s8.s32", 80, 2600),
    "float8_e4m3fn": ("m16n8k32.row.col.f32.e4m3.e4m3.f32", 89, 1300),
    "float8_e5m2": ("m16n8k32.row.col.f32.e5m2.e5m2.f32", 89, 1300),
}
_STEP_BYTES = 32  # of K, in one instruction
_TILES, _PARTS = (16, 32, 64, 128, 256), (16, 32, 64, 128)


def _step_bytes(operator: Operator, schedule: Schedule, device: DeviceInfo) -> int:
    """Hopper has a float64 instruction of twice the depth, which moves the sums half as often.

    A tile needs two steps. Small parts wait for memory anyway; and a few warps with large ones make so many copies each
    that they have no registers for fragments of twice the size.
    """
    s = schedule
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


class Mma(MainLoop):
    def limits(self, operator: Operator, device: DeviceInfo) -> LoopLimits | None:
        name, size, words = operator.a.dtype.name, operator.a.itemsize, operator.sum.itemsize // 4
        if not operator.suits_tensor_cores or name not in _INSTRUCTIONS:
            return None
        if generation(device) < _INSTRUCTIONS[name][1] or operator.scale_depth * size % _STEP_BYTES:
            return None
        members, sums, lines = operator.members, words * operator.members, f"(TILE_M + TILE_N * {operator.members})"
        threads = "TILE_M // PART_M * (TILE_N // PART_N) * 32"
        values = {"TILE_M": _TILES, "TILE_N": _TILES, "TILE_K": (64 // size, 128 // size, 256 // size)}
        values |= {"PART_M": _PARTS, "PART_N": _PARTS, "STAGES": (2, 3, 4, 5, 6)}
        rules = [
            "PART_M <= TILE_M and PART_N <= TILE_N",
            f"64 <= {threads} <= 512",
            f"PART_M * PART_N * {sums} <= 4096 and TILE_M * TILE_N * {sums} <= 32768",  # they stay in registers
            f"{lines} * TILE_K * {size} <= 256 * {threads}",
        ]
        padding = f"(max(TILE_M, TILE_K) + max(TILE_N, TILE_K) * {members}) * 32 * (SHARED == 'padded')"
        shared_bytes = f"max(STAGES * ({lines} * TILE_K * {size} + {padding}), {threads} * {64 * words})"
        return LoopLimits({**values, "SHARED": ("swizzled", "padded")}, threads, shared_bytes, rules)

    def presets(self, operator: Operator, device: DeviceInfo) -> list[Schedule]:
        size = operator.a.itemsize  # below, K is in bytes
        large = [(128, 256, 128, 64, 64, 3), (128, 128, 128, 64, 64, 3), (128, 128, 64, 64, 64, 4)]
        if size == 8 or operator.float32 == "emulate":  # their sums take more registers
            large = [(128, 128, 128, 64, 32, 3), (128, 64, 128, 64, 32, 3)]
        small = [(64, 64, 128, 32, 32, 4), (32, 32, 256, 16, 16, 4), (16, 64, 256, 16, 16, 4), (64, 16, 256, 16, 16, 4)]
        small += [(32, 32, 128, 16, 16, 3)] * (operator.members > 2 or size == 8)  # which any device has room for
        if size == 8:  # several blocks to a multiprocessor, so that a short K or a last wave leaves it less idle
            large += [(64, 64, 128, 32, 32, 3)]
            small += [
                (64, 32, 128, 16, 32, 3),
                (32, 64, 128, 32, 16, 3),
                (64, 16, 128, 16, 16, 3),
                (16, 64, 128, 16, 16, 3),
            ]
        found = [
            Schedule("mma", m, n, k // size, rows, columns, stages) for m, n, k, rows, columns, stages in large + small
        ]
        return for_stack(found[: len(large)], operator.members) + found[len(large) :]

    def step_cycles(self, operator: Operator, t: Tilings, load: Workload, costs: Costs) -> Array:
        c, nbytes = costs.mma, t.k * operator.a.itemsize
        products = c.product * t.m * t.n * t.k / _INSTRUCTIONS[operator.a.dtype.name][2]
        reads = t.m * t.n * nbytes * (1 / t.part_m + 1 / t.part_n) / 128
        fetches, penalty = (t.m + t.n) * nbytes / c.l2_bytes_a_cycle, c.scraps * load_penalty(load.sides)
        return slowest(products, reads, fetches, c.latency / t.stages / load.together, sharpness=3) * (1 + penalty)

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
        per_sm = self.blocks_per_sm(operator, schedule, context.device) if is_plain else 1
        resources = self.resources(operator, schedule, context.device)
        return program.launch(KERNELS / "mma.cuh", scheduler.units, *resources, per_sm)
