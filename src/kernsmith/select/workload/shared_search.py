"""`SharedSearch`: what one kernel's searches on the inputs of a workload hand to each other."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from kernsmith.core.dtypes import Array
from kernsmith.core.values import Config
from kernsmith.search.reuse import Earlier, ReuseStrategy
from kernsmith.search.strategy import Prior, Search
from kernsmith.select.models.training_set import Scale
from kernsmith.tuning.trial import Trial

#: An input's sizes and labels.
Features: TypeAlias = Mapping[str, float | str]
#: Tunes on one input with these keywords of `ks.tune` over the user's, and gives the trials.
Tune: TypeAlias = Callable[[Mapping[str, Any]], Sequence[Trial]]

#: The most winners that are measured on every input. A space no larger is measured whole.
MOST_WINNERS = 16
_NEAREST_WINNERS = 8
_LEAST_REUSED, _REUSED_SHARE = 24, 0.25  # trials of each later search; and of the first one's
_LEAST_FRESH, _FRESH_SHARE = 16, 1.25  # trials of each search that compiles; and of the first one's, for them all
_FEWEST_COMPILING = 8
_MOST_REUSED = 0.6  # of a small budget
_FEWEST_WORKING = 0.25  # of its trials, or else the others said little of an input, and it gets a whole search
_UNUSABLE = ("compile_error", "launch_error")


def spread_order(features: Sequence[Features], weights: Array) -> list[int]:
    """Orders inputs so that the first is the most typical, and each next is the farthest from those before it."""
    points, weights = _points(features), weights + 1e-9
    centre = np.average(points, axis=0, weights=weights) if points.size else 0
    order, gaps = [int(np.square(points - centre).sum(axis=1).argmin())], np.full(len(points), np.inf)
    while len(order) < len(points):
        gaps = np.minimum(gaps, np.square(points - points[order[-1]]).sum(axis=1))
        gaps[order[-1]] = -1
        order.append(int((gaps * weights).argmax()))
    return order


class SharedSearch:
    """The first input gets a whole search. A later one starts from one model of all the trials so far.

    It tries the configurations that have binaries, and only the next few inputs compile more. So the inputs should
    come in `spread_order`. `tuning` has the user's keywords of `ks.tune`.
    """

    def __init__(self, features: Sequence[Features], tuning: Mapping[str, Any]) -> None:
        self._points, self._tuning = _points(features), tuning
        self._compiling = min(len(features) - 1, max(_FEWEST_COMPILING, 2 * math.isqrt(len(features))))
        self._passed: dict[int, list[Trial]] = {}  # by input, the winner first
        self._unusable: dict[str, Config] = {}
        self._compile_times: list[tuple[Config, float]] = []
        self._first_budget = _LEAST_REUSED + _LEAST_FRESH

    @property
    def winners(self) -> list[Config]:
        """The commonest winners."""
        configs = {repr(trials[0].config): trials[0].config for trials in self._passed.values()}
        counts = Counter(repr(trials[0].config) for trials in self._passed.values())
        return [configs[name] for name, _ in counts.most_common(MOST_WINNERS)]

    def winner(self, index: int) -> Config:
        return self._passed[index][0].config

    def search(self, index: int, tune: Tune, defaults: Sequence[Config] = ()) -> Sequence[Trial]:
        """Searches on an input, and returns the trials. Its `defaults` are among them."""
        if self._passed and self._tuning.get("strategy", "auto") in ("auto", "model"):
            trials = tune(self._keywords(index, defaults))
            if sum(trial.status == "ok" for trial in trials) > _FEWEST_WORKING * len(trials):
                return self.add(index, trials)
        return self.add(index, tune({}))

    def add(self, index: int, trials: Sequence[Trial]) -> Sequence[Trial]:
        """Takes the trials of a search on an input, and returns them."""
        if passed := sorted((trial for trial in trials if trial.time), key=lambda trial: trial.time or 0):
            self._passed[index] = passed
            self._first_budget = max(self._first_budget, len(trials))
            self._unusable |= {repr(trial.config): trial.config for trial in trials if trial.status in _UNUSABLE}
            built = (trial for trial in trials if trial.compile_time and trial.status != "compile_error")
            self._compile_times += [(trial.config, trial.compile_time) for trial in built]
        return trials

    def _keywords(self, index: int, defaults: Sequence[Config]) -> dict[str, Any]:
        budget = self._tuning.get("budget") or self._first_budget
        fresh = max(_LEAST_FRESH, math.ceil(_FRESH_SHARE * budget / self._compiling))
        reused = min(max(_LEAST_REUSED, math.ceil(_REUSED_SHARE * budget)), math.ceil(_MOST_REUSED * budget))
        distances = {other: np.square(self._points[other] - self._points[index]).sum() for other in self._passed}
        nearest = (self._passed[other][0].config for other in sorted(distances, key=distances.__getitem__))
        first = [*defaults, *list({repr(config): config for config in nearest}.values())[:_NEAREST_WINNERS]]
        earlier = Earlier(first, self._predicted(distances), reused, [*self._unusable.values()], self._compile_times)

        def shared(search: Search) -> ReuseStrategy:
            return ReuseStrategy(earlier, search)

        return {"strategy": shared, "budget": min(reused + fresh * (len(self._passed) <= self._compiling), budget)}

    def _predicted(self, distances: Mapping[int, float]) -> Prior:
        """Predicts each configuration's time over the best, as a geometric mean that favours the nearest inputs."""
        configs, sums = dict[str, Config](), defaultdict[str, Array](lambda: np.zeros(2))
        for other, trials in self._passed.items():
            for trial in trials:
                configs[name := repr(trial.config)] = trial.config
                slowdown = (trial.time or 0) / (trials[0].time or 0)
                sums[name] += np.array([math.log(slowdown), 1]) / (0.1 + distances[other])
        return [(configs[name], math.exp(logs / weight)) for name, (logs, weight) in sums.items()]


def _points(features: Sequence[Features]) -> Array:
    """Places the inputs by the logarithms of their sizes, with an axis for each value of a label."""
    flat = [dict((f"{n}={v}", 1.0) if isinstance(v, str) else (n, v) for n, v in each.items()) for each in features]
    names = list({name: None for each in flat for name in each})
    values = np.array([[each.get(name, 0) for name in names] for each in flat], float).reshape(len(flat), len(names))
    return Scale.of(values).apply(values) if names else values
