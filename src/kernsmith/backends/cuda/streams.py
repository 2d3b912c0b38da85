"""The caller's CUDA streams: making one wait for another, and keeping objects alive for the work queued on one."""

import collections
import contextlib
import ctypes
import gc
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from kernsmith.backends.cuda.driver import check, cu, entered, is_capturing, library, new_event
from kernsmith.backends.forks import is_inherited
from kernsmith.errors import DeviceError, DeviceFault

#: The handles of the two default streams. 0 means the legacy one too.
LEGACY, PER_THREAD = 1, 2

_UNUSABLE = -1
_SEMAPHORE_BYTES = 32  # a sem_t on 64-bit Linux
_OLDEST_GENERATION = 2

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p


def order(first: int, then: int, device: int) -> None:
    """Makes later work on the stream `then` wait for what is queued on `first`.

    An event cannot cross the edge of a capture. So the host waits for `first` if only `then` is capturing, and nothing
    waits for work that has only been captured.
    """
    if (first or LEGACY) == (then or LEGACY):
        return
    with entered(device):
        capture = _capture_of(first)
        if capture == _capture_of(then):
            event = new_event()
            try:
                if not cu.cuEventRecord(event, first)[0]:  # it is refused for a stream of another device
                    check(cu.cuStreamWaitEvent(then, event, 0), "making one stream wait for another")
                    return
            finally:
                cu.cuEventDestroy(event)  # a wait that is already queued still holds
        if capture is None:
            check(cu.cuStreamSynchronize(first), "a kernel faulted", DeviceFault)


def keep_alive(owners: object, stream: int, device: int) -> None:
    """Holds `owners` until what is queued on `stream` has run; if that is capturing, until its graph is destroyed.

    They are dropped by a later call of this function, or by a full garbage collection.
    """
    with entered(device):
        if (held := held_by_graph(stream)) is not None:
            held[id(owners)] = owners
            return
        check(cu.cuEventRecord(event := new_event(), stream), "recording an event")
        _drop_finished()
        _queued.append(_QueuedOwners(device, event, owners))


def held_by_graph(stream: int) -> dict[Hashable, Any] | None:
    """Returns a dict that lives as long as the graph that `stream` is capturing, or None if it captures none."""
    if stream <= LEGACY or not is_capturing(stream):  # which is quicker to ask
        return None
    status, state, capture, graph, *_ = cu.cuStreamGetCaptureInfo(stream)
    if status or state != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE:
        return None
    if (known := _graphs.get(int(capture))) is None:
        _drop_destroyed()
        known = _graphs.setdefault(int(capture), _GraphOwners(_posted_on_destruction(graph), {}))
    return known.held


class _QueuedOwners(NamedTuple):
    device: int
    event: Any
    owners: object


class _GraphOwners(NamedTuple):
    semaphore: ctypes.c_void_p
    held: dict[Hashable, Any]


_queued: collections.deque[_QueuedOwners] = collections.deque()
_graphs: dict[int, _GraphOwners] = {}  # by the capture's id, which the driver never uses again


def _capture_of(stream: int) -> int | None:
    """Returns the id of the stream's capture, if any. The legacy stream is unusable while a blocking one captures."""
    status, state, capture, *_ = cu.cuStreamGetCaptureInfo(stream)
    return _UNUSABLE if status else int(capture) if state else None


def _posted_on_destruction(graph: Any) -> ctypes.c_void_p:
    """Returns a semaphore that the driver posts once a graph and its instances are destroyed, and none is running.

    The driver calls a user object's destructor on a thread of its own, which must not wait for the GIL. It may
    do so as the process exits, so the semaphore's few bytes are never freed.
    """
    semaphore, user_object = ctypes.c_void_p(_libc.malloc(_SEMAPHORE_BYTES)), ctypes.c_void_p()
    _libc.sem_init(semaphore, 0, 0)
    no_sync = int(cu.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    status = library().cuUserObjectCreate(ctypes.byref(user_object), semaphore, _libc.sem_post, 1, no_sync)
    move = int(cu.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
    status = status or library().cuGraphRetainUserObject(ctypes.c_void_p(int(graph)), user_object, 1, move)
    check((status,), "tying memory to a CUDA graph")
    return semaphore


def _drop_finished() -> None:
    """Drops the oldest owners whose work is over. Each is taken out before it is asked about, as threads share them."""
    with contextlib.suppress(IndexError):
        while True:
            oldest = _queued.popleft()
            if cu.cuEventQuery(oldest.event)[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
                _queued.appendleft(oldest)
                return
            cu.cuEventDestroy(oldest.event)


def _drop_destroyed() -> None:
    """Drops what destroyed graphs held. Only one thread can take a semaphore's one post."""
    for capture, known in _graphs.copy().items():
        if not _libc.sem_trywait(known.semaphore):
            del _graphs[capture]


def _after_collection(phase: str, details: Mapping[str, int]) -> None:
    if details["generation"] == _OLDEST_GENERATION and phase == "stop" and not is_inherited("CUDA"):
        _drop_destroyed()
        with contextlib.suppress(DeviceError, IndexError), entered(_queued[0].device):
            _drop_finished()


gc.callbacks.append(_after_collection)
