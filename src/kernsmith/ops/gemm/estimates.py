"""A rough model of a schedule's time: enough to pick a sensible one at once, and to start a search.

It counts cycles of a large GPU. Only the order of its answers is used.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from kernsmith.backends.contract import DeviceInfo
from kernsmith.expression import ceil_div
from kernsmith.ops.gemm.fields import Field, Tensor, runs
from kernsmith.ops.gemm.indices import Labels
from kernsmith.ops.gemm.loops import LOOPS
from kernsmith.ops.gemm.loops.loop import is_k_major
from kernsmith.ops.gemm.loops.tensor_maps import flattened
from kernsmith.ops.gemm.passes import Pass
from kernsmith.ops.gemm.problem import Problem
from kernsmith.ops.gemm.schedule import COMMON, Schedule
from kernsmith.ops.gemm.spaces import common_values
from kernsmith.ops.gemm.stages import arranged, packed
from kernsmith.ops.gemm.views import widest_vector

_BYTES_A_CYCLE = 15  # from memory, for each multiprocessor
_LAUNCH_CYCLES = 3000
_SECTOR_BYTES = 32
_MOST_WORKSPACE_BYTES = 4 << 30  # packed without need


def ranked(problem: Problem, device: DeviceInfo, shapes: Iterable[Schedule]) -> list[tuple[float, Schedule]]:
    """The given tilings, each with its best split, under every packing and order of indices. The best comes first."""
    values, found = common_values(problem), []
    shapes = sorted(shapes, key=lambda shape: (shape.loop, shape.swap))
    for (loop, _), group in itertools.groupby(shapes, key=lambda shape: (shape.loop, shape.swap)):
        alike, seen = list(group), set()
        for m, n, k, pack in itertools.product(*(values[name] for name in ("LEAD_M", "LEAD_N", "LEAD_K", "PACK"))):
            common = {"lead_m": m, "lead_n": n, "lead_k": k, "pack": pack}
            first = replace(alike[0], **common)
            ready, passes, workspaces = packed(arranged(problem, first), first, 0)
            outcome = (
                m,
                n,
                k,
                ready.a.plain is None or ready.a.plain.padded,
                ready.b.plain is None or ready.b.plain.padded,
                len(passes),
            )
            if outcome in seen or (pack != "none" and sum(workspaces.values()) > _MOST_WORKSPACE_BYTES):
                continue
            seen.add(outcome)
            model = _Model(ready, passes, device, loop, first.swap)
            found += [min(model.splits(replace(shape, **common)), key=lambda pair: pair[0]) for shape in alike]
    return sorted(found, key=lambda pair: pair[0])


class _Model:
    def __init__(self, problem: Problem, passes: list[Pass], device: DeviceInfo, loop: str, swap: bool) -> None:
        self._problem, self._loop, self._units = problem, LOOPS[loop], device.compute_units
        self._sizes = (flattened(problem)[0] if loop == "wgmma" else problem).sizes
        self._bandwidth = _BYTES_A_CYCLE * device.compute_units
        moved = sum(each.size(each.labels) * each.kind.itemsize for each in passes)
        self._packing = 2.5 * moved / self._bandwidth + _LAUNCH_CYCLES * len(passes)
        sides = [(problem.a, problem.rows), (problem.b, problem.columns)]
        lines = [problem.depth if is_k_major(field, problem) else outer for field, outer in sides]
        self._read = sum(
            self._traffic(f.largest(problem.extents), line) for (f, _), line in zip(sides, lines, strict=True)
        )
        self._written = self._traffic(problem.sinks[0], problem.rows if swap else problem.columns)
        self._drag = (
            1.0
            if loop == "wgmma"
            else 1 + sum(self._fetching(f, line, loop) for (f, _), line in zip(sides, lines, strict=True))
        )

    def splits(self, s: Schedule) -> Iterator[tuple[float, Schedule]]:
        sizes, operator = self._sizes, self._problem.operator
        along_m, along_n = 1 + (s.cluster == "m"), 1 + (s.cluster == "n")
        rows, columns = (
            ceil_div(sizes["m"], s.tile_m * along_m) * along_m,
            ceil_div(sizes["n"], s.tile_n * along_n) * along_n,
        )
        tiles, depth = sizes["batch"] * rows * columns, self._loop.depth_tiles(self._problem, s)
        for split in COMMON["SPLIT_K"]:
            if split > 1 and (tiles * split > 4 * self._units or depth < 2 * split):
                return
            busy = (
                ceil_div(tiles * split, self._units)
                * self._loop.cycles(operator, s, ceil_div(depth, split))
                * self._drag
            )
            memory = (
                (self._read + self._written * (split == 1))
                / self._bandwidth
                / min(1.0, 1.5 * tiles * split / self._units)
            )
            partials = split * sizes["batch"] * sizes["m"] * sizes["n"] * operator.sum.itemsize
            finish = _LAUNCH_CYCLES + (1.2 * partials + self._written) / self._bandwidth if split > 1 else 0
            yield self._packing + max(busy, memory) + 0.2 * min(busy, memory) + finish, replace(s, split_k=split)

    def _traffic(self, tensor: Tensor | None, line: Labels) -> float:
        """Bytes, counting whole sectors where `line` does not run through them."""
        if tensor is None:
            return 0
        extents, size = self._problem.extents, tensor.kind.itemsize
        run = runs(tensor.strides, line, extents)[0] if line else None
        together = run.extent if run and run.stride == 1 else 1
        return tensor.size(extents) * size * (1 + _SECTOR_BYTES / (together * size))

    def _fetching(self, field: Field, line: Labels, loop: str) -> float:
        """How much longer the loop takes for an operand that comes in scraps, or through a function."""
        lead, extents = field.largest(self._problem.extents), self._problem.extents
        nbytes = lead.kind.itemsize * widest_vector(lead, field.sources, line, extents, 16) if lead else 2
        scattered = lead is not None and bool(line) and lead.strides.get(line[0]) != 1
        turned_bytes = lead is not None and lead.kind.itemsize == 1 and line != self._problem.depth
        cost = 16 / nbytes - 1 + 8 * scattered + (2 if field.plain is None else 8 * turned_bytes)
        return cost * (0.02 if loop == "fma" else 0.2)
