"""Several outputs, reduced and quantised outputs, and stacks."""

import numpy as np
import pytest
import scipy.special
from products import BF16, E4M3, assert_product, kernel_for, values, wide

import kernsmith as ks
from kernsmith import ops

on_each = pytest.mark.parametrize("backend", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])


def data(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [values(rng, shape, dtype) for shape in shapes]


@pytest.mark.system
@on_each
def test_each_output_has_its_own_type(backend):
    a, b = data((5, 7), (7, 6), dtype=np.float16)
    found = ops.matmul(a, b, epilogue=lambda x: (x, x > 0, ops.cast(x, np.float32)), backend=backend)
    assert [each.dtype for each in found] == [np.float16, np.bool_, np.float32]
    assert_product(found[0], a, b)
    assert_product(found[2], a, b)
    np.testing.assert_array_equal(found[1], found[2] > 0)


@pytest.mark.system
@on_each
def test_several_outputs_follow_a_split_sum_a_diagonal_and_dual_numbers(backend):
    a, b, d = data((5, 64), (64, 6), (64,))
    outs = np.zeros((5, 6), np.float32), np.zeros((6, 5), np.float32).T
    assert ops.matmul(a, b, epilogue=lambda x: (x, -x), out=outs, schedule={"SPLIT_K": 4}, backend=backend) is outs
    assert_product(outs[1], a, -b)
    scaled, sums = ops.matmul(ops.Diagonal(d), b, epilogue=lambda x: (x, ops.sum(x, 0)), backend=backend)
    np.testing.assert_allclose(scaled, d[:, None] * b, rtol=1e-6)
    np.testing.assert_allclose(sums, d @ b, atol=1e-5)
    double, one = ops.matmul(ops.Dual(a, -a), b, epilogue=lambda x: (2 * x, 1.0), backend=backend)
    assert_product(double.derivative, a, -2 * b)
    np.testing.assert_array_equal(one, [np.ones((5, 6)), np.zeros((5, 6))])


@on_each
def test_a_stack_with_no_epilogue_gives_each_product(backend):
    a, *members = data((5, 7), (7, 6), (7, 6), (7, 6))
    members[1] = np.asfortranarray(members[1])
    for found, b in zip(ops.matmul(a, ops.Stack(*members), backend=backend), members, strict=True):
        assert_product(found, a, b)


@pytest.mark.system
@on_each
def test_a_stack_takes_any_semiring_and_a_transform_with_operands(backend):
    a, b, c, shift = data((5, 7), (7, 6), (7, 6), (6,), dtype=np.int32)
    gemm = ops.Gemm(semiring="min_plus", transform_b=lambda w, s: w + s, epilogue=ops.maximum, backend=backend)
    expected = np.maximum(*((a[:, :, None] + each + shift).min(1) for each in (b, c)))
    np.testing.assert_array_equal(gemm(a, (ops.Stack(b, c), shift)), expected)


@pytest.mark.system
@on_each
def test_logsumexp_and_max_are_right_for_huge_values_infinities_and_nan(backend):
    rows = np.float32([[1e30, 1e30], [-1e4, -1e4 - 1], [-np.inf, 3], [-np.inf, -np.inf], [np.inf, 1], [np.nan, 1]])
    rows = np.tile(rows, 37)
    reducing = ops.Gemm(epilogue=lambda _, x: (ops.logsumexp(x, axis=1), ops.max(x, axis=1)), backend=backend)
    total, greatest = reducing(*data((6, 4), (4, 74)), rows)
    np.testing.assert_allclose(total, scipy.special.logsumexp(wide(rows), 1), rtol=1e-6)
    np.testing.assert_array_equal(greatest, rows.max(1))


@pytest.mark.system
@on_each
@pytest.mark.parametrize(
    ("subscripts", "shapes", "axis"),
    [
        ("zmk,kn->zmn", [(3, 5, 4), (4, 6)], 0),
        ("mk,nkp->pmn", [(5, 4), (6, 4, 3)], -1),
        ("mk,kn->mn", [(5, 1), (1, 6)], 0),
        ("mk,kn->mn", [(5, 0), (0, 6)], 1),
        ("mk,kn->mn", [(5, 4), (4, 0)], 1),
        ("mk,kn->mn", [(5, 4), (4, 1)], 1),
        ("mk,k->m", [(5, 4), (4,)], 0),
    ],
    ids=["a batch of A", "a contraction", "one term", "no terms", "no values", "one value", "a vector"],
)
def test_any_axis_of_one_operand_is_reduced(backend, subscripts, shapes, axis):
    a, b = data(*shapes, dtype=np.int8)
    gemm = ops.Gemm(subscripts, epilogue=lambda x: np.sum(x + 1, axis=axis), backend=backend)
    expected = (np.einsum(subscripts, a, b, dtype=np.int32) + 1).sum(axis, dtype=np.int32)
    np.testing.assert_array_equal(gemm(a, b), expected, strict=True)
    np.testing.assert_array_equal(gemm.reference(a, b), expected)


@on_each
@pytest.mark.system
def test_a_reduction_is_float32_and_gives_the_same_bits_every_time(backend):
    a, b = data((9, 16), (16, 3000), dtype=BF16)
    first, *others = (ops.matmul(a, b, epilogue=lambda x: ops.logsumexp(x, -1), backend=backend) for _ in range(5))
    assert first.dtype == np.float32
    np.testing.assert_allclose(first, scipy.special.logsumexp(wide(a) @ wide(b), -1), rtol=1e-6)
    assert all(np.array_equal(first, each) for each in others)


@pytest.mark.parametrize(("architecture", "dtype"), [("sm_90", BF16), ("sm_80", BF16), ("sm_90", np.float32)])
def test_the_workspace_of_a_reduction_does_not_grow_with_the_matrix(architecture, dtype):
    def nbytes(columns):
        gemm, a = ops.Gemm(epilogue=lambda x: ops.logsumexp(x, -1)), np.empty((8192, 64), dtype)
        spec = kernel_for(architecture, gemm, a, np.empty((64, columns), dtype), out=np.empty(8192, np.float32)).spec()
        return sum(spec.plan(spec.default, spec.arguments).plan.workspaces.values())

    assert max(map(nbytes, (2**17, 2**20))) < 8192 * 4500


@pytest.mark.system
@on_each
@pytest.mark.parametrize(("dtype", "block"), [("float8", (1, 16)), ("int8", (4, 8)), (np.int8, (1, None))], ids=str)
def test_a_quantised_result_is_the_next_products_operand(backend, dtype, block):
    a, b, c = data((2, 10, 16), (16, 40), (40, 8))
    a[0, 3] = 0
    gemm = ops.Gemm(epilogue=lambda x: (ops.quantize(x, dtype, block), x), backend=backend)
    scaled, exact = gemm(a, b)
    assert (scaled.values.dtype, scaled.block) == (E4M3 if dtype == "float8" else np.int8, block)
    np.testing.assert_allclose(scaled.scales, gemm.reference(a, b)[0].scales, rtol=1e-5)
    scales = scaled.scales.repeat(block[0], 1).repeat(block[1] or 40, 2)[:, :10, :40]
    assert abs(wide(scaled.values)).max() == (448 if dtype == "float8" else 127)
    step = np.maximum(abs(exact) / 8, scales / 512) if dtype == "float8" else scales
    assert (abs(wide(scaled.values) * scales - exact) <= 0.501 * step).all()
    np.testing.assert_allclose(ops.matmul(scaled, c, backend=backend), wide(scaled.values) * scales @ c, atol=1e-4)


@pytest.mark.system
def test_a_product_with_several_outputs_is_tuned_against_its_reference(tmp_path):
    a, b, c = data((12, 16), (16, 24), (16, 24))
    gemm = ops.Gemm(epilogue=lambda x, y: (x * y, ops.max(y, 0)), backend="opencl", tuned=tmp_path / "t.json")
    kernel = gemm.kernel(a, ops.Stack(b, c))
    kernel.space = kernel.space.where("TILE_M * TILE_N == PART_M * PART_N <= 32 and TILE_K == 4 and PACK == 'none'")
    result = gemm.tune(kernel, budget=2, expect=gemm.reference(a, ops.Stack(b, c)), rtol=1e-4)
    assert {(trial.status, trial.verified) for trial in result.trials} == {("ok", True)}


A, B = data((2, 5, 7), (2, 7, 6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epilogue": lambda x: x - ops.logsumexp(x, -1)}, "after logsumexp, .* only that result and constants"),
        ({"epilogue": lambda x: ops.sum(x, -1) + x * 2}, "after sum"),
        ({"epilogue": lambda x: ops.sum(x, -1) / ops.max(x, -1)}, "after sum"),
        ({"epilogue": lambda x: ops.sum(ops.max(x, -1), -1)}, "after max"),
        ({"epilogue": lambda x: ops.sum(x)}, "sum takes one axis"),
        ({"epilogue": lambda x: ops.max(x, 0.0)}, r"ks.ops.maximum"),
        ({"epilogue": lambda x: ops.sum(x, 3)}, "axis 3, and the result has 3 axes"),
        ({"epilogue": lambda x: ops.sum(x, 0)}, "axis 0 of the result cannot be reduced"),
        ({"epilogue": lambda x: ops.max(x * 1j, 1)}, "max is not defined on complex"),
        ({"epilogue": lambda x: ops.quantize(x, "int8") * 2}, "quantize must be the last step"),
        ({"epilogue": lambda x: ops.quantize(x, "int4")}, "not to int4"),
        ({"epilogue": lambda x: (x,) * 33}, "may have 32 outputs"),
        ({"epilogue": lambda x: (x, x), "out": np.zeros((2, 5, 6))}, "out is for 1 of the results, and there are 2"),
        ({"epilogue": lambda x: ops.sum(x, 1), "out": np.zeros((2, 5))}, r"shape \(2, 5\), and the result \(2, 6\)"),
        ({"epilogue": lambda x: (x, x), "out": (np.zeros((2, 5, 6)),) * 2}, "out1 overlaps out0"),
        ({"epilogue": lambda x: ops.sum(x, 1), "out": np.zeros((2, 6)), "beta": 1}, "beta can scale out only if"),
        ({"transform_a": lambda x: ops.sum(x, 1)}, "only an epilogue can end with it"),
        ({"a": ops.Stack(A, A)}, "only B can be a Stack"),
        ({"b": ops.Stack(B, B[..., :5])}, r"b is \(2, 7, 6\), and b_1 is \(2, 7, 5\)"),
        ({"b": ops.Stack(B, B), "epilogue": lambda x: x}, "is given 2 values"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_computed_is_named(options, message):
    with pytest.raises(ks.UsageError, match=message):
        ops.matmul(**{"a": A, "b": B, "backend": "opencl"} | options)


@pytest.mark.system
def test_tuning_allows_a_quantised_integer_to_round_the_other_way(tmp_path):
    a, b = data((256, 64), (64, 2048))
    gemm = ops.Gemm(epilogue=lambda x: ops.quantize(x, "int8", (1, 16)), backend="opencl", tuned=tmp_path / "t.json")
    kernel = gemm.kernel(a, b)
    kernel.space = ks.Space({name: [value] for name, value in kernel.default.items()} | {"SPLIT_K": [1, 2]})
    assert [trial.status for trial in gemm.tune(kernel, exam=False).trials] == ["ok", "ok"]


@pytest.mark.system
@on_each
def test_an_empty_quantised_result_has_its_scales(backend):
    gemm, (a, b) = (
        ops.Gemm(epilogue=lambda x: ops.quantize(x, "int8", (4, None)), backend=backend),
        data((6, 3), (3, 0)),
    )
    out = ops.Scaled(np.zeros((6, 0), np.int8), np.full((2, 1), np.nan, np.float32), (4, None))
    np.testing.assert_array_equal(gemm(a, b, out=out).scales, np.full((2, 1), 2.0**-126))


def test_a_reduction_of_one_value_has_the_type_of_any_other():
    gemm = ops.Gemm(epilogue=lambda x: ops.logsumexp(x * 2**27, -1) * 16)
    assert gemm.reference(np.ones((1, 8), np.int8), np.ones((8, 1), np.int8)) == 2.0**34


@pytest.mark.parametrize(("architecture", "dtype", "k"), [("sm_89", np.float64, 64), ("sm_90", BF16, 0)])
def test_a_stack_of_four_has_a_default_schedule(architecture, dtype, k):
    a, b = data((64, k), (k, 64), dtype=dtype)
    gemm = ops.Gemm(epilogue=lambda *sums: sum(sums))
    spec = kernel_for(architecture, gemm, a, ops.Stack(b, b, b, b), out=np.empty((64, 64), dtype)).spec()
    assert len(spec.plan(spec.default, spec.arguments).plan.launches) == 1


def test_the_reference_keeps_a_sum_of_infinite_integers_infinite():
    gemm, a = ops.Gemm(semiring="max_plus", epilogue=lambda x: ops.sum(x, 1)), np.int32([[1], [-(2**31)]])
    np.testing.assert_array_equal(gemm.reference(a, np.int32([[1, 2, 3, 4]])), [14, -(2**31)])
