"""Write a strategy as a generator, run it live, and replay others on what it measured."""

from collections.abc import Generator
from typing import Any

import numpy as np

import kernsmith as ks


def one_parameter_at_a_time(search: Any) -> Generator[list[dict[str, Any]], list[float], None]:
    """Try every value of a parameter at once, keep the best, and go on to the next; twice over."""
    best = search.neighbourhood.random()
    for name, choices in [*search.space.parameters.items()] * 2:
        line = [best | {name: value} for value in choices]
        costs = yield line
        best = line[int(np.argmin(costs))]


SOURCE = """
void transpose(float *out, const float *in, int n) {
  for (int top = 0; top < n; top += ROWS)
    for (int left = 0; left < n; left += COLUMNS)
      for (int y = top; y < top + ROWS; ++y)
        for (int x = left; x < left + COLUMNS; ++x) out[x * n + y] = in[y * n + x];
}
"""
sizes = [1, 4, 16, 64, 256]
kernel = ks.Kernel(SOURCE, "transpose", backend="c", space=ks.Space(ROWS=sizes, COLUMNS=sizes))
matrix = np.random.default_rng(0).random((512, 512), np.float32)
result = ks.tune(kernel, [np.zeros_like(matrix), matrix, 512], expect=matrix.T, strategy=one_parameter_at_a_time)
print("ours:", result.best.config)
print("five at random:", ks.replay(result, strategy="random", budget=5).best.config)
