"""Tune a C++ template with OpenMP, where one choice is a bug. It is reported as wrong, and cannot win."""

import numpy as np

import kernsmith as ks

SOURCE = """
template <typename T, int TILE>
void transpose(T *out, const T *in, int n) {
  const int covered = SKIP_EDGE ? n / TILE * TILE : n;
  #pragma omp parallel for
  for (int top = 0; top < covered; top += TILE)
    for (int left = 0; left < n; left += TILE)
      for (int y = top; y < top + TILE && y < n; ++y)
        for (int x = left; x < left + TILE && x < n; ++x) out[x * n + y] = in[y * n + x];
}
"""

# TILE is a template argument, SKIP_EDGE a define, and T follows the arrays.
transpose = ks.Kernel(SOURCE, "transpose", backend="c++", space=ks.Space(TILE=[8, 16, 64], SKIP_EDGE=[0, 1]))

matrix = np.random.default_rng(0).standard_normal((1000, 1000))
result = ks.tune(transpose, [np.zeros_like(matrix), matrix, 1000], expect=lambda out, matrix, n: matrix.T)
print(result.best.config)
