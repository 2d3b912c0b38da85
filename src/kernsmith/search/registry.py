"""Strategies by name."""

from kernsmith.errors import UsageError, hint
from kernsmith.search import blind
from kernsmith.search.strategy import Search, Strategy, StrategyFactory

STRATEGIES: dict[str, StrategyFactory] = {"exhaustive": blind.exhaustive, "random": blind.random}


def choose(strategy: str | StrategyFactory, search: Search, timed: bool) -> tuple[str, Strategy]:
    """The strategy and its name. `timed` says that a budget in seconds may cut the search short."""
    if callable(strategy):
        return getattr(strategy, "__name__", type(strategy).__name__), strategy(search)
    if strategy == "auto":
        whole = not timed and (search.budget is None or search.budget >= len(search.space))
        strategy = "exhaustive" if whole else "random"
    if strategy not in STRATEGIES:
        raise UsageError(f"no strategy {strategy!r}{hint(strategy, ['auto', *STRATEGIES])}")
    return strategy, STRATEGIES[strategy](search)
