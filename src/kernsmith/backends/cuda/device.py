"""A CUDA device, with one stream. Restoring, comparing and timing all happen on it."""

import functools
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from kernsmith.backends.contract import Conditions, DeviceInfo, Fence, Loan, Span
from kernsmith.backends.cuda.driver import Allocation, FencedAllocation, check, cu, make_current
from kernsmith.backends.cuda.ipc import BorrowedAllocation
from kernsmith.backends.cuda.module import CudaModule, address_of
from kernsmith.backends.cuda.support import Comparer, SupportKernels
from kernsmith.backends.cuda.timer import CudaTimer, repeated
from kernsmith.backends.plan import Constant
from kernsmith.build import Binary
from kernsmith.core import comparison
from kernsmith.core.comparison import Mismatch, Tolerance
from kernsmith.core.dtypes import Bytes, DType
from kernsmith.errors import DeviceFault

#: The unmapped addresses on either side of what kernels write, while the caller's memory is mapped. No 32-bit index
#: reaches past them, even with elements of 32 bytes.
_MARGIN_BYTES = 128 << 30


class CudaDevice:
    def __init__(self, info: DeviceInfo, is_blocking: bool = False) -> None:
        """With `is_blocking`, its work and that of the default stream take effect in the order queued."""
        self._info = info
        make_current(info.index)
        flags = cu.CUstream_flags.CU_STREAM_DEFAULT if is_blocking else cu.CUstream_flags.CU_STREAM_NON_BLOCKING
        self._stream = check(cu.cuStreamCreate(flags), "making a stream")
        self._support = SupportKernels(info, self._stream)
        self._comparer = Comparer(self._support)
        self._timer = CudaTimer(info, self._support, self.copy)
        self._borrowed: dict[bytes, BorrowedAllocation] = {}

    def allocate(self, nbytes: int) -> Span:
        memory = FencedAllocation(nbytes, self._info.index, _MARGIN_BYTES) if self._borrowed else Allocation(nbytes)
        return Span(memory, 0, nbytes)

    def fenced(self, nbytes: int, fence: Fence) -> Span:
        memory = FencedAllocation(nbytes + fence.gap, self._info.index, _MARGIN_BYTES if self._borrowed else 0)
        self.fill(Span(memory, 0, memory.nbytes), 0xFF)
        return Span(memory, fence.offset(nbytes, memory.nbytes), nbytes)

    def borrow(self, loan: Loan) -> Span:
        if not self._borrowed:
            FencedAllocation(1, self._info.index, _MARGIN_BYTES)  # which raises where there can be no margins
        if loan.handle not in self._borrowed:
            self._borrowed[loan.handle] = BorrowedAllocation(loan)
        return Span(self._borrowed[loan.handle], loan.offset, loan.nbytes)

    def checksum(self, span: Span) -> int:
        return self._comparer.checksum(span)

    def give_back(self) -> None:
        self._support.synchronize()
        while self._borrowed:
            self._borrowed.popitem()[1].close()

    def snapshot(self, source: Span) -> Span:
        self.copy(kept := Span(Allocation(source.nbytes), 0, source.nbytes), source)
        return kept

    def hold(self, data: Bytes) -> Span:
        held = Span(Allocation(len(data)), 0, len(data))
        self.refresh(held, data)
        return held

    def refresh(self, held: Span, data: Bytes) -> None:
        self._transfer(cu.cuMemcpyHtoDAsync, address_of(held), data.ctypes.data, len(data))
        self._support.synchronize()

    def copy(self, destination: Span, held: Span) -> None:
        self._transfer(cu.cuMemcpyDtoDAsync, address_of(destination), address_of(held), held.nbytes)

    def fill(self, destination: Span, byte: int) -> None:
        self._transfer(cu.cuMemsetD8Async, address_of(destination), byte, destination.nbytes)

    def download(self, source: Span, into: Bytes) -> None:
        self._transfer(cu.cuMemcpyDtoHAsync, into.ctypes.data, address_of(source), source.nbytes)
        self._support.synchronize()

    def compare(self, got: Span, held: Span, dtype: DType, tolerance: Tolerance) -> Mismatch | None:
        if self._comparer.supports(dtype, got, held):
            return self._comparer.compare(got, held, dtype, tolerance)
        ours, theirs = np.empty((2, got.nbytes), np.uint8)  # structs and misaligned numbers are compared on the host
        self.download(got, ours)
        self.download(held, theirs)
        return comparison.compare(ours.view(dtype), theirs.view(dtype), tolerance)

    def load(self, binary: Binary, constants: Sequence[Constant]) -> CudaModule:
        return CudaModule(binary, constants, self._info, self._stream)

    def run(self, calls: Sequence[Callable[[], Any]], started: Callable[[], None]) -> None:
        started()
        try:
            for call in calls:
                call()
        finally:  # a refusal may be an earlier launch's fault, seen late
            self._support.synchronize()

    def run_poisoned(
        self, calls: Sequence[Callable[[], Any]], started: Callable[[], None], byte: int, shared_bytes: int
    ) -> None:
        poison = functools.partial(self._support.fill_shared, byte)
        self.run([each for call in calls for each in (poison, call)], started)

    def time(self, calls: Sequence[Callable[[], Any]], conditions: Conditions, count: int) -> list[float]:
        return self._timer.time(calls, conditions, count)

    def prepare(self, conditions: Conditions) -> None:
        """Queues what comes before a timed run: restoring the arrays, and flushing or filling L2."""
        self._timer.prepare(conditions)

    def repeated(self, calls: Sequence[Callable[[], Any]], count: int) -> Generator[None, None, None]:
        make_current(self._info.index)
        yield from repeated(calls, count, self._stream)

    def _transfer(self, copy: Any, destination: int, source: int, nbytes: int) -> None:
        if nbytes:
            check(copy(destination, source, nbytes, self._stream), "the kernel faulted", DeviceFault)
