"""Searches a Triton matmul's 12,000 configurations from cold caches, for one shape and for 18. Needs a GPU."""

import argparse
import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton.testing
from harness import in_fresh_process, race, ratio, report, run
from search_spaces import TRITON
from triton_matmul import matmul

import kernsmith as ks

Shape = Sequence[int]
SHAPE, BUDGET = (2048, 5120, 3072), 100
WORKLOAD = [(m, n, k) for m in (256, 512, 1024, 2048, 4096, 8192) for n, k in ((1024, 4096), (5120, 3072), (4096, 256))]


def grid(meta: dict[str, Any]) -> tuple[int]:
    return (meta["m"] // meta["M"] * (meta["n"] // meta["N"]),)


def arguments(shape: Shape) -> list[Any]:
    m, n, k = shape
    return [*(torch.randn(size, device="cuda", dtype=torch.bfloat16) for size in ((m, n), (m, k), (k, n))), m, n, k]


def product(c: Any, a: Any, b: Any, m: int, n: int, depth: int) -> None:
    c.copy_(a.float() @ b.float())


def searched(shapes: Sequence[Shape], seed: int) -> tuple[float, list[dict[str, int]]]:
    """The seconds that it takes to tune the shapes together, and each one's choice."""
    inputs = [*map(arguments, shapes)]
    torch.cuda.synchronize()
    start = time.perf_counter()
    options = {"expect": product, "budget": BUDGET, "seed": seed, "cache_results": False}
    kernel = ks.triton.autotune(space=TRITON, key=["m", "n", "depth"], **options)(matmul)
    portfolio = kernel.fit(inputs, grid=grid)
    return time.perf_counter() - start, [dict(trial.config) for trial in portfolio.chosen if trial]


def searched_apart(shapes: Sequence[Shape]) -> list[tuple[float, list[dict[str, int]]]]:
    """Gives each shape a whole search. They share only binaries, so the first one's time alone is from cold caches."""
    return [searched([shape], 0) for shape in shapes]


def from_cold(function: Callable[..., Any], *arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        cold = {"CUDA_CACHE_DISABLE": "1", "KERNSMITH_CACHE_DIR": ours, "TRITON_CACHE_DIR": theirs}
        return in_fresh_process(function, *arguments, **cold)


def speed(shape: Shape, config: dict[str, int], other: dict[str, int] | None) -> float:
    """A configuration's speed over another's, or with None over cuBLAS's."""
    c, a, b, *sizes = arguments(shape)

    def timer(chosen: dict[str, int] | None) -> Callable[[], float]:
        ours = functools.partial(matmul[grid], c, a, b, *sizes, **chosen or {})
        call = ours if chosen else functools.partial(torch.mm, a, b, out=c)
        c.zero_()
        call()
        torch.testing.assert_close(c.float(), a.float() @ b.float(), atol=0.05, rtol=1e-2)
        return functools.partial(triton.testing.do_bench, call, 2, 10, return_mode="median")

    return ratio(*race({"other": timer(other), "ours": timer(config)}, rounds=3).values())


def one_shape(seeds: int) -> None:
    for seed in range(seeds):
        seconds, [config] = from_cold(searched, [SHAPE], seed)
        share = speed(SHAPE, config, None)
        report(f"seed {seed}: {BUDGET} trials", f"{seconds:.1f} s", "15 s", seconds <= 15)
        report(f"  its winner beside cuBLAS, {config}", f"{share:.2f}", "0.85", share >= 0.85)


def workload() -> None:
    shapes = sorted(WORKLOAD, key=lambda shape: shape != SHAPE)
    (together_s, together), apart = from_cold(searched, shapes, 0), from_cold(searched_apart, shapes)
    speeds = [speed(shape, ours, own) for shape, ours, (_, [own]) in zip(shapes, together, apart, strict=True)]
    for shape, each, (seconds, _) in zip(shapes, speeds, apart, strict=True):
        report(f"  {shape}: speed beside its own run's winner", f"{each:.3f}; that run took {seconds:.1f} s")
    times = together_s / apart[0][0]
    report(f"{len(WORKLOAD)} shapes together", f"{together_s:.1f} s, {times:.1f}× one", "3×", times <= 3)
    report("  their mean speed", f"{statistics.fmean(speeds):.3f}", "0.97", statistics.fmean(speeds) >= 0.97)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workload", action="store_true", help="tune 18 shapes together, and each by itself")
    options = parser.parse_args()
    if options.workload:
        workload()
    else:
        one_shape(options.seeds)


if __name__ == "__main__":
    run(main, globals())
