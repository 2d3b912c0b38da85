"""The helper kernels of `support.cu`, which the timer, the exam and the comparison of arrays launch."""

import ctypes
import functools
import struct
from pathlib import Path
from typing import Any

import numpy as np

from kernsmith.backends.contract import DeviceInfo, Span
from kernsmith.backends.cuda.compiler import NvrtcCompiler
from kernsmith.backends.cuda.driver import Allocation, check, cu
from kernsmith.backends.cuda.module import CudaModule, address_of
from kernsmith.build import SourceFile, Sources, Unit
from kernsmith.cache import BinaryCache
from kernsmith.core import dtypes
from kernsmith.core.comparison import Mismatch, Tolerance
from kernsmith.core.dtypes import DType
from kernsmith.errors import DeviceFault

_THREADS = 256
_BLOCKS_PER_MULTIPROCESSOR = 8
_LAYOUTS = {
    "gate": "QI",
    "hold": "QIQ",
    "sweep": "QQ",
    "nothing": "",
    "poison": "II",
    "compare": "QQQQddQii",
    "checksum": "QQQ",
}  # as `struct` spells them

#: In the order of `Kind` in `support.cu`.
_KINDS = ("f4", "f8", "f1", "f2", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")
_INDEX_MASK = (1 << 40) - 1


class SupportKernels:
    """Loads the helper kernels, and launches them on one stream."""

    def __init__(self, device: DeviceInfo, stream: Any) -> None:
        path = Path(__file__).with_name("support.cu")
        unit = Unit(Sources(SourceFile(path.name, path.read_text(), str(path))), symbols=tuple(_LAYOUTS))
        module = CudaModule(BinaryCache().build(NvrtcCompiler(), unit, device.target), (), device, stream)
        self._functions = {name: module.function(name) for name in _LAYOUTS}
        self._most_blocks = device.compute_units * _BLOCKS_PER_MULTIPROCESSOR
        self._shared_bytes, self.stream = device.max_shared_bytes, stream

    def launch(self, name: str, *values: float, items: int = 1, shared_bytes: int = 0, stream: Any = None) -> None:
        """Queues a helper kernel, with enough threads to stride over `items`; by default on its own stream."""
        parameters, packed = _packed(_LAYOUTS[name], values)
        blocks, threads = min(-(-items // _THREADS), self._most_blocks), min(items, _THREADS)
        geometry = (blocks, 1, 1, threads, 1, 1, shared_bytes, self.stream if stream is None else stream)
        launched = cu.cuLaunchKernel(self._functions[name], *geometry, ctypes.addressof(parameters) if packed else 0, 0)
        check(launched, "the kernel faulted", DeviceFault)

    def fill_shared(self, byte: int) -> None:
        """Fills all shared memory. Each block takes all that a multiprocessor has, so the blocks reach every one."""
        most = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        check(cu.cuFuncSetAttribute(self._functions["poison"], most, self._shared_bytes), "poisoning shared memory")
        values, items = (byte * 0x01010101, self._shared_bytes // 4), self._most_blocks * _THREADS
        self.launch("poison", *values, items=items, shared_bytes=self._shared_bytes)

    def synchronize(self) -> None:
        check(cu.cuStreamSynchronize(self.stream), "the kernel faulted", DeviceFault)


@functools.lru_cache(maxsize=64)  # every sample sweeps the same arrays
def _packed(layout: str, values: tuple[float, ...]) -> tuple[Any, list[Any]]:
    packed = [ctypes.create_string_buffer(struct.pack(*each)) for each in zip(layout, values, strict=True)]
    return (ctypes.c_void_p * len(packed))(*map(ctypes.addressof, packed)), packed


def _number_type(dtype: DType) -> DType:
    return np.finfo(dtype).dtype if dtype.kind == "c" else np.dtype(np.uint8) if dtype.kind == "b" else dtype


def _kind(dtype: DType) -> str:
    number = _number_type(dtype)
    return f"{'f' if dtypes.is_float(number) else number.kind}{number.itemsize}"


class Comparer:
    """Compares arrays on the GPU, so that only 16 bytes come back."""

    def __init__(self, support: SupportKernels) -> None:
        self._support = support
        self._result = Allocation(16)
        self._tables: dict[DType, Allocation] = {}

    def supports(self, dtype: DType, *spans: Span) -> bool:
        """Tells whether the kernel knows this dtype, and can load it from these spans: a misaligned load faults."""
        return _kind(dtype) in _KINDS and not any(address_of(span) % _number_type(dtype).itemsize for span in spans)

    def compare(self, got: Span, expected: Span, dtype: DType, tolerance: Tolerance) -> Mismatch | None:
        number = _number_type(dtype)
        count = got.nbytes // number.itemsize
        if not count:
            return None
        wrong, worst = self._reduce(
            "compare",
            *(address_of(got), address_of(expected), count, self._table(number)),
            *(tolerance.rtol, tolerance.atol, self._result.address),
            *(_KINDS.index(_kind(dtype)), number.itemsize),
            items=count,
        )
        index = _INDEX_MASK - (worst & _INDEX_MASK)
        return Mismatch(wrong, index * number.itemsize // dtype.itemsize) if wrong else None

    def checksum(self, span: Span) -> int:
        return self._reduce("checksum", address_of(span), span.nbytes, self._result.address, items=span.nbytes)[0]

    def _reduce(self, kernel: str, *values: float, items: int) -> list[int]:
        """Runs a helper kernel that accumulates in the two words of the result, and returns them."""
        result, stream = np.zeros(2, np.uint64), self._support.stream
        check(cu.cuMemsetD8Async(self._result.address, 0, 16, stream), "the kernel faulted", DeviceFault)
        self._support.launch(kernel, *values, items=items)
        cu.cuMemcpyDtoHAsync(result.ctypes.data, self._result.address, 16, stream)
        self._support.synchronize()
        return [int(word) for word in result]

    def _table(self, dtype: DType) -> int:
        """Returns the address of a table from a small float type's bits to its values, or 0 for any other type."""
        if not dtypes.is_float(dtype) or dtype.itemsize > 2:
            return 0
        if dtype not in self._tables:
            patterns = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
            with np.errstate(invalid="ignore"):
                values = patterns.view(dtype).astype(np.float32)
            table = self._tables[dtype] = Allocation(values.nbytes)
            cu.cuMemcpyHtoDAsync(table.address, values.ctypes.data, values.nbytes, self._support.stream)
            self._support.synchronize()
        return self._tables[dtype].address
