"""What an observer is, what it may do with a trial that has passed its check, and how the worker runs it."""

import contextlib
import dataclasses
import functools
import numbers
import pickle
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from kernsmith.backends.contract import Conditions, Device, DeviceInfo, KernelResources, Span
from kernsmith.core.dtypes import Array
from kernsmith.core.values import Config
from kernsmith.errors import DeviceFault, KernsmithError, LaunchError, UsageError, hint

_BATCH_S, _MOST_IN_BATCH = 0.005, 500
_RESTORING_SAMPLES = 3


class Observer(Protocol):
    """Measures more of a trial than its time. It runs in the worker; a plain function of the probe will do.

    It may also have `names`, which lets mistakes be found before the run; `open(device, parameters)`, called when
    a worker starts; `before(config)`, called before a configuration first runs; and `parameters`, which are its own
    to apply and never reach the compiler. `require_names(known)` is told, in the caller, what `values` will hold.
    With a true `weighs_error`, configurations are not held to each other's values.
    """

    def observe(self, probe: "Probe") -> Mapping[str, float]: ...


@dataclass(frozen=True)
class Staged:
    """A plan that is loaded on the bench, with all that is needed to run it again."""

    device: Device
    calls: Sequence[Callable[[], Any]]
    conditions: Conditions
    #: Finds the copies, as (destination, source), that keep one run from reading what the last one wrote.
    carried: Callable[[], Sequence[tuple[Span, Span]]]
    resources: Callable[[], list[KernelResources]]
    outputs: Mapping[str, Callable[[], Array]]
    #: The kernel must be heard from within so many seconds more than the timeout.
    watched: Callable[[float], AbstractContextManager[None]]


class Probe:
    """An observer's access to one trial, which it can run again and whose outputs it can read."""

    def __init__(
        self, staged: Staged, device: DeviceInfo, config: Config, values: Mapping[str, Any], time: float
    ) -> None:
        self._staged, self._has_outputs = staged, True
        self.device, self.config = device, config
        #: What a metric may name: parameters, scalar arguments, and arrays by their dtype and shape.
        self.values = values
        #: The trial's median time, in seconds.
        self.time = time

    @property
    def outputs(self) -> list[str]:
        """The names of the arrays that the kernel may write."""
        return list(self._staged.outputs)

    def output(self, name: str) -> Array:
        """Returns a copy of what one run leaves in an array."""
        if name not in self._staged.outputs:
            raise UsageError(f"no output {name}{hint(name, self.outputs)}")
        if not self._has_outputs:
            self.run()
        return self._staged.outputs[name]()

    def resources(self) -> list[KernelResources]:
        """Returns the resources that each launch uses, as far as the driver reports them."""
        return self._staged.resources()

    def run(self, count: int = 1) -> list[float]:
        """Runs the kernel `count` more times, each from the original inputs, and returns the seconds of each."""
        staged, self._has_outputs = self._staged, True
        with staged.watched(2 * count * self.time):
            return staged.device.time(staged.calls, staged.conditions, count)

    @functools.cached_property
    def restoring_time(self) -> float:
        """The seconds, at most, that `sustained` takes to restore the arrays once. It is 0 if they need none."""
        self._has_outputs = False
        device, pairs, times = self._staged.device, self._staged.carried(), []
        for _ in range(_RESTORING_SAMPLES if pairs else 0):
            start = time.perf_counter()
            for pair in pairs:
                device.copy(*pair)
            device.download(pairs[-1][0].part(0, 1), np.empty(1, np.uint8))  # waits for the copies
            times.append(time.perf_counter() - start)
        return min(times, default=0.0)

    @contextlib.contextmanager
    def sustained(self, seconds: float, restores: int = 1) -> Iterator["SustainedLoad"]:
        """Runs the kernel back to back while the block lasts, which is about `seconds`.

        Arrays that it works on in place are restored before each launch, `restores` times over. So the difference
        between two loads tells what restoring costs.
        """
        period = self.time + restores * self.restoring_time
        count = min(max(round(_BATCH_S / period), 1), _MOST_IN_BATCH)
        copies = [functools.partial(self._staged.device.copy, *pair) for pair in self._staged.carried()]
        staged = dataclasses.replace(self._staged, calls=[*copies * restores, *self._staged.calls])
        self._has_outputs = False
        with staged.watched(seconds + 4 * period):
            load = SustainedLoad(staged, count)
            try:
                yield load
            finally:
                load.stop()

    @contextlib.contextmanager
    def borrow_device(self, seconds: float) -> Iterator[Device]:
        """Lends the backend's device to an observer that runs kernels of its own, for `seconds` beyond the timeout."""
        with self._staged.watched(seconds):
            yield self._staged.device

    @contextlib.contextmanager
    def borrow_plan(self, seconds: float) -> Iterator[Staged]:
        """Lends the loaded plan to an observer that launches it in its own way, for `seconds` beyond the timeout."""
        self._has_outputs = False
        with self._staged.watched(seconds):
            yield self._staged


class SustainedLoad:
    """A thread that keeps the device busy. Moments are those of `time.perf_counter`."""

    def __init__(self, staged: Staged, count: int) -> None:
        self._count, self._marks = count, list[float]()
        self._begun, self._stopping = threading.Event(), threading.Event()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._feed, args=(staged,), daemon=True)
        self._thread.start()
        self._begun.wait()
        if self._error:
            raise self._error
        #: By when the device was busy.
        self.started = self._marks[0]

    def launches(self, start: float, end: float) -> float:
        """Returns how many launches ran between two moments, counting some in part. Call it after the block."""
        first, last = np.interp([start, end], self._marks, np.arange(len(self._marks)))
        return float(last - first) * self._count

    def stop(self) -> None:
        """Waits for the batch that is running, and raises any error that the thread met."""
        self._stopping.set()
        self._thread.join()
        if self._error:
            raise self._error

    def _feed(self, staged: Staged) -> None:
        try:
            with contextlib.closing(staged.device.repeated(staged.calls, self._count)) as batches:
                for _ in batches:
                    is_last = self._stopping.is_set()
                    self._marks.append(time.perf_counter())
                    self._begun.set()
                    if is_last:
                        break
        except BaseException as error:
            self._error = error
            self._begun.set()


@dataclass(frozen=True)
class Observed:
    """What the observers reported of one trial."""

    readings: dict[str, float] = field(default_factory=dict)
    #: A line and a traceback for each observer that raised.
    failures: Sequence[tuple[str, str]] = ()
    #: For each observer, its attributes that have changed, pickled.
    states: Sequence[Mapping[str, bytes]] = ()


class ObserverSet:
    def __init__(self, pickled: bytes, device: DeviceInfo, parameters: Mapping[str, Sequence[Any]]) -> None:
        try:
            self._observers: list[Any] = pickle.loads(pickled)
        except Exception as error:
            raise UsageError(f"the worker cannot load the observers: {type(error).__name__}: {error}") from None
        self._sent = [state_of(each) for each in self._observers]
        for observer in (each for each in self._observers if hasattr(each, "open")):
            try:
                observer.open(device, parameters)
            except KernsmithError:
                raise
            except Exception as error:
                raise UsageError(f"{_failure(observer, error)}\n{traceback.format_exc()}") from None

    def before(self, config: Config) -> None:
        for observer in (each for each in self._observers if hasattr(each, "before")):
            try:
                observer.before(dict(config))
            except Exception as error:
                raise LaunchError(_failure(observer, error)) from None

    def observe(self, probe: Probe) -> Observed:
        """Calls every observer. One that fails loses only its own readings."""
        readings, failures = dict[str, float](), []
        for observer in self._observers:
            try:
                given = _numbers(getattr(observer, "observe", observer)(probe))
                for name in given.keys() & readings.keys():
                    raise ValueError(f"another observer gives {name} too")
                readings |= given
            except DeviceFault:
                raise
            except Exception as error:
                failures.append((_failure(observer, error), traceback.format_exc()))
        before, self._sent = self._sent, [state_of(each) for each in self._observers]
        changes = [
            {k: v for k, v in new.items() if old.get(k) != v} for old, new in zip(before, self._sent, strict=True)
        ]
        return Observed(readings, failures, changes)


def label(observer: object) -> str:
    return str(getattr(observer, "__name__", type(observer).__name__))


def _failure(observer: object, error: Exception) -> str:
    cause = error if isinstance(error, KernsmithError) else f"{type(error).__name__}: {error}"
    return f"the observer {label(observer)} failed: {cause}"


def _numbers(given: object) -> dict[str, float]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"it returned {given!r:.60}, not a mapping from names to numbers")
    for name, value in (given or {}).items():
        if not (isinstance(name, str) and isinstance(value, numbers.Real | np.bool_)):
            raise TypeError(f"it returned {name!r}: {value!r:.60}, not a name and a number")
    return {name: float(value) for name, value in (given or {}).items()}


def state_of(observer: Any) -> dict[str, bytes]:
    """Pickles each of an observer's attributes that can be pickled. A frozen dataclass has no state to report."""
    import cloudpickle

    is_frozen = dataclasses.is_dataclass(observer) and observer.__dataclass_params__.frozen  # type: ignore[union-attr]
    state = {}
    for name, value in () if is_frozen else getattr(observer, "__dict__", {}).items():
        with contextlib.suppress(Exception):
            state[name] = cloudpickle.dumps(value)
    return state
