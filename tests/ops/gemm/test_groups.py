"""Groups of rows, and groups along K."""

import numpy as np
import pytest
from emulator import emulate
from products import BF16, kernel_for, wide

import kernsmith as ks
from kernsmith import ops

on_each = pytest.mark.parametrize("backend", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
#: Ends of four groups in 24 rows, and what they are taken for.
ENDS = [
    ([6, 12, 18, 24], [6, 12, 18, 24]),
    ([0, 0, 23, 24], [0, 0, 23, 24]),
    ([3, 3, 9, 9], [3, 3, 9, 9]),
    ([0, 0, 0, 0], [0, 0, 0, 0]),
    ([10, 4, -7, 20], [10, 10, 10, 20]),
    ([5, 2**31 - 1, -(2**31), 25], [5, 24, 24, 24]),
]


def integers(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]


def by_rows(x, w, ends):
    group = np.searchsorted(ends, np.arange(len(x)), "right")
    return np.einsum("tk,tkn->tn", wide(x), np.concatenate([wide(w), wide(w[:1]) * 0])[group])


def by_depth(x, y, ends):
    return np.stack([wide(x[begin:end]).T @ wide(y[begin:end]) for begin, end in zip([0, *ends], ends, strict=False)])


@pytest.mark.system
@on_each
def test_one_launch_serves_any_sizes_even_those_that_decrease_or_pass_the_end(backend, compiles):
    x, w, y = integers((24, 16), (4, 16, 8), (24, 8))
    for number, (given, meant) in enumerate(ENDS):
        ends = np.int32(given)
        np.testing.assert_array_equal(ops.matmul(x, w, groups=ends, backend=backend), by_rows(x, w, meant))
        np.testing.assert_array_equal(ops.matmul(x.T, y, groups=ends, backend=backend), by_depth(x, y, meant))
        np.testing.assert_array_equal(ops.Gemm().reference(x, w, groups=ends), by_rows(x, w, meant))
        assert not (number and compiles)
        compiles.clear()


@pytest.mark.system
@on_each
@pytest.mark.parametrize("count", [16, 17, 100])
def test_any_sizes_hold_among_many_groups(backend, count):
    x, w, y = integers((700, 4), (count, 4, 8), (700, 8))
    ends = np.linspace(0, 650, count).astype(int) + np.random.default_rng(0).integers(-30, 30, count)
    meant = np.maximum.accumulate(np.maximum(ends, 0))
    np.testing.assert_array_equal(ops.matmul(x, w, groups=ends, backend=backend), by_rows(x, w, meant))
    np.testing.assert_array_equal(ops.matmul(x.T, y, groups=ends, backend=backend), by_depth(x, y, meant))


@pytest.mark.system
@pytest.mark.compiler("c++")
@pytest.mark.parametrize("loop", ["fma", "dot", "mma", "wgmma"])
def test_no_ends_lead_outside_the_arrays_and_a_nan_stays_in_its_group(loop):
    x, w, y = integers((24, 16), (4, 16, 8), (24, 8), dtype=BF16)
    x[11], y[11] = np.nan, np.inf
    for given, meant in ENDS:
        ends, rows, depths = np.int32(given), np.zeros((24, 8), np.float32), np.zeros((4, 16, 8), np.float32)
        for a, b, out in ((x, w, rows), (x.T, y, depths)):
            emulate(kernel_for("sm_90", ops.Gemm(), a, b, out=out, groups=ends, compute_units=2), {"LOOP": loop})
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(rows[: meant[-1]], by_rows(x, w, meant)[: meant[-1]])
            np.testing.assert_array_equal(depths, by_depth(x, y, meant))
        assert not rows[meant[-1] :].any()


@pytest.mark.system
@on_each
@pytest.mark.parametrize(
    ("rows", "ends"), [(1, [0, 1]), (0, [0, 0]), (5, [4])], ids=["one row", "no rows", "one group"]
)
def test_sizes_of_0_and_1(backend, rows, ends):
    x, w, y = integers((rows, 3), (len(ends), 3, 4), (rows, 4))
    for gemm in (ops.Gemm(backend=backend), ops.Gemm().reference):
        np.testing.assert_array_equal(gemm(x, w, groups=np.array(ends)), by_rows(x, w, ends))
        np.testing.assert_array_equal(gemm(x.T, y, groups=np.array(ends)), by_depth(x, y, ends))


@pytest.mark.gpu
def test_a_graph_replays_with_other_sizes():
    torch = pytest.importorskip("torch")
    x, w = integers((24, 64), (4, 64, 64))
    on_gpu = [torch.tensor(each, device="cuda").bfloat16() for each in (x, w)]
    ends = torch.tensor(ENDS[0][0], dtype=torch.int32, device="cuda")
    ops.matmul(*on_gpu, groups=ends, out_dtype=np.float32)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = ops.matmul(*on_gpu, groups=ends, out_dtype=np.float32)
    for given, meant in ENDS:
        ends.copy_(torch.tensor(given))
        graph.replay()
        np.testing.assert_array_equal(out.cpu(), by_rows(x, w, meant))


X, W = integers((6, 3), (2, 3, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [3, 6]}, "groups is a vector of where each group ends"),
        ({"groups": np.int32([2, 4, 6])}, "a matrix for 2 groups, and groups has 3 ends"),
        ({"groups": np.int32([])}, r"has shape \(0,\)"),
        ({"groups": np.float32([3, 6])}, "groups holds float32"),
        ({"a": X[None]}, r"a has shape \(1, 6, 3\)"),
        ({"a": X[:, :2]}, "a has 2 columns, b 3 rows"),
        ({"subscripts": "tk,ekn->tn"}, "a contraction takes no groups"),
        ({"epilogue": ops.maximum, "operands": [np.ones((2, 6, 4))]}, "has 1 in place of the rows"),
        ({"schedule": {"SPLIT_K": 2}}, "SPLIT_K == 1"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_does_not_fit_is_named(options, message):
    with pytest.raises(ks.UsageError, match=message):
        ops.matmul(**{"a": X, "b": W, "groups": np.int32([3, 6]), "backend": "opencl"} | options)


@pytest.mark.parametrize(("m", "t"), [(1, 64), (64, 0)], ids=["one row", "no tokens"])
def test_every_loop_that_is_offered_can_plan_the_weights_gradient(m, t):
    a, b = integers((m, t), (t, 64), dtype=BF16)
    spec = kernel_for("sm_90", ops.Gemm(), a, b, out=np.empty((2, m, 64), BF16), groups=np.int32([0, t])).spec()
    for config in (spec.default, *(spec.checked_config({"LOOP": loop}, "a test") for loop in spec.loops)):
        assert spec.plan(config, spec.arguments).plan.launches
