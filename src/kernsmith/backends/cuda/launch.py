"""The call of `cuLaunchKernelEx`. It goes through ctypes with every structure built beforehand, to save host time."""

import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any

from kernsmith.backends.contract import LaunchFunction
from kernsmith.backends.cuda.driver import cu, entered, explain, library
from kernsmith.backends.cuda.unloading import ModuleUses
from kernsmith.backends.plan import ONE, Launch, TensorMap, Value, packed_position
from kernsmith.errors import LaunchError

_ARGUMENT_BYTES = 8
_GRID = struct.Struct("<3I")

MAP_BYTES = 128
_REMEMBERED_MAPS = 64  # addresses; an allocator hands out the same few again and again


class _Config(ctypes.Structure):
    """The driver's CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


def _attributes(launch: Launch) -> list[bytes]:
    """Returns the launch's CUlaunchAttribute structs, each of which is a number, padding and a union of 64 bytes."""
    names, pack = cu.CUlaunchAttributeID, struct.Struct("<I4x3I52x").pack
    cluster = [pack(names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, *launch.cluster)] if launch.cluster != ONE else []
    pdl = [pack(names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0)] if launch.pdl else []
    cooperative = [pack(names.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1, 0, 0)] if launch.cooperative else []
    return cluster + pdl + cooperative


def make_launcher(
    function: Any, launch: Launch, codes: Sequence[str], device: int, uses: ModuleUses | None = None
) -> LaunchFunction:
    """Returns a function that launches a kernel, given a stream and the packed arguments.

    The driver takes a pointer to each argument's bytes. A call's arguments are written into one buffer, into which
    those pointers already point. An operand that never changes has a buffer of its own. A thread that finds the
    buffers in use goes on to a spare launcher, which has others.
    """
    layout = struct.Struct(
        "<" + "".join(f"{c}{_ARGUMENT_BYTES - struct.calcsize(c)}x" for c in (c or "?" for c in codes))
    )
    packed = ctypes.create_string_buffer(layout.size)
    kept: list[Any] = []
    parameters = (ctypes.c_void_p * len(launch.operands))()
    maps: list[tuple[int, EncodedTensorMap]] = []
    for index, operand in enumerate(launch.operands):
        if isinstance(operand, TensorMap):
            maps.append((operand.argument, EncodedTensorMap(operand, device)))
            parameters[index] = maps[-1][1].pointer
        elif (position := packed_position(operand, codes)) is not None:
            parameters[index] = ctypes.addressof(packed) + _ARGUMENT_BYTES * position
        else:
            kept.append(ctypes.create_string_buffer(operand.data if isinstance(operand, Value) else bytes(8)))
            parameters[index] = ctypes.addressof(kept[-1])

    config = _Config(launch.grid, launch.block, launch.shared_bytes)
    if attributes := _attributes(launch):
        kept.append(ctypes.create_string_buffer(b"".join(attributes)))
        config.attributes, config.attribute_count = ctypes.addressof(kept[-1]), len(attributes)
    # ctypes converts these once here, and not on every call.
    how, what, operands = ctypes.byref(config), ctypes.c_void_p.from_param(int(function)), ctypes.byref(parameters)
    pack, send = functools.partial(layout.pack_into, packed, 0), library().cuLaunchKernelEx
    grid = launch.grid_from is not None and slice(launch.grid_from, launch.grid_from + 3)
    not_current = (cu.CUresult.CUDA_ERROR_INVALID_CONTEXT, cu.CUresult.CUDA_ERROR_INVALID_HANDLE)
    spare = functools.cache(lambda: make_launcher(function, launch, codes, device, uses))
    # A thread holds this list's one item while it uses the buffers. That costs a fifth of what a lock does.
    idle = [kept]

    # A launch on `settled` finds it in `config`, and `uses` has nothing more to learn there.
    settled, is_first = -1, True

    def update(packed_args: Sequence[Any]) -> None:
        for position, encoded in maps:
            if packed_args[position] != encoded.address:
                encoded.point_at(packed_args[position])
        if grid:
            _GRID.pack_into(config, 0, *packed_args[grid])

    def send_on(stream: int) -> int:
        nonlocal settled
        config.stream, settled = stream, -1
        return send(how, what, operands, None)  # type: ignore[no-any-return]

    def conclude(stream: int, status: int) -> None:
        nonlocal settled, is_first
        if status in not_current:  # a new thread, or another device's context: cheaper to learn so than to ask
            with entered(device):
                status = send(how, what, operands, None)
        if status:
            raise LaunchError(f"the launch of {launch.entry} was refused: {explain(status)}")
        if uses is None or uses.is_kept or uses.note_launch(stream, is_first):
            settled = stream
        is_first = False

    needs_update = bool(maps or grid)

    def start(stream: int, packed_args: Sequence[Any]) -> None:
        try:
            held = idle.pop()
        except IndexError:
            held = None
        if held is None:
            spare()(stream, packed_args)
            return
        try:
            pack(*packed_args)
            if needs_update:
                update(packed_args)
            if stream != settled:
                conclude(stream, send_on(stream))
            elif status := send(how, what, operands, None):
                conclude(stream, status)
        finally:
            idle.append(held)

    return start


class EncodedTensorMap:
    """A CUtensorMap: the 128 bytes that describe an array to Hopper's copy engine (TMA), passed by value.

    The bytes at `pointer` describe the array at `address`.
    """

    def __init__(self, described: TensorMap, device: int) -> None:
        self._described, self._device = described, device
        self._memory = ctypes.create_string_buffer(2 * MAP_BYTES)
        start = -ctypes.addressof(self._memory) % MAP_BYTES  # the driver wants it aligned
        self._map = memoryview(self._memory).cast("B")[start : start + MAP_BYTES]
        self._known: dict[int, bytes] = {}
        self.pointer, self.address = ctypes.addressof(self._memory) + start, 0

    def point_at(self, address: int) -> None:
        if known := self._known.get(address):
            self._map[:] = known
        else:
            self._encode(address)
            if len(self._known) == _REMEMBERED_MAPS:
                self._known.clear()
            self._known[address] = bytes(self._map)
        self.address = address

    def _encode(self, address: int) -> None:
        if self.address and not library().cuTensorMapReplaceAddress(*map(ctypes.c_void_p, (self.pointer, address))):
            return
        array, rank = self._described, len(self._described.extents)
        swizzle = f"{array.swizzle_bytes}B" if array.swizzle_bytes else "NONE"
        with entered(self._device):
            status = library().cuTensorMapEncodeTiled(
                ctypes.c_void_p(self.pointer),
                array.data_type,
                rank,
                ctypes.c_void_p(address),
                (ctypes.c_uint64 * rank)(*array.extents),
                (ctypes.c_uint64 * rank)(*array.strides),
                (ctypes.c_uint32 * rank)(*array.box),
                (ctypes.c_uint32 * rank)(*[1] * rank),
                int(cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
                int(getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}")),
                int(cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
                int(cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
            )
        if status:
            self.address = 0
            raise LaunchError(f"the copy engine cannot address {array}: {explain(status)}")
