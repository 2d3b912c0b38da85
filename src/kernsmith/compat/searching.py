"""Runs Kernel Tuner's `strategy` on our search loop: a name as one of our strategies, and a script's own as it is."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernsmith.compat.budget import StopCriterionReached
from kernsmith.compat.counterparts import NAMED, default_budget
from kernsmith.compat.entries import Entry, InvalidConfig, free_of_cost
from kernsmith.compat.formulas import block_of
from kernsmith.compat.limits import refuse_attribute
from kernsmith.compat.runner import EntryRunner
from kernsmith.core.dtypes import Array
from kernsmith.core.validation import whole_number
from kernsmith.core.values import Config
from kernsmith.errors import UsageError
from kernsmith.formats.conventions import ERROR
from kernsmith.search import registry
from kernsmith.search.classic import ListStrategy
from kernsmith.search.strategy import Hints, Search, Strategy
from kernsmith.space import Space
from kernsmith.tuning.loop import SearchLoop
from kernsmith.tuning.proposals import SearchLimits

_IN_FLIGHT = 16
_MOST_REPEATS = 10_000  # calls in a row with nothing new, after which a strategy is taken to be done


class Searcher:
    """The search loop of one run. It may be given one strategy after another, and measures nothing twice."""

    def __init__(self, runner: EntryRunner, space: Space, block_names: Sequence[str], seed: int | None) -> None:
        self.runner, self.space, self._block_names = runner, space, block_names
        # A script that seeds NumPy gets the same search each time, as it does from Kernel Tuner.
        self._rng = np.random.default_rng(np.random.randint(1 << 31) if seed is None else whole_number("seed", seed, 0))
        #: The time that the strategies themselves have taken.
        self.strategy_s = 0.0
        limit = runner.task.budget.time_limit
        limits = SearchLimits(
            None, limit.total_seconds() if limit else None, _IN_FLIGHT, repeatable=runner.workers == 1
        )
        self._loop = SearchLoop(space, runner, runner.task.objectives.objective(), limits)

    def charge_strategy(self, since: float) -> None:
        """Counts the time from a reading of `perf_counter` until now as the strategies' own."""
        self.strategy_s += time.perf_counter() - since

    def evaluate(self, configs: Sequence[Config]) -> None:
        """Measures as many of these configurations as the budget allows, and compiles them side by side."""
        self._search(ListStrategy(iter(configs)), until_stalled=False)

    def run(self, name: str, options: Mapping[str, Any]) -> None:
        counterpart, task = NAMED[name], self.runner.task
        budget, size = task.budget, self.space.size
        if "max_fevals" not in options and (count := default_budget(counterpart, options, size)):
            budget.max_fevals = count
        hints = Hints(self._blocks(), aims=len(task.objectives.names))
        search = Search(self.space, self._rng, budget.max_fevals, hints)
        if options.get("x0") is not None:
            search.neighbourhood.begin_at(start := self._start(options["x0"]))
            self.evaluate([start])
        chosen = registry.choose(counterpart.ours, search, timed=budget.time_limit is not None)
        self._search(chosen.strategy, chosen.until_stalled)

    def _search(self, strategy: Strategy, until_stalled: bool) -> None:
        self._loop.search(_TimedStrategy(strategy, self), self.runner.task.budget.started, until_stalled)

    def _start(self, x0: Any) -> Config:
        parameters = self.runner.task.parameters
        if len(x0) != len(parameters.values) or (config := parameters.config(x0)) not in self.space:
            raise UsageError(f"x0 must be a valid configuration, with a value for each parameter in order; not {x0!r}")
        return config

    def _blocks(self) -> Callable[[Array], Array]:
        parameters = self.runner.task.parameters.values
        axes = [(list(parameters).index(name), name) for name in self._block_names if name in parameters]
        listed = list(self.space.parameters.values())

        def blocks(rows: Array) -> Array:
            sizes = np.tile(np.array(block_of({}, self._block_names), float), (len(rows), 1))
            for column, name in axes:
                sizes[:, self._block_names.index(name)] = np.array(listed[column], float)[rows[:, column]]
            return sizes

        return blocks


class _TimedStrategy:
    """Wraps a strategy, to count its time and to ask it for nothing once the budget is spent."""

    def __init__(self, strategy: Strategy, searcher: Searcher) -> None:
        self._strategy, self._searcher = strategy, searcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._strategy, name)

    def ask(self) -> Mapping[str, Any] | None:
        if self._searcher.runner.task.budget.is_done():
            return None
        start, config = time.perf_counter(), self._strategy.ask()
        self._searcher.charge_strategy(start)
        return config

    def tell(self, config: Config, cost: float) -> None:
        self._strategy.tell(config, cost)


class DrivenRunner:
    """The `runner` that a script's own strategy is handed, and calls with the configurations that it wants."""

    __getattr__ = refuse_attribute

    def __init__(self, searcher: Searcher, kernel_options: Any) -> None:
        #: Runs a strategy of ours, when a script's own calls one.
        self.searcher = searcher
        runner, env = searcher.runner, searcher.runner.environment()
        self.kernel_options, self.simulation_mode = kernel_options, "simulation" in env
        self.quiet, self.units = runner.task.quiet, dict(runner.units)
        self.dev = SimpleNamespace(name=env.get("device_name", ""), max_threads=runner.max_threads, env=env)
        self._idle_since, self._repeats = time.perf_counter(), 0

    def run(self, parameter_space: Iterable[Sequence[Any]], tuning_options: object = None) -> list[Entry | None]:
        """Returns an entry for each list of values, or None where the budget had no room for it."""
        searcher, runner = self.searcher, self.searcher.runner
        searcher.charge_strategy(self._idle_since)
        asked = [list(values) for values in parameter_space]
        configs = [runner.task.parameters.config(values) for values in asked]
        valid = [config in searcher.space for config in configs]
        new = [config for config, is_valid in zip(configs, valid, strict=True) if is_valid and not runner.entry(config)]
        self._repeats = 0 if new else self._repeats + 1
        if self._repeats > _MOST_REPEATS:
            raise StopCriterionReached("the strategy proposes nothing new")
        if new:
            searcher.evaluate(new)
        self._idle_since = time.perf_counter()
        return [
            runner.entry(config) if is_valid else self._invalid(values)
            for config, values, is_valid in zip(configs, asked, valid, strict=True)
        ]

    def _invalid(self, values: Sequence[Any]) -> Entry:
        params = dict(zip(self.searcher.runner.task.parameters.values, values, strict=True))
        return free_of_cost({**params, ERROR: InvalidConfig()})

    def get_device_info(self) -> SimpleNamespace:
        return self.dev

    def get_environment(self, tuning_options: object = None) -> dict[str, Any]:
        return self.searcher.runner.environment()

    def available_parallelism(self) -> int:
        """Returns how many configurations one call of `run` needs to keep every compiler busy."""
        return self.searcher.runner.look_ahead

    def add_strategy_time(self, seconds: float) -> None:
        """Does nothing, since all the time between calls of `run` counts as the strategy's already."""
