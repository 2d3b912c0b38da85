"""When a module in the caller's process can be unloaded: no graph has captured it, and its launches are over.

The driver tells neither, and synchronising the context would spoil any capture. A warm launch has no time to ask, so:

- The legacy stream cannot be captured, and is waited for as a whole.
- On another stream, a prepared launch asks about capture the first time, and records an event to wait for.
- A later launch on such a stream may have been captured, so its module stays.
"""

import contextlib
from collections import deque
from collections.abc import Callable
from typing import Any

from kernsmith.backends.cuda.driver import check, cu, entered, new_event
from kernsmith.errors import DeviceError

_LEGACY_STREAMS = (0, 1)  # the null stream, and CU_STREAM_LEGACY
#: A module that serves more signatures than this is worth keeping.
_MOST_EVENTS = 16


class ModuleUses:
    """What is known of one module's launches. `released` is its context's queue of modules to unload."""

    def __init__(self, device: int, released: deque[Callable[[], None]]) -> None:
        self._device, self._released = device, released
        self._events: list[Any] = []
        self._is_on_legacy_stream = False
        #: Whether the module must stay loaded for good.
        self.is_kept = False

    def note_launch(self, stream: int, is_first: bool) -> bool:
        """Notes a launch that was just queued. Returns whether more of them on that stream would change nothing."""
        if stream in _LEGACY_STREAMS:
            self._is_on_legacy_stream = True
        elif not (is_first and self._record_event(stream)):
            self.is_kept = True
        if is_first and self._released:
            self._unload_released(stream)
        return self.is_kept or stream in _LEGACY_STREAMS

    def release(self, unload: Callable[[], None]) -> bool:
        """Queues the module for unloading, unless it is kept. That waits for a launch, whose stream shows a capture."""

        def wait_and_unload() -> None:
            if self._is_on_legacy_stream:
                check(cu.cuStreamSynchronize(0), "waiting for a module's kernels")
            for event in self._events:
                check(cu.cuEventSynchronize(event), "waiting for a module's kernels")
                cu.cuEventDestroy(event)
            unload()

        if not self.is_kept:
            self._released.append(wait_and_unload)
        return not self.is_kept

    def _record_event(self, stream: int) -> bool:
        with contextlib.suppress(DeviceError), entered(self._device):
            if len(self._events) < _MOST_EVENTS and _is_outside_capture(stream):
                event = new_event()
                self._events.append(event)
                check(cu.cuEventRecord(event, stream), "recording an event")
                return True
        return False

    def _unload_released(self, stream: int) -> None:
        """A kernel's fault is left for the caller's next wait to report. Another thread may empty the queue first."""
        with contextlib.suppress(DeviceError, IndexError), entered(self._device):
            while self._released and _is_outside_capture(stream) and _is_outside_capture(0):
                self._released.popleft()()


def _is_outside_capture(stream: int) -> bool:
    """For the legacy stream, the driver answers with an error while any blocking stream is being captured."""
    status, state = cu.cuStreamIsCapturing(stream)
    return not (status or state)
