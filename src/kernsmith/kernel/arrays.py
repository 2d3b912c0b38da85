"""Arrays of NumPy, PyTorch and CuPy, described alike. Neither library is imported here."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernsmith import dtypes
from kernsmith.dtypes import Array, DType
from kernsmith.errors import ArgumentError


@dataclass(frozen=True)
class ArraySpec:
    """What geometry and metrics see of an array argument."""

    dtype: DType
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]


@dataclass(frozen=True)
class ArrayView:
    """An array argument: what it holds, and where."""

    value: Any
    spec: ArraySpec
    strides: tuple[int, ...]  # in bytes
    address: int
    gpu: int | None = None  # the CUDA device; None is the host

    @property
    def contiguous(self) -> bool:
        return self.spec.size == 0 or self._is_packed(slice(None, None, -1))

    @property
    def fortran(self) -> bool:
        return self._is_packed(slice(None))

    def overlaps(self, other: "ArrayView") -> bool:
        """For contiguous arrays."""
        end = min(self.address + self.spec.nbytes, other.address + other.spec.nbytes)
        return self.gpu == other.gpu and max(self.address, other.address) < end

    def _is_packed(self, fastest_first: slice) -> bool:
        step = self.spec.dtype.itemsize
        for length, stride in zip(self.spec.shape[fastest_first], self.strides[fastest_first], strict=True):
            if length > 1 and stride != step:
                return False
            step *= length
        return True


def _is_from(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def view_of(value: Any) -> ArrayView | None:
    """None for anything that is not an array."""
    if isinstance(value, np.ndarray):
        return ArrayView(value, ArraySpec(value.dtype, value.shape), value.strides, value.ctypes.data)
    if _is_from(value, "torch", "Tensor"):
        return _view_of_tensor(value)
    if _is_from(value, "cupy", "ndarray"):
        return ArrayView(value, ArraySpec(value.dtype, value.shape), value.strides, value.data.ptr, value.device.id)
    return None


def _view_of_tensor(tensor: Any) -> ArrayView:
    if tensor.device.type not in ("cpu", "cuda") or str(tensor.layout) != "torch.strided":
        raise ArgumentError(f"it is a {tensor.layout} tensor on {tensor.device}; use a dense CPU or CUDA tensor")
    if tensor.is_conj() or tensor.is_neg():
        raise ArgumentError("it is a lazily conjugated or negated view; call .resolve_conj().resolve_neg()")
    try:
        dtype = dtypes.named(str(tensor.dtype).removeprefix("torch."))
    except TypeError:
        raise ArgumentError(f"{tensor.dtype} has no counterpart in NumPy or ml_dtypes") from None
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    gpu = tensor.device.index if tensor.is_cuda else None
    return ArrayView(tensor, ArraySpec(dtype, tuple(tensor.shape)), strides, tensor.data_ptr(), gpu)


def to_numpy(value: Any) -> Array:
    """The values on the host; a copy only if they are not there already."""
    if _is_from(value, "cupy", "ndarray"):
        return np.asarray(value.get())
    if _is_from(value, "torch", "Tensor"):
        tensor = value.detach().resolve_conj().resolve_neg().cpu().contiguous()
        spec = _view_of_tensor(tensor).spec
        if not spec.size:
            return np.empty(spec.shape, spec.dtype)
        as_bytes = tensor.as_strided((spec.size,), (1,)).view(sys.modules["torch"].uint8)
        return np.asarray(as_bytes.numpy().view(spec.dtype).reshape(spec.shape))
    return np.asarray(value)


def duplicate(value: Any) -> Any:
    """An array of the same kind that can be changed without harm; anything else, as it is."""
    if _is_from(value, "torch", "Tensor"):
        return value.detach().clone()
    return value.copy() if view_of(value) else value
