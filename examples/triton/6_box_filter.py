"""Nine shifted reads of one tile. Eight of them should be served by L1, which is where a hint can do harm."""

import torch
import triton
import triton.language as tl
from series import SIZE, matrix, report

import kernsmith as ks


def mean_of_neighbours(image: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.avg_pool2d(image[None], 3, 1, 1)[0]  # with zeros outside


@ks.triton.autotune(
    space=ks.Space(ROWS=[2, 8, 16], COLUMNS=[128, 256], LOAD=["", ".cg"], num_warps=[4, 8]),
    key=["m", "n"],
    expect=lambda out, x, m, n: {"out": mean_of_neighbours(x)},
    cache_results=False,
)
@triton.jit
def box_filter(out, x, m, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr, LOAD: tl.constexpr):
    i = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for down in tl.static_range(-1, 2):
        for right in tl.static_range(-1, 2):
            inside = (i + down >= 0) & (i + down < m) & (j + right >= 0) & (j + right < n)
            total += tl.load(x + (i + down) * n + j + right, inside, 0.0, cache_modifier=LOAD)
    tl.store(out + i * n + j, total * (1 / 9), (i < m) & (j < n))


x, out = matrix(), matrix()
box_filter[lambda meta: (triton.cdiv(SIZE, meta["COLUMNS"]), triton.cdiv(SIZE, meta["ROWS"]))](out, x, SIZE, SIZE)
torch.testing.assert_close(out, mean_of_neighbours(x))
report("a 3×3 box filter", box_filter, 2 * x.nbytes, "LOAD")
