"""Times schedules of random products, for `gemm_costs.py` to fit. Needs an NVIDIA GPU and PyTorch.

    python benchmarks/gemm_record.py timings.jsonl.gz [FAMILY...]

It replaces those families' timings in the file. A time is that of calls replayed in a CUDA graph, on inputs that are
not in L2, and every schedule's result is checked. Processes compile side by side, and take turns on the GPU.
"""

import argparse
import contextlib
import fcntl
import functools
import math
import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from typing import Any

import torch
from gemm_costs import read_timings, write_timings
from gemm_samples import FAMILIES, Product, candidates, drawn, gemm_for, shapes_of

from kernsmith.backends import find_device
from kernsmith.core.machine import usable_cores

_ROTATED_BYTES, _LEAST_CALLS, _MOST_SETS = 120 << 20, 2, 32


@contextlib.contextmanager
def alone_on_the_gpu(lock: str) -> Iterator[None]:
    with open(lock, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
        torch.cuda.synchronize()


def seconds_of(graph: torch.cuda.CUDAGraph) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    return float(statistics.median(map(torch.cuda.Event.elapsed_time, events, events[1:]))) / 1e3


def timed(lock: str, budget: int, product: Product) -> dict[str, Any]:
    device, dtype, (*shapes, out_shape) = (
        find_device("cuda", None),
        getattr(torch, product["dtype"]),
        shapes_of(product),
    )
    count = min(-(-_ROTATED_BYTES // (dtype.itemsize * sum(map(math.prod, shapes)))), _MOST_SETS)
    with alone_on_the_gpu(lock):
        sets = [[torch.randn(shape, device="cuda", dtype=dtype) for shape in shapes] for _ in range(count)]
        a, b, *bias = (sets := sets * -(-_LEAST_CALLS // count))[-1]
        exact, out = torch.einsum(product["subscripts"], a, b), a.new_empty(out_shape)
        exact = torch.nn.functional.silu(exact + bias[0]) if bias else exact
    graphs = {schedule: torch.cuda.CUDAGraph() for schedule in candidates(product, device, budget)}
    with torch.cuda.stream(torch.cuda.Stream()):
        for schedule, graph in graphs.items():
            gemm = gemm_for(product, schedule=schedule.config)
            graph.capture_begin()
            for inputs in sets:
                gemm(*inputs, out=out)
            graph.capture_end()
    trials = []
    with alone_on_the_gpu(lock):
        for schedule, graph in graphs.items():
            out.zero_()
            seconds = seconds_of(graph) / len(sets)
            if not (out - exact).norm() < 0.01 * exact.norm():
                raise RuntimeError(f"{schedule} is wrong on {product}")
            trials.append([[*schedule.config.values()], float(f"{seconds:.4g}")])
    return product | {"device": asdict(device) | {"uuid": ""}, "parameters": [*schedule.config], "trials": trials}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timings")
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"of {', '.join(FAMILIES)}; by default all")
    parser.add_argument("--budget", type=int, default=40, help="the schedules for each product")
    options = parser.parse_args()
    names = options.families or FAMILIES
    lines = [line for line in read_timings(options.timings, may_be_missing=True) if line["family"] not in names]
    products = [drawn(name, number) for name in names for number in range(FAMILIES[name].count)]
    with tempfile.NamedTemporaryFile() as lock, ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        for line in pool.map(functools.partial(timed, lock.name, options.budget), products):
            write_timings(options.timings, lines := [*lines, line])
            default, *times = (1e6 * seconds for _, seconds in line["trials"])
            print(line["family"], line["extents"], f"default {default:.1f} µs, best {min(default, *times):.1f} µs")


if __name__ == "__main__":
    main()
