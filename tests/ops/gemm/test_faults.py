"""Where matrix products let their users down."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from products import (
    BF16,
    assert_close,
    assert_contraction,
    assert_product,
    laid_out,
    quick,
    values,
    wide,
)

import kernsmith as ks
from kernsmith import ops
from kernsmith.ops.generate import program

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
on_each = pytest.mark.parametrize("backend", ["opencl", CUDA])


def data(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [values(rng, shape, dtype) for shape in shapes]


@on_each
@pytest.mark.parametrize(
    "shapes",
    [
        ((0, 5), (5, 3)),
        ((3, 0), (0, 5)),
        ((0, 3, 5), (5, 3)),
        ((3, 1), (1, 5)),
        ((1, 7), (7, 1)),
        ((7,), (2, 7, 3)),
        ((3, 7), (7,)),
    ],
    ids=str,
)
def test_dimensions_of_0_and_1_and_vectors_follow_numpy(backend, shapes):
    a, b = data(*shapes)
    assert_product(ops.matmul(a, b, epilogue=lambda x: x + 1, **quick(backend)), a, b, plus=1)


@on_each
def test_an_empty_sum_is_the_neutral_element(backend):
    assert (ops.matmul(*data((3, 0), (0, 5)), semiring="min_plus", backend=backend) == np.inf).all()


@pytest.mark.system
@on_each
def test_one_binary_serves_every_size_of_one_structure(backend, compiles):
    schedule = ops.Gemm(backend=backend).kernel(*data((33, 33), (33, 33))).default | {"SPLIT_K": 1, "PACK": "none"}
    schedule |= quick(backend)["schedule"]

    @settings(max_examples=40)
    @given(*[st.integers(2, 90)] * 3)
    def check(m, n, k):
        a, b = (laid_out(x, "stepped") for x in data((m, k), (k, n)))
        out = laid_out(np.zeros((m, n), np.float32), "stepped")
        assert_product(ops.matmul(a, b, out=out, backend=backend, schedule=schedule), a, b)

    check()
    assert len([unit for unit in compiles if "kernsmith_fma" in unit.symbols]) == 1


@on_each
@pytest.mark.system
def test_the_same_shape_at_another_alignment_and_views_that_broadcast_or_overlap(backend):
    (memory,) = data((400,))
    for start in (0, 1, 4, 0):
        a, b = memory[start : start + 192].reshape(12, 16), memory[20 : 20 + 128].reshape(16, 8)
        assert_product(ops.matmul(a, b, **quick(backend)), a, b)
    rows = np.broadcast_to(memory[:16], (12, 16))
    assert_product(ops.matmul(rows, b, **quick(backend)), rows, b)


@on_each
def test_float32_is_not_rounded_to_tf32_unless_asked(backend):
    a = np.full((64, 64), 1 + 2.0**-13, np.float32)
    assert np.array_equal(ops.matmul(a, np.eye(64, dtype=np.float32), **quick(backend)), a)
    if backend == "cuda":
        assert (ops.matmul(a, np.eye(64, dtype=np.float32), backend=backend, tf32=True) == 1).all()


@on_each
@pytest.mark.system
def test_the_old_result_is_read_only_if_beta_is_not_0(backend):
    a, b, c = data((12, 16), (16, 8), (12, 8))
    out = np.full((12, 8), np.nan, np.float32)
    assert ops.matmul(a, b, beta=0.0, c=out, out=out, **quick(backend)) is out
    assert_product(out, a, b)
    for beta in (2.0, 0.5):
        out[...] = c
        assert_product(ops.matmul(a, b, beta=beta, out=out, **quick(backend)), a, b, plus=beta * c)


@pytest.mark.gpu
def test_a_ragged_result_is_scaled_in_place_once():
    a, b, c = data((1500, 64), (64, 2008), (1500, 2008), dtype=np.float16)
    assert_product(ops.matmul(a, b, beta=2, out=c.copy(), backend="cuda"), a, b, plus=2 * wide(c))


@on_each
@pytest.mark.system
def test_padding_is_neutral_under_a_transform_and_in_min_plus(backend):
    a, b = (abs(x) + 1 for x in data((5, 3), (3, 7), dtype=np.float16))
    assert_close(ops.matmul(a, b, semiring="min_plus", **quick(backend)), (wide(a)[:, :, None] + b).min(axis=1))
    a, b = np.rint(a), np.rint(b)
    got = ops.matmul(a, b, transform_a=lambda x: x + 1, transform_b=lambda x: 8 - x, **quick(backend))
    assert_close(got, (wide(a) + 1) @ (8 - wide(b)))


@pytest.mark.system
@on_each
def test_a_split_sum_gives_the_same_bits_every_time(backend):
    a, b = data((12, 4000), (4000, 8))
    first, *others = (ops.matmul(a, b, **quick(backend, SPLIT_K=7)) for _ in range(10))
    assert_product(first, a, b)
    assert all(np.array_equal(first, other) for other in others)


@on_each
def test_out_may_lie_between_an_input_but_not_on_it(backend):
    whole, b = data((12, 16), (8, 8))
    before = whole.copy()
    ops.matmul(whole[:, :8], b, out=whole[:, 8:], **quick(backend))
    np.testing.assert_array_equal(whole[:, :8], before[:, :8])
    assert_product(whole[:, 8:], before[:, :8], b)
    with pytest.raises(ks.ArgumentError, match="out overlaps a"):
        ops.matmul(whole[:, :8], b, out=whole[:, 4:12], **quick(backend))
    ops.matmul(whole[:, :8], b, out=before[:, :8], **quick(backend))  # so that the next call's signature is known
    with pytest.raises(ks.ArgumentError, match="out overlaps a"):
        ops.matmul(whole[:, :8], b, out=whole[:, :8], **quick(backend))


def test_threads_may_fill_the_columns_of_one_host_array():
    a, b = data((64, 64), (64, 64))
    parts = [np.s_[:, j : j + 16] for j in range(0, 64, 16)]
    for out in np.zeros((10, 64, 64), np.float32):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda part, out=out: ops.matmul(a, b[part], out=out[part]), parts))
        assert_product(out, a, b)


def test_offsets_have_64_bits_where_needed(monkeypatch):
    a, b = data((3, 4, 5), (5, 6, 3))
    gemm, far_apart = (
        ops.Gemm("abc,cda->db", **quick("opencl")),
        np.lib.stride_tricks.as_strided(a, strides=(2**32, 20, 4)),
    )
    assert "#define INDEX i32" in gemm.kernel(a, b).source()
    assert "#define INDEX i64" in gemm.kernel(far_apart, b).source()
    monkeypatch.setattr(program, "_MOST_NARROW", 0)
    assert_contraction(gemm(a, b), "abc,cda->db", a, b)


@pytest.mark.gpu
@pytest.mark.parametrize("loop", ["fma", "dot", "mma", "wgmma"])
def test_operands_and_results_of_more_than_2_to_the_31_elements(torch, loop):
    rows = 2**25 + 1000
    a, b = (torch.randn(n, 64, device="cuda", dtype=torch.float16) for n in (rows, 64))
    got = ops.matmul(a, b, schedule={"LOOP": loop})
    for part in (slice(0, 500), slice(-1500, None)):
        assert_product(*(x.cpu().numpy() for x in (got[part], a[part], b)))


A, B = data((4, 5), (5, 6))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.matmul(A, A), r"a of shape \(4, 5\) and b of shape \(4, 5\) cannot be multiplied"),
        (lambda: ops.matmul(A[:, :1], B), "a has 1 columns, b 5 rows"),
        (lambda: ops.matmul(np.stack([A] * 2), np.stack([B] * 3)), "a batch axis is both 2 and 3 long"),
        (lambda: ops.matmul(A, 2.0), "vectors, matrices or batches"),
        (lambda: ops.matmul(A.tolist(), B), "a is a list, not an array"),
        (lambda: ops.matmul(A.astype(object), B), "a is a object array"),
        (lambda: ops.matmul(A, B, out=A), r"out has shape \(4, 5\), and the result \(4, 6\)"),
        (lambda: ops.matmul(A, B, out=np.broadcast_to(np.zeros(6, np.float32), (4, 6))), "elements of out overlap"),
        (lambda: ops.matmul(A * 1j, B, out=A @ B), "out holds real numbers, and the result is complex"),
        (lambda: ops.matmul(A, B, out=A @ B, out_dtype=BF16), "out holds float32, and out_dtype is bfloat16"),
        (lambda: ops.matmul(A, B, out_dtype="flaot16"), "out_dtype takes a dtype"),
        (lambda: ops.matmul(A, B, beta=1), "pass c, or out"),
        (lambda: ops.matmul(A, B, c=A @ B), "no beta to scale it by"),
        (lambda: ops.matmul(A, B, out=np.zeros((4, 6), int)), "the result has fractions"),
        (lambda: ops.matmul(A, B, epilog=abs), "did you mean epilogue"),
        (lambda: ops.matmul(A, B, semiring="minplus"), "did you mean min_plus"),
        (lambda: ops.matmul(A, B, operands=[B[0]]), "no epilogue to take them"),
        (lambda: ops.matmul(A, B, epilogue=lambda x, y: x + y, operands=B[0]), "operands go in a list"),
        (
            lambda: ops.matmul(A, B, epilogue=lambda x, y: x + y, operands=[A[0]]),
            r"operand0 has shape \(5,\).*\(4, 6\)",
        ),
        (lambda: ops.matmul(A, B, backend="c"), "no backend 'c'"),
        (lambda: ops.matmul(A, B, schedule={"TILE": 4}), "did you mean TILE_"),
        (lambda: ops.matmul(A, B, schedule={"LOOP": "fma", "TILE_M": 5}), "TILE_M is 5, and the fma loop takes 4, 8"),
        (lambda: ops.contract("ij,kj->ik", A, B), "the index j is both 5 and 6 long"),
        (lambda: ops.contract("ijk,kl->il", A, B), r'"ijk" names 3 axes, and a has shape \(4, 5\)'),
        (lambda: ops.contract("ij,jk->iz", A, B), "index z is in neither operand"),
        (lambda: ops.contract("ij,jk->ii", A, B), "the index i twice"),
        (lambda: ops.contract("ij,jk,kl->il", A, B), "names 3 operands"),
        (lambda: ops.contract("i1,1k->ik", A, B), '"i1" is not letters'),
        (lambda: ops.contract(A, B, "ij,jk"), "subscripts first"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ks.UsageError, match=message):
        call()


def test_a_transform_is_rounded_to_float16_by_each_thread_of_a_block():
    a, w = np.eye(8, 16, dtype=np.float16), np.asfortranarray(data((16, 8), dtype=np.int8)[0])
    schedule = quick("opencl", TILE_M=16, PART_N=2)
    np.testing.assert_array_equal(ops.matmul(a, (w, a[0, 0, None]), transform_b=lambda w, s: w * s, **schedule), w[:8])


def test_every_float16_is_read_and_rounded_as_numpy_does():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        exact = every.astype(np.float32)
        between = np.concatenate([exact, (exact[:-1] + exact[1:]) / 2, np.nextafter((exact[:-1] + exact[1:]) / 2, 0)])
        between = np.append(between, np.float32([65519.9, 65520, 1e30, 1e-30]))
        for x, dtype in ((every, np.float32), (between, np.float16)):
            got = ops.contract("i,->i", x, 1.0, out_dtype=dtype, backend="opencl")
            np.testing.assert_array_equal(got, x.astype(dtype), strict=True)
