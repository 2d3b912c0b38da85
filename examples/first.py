"""Tune a small OpenCL kernel. It runs on any OpenCL device, the CPU included."""

import numpy as np

import kernsmith as ks

SOURCE = """
__kernel void axpy(__global float *y, __global const float *x, float a, int n) {
  for (int t = 0; t < TILE; ++t) {
    const int i = (get_group_id(0) * TILE + t) * BLOCK + get_local_id(0);
    if (i < n) y[i] += a * x[i];
  }
}
"""

space = ks.Space(BLOCK=[64, 128, 256], TILE=[1, 2, 4]).where("BLOCK * TILE <= 512")
axpy = ks.Kernel(SOURCE, "axpy", backend="opencl", space=space, block="BLOCK", grid="ceil_div(n, BLOCK * TILE)")

n = 1_000_000
y, x = np.random.default_rng(0).standard_normal((2, n), np.float32)
result = ks.tune(axpy, [y, x, 2.0, n], expect={"y": y + 2 * x}, metrics={"GB/s": "12 * n / time / 1e9"})
print(result.best.config)
