"""Calls on arrays that cannot go to the driver as they are: host arrays, and those of other libraries."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernsmith.backends.contract import Copier, Start
from kernsmith.dtypes import Bytes
from kernsmith.kernel.arrays import ArrayView, borrow, overlapping_groups


def borrowing(start: Start, positions: Sequence[int], check: Callable[[Mapping[int, ArrayView]], None]) -> Start:
    """The words at `positions` are arrays, which are asked for their memory on each call."""

    def run(stream: Any, words: Sequence[Any]) -> None:
        views = {position: borrow(words[position], stream) for position in positions}
        check(views)
        start(stream, [views[p].address if p in views and not views[p].opencl else w for p, w in enumerate(words)])

    return run


def copying(start: Start, copier: Copier, arrays: Mapping[int, ArrayView], written: Sequence[int]) -> Start:
    """The words of `arrays` are host addresses. They are copied in and back, and the call waits."""
    forms = {position: replace(view, value=None) for position, view in arrays.items()}

    def run(stream: Any, words: Sequence[Any]) -> None:
        views = {p: replace(form, address=words[p]) for p, form in forms.items() if form.spec.size}
        staged, spans = [0 if p in forms else word for p, word in enumerate(words)], {}
        with copier.entered():
            for group in overlapping_groups(views):  # arrays that alias on the host do so on the device
                first = views[group[0]].address
                nbytes = max(views[p].address + views[p].spec.nbytes for p in group) - first
                whole = copier.upload(_host_bytes(first, nbytes), stream)
                for position in group:
                    spans[position] = whole.part(views[position].address - first, views[position].spec.nbytes)
                    staged[position] = copier.word(spans[position])
            start(stream, staged)
            copier.finish(stream)
            for position in spans.keys() & written:
                copier.download(spans[position], _host_bytes(words[position], spans[position].nbytes), stream)
            spans.clear()

    return run


def _host_bytes(address: int, nbytes: int) -> Bytes:
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), (nbytes,))
