"""Derived metrics, and which number a run makes best."""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypeAlias

from kernsmith.errors import UsageError, hint
from kernsmith.expression import EVALUATION_ERRORS, Expression, Scope
from kernsmith.space.restriction import NamedValues
from kernsmith.tuning.trial import Trial
from kernsmith.values import Config, show

Metric: TypeAlias = str | Callable[[Mapping[str, Any]], float]
Goal: TypeAlias = str | Mapping[str, str]

_SIGNS = {"min": 1.0, "max": -1.0}


class Objective:
    def __init__(self, goal: Goal, metrics: Mapping[str, Metric] | None) -> None:
        if not isinstance(metrics, Mapping | None):
            raise UsageError(f'metrics maps names to expressions, such as {{"us": "time * 1e6"}}, not {metrics!r}')
        self._metrics = {name: _metric(name, metric) for name, metric in (metrics or {}).items()}
        if not (isinstance(goal, str) or (isinstance(goal, Mapping) and len(goal) == 1)):
            raise UsageError(f'the objective is one name, perhaps with a direction: {{"time": "min"}}, not {goal!r}')
        self.name, direction = next(iter(goal.items())) if isinstance(goal, Mapping) else (goal, None)
        if self.name != "time" and self.name not in self._metrics:
            raise UsageError(f"objective: no metric {self.name}{hint(self.name, ['time', *self._metrics])}")
        direction = direction or ("min" if self.name == "time" else "max" if self.name.endswith("/s") else "")
        if not isinstance(direction, str) or direction not in _SIGNS:
            raise UsageError(f'objective: give a direction: {{"{self.name}": "min"}} or {{"{self.name}": "max"}}')
        self._sign = _SIGNS[direction]
        self._sound: set[str] = set()  # the metrics that have given a number
        #: Configurations that tell a metric which is undefined at one from a metric which is mistaken.
        self.witnesses: Sequence[Config] = ()

    @property
    def is_least_time(self) -> bool:
        return self.name == "time" and self._sign > 0

    def require_names(self, scope: Scope) -> None:
        """Find a misspelt name before the search, not after its first trial."""
        known = [*scope, "time"]
        for name, metric in self._metrics.items():
            if isinstance(metric, Expression):
                metric.require_names(known, "parameter, argument or metric")
            known.append(name)

    def derive(self, trial: Trial, scope: Scope) -> Trial:
        """The trial with its metrics. Each may use those before it."""
        if trial.time is None or not self._metrics:
            return trial
        known = NamedValues({**scope, "time": trial.time})
        for name, metric in self._metrics.items():
            try:
                known[name] = float(metric(known))
                self._sound.add(name)
            except ArithmeticError:
                known[name] = math.nan  # undefined for this configuration, which then cannot win
            except EVALUATION_ERRORS as error:
                if isinstance(error, UsageError) or not self._is_sound(name, known):
                    raise UsageError(f"the metric {name} fails at {show(trial.config)}: {error}") from error
                known[name] = math.nan
        return replace(trial, metrics=trial.metrics | {name: known[name] for name in self._metrics})

    def value(self, trial: Trial) -> float | None:
        return trial.time if self.name == "time" else trial.metrics.get(self.name)

    def cost(self, trial: Trial) -> float:
        """Lower is better; infinity for a trial that cannot win."""
        value = self.value(trial)
        return self._sign * value if value is not None and math.isfinite(value) else math.inf

    def rank(self, trials: Iterable[Trial]) -> list[Trial]:
        """Those that can win, best first. Time breaks ties."""
        able = (trial for trial in trials if self.cost(trial) < math.inf)
        return sorted(able, key=lambda trial: (self.cost(trial), trial.time or 0.0))

    def _is_sound(self, name: str, known: Scope) -> bool:
        for config in self.witnesses:
            if name in self._sound:
                break
            with contextlib.suppress(*EVALUATION_ERRORS):
                float(self._metrics[name](NamedValues({**known, **config})))
                self._sound.add(name)
        return name in self._sound


def _metric(name: str, metric: Metric) -> Callable[[Mapping[str, Any]], Any]:
    if not isinstance(name, str):
        raise UsageError(f"a metric's name is a string, not {name!r}")
    if name in {each.name for each in fields(Trial)}:
        raise UsageError(f"a metric cannot be called {name}: every trial has a {name} already")
    if not (isinstance(metric, str) or callable(metric)):
        raise UsageError(f"the metric {name} is an expression or a function, not {metric!r}")
    return Expression(metric, f"metric {name}") if isinstance(metric, str) else metric
