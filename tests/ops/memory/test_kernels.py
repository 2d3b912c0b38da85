"""The ops as kernels: their spaces, tuning, other libraries' arrays, and that each compiles for a GPU."""

import json

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from products import BF16, assert_close, gpu, values

import kernsmith as ks
from kernsmith import ops
from kernsmith.ops.calling.kernel import OpKernel
from kernsmith.ops.memory import kernel as memory
from kernsmith.ops.memory.box import BoxFilter
from kernsmith.ops.memory.kernel import MemorySpec
from kernsmith.ops.memory.maps import Add, Copy, Transpose

on_each = pytest.mark.parametrize("backend", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
A = values(np.random.default_rng(0), (132, 200), np.float32)


def unbacked(shape, dtype, address):
    """An array to plan for, with no memory of its own."""
    return as_strided(np.empty(1, dtype), (2, *shape), (address, shape[1] * (size := np.dtype(dtype).itemsize), size))[
        1
    ]


@pytest.mark.parametrize("operation", [Transpose(None), Copy(), Add(), BoxFilter(3, "inside")], ids=lambda op: op.name)
@pytest.mark.parametrize(
    ("architecture", "shape", "dtype"),
    [
        ("sm_90", (512, 512), np.float32),
        ("sm_90", (511, 513), np.float32),
        ("sm_90", (50_000, 50_000), BF16),
        ("sm_75", (511, 513), np.float64),
    ],
    ids=str,
)
def test_every_schedule_is_planned_and_the_default_compiles(nvrtc, operation, architecture, shape, dtype):
    inputs = [unbacked(shape, dtype, 0) for _ in operation.inputs]
    out = unbacked(shape[::-1] if operation.name == "transpose" else shape, dtype, 1 << 36)
    kernel = OpKernel(MemorySpec(operation, [*inputs, out], gpu(architecture)))
    assert kernel.default in kernel.space
    assert all(map(kernel.source, kernel.space))
    assert ("INDEX i64" in kernel.source()) == (np.prod(shape) > 2**31)
    (unit,) = kernel.spec().units(kernel.default, ())
    assert nvrtc.compile(unit, kernel.spec().device.target).image.startswith(b"\x7fELF")


@on_each
@pytest.mark.system
def test_a_tuned_schedule_is_remembered_and_used(backend, tmp_path, compiles):
    kernel, file = ops.copy.kernel(A, backend=backend), tmp_path / "memory.json"
    kernel.space = kernel.space.where("THREADS == 128 and VECTORS == 1")
    best = ops.copy.tune(kernel, tuned=file, expect={"out": A}).best
    (choice,) = json.loads(file.read_text())["choices"]
    assert (choice["config"], choice["verified"]) == (best.config, True)
    compiles.clear()
    np.testing.assert_array_equal(ops.copy(A, backend=backend, tuned=file, tune=True), A)
    assert not compiles, "the winner's binary was cached by tuning it"


@pytest.mark.system
@on_each
def test_tune_true_tunes_once_and_adds_in_place_once(backend, tmp_path, monkeypatch):
    runs, tune, total = [], memory.tune, A.copy()
    monkeypatch.setattr(memory, "tune", lambda *args: runs.append(tune(*args, budget=1)) or runs[-1])
    for _ in range(2):
        ops.add(total, A, out=total, backend=backend, tune=True, tuned=tmp_path / "memory.json")
    assert len(runs) == 1
    np.testing.assert_array_equal(total, A + A + A)


@pytest.mark.system
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tensors_give_tensors_and_the_filter_is_avg_pool2d(torch, device):
    x = torch.from_numpy(A).to(device)
    assert torch.equal(ops.transpose(x), x.T)
    planes = torch.stack([x, x.abs()]).double()
    pooled, magnitude = torch.nn.functional.avg_pool2d(planes, 3, 1, 1, count_include_pad=False).cpu().numpy()
    assert_close(ops.box_filter(x, 3).cpu().numpy(), pooled, 7 * 2.0**-23 * magnitude)


def test_pyopencl_arrays_stay_on_their_queue():
    import pyopencl as cl
    import pyopencl.array

    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    a = cl.array.to_device(queue, A)
    got = ops.add(a[1:, 3:], a[:-1, :-3], schedule={"VECTORS": 1})
    assert got.queue == queue
    np.testing.assert_array_equal(got.get(), A[1:, 3:] + A[:-1, :-3])
    ops.copy(a[:2], out=a[2:4])
    with pytest.raises(ks.ArgumentError, match="out overlaps a"):
        ops.copy(a[:2], out=a[1:3])


@pytest.mark.gpu
def test_cupy_arrays_give_a_cupy_array():
    cupy = pytest.importorskip("cupy")
    np.testing.assert_array_equal(ops.transpose(cupy.asarray(A)).get(), A.T)


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements(torch):
    x = torch.randint(0, 256, (46_400, 46_401), dtype=torch.uint8, device="cuda")
    assert torch.equal(ops.transpose(x), x.T)
    assert torch.equal(ops.add(x, x), x + x)
    assert torch.allclose(ops.box_filter(x, 3)[-8:], ops.box_filter(x[-9:], 3)[1:])
