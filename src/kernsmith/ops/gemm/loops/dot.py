"""The loop for products that memory bounds, `dot.cl`: any semiring and type, on any device, with no shared tiles."""

import numpy as np

from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.plan import Launch
from kernsmith.core.dtypes import Array
from kernsmith.core.expression import ceil_div
from kernsmith.errors import LaunchError
from kernsmith.ops.gemm.costs import Costs
from kernsmith.ops.gemm.loops.fma import REGISTERS, cycles_per_product, held, print_accumulate, words_of
from kernsmith.ops.gemm.loops.loop import (
    LoopLimits,
    MainLoop,
    Storing,
    Tilings,
    Workload,
    print_result,
    print_sides,
    result_view,
    slowest,
    start_program,
)
from kernsmith.ops.gemm.loops.scheduler import KERNELS
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.schedule import STREAM_K, Schedule
from kernsmith.ops.generate.program import CodegenContext

_THIN = 32  # rows or columns
_POWERS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_LEAST_RESIDENT, _MOST_RESIDENT = 512, 1024  # the threads on a multiprocessor, at 128 registers each or at 64
_WAITING = 24  # the most runs that a thread holds in registers
#: The bytes from which lines count as far apart, what a piece of one costs beyond its own, and how many come a cycle.
_LONG_LINE, _PIECE_BYTES, _BYTES_A_CYCLE = 16 << 10, 200, 100


def _run(operator: Operator) -> int:
    """How many neighbours along K a thread takes at once."""
    return max(16 // max(operator.a.itemsize, operator.b.itemsize), 1)


def _resident(operator: Operator, schedule: Schedule) -> int:
    """How many threads fit a multiprocessor. Registers hold the runs on their way, the sums, and some addresses."""
    runs = max(schedule.stages, 2) * (schedule.part_m + schedule.part_n * operator.members)
    registers = 4 * runs + schedule.part_m * schedule.part_n * words_of(operator) + 28
    return min(max(REGISTERS // registers // 256 * 256, _LEAST_RESIDENT), _MOST_RESIDENT)


def _streaming_cycles(t: Tilings, load: Workload, itemsize: int) -> Array:
    """What a step waits for elements that no other team has brought. Memory is slow with short pieces of long lines."""
    tiles, nbytes = (t.m, t.n), np.zeros(1)
    for own, side in enumerate(load.sides):
        if side.together_bytes > _LONG_LINE:
            lines, share = np.minimum(tiles[own], load.sizes[own]), np.minimum(tiles[1 - own] / load.sizes[1 - own], 1)
            nbytes = nbytes + share * lines * t.k * (itemsize + _PIECE_BYTES / (t.k if side.k_major else lines))
    return nbytes / _BYTES_A_CYCLE


class Dot(MainLoop):
    has_tensor_cores = has_stream_k = False

    def limits(self, operator: Operator, device: DeviceInfo) -> LoopLimits:
        run, sum_bytes = _run(operator), 4 * words_of(operator)
        team = f"TILE_M // PART_M * (TILE_N // PART_N) * (TILE_K // {run})"
        threads = f"max({team}, {min(128 if device.kind == 'gpu' else 4, device.max_threads)})"
        values = {"TILE_M": _POWERS, "TILE_N": _POWERS, "TILE_K": tuple(run * lanes for lanes in _POWERS)}
        values |= {"PART_M": _POWERS[:4], "PART_N": _POWERS[:4], "STAGES": (1, 2, 4)}
        rules = [
            "PART_M <= TILE_M and PART_N <= TILE_N",
            f"SPLIT_K != {STREAM_K}",
            f"{team} <= {min(256, device.max_threads)}",
            f"PART_M * PART_N * {sum_bytes} <= 128",
            f"STAGES * (PART_M + PART_N * {operator.members}) <= {_WAITING}",
        ]
        shared_bytes = f"({threads} * PART_M * PART_N if TILE_K > {run} else 1) * {sum_bytes}"
        return LoopLimits(values, threads, shared_bytes, rules)

    def presets(self, operator: Operator, device: DeviceInfo) -> list[Schedule]:
        run = _run(operator)
        wide = min(run, 8)  # below, K is in lanes
        shapes = [(m, n, lanes, m, 2) for m in (1, 2, 4) for n, lanes in ((8, 32), (16, 8))]  # for B along K
        shapes += [(m, n * wide, 256 // n, m, wide) for m in (1, 2, 4) for n in (8, 32)]  # and along N
        shapes += [(1, 4, 64, 1, 2)]
        shapes += [(8, 8 * wide, 16, 4, wide), (8, 16, 16, 4, 4), (4, 16, 4, 4, 4)]
        shapes += [(n, m, lanes, part_n, part_m) for m, n, lanes, part_m, part_n in shapes if m > 1]  # for a tall A
        shapes += [(n, n, 256 // (n // part) ** 2, part, part) for n, part in ((1, 1), (4, 2), (4, 4), (8, 4), (16, 4))]
        shapes += [(n, n, 1, min(n, 4), min(n, 4)) for n in (1, 2, 4, 8, 16, 32)]  # for batches
        shapes += [(1, 1, 32, 1, 1), (4, 4, 1, 1, 4), (8, 8, 1, 1, 4)]
        if device.kind != "gpu":
            shapes = [(1, n, 1, 1, n) for n in (4, 1)]
        found = []
        for m, n, lanes, part_m, part_n in dict.fromkeys(shapes):
            room = _WAITING // (part_m + part_n * operator.members) if lanes > 1 else 1
            found.append(Schedule("dot", m, n, lanes * run, part_m, part_n, 4 if room >= 4 else 2 if room >= 2 else 1))
        return found

    def suits(self, problem: Problem) -> bool:
        sizes = problem.typical_sizes
        return min(sizes["m"], sizes["n"]) <= _THIN

    def step_cycles(self, operator: Operator, t: Tilings, load: Workload, costs: Costs) -> Array:
        """It counts instructions, L1's cycles and L2's bytes, of which a short line wastes some."""
        c, size, sums = costs.dot, operator.a.itemsize, t.m * t.n * t.k
        issued, cached, drawn = sums * cycles_per_product(operator), 0.0, 0.0
        parts, larger = (t.part_m, t.part_n), load.sides[load.sizes[0] <= load.sizes[1]]
        # If neighbouring lanes lie along K, each reads another line of an operand that is not contiguous along K.
        lanes_along_k = larger.k_major & (t.k >= 8 * _run(operator))
        for side, tile, part, sharers in zip(load.sides, (t.m, t.n), parts, parts[::-1], strict=True):
            elements = sums / sharers
            issued = issued + elements * (c.load + c.widen * (size < 4) + c.transform * (not side.is_plain)) / 128
            vector = side.vector_bytes if side.k_major else np.minimum(side.vector_bytes, part * size)
            served = np.where(lanes_along_k & (not side.k_major), 2 * vector, np.minimum(16 * vector, 128))
            cached = cached + elements * size / served
            drawn = drawn + tile * t.k * np.maximum(64 / (t.k if side.k_major else tile), size) / c.l2_bytes_a_cycle
        latency = c.latency / t.stages / load.together
        return slowest(issued, cached, drawn, _streaming_cycles(t, load, size), latency, sharpness=3)

    def tile_cycles(self, t: Tilings, storing: Storing, costs: Costs) -> Array:
        each = costs.dot.store * t.m * t.n * storing.stored
        return np.asarray(np.ceil(storing.turns / t.per_sm) * costs.dot.tile + storing.turns * each)

    def blocks_per_sm(self, operator: Operator, schedule: Schedule, device: DeviceInfo) -> int:
        """For the estimate, a team counts as a block."""
        return _resident(operator, schedule) // self._team(operator, schedule)

    def owners(self, schedule: Schedule) -> tuple[int, int]:
        return schedule.tile_m // schedule.part_m, schedule.tile_n // schedule.part_n

    def launch(self, problem: Problem, schedule: Schedule, context: CodegenContext) -> Launch:
        run, team = _run(problem.operator), self._team(problem.operator, schedule)
        threads, shared_bytes = self.resources(problem.operator, schedule, context.device)
        scheduler = self.scheduler(problem := problem.with_scales_applied(), schedule, context.device)
        if scheduler.units >= 2**31:
            raise LaunchError(f"tiles of {schedule.tile_m} × {schedule.tile_n} are too many for {problem.sizes}")
        operator, program = problem.operator, start_program(scheduler, schedule, context)
        program.sizes(units=scheduler.units)
        program.define(K_RUN=run, a_LARGER=problem.sizes["m"] > problem.sizes["n"])
        print_sides(program, problem, schedule, (held(operator.a), held(operator.b)), run)
        print_result(program, problem, result_view(problem, False, schedule.part_n))
        print_accumulate(program, operator)
        blocks = ceil_div(scheduler.units, threads // team)
        is_plain = all(member.plain for member in (problem.a, *problem.b.members))  # a function takes more registers
        resident = _resident(operator, schedule) if is_plain else _LEAST_RESIDENT
        return program.launch(KERNELS / "dot.cl", blocks, threads, shared_bytes, resident // threads)

    def _team(self, operator: Operator, schedule: Schedule) -> int:
        rows, columns = self.owners(schedule)
        return rows * columns * schedule.tile_k // _run(operator)
