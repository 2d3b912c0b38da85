"""Proposes the candidate of greatest expected improvement, given what is known and what is pending.

With several objectives each has a model of its own, and what is to improve is the hypervolume of their front.
"""

import copy
import functools
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from kernsmith.core import values
from kernsmith.core.dtypes import Array
from kernsmith.core.values import Config
from kernsmith.errors import warn
from kernsmith.search.model.compile_times import CompileTimes
from kernsmith.search.model.features import Encoder
from kernsmith.search.model.front import Front, by_layers, log_scores
from kernsmith.search.model.gaussian import (
    Covariance,
    Posterior,
    chances_of_working,
    expected_improvement,
    scores,
    working_scores,
)
from kernsmith.search.neighbourhood import keys_of
from kernsmith.search.strategy import Prior, Search
from kernsmith.space.space import Point, Space

_WHOLE = 16_384  # a space up to this size is all candidates
_RANDOM_CANDIDATES = 3000  # of a larger one; beside the neighbours of the best and of the most promising
_CENTRES = 12
_RANDOM_START, _FIRST_FIT, _REFIT_GROWTH = 16, 8, 1.3
_START_POOL = 384  # random candidates, from which the first trials are chosen to cover the space
_MODELLED = 256  # outcomes; a model of more would cost more than it saves
_ROUND_ODDS, _ROUND_BONUS = 7.0, 0.7  # for a thread count that is a power of two
_PRIOR_TRUST = 8.0  # how many outcomes it takes to halve a prior's weight, if they disagree
_EXPLORATION = 3.0  # in deviations, while priors are all that is known
_RANDOM_TURNS = range(24, 32)  # the turns that go to random candidates, in case the priors mislead
_GUESSES = 32
_PESSIMISM, _PESSIMISM_RAMP = 4.0, (16, 40)  # in deviations of the scores; and the outcomes over which it sets in
_LEAST_CHANCE, _LAST_RESORT = 0.6, 1e3  # of working; and the penalty that puts a candidate with less behind the others

_MODELLED_OF_PRIOR = 192
_TOO_FEW_TO_RANK, _WINNERS_SCORE = 4, 2.0


@functools.cache
def _controller() -> Any:
    return ThreadpoolController()


def _one_thread() -> Any:
    """The matrices are small, and the other cores are compiling."""
    return _controller().limit(limits=1, user_api="blas")


class ModelStrategy:
    _posteriors: list[Posterior]  # one for each objective
    _open: Array  # the candidates that have not been proposed
    _measured: list[int]  # the candidates in the model, pending ones included
    _measured_turns: list[int]  # and when each was asked for
    takes_any_order = True

    def __init__(self, search: Search) -> None:
        self._space, self._rng, self._neighbourhood = search.space, search.rng, search.neighbourhood
        self._is_whole = (search.space.size or _WHOLE + 1) <= _WHOLE
        self._rows = self._space.sample(self._rng, _WHOLE if self._is_whole else _RANDOM_CANDIDATES)
        self._encoder = Encoder(search, self._rows)
        priors = (model_prior(prior, self._space, self._encoder, self._rng) for prior in search.hints.priors)
        self._priors = [each for each in priors if each]
        self._random_turns = _RANDOM_TURNS if self._priors else range(0)
        self._asked: list[Array] = []
        self._objectives = search.hints.aims
        self._pending: dict[Point | None, int] = {}  # with the turn of each
        self._costs: dict[int, Sequence[float]] = {}  # by turn
        self._resumed = deque[Config]()
        self._compile_times = CompileTimes()
        self._covariances: list[Covariance] = []
        self._fitted_on = self._good_until = 0
        self._promising = np.array([each.best for each in self._priors], self._rows.dtype).reshape(
            -1, self._rows.shape[1]
        )
        self._initial_picks: list[int] = []

    def resume(self, configs: Sequence[Config]) -> None:
        self._resumed.extend(configs)

    def start_from(self, outcomes: Prior) -> None:
        """Takes outcomes that it did not ask for. They test the priors, so no turn need go to a random candidate."""
        for config, cost in outcomes:
            self.tell(self._proposed(self._row_of(config)), cost)
        self._random_turns = range(0)

    def ask(self) -> Config | None:
        if self._resumed:
            return self._proposed(self._row_of(self._resumed.popleft()))
        with _one_thread():
            is_due = len(self._costs) >= max(_FIRST_FIT, _REFIT_GROWTH * self._fitted_on)
            if is_due or len(self._asked) >= self._good_until or not self._open.any():
                self._rebuild(refit=is_due)
            index = next(self._choices(), None)
        if index is None:
            return None
        self._measured.append(index)
        self._measured_turns.append(len(self._asked))
        return self._proposed(self._rows[index])

    def tell(self, config: Config, cost: float) -> None:
        self.tell_all(config, [cost] * self._objectives)

    def tell_all(self, config: Config, costs: Sequence[float]) -> None:
        self._costs[self._pending.pop(self._space.point_of(config))] = costs

    def tell_compile_time(self, config: Config, seconds: float) -> None:
        self._compile_times.add(self._encoder.encode(self._row_of(config)[None])[0][0], seconds)

    def guess(self, count: int) -> list[Config]:
        """Returns what `ask` would give next if no outcome arrived, and changes nothing."""
        if not self._good_until:
            return []
        before = self._posteriors, self._open, self._initial_picks
        self._posteriors, self._open = [*map(copy.copy, self._posteriors)], self._open.copy()
        with _one_thread():
            indices = [index for _, index in zip(range(min(count, _GUESSES)), self._choices(), strict=False)]
        self._posteriors, self._open, self._initial_picks = before
        return [self._space.config_at(row) for row in self._rows[indices].tolist()]

    def _row_of(self, config: Config) -> Array:
        return np.array(self._space.point_of(config), self._rows.dtype)

    def _proposed(self, row: Array) -> Config:
        self._pending[tuple(row.tolist())] = len(self._asked)
        self._asked.append(row)
        return self._space.config_at(row.tolist())

    def _choices(self) -> Iterator[int]:
        """Yields the indices of the best candidates in turn, and counts each as pending once it is yielded."""
        told, places = self._told(), self._told_places()
        means, seen, front = self._prior_means(told), self._seen(), None
        penalties = self._compile_times.log_delays(self._points)
        if is_learning := len(self._costs) >= _FIRST_FIT and not np.isnan(told).all():
            rests = np.full((self._objectives, places[-1] + 1), np.nan)
            rests[:, places] = told - means[:, seen] + self._pessimism
            means += [each.mean(rest) for each, rest in zip(self._posteriors, rests, strict=True)]
            failures = np.full(places[-1] + 1, np.nan)
            failures[places] = failed = np.isnan(told[0])
            chances, worked = chances_of_working(self._posteriors, failures), np.array(seen)[~failed]
            if self._objectives > 1:
                front = Front(means, chances, worked)
                for index in np.delete(self._measured, places):
                    front.expect(index)
            else:
                means -= means[:, worked].max()  # by the model, so that a lucky sample sets no bar
                penalties = penalties - np.log(chances) + _LAST_RESORT * (chances < _LEAST_CHANCE)
        for turn in itertools.count(len(self._asked)):
            if not self._open.any():
                return
            deviations = np.sqrt(np.maximum([each.variance for each in self._posteriors], 1e-6))
            if front:
                acquisition = front.gains(deviations, self._open) * np.exp(-penalties)
            elif is_learning:
                acquisition = expected_improvement(means[0], deviations[0]) - penalties
            else:
                acquisition = means[0] + _EXPLORATION * deviations[0]
            if turn in self._random_turns:
                acquisition = np.zeros_like(acquisition)  # the first that is open: candidates lie in random order
            self._initial_picks = [index for index in self._initial_picks if self._open[index] and not is_learning]
            index = (
                self._initial_picks[0]
                if self._initial_picks
                else int(np.where(self._open, acquisition, -np.inf).argmax())
            )
            self._open[index] = False
            for posterior in self._posteriors:
                posterior.add(index)
            yield index
            if front:
                front.expect(index)

    @property
    def _pessimism(self) -> float:
        """How far below the trials' mean score a candidate is taken to lie if no trial is near it.

        A search dwells where scores are high, so that mean comes to flatter the rest of the space. But a front lies far
        apart, and a false prior starts the search in the wrong place, so with those it must still range widely.
        """
        ranges_widely = self._objectives > 1 or self._priors
        return 0.0 if ranges_widely else float(np.interp(len(self._costs), _PESSIMISM_RAMP, (0, _PESSIMISM)))

    def _told_places(self) -> list[int]:
        """Returns the places in `_measured` that have an outcome."""
        return [place for place, turn in enumerate(self._measured_turns) if turn in self._costs]

    def _seen(self) -> list[int]:
        """Returns the candidates that `_told` scores."""
        return [self._measured[place] for place in self._told_places()]

    def _told(self) -> Array:
        """Returns the scores of the modelled measurements that have an outcome, with a row for each objective."""
        costs = [self._costs[turn] for turn in self._measured_turns if turn in self._costs]
        scored = working_scores if self._objectives == 1 else log_scores
        return np.array([scored(each) for each in np.transpose(costs)]) if costs else np.zeros((self._objectives, 0))

    def _prior_means(self, told: Array) -> Array:
        """Returns the models' prior means: what earlier runs predict, each weighted by how right it has been.

        Those runs predict the first objective. To the other objectives' models they are only a feature.
        """
        scored = np.flatnonzero(~np.isnan(told[0]))
        guess, first, seen = _ROUND_BONUS * self._is_round, told[0, scored], np.array(self._seen())[scored].tolist()
        for predicted in self._prior_scores.T:
            said = predicted[seen] - predicted[seen].mean() if seen else first
            weight = (said @ first + _PRIOR_TRUST) / (said @ said + _PRIOR_TRUST)
            guess = guess + np.float32(np.clip(weight, 0, 1) / len(self._priors)) * predicted
        guesses = np.zeros((self._objectives, len(guess)), np.float32)
        guesses[0] = guess - guess[seen].mean() if seen else guess
        return guesses

    def _rebuild(self, refit: bool) -> None:
        """Chooses the candidates and the outcomes to model, and factorises anew."""
        is_first, known = not self._good_until, len(self._costs)
        turns = np.array(sorted(self._costs), int)
        costs = np.reshape([self._costs[turn] for turn in turns], (known, self._objectives))
        order = (
            by_layers(costs, _MODELLED, self._rng) if self._objectives > 1 else np.argsort(costs[:, 0], kind="stable")
        )
        ranked = turns[order]
        if is_first or not self._is_whole:
            self._set_candidates(ranked)
        asked = np.array([self._places[key] for key in keys_of(self._asked)], int)
        self._measured_turns = [*ranked[best_and_some(known, _MODELLED, self._rng)].tolist(), *self._pending.values()]
        self._measured = [*asked[self._measured_turns]]
        self._open = np.ones(len(self._rows), bool)
        self._open[asked] = False

        self._covariances = self._covariances or [Covariance.usual(self._points.shape[1])] * self._objectives
        if refit:
            told, self._fitted_on = self._told(), known
            scored = np.flatnonzero(~np.isnan(told[0]))
            seen = np.array(self._seen())[scored]
            rests = zip(self._covariances, told[:, scored] - self._prior_means(told)[:, seen], strict=True)
            self._covariances = [covariance.fitted(self._points[seen], rest) for covariance, rest in rests]
        lasts = 64 if self._is_whole else 16
        self._good_until = len(asked) + lasts
        measured = np.array(self._measured, int)
        self._posteriors = [Posterior(each, self._points, measured, lasts + _GUESSES) for each in self._covariances]
        if known < _FIRST_FIT:
            self._initial_picks = self._initial_design()

    def _initial_design(self) -> list[int]:
        """Returns the candidates to try before there is a model: the priors' winners, or else a spread."""
        if self._priors:
            return [self._places[key] for key in keys_of([each.best for each in self._priors]) if key in self._places]
        priority = np.log(_ROUND_ODDS) * self._is_round + self._rng.gumbel(size=len(self._rows))
        order, count = np.argsort(-priority), _RANDOM_START + _FIRST_FIT
        # The points that tell most lie inside the space, and the ends of a front lie at its edges.
        pool = order[: min(_START_POOL, len(order) // 4) if self._objectives == 1 else 0]
        return [*pool[self._covariances[0].most_telling(self._points[pool], count)], *order[: len(self._asked) + count]]

    def _set_candidates(self, ranked: Array) -> None:
        if not self._is_whole:
            centres = [*(self._asked[n] for n in ranked[:_CENTRES]), *self._promising]
            # The model's own choices are centres too, so the search climbs it from one rebuild to the next.
            if self._good_until and len(self._costs) >= _FIRST_FIT:
                centres += [*self._rows[[index for _, index in zip(range(_CENTRES), self._choices(), strict=False)]]]
            parts = [self._space.sample(self._rng, _RANDOM_CANDIDATES) if self._asked else self._rows]
            if centres:
                near = np.array(centres)
                parts += [
                    near[self._space.accepts(near)],
                    self._neighbourhood.adjacent_rows(near),
                    self._neighbourhood.perturbed_rows(near),
                ]
            rows = np.vstack([*self._asked, *parts]).astype(self._rows.dtype)
            self._rows = rows[list({key: index for index, key in enumerate(keys_of(rows))}.values())]
        keys = keys_of(self._rows)
        self._places = {key: index for index, key in enumerate(keys)}
        points, self._is_round = self._encoder.encode(self._rows)
        self._prior_scores = (
            np.array([each.predict(keys, points) for each in self._priors], np.float32).reshape(-1, len(keys)).T
        )
        self._points = np.hstack([points, self._prior_scores / 2])


class PriorModel:
    """What another run says of this space: its own scores where it has them, and a model's in between.

    `rows` are distinct, and the best comes first.
    """

    def __init__(self, rows: Array, costs: Array, encoder: Encoder, rng: np.random.Generator) -> None:
        self.best = rows[0]
        few = len(rows) < _TOO_FEW_TO_RANK  # such as a tuned file's choice: a winner, with no losers beside it
        targets = np.where(np.isfinite(costs), _WINNERS_SCORE, 0) if few else scores(costs)
        self._known = dict(zip(keys_of(rows), targets.tolist(), strict=True))
        kept = best_and_some(len(rows), _MODELLED_OF_PRIOR, rng)
        self._points, self._targets = encoder.encode(rows[kept])[0], targets[kept]
        self._covariance: Covariance | None = None

    def predict(self, keys: Sequence[bytes], points: Array) -> Array:
        predicted = np.array([self._known.get(key, math.nan) for key in keys], np.float32)
        if (unknown := np.isnan(predicted)).any():
            if self._covariance is None:
                self._covariance = Covariance.usual(points.shape[1]).fitted(self._points, self._targets)
            count, both = len(self._points), np.vstack([self._points, points[unknown]])
            predicted[unknown] = Posterior(self._covariance, both, np.arange(count), 0).mean(self._targets)[count:]
        return predicted


def best_and_some(count: int, most: int, rng: np.random.Generator) -> Array:
    """Chooses at most `most` of `count` ranks: the best for one half, and others at random for the other."""
    if count <= most:
        return np.arange(count)
    return np.concatenate([np.arange(most // 2), most // 2 + rng.choice(count - most // 2, most // 2, replace=False)])


def model_prior(prior: Prior, space: Space, encoder: Encoder, rng: np.random.Generator) -> PriorModel | None:
    """Maps another run's outcomes onto this space, or returns None if they say nothing of it.

    A value that this space lacks counts as its nearest number, and a parameter that the prior lacks gets any value.
    """
    costs = np.array([cost for _, cost in prior])
    if not np.isfinite(costs).any():
        return None
    shared = [name for name in space.parameters if name in prior[0][0]]
    if not any(len(space.parameters[name]) > 1 for name in shared):
        warn(f"a prior is not used: none of its parameters ({', '.join(prior[0][0])}) is tuned here")
        return None
    columns, is_exact = [], np.ones(len(prior), bool)
    for name, choices in space.parameters.items():
        if name in shared and len(choices) > 1:
            places, exact = _places([config[name] for config, _ in prior], choices)
            is_exact &= exact
        columns.append(places if name in shared and len(choices) > 1 else rng.integers(len(choices), size=len(prior)))
    rows = np.column_stack(columns)
    order = np.lexsort((costs, ~is_exact))
    order = order[(rows[order] >= 0).all(axis=1)]
    firsts = dict(zip(keys_of(rows[order[::-1]]), order[::-1].tolist(), strict=True))
    kept = np.array(sorted(firsts.values(), key=costs.__getitem__), int)
    return PriorModel(space.settled(rows[kept]), costs[kept], encoder, rng) if np.isfinite(costs[kept]).any() else None


def _places(given: Sequence[Any], choices: Sequence[Any]) -> tuple[Array, Array]:
    """Returns the index of each value's counterpart among `choices`, or -1, and whether it is the same value."""
    same = {values.identity(value): index for index, value in enumerate(choices)}
    numbers = [(value, index) for index, value in enumerate(choices) if isinstance(value, int | float)]

    def place(value: Any) -> tuple[int, bool]:
        if (index := same.get(values.identity(value))) is not None:
            return index, True
        if not (numbers and isinstance(value, int | float)):
            return -1, False
        return min(numbers, key=lambda each: abs(each[0] - value))[1], False

    found = {value: place(value) for value in set(given)}
    places, exact = np.array([found[value] for value in given]).T
    return places, exact.astype(bool)
