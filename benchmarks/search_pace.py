"""Trials a second of a live search by model, beside an exhaustive one, from cold caches. Needs a GPU."""

import argparse
import tempfile
import time
from typing import Any

from harness import in_fresh_process, report, run

import kernsmith as ks
from kernsmith.demo import convolution


def search(options: dict[str, Any]) -> tuple[float, float]:
    problem = convolution.make("cuda", 4096, convolution.GPU_SPACE)
    start = time.perf_counter()
    result = ks.tune(problem.kernel, problem.args, expect={"out": problem.expected}, quiet=True, **options)
    return len(result.trials) / (time.perf_counter() - start), result.best.time


def cold(**options: Any) -> Any:
    with tempfile.TemporaryDirectory() as cache:
        return in_fresh_process(search, options, CUDA_CACHE_DISABLE="1", KERNSMITH_CACHE_DIR=cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="an empty directory in which to keep the exhaustive run, as a recording")
    whole, optimum_s = cold(strategy="exhaustive", store=parser.parse_args().store)
    report(f"exhaustive, {len(convolution.GPU_SPACE)} trials", f"{whole:.1f} a second; {optimum_s * 1e6:.1f} µs")
    for budget in (100, 200):
        pace, best_s = cold(budget=budget)
        figure = f"{pace:.1f} a second, {pace / whole:.0%}; {best_s * 1e6:.1f} µs"
        report(f"model, {budget} trials", figure, "70%", pace >= 0.7 * whole)


if __name__ == "__main__":
    run(main, globals())
