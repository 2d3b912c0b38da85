"""When a search with no budget has stopped improving."""

import math

_GAIN = 0.01
_LEAST_WAIT = 128  # trials; and at least half as many as the last gain took


class Patience:
    def __init__(self) -> None:
        self._to_beat, self._gained_at, self._verdict = math.inf, 0, ""

    def note(self, cost: float, tried: int) -> None:
        if cost < self._to_beat:
            self._to_beat, self._gained_at = cost - _GAIN * abs(cost), tried

    def verdict(self, tried: int) -> str:
        """Empty while the search should go on. Once given, it stands."""
        if not self._verdict and (waited := tried - self._gained_at) >= max(_LEAST_WAIT, self._gained_at // 2):
            self._verdict = f"it stopped improving, with no gain of {_GAIN:.0%} in {waited} trials"
        return self._verdict
