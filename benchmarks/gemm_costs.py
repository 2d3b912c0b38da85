"""Refits the cost model for matrix products: its constants, and then its correction. Needs PyTorch.

    python benchmarks/gemm_costs.py benchmarks/results/gemm_timings.jsonl.gz [-o src/kernsmith/ops/gemm/costs.json]

`gemm_record.py` makes the timings. The products are random, and have no size in common with those of `gemm.py` but by
chance. Both fits are to the logarithms of the times. A constant that the timings say nothing of stays as it was.
Without `-o`, every fourth product is left out of the fits, to show how well the model chooses for unseen ones.
"""

import argparse
import gzip
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gemm_samples import spec_for
from scipy.optimize import least_squares

from kernsmith.backends.contract import DeviceInfo
from kernsmith.core.dtypes import Array
from kernsmith.ops.gemm.correction import CORRECTION_FILE, Correction
from kernsmith.ops.gemm.costs import Costs, costs_of, shipped_costs
from kernsmith.ops.gemm.estimates import Estimator
from kernsmith.ops.gemm.schedule import Schedule

_CLOCK_HZ = 1.7e9
_LEVEL = 0.15  # the weight of an error that all of a product's schedules share, which changes no choice
_PRIOR = 1.5e-4  # what a constant's change by a factor of e weighs, as an error of every timing
_OUTLIER, _STEP = 0.03, 1e-5  # the error from which its square no longer counts; and that of a finite difference
_NETWORKS, _WIDTHS, _BATCH = 4, (64, 32), 32
_UPDATES_EACH = 4  # for each product
_RATE, _DECAY = 1e-2, 0.15


class Timed(NamedTuple):
    """The schedules of one product."""

    estimator: Estimator
    seconds: Array

    @property
    def weights(self) -> Array:
        """A schedule weighs less the slower it is."""
        return (self.seconds.min() / self.seconds) ** 2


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
    return Timed(Estimator(spec.problem, spec.device, schedules), seconds)


def weighed(ratios: Any, weights: Any) -> Any:
    """The errors that count, given the logarithms of a product's estimates over its times, along the last axis."""
    level = (ratios * weights**2).sum(-1)[..., None] / (weights**2).sum(-1)[..., None]
    return (ratios - (1 - _LEVEL) * level) * weights


def errors(products: Sequence[Timed], costs: Costs) -> Array:
    found = []
    for each in products:
        ratios = np.log(each.estimator.cycles(costs) / (_CLOCK_HZ * each.seconds))
        is_known = np.isfinite(np.atleast_2d(ratios)[0])  # the model refuses some splits outright
        found.append(weighed(ratios[..., is_known], each.weights[is_known]))
    return np.concatenate(found, -1)


def scaled(logarithms: Array) -> Costs:
    """The shipped constants, each times the exponential of one of these."""
    factors, start = iter(np.exp(logarithms)), plain(shipped_costs())
    return costs_of({name: {x: v * next(factors) for x, v in own.items()} for name, own in start.items()})


def fitted(products: Sequence[Timed]) -> Costs:
    def residuals(logarithms: Array) -> Array:
        return np.concatenate([errors(products, scaled(logarithms)), prior * logarithms])

    def jacobian(logarithms: Array) -> Array:
        """The model takes arrays of constants, so one pass gives every difference."""
        steps = _STEP * np.eye(count, count + 1, 1)
        found = errors(products, scaled((logarithms[:, None] + steps)[..., None, None]))
        return np.concatenate([(found[1:] - found[0]).T / _STEP, prior * np.eye(count)])

    count, prior = sum(map(len, shipped_costs())), _PRIOR * sum(len(each.seconds) for each in products)
    options = {"bounds": (-3, 3), "loss": "soft_l1", "f_scale": _OUTLIER, "max_nfev": 20}
    return scaled(least_squares(residuals, np.zeros(count), jacobian, **options).x)


def plain(costs: Costs) -> dict[str, dict[str, float]]:
    return {name: group._asdict() for name, group in costs._asdict().items()}


def trained(products: Sequence[Timed], costs: Costs, architecture: str) -> Correction:
    """The networks start from different weights, and are trained side by side."""
    tables = []
    for each in products:
        features, cycles = each.estimator.to_correct(costs)
        columns = (cycles, each.estimator.cycles(costs), _CLOCK_HZ * each.seconds, each.weights)
        tables.append(torch.tensor(np.column_stack([features, *columns])[np.isfinite(cycles)], dtype=torch.float32))
    centre, spread = (every := torch.cat(tables)[:, :-4]).mean(0), every.std(0).clamp_min(0.2)
    padded = torch.nn.utils.rnn.pad_sequence(tables, batch_first=True, padding_value=1)
    padded[..., -1] = torch.nn.utils.rnn.pad_sequence([each[:, -1] for each in tables], batch_first=True)

    torch.manual_seed(0)
    widths, updates = (len(centre), *_WIDTHS, 1), _UPDATES_EACH * len(products)
    layers = [
        (torch.randn(_NETWORKS, n + 1, m) / (3 * n) ** 0.5).requires_grad_() for n, m in itertools.pairwise(widths)
    ]
    networks, optimizer = (
        Correction(architecture, centre, spread, *layers),
        torch.optim.AdamW(layers, weight_decay=_DECAY),
    )
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, total_steps=updates)
    for _ in range(updates):
        batch = padded[torch.randint(len(padded), (_NETWORKS, _BATCH))]
        cycles, total, measured, weights = batch[..., -4:].unbind(-1)
        factors = networks.logarithms(batch[..., :-4].flatten(1, 2)).view_as(cycles).exp()
        found = weighed(((total + cycles * (factors - 1)) / measured).log(), weights)
        optimizer.zero_grad()
        (1 + (found / _OUTLIER) ** 2).sqrt().mean().backward()
        optimizer.step()
        rates.step()
    return Correction(architecture, *(each.detach().numpy() for each in networks[1:]))


def chosen(product: Timed, costs: Costs, correction: Correction | None) -> int:
    total, (features, cycles) = product.estimator.cycles(costs), product.estimator.to_correct(costs)
    if correction:
        is_known = np.isfinite(cycles)
        total[is_known] += cycles[is_known] * (correction.factors(features[is_known]) - 1)
    return int(np.argmin(total))


def shares(products: Sequence[Timed], costs: Costs, correction: Correction | None = None) -> Array:
    """For each product, the speed of the model's choice over that of the best schedule that was timed."""
    return np.array([each.seconds.min() / each.seconds[chosen(each, costs, correction)] for each in products])


def describe(what: str, found: Array) -> None:
    mean, under = np.exp(np.log(found).mean()), np.mean(found < 0.9)
    print(f"{what}: its choice runs at {mean:.3f} of the best timed, and under 0.9 for {under:.0%} of the products")


def fit(path: Path, output: Path | None) -> None:
    lines = read_timings(path)
    products = [*map(timed, lines)]
    seen = [each for place, each in enumerate(products) if output or place % 4 != 3]
    costs = costs_of(
        {name: {x: float(f"{v:.3g}") for x, v in own.items()} for name, own in plain(fitted(seen)).items()}
    )
    correction = trained(seen, costs, lines[0]["device"]["architecture"])
    judged = products if output else products[3::4]
    describe("the formulas", shares(judged, costs))
    describe("with the correction", shares(judged, costs, correction))
    if output:
        output.write_text(json.dumps(plain(costs), indent=1) + "\n", encoding="utf-8")
        correction.save(output.with_name(CORRECTION_FILE.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timings", type=Path)
    parser.add_argument("--output", "-o", type=Path, help="where the constants go; the correction goes beside them")
    options = parser.parse_args()
    fit(options.timings, options.output)


if __name__ == "__main__":
    main()
