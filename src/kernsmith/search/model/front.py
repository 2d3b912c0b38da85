"""Multi-objective search: the scale on which costs are modelled, and what a candidate adds to the Pareto front."""

import numpy as np

from kernsmith.core.dtypes import Array
from kernsmith.search.model.gaussian import expected_improvement, standardise

_MARGIN, _MARGIN_SHARE = 0.5, 0.1  # of the reference beyond the front's worst: in scores, and of the front's span
# A smaller lead is no gain, or the uncertainty about an objective that has levelled off would draw trials for ever.
_TIE = 0.05
_FAR = 100.0  # a score that nothing reaches
_MOST_BOXES = 64  # with many objectives there would be thousands
_SHORTLIST, _OPTIMISM = 256, 1.5  # candidates; and the deviations above their means by which they are picked


def log_scores(costs: Array) -> Array:
    """Turns one objective's costs into scores with mean 0 and deviation 1. Higher is better, and a failure is NaN.

    Ranks would hide how wide a gap in the front is, so these are logarithms, unless the costs have both signs. The
    worse half is compressed, so that the model does not spend itself on how bad the bad are.
    """
    works, scored = np.isfinite(costs), np.full(len(costs), np.nan)
    if not works.any():
        return scored
    known = costs[works]
    if known.any() and (known.min() >= 0 or known.max() <= 0):
        sizes = np.abs(known)
        known = np.sign(known.sum()) * np.log(np.maximum(sizes, sizes[sizes > 0].min() / 4))
    lead = standardise(-known)
    lead -= np.median(lead)
    scored[works] = standardise(np.where(lead > 0, lead, -np.log1p(2 * np.abs(lead)) / 2))
    return scored


def non_dominated(points: Array) -> Array:
    """Returns the indices of the rows that no other reaches in every column; of equal rows, the first."""
    left, kept = np.lexsort(-points.T[::-1]), []
    while len(left):
        kept.append(left[0])
        left = left[(points[left] > points[left[0]]).any(axis=1)]
    return np.array(kept, int)


def by_layers(costs: Array, count: int, rng: np.random.Generator) -> Array:
    """Sorts rows by non-domination: the front in random order, then the front of the rest, until `count` are placed."""
    left, order = np.arange(len(costs)), list[int]()
    while len(left) and len(order) < count:
        layer = non_dominated(-costs[left])
        order += rng.permutation(left[layer]).tolist()
        left = np.delete(left, layer)
    return np.array([*order, *left], int)


class Front:
    """The scores that would add to a Pareto front's hypervolume, as disjoint boxes.

    The objectives' models are independent, so the expected gain in a box is a product of expected improvements.
    `means` has a row for each objective and a column for each candidate, and `reached` are the candidates that worked.
    """

    def __init__(self, means: Array, chances: Array, reached: Array) -> None:
        self._means, self._chances = means, chances
        points = means.T[reached][non_dominated(means.T[reached])]
        margin = _MARGIN + _MARGIN_SHARE * np.ptp(points, axis=0)
        self._low, self._ideal = (points.min(axis=0) - margin)[None], points.max(axis=0) + margin
        self._high = np.full_like(self._low, _FAR)
        for point in points:
            self._cut(point)

    def expect(self, index: int) -> None:
        """Assumes that a pending trial turns out as predicted, which sends the next one to another gap."""
        if self._chances[index] > 0.5:
            self._cut(self._means[:, index])

    def gains(self, deviations: Array, is_open: Array) -> Array:
        """Returns the expected gain in hypervolume of the most promising open candidates, and 0 for the rest."""
        upper_bounds, depth = self._means + _OPTIMISM * deviations, np.full(len(is_open), -np.inf, np.float32)
        for low in self._low:
            np.maximum(depth, (upper_bounds - low[:, None]).min(axis=0), out=depth)
        # Past a limit the scores often look best of all, and would fill the list.
        depth = np.where(is_open, depth + np.log(self._chances + 1e-6) / 2, -np.inf)
        short = np.argpartition(-depth, min(_SHORTLIST, len(depth) - 1))[:_SHORTLIST]
        leads = self._means[:, short] - np.array([self._low, self._high])[..., None]
        past_low, past_high = np.exp(expected_improvement(leads, deviations[:, short]))
        gains = np.zeros(len(is_open))
        gains[short] = np.maximum(past_low - past_high, 0).prod(axis=1, dtype=float).sum(axis=0) * self._chances[short]
        return gains

    def _cut(self, point: Array) -> None:
        """Removes what a point dominates. Each box that it cuts leaves one box for each objective.

        That is the part beyond the point in this objective, and in no earlier one.
        """
        point = point + _TIE
        is_cut, axes = (self._low < point).all(axis=1), np.arange(len(point))
        objectives = axes[:, None, None]
        low = np.vstack([self._low[~is_cut], *np.where(axes == objectives, point, self._low[is_cut])])
        high = self._high[is_cut]
        high = np.vstack([self._high[~is_cut], *np.where(axes < objectives, np.minimum(high, point), high)])
        kept = np.flatnonzero((low < high).all(axis=1))
        if len(kept) > _MOST_BOXES:
            volumes = np.maximum(np.minimum(high[kept], self._ideal) - low[kept], 0).prod(axis=1)
            kept = kept[np.argsort(-volumes)[:_MOST_BOXES]]
        self._low, self._high = low[kept], high[kept]
