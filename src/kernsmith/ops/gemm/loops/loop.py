"""What a main loop provides, the inputs of its cost model, and the parts of a launch that all loops share."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.plan import Launch
from kernsmith.core.dtypes import Array
from kernsmith.core.expression import Expression, ceil_div
from kernsmith.ops.gemm.costs import Costs
from kernsmith.ops.gemm.expansion import expanded, expanded_operator, is_expanded
from kernsmith.ops.gemm.loops.scheduler import TileScheduler
from kernsmith.ops.gemm.loops.totals import print_totals
from kernsmith.ops.gemm.outputs import ReducedOutput
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.schedule import Schedule
from kernsmith.ops.generate.fields import Extents, Field, Labels, Source, Tensor, runs
from kernsmith.ops.generate.program import CodegenContext, Program, generation
from kernsmith.ops.generate.views import View, widest_vector
from kernsmith.ops.trace.c_code import F32, CodeBuilder, Kind, working

CACHE_LINE, SECTOR = 128, 32

RESERVED_BYTES = 1024  # the shared memory that CUDA keeps of each block
SPLIT = "split"  # the label of the stretches of K, which no einsum letter can be


class Tilings:
    """Many schedules as NumPy columns, with a row for each, so that all are estimated at once."""

    def __init__(self, schedules: Sequence[Schedule], per_sm: Sequence[int], members: int) -> None:
        self.schedules = schedules
        rows = [
            (s.tile_m, s.tile_n, s.tile_k, s.part_m, s.part_n, s.stages, *s.cluster_shape, s.cluster_k, count)
            for s, count in zip(schedules, per_sm, strict=True)
        ]
        columns: Array = np.array(rows).T[:, :, None]
        self.m, self.n, self.k, self.part_m, self.part_n, self.stages = columns[:6]
        self.n, self.part_n = self.n * members, self.part_n * members  # a stack costs what a wider tile does
        self.along_m, self.along_n, self.along_k, self.per_sm = columns[6:]
        self.by_tma = np.array([[s.store == "tma"] for s in schedules])
        #: Whether consumers take turns, so that one's epilogue hides behind the other's products.
        self.pingpong = np.array([[s.store == "pingpong"] for s in schedules])


@dataclass(frozen=True)
class Access:
    """How a tile reads or writes an array, which at best is in contiguous lines."""

    nbytes: int
    vector_bytes: int  # that a thread takes at once
    together_bytes: int  # that lie side by side in a tile, over several lines if those adjoin
    alignment: int  # of each line, up to a cache line
    k_major: bool
    is_plain: bool

    @classmethod
    def of(
        cls,
        lead: Tensor | None,
        sources: Sequence[Source],
        line: Labels,
        across: Labels,
        extents: Extents,
        k_major: bool,
        is_plain: bool,
    ) -> "Access":
        if lead is None:
            return cls(0, 2, SECTOR, CACHE_LINE, k_major, is_plain)
        size, first = lead.kind.itemsize, runs(lead, line, extents)[:1]
        together = first[0].extent if first and first[0].stride == 1 else 1
        pitches = (stride * size for label, stride in lead.strides.items() if not first or label not in first[0].labels)
        if across and lead.strides.get(across[0]) == together:
            together *= min(extents[across[0]], 16)
        vector = widest_vector(lead, sources, line, extents, 16)
        return cls(
            lead.size(extents) * size, vector * size, together * size, math.gcd(CACHE_LINE, *pitches), k_major, is_plain
        )


@dataclass(frozen=True)
class Workload:
    """What the cost of a step depends on, besides the tiling."""

    sides: tuple[Access, Access]
    sizes: tuple[int, int]  # rows and columns
    occupied: Array  # the share of multiprocessors at work
    together: Array  # how many blocks are on each


@dataclass(frozen=True)
class Storing:
    """What the cost of storing tiles depends on, besides the tiling."""

    result: Access
    is_split: Array
    turns: Array  # how many tiles a multiprocessor takes
    stored: Array  # the share of a tile that lies within the result
    multiplying: Array  # the cycles of its products, behind which storing may hide
    streams: Array
    is_narrow: bool  # the results have 16 bits
    reads_matrix: bool


def slowest(*cycles: Any, sharpness: float) -> Array:
    """A smooth maximum, which grows where others come close to the greatest: no two limits overlap perfectly."""
    return np.asarray(sum(np.power(each, sharpness, dtype=float) for each in cycles) ** (1 / sharpness))


@dataclass(frozen=True)
class LoopLimits:
    """Which schedules a loop can run. All but `values` are expressions over the parameters."""

    values: Mapping[str, Sequence[Any]]
    threads: str
    shared_bytes: str
    rules: Sequence[str]


@functools.lru_cache(maxsize=1024)
def parsed(text: str) -> Expression:
    return Expression(text, "rule")


class MainLoop(ABC):
    """One way to compute a product's tiles: the schedules that it can run, their cost, and its launch."""

    #: If so, its methods take what `operator_for` and `problem_for` give. `can_run` and `suits` take the caller's.
    has_tensor_cores = True
    has_stream_k = True
    #: Whether its blocks stay and take unit after unit. If not, the device deals them out as others end.
    is_persistent = False
    #: Whether a block alone on its multiprocessor is little faster, so that a partial wave costs nearly a whole one.
    needs_full_waves = False

    def operator_for(self, operator: Operator) -> Operator:
        return expanded_operator(operator) if self.has_tensor_cores else operator

    def emulates(self, operator: Operator) -> bool:
        """Whether it stores bare sums of float32's parts, and leaves the epilogue to a second launch."""
        return self.has_tensor_cores and operator.float32 == "emulate"

    def problem_for(self, problem: Problem) -> Problem:
        return expanded(problem) if self.has_tensor_cores else problem

    @abstractmethod
    def limits(self, operator: Operator, device: DeviceInfo) -> LoopLimits | None:
        """The schedules that it can run, or None if it cannot compute this operator on the device."""

    @abstractmethod
    def presets(self, operator: Operator, device: DeviceInfo) -> list[Schedule]:
        """Schedules that are good for some size."""

    @abstractmethod
    def step_cycles(self, operator: Operator, t: Tilings, load: Workload, costs: Costs) -> Array:
        """Estimates the cycles that one block's tile of K costs its multiprocessor."""

    @abstractmethod
    def tile_cycles(self, t: Tilings, storing: Storing, costs: Costs) -> Array:
        """Estimates what a multiprocessor's tiles cost before their first products and after their last."""

    def start_cycles(self, t: Tilings, costs: Costs) -> Array:
        return np.zeros(t.m.shape)

    def counted_reading(self, costs: Costs) -> float:
        """The share of the time to read A and B that its steps count too, and that an estimate would hold twice."""
        return 0.0

    def sustained_gain(self, t: Tilings) -> Array:
        """The share of its time that a tiling saves by drawing less power, where that is what limits the clock."""
        return np.zeros(t.m.shape)

    def blocks_per_sm(self, operator: Operator, schedule: Schedule, device: DeviceInfo) -> int:
        """How many blocks the kernel is compiled to fit on a multiprocessor."""
        return 1

    @abstractmethod
    def launch(self, problem: Problem, schedule: Schedule, context: CodegenContext) -> Launch: ...

    @abstractmethod
    def owners(self, schedule: Schedule) -> tuple[int, int]:
        """How many threads or warps, each with totals of its own, share a unit's rows, and its columns."""

    def can_run(self, problem: Problem) -> bool:
        """Whether it can compute a problem whose operator it has limits for."""
        return True

    def suits(self, problem: Problem) -> bool:
        """Whether it is worth trying on a problem of these sizes."""
        return True

    def can_transpose(self, operator: Operator) -> bool:
        """Whether an operand serves as well if K is not its contiguous direction."""
        return operator.a.itemsize > 1

    def can_read(self, problem: Problem) -> bool:
        """Whether it can read A and B where they lie."""
        return True

    def tiled(self, problem: Problem) -> tuple[Problem, Labels]:
        """The problem with only the indices that tiles cut in rows, columns and depth; and the depth's other labels."""
        return problem, ()

    def depth_tiles(self, problem: Problem, schedule: Schedule) -> int:
        tiled, outer = self.tiled(problem)
        return int(ceil_div(tiled.size(tiled.depth), schedule.tile_k) * tiled.size(outer))

    def scheduler(self, problem: Problem, schedule: Schedule, device: DeviceInfo) -> TileScheduler:
        along_m, along_n = schedule.cluster_shape
        return TileScheduler.of(self.tiled(problem)[0], (along_m * schedule.tile_m, along_n * schedule.tile_n), device)

    def wave(self, operator: Operator, schedule: Schedule, device: DeviceInfo) -> int:
        """How many units of work the device holds at once."""
        return (
            self.blocks_per_sm(operator, schedule, device) * device.compute_units // math.prod(schedule.cluster_shape)
        )

    def slots(self, problem: Problem, schedule: Schedule, device: DeviceInfo, output: ReducedOutput) -> int:
        """How many totals make up each result of a reduction."""
        scheduler, (of_rows, of_columns) = self.scheduler(problem, schedule, device), self.owners(schedule)
        return scheduler.row_runs * of_rows if output.label in problem.rows else scheduler.column_runs * of_columns

    def resources(self, operator: Operator, schedule: Schedule, device: DeviceInfo) -> tuple[int, int]:
        """A block's threads and shared bytes."""
        limits = self.limits(operator, device)
        assert limits
        return parsed(limits.threads)(schedule.config), parsed(limits.shared_bytes)(schedule.config)


def shared_room(device: DeviceInfo, per_sm: int) -> int:
    """The shared bytes for each of so many blocks on a multiprocessor."""
    return (device.max_shared_bytes + RESERVED_BYTES) // per_sm - RESERVED_BYTES


def spreading_bytes(blocks: int, per_sm: int, device: DeviceInfo) -> int:
    """The shared bytes for a block to ask for, so that no multiprocessor takes more than its share of one partial wave.

    A dependent launch's blocks start wherever the kernel before leaves room, and so would crowd where that ends first.
    """
    share = ceil_div(blocks, device.compute_units)
    may_crowd = generation(device) >= 90 and share < per_sm and 2 * blocks > device.compute_units
    return shared_room(device, share + 1) + 1 if may_crowd else 0


def feeds_tensor_cores(problem: Problem) -> bool:
    """False if there is next to nothing to sum, or if groups divide a K that has blocks of scales or is expanded."""
    if (problem.scales or is_expanded(problem.operator)) and problem.groups and problem.groups.along == "depth":
        return False
    return problem.size(problem.depth) > 1 or not problem.needs_main_loop


def for_stack(presets: Sequence[Schedule], members: int) -> list[Schedule]:
    """Presets whose columns are shared out among a stack's members, since TILE_N and PART_N count those of one."""
    share = 1 << (members - 1).bit_length()
    return [replace(each, tile_n=each.tile_n // share, part_n=each.part_n // share) for each in presets]


def load_penalty(sides: Sequence[Access]) -> float:
    """0 for operands that threads copy in whole vectors; more for those that come in scraps, or through a function."""
    return sum(16 / each.vector_bytes - 1 + 8 * (each.together_bytes < 16) + 2 * (not each.is_plain) for each in sides)


def start_program(scheduler: TileScheduler, schedule: Schedule, context: CodegenContext) -> Program:
    """Starts a main loop's program, with its scheduler."""
    problem, operator = scheduler.problem, scheduler.problem.operator
    program = context.program(problem.sources, problem.extents, problem.sizes.values())
    program.define(TILE_K=schedule.tile_k, STAGES=schedule.stages, SWIZZLED=schedule.shared == "swizzled")
    program.define(MEMBERS=operator.members, HAS_SCALES=bool(problem.scales))
    product = Kind(working(operator.a.dtype)) if problem.scales else operator.sum  # as tensor cores give it
    program.add(f"typedef {operator.sum.c_type} Sum;", f"typedef {product.c_type} Product;")
    program.formula("Sum zero(void)", CodeBuilder(operator.real), operator.zero, operator.sum)
    code = CodeBuilder(operator.real)
    total = operator.add(code.load("x", operator.sum), code.load("y", operator.sum))
    program.formula("Sum add(Sum x, Sum y)", code, total, operator.sum)
    scheduler.print(program, schedule, context.orders[schedule.order])
    return program


def print_depth(program: Program, extents: Extents, depth: int, step: int) -> None:
    """Prints the sizes along K, so that each split takes whole steps."""
    splits = extents.get(SPLIT, 1)
    program.define(SPLITS_K=splits > 1, DEPTH_STEP=step)
    program.sizes(depth=depth, splits=splits, split_depth=ceil_div(ceil_div(depth, step), splits) * step)


def is_k_major(field: Field, problem: Problem) -> bool:
    lead = field.largest(problem.extents)
    within = [label for label in (lead.fastest() if lead else ()) if label not in problem.batch]
    return not within or within[0] in problem.depth


def print_sides(
    program: Program, problem: Problem, schedule: Schedule, elements: tuple[Kind, Kind], run: int = 0
) -> None:
    """Prints the readers of A and B. A block shares out a tile's vectors, or each thread reads a `run` of its part."""
    print_depth(program, problem.extents, problem.size(problem.depth), schedule.tile_k)
    sides = (
        ("a", problem.a, problem.rows, schedule.tile_m, schedule.part_m),
        ("b", problem.b, problem.columns, schedule.tile_n, schedule.part_n),
    )
    for (name, field, outer, tile, part), element in zip(sides, elements, strict=True):
        groups, k_major = {"batch": problem.batch, "outer": outer, "depth": problem.depth}, is_k_major(field, problem)
        along, most = ("depth", run or schedule.tile_k) if k_major else ("outer", part if run else tile)
        most = 1 if groups[along] == problem.ragged else min(most, max(32 // element.itemsize, 1))
        vector = widest_vector(field.largest(problem.extents), field.sources, groups[along], problem.extents, most)
        program.define(**{f"{name}_TILE": tile, f"{name}_PART": part, f"{name}_K_MAJOR": k_major})
        View(name, field, groups, along, vector, problem.extents, problem.operator.real).print_reader(program, element)


def print_scales(program: Program, problem: Problem, depth: int, columns: int) -> None:
    """Prints the readers of the scales, for parts that start at multiples of `depth` and of `columns`."""
    assert problem.scales
    for name, field, outer in (("sa", problem.scales.a, problem.rows), ("sb", problem.scales.b, problem.columns)):
        groups = {"batch": problem.batch, "outer": outer, "depth": problem.depth}
        View(name, field, groups, "outer", 1, problem.extents, problem.operator.real).print_reader(program, Kind(F32))
    program.define(
        SCALE_COLUMNS=scale_columns(problem, columns), SCALE_DEPTH=math.gcd(problem.operator.scale_depth, depth)
    )


def scale_columns(problem: Problem, columns: int) -> int:
    """How many neighbours share a scale, in a part that starts at a multiple of `columns`: 1, or whole eights."""
    assert problem.scales
    found = [run for source in problem.scales.b.sources for run in runs(source, problem.columns, problem.extents)]
    shared = math.gcd(columns, *(run.block if len(problem.columns) == 1 else 1 for run in found if run.stride))
    return shared if shared % 8 == 0 else 1


def reads_matrix(problem: Problem) -> bool:
    """Whether one of the epilogue's arrays varies along both the rows and the columns, as a residual does."""
    tensors = (source for source in problem.operands if isinstance(source, Tensor))
    return any(each.strides.keys() & problem.rows and each.strides.keys() & problem.columns for each in tensors)


def result_view(problem: Problem, along_rows: bool, most: int) -> View:
    groups: dict[str, Labels] = {"batch": problem.batch, "row": problem.rows, "column": problem.columns}
    along = "row" if along_rows else "column"
    if problem.reduced:  # no total may take in what lies past the edge, even where a workspace could store it
        most = math.gcd(most, problem.size(groups[along]))
    vector = widest_vector(problem.lead, (*problem.operands, *problem.sinks), groups[along], problem.extents, most)
    return View("d", problem.d, groups, along, vector, problem.extents, problem.operator.real)


def print_result(program: Program, problem: Problem, view: View) -> None:
    view.print_writer(program, problem.operator.sum, problem.sinks, problem.operator.members)
    print_totals(program, problem, view)
