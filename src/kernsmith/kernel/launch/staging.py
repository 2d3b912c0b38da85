"""Calls on arrays that cannot go to the driver as they are: host arrays, other libraries', and workspaces."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernsmith.arrays import ALIGNMENT, ArrayView, borrow, give_back, overlapping_groups
from kernsmith.backends.contract import Copier, LaunchFunction, Span
from kernsmith.backends.plan import Plan
from kernsmith.core.dtypes import Bytes
from kernsmith.kernel.launch.placement import Scratch


def borrowing(
    start: LaunchFunction, positions: Sequence[int], check: Callable[[Mapping[int, ArrayView]], None]
) -> LaunchFunction:
    """The packed arguments at `positions` are arrays, which are asked for their memory on each call."""

    def run(stream: Any, packed: Sequence[Any]) -> None:
        views = {position: borrow(packed[position], stream) for position in positions}
        check(views)
        start(stream, [views[p].address if p in views and not views[p].opencl else w for p, w in enumerate(packed)])
        give_back(views.values(), stream)

    return run


def copying(start: LaunchFunction, copier: Copier, arrays: Mapping[int, ArrayView], plan: Plan) -> LaunchFunction:
    """`arrays` are packed as host addresses. They are copied in and back, and the call waits."""
    forms = {position: replace(view, value=None, owner=None) for position, view in arrays.items()}
    written = plan.written

    def run(stream: Any, packed: Sequence[Any]) -> None:
        views = {p: replace(form, address=packed[p]) for p, form in forms.items() if form.spec.size}
        staged, spans = [0 if p in forms else word for p, word in enumerate(packed)], {}
        with copier.entered():
            for group in overlapping_groups(views):  # arrays that alias on the host do so on the device
                first = views[group[0]].start
                first -= first % ALIGNMENT if plan.strided else 0
                whole = copier.upload(_host_bytes(first, max(views[p].stop for p in group) - first), stream)
                for position in group:
                    view = views[position]
                    spans[position] = whole.part(view.start - first, view.stop - view.start)
                    staged[position] = copier.word(whole.part(view.address - first, view.stop - view.address))
            start(stream, staged)
            copier.finish(stream)
            for position in spans.keys() & written:
                _copy_back(copier, spans[position], views[position], stream)
            spans.clear()

    return run


def with_workspaces(start: LaunchFunction, workspaces: Sequence[Scratch]) -> LaunchFunction:
    """They are packed after the arguments. Each call has its own, so calls may overlap."""

    def run(stream: Any, packed: Sequence[Any]) -> None:
        packed, owners = list(packed), []
        for scratch in workspaces:
            word, owner = scratch(stream)
            packed.append(word)
            owners.append(owner)
        start(stream, packed)

    return run


def _copy_back(copier: Copier, span: Span, view: ArrayView, stream: Any) -> None:
    """The gaps of a strided array are not ours to write: another thread may be filling them."""
    memory = _host_bytes(view.start, span.nbytes)
    landing = memory if view.contiguous or view.fortran else np.empty_like(memory)
    copier.download(span, landing, stream)
    if landing is not memory:
        layout = (view.spec.shape, f"V{view.spec.dtype.itemsize}")
        ours, theirs = (
            np.ndarray(*layout, each, view.address - view.start, view.strides) for each in (landing, memory)
        )
        theirs[...] = ours


def _host_bytes(address: int, nbytes: int) -> Bytes:
    """This does without ctypes, which would make a type for each size and keep it for good."""
    interface = {"version": 3, "data": (address, False), "shape": (nbytes,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface))
