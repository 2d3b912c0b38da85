"""What the benchmarks share: fresh processes, and figures printed beside their targets."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def in_fresh_process(function: Callable[..., Any], *arguments: Any, timeout_s: float | None = None, **env: str) -> Any:
    """Call a function of the running script in a new interpreter, so that nothing is warm."""
    command = [sys.executable, sys.argv[0], "--call", function.__name__, json.dumps(arguments)]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | env, timeout=timeout_s, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def run(main: Callable[[], None], functions: Mapping[str, Any]) -> None:
    """Either `main`, or the call that `in_fresh_process` asked for."""
    if sys.argv[1:2] == ["--call"]:
        print(json.dumps(functions[sys.argv[2]](*json.loads(sys.argv[3]))))
    else:
        main()


def report(what: str, figure: str, target: str = "", met: bool = True) -> None:
    verdict = f"  [target {target}: {'met' if met else 'MISSED'}]" if target else ""
    print(f"{what:<66} {figure}{verdict}", flush=True)


def race(contenders: Mapping[str, Callable[[], float]], rounds: int = 7) -> dict[str, list[float]]:
    """Each contender's seconds in every round. A round goes there and back, so that drift favours nobody."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        there = {name: measure() for name, measure in contenders.items()}
        for name, measure in reversed(list(contenders.items())):
            times[name].append((there[name] + measure()) / 2)
    return times


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """The median of the rounds' ratios."""
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
