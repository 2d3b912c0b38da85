"""The tensor-core loop that unpacks quantised weights in registers, `unpack.cuh`, for sm_80 and later."""

import math
from dataclasses import replace

import numpy as np

from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.plan import Launch
from kernsmith.core.dtypes import Array
from kernsmith.ops.gemm.costs import Costs
from kernsmith.ops.gemm.loops.fma import REGISTERS
from kernsmith.ops.gemm.loops.loop import (
    RESERVED_BYTES,
    LoopLimits,
    MainLoop,
    Storing,
    Tilings,
    Workload,
    parsed,
    print_depth,
    print_result,
    result_view,
    slowest,
    start_program,
)
from kernsmith.ops.gemm.loops.scheduler import KERNELS
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.schedule import STREAM_K, Schedule
from kernsmith.ops.generate.fields import Field, Labels, Tensor, constant, stacked
from kernsmith.ops.generate.program import CodegenContext, Program, generation
from kernsmith.ops.generate.views import View, widest_vector
from kernsmith.ops.trace.c_code import F32, Kind

HALVES = {"float16": "f16", "bfloat16": "bf16"}
_LANE_K, _STEP_K = 32, 128  # how much of a tile's depth a lane takes, and a warp
_CHUNK_BYTES = 16
_PREFETCH_BYTES = 1 << 16  # of a block's weights
_NEIGHBOURS = 4  # the columns that a thread stores
_THREADS = f"TILE_M // PART_M * (TILE_N // PART_N) * (TILE_K // {_STEP_K}) * 32"
_TABLE_ENTRIES = f"min(16 * {_THREADS}, 4096)"
_PRODUCTS_A_CYCLE = 1300
_UNPACKING = {4: 2.3, 8: 3.6}  # a lane's instructions for each weight, with its loads

#: TILE_M, TILE_N, TILE_K, PART_M, PART_N and STAGES, for one matrix of 4-bit weights.
_PRESETS = (
    *((m, 64, 512, m, 32, 4) for m in (8, 16, 32)),
    *((m, 128, 256, m, 32, 5) for m in (8, 16, 32, 64)),
    *((m, 32, 512, m, 16, 4) for m in (8, 16)),
    *((m, 128, 128, m, 32, 3) for m in (16, 32, 64)),
    (32, 256, 128, 32, 32, 4),
    (64, 256, 128, 64, 64, 3),
    (128, 256, 128, 64, 64, 3),
    (16, 64, 128, 16, 16, 4),
)


class Unpack(MainLoop):
    has_stream_k = False

    def limits(self, operator: Operator, device: DeviceInfo) -> LoopLimits | None:
        if not operator.weight_bits or operator.a.dtype.name not in HALVES or generation(device) < 80:
            return None
        members, lines = operator.members, f"TILE_N * {operator.members}"
        values = {"TILE_M": (8, 16, 32, 64, 128), "TILE_N": (16, 32, 64, 128, 256), "TILE_K": (128, 256, 512, 1024)}
        values |= {"PART_M": (8, 16, 32, 64), "PART_N": (16, 32, 64), "STAGES": (2, 3, 4, 5, 6, 8)}
        rules = [
            "PART_M <= TILE_M and PART_N <= TILE_N",
            f"SPLIT_K != {STREAM_K} and PACK in ('none', 'a')",
            f"64 <= {_THREADS} <= 512",
            f"PART_N * {members} <= 64 and PART_M * PART_N * {members} * {_THREADS} <= {2**20}",  # all in registers
            f"TILE_K // {_LANE_K} * {lines} <= {_TABLE_ENTRIES}",
        ]
        tiles = f"STAGES * TILE_K * (TILE_M * 2 + {lines} * {operator.weight_bits} // 8) + 8 * {_TABLE_ENTRIES}"
        return LoopLimits(values, _THREADS, f"max({tiles}, TILE_K // {_STEP_K} * TILE_M * ({lines} + 4) * 4)", rules)

    def presets(self, operator: Operator, device: DeviceInfo) -> list[Schedule]:
        """A stack's members share out the columns, and each preset has as many of its stages as there is room for."""
        limits, share, found = self.limits(operator, device), 1 << (operator.members - 1).bit_length(), []
        assert limits
        for m, n, k, part_m, part_n, most in _PRESETS:
            widths = max(n // share, 16), max(part_n // share, 16)
            deepest = (Schedule("unpack", m, widths[0], k, part_m, widths[1], each) for each in range(most, 1, -1))
            found += [s for s in deepest if parsed(limits.shared_bytes)(s.config) <= device.max_shared_bytes][:1]
        return found

    def step_cycles(self, operator: Operator, t: Tilings, load: Workload, costs: Costs) -> Array:
        c, weight_bytes, weights = costs.unpack, operator.weight_bits / 8, t.n * t.k * (t.m / t.part_m)
        products = c.product * t.m * t.n * t.k / _PRODUCTS_A_CYCLE
        issued = weights * (_UNPACKING[operator.weight_bits] + t.part_m / 64) / 128
        reads = weights * (weight_bytes + 2 * t.part_m / t.part_n) / 128
        fetches = (2 * np.minimum(t.m, load.sizes[0]) + weight_bytes * t.n) * t.k / c.l2_bytes_a_cycle
        waiting = c.latency / (t.stages - 1) / load.together
        warps = weights / (t.part_n * _STEP_K) * load.together  # few of them hide little of each other's stalls
        return np.asarray(slowest(products, issued, reads, fetches, waiting, sharpness=3) * (1 + 1 / warps))

    def tile_cycles(self, t: Tilings, storing: Storing, costs: Costs) -> Array:
        """Blocks that share a multiprocessor wait for their first tiles at the same time."""
        c = costs.unpack
        starts = np.ceil(storing.turns / t.per_sm) * (c.tile + c.latency)
        return np.asarray(starts + storing.turns * c.store * t.m * t.n * storing.stored)

    def blocks_per_sm(self, operator: Operator, schedule: Schedule, device: DeviceInfo) -> int:
        threads, shared_bytes = self.resources(operator, schedule, device)
        columns = schedule.part_n * operator.members
        registers = min(64 + schedule.part_m * columns // 32 + columns + schedule.part_m // 2, 256)
        room = (device.max_shared_bytes + RESERVED_BYTES) // (shared_bytes + RESERVED_BYTES)
        return max(min(room, REGISTERS // (threads * registers)), 1)

    def owners(self, schedule: Schedule) -> tuple[int, int]:
        across = schedule.tile_n // _NEIGHBOURS
        return min(parsed(_THREADS)(schedule.config) // across, schedule.tile_m), across

    def can_run(self, problem: Problem) -> bool:
        """The weights must lie along K in aligned chunks, and a lane's share of them must have one scale."""
        if not problem.weights or len(problem.depth) != 1 or not problem.size(problem.depth):
            return False
        if problem.lies_along_rows or problem.ragged == problem.depth or _group_depth(problem) % _LANE_K:
            return False
        return all(_is_in_chunks(each.stored, problem) for each in problem.weights)

    def can_transpose(self, operator: Operator) -> bool:
        return False

    def can_read(self, problem: Problem) -> bool:
        a = problem.a.plain
        return bool(problem.weights and a and a.kind == problem.operator.a and _is_in_chunks(a, problem))

    def launch(self, problem: Problem, schedule: Schedule, context: CodegenContext) -> Launch:
        operator, scheduler = problem.operator, self.scheduler(problem, schedule, context.device)
        program, (a_lanes, b_lanes) = start_program(scheduler, schedule, context), self.owners(schedule)
        program.define(TILE_M=schedule.tile_m, TILE_N=schedule.tile_n, PART_M=schedule.part_m, PART_N=schedule.part_n)
        program.define(a_LANES=a_lanes, a_PART=schedule.tile_m // a_lanes, b_LANES=b_lanes, b_PART=_NEIGHBOURS)
        program.define(TABLE_ENTRIES=parsed(_TABLE_ENTRIES)(schedule.config))
        step_bytes = schedule.tile_n * operator.members * _STEP_K * operator.weight_bits // 8
        program.sizes(prefetch_depth=_PREFETCH_BYTES // step_bytes * _STEP_K)
        print_depth(program, problem.extents, problem.size(problem.depth), schedule.tile_k)
        _print_operands(program, problem)
        print_factors(program, problem, schedule.tile_k)
        print_result(program, problem, result_view(problem, False, _NEIGHBOURS))
        threads, shared_bytes = self.resources(operator, schedule, context.device)
        per_sm = self.blocks_per_sm(operator, schedule, context.device)
        return program.launch(KERNELS / "unpack.cuh", scheduler.units, threads, shared_bytes, per_sm)


def print_factors(program: Program, problem: Problem, depth: int) -> None:
    """Prints what `weights.cuh` needs, for stretches of K that start at multiples of `depth`.

    The reader `factors` gives each member's scale, and then each one's zero point.
    """
    weights, half = problem.weights, HALVES[problem.operator.a.dtype.name]
    stored = weights[0].stored.kind.dtype
    program.define(HALF=f'"{half}"', IS_BFLOAT=half == "bf16", WEIGHT_BITS=problem.operator.weight_bits)
    program.define(WEIGHTS_SIGNED=stored == np.int8, WEIGHTS_FLOAT=stored.name.startswith("float"))
    program.define(HAS_ZEROS=any(each.zeros for each in weights), GROUP_K=math.gcd(_group_depth(problem), depth))
    factors = stacked([*(each.scales for each in weights), *(each.zeros or constant(0) for each in weights)])
    _print_reader(program, problem, "factors", factors, problem.columns, Kind(F32))


def _print_operands(program: Program, problem: Problem) -> None:
    """Prints the readers of A, and of B's bytes."""
    in_bytes = stacked([Field((replace(each.stored, blocks={}),)) for each in problem.weights])
    _print_reader(program, problem, "a", problem.a, problem.rows, problem.operator.a)
    _print_reader(program, problem, "b", in_bytes, problem.columns, problem.weights[0].stored.kind)


def _print_reader(program: Program, problem: Problem, name: str, field: Field, outer: Labels, element: Kind) -> None:
    groups = {"batch": problem.batch, "outer": outer, "depth": problem.depth}
    View(name, field, groups, "depth", 1, problem.extents, problem.operator.real).print_reader(program, element)


def _group_depth(problem: Problem) -> int:
    """How many neighbours along K share their scale and zero point, up to the very end."""
    fields, (label,) = (x for each in problem.weights for x in (each.scales, each.zeros) if x), problem.depth
    tensors = (x for each in fields for x in each.sources if isinstance(x, Tensor) and label in x.strides)
    return math.gcd(problem.extents[label], *(each.blocks.get(label, 1) for each in tensors))


def _is_in_chunks(tensor: Tensor, problem: Problem) -> bool:
    count = _CHUNK_BYTES // tensor.kind.itemsize * tensor.blocks.get(problem.depth[0], 1)
    return widest_vector(tensor, (), problem.depth, problem.extents, count) == count
