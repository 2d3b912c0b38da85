"""Passes a strategy's proposals to a runner and their outcomes back, and decides what is worth waiting for."""

import functools
import math
import statistics
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from kernsmith.core.validation import seconds, whole_number
from kernsmith.core.values import Config
from kernsmith.errors import UsageError, shorten
from kernsmith.search.strategy import Strategy
from kernsmith.space.space import Point, Space
from kernsmith.tuning.objective import Objective, covers
from kernsmith.tuning.runner import Runner, SetAside
from kernsmith.tuning.trial import Trial

_MAX_REPEATS = 10_000  # proposals in a row with nothing new, after which a strategy is taken to be done
_MOST_WINDOWS = 8  # of proposals that a strategy which learns makes past an outcome that it has not heard

_GAIN = 0.01  # the least share by which a trial must lead, to keep a search going
_LEAST_WAIT = 128  # trials; and at least half as many as the last gain took

_OVERDUE = 4.0  # times the median wait for an outcome, which includes compiling and queueing
_LEAST_OVERDUE_S = 0.5
_WAITS_KEPT = 64

_AFFORDABLE = 0.05  # the share of a run's time for which any compile is waited for
_STAND_INS = 2  # guesses past the budget, which are ready to replace a last trial that is set aside
_UNFINISHED = 2.0  # how many times as long as it has run a compile that is set aside is taken to need

#: A run's trials in the order proposed; None while one is pending.
Trials: TypeAlias = dict[Point, Trial | None]


@dataclass(frozen=True)
class SearchLimits:
    trials: int | None
    seconds: float | None
    in_flight: int
    #: Whether the proposals must depend on the seed and the outcomes alone, however long that waits.
    repeatable: bool
    #: Whether it ends without the compiles that were set aside, even if its budget has room for them.
    skips_slow_compiles: bool = False

    @classmethod
    def checked(
        cls, budget: object, budget_s: object, in_flight: object, repeatable: bool, skip_slow_compiles: bool = False
    ) -> Self:
        if repeatable and skip_slow_compiles:
            raise UsageError("repeatable=True waits for every compile, so it cannot go with skip_slow_compiles=True")
        return cls(
            None if budget is None else whole_number("budget", budget),
            None if budget_s is None else seconds("budget_s", budget_s),
            whole_number("in_flight", in_flight),
            repeatable,
            skip_slow_compiles,
        )


class EarlyStopping:
    """Ends a search that has gone on for long without a gain."""

    def __init__(self) -> None:
        self._to_beat: list[list[float]] = []
        self._gained_at, self._verdict = 0, ""

    def note(self, costs: Sequence[float], tried: int) -> None:
        """Takes a trial's costs. It is a gain if it leads each earlier gain in some cost."""
        if costs[0] < math.inf and not any(covers(earlier, costs) for earlier in self._to_beat):
            self._to_beat.append([cost - _GAIN * abs(cost) for cost in costs])
            self._gained_at = tried

    def verdict(self, tried: int) -> str:
        """Why the search should end; empty while it should go on. Once given, the reason stands."""
        if not self._verdict and (waited := tried - self._gained_at) >= max(_LEAST_WAIT, self._gained_at // 2):
            self._verdict = f"it stopped improving, with no gain of {_GAIN:.0%} in {waited} trials"
        return self._verdict


class Stragglers:
    """Tells which pending trials on several devices are overdue, so that a strategy need not wait for them."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._begun: dict[Point, float] = {}
        self._waits: deque[float] = deque(maxlen=max(_WAITS_KEPT, workers))

    def begin(self, point: Point) -> None:
        self._begun[point] = time.monotonic()

    def end(self, point: Point, trial: Trial) -> None:
        waited_s = time.monotonic() - self._begun.pop(point)
        if trial.status == "ok" and not trial.reused:  # the others may be answered at once
            self._waits.append(waited_s)

    def is_overdue(self, point: Point) -> bool:
        if self._workers == 1 or len(self._waits) < self._workers:
            return False
        return time.monotonic() - self._begun[point] > max(_LEAST_OVERDUE_S, _OVERDUE * statistics.median(self._waits))


class Proposals:
    """One strategy's search, which adds to `trials`.

    Any outcome makes room for a proposal. A strategy that needs its outcomes in order is told that a straggler has
    failed, before it has ended. In a repeatable search each outcome is awaited in turn instead, and makes room for one
    proposal, so the sequence does not depend on which compiler finished first.
    """

    def __init__(
        self,
        space: Space,
        strategy: Strategy,
        runner: Runner,
        objective: Objective,
        limits: SearchLimits,
        trials: Trials,
        until_stalled: bool,
    ) -> None:
        self._space, self._strategy, self._runner = space, strategy, runner
        self._objective, self._limits, self._trials = objective, limits, trials
        self._size, self._budget = space.size or math.inf, limits.trials or math.inf
        self._stopping = EarlyStopping() if until_stalled else None
        self._stragglers = Stragglers(runner.workers)
        self._in_any_order = not limits.repeatable and getattr(strategy, "takes_any_order", False)
        self._may_set_aside = not limits.repeatable and bool(
            limits.seconds or limits.skips_slow_compiles or until_stalled or self._budget < self._size
        )
        self._untold: deque[Point] = deque()
        self._aside: dict[Point, SetAside] = {}
        self._repeats = self._guessed_at = 0
        self._started = time.monotonic()
        self.pending = 0

    @property
    def set_aside(self) -> list[Config]:
        return [each.config for each in self._aside.values()]

    @property
    def why_ended(self) -> str:
        """Why no more is to be proposed; empty while more may be."""
        if len(self._trials) == self._size:
            return "the whole space was searched"
        if len(self._trials) == self._budget:
            return "the budget was spent"
        if self._stopping and (stalled := self._stopping.verdict(len(self._trials))):
            return stalled
        return "the strategy proposed nothing new" if self._repeats >= _MAX_REPEATS and not self._aside else ""

    def exchange(self) -> bool:
        """Asks for what there is room for and tells an outcome. Returns False if it can only wait, or has ended."""
        while not self._limits.repeatable and self._tell_one():
            pass
        has_unproposed, skips = len(self._trials) + len(self._aside) < self._size, self._limits.skips_slow_compiles
        # On a CPU, the other pending trials wait for the compilers, and might do so until the time is spent.
        if self._may_set_aside and (has_unproposed or skips or (self._limits.seconds and self.pending > 1)):
            self._set_aside_slow_compiles()
        for point in [point for point, each in self._aside.items() if each.has_ended()]:
            self._take_back(point)
        while self._has_room() and (config := self._strategy.ask()) is not None:
            self._propose(config)
        if self._tell_one():
            return True
        if not (self.pending or skips):  # with nothing else to do, there is time for the slow compiles
            self._may_set_aside = False
            for point in list(self._aside):
                self._take_back(point)
        return False

    def anticipate(self) -> None:
        """Lets idle cores compile what the strategy is likely to propose next."""
        count = min(self._budget - len(self._trials) + _STAND_INS * self._may_set_aside, self._limits.in_flight)
        is_going_on = not self.why_ended or (self._may_set_aside and len(self._trials) == self._budget)
        if hasattr(self._strategy, "guess") and self._guessed_at < len(self._trials) and is_going_on:
            self._guessed_at = len(self._trials)
            self._runner.anticipate(functools.partial(self._strategy.guess, count))

    def absorb(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            self._trials[point := point_of(self._space, trial.config)] = trial
            self.pending -= 1
            self._stragglers.end(point, trial)
            if trial.compile_time and trial.status != "compile_error":
                self._tell_compile_time(trial.config, trial.compile_time)

    def _has_room(self) -> bool:
        if self.why_ended or self._repeats >= _MAX_REPEATS:
            return False
        workers, untold = self._runner.workers, len(self._untold)
        if getattr(self._strategy, "ignores_outcomes", False):
            return self.pending < self._runner.look_ahead and untold < 64 * self._runner.look_ahead
        if self._limits.repeatable:
            return untold < self._limits.in_flight
        window = max(self._limits.in_flight, 2 * workers if workers > 1 else 1)
        return self.pending < window and (self._in_any_order or untold < _MOST_WINDOWS * window)

    def _propose(self, given: Mapping[str, Any]) -> None:
        """Submits a configuration, unless it was seen before or a restriction forbids it."""
        self._untold.append(point := point_of(self._space, given))
        config = self._space.config_at(point)
        if point in self._trials or point in self._aside or not self._space.allows(config):
            self._repeats += 1
        else:
            self._repeats = 0
            self._submit(point, config)

    def _submit(self, point: Point, config: Config) -> None:
        self._trials[point] = None
        self.pending += 1
        self._stragglers.begin(point)
        self._runner.submit(config)

    def _set_aside_slow_compiles(self) -> None:
        """Gives their places, in flight and in the budget, to other configurations."""
        run_s = max(self._limits.seconds or 0, time.monotonic() - self._started)
        for each in self._runner.set_aside(_AFFORDABLE * run_s):
            self._aside[point := point_of(self._space, each.config)] = each
            del self._trials[point]
            self.pending -= 1
            self._tell_compile_time(each.config, _UNFINISHED * each.seconds)

    def _take_back(self, point: Point) -> None:
        if not self.why_ended:
            self._submit(point, self._aside.pop(point).config)

    def _is_awaited(self, point: Point) -> bool:
        is_pending = point in self._trials and self._trials[point] is None
        if self._in_any_order:
            return is_pending or point in self._aside
        return is_pending and (self._limits.repeatable or not self._stragglers.is_overdue(point))

    def _tell_one(self) -> bool:
        for point in self._untold:
            if not self._is_awaited(point):
                self._untold.remove(point)
                self._tell(point)
                return True
            if not self._in_any_order:
                break
        return False

    def _tell(self, point: Point) -> None:
        trial, config = self._trials.get(point), self._space.config_at(point)
        costs = self._objective.costs(trial) if trial else (math.inf,) * len(self._objective.cost_signs)
        if hasattr(self._strategy, "tell_all"):
            self._strategy.tell_all(config, costs)
        else:
            self._strategy.tell(config, costs[0])
        if self._stopping:
            self._stopping.note(costs, len(self._trials))

    def _tell_compile_time(self, config: Config, compile_s: float) -> None:
        if not self._limits.repeatable and hasattr(self._strategy, "tell_compile_time"):
            self._strategy.tell_compile_time(config, compile_s)


def point_of(space: Space, config: Mapping[str, Any]) -> Point:
    point = space.point_of(config) if isinstance(config, Mapping) else None
    if point is None:
        raise UsageError(f"the strategy proposed {shorten(repr(config))}, which is not made of the space's values")
    return point
