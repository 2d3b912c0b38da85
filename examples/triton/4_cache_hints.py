"""Cache modifiers and eviction policies are strings, and are tuned like any number."""

import torch
import triton
import triton.language as tl
from series import matrix, report

import kernsmith as ks

SPACE = ks.Space(
    LOAD=["", ".ca", ".cg"], STORE=["", ".cs", ".wt"], EVICT=["", "evict_first", "evict_last"], BLOCK=[1024]
).where("LOAD == '' or EVICT == ''")  # PTX takes one or the other


@ks.triton.autotune(space=SPACE, key=["n"], expect=lambda out, x, n: {"out": x}, cache_results=False)
@triton.jit
def copy(out, x, n, LOAD: tl.constexpr, STORE: tl.constexpr, EVICT: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i, i < n, cache_modifier=LOAD, eviction_policy=EVICT)
    tl.store(out + i, values, i < n, cache_modifier=STORE)


x, out = matrix(), matrix()
copy[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](out, x, x.numel())
torch.testing.assert_close(out, x)
report("copying", copy, 2 * x.nbytes, "LOAD", "STORE", "EVICT")
