"""Groups, scales, quantised weights, stacks and outputs, drawn from a seed together with the older parts.

Values are small integers and scales are powers of two, so every sum is exact on any loop.
"""

import numpy as np
import pytest
import scipy.special
from emulator import emulate
from products import BF16, E4M3, LAYOUTS, is_quick_on_a_cpu, kernel_for, laid_out, random_schedule, wide

from kernsmith import ops
from kernsmith.ops.gemm.endings import arrays_of
from kernsmith.ops.gemm.loops import LOOPS

#: What an epilogue may do with its value, and the same in NumPy.
ENDINGS = {
    "whole": (lambda x: x, lambda x: [x]),
    "relu": (ops.relu, lambda x: [np.maximum(x, 0)]),
    "row sums": (lambda x: ops.sum(x, axis=-1), lambda x: [x.sum(-1)]),
    "column means": (lambda x: ops.sum(x, axis=-2, keepdims=True) / 4, lambda x: [x.sum(-2, keepdims=True) / 4]),
    "row maxima": (lambda x: ops.max(x, axis=-1), lambda x: [x.max(-1)]),
    "column maxima": (lambda x: ops.max(-x, axis=-2), lambda x: [(-x).max(-2)]),
    "row logsumexp": (lambda x: ops.logsumexp(x / 8, axis=-1), lambda x: [scipy.special.logsumexp(x / 8, -1)]),
    "column logsumexp": (lambda x: ops.logsumexp(x, axis=-2), lambda x: [scipy.special.logsumexp(x, -2)]),
}


def pick(rng, options):
    return options[rng.integers(len(options))]


def blockwise(rng, shape, block, choices):
    """A number for each block, and the same for each element."""
    counts = [1 if size is None else -(-length // size) for length, size in zip(shape[-2:], block, strict=True)]
    few = each = rng.choice(choices, (*shape[:-2], *counts))
    for axis, size in zip((-2, -1), block, strict=True):
        each = each.repeat(size or shape[axis], axis).take(range(shape[axis]), axis)
    return few, each


def operand(rng, kind, shape, dtype, blocks, layouts, chance_of_zeros=0.5):
    """An operand of this kind, and its values."""
    integers, block = rng.integers(-3, 4, shape), pick(rng, blocks)
    if kind == "plain":
        return laid_out(integers.astype(dtype), pick(rng, layouts)), integers
    scales, each_scale = blockwise(rng, shape, block, np.float32([0.5, 1, 2]))
    if kind == "scaled":
        return ops.Scaled(laid_out(integers.astype(dtype), pick(rng, layouts)), scales, block), integers * each_scale
    zeros, each_zero = blockwise(rng, shape, block, [3, 4, 9]) if rng.random() < chance_of_zeros else (None, 0)
    stored = ops.Quantized.from_integers(integers + each_zero, scales.astype(dtype), zeros, bits=int(kind), block=block)
    return stored, integers * each_scale


def grouped(x, y, ends, along):
    starts = [0, *ends[:-1]]
    if along == "depth":
        return np.stack([x[:, start:end] @ y[start:end] for start, end in zip(starts, ends, strict=True)])
    sums = np.zeros((len(x), y.shape[-1]))
    for group, (start, end) in enumerate(zip(starts, ends, strict=True)):
        sums[start:end] = x[start:end] @ y[group]
    return sums


def draw(rng, loop):
    """A product's options, its arguments and groups, and the arrays that it must give."""
    is_small, along = loop in ("fma", "dot"), pick(rng, [None, None, "rows", "rows", "depth"])
    kind = pick(rng, ["plain", "plain", "scaled", "scaled", "4", "8"])
    step, most = pick(rng, [1, 16, 16]), 40 if is_small else 200
    m, n, k = (int(step * rng.integers(1 + (step == 1), most // step + 1)) for _ in range(3))
    if unpacks := loop.startswith("unpack"):
        kind, along, k = pick(rng, ["4", "4", "8"]), along and "rows", 32 * int(rng.integers(1, 40))
    if kind == "scaled":
        along = along if is_small or along != "depth" else None
        depth = pick(rng, [None, 3, 8] if is_small else [None, 128, 128] + [32] * (loop == "mma"))
        k *= 1 if is_small else 2
        dtype, of_a, of_b = pick(rng, [E4M3, np.int8]), [(1, depth), (8, depth)], [(depth, n) for n in (1, 16, 24, 128)]
    else:
        dtype, of_a = pick(rng, [np.float16, BF16] + [np.float32] * is_small), [None]
        of_b = [(None, 1), (16, 1), (6, 1), (32, 4)] if not unpacks else [(None, 1), (128, 1), (64, 1), (32, 4)]
    count, members = int(rng.integers(1, 5)), pick(rng, [1, 1, 2, 2, 3])
    batch = () if along else pick(rng, [(), (), (2,)])
    layouts = LAYOUTS[:4] * 3 + LAYOUTS
    a, x = operand(rng, kind if kind == "scaled" else "plain", (*batch, m, k), dtype, of_a, layouts)
    b_shape = (count, k, n) if along == "rows" else (*pick(rng, [batch, ()]), k, n)
    b_layouts = pick(rng, [layouts, [pick(rng, layouts)]])
    chance = pick(rng, [0, 1]) if unpacks and kind == "8" else 0.5  # so that all bytes are signed, or none
    b, ys = zip(*(operand(rng, kind, b_shape, dtype, of_b, b_layouts, chance) for _ in range(members)), strict=True)

    options, ends = {}, None
    if kind == "plain" and rng.random() < 0.3:
        options["transform_b"], ys = (lambda v: v + 1), [y + 1 for y in ys]
    if along:
        length = m if along == "rows" else k
        ends = np.sort(rng.choice([*rng.integers(0, length + 1, 3), length], count)).astype(pick(rng, ["i4", "i8"]))
    sums = [grouped(wide(x), wide(y), ends, along) if along else wide(x) @ wide(y) for y in ys]
    has_own_bias = along == "rows" and rng.random() < 0.5
    bias = added = rng.integers(-3, 4, (count, 1, n) if has_own_bias else pick(rng, [n, (m, n)])).astype(np.float32)
    if has_own_bias:
        added = bias[np.minimum(np.searchsorted(ends, np.arange(m), "right"), count - 1), 0]

    def mixed(*values):
        *sums, bias = values
        return sum((weight * total for weight, total in zip((1, -2, 3), sums, strict=False)), bias)

    names = pick(rng, [["whole"], list(rng.choice(list(ENDINGS), rng.integers(1, 4), replace=False))])
    options["epilogue"] = lambda *values: tuple(ENDINGS[name][0](mixed(*values)) for name in names)
    expected = [array for name in names for array in ENDINGS[name][1](mixed(*sums, added))]
    print(kind, dtype, along, ends, members, names)
    return options, (a, ops.Stack(*b), bias), ends, expected


def cases():
    def seeds(where, loop, count, *marks):
        return [pytest.param(where, loop, seed, marks=marks) for seed in range(count)]

    emulated = pytest.mark.system, pytest.mark.compiler("c++")
    return [
        *seeds("opencl", "fma", 2),
        *seeds("opencl", "fma", 14, pytest.mark.system)[2:],
        *seeds("sm_90", "dot", 10, *emulated),
        *seeds("sm_89", "mma", 10, *emulated),
        *seeds("sm_90", "unpack", 12, *emulated),
        *seeds("sm_90", "unpack_wgmma", 14, *emulated),
        *seeds("sm_90", "wgmma", 14, *emulated),
        *(case for loop in LOOPS for case in seeds("cuda", loop, 40, pytest.mark.gpu)),
    ]


@pytest.mark.parametrize(("where", "loop", "seed"), cases())
def test_a_random_combination_is_right(where, loop, seed):
    rng = np.random.default_rng([seed, len(loop), loop == "fma"])
    options, args, ends, expected = draw(rng, loop)
    is_narrow = len(expected) == 1 and expected[0].ndim > 1 and rng.random() < 0.5
    outs = [np.zeros(each.shape, BF16 if is_narrow else np.float32) for each in expected]
    layouts = LAYOUTS[:1] * 8 + tuple(each for each in LAYOUTS if "unpack" not in loop or "columns" not in each)
    outs = tuple(laid_out(out, pick(rng, layouts)) if out.ndim > 1 else out for out in outs)
    gemm = ops.Gemm(backend=where if where in ("cuda", "opencl") else None, **options)
    for found, wanted in zip(arrays_of(gemm.reference(*args, groups=ends)), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-12, strict=True)

    if where.startswith("sm_"):
        kernel = kernel_for(where, gemm, *args, out=outs, groups=ends, compute_units=2)
    else:
        kernel = gemm.kernel(*args, out=outs, groups=ends)
    if loop not in kernel.spec().loops:
        pytest.skip(f"this GPU has no {loop} loop for these types")
    on_cpu = kernel.spec().device.kind == "cpu"
    config = random_schedule(rng, kernel, loop, lambda config: not on_cpu or is_quick_on_a_cpu(config))
    print(kernel, config)
    if where.startswith("sm_"):
        emulate(kernel, config, seed=seed)
    else:
        kernel.using(config)(*kernel.args)
    for out, wanted in zip(outs, expected, strict=True):
        np.testing.assert_allclose(wide(out), wanted, rtol=2**-8 if is_narrow else 2e-6, atol=1e-6)


@pytest.mark.system
@pytest.mark.compiler("c++")
@pytest.mark.parametrize(
    ("where", "ends", "config"),
    [
        ("sm_89", None, {}),
        ("sm_89", None, {"SPLIT_K": 2}),
        ("sm_90", None, {"SWAP": True, "SPLIT_K": 3}),
        ("sm_90", [0, 70, 140], {}),
        ("sm_90", [0, 70, 140], {"CLUSTER": "m"}),
        ("sm_90", [0, 70, 140], {"CLUSTER": "n"}),
    ],
    ids=str,
)
def test_block_scaled_float8_gives_a_quantised_result(where, ends, config):
    rng = np.random.default_rng(0)
    a, x = operand(rng, "scaled", (150, 400), E4M3, [(3, 128)], ["rows"])
    b, y = operand(rng, "scaled", (3, 400, 72) if ends else (400, 72), E4M3, [(128, 24)], ["columns"])
    exact = grouped(x, y, ends, "rows") if ends else x @ y
    out = ops.Scaled(np.zeros((150, 72), np.int8), np.zeros((150, 5), np.float32), (1, 16))
    gemm = ops.Gemm(epilogue=lambda acc: ops.quantize(acc, "int8", (1, 16)))
    emulate(kernel_for(where, gemm, a, b, out=out, groups=ends and np.int32(ends), compute_units=4), config)
    greatest = np.maximum.reduceat(abs(exact), range(0, 72, 16), 1)
    np.testing.assert_allclose(out.scales, greatest / 127, rtol=1e-6, atol=1e-30)
    steps = out.scales.repeat(16, 1)[:, :72]
    assert (abs(out.values * steps - exact) <= 0.501 * steps).all()
