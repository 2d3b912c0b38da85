"""`Telemetry`: the clocks, temperature and throttling of an NVIDIA GPU while a kernel runs."""

import statistics
import time
from dataclasses import dataclass

from kernsmith.backends.contract import DeviceInfo
from kernsmith.core.validation import seconds as checked_seconds
from kernsmith.measure.probe import Probe
from kernsmith.observers.nvml import Gpu, GpuChoice, find_gpu, nvml_calls

_PAUSE_S = 0.005
# The power cap, a hardware slowdown, heat as software and as hardware see it, and the power brake.
# Idling and a clock that was asked for have other bits.
_SLOWDOWNS = 0x04 | 0x08 | 0x20 | 0x40 | 0x80


@dataclass(frozen=True)
class Telemetry:
    """Reports the mean `core_mhz` and `memory_mhz`, the top `temperature` in °C, and the share of samples `throttled`.

    The kernel runs back to back for `seconds`, after it has been timed. What the GPU does not tell is left out.
    `gpu`, a UUID or NVML's index, is read in place of the kernel's own device.
    """

    seconds: float = 0.1
    gpu: GpuChoice = None
    names = ("core_mhz", "memory_mhz", "temperature", "throttled")

    def __post_init__(self) -> None:
        checked_seconds("seconds", self.seconds)

    def open(self, device: DeviceInfo, parameters: object) -> None:
        sample(find_gpu(device, self.gpu))

    def observe(self, probe: Probe) -> dict[str, float]:
        series = self.series(probe)
        return {name: max(each) if name == "temperature" else statistics.fmean(each) for name, each in series.items()}

    def series(self, probe: Probe) -> dict[str, list[float]]:
        gpu, series = find_gpu(probe.device, self.gpu), dict[str, list[float]]()
        with probe.sustained(self.seconds):
            until, is_over = time.perf_counter() + self.seconds, False
            while not is_over:
                time.sleep(_PAUSE_S)
                for name, value in sample(gpu).items():
                    series.setdefault(name, []).append(value)
                is_over = time.perf_counter() >= until
        return series


def sample(gpu: Gpu) -> dict[str, float]:
    """Returns a GPU's clocks, temperature and throttling at this moment."""
    with nvml_calls(f"reading the state of {gpu.name}") as nvml:
        unavailable = (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND, nvml.NVML_ERROR_NO_PERMISSION)

        def read(functions: list[str], *arguments: int) -> int | None:
            """NVML renames its functions, and the driver and the package may each know only one of the names."""
            for function in filter(None, (getattr(nvml, f"nvmlDeviceGet{name}", None) for name in functions)):
                try:
                    return int(function(gpu.handle, *arguments))
                except nvml.NVMLError as error:
                    if error.value not in unavailable:
                        raise
            return None

        reasons = read(["CurrentClocksEventReasons", "CurrentClocksThrottleReasons"])
        readings = {
            "core_mhz": read(["ClockInfo"], nvml.NVML_CLOCK_GRAPHICS),
            "memory_mhz": read(["ClockInfo"], nvml.NVML_CLOCK_MEM),
            "temperature": read(["TemperatureV", "Temperature"], nvml.NVML_TEMPERATURE_GPU),
            "throttled": None if reasons is None else bool(reasons & _SLOWDOWNS),
        }
    return {name: float(value) for name, value in readings.items() if value is not None}
