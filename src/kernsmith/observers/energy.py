"""`Energy`: joules a launch, from a counter that moves in steps far longer than a launch.

    kernel   ############################################################
    counter  ____________/‾‾‾‾‾‾‾‾‾‾/‾‾‾‾‾‾‾‾‾‾/‾‾‾‾‾‾‾‾‾‾/‾‾‾‾‾‾‾‾‾‾/
             | settling  |<------ whole steps: their joules ÷ their launches ------>|

A read at any other moment would be up to a step stale, so the counter is watched for the moments at which it moves.
"""

import functools
import math
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from kernsmith.backends.contract import DeviceInfo
from kernsmith.core.validation import seconds as checked_seconds
from kernsmith.errors import DeviceError
from kernsmith.measure.probe import Probe
from kernsmith.observers.nvml import GpuChoice, GpuCounter, find_gpu

_SETTLING_S = 0.1  # for the clocks and the power to rise, and for a step that began idle to end
_PAUSE_S = 0.0005
_STUCK_S = 3.0
_PARTS = 4
_EXTRA_RESTORES = 4
_NEGLIGIBLE = 0.02  # a share of the kernel's time that is below what a reading can resolve

_POWERCAP_DIRECTORY = "/sys/class/powercap"
# A second number marks a part of a package, and `intel-rapl-mmio` is the same package through another interface.
_TOP_ZONE = re.compile(r"intel-rapl:[0-9a-f]+")


class Counter(Protocol):
    def joules(self) -> float: ...


class Edge(NamedTuple):
    """The counter moved to `joules` within `uncertainty_s` of `at`."""

    at: float
    joules: float
    uncertainty_s: float


@dataclass(frozen=True)
class LaunchCost:
    """What one launch of a sustained load takes, with the restoring before it."""

    joules: float
    error_joules: float
    seconds: float

    def without_restoring(self, other: "LaunchCost", extra: int) -> "LaunchCost":
        """Returns the kernel's own cost, given that of a load which restores `extra` more times for each launch."""
        return LaunchCost(
            self.joules - (other.joules - self.joules) / extra,
            math.hypot(self.error_joules * (1 + 1 / extra), other.error_joules / extra),
            self.seconds - (other.seconds - self.seconds) / extra,
        )


@dataclass(frozen=True)
class Energy:
    """Reports `energy` in joules a launch, its standard `energy_uncertainty` as a share of it, and `power` in watts.

    The kernel runs back to back for `seconds` and up to a step and a half more, after it has been timed.
    If it works in place, its arrays are restored between launches, and a second such load tells what to subtract.
    `gpu`, a UUID or NVML's index, is read in place of the kernel's own device.
    """

    seconds: float = 0.3
    gpu: GpuChoice = None
    names = ("energy", "energy_uncertainty", "power")

    def __post_init__(self) -> None:
        checked_seconds("seconds", self.seconds)

    def open(self, device: DeviceInfo, parameters: object) -> None:
        counter_for(device, self.gpu).joules()

    def observe(self, probe: Probe) -> dict[str, float]:
        return self.measure_steps(probe)[0]

    def measure_steps(self, probe: Probe) -> tuple[dict[str, float], list[Edge]]:
        """Returns the readings, and the counter's moves under the load that restores the arrays once."""
        cost, edges = self._cost(probe, restores=1)
        if probe.restoring_time > _NEGLIGIBLE * probe.time:
            cost = cost.without_restoring(self._cost(probe, restores=1 + _EXTRA_RESTORES)[0], _EXTRA_RESTORES)
        if min(cost.joules, cost.seconds) <= 0:
            raise DeviceError("the kernel's energy is lost in the noise of restoring its arrays: raise `seconds`")
        readings = cost.joules, cost.error_joules / cost.joules, cost.joules / cost.seconds
        return dict(zip(self.names, readings, strict=True)), edges

    def _cost(self, probe: Probe, restores: int) -> tuple[LaunchCost, list[Edge]]:
        seconds = max(self.seconds, probe.time + restores * probe.restoring_time)
        with probe.sustained(seconds + _STUCK_S, restores) as load:
            time.sleep(max(0.0, load.started + _SETTLING_S - time.perf_counter()))
            edges = watch(counter_for(probe.device, self.gpu), seconds)
        first, last = edges[0], edges[-1]
        launches = load.launches(first.at, last.at)
        joules = (last.joules - first.joules) / launches
        return LaunchCost(joules, joules * uncertainty(edges), (last.at - first.at) / launches), edges


@functools.cache
def counter_for(device: DeviceInfo, gpu: GpuChoice = None) -> Counter:
    return CpuCounter() if gpu is None and device.kind == "cpu" else GpuCounter(find_gpu(device, gpu))


def watch(counter: Counter, seconds: float) -> list[Edge]:
    """Returns the counter's moves over the whole number of steps that is nearest to `seconds`, and at least two."""
    edges, before = list[Edge](), _read(counter)
    moved_at = before.at
    while len(edges) < 3 or (edges[-1].at - edges[0].at) * (1 + 0.5 / (len(edges) - 1)) < seconds:
        time.sleep(_PAUSE_S)
        now = _read(counter)
        if now.joules != before.joules:
            edges.append(Edge((before.at + now.at) / 2, now.joules, (now.at - before.at) / 2 + now.uncertainty_s))
            moved_at = now.at
        elif now.at - moved_at > _STUCK_S:
            raise DeviceError(f"the energy counter has not moved for {_STUCK_S:g} s")
        before = now
    return edges


def uncertainty(edges: list[Edge]) -> float:
    """Returns the energy's relative standard error, from the timing of the end steps and the power's variation."""
    at, joules, uncertainties = np.array(edges).T
    timing = math.hypot(uncertainties[0], uncertainties[-1]) / math.sqrt(3) / (at[-1] - at[0])
    cuts = np.unique(np.linspace(0, len(edges) - 1, _PARTS + 1).round().astype(int))
    powers = np.diff(joules[cuts]) / np.diff(at[cuts])
    return math.hypot(timing, powers.std(ddof=1) / powers.mean() / math.sqrt(len(powers)))


def _read(counter: Counter) -> Edge:
    start, joules, end = time.perf_counter(), counter.joules(), time.perf_counter()
    return Edge((start + end) / 2, joules, (end - start) / 2)


class CpuCounter:
    """Counts the joules of all CPU packages since it was made, from RAPL through Linux's power capping framework.

    It must be read more often than the hardware's counters wrap, which takes minutes.
    """

    def __init__(self) -> None:
        directory = Path(os.environ.get("KERNSMITH_POWERCAP_DIR") or _POWERCAP_DIRECTORY)
        zones = sorted(zone for zone in directory.glob("*") if _TOP_ZONE.fullmatch(zone.name))
        # The zone `psys` is the whole platform, which would count the packages twice.
        packages = [zone for zone in zones if _read_text(zone / "name").startswith("package-")]
        if not packages:
            raise DeviceError(
                f"the CPU's energy cannot be read: {directory} has no RAPL package zone. On Intel and AMD, run "
                "`modprobe intel_rapl_msr` as root; virtual machines and containers usually hide it"
            )
        self._ranges = {zone / "energy_uj": _read_microjoules(zone / "max_energy_range_uj") for zone in packages}
        self._last = {file: _read_microjoules(file) for file in self._ranges}
        self._microjoules = 0

    def joules(self) -> float:
        for file, span in self._ranges.items():
            before, now = self._last[file], _read_microjoules(file)
            self._microjoules += now - before + (span if now < before else 0)
            self._last[file] = now
        return self._microjoules / 1e6


def _read_text(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError as error:
        advice = "; by default only root may read it: run as root, or have root make it readable"
        raise DeviceError(
            f"cannot read {file}: {error.strerror}{advice * isinstance(error, PermissionError)}"
        ) from None


def _read_microjoules(file: Path) -> int:
    if not (text := _read_text(file)).isdecimal():
        raise DeviceError(f"{file} holds {text!r:.40}, not a number of microjoules")
    return int(text)
