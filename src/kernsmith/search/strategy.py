"""What a strategy is given and what it must do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from kernsmith.space import Space
from kernsmith.values import Config


@dataclass(frozen=True)
class Search:
    space: Space
    rng: np.random.Generator
    budget: int | None  # distinct configurations


class Strategy(Protocol):
    """Is asked for configurations while earlier ones are pending, and told outcomes in the order asked.

    One that ignores outcomes sets `ignores_outcomes = True`, and is then asked as far ahead as keeps
    every core busy.
    """

    def ask(self) -> Mapping[str, Any] | None:
        """None: nothing until more outcomes are known. With none pending, that ends the search."""

    def tell(self, config: Config, cost: float) -> None:
        """Lower is better; a failure costs infinity."""


StrategyFactory: TypeAlias = Callable[[Search], Strategy]
