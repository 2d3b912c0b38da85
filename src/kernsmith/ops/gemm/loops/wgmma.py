"""Hopper's loop, `wgmma.cuh`: the copy engine (TMA) feeds warpgroups. What it cannot read is packed first."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from kernsmith.arrays import ALIGNMENT
from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.plan import Launch, TensorMap
from kernsmith.core.dtypes import Array
from kernsmith.core.expression import ceil_div
from kernsmith.ops.gemm.costs import Costs, WgmmaCosts
from kernsmith.ops.gemm.loops.loop import (
    CACHE_LINE,
    SECTOR,
    Access,
    LoopLimits,
    MainLoop,
    Storing,
    Tilings,
    Workload,
    feeds_tensor_cores,
    is_k_major,
    print_depth,
    print_result,
    print_scales,
    reads_matrix,
    result_view,
    scale_columns,
    shared_room,
    slowest,
    start_program,
)
from kernsmith.ops.gemm.loops.scheduler import KERNELS
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.schedule import K_CLUSTERS, STREAM_K, Schedule
from kernsmith.ops.generate.fields import Coordinate, Extents, Labels, StrideRun, Tensor, runs
from kernsmith.ops.generate.program import CodegenContext, Program, generation
from kernsmith.ops.generate.views import print_places, selecting
from kernsmith.ops.trace.c_code import F32

_TYPES = {
    "float16": "f32.f16.f16",
    "bfloat16": "f32.bf16.bf16",
    "float32": "f32.tf32.tf32",
    "float8_e4m3fn": "f32.e4m3.e4m3",
    "float8_e5m2": "f32.e5m2.e5m2",
    "int8": "s32.s8.s8",
}
_LINE_BYTES = 128  # of a tile, along K
_WIDTHS = tuple(range(16, 257, 8))
_HEIGHTS = ((64, 64), (128, 64), (192, 64), (128, 128), (256, 128))  # of a tile, and of a part
_CLUSTERS = ("none", "m", "n", *K_CLUSTERS)
_BARRIER_BYTES = 32  # besides the ring's, for consumers that take turns or for a cluster that shares out K
#: A line from L2 takes the power of so many of a step's sums. A pair of 128 × 256 tiles on an H100 then saves 3.5%.
_LINE_POWER = 9
_K_TILE = "k_tile"  # the label of the tiles along the innermost depth
_BOX, _TURNED_BOX = (64, 16), (64, 8)  # of the result, as `boxes.cuh` and `turned_boxes.cuh` store it

_OUTER_DIMENSIONS = 3
_MOST_EXTENT, _MOST_STRIDE_BYTES = 2**31 - 2**16, 2**40  # a coordinate is a signed 32-bit number


@dataclass(frozen=True)
class TmaLayout:
    """An array as the copy engine addresses it: two dimensions that tiles cut, and up to three that they do not."""

    tensor: Tensor
    dimensions: tuple[StrideRun, ...]  # the contiguous one first

    def coordinates(self, extents: Extents) -> list[Coordinate]:
        """The coordinate along each of the three outer dimensions."""
        found = [
            Coordinate({label: math.prod(extents[x] for x in run.labels[:n]) for n, label in enumerate(run.labels)})
            for run in self.dimensions[2:]
        ]
        return found + [Coordinate({})] * (_OUTER_DIMENSIONS - len(found))

    def tensor_map(self, box: tuple[int, int], written: bool = False) -> TensorMap:
        """The tensor map for boxes of this size, whose lines are swizzled whole. wgmma would truncate float32."""
        size, whole_box = self.tensor.kind.itemsize, (*box, *[1] * (len(self.dimensions) - 2))
        extents = tuple(run.extent for run in self.dimensions)
        strides = tuple(run.stride * size for run in self.dimensions[1:])
        rounds = self.tensor.kind.dtype == F32 and not written
        return TensorMap(self.tensor.argument, written, size, extents, strides, whole_box, box[0] * size, rounds)


def tma_layout(tensor: Tensor | None, line: Labels, across: Labels, rest: Labels, extents: Extents) -> TmaLayout | None:
    """A tensor's layout for the copy engine, or None unless `line` is contiguous and all else steps by 16 bytes."""
    if tensor is None or tensor.alignment % ALIGNMENT:
        return None
    size = tensor.kind.itemsize
    first = runs(tensor, line, extents) or [StrideRun((), 1, 1)]
    second = runs(tensor, across, extents) or [StrideRun((), 1, ALIGNMENT * -(-first[0].extent // ALIGNMENT))]
    outer = runs(tensor, (label for label in tensor.fastest() if label in rest), extents)
    dimensions = (*first, *second, *outer)
    if len(first) > 1 or len(second) > 1 or len(outer) > _OUTER_DIMENSIONS or first[0].stride != 1:
        return None
    steps_fit = all(
        0 < run.stride * size < _MOST_STRIDE_BYTES and run.stride * size % ALIGNMENT == 0 for run in dimensions[1:]
    )
    return TmaLayout(tensor, dimensions) if steps_fit and all(run.extent < _MOST_EXTENT for run in dimensions) else None


def flattened(problem: Problem) -> tuple[Problem, Labels]:
    """Rows, columns and depth cut down to the indices that step as one through A and B; and the rest of the depth.

    The other rows and columns join the batch.
    """

    def leading(labels: Labels, *tensors: Tensor | None) -> Labels:
        found = [runs(tensor, labels, problem.extents)[0].labels for tensor in tensors if tensor and labels]
        return min(found, key=len, default=labels)

    a, b = problem.a.plain, [member.plain for member in problem.b.members]
    rows, columns, depth = leading(problem.rows, a), leading(problem.columns, *b), leading(problem.depth, a, *b)
    batch = problem.batch + problem.columns[len(columns) :] + problem.rows[len(rows) :]
    return replace(problem, batch=batch, rows=rows, columns=columns, depth=depth), problem.depth[len(depth) :]


def _promotes(operator: Operator) -> bool:
    return operator.a.dtype.name.startswith("float8") or bool(operator.scale_depth) or operator.float32 == "emulate"


def _consumers(schedule: Schedule) -> int:
    return 2 if schedule.store == "pingpong" else schedule.tile_m // schedule.part_m


def _held(width: int) -> int:
    """The columns of B that a stage has room for. Two blocks can halve them, and the copy engine can swizzle them."""
    return width + -width % 16


class Wgmma(MainLoop):
    is_persistent = True

    def limits(self, operator: Operator, device: DeviceInfo) -> LoopLimits | None:
        if generation(device) != 90 or not operator.suits_tensor_cores or operator.a.dtype.name not in _TYPES:
            return None
        if operator.scale_depth * operator.a.itemsize % _LINE_BYTES:
            return None
        width = f"(TILE_N * {operator.members})"
        values = {"TILE_M": (64, 128, 192, 256), "TILE_N": _WIDTHS, "TILE_K": (_LINE_BYTES // operator.a.itemsize,)}
        values |= {"PART_M": (64, 128), "PART_N": _WIDTHS, "STAGES": tuple(range(2, 13))}
        choices = {"CLUSTER": _CLUSTERS, "SWAP": (False, True), "STORE": ("tma", "direct", "pingpong")}
        sums = f"PART_M * {width} // 128" + f" + ({width} if {width} <= 128 else {width} // 2) // 2" * _promotes(
            operator
        )
        rules = [
            "PART_N == TILE_N and TILE_M % PART_M == 0 and TILE_M <= 3 * PART_M",
            f"{width} <= {_WIDTHS[-1]}",
            f"{sums} <= ({128 if _promotes(operator) else 96} if TILE_M == 3 * PART_M else 192)",  # registers
            "STORE != 'tma' or TILE_N >= 64",
            # Promoted sums need two warpgroups at once, of which one multiplies while the other adds.
            "STORE != 'pingpong'" + " or TILE_M == PART_M" * (not _promotes(operator)),
        ]
        if _promotes(operator) or operator.members > 1 or operator.a.dtype.kind == "i":
            # No gap may lie between members or promoted halves, and wgmma's widths for integers step by 16.
            rules.append("TILE_N % 16 == 0")
        if _promotes(operator) and self.can_transpose(operator):  # half of a wide tile must be whole boxes
            rules.append(f"{width} <= 128 or {width} == 256")
        if _promotes(operator) and operator.a.dtype.kind == "i":  # or a width that wgmma has for integers
            rules.append(f"{width} <= 128 or {width} % 32 == 0")
        consumers, stage = "(2 if STORE == 'pingpong' else TILE_M // PART_M)", f"(TILE_M + ceil_div({width}, 16) * 16)"
        shares_k, kept = f"CLUSTER in {tuple(K_CLUSTERS)}", f"(STAGES - {int(bool(operator.scale_depth))})"
        has_inbox = f"3 * TILE_M * {width} <= {kept} * {stage} * {_LINE_BYTES}"  # for three quarters of the sums
        rules.append(f"not {shares_k} or (STORE != 'pingpong' and SPLIT_K != {STREAM_K} and {has_inbox})")
        barriers = f"({_BARRIER_BYTES} if STORE == 'pingpong' or {shares_k} else 0)"
        rest = f"{consumers} * (16384 if STORE == 'tma' else 8192) + {barriers}"
        shared_bytes = f"STAGES * ({stage} * {_LINE_BYTES} + 16) + {rest}"
        return LoopLimits({**values, **choices}, f"({consumers} + 1) * 128", shared_bytes, rules)

    def presets(self, operator: Operator, device: DeviceInfo) -> list[Schedule]:
        """Every tile, with as many stages as fit. Many widths let one of them fill the last wave."""
        found, depth = [], _LINE_BYTES // operator.a.itemsize
        for (m, part), width, swap, per_sm in itertools.product(_HEIGHTS, _WIDTHS, (False, True), (1, 2)):
            n = width // operator.members
            stores = ["tma" if n >= 64 else "direct"] + ["pingpong"] * (m == part and width >= 128)
            for store in stores if n * operator.members == width and (m == part or part == 64 or n >= 32) else ():
                bare = Schedule("wgmma", m, n, depth, part, n, 0, swap=swap, store=store)
                room = shared_room(device, per_sm) - self.resources(operator, bare, device)[1]
                base = replace(bare, stages=min(room // ((m + _held(width)) * _LINE_BYTES + 16), 12))
                if base.stages > 2 and self.blocks_per_sm(operator, base, device) == per_sm:
                    found += [replace(base, cluster=cluster) for cluster in _CLUSTERS]
        return found

    def blocks_per_sm(self, operator: Operator, schedule: Schedule, device: DeviceInfo) -> int:
        """ptxas also wants one instruction's sums to fit the registers that a thread starts with."""
        width = schedule.tile_n * operator.members
        sums = schedule.part_m * width // 128 * (1 + _promotes(operator))
        has_registers = sums <= {1: 128, 2: 48}.get(_consumers(schedule), 0) and width <= 192
        return 1 + (has_registers and self.resources(operator, schedule, device)[1] <= shared_room(device, 2))

    def step_cycles(self, operator: Operator, t: Tilings, load: Workload, costs: Costs) -> Array:
        c = costs.wgmma
        products = c.product * t.m * slowest(t.n, c.narrowest * (64 + t.n), sharpness=4)
        products = products * (1 + c.lone * (t.m == t.part_m) / load.together) * (1 + c.heat * load.occupied)
        if _promotes(operator):  # a narrow piece's products are too short to hide the other warpgroup's adding
            products = products * (1 + c.promotion * (128 / np.where(t.n > 128, t.n / 2, t.n) - 1))
        # The cycles of this multiprocessor's copy engine, of L2, and of shared memory.
        asked = drawn = landed = coldest = np.zeros(t.m.shape)
        readers = (np.ceil(load.sizes[1] / t.n) / t.along_n, np.ceil(load.sizes[0] / t.m) / t.along_m)
        sides = zip(load.sides, (t.m, t.n), (t.along_n, t.along_m), load.sizes, readers, strict=True)
        for side, tile, sharers, size, others in sides:
            lines, boxes, effort = _fetching(side, tile, sharers, size, c)
            asked = asked + c.line * lines / sharers * effort + c.box * boxes
            cold = 1 / (1 + others / c.few_readers)  # L2 serves many blocks that want one line for little more than one
            from_l2 = (c.shared_line + c.cold_line * cold) * effort**c.drawing * load.occupied**c.spreading
            drawn, coldest = drawn + from_l2 * np.minimum(tile, size) / sharers, np.maximum(coldest, cold)
            landed = landed + c.landing * lines
            products = products + c.line_heat * lines / sharers * load.occupied
        landed = landed * (1 + c.coupling * (t.along_m * t.along_n - 1))
        waiting = (c.latency + c.cold_latency * coldest) / (t.stages - 1) / load.together
        return slowest(products, asked, drawn, landed, waiting, c.least_step / load.together, sharpness=c.sharpness)

    def tile_cycles(self, t: Tilings, storing: Storing, costs: Costs) -> Array:
        c, result, is_split, turns = costs.wgmma, storing.result, storing.is_split, storing.turns
        direct = c.patch + c.store * np.where(is_split, 2, 16 / result.vector_bytes)
        by_boxes = (t.by_tma | t.pingpong) & ~is_split & (result.vector_bytes == 16) & storing.is_narrow
        if t.schedules[0].swap:
            end_together = ~storing.streams & (t.along_k == 1)
            each_sum = np.where(by_boxes & end_together & (not storing.reads_matrix), c.turned, direct)
        else:
            each_sum = np.where(by_boxes, c.boxes + c.tail * (-t.n % _BOX[0]) / t.n, direct)
        alone = t.part_m * t.n * each_sum * (t.m / t.part_m) ** c.crowding / t.along_k**c.sharing
        is_cramped = t.part_m * t.n // 128 > np.where(t.m == 3 * t.part_m, 64, 160)  # so operands would be spilled
        alone = alone * np.where(is_cramped & ~is_split & (not result.is_plain), c.spilling, 1) * storing.stored
        in_turn = np.where(t.per_sm > 1, 1 + c.unhidden * (turns - 1), turns)
        hidden = t.pingpong * np.minimum(
            (c.tile + alone) * (1 - c.unhidden_turn) * (turns - 1), storing.multiplying / 4
        )
        handing = (t.along_k > 1) * (c.meeting + c.handover * t.m * t.n * (1 - 1 / t.along_k))
        return np.asarray(turns * (c.tile + handing) + alone * in_turn - hidden)

    def start_cycles(self, t: Tilings, costs: Costs) -> Array:
        c = costs.wgmma
        return np.asarray(c.pairing * (t.along_m * t.along_n * t.along_k - 1) + c.alone * (t.per_sm == 1))

    def counted_reading(self, costs: Costs) -> float:
        return costs.wgmma.counted_reading

    def sustained_gain(self, t: Tilings) -> Array:
        """Multicast saves lines from L2."""
        return np.asarray(_LINE_POWER * ((1 - 1 / t.along_n) / t.n + (1 - 1 / t.along_m) / t.m))

    def owners(self, schedule: Schedule) -> tuple[int, int]:
        along_m, along_n = schedule.cluster_shape
        return along_m * _consumers(schedule) * 4, along_n * (1 + (schedule.store == "pingpong"))

    def can_run(self, problem: Problem) -> bool:
        """The copy engine cannot start a line within 16 bytes, so groups cannot divide K where lines must lie along it.

        They must for the types that it cannot transpose, and for a single row or column.
        """
        lie_along_k = not self.can_transpose(problem.operator) or not (problem.rows and problem.columns)
        return feeds_tensor_cores(problem) and not (lie_along_k and problem.groups and problem.groups.along == "depth")

    def can_transpose(self, operator: Operator) -> bool:
        return operator.a.itemsize == 2

    def can_read(self, problem: Problem) -> bool:
        """One instruction takes all the members of a stack, so their dimensions must come in one order."""
        found = _operands(problem, self.can_transpose(problem.operator))
        return all(found) and len({tuple(run.labels for run in each.dimensions) for each in found[1:] if each}) == 1

    def tiled(self, problem: Problem) -> tuple[Problem, Labels]:
        return flattened(problem)

    def launch(self, problem: Problem, schedule: Schedule, context: CodegenContext) -> Launch:
        s, operator, (along_m, along_n) = schedule, problem.operator, schedule.cluster_shape
        (flat, outer), scheduler = flattened(problem), self.scheduler(problem, schedule, context.device)
        program = start_program(scheduler, s, context)
        step = 1 if flat.depth == flat.ragged != () else s.tile_k  # the elements in one count of K
        extents = {**flat.extents, _K_TILE: ceil_div(flat.size(flat.depth), step)}
        print_depth(program, flat.extents, extents[_K_TILE] * flat.size(outer), 1)
        program.sizes(units=scheduler.units)
        program.define(TILE_M=s.tile_m, TILE_N=s.tile_n, PART_M=s.part_m, CLUSTER_M=along_m, CLUSTER_N=along_n)
        program.define(PINGPONG=s.store == "pingpong", b_TILE=_held(s.tile_n))

        groups = {"batch": flat.batch, "depth": (_K_TILE,) * (extents[_K_TILE] > 1) + outer}
        a, *b = filter(None, _operands(problem, self.can_transpose(operator)))
        transposes = [
            _print_operand(program, "a", [a], flat.size(flat.rows), s.tile_m, along_n, flat.depth),
            _print_operand(program, "b", b, flat.size(flat.columns), s.tile_n, along_m, flat.depth),
        ]
        program.define(B_MAPS=", ".join(f"&b_map{member or ''}" for member in range(len(b))))
        for name, found in (("a", a), ("b", b[0])):
            print_places(program, name, [Coordinate({_K_TILE: step}), *found.coordinates(extents)], groups, extents)
        program.sizes(
            last_row=_last_start(flat, flat.rows, s.tile_m), last_column=_last_start(flat, flat.columns, s.tile_n)
        )
        if flat.scales:
            print_scales(program, flat, s.tile_k, s.tile_n)
        _print_instruction(program, operator, s.tile_n * operator.members, transposes)
        _print_result(program, flat, s)

        cluster, per_sm = along_m * along_n * s.cluster_k, self.blocks_per_sm(operator, s, context.device)
        # Only the device knows where larger clusters fit, so it deals out those that share K.
        at_once = scheduler.units if s.cluster_k > 1 else self.wave(operator, s, context.device)
        blocks = min(scheduler.units, at_once) * cluster
        shared_bytes = _print_memory(program, flat, s, shared_room(context.device, per_sm))
        threads = self.resources(operator, s, context.device)[0]
        return program.launch(KERNELS / "wgmma.cuh", blocks, threads, shared_bytes, per_sm, cluster, uses="hopper.cuh")


def _fetching(side: Access, tile: Array, sharers: Array, size: int, c: WgmmaCosts) -> tuple[Array, Array, Array]:
    """Of an operand's tile: its lines of 128 bytes, the boxes that each block asks for, and a line's relative cost."""
    span, held = np.minimum(tile, size), tile + -tile % 16
    alignment = side.alignment if side.k_major else np.gcd(side.alignment, np.where(tile < size, 2 * tile, 0))
    effort = 1 + c.off_line * (alignment < CACHE_LINE) + c.off_sector * (alignment < SECTOR)
    if side.k_major:
        return span, np.ones(span.shape), np.asarray(effort)
    width = np.gcd(held, 64)
    boxes, effort = np.ceil(span / width), effort * (1 + c.short_line * (64 / width - 1) + c.past_edge * (size < width))
    return boxes * width, boxes / np.where(held // width % sharers, 1, sharers), effort


def _print_memory(program: Program, flat: Problem, s: Schedule, room: int) -> int:
    """Divides shared memory, and returns its size. Where scales need room, they take a warp's second box or a stage."""
    width = s.tile_n * flat.operator.members
    scales = s.tile_m + width // scale_columns(flat, s.tile_n) if flat.scales else 0
    scale_bytes = 4 * (scales + scales % 2)

    def total(stages: int, warp_bytes: int) -> int:
        stage_bytes = (s.tile_m + _held(width)) * _LINE_BYTES + scale_bytes + 16
        barrier_bytes = _BARRIER_BYTES * (s.store == "pingpong" or s.cluster_k > 1)
        return stages * stage_bytes + 4 * _consumers(s) * warp_bytes + barrier_bytes

    ways = itertools.product((s.stages, s.stages - 1), (4096, 2048) if s.store == "tma" else (2048,))
    stages, warp_bytes = next(way for way in ways if total(*way) <= room)
    program.define(STAGES=stages, WARP_BYTES=warp_bytes, SCALE_BYTES=scale_bytes)
    return total(stages, warp_bytes)


def _operands(problem: Problem, can_transpose: bool) -> list[TmaLayout | None]:
    """The layouts of A and of each B. A line cannot lie along a label that groups divide."""
    flat, outer = flattened(problem)
    found = []
    for field, across in ((flat.a, flat.rows), *((member, flat.columns) for member in flat.b.members)):
        k_major = is_k_major(field, problem) or not can_transpose
        line, other = (flat.depth, across) if k_major else (across, flat.depth)
        is_ragged = line == flat.ragged != ()
        found.append(None if is_ragged else tma_layout(field.plain, line, other, flat.batch + outer, flat.extents))
    return found


def _print_operand(
    program: Program, name: str, members: list[TmaLayout], size: int, tile: int, sharers: int, depth: Labels
) -> int:
    """Prints an operand's tensor maps and box sizes, and returns wgmma's flag for a transposed operand."""
    found = members[0]
    k_major, tile_k = found.dimensions[0].labels == depth, _LINE_BYTES // found.tensor.kind.itemsize
    held = _held(tile)
    step = 8 * sharers if k_major else math.gcd(held, 64)
    span = ceil_div(min(size, tile), step) * step
    box = (tile_k, span // sharers) if k_major else (step, tile_k // 2 if held // step % sharers else tile_k)
    for number, member in enumerate(members):
        program.tensor_map(f"{name}_map{number or ''}", described := member.tensor_map(box))
    program.size(f"{name}_span", span)
    program.define(
        **{f"{name}_K_MAJOR": k_major, f"{name}_LINE": described.swizzle_bytes, f"{name}_RANK": len(found.dimensions)}
    )
    return int(not k_major)


def _last_start(problem: Problem, labels: Labels, tile: int) -> int:
    """Where a last tile is moved to, by whole 16 bytes.

    It stays if elements must be computed only once, as when they are reduced, the result is read as it is written, or
    stream-K sums two tiles in different orders; or if tiles must start with a group or with a block of scales.
    """
    read, size = {source.argument for source in problem.operands if isinstance(source, Tensor)}, problem.size(labels)
    stays = problem.lead.argument in read or problem.reduced or problem.stream or problem.scales or problem.groups
    return size + -size % 16 if stays else int(ceil_div(max(size - tile, 0), 8) * 8)


def _print_instruction(program: Program, operator: Operator, tile_n: int, transposes: list[int]) -> None:
    """Prints the wgmma instruction, whose operands must be listed one by one, as no C++ loop can."""
    width = tile_n // 2 if _promotes(operator) and tile_n > 128 else tile_n
    count, size, is_float = width // 2, operator.a.itemsize, operator.a.dtype.kind != "i"
    sums = ", ".join(f"%{i}" for i in range(count))
    bound = ", ".join(f'"+{"f" if is_float else "r"}"(d[{i}])' for i in range(count))
    flags = "".join(f", {flag}" for flag in [1, 1] * is_float + transposes * (size == 2))
    program.define(WGMMA_N=width, PROMOTES=_promotes(operator))
    program.function(
        f"void wgmma(Product (&d)[{count}], u64 a, u64 b, int adds)",
        f'asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{count + 2}, 0; "',
        f'  "wgmma.mma_async.sync.aligned.m64n{width}k{32 // size}.{_TYPES[operator.a.dtype.name]} "',
        f'  "{{{sums}}}, %{count}, %{count + 1}, p{flags}; }}"',
        f'  : {bound} : "l"(a), "l"(b), "r"(adds));',
    )


def _print_result(program: Program, flat: Problem, schedule: Schedule) -> None:
    """Prints the result's writer, which uses the copy engine if the schedule asks for that and the layout allows."""
    sinks, view = flat.sinks, result_view(flat, schedule.swap, 2)
    is_asked = schedule.store != "direct" and schedule.tile_n >= _BOX[0]
    fits = is_asked and not flat.reduced and view.vector == 2 and all(each.kind.itemsize == 2 for each in sinks)
    line, across = flat.columns, flat.rows
    if schedule.swap:  # a warpgroup's warps store together, and read the epilogue's operands one by one
        line, across, view = across, line, replace(view, vector=1)
        fits = fits and not flat.stream and schedule.cluster_k == 1 and not reads_matrix(flat)
    layouts = [tma_layout(each, line, across, flat.batch, flat.extents) for each in sinks if fits]
    found = [each for each in layouts if each]
    by_boxes = len(found) == len(sinks) and len({tuple(run.labels for run in x.dimensions) for x in found}) == 1
    program.define(BY_BOXES=by_boxes, d_ALONG_ROWS=schedule.swap)
    view = view if by_boxes else result_view(flat, schedule.swap, 8)
    print_result(program, flat, view)
    view.print_prefetch(program)
    if by_boxes:
        _print_boxes(program, flat, found, _TURNED_BOX if schedule.swap else _BOX)


def _print_boxes(program: Program, flat: Problem, layouts: list[TmaLayout], box: tuple[int, int]) -> None:
    """Prints what it takes to store, in boxes of this size, outputs whose dimensions come in one order."""
    names = [f"e_map{number or ''}" for number in range(len(layouts))]
    for name, layout in zip(names, layouts, strict=True):
        program.tensor_map(name, layout.tensor_map(box, written=True))
    program.define(OUTPUTS=len(names), E_MAPS=", ".join(f"&{name}" for name in names))
    program.define(e_RANK=len(layouts[0].dimensions))
    print_places(program, "e", layouts[0].coordinates(flat.extents), {"batch": flat.batch}, flat.extents)
    values = [f"d_output{number}(ARGUMENTS, raw, i, sums)" for number in range(len(names))]
    head = "u16 e_bits(PARAMETERS, const d_Raw* raw, int i, const Sum* sums, int output)"
    program.function(head, *selecting("output", values))
