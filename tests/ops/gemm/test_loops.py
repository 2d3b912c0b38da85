"""The forms that the `fma` and `mma` loops take on a GPU, and the passes that pack for them, on the emulator too."""

import numpy as np
import pytest
from emulator import emulate
from products import assert_product, kernel_for, laid_out, values

from kernsmith import ops

on_each_device = pytest.mark.parametrize(
    "device",
    [
        pytest.param("sm_90", marks=[pytest.mark.system, pytest.mark.compiler("c++")]),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
in_both_layouts = pytest.mark.parametrize("layouts", [("rows", "columns"), ("columns", "rows")])


def schedule(loop, *tiling, **more):
    names = ("TILE_M", "TILE_N", "TILE_K", "PART_M", "PART_N", "STAGES")
    return {"LOOP": loop, "SPLIT_K": 1, "PACK": "none", **dict(zip(names, tiling, strict=True)), **more}


def check(device, config, dtype, layouts, depths, **options):
    rng, gemm = np.random.default_rng(0), ops.Gemm(**options)
    for k in depths:
        a, b = map(laid_out, (values(rng, (72, k), dtype), values(rng, (k, 40), dtype)), layouts)
        out = np.zeros((72, 40), dtype)
        if device == "cuda":
            kernel = gemm.kernel(a, b, out=out)
            kernel.using(**config)(*kernel.args)
        else:
            emulate(kernel_for(device, gemm, a, b, out=out, compute_units=2), config)
        assert_product(out, a, b)


@on_each_device
@in_both_layouts
@pytest.mark.parametrize(("dtype", "shared"), [("f4", "padded"), ("c8", "padded"), ("c8", "swizzled")])
def test_fma_fetches_two_tiles_ahead_however_few_there_are(device, layouts, dtype, shared):
    check(device, schedule("fma", 32, 32, 8, 4, 4, 2, SHARED=shared), dtype, layouts, (6, 8, 14, 24, 42))


@on_each_device
@in_both_layouts
@pytest.mark.parametrize("tiling", [(64, 64, 16, 32, 32, 3), (128, 128, 16, 64, 32, 3), (64, 64, 32, 32, 32, 2)])
def test_float64_is_right_with_hoppers_deeper_instruction(device, layouts, tiling):
    check(device, schedule("mma", *tiling), "f8", layouts, (6, 102))


@on_each_device
@in_both_layouts
@pytest.mark.parametrize(("dtype", "options"), [("f4", {"emulate": True}), ("c16", {})])
def test_the_parts_of_numbers_are_packed(device, layouts, dtype, options):
    check(device, schedule("mma", 32, 32, 32, 16, 16, 3, PACK="ab"), dtype, layouts, (37, 72), **options)


@in_both_layouts
def test_packing_reads_an_element_once_for_all_its_parts(layouts):
    a, b = (laid_out(np.zeros((1024, 1024), np.float32), each) for each in layouts)
    spec = kernel_for("sm_90", ops.Gemm(emulate=True), a, b, out=np.empty_like(a)).spec()
    launches = spec.plan(spec.checked_config({"LOOP": "wgmma"}, "a test"), spec.arguments).plan.launches
    for launch in launches[2:4]:  # after those that measure A and B
        assert launch.grid[0] * launch.block[0] * 16 == a.size


@pytest.mark.parametrize(("m", "n", "k"), [(300_000, 24, 56), (80_000, 8, 40)])
def test_a_tall_float64_product_gets_a_tile_that_is_not_mostly_empty(m, n, k):
    default = kernel_for("sm_90", ops.Gemm(), np.empty((m, k)), np.empty((k, n)), out=np.empty((m, n))).default
    assert default["TILE_N"] <= 2 * n
