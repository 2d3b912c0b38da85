"""Refits the constants of the cost model for matrix products.

    python benchmarks/gemm_costs.py benchmarks/results/gemm_timings.jsonl.gz [-o src/kernsmith/ops/gemm/costs.json]

`gemm_record.py` makes the timings.
The products are random, and have no size in common with those of `gemm.py` but by chance. The fit is by least squares
on the logarithms of the times. It keeps a constant that the timings say nothing of as it was. Every fourth product is
left out of a first fit, to show what the fit gains on products that it has not seen.
"""

import argparse
import gzip
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gemm_samples import spec_for
from scipy.optimize import least_squares

from kernsmith.backends.contract import DeviceInfo
from kernsmith.core.dtypes import Array
from kernsmith.ops.gemm.costs import Costs, costs_of, shipped_costs
from kernsmith.ops.gemm.estimates import estimator
from kernsmith.ops.gemm.schedule import Schedule

_STEP = 1e-5
_PRIOR = 0.1  # the error of one timing that weighs as much as a constant's change by a factor of e


class Timed(NamedTuple):
    """The schedules of one product."""

    family: str
    cycles: Callable[[Costs], Array]
    seconds: Array


def read_timings(path: str | Path, may_be_missing: bool = False) -> list[dict[str, Any]]:
    if may_be_missing and not Path(path).exists():
        return []
    return [*map(json.loads, gzip.decompress(Path(path).read_bytes()).splitlines())]


def write_timings(path: str | Path, lines: Sequence[dict[str, Any]]) -> None:
    Path(path).write_bytes(gzip.compress("".join(json.dumps(line) + "\n" for line in lines).encode(), 6, mtime=0))


def timed(line: dict[str, Any]) -> Timed:
    spec = spec_for(line, DeviceInfo(**line["device"]))
    schedules = [Schedule.of(dict(zip(line["parameters"], values, strict=True))) for values, _ in line["trials"]]
    seconds = np.array([seconds for _, seconds in line["trials"]])
    return Timed(line["family"], estimator(spec.problem, spec.device, schedules), seconds)


def errors(products: Sequence[Timed], costs: Costs) -> Array:
    """The logarithm of each estimate over its time, less their product's mean, since only their order is used.

    A schedule weighs less the slower it is.
    """
    found = []
    for each in products:
        ratios, weights = np.log(each.cycles(costs) / each.seconds), (each.seconds.min() / each.seconds) ** 2
        is_known = np.isfinite(np.atleast_2d(ratios)[0])  # the model refuses some splits outright
        ratios, weights = ratios[..., is_known], weights[is_known]
        found.append((ratios - np.average(ratios, -1, weights**2, keepdims=True)) * weights)
    return np.concatenate(found, -1)


def scaled(logarithms: Array) -> Costs:
    """The shipped constants, each times the exponential of one of these."""
    factors, start = iter(np.exp(logarithms)), plain(shipped_costs())
    return costs_of({name: {x: v * next(factors) for x, v in own.items()} for name, own in start.items()})


def fitted(products: Sequence[Timed]) -> Costs:
    def residuals(logarithms: Array) -> Array:
        return np.concatenate([errors(products, scaled(logarithms)), _PRIOR * logarithms])

    def jacobian(logarithms: Array) -> Array:
        """The model takes arrays of constants, so one pass gives every difference."""
        steps = _STEP * np.eye(count, count + 1, 1)
        found = errors(products, scaled((logarithms[:, None] + steps)[..., None, None]))
        return np.concatenate([(found[1:] - found[0]).T / _STEP, _PRIOR * np.eye(count)])

    count = sum(map(len, shipped_costs()))
    options = {"bounds": (-3, 3), "loss": "soft_l1", "f_scale": 0.03, "max_nfev": 20}
    return scaled(least_squares(residuals, np.zeros(count), jacobian, **options).x)


def plain(costs: Costs) -> dict[str, dict[str, float]]:
    return {name: group._asdict() for name, group in costs._asdict().items()}


def describe(what: str, products: Sequence[Timed], costs: Costs) -> None:
    shares = [each.seconds.min() / each.seconds[np.argmin(each.cycles(costs))] for each in products]
    error, mean = np.sqrt(np.mean(errors(products, costs) ** 2)), math.exp(np.mean(np.log(shares)))
    print(f"{what}: error {error:.3f}; its choice runs at {mean:.3f} of the best timed, and at worst {min(shares):.3f}")


def fit(path: Path, output: Path | None) -> None:
    products = [*map(timed, read_timings(path))]
    if unseen := products[3::4]:
        describe("unseen, before", unseen, shipped_costs())
        describe("unseen, after", unseen, fitted([each for place, each in enumerate(products) if place % 4 != 3]))
    describe("all, before", products, shipped_costs())
    describe("all, after", products, costs := fitted(products))
    if output:
        rounded = {name: {x: float(f"{v:.3g}") for x, v in own.items()} for name, own in plain(costs).items()}
        output.write_text(json.dumps(rounded, indent=1) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timings", type=Path)
    parser.add_argument("--output", "-o", type=Path, help="where the fitted constants go")
    options = parser.parse_args()
    fit(options.timings, options.output)


if __name__ == "__main__":
    main()
