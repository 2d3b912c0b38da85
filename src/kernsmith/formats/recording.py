"""`Recording`: what became of each configuration in a past run, whichever tool made it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernsmith.measure.bench import Status
from kernsmith.plan import Dim3
from kernsmith.values import Config

UNNAMED_DEVICE = "an unnamed device"


class Entry(NamedTuple):
    config: Config
    status: Status
    seconds: float | None  # None unless the status is "ok"
    metrics: Mapping[str, float]
    block: Dim3 | None
    reason: str = ""
    spread: float | None = None
    samples: int = 0
    verified: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """Shared by all who load the same file, so nothing in it may be changed."""

    kernel: str
    device: str
    #: Distinct configurations of the same parameters.
    entries: Sequence[Entry]
    #: The kernel's scalar arguments, where they were recorded.
    scalars: Mapping[str, float] = field(default_factory=dict)

    @property
    def optimum_s(self) -> float:
        """Infinity if nothing worked."""
        return min((entry.seconds for entry in self.entries if entry.seconds), default=math.inf)

    def __repr__(self) -> str:
        return f"<Recording of {len(self.entries)} configurations of {self.kernel} on {self.device}>"


def latest(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Each configuration's last entry, in the place of its first."""
    names: list[str] = []
    distinct = {}
    for entry in entries:
        names = names or list(entry.config)
        distinct[repr([entry.config[name] for name in names])] = entry  # `==` takes 1, 1.0 and True for one
    return tuple(distinct.values())
