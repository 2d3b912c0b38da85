"""The memory-bound ops beside a device copy and PyTorch, interleaved, with every output checked. Needs a GPU.

    python benchmarks/memory.py [OP...] [--tune]

Times are those of calls replayed in a CUDA graph. The copy rate is that of the fastest of three ways to copy.
"""

import argparse
import functools
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from gemm import device_timer
from harness import race, ratio, report

from kernsmith import ops

_SHAPES = ((8192, 8192), (8191, 8193))
_SETS, _CALLS, _SHOWN = 2, 8, 5  # the last call is on the last set
_COPIES = {"clone": torch.clone, "neg": torch.neg, "ks.ops.copy": ops.copy}


class Work(NamedTuple):
    op: Any
    peer: Callable[..., torch.Tensor]
    inputs: int = 1
    options: Mapping[str, Any] = {}
    tolerance: float = 0
    targets: Sequence[float] = (0, 0)  # shares of the copy rate, for each shape


def pooled(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.avg_pool2d(x[None], 3, 1, 1, count_include_pad=False)[0]


WORKS = {
    "transpose": Work(ops.transpose, lambda x: x.T.contiguous(), targets=(0.85, 0.65)),
    "box_filter": Work(ops.box_filter, pooled, options={"size": 3}, tolerance=1e-6, targets=(0.75, 0.65)),
    "copy": Work(ops.copy, torch.clone),
    "add": Work(ops.add, torch.add, inputs=2),
}


def check(name: str, work: Work, inputs: Sequence[torch.Tensor], got: torch.Tensor) -> None:
    exact = work.peer(*(x.double() if work.tolerance else x for x in inputs))
    if not (error := float((got - exact).abs().max())) <= work.tolerance or not got.is_contiguous():
        raise SystemExit(f"{name}: the error is {error:.2g}, and may be {work.tolerance:.2g}")


def tune(work: Work, inputs: Sequence[torch.Tensor], file: Path) -> None:
    kernel = work.op.kernel(*inputs, **work.options)
    trials = work.op.tune(kernel, tuned=file).trials
    ranked = sorted((trial for trial in trials if trial.status == "ok"), key=lambda trial: trial.time)
    for place, trial in enumerate(ranked, start=1):
        if (is_default := trial.config == kernel.default) or place <= _SHOWN:
            print(f"  {place:>2} of {len(ranked)}: {trial.time * 1e6:.1f} µs {trial.config}{' default' * is_default}")
    for trial in (trial for trial in trials if trial.status != "ok"):
        print(f"  {trial.status}: {trial.config} {trial.reason}")


def measure(name: str, work: Work, shape: tuple[int, int], target: float, file: Path, tunes: bool) -> None:
    sets = [[torch.randn(shape, device="cuda") for _ in range(work.inputs)] for _ in range(_SETS)]
    ours = {"default": functools.partial(work.op, **work.options, tuned=file.with_name("none.json"))}
    if tunes:
        tune(work, sets[0], file)
        ours["tuned"] = functools.partial(work.op, **work.options, tuned=file)
    graphs = {who: device_timer(call, sets, _CALLS) for who, call in (ours | {"PyTorch": work.peer}).items()}
    graphs |= {who: device_timer(call, [each[:1] for each in sets], _CALLS) for who, call in _COPIES.items()}
    times = race({who: timer for who, (timer, _) in graphs.items()})

    seconds = {who: statistics.median(each) for who, each in times.items()}
    fastest, nbytes = min(_COPIES, key=seconds.__getitem__), sets[0][0].nbytes
    label = f"{name} {shape[0]}×{shape[1]} float32"
    report(f"{label}: the copy rate, by {fastest}", f"{2 * nbytes / seconds[fastest] / 1e9:5.0f} GB/s")
    for who in (*ours, "PyTorch"):
        share = ratio(times[fastest], times[who]) * (work.inputs + 1) / 2
        figure = f"{(work.inputs + 1) * nbytes / seconds[who] / 1e9:5.0f} GB/s, {share:.0%} of the copy rate"
        if who in ours:
            check(label, work, sets[-1], graphs[who][1])
            figure += f", {ratio(times['PyTorch'], times[who]):.2f}× PyTorch"
        report(f"{label}: {who}", figure, f"{target:.0%}" if target and who in ours else "", share >= target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="OP", help=f"of {', '.join(WORKS)}; by default all")
    parser.add_argument("--tune", action="store_true", help="also try every schedule, and race the best")
    options = parser.parse_args()
    if unknown := set(options.names) - WORKS.keys():
        parser.error(f"no op {unknown.pop()}")
    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    with tempfile.TemporaryDirectory() as directory:
        for name in options.names or WORKS:
            for shape, target in zip(_SHAPES, WORKS[name].targets, strict=True):
                measure(name, WORKS[name], shape, target, Path(directory) / "memory.json", options.tune)


if __name__ == "__main__":
    main()
