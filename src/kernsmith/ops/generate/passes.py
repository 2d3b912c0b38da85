"""The elementwise kernel, `map.cl`: packing, the end of a split sum, products with nothing to sum, and copies."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.plan import Launch
from kernsmith.core.dtypes import DType
from kernsmith.core.expression import ceil_div
from kernsmith.ops.generate.fields import Coordinate, Extents, Field, Labels, Tensor
from kernsmith.ops.generate.program import KERNELS, CodegenContext
from kernsmith.ops.generate.views import View, widest_vector
from kernsmith.ops.trace.c_code import F32, CodeBuilder, Kind

_THREADS = 256
_LONG_LINE = 512  # elements: one more index in the line would gain nothing
_FILLING, _MOST_LANES = 1024, 32  # threads for each compute unit, and for one sum
_MOST_PLANES = 12  # that a thread writes from one read


@dataclass(frozen=True)
class Tiling:
    """How a pass is cut into blocks. Every number is a power of two."""

    threads: int = _THREADS
    tile: tuple[int, int] | None = None  # rows and columns, where it transposes; a skinny array gets as many elements
    vectors: int | None = None  # for each thread, where it does not
    by_columns: bool = False  # neighbouring blocks take tiles one below another, and not side by side
    per_sm: int = 1  # the blocks that a multiprocessor's registers must hold
    whole_tiles: bool = False  # those that overhang no edge get code of their own, which tests no index


class _Axes(NamedTuple):
    batch: Labels
    rows: Labels
    columns: Labels
    transposes: bool  # rows, not columns, run along the terms' memory


@dataclass(frozen=True)
class Pass:
    """sinks[labels] = finish(sum over `depth` of terms[labels, depth])."""

    extents: Extents
    labels: Labels
    terms: Field
    kind: Kind  # of a term
    finish: Field
    sinks: Sequence[Tensor]
    depth: Labels = ()
    tiling: Tiling = Tiling()
    add: Callable[[Any, Any], Any] = operator.add
    planes: Labels = ()  # of the sinks and of `finish` alone; a thread writes them all

    @property
    def transposes(self) -> bool:
        """Whether it reads along one index and writes along another."""
        return self._groups(self.terms.largest(self.extents)).transposes

    def size(self, labels: Labels) -> int:
        return math.prod(self.extents[label] for label in labels)

    def launch(self, context: CodegenContext, real: DType = F32) -> Launch:
        """The launch of this pass. Integers become `real` where a fraction may result."""
        if planes := self._find_planes():
            return self._reading_once(planes).launch(context, real)
        extents, lead = self.extents, self.terms.largest(self.extents)
        batch, rows, columns, transposes = self._groups(lead)
        threads = min(self.tiling.threads, _power_below(context.device.max_threads))
        tile_m, tile_n = self._transposed_tile(self.size(rows), self.size(columns))
        most = tile_m * tile_n // threads if transposes else 16
        read = widest_vector(lead, self.terms.sources, rows if transposes else columns, extents, most)
        written = widest_vector(self.sinks[0], (*self.finish.sources, *self.sinks), columns, extents, most)
        lanes = 1
        if not transposes:
            read = written = min(read, written)
            lanes = self._depth_lanes(read, threads, context.device)
            vectors = (threads // lanes) * (
                self.tiling.vectors or (1 if self.depth else 8 if read * self.kind.itemsize <= 4 else 4)
            )
            across = min(
                _power_below(2 * ceil_div(self.size(columns), read) - 1), 64 if self.size(rows) >= 16 else vectors
            )
            tile_m, tile_n = max(vectors // across, 1), min(across, vectors) * read

        groups = {"batch": batch, "row": rows, "column": columns}
        sizes = [*map(self.size, groups.values())]
        program = context.program((*self.terms.sources, *self.finish.sources, *self.sinks), extents, sizes)
        row_tiles, column_tiles = ceil_div(self.size(rows), tile_m), ceil_div(self.size(columns), tile_n)
        program.define(
            TILE_M=tile_m, TILE_N=tile_n, TURNS=transposes, ADDS=bool(self.depth), PLANES=self.size(self.planes)
        )
        program.define(BY_COLUMNS=self.tiling.by_columns, WHOLE_TILES=self.tiling.whole_tiles, DEPTH_LANES=lanes)
        program.sizes(
            rows=sizes[1], columns=sizes[2], depth=self.size(self.depth), row_tiles=row_tiles, column_tiles=column_tiles
        )
        program.add(f"typedef {self.kind.c_type} Sum;")
        if self.depth:
            code = CodeBuilder(real)
            total = self.add(code.load("x", self.kind), code.load("y", self.kind))
            program.formula("Sum add(Sum x, Sum y)", code, total, self.kind)
        reader = View(
            "a", self.terms, groups | {"depth": self.depth}, "row" if transposes else "column", read, extents, real
        )
        reader.print_reader(program, self.kind)
        writer = View("d", self.finish, groups | {"plane": self.planes}, "column", written, extents, real)
        writer.print_writer(program, self.kind, self.sinks)
        shared_bytes = tile_m * tile_n * lanes * self.kind.itemsize if transposes or lanes > 1 else 0
        return program.launch(
            KERNELS / "map.cl", sizes[0] * row_tiles * column_tiles, threads, shared_bytes, self.tiling.per_sm
        )

    def _depth_lanes(self, vector: int, threads: int, device: DeviceInfo) -> int:
        """How many threads share a sum: enough to fill a GPU, if each is then left four terms."""
        if device.kind != "gpu" or self.tiling.vectors or vector * self.kind.itemsize > 32:
            return 1
        spare = _FILLING * device.compute_units * vector // self.size(self.labels)
        lanes = _power_below(max(min(self.size(self.depth) // 4, spare, _MOST_LANES, threads), 1))
        return lanes if lanes >= 4 else 1

    def _find_planes(self) -> Labels:
        """The short indices that only choose among functions of one array's element, such as a number's parts."""
        tensors = [each for each in self.terms.sources if isinstance(each, Tensor)]
        lead = self.terms.largest(self.extents)
        is_copy = not self.depth and self.finish == Field(()) and [each.kind for each in self.sinks] == [self.kind]
        if not is_copy or lead is None or lead.blocks:
            return ()
        if not all(each is lead or each.strides.keys() < lead.strides.keys() for each in tensors):
            return ()  # others are read again for each plane, so they must be small, as scales are
        counted = {label for each in self.terms.sources if isinstance(each, Coordinate) for label in each.strides}
        writing = [label for label in self.sinks[0].fastest() if label in self.labels]
        found = tuple(label for label in writing[1:] if label in counted and label not in lead.strides)
        return found if self.size(found) <= _MOST_PLANES else ()

    def _reading_once(self, planes: Labels) -> "Pass":
        """The same pass with its function applied as each plane is stored, so that reading does not count them."""
        sources, tensor = self.terms.sources, self.terms.largest(self.extents)
        assert tensor
        place = sources.index(tensor)

        def compute(element: Any, *others: Any) -> Any:
            return self.terms.compute(*others[:place], element, *others[place:])

        labels = tuple(label for label in self.labels if label not in planes)
        finish = Field(sources[:place] + sources[place + 1 :], compute)
        return replace(self, labels=labels, terms=Field((tensor,)), kind=tensor.kind, finish=finish, planes=planes)

    def _transposed_tile(self, rows: int, columns: int) -> tuple[int, int]:
        if not self.tiling.tile:
            return (64, 64) if self.kind.itemsize <= 4 else (32, 32)
        tile_m, tile_n = self.tiling.tile
        while tile_m >= 2 * rows and tile_n < columns:
            tile_m, tile_n = tile_m // 2, tile_n * 2
        while tile_n >= 2 * columns and tile_m < rows:
            tile_m, tile_n = tile_m * 2, tile_n // 2
        return tile_m, tile_n

    def _groups(self, lead: Tensor | None) -> _Axes:
        """Sorts the labels into batch, rows and columns, so that both reads and writes have long lines."""
        writing = [label for label in self.sinks[0].fastest() if label in self.labels]
        reading = [label for label in (lead.fastest() if lead else ()) if label in self.labels]
        # An array may have no strides at all: NumPy gives an empty one strides of 0, as it does a broadcast.
        if not (reading and writing) or reading[0] == writing[0]:
            count = next((n for n in range(len(writing)) if self.size(tuple(writing[:n])) >= _LONG_LINE), len(writing))
            return _Axes((), tuple(writing[count:]), tuple(writing[:count]), transposes=False)
        lines: list[Labels] = [(reading[0],), (writing[0],)]
        while True:  # the shorter of the two grows by its own array's next index
            left = tuple(label for label in writing if label not in lines[0] + lines[1])
            choices = [
                (self.size(line), which, free[0])
                for which, (line, order) in enumerate(zip(lines, (reading, writing), strict=True))
                if self.size(line) < _LONG_LINE and (free := [label for label in order if label in left])
            ]
            if not choices:
                return _Axes(left, lines[0], lines[1], transposes=True)
            _, which, label = min(choices)
            lines[which] += (label,)


def _power_below(number: int) -> int:
    """The greatest power of two that does not exceed `number`."""
    return 1 << number.bit_length() - 1
