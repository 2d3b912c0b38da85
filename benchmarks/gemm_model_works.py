"""The products of language models, for `gemm.py`: groups, block scales, quantised weights, gating and the loss."""

import functools
import random
from collections.abc import Iterator
from typing import Any

import torch
from gemm_specialists import with_deep_gemm_grouped, with_deep_gemm_scaled, with_humming
from gemm_works import BF16, DEVICE, F32, Work, matrix
from torch.nn.functional import silu

from kernsmith import ops

_BLOCK = 128
_ALIGNED_ROWS = 16  # the peer's groups start at multiples of this


def _ends(experts: int, rows: int, is_even: bool) -> torch.Tensor:
    rng = random.Random(experts)
    shares = [1 if is_even else rng.expovariate(1) for _ in range(experts)]
    ends = (torch.tensor(shares, dtype=torch.float64).cumsum(0) / sum(shares) * rows / _ALIGNED_ROWS).round()
    return (ends * _ALIGNED_ROWS).to(DEVICE, torch.int32)


def _by_group(x: Any, w: Any, ends: Any) -> Any:
    return torch.cat([part @ own for part, own in zip(x.tensor_split(ends[:-1].tolist()), w, strict=True)])


def grouped(**options: Any) -> Iterator[Work]:
    def inputs(experts: int, rows: int, n: int, k: int, is_even: bool) -> list[torch.Tensor]:
        return [
            matrix(rows, k, BF16),
            matrix(experts * n, k, BF16).view(experts, n, k).mT,
            _ends(experts, rows, is_even),
        ]

    def ours(x: Any, w: Any, ends: Any) -> Any:
        return ops.matmul(x, w, groups=ends, **options)

    for experts, rows, n, k in ((8, 8192, 14336, 4096), (64, 16384, 1536, 2048), (128, 2048, 1536, 2048)):
        for is_even in (True, False):
            name, made = f"{experts} {'even' if is_even else 'uneven'}, {rows}×{n}×{k}", (experts, rows, n, k, is_even)
            peers = {"torch._grouped_mm": torch._grouped_mm}
            work = Work(name, 2 * rows * n * k, functools.partial(inputs, *made), ours, peers, _by_group, 4e-3)
            yield with_deep_gemm_grouped(work)


def scaled(**options: Any) -> Iterator[Work]:
    def inputs(m: int, n: int, k: int) -> list[torch.Tensor]:
        """The scales lie as the peer needs them."""
        scales = (
            matrix(rows, columns, F32, "T").abs_() for rows, columns in ((m, k // _BLOCK), (k // _BLOCK, n // _BLOCK))
        )
        return [matrix(m, k, torch.float8_e4m3fn), matrix(k, n, torch.float8_e4m3fn, "T"), *scales]

    def ours(a: Any, b: Any, sa: Any, sb: Any) -> Any:
        return ops.matmul(ops.Scaled(a, sa, block=(1, _BLOCK)), ops.Scaled(b, sb, block=(_BLOCK, _BLOCK)), **options)

    def exact(a: Any, b: Any, sa: Any, sb: Any) -> Any:
        return (a * sa.repeat_interleave(_BLOCK, 1)) @ (
            b * sb.repeat_interleave(_BLOCK, 0).repeat_interleave(_BLOCK, 1)
        )

    peers = {"torch._scaled_mm": functools.partial(torch._scaled_mm, out_dtype=BF16)}
    for m, n, k in ((64, 7168, 2048), (128, 7168, 16384), (4096, 7168, 2048), (4096, 4096, 7168), (4096, 7168, 16384)):
        work = Work(f"{m}×{n}×{k}", 2 * m * n * k, functools.partial(inputs, m, n, k), ours, peers, exact, 4e-3)
        yield with_deep_gemm_scaled(work)


def _weights(bits: int, *shape: int) -> list[torch.Tensor]:
    """Random weights of a shape that ends with K and N: as bfloat16, packed, and their scales."""
    *batch, k, n = shape
    integers = torch.randint(2**bits, (*batch, n, k), device=DEVICE, dtype=torch.uint8)
    scales = ((torch.rand((*batch, k // _BLOCK, n), device=DEVICE) + 1) / (2**bits * k**0.5)).to(BF16)
    wide = (integers.to(BF16) - 2 ** (bits - 1)) * scales.mT.repeat_interleave(_BLOCK, -1)
    return [wide.mT, integers[..., ::2] | integers[..., 1::2] << 4 if bits == 4 else integers, scales]


def _quantized(bits: int, packed: Any, scales: Any) -> ops.Quantized:
    return ops.Quantized(packed, scales, 2 ** (bits - 1), (_BLOCK, 1), bits, packed.shape[-1] * 8 // bits)


def quantized(**options: Any) -> Iterator[Work]:
    def inputs(bits: int, m: int) -> list[torch.Tensor]:
        return [matrix(m, size, BF16), *_weights(bits, size, size)]

    def ours(bits: int, x: Any, _: Any, packed: Any, scales: Any) -> Any:
        return ops.matmul(x, _quantized(bits, packed, scales), **options)

    def plain(x: Any, w: Any, *_: Any) -> Any:
        return x @ w

    size = 8192
    for bits, m in ((4, 1), (4, 16), (4, 32), (4, 4096), (8, 1), (8, 32)):
        made, call = functools.partial(inputs, bits, m), functools.partial(ours, bits)
        name, nbytes = f"int{bits}, {m} rows", size * size * bits // 8
        yield with_humming(Work(name, 2 * m * size * size, made, call, {"16-bit cuBLAS": plain}, plain, 4e-3, nbytes))


def gated(**options: Any) -> Iterator[Work]:
    """Each beside cuBLAS's plain product of the same size."""

    def swiglu(x: Any, w: Any) -> Any:
        return ops.matmul(x, ops.Stack(*w.chunk(2, 1)), epilogue=lambda g, u: ops.silu(g) * u, **options)

    def exact(x: Any, w: Any) -> Any:
        g, u = (x @ w).chunk(2, 1)
        return silu(g) * u

    def logsumexp(x: Any, w: Any) -> Any:
        return ops.matmul(x, w, epilogue=lambda acc: ops.logsumexp(acc, axis=-1), **options)

    def inputs(n: int) -> list[torch.Tensor]:
        return [matrix(m, k, BF16), matrix(k, n, BF16, "T") * k**-0.5]

    m, k, peers = 8192, 2048, {"cuBLAS": torch.matmul}
    yield Work("SwiGLU", 2 * m * 16384 * k, functools.partial(inputs, 16384), swiglu, peers, exact, 4e-3)
    made = functools.partial(inputs, 128256)
    yield Work("logsumexp", 2 * m * 128256 * k, made, logsumexp, peers, lambda x, w: (x @ w).logsumexp(-1), 1e-5)


def experts(**options: Any) -> Iterator[Work]:
    """Grouped, 4-bit and gated at once. The peer has the weights in bfloat16."""

    def inputs(rows: int) -> list[torch.Tensor]:
        return [matrix(rows, k, BF16), _ends(count, rows, is_even=False), *_weights(4, count, k, 2 * n)]

    def ours(x: Any, ends: Any, _: Any, packed: Any, scales: Any) -> Any:
        members = (_quantized(4, *parts) for parts in zip(packed.chunk(2, -2), scales.chunk(2, -1), strict=True))
        return ops.matmul(x, ops.Stack(*members), groups=ends, epilogue=lambda g, u: ops.silu(g) * u, **options)

    def by(product: Any, x: Any, ends: Any, w: Any, *_: Any) -> Any:
        g, u = product(x, w, ends).chunk(2, 1)
        return silu(g) * u

    count, n, k, eager = 64, 768, 2048, functools.partial(by, torch._grouped_mm)
    for rows in (1024, 16384):
        made, exact = functools.partial(inputs, rows), functools.partial(by, _by_group)
        peers = {"torch.compile": torch.compile(eager, dynamic=False), "eager": eager}
        yield Work(f"{rows} rows", 4 * rows * n * k, made, ours, peers, exact, 4e-3, count * n * k)


SUITES = {"grouped": grouped, "scaled": scaled, "quantized": quantized, "gated": gated, "experts": experts}
