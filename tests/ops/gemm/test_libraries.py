"""The same kind of array comes out as went in."""

import numpy as np
import pytest
from products import BF16, assert_close, assert_product, product_error, quick, values

from kernsmith import ops

A, B = (values(np.random.default_rng(0), shape, np.float32) for shape in ((24, 32), (32, 40)))


def test_cpu_tensors_give_a_tensor_and_torch_functions_are_traced(torch):
    a, b = (torch.from_numpy(x).bfloat16() for x in (A, B))
    got = ops.matmul(
        a, b, epilogue=lambda x: torch.nn.functional.silu(x) + torch.tanh(x), out_dtype=torch.float32, **quick("opencl")
    )
    exact = a.double() @ b.double()
    error = product_error(a.float().numpy(), b.float().numpy(), BF16)
    # The epilogue's slope is at most 2.1, and its own roundings are of terms below |x|.
    assert_close(got.numpy(), (torch.nn.functional.silu(exact) + exact.tanh()).numpy(), 3 * error)


@pytest.mark.system
def test_pyopencl_arrays_stay_on_their_queue_and_may_be_unaligned_slices():
    import pyopencl as cl
    import pyopencl.array

    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    a, b = (cl.array.to_device(queue, x) for x in (A, B))
    got = ops.matmul(a[1:, 3:], b[3:], **quick("opencl", SPLIT_K=2))
    assert got.queue == queue
    assert_product(got.get(), A[1:, 3:], B[3:])


@pytest.mark.gpu
def test_cupy_arrays_give_a_cupy_array():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream():
        got = ops.matmul(cupy.asarray(A), cupy.asarray(B), schedule={"PACK": "ab", "SPLIT_K": 2})
        assert_product(got.get(), A, B)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(256, 512, 128), (129, 67, 9001)])
def test_a_chain_of_products_on_new_tensors_runs_in_order_eagerly_and_in_a_graph(torch, shape):
    m, n, k = shape
    x, w, back = (torch.randn(s, device="cuda", dtype=torch.float16) / s[0] ** 0.5 for s in ((m, k), (k, n), (n, k)))

    def chain(multiply, x, w, back):
        for _ in range(3):
            x = multiply(multiply(x, w), back)
        return x

    def assert_right(got):
        exact = chain(torch.matmul, x.double(), w.double(), back.double())
        assert (got - exact).norm() < 2e-3 * exact.norm()

    assert_right(chain(ops.matmul, x, w, back))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = chain(ops.matmul, x, w, back)
    x.normal_()
    graph.replay()
    assert_right(got)
