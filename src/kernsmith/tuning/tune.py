"""`tune` and `check`: the best configuration of a kernel on real devices, and whether one is right."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from kernsmith.checking.options import Check, CheckOptions, Limit, Names
from kernsmith.core.values import Config
from kernsmith.errors import UsageError
from kernsmith.kernel.handle import AnyKernel, spec_of
from kernsmith.kernel.spec import KernelSpec
from kernsmith.measure.probe import Observer, Probe
from kernsmith.measure.sampling import StoppingRule
from kernsmith.search.strategy import StrategyFactory
from kernsmith.space import Space
from kernsmith.tuning.devices import DevicesOption
from kernsmith.tuning.local.compile_pool import COMPILE_TIMEOUT_S
from kernsmith.tuning.objective import Bounds, Metric, Objectives
from kernsmith.tuning.recordings import Sources
from kernsmith.tuning.result import Result
from kernsmith.tuning.session import Session
from kernsmith.tuning.trial import Trial


def tune(
    kernel: AnyKernel,
    args: Sequence[Any],
    *,
    expect: Any = None,
    check: Check | None = None,
    rtol: Limit = None,
    atol: Limit = None,
    scratch: Names = (),
    as_given: Names = (),
    padded: Names = (),
    exam: bool | Literal["all"] = True,
    observers: Sequence[Observer | Callable[[Probe], Mapping[str, float]]] = (),
    metrics: Mapping[str, Metric] | None = None,
    objective: Objectives = "time",
    limits: Bounds = (),
    strategy: str | StrategyFactory = "auto",
    budget: int | None = None,
    budget_s: float | None = None,
    seed: int | None = 0,
    prior: Sources = None,
    in_flight: int = 16,
    repeatable: bool = False,
    skip_slow_compiles: bool = False,
    device: int | str | None = None,
    devices: DevicesOption | None = None,
    l2: Literal["cold", "warm"] = "cold",
    timeout: float | None = None,
    compile_timeout: float = COMPILE_TIMEOUT_S,
    jobs: int | None = None,
    store: str | os.PathLike[str] | None = None,
    key_floats: bool = False,
    quiet: bool = False,
) -> Result:
    """Try configurations of `kernel` on `args`, and return every trial and the best correct one.

    Kernels run in another process on copies, so `args` are never changed and no configuration can
    harm the caller. Every trial's outputs are checked, and the winner has passed an exam. Raises TuningError if
    every configuration tried fails, or if they differ in an array for which nothing says who is right.

    Args:
        expect: What the outputs should be: arrays by argument name; a reference function, called with
            copies of `args`; or `Baseline(...)`, a configuration that all must agree with. In an array that it leaves
            out, a configuration must agree with most others.
        check: A function of the outputs (NumPy arrays by name) that returns false or raises if they are wrong.
        rtol, atol: Override the tolerances that follow each output's dtype and scale; a number, or one by name.
        scratch: Arrays whose contents after a run are not judged.
        as_given: Arrays whose starting contents the kernel relies on, so that the exam does not change them.
        padded: Arrays that the kernel may read just outside of.
        exam: False lets the fastest win on the quick check alone, and "all" examines every trial that passed it.
        observers: What else to measure of each trial, such as `ks.observers.Energy()`. They run in the worker.
        metrics: Numbers derived from `time` (seconds), readings, parameters and arguments: expressions or functions.
        objective: "time", a metric or a reading; or a list, whose front is searched for. Time, energy, power and
            error are minimised, and a name ending in "/s" is maximised; else write `{name: "min"}` or `"max"`.
        limits: What the winner must meet, such as `"error < 1e-3"` or `"time <= 1.05 * best_time"`.
        strategy: "auto", "model", "exhaustive", "random", "genetic", "annealing", "swarm", "evolution",
            "local", or your own class or generator. "auto" searches whole what fits the budget, and else by model.
        budget: At most this many distinct configurations, failed and stored ones included.
        budget_s: Start no trial after this many seconds.
        seed: Of the search; None draws one.
        prior: Earlier runs, on other devices or sizes, for the model to start from: results, stores or files.
        in_flight: How many proposals of a strategy that learns may be pending at once.
        repeatable: Wait for each outcome in the order proposed, and for every compile however slow, so that the
            search depends only on the seed and the times measured.
        skip_slow_compiles: End without the configurations that compile far slower than the rest, even where there
            is no budget to keep to.
        device: Its number in `kernsmith devices`, or part of its name. By default, the arguments' or the first.
        devices: In place of `device`: "all", a list, or `ks.Ray()`. Each device model is searched on its own;
            the result is the commonest one's, and has the rest in `others`.
        l2: Whether each timed run starts with the L2 cache flushed, or holding the arguments.
        timeout: Seconds that a kernel may run; by default $KERNSMITH_TIMEOUT, or 60.
        compile_timeout: Seconds that one configuration may take to compile.
        jobs: Compile processes; by default one for each core, up to 64.
        store: A directory in which trials are recorded, and from which a later run resumes.
        key_floats: Reuse stored trials only if floating-point arrays have the same contents too.
        quiet: Print no progress and no summary.
    """
    with Session(
        spec_of(kernel, "tune"),
        args,
        CheckOptions(expect, check, rtol, atol, scratch, as_given, padded, exam),
        observers=observers,
        objective=objective,
        metrics=metrics,
        limits=limits,
        device=device,
        devices=devices,
        l2=l2,
        timeout=timeout,
        compile_timeout=compile_timeout,
        jobs=jobs,
        store=store,
        key_floats=key_floats,
    ) as session:
        return session.search(
            strategy,
            budget=budget,
            budget_s=budget_s,
            seed=seed,
            prior=prior,
            in_flight=in_flight,
            repeatable=repeatable,
            skip_slow_compiles=skip_slow_compiles,
            quiet=quiet,
        )


def check(
    kernel: AnyKernel,
    args: Sequence[Any],
    config: Mapping[str, Any] | None = None,
    *,
    expect: Any = None,
    check: Check | None = None,
    rtol: Limit = None,
    atol: Limit = None,
    scratch: Names = (),
    as_given: Names = (),
    padded: Names = (),
    device: int | str | None = None,
    timeout: float | None = None,
) -> Trial:
    """Give one configuration all that `tune` gives a winner, and return its trial: `status` is "ok" if it passed.

    As for `using`, its values need not be listed in the space. A few of the space's configurations are run too,
    as its controls. The keywords are those of `tune`.
    """
    spec = spec_of(kernel, "check")
    if not isinstance(config, Mapping | None):
        raise UsageError(f"check takes a configuration, such as result.best.config, not a {type(config).__name__}")
    checks = CheckOptions(expect, check, rtol, atol, scratch, as_given, padded)
    return examine(spec, args, spec.checked_config(config or {}, "check"), checks, device=device, timeout=timeout)


def examine(
    spec: KernelSpec,
    args: Sequence[Any],
    config: Config,
    checks: CheckOptions,
    suspects: Sequence[Config] = (),
    **options: Any,
) -> Trial:
    """Does the work of `check`, with no control that is among the `suspects`. The options are a `Session`'s."""
    if config:
        examples = spec.space.examples() if spec.space.parameters else ()
        others = {repr(each): each for each in examples if each != config and each not in suspects}
        spec = spec.with_space(Space.of([config, *others.values()]))
    with Session(spec, args, checks, sampling=StoppingRule(most=10), **options) as session:
        return session.examine(config)
