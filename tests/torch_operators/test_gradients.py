"""Gradients of the ops in PyTorch, against PyTorch's own and against differences."""

import random

import numpy as np
import pytest
import scipy.sparse

import kernsmith as ks
from kernsmith import ops

torch = pytest.importorskip("torch")
system = pytest.mark.system


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def leaves(request):
    def make(*shapes, dtype=torch.float32):
        torch.manual_seed(0)
        return [torch.randn(shape, dtype=dtype, device=request.param, requires_grad=True) for shape in shapes]

    return make


def layer(x, w, bias):
    return ops.matmul(x, w, epilogue=lambda acc, bias: ops.silu(acc + bias), operands=[bias])


def plain_layer(x, w, bias):
    return torch.nn.functional.silu(x @ w + bias)


def assert_same_gradients(ours, theirs, given, **tolerances):
    got, wanted = ours(*given), theirs(*given)
    torch.testing.assert_close(got, wanted, **tolerances)
    weights = torch.randn_like(wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y, given, weights) for y in (got, wanted)), **tolerances)


@system
def test_a_layer_has_its_gradients_even_after_a_call_without(leaves):
    given = leaves((6, 8), (8, 4), (4,))
    with torch.no_grad():
        assert not layer(*given).requires_grad
    assert_same_gradients(layer, plain_layer, given)


@system
@pytest.mark.parametrize("experts", [(), (2,)])
def test_a_transposed_weights_gradient_lies_as_the_weight_does(leaves, experts):
    x, w = leaves((6, 8), (*experts, 4, 8))
    groups = torch.tensor([2, 6], dtype=torch.int32, device=x.device) if experts else None
    wanted = torch.cat([x[:2] @ w[0].T, x[2:] @ w[1].T]) if experts else x @ w.T
    weights = torch.randn_like(wanted)
    [got] = torch.autograd.grad(ops.matmul(x, w.mT, groups=groups), [w], weights)
    torch.testing.assert_close([got], list(torch.autograd.grad(wanted, [w], weights)))
    assert got.stride() == w.stride()


@system
def test_a_second_derivative(leaves):
    given = leaves((3, 4), (4, 2), (2,))

    def penalty(function):
        return lambda *x: torch.autograd.grad(function(*x).square().sum(), x[0], create_graph=True)[0]

    assert_same_gradients(penalty(layer), penalty(plain_layer), given, rtol=1e-4, atol=1e-4)


def random_function(rng, arity):
    """A smooth function that reads all its arguments."""
    unary = [ops.sigmoid, ops.silu, lambda x: -x, lambda x: x**2, lambda x: ops.sqrt(1 + x * x), lambda x: 0.5 * x]
    binary = [lambda x, y: x + y, lambda x, y: x * y, lambda x, y: x - y, lambda x, y: x / (2 + y * y), ops.maximum]
    first, steps = rng.choice(unary), [(rng.choice(binary), rng.choice(unary)) for _ in range(arity - 1)]

    def function(x, *others):
        x = first(x)
        for (join, then), other in zip(steps, others, strict=True):
            x = then(join(x, other))
        return x

    return function


@system
@pytest.mark.parametrize("seed", range(4))
def test_gradcheck_of_a_random_contraction(leaves, seed):
    rng, lengths = random.Random(seed), dict(zip("ijkl", (2, 3, 4, 2), strict=True))
    of_a, of_b = ("".join(rng.choices("ijkl", k=rng.randint(2, 3))) for _ in "ab")
    letters = sorted({*of_a, *of_b})
    of_d = "".join(rng.sample(letters, rng.randint(1, len(letters))))
    a, b, d = ([lengths[letter] for letter in term] for term in (of_a, of_b, of_d))
    functions = {"epilogue": 2, "transform_a": 1, "transform_b": 2, "transform_c": 1}
    gemm = ops.Gemm(f"{of_a},{of_b}->{of_d}", **{name: random_function(rng, n) for name, n in functions.items()})

    def product(a, b, scale, c, operand, alpha):
        return gemm(a, (b, scale), operand, alpha=alpha, beta=0.5, c=c)

    given = leaves(a, b, b[-1:], d, d[-1:], (), dtype=torch.float64)
    assert torch.autograd.gradcheck(product, given, fast_mode=True)


@system
@pytest.mark.parametrize("second", ["complex128", "float64"])
def test_complex_gradients(leaves, second):
    given = [*leaves((3, 4), dtype=torch.complex128), *leaves((4, 2), dtype=getattr(torch, second))]
    assert_same_gradients(
        lambda a, b: ops.matmul(a, b, alpha=1j, transform_a=lambda x: x.conj(), epilogue=lambda s: abs(s) + s.imag),
        lambda a, b: (s := 1j * a.conj() @ b.to(a.dtype)).abs() + s.imag,
        given,
    )


@system
def test_gradients_beside_quantised_weights_and_a_diagonal(leaves):
    x, scale = given = leaves((3, 4), (4,))
    w, d = torch.arange(16, dtype=torch.int8, device=x.device).view(4, 4), scale.detach()
    assert_same_gradients(
        lambda x, s: ops.matmul(ops.matmul(x, (w, s), transform_b=lambda w, s: w * s), ops.Diagonal(d)),
        lambda x, s: x @ (w * s) * d,
        given,
    )


@system
def test_the_memory_ops_and_a_sparse_product(leaves):
    matrix = scipy.sparse.random_array((3, 20), density=0.5, random_state=np.random.default_rng(0))
    product = ops.spmv(matrix)

    def chain(a, b):
        return product(ops.box_filter(ops.add(ops.transpose(a), ops.copy(b)), 3).view(-1))

    assert torch.autograd.gradcheck(chain, leaves((4, 5), (4,), dtype=torch.float64))


@system
def test_autocast_rounds_the_matrices_and_gives_each_gradient_its_own_type(leaves):
    given = leaves((6, 8), (8, 4), (4,))
    with torch.autocast(given[0].device.type, torch.bfloat16):
        got = layer(*given)
        assert ops.matmul(*(x.detach() for x in given[:2]), semiring="min_plus").dtype == torch.float32
    assert got.dtype == torch.bfloat16
    grads = (torch.autograd.grad(y.sum(), given) for y in (got, plain_layer(*given)))
    torch.testing.assert_close(*grads, rtol=0.05, atol=0.05)


@system
def test_vmap_and_torch_func(leaves):
    x, w, bias = given = leaves((5, 3, 4), (4, 2), (5, 2))
    assert_same_gradients(torch.vmap(layer, (0, None, 0)), torch.vmap(plain_layer, (0, None, 0)), given)

    def per_sample(function):
        return torch.vmap(torch.func.grad(lambda w, x: function(x, w, bias[0]).sum()), (None, 1))(w, x)

    torch.testing.assert_close(per_sample(layer), per_sample(plain_layer))


@system
def test_gradients_that_are_batched_or_sparse_or_have_no_memory(leaves):
    (x,) = leaves((3, 2))

    def gradients(transpose):
        y, rows = transpose(x), torch.tensor([1], device=x.device)
        looked_up = torch.nn.functional.embedding(rows, y, sparse=transpose is ops.transpose)
        found = [torch.autograd.grad(each.sum(), x, retain_graph=True) for each in (y.sgn(), looked_up)]
        return found, torch.autograd.functional.jacobian(transpose, x, vectorize=True)

    torch.testing.assert_close(gradients(ops.transpose), gradients(torch.t))


@system
def test_a_sparse_product_takes_the_gradient_of_a_sum(leaves):
    matrix, (x,) = scipy.sparse.eye_array(3, 4, dtype="float32"), leaves((4,))
    assert torch.autograd.grad(ops.spmv(matrix)(x).sum(), x)[0].tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("scaled", [lambda x, scale: x * scale, lambda x, scale: scale * x])
def test_a_captured_tensor_is_refused_and_not_read_as_a_number(scaled):
    x, scale = torch.ones(2, 2), torch.tensor(2.0, requires_grad=True)
    with pytest.raises(ks.UsageError, match="pass that as an operand"):
        ops.matmul(x, x, epilogue=lambda acc: scaled(acc, scale))


def test_a_memory_op_does_not_keep_its_input():
    x = torch.ones(4, requires_grad=True)
    y = ops.copy(between := 2 * x)
    between.zero_()
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2] * 4


@system
@pytest.mark.parametrize("shapes", [((4,), (4,), ()), ((0, 4), (4, 2), (2,)), ((3, 0), (0, 2), (3, 1))], ids=str)
def test_vectors_and_empty_matrices(leaves, shapes):
    assert_same_gradients(layer, plain_layer, leaves(*shapes))


REFUSED = {
    "plus_times": lambda x: ops.matmul(x, x, semiring="max_plus"),
    "with out": lambda x: ops.matmul(x, x, out=torch.empty(2, 2)),
    "leave out out": lambda x: ops.matmul(x.detach(), x.detach(), out=x * 1),
    "leave it out": lambda x: ops.copy(x, out=torch.empty(2, 2)),
    "Split or a Dual": lambda x: ops.matmul(ops.Dual(x, x), x),
    "Diagonal or a Layout": lambda x: ops.matmul(x.detach(), ops.Diagonal(x[0])),
    "or a Layout": lambda x: ops.matmul(ops.Layout((2, 2), lambda i, j, v: v[i], [x[0]]), x),
    "forward-mode": lambda x: torch.func.jvp(ops.copy, (x.detach(),), (x.detach(),)),
    "under torch.vmap": lambda x: torch.vmap(lambda row: ops.copy(row, out=torch.empty(2)))(x.detach()),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_call_with_no_derivative_is_refused(cause):
    with pytest.raises(ks.ArgumentError, match=cause):
        REFUSED[cause](torch.ones(2, 2, requires_grad=True))


def test_autograd_sees_a_write_to_out():
    x, saved = torch.ones(4, requires_grad=True), torch.ones(4)
    for _ in range(2):
        loss = (x * saved).sum()
        ops.copy(torch.zeros(4), out=saved)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            loss.backward()
