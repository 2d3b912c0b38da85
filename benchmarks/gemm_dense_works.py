"""Dense products of every type and kind of shape, for `gemm.py`. Sizes that are not a model's are seeded at random."""

import functools
import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from gemm_works import BF16, DEVICE, F32, F64, SEED, Work, matrix, product

from kernsmith import ops

#: (N, K) in Llama 3 8B (QKV, down), Qwen2 7B (up, down), Llama 3 70B (output) and Gemma 2 9B (up).
_WEIGHTS = ((6144, 4096), (4096, 14336), (18944, 3584), (3584, 18944), (8192, 8192), (14336, 3584))
_ORDERS = ("NN", "NT", "TN", "TT")


def _size(rng: random.Random, least: int, most: int, step: int = 8) -> int:
    """Log-uniform."""
    return step * round(least * (most / least) ** rng.random() / step)


def _random_shapes(name: str, count: int, least: int, most: int) -> list[tuple[int, int, int]]:
    rng = random.Random(name + SEED)
    return [(_size(rng, least, most), _size(rng, least, most), _size(rng, least, most)) for _ in range(count)]


def linear(**options: Any) -> Iterator[Work]:
    rng = random.Random("linear" + SEED)
    for n, k in _WEIGHTS:
        for m in (1, *(_size(rng, *span, 1) for span in ((2, 16), (17, 128), (129, 512), (513, 2048))), 4096):
            yield product((m, n, k), BF16, "NT", **options)


def _with_tf32(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    torch.set_float32_matmul_precision("high")
    try:
        return a @ b
    finally:
        torch.set_float32_matmul_precision("highest")


def wide(**options: Any) -> Iterator[Work]:
    """Types of 32 bits and more."""
    for dtype in (F32, F64, torch.complex64, torch.complex128):
        note = f" {dtype}".replace("torch.", "")
        for shape, orders in zip(_random_shapes(note, 4, 1024, 4096), _ORDERS, strict=True):
            yield product(shape, dtype, orders, note, **options)
    for shape, orders in zip(_random_shapes("tf32", 4, 1024, 8192), _ORDERS, strict=True):
        work = product(shape, F32, orders, " TF32", tf32=True, **options)
        yield replace(work, peers={"cuBLAS": _with_tf32}, tolerance=5e-4)


def thin(**options: Any) -> Iterator[Work]:
    """The shapes that memory bounds."""

    def batches(count: int, n: int, dtype: torch.dtype) -> list[torch.Tensor]:
        return [torch.randn(count, n, n, device=DEVICE, dtype=dtype) for _ in "ab"]

    size = functools.partial(_size, random.Random("thin" + SEED))
    for dtype in (BF16, F32, F64):
        name = str(dtype).removeprefix("torch.")
        for orders in ("NN", "TN"):
            yield product((size(2048, 16384), 1, size(2048, 16384)), dtype, orders, f" {name} vector", **options)
            yield product((size(50_000, 500_000), size(8, 48), size(8, 64)), dtype, orders, f" {name} tall", **options)
            yield product((size(8, 96), size(8, 96), size(50_000, 500_000)), dtype, orders, f" {name} deep", **options)
        for count, n in ((size(20_000, 60_000), size(3, 12, 1)), (size(4000, 20_000), size(16, 40))):
            work = product((n, n, n), dtype, note=f", {count} {name} batched", **options)
            yield replace(work, flops=work.flops * count, inputs=functools.partial(batches, count, n, dtype))


def emulated(**options: Any) -> Iterator[Work]:
    """Wide-range elements are normal ones times powers of two from -30 to 30."""

    def widened(work: Work) -> list[torch.Tensor]:
        return [each.mul_(torch.randint_like(each, -30, 31).exp2()) for each in work.inputs()]

    for shape, orders in zip(_random_shapes("emulated", 4, 3072, 8192), _ORDERS, strict=True):
        work = replace(product(shape, F32, orders, emulate=True, **options), error_ratio=2)
        yield work
        yield replace(work, name=f"{work.name}, wide range", inputs=functools.partial(widened, work))


def biased(**options: Any) -> Iterator[Work]:
    """A bias and an activation, beside kernsmith's own plain product."""

    def inputs(m: int, n: int, k: int) -> list[torch.Tensor]:
        return [matrix(m, k, BF16), matrix(k, n, BF16, "T"), matrix(1, n, BF16)[0]]

    def ours(a: Any, b: Any, bias: Any) -> Any:
        return ops.matmul(a, b, epilogue=lambda acc, bias: ops.silu(acc + bias), operands=[bias], **options)

    def exact(a: Any, b: Any, bias: Any) -> Any:
        return torch.nn.functional.silu(a @ b + bias)

    peers = {"the plain product": lambda a, b, bias: ops.matmul(a, b, **options)}
    for m, n, k in _random_shapes("biased", 6, 2048, 8192):
        yield Work(f"{m}×{n}×{k}", 2 * m * n * k, functools.partial(inputs, m, n, k), ours, peers, exact, 4e-3)


SUITES = {"linear": linear, "wide": wide, "thin": thin, "emulated": emulated, "biased": biased}
