"""The CUDA driver API: its error codes as exceptions, its devices and their contexts, and device memory."""

import contextlib
import ctypes
import functools
import uuid
from collections.abc import Iterator
from typing import Any

from kernsmith.backends import forks
from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.cuda.compiler import target_for
from kernsmith.backends.cuda.installation import check_driver, cuda_major
from kernsmith.core.extras import LazyModule
from kernsmith.errors import DeviceError, KernsmithError

cu = LazyModule("cuda.bindings.driver", "cuda")

_MAPPING = "mapping memory on the GPU"


def explain(status: Any) -> str:
    status = cu.CUresult(status)
    _, text = cu.cuGetErrorString(status)
    return f"{text.decode()} ({status.name})" if text else str(status.name)


def check(result: tuple[Any, ...], doing: str, error: type[KernsmithError] = DeviceError) -> Any:
    """Unpacks the (status, *values) that a driver call returns, and raises `error` if the call failed."""
    if result[0]:
        raise error(f"{doing}: {explain(result[0])}")
    return result[1] if len(result) == 2 else result[1:]


def device_attribute(index: int, name: str) -> int:
    attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(check(cu.cuDeviceGetAttribute(attribute, index), f"reading {name}"))


@functools.cache
def list_devices() -> list[DeviceInfo]:
    cuda_major()  # so that missing wheels are reported before a missing driver
    version = ctypes.c_int()
    try:
        status = library().cuDriverGetVersion(ctypes.byref(version))  # cuda-bindings cannot call a driver for CUDA 11
    except OSError:
        raise DeviceError(
            'no NVIDIA driver was found, so there is no CUDA device; backend="opencl" and "c" need none'
        ) from None
    if not status:
        check_driver(version.value)
    check(cu.cuInit(0), "no CUDA device can be used")
    forks.note_started("CUDA")
    driver = f"{version.value // 1000}.{version.value % 1000 // 10}"
    return [_describe(index, driver) for index in range(check(cu.cuDeviceGetCount(), "counting devices"))]


def _describe(index: int, driver: str) -> DeviceInfo:
    attribute = functools.partial(device_attribute, index)
    architecture = f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}"
    return DeviceInfo(
        backend="cuda",
        index=index,
        name=check(cu.cuDeviceGetName(256, index), "naming the device").partition(b"\0")[0].decode(),
        kind="gpu",
        platform="CUDA",
        driver=driver,
        architecture=architecture,
        target=target_for(architecture),
        compute_units=attribute("MULTIPROCESSOR_COUNT"),
        memory_bytes=check(cu.cuDeviceTotalMem(index), "reading the memory's size"),
        max_threads=attribute("MAX_THREADS_PER_BLOCK"),
        max_shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        uuid=f"GPU-{uuid.UUID(bytes=bytes(check(cu.cuDeviceGetUuid(index), 'identifying the device').bytes))}",
    )


@functools.cache
def primary_context(index: int) -> Any:
    """Returns a device's primary context, which PyTorch, CuPy and the runtime API also use."""
    list_devices()
    return check(cu.cuDevicePrimaryCtxRetain(index), f"opening CUDA device {index}")


def make_current(index: int) -> None:
    """Makes a device's context this thread's for good, which only a worker may do."""
    check(cu.cuCtxSetCurrent(primary_context(index)), "entering the CUDA context")


@contextlib.contextmanager
def entered(index: int) -> Iterator[None]:
    """Makes a device's context current, and allows modules to be loaded even while a graph is being captured."""
    check(cu.cuCtxPushCurrent(primary_context(index)), "entering the CUDA context")
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    previous = ctypes.c_int(relaxed)
    _exchange_capture_mode(previous)
    try:
        yield
    finally:
        _exchange_capture_mode(previous)
        cu.cuCtxPopCurrent()


def _exchange_capture_mode(mode: ctypes.c_int) -> None:
    """Swaps this thread's capture mode with `mode`, by ctypes: cuda-bindings cannot pass the new mode in."""
    library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def is_capturing(stream: int) -> bool:
    status, state = cu.cuStreamIsCapturing(stream)
    return not status and bool(state)


def new_event() -> Any:
    """Makes an event that orders work and takes no time stamp. The caller destroys it."""
    return check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING), "making an event")


class Allocation:
    """Device memory in the current context, freed with this object."""

    def __init__(self, nbytes: int) -> None:
        self.address = 0
        self._free = cu.cuMemFree  # at exit, this object may outlive the module's globals
        self.address = int(check(cu.cuMemAlloc(max(nbytes, 1)), f"allocating {nbytes:,} bytes on the GPU"))

    def __del__(self) -> None:
        if self.address:
            self._free(self.address)


class FencedAllocation:
    """At least `nbytes` of device memory between unmapped pages, in the current context and freed with this object.

    It uses the driver's virtual memory management to leave `margin` bytes on either side with no memory, and at least
    a granule.
    """

    def __init__(self, nbytes: int, device: int, margin: int = 0) -> None:
        self._reserved: tuple[Any, int] | None = None
        properties, access = cu.CUmemAllocationProp(), cu.CUmemAccessDesc()
        properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        for location in (properties.location, access.location):
            location.type, location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, device
        access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        least = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        granule = check(cu.cuMemGetAllocationGranularity(properties, least), _MAPPING)

        self.nbytes, margin = (-(-max(each, 1) // granule) * granule for each in (nbytes, margin))
        start = check(cu.cuMemAddressReserve(self.nbytes + 2 * margin, 0, 0, 0), _MAPPING)
        self.address, self._reserved = int(start) + margin, (start, self.nbytes + 2 * margin)
        handle = check(cu.cuMemCreate(self.nbytes, properties, 0), _MAPPING)
        try:
            check(cu.cuMemMap(self.address, self.nbytes, 0, handle, 0), _MAPPING)
        finally:
            cu.cuMemRelease(handle)  # the mapping keeps the memory
        check(cu.cuMemSetAccess(self.address, self.nbytes, [access], 1), _MAPPING)

    def __del__(self, driver: Any = cu) -> None:
        if self._reserved:
            driver.cuCtxSynchronize()  # unlike cuMemFree, unmapping does not wait for queued work
            driver.cuMemUnmap(self.address, self.nbytes)
            driver.cuMemAddressFree(*self._reserved)
