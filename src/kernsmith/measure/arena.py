"""The arguments in shared memory, where the worker finds them.

The memory has three sections of one layout: the arguments as given, what they should become, and
what a run made of them; of the last, each worker has its own. Pages that are never touched cost nothing.
Within a section, arrays that overlap share a region, as they do in the caller's memory, and each region
lies between guard bands:

    | guard | y ............ | guard |  | guard | x ..... x[2:] ..... | guard |

A region that is lent stays where it is on the GPU. Its pages here are filled only if the caller asks for its contents.
"""

import enum
import functools
import mmap
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernsmith.arrays import ALIGNMENT, ArraySpec, ArrayView, overlapping_groups, to_numpy
from kernsmith.backends.contract import Loan
from kernsmith.core import dtypes
from kernsmith.core.dtypes import Array, Bytes, DType
from kernsmith.errors import ArgumentError

GUARD_BYTES = 4096
#: No load or copy instruction asks for more. A copy of an array keeps its address's remainder by this.
KEPT_ALIGNMENT = 256


class Section(enum.IntEnum):
    INPUT = 0
    EXPECTED = 1
    OUTPUT = 2


@dataclass(frozen=True)
class Slot:
    """Where one array lies in its region, and how it is laid out."""

    name: str
    spec: ArraySpec
    region: int
    offset: int  # of its lowest byte, within the region
    nbytes: int  # from there to its highest, with the gaps of a strided array
    strides: tuple[int, ...] | None = None  # None if it is contiguous
    origin: int = 0  # of its first element, past `offset`

    def array(self, data: Bytes) -> Array:
        """Returns the array as a view of its `nbytes` bytes."""
        return np.ndarray(self.spec.shape, self.spec.dtype, data, self.origin, self.strides)

    def element(self, data: Bytes, number: int) -> Any:
        """Returns one element. Elements are counted as they lie in memory, with the gaps."""
        size = self.spec.dtype.itemsize
        return data[number * size :][:size].view(self.spec.dtype)[0]

    def label(self, number: int) -> str:
        index = self.index_at(number * self.spec.dtype.itemsize)
        return f"a gap in {self.name}" if index is None else f"{self.name}[{', '.join(map(str, index))}]"

    def overlaps(self, other: "Slot") -> bool:
        last = min(self.offset + self.nbytes, other.offset + other.nbytes)
        return self.region == other.region and max(self.offset, other.offset) < last

    def index_at(self, nbytes: int) -> tuple[int, ...] | None:
        """Returns the index of the element that lies `nbytes` past `offset`, or None if that is in a gap."""
        shape = self.spec.shape
        if self.strides is None:
            return tuple(map(int, np.unravel_index(nbytes // self.spec.dtype.itemsize, shape)))
        index = [0] * len(shape)
        for stride, axis in sorted(((s, a) for a, s in enumerate(self.strides) if s), key=lambda pair: -abs(pair[0])):
            steps = min(nbytes // abs(stride), shape[axis] - 1)
            index[axis], nbytes = steps if stride > 0 else shape[axis] - 1 - steps, nbytes - steps * abs(stride)
        return None if nbytes else tuple(index)


@dataclass(frozen=True)
class Region:
    start: int  # within a section
    first: int  # the arrays lie at [first, last) within the region; the rest is guard
    last: int

    @property
    def nbytes(self) -> int:
        return self.last + GUARD_BYTES


@dataclass(frozen=True)
class ArenaLayout:
    slots: dict[int, Slot]  # by the argument's position; its other versions, if it varies, count down from -1
    regions: tuple[Region, ...]
    section_bytes: int
    workers: int = 1  # output sections
    #: The regions that are lent, and that no run writes. None stands for a loan that a worker could not take: it then
    #: reads one copy in the same way.
    loans: Mapping[int, Loan | None] = field(default_factory=dict)

    @functools.cached_property
    def lent(self) -> frozenset[int]:
        """The positions of the arrays in those regions."""
        return frozenset(position for position, slot in self.slots.items() if slot.region in self.loans)

    @property
    def offsets(self) -> tuple[int, ...]:
        """The address of each region's first array, modulo `KEPT_ALIGNMENT`."""
        return tuple(region.first % KEPT_ALIGNMENT for region in self.regions)

    def describe(self) -> list[object]:
        """Returns all that a time depends on but the arrays' contents: dtype, shape, aliasing and strides.

        Of their alignment, only what an allocator promises counts, or no two runs would be alike.
        """
        chance = [offset - offset % ALIGNMENT for offset in self.offsets]
        return [
            (p, dtypes.label(s.spec.dtype), s.spec.shape, s.region, s.offset - chance[s.region], *(s.strides or ()))
            for p, s in self.slots.items()
        ]


def lay_out(views: Mapping[int, ArrayView], names: Mapping[int, str], host_alignment: int) -> ArenaLayout:
    """Assigns each array a slot, and each group of overlapping arrays a region.

    `host_alignment` is how much of a host array's alignment a launch would see, which is 1 if it gets an aligned copy.
    """
    for position, view in views.items():
        _require_whole_elements(names[position], view)
    slots, regions, start = {}, [], 0
    for index, group in enumerate(sorted(overlapping_groups(views), key=min)):
        base = views[group[0]]
        first = GUARD_BYTES + base.start % (host_alignment if base.gpu is None else KEPT_ALIGNMENT)
        for position in group:
            view = views[position]
            place = (index, first + view.start - base.start, view.stop - view.start)
            strides = None if view.contiguous else view.strides
            slots[position] = Slot(names[position], view.spec, *place, strides, view.address - view.start)
        regions.append(Region(start, first, max(slots[p].offset + slots[p].nbytes for p in group)))
        start += -(-regions[-1].nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    return ArenaLayout(dict(sorted(slots.items())), tuple(regions), max(start, mmap.PAGESIZE))


def _require_whole_elements(name: str, view: ArrayView) -> None:
    """Checks read a slot as a row of elements, gaps included. At any other stride they would compare parts of two."""
    size = view.spec.dtype.itemsize
    steps = (stride for length, stride in zip(view.spec.shape, view.strides, strict=True) if length > 1)
    if not view.contiguous and any(stride % size for stride in steps):
        raise ArgumentError(
            f"{name} has strides of {view.strides} bytes, as a field of a packed struct may, and trials can check "
            f"only whole multiples of its elements' {size} bytes: tune on a contiguous copy"
        )


class Arena:
    """A mapping of the shared memory behind `descriptor`. That has no name, so it is freed with its last user."""

    def __init__(self, descriptor: int, layout: ArenaLayout, writable: Sequence[Section], worker: int = 0) -> None:
        self.layout = layout
        #: The worker whose output section `Section.OUTPUT` means.
        self.worker = worker
        self._uncopied: dict[int, ArrayView] = {}
        size, sections = layout.section_bytes, [Section.INPUT, Section.EXPECTED, *[Section.OUTPUT] * layout.workers]
        os.ftruncate(descriptor, len(sections) * size)
        access = [mmap.ACCESS_WRITE if section in writable else mmap.ACCESS_READ for section in sections]
        self._sections = [
            np.frombuffer(mmap.mmap(descriptor, size, access=each, offset=place * size), np.uint8)
            for place, each in enumerate(access)
        ]

    def select_output(self, index: int) -> None:
        """Makes `Section.OUTPUT` mean the output section of the worker with this index."""
        self.worker = index

    def section(self, section: Section) -> Bytes:
        return self._sections[section + self.worker if section is Section.OUTPUT else section]

    def region(self, section: Section, index: int) -> Bytes:
        region = self.layout.regions[index]
        return self.section(section)[region.start : region.start + region.nbytes]

    def bytes_of(self, section: Section, position: int) -> Bytes:
        if section is Section.INPUT and position in self._uncopied:
            self._copy_in(position, self._uncopied.pop(position))
        slot = self.layout.slots[position]
        return self.region(section, slot.region)[slot.offset : slot.offset + slot.nbytes]

    def array(self, section: Section, position: int) -> Array:
        return self.layout.slots[position].array(self.bytes_of(section, position))

    def stage(self, views: Mapping[int, ArrayView]) -> None:
        self._uncopied = {position: views[position] for position in self.layout.lent}
        for position, view in views.items():
            if position not in self.layout.lent:
                self._copy_in(position, view)
        for index, region in enumerate(self.layout.regions):
            dtype = next(slot.spec.dtype for slot in self.layout.slots.values() if slot.region == index)
            memory, pattern = self.region(Section.INPUT, index), _guard_pattern(dtype, index)
            memory[: region.first], memory[region.last :] = pattern[-region.first :], pattern[:GUARD_BYTES]

    def without_loans(self) -> ArenaLayout:
        """Copies the lent arrays in after all, and returns the layout with which a worker reads them from here."""
        while self._uncopied:
            self._copy_in(*self._uncopied.popitem())
        return replace(self.layout, loans=dict.fromkeys(self.layout.loans))

    def _copy_in(self, position: int, view: ArrayView) -> None:
        if view.contiguous:  # as bytes, which keeps a struct's padding
            self.bytes_of(Section.INPUT, position)[:] = dtypes.raw_bytes(to_numpy(view.value))
        else:
            self.array(Section.INPUT, position)[...] = to_numpy(view.value)


def _guard_pattern(dtype: DType, seed: int) -> Bytes:
    """Returns ordinary numbers for a guard band, different for each region, so that any stray write changes them."""
    rng = np.random.default_rng(seed)
    if dtypes.is_inexact(dtype) and dtype.char not in "gG":  # long double has padding, which is not repeatable
        return dtypes.raw_bytes(rng.uniform(1.1, 1.9, 2 * GUARD_BYTES // dtype.itemsize).astype(dtype))
    return rng.integers(0x3C, 0x40, 2 * GUARD_BYTES, np.uint8)
