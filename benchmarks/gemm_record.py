"""Times schedules of random products, for `gemm_costs.py` to fit. Needs an NVIDIA GPU and PyTorch.

    python benchmarks/gemm_record.py timings.jsonl.gz [FAMILY...]

It replaces those families' timings in the file, and prints each default beside the best schedule and beside cuBLAS.
A time is that of calls replayed in a CUDA graph, on inputs that are not in L2, and every schedule's result is checked.
Processes compile side by side, and take turns on the GPU.
"""

import argparse
import functools
import math
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from threading import Barrier, Lock
from typing import Any

import torch
from gemm_costs import read_timings, write_timings
from gemm_samples import (
    FAMILIES,
    Product,
    candidates,
    drawn,
    ends_of,
    gemm_for,
    is_plain,
    operands_of,
    shapes_of,
    spec_for,
)
from harness import race

from kernsmith.backends import find_device, get_backend
from kernsmith.backends.contract import DeviceInfo
from kernsmith.cache import BinaryCache
from kernsmith.core.machine import usable_cores
from kernsmith.ops.gemm.schedule import IDLE, Schedule

_ROTATED_BYTES, _MOST_SETS, _PROCESS_BYTES = 120 << 20, 48, 5 << 30
_SAMPLE_S, _ROUNDS, _MOST_WAIT_S = 1.5e-4, 2, 60
_SPIN_CYCLES, _LEAST_CLOCK = 400_000, 0.55  # of the greatest; a power limit alone takes it no lower

_stream = functools.cache(torch.cuda.Stream)


def input_sets(product: Product) -> list[list[Any]]:
    sizes = []

    def make(shape: tuple[int, ...], name: str) -> torch.Tensor:
        dtype = getattr(torch, name)
        if dtype == torch.uint8:
            made = torch.randint(256, shape, device="cuda", dtype=dtype)
        else:
            made = torch.randn(shape, device="cuda", dtype=dtype if dtype.itemsize > 1 else None).to(dtype)
        sizes.append(made.nbytes)
        return made

    first = operands_of(product, make)
    return [first, *(operands_of(product, make) for _ in range(min(_ROTATED_BYTES // sum(sizes), _MOST_SETS)))]


def least_seconds(product: Product, out: torch.Tensor) -> float:
    """About the least that a call takes on a large GPU, by its products or by its bytes."""
    flops = 2 * math.prod(product["extents"].values()) * (4 if out.is_complex() else 1)
    nbytes = out.itemsize * sum(map(math.prod, shapes_of(product)))
    return max(flops / (8e14 if out.itemsize == 2 else 6e13), nbytes / 4e12, 3e-6)


def captured(call: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> Callable[[], float]:
    """A function that replays the calls, and gives the seconds of one."""
    graph, (start, stop) = torch.cuda.CUDAGraph(), (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.capture_begin()
    for inputs in calls:
        call(*inputs)
    graph.capture_end()

    def seconds() -> float:
        graph.replay()  # keeps the GPU busy while the timed one is queued
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / 1e3 / len(calls)

    return seconds


def compiled(device: DeviceInfo, budget: int, product: Product) -> list[Schedule]:
    """The schedules to time, whose binaries are then in the cache."""
    schedules, spec, cache = candidates(product, device, budget), spec_for(product, device), BinaryCache()
    compiler = get_backend("cuda").compiler()
    for unit in (unit for each in schedules for unit in spec.units(each.config, ())):
        cache.build(compiler, unit, device.target)
    return schedules


def timed(loaded: Barrier, turn: Lock, product: Product, schedules: Sequence[Schedule]) -> Product | None:
    """Gives None if the GPU was throttled.

    Loading a binary would disturb a timing. So processes wait until all have loaded theirs, and then take turns.
    """
    torch.cuda.empty_cache()
    torch.cuda.set_stream(_stream())
    torch.backends.cuda.matmul.allow_tf32 = "tf32" in product["options"]
    sets, ends = input_sets(product), ends_of(product)
    groups = torch.tensor(ends, device="cuda", dtype=torch.int32) if ends else None
    out = torch.empty(shapes_of(product)[2], device="cuda", dtype=getattr(torch, product["dtype"]))
    calls: dict[str, Callable[..., Any]] = {
        str(each): functools.partial(gemm_for(product, schedule=each.config), out=out, groups=groups)
        for each in schedules
    }
    if is_plain(product):
        calls["cuBLAS"] = functools.partial(torch.matmul, out=out)
        calls["cuBLAS"](*sets[0])  # it makes a workspace, which no graph may do
        expected = torch.matmul(*(each.to(torch.promote_types(each.dtype, torch.float32)) for each in sets[-1]))
    else:
        expected = calls[str(schedules[-1])](*sets[-1]).clone()
    norm, rotated = expected.norm(), sets * max(round(_SAMPLE_S / least_seconds(product, out) / len(sets)), 1)
    timers = {name: captured(call, rotated) for name, call in calls.items()}
    spin = captured(torch.cuda._sleep, [[_SPIN_CYCLES]])
    torch.cuda.synchronize()
    loaded.wait(_MOST_WAIT_S)

    with turn:
        for name, timer in timers.items():
            out.zero_()
            timer()
            if name != "cuBLAS" and not (out - expected).norm() < 0.01 * norm:
                raise RuntimeError(f"{name} is wrong on {product}")
        rounds = race(timers | {"spin": spin}, _ROUNDS)
    if _SPIN_CYCLES / max(rounds["spin"]) < _LEAST_CLOCK * 1e3 * torch.cuda.get_device_properties().clock_rate:
        return None
    times = {name: float(f"{statistics.median(each):.4g}") for name, each in rounds.items()}
    trials = [([*each.config.values()], times[str(each)]) for each in schedules]
    return product | {"cuBLAS": times.get("cuBLAS"), "parameters": [*IDLE.config], "trials": trials}


def summary(line: Product) -> str:
    times = [seconds for _, seconds in line["trials"]]
    figures = {"default": times[0], "best": min(times), "cuBLAS": line["cuBLAS"]}
    return ", ".join(f"{name} {1e6 * seconds:.1f} µs" for name, seconds in figures.items() if seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timings")
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"of {', '.join(FAMILIES)}; by default all")
    parser.add_argument("--budget", type=int, default=32, help="the schedules for each product")
    options = parser.parse_args()
    names, device, context = options.families or FAMILIES, find_device("cuda", None), get_context("spawn")
    lines = [line for line in read_timings(options.timings, may_be_missing=True) if line["family"] not in names]
    products = [drawn(name, number) for name in names for number in range(FAMILIES[name].count)]
    count = max(min(usable_cores(), device.memory_bytes // _PROCESS_BYTES), 1)
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        schedules = [*pool.map(functools.partial(compiled, device, options.budget), products)]
        try:
            for start in range(0, len(products), count):
                batch = products[start : start + count]
                time_one = functools.partial(timed, manager.Barrier(len(batch)), manager.Lock())
                for product, line in zip(batch, pool.map(time_one, batch, schedules[start:]), strict=True):
                    print(
                        *product.values(), summary(line) if line else "is left out: the GPU was throttled", flush=True
                    )
                    lines += [line | {"device": asdict(device) | {"uuid": ""}}] if line else []
        finally:
            write_timings(options.timings, lines)


if __name__ == "__main__":
    main()
