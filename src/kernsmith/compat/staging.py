"""Puts a script's kernel, arguments, answer and observers on the devices that it asks for, as one `Session`."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kernsmith.backends import get_backend
from kernsmith.backends.contract import DeviceInfo
from kernsmith.checking.options import CheckOptions
from kernsmith.compat import devices
from kernsmith.compat.arguments import page_locked, require_on_host, translated
from kernsmith.compat.observer_types import BenchmarkObserver, OutputObserver
from kernsmith.compat.observing import Dev, ObserverDriver, ObserverReport
from kernsmith.compat.parameters import Parameters
from kernsmith.compat.script import Options, Script, ScriptSpec
from kernsmith.compat.verifying import RTOL, Answer, Verification
from kernsmith.core.validation import whole_number
from kernsmith.core.values import Config
from kernsmith.errors import warn
from kernsmith.kernel.spec import Planned
from kernsmith.measure.sampling import StoppingRule
from kernsmith.space import Space
from kernsmith.tuning.argument_sets import ArgumentSets
from kernsmith.tuning.cluster.cluster import Ray
from kernsmith.tuning.devices import Devices, checked_devices, keeping_workers, models_of, require_one_model
from kernsmith.tuning.request import Measurement
from kernsmith.tuning.session import Session, typical_plan
from kernsmith.tuning.trial import Trial


class DeviceChoice(NamedTuple):
    #: A device of the model that is tuned for.
    device: DeviceInfo
    #: The devices that share the work, if there are several.
    several: Devices | None = None


class MeasurementListener:
    """A session's listener. It passes on what was printed, and keeps each measurement until its entry is made."""

    def __init__(self, driver: ObserverDriver | None = None) -> None:
        self.driver = driver
        self._kept: dict[str, tuple[Measurement, ObserverReport]] = {}

    def __call__(self, config: Config, measurement: Measurement) -> None:
        report = self.driver.take_report() if self.driver and measurement.observed else ObserverReport()
        self._kept[repr(config)] = measurement, report
        sys.stdout.write(measurement.printed + report.printed)

    def take(self, trial: Trial) -> tuple[Measurement, ObserverReport]:
        return self._kept.pop(repr(trial.config), (Measurement(trial.status), ObserverReport()))


class ScriptWorkload:
    """A script's kernel and arguments, translated for the devices that will run them."""

    def __init__(
        self, script: Script, arguments: Sequence[Any], parameters: Parameters, space: Space, choice: DeviceChoice
    ) -> None:
        self._parameters, self._choice = parameters, choice
        self._arguments = translated(arguments, parameters)
        if script.sources.is_cuda_host_code:
            require_on_host(arguments)
        locked = page_locked(arguments) if choice.device.platform == "host" else ()
        self._spec = ScriptSpec(script, parameters, space, locked)

    def driver(self, observers: Sequence[BenchmarkObserver], dev: Dev, answer: Answer) -> ObserverDriver | None:
        """Returns what runs the script's observers in the worker, or None if there are none."""
        if not any(isinstance(each, OutputObserver) for each in observers):
            return ObserverDriver(observers, dev, self._parameters) if observers else None
        portable = answer.portable(self._typical.plan.written)
        return ObserverDriver(observers, dev, self._parameters, portable, self._typical.names)

    def session(self, verification: Verification, measurements: MeasurementListener, iterations: int = 1) -> Session:
        """Returns a session that measures as Kernel Tuner does: exactly `iterations` times, with a warm L2 cache."""
        driver, checks = measurements.driver, self._checks(verification)
        return Session(
            self._spec,
            self._arguments,
            checks,
            observers=[driver] if driver else (),
            device=None if self._choice.several else self._choice.device.index,
            devices=self._choice.several,
            l2="warm",
            sampling=StoppingRule(most=1 if driver and driver.iterating else iterations, is_exact=True),
            in_order=bool(driver or checks.check),
            listener=measurements,
        )

    @functools.cached_property
    def _typical(self) -> Planned:
        return typical_plan(self._spec, ArgumentSets(self._spec, self._arguments))

    def _checks(self, verification: Verification) -> CheckOptions:
        """Adds the answer to the checks. Fixed arrays are compared on the device, and others in this process."""
        answer, options = verification.answer, verification.options
        if answer is None:
            return options
        if answer.is_plain:
            expected = answer.expected(self._parameters.params(next(self._spec.space.examples())))
            return replace(options, expect=expected or None, rtol=RTOL, atol=answer.atol)
        names = self._typical.names

        def check(outputs: Any) -> bool:
            params = self._parameters.params(outputs.config)
            return answer.passes(params, answer.outputs(params, names, outputs, outputs.__getitem__))

        return replace(options, check=check)


@contextlib.contextmanager
def chosen_devices(backend: str, options: Options) -> Iterator[DeviceChoice]:
    """Finds the devices that `device`, `platform` and `parallel` ask for. Their workers last until the block ends."""
    given = bool(os.environ.get("KERNEL_TUNER_PARALLEL")) if options.parallel is None else options.parallel
    if not given:
        yield DeviceChoice(devices.device_for(backend, options.device, options.platform))
        return
    several = checked_devices(_several(backend, given, options) if hasattr(given, "__index__") else given)
    with keeping_workers():
        require_one_model(models := models_of(backend, several), "tune_kernel")
        yield DeviceChoice(models[0], several)


def _several(backend: str, given: Any, options: Options) -> Any:
    """Returns a Ray cluster if the script or its environment names one, and otherwise this machine's like devices."""
    count = None if given is True else whole_number("parallel", given)
    if os.environ.get("RAY_ADDRESS") or ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        return Ray(workers=count)
    first = devices.device_for(backend, options.device, options.platform)
    alike = [each.index for each in get_backend(backend).devices() if each.model == first.model]
    if count and count > len(alike):
        warn(f"parallel={count}, and this machine has {len(alike)} of {first.name}: each gets one worker")
    return alike[:count]
