"""Ops as a framework sees them: shapes, cotangents and batches, here on NumPy arrays."""

import numpy as np
import pytest
import scipy.sparse

from kernsmith import arrays, ops
from kernsmith.errors import ArgumentError
from kernsmith.ops.trace.derivatives import pullback
from kernsmith.ops.trace.tape import replay, trace


class Recorder(arrays.ArrayAdapter):
    """Intercepts one call."""

    module, call = "numpy", None

    def describe(self, array, stream):
        raise NotImplementedError

    def intercepts(self, args):
        return self.call is None

    def run_op(self, function, args):
        self.call = function, args
        return function.joined(function.run(args))


@pytest.fixture
def intercepted(monkeypatch):
    def run(op, *given):
        monkeypatch.setattr(arrays, "_FRAMEWORKS", [recorder := Recorder()])
        return op(*given), *recorder.call

    return run


FUNCTIONS = [
    lambda x, y: ops.gelu(x) * ops.silu(y) - ops.gelu(y, "tanh"),
    lambda x, y: ops.log(abs(x - 3)) / ops.sqrt(y) + ops.tanh(-x),
    lambda x, y: x**y + 2.0**x + y**-1.5 + np.hypot(x, y),
    lambda x, y: ops.where(x > y, np.sin(x), np.cos(x * y)) + ops.maximum(x, y) * ops.clamp(y, 0.8, 1.5),
    lambda x, y: x % y + x // y + np.floor(x) + ops.cast(x, np.int32) + ops.cast(y, np.float64),
    lambda x, y: abs(ops.exp(x * 1j + y) + 1) + ((x + 2j).conj() / (y - 1j)).imag + (x * (1 + y * 1j)).real,
    lambda x, y: x,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_pullback_agrees_with_differences(function):
    x, y, g = np.random.default_rng(0).uniform(0.5, 2, (3, 50))
    for position, (dx, dy) in enumerate(1e-6 * np.eye(2)):
        got = replay(pullback(trace("f", function, 2), [False, False], position), (x, y, g))
        slope = (replay(tape := trace("f", function, 2), (x + dx, y + dy)) - replay(tape, (x - dx, y - dy))) / 2e-6
        np.testing.assert_allclose(got, g * slope, atol=1e-6)


def fused(a, b, scale, c, bias):
    options = {"transform_b": lambda w, s: ops.tanh(w * s), "epilogue": lambda acc, bias: ops.silu(acc + bias)}
    return ops.matmul(a, (b, scale), alpha=0.5, beta=2.0, c=c, operands=[bias], **options)


def unfused(a, b, scale, c, bias):
    return (total := 0.5 * a @ np.tanh(b * scale) + 2 * c + bias) / (1 + np.exp(-total))


def box(edge):
    def mean(x):
        padding = {"nearest": {"mode": "edge"}, "zero": {}, "inside": {"constant_values": np.nan}}[edge]
        return np.nanmean(np.lib.stride_tricks.sliding_window_view(np.pad(x, 2, **padding), (5, 5)), (-2, -1))

    return pytest.param(lambda x: ops.box_filter(x, 5, edge=edge), mean, [(6, 2)], id=edge, marks=pytest.mark.system)


def einsum(subscripts, *shapes):
    ours, theirs = lambda a, b: ops.contract(subscripts, a, b), lambda a, b: np.einsum(subscripts, a, b)
    return pytest.param(ours, theirs, shapes, id=subscripts, marks=pytest.mark.system)


SPARSE = scipy.sparse.random_array((5, 4), density=0.5, random_state=np.random.default_rng(0))
CALLS = [
    pytest.param(fused, unfused, [(2, 3, 4), (4, 5), (5,), (3, 5), (5,)], id="fused", marks=pytest.mark.system),
    pytest.param(ops.matmul, np.matmul, [(3, 4), (4,)], id="matmul"),
    einsum("iij,jkl->ik", (3, 3, 4), (4, 2, 5)),
    einsum("bij,bjk->bik", (1, 3, 4), (2, 1, 5)),
    pytest.param(lambda x: ops.transpose(x, (2, 0, 1)), lambda x: x.transpose(2, 0, 1), [(2, 3, 4)], id="transpose"),
    pytest.param(ops.add, np.add, [(3, 1), (4,)], id="add", marks=pytest.mark.system),
    pytest.param(lambda x: ops.spmv(SPARSE)(x), lambda x: SPARSE @ x, [(4,)], id="spmv", marks=pytest.mark.system),
    *map(box, ("zero", "inside", "nearest")),
]


@pytest.mark.system
@pytest.mark.parametrize(("op", "reference", "shapes"), CALLS)
def test_shapes_cotangents_and_batches(intercepted, op, reference, shapes):
    rng = np.random.default_rng(0)
    given = [rng.standard_normal(shape) for shape in shapes]
    result, function, args = intercepted(op, *given)
    assert function.results(args) == [arrays.ArraySpec(result.dtype, result.shape)]

    g, wanted = rng.standard_normal(result.shape), [isinstance(arg, np.ndarray) for arg in args]
    function.require_derivative(args, wanted)
    found = [each for each in function.cotangents(args, g, wanted) if each is not None]
    for array, cotangent in zip(given, found, strict=True):
        step = 1e-6 * rng.standard_normal(array.shape)
        up, down = (reference(*(x + sign * step if x is array else x for x in given)) for sign in (1, -1))
        assert cotangent.shape == array.shape
        np.testing.assert_allclose((cotangent * step).sum(), (g * (up - down)).sum() / 2, rtol=1e-5)

    batch = rng.standard_normal((2, *shapes[-1]))
    got = function.batched([*args[:-1], batch], [*[False] * (len(args) - 1), True], lambda x: np.stack([x, x]))
    if function.name != "spmv":
        np.testing.assert_allclose(got, [reference(*given[:-1], each) for each in batch], atol=1e-12)


def test_a_semiring_has_no_derivative(intercepted):
    _, function, args = intercepted(lambda a: ops.matmul(a, a, semiring="min_plus"), np.ones((2, 2)))
    with pytest.raises(ArgumentError, match=r"b of matmul needs a gradient.*plus_times"):
        function.require_derivative(args, [False, True])
