"""Measures entries on a device, or recalls them from `cache=` where they still hold for the kernel."""

import contextlib
import math
import re
import statistics
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from kernsmith.backends.plan import Dim3
from kernsmith.checking.exam import CONTROLS
from kernsmith.checking.findings import Exam
from kernsmith.compat import devices
from kernsmith.compat.caching import STAMP, unstamped
from kernsmith.compat.entries import Entry, InvalidConfig, free_of_cost, key_of, typed
from kernsmith.compat.parameters import Parameters
from kernsmith.compat.runner import EntryRunner, Outcome, Task, key_for
from kernsmith.compat.staging import MeasurementListener
from kernsmith.compat.verifying import Verification
from kernsmith.core.digest import digest
from kernsmith.core.values import Config, show
from kernsmith.errors import UsageError, shorten, warn
from kernsmith.formats.cache_file import CacheWriter
from kernsmith.formats.conventions import ERROR, MS_PER_SECOND, failure_fields, invalidity_for, invalidity_in
from kernsmith.tuning.live import LiveRunner
from kernsmith.tuning.prober import PLANNING_FAILURES
from kernsmith.tuning.session import Session, default_timeout_s
from kernsmith.tuning.trial import Trial

_DIGITS = 16
_EXAMINED = ":examined"
_VERDICTS = ("correctness", "timeout")  # which another check, or a longer limit, may overturn

#: Configurations that ask too much of the device are to be expected, and only `verbose` tells of them.
_TOO_LARGE = re.compile(
    r"(?i)too much shared|too many (threads|resources)|out.of.resources|work_group_size|exceeds"
    r"|(threads is|memory are) over"
)
_MOST_WARNINGS = 10


class StampedCache:
    """A cache file whose entries say what they were measured under, so that a stale one is measured again.

    A stamp is "kernel:check", each a short digest, and ends in ":examined" once its entry has passed an exam.
    """

    def __init__(
        self, writer: CacheWriter, session: Session, parameters: Parameters, verification: Verification
    ) -> None:
        self._writer, self._session = writer, session
        self._parameters, self._verification = parameters, verification

    def get(self, config: Config) -> Entry | None:
        """Returns the stored entry, unless it is stale. Kernel Tuner's have no stamp, and passed a spot check."""
        entry = self._writer.cache.entries.get(self._key(config))
        if entry is None or STAMP not in entry:
            return entry
        stored, now = (stamp.split(":") for stamp in (str(entry[STAMP]), self._stamp(config, entry)))
        is_same = stored == now if invalidity_in(entry) in _VERDICTS else stored[0] == now[0]
        return entry if now[0] and is_same else None

    def put(self, config: Config, entry: Entry, is_lasting: bool) -> None:
        """Stores an entry. One that is not lasting gets an empty stamp, so that the next run measures it again."""
        self._writer.append(self._key(config), {**entry, STAMP: self._stamp(config, entry) if is_lasting else ""})

    def put_examined(self, trial: Trial, entry: Entry) -> None:
        """Stores that a trial passed its exam. An earlier run's entry stays as it is, unless it met another check."""
        stored = self.get(trial.config)
        if stored and (STAMP not in stored or (trial.reused and self._is_verified(stored[STAMP]))):
            return
        stamp = self._stamp(trial.config, entry) + _EXAMINED
        self._writer.append(self._key(trial.config), {**(stored if trial.reused and stored else entry), STAMP: stamp})

    def trial(self, config: Config, entry: Entry, stamp: object) -> Trial:
        """Returns a stored success as a trial, which is verified and examined as far as its stamp says."""
        seconds = entry["time"] / MS_PER_SECOND if isinstance(entry.get("time"), float) else None
        exam = Exam(controls=CONTROLS) if str(stamp).endswith(f":{self._check()}{_EXAMINED}") else None
        return Trial(config, "ok", seconds, verified=self._is_verified(stamp), reused=True, exam=exam)

    def _key(self, config: Config) -> str:
        return key_of(self._parameters.params(config).values())

    def _is_verified(self, stamp: object) -> bool:
        return not self._verification.answer or str(stamp).removesuffix(_EXAMINED).endswith(f":{self._check()}")

    def _stamp(self, config: Config, entry: Entry) -> str:
        check = digest(default_timeout_s())[:_DIGITS] if invalidity_in(entry) == "timeout" else self._check()
        return f"{self._kernel(config)}:{check}"

    def _check(self) -> str:
        return self._verification.key[:_DIGITS]

    def _kernel(self, config: Config) -> str:
        """Digests the text, headers, options, geometry and sizes; not the data, which scripts draw anew each run."""
        with contextlib.suppress(*PLANNING_FAILURES):
            arguments = self._session.arguments.of(config).arguments
            (launch,) = self._session.spec.plan(config, arguments).plan.launches
            shapes = {str(position): [str(v.spec.dtype), v.spec.shape] for position, v in arguments.views.items()}
            sizes = [int(value) for value in arguments.values if isinstance(value, int | np.integer)]
            geometry = launch.grid, launch.block, launch.shared_bytes
            return digest(launch.unit.key, launch.entry, geometry, shapes, sizes, *launch.page_locked)[:_DIGITS]
        return ""


class Live(EntryRunner):
    """Gets its entries from a session's runner, and from the cache where that has them."""

    def __init__(
        self,
        task: Task,
        runner: LiveRunner,
        block_of: Callable[[Any], Dim3],
        env: dict[str, Any],
        measurements: MeasurementListener,
        cache: StampedCache | None,
    ) -> None:
        super().__init__(task)
        self._runner, self._block_of, self._env = runner, block_of, env
        self._measurements, self._cache = measurements, cache
        self.look_ahead, self.max_threads = runner.look_ahead, devices.max_threads(runner.device)
        self.units = {} if runner.device.platform == "host" else {"time": "ms"}
        self._warnings, self._have_observers_worked = 0, False
        self.workers = runner.workers

    def environment(self) -> dict[str, Any]:
        return dict(self._env)

    def anticipate(self, guess: Callable[[], Sequence[Config]]) -> None:
        self._runner.anticipate(lambda: [config for config in guess() if not (self._cache and self._cache.get(config))])

    def cancel(self) -> list[Trial]:
        self._take(self._runner.cancel())
        return super().cancel()

    def cross_check(self, trials: Sequence[Trial], deadline: float) -> list[Trial]:
        self._take(changed := self._runner.cross_check(trials, deadline))
        return changed

    def examine(self, winners: Sequence[Trial], trials: Sequence[Trial], deadline: float) -> list[Trial]:
        """Examines the winners. One stored under another check, or by Kernel Tuner, must first pass this run's."""
        changed = self._runner.examine(winners, trials, deadline)
        self._take([trial for trial in changed if trial.status != "ok"])
        for trial in (trial for trial in changed if trial.status == "ok" and trial.exam):
            self._keep_exam(trial)
        return changed

    def _keep_exam(self, trial: Trial) -> None:
        entry = self.entry(trial.config)
        assert entry is not None
        assert trial.exam
        self._outcomes[key_for(trial.config)] = Outcome(entry, trial)
        if self._cache and trial.exam.is_whole and trial.exam.controls:
            self._cache.put_examined(trial, entry)

    def _start(self, config: Config) -> None:
        params = self.task.parameters.params(config)
        if self._cache and (stored := self._cache.get(config)) is not None:
            with contextlib.suppress(KeyError, UsageError):  # it lacks a reading that is wanted now
                entry = self._derived(free_of_cost(params | unstamped(stored) | params) | {"timestamp": _now()})
                trial = None if ERROR in entry else self._cache.trial(config, entry, stored.get(STAMP))
                return self._conclude(config, entry, trial, is_printed=False)
        if math.prod(self._block_of(params)) <= self.max_threads:
            return self._runner.submit(config)
        trial = Trial(config, "launch_error", reason="too many threads per block")
        self._report_failure(trial)
        return self._record(trial, free_of_cost({**params, ERROR: InvalidConfig()}))

    def _wait(self, wait_s: float) -> None:
        self._take(self._runner.completed(wait_s))

    def _take(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            measurement, report = self._measurements.take(trial)
            if report.failure and trial.status == "ok":
                if not self._have_observers_worked:  # so the mistake is the script's, not this configuration's
                    raise report.error()
                trial = Trial(trial.config, "launch_error", reason=f"an observer failed: {report.error()!r}")
            entry = self.task.parameters.params(trial.config)
            if trial.status == "ok":
                self._have_observers_worked = True
                times = [MS_PER_SECOND * each for each in report.samples or measurement.samples]
                entry |= {**report.results, "time": statistics.fmean(times), "times": times}
            else:
                self._report_failure(trial)
                entry |= failure_fields(invalidity_for(trial.status))
            costs_s = {
                "compile_time": measurement.compile_s,
                "verification_time": measurement.checking_s if trial.verified else 0,
                "benchmark_time": measurement.timing_s,
            }
            entry |= {name: MS_PER_SECOND * cost for name, cost in costs_s.items()}
            self._record(trial, typed(entry), is_lasting=not (measurement.transient or report.failure))

    def _record(self, trial: Trial, entry: Entry, is_lasting: bool = True) -> None:
        try:
            self._derived(entry)
        finally:  # a metric's mistake does not cost the measurement
            entry["timestamp"] = _now()
            if self._cache:
                self._cache.put(trial.config, entry, is_lasting)
        self._conclude(trial.config, entry, trial)

    def _report_failure(self, failure: Trial) -> None:
        reason = shorten(" ".join(failure.reason.split()), 400)
        if _TOO_LARGE.search(reason):
            if self.task.verbose:
                print(f"skipping config {'_'.join(map(str, failure.config.values()))} reason: {reason}")
        elif self._warnings < _MOST_WARNINGS:
            self._warnings += 1
            more = "; further failures are only recorded" * (self._warnings == _MOST_WARNINGS)
            what = "failed verification" if failure.status == "wrong" else f"failed ({failure.status})"
            warn(f"{show(failure.config)} {what}, and cannot win: {reason}{more}")


def _now() -> str:
    return str(datetime.now(UTC))
