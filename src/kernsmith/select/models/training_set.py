"""Samples as the arrays that a learner takes: scaled features, and how well each option did."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernsmith.select.models.samples import Option, Sample

Array: TypeAlias = NDArray[np.float64]

#: A failure's regression target. The best option's is 1, and the slowest's tends to 0.
FAILED = -1.0
#: An option is kept if it adds this much to the score of a perfect choice.
_LEAST_GAIN = 0.001
_MAX_OPTIONS = 24
#: The SVM's solver never ends on targets whose squares underflow.
_LEAST_SPEED = 1e-12
_NEIGHBOURS = 3


@dataclass(frozen=True)
class Scale:
    """Makes features comparable: logarithmic, yet defined at 0 and below; then of mean 0 and deviation 1."""

    units: Array
    means: Array
    deviations: Array

    @classmethod
    def of(cls, values: Array) -> "Scale":
        units = np.array([_unit(column) for column in values.T])
        logs = np.arcsinh(values / units)
        return cls(units, logs.mean(axis=0), np.where(np.ptp(logs, axis=0) > 1e-12, logs.std(axis=0), 1.0))

    def apply(self, values: Array) -> Array:
        return np.asarray((np.arcsinh(values / self.units) - self.means) / self.deviations)

    def undo(self, points: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(np.nan_to_num(np.sinh(points * self.deviations + self.means) * self.units))


def _unit(column: Array) -> float:
    """Returns the size below which a feature's scale is linear."""
    sizes = np.abs(column[column != 0])
    if not len(sizes):
        return 1.0
    unit = sizes.min() / 4 if column.min() > 0 else np.quantile(sizes, 0.1)
    return float(max(unit, sizes.max() * 1e-30, np.finfo(float).tiny))


@dataclass(frozen=True)
class TrainingSet:
    """Features and speeds, with a row for each input. Some option worked on every input."""

    features: tuple[str, ...]
    options: tuple[Option, ...]
    values: Array
    #: The best time ÷ each option's: 0 where it failed, and NaN where it is absent.
    speeds: Array

    @classmethod
    def of(cls, features: Sequence[str], samples: Sequence[Sample]) -> "TrainingSet":
        """Builds it from samples, leaving out the options that never worked."""
        worked = dict.fromkeys(option for sample in samples for option, trial in sample.trials.items() if trial.time)
        columns = {option: column for column, option in enumerate(worked)}
        speeds = np.full((len(samples), len(columns)), np.nan)
        for row, sample in zip(speeds, samples, strict=True):
            best = sample.best
            for option, trial in sample.trials.items():
                if (column := columns.get(option)) is not None:
                    row[column] = max(best / trial.time, _LEAST_SPEED) if trial.time else 0
        values = np.array([[sample.features[name] for name in features] for sample in samples], float)
        return cls(tuple(features), tuple(columns), values, speeds)

    def rows(self, wanted: NDArray[np.bool_]) -> "TrainingSet":
        return TrainingSet(self.features, self.options, self.values[wanted], self.speeds[wanted])

    def without(self, feature: str) -> "TrainingSet":
        kept = [index for index, name in enumerate(self.features) if name != feature]
        return TrainingSet(tuple(self.features[i] for i in kept), self.options, self.values[:, kept], self.speeds)

    def pruned(self) -> "TrainingSet":
        """Keeps each variant's best option, a working one for each input, and any other that adds to the score."""
        speeds = np.nan_to_num(self.speeds)
        totals = speeds.sum(axis=0)
        leaders = {self.options[i].variant: int(i) for i in np.argsort(totals, kind="stable") if totals[i]}
        kept = sorted(leaders.values())
        while True:
            reached = speeds[:, kept].max(axis=1)
            if not reached.all():
                kept.append(int(speeds[reached == 0].sum(axis=0).argmax()))
                continue
            gains = np.maximum(speeds - reached[:, None], 0).mean(axis=0)
            if gains.max() < _LEAST_GAIN or len(kept) >= _MAX_OPTIONS:
                break
            kept.append(int(gains.argmax()))
        kept.sort(key=lambda i: -np.nanmean(self.speeds[:, i]))  # a tie in scores goes to the earlier option
        return TrainingSet(self.features, tuple(self.options[i] for i in kept), self.values, self.speeds[:, kept])

    def by_overall_speed(self, default: str) -> tuple[int, ...]:
        """Returns the options' indices by mean speed, with those of the default variant first."""
        means = np.nanmean(self.speeds, axis=0)
        return tuple(sorted(range(len(means)), key=lambda i: (self.options[i].variant != default, -means[i])))

    @cached_property
    def scale(self) -> Scale:
        return Scale.of(self.values)

    @cached_property
    def points(self) -> Array:
        return self.scale.apply(self.values)

    @cached_property
    def targets(self) -> Array:
        """The values that are regressed. They are steepest near the best, to fit the likely winners most closely."""
        return np.where(self.speeds == 0, FAILED, 0.2 * self.speeds + 0.8 * self.speeds**4)

    def filled(self, table: Array) -> Array:
        """Fills in each absent option's value from the nearest inputs that have one."""
        from scipy.spatial.distance import cdist  # which takes half a second, and a workload needs only `Scale`

        table = table.copy()
        for column in table.T:
            if (absent := np.isnan(column)).any():
                nearest = cdist(self.points[absent], self.points[~absent]).argsort(axis=1, kind="stable")
                column[absent] = column[~absent][nearest[:, :_NEIGHBOURS]].mean(axis=1)
        return table
