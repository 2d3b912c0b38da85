"""The register-tiled loop, `fma.cl`: any semiring and type, on any device."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.plan import Launch
from kernsmith.core.dtypes import Array
from kernsmith.ops.gemm.costs import Costs
from kernsmith.ops.gemm.expansion import can_use
from kernsmith.ops.gemm.loops.loop import (
    RESERVED_BYTES,
    LoopLimits,
    MainLoop,
    Storing,
    Tilings,
    Workload,
    for_stack,
    load_penalty,
    print_result,
    print_sides,
    result_view,
    slowest,
    spreading_bytes,
    start_program,
)
from kernsmith.ops.gemm.loops.scheduler import KERNELS
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.schedule import STREAM_K, Schedule
from kernsmith.ops.gemm.semirings import PLUS_TIMES
from kernsmith.ops.generate.program import CodegenContext, Program
from kernsmith.ops.generate.views import widest_vector
from kernsmith.ops.trace.c_code import BOOL, F32, I32, CodeBuilder, Kind, working
from kernsmith.ops.trace.pairs import Complex

REGISTERS = 65536  # of a multiprocessor
_TILES, _PARTS = (4, 8, 16, 32, 64, 128, 256), (1, 2, 4, 8, 16)


def held(kind: Kind) -> Kind:
    """The type of an element in shared memory. It is that of registers, so that nothing is converted twice."""
    return replace(kind, dtype=I32 if kind.dtype == BOOL else working(kind.dtype))


def words_of(operator: Operator) -> int:
    """The registers that one element of the result takes."""
    return held(operator.sum).itemsize // 4 * operator.members


def resident_blocks(registers: int, threads: int, shared_bytes: int, device: DeviceInfo) -> int:
    """How many blocks fit a multiprocessor, whose four schedulers each get two to four warps of so many registers."""
    warps = 4 * min(max(REGISTERS // (4 * 32 * registers), 2), 4)
    by_memory = (device.max_shared_bytes + RESERVED_BYTES) // (shared_bytes + RESERVED_BYTES)
    return max(min(warps * 32 // threads, by_memory), 1)


def cycles_per_product(operator: Operator) -> float:
    """What one term of a sum costs a multiprocessor."""
    return operator.a.lanes * operator.b.lanes * held(operator.sum).dtype.itemsize / 4 / 128


def print_accumulate(program: Program, operator: Operator) -> None:
    _print_update(program, operator, "accumulate", operator.accumulate)


def _print_sweeps(program: Program, operator: Operator, schedule: Schedule) -> None:
    """Complex sums are swept twice, with B's real parts and then with the rest, so that a sweep reuses a factor."""

    def by_real(total: Any, a: Any, b: Any) -> Any:
        return operator.accumulate(total, a, b.real)

    def by_imaginary(total: Any, a: Any, b: Any) -> Any:
        return operator.accumulate(total, Complex(-a.imag, a.real), b.imag)

    has_two = operator.semiring == PLUS_TIMES and held(operator.a) == held(operator.b) == Kind(F32, Complex)
    is_planar = has_two and schedule.part_m > 1 and program.device.backend == "cuda"
    program.define(SWEEPS=1 + has_two, a_PLANAR=is_planar, b_PLANAR=False)
    _print_update(program, operator, "accumulate", by_real if has_two else operator.accumulate)
    _print_update(program, operator, "accumulate_rest", by_imaginary if has_two else lambda total, a, b: total)


def _print_update(program: Program, operator: Operator, name: str, update: Callable[[Any, Any, Any], Any]) -> None:
    code = CodeBuilder(operator.real)
    factors = [
        code.load(name, replace(kind, dtype=working(kind.dtype)))
        for name, kind in (("a", operator.a), ("b", operator.b))
    ]
    updated = update(code.load("sum", operator.sum), *factors)
    program.formula(f"Sum {name}(Sum sum, a_Element a, b_Element b)", code, updated, operator.sum)


class Fma(MainLoop):
    has_tensor_cores, needs_full_waves = False, True

    def limits(self, operator: Operator, device: DeviceInfo) -> LoopLimits:
        size = max(held(kind).itemsize for kind in (operator.a, operator.b))
        words, is_cuda = words_of(operator), device.backend == "cuda"
        waiting_bytes = 192 if device.kind == "gpu" else 1024  # of the next tile, in registers
        lines = f"(TILE_M + TILE_N * {operator.members})"
        threads = "TILE_M // PART_M * (TILE_N // PART_N)"
        values = {"TILE_M": _TILES, "TILE_N": _TILES, "TILE_K": (4, 8, 16, 32), "PART_M": _PARTS, "PART_N": _PARTS}
        rules = [
            "PART_M <= TILE_M and PART_N <= TILE_N",
            f"{32 if device.kind == 'gpu' else 1} <= {threads} <= {min(512, device.max_threads)}",
            f"PART_M * PART_N * {words} <= 128 and TILE_M * TILE_N * {words} <= {REGISTERS // 2}",
            f"{lines} * TILE_K * {size} <= {waiting_bytes} * ({threads})",
            # Stream-K takes warps, whose threads hand their sums on 16 bytes at a time.
            f"SPLIT_K != {STREAM_K}" + f" or PART_M * PART_N * {operator.sum.itemsize} >= 16" * is_cuda,
        ]
        shared_bytes = f"STAGES * TILE_K * ({lines} * {size} + {16 + 16 * operator.members})"
        return LoopLimits(values | {"STAGES": (1, 2), "SHARED": ("swizzled", "padded")}, threads, shared_bytes, rules)

    def presets(self, operator: Operator, device: DeviceInfo) -> list[Schedule]:
        if device.kind != "gpu":  # a block of one thread needs no barrier, which a CPU pays dearly for
            return [Schedule("fma", 4, n, 4, 4, n, 1) for n in (8 if words_of(operator) == 1 else 4, 4, 2)]
        small = [(32, 32, 16, 4, 2), (8, 64, 16, 2, 2), (64, 8, 16, 2, 2)]
        shapes = {
            1: [
                (128, 128, 8, 8, 16),
                (128, 128, 8, 8, 8),
                (128, 64, 16, 8, 8),
                (64, 128, 16, 8, 8),
                (64, 64, 16, 4, 8),
            ],
            2: [(128, 128, 8, 8, 8), (128, 64, 8, 8, 8), (64, 128, 8, 8, 8), (64, 64, 8, 4, 4)],
        }.get(words_of(operator) // operator.members, [(64, 64, 8, 4, 4)])
        if held(operator.sum) == Kind(F32, Complex):  # with more than 4 steps, its loop outgrows the instruction cache
            shapes = [(64, 64, 4, 8, 8), (64, 64, 8, 4, 8), (64, 64, 8, 4, 4), (64, 32, 8, 4, 4), (32, 64, 8, 4, 4)]
        if words_of(operator) == 1:  # for tall products, wide ones, batches and deep ones
            shapes += [
                (256, 16, 8, 8, 4),
                (128, 32, 8, 4, 8),
                (128, 64, 8, 8, 8),
                (16, 256, 8, 4, 8),
                (32, 128, 8, 8, 4),
            ]
            shapes += [
                (32, 32, 8, 4, 8),
                (32, 32, 32, 4, 4),
                (64, 32, 32, 4, 4),
                (32, 64, 32, 4, 4),
            ]
        found = [Schedule("fma", *shape, 2, "padded") for shape in shapes]  # whose offsets are all constants
        found += [Schedule("fma", *shape, 2) for shape in small]
        return [*for_stack(found, operator.members), Schedule("fma", 8, 8, 4, 1, 1, 1)]

    def step_cycles(self, operator: Operator, t: Tilings, load: Workload, costs: Costs) -> Array:
        c = costs.fma
        overhead = c.read * (1 / t.part_m + 1 / t.part_n) + c.fetch * (1 / t.m + 1 / t.n)
        cycles = (
            t.m
            * t.n
            * t.k
            * (cycles_per_product(operator) + overhead / 128)
            * (1 + c.scraps * load_penalty(load.sides))
        )
        warps = load.together * t.m * t.n / (t.part_m * t.part_n) / 32  # fewer than two a scheduler cannot keep it busy
        return slowest(cycles * np.maximum((8 / warps) ** 0.3, 1), c.latency / load.together, sharpness=4)

    def tile_cycles(self, t: Tilings, storing: Storing, costs: Costs) -> Array:
        """Blocks that share a multiprocessor wait for their first tiles at the same time."""
        waiting = np.ceil(storing.turns / t.per_sm) * costs.fma.tile
        return np.asarray(waiting + storing.turns * costs.fma.store * t.m * t.n * storing.stored)

    def blocks_per_sm(self, operator: Operator, schedule: Schedule, device: DeviceInfo) -> int:
        """Registers hold the sums, the factors of two steps, a share of the next tile, and some addresses."""
        s, (threads, shared_bytes) = schedule, self.resources(operator, schedule, device)
        a, b = held(operator.a).itemsize // 4, held(operator.b).itemsize // 4 * operator.members
        factors, fetched = 2 * (s.part_m * a + s.part_n * b), (s.tile_m * a + s.tile_n * b) * s.tile_k // threads
        registers = s.part_m * s.part_n * words_of(operator) + factors + fetched + 24
        return resident_blocks(registers, threads, shared_bytes, device)

    def owners(self, schedule: Schedule) -> tuple[int, int]:
        return schedule.tile_m // schedule.part_m, schedule.tile_n // schedule.part_n

    def launch(self, problem: Problem, schedule: Schedule, context: CodegenContext) -> Launch:
        scheduler = self.scheduler(problem := problem.with_scales_applied(), schedule, context.device)
        operator, program = problem.operator, start_program(scheduler, schedule, context)
        a, b, total = held(operator.a), held(operator.b), operator.sum
        print_sides(program, problem, schedule, (a, b))
        run = min(max(16 // b.itemsize, 1), schedule.part_n)
        print_result(program, problem, view := result_view(problem, False, run))
        program.define(HAS_GIVEN_SUMS=bool(problem.given_sums))
        if given := problem.given_sums:
            vector = widest_vector(given.members[0].plain, given.sources, problem.columns, problem.extents, run)
            replace(view, name="s", field=given, vector=vector).print_reader(program, total)
            code = CodeBuilder(operator.real)
            program.formula("i32 can_use(Sum sum)", code, can_use(code.load("sum", total)), Kind(I32))
        program.define(SUMS_FLOAT32=total.dtype == F32)
        _print_sweeps(program, operator, schedule)

        per_sm = self.blocks_per_sm(operator, schedule, context.device)
        threads, shared_bytes = self.resources(operator, schedule, context.device)
        shared_bytes = max(shared_bytes, spreading_bytes(scheduler.units, per_sm, context.device))
        return program.launch(KERNELS / "fma.cl", scheduler.units, threads, shared_bytes, per_sm)
