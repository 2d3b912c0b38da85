"""Ranks schedules by their estimated time: to pick a good one at once, and to start a search.

`cost_model.py` estimates every schedule, and `correction.py` then reorders the best.
"""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernsmith.backends.contract import DeviceInfo
from kernsmith.core.dtypes import Array
from kernsmith.ops.gemm.correction import shipped_correction
from kernsmith.ops.gemm.cost_model import CostModel
from kernsmith.ops.gemm.costs import Costs, shipped_costs
from kernsmith.ops.gemm.loops import LOOPS
from kernsmith.ops.gemm.loops.loop import Tilings
from kernsmith.ops.gemm.lowering import arranged, packed
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.schedule import COMMON, Schedule
from kernsmith.ops.gemm.spaces import common_values
from kernsmith.ops.generate.fields import Workspaces

_SPLITS = np.array([COMMON["SPLIT_K"]])
_WORKSPACE_SHARE = 1 / 16  # of the device's memory, for packed operands; and again for an emulated product's sums
_KEPT, _SHORTLIST = 12, 96  # for each way to arrange the problem


class CycleEstimate(NamedTuple):
    cycles: float
    schedule: Schedule


def ranked(
    problem: Problem, device: DeviceInfo, shapes: Sequence[Schedule], kept: int = _KEPT, corrected: bool = True
) -> list[CycleEstimate]:
    """The fastest estimates for these tilings, under any split, packing and order of indices, the best first."""
    found = []
    for tilings in _tilings(problem.operator, device, tuple(shapes)):
        can_stream = device.backend == "cuda" and LOOPS[tilings.schedules[0].loop].has_stream_k
        splits = _SPLITS[:, :1] if problem.needs_main_loop else _SPLITS if can_stream else _SPLITS[:, :-1]
        for first, model in _arrangements(problem, device, tilings.schedules[0]):
            breakdown = model.breakdown(tilings, splits, shipped_costs())
            places = np.argsort(breakdown.cycles, axis=None)[: max(kept, _SHORTLIST)]
            rows, columns = np.divmod(places[np.isfinite(breakdown.cycles.flat[places])], splits.size)
            cycles = breakdown.cycles[rows, columns] * breakdown.sustained[rows, columns]
            if corrected and device.architecture == (correction := shipped_correction()).architecture:
                cycles = cycles * correction.factors(breakdown.features(rows, columns))
            common = {name: getattr(first, name) for name in ("lead_m", "lead_n", "lead_k", "pack")}
            for place in np.argsort(cycles)[:kept].tolist():
                schedule = replace(tilings.schedules[rows[place]], split_k=int(splits[0, columns[place]]), **common)
                found.append(CycleEstimate(float(cycles[place] + breakdown.packing), schedule))
    return sorted(found, key=lambda each: each.cycles)


class Estimator:
    """The estimates of some schedules just as they are, under any constants. A fit needs that."""

    def __init__(self, problem: Problem, device: DeviceInfo, schedules: Sequence[Schedule]) -> None:
        places: dict[object, list[int]] = collections.defaultdict(list)
        for place, s in enumerate(schedules):
            places[s.loop, s.swap, s.pack, s.lead_m, s.lead_n, s.lead_k].append(place)
        self._order, self._parts = np.argsort([*itertools.chain(*places.values())]), []
        for own in places.values():
            alike = tuple(schedules[place] for place in own)
            model = CostModel(*packed(arranged(problem, alike[0]), alike[0], Workspaces(0)), alike[0], device)
            tilings, splits = _tilings(problem.operator, device, alike)[0], np.array([[s.split_k] for s in alike])
            self._parts.append(functools.partial(model.breakdown, tilings, splits))

    def cycles(self, costs: Costs) -> Array:
        """Uncorrected. Each constant may be an array of the shape (n, 1, 1), which gives n rows of estimates."""
        return np.concatenate([part(costs).total[..., 0] for part in self._parts], -1)[..., self._order]

    def to_correct(self, costs: Costs) -> tuple[Array, Array]:
        """Each schedule's features, and the cycles that a correction multiplies."""
        parts = [part(costs) for part in self._parts]
        features = [each.features(np.arange(len(each.cycles)), np.array(0)) for each in parts]
        return np.concatenate(features)[self._order], np.concatenate([x.cycles[:, 0] for x in parts])[self._order]


@functools.lru_cache(maxsize=64)
def _tilings(operator: Operator, device: DeviceInfo, shapes: tuple[Schedule, ...]) -> list[Tilings]:
    """Groups the tilings that arrange a problem alike, so that each group is estimated at once."""
    groups: dict[object, list[Schedule]] = {}
    for shape in shapes:
        groups.setdefault((shape.loop, shape.swap), []).append(shape)
    found = []
    for group in groups.values():
        loop = LOOPS[group[0].loop]
        own = loop.operator_for(operator)
        found.append(Tilings(group, [loop.blocks_per_sm(own, each, device) for each in group], own.members))
    return found


def _arrangements(problem: Problem, device: DeviceInfo, shape: Schedule) -> Iterator[tuple[Schedule, CostModel]]:
    values, seen, room = common_values(problem), set(), device.memory_bytes * _WORKSPACE_SHARE
    is_emulated = LOOPS[shape.loop].emulates(problem.operator)
    if is_emulated and problem.size(problem.out) * problem.operator.members * problem.operator.sum.itemsize > room:
        return
    for m, n, k, pack in itertools.product(*(values[name] for name in ("LEAD_M", "LEAD_N", "LEAD_K", "PACK"))):
        schedule = replace(shape, lead_m=m, lead_n=n, lead_k=k, pack=pack)
        ready, passes = packed(arranged(problem, schedule), schedule, workspaces := Workspaces(0))
        outcome = (m, n, k, *(bool(first.plain and first.plain.padded) for first in (ready.a, ready.b.members[0])))
        fits = sum(workspaces.nbytes.values()) <= room
        if outcome not in seen and fits and LOOPS[shape.loop].can_read(ready):
            seen.add(outcome)
            yield schedule, CostModel(ready, passes, schedule, device)
