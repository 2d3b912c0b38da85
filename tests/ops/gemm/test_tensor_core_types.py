"""float32 and complex numbers on tensor cores, on a GPU and on the emulator."""

import numpy as np
import pytest
from emulator import emulate
from products import (
    LAYOUTS,
    assert_close,
    assert_product,
    kernel_for,
    laid_out,
    product_error,
    quick,
    random_schedule,
    values,
    wide,
)

from kernsmith import UsageError, ops
from kernsmith.backends.plan import TensorMap

EMULATED = [pytest.mark.system, pytest.mark.compiler("c++")]
on_each_loop = pytest.mark.parametrize(
    ("device", "loop"),
    [
        pytest.param("sm_80", "mma", marks=EMULATED),
        pytest.param("sm_90", "wgmma", marks=EMULATED),
        pytest.param("cuda", "mma", marks=pytest.mark.gpu),
        pytest.param("cuda", "wgmma", marks=pytest.mark.gpu),
    ],
)


def run(device, loop, gemm, a, b, *operands, out, groups=None, rng=None):
    """With the loop's default schedule, or with any if there is an `rng`."""
    if device == "cuda":
        kernel = gemm.kernel(a, b, *operands, out=out, groups=groups)
        if loop == "wgmma" and kernel.spec().device.architecture != "sm_90":
            pytest.skip("this GPU has no wgmma loop")
    else:
        kernel = kernel_for(device, gemm, a, b, *operands, out=out, groups=groups, compute_units=2)
    config = random_schedule(rng, kernel, loop) if rng else {"LOOP": loop}
    print(config)
    if device == "cuda":
        kernel.using(**config)(*kernel.args)
    else:
        emulate(kernel, config)
    return out


def in_tf32(array):
    """Rounded to 10 bits of fraction. No value may be a tie, which the two loops break differently."""
    bits = np.ascontiguousarray(array).view(np.uint32)
    assert not (bits & 0x1FFF == 0x1000).any()
    return ((bits + 0x1000) & 0xFFFFE000).view(array.dtype)


def without_ties(array):
    return (array.view(np.uint32) | 1).view(array.dtype)


@on_each_loop
@pytest.mark.parametrize("layouts", [("rows", "columns"), ("columns", "rows")])
def test_tf32_is_rounded_and_not_truncated(device, loop, layouts):
    rng = np.random.default_rng(0)
    a, b = (without_ties(abs(values(rng, shape, np.float32))) for shape in ((72, 100), (100, 88)))
    out = np.zeros((72, 88), np.float32)
    run(device, loop, ops.Gemm(tf32=True), *map(laid_out, (a, b), layouts), out=out)
    assert_close(out, wide(in_tf32(a)) @ wide(in_tf32(b)), product_error(a, b, tf32=True))


def test_a_large_tf32_product_goes_to_hoppers_loop_in_any_layout():
    a = np.empty((4096, 4096), np.float32)
    for x, y, launches in [(a, a.T, 1), (a, a, 2), (a.T, a, 3)]:
        spec = kernel_for("sm_90", ops.Gemm(tf32=True), x, y, out=np.empty_like(a)).spec()
        assert spec.default["LOOP"] == "wgmma"
        assert len(spec.plan(spec.default, spec.arguments).plan.launches) == launches
    assert list(kernel_for("sm_90", ops.Gemm(), a, a, out=np.empty_like(a)).spec().loops) == ["fma", "dot"]


def test_a_tensor_maps_types_are_the_drivers():
    types = pytest.importorskip("cuda.bindings.driver").CUtensorMapDataType
    maps = [
        TensorMap(0, False, size, (), (), (), 0, rounds) for size, rounds in [(1, 0), (2, 0), (4, 0), (8, 0), (4, 1)]
    ]
    names = [types(each.data_type).name.rpartition("_")[2] for each in maps]
    assert names == ["UINT8", "UINT16", "UINT32", "UINT64", "TFLOAT32"]


@on_each_loop
@pytest.mark.parametrize("seed", range(8))
def test_a_random_complex_or_emulated_product_is_right(device, loop, seed):
    rng = np.random.default_rng([seed, len(loop)])
    kinds = [(np.float32, "emulate"), (np.complex64, "emulate"), (np.complex64, "tf32")]
    dtype, mode = (kinds + [(np.complex128, "tf32")] * (loop == "mma"))[seed % (3 + (loop == "mma"))]
    batch, (m, n, k) = [(), (2,)][rng.integers(2)], rng.integers(2, 100, 3) * [1, 1, 2]
    a, b = (without_ties(values(rng, shape, dtype)) for shape in ((*batch, m, k), (*batch, k, n)))
    bias, out = values(rng, n, dtype), np.zeros((*batch, m, n), dtype)
    gemm = ops.Gemm(transform_b=lambda x: x.conj(), epilogue=lambda acc, bias: acc + bias, **{mode: True})
    *given, out = (laid_out(each, rng.choice(LAYOUTS[:2] * 3 + LAYOUTS)) for each in (a, b, out))
    run(device, loop, gemm, *given, bias, out=out, rng=rng)
    if rounds := (dtype, mode) == (np.complex64, "tf32"):
        a, b = in_tf32(a), in_tf32(b)
    assert_close(out, wide(a) @ wide(b).conj() + bias, product_error(a, b, np.float32 if rounds else dtype, rounds))


@on_each_loop
def test_complex_halves_in_two_arrays_are_multiplied(device, loop):
    rng = np.random.default_rng(0)
    a, b = values(rng, (2, 40, 72), np.float16), values(rng, (2, 72, 56), np.float16)
    out = np.zeros((2, 40, 56), np.float32)
    run(device, loop, ops.Gemm(), ops.Split(*a), ops.Split(*b), out=ops.Split(*out))
    x, y = (wide(real) + 1j * wide(imag) for real, imag in (a, b))
    assert_close(out[0] + 1j * out[1], x @ y, product_error(x, y, np.float16))


@on_each_loop
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_emulation_combines_with_groups_a_stack_and_a_reduction(device, loop, dtype):
    rng = np.random.default_rng(0)
    a, b, ends = values(rng, (90, 50), dtype), values(rng, (2, 3, 50, 70), dtype), np.array([19, 19, 85], np.int32)
    a[30] *= 1e-38  # so that its tiles are summed again
    gemm = ops.Gemm(emulate=True, epilogue=lambda x, y: (x - y, ops.sum(y, axis=-1)))
    out = np.zeros((90, 70), dtype), np.zeros(90, dtype)
    difference, total = run(device, loop, gemm, a, ops.Stack(*b), out=out, groups=ends)
    x, y = (np.vstack([wide(a[:19]) @ each[0], wide(a[19:85]) @ each[2], np.zeros((5, 70))]) for each in b)
    assert_close(difference, x - y, 2e-5)
    assert_close(total, y.sum(-1), 2e-4)


def hard_data(rng, kind):
    a, b = rng.standard_normal((70, 512)), rng.standard_normal((512, 70))
    along_k = 2.0 ** rng.integers(-95, 95, 512)
    a, b = {
        "normal": (a, b),
        "positive": (abs(a), abs(b)),
        "wide": (a * 2.0 ** rng.integers(-40, 40, a.shape), b * 2.0 ** rng.integers(-40, 40, b.shape)),
        "opposed": (a * along_k, b / along_k[:, None]),
        "barely opposed": (a * (steps := 2.0 ** rng.integers(-12, 12, 512)), b / steps[:, None]),
        "subnormal": (a * 2.0**-135, b * 2.0**110),
        "underflowing": (a * 2.0**-70, b * 2.0**-70),
        "greatest": (np.sign(a) * np.finfo(np.float32).max, b * 2.0**-90),
    }[kind]
    return a.astype(np.float32), b.astype(np.float32)


@on_each_loop
@pytest.mark.parametrize(
    "kind",
    ["normal", "positive", "wide", "opposed", "barely opposed", "subnormal", "underflowing", "greatest"],
)
def test_emulation_errs_at_most_twice_as_much_as_float32(device, loop, kind):
    a, b = hard_data(np.random.default_rng(0), kind)
    emulated = run(device, loop, ops.Gemm(emulate=True), a, b, out=np.zeros((70, 70), np.float32))
    plain = np.zeros_like(emulated)
    for column, row in zip(wide(a).T, wide(b), strict=True):
        plain[...] = plain + column[:, None] * row
    exact, magnitude = wide(a) @ wide(b), abs(wide(a)) @ abs(wide(b))
    ours, float32s = (np.linalg.norm((each - exact) / magnitude) for each in (emulated, plain))
    assert ours <= 2 * float32s


@on_each_loop
def test_emulation_keeps_infinities_and_nans_where_float32_has_them(device, loop):
    a, b = hard_data(np.random.default_rng(0), "normal")
    a[0, 0], a[1, 1], b[2, 2], b[0, 3], b[0, 4], b[0, 5] = np.inf, np.nan, -np.inf, 0, 1, 1e-44
    out = run(device, loop, ops.Gemm(emulate=True), a, b, out=np.zeros((70, 70), np.float32))
    with np.errstate(invalid="ignore"):
        assert_product(out, a, b)
    np.testing.assert_array_equal(out[0, 3:6], [np.nan, np.inf, np.inf])
    a, b = np.full((2, 70, 70), 1e20, np.float32)
    assert (run(device, loop, ops.Gemm(emulate=True), a, b, out=out) == np.inf).all()


@on_each_loop
def test_only_a_tile_in_which_lost_digits_would_show_is_summed_again(device, loop):
    a, b = hard_data(np.random.default_rng(0), "normal")
    a[:, 0], b[1:, 69], gemm = 0, 0, ops.Gemm(emulate=True)  # the last column's sums are zeros, which are sound
    usual = run(device, loop, gemm, a, b, out=np.zeros((70, 70), np.float32))
    a[69, 0] = 1e-30
    mixed = run(device, loop, gemm, a, b, out=np.zeros_like(usual))
    assert mixed[69, 69] == a[69, 0] * b[0, 69]
    assert (mixed[64:, 64:] != usual[64:, 64:]).mean() > 0.5
    mixed[64:, 64:] = usual[64:, 64:]
    assert np.array_equal(mixed, usual)


@on_each_loop
def test_lines_of_any_magnitude_stay_on_tensor_cores(device, loop):
    """Scaling by powers of two is exact, so the bits are the same only if no tile is summed again."""
    rng, gemm = np.random.default_rng(0), ops.Gemm(emulate=True)
    a, b = hard_data(rng, "normal")
    of_rows, of_columns = (np.float32(2) ** rng.integers(-40, 40, shape).astype(np.float32) for shape in ((70, 1), 70))
    usual = run(device, loop, gemm, a, b, out=np.zeros((70, 70), np.float32))
    scaled = run(device, loop, gemm, a * of_rows, b * of_columns, out=np.zeros_like(usual))
    np.testing.assert_array_equal(scaled, usual * of_rows * of_columns)


@pytest.mark.parametrize(
    ("dtype", "options", "loop"),
    [(np.float32, {"emulate": True}, "wgmma"), (np.complex64, {"tf32": True}, "wgmma"), (np.complex128, {}, "mma")],
)
def test_only_a_large_product_is_worth_expanding(dtype, options, loop):
    def default(m, n, k):
        a, b, out = (np.empty(shape, dtype) for shape in ((m, k), (k, n), (m, n)))
        return kernel_for("sm_90", ops.Gemm(**options), a, b, out=out).default["LOOP"]

    assert (default(3072, 3072, 3072), default(4096, 1, 4096)) == (loop, "dot")


def test_an_emulated_reduction_keeps_no_sums_that_would_fill_the_device():
    def default(rows):
        a, gemm = np.empty((rows, 512), np.float32), ops.Gemm(emulate=True, epilogue=lambda x: ops.max(x, axis=-1))
        return kernel_for("sm_90", gemm, a, a.T, out=np.empty(rows, np.float32)).default["LOOP"]

    assert (default(2**13), default(2**17)) == ("wgmma", "fma")


def test_emulate_is_plain_float32_with_no_tensor_cores_and_excludes_tf32():
    a, b = values(np.random.default_rng(0), (2, 9, 9), np.float32)
    assert_product(ops.matmul(a, b, emulate=True, **quick("opencl")), a, b)
    with pytest.raises(UsageError, match="pass one of them"):
        ops.matmul(a, b, emulate=True, tf32=True)
