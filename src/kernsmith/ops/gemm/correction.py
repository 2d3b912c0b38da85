"""A learned factor for each of the cost model's estimates, from a few small neural networks.

Formulas miss much that sets the best schedules apart, such as when multicast stalls a pair of blocks. The networks
are fitted to what the formulas leave unexplained, by `benchmarks/gemm_costs.py`, and hold for one architecture.
"""

import functools
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from kernsmith.core.dtypes import Array

CORRECTION_FILE = Path(__file__).with_name("correction.npz")
_MOST = 0.5  # of a factor's logarithm, so that a product unlike any that was timed is still ranked sensibly


class Correction(NamedTuple):
    architecture: str
    #: The features' means and their spreads, among the timed schedules.
    centre: Array
    spread: Array
    #: Each layer has a matrix for each network, whose last row is the bias.
    first: Array
    second: Array
    last: Array

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(str(arrays["architecture"]), *(arrays[name].astype(np.float32) for name in cls._fields[1:]))

    def save(self, path: Path) -> None:
        layers = {name: getattr(self, name).astype(np.float16) for name in ("first", "second", "last")}
        np.savez_compressed(path, **self._asdict() | layers)

    def logarithms(self, features: Any) -> Any:
        """Of the factors, with a row for each network. PyTorch's tensors serve too, so a fit needs no second copy."""
        x = (features - self.centre) / self.spread
        for layer in (self.first, self.second):
            x = _affine(x, layer)
            x = x * (1 + _bounded(x)) / 2
        return _MOST * _bounded(_affine(x, self.last)[..., 0] / 2)

    def factors(self, features: Array) -> Array:
        """A schedule on which the networks disagree counts as slower, or the choice would fall on their errors."""
        found = self.logarithms(features)
        return np.asarray(np.exp(found.mean(0) + found.std(0)))


def _affine(x: Any, layer: Array) -> Any:
    return x @ layer[:, :-1] + layer[:, -1:]


def _bounded(x: Any) -> Any:
    """Rises smoothly from -1 to 1."""
    return x / (1 + x * x) ** 0.5


@functools.cache
def shipped_correction() -> Correction:
    return Correction.load(CORRECTION_FILE)
