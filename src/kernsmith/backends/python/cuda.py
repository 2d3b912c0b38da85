"""Functions of CUDA arrays. They work on the default stream, as every library does until it is told otherwise."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext

from kernsmith.backends.contract import Conditions, DeviceInfo, Span
from kernsmith.backends.cuda.device import CudaDevice
from kernsmith.backends.cuda.driver import check, cu, make_current
from kernsmith.backends.cuda.module import address_of
from kernsmith.backends.python.call import Location, patience_for
from kernsmith.errors import DeviceFault


class CudaRuntime(CudaDevice):
    def locate(self, span: Span) -> Location:
        return Location(address_of(span), self._info.index, owner=span.memory)

    def enter(self) -> None:
        make_current(self._info.index)

    def finish(self) -> None:
        self.enter()
        check(cu.cuCtxSynchronize(), "the function faulted on the GPU", DeviceFault)

    def poisoning(self, byte: int, sizes: Collection[int]) -> AbstractContextManager[object]:
        """Does nothing, since the array libraries have pools of their own, which their adapters poison."""
        return nullcontext()

    def time_call(self, call: Callable[[], None], conditions: Conditions, host_s: float) -> float:
        return self._timer.time_on_default_stream(call, conditions, patience_for(host_s))


def open_runtime(device: DeviceInfo) -> CudaRuntime:
    return CudaRuntime(device, is_blocking=True)
