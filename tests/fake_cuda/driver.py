"""The driver's functions, with the rules and error codes that cuda.h gives them.

A method whose name starts with `cu` is exported. A parameter that is annotated `u32` or `i32` is that wide, and any
other is a word. Structures are read through cuda-bindings, so their layouts are NVIDIA's and not kernsmith's.
"""

import bisect
import contextlib
import ctypes
import functools
import inspect
import itertools
import json
import math
import mmap
import os
import struct
import threading
import traceback
import zlib
from ctypes import c_int32 as i32
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from pathlib import Path

from cuda.bindings import driver as cu

import fake_cuda
from fake_cuda import kernels
from fake_cuda.cubin import Cubin
from fake_cuda.model import (
    TENSOR_MAP,
    TENSOR_MAP_BYTES,
    TENSOR_MAP_TAG,
    Block,
    Call,
    Calls,
    Context,
    Event,
    Function,
    Graph,
    Module,
    Pool,
    Resource,
    Stream,
    Texture,
    UserObject,
    covers,
    join,
    memory_at,
)

if fake_cuda.LOGS not in os.environ:
    raise ImportError("the stand-in driver needs a process that was started with fake_cuda.environment()")

DEVICES, NAME = 2, "Stand-in H100"
_ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 132,
    "WARP_SIZE": 32,
    "MAX_THREADS_PER_BLOCK": 1024,
    "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
    "MAX_REGISTERS_PER_MULTIPROCESSOR": 65536,
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 << 10,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 << 10,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 228 << 10,
    "L2_CACHE_SIZE": 50 << 20,
    "CLOCK_RATE": 1_980_000,
    "MEMORY_CLOCK_RATE": 2_619_000,
    "GLOBAL_MEMORY_BUS_WIDTH": 5120,
}
_MEMORY_BYTES, _GRANULE_BYTES, _MAX_GRID = 80 << 30, 2 << 20, (2**31 - 1, 65535, 65535)
#: Where a CUlaunchConfig points at its attributes, and the size of each. cuda-bindings reads only lists that it made.
_ATTRIBUTES_OFFSET, _ATTRIBUTE_BYTES = 40, 72
_LEGACY, _PER_THREAD = 1, 2
_GLOBAL, _THREAD_LOCAL, _RELAXED = range(3)  # the modes of capture
_NEEDS_NO_INIT = ("cuInit", "cuDriverGetVersion", "cuGetErrorName", "cuGetErrorString")
#: Such a call's result is seldom looked at, so its refusal would go unseen.
_RELEASES = ("Free", "FreeAsync", "FreeHost", "Destroy", "Unload", "Unmap", "Unregister", "Release", "PopCurrent")
_RELEASES += ("CloseMemHandle",)
_STALE_BYTE, _MOST_STALE_BYTES = 0xA5, 1 << 20
#: A CUipcMemHandle: the exporting process, its descriptor of the memory, the device, and the size.
_IPC_HANDLE = struct.Struct("<iiiQ44x")
_MAP_FIXED, _READ_WRITE = 0x10, mmap.PROT_READ | mmap.PROT_WRITE
_mmap = ctypes.CFUNCTYPE(u64, u64, u64, i32, i32, i32, u64)(("mmap", ctypes.CDLL(None)))


class Refused(Exception):
    """With the end of a CUresult's name."""


def _require(condition, error="INVALID_VALUE"):
    if not condition:
        raise Refused(error)


def _put(address, value, kind=u64):
    _require(address)
    kind.from_address(address).value = value


def _short(member, prefix):
    return member.name.removeprefix(prefix)


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.capture_mode, self.streams, self.call = [], _GLOBAL, {}, None


class Driver:
    def __init__(self):
        self.version = int(os.environ[fake_cuda.VERSION])
        #: Mistakes that a real driver would let pass, or whose error a caller would not look at.
        self.faults = []
        #: False in the process that reads the others' logs.
        self.keeps_log = True
        self._lock, self._thread, self._is_initialised = threading.RLock(), _Thread(), False
        self._resources, self._handles = {}, itertools.count(0x1000, 0x10)
        self._blocks, self._reserved, self._captures = [], {}, []
        self._finished = {}  # the clock of what the host has waited for
        self._recordings, self._actions, self._texts = [], {}, {}
        if name := os.environ.get(fake_cuda.UNSUPPORTED):
            self._actions[name] = lambda: _require(False, "NOT_SUPPORTED")
        #: Each device's primary context.
        self.primary = [self._new_context(device) for device in range(DEVICES)]

    # For tests, and for the array libraries. None of these is recorded.

    @contextlib.contextmanager
    def recording(self):
        """Gives the calls that any thread makes within the block."""
        self._recordings.append(calls := Calls())
        try:
            yield calls
        finally:
            self._recordings = [each for each in self._recordings if each is not calls]

    @contextlib.contextmanager
    def before(self, prefix, action):
        """Within the block, each function whose name starts with `prefix` first calls `action`."""
        self._actions[prefix] = action
        try:
            yield
        finally:
            del self._actions[prefix]

    def failing(self, prefix, error):
        """Within the block, such functions return CUDA_ERROR_`error`."""
        return self.before(prefix, lambda: _require(False, error))

    @contextlib.contextmanager
    def capturing(self, stream):
        """Gives the graph that `stream` captures within the block, in the strictest mode. It must stay valid."""
        self.cuStreamBeginCapture(stream, _GLOBAL)
        graph = self._stream(stream).capture
        try:
            yield graph
        finally:
            self._end_capture(self._stream(stream))
        assert not graph.is_invalid, "a call invalidated the capture"

    def replay(self, graph, stream=0):
        self.cuGraphLaunch(graph.handle, stream)

    @property
    def thread_state(self):
        """All that a call could leave changed in this thread: its stack of contexts, and its capture mode."""
        return [context.handle for context in self._thread.contexts], self._thread.capture_mode

    @property
    def current_device(self):
        """As the runtime API has it: that of this thread's context, or else the first."""
        return self._thread.contexts[-1].device if self._thread.contexts else 0

    def set_device(self, device):
        """As cudaSetDevice does. None leaves the thread as a new one is."""
        self._is_initialised |= device is not None
        self._thread.contexts[:] = [] if device is None else [*self._thread.contexts[:-1], self.primary[device]]

    def new_stream(self, device=0, is_blocking=False):
        return self._new_stream(self.primary[device], is_blocking).handle

    def is_capturing(self, stream):
        return stream > _PER_THREAD and self._resources[stream].capture is not None

    def allocate(self, nbytes, device, owner, stream=None):
        """A block of a library's own, which must `release` it."""
        with self._lock:
            self._is_initialised = True
            return self._allocate(self.primary[device], owner, max(nbytes, 1), stream)

    def release(self, block):
        block.is_freed = True

    def block_at(self, address):
        """The block that holds an address, freed or not; or None."""
        index = bisect.bisect_right(self._blocks, address, key=lambda block: block.address)
        block = self._blocks[index - 1] if index else None
        return block if block and address < block.address + block.nbytes else None

    def work(self, stream, device=0):
        """Queues some other program's work, and gives a call that later ones may follow."""
        call = Call("work", {}, self.primary[device].handle, device, stream=stream)
        with self._in(device, call):
            self._queue(self._stream(stream), [], lambda: None)
        return call

    def order(self, first, then, device=0):
        """Makes the stream `then` wait for what is queued on `first`, as an event does."""
        with self._in(device):
            join(self._stream(then).clock, self._stream(first).clock)

    def synchronize(self, device, stream=None):
        with self._in(device):
            self.cuCtxSynchronize() if stream is None else self.cuStreamSynchronize(stream)

    def is_over(self, call):
        """Whether the host has waited for the work that a call queued."""
        return covers(self._finished, call.clock)

    def take_logs(self):
        """What other processes have launched, made and freed since the last call: the `name`, `device` and `kernel`
        of each call, its `parameters` in hex, and the `nbytes` of its memory, in a dict. Their faults join this one's.
        """
        entries = []
        for path in sorted(Path(os.environ[fake_cuda.LOGS]).iterdir()):
            entries += map(json.loads, path.read_text().split("\n")[:-1])
            path.unlink()
        self.faults += [entry["fault"] for entry in entries if "fault" in entry]
        return [entry for entry in entries if "fault" not in entry]

    # From libcuda.c

    def handle(self, name, words):
        name = name.decode()
        arguments = {key: kind(word).value for (key, kind), word in zip(_parameters(name), words[:12], strict=False)}
        context = self._thread.contexts[-1] if self._thread.contexts else None
        call = Call(name, arguments, context.handle if context else 0, context and context.device)
        with self._as(call):
            try:
                _require(self._is_initialised or name in _NEEDS_NO_INIT, "NOT_INITIALIZED")
                for prefix, action in list(self._actions.items()):
                    if name.startswith(prefix):
                        action()
                with self._lock:
                    getattr(self, name)(**arguments)
            except Refused as refusal:
                call.error = f"CUDA_ERROR_{refusal}"
                if name.endswith(_RELEASES):
                    self._fault(f"was refused with {call.error}")
            except Exception:
                call.error = "CUDA_ERROR_UNKNOWN"
                self._fault(f"broke the stand-in:\n{traceback.format_exc()}")
            call.clock = call.clock or dict(self._finished)
            for calls in self._recordings:
                calls.append(call)
            if not call.error and (call.kernel or call.resource):
                nbytes, parameters = getattr(call.resource, "nbytes", 0), [each.hex() for each in call.parameters]
                self._log(name=name, device=call.device, kernel=call.kernel, nbytes=nbytes, parameters=parameters)
        return int(getattr(cu.CUresult, call.error or "CUDA_SUCCESS"))

    # Errors and devices

    def cuInit(self, flags: u32):
        self._is_initialised = True

    def cuDriverGetVersion(self, out):
        _put(out, self.version, i32)

    def cuGetErrorName(self, status: i32, out):
        _put(out, self._text(cu.CUresult(status).name))

    def cuGetErrorString(self, status: i32, out):
        _put(out, self._text(_short(cu.CUresult(status), "CUDA_ERROR_").lower().replace("_", " ")))

    def cuDeviceGetCount(self, out):
        _put(out, DEVICES, i32)

    def cuDeviceGet(self, out, device: i32):
        _put(out, self._device(device), i32)

    def cuDeviceGetName(self, out, length: i32, device: i32):
        self._device(device)
        ctypes.memmove(out, NAME.encode() + b"\0", min(length, len(NAME) + 1))

    def cuDeviceGetUuid(self, out, device: i32):
        ctypes.memmove(out, b"stand-in device" + bytes([self._device(device)]), 16)

    def cuDeviceGetPCIBusId(self, out, length: i32, device: i32):
        ctypes.memmove(out, f"0000:F{self._device(device)}:00.0\0".encode(), min(length, 13))

    def cuDeviceTotalMem(self, out, device: i32):
        self._device(device)
        _put(out, _MEMORY_BYTES)

    def cuDeviceGetAttribute(self, out, attribute: i32, device: i32):
        self._device(device)
        _put(out, _ATTRIBUTES[_short(cu.CUdevice_attribute(attribute), "CU_DEVICE_ATTRIBUTE_")], i32)

    # Contexts: each thread has a stack of them

    def cuDevicePrimaryCtxRetain(self, out, device: i32):
        _put(out, self.primary[self._device(device)].handle)

    def cuCtxCreate(self, out, second, third: i32, fourth: i32):
        device = fourth if cu.CUDA_VERSION >= 13000 else third  # CUDA 13 put parameters before the flags
        self._thread.contexts.append(self._new_context(self._device(device)))
        _put(out, self._context.handle)

    def cuCtxDestroy(self, context):
        context = self._find(context, Context, "INVALID_CONTEXT")
        _require(context not in self.primary, "INVALID_CONTEXT")
        context.is_freed = True
        if self._thread.contexts[-1:] == [context]:
            self._thread.contexts.pop()

    def cuCtxPushCurrent(self, context):
        self._thread.contexts.append(self._find(context, Context, "INVALID_CONTEXT"))

    def cuCtxPopCurrent(self, out):
        _require(self._thread.contexts, "INVALID_CONTEXT")
        popped = self._thread.contexts.pop()
        if out:
            _put(out, popped.handle)

    def cuCtxSetCurrent(self, context):
        self._thread.contexts[-1:] = [self._find(context, Context, "INVALID_CONTEXT")] if context else []

    def cuCtxGetCurrent(self, out):
        _put(out, self._thread.contexts[-1].handle if self._thread.contexts else 0)

    def cuCtxGetId(self, context, out):
        context = self._resources.get(context) if context else self._context
        _require(isinstance(context, Context), "INVALID_CONTEXT")
        _require(not context.is_freed, "CONTEXT_IS_DESTROYED")
        _put(out, context.handle)

    def cuCtxGetDevice(self, out):
        _put(out, self._context.device, i32)

    def cuCtxSynchronize(self):
        for stream in self._captures:
            if stream.context is self._context:
                self._refuse_if_capturing(stream)
        self._drain(self._context)

    # Streams and events

    def cuStreamCreate(self, out, flags: u32):
        _put(out, self._made(self._new_stream(self._context, is_blocking=not flags & 1)).handle)

    def cuStreamDestroy(self, stream):
        self._made(self._find(stream, Stream)).is_freed = True

    def cuStreamGetCtx(self, stream, out):
        _put(out, self._stream(stream).context.handle)

    def cuStreamGetId(self, stream, out):
        self._refuse_if_capturing(stream := self._stream(stream))
        _put(out, stream.handle)

    def cuStreamSynchronize(self, stream):
        stream = self._stream(stream)
        self._refuse_if_capturing(stream)
        self._unsafe_during_capture()
        join(self._finished, self._start_of_next(stream))

    def cuStreamWaitEvent(self, stream, event, flags: u32):
        stream, event = self._stream(stream), self._find(event, Event)
        if stream.capture and event.clock:
            stream.capture.is_invalid = True
            raise Refused("STREAM_CAPTURE_ISOLATION")
        join(stream.clock, event.clock)

    def cuEventCreate(self, out, flags: u32):
        _put(out, self._add(Event(self._context)).handle)

    def cuEventDestroy(self, event):
        self._made(self._find(event, Event)).is_freed = True

    def cuEventRecord(self, event, stream):
        event, stream = self._find(event, Event), self._stream(stream)
        _require(event.context is stream.context, "INVALID_HANDLE")
        self._queue(stream, [], lambda: None)
        event.clock, event.elapsed_us = ({}, None) if stream.capture else (dict(stream.clock), stream.elapsed_us)

    def cuEventQuery(self, event):
        self._unsafe_during_capture()
        _require(covers(self._finished, self._find(event, Event).clock), "NOT_READY")

    def cuEventSynchronize(self, event):
        self._unsafe_during_capture()
        join(self._finished, self._find(event, Event).clock)

    def cuEventElapsedTime(self, out, start, stop):
        start, stop = self._find(start, Event), self._find(stop, Event)
        _require(start.clock and stop.clock, "INVALID_HANDLE")
        _require(covers(self._finished, start.clock) and covers(self._finished, stop.clock), "NOT_READY")
        _put(out, 1e-3 * (stop.elapsed_us - start.elapsed_us), ctypes.c_float)

    # Capture and graphs

    def cuThreadExchangeStreamCaptureMode(self, mode):
        wanted = i32.from_address(mode).value
        _require(wanted in (_GLOBAL, _THREAD_LOCAL, _RELAXED))
        _put(mode, self._thread.capture_mode, i32)
        self._thread.capture_mode = wanted

    def cuStreamBeginCapture(self, stream, mode: i32):
        stream = self._stream(stream)
        _require(not stream.is_legacy, "STREAM_CAPTURE_UNSUPPORTED")
        _require(not stream.capture, "ILLEGAL_STATE")
        stream.capture = self._add(Graph(stream.context, mode, threading.get_ident()))
        self._captures.append(stream)

    def cuStreamEndCapture(self, stream, out):
        graph = self._end_capture(self._stream(stream))
        _require(not graph.is_invalid, "STREAM_CAPTURE_INVALIDATED")
        _put(out, graph.handle)

    def cuStreamIsCapturing(self, stream, out):
        stream = self._stream(stream)
        _require(not self._implicit_captures(stream), "STREAM_CAPTURE_IMPLICIT")
        _put(out, 1 + stream.capture.is_invalid if stream.capture else 0, i32)

    def cuStreamGetCaptureInfo(self, stream, state, capture, graph, dependencies, edges, count):
        self.cuStreamIsCapturing(stream, state)
        if captured := self._stream(stream).capture:
            _put(capture, captured.handle)
            _put(graph, captured.handle)
        _put(count if cu.CUDA_VERSION >= 13000 else edges, 0)  # CUDA 12's function has no `edges`

    def cuUserObjectCreate(self, out, pointer, destroy, references: u32, flags: u32):
        _require(references and flags == cu.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        _put(out, self._add(UserObject(None, destroy, pointer, references)).handle)

    def cuGraphRetainUserObject(self, graph, user_object, count: u32, flags: u32):
        user_object = self._find(user_object, UserObject, "INVALID_VALUE")
        self._find(graph, Graph, "INVALID_VALUE").user_objects.extend([user_object] * count)
        user_object.references += 0 if flags == cu.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE else count

    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        graph = self._find(graph, Graph, "INVALID_VALUE")
        instance = self._add(Graph(graph.context, graph.mode, graph.thread, nodes=graph.nodes))
        for each in graph.user_objects:
            self.cuGraphRetainUserObject(instance.handle, each.handle, 1, 0)
        _put(out, instance.handle)

    def cuGraphLaunch(self, graph, stream):
        graph, stream = self._find(graph, Graph, "INVALID_VALUE"), self._stream(stream)
        for _, used, effect in graph.nodes:
            self._queue(stream, [each for each in used if getattr(each, "kind", "") != "graph"], effect)

    def cuGraphDestroy(self, graph):
        graph = self._made(self._find(graph, Graph, "INVALID_VALUE"))
        graph.is_freed = True
        for each in graph.user_objects:
            each.references -= 1
            if not each.references:
                ctypes.CFUNCTYPE(None, ctypes.c_void_p)(each.destroy)(each.pointer)

    def cuGraphExecDestroy(self, graph):
        self.cuGraphDestroy(graph)

    # Memory

    def cuMemGetInfo(self, free, total):
        ours = (each for each in self._blocks if each.context is self._context and not each.is_freed)
        _put(free, _MEMORY_BYTES - sum(block.nbytes for block in ours))
        _put(total, _MEMORY_BYTES)

    def cuMemAlloc(self, out, nbytes):
        self._unsafe_during_capture()
        _put(out, self._allocate(self._context, "device", nbytes).address)

    def cuMemFree(self, address):
        block = self._allocation(address, "device", "pool")
        _require(self._context)
        self._unsafe_during_capture()
        if block.kind == "device":  # a pool's memory is freed with no wait
            self._drain(block.context)
        self._free(block, self._finished)

    def cuMemPoolCreate(self, out, properties):
        self._unsafe_during_capture()
        _put(out, self._add(Pool(None, self._device(cu.CUmemPoolProps(properties).location.id))).handle)

    def cuMemPoolSetAttribute(self, pool, attribute: i32, value):
        self._find(pool, Pool, "INVALID_VALUE")

    def cuMemAllocFromPoolAsync(self, out, nbytes, pool, stream):
        self._allocate_in_order(out, nbytes, self._find(pool, Pool, "INVALID_VALUE").device, stream)

    def cuMemAllocAsync(self, out, nbytes, stream):
        self._allocate_in_order(out, nbytes, self._stream(stream).context.device, stream)

    def cuMemFreeAsync(self, address, stream):
        stream = self._stream(stream)
        block = self._allocation(address, *(["graph"] if stream.capture else ["graph", "pool", "device"]))
        self._queue(stream, [], lambda: None)
        self._free(block, stream.clock)

    def cuMemHostAlloc(self, out, nbytes, flags: u32):
        self._unsafe_during_capture()
        _put(out, self._allocate(self._context, "pinned", nbytes).address)

    def cuMemFreeHost(self, address):
        self._unsafe_during_capture()
        self._drain(self._context)
        self._free(self._allocation(address, "pinned"), self._finished)

    def cuMemHostRegister(self, address, nbytes, flags: u32):
        block = Block(self._context, "registered", address, nbytes)
        self._unsafe_during_capture()
        overlapping = (b for b in self._blocks if b.address < address + nbytes and address < b.address + b.nbytes)
        _require(not any(overlapping), "HOST_MEMORY_ALREADY_REGISTERED")
        self._insert(block)

    def cuMemHostUnregister(self, address):
        _require(self._context)
        _require(self.block_at(address), "HOST_MEMORY_NOT_REGISTERED")
        self._free(block := self._allocation(address, "registered"), self._finished)
        self._blocks.remove(block)  # the address is the host's, which will use it again

    def cuPointerGetAttribute(self, out, attribute: i32, address):
        block = self.block_at(address)
        _require(block and not block.is_freed)
        value, kind = {
            "CONTEXT": (block.context.handle, u64),
            "MEMORY_TYPE": (1 if block.is_on_host else 2, u32),
            "DEVICE_ORDINAL": (block.device, i32),
        }[_short(cu.CUpointer_attribute(attribute), "CU_POINTER_ATTRIBUTE_")]
        _put(out, value, kind)

    def cuMemcpyHtoDAsync(self, destination, source, nbytes, stream):
        self._copy(destination, source, nbytes, stream, [self._holding(destination, nbytes)])

    def cuMemcpyDtoDAsync(self, destination, source, nbytes, stream):
        self._copy(destination, source, nbytes, stream, [self._holding(each, nbytes) for each in (destination, source)])

    def cuMemcpyDtoHAsync(self, destination, source, nbytes, stream):
        self._copy(destination, source, nbytes, stream, [self._holding(source, nbytes)])
        if not self.block_at(destination):  # a copy to pageable memory is over when the call returns
            self.cuStreamSynchronize(stream)

    def cuMemcpyHtoD(self, destination, source, nbytes):
        self.cuStreamSynchronize(0)
        self.cuMemcpyHtoDAsync(destination, source, nbytes, 0)  # it may return once the data is staged

    def cuMemcpyDtoH(self, destination, source, nbytes):
        self.cuMemcpyDtoHAsync(destination, source, nbytes, 0)
        self.cuStreamSynchronize(0)

    def cuMemsetD8Async(self, destination, byte: u32, nbytes, stream):
        used = [self._holding(destination, nbytes)]
        self._queue(self._stream(stream), used, lambda: memory_at(destination, nbytes).fill(byte & 0xFF))

    def cuMemsetD32Async(self, destination, word: u32, count, stream):
        used = [self._holding(destination, 4 * count)]
        self._queue(self._stream(stream), used, lambda: memory_at(destination, count, "u4").fill(word))

    # Memory that processes share

    def cuMemGetAddressRange(self, base, nbytes, address):
        block = self.block_at(address)
        _require(self._context and block and not block.is_freed, "NOT_FOUND")
        _put(base, block.address)
        _put(nbytes, block.nbytes)

    def cuIpcGetMemHandle(self, out, address):
        block = self.block_at(address)
        _require(block and block.context is self._context and block.address == address and not block.is_freed)
        _require(block.kind not in ("pool", "graph", "mapped", "imported") and not block.is_on_host)
        if block.file is None:
            block.file = os.memfd_create("exported")
            os.write(block.file, block.data)
            assert _mmap(address, block.nbytes, _READ_WRITE, mmap.MAP_SHARED | _MAP_FIXED, block.file, 0) == address
        ctypes.memmove(out, _IPC_HANDLE.pack(os.getpid(), block.file, block.device, block.nbytes), _IPC_HANDLE.size)

    def cuIpcOpenMemHandle(self, out, handle, flags: u32):
        process, file, device, nbytes = _IPC_HANDLE.unpack(ctypes.string_at(handle, _IPC_HANDLE.size))
        _require(flags == cu.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        _require(process != os.getpid() and device == self._context.device, "INVALID_CONTEXT")
        with open(f"/proc/{process}/fd/{file}", "r+b") as shared:
            address = _mmap(0, nbytes, _READ_WRITE, mmap.MAP_SHARED, shared.fileno(), 0)
        _put(out, self._insert(Block(self._context, "imported", address, nbytes)).address)

    def cuIpcCloseMemHandle(self, address):
        self._free(self._allocation(address, "imported"), self._finished)

    # Virtual memory

    def cuMemGetAllocationGranularity(self, out, properties, option: i32):
        _put(out, _GRANULE_BYTES)

    def cuMemAddressReserve(self, out, nbytes, alignment, wanted, flags):
        _require(nbytes and not nbytes % _GRANULE_BYTES)
        address = _mmap(0, nbytes, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)  # with no access, so no memory
        _require(address < 1 << 63, "OUT_OF_MEMORY")
        self._reserved[address] = (nbytes, [])
        _put(out, address)

    def cuMemCreate(self, out, nbytes, properties, flags):
        _require(nbytes and not nbytes % _GRANULE_BYTES)
        _put(out, self._add(Resource(self.primary[cu.CUmemAllocationProp(properties).location.id])).handle)

    def cuMemRelease(self, memory):
        self._find(memory, Resource, "INVALID_VALUE").is_freed = True

    def cuMemMap(self, address, nbytes, offset, memory, flags):
        context = self._find(memory, Resource, "INVALID_VALUE").context
        for start, (size, mapped) in list(self._reserved.items()):
            if start <= address and address + nbytes <= start + size:
                _mmap(address, nbytes, _READ_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED, -1, 0)
                mapped.append(self._insert(Block(context, "mapped", address, nbytes)))
                return
        raise Refused("INVALID_VALUE")

    def cuMemSetAccess(self, address, nbytes, descriptions, count):
        self._holding(address, nbytes)

    def cuMemUnmap(self, address, nbytes):
        _require((block := self._allocation(address, "mapped")).nbytes == nbytes)
        self._free(block, self._finished)

    def cuMemAddressFree(self, address, nbytes):
        size, mapped = self._reserved.get(address, (None, []))
        _require(size == nbytes and all(block.is_freed for block in mapped))
        del self._reserved[address]

    # Textures

    def cuArray3DCreate(self, out, description):
        form = cu.CUDA_ARRAY3D_DESCRIPTOR(description)
        self._unsafe_during_capture()
        name = cu.CUarray_format(form.Format).name
        itemsize = 1 if name.endswith("INT8") else 2 if name.endswith(("INT16", "HALF")) else 4
        nbytes = form.Width * (form.Height or 1) * (form.Depth or 1) * form.NumChannels * itemsize
        _put(out, self._allocate(self._context, "array", nbytes).address)

    def cuArrayDestroy(self, array):
        self._free(self._allocation(array, "array"), self._finished)

    def cuMemcpy3D(self, description):
        copy = cu.CUDA_MEMCPY3D(description)
        assert copy.srcPitch == copy.WidthInBytes, "the stand-in copies only packed host memory to an array"
        self.cuMemcpyHtoD(int(copy.dstArray), int(copy.srcHost), copy.WidthInBytes * copy.Height * copy.Depth)

    def cuTexObjectCreate(self, out, resource, sampling, view):
        array = self._allocation(int(cu.CUDA_RESOURCE_DESC(resource).res.array.hArray), "array")
        _put(out, self._add(Texture(self._context, array)).handle)

    def cuTexObjectDestroy(self, texture):
        self._free(self._find(texture, Texture, "INVALID_VALUE"), self._finished)

    # Tensor maps

    def cuTensorMapEncodeTiled(
        self, out, kind: i32, rank: u32, address, extents, strides, box, steps, interleave: i32, swizzle: i32, l2: i32
    ):
        _require(self._context and 1 <= rank <= 5 and not out % 64 and not address % 16)
        _require(all(0 < extent <= 2**32 for extent in memory_at(extents, rank, "u8").tolist()))
        _require(all(not stride % 16 and stride < 2**40 for stride in memory_at(strides, rank - 1, "u8").tolist()))
        _require(all(0 < side <= 256 for side in memory_at(box, rank, "u4").tolist()))
        lists = ((extents, 8 * rank), (strides, 8 * rank - 8), (box, 4 * rank), (steps, 4 * rank))
        described = b"".join([bytes([kind, interleave, swizzle, l2]), *(ctypes.string_at(*each) for each in lists)])
        encoded = TENSOR_MAP.pack(TENSOR_MAP_TAG, address) + zlib.crc32(described).to_bytes(4, "little")
        ctypes.memmove(out, encoded.ljust(TENSOR_MAP_BYTES, b"\0"), TENSOR_MAP_BYTES)

    def cuTensorMapReplaceAddress(self, tensor_map, address):
        _require(self._context and ctypes.string_at(tensor_map, 8) == TENSOR_MAP_TAG and not address % 16)
        _put(tensor_map + 8, address)

    # Modules and launches

    def cuModuleLoadData(self, out, image):
        context = self._context
        self._unsafe_during_capture()
        try:
            module = Module(context, Cubin(image))
        except ValueError:
            raise Refused("INVALID_IMAGE") from None
        for symbol, entry in module.cubin.entries.items():
            most = _ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK"] - entry.shared_bytes
            settable = {"MAX_DYNAMIC_SHARED_SIZE_BYTES": most, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED": 0}
            module.functions[symbol] = self._add(Function(context, module, entry, settable))
        _put(out, self._add(module).handle)

    def cuModuleUnload(self, module):
        module = self._find(module, Module)
        _require(module.context is self._context, "INVALID_CONTEXT")
        self._free(module, self._finished)
        for each in (*module.functions.values(), *module.variables.values()):
            each.is_freed = True

    def cuModuleGetFunction(self, out, module, name):
        function = self._find(module, Module).functions.get(ctypes.string_at(name).decode())
        _require(self._context and function, "NOT_FOUND")
        _put(out, function.handle)

    def cuModuleGetGlobal(self, out, size, module, name):
        module, symbol = self._find(module, Module), ctypes.string_at(name).decode()
        _require(self._context and symbol in module.cubin.variables, "NOT_FOUND")
        if symbol not in module.variables:
            module.variables[symbol] = self._allocate(module.context, "variable", module.cubin.variables[symbol])
        _put(out, module.variables[symbol].address)
        _put(size, module.variables[symbol].nbytes)

    def cuFuncGetAttribute(self, out, attribute: i32, function):
        function = self._find(function, Function)
        known = function.attributes | {
            "MAX_THREADS_PER_BLOCK": function.entry.max_threads,
            "SHARED_SIZE_BYTES": function.entry.shared_bytes,
            "NUM_REGS": function.entry.registers,
            "LOCAL_SIZE_BYTES": 0,
        }
        _put(out, known[_short(cu.CUfunction_attribute(attribute), "CU_FUNC_ATTRIBUTE_")], i32)

    def cuFuncSetAttribute(self, function, attribute: i32, value: i32):
        function, name = self._find(function, Function), cu.CUfunction_attribute(attribute)
        _require(0 <= value <= _ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"] - function.entry.shared_bytes)
        function.attributes[_short(name, "CU_FUNC_ATTRIBUTE_")] = value

    def cuFuncGetParamInfo(self, function, index, offset, size):
        parameters = self._find(function, Function).entry.parameters
        _require(index < len(parameters))
        _put(offset, parameters[index][0])
        _put(size, parameters[index][1])

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, out, function, threads: i32, shared_bytes):
        entry = self._find(function, Function).entry
        by_shared = _ATTRIBUTES["MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"] // (entry.shared_bytes + shared_bytes + 1024)
        _put(out, min(32, 2048 // threads, 65536 // (entry.registers * threads), by_shared), i32)

    def cuLaunchKernel(
        self, function, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32, stream, parameters
    ):
        self._launch(function, (gx, gy, gz), (bx, by, bz), shared_bytes, stream, parameters, {})

    def cuLaunchKernelEx(self, config, function, parameters):
        config, attributes = cu.CUlaunchConfig(config), {}
        first = u64.from_address(config.getPtr() + _ATTRIBUTES_OFFSET).value
        for index in range(config.numAttrs):
            attribute = cu.CUlaunchAttribute(first + index * _ATTRIBUTE_BYTES)
            name = _short(cu.CUlaunchAttributeID(attribute.id), "CU_LAUNCH_ATTRIBUTE_")
            values = tuple(memory_at(attribute.value.getPtr(), 3, "u4").tolist())
            attributes[name] = values if name == "CLUSTER_DIMENSION" else values[0]
        grid = (config.gridDimX, config.gridDimY, config.gridDimZ)
        block = (config.blockDimX, config.blockDimY, config.blockDimZ)
        self._launch(function, grid, block, config.sharedMemBytes, int(config.hStream), parameters, attributes)

    def _launch(self, function, grid, block, shared_bytes, stream, parameters, attributes):
        context, function, stream = self._context, self._find(function, Function), self._stream(stream)
        _require(function.context is context and stream.context is context, "INVALID_HANDLE")
        entry, allowed = function.entry, function.attributes
        _require(all(0 < blocks <= most for blocks, most in zip(grid, _MAX_GRID, strict=True)))
        _require(0 < math.prod(block) <= 1024 and shared_bytes <= allowed["MAX_DYNAMIC_SHARED_SIZE_BYTES"])
        _require(math.prod(block) <= entry.max_threads, "LAUNCH_OUT_OF_RESOURCES")
        cluster = attributes.get("CLUSTER_DIMENSION", (1, 1, 1))
        _require(math.prod(cluster) <= 8 << allowed["NON_PORTABLE_CLUSTER_SIZE_ALLOWED"], "INVALID_CLUSTER_SIZE")
        _require(not any(blocks % size for blocks, size in zip(grid, cluster, strict=True)), "INVALID_CLUSTER_SIZE")

        call = self._thread.call
        call.kernel, call.grid, call.block, call.shared_bytes = entry.name, grid, block, shared_bytes
        call.attributes, call.module = attributes, function.module
        call.parameters = tuple(
            ctypes.string_at(u64.from_address(parameters + 8 * index).value, size)
            for index, (_, size) in enumerate(entry.parameters)
        )
        call.pointers = tuple(address for address in map(_address_in, call.parameters) if self.block_at(address))
        blocks = [*map(self.block_at, call.pointers), *function.module.variables.values()]
        for each in blocks:
            if each.device != context.device and not each.is_on_host:
                self._fault(f"gives {entry.name} on device {context.device} {each}")
        held = (self._resources.get(_address_in(each.data.tobytes())) for each in function.module.variables.values())
        textures = [part for each in held if isinstance(each, Texture) for part in (each, each.array)]
        self._queue(stream, [function.module, *blocks, *textures], lambda: kernels.run(call))

    # What they share

    @property
    def _context(self):
        _require(self._thread.contexts, "INVALID_CONTEXT")
        _require(not self._thread.contexts[-1].is_freed, "CONTEXT_IS_DESTROYED")
        return self._thread.contexts[-1]

    @contextlib.contextmanager
    def _as(self, call):
        """A finaliser may call the driver in the middle of another call."""
        outer, self._thread.call = self._thread.call, call
        try:
            yield
        finally:
            self._thread.call = outer

    @contextlib.contextmanager
    def _in(self, device, call=None):
        with self._lock, self._as(call):
            self._thread.contexts.append(self.primary[device])
            try:
                yield
            finally:
                self._thread.contexts.pop()

    def _note(self, **facts):
        if self._thread.call:
            vars(self._thread.call).update(facts)

    def _fault(self, complaint):
        self.faults.append(f"{self._thread.call.name if self._thread.call else 'a replay'} {complaint}")
        self._log(fault=self.faults[-1])

    def _log(self, **facts):
        if self.keeps_log:
            with open(os.path.join(os.environ[fake_cuda.LOGS], str(os.getpid())), "a") as log:
                log.write(json.dumps(facts) + "\n")

    def _text(self, text):
        return ctypes.addressof(self._texts.setdefault(text, ctypes.create_string_buffer(text.encode())))

    def _device(self, device):
        _require(0 <= device < DEVICES, "INVALID_DEVICE")
        return device

    def _made(self, resource):
        self._note(resource=resource)
        return resource

    def _add(self, resource):
        resource.handle = next(self._handles)
        self._resources[resource.handle] = resource
        return self._made(resource)

    def _find(self, handle, kind, error="INVALID_HANDLE"):
        resource = self._resources.get(handle)
        _require(type(resource) is kind, error)
        if resource.is_freed:
            self._fault(f"uses {resource}, which was freed")
            raise Refused(error)
        return resource

    def _new_context(self, device):
        context = self._add(Context(None, device))
        self._new_stream(context, is_blocking=True)
        return context

    def _new_stream(self, context, is_blocking):
        context.streams.append(stream := self._add(Stream(context, is_blocking)))
        return stream

    def _stream(self, handle):
        """The special handles stand for streams of the current context."""
        self._note(stream=0 if handle == _LEGACY else handle)
        if handle > _PER_THREAD:
            return self._find(handle, Stream)
        context, own = self._context, self._thread.streams
        if handle == _PER_THREAD and context not in own:
            own[context] = self._new_stream(context, is_blocking=True)
        return own[context] if handle == _PER_THREAD else context.streams[0]

    def _start_of_next(self, stream):
        """The clock that new work waits for. The legacy stream and the blocking ones wait for each other."""
        clock, streams = dict(stream.clock), stream.context.streams
        for other in streams if stream.is_legacy else streams[:1] if stream.is_blocking else ():
            join(clock, other.clock if other.is_blocking else {})
        join(clock, self._finished)
        return clock

    def _queue(self, stream, used, effect):
        """`effect` does the work, and may return its microseconds."""
        if self._implicit_captures(stream):
            self._refuse_if_capturing(stream)
        freed = [each for each in used if each.is_freed]
        for each in freed:
            self._fault(f"uses {each}, which was freed")
        if stream.capture:
            _require(not stream.capture.is_invalid, "STREAM_CAPTURE_INVALIDATED")
            stream.capture.nodes.append((self._thread.call, used, effect))
            self._note(is_captured=True)
            return
        stream.clock = self._start_of_next(stream)
        stream.clock[stream] = stream.clock.get(stream, 0) + 1
        self._note(clock=dict(stream.clock))
        for each in used:
            each.uses[stream] = stream.clock[stream]
        stream.elapsed_us += 0 if freed else effect() or 0

    def _drain(self, context):
        for stream in context.streams:
            join(self._finished, stream.clock)

    def _implicit_captures(self, stream):
        blocking = [each for each in self._captures if each.is_blocking and each.context is stream.context]
        return blocking if stream.is_legacy else []

    def _refuse_if_capturing(self, stream):
        for each in [stream] if stream.capture else self._implicit_captures(stream):
            each.capture.is_invalid = True
            raise Refused("STREAM_CAPTURE_UNSUPPORTED" if each is stream else "STREAM_CAPTURE_IMPLICIT")

    def _unsafe_during_capture(self):
        """The rule is in the description of cuThreadExchangeStreamCaptureMode."""
        mode = self._thread.capture_mode
        for stream in self._captures if mode != _RELAXED else ():
            graph = stream.capture
            if graph.mode != _RELAXED if graph.thread == threading.get_ident() else graph.mode == mode == _GLOBAL:
                self._refuse_if_capturing(stream)

    def _end_capture(self, stream):
        _require(graph := stream.capture, "ILLEGAL_STATE")
        _require(graph.mode == _RELAXED or graph.thread == threading.get_ident(), "STREAM_CAPTURE_WRONG_THREAD")
        stream.capture = None
        self._captures.remove(stream)
        return graph

    def _allocate(self, context, kind, nbytes, stream=None):
        _require(nbytes)
        _require(nbytes <= _MEMORY_BYTES, "OUT_OF_MEMORY")
        pages, address = _map_pages(nbytes)
        ctypes.memset(address, _STALE_BYTE, min(nbytes, _MOST_STALE_BYTES))
        return self._insert(Block(context, kind, address, nbytes, stream, pages))

    def _allocate_in_order(self, out, nbytes, device, handle):
        stream = self._stream(handle)
        block = self._allocate(self.primary[device], "graph" if stream.capture else "pool", nbytes, handle)
        self._queue(stream, [block], lambda: None)
        _put(out, block.address)

    def _insert(self, block):
        bisect.insort(self._blocks, block, key=lambda each: each.address)
        return self._made(block)

    def _allocation(self, address, *kinds):
        block = self.block_at(address)
        _require(block and block.address == address and block.kind in kinds and not block.is_freed)
        return block

    def _holding(self, address, nbytes):
        block = self.block_at(address)
        _require(block and address + nbytes <= block.address + block.nbytes)
        return block

    def _free(self, resource, clock):
        if not covers(clock, resource.uses):
            self._fault(f"frees {resource}, which queued work may still use")
        self._made(resource).is_freed = True

    def _copy(self, destination, source, nbytes, stream, used):
        self._queue(self._stream(stream), used, lambda: ctypes.memmove(destination, source, nbytes) and None)


def _map_pages(nbytes):
    """With room after them, so that the address just past a block is in no other."""
    pages = mmap.mmap(-1, nbytes + 1, flags=mmap.MAP_PRIVATE)
    return pages, ctypes.addressof(ctypes.c_char.from_buffer(pages))


def _address_in(parameter):
    """0 if the bytes cannot hold one."""
    if parameter.startswith(TENSOR_MAP_TAG):
        return TENSOR_MAP.unpack_from(parameter)[1]
    return int.from_bytes(parameter, "little") if len(parameter) == 8 else 0


@functools.cache
def _parameters(name):
    declared = list(inspect.signature(getattr(Driver, name)).parameters.values())[1:]
    return [(each.name, u64 if each.annotation is each.empty else each.annotation) for each in declared]


driver = Driver()
_handler = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(u64))(driver.handle)
_slot = ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "fake_cuda_handler")
_slot.value = ctypes.cast(_handler, ctypes.c_void_p).value
