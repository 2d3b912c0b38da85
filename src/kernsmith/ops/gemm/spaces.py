"""Which schedules can run a problem on a device, and which of those are worth trying."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kernsmith.backends.contract import DeviceInfo
from kernsmith.errors import hint
from kernsmith.ops.gemm.loops import LOOPS
from kernsmith.ops.gemm.loops.loop import LoopLimits, parsed
from kernsmith.ops.gemm.lowering import arranged, has_main_loop
from kernsmith.ops.gemm.problem import Operator, Problem
from kernsmith.ops.gemm.schedule import COMMON, IDLE, STREAM_K, Schedule
from kernsmith.space import Space

_IDLE = IDLE.config
_OF_A_LOOP = [name for name in _IDLE if name not in ("LOOP", "ORDER", *COMMON)]  # each loop has its own values
_MOST_SPLITS, _MOST_SWAPPED_ROWS = 4096, 2048


def loops_for(problem: Problem, device: DeviceInfo) -> dict[str, LoopLimits]:
    """The loops that can compute a problem, from the most general to the fastest."""
    more = ["SPLIT_K == 1 and not SWAP"] * problem.needs_main_loop
    loops = _loops_of(problem.operator, device).items()
    return {name: replace(own, rules=[*own.rules, *more]) for name, own in loops if LOOPS[name].can_run(problem)}


@functools.lru_cache(maxsize=256)
def _loops_of(operator: Operator, device: DeviceInfo) -> dict[str, LoopLimits]:
    return {
        name: limits for name, loop in LOOPS.items() if (limits := loop.limits(loop.operator_for(operator), device))
    }


def why_invalid(
    schedule: Schedule, loops: Mapping[str, LoopLimits], device: DeviceInfo, orders: Mapping[str, Any]
) -> str:
    """The reason why a schedule cannot run, or an empty string if it can."""
    config = schedule.config
    if (limits := loops.get(schedule.loop)) is None:
        return f"no loop {schedule.loop!r} computes this on {device.name}{hint(schedule.loop, loops)}"
    allowed = {**COMMON, "SPLIT_K": range(_MOST_SPLITS + 1), "ORDER": list(orders), **limits.values}
    for name, value in config.items():
        choices = allowed.get(name, [schedule.loop if name == "LOOP" else _IDLE[name]])
        if value not in choices or type(value) is not type(choices[0]):
            listed = f"0 to {_MOST_SPLITS}" if name == "SPLIT_K" else ", ".join(map(repr, choices))
            return f"{name} is {value!r}, and the {schedule.loop} loop takes {listed}"
    return next((f"it fails {rule}" for rule in _rules(limits, device) if not parsed(rule)(config)), "")


@functools.lru_cache(maxsize=256)
def presets(loop: str, operator: Operator, device: DeviceInfo) -> tuple[Schedule, ...]:
    """The presets of a loop that the device can run."""
    loops, listed = _loops_of(operator, device), LOOPS[loop].presets(LOOPS[loop].operator_for(operator), device)
    return tuple(s for s in listed if not why_invalid(s, loops, device, {s.order: None}))


def _rules(limits: LoopLimits, device: DeviceInfo) -> list[str]:
    return [*limits.rules, f"{limits.shared_bytes} <= {device.max_shared_bytes}"]


def common_values(problem: Problem) -> dict[str, tuple[Any, ...]]:
    """The values of the parameters that all loops share, less the index orders that change nothing here."""
    plain, values = arranged(problem, IDLE), dict(COMMON)
    for name in ("LEAD_M", "LEAD_N", "LEAD_K"):
        if arranged(problem, Schedule.of(_IDLE | {name: COMMON[name][1]})) == plain:
            values[name] = COMMON[name][:1]
    return values


def space_for(problem: Problem, device: DeviceInfo, orders: Mapping[str, Any], default: Schedule) -> Space:
    """The default, and the schedules worth trying: no tile far larger than the matrix, and no needless split."""
    if not has_main_loop(problem):
        return Space({name: [value] for name, value in default.config.items()})
    loops = {name: own for name, own in loops_for(problem, device).items() if LOOPS[name].suits(problem)}
    values: dict[str, Any] = {"LOOP": list(loops)}
    for name in _OF_A_LOOP:
        listed = [value for limits in loops.values() for value in limits.values.get(name, [_IDLE[name]])]
        values[name] = sorted(set(listed)) if type(listed[0]) is int else list(dict.fromkeys(listed))
    values |= {"ORDER": list(orders), **common_values(problem)}
    values["SPLIT_K"] = sorted(each for each in values["SPLIT_K"] if each != STREAM_K or device.backend == "cuda")

    rules = []
    for loop, limits in loops.items():
        own = [f"{name} in {tuple(limits.values.get(name, [_IDLE[name]]))}" for name in _OF_A_LOOP]
        rules += [f"LOOP != {loop!r} or ({rule})" for rule in (*own, *_rules(limits, device))]
    return Space(values).where(rules, [_admitting(default, rule) for rule in _fitting(problem, device)])


def _admitting(schedule: Schedule, rule: str) -> str:
    """The rule, with an exception for this schedule's values if it needs one."""
    config, expression = schedule.config, parsed(rule)
    if expression(config):
        return rule
    return f"({rule}) or ({' and '.join(f'{name} == {config[name]!r}' for name in expression.names)})"


def is_worth_swapping(problem: Problem) -> bool:
    """A swapped tile's width can fit few rows closely. With many, that gains less than its slower stores lose."""
    return not problem.needs_main_loop and _stored_sizes(problem)["m"] <= _MOST_SWAPPED_ROWS


def _stored_sizes(problem: Problem) -> dict[str, int]:
    """The sizes, with N as the direction in which the result is contiguous."""
    return problem.transposed().sizes if problem.lies_along_rows else problem.sizes


def _fitting(problem: Problem, device: DeviceInfo) -> list[str]:
    sizes = _stored_sizes(problem)
    m, n = f"({sizes['n']} if SWAP else {sizes['m']})", f"({sizes['m']} if SWAP else {sizes['n']})"
    tiles = f"{sizes['batch']} * ceil_div({m}, TILE_M) * ceil_div({n}, TILE_N)"
    return [
        f"TILE_M <= max(2 * {m}, 64) and TILE_N <= max(2 * {n}, 64)",
        f"not SWAP or {is_worth_swapping(problem)}",
        f"SPLIT_K != {STREAM_K} or ({device.compute_units} <= 4 * {tiles} <= {32 * device.compute_units})",
        f"SPLIT_K != {STREAM_K} or 8 * TILE_K <= {sizes['k']}",
        f"SPLIT_K <= 1 or ({tiles} * SPLIT_K <= {4 * device.compute_units} and 2 * SPLIT_K * TILE_K <= {sizes['k']})",
        f"ORDER == 'grouped' or {tiles} > {device.compute_units * sizes['batch']}",
    ]
