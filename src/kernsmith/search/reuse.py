"""The strategy for a later input of a workload: what is compiled already comes first, and then a little that is new."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kernsmith.core.values import Config
from kernsmith.search.model.strategy import ModelStrategy
from kernsmith.search.strategy import Hints, Prior, Search
from kernsmith.space import Space

_IN_FLIGHT = 4  # while nothing has to compile, so that the model hears outcomes early


@dataclass(frozen=True)
class Earlier:
    """What the searches on other inputs hand to this one."""

    #: Tried before any other.
    first: Sequence[Config]
    #: The configurations that have worked, each with the cost that is predicted for this input.
    predicted: Prior
    #: How many trials go to those two. The rest of the budget goes to the whole space.
    reused: int
    #: The configurations that could not be compiled or launched, which seldom depends on the input.
    unusable: Sequence[Config]
    #: The seconds that configurations took to compile.
    compile_times: Sequence[tuple[Config, float]]


class ReuseStrategy:
    """Searches by model among the configurations that have binaries, and then from there in the whole space."""

    takes_any_order = True

    def __init__(self, earlier: Earlier, search: Search) -> None:
        self._earlier, self._search = earlier, search
        self._model: ModelStrategy | None = None
        self._outcomes: list[tuple[Config, float]] = []
        self._pending, self._in_flight = 0, float(_IN_FLIGHT)
        self._proposals = self._stages()

    def ask(self) -> Config | None:
        return next(self._proposals, None)

    def tell(self, config: Config, cost: float) -> None:
        assert self._model
        self._model.tell(config, cost)
        self._outcomes.append((config, cost))
        self._pending -= 1

    def tell_compile_time(self, config: Config, seconds: float) -> None:
        assert self._model
        self._model.tell_compile_time(config, seconds)
        self._in_flight = math.inf  # as where each input has sources of its own

    def _stages(self) -> Iterator[Config | None]:
        earlier, search, space = self._earlier, self._search, self._search.space
        first = _distinct([config for config in earlier.first if config in space])
        prior = [(config, cost) for config, cost in earlier.predicted if config in space]
        if built := _distinct([*first, *(config for config, _ in prior)]):
            hints = Hints(priors=[prior] if len(built) > 1 else [])  # a model warns of a prior that ranks nothing
            model = ModelStrategy(Search(Space.of(built), search.rng, earlier.reused, hints))
            model.resume(first)
            yield from self._stage(model, min(earlier.reused, len(built)))
        while self._pending:
            yield None
        self._in_flight = math.inf
        yield from self._stage(self._whole_model(prior), math.inf)

    def _whole_model(self, prior: Prior) -> ModelStrategy:
        """Makes a model of the whole space, which knows this input's outcomes and what the other inputs have shown."""
        earlier, search = self._earlier, self._search
        priors = [*search.hints.priors, *[prior] * (len(prior) > 1)]
        model = ModelStrategy(replace(search, hints=replace(search.hints, priors=priors)))
        tried = [config for config, _ in self._outcomes]
        failures = [(config, math.inf) for config in earlier.unusable if config in search.space and config not in tried]
        model.start_from([*self._outcomes, *failures])
        for config, seconds in earlier.compile_times:
            if config in search.space:
                model.tell_compile_time(config, seconds)
        return model

    def _stage(self, model: ModelStrategy, count: float) -> Iterator[Config | None]:
        self._model = model
        while count:
            if self._pending >= self._in_flight:
                yield None
            elif (config := model.ask()) is None:
                return
            else:
                self._pending, count = self._pending + 1, count - 1
                yield config


def _distinct(configs: Sequence[Config]) -> list[Config]:
    return list({repr(config): config for config in configs}.values())
