"""The strategies that ignore outcomes."""

from collections.abc import Iterator

from kernsmith.search.strategy import Search
from kernsmith.values import Config


class _Listed:
    ignores_outcomes = True

    def __init__(self, configs: Iterator[Config]) -> None:
        self._configs = configs

    def ask(self) -> Config | None:
        return next(self._configs, None)

    def tell(self, config: Config, cost: float) -> None:
        pass


def exhaustive(search: Search) -> _Listed:
    return _Listed(iter(search.space))


def random(search: Search) -> _Listed:
    """With one seed, a larger budget tries a smaller one's configurations first."""
    space = search.space
    return _Listed(space._config(space._rows[row].tolist()) for row in search.rng.permutation(len(space)))
