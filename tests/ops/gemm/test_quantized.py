"""`Scaled`, `quantize` and `Quantized`."""

import io
import json
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from products import BF16, E4M3, E5M2, assert_close, kernel_for, product_error, values, wide

import kernsmith as ks
from kernsmith import ops

on_each = pytest.mark.parametrize("backend", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
RNG = np.random.default_rng(0)
W = values(RNG, (2, 37, 12), np.float32) * np.logspace(-3, 3, 12, dtype=np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
@pytest.mark.parametrize(("name", "steps"), [("int4", 7), ("int8", 127), ("float8", 14)])
def test_each_weight_is_within_half_a_step_of_its_block(name, steps, dtype):
    w = W.astype(dtype)
    w[0, :8, 0] = 0
    found = ops.quantize(w, name, block=(8, 1)).dequantize()
    assert (found.dtype, found.shape) == (w.dtype, w.shape)
    for start in range(0, 37, 8):
        block = wide(w[:, start : start + 8])
        bound = abs(block).max(1, keepdims=True) * (0.5 / steps + (2**-7 if dtype == BF16 else 2**-10)) + 2**-20
        assert (abs(wide(found[:, start : start + 8]) - block) <= bound).all()


def test_four_bits_take_half_a_byte():
    assert ops.quantize(np.ones((256, 64), np.float16), "int4", block=(128, 1)).packed.nbytes == 256 * 64 // 2


@on_each
@pytest.mark.parametrize("name", ["int4", pytest.param("float8", marks=pytest.mark.system)])
def test_a_product_takes_the_weights_that_dequantize_gives(backend, name):
    x, w = values(RNG, (5, 37), np.float16), ops.quantize(W.astype(np.float16), name, block=(8, 1))
    found, weights = ops.matmul(x / 64, w, backend=backend), w.dequantize()
    assert found.dtype == np.float16
    assert_close(found, wide(x / 64) @ wide(weights), product_error(x / 64, weights))


@pytest.mark.parametrize(("bits", "least"), [(4, 0), (4, -8), (8, 0), (8, -128)])
@pytest.mark.parametrize("zeros", [None, 3, np.full((2, 3), 125), np.full((2, 3), 0.5)], ids=str)
def test_a_checkpoints_integers_mean_what_they_did(bits, least, zeros, tmp_path):
    integers = np.linspace(least, least + 2**bits - 1, 21).astype(np.int32).reshape(7, 3)
    scales = np.float32([[1, 2, 4], [8, 16, 32]])
    w = ops.Quantized.from_integers(integers, scales, zeros, bits=bits, block=(4, 1))
    expected = (integers - (0 if zeros is None else np.max(zeros))) * scales.repeat(4, 0)[:7]
    w.save(tmp_path / "w")
    for each in (w, ops.Quantized.load(tmp_path / "w")):
        np.testing.assert_array_equal(each.dequantize(), expected)
        np.testing.assert_array_equal(ops.Gemm().reference(np.eye(7, dtype=np.float32), each), expected)


def test_a_damaged_or_foreign_file_is_named(tmp_path):
    path = tmp_path / "w.npz"
    ops.quantize(W.astype(BF16), "float8").save(path)
    whole = path.read_bytes()
    assert ops.Quantized.load(path).scales.dtype == BF16
    flipped = whole[:1000] + bytes([whole[1000] ^ 1]) + whole[1001:]
    np.savez(tmp_path / "other.npz", header='{"format": "kernsmith-quantized", "version": 2}')
    for data in (b"", whole[:-30], flipped, b"text", (tmp_path / "other.npz").read_bytes()):
        path.write_bytes(data)
        with pytest.raises(ks.FormatError, match="w.npz cannot be read"):
            ops.Quantized.load(path)


def test_a_stored_file_opens():
    w = ops.Quantized.load(Path(__file__).parents[2] / "fixtures" / "quantized-v1.npz")
    np.testing.assert_array_equal(w.dequantize(), (np.arange(15).reshape(5, 3) - 7) * [[0.5, 1, 2]])


def test_weights_stay_in_their_library_and_on_their_device():
    import pyopencl as cl
    import pyopencl.array as cla

    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    w = ops.quantize(cla.to_device(queue, W[0]), "int4")
    found = ops.matmul(cla.to_device(queue, np.eye(37, dtype=np.float32)), w)
    np.testing.assert_array_equal(found.get(), w.dequantize().get())


@pytest.mark.system
@on_each
@pytest.mark.parametrize(
    ("dtype", "of_a", "of_b", "result"),
    [(E4M3, (), (), BF16), pytest.param(np.int8, (9, 1), (8,), np.float32, marks=pytest.mark.system)],
    ids=["a number", "rows and columns"],
)
def test_scales_with_no_block_broadcast(backend, dtype, of_a, of_b, result):
    a, b = values(RNG, (9, 32), dtype), values(RNG, (32, 8), dtype)
    sa, sb = (RNG.uniform(1, 2, shape).astype(np.float32) if shape else 0.25 for shape in (of_a, of_b))
    found = ops.matmul(ops.Scaled(a, sa), ops.Scaled(b, sb), backend=backend)
    assert found.dtype == result
    assert_close(found, wide(a) * sa @ (wide(b) * sb), product_error(a, b) * 4)


@pytest.mark.parametrize(
    ("dtypes", "depth", "loop"),
    [
        ((E4M3, E4M3), 128, "wgmma"),
        ((np.int8, np.int8), 256, "wgmma"),
        ((E4M3, E4M3), 32, "mma"),
        ((E4M3, E5M2), 128, "fma"),
    ],
)
def test_blocks_along_k_take_the_best_loop_that_can_apply_them(dtypes, depth, loop):
    a, b = (np.empty((1024, 1024), dtype) for dtype in dtypes)
    sa, sb = np.empty((1024, 1024 // depth), np.float32), np.empty((1024 // depth, 8), np.float32)
    a, b = ops.Scaled(a, sa, block=(1, depth)), ops.Scaled(b.T, sb, block=(depth, 128))
    assert kernel_for("sm_90", ops.Gemm(), a, b, out=np.empty((1024, 1024), BF16)).default["LOOP"] == loop


A8 = np.ones((6, 40), np.int8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.Scaled(A8, np.ones((6, 2)), (1, 16)), r"scales of a have shape \(6, 2\).* needs \(6, 3\)"),
        (lambda: ops.Scaled(A8, np.ones((6, 1)), (1, 16)), r"needs \(6, 3\)"),
        (lambda: ops.Scaled(A8, np.ones(6)), r"a's scales has shape \(6,\), which does not broadcast"),
        (lambda: ops.Scaled(A8, np.ones((6, 1)), (1, 0)), r"block is \(rows, columns\).* not \(1, 0\)"),
        (lambda: ops.Scaled(A8, 1.0, 128), "not 128"),
        (lambda: ops.Scaled(A8[0], 1.0, (1, 8)), "must be a matrix"),
        (lambda: ops.quantize(W, "int3"), "cannot be quantised to int3"),
        (lambda: ops.quantize(W[0, 0], "int4"), r"not an array of shape \(12,\)"),
        (lambda: ops.quantize(A8, "int4"), "not int8"),
        (lambda: ops.quantize(W * np.inf, "int4"), "NaN or infinity"),
        (
            lambda: ops.Quantized.from_integers(A8 * 16, W[0, :1, :1], bits=4, block=(8, 40)),
            "to 16, which does not fit",
        ),
        (lambda: ops.Quantized.from_integers(A8, W[0], bits=4, block=(4, 1)), r"\(37, 12\).* need \(2, 40\)"),
        (lambda: ops.Quantized.from_integers(-A8, np.float32(1), "8", bits=4, block=(8, 1)), "zeros is .* not '8'"),
        (lambda: ops.quantize(W, "int4").to("cpu"), "to takes an array"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_does_not_fit_is_named(make, message):
    with pytest.raises(ks.UsageError, match=message):
        ops.matmul(make(), A8.T, backend="opencl")


@on_each
def test_an_empty_sum_reads_no_scale(backend):
    a = ops.Scaled(np.ones((6, 0), np.int8), np.ones((6, 0), np.float32), (1, 4))
    b = ops.Scaled(np.ones((0, 4), np.int8), np.ones((0, 1), np.float32), (4, 4))
    np.testing.assert_array_equal(ops.matmul(a, b, backend=backend), np.zeros((6, 4), np.float32), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32, np.float64])
@pytest.mark.parametrize("name", ["int4", "int8", "float8"])
def test_the_greatest_weight_stays_finite(name, dtype):
    w = np.full((2, 1), ml_dtypes.finfo(dtype).max, dtype)
    np.testing.assert_allclose(wide(ops.quantize(w, name).dequantize()), wide(w), rtol=2**-6)


def test_a_numpy_number_is_a_zero_point():
    w = ops.Quantized.from_integers(-A8, np.float32(2), np.int64(3), bits=4, block=(None, None))
    np.testing.assert_array_equal(w.dequantize(), A8 * -8)


def rewritten(path, header=(), compression=zipfile.ZIP_STORED, **members):
    """Saves weights, and then changes fields of the header, or gives members another array or other bytes."""
    ops.quantize(W, "int4", block=(8, 1)).save(path)
    with np.load(path) as file:
        arrays = {**file, "header": np.array(json.dumps(json.loads(str(file["header"])) | dict(header))), **members}
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, array in arrays.items():
            with file.open(f"{name}.npy", "w") as member:
                member.write(array) if isinstance(array, bytes) else np.save(member, array)
    return path


def claiming(shape):
    np.lib.format.write_array_header_1_0(data := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": shape})
    return data.getvalue()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"packed": claiming((2**30, 2**20))}, "packed claims to be uint8.* far larger than the file"),
        ({"packed": claiming((2**40, 0)), "header": {"rows": 0}}, "far larger than the file"),
        ({"packed": np.zeros(2**22, np.uint8), "compression": zipfile.ZIP_DEFLATED}, "far larger than the file"),
        ({"header": {"bits": 2, "rows": 74}}, "74 rows of 2 bits"),
        ({"header": {"rows": 37.0}}, "37.0 rows"),
        ({"header": {"block": [10**30, 1]}}, "block is"),
        ({"header": {"zeros": 10**400}}, "zeros is"),
        ({"header": {"dtypes": {"packed": "uint8", "scales": "float16"}}}, "float16 is stored as uint32"),
        ({"header": {"dtypes": {"packed": "uint8", "zeros": "int8"}}}, "it lacks 'zeros'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_file_that_claims_what_it_cannot_hold_is_refused(changes, message, tmp_path):
    with pytest.raises(ks.FormatError, match=message):
        ops.Quantized.load(rewritten(tmp_path / "w.npz", **changes))


def test_a_file_may_be_compressed_or_big_endian(tmp_path):
    w = ops.quantize(W, "int4", block=(8, 1))
    path = rewritten(tmp_path / "w.npz", compression=zipfile.ZIP_DEFLATED, scales=w.scales.view("u4").astype(">u4"))
    np.testing.assert_array_equal(ops.Quantized.load(path).dequantize(), w.dequantize())
