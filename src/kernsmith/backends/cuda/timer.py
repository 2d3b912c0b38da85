"""Times kernels with events on a blocked stream.

A batch of samples is queued behind a gate that opens only when the host has finished queueing, so
the GPU never waits for the host inside a sample:

    gate | restore, sweep, event, kernel, event | restore, sweep, event, kernel, event | ...

Two events around a kernel still read a few microseconds more than the kernel costs in a CUDA graph.
That surplus is measured once, on an empty kernel, and subtracted.
"""

import ctypes
import gc
import itertools
import statistics
from collections.abc import Callable, Generator, Sequence
from typing import Any

from kernsmith.backends.contract import Conditions, DeviceInfo, Span
from kernsmith.backends.cuda.driver import Allocation, check, cu, device_attribute, new_event
from kernsmith.backends.cuda.module import address_of
from kernsmith.backends.cuda.support import SupportKernels
from kernsmith.errors import DeviceFault

# The driver blocks the host once about a thousand operations are queued, and the gate would never open.
_MAX_QUEUED = 256
_GRAPH_LAUNCHES = 100
_DEFAULT_STREAM = 0


class CudaTimer:
    def __init__(self, device: DeviceInfo, support: SupportKernels, copy: Callable[[Span, Span], None]) -> None:
        self._support, self._stream, self._copy = support, support.stream, copy
        eviction_bytes = 2 * device_attribute(device.index, "L2_CACHE_SIZE")
        self._eviction = Span(Allocation(eviction_bytes), 0, eviction_bytes)
        # Under unified addressing, pinned memory has the same address on the GPU.
        self._gate = int(check(cu.cuMemHostAlloc(4, cu.CU_MEMHOSTALLOC_DEVICEMAP), "allocating the gate"))
        self._opened = ctypes.c_uint32.from_address(self._gate)
        self._opened.value = 0
        self._events = [check(cu.cuEventCreate(0), "creating an event") for _ in range(_MAX_QUEUED // 2)]
        self._empty_s, self._surplus_s = self._calibrate()

    def time(self, calls: Sequence[Callable[[], Any]], conditions: Conditions, count: int) -> list[float]:
        surplus_s = self._surplus_s[conditions.cold]
        return [max(raw - surplus_s, self._empty_s) for raw in self._raw(calls, conditions, count)]

    def time_on_default_stream(self, call: Callable[[], Any], conditions: Conditions, patience_s: float) -> float:
        """Returns the seconds of the work that any code queues on the default stream, or on streams that it joins.

        The timer's own stream must be a blocking one. The gate opens by itself after `patience_s`, so the code may wait
        for the device. The time for which the device then idles counts.
        """
        (start, stop), ticket = self._events[:2], (self._opened.value + 1) % 2**32
        self.prepare(conditions)
        try:
            self._support.launch("hold", self._gate, ticket, round(patience_s * 1e9), stream=_DEFAULT_STREAM)
            cu.cuEventRecord(start, _DEFAULT_STREAM)
            call()
            cu.cuEventRecord(stop, _DEFAULT_STREAM)
        finally:
            self._opened.value = ticket
        check(cu.cuEventSynchronize(stop), "the function faulted on the GPU", DeviceFault)
        raw_s = 1e-3 * check(cu.cuEventElapsedTime(start, stop), "reading a time", DeviceFault)
        return float(max(raw_s - self._surplus_s[conditions.cold], self._empty_s))

    def prepare(self, conditions: Conditions) -> None:
        for destination, source in conditions.restore:
            self._copy(destination, source)
        for span in [self._eviction] if conditions.cold else conditions.resident:
            self._sweep(span)

    def _raw(self, calls: Sequence[Callable[[], Any]], conditions: Conditions, count: int) -> list[float]:
        operations = len(calls) + len(conditions.restore) + len(conditions.resident) + 3
        batch = max(1, _MAX_QUEUED // operations)
        samples: list[float] = []
        while len(samples) < count:
            samples += self._batch(calls, conditions, min(batch, count - len(samples)))
        return samples

    def _batch(self, calls: Sequence[Callable[[], Any]], conditions: Conditions, count: int) -> list[float]:
        pairs = [self._events[2 * i : 2 * i + 2] for i in range(count)]
        ticket = (self._opened.value + 1) % 2**32
        collects = gc.isenabled()
        gc.disable()  # freeing device memory waits for the device, which would be waiting for us
        try:
            self._support.launch("gate", self._gate, ticket)
            for start, stop in pairs:
                self.prepare(conditions)
                cu.cuEventRecord(start, self._stream)
                for call in calls:
                    call()
                cu.cuEventRecord(stop, self._stream)
        finally:
            self._opened.value = ticket
            if collects:
                gc.enable()
        self._support.synchronize()
        return [1e-3 * check(cu.cuEventElapsedTime(*pair), "reading a time", DeviceFault) for pair in pairs]

    def _sweep(self, span: Span) -> None:
        self._support.launch("sweep", address_of(span), span.nbytes // 16, items=max(1, span.nbytes // 16))

    def _calibrate(self) -> tuple[float, dict[bool, float]]:
        """Returns an empty kernel's time in a graph, and how much more a cold and a warm sample of it read."""

        def nothing() -> None:
            self._support.launch("nothing")

        # Loading a kernel at its first launch waits for the device, which must not happen behind the gate.
        nothing()
        self._sweep(self._eviction)
        self._support.synchronize()
        small = [self._eviction.part(0, 1 << 16)]
        alone = {c: statistics.median(self._raw([nothing], Conditions((), small, c), 41)) for c in (True, False)}

        executable = captured([nothing], _GRAPH_LAUNCHES, self._stream)

        def replay() -> None:
            check(cu.cuGraphLaunch(executable, self._stream), "replaying a graph")

        replay()
        self._support.synchronize()
        whole = statistics.median(self._batch([replay], Conditions((), small, False), 1)[0] for _ in range(5))
        cu.cuGraphExecDestroy(executable)
        empty_s = (whole - alone[False]) / (_GRAPH_LAUNCHES - 1)
        return empty_s, {cold: max(0.0, seconds - empty_s) for cold, seconds in alone.items()}


def captured(calls: Sequence[Callable[[], Any]], count: int, stream: Any) -> Any:
    """Returns an executable CUDA graph of `count` runs, which the caller destroys."""
    doing = "capturing a graph"
    check(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED), doing)
    try:
        for call in [*calls] * count:
            call()
    finally:
        graph = check(cu.cuStreamEndCapture(stream), doing)
    try:
        return check(cu.cuGraphInstantiate(graph, 0), doing)
    finally:
        cu.cuGraphDestroy(graph)


def repeated(calls: Sequence[Callable[[], Any]], count: int, stream: Any) -> Generator[None, None, None]:
    """Keeps the GPU busy by replaying a graph of `count` runs, with the next replay always queued behind it."""
    graph, faulted = captured(calls, count, stream), "the kernel faulted"
    events = [new_event(), new_event()]
    try:
        for turn in itertools.count():
            check(cu.cuGraphLaunch(graph, stream), faulted, DeviceFault)
            cu.cuEventRecord(events[turn % 2], stream)
            if turn:
                check(cu.cuEventSynchronize(events[1 - turn % 2]), faulted, DeviceFault)
                yield
    finally:
        drained = cu.cuStreamSynchronize(stream)
        cu.cuGraphExecDestroy(graph)
        for event in events:
            cu.cuEventDestroy(event)
        check(drained, faulted, DeviceFault)
