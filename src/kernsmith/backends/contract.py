"""The protocols that every backend implements. `tests/backends/test_contract.py` tests each backend against them."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

if TYPE_CHECKING:  # a compile process starts sooner without NumPy
    from kernsmith.backends.plan import Constant, Launch
    from kernsmith.build import Binary, Compiler
    from kernsmith.core.comparison import Mismatch, Tolerance
    from kernsmith.core.dtypes import Bytes, DType

#: What the exam fills memory with. The first gives NaN or -1. A maximum or a minimum passes over NaN, so the other
#: two give a huge number of each sign.
POISON_BYTES = bytes((0xFF, 0x7B, 0xFB))


@dataclass(frozen=True)
class DeviceInfo:
    """A description of one device, which can be sent to other processes."""

    backend: str
    index: int
    name: str
    kind: Literal["gpu", "cpu", "accelerator"]
    platform: str
    driver: str
    architecture: str  # shared by related models: "sm_90"
    target: str  # what the backend's compiler is told
    compute_units: int
    memory_bytes: int
    max_threads: int = 1  # in a block
    max_shared_bytes: int = 0  # for a block
    uuid: str = ""  # as NVML spells it, where the driver tells it

    @property
    def model(self) -> tuple[object, ...]:
        """What identifies the kind of device. Times are ranked together only where this is the same."""
        return self.backend, self.name, self.target, self.driver, self.compute_units


@dataclass(frozen=True)
class KernelResources:
    """The resources that one launch uses. A field is None where the driver does not report it."""

    registers: int | None = None  # a thread
    shared_bytes: int | None = None  # a block
    spill_bytes: int | None = None  # a thread: spilled registers, and arrays that are indexed at run time
    occupancy: float | None = None  # the share of a multiprocessor's threads that can be resident


@dataclass(frozen=True)
class Span:
    """A range of bytes in a device's memory. Only that device knows what `memory` is."""

    memory: Any
    offset: int
    nbytes: int

    def part(self, offset: int, nbytes: int) -> Span:
        return Span(self.memory, self.offset + offset, nbytes)


@dataclass(frozen=True)
class Conditions:
    """What a device does before each timed run, outside the measured time."""

    restore: Sequence[tuple[Span, Span]]  # (destination, source)
    resident: Sequence[Span]  # the arguments, which a warm run finds in L2
    cold: bool


#: Starts a launch, given a stream and the packed arguments, one for each of the caller's: an address (on OpenCL,
#: a span or an array) or a number. It raises struct.error or OverflowError for a number that does not fit.
LaunchFunction: TypeAlias = Callable[[Any, Sequence[Any]], None]


class Module(Protocol):
    """A binary loaded on a device.

    One more method is optional. `release()` is called on a module in the caller's process when it has not been used for
    long, and every function from its `prepare` is gone. Any context may be current. It returns False to stay in use, or
    else True, and unloads the module once no queued work needs it. Without this method, a module stays loaded.
    """

    def bind(self, launch: Launch, arrays: Mapping[int, Span]) -> Callable[[], Any]:
        """Returns a call that starts the launch on these arrays. Binding and calling may each raise LaunchError."""

    def prepare(self, launch: Launch, codes: Sequence[str]) -> LaunchFunction:
        """Returns a function that starts the launch with packed arguments, from any thread.

        `codes` has each argument's `struct` code. Where a code is empty, the plan's own value is used.
        """

    def resources(self, launch: Launch) -> KernelResources: ...

    def unload(self) -> None: ...


class Context(Protocol):
    """A device as the caller's own program uses it, from any thread."""

    info: DeviceInfo

    def entered(self) -> AbstractContextManager[None]:
        """Makes the device current for a block, and then leaves the thread as it was.

        Every call must be made within it, except those of a prepared launch.
        """

    def load(self, binary: Binary, constants: Sequence[Constant]) -> Module: ...


class Copier(Context, Protocol):
    """A context whose kernels cannot reach the host's memory, so that host arrays must be copied."""

    def upload(self, data: Bytes, stream: Any) -> Span: ...

    def word(self, span: Span) -> Any:
        """Returns the packed argument that passes a span to a prepared launch."""

    def scratch(self, nbytes: int, stream: Any) -> tuple[Any, object]:
        """Allocates memory for work on `stream`.

        Returns its packed argument, and an owner to keep until that work is queued.
        """

    def finish(self, stream: Any) -> None: ...

    def download(self, source: Span, into: Bytes, stream: Any) -> None: ...


class Device(Protocol):
    """One device as the worker uses it, from one thread. Operations take effect in the order called."""

    def allocate(self, nbytes: int) -> Span:
        """Allocates memory that kernels may write, aligned to at least 128 bytes."""

    def hold(self, data: Bytes) -> Span:
        """Keeps `data` wherever this device best copies from it and compares with it."""

    def refresh(self, held: Span, data: Bytes) -> None:
        """Undoes whatever a stray write may have done to a span that `hold` returned."""

    def copy(self, destination: Span, held: Span) -> None: ...

    def fill(self, destination: Span, byte: int) -> None: ...

    def download(self, source: Span, into: Bytes) -> None: ...

    def compare(self, got: Span, held: Span, dtype: DType, tolerance: Tolerance) -> Mismatch | None: ...

    def load(self, binary: Binary, constants: Sequence[Constant]) -> Module: ...

    def run(self, calls: Sequence[Callable[[], Any]], started: Callable[[], None]) -> None:
        """Runs the calls and waits for them. `started` is called once any compiling that the driver put off is over."""

    def time(self, calls: Sequence[Callable[[], Any]], conditions: Conditions, count: int) -> list[float]:
        """Returns the seconds of each of `count` runs, without the latency of launching."""

    def repeated(self, calls: Sequence[Callable[[], Any]], count: int) -> Generator[None, None, None]:
        """Runs back to back until closed, and yields after every `count` runs. Another thread may drive it."""


@dataclass(frozen=True)
class Fence:
    """Places memory beside an unmapped page, so that its end or its start is `gap` bytes from that page."""

    at_end: bool
    gap: int

    def offset(self, nbytes: int, mapped_bytes: int) -> int:
        return mapped_bytes - self.gap - nbytes if self.at_end else self.gap


class ExamDevice(Device, Protocol):
    """The methods that the exam uses. Each is optional, and the exam reports the probes that it could not run."""

    def fenced(self, nbytes: int, fence: Fence) -> Span:
        """Allocates memory beside an unmapped page, with bytes of 0xFF around it. Raises DeviceError if it cannot."""

    def run_poisoned(
        self, calls: Sequence[Callable[[], Any]], started: Callable[[], None], byte: int, shared_bytes: int
    ) -> None:
        """Runs the calls as `run` does, after filling shared memory (on the host, the heap) with `byte`.

        `shared_bytes` is how much shared memory a block uses.
        """

    def snapshot(self, source: Span) -> Span:
        """Copies a span within the device, to compare with and to download. Without this method, `hold` is used."""


@dataclass(frozen=True)
class Loan:
    """A range of the caller's device memory, as another process on the same device can map it."""

    handle: bytes  # of the allocation that holds it
    offset: int
    nbytes: int


class BorrowingDevice(Device, Protocol):
    """The device of a `LendingBackend`."""

    def borrow(self, loan: Loan) -> Span:
        """Maps lent memory, or raises DeviceError.

        Until `give_back`, what `allocate` and `fenced` return lies far from it, so that a stray write faults.
        """

    def checksum(self, span: Span) -> int: ...

    def give_back(self) -> None:
        """Unmaps all that is borrowed, once no queued work reads it."""


class Backend(Protocol):
    """A compiler and its devices, which is enough to tune. Three more methods are optional.

    `context(device)` lets kernels be launched in the caller's process. It returns a `Context` if they reach the host's
    memory, and else a `Copier`, whose `queue` is the stream unless the caller names one.

    `instrumented(unit, device)` serves the exam. It returns a unit that builds the same kernel so that its threads run
    out of step, or None if that cannot be done.

    `prepare_compile_process()` is called before each build in a process that does nothing else, and so may change
    what a compiler's library does there.
    """

    @property
    def language(self) -> Literal["cuda", "opencl", "c", "c++", "fortran"]: ...

    def devices(self) -> list[DeviceInfo]:
        """Returns at least one device, best first, or raises a DeviceError that says what is missing."""

    def compiler(self) -> Compiler:
        """Returns the compiler, or raises DeviceError if there is none."""

    def open(self, device: DeviceInfo) -> Device: ...


class LendingBackend(Backend, Protocol):
    """A backend whose workers can read the caller's GPU arrays in place."""

    def lend(self, gpu: int, address: int, nbytes: int) -> Loan | None:
        """Returns a loan of this memory, or None if it cannot be lent. The caller keeps the memory meanwhile."""

    def free_bytes(self, gpu: int) -> int: ...
