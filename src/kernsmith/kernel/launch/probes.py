"""Splits a call's arguments into their form, which decides the plan, and their words, which do not.

For `(y, x, 2.0, n)` on PyTorch tensors, where the grid reads `n`, the probe is:

    a0, a1, a2, a3, = args
    return (device, a0.dtype, a0.shape, ..., a1.dtype, ..., a3), (a0.data_ptr(), a1.data_ptr(), a2, a3)

It is generated, from the templates here and nothing else, since a loop over the arguments would take
as long again as the driver does to launch.
"""

import functools
import pickle
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from kernsmith.kernel.arguments import LocalMemory
from kernsmith.kernel.arrays import library_of, view_of

Probe: TypeAlias = Callable[[tuple[Any, ...], object], tuple[Hashable, tuple[Any, ...]]]

#: The libraries whose arrays' words are addresses. Any other array is its own word.
_ARRAYS = {
    "numpy": ("{0}.dtype, {0}.shape, {0}.strides, {0}.flags.writeable", "{0}.ctypes.data"),
    "torch": ("{0}.dtype, {0}.shape, {0}.stride(), {0}.device, {0}.is_conj()", "{0}.data_ptr()"),
    "cupy": ("{0}.dtype, {0}.shape, {0}.strides, {0}.data.device_id", "{0}.data.ptr"),
}


def gives_address(kind: type) -> bool:
    return library_of(kind) in _ARRAYS


def is_number(kind: type) -> bool:
    """Whether `struct` packs such a scalar as `scalars.convert` would."""
    return issubclass(kind, int | float | np.integer | np.float32)


@functools.cache
def make_probe(kinds: tuple[type, ...], arrays: frozenset[int], watched: frozenset[int]) -> Probe:
    """`arrays` and `watched` are positions; the latter of scalars whose values are part of the form."""
    names, form, words = [f"a{position}" for position in range(len(kinds))], ["device"], []
    for position, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        if position in arrays:
            described, word = _ARRAYS.get(library_of(kind), ("describe({0})", "{0}"))
        else:
            described = "{0}" if issubclass(kind, int | np.integer | LocalMemory | None) else "exactly({0})"
            described, word = described if position in watched else "", "{0}" if is_number(kind) else "0"
        form += [described.format(name)] if described else []
        words.append(word.format(name))
    source = f"def probe(args, device):\n [{', '.join(names)}] = args\n return {_tuple(form)}, {_tuple(words)}"
    scope: dict[str, Any] = {"describe": _describe, "exactly": _exactly}
    exec(source, scope)
    probe: Probe = scope["probe"]
    return probe


def _tuple(items: list[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _describe(array: object) -> Hashable:
    view = view_of(array)
    return view and (view.spec, view.strides, view.writable, view.gpu, view.stream, view.opencl and view.opencl[:2])


def _exactly(value: Any) -> Hashable:
    """Equality confuses 0.0 with -0.0, and never finds a NaN again."""
    if isinstance(value, np.generic):
        return value.dtype, value.tobytes()
    return value.size if type(value).__name__ == "LocalMemory" else pickle.dumps(value)
