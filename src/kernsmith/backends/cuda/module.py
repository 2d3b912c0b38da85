"""A loaded cubin, and launches of its kernels."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kernsmith.backends.contract import DeviceInfo, Span
from kernsmith.backends.cuda.driver import check, cu, explain
from kernsmith.build import Binary
from kernsmith.errors import LaunchError
from kernsmith.plan import ONE, Constant, Launch, Pointer, Value

_MAX_GRID = (2**31 - 1, 65535, 65535)
_PORTABLE_CLUSTER_BLOCKS = 8


def address_of(span: Span) -> int:
    return int(span.memory.address + span.offset)


class Parameters:
    """A kernel's arguments as the driver takes them: an array of pointers to their bytes."""

    def __init__(self, values: Sequence[bytes]) -> None:
        self._values = [ctypes.create_string_buffer(value, len(value)) for value in values]
        self._pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, self._values))

    @property
    def address(self) -> int:
        return ctypes.addressof(self._pointers) if self._values else 0


class Module:
    """Loaded in the current context. `bind` gives calls that launch on `stream`."""

    def __init__(self, binary: Binary, constants: Sequence[Constant], device: DeviceInfo, stream: Any) -> None:
        self._names, self._device, self._stream = binary.names, device, stream
        self._handle = check(cu.cuModuleLoadData(binary.image), "loading the binary", LaunchError)
        try:
            for constant in constants:
                self._upload(constant)
        except LaunchError:
            self.unload()
            raise

    def function(self, symbol: str) -> Any:
        name = self._names[symbol].encode()
        return check(cu.cuModuleGetFunction(self._handle, name), f"finding the kernel {symbol}", LaunchError)

    def prepare(self, launch: Launch) -> Any:
        """The launch's function, checked against the device's limits and opted in to what it needs."""
        function = self.function(launch.entry)
        _check_parameters(function, launch)
        _check_geometry(function, launch, self._device)
        if launch.shared_bytes > _attribute(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES"):
            _opt_in(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES", launch.shared_bytes)
        if math.prod(launch.cluster) > _PORTABLE_CLUSTER_BLOCKS:
            _opt_in(function, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
        return function

    def bind(self, launch: Launch, arrays: Mapping[int, Span]) -> Callable[[], None]:
        function, config = self.prepare(launch), launch_config(launch, self._stream)
        addresses = {position: address_of(span) for position, span in arrays.items()}
        parameters = Parameters(operand_bytes(launch, addresses))

        def call() -> None:
            if status := cu.cuLaunchKernelEx(config, function, parameters.address, 0)[0]:
                raise LaunchError(f"the launch was refused: {explain(status)}")

        return call

    def unload(self) -> None:
        cu.cuModuleUnload(self._handle)

    def _upload(self, constant: Constant) -> None:
        doing = f"setting the constant {constant.symbol}"
        name = self._names[constant.symbol].encode()
        address, room = check(cu.cuModuleGetGlobal(self._handle, name), doing, LaunchError)
        if len(constant.data) > room:
            raise LaunchError(f"{doing}: it holds {room} bytes, and was given {len(constant.data)}")
        check(cu.cuMemcpyHtoDAsync(address, constant.data, len(constant.data), self._stream), doing, LaunchError)
        check(cu.cuStreamSynchronize(self._stream), doing, LaunchError)


def operand_bytes(launch: Launch, addresses: Mapping[int, int]) -> list[bytes]:
    return [
        operand.data
        if isinstance(operand, Value)
        else (addresses[operand.argument] if isinstance(operand, Pointer) else 0).to_bytes(8, "little")
        for operand in launch.operands
    ]


def launch_config(launch: Launch, stream: Any) -> Any:
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes, config.hStream = launch.shared_bytes, stream
    if launch.cluster != ONE:
        attribute = cu.CUlaunchAttribute()
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        shape = attribute.value.clusterDim
        shape.x, shape.y, shape.z = launch.cluster
        config.attrs, config.numAttrs = [attribute], 1
    return config


def _attribute(function: Any, name: str) -> int:
    attribute = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
    return int(check(cu.cuFuncGetAttribute(attribute, function), f"reading {name}", LaunchError))


def _opt_in(function: Any, name: str, value: int) -> None:
    attribute = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
    check(cu.cuFuncSetAttribute(function, attribute, value), f"setting {name}", LaunchError)


def _check_parameters(function: Any, launch: Launch) -> None:
    """The driver copies as many bytes as the kernel declares, whatever it was given."""
    declared: list[int] = []
    while not (info := cu.cuFuncGetParamInfo(function, len(declared)))[0]:
        declared.append(info[2])
    given = [len(operand.data) if isinstance(operand, Value) else 8 for operand in launch.operands]
    if len(declared) != len(given):
        raise LaunchError(f"{launch.entry} takes {len(declared)} arguments, not {len(given)}")
    for position, (wanted, size) in enumerate(zip(declared, given, strict=True)):
        if wanted != size:
            raise LaunchError(f"argument {position} of {launch.entry} takes {wanted} bytes, not {size}")


def _check_geometry(function: Any, launch: Launch, device: DeviceInfo) -> None:
    """The driver would refuse these too, but says only "invalid argument"."""
    threads, limit = math.prod(launch.block), _attribute(function, "MAX_THREADS_PER_BLOCK")
    if threads > device.max_threads:
        raise LaunchError(f"a block of {threads} threads is over the device's limit of {device.max_threads}")
    if threads > limit:
        raise LaunchError(
            f"a block of {threads} threads is over the {limit} that the kernel's "
            f"{_attribute(function, 'NUM_REGS')} registers a thread or its launch bounds allow"
        )
    shared = launch.shared_bytes + _attribute(function, "SHARED_SIZE_BYTES")
    if shared > device.max_shared_bytes:
        raise LaunchError(f"{shared} bytes of shared memory are over the limit of {device.max_shared_bytes}")
    if any(blocks > most for blocks, most in zip(launch.grid, _MAX_GRID, strict=True)):
        raise LaunchError(f"the grid {launch.grid} is over the limit of {_MAX_GRID}")
    if any(blocks % size for blocks, size in zip(launch.grid, launch.cluster, strict=True)):
        raise LaunchError(f"the grid {launch.grid} is not a multiple of the cluster {launch.cluster}")
