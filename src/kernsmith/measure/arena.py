"""The arguments in shared memory, where the worker finds them.

The memory has three sections of one layout: the arguments as given, what they should become, and
what a run made of them. Pages that are never touched cost nothing. Within a section, arrays that
overlap share a region, as they do in the caller's memory, and each region lies between guard bands:

    | guard | y ............ | guard |  | guard | x ..... x[2:] ..... | guard |
"""

import enum
import mmap
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernsmith import dtypes
from kernsmith.dtypes import Array, Bytes, DType
from kernsmith.kernel.arrays import ArraySpec, ArrayView, overlapping_groups, to_numpy

GUARD_BYTES = 4096
#: An array keeps its address's remainder by this, the widest load that a GPU thread makes.
_ALIGNMENT = 16


class Section(enum.IntEnum):
    INPUT = 0
    EXPECTED = 1
    OUTPUT = 2


@dataclass(frozen=True)
class Slot:
    name: str
    spec: ArraySpec
    region: int
    offset: int  # within the region


@dataclass(frozen=True)
class Region:
    start: int  # within a section
    first: int  # the arrays lie at [first, last) within the region; the rest is guard
    last: int

    @property
    def nbytes(self) -> int:
        return self.last + GUARD_BYTES


@dataclass(frozen=True)
class Layout:
    slots: dict[int, Slot]  # by the argument's position
    regions: tuple[Region, ...]
    section_bytes: int

    def describe(self) -> list[object]:
        """Everything about the arrays but their contents: dtype, shape, alignment and aliasing."""
        return [(p, dtypes.label(s.spec.dtype), s.spec.shape, s.region, s.offset) for p, s in self.slots.items()]


def lay_out(views: Mapping[int, ArrayView], names: Sequence[str], on_host: bool) -> Layout:
    """`on_host`: kernels get host arrays' own addresses. Elsewhere those are copied, and so aligned."""
    slots, regions, start = {}, [], 0
    for index, group in enumerate(sorted(overlapping_groups(views), key=min)):
        base = views[group[0]]
        first = GUARD_BYTES + (base.address % _ALIGNMENT if on_host or base.gpu is not None else 0)
        for position in group:
            offset = first + views[position].address - base.address
            slots[position] = Slot(names[position], views[position].spec, index, offset)
        regions.append(Region(start, first, max(slots[p].offset + slots[p].spec.nbytes for p in group)))
        start += -(-regions[-1].nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    return Layout(dict(sorted(slots.items())), tuple(regions), max(start, mmap.PAGESIZE))


class Arena:
    """A mapping of the memory behind `descriptor`. It has no name, so it ends with its last user."""

    def __init__(self, descriptor: int, layout: Layout, writable: Sequence[Section]) -> None:
        self.layout = layout
        size = layout.section_bytes
        os.ftruncate(descriptor, len(Section) * size)
        access = [mmap.ACCESS_WRITE if section in writable else mmap.ACCESS_READ for section in Section]
        self._sections = [
            np.frombuffer(mmap.mmap(descriptor, size, access=access[section], offset=section * size), np.uint8)
            for section in Section
        ]

    def region(self, section: Section, index: int) -> Bytes:
        region = self.layout.regions[index]
        return self._sections[section][region.start : region.start + region.nbytes]

    def bytes_of(self, section: Section, position: int) -> Bytes:
        slot = self.layout.slots[position]
        return self.region(section, slot.region)[slot.offset : slot.offset + slot.spec.nbytes]

    def array(self, section: Section, position: int) -> Array:
        spec = self.layout.slots[position].spec
        return self.bytes_of(section, position).view(spec.dtype).reshape(spec.shape)

    def stage(self, views: Mapping[int, ArrayView]) -> None:
        for position, view in views.items():
            self.bytes_of(Section.INPUT, position)[:] = dtypes.raw_bytes(to_numpy(view.value))
        for index, region in enumerate(self.layout.regions):
            dtype = next(slot.spec.dtype for slot in self.layout.slots.values() if slot.region == index)
            memory, pattern = self.region(Section.INPUT, index), _guard_pattern(dtype, index)
            memory[: region.first], memory[region.last :] = pattern[-region.first :], pattern[:GUARD_BYTES]


def _guard_pattern(dtype: DType, seed: int) -> Bytes:
    """Ordinary numbers, different for each region, so that a stray copy, sum or product changes them."""
    rng = np.random.default_rng(seed)
    if dtypes.is_inexact(dtype) and dtype.char not in "gG":  # long double has padding, which is not repeatable
        return dtypes.raw_bytes(rng.uniform(1.1, 1.9, 2 * GUARD_BYTES // dtype.itemsize).astype(dtype))
    return rng.integers(0x3C, 0x40, 2 * GUARD_BYTES, np.uint8)
