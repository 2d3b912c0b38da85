"""Parameters, their values and the restrictions between them: the set that a run searches."""

from kernsmith.space.space import Space

__all__ = ["Space"]
