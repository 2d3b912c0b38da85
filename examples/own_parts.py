"""A layout, a transform, an operator, an epilogue and an order of tiles of one's own, in one kernel.

It finds how near each window of a signal is to each of some patterns, in the L1 norm.
"""

from typing import Any

import numpy as np

import kernsmith as ks
from kernsmith.ops import where

rng, windows, length = np.random.default_rng(0), 300, 24
signal = rng.standard_normal(windows + length - 1).astype(np.float32)
patterns = rng.integers(0, 256, (length, 40), np.uint8)


def snake(block: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    row, column = block // columns, block % columns
    return row, where(row % 2 == 0, column, columns - 1 - column)


sliding = ks.ops.Layout((windows, length), lambda i, k, signal: signal[i + k], [signal])
nearness = ks.ops.Gemm(
    transform_b=lambda byte: byte / 64 - 2,
    semiring=ks.ops.Semiring(add=lambda x, y: x + y, multiply=lambda a, b: abs(a - b), zero=0),
    epilogue=lambda distance, scale: np.exp(-distance / scale),
    orders={"snake": snake},
    schedule={"ORDER": "snake"},
)
got = nearness(sliding, patterns, length)

gaps = np.lib.stride_tricks.sliding_window_view(signal, length)[:, :, None] - (patterns / 64 - 2)
np.testing.assert_allclose(got, np.exp(-abs(gaps).sum(axis=1) / length), rtol=1e-5)

kernel = nearness.kernel(sliding, patterns, length)
print(f"{kernel}: {len(kernel.source().splitlines())} lines of source, {len(kernel.space):,} schedules")
