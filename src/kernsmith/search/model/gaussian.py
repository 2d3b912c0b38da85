"""A Gaussian process with a Matérn 3/2 kernel, a length scale for each feature, and noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from kernsmith.core.dtypes import Array

_USUAL_FEATURES = 20
_USUAL_LENGTH, _USUAL_NOISE = 2.0, 0.02
_STEPS, _STEP_SIZE = 25, 0.25
_JITTER = 1e-3
_LEAST_VARIANCE = 0.05


def scores(costs: Array) -> Array:
    """Turns costs into the model's scores, with mean 0 and deviation 1. Higher is better.

    Half is the rank's normal score, which no outlier or failure can distort. Half is speed as a share of the best,
    which tells a real lead from a shuffle by noise.
    """
    ordered, works = np.sort(costs), np.isfinite(costs)
    shares = (np.searchsorted(ordered, costs, "left") + np.searchsorted(ordered, costs, "right")) / (2 * len(costs))
    steps = np.unique(np.sort(shares)[np.linspace(0, len(costs) - 1, 512).astype(int)])
    ranks = -np.interp(shares, steps, [*map(NormalDist().inv_cdf, steps)])
    if not works.any():
        return ranks
    bounded = np.where(works, costs, costs[works].max())
    return standardise(ranks + standardise(ordered[0] / bounded if ordered[0] > 0 else -bounded))


def working_scores(costs: Array) -> Array:
    """Returns the scores of the costs among those that are finite, and NaN for a failure."""
    works, scored = np.isfinite(costs), np.full(len(costs), np.nan)
    if works.any():
        scored[works] = scores(costs[works])
    return scored


def standardise(numbers: Array) -> Array:
    scaled: Array = (numbers - numbers.mean()) / (numbers.std() or 1.0)
    return scaled


@dataclass(frozen=True)
class Covariance:
    logs: Array  # of each length scale, then of the signal's variance and the noise's

    @classmethod
    def usual(cls, features: int) -> "Covariance":
        """Returns the default, whose lengths grow with the number of features so that random points stay as related."""
        length = _USUAL_LENGTH * math.sqrt(max(features / _USUAL_FEATURES, 1))
        return cls(np.log([*[length] * features, 1.0, _USUAL_NOISE]))

    @property
    def signal(self) -> float:
        return math.exp(self.logs[-2])

    @property
    def noise(self) -> float:
        return math.exp(self.logs[-1]) + _JITTER

    def scaled(self, points: Array) -> Array:
        scaled: Array = points * (math.sqrt(3) * np.exp(-self.logs[:-2])).astype(points.dtype)
        return scaled

    def fitted(self, points: Array, targets: Array) -> "Covariance":
        """Maximises the marginal likelihood with Adam, from here, under a log-normal prior around the default."""
        usual, fit = self.usual(points.shape[1]).logs, self
        momentum, scale = np.zeros((2, len(usual)))
        for step in range(1, _STEPS + 1):
            gradient = fit._gradient(points.astype(float), targets) - (fit.logs - usual)
            momentum, scale = 0.7 * momentum + 0.3 * gradient, 0.9 * scale + 0.1 * gradient**2
            direction = momentum / (1 - 0.7**step) / (np.sqrt(scale / (1 - 0.9**step)) + 1e-8)
            fit = Covariance(fit.logs + _STEP_SIZE * (1 - 0.7 * step / _STEPS) * direction)
        return fit

    def among(self, points: Array) -> Array:
        """Returns the covariance matrix of the points, without the noise."""
        scaled = self.scaled(points.astype(float))  # in float32, rounding can outweigh the noise
        apart = _distances(scaled, scaled, _squares(scaled))
        matrix: Array = self.signal * (1 + apart) * np.exp(-apart)
        return matrix

    def most_telling(self, points: Array, count: int) -> list[int]:
        """Chooses up to `count` points in turn, each the one whose outcome would most lower the variance of all."""
        matrix, chosen = self.among(points), list[int]()
        for _ in range(min(count, len(points))):
            gains = _squares(matrix) / (variances := matrix.diagonal() + self.noise)
            gains[chosen] = -1
            chosen.append(index := int(gains.argmax()))
            matrix = matrix - np.outer(matrix[index], matrix[index] / variances[index])
        return chosen

    def _gradient(self, points: Array, targets: Array) -> Array:
        scaled = self.scaled(points)
        distances = _distances(scaled, scaled, _squares(scaled))
        decay = self.signal * np.exp(-distances)
        covariance = (1 + distances) * decay
        inverse = np.linalg.inv(covariance + self.noise * np.eye(len(targets)))
        weights = inverse @ targets
        misfit = np.outer(weights, weights) - inverse
        pull = misfit * decay
        lengths = pull.sum(axis=1) @ scaled**2 - ((pull @ scaled) * scaled).sum(axis=0)
        return np.array([*lengths, (misfit * covariance).sum() / 2, self.noise * misfit.trace() / 2])


class Posterior:
    """The posterior over fixed candidates, given a list of those that were or will be measured.

    A variance depends only on where measurements are, so a pending trial already steers the next proposal away from
    itself. Adding one extends a Cholesky factor by a row.
    """

    def __init__(self, covariance: Covariance, candidates: Array, measured: Array, room: int) -> None:
        self._covariance, self._points = covariance, covariance.scaled(candidates)
        self._squares = _squares(self._points)
        self.count = count = len(measured)
        self._inverse_factor = np.zeros((count + room, count + room))
        self._whitened = np.empty((count + room, len(candidates)), np.float32)
        cross = self._against_all(measured)
        factor = np.linalg.cholesky(covariance.among(candidates[measured]) + covariance.noise * np.eye(count))
        self._inverse_factor[:count, :count] = np.linalg.inv(factor)
        self._whitened[:count] = self._inverse_factor[:count, :count].astype(np.float32) @ cross
        self.variance: Array = covariance.signal - _squares(self._whitened[:count].T)

    def mean(self, targets: Array) -> Array:
        """Predicts every candidate from the `targets` of the first measurements. A NaN target is treated as missing."""
        known, lacks = len(targets), np.isnan(targets)
        inverse = self._inverse_factor[:known, :known]
        white = inverse @ np.where(lacks, 0, targets)
        if lacks.any():
            free = inverse[:, lacks]
            white -= free @ np.linalg.solve(free.T @ free, free.T @ white)
        mean: Array = white.astype(np.float32) @ self._whitened[:known]
        return mean

    def add(self, index: int) -> None:
        """Adds a measurement at a candidate.

        Additions to a shallow copy leave the original as it was, so long as only one of the two grows at a time.
        """
        count, overlap = self.count, self._whitened[: self.count, index]
        pivot = math.sqrt(max(self.variance[index], 0) + self._covariance.noise)
        row = (self._against_all(np.array([index]))[0] - overlap @ self._whitened[:count]) / pivot
        self._inverse_factor[count, :count] = -(overlap @ self._inverse_factor[:count, :count]) / pivot
        self._inverse_factor[count, count], self._whitened[count] = 1 / pivot, row
        self.count, self.variance = count + 1, self.variance - row**2

    def _against_all(self, indices: Array) -> Array:
        distances = _distances(self._points[indices], self._points, self._squares)
        covariances: Array = self._covariance.signal * (1 + distances) * np.exp(-distances)
        return covariances


def chances_of_working(posteriors: Sequence[Posterior], failed: Array) -> Array:
    """Returns the probability that each candidate does not fail.

    Failure is modelled apart from the scores, since the best often lie right beside a limit. The objectives' models are
    reused, with 1 for working and -1 for failing. A logistic curve stands in for the normal's.
    """
    if not failed.any():
        return np.ones_like(posteriors[0].variance)
    mean = 1 + np.mean([posterior.mean(-2.0 * failed) for posterior in posteriors], axis=0)
    variance = np.mean([np.maximum(posterior.variance, 0) for posterior in posteriors], axis=0)
    chances: Array = 1 / (1 + np.exp(-1.7 * np.maximum(mean, -5) / np.sqrt(variance + _LEAST_VARIANCE)))
    return chances


def expected_improvement(lead: Array, deviation: Array) -> Array:
    """Returns the logarithm of the expected improvement, which does not underflow far below the best.

    The normal distribution's tail is approximated within 10%.
    """
    z = lead / deviation
    below = np.abs(z)
    log_tail = -0.5 * z * z - np.log(math.sqrt(math.tau) * (1 + below * (0.9 + below)))
    logarithm: Array = np.log(deviation) + np.where(z > 0, np.log(below + np.exp(log_tail)), log_tail)
    return logarithm


def _squares(points: Array) -> Array:
    squares: Array = np.einsum("ij,ij->i", points, points)
    return squares


def _distances(some: Array, points: Array, squares: Array) -> Array:
    distances: Array = np.sqrt(np.maximum(_squares(some)[:, None] + squares - 2 * some @ points.T, 0))
    return distances
