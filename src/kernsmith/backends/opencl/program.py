"""A loaded OpenCL program, and launches of its kernels."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from kernsmith.backends.contract import Span
from kernsmith.backends.opencl.platforms import pyopencl
from kernsmith.build import Binary
from kernsmith.errors import LaunchError
from kernsmith.plan import Launch, Local, Pointer, Value

cl = pyopencl()


class Program:
    def __init__(self, binary: Binary, queue: Any) -> None:
        self._queue = queue
        try:
            self._program = cl._Program(queue.context, [queue.device], [binary.image])
            self._program._build(b"", [queue.device])
        except cl.Error as error:
            raise LaunchError(f"the binary does not load: {error}") from None

    def bind(self, launch: Launch, arrays: Mapping[int, Span]) -> Callable[[], Any]:
        buffers = {position: self._buffer(span) for position, span in arrays.items()}
        kernel = self.kernel(launch)
        set_arguments(kernel, launch, buffers)
        self.check_limits(kernel, launch)

        def call(keep_alive: object = buffers) -> Any:
            return enqueue(self._queue, kernel, launch)

        return call

    def unload(self) -> None:
        del self._program

    def kernel(self, launch: Launch) -> Any:
        kernel = cl.Kernel(self._program, launch.entry)
        if kernel.num_args != len(launch.operands):
            raise LaunchError(f"{launch.entry} takes {kernel.num_args} arguments, not {len(launch.operands)}")
        return kernel

    def check_limits(self, kernel: Any, launch: Launch) -> None:
        """Some drivers abort the process on a launch past these, where they should refuse it."""
        device, info = self._queue.device, cl.kernel_work_group_info
        threads, limit = math.prod(launch.block), kernel.get_work_group_info(info.WORK_GROUP_SIZE, device)
        if device.platform.name == "NVIDIA CUDA":  # it reports 256 for every kernel, and runs larger blocks
            limit = device.max_work_group_size
        if threads > limit:
            raise LaunchError(f"a block of {threads} threads is over this kernel's limit of {limit}")
        dynamic = sum(operand.nbytes for operand in launch.operands if isinstance(operand, Local))
        needed = max(dynamic, kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device))
        if needed > device.local_mem_size:
            raise LaunchError(f"{needed} bytes of local memory are over the limit of {device.local_mem_size}")

    def _buffer(self, span: Span) -> Any:
        """OpenCL has no pointer arithmetic on the host: an array is a sub-buffer of its region."""
        alignment = self._queue.device.mem_base_addr_align // 8
        if span.offset % alignment:
            raise LaunchError(
                f"two arguments overlap, at an offset that is no multiple of {alignment} bytes, "
                "which OpenCL cannot address; pass the whole array and the offset"
            )
        return span.memory.sub_buffer(span.offset)


def set_arguments(kernel: Any, launch: Launch, buffers: Mapping[int, Any]) -> None:
    for index, operand in enumerate(launch.operands):
        try:
            match operand:
                case Pointer():
                    kernel.set_arg(index, buffers[operand.argument])
                case Value():
                    kernel.set_arg(index, operand.data)
                case Local():
                    kernel.set_arg(index, cl.LocalMemory(operand.nbytes))
                case _:
                    kernel.set_arg(index, None)
        except cl.Error as error:
            raise LaunchError(f"argument {index} does not fit the kernel's parameter: {error}") from None


def enqueue(queue: Any, kernel: Any, launch: Launch, wait_for: Any = None) -> Any:
    threads = tuple(blocks * size for blocks, size in zip(launch.grid, launch.block, strict=True))
    rank = max((axis + 1 for axis in range(3) if threads[axis] > 1), default=1)
    try:
        return cl.enqueue_nd_range_kernel(queue, kernel, threads[:rank], launch.block[:rank], None, wait_for)
    except cl.Error as error:
        raise LaunchError(f"the launch was refused: {error}") from None
