"""Stream-K shares out the last wave's tiles, and gives the same bits whichever block ends last."""

import numpy as np
import pytest
from emulator import emulate
from products import BF16, assert_product, kernel_for, values

from kernsmith import UsageError, ops

SCHEDULES = [
    (np.float32, {"LOOP": "fma", "TILE_M": 32, "TILE_N": 64, "TILE_K": 8, "PART_M": 2, "PART_N": 2, "STAGES": 2}),
    (np.complex128, {"LOOP": "mma", "TILE_M": 64, "TILE_N": 64, "PART_M": 32, "PART_N": 32}),
    (np.int8, {"LOOP": "mma", "TILE_M": 64, "TILE_N": 64, "TILE_K": 64, "PART_M": 32, "PART_N": 32}),
    (BF16, {"LOOP": "wgmma", "TILE_M": 128, "TILE_N": 64, "PART_M": 64, "CLUSTER": "none", "SWAP": False}),
    (BF16, {"LOOP": "wgmma", "TILE_M": 64, "TILE_N": 64, "PART_M": 64, "CLUSTER": "m", "SWAP": False}),
]
on_each = pytest.mark.parametrize(("dtype", "config"), SCHEDULES, ids=lambda x: x["LOOP"] if type(x) is dict else "")


def problem(dtype, m, n, k):
    rng, kept = np.random.default_rng(0), {np.int8: np.int32, BF16: np.float32}.get(dtype, dtype)
    return values(rng, (m, k), dtype), values(rng, (k, n), dtype), values(rng, n, kept), np.zeros((m, n), kept)


def streams(kernel, config):
    return "#define STREAMS 1" in kernel.source(config)


@on_each
@pytest.mark.parametrize("compute_units", [5, 32])  # whole waves and a partial one; or less than one
@pytest.mark.system
@pytest.mark.compiler("c++")
def test_the_sums_are_right_and_the_same_in_any_order_of_blocks(dtype, config, compute_units):
    a, b, bias, out = problem(dtype, 200, 136, 584)
    gemm, config = ops.Gemm(epilogue=lambda acc, bias: acc + bias), config | {"SPLIT_K": 0}
    kernel, results = kernel_for("sm_90", gemm, a, b, bias, out=out, compute_units=compute_units), set()
    assert streams(kernel, config)
    for seed in range(3):
        out[...] = 0
        emulate(kernel, config, seed=seed)
        assert_product(out, a, b, plus=bias)
        results.add(out.tobytes())
    assert len(results) == 1


@pytest.mark.system
@pytest.mark.compiler("c++")
def test_boolean_sums_are_joined_or_a_part_too_small_for_that_is_refused():
    rng, out = np.random.default_rng(0), np.zeros((40, 40), bool)
    a, b = rng.random((40, 200)) < 0.05, rng.random((200, 40)) < 0.05
    kernel = kernel_for("sm_90", ops.Gemm(), a, b, out=out, compute_units=8)
    config = {"LOOP": "fma", "TILE_M": 32, "TILE_N": 32, "TILE_K": 8, "PART_M": 4, "PART_N": 4, "SPLIT_K": 0}
    assert streams(kernel, config)
    emulate(kernel, config)
    np.testing.assert_array_equal(out, a @ b)
    with pytest.raises(UsageError, match="SPLIT_K != 0"):
        emulate(kernel, config | {"PART_M": 2})


@on_each
@pytest.mark.gpu
def test_every_call_gives_the_same_bits_on_a_gpu(dtype, config):
    a, b, bias, out = problem(dtype, 1100, 1160, 1544)
    kernel = ops.Gemm(epilogue=lambda acc, bias: acc + bias, backend="cuda").kernel(a, b, bias, out=out)
    if config["LOOP"] not in kernel.spec().loops:
        pytest.skip(f"this GPU has no {config['LOOP']} loop")
    results, config = set(), config | {"SPLIT_K": 0}
    assert streams(kernel, config)
    for _ in range(10):
        kernel.using(**config)(*kernel.args)
        results.add(out.tobytes())
    assert_product(out, a, b, plus=bias)
    assert len(results) == 1


def test_whole_waves_are_left_whole_and_opencl_has_no_stream_k():
    dtype, config = SCHEDULES[2]
    a, b, _, out = problem(dtype, 256, 256, 1024)
    kernels = [kernel_for("sm_90", ops.Gemm(), a, b, out=out, compute_units=count) for count in (2, 3, 4)]
    assert [streams(kernel, config | {"SPLIT_K": 0}) for kernel in kernels] == [False, True, False]
    with pytest.raises(UsageError, match="SPLIT_K != 0"):
        ops.matmul(a, b, backend="opencl", schedule={"SPLIT_K": 0})
