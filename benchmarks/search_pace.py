"""Trials a second of a live search by model, beside exhaustive ones, from cold caches. Needs a GPU.

One exhaustive run is of the whole space. Another is of just the configurations that the model chose, which have the
same compile times and the same fixed costs, so that only the waiting for outcomes differs.
"""

import argparse
import tempfile
import time
from typing import Any

from harness import in_fresh_process, report, run

import kernsmith as ks
from kernsmith.demo import convolution


def search(only: list[dict[str, int]] | None, options: dict[str, Any]) -> tuple[float, float, list[dict[str, int]]]:
    space = convolution.GPU_SPACE.where(lambda **config: config in only) if only else convolution.GPU_SPACE
    problem = convolution.make("cuda", 4096, space)
    start = time.perf_counter()
    result = ks.tune(problem.kernel, problem.args, expect={"out": problem.expected}, quiet=True, **options)
    return len(result.trials) / (time.perf_counter() - start), result.best.time, [t.config for t in result.trials]


def cold(only: list[dict[str, int]] | None = None, **options: Any) -> Any:
    with tempfile.TemporaryDirectory() as cache:
        return in_fresh_process(search, only, options, CUDA_CACHE_DISABLE="1", KERNSMITH_CACHE_DIR=cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("budgets", nargs="*", type=int, default=[100, 200])
    parser.add_argument("--quick", action="store_true", help="leave out the whole space")
    parser.add_argument("--store", help="an empty directory in which to keep the whole space's run, as a recording")
    options, peers = parser.parse_args(), {}
    if not options.quick:
        peers["the whole space"], optimum_s, tried = cold(strategy="exhaustive", store=options.store)
        report(f"exhaustive, {len(tried)} trials", f"{peers['the whole space']:.1f} a second; {optimum_s * 1e6:.1f} µs")
    for budget in options.budgets:
        pace, best_s, tried = cold(budget=budget)
        report(f"model, {budget} trials", f"{pace:.1f} a second; {best_s * 1e6:.1f} µs")
        peers["the same configurations"] = cold(tried, strategy="exhaustive")[0]
        for name, peer in peers.items():
            report(f"  beside {name}, at {peer:.1f} a second", f"{pace / peer:.0%}", "70%", pace >= 0.7 * peer)


if __name__ == "__main__":
    run(main, globals())
