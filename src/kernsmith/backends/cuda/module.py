"""A loaded cubin with its constants and textures, and the checks that a launch of its kernels must pass."""

import functools
import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernsmith.backends.contract import DeviceInfo, KernelResources, LaunchFunction, Span
from kernsmith.backends.cuda import cubin, streams
from kernsmith.backends.cuda.driver import check, cu, device_attribute, entered
from kernsmith.backends.cuda.launch import MAP_BYTES, make_launcher
from kernsmith.backends.cuda.memory import OwnedMemory
from kernsmith.backends.cuda.texture import TextureObject
from kernsmith.backends.cuda.unloading import ModuleUses
from kernsmith.backends.plan import Constant, Launch, Null, Operand, Pointer, TensorMap, Texture, Value
from kernsmith.build import Binary
from kernsmith.errors import LaunchError

_MAX_GRID = (2**31 - 1, 65535, 65535)
_PORTABLE_CLUSTER_BLOCKS, _WARP = 8, 32
_PARAMETER_INFO_SINCE = (12, 4)  # the first driver that has cuFuncGetParamInfo


_scratch: dict[Hashable, OwnedMemory] = {}  # for launches that are not captured


def address_of(span: Span) -> int:
    return int(span.memory.address + span.offset)


class CudaModule:
    """A cubin that is loaded in the current context. The calls that `bind` returns launch on `stream`.

    With `uses`, its launches are followed, so that it can be released.
    """

    def __init__(
        self,
        binary: Binary,
        constants: Sequence[Constant],
        device: DeviceInfo,
        stream: Any,
        uses: ModuleUses | None = None,
    ) -> None:
        self._names, self._device, self._stream, self._uses = binary.names, device, stream, uses
        self._demands, self._textures = binary.demands, list[TextureObject]()
        self._image = binary.image if tuple(map(int, device.driver.split("."))) < _PARAMETER_INFO_SINCE else None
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

    def prepare(self, launch: Launch, codes: Sequence[str]) -> LaunchFunction:
        if (demands := self._demands) is None:
            return self._prepare(launch, codes)
        sizes = demands.scratch_bytes
        scratch = [Pointer(len(codes) + index, True) if any(sizes) else Null() for index in range(len(sizes))]
        launch = replace(launch, operands=(*launch.operands, *scratch), block=(demands.threads, 1, 1))
        start = self._prepare(
            replace(launch, shared_bytes=demands.shared_bytes), [*codes, *"Q" * (any(sizes) * len(sizes))]
        )
        return _with_scratch(start, launch, sizes, self._device.index) if any(sizes) else start

    def _prepare(self, launch: Launch, codes: Sequence[str]) -> LaunchFunction:
        function = self.function(launch.entry)
        _check_parameters(self._parameter_sizes(function, launch.entry), launch)
        _check_geometry(function, launch, self._device)
        if launch.shared_bytes > _attribute(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES"):
            _opt_in(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES", launch.shared_bytes)
        if math.prod(launch.cluster) > _PORTABLE_CLUSTER_BLOCKS:
            _opt_in(function, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
        return make_launcher(function, launch, codes, self._device.index, self._uses)

    def _parameter_sizes(self, function: Any, symbol: str) -> list[int]:
        if self._image:
            return cubin.parameter_sizes(self._image, self._names[symbol])
        sizes: list[int] = []
        while not (info := cu.cuFuncGetParamInfo(function, len(sizes)))[0]:
            sizes.append(info[2])
        return sizes

    def bind(self, launch: Launch, arrays: Mapping[int, Span]) -> Callable[[], None]:
        positions = range(1 + max(arrays, default=-1))
        # Scalars keep their planned values. Scratch buffers are packed after the last array, where a scalar may be.
        operands = tuple(replace(each, argument=None) if isinstance(each, Value) else each for each in launch.operands)
        start = self.prepare(replace(launch, operands=operands), ["Q" * (place in arrays) for place in positions])
        packed_args = [address_of(arrays[position]) if position in arrays else 0 for position in positions]
        return functools.partial(start, int(self._stream), packed_args)

    def resources(self, launch: Launch) -> KernelResources:
        function, demands = self.function(launch.entry), self._demands
        threads, dynamic = (
            (demands.threads, demands.shared_bytes) if demands else (math.prod(launch.block), launch.shared_bytes)
        )
        blocks = check(
            cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, dynamic), "reading the occupancy"
        )
        resident = blocks * -(-threads // _WARP) * _WARP
        return KernelResources(
            registers=_attribute(function, "NUM_REGS"),
            shared_bytes=dynamic + _attribute(function, "SHARED_SIZE_BYTES"),
            spill_bytes=_attribute(function, "LOCAL_SIZE_BYTES"),
            occupancy=resident / device_attribute(self._device.index, "MAX_THREADS_PER_MULTIPROCESSOR"),
        )

    def unload(self) -> None:
        cu.cuModuleUnload(self._handle)
        while self._textures:
            self._textures.pop().destroy()

    def release(self) -> bool:
        return self._uses is not None and self._uses.release(self.unload)

    def _upload(self, constant: Constant) -> None:
        if isinstance(constant, Texture):
            self._textures.append(TextureObject(constant))
            constant = Constant(constant.symbol, self._textures[-1].handle.to_bytes(8, "little"))
        doing = f"setting the constant {constant.symbol}"
        name = self._names[constant.symbol].encode()
        address, room = check(cu.cuModuleGetGlobal(self._handle, name), doing, LaunchError)
        if len(constant.data) > room:
            raise LaunchError(f"{doing}: it holds {room} bytes, and was given {len(constant.data)}")
        check(cu.cuMemcpyHtoDAsync(address, constant.data, len(constant.data), self._stream), doing, LaunchError)
        check(cu.cuStreamSynchronize(self._stream), doing, LaunchError)


def _with_scratch(start: LaunchFunction, launch: Launch, sizes: Sequence[int], device: int) -> LaunchFunction:
    """Wraps a launch so that it also passes scratch buffers, of `sizes` bytes for each block.

    Launches on one stream take turns, so they can share those buffers. A graph may be replayed on any stream, so it
    has buffers of its own.
    """

    def run(stream: int, packed_args: Sequence[Any]) -> None:
        blocks = int(math.prod(launch.grid if launch.grid_from is None else packed_args[launch.grid_from :][:3]))
        held = streams.held_by_graph(stream)
        buffers = _scratch if held is None else held
        thread = stream == streams.PER_THREAD and threading.get_ident()
        packed = list(packed_args)
        for index, size in enumerate(sizes):
            bits = (blocks * size).bit_length()
            if (buffer := buffers.get(key := (device, stream, thread, index, bits))) is None:
                with entered(device):
                    buffer = buffers.setdefault(key, OwnedMemory(1 << bits, device))
            packed.append(buffer.address)
        start(stream, packed)

    return run


def _attribute(function: Any, name: str) -> int:
    attribute = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
    return int(check(cu.cuFuncGetAttribute(attribute, function), f"reading {name}", LaunchError))


def _opt_in(function: Any, name: str, value: int) -> None:
    attribute = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
    check(cu.cuFuncSetAttribute(function, attribute, value), f"setting {name}", LaunchError)


def _check_parameters(declared: Sequence[int], launch: Launch) -> None:
    """Refuses operands that do not match the kernel's parameters, of which the driver would copy the declared sizes."""
    given = [_size_of(operand) for operand in launch.operands]
    if len(declared) != len(given):
        raise LaunchError(f"{launch.entry} takes {len(declared)} arguments, not {len(given)}")
    for position, (wanted, size) in enumerate(zip(declared, given, strict=True)):
        if wanted != size:
            raise LaunchError(f"argument {position} of {launch.entry} takes {wanted} bytes, not {size}")


def _size_of(operand: Operand) -> int:
    return len(operand.data) if isinstance(operand, Value) else MAP_BYTES if isinstance(operand, TensorMap) else 8


def _check_geometry(function: Any, launch: Launch, device: DeviceInfo) -> None:
    """Refuses a launch that is over a limit, of which the driver would say only "invalid argument"."""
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
