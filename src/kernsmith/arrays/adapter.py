"""`ArrayAdapter`: all that kernsmith asks of an array library."""

import ctypes
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernsmith.arrays.view import ArrayView
from kernsmith.core.dtypes import Array, DType
from kernsmith.errors import ArgumentError

#: DLPack's names for no stream at all, and for CUDA's default stream.
NO_WAIT, LEGACY_STREAM = -1, 1


@dataclass(frozen=True)
class Allocator:
    """Makes the result of each call of an op."""

    #: Gives a new array, for the stream on which it will be written.
    allocate: Callable[[Any], Any]
    #: Gives what a launch takes for that array: see `ArrayAdapter.address`.
    pack: Callable[[Any], Any]


@dataclass(frozen=True)
class CallSource:
    """Python source for the generated launch path, about all of one library's arrays in a call."""

    #: An expression for the signature, which changes if `require_no_gradient` would raise for any of them.
    gradient: str = ""
    #: A statement that tells the library of the writes.
    writes: str = ""
    #: If the library has a `matcher`: an expression for all that `gradient` depends on and a matcher does not see.
    state: str = ""
    #: The names that these use.
    scope: Mapping[str, Any] = field(default_factory=dict)


class ArrayAdapter(ABC):
    """The arrays of one library. A subclass names their class and defines `describe`; the rest has defaults.

    An adapter never imports its library: there can be no such array until the program has.
    """

    #: The module that has the array's class, and that class's name.
    module = type_name = ""
    #: What to tell a user whose kernel may write one of its read-only arrays.
    instead_of_writing = "pass a copy"

    #: These are Python source for the generated launch path, with `{0}` for the array. `signature` gives values that
    #: change whenever the array's description does. `brief_signature` may leave out its shape and strides, if that is
    #: quicker. With no `address`, every launch describes the array to find it.
    signature, brief_signature, address = "describe({0})", "", ""

    @property
    def library(self) -> Any:
        """The library's module, or None until the program imports it."""
        return sys.modules.get(self.module)

    def owns(self, kind: type) -> bool:
        return issubclass(kind, getattr(self.library, self.type_name, ()))

    @abstractmethod
    def describe(self, array: Any, stream: int) -> ArrayView | None:
        """The array's view. Raises ArgumentError for an array that no kernel can take.

        A library that orders its own work makes the CUDA stream `stream` wait for the array, unless that is `NO_WAIT`.
        """

    def wrap(self, view: ArrayView) -> Any:
        """An array over the memory that a view describes, with no copy. On OpenCL, the view's `owner` is its queue.

        Only arrays whose adapter defines this can be a `Function`'s arguments.
        """
        raise NotImplementedError

    def poisoning(self, byte: int) -> AbstractContextManager[object]:
        """Within this, the GPU memory that the library hands out again starts as `byte`, and not as it was left."""
        return nullcontext()

    def intercepts(self, args: Sequence[Any]) -> bool:
        """Whether an op's call on these arrays and numbers must go to `run_op`, as when the library is tracing it.

        Once the library is imported, this is asked at every call of an op, whichever library its arrays are of.
        """
        return False

    def is_compiling(self) -> bool:
        """Whether its compiler is reading the caller's Python code."""
        return False

    def run_op(self, function: Any, args: Sequence[Any]) -> Any:
        """The result of an intercepted call. `ops/calling/function.py` says what `function` offers."""
        raise NotImplementedError

    def register_layouts(self) -> None:  # noqa: B027
        """Tells the library of the ops' classes that hold its arrays, such as `Scaled`, when one is made."""

    def require_plain(self, array: Any) -> None:  # noqa: B027
        """Raises ArgumentError if a kernel would not find the array's values in its memory."""

    def require_no_gradient(self, array: Any) -> None:  # noqa: B027
        """Raises ArgumentError if the library is differentiating through the array, which a launch would not record."""

    def note_write(self, array: Any) -> None:  # noqa: B027
        """Tells the library of a write that the generated launch path does not."""

    def call_source(self, arrays: Sequence[str], written: Sequence[str]) -> CallSource:
        """Its part of the generated launch path for a call's arrays together, given their names there."""
        return CallSource()

    def matcher(self, arrays: Sequence[Any]) -> Callable[..., bool] | None:
        """A function that is true only of arrays with the same signatures as these, if that is quicker to tell."""
        return None

    def is_by_columns(self, array: Any) -> bool:
        """Whether it is a transposed matrix, or a batch of them, whose gradient should lie likewise. It has `mT`."""
        return False

    def is_lazy(self, array: Any) -> bool:
        """Whether its view is `lazy`. For such an array, `borrow` gives the view of a copy that holds its values."""
        return False

    def borrow(self, array: Any, stream: Any) -> ArrayView:
        """The array's view, once work that is queued on `stream` may use it."""
        view = self.describe(array, stream if isinstance(stream, int) else 0)
        assert view
        if view.stream and view.gpu is not None and view.stream != (stream or LEGACY_STREAM):
            from kernsmith.backends.cuda import streams

            streams.order(view.stream, stream if isinstance(stream, int) else 0, view.gpu)
        return view

    def is_on_host(self, array: Any) -> bool:
        """Whether the array is in host memory; False too if that cannot be told quickly."""
        return False

    def fetch(self, array: Any) -> Array:
        """The values as a NumPy array, which may share the memory of a host array."""
        view = self.borrow(array, 0)
        if not (spec := view.spec).size:
            return np.empty(spec.shape, spec.dtype)
        data = np.empty(view.stop - view.start, np.uint8)
        if view.gpu is None:
            ctypes.memmove(data.ctypes.data, view.start, len(data))
        else:
            from kernsmith.backends.cuda.context import context_on, read

            with context_on(view.gpu).entered():
                read(view.start, data, 0)
        return laid_over(data, view)

    def from_host(self, values: Array, like: Any) -> Any:
        """Values of the dtype and shape of `like`, as this library holds them on the host."""
        return values

    def place(self, values: Array, like: Any) -> Any:
        """A new contiguous array with these values, on the device of `like`."""
        array = self.allocator(self.borrow(like, 0), values.shape, values.dtype).allocate(None)
        self.write(array, values)
        return array

    def copy(self, array: Any) -> Any:
        """A copy that can be changed without harm."""
        return self.fetch(array)

    def copy_all(self, arrays: Sequence[Any]) -> list[Any]:
        """Copies that overlap as the arrays do, where the library can make such."""
        return [self.copy(array) for array in arrays]

    def write(self, array: Any, values: Array) -> None:
        """Gives the array these values, which are of its shape. On the host, the default writes at its address."""
        if (view := self.borrow(array, 0)).home:
            array[...] = values
        elif not view.writable:
            raise ArgumentError(f"the {type(array).__name__} is read-only")
        elif view.spec.size:
            laid_over(host_bytes(view), view)[...] = values

    def zero(self, array: Any) -> None:
        spec = self.borrow(array, 0).spec
        self.write(array, np.zeros(spec.shape, spec.dtype))

    def convert(self, array: Any, dtype: DType) -> Any:
        """Its values as a contiguous array of another dtype; on the same device, where the library can do that."""
        self.require_plain(array)
        return np.ascontiguousarray(self.fetch(array), dtype)

    def convert_back(self, array: Any, converted: Any) -> None:
        """Gives the array the values of what `convert` made of it."""
        self.write(array, converted)

    def allocator(self, like: ArrayView, shape: tuple[int, ...], dtype: DType) -> Allocator:
        """An allocator of contiguous arrays on the device of `like`. By default it makes NumPy's, for the host only."""
        if like.home:
            raise ArgumentError(f"kernsmith cannot make a {type(like.value).__name__} for the result: pass out")
        return host_allocator(shape, dtype)

    def workspaces(self, nbytes: int, gpu: int) -> Callable[[], tuple[int, object]] | None:
        """A function that gives an address and its owner from the library's pool, for use on its current stream."""
        return None

    def current_stream(self, gpu: int) -> Callable[[object], int] | None:
        """A function that gives the library's current CUDA stream, if it has one. Every launch calls it."""
        return None

    def on_stream(self, stream: int, gpu: int) -> AbstractContextManager[object]:
        """Makes `stream` the library's current one for a block, so that its new arrays and copies belong to it."""
        return nullcontext()

    def has_streams(self) -> bool:
        """Whether `current_stream` may be asked without one of its arrays at hand."""
        return False

    def is_capturing(self) -> bool:
        """Whether its current stream is capturing a CUDA graph."""
        return False

    def finish(self, array: Any) -> None:  # noqa: B027
        """Waits for whatever may still be writing the array."""

    def finish_all(self) -> bool:
        """Waits for its current GPU, and says whether it is using one."""
        return False


def host_allocator(shape: tuple[int, ...], dtype: DType) -> Allocator:
    return Allocator(lambda stream: np.empty(shape, dtype), lambda array: array.ctypes.data)


def is_stream_capturing(stream: object) -> bool:
    """Whether this is the handle of a CUDA stream that is capturing a graph. The default stream never is."""
    if not (isinstance(stream, int) and stream):
        return False
    from kernsmith.backends.cuda import driver

    return driver.is_capturing(stream)


def host_bytes(view: ArrayView) -> Array:
    """The host memory from `view.start` to `view.stop`. It keeps the view alive."""
    interface = {"version": 3, "data": (view.start, False), "shape": (view.stop - view.start,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface, view=view))


def laid_over(memory: Array, view: ArrayView) -> Array:
    """An array with the view's layout, over bytes that stand for those from `view.start` to `view.stop`."""
    return np.ndarray(view.spec.shape, view.spec.dtype, memory, view.address - view.start, view.strides)
