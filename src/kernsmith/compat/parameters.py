"""Translates `tune_params` and `restrictions` into a space. The script gets its own values back, as it gave them."""

import inspect
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kernsmith.compat.formulas import BLOCK_NAMES, Params
from kernsmith.compat.limits import NotSupported
from kernsmith.compat.ranges import without_ranges
from kernsmith.core.values import Config, identity
from kernsmith.errors import UsageError
from kernsmith.space import Space
from kernsmith.space.parameters import checked_value

_RESERVED = ("grid_size_x", "grid_size_y", "grid_size_z", "time")
_UNSUPPORTED = ("cuda_sm_percentage", "tegra_gr_clock")


class Parameters:
    """A script's `tune_params`. A *config* has the space's names and values, and *params* have the script's own."""

    def __init__(self, tune_params: Mapping[str, Iterable[Any]]) -> None:
        if not isinstance(tune_params, Mapping):
            raise UsageError(f"tune_params maps names to lists of values, not {tune_params!r:.60}")
        self.values: dict[str, list[Any]] = {}
        for name, values in tune_params.items():
            if not isinstance(name, str):
                raise UsageError(f"a parameter's name is a string, not {name!r:.60}")
            if name in _RESERVED:
                raise UsageError(f"a parameter cannot be called {name}")
            if name in _UNSUPPORTED:
                raise NotSupported(f"the parameter {name}")
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise UsageError(f"the parameter {name} needs a list of values, not {values!r:.60}")
            self.values[name] = list(values)
        #: By the script's name for a parameter, the space's, which is an identifier.
        self.identifiers = _identifiers(self.values)
        self._listed = {self.identifiers[name]: values for name, values in self.values.items()}
        self._given = {
            name: {identity(checked_value(self.identifiers[name], value)): value for value in values}
            for name, values in self.values.items()
        }

    @property
    def nvml(self) -> list[str]:
        """The names of the parameters that are settings of the GPU, which an `NVMLObserver` applies."""
        return [name for name in self.values if name.startswith("nvml_")]

    def params(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a configuration with the very objects that the script gave as values."""
        return {name: given[identity(config[self.identifiers[name]])] for name, given in self._given.items()}

    def config(self, values: Iterable[Any]) -> Config:
        """Returns the configuration of values in the parameters' order. An equal number stands for a listed one."""
        pairs = zip(self._listed.items(), values, strict=True)
        return {n: checked_value(n, own[own.index(value)] if value in own else value) for (n, own), value in pairs}

    def space(
        self, restrictions: Any = None, max_threads: float = math.inf, block: Sequence[str] = BLOCK_NAMES
    ) -> Space:
        conditions = self._conditions(restrictions)
        sizes = [self.identifiers[name] for name in block if name in self.values]
        if sizes and max_threads and max_threads < math.inf:
            conditions.append(f"{' * '.join(sizes)} <= {max_threads}")
        return Space(self._listed).where(*conditions)

    def among(self, entries: Iterable[Params], restrictions: Any) -> Space:
        """Returns the space of only these entries' configurations, in the order of the parameters' values."""
        whole, names = Space(self._listed), self.identifiers.items()
        points = {whole.point_of({ours: entry.get(name) for name, ours in names}) for entry in entries}
        if not (configs := [whole.config_at(point) for point in sorted(filter(None, points))]):
            raise UsageError("the cache has no configuration that worked, among these parameters' values")
        return Space.of(configs).where(*self._conditions(restrictions))

    def _conditions(self, restrictions: Any) -> list[Any]:
        listed = list(restrictions) if isinstance(restrictions, list | tuple) else [restrictions] * bool(restrictions)
        return [self._condition(each) for each in listed]

    def _condition(self, given: Any) -> Any:
        names = list(self.values)
        if isinstance(given, tuple):
            given, names = given[0], list(given[1])
        if type(given).__module__.startswith("constraint"):  # python-constraint's
            constraint = given
            return self._over(lambda p: constraint(names, {n: [p[n]] for n in names}, {n: p[n] for n in names}))
        if isinstance(given, str):
            odd = (n for n, values in self._listed.items() if not all(isinstance(v, numbers.Real) for v in values))
            return without_ranges(given, set(odd))
        if not callable(given):
            return given
        declared = inspect.signature(given).parameters.values()
        wanted = [each.name for each in declared if each.default is each.empty and each.kind != each.VAR_KEYWORD]
        is_spread = any(each.kind == each.VAR_POSITIONAL for each in declared)
        is_renamed = self._listed.keys() != self.values.keys()
        if not is_spread and set(wanted) <= set(names):
            takes_all = any(each.kind == each.VAR_KEYWORD for each in declared)
            return self._over(lambda params: given(**params)) if is_renamed and takes_all else given
        if is_spread or len(wanted) == len(names) > 1:
            return self._over(lambda params: given(*(params[name] for name in names)))
        return self._over(given) if is_renamed and len(wanted) == 1 else given

    def _over(self, holds: Callable[[Params], Any]) -> Callable[[Params], Any]:
        def restriction(config: Params) -> Any:
            return holds(self.params(config))

        return restriction


def as_tune_params(params: Any) -> dict[str, list[Any]]:
    """Returns one configuration as `tune_params`. Of a whole result, only what could be a parameter is kept."""
    if not isinstance(params, Mapping):
        raise UsageError(f"params maps names to values, not {params!r:.60}")
    kept = {name: value for name, value in params.items() if isinstance(name, str) and name != "time"}
    return {name: [value] for name, value in kept.items() if not isinstance(value, list | dict | np.ndarray)}


def _identifiers(names: Iterable[str]) -> dict[str, str]:
    """Gives each name a distinct identifier: itself, or else its spelling with underscores."""
    chosen = {name: name for name in names}
    for name in (name for name in chosen if not name.isidentifier()):
        spelt = re.sub(r"\W|^(?=\d|$)", "_", name, flags=re.ASCII)
        while spelt in chosen.values():
            spelt += "_"
        chosen[name] = spelt
    return chosen
