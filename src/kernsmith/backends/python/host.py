"""Functions of host arrays, whose time is the clock's."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager

import numpy as np

from kernsmith.backends.contract import Conditions, DeviceInfo, Span
from kernsmith.backends.host.device import HostDevice
from kernsmith.backends.host.library import HostCall
from kernsmith.backends.host.state import heap_poisoned
from kernsmith.backends.python.call import Location

# NumPy and glibc each keep seven freed blocks of every small size, and hand them out again as they are.
_SMALL_BYTES, _KEPT_BLOCKS = 1032, 14


class HostRuntime(HostDevice):
    def locate(self, span: Span) -> Location:
        return Location(span.memory.ctypes.data + span.offset, owner=span.memory)

    def enter(self) -> None:
        """Does nothing, since every thread has the host."""

    def finish(self) -> None:
        """Does nothing, since the host queues no work."""

    def poisoning(self, byte: int, sizes: Collection[int]) -> AbstractContextManager[object]:
        for nbytes in (nbytes for nbytes in sizes if nbytes <= _SMALL_BYTES):
            [np.full(nbytes, byte, np.uint8) for _ in range(_KEPT_BLOCKS)]
        return heap_poisoned(byte)

    def time_call(self, call: Callable[[], None], conditions: Conditions, host_s: float) -> float:
        return self.time([HostCall(run=call, run_nothing=lambda: None, times_itself=False)], conditions, 1)[0]


def open_runtime(device: DeviceInfo) -> HostRuntime:
    return HostRuntime()
