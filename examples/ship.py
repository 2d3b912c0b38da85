"""Tune a kernel for the sizes that an application meets, then run it at other sizes with no tuning."""

import numpy as np

import kernsmith as ks

SOURCE = """
void row_sums(float *sums, const float *x, int rows, int columns) {
  for (int row = 0; row < rows; ++row) {
    float partial[LANES] = {0};
    for (int column = 0; column < columns; column += LANES)
      for (int lane = 0; lane < LANES; ++lane) partial[lane] += x[row * columns + column + lane];
    sums[row] = 0;
    for (int lane = 0; lane < LANES; ++lane) sums[row] += partial[lane];
  }
}
"""
kernel = ks.Kernel(SOURCE, "row_sums", backend="c", space={"LANES": [1, 4, 16, 64]}, requires="columns % LANES == 0")


def arguments(columns: int) -> list[object]:
    return [np.zeros(256, np.float32), np.random.default_rng(0).random((256, columns), np.float32), 256, columns]


# While developing: each new key is tuned, and lands in a file for git.
tuner = ks.autotuned(kernel, "columns", "row_sums.json", expect=lambda sums, x, *sizes: x.sum(axis=1), quiet=True)
for columns in (3, 64, 4096):
    tuner(*arguments(columns))
tuner.export_header("row_sums_tuned.h")

# In production: the nearest choice that is valid.
fast = ks.autotuned(kernel, "columns", "row_sums.json", on_miss="nearest")
for columns in (2048, 2049):
    print(columns, fast.config_for(*arguments(columns)))
