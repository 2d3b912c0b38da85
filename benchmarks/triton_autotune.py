"""A 48-configuration Triton matmul under `triton.autotune` and under ours, from cold caches. Needs a GPU."""

import functools
import itertools
import statistics
import tempfile
import time
from typing import Any

import torch
import triton
import triton.language as tl
import triton.testing
from harness import in_fresh_process, race, ratio, report, run

import kernsmith as ks

SIZE = 4096
CONFIGS = [
    triton.Config({"M": m, "N": n, "K": k}, num_warps=warps, num_stages=stages)
    for m, n, k, warps, stages in itertools.product((64, 128), (64, 128, 256), (32, 64), (4, 8), (3, 4))
]


@triton.jit
def matmul(c, a, b, size, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    band, within = tl.program_id(0) // (8 * (size // N)), tl.program_id(0) % (8 * (size // N))
    i, j = (band * 8 + within % 8) * M + tl.arange(0, M), within // 8 * N + tl.arange(0, N)
    left, right = a + i[:, None] * size + tl.arange(0, K)[None, :], b + tl.arange(0, K)[:, None] * size + j[None, :]
    sums = tl.zeros((M, N), tl.float32)
    for _ in range(size // K):
        sums = tl.dot(tl.load(left), tl.load(right), sums)
        left, right = left + K, right + K * size
    tl.store(c + i[:, None] * size + j[None, :], sums)


def grid(meta: dict[str, Any]) -> tuple[int]:
    return (SIZE // meta["M"] * (SIZE // meta["N"]),)


def arguments() -> list[Any]:
    return [*torch.randn(3, SIZE, SIZE, device="cuda", dtype=torch.float16), SIZE]


def first_call(who: str) -> tuple[float, int, bool]:
    """Its seconds, the winner's number, and whether anything was tuned."""
    c, a, b, size = arguments()
    torch.cuda.synchronize()
    start = time.perf_counter()
    kernel = (triton.autotune if who == "triton" else ks.triton.autotune)(CONFIGS, key=["size"])(matmul)
    kernel[grid](c, a, b, size)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    torch.testing.assert_close(c.float(), a.float() @ b.float(), atol=0.02, rtol=2e-3)
    return seconds, CONFIGS.index(kernel.best_config), bool(kernel.configs_timings)


def host_seconds(kernel: Any, args: list[Any], count: int = 200) -> float:
    """Of one block, which the GPU keeps up with."""
    kernel[(1,)](*args)
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        kernel[(1,)](*args)
    return (time.perf_counter() - start) / count


def main() -> None:
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        cold = {"CUDA_CACHE_DISABLE": "1", "KERNSMITH_CACHE_DIR": ours, "TRITON_CACHE_DIR": theirs}
        seconds, winner, _ = in_fresh_process(first_call, "kernsmith", **cold)
        again_s, _, tuned_again = in_fresh_process(first_call, "kernsmith", **cold)
        peer_s, peers_winner, _ = in_fresh_process(first_call, "triton", **cold)
    report("triton.autotune, cold", f"{peer_s:.1f} s")
    report("ks.triton.autotune, cold", f"{seconds:.1f} s, {peer_s / seconds:.1f}×", "4×", peer_s >= 4 * seconds)
    report("a second process", f"{again_s:.2f} s, {'tuning' if tuned_again else 'no tuning'}", "none", not tuned_again)

    args = arguments()
    calls = (functools.partial(matmul[grid], *args, **CONFIGS[each].all_kwargs()) for each in (winner, peers_winner))
    timers = (functools.partial(triton.testing.do_bench, call, 2, 10, return_mode="median") for call in calls)
    slower = ratio(*race(dict(zip(("ours", "theirs"), timers, strict=True))).values())
    report(f"our winner (number {winner}) over its (number {peers_winner})", f"{slower:.3f}×", "1.02×", slower <= 1.02)

    small = [*torch.randn(3, 1024, 1024, device="cuda", dtype=torch.float16), 1024]
    kernels = {"ours": ks.triton.autotune(CONFIGS[:1], ["size"]), "theirs": triton.autotune(CONFIGS[:1], ["size"])}
    times = race({who: functools.partial(host_seconds, made(matmul), small) for who, made in kernels.items()})
    ours, theirs = (statistics.median(each) * 1e6 for each in times.values())
    report("host time of a launch, ours and its", f"{ours:.1f} µs, {theirs:.1f} µs: {ratio(*times.values()):.2f}×")


if __name__ == "__main__":
    run(main, globals())
