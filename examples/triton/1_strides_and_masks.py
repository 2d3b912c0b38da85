"""A tile of pointers is a column of row offsets plus a row of column offsets. A mask keeps it inside the matrix."""

import torch
import triton
import triton.language as tl
from series import SIZE, matrix, report

import kernsmith as ks


@ks.triton.autotune(
    space=ks.Space(ROWS=[4, 16], COLUMNS=[64, 256, 1024], num_warps=[4, 8]),
    key=["m", "n"],
    expect=lambda out, x, y, *sizes: {"out": x + y},
    cache_results=False,
)
@triton.jit
def add(out, x, y, m, n, out_pitch, x_pitch, y_pitch, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    i = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (i < m) & (j < n)
    total = tl.load(x + i * x_pitch + j, inside) + tl.load(y + i * y_pitch + j, inside)
    tl.store(out + i * out_pitch + j, total, inside)


m, n = SIZE - 3, SIZE - 16
x, y, out = matrix()[:m, :n], matrix()[3:, 16:], matrix(m, n)  # windows, whose rows are longer than they are
add[lambda meta: (triton.cdiv(n, meta["COLUMNS"]), triton.cdiv(m, meta["ROWS"]))](
    out, x, y, m, n, out.stride(0), x.stride(0), y.stride(0)
)
torch.testing.assert_close(out, x + y)
report("adding two windows", add, 3 * out.nbytes)
