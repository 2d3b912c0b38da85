"""PyTorch's tensors."""

# ruff: noqa: SLF001 - PyTorch has no public way to ask for most of its state, or only a slow one

import copy
import functools
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from kernsmith.arrays.adapter import LEGACY_STREAM, Allocator, ArrayAdapter, CallSource, host_bytes
from kernsmith.arrays.view import ArraySpec, ArrayView, aliased_groups
from kernsmith.core import dtypes
from kernsmith.core.dtypes import Array, DType
from kernsmith.errors import ArgumentError

_ALLOCATION_ALIGNMENT = 64  # on the CPU, and a GPU's is a multiple of it


class TorchAdapter(ArrayAdapter):
    module, type_name = "torch", "Tensor"
    signature = (
        "(dtype := {0}.dtype), {0}.shape, {0}.stride(), {0}.get_device(), {0}.is_neg(), "
        "dtype in complex_types and {0}.is_conj()"
    )
    # This costs less. Complex tensors, which may be lazily conjugated, and single elements always get the full one.
    brief_signature = "{0}.dtype, {0}.get_device(), {0}.is_contiguous(), {0}.is_neg(), {0}.nbytes"
    # A tensor with no memory may have a plain one's signature, and `describe` raises for it.
    address = "({0}.data_ptr() or {0}.numel() and describe({0}))"

    def describe(self, array: Any, stream: int = 0) -> ArrayView:
        if array.device.type not in ("cpu", "cuda") or str(array.layout) != "torch.strided":
            raise ArgumentError(f"it is a {array.layout} tensor on {array.device}; use a dense CPU or CUDA tensor")
        if array.is_nested:
            raise ArgumentError("it is a nested tensor; pass its parts one by one, or a padded tensor")
        try:
            dtype = dtypes.named(str(array.dtype).removeprefix("torch."))
        except TypeError:
            raise ArgumentError(f"{array.dtype} has no counterpart in NumPy or ml_dtypes") from None
        with suppress(RuntimeError, ValueError):  # which is how most tensors that have no storage say so
            storage, spec = array.untyped_storage(), ArraySpec(dtype, tuple(array.shape))
            if not spec.size or (storage.device.type != "meta" and storage.data_ptr()):
                strides = tuple(stride * dtype.itemsize for stride in array.stride())
                gpu = array.device.index if array.is_cuda else None
                return ArrayView(array, spec, strides, array.data_ptr(), gpu, lazy=self.is_lazy(array))
        raise ArgumentError(
            f"it is a {type(array).__name__} with no memory of its own, as a fake tensor, a wrapper, or one inside "
            "torch.vmap or torch.func is; pass a plain tensor that holds the values"
        )

    def intercepts(self, args: Sequence[Any]) -> bool:
        """Every call of an op runs this, so it avoids the module `torch` itself, whose attributes are slow to find."""
        modules = sys.modules
        if modules["torch.compiler"].is_dynamo_compiling():
            return self.is_compiling() and any(isinstance(arg, modules["torch"].Tensor) for arg in args)
        private, tensor, has_tensors = modules["torch._C"], modules["torch._tensor"].Tensor, False
        for arg in args:
            if type(arg) is tensor or type(arg) is modules["torch.nn.parameter"].Parameter:
                if (arg.requires_grad and private.is_grad_enabled()) or (not has_tensors and arg.is_meta):
                    return True
                has_tensors = True
            elif isinstance(arg, tensor):
                return True
        return has_tensors and (
            private._len_torch_dispatch_stack() > 0
            or private._are_functorch_transforms_active()
            or private._is_any_autocast_enabled()
            or private._is_tracing()
            or modules["torch.autograd.forward_ad"]._current_level >= 0
        )

    def is_compiling(self) -> bool:
        if not sys.modules["torch.compiler"].is_dynamo_compiling():
            return False
        import kernsmith.torch.dynamo  # noqa: F401 - Dynamo runs an import statement, and would not run importlib

        return True

    def run_op(self, function: Any, args: Sequence[Any]) -> Any:
        if self.is_compiling():
            from kernsmith.torch.dynamo import run_op
        else:
            from kernsmith.torch.operators import run_op
        return run_op(function, args)

    def require_no_gradient(self, array: Any) -> None:
        torch = self.library
        if (array.requires_grad and torch.is_grad_enabled()) or has_tangent(torch.autograd.forward_ad, array):
            raise ArgumentError(
                "it requires a gradient, which a launch would drop: make the kernel an operator with "
                "ks.torch.operator(kernel, outputs, backward=...), or pass tensor.detach(), or use torch.no_grad()"
            )

    def note_write(self, array: Any) -> None:
        sys.modules["torch._C"]._increment_version((array,))

    def call_source(self, arrays: Sequence[str], written: Sequence[str]) -> CallSource:
        torch, required = self.library, " or ".join(f"{name}.requires_grad" for name in arrays)
        scope = {
            "is_grad_enabled": torch.is_grad_enabled,
            "forward_ad": torch.autograd.forward_ad,
            "complex_types": frozenset({torch.complex32, torch.complex64, torch.complex128}),
            "has_tangent": has_tangent,
            "increment_version": torch._C._increment_version,  # the public one only wraps it
        }
        tangent = f"forward_ad._current_level >= 0 and has_tangent(forward_ad, {', '.join(arrays)})"
        writes = f"increment_version(({', '.join(written)},))" if written else ""
        gradient = f"(({required}) and is_grad_enabled() or {tangent})"
        return CallSource(gradient, writes, "forward_ad._current_level", scope)

    def matcher(self, arrays: Sequence[Any]) -> Callable[..., bool] | None:
        """Dynamo's guard compares types, dispatch keys, devices, dtypes, shapes, strides and `requires_grad`.

        It does not look for tangents, and it is false if one tensor is given twice. Whether gradients are on matters
        only to tensors that require them.
        """
        guards = getattr(self._guards, "TensorGuards", None)
        if (
            guards is None
            or self.library.autograd.forward_ad._current_level >= 0
            or len({*map(id, arrays)}) < len(arrays)
        ):
            return None
        sizes, strides = [[*array.shape] for array in arrays], [[*array.stride()] for array in arrays]
        check: Callable[..., bool] = guards(*arrays, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check
        if not any(array.requires_grad for array in arrays):
            return check
        is_enabled = self.library.is_grad_enabled
        was_enabled = is_enabled()
        return lambda *now: is_enabled() is was_enabled and check(*now)

    def is_by_columns(self, array: Any) -> bool:
        return bool(array.ndim > 1 and array.stride(-2) == 1 and array.stride(-1) != 1)

    def is_lazy(self, array: Any) -> bool:
        return bool(array.is_conj() or array.is_neg())

    def borrow(self, array: Any, stream: Any) -> ArrayView:
        """A lazy tensor's copy is made on `stream`. It has the strides and the alignment that the plan was made for."""
        view = self.describe(array)
        if not (view.lazy and view.spec.size):
            return view
        itemsize = view.spec.dtype.itemsize
        skipped, length = view.address % _ALLOCATION_ALIGNMENT // itemsize, (view.stop - view.start) // itemsize
        with nullcontext() if view.gpu is None else self.on_stream(stream or 0, view.gpu):
            resolved = array.new_empty((skipped + length,))[skipped:]
            resolved.copy_(array.detach().as_strided((length,), (1,)))
        ready_on = None if view.gpu is None else stream or LEGACY_STREAM
        return replace(view, address=resolved.data_ptr(), stream=ready_on, owner=resolved, lazy=False)

    def wrap(self, view: ArrayView) -> Any:
        torch, dtype = self.library, view.spec.dtype
        device = torch.device("cpu") if view.gpu is None else torch.device("cuda", view.gpu)
        if not view.spec.size:
            return torch.empty(view.spec.shape, dtype=getattr(torch, dtype.name), device=device)
        if view.gpu is None:
            memory = torch.from_numpy(host_bytes(view))
        else:
            extent = {"data": (view.start, False), "shape": (view.stop - view.start,)}
            interface = {"version": 2, "typestr": "|u1", **extent}
            memory = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface, view=view), device=device)
        strides = [stride // dtype.itemsize for stride in view.strides]
        return memory.view(getattr(torch, dtype.name)).as_strided(view.spec.shape, strides)

    def poisoning(self, byte: int) -> AbstractContextManager[object]:
        """Fills the free blocks of its caching allocator, but for those that graphs keep."""
        cuda = self.library.cuda
        is_caching = self.has_streams() and cuda.get_allocator_backend() == "native"
        for segment in cuda.memory_snapshot() if is_caching else ():
            for block in () if any(segment["segment_pool_id"]) else segment["blocks"]:
                if block["state"] == "inactive":
                    spec = ArraySpec(np.dtype(np.uint8), (block["size"],))
                    self.wrap(ArrayView(None, spec, (1,), block["address"], segment["device"])).fill_(byte)
        return nullcontext()

    def is_on_host(self, array: Any) -> bool:
        return bool(array.is_cpu)

    def fetch(self, array: Any) -> Array:
        tensor = array.detach().resolve_conj().resolve_neg().cpu().contiguous()
        if not (spec := self.describe(tensor).spec).size:
            return np.empty(spec.shape, spec.dtype)
        as_bytes = tensor.as_strided((spec.size,), (1,)).view(self.library.uint8)
        return np.asarray(as_bytes.numpy().view(spec.dtype).reshape(spec.shape))

    def from_host(self, values: Array, like: Any) -> Any:
        as_bytes = self.library.from_numpy(dtypes.raw_bytes(np.array(values, order="C")))
        return as_bytes.view(like.dtype).reshape(like.shape)

    def copy(self, array: Any) -> Any:
        return array.detach().clone()

    def copy_all(self, arrays: Sequence[Any]) -> list[Any]:
        copies: dict[int, Any] = {}
        for group in aliased_groups([*map(self.describe, arrays)]):  # deepcopy copies a shared storage once
            copies |= copy.deepcopy({index: arrays[index].detach() for index in group})
        return [copies[index] if index in copies else self.copy(array) for index, array in enumerate(arrays)]

    def write(self, array: Any, values: Array) -> None:
        array.copy_(self.from_host(values, array))

    def zero(self, array: Any) -> None:
        array.zero_()

    def convert(self, array: Any, dtype: DType) -> Any:
        return array.detach().to(getattr(self.library, dtype.name)).contiguous()

    def convert_back(self, array: Any, converted: Any) -> None:
        array[...] = converted

    def allocator(self, like: ArrayView, shape: tuple[int, ...], dtype: DType) -> Allocator:
        empty = self._empty(shape, getattr(self.library, dtype.name), like.value.device)
        return Allocator(lambda stream: empty(), self.library.Tensor.data_ptr)

    def workspaces(self, nbytes: int, gpu: int) -> Callable[[], tuple[int, object]]:
        empty = self._empty((nbytes,), self.library.uint8, self.library.device("cuda", gpu))
        return lambda: ((tensor := empty()).data_ptr(), tensor)

    def current_stream(self, gpu: int) -> Callable[[object], int]:
        torch = self.library
        # The private call is the one that Triton and Inductor make: the public one takes microseconds.
        raw = getattr(torch._C, "_cuda_getCurrentRawStream", lambda i: torch.cuda.current_stream(i).cuda_stream)
        return lambda packed: raw(gpu)

    def on_stream(self, stream: int, gpu: int) -> AbstractContextManager[object]:
        cuda = self.library.cuda  # it would take an external handle of 0 as a request for a new stream
        wrapped = cuda.ExternalStream(stream, gpu) if stream > LEGACY_STREAM else cuda.default_stream(gpu)
        return cast(AbstractContextManager[object], cuda.stream(wrapped))

    def has_streams(self) -> bool:
        return bool((torch := self.library) and torch.cuda.is_initialized())

    def is_capturing(self) -> bool:
        return self.has_streams() and bool(self.library.cuda.is_current_stream_capturing())

    def finish(self, array: Any) -> None:
        if array.is_cuda:
            self.library.cuda.synchronize(array.device)

    def finish_all(self) -> bool:
        if is_used := self.has_streams():
            self.library.cuda.synchronize()
        return is_used

    @property
    def _guards(self) -> Any:
        return getattr(getattr(self.library._C, "_dynamo", None), "guards", None)

    def _empty(self, shape: tuple[int, ...], dtype: Any, device: Any) -> Callable[[], Any]:
        """A function that makes a contiguous tensor on the current stream, in the least host time."""
        torch, private = self.library, self.library._C
        # The private call is the one that Inductor makes, in a quarter of the time. It allocates on the current device.
        quick = getattr(self._guards, f"_empty_strided_{device.type}", None)
        usual = functools.partial(torch.empty, shape, dtype=dtype, device=device)
        if quick is None:
            return usual
        strides = tuple(max(math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape)))
        here, index = functools.partial(quick, shape, strides, dtype), device.index
        if device.type == "cpu" or torch.cuda.device_count() == 1:
            return here
        current = private._cuda_getDevice
        return lambda: here() if current() == index else usual()


def is_traced(torch: Any, args: Sequence[Any]) -> bool:
    """Whether a call cannot just be launched: a mode, a tracer or a subclass must see it, or it has meta tensors."""
    if torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
        return True
    plain = (torch.Tensor, torch.nn.Parameter)
    return any(arg.is_meta if type(arg) in plain else isinstance(arg, plain) for arg in args)


def has_tangent(forward_ad: Any, *args: Any) -> bool:
    """Whether forward-mode differentiation is following any of the tensors among these."""
    if forward_ad._current_level < 0:
        return False
    tensor = sys.modules["torch"].Tensor
    return any(isinstance(arg, tensor) and forward_ad.unpack_dual(arg).tangent is not None for arg in args)
