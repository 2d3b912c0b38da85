"""What the benchmarks share: fresh processes, and figures printed beside their targets."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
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
