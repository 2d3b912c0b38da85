"""`Session`: one kernel and one set of arguments on some devices. Every kind of tuning goes through one."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self

from kernsmith.arrays import ALIGNMENT, refuse_capture
from kernsmith.backends.contract import DeviceInfo
from kernsmith.checking.expectation import Expectation
from kernsmith.checking.findings import CheckRules
from kernsmith.checking.options import Baseline, CheckOptions, Majority
from kernsmith.core.dtypes import Array
from kernsmith.core.validation import seconds, whole_number
from kernsmith.core.values import Config, show
from kernsmith.errors import CompileError, LaunchError, TuningError, UsageError, hint, near_miss, warn
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.function.spec import FunctionSpec
from kernsmith.kernel.launch.placement import backend_on, device_of
from kernsmith.kernel.spec import KernelSpec, Planned
from kernsmith.measure.arena import KEPT_ALIGNMENT, Arena, Section, lay_out
from kernsmith.measure.probe import Observer, Probe
from kernsmith.measure.sampling import StoppingRule
from kernsmith.search.registry import SMALL_SPACE
from kernsmith.search.strategy import Hints, StrategyFactory
from kernsmith.space import Space
from kernsmith.tuning.argument_sets import ArgumentSets
from kernsmith.tuning.devices import (
    Devices,
    DevicesOption,
    LocalMachine,
    WorkerPool,
    checked_devices,
    require_one_model,
    started,
)
from kernsmith.tuning.function_outputs import SamePool, SessionInputs, with_outputs
from kernsmith.tuning.geometry import geometry_of
from kernsmith.tuning.history import History, opened_history
from kernsmith.tuning.lending import with_loans
from kernsmith.tuning.live import Listener, LiveRunner, unplanned
from kernsmith.tuning.local.compile_pool import COMPILE_TIMEOUT_S, default_jobs
from kernsmith.tuning.loop import RunLabel, SearchLoop, side_by_side, strategy_for
from kernsmith.tuning.objective import Bounds, Metric, Objective, Objectives
from kernsmith.tuning.observing import Observers
from kernsmith.tuning.phase_timer import PhaseTimer
from kernsmith.tuning.prober import PLANNING_FAILURES, Prober, TrialSettings
from kernsmith.tuning.proposals import SearchLimits
from kernsmith.tuning.recordings import Sources, priors
from kernsmith.tuning.result import Result
from kernsmith.tuning.trial import Trial

_DEFAULT_TIMEOUT_S = 60.0
_SECOND_LOOKS = 16  # other configurations that are planned before a parameter is called unread
_CONTROLS, _MOST_CONTROLS_TRIED = 4, 16
_USUAL_SAMPLING = StoppingRule()


class RunFailed(TuningError):
    """A configuration whose outputs were needed, such as the baseline, did not give them."""

    def __init__(self, what: str, trial: Trial | None = None) -> None:
        super().__init__(f"{what} failed ({trial.status}): {trial.reason}\n{trial.log}".strip() if trial else what)
        self.trial = trial


def default_timeout_s() -> float:
    text = os.environ.get("KERNSMITH_TIMEOUT") or _DEFAULT_TIMEOUT_S
    try:
        return seconds("KERNSMITH_TIMEOUT", float(text))
    except ValueError:
        raise UsageError(f"KERNSMITH_TIMEOUT must be a number of seconds above 0, not {text!r}") from None


class Session:
    """Builds, checks, times and searches the configurations of one kernel, on one set of arguments.

    Making one finds the mistakes that would spoil every configuration, and starts no process. Its workers start when
    it is first asked to run something, and end with its `with` block. It takes the keywords of `ks.tune`, and these.

    Args:
        sampling: When a trial has enough samples.
        in_order: Whether observers and checks meet configurations in the order proposed, whichever compiles first.
        listener: Is called with each configuration and its measurement.
    """

    def __init__(
        self,
        spec: KernelSpec,
        args: Sequence[Any],
        checks: CheckOptions,
        *,
        observers: Sequence[Observer | Callable[[Probe], Mapping[str, float]]] = (),
        objective: Objectives = "time",
        metrics: Mapping[str, Metric] | None = None,
        limits: Bounds = (),
        device: int | str | None = None,
        devices: DevicesOption | None = None,
        l2: Literal["cold", "warm"] = "cold",
        timeout: float | None = None,
        compile_timeout: float = COMPILE_TIMEOUT_S,
        jobs: int | None = None,
        store: str | os.PathLike[str] | None = None,
        key_floats: bool = False,
        sampling: StoppingRule = _USUAL_SAMPLING,
        in_order: bool = False,
        listener: Listener = lambda config, measurement: None,
    ) -> None:
        if l2 not in ("cold", "warm"):
            raise UsageError(f"no l2 setting {l2!r}{hint(l2, ['cold', 'warm'])}")
        if not isinstance(store, str | os.PathLike | None):
            raise UsageError(f'store is a directory, such as "runs/", not {store!r}')
        self._device, self._devices = device, None if devices is None else checked_devices(devices, device)
        self._observers = Observers(observers)
        self._objective = Objective(objective, metrics, limits, self._observers.names, self._observers.are_all_named)
        self._timeout_s = default_timeout_s() if timeout is None else seconds("timeout", timeout)
        self._jobs = default_jobs() if jobs is None else whole_number("jobs", jobs)
        self._compile_timeout_s = seconds("compile_timeout", compile_timeout)
        self._cold, self._sampling, self._in_order, self._listener = l2 == "cold", sampling, in_order, listener
        # The user's functions may change the working directory before the store is opened.
        self._store, self._key_floats = None if store is None else Path(store).expanduser().absolute(), key_floats
        self._timer, self._cleanup, self._runners = PhaseTimer(), ExitStack(), list[LiveRunner]()

        for stream in {None, *(view.stream for view in Arguments(spec.name, args).views.values())}:
            refuse_capture(stream)
        parameters, applied = spec.space.parameters, self._observers.parameters
        for name in applied - parameters.keys():
            raise UsageError(f"an observer applies {name}, which is no parameter{hint(name, parameters)}")
        self.spec = spec.without_building(applied) if applied else spec
        self.arguments = ArgumentSets(spec, args, checks.expect.config if isinstance(checks.expect, Baseline) else None)
        approximates = checks.may_differ or self._observers.weigh_error
        self._checks = replace(checks, may_differ=approximates or self.arguments.is_varying, approximates=approximates)
        #: The plan of some configuration, which tells the arguments' names and roles.
        self.typical = typical_plan(self.spec, self.arguments)
        self._example = {name: self.typical.scope[name] for name in parameters}
        self._warn_of_unread()
        self._observers.require_names(self.typical.scope)
        self._objective.require_names(self.typical.scope, spec.space)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._runners = []
        self._cleanup.__exit__(*error)

    @functools.cached_property
    def space(self) -> Space:
        """The configurations that meet the kernel's requirements on these arguments."""
        return self.spec.suited_space(self.typical.scope)

    @property
    def runner(self) -> LiveRunner:
        """The runner, for a loop of the caller's own. Raises UsageError if the devices are of several models."""
        require_one_model([runner.device for runner in self._open()], "this search")
        return self._runners[0]

    def evaluate(self, configs: Sequence[Config]) -> list[Trial]:
        """Builds the configurations on every core, and gives each the quick check and a time."""
        return self.runner.evaluate(configs)

    def compile(self, configs: Sequence[Config]) -> None:
        """Builds the configurations on every core, so that `outputs` need not build them one by one."""
        self.runner.prober.compile(configs)

    def outputs(self, config: Config) -> dict[str, Array]:
        """What one run leaves in the arrays that it may write, by name.

        Raises RunFailed if it cannot run, or if the outputs are not those that `checks` expects.
        """
        prober = self.runner.prober
        try:
            plan = prober.plan(config).plan
        except PLANNING_FAILURES as error:
            raise RunFailed(self.spec.name, unplanned(config, error)) from None
        self._fetch(prober, config, prober.rules_for(config, plan), self.spec.name)
        arena, slots = prober.settings.expectation.arena, self.arguments.of(config).slots
        fetched = (slots.get(position, position) for position in plan.fetched)
        sections = dict.fromkeys(fetched, Section.OUTPUT) | dict.fromkeys(
            arena.layout.lent & {*plan.written}, Section.INPUT
        )
        return {arena.layout.slots[slot].name: arena.array(section, slot).copy() for slot, section in sections.items()}

    def examine(self, config: Config) -> Trial:
        """Gives a configuration the quick check and the exam, with a few others of the space as its controls."""
        others = list(islice((each for each in self.space if each != config), _MOST_CONTROLS_TRIED))
        trials = self.evaluate([config, *others[:_CONTROLS]])
        if trials[0].status == "ok" and sum(trial.status == "ok" for trial in trials) < 3:
            trials += self.evaluate(others[_CONTROLS:])
        latest = {repr(trial.config): trial for trial in (*trials, *self.runner.cross_check(trials, math.inf))}
        if (trial := latest[repr(config)]).status != "ok":
            return trial
        return self.runner.examine([trial], list(latest.values()), math.inf)[0]

    def search(
        self,
        strategy: str | StrategyFactory = "auto",
        *,
        budget: int | None = None,
        budget_s: float | None = None,
        seed: int | None = 0,
        prior: Sources = None,
        in_flight: int = 16,
        repeatable: bool = False,
        skip_slow_compiles: bool = False,
        quiet: bool = True,
    ) -> Result:
        """Searches on each device model for a winner that passes its exam. The keywords are those of `ks.tune`.

        `budget_s` counts from when the session was made.
        """
        limits, objective = (
            SearchLimits.checked(budget, budget_s, in_flight, repeatable, skip_slow_compiles),
            self._objective,
        )
        hints = Hints(geometry_of(self.spec, self.typical.scope), priors(prior, objective), len(objective.cost_signs))
        # The first is made now, so that a mistaken strategy is refused before any process starts.
        strategies = [strategy_for(strategy, self.space, seed, limits, hints)]
        runners, runs = self._open(is_exhaustive=not (budget or budget_s)), []
        strategies += [strategy_for(strategy, self.space, seed, limits, hints) for _ in runners[1:]]
        for chosen, runner in zip(strategies, runners, strict=True):
            label = RunLabel(self.spec.name, runner.device.name, runner.device.architecture, is_shared=len(runners) > 1)
            loop = SearchLoop(self.space, runner, objective, limits)
            runs.append(loop.run(chosen, label, self._timer, quiet, runner.history))
        return side_by_side(runs)

    def _open(self, is_exhaustive: bool = False) -> list[LiveRunner]:
        """Starts the workers, once. Returns a runner for each device model, the commonest first."""
        if self._runners:
            return self._runners
        arguments = self.arguments.of(self._example).arguments
        backend = backend_on(self.spec.backend, arguments)
        device = device_of(backend, arguments) if self._device is None and not self._devices else self._device
        devices = self._devices or Devices(LocalMachine((device,)))
        with self._timer.charging("preparing"):
            pool = self._cleanup.enter_context(started(backend, devices.cluster))
            models = devices.models(pool)
            if isinstance(self.spec, FunctionSpec) and self.spec.results is None:
                self._add_results(self.spec, Devices(SamePool(pool), models[0]))
                pool.clear()
            expectation = Expectation(self._stage(pool, models[0]), self.typical.plan, self._checks)
            settings = TrialSettings(
                expectation, self._objective, self._timeout_s, self._cold, self._observers, self._sampling
            )
            jobs, probers = -(-self._jobs // len(models)), []
            for model in models:
                executor = pool.executor(model, jobs, self._compile_timeout_s, self._timer, self._in_order)
                self._cleanup.callback(executor.close)
                probers.append(Prober(self.spec, self.arguments, executor, settings))
            if isinstance(expect := self._checks.expect, Baseline):
                baseline = self._run_baseline(probers[0], expect, is_exhaustive)
                expectation.expect_last_outputs(self.arguments.of(baseline).slots)
            elif not isinstance(expect, Majority | None):
                expectation.expect(expect, self.arguments.originals)
            pool.expect(expectation.tolerances)
            self._runners = [LiveRunner(prober, self._history(prober), self._listener) for prober in probers]
        return self._runners

    def _add_results(self, spec: FunctionSpec, devices: Devices) -> None:
        """Makes what a function returns part of the arguments, so that it is checked as they are."""
        new_session = functools.partial(
            Session, devices=devices, timeout=self._timeout_s, compile_timeout=self._compile_timeout_s, jobs=self._jobs
        )
        given = SessionInputs(spec, self.arguments.given, self._checks)
        self.spec, args, self._checks = with_outputs(given, self.arguments, self.space, self.typical, new_session)
        self.arguments = ArgumentSets(self.spec, args, self.arguments.baseline)
        self.typical = typical_plan(self.spec, self.arguments)

    def _stage(self, pool: WorkerPool, device: DeviceInfo) -> Arena:
        typical = self.typical
        staged = self.arguments.staged(self._example, typical.plan.pointers)
        views = {slot: each.view for slot, each in staged.items()}
        names = {slot: typical.names[each.position] for slot, each in staged.items()}
        kept = KEPT_ALIGNMENT if device.platform == "host" else ALIGNMENT if typical.plan.strided else 1
        arena = pool.map_arena(with_loans(lay_out(views, names, kept), views, self.spec, typical, pool))
        arena.stage(views)
        pool.stage()
        if self._observers:
            pool.observe(self._observers, self.spec.space.parameters)
        return arena

    def _run_baseline(self, prober: Prober, baseline: Baseline, is_exhaustive: bool) -> Config:
        """Leaves the baseline's outputs in the arena. Idle cores meanwhile start on a space to be searched whole."""
        space = self.spec.space
        config = space.complete(baseline.config, "the baseline")
        try:
            prober.plan(config)
        except (CompileError, LaunchError) as error:
            raise RunFailed(f"the baseline {show(config)}", unplanned(config, error)) from None
        if is_exhaustive and (space.size or math.inf) <= SMALL_SPACE:
            prober.executor.anticipate(prober.plans(islice(space, prober.executor.look_ahead)))
        self._fetch(prober, config, CheckRules(), f"the baseline {show(config)}")
        return config

    def _fetch(self, prober: Prober, config: Config, rules: CheckRules, what: str) -> None:
        self._listener(config, measurement := prober.fetch(config, rules))
        if measurement.status != "ok":
            raise RunFailed(what, Trial(config, measurement.status, reason=measurement.reason, log=measurement.log))

    def _history(self, prober: Prober) -> History | None:
        if self._store is None:
            return None
        return self._cleanup.enter_context(opened_history(self._store, prober, self.typical, self._key_floats))

    def _warn_of_unread(self) -> None:
        """Warns of a parameter that nothing reads, if the source has a name that is spelt much like it.

        Without such a name, it may be meant for a metric or a system header.
        """
        space, spec = self.spec.space, self.spec
        unread, identifiers = spec.unread(self._example, self.arguments.of(self._example).arguments)
        varied = (name for name in unread if len(space.parameters[name]) > 1)
        close = {name: word for name in varied if (word := near_miss(name, identifiers))}
        for config in islice(space.examples(), _SECOND_LOOKS if close else 0):  # a function may read it sometimes
            with contextlib.suppress(*PLANNING_FAILURES):
                unread &= spec.unread(config, self.arguments.of(config).arguments).parameters
        for name in sorted(unread & close.keys()):
            is_own = close[name] == name
            cause = f"the source's {name} is a template's own" if is_own else f"did you mean {close[name]}?"
            warn(f"nothing reads the parameter {name}, so all its values give the same kernel ({cause})")


def typical_plan(spec: KernelSpec, arguments: ArgumentSets) -> Planned:
    """A plan for some configuration. A mistake that spoils them all is raised before anything is compiled."""
    errors = []
    for config in spec.space.examples():
        try:
            return spec.plan(config, arguments.of(config).arguments)
        except PLANNING_FAILURES as error:
            errors.append(error)
    raise errors[0]
