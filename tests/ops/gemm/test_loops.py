"""The forms that the `fma` and `mma` loops take on a GPU, and the passes that pack for them, on the emulator too."""

import re

import numpy as np
import pytest
from emulator import emulate
from products import assert_product, kernel_for, laid_out, values

from kernsmith import ops

EMULATED = [pytest.mark.system, pytest.mark.compiler("c++")]
DEVICES = [pytest.param("sm_90", marks=EMULATED), pytest.param("cuda", marks=pytest.mark.gpu)]
on_each_device = pytest.mark.parametrize("device", DEVICES)
on_each_generation = pytest.mark.parametrize("device", [pytest.param("sm_80", marks=EMULATED), *DEVICES])
in_both_layouts = pytest.mark.parametrize("layouts", [("rows", "columns"), ("columns", "rows")])


def schedule(loop, *tiling, **more):
    names = ("TILE_M", "TILE_N", "TILE_K", "PART_M", "PART_N", "STAGES")
    return {"LOOP": loop, "SPLIT_K": 1, "PACK": "none", **dict(zip(names, tiling, strict=True)), **more}


def launches(config, a, b, out):
    spec = kernel_for("sm_90", ops.Gemm(), a, b, out=out).spec()
    return spec.plan(spec.checked_config(config, "a test"), spec.arguments).plan.launches


def check(device, config, dtype, layouts, depths, rows=72, **options):
    rng, gemm = np.random.default_rng(0), ops.Gemm(**options)
    for k in depths:
        a, b = map(laid_out, (values(rng, (rows, k), dtype), values(rng, (k, 40), dtype)), layouts)
        out = np.zeros((rows, 40), dtype)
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


@on_each_generation
@in_both_layouts
@pytest.mark.parametrize("shared", ["swizzled", "padded"])
def test_complex128_is_right_where_it_lies(device, layouts, shared):
    check(device, schedule("mma", 64, 32, 8, 32, 16, 3, SHARED=shared), "c16", layouts, (3, 8, 45))


@in_both_layouts
def test_a_large_complex128_product_is_not_packed(layouts):
    a, b = (laid_out(np.zeros((1024, 1024), np.complex128), each) for each in layouts)
    default = kernel_for("sm_90", ops.Gemm(), a, b, out=np.empty_like(a)).default
    assert (default["LOOP"], default["PACK"]) == ("mma", "none")


@on_each_generation
@in_both_layouts
@pytest.mark.parametrize(("dtype", "tiling"), [("f2", (128, 32, 32, 32, 32, 2)), ("f8", (64, 64, 16, 32, 32, 3))])
def test_with_a_short_k_a_block_takes_several_tiles(device, layouts, dtype, tiling):
    rows, config = 200_000 if device == "cuda" else 2200, schedule("mma", *tiling)
    check(device, config, dtype, layouts, (8, 56), rows)
    a, b, out = np.empty((200_000, 56), dtype), np.empty((56, 40), dtype), np.empty((200_000, 40), dtype)
    (launch,) = launches(config, a, b, out)
    assert launch.grid[0] <= 4 * 132


@on_each_device
@pytest.mark.parametrize("splits", [16, 37, 150])
def test_many_splits_are_added_up(device, splits):
    check(device, schedule("mma", 64, 64, 32, 32, 32, 3, SPLIT_K=splits), "f2", ("rows", "rows"), (32 * splits - 8,))


def test_only_a_small_operand_goes_through_l1():
    def sides(n, k):
        a, b, out = np.empty((4096, k)), np.empty((k, n)), np.empty((4096, n))
        (launch,) = launches(schedule("mma", 64, 32, 16, 16, 32, 3), a, b, out)
        return re.findall(r"#define (\w)_CACHED 1", launch.unit.sources.main.text)

    assert (sides(24, 56), sides(1024, 1024)) == (["b"], [])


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
