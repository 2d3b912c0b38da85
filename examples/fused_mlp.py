"""An MLP layer with int8 weights, in two kernels: dequantising, bias, activation and residual are all fused."""

import numpy as np

import kernsmith as ks

rng = np.random.default_rng(0)
tokens, width, hidden = 64, 128, 512
x = rng.standard_normal((tokens, width)).astype(np.float16)
up = rng.integers(-127, 128, (width, hidden), np.int8)
scales = rng.uniform(0.001, 0.002, hidden).astype(np.float32)
bias = rng.standard_normal(hidden).astype(np.float16)
down = (rng.standard_normal((hidden, width)) / hidden**0.5).astype(np.float16)

expand = ks.ops.Gemm(transform_b=lambda w, scale: w * scale, epilogue=lambda acc, bias: ks.ops.silu(acc + bias))
y = ks.ops.matmul(expand(x, (up, scales), bias), down, epilogue=lambda acc, residual: acc + residual, operands=[x])

inner = x.astype(np.float64) @ (up * scales) + bias
np.testing.assert_allclose(y, x + inner / (1 + np.exp(-inner)) @ down, atol=0.01)
print(f"{y.dtype} {y.shape}, as NumPy has it")
