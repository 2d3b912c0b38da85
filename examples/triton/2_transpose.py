"""A square tile is read along rows and written along rows. Triton turns it in shared memory."""

import torch
import triton
import triton.language as tl
from series import SIZE, matrix, report

import kernsmith as ks


@ks.triton.autotune(
    space=ks.Space(ROWS=[32, 64, 128], COLUMNS=[32, 64, 128], num_warps=[4, 8]),
    key=["m", "n"],
    expect=lambda out, x, m, n: {"out": x.T},
    cache_results=False,
)
@triton.jit
def transpose(out, x, m, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    i = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (i < m) & (j < n)
    tl.store(out + j * m + i, tl.load(x + i * n + j, inside), inside)


x, out = matrix(), matrix()
transpose[lambda meta: (triton.cdiv(SIZE, meta["COLUMNS"]), triton.cdiv(SIZE, meta["ROWS"]))](out, x, SIZE, SIZE)
torch.testing.assert_close(out, x.T)
report("transposing", transpose, 2 * x.nbytes)
