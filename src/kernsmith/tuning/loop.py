"""The one tuning loop: ask, submit, tell; then the best few race, and the winner sits its exam."""

import itertools
import math
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from kernsmith.checking.exam import USUAL_RUNS
from kernsmith.core.digest import digest
from kernsmith.core.validation import whole_number
from kernsmith.core.values import Config
from kernsmith.errors import TuningError, shorten, warn
from kernsmith.search.registry import ChosenStrategy, choose
from kernsmith.search.strategy import Hints, Search, Strategy, StrategyFactory
from kernsmith.space.space import Space
from kernsmith.tuning.history import History
from kernsmith.tuning.objective import Objective, front
from kernsmith.tuning.outcome import FAILED, INTERRUPTED
from kernsmith.tuning.phase_timer import PhaseTimer
from kernsmith.tuning.progress import Progress, say, showing
from kernsmith.tuning.proposals import Proposals, SearchLimits, Trials, point_of
from kernsmith.tuning.result import Result
from kernsmith.tuning.runner import Runner
from kernsmith.tuning.summary import nothing_worked
from kernsmith.tuning.trial import Trial

_REDRAW_S = 0.2
_SHARED_STEP_S = 0.002  # for which a run waits on its own devices, where others wait their turn
_FINALISTS = 5
_FINALIST_MARGIN = 0.1
_FINALS_S = 1.0
OVERTIME_S = 1.0  # past the time budget, for the finals and the exam
_LAST_GUESS_S = 2.0  # before the deadline, from when idle compilers are left to the exam's builds
_EXAMINING = "examining the best"
_FINAL_RUNS = 8  # the fewest that a finalist makes: two rounds, each of a warm-up and three samples

#: A run, in steps: "" while it searches, then why the search ended, and then its result.
Steps: TypeAlias = Generator[str | Result, None, None]


class NothingWorked(TuningError):
    def __init__(self, message: str, trials: Sequence[Trial] = ()) -> None:
        super().__init__(message)
        self.trials = trials


@dataclass(frozen=True)
class RunLabel:
    """What a run's progress and its result say of it."""

    kernel: str
    device: str
    architecture: str = ""
    replayed: bool = False
    #: Whether runs on other device models go on beside it.
    is_shared: bool = False


class SearchLoop:
    """Runs a strategy on a runner, and then finds a winner among its trials."""

    def __init__(self, space: Space, runner: Runner, objective: Objective, limits: SearchLimits) -> None:
        self._space, self._runner, self._objective = space, runner, objective
        self._limits, self._progress = limits, Progress()
        self._trials: Trials = {}
        self._set_aside: list[Config] = []
        self._deadline = self._end = self._fastest_s = math.inf

    @property
    def trials(self) -> list[Trial]:
        return [trial for trial in self._trials.values() if trial]

    @property
    def _reserve_s(self) -> float:
        """How much of the time budget the exam of a slow kernel needs; at most half."""
        needed_s = USUAL_RUNS * self._fastest_s - OVERTIME_S if self._fastest_s < math.inf else 0
        return min(max(needed_s, 0), (self._limits.seconds or 0) / 2)

    def run(
        self, chosen: ChosenStrategy, label: RunLabel, timer: PhaseTimer, quiet: bool, history: History | None = None
    ) -> Steps:
        """A whole run, for `side_by_side` to step through: the search, the finals, the exam and the summary."""
        size, limits, workers = self._space.size, self._limits, self._runner.workers
        total = None if chosen.until_stalled else min(filter(None, (size, limits.trials)), default=None)
        extent = (f"{total:,}" if total else "some") + (f" of {size:,}" if size else "")
        where = f"{workers} × {label.device}" if workers > 1 else label.device
        title = f"Tuning {label.kernel} on {where}: {extent} configurations"
        prefix, step_s = (label.device, _SHARED_STEP_S) if label.is_shared else ("", _REDRAW_S)
        deadline, ended = timer.started + (limits.seconds or math.inf), INTERRUPTED

        def note_end(why: str, ranked: Sequence[Trial]) -> None:
            if history:
                # An interrupted run may be led by a stored trial that its check has not seen.
                winner = next((trial for trial in ranked if trial.verified), ranked[0] if ranked else None)
                history.end(why, winner, self.trials, timer.totals())

        if history:
            earlier = history.begin(self._objective, chosen.name, chosen.key)
            if hasattr(chosen.strategy, "resume") and not limits.repeatable:
                chosen.strategy.resume([config for config in earlier if config in self._space])
        with showing(title, self._objective, total, deadline, quiet, prefix) as self._progress:
            try:
                for why in self._searching(chosen.strategy, timer.started, chosen.until_stalled, step_s):
                    yield why
                self._decide(timer)
            except (KeyboardInterrupt, GeneratorExit):  # the latter where it came in another run's turn
                note_end(ended, self._objective.rank(self.trials))
                if not quiet and self._objective.rank(self.trials):
                    say(self._result(label, chosen.name, ended, timer).summary())
                raise
            except Exception as error:
                note_end(f"{FAILED} {type(error).__name__}: {shorten(str(error))}", [])
                raise
        note_end(why, self._objective.rank(self.trials))
        result = self._result(label, chosen.name, why, timer)
        if not quiet:
            say(result.summary())
        yield result

    def search(self, strategy: Strategy, started: float, until_stalled: bool) -> str:
        """Searches, with no finals and no exam, and returns why the search ended."""
        steps = self._searching(strategy, started, until_stalled)
        while not (ended := next(steps)):
            pass
        return ended

    def _searching(
        self, strategy: Strategy, started: float, until_stalled: bool, step_s: float = _REDRAW_S
    ) -> Generator[str, None, None]:
        """Yields "" after each wait of up to `step_s`, and at last why the search ended."""
        deadline = self._deadline = started + (self._limits.seconds or math.inf)
        runner, ended = self._runner, ""
        proposals = Proposals(self._space, strategy, runner, self._objective, self._limits, self._trials, until_stalled)
        while not ended:
            if time.monotonic() >= deadline - self._reserve_s and len(self._trials) > proposals.pending:
                self._absorb(proposals, runner.cancel())
                ended = "the time budget was spent"
            elif proposals.exchange():
                continue
            elif not proposals.pending:
                rest = "only slow compiles were left" if proposals.set_aside else "the strategy had no more to propose"
                ended = proposals.why_ended or rest
            else:
                if deadline - time.monotonic() > _LAST_GUESS_S:
                    proposals.anticipate()
                left_s = deadline - time.monotonic()
                self._absorb(proposals, runner.completed(min(step_s, left_s) if left_s > 0 else step_s))
            self._set_aside = proposals.set_aside
            yield ended

    def _decide(self, timer: PhaseTimer) -> None:
        """Ends with a best trial that has been timed again, if there was time, and has passed its exam."""
        self._end = max(self._deadline, time.monotonic()) + OVERTIME_S
        with timer.charging(_EXAMINING):
            self._replace(self._runner.cross_check(self.trials, self._end))
        for turn in itertools.count():
            with timer.charging("timing the finalists"):
                self._time_finalists(first=not turn)
            with timer.charging(_EXAMINING):
                if self._winners_pass():
                    return
                while not self._winners_pass():  # where many are wrong, finals for each would cost more than exams
                    pass

    def _result(self, label: RunLabel, strategy: str, ended: str, timer: PhaseTimer) -> Result:
        trials, objective = self.trials, self._objective
        if not (ranked := objective.rank(trials)):
            what = f"{label.kernel} on {label.device}" if label.is_shared else label.kernel
            raise NothingWorked(nothing_worked(what, trials, objective.why_unranked), trials)
        return Result(
            label.kernel,
            label.device,
            trials,
            strategy,
            ended,
            wall_time=timer.totals(),
            objective=objective.name,
            _ranked=ranked,
            replayed=label.replayed,
            _signs=objective.signs,
            architecture=label.architecture,
            set_aside=self._set_aside,
        )

    def _winners_pass(self) -> bool:
        """Examines the winner, or with several objectives the whole front, and says whether all passed."""
        ranked, signs = self._objective.rank(self.trials), self._objective.signs
        self._progress.note(_EXAMINING)
        changed = self._runner.examine(front(ranked, signs) if len(signs) > 1 else ranked[:1], self.trials, self._end)
        self._replace(changed)
        return all(trial.status == "ok" for trial in changed)

    def _time_finalists(self, first: bool) -> None:
        """Time the best few again, until the best of all is one that has been, or time is up."""
        allowance_s = min(_FINALS_S, (self._limits.seconds or math.inf) / 10)
        while ranked := self._objective.rank(self.trials):
            best = self._objective.cost(ranked[0])
            close = [t for t in ranked[:_FINALISTS] if self._objective.cost(t) - best <= _FINALIST_MARGIN * abs(best)]
            left_s = self._end - time.monotonic() - (0 if ranked[0].exam else USUAL_RUNS * (ranked[0].time or 0))
            while close and _FINAL_RUNS * sum(trial.time or 0 for trial in close) > left_s:
                close.pop()
            has_newcomer = first and any(not (trial.finalist or trial.reused) for trial in close)
            if ranked[0].finalist and not has_newcomer:
                return
            self._progress.note(f"timing the best {len(close)} again" if close else "checking the best")
            retimed = self._runner.retime(close, allowance_s) if close else self._runner.retime(ranked[:1], 0)
            self._replace(retimed)
            if not close and retimed[0].status == "ok":
                return
            first, allowance_s = False, allowance_s / 2

    def _replace(self, trials: Sequence[Trial]) -> None:
        self._trials |= {point_of(self._space, trial.config): trial for trial in trials}

    def _absorb(self, proposals: Proposals, trials: list[Trial]) -> None:
        proposals.absorb(trials)
        self._fastest_s = min([self._fastest_s, *(trial.time for trial in trials if trial.time)])
        self._progress.update(trials)


def side_by_side(runs: Sequence[Steps]) -> Result:
    """Steps through the runs' searches in turn. Then each times its finalists, with nothing else running."""
    results, failures = list[Result](), []
    with ExitStack() as cleanup:
        searching = [cleanup.enter_context(closing(run)) for run in runs]
        while searching := [run for run in searching if not next(run)]:
            pass
        for run in runs:
            try:
                results += [result for result in run if isinstance(result, Result)]
            except NothingWorked as failure:
                failures.append(failure)
    if not results:
        raise failures[0]
    for each in failures:
        warn(str(each))
    return replace(results[0], others=tuple(results[1:]))


def strategy_for(
    wanted: str | StrategyFactory, space: Space, seed: int | None, limits: SearchLimits, hints: Hints
) -> ChosenStrategy:
    rng = np.random.default_rng(None if seed is None else whole_number("seed", seed, least=0))
    chosen = choose(wanted, Search(space, rng, limits.trials, hints), timed=limits.seconds is not None)
    if seed is None:
        return chosen
    return replace(chosen, key=digest(int(seed), repr(dict(space.parameters)), space.size, len(hints.priors)))
