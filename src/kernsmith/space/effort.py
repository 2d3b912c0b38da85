"""A bound on work. It counts typical costs and reads no clock, so that a seed means the same everywhere."""

import math


class TooCostly(Exception):
    """An attempt that was given up."""


class Effort:
    def __init__(self, seconds: float = math.inf) -> None:
        self._allowed_ns = self._left_ns = seconds * 1e9

    def spend(self, ns: float) -> None:
        """Call it before the work."""
        self._left_ns -= ns
        if self._left_ns < 0:
            raise TooCostly

    def renew(self) -> None:
        self._left_ns = self._allowed_ns
