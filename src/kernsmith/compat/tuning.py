"""The work of `tune_kernel` and `run_kernel`: from their arguments to a session, and back to Kernel Tuner's results."""

import contextlib
import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from kernsmith.arrays import adapter_for
from kernsmith.backends.contract import DeviceInfo
from kernsmith.checking.options import CheckOptions
from kernsmith.compat import caching, counterparts, devices, own_context, searching, spot_check
from kernsmith.compat.arguments import selected
from kernsmith.compat.budget import StopCriterionReached, TuningBudget
from kernsmith.compat.entries import (
    COSTS,
    Entry,
    ScriptObjectives,
    checked_metrics,
    free_of_cost,
    line_of,
    total_timings,
)
from kernsmith.compat.live import Live, StampedCache
from kernsmith.compat.observer_types import BenchmarkObserver, OutputObserver, ProbeObserver
from kernsmith.compat.observing import Dev, instantiated
from kernsmith.compat.parameters import Parameters
from kernsmith.compat.runner import EntryRunner, Simulation, Task
from kernsmith.compat.script import Options, Script, block_names_in, script_in
from kernsmith.compat.searching import DrivenRunner
from kernsmith.compat.searchspace import Searchspace
from kernsmith.compat.staging import DeviceChoice, MeasurementListener, ScriptWorkload, chosen_devices
from kernsmith.compat.verifying import WAIVERS, Answer, Verification
from kernsmith.core.validation import whole_number
from kernsmith.errors import CompileError, LaunchError, UsageError
from kernsmith.formats.cache_file import Cache, CacheWriter
from kernsmith.formats.conventions import ERROR, MS_PER_SECOND
from kernsmith.space import Space
from kernsmith.tuning.session import RunFailed, Session


def tune(options: Options, among: Cache | None = None) -> tuple[list[Entry], dict[str, Any]]:
    """Does the work of `tune_kernel`, whose arguments are `options`.

    With `among`, a simulation searches only the configurations that worked in that cache.
    """
    task, strategy = _task(options), options.strategy or "brute_force"
    if isinstance(strategy, str):
        counterparts.announce(strategy, options.strategy_options)
    elif not callable(getattr(strategy, "tune", None)):
        raise UsageError(f"a strategy is a name, or an object with a tune method; not {strategy!r:.60}")
    with _simulation(task, options, among) if options.simulation_mode else _live(task, options) as (runner, space):
        if task.verbose and space.size:
            print(f"Searchspace has {space.size} configurations after restrictions.")
        began = time.monotonic()
        searcher = searching.Searcher(runner, space, block_names_in(options), options.seed)
        listed = None
        if isinstance(strategy, str):
            searcher.run(strategy, options.strategy_options)
        else:
            listed = _drive(strategy, searcher, options)
        winners = runner.winners() if runner.entries() else []
        search_s = time.monotonic() - began
    results, env = _as_listed(runner.entries(), listed), runner.environment()
    _announce_winners(task, winners, runner.units)
    if winners and len(task.objectives.names) == 1:
        env["best_config"] = winners[0]
    elif winners:
        env["best_config"] = winners
        for entry in winners:
            entry["optimal"] = True
    return results, _with_timings(results, env, searcher, search_s)


def run(options: Options) -> list[Any]:
    """Does the work of `run_kernel`. The kernel runs in a worker, so a crash or a hang is only an error."""
    script, parameters = script_in(options), Parameters(options.tune_params)
    options = _resolved(options, script)
    (config,) = space = parameters.space()
    with script.sources.compiler_chosen():
        device = devices.device_for(script.sources.backend, options.device, options.platform)
        workload = ScriptWorkload(script, options.arguments, parameters, space, DeviceChoice(device))
        with workload.session(Verification(), MeasurementListener()) as session:
            _announce_device(device, options.quiet)
            try:
                written = session.outputs(config)
            except RunFailed as failure:
                if failure.trial and failure.trial.status == "compile_error":
                    raise CompileError(failure.trial.reason, failure.trial.log) from None
                raise LaunchError(str(failure)) from None
    params = parameters.params(config)
    outputs = Answer(options.arguments).outputs(params, session.typical.names, written, written.__getitem__)
    arguments = (selected(argument, params) for argument in options.arguments)
    return [
        argument if output is None else adapter_for(type(argument)).from_host(output, argument)
        for argument, output in zip(arguments, outputs, strict=True)
    ]


def _task(options: Options) -> Task:
    budget = TuningBudget(*map(options.strategy_options.get, ("time_limit", "max_fevals")))
    objectives = ScriptObjectives.of(options.objective, options.objective_higher_is_better, options.objectives)
    parameters, metrics = Parameters(options.tune_params), checked_metrics(options.metrics)
    return Task(options.kernel_name, parameters, metrics, objectives, budget, options.quiet, options.verbose)


@contextlib.contextmanager
def _simulation(task: Task, options: Options, among: Cache | None) -> Iterator[tuple[EntryRunner, Space]]:
    if options.parallel:
        raise UsageError("parallel and simulation_mode exclude each other: a simulation needs no device")
    cache = among or caching.for_simulation(options.cache)
    caching.require_same(cache.header, _header(task, options))
    worked, parameters = (entry for entry in cache.entries.values() if ERROR not in entry), task.parameters
    space = parameters.among(worked, options.restrictions) if among else parameters.space(options.restrictions)
    yield Simulation(task, cache, block_names_in(options)), space


@contextlib.contextmanager
def _live(task: Task, options: Options) -> Iterator[tuple[EntryRunner, Space]]:
    script, parameters = script_in(options), task.parameters
    options = _resolved(options, script)
    iterations = whole_number("iterations", options.iterations)
    with script.sources.compiler_chosen(), chosen_devices(script.sources.backend, options) as choice:
        dev = _dev(choice.device, iterations, options)
        space = parameters.space(options.restrictions, dev.max_threads)
        answer = Answer(options.arguments, options.answer, options.atol, options.verify)
        observers = _observers(options, parameters)
        verification = _verification(options, answer, observers)

        workload = ScriptWorkload(script, options.arguments, parameters, space, choice)
        measurements = MeasurementListener(workload.driver(observers, dev, answer))
        session = workload.session(verification, measurements, iterations)

        with session, _cache_writer(task, options, dev.name, session) as writer:
            _announce_device(choice.device, task.quiet)
            cache = StampedCache(writer, session, parameters, verification) if writer else None
            yield Live(task, session.runner, script.geometry.block, dev.env, measurements, cache), space


def _resolved(options: Options, script: Script) -> Options:
    """Returns the options with the language that was detected, and with no array in a context of the script's own."""
    arguments = own_context.fetched(options.arguments, script.sources.is_cuda_host_code)
    answer = own_context.fetched(options.get("answer"))
    return Options(options, lang=script.sources.lang, arguments=arguments, answer=answer)


def _dev(device: DeviceInfo, iterations: int, options: Options) -> Dev:
    env = devices.environment(device, iterations, options.compiler_options, options.compiler)
    return Dev(name=devices.name_of(device), env=env, iterations=iterations, max_threads=devices.max_threads(device))


def _observers(options: Options, parameters: Parameters) -> list[BenchmarkObserver]:
    device_options = {name: options[name] for name in ("device", "platform", "compiler", "lang")}
    observers = instantiated(options.observers, device_options)
    if parameters.nvml and not any(isinstance(each, ProbeObserver) and each.sets_clocks for each in observers):
        raise UsageError(f"the parameter {parameters.nvml[0]} needs an NVMLObserver among the observers")
    return observers


def _verification(options: Options, answer: Answer, observers: Sequence[BenchmarkObserver]) -> Verification:
    """Returns how the run is checked. Unless there is `verify`, an observer of outputs takes the answer's place."""
    is_observed = any(isinstance(each, OutputObserver) for each in observers)
    checks = CheckOptions(**{name: options[name] for name in WAIVERS}, may_differ=is_observed, is_lenient=True)
    return Verification(answer if answer and (answer.verify or not is_observed) else None, checks)


def _cache_writer(
    task: Task, options: Options, device_name: str, session: Session
) -> AbstractContextManager[CacheWriter | None]:
    if not options.cache:
        return contextlib.nullcontext()
    header = {"device_name": device_name, **_header(task, options)}
    check = functools.partial(spot_check.disagreement, session=session, parameters=task.parameters)
    return contextlib.closing(caching.for_tuning(caching.path_of(options.cache), header, check))


def _header(task: Task, options: Options) -> dict[str, Any]:
    return caching.header_for(task.kernel_name, options.problem_size, task.parameters.values, task.objectives.names)


def _drive(strategy: Any, searcher: searching.Searcher, options: Options) -> object:
    """Runs a script's own strategy, and returns what that returns."""
    task = searcher.runner.task
    task.budget.max_fevals = min(filter(None, (task.budget.max_fevals, searcher.space.size)), default=None)
    handed = Options(options, budget=task.budget, tune_params=task.parameters.values, objective=task.objectives.names)
    handed.update(objective_higher_is_better=task.objectives.higher_is_better, cachefile=options.cache, cache={})
    handed.update({name: v for name, v in options.strategy_options.items() if name in ("max_fevals", "time_limit")})
    with contextlib.suppress(StopCriterionReached):
        space = Searchspace(task.parameters.values, options.restrictions, space=searcher.space)
        return strategy.tune(space, DrivenRunner(searcher, options), handed)
    return None


def _as_listed(measured: list[Entry], listed: object) -> list[Entry]:
    """Returns the entries in the order of a strategy's list, whose repeats cost nothing, and then any that it omits."""
    if not isinstance(listed, list):
        return measured
    omitted = {id(entry): entry for entry in measured}
    known = [entry for entry in listed if id(entry) in omitted]
    return [*(omitted.pop(id(entry), {}) or free_of_cost(entry) for entry in known), *omitted.values()]


def _announce_device(device: DeviceInfo, quiet: bool) -> None:
    if not quiet:
        print(f"Using: {devices.name_of(device)}")


def _announce_winners(task: Task, winners: Sequence[Entry], units: Mapping[str, str]) -> None:
    names = task.objectives.names
    if not task.quiet:
        many = f"\nBEST PERFORMING CONFIGURATIONS FOR OBJECTIVES: {names}:"
        one = f"\nBEST PERFORMING CONFIGURATION FOR OBJECTIVE {names[0]}:"
        print("no results to report" if not winners else one if len(names) == 1 else many)
        for entry in winners:
            print(line_of(entry, {*task.parameters.values, *names, *task.metrics}, units))


def _with_timings(results: Sequence[Entry], env: Entry, searcher: searching.Searcher, search_s: float) -> Entry:
    """Returns `env` with totals that add up to the wall time, and gives each result its share of the search's own.

    Trials overlap, so together they count for no more than the time that was spent waiting for them. The rest of the
    search is the strategy's or the framework's, and what came before and after it is overhead.
    """
    runner, strategy_ms = searcher.runner, MS_PER_SECOND * searcher.strategy_s
    is_live = "simulation" not in env
    costs = {name: sum(entry[name] for entry in results) for name in COSTS if is_live}
    trials_ms = min(sum(costs.values()), MS_PER_SECOND * runner.waited_s)
    framework_ms = max(MS_PER_SECOND * search_s - strategy_ms - trials_ms, 0.0)
    for entry in results:
        entry.update(strategy_time=strategy_ms / len(results), framework_time=framework_ms / len(results))
    wall_ms = MS_PER_SECOND * (time.monotonic() - runner.task.budget.started)
    total_timings(results, env, wall_ms)
    if trials_ms < sum(costs.values()):
        env.update({f"total_{name}": cost * trials_ms / sum(costs.values()) for name, cost in costs.items()})
        env.update(overhead_time=wall_ms - MS_PER_SECOND * search_s)
    return env
