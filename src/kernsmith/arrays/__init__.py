"""Arrays of any library, each through its adapter. No other package asks which library an array is of."""

import contextlib
import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from kernsmith.arrays.adapter import (
    LEGACY_STREAM,
    NO_WAIT,
    Allocator,
    ArrayAdapter,
    host_allocator,
    is_stream_capturing,
)
from kernsmith.arrays.cupy_adapter import CupyAdapter
from kernsmith.arrays.jax_adapter import JaxAdapter
from kernsmith.arrays.numpy_adapter import MaskedAdapter, NumpyAdapter
from kernsmith.arrays.protocol_adapter import ProtocolAdapter
from kernsmith.arrays.pyopencl_adapter import ImageAdapter, PyOpenCLAdapter
from kernsmith.arrays.torch_adapter import TorchAdapter
from kernsmith.arrays.view import ALIGNMENT, ArraySpec, ArrayView, overlapping_groups
from kernsmith.backends.forks import has_started
from kernsmith.core.dtypes import Array
from kernsmith.errors import UsageError

__all__ = [
    "ALIGNMENT",
    "Allocator",
    "ArrayAdapter",
    "ArraySpec",
    "ArrayView",
    "adapter_for",
    "borrow",
    "duplicate",
    "duplicate_all",
    "finish",
    "give_back",
    "host_allocator",
    "interceptor",
    "is_capturing",
    "is_compiling",
    "is_stream_capturing",
    "overlapping_groups",
    "overwrite",
    "placed_like",
    "poisoning",
    "program_stream",
    "refuse_capture",
    "register",
    "to_numpy",
    "view_of",
]

_ADAPTERS: list[ArrayAdapter] = [
    MaskedAdapter(),
    NumpyAdapter(),
    TorchAdapter(),
    CupyAdapter(),
    JaxAdapter(),
    PyOpenCLAdapter(),
    ImageAdapter(),
]
_PROTOCOLS = ProtocolAdapter()


def _frameworks_among(adapters: Iterable[ArrayAdapter]) -> list[ArrayAdapter]:
    return [adapter for adapter in adapters if type(adapter).intercepts is not ArrayAdapter.intercepts]


_FRAMEWORKS = _frameworks_among(_ADAPTERS)


@functools.lru_cache(maxsize=256)
def _owner_of(kind: type) -> ArrayAdapter:
    return next((adapter for adapter in _ADAPTERS if adapter.owns(kind)), _PROTOCOLS)


#: The adapter for values of a type. A type that is no known library's has the one for the exchange protocols.
adapter_for: Callable[[type], ArrayAdapter] = _owner_of


def register(adapter: ArrayAdapter) -> None:
    """Adds an adapter, which takes precedence over all earlier ones for the types that it owns."""
    _ADAPTERS.insert(0, adapter)
    _FRAMEWORKS[:] = _frameworks_among(_ADAPTERS)
    _owner_of.cache_clear()


def interceptor(args: Sequence[Any]) -> ArrayAdapter | None:
    """The adapter whose library is tracing or differentiating an op's call on these arguments, if there is one."""
    for adapter in _FRAMEWORKS:
        if adapter.module in sys.modules and adapter.intercepts(args):
            return adapter
    return None


def is_compiling() -> bool:
    """Whether a framework is reading the caller's Python code, and not running it. Caches are then of no use."""
    for adapter in _FRAMEWORKS:  # noqa: SIM110 - a generator would take twice as long
        if adapter.module in sys.modules and adapter.is_compiling():
            return True
    return False


def view_of(value: object) -> ArrayView | None:
    """Describes an array without waiting for it. Returns None for anything that is not an array."""
    return adapter_for(type(value)).describe(value, NO_WAIT)


def borrow(array: object, stream: Any) -> ArrayView:
    """An array's view, once work that is queued on `stream` may use it."""
    return adapter_for(type(array)).borrow(array, stream)


def give_back(views: Iterable[ArrayView], stream: Any) -> None:
    """Ends the borrowing of arrays whose launch is now queued on `stream`.

    A producer that names its stream waits there for the launch. Any other could reuse the memory once its array is
    dropped, so that array is kept until the launch has run.
    """
    unordered: list[ArrayView] = []
    producers: set[int] = set()
    gpu = None
    for view in views:
        if view.gpu is not None and view.stream != (stream or LEGACY_STREAM):
            gpu = view.gpu
            if view.stream:
                producers.add(view.stream)
            else:
                unordered.append(view)
    if gpu is not None:
        from kernsmith.backends.cuda import streams

        if unordered:
            streams.keep_alive(unordered, stream, gpu)
        for producer in producers:
            streams.order(stream, producer, gpu)


def to_numpy(value: object) -> Array:
    """The values as a NumPy array, which may share the memory of a host array."""
    return adapter_for(type(value)).fetch(value)


def placed_like(values: Array, like: object) -> Any:
    """A contiguous array with these values, in the library and on the device of another."""
    return adapter_for(type(like)).place(values, like)


def duplicate(value: object) -> Any:
    """A copy of an array, of the same library where that can make one. Anything else is given back as it is."""
    return adapter_for(type(value)).copy(value)


def duplicate_all(values: Sequence[Any]) -> list[Any]:
    """Copies that alias as `values` do: any array that is given twice, and overlapping views where a library can."""
    by_adapter: defaultdict[ArrayAdapter, dict[int, Any]] = defaultdict(dict)
    for value in values:
        by_adapter[adapter_for(type(value))][id(value)] = value
    copies: dict[int, Any] = {}
    for adapter, distinct in by_adapter.items():
        copies.update(zip(distinct, adapter.copy_all([*distinct.values()]), strict=True))
    return [copies[id(value)] for value in values]


def overwrite(array: object, values: Array) -> None:
    """Gives a copy that `duplicate` made these values, which are of its dtype and shape."""
    adapter_for(type(array)).write(array, values)


@contextlib.contextmanager
def poisoning(byte: int) -> Iterator[None]:
    """Within this, the GPU memory that any library hands out again starts as `byte`."""
    with contextlib.ExitStack() as stack:
        for adapter in (adapter for adapter in _ADAPTERS if adapter.library):
            stack.enter_context(adapter.poisoning(byte))
        yield


def program_stream(gpu: int) -> int:
    """The current CUDA stream of the first library that the program has set one in; else the default stream."""
    for adapter in _ADAPTERS:
        if adapter.has_streams() and (current := adapter.current_stream(gpu)) and (stream := current(())):
            return int(stream)
    return 0


def is_capturing(stream: Any = None) -> bool:
    """Tells whether a CUDA graph is being captured, on this stream or on a library's current one."""
    return any(adapter.is_capturing() for adapter in _ADAPTERS) or is_stream_capturing(stream)


def refuse_capture(stream: Any = None) -> None:
    """Raises UsageError if a CUDA graph is being captured, since a graph cannot hold tuning's copies and waits."""
    if is_capturing(stream):
        raise UsageError("cannot tune while a CUDA graph is being captured: make the call once before the capture")


def finish(values: Sequence[Any]) -> None:
    """Waits for the program's current GPU, if it uses one, and for whatever may still be writing `values`."""
    if not any(adapter.finish_all() for adapter in _ADAPTERS) and has_started("CUDA"):
        from kernsmith.backends.cuda.driver import cu

        cu.cuCtxSynchronize()  # with no current context it refuses, and there is nothing to wait for
    for value in (each for given in values for each in (given if type(given) is tuple else [given])):
        adapter_for(type(value)).finish(value)
