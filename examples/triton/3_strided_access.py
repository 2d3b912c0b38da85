"""Memory comes in sectors of 32 bytes. Reading every n-th float wastes the rest of each, and no tuning wins it back."""

import torch
import triton
import triton.language as tl
from series import SIZE, matrix, report

import kernsmith as ks


@ks.triton.autotune(
    space=ks.Space(BLOCK=[512, 2048], num_warps=[4, 8]),
    key=["stride"],
    expect=lambda out, x, n, stride: {"out": x},
    cache_results=False,
)
@triton.jit
def gather(out, x, n, stride, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i * stride, i < n), i < n)


n = SIZE * SIZE // 2
for stride in (1, 2, 4):
    x, out = matrix(n, stride)[:, 0], matrix(1, n)[0]
    gather[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](out, x, n, stride)
    torch.testing.assert_close(out, x)
    report(f"gathering at a stride of {stride}", gather, 2 * out.nbytes)
