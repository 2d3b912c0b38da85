"""Integers at the ends of their range. Expected values come from NumPy, on Python's integers where they saturate."""

import operator

import numpy as np
import pytest
from products import quick

from kernsmith import ops


@pytest.fixture(params=["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


def check(expected, gemm, *args, **scaling):
    reference = gemm.reference(*args, **scaling)
    assert reference.tolist() == expected.tolist()
    assert gemm(*args, **scaling).tolist() == expected.tolist()


def extremes(dtype):
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    root, width = int(most**0.5), np.iinfo(dtype).bits
    some = [least, least + 1, least // 2 - 1, -root - 2, -7, -1, 0, 1, 3, width - 1, width, 64, root + 2, most // 2 + 2]
    return np.array([*(each for each in some if each >= least), most - 1, most], dtype)


def saturated_sum(x, y, dtype, infinity):
    limits, x, y = np.iinfo(dtype), x.astype(object), y.astype(object)
    total = np.clip(x + y, int(limits.min), int(limits.max))
    return total if infinity is None else np.where((x == infinity) | (y == infinity), infinity, total)


def own_min_plus():
    return ops.Semiring(lambda x, y: ops.where(x < y, x, y), operator.add, np.inf)


@pytest.mark.parametrize(
    ("semiring", "dtype", "infinity"),
    [
        ("min_plus", "int32", 2**31 - 1),
        ("max_plus", "int64", -(2**63)),
        ("max_plus", "int8", -128),
        ("min_plus", "uint32", None),
        (own_min_plus(), "int16", 2**15 - 1),
    ],
)
def test_a_semirings_sum_saturates_and_infinity_stays_infinite(backend, semiring, dtype, infinity):
    x = extremes(dtype)
    gemm = ops.Gemm(semiring=semiring, out_dtype=dtype, **quick(backend))
    check(saturated_sum(x[:, None], x, dtype, infinity), gemm, x[:, None], x[None])


@pytest.mark.parametrize(("dtype", "summed"), [("uint16", "int32"), ("int64", "int64")])
def test_max_times_saturates(backend, dtype, summed):
    x, limits = extremes(dtype), np.iinfo(summed)
    expected = np.clip(x.astype(object)[:, None] * x.astype(object), int(limits.min), int(limits.max))
    check(expected, ops.Gemm(semiring="max_times", **quick(backend)), x[:, None], x[None])


@pytest.mark.system
def test_infinity_survives_a_transform_a_split_sum_the_old_output_and_the_epilogue(backend):
    rng, far = np.random.default_rng(0), 2**31 - 1
    a, b, c = (rng.choice(np.int32([far, far, 2_000_000_000, -9]), shape) for shape in [(7, 9), (9, 5), (7, 5)])
    a[0] = far

    def plus(x, y):
        return saturated_sum(x, np.array(y), "int32", far)

    expected = plus(plus(plus(plus(a, 1)[:, :, None], b).min(axis=1), c), -3)
    parts = {"transform_a": lambda x: x + 1, "epilogue": lambda acc: acc - 3}
    check(expected, ops.Gemm(semiring="min_plus", **parts, **quick(backend, SPLIT_K=2)), a, b, beta=1, out=c)


OPERATIONS = [
    *(operator.lshift, operator.rshift, operator.floordiv, operator.mod),
    lambda x, y: (x << 64) + (x >> 70) + (x >> -1) + (1 << y),
    lambda x, y: x // -1 + x % -1,
    lambda x, y: (x + 1 > x) * y,
    lambda x, y: (x * 2) // 2,
    lambda x, y: (abs(x) < 0) * y,
    lambda x, y: (-x < 0) * y,
]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_shifts_quotients_and_overflow_are_numpys(backend, dtype):
    x = extremes(dtype)
    with np.errstate(all="ignore"):
        expected = np.array([each(x[:, None], x) + 0 * x for each in OPERATIONS])

    def chosen(acc, y, which):
        result = acc
        for index, each in enumerate(OPERATIONS):
            result = ops.where(which == index, each(acc, y), result)
        return result

    which = np.arange(len(OPERATIONS), dtype=dtype).reshape(-1, 1, 1)
    ones = np.ones((len(OPERATIONS), 1, len(x)), dtype)
    check(expected, ops.Gemm(epilogue=chosen, **quick(backend)), x[:, None], ones, x, which)


def test_a_narrow_integer_in_a_floating_point_product_is_shifted_as_in_numpy(backend):
    x, by = extremes("int8")[:, None], np.int8([-1, 0, 3, 8, 32, 33, 64])

    def shifted(acc, x, by):
        return acc * (x >> by) + (x << by).astype("int8")

    ones = np.ones((len(x), 1), np.float32), np.ones((1, len(by)), np.float32)
    check(shifted(ones[0], x, by), ops.Gemm(epilogue=shifted, **quick(backend)), *ones, x, by)
