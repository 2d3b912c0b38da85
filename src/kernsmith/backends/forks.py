"""Which drivers a forked child has inherited. `fork` copies a driver's memory, but none of its threads."""

import contextlib
import os
import re
import threading
from pathlib import Path

from kernsmith.errors import DeviceError

#: The libraries that show a driver to be in use, by us or by the program. Importing pyopencl loads none of them.
_LIBRARIES = {
    "OpenCL": rb"/lib(pocl|nvidia-opencl|amdocl|igdrcl|intelocl|RusticlOpenCL)",
    "OpenMP": rb"/libgomp",
}
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC

_started: set[str] = set()
_inherited: set[str] = set()


def note_started(driver: str) -> None:
    """Notes that this process uses a driver, which its forked children then cannot."""
    _started.add(driver)


def note_threads_started(driver: str) -> None:
    """Notes that a driver has threads by now. If the process has none, a fork that no hook saw has left them behind."""
    with contextlib.suppress(OSError):
        if _is_forked() and len(os.listdir("/proc/self/task")) <= threading.active_count():
            _inherited.add(driver)


def has_started(driver: str) -> bool:
    return driver in _started


def is_inherited(driver: str) -> bool:
    return driver in _inherited


def refuse_inherited(driver: str) -> None:
    if driver in _inherited:
        raise DeviceError(
            f"{driver} cannot be used in this process: it was made by fork after its parent had started {driver}, "
            'whose driver does not survive a fork. Start processes with multiprocessing.get_context("spawn"), '
            f"or fork before the first use of {driver}"
        )


def _loaded() -> set[str]:
    try:
        mapped = Path("/proc/self/maps").read_bytes()
    except OSError:
        return set()
    return {driver for driver, pattern in _LIBRARIES.items() if re.search(pattern, mapped)}


def _is_forked() -> bool:
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _after_fork_in_child() -> None:
    _inherited.update(_started, _loaded())


os.register_at_fork(after_in_child=_after_fork_in_child)
if _is_forked():  # before this module was imported, so the parent may be the one that loaded it
    _inherited.update(_loaded() & {"OpenMP"})
