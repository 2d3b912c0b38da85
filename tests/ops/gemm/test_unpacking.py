"""The `unpack` and `unpack_wgmma` loops, which take quantised weights to the tensor cores through registers."""

import ml_dtypes
import numpy as np
import pytest
from emulator import emulate
from products import BF16, E4M3, assert_product, kernel_for, laid_out, values, wide

import kernsmith as ks
from kernsmith import ops

EMULATED = [pytest.mark.system, pytest.mark.compiler("c++")]
on_each = pytest.mark.parametrize(
    "where", [pytest.param("sm_90", marks=EMULATED), pytest.param("cuda", marks=pytest.mark.gpu)]
)


def tiling(*numbers):
    return dict(zip(("TILE_M", "TILE_N", "TILE_K", "PART_M", "PART_N", "STAGES"), numbers, strict=True))


def on_hopper(m, n, k, part_n, stages, cluster="none"):
    return tiling(m, n, k, m, part_n, stages) | {"LOOP": "unpack_wgmma", "CLUSTER": cluster}


in_each_loop = pytest.mark.parametrize(
    "config", [tiling(64, 32, 128, 64, 16, 2), on_hopper(64, 64, 128, 64, 2)], ids=["unpack", "unpack_wgmma"]
)


def multiply(where, x, w, config=(), shape=None, groups=None):
    out, config = (
        np.zeros((len(x), (shape or w.shape)[-1]), np.float32),
        {"LOOP": "unpack", "SPLIT_K": 1} | dict(config),
    )
    if where != "cuda":
        emulate(kernel_for(where, ops.Gemm(), x, w, out=out, groups=groups, compute_units=2), config)
        return out
    kernel = ops.Gemm(backend="cuda").kernel(x, w, out=out, groups=groups)
    if config["LOOP"] not in kernel.spec().loops:
        pytest.skip(f"this GPU has no {config['LOOP']} loop")
    kernel.using(kernel.spec().checked_config(config, "a test"))(*kernel.args)
    return out


def check_every_weight(where, stored, dtype, scale_dtype, zeros, config):
    """Each row of the identity picks out one row of weights."""
    rng, bits = np.random.default_rng(0), 4 if stored == "int4" else 8
    packed = rng.permuted(np.resize(np.arange(256, dtype=np.uint8), (24, 16 * bits)), axis=1)
    packed = packed if bits == 4 else packed.view(stored)
    if stored == E4M3:
        packed[np.isnan(packed)] = 0
    zeros = rng.choice(zeros, (4, 24)) if isinstance(zeros, np.ndarray) else zeros
    scales = (rng.standard_normal((4, 24)) * np.logspace(-6, 0, 24)).astype(scale_dtype)
    w = ops.Quantized(packed, scales, zeros, (32, 1), bits, 128)
    found = multiply(where, np.eye(128, dtype=dtype), w, config)
    np.testing.assert_array_equal(found, wide(w.dequantize().astype(dtype)))


@on_each
@in_each_loop
@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize(
    ("stored", "has_wide_scales", "zeros"),
    [
        ("int4", False, 8),
        ("int4", False, np.int8([-128, 0, 7, 127])),
        ("int4", False, 1001),
        ("int4", True, np.float32([7.3, 8])),
        (np.uint8, False, np.float32([0, 127, 129, 255, 256])),
        (np.uint8, False, np.int8([-127, 3])),
        (np.int8, False, None),
        (np.int8, True, -3),
        (E4M3, False, None),
    ],
    ids=str,
)
def test_each_weight_has_the_bits_that_dequantize_gives(where, dtype, stored, has_wide_scales, zeros, config):
    check_every_weight(where, stored, dtype, np.float32 if has_wide_scales else dtype, zeros, config)


@pytest.mark.system
@pytest.mark.compiler("c++")
def test_float8_is_unpacked_where_no_instruction_does_that():
    check_every_weight("sm_80", E4M3, BF16, BF16, None, tiling(64, 32, 128, 64, 16, 2))


@on_each
@pytest.mark.parametrize(
    ("name", "sizes", "depth", "config"),
    [
        ("int4", (1, 70, 1152), 128, tiling(8, 64, 512, 8, 32, 4)),
        ("int4", (35, 130, 2080), 32, tiling(32, 128, 256, 32, 32, 5)),  # the table is filled three times
        ("int4", (20, 33, 1280), 256, tiling(16, 16, 1024, 16, 16, 2) | {"SPLIT_K": 2}),
        ("int4", (70, 40, 384), 96, tiling(128, 64, 128, 64, 64, 3)),
        ("int8", (9, 50, 864), None, tiling(16, 32, 256, 8, 16, 3) | {"SPLIT_K": 3}),
        ("float8", (3, 20, 64), 64, tiling(8, 32, 128, 8, 16, 8)),
        ("int4", (1, 70, 2336), 128, on_hopper(8, 64, 1024, 64, 2)),
        ("int4", (35, 300, 1312), 32, on_hopper(24, 128, 512, 64, 2, "k2")),
        ("int4", (70, 200, 384), 96, on_hopper(64, 128, 64, 64, 3, "k4")),  # the last block has nothing to sum
        ("int4", (260, 40, 256), 64, on_hopper(256, 128, 128, 64, 2)),
        ("int8", (9, 300, 864), None, on_hopper(16, 128, 128, 128, 3, "k2") | {"SPLIT_K": 2}),
        ("float8", (3, 20, 64), 64, on_hopper(8, 64, 256, 64, 3)),
    ],
    ids=str,
)
def test_tiles_may_overhang_every_edge(where, name, sizes, depth, config):
    rng, (m, n, k) = np.random.default_rng(0), sizes
    x, w = values(rng, (m, k), BF16), ops.quantize(values(rng, (k, n), BF16), name, (depth, 1))
    assert_product(multiply(where, laid_out(x, "padded rows"), w, config), x, w.dequantize())


@on_each
@in_each_loop
@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_scales_may_be_the_least_and_the_greatest_of_their_type(where, config, dtype):
    """A pair of weights is multiplied by a larger number than the scale, which must not overflow."""
    limits, integers = ml_dtypes.finfo(dtype), np.random.default_rng(0).integers(-1, 2, (128, 16))
    for scale in (limits.smallest_subnormal, limits.max / 1024, limits.max / 32, limits.max):
        w = ops.Quantized.from_integers(integers, np.array(scale, dtype), bits=4, block=(None, None))
        np.testing.assert_array_equal(multiply(where, np.eye(128, dtype=dtype), w, config), wide(w.dequantize()))


@on_each
def test_only_some_columns_may_need_float32(where):
    """The warps of a warpgroup must agree on how they unpack, and may change from one slot to the next."""
    rng = np.random.default_rng(0)
    zeros, scales = np.full((4, 128), 8, np.float32), np.ones((4, 128), BF16)
    zeros[1, 17] = zeros[2, 100] = 7.5
    w = ops.Quantized.from_integers(rng.integers(0, 16, (512, 128)), scales, zeros, bits=4, block=(128, 1))
    x = values(rng, (8, 512), BF16)
    assert_product(multiply(where, x, w, on_hopper(8, 128, 128, 64, 2)), x, w.dequantize())


@on_each
def test_a_last_tile_of_any_height_is_summed_in_each_group(where):
    rng, sizes = np.random.default_rng(0), [1, 16, 17, 0, 33, 48, 49, 70]
    x, w = values(rng, (sum(sizes), 128), BF16), ops.quantize(values(rng, (8, 128, 64), BF16), "int4", (64, 1))
    found = multiply(where, x, w, on_hopper(64, 64, 128, 64, 2), groups=np.cumsum(sizes))
    for own, rows, matrix in zip(
        *(np.split(each, np.cumsum(sizes)[:-1]) for each in (found, x)), w.dequantize(), strict=True
    ):
        assert_product(own, rows, matrix)


@on_each
@in_each_loop
def test_a_weight_past_the_end_of_k_does_not_overflow(where, config):
    w = ops.Quantized.from_integers(np.ones((32, 16), np.int8), np.float16(6e4), 0, bits=4, block=(None, None))
    w = ops.Quantized(w.packed * 9, w.scales, 8, w.block, 4, 32)  # a byte of zeros would be -8 times the scale
    np.testing.assert_array_equal(multiply(where, np.ones((2, 32), np.float16), w, config), np.full((2, 16), 32 * 6e4))


@pytest.mark.parametrize("layout", ["columns", "unaligned"])
@on_each
@in_each_loop
def test_activations_that_it_cannot_read_are_packed_and_weights_may_be_scaled(where, layout, config):
    rng = np.random.default_rng(0)
    x, stored, scales = values(rng, (5, 96), np.float16), values(rng, (40, 96), np.int8).T, np.float32([0.5, 3] * 20)
    assert_product(
        multiply(where, laid_out(x, layout), ops.Scaled(stored, scales), config, shape=stored.shape), x, stored * scales
    )


def empty_weights(k, n, depth=128, *batch):
    scales = np.empty((*batch, -(-k // depth), n), BF16)
    return ops.Quantized(np.empty((*batch, n, k // 2), np.uint8), scales, 8, (depth, 1), 4, k)


def spec_for(architecture, rows, w, dtype=BF16, layout="C", **options):
    x, out = np.empty((rows, w.shape[-2]), dtype), np.empty((rows, w.shape[-1]), dtype, layout)
    return kernel_for(architecture, ops.Gemm(**options), x, w, out=out).spec()


@pytest.mark.parametrize(
    ("architecture", "loop"), [("sm_80", "unpack"), ("sm_86", "unpack"), ("sm_90", "unpack_wgmma")]
)
def test_it_is_the_default_for_few_rows(architecture, loop):
    for rows in (1, 8, 16, 100):
        assert spec_for(architecture, rows, empty_weights(8192, 8192)).default["LOOP"] == loop


def test_a_cluster_shares_out_k_only_if_that_is_long_and_multiprocessors_would_be_idle():
    for k, n, is_shared in ((14336, 4096, True), (256, 4096, False), (14336, 28672, False)):
        assert (spec_for("sm_90", 16, empty_weights(k, n)).default["CLUSTER"] != "none") == is_shared


def test_weights_that_the_copy_engine_cannot_read_go_to_the_other_loop():
    w = empty_weights(1024, 256)
    spec = spec_for("sm_90", 16, ops.Quantized(w.packed[::-1], w.scales, 8, w.block, 4, 1024))
    assert (spec.default["LOOP"], "unpack_wgmma" in spec.loops) == ("unpack", False)


@pytest.mark.parametrize("columns", [4096, 11008, 18944])
def test_every_schedule_that_is_estimated_can_run(columns):
    spec = spec_for("sm_90", 48, empty_weights(8192, columns))
    for loop in ("unpack", "unpack_wgmma"):
        assert all(spec.checked_config(schedule.config, "a test") for _, schedule in spec.ranked(loop))


def test_tuning_tries_it_beside_the_other_loops():
    spec = spec_for("sm_90", 16, empty_weights(8192, 8192))
    assert all(
        spec.checked_config({"LOOP": loop}, "a test") in spec.space for loop in ("unpack", "unpack_wgmma", "mma")
    )


def test_it_is_the_default_for_gated_experts_but_not_for_many_rows():
    stack, ends = ops.Stack(*[empty_weights(2048, 768, 128, 64)] * 2), np.zeros(64, np.int32)
    for rows in (1024, 16384):
        x, out, gemm = np.empty((rows, 2048), BF16), np.empty((rows, 768), BF16), ops.Gemm(epilogue=lambda g, u: g * u)
        assert kernel_for("sm_90", gemm, x, stack, out=out, groups=ends).default["LOOP"] == "unpack_wgmma"
    for rows in (4096, 8192):
        assert spec_for("sm_90", rows, empty_weights(8192, 8192)).default["LOOP"] == "wgmma"


@pytest.mark.parametrize(
    ("architecture", "k", "depth", "options"),
    [
        ("sm_75", 256, 128, {}),
        ("sm_90", 256, 16, {}),
        ("sm_90", 240, 128, {}),
        ("sm_90", 256, 128, {"dtype": np.float32}),
        ("sm_90", 256, 128, {"layout": "F"}),
        ("sm_90", 256, 128, {"transform_b": abs}),
        ("sm_90", 256, 128, {"semiring": "min_plus"}),
    ],
    ids=str,
)
def test_what_it_cannot_take_goes_to_another_loop(architecture, k, depth, options):
    spec = spec_for(architecture, 8, empty_weights(k, 64, depth), **options)
    assert not any(loop.startswith("unpack") for loop in spec.loops)
    with pytest.raises(ks.UsageError, match="no loop 'unpack'"):
        spec.checked_config({"LOOP": "unpack"}, "a test")
