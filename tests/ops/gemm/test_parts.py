"""Each layout, transform, operator and epilogue. Expected values are written out in NumPy."""

import math

import numpy as np
import pytest
from products import BF16, E4M3, E5M2, assert_close, product_error, quick, sum_error, values, wide

from kernsmith import ops

M, N, K = 13, 20, 9
EPS = 2.0**-23


@pytest.fixture(params=["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def options(request):
    return quick(request.param)


@pytest.fixture
def check(options):
    """Holds both the kernel and `Gemm.reference` to the expected values. `error` is as for `assert_close`."""

    def run(expected, a, b, *operands, alpha=1, beta=0, c=None, error=0, **parts):
        gemm, scaling = ops.Gemm(**options, **parts), {"alpha": alpha, "beta": beta, "c": c}
        got, reference = gemm(a, b, *operands, **scaling), gemm.reference(a, b, *operands, **scaling)
        for own, by_numpy, wanted in zip(
            *(x if isinstance(x, tuple) else [x] for x in (got, reference, expected)), strict=True
        ):
            assert_close(own, wanted, error)
            np.testing.assert_allclose(by_numpy, wanted, rtol=1e-9, atol=1e-9)
        return got

    return run


def data(*shapes, dtype=np.float32):
    rng = np.random.default_rng(len(shapes))
    return [values(rng, shape, dtype) for shape in shapes]


def test_alpha_beta_and_a_transform_of_c(check):
    a, b, c = data((M, K), (K, N), (M, N))
    error = 2 * product_error(a, b) + 2 * EPS * abs(c)
    check(1.5 * wide(a) @ b - 2 * abs(wide(c)), a, b, alpha=1.5, beta=-2, c=c, transform_c=abs, error=error)


def test_int8_weights_are_dequantised_by_column_and_inputs_scaled_by_row(check):
    (x, rows), (w,) = data((M, K), (M, 1), dtype=np.float16), data((K, N), dtype=np.int8)
    rows = np.where(rows > 0, 2, 0.5).astype(np.float16)
    columns = np.resize(np.float32([0.25, 0.5, 2]), N)
    transforms = {"transform_a": lambda x, s: x * s, "transform_b": lambda w, s: (w - 3) * s}
    a, b = wide(x) * rows, (wide(w) - 3) * columns
    got = check(a @ b, (x, rows), (w, columns), error=product_error(a, b, np.float16), **transforms)
    assert got.dtype == np.float16


@pytest.mark.system
def test_int8_sums_in_int32_and_is_requantised(check):
    a, b = (x * np.int8(14) for x in data((M, K), (K, N), dtype=np.int8))
    assert check(wide(a) @ b, a, b).dtype == np.int32
    got = check(
        np.clip(wide(a) @ b // 256, -128, 127), a, b, epilogue=lambda x: ops.clamp(x // 256, -128, 127).astype("int8")
    )
    assert got.dtype == np.int8


def test_a_diagonal_scales_rows_or_columns_and_nothing_off_it_takes_part(check):
    left, b, right = data((2, M), (M, N), (N,))
    b[0, 0] = np.inf
    scaled = (wide(left)[:, :, None] + 1) * b
    check(scaled, ops.Diagonal(left), b, transform_a=lambda x: x + 1, error=EPS * abs(scaled))
    check(wide(b.T.copy().T) + right, b.T.copy().T, ops.Diagonal(right), semiring="min_plus")


def test_two_diagonals_and_a_diagonal_operand(check):
    x, y, z = data((M,), (M,), (M,))
    diagonals = map(ops.Diagonal, (x, y, z))
    check(
        np.diag(wide(x) * y + z), *diagonals, epilogue=lambda acc, shift: acc + shift, error=np.diag(EPS * abs(x * y))
    )


@pytest.mark.system
def test_complex_numbers_interleaved_split_and_mixed_with_real(check):
    a, b = data((M, K), (K, N), dtype=np.complex64)
    product = (1 + 2j) * wide(a).conj() @ b
    assert check(product, a, b, alpha=1 + 2j, transform_a=np.conj, error=4 * product_error(a, b)).dtype == np.complex64
    product, error = wide(a) @ b.real, product_error(a, b.real)
    assert isinstance(
        check((product.real, product.imag), ops.Split(a.real.copy(), a.imag), b.real, error=error), ops.Split
    )
    expected, distance = abs(np.exp(product / (3j + product))), abs(3j + product)
    error = expected * (3 * error / distance**2 + 16 * EPS * (1 + abs(product) / distance))  # by the chain rule
    assert check(expected, a, b.real, error=error, epilogue=lambda z: abs(np.exp(z / (3j + z)))).dtype == np.float32


def test_dual_numbers_carry_a_derivative_through_the_product_and_the_epilogue(check):
    a, da, b, db = data((M, K), (M, K), (K, N), (K, N), dtype=np.float64)
    value, slope = np.tanh(a @ b), da @ b + a @ db
    expected = (np.maximum(value, 0) ** 2, 2 * np.maximum(value, 0) * (1 - value**2) * slope)
    error = 4 * product_error(a, b) * (1 + abs(slope)) + 2 * (product_error(da, b) + product_error(a, db))
    got = check(expected, ops.Dual(a, da), ops.Dual(b, db), epilogue=lambda x: ops.relu(ops.tanh(x)) ** 2, error=error)
    assert isinstance(got, ops.Dual)


def test_a_layout_of_ones_own(check):
    (edges, packed) = data((M + K - 1,), (K * (K + 1) // 2,))
    toeplitz = ops.Layout((M, K), lambda i, j, edges: edges[i - j + K - 1], [edges])
    lower = ops.Layout((K, K), lambda i, j, data: ops.where(j <= i, data[i * (i + 1) // 2 + j], 0), [packed[::-1]])
    dense = np.zeros((K, K))
    dense[np.tril_indices(K)] = packed[::-1]
    a = edges[np.subtract.outer(range(M), range(K)) + K - 1]
    check(a @ dense, toeplitz, lower, error=product_error(a, dense))


def test_the_reference_reads_a_layout_over_complex_numbers():
    a, edges = data((M, K), (K + N - 1,), dtype=np.complex128)
    hankel = ops.Layout((K, N), lambda i, j, edges: edges[i + j].conj(), [edges])
    b = edges[np.add.outer(range(K), range(N))].conj()
    assert_close(ops.Gemm(epilogue=lambda x: x.real).reference(a, hankel), (a @ b).real, product_error(a, b))


def test_the_reference_reads_a_layout_of_a_complex_constant():
    (a,), b = data((M, K), dtype=np.complex128), np.full((K, N), 1 + 2j)
    found = ops.Gemm(epilogue=lambda x: x.real).reference(a, ops.Layout((K, N), lambda i, j: 1 + 2j))
    assert_close(found, (a @ b).real, product_error(a, b))


def test_a_semiring_of_ones_own_need_not_commute_or_absorb_zero(check):
    a, b = data((M, K), (K, N))
    semiring = ops.Semiring(lambda x, y: x + y, lambda a, b: abs(a - 2 * b) + 1, 0)
    expected = (abs(wide(a)[:, :, None] - 2 * b) + 1).sum(axis=1)
    check(expected.T, a, b, semiring=semiring, subscripts="ik,kj->ji", error=sum_error(expected.T, K, np.float32))


@pytest.mark.system
def test_or_and_is_the_product_of_booleans(check):
    a, b = (x > 1 for x in data((M, K), (K, N)))
    assert check(a @ b, a, b).dtype == np.bool_
    check(a @ b, a * np.float32(0.5), b, semiring="or_and")


def test_in_min_plus_the_largest_integer_is_infinity(check):
    (a, b), far = data((M, K), (K, N), dtype=np.int32), np.iinfo(np.int32).max
    a[0], b[1:, 2] = far, far
    expected = (np.where(a == far, np.inf, a)[:, :, None] + np.where(b == far, np.inf, b)).min(axis=1)
    check(np.minimum(expected, far), a, b, semiring="min_plus")


@pytest.mark.system
def test_nan_passes_through_a_minimum_and_a_relu(check):
    a, b = data((M, K), (K, N))
    a[1, 2] = np.nan
    check(np.maximum((wide(a)[:, :, None] + b).min(axis=1), 0), a, b, semiring="min_plus", epilogue=ops.relu)


@pytest.mark.system
def test_activations_and_operands_of_every_shape(check):
    a, b, row, column, matrix, one = data((2, M, K), (K, N), (N,), (M, 1), (2, 1, N), ())
    x = wide(a) @ b * 0.25 + row
    gelu = x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))
    cubic = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    expected = np.where((column > 0) & ~(matrix > 1), gelu, cubic + np.clip(x / (1 + np.exp(-x)), -0.1, one))

    def epilogue(acc, scale, row, column, matrix, one):
        x = acc * scale + row
        return np.where(
            (column > 0) & ~(matrix > 1), ops.gelu(x), ops.gelu(x, "tanh") + np.clip(ops.silu(x), -0.1, one)
        )

    error = product_error(a, b) + 16 * EPS * abs(x)  # the slope is below 1, and each function errs by a few eps × |x|
    check(expected, a, b, 0.25, row, column, matrix, one, epilogue=epilogue, error=error)


@pytest.mark.parametrize("dtype", [np.float16, BF16, E4M3, E5M2])
def test_narrow_floats_are_read_and_rounded_as_numpy_does(dtype, check):
    size = np.dtype(dtype).itemsize
    with np.errstate(all="ignore"):
        every = np.arange(256**size, dtype=f"u{size}").view(dtype)
        between = np.unique(np.concatenate([every.astype(np.float32), [1e9, -1e9, 465, 1e-30]]).astype(np.float32))
        between = np.concatenate([between, between[:-1] / 2 + between[1:] / 2, between * np.float32(1.01)])
        between = between[~(abs(between) < 1e-37)]  # a device may flush float32's subnormals
        one = np.ones((1, 1), np.float32)
        check(wide(every)[:, None], every[:, None], one, epilogue=lambda x: x.astype(np.float32))
        check(wide(between.astype(dtype))[:, None], between[:, None], one, epilogue=lambda x: x.astype(dtype))


def test_what_lies_off_a_diagonal_stays_neutral_where_both_indices_reach_the_result(check):
    x, y = np.float32([np.inf, -2, 1]), np.float32([2, 3, 4])
    check(np.where(np.eye(3), x * y, -np.inf), ops.Diagonal(x), ops.Diagonal(y), semiring="max_times")


@pytest.mark.system
def test_max_min_on_booleans(check):
    a, b = (x > 1 for x in data((M, K), (K, N)))
    check(a @ b, a, b, semiring="max_min")


@pytest.mark.system
def test_a_number_keeps_its_type_whatever_came_before(check, options):
    a = np.full((2, 2), 1024, np.int32)
    gemm = ops.Gemm(epilogue=lambda x, scale, skip: ops.where(~skip, x * scale, 0), **options)
    assert [gemm(a, a, scale, False).dtype for scale in (2, 2**40, 2, np.int64(2))] == ["i4", "i8", "i4", "i8"]
    assert not gemm(a, a, 2, True).any()
    check(0.5 * (wide(a) @ (a + 9)) + 2**24 + 1, a, a + 9, alpha=0.5, beta=1.0, c=np.full_like(a, 2**24 + 1))


def test_complex_functions_keep_their_range_and_a_cast_sets_their_type(check):
    z, one = np.complex64([[3e20 + 4e20j], [3e-24 - 4e-24j]]), np.ones((1, 1), np.float32)
    got = check(
        np.ones((2, 1)) + 0j,
        z,
        one,
        epilogue=lambda x: ops.cast(x / x * (abs(x) / abs(-x)), "complex128"),
        error=16 * EPS,
    )
    assert got.dtype == np.complex128
