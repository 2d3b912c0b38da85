"""Compiles on every core, in processes: a compiler that crashes or hangs costs only its own trial."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kernsmith.backends.contract import DeviceInfo
from kernsmith.build import Binary, Unit
from kernsmith.errors import CompileError
from kernsmith.tuning.local.child import Child, ChildDied

_SERVICE = "kernsmith.tuning.local.compile_service:CompileService"
# Thread pools that a compile process would start and never use.
_SETTINGS = {"OPENBLAS_NUM_THREADS": "1"}
_BUILDS_PER_PROCESS = 500  # bounds whatever a compiler library leaks


@dataclass
class _Compiler:
    child: Child
    key: str = ""  # of the unit that it is building
    started: float = 0.0
    builds: int = 0


class CompilePool:
    """Processes start when there is work for them, so a run on cached binaries starts none."""

    def __init__(self, device: DeviceInfo, size: int, timeout_s: float, on_warning: Callable[[str], None]) -> None:
        self._device, self._timeout_s, self._on_warning = device, timeout_s, on_warning
        self.size = size
        self.queue: dict[str, Unit] = {}
        self._idle: list[_Compiler] = []
        self.busy: list[_Compiler] = []

    @property
    def deadline(self) -> float:
        return min((compiler.started for compiler in self.busy), default=math.inf) + self._timeout_s

    def submit(self, key: str, unit: Unit) -> None:
        if all(compiler.key != key for compiler in self.busy):
            self.queue[key] = unit

    def dispatch(self, most: int) -> None:
        """Start up to `most` of the queued builds."""
        count = min(most, len(self.queue), self.size - len(self.busy))
        while len(self._idle) < count:  # all first: sending a large source waits for its reader to start
            self._idle.append(_Compiler(Child(_SERVICE, self._on_warning, _SETTINGS)))
        for _ in range(count):
            compiler = self._idle.pop()
            compiler.key, compiler.started = next(iter(self.queue)), time.monotonic()
            self.busy.append(compiler)
            compiler.child.call("build", self._device.backend, self.queue.pop(compiler.key), self._device.target)

    def finished(self, readable: set[int]) -> Iterator[tuple[str, Binary | CompileError]]:
        for compiler in list(self.busy):
            overdue = time.monotonic() > compiler.started + self._timeout_s
            if overdue or readable.intersection(compiler.child.descriptors):
                result, reusable = self._result(compiler.child, overdue)
                if result is not None:
                    self._release(compiler, reusable)
                    yield compiler.key, result

    def close(self) -> None:
        """Drops the queue and ends every process. The pool can be used again."""
        compilers, self.queue = self._idle + self.busy, {}
        for compiler in compilers:
            compiler.child.kill()
        for compiler in compilers:
            compiler.child.close()
        self._idle, self.busy = [], []

    def _result(self, child: Child, overdue: bool) -> tuple[Binary | CompileError | None, bool]:
        """The outcome if there is one, and whether the process can go on."""
        try:
            for _, result in child.messages():
                child.take_output()
                return result, True
        except ChildDied as death:
            return CompileError(f"the compiler {death.how}", death.output, transient=True), False
        if overdue:
            reason = f"compiling took over {self._timeout_s:g} s (see compile_timeout)"
            return CompileError(reason, transient=True), False
        return None, True

    def _release(self, compiler: _Compiler, reusable: bool) -> None:
        compiler.builds += 1
        if reusable and compiler.builds < _BUILDS_PER_PROCESS:
            self._idle.append(compiler)
        else:
            compiler.child.close()
        self.busy.remove(compiler)
