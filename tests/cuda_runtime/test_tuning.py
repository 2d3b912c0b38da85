"""Tuning through worker processes, which have the stand-in too. There, an axpy of fewer blocks is faster."""

import collections

import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.backends import find_device, get_backend
from kernsmith.compat import kernel_tuner
from kernsmith.core.comparison import Mismatch, Tolerance

pytestmark = pytest.mark.own_processes

N = 1000


def kernel_of(*blocks):
    return kit.kernel("cuda", space={"B": list(blocks)}, block="B", grid="ceil_div(n, B)")


def reference(y, x, a, n):
    """It gets copies of the caller's own kind. The stand-in's arrays do no arithmetic."""
    y, x = (each.get() if hasattr(each, "get") else each.cpu().numpy() for each in (y, x))
    return y + a * x


def workers_launches(gpu):
    return [entry for entry in gpu.take_logs() if entry["kernel"] == "axpy"]


def test_trials_run_on_copies_in_a_worker_on_the_arrays_device(gpu, torch):
    y, x = torch.ones(N, device="cuda:1"), torch.arange(N, dtype=torch.float32, device="cuda:1")
    before = gpu.thread_state
    with gpu.recording() as calls:
        result = kit.tune(kernel_of(64, 256, 2048), [y, x, 2.0, N], expect=reference, jobs=1)
    assert kit.statuses("B", result) == {64: "ok", 256: "ok", 2048: "launch_error"}
    assert (result.best.config, result.verified) == ({"B": 256}, True)
    assert [kit.by("B", result)[block].time for block in (64, 256)] == pytest.approx([1600e-6, 400e-6], rel=0.01)
    assert {entry["device"] for entry in workers_launches(gpu)} == {1}
    assert not calls.launches
    assert set(y.tolist()) == {1}
    assert gpu.thread_state == before


def test_arguments_are_read_after_their_producers_work_and_a_wrong_output_is_caught(gpu, exchange):
    ones, producers = np.ones(N, np.float32), [gpu.new_stream(), gpu.new_stream()]
    y, x = exchange.InterfaceArray(ones, stream=producers[0]), exchange.DLPackArray(ones, stream=producers[1])
    writes = {array.memory.ctypes.data: gpu.work(stream) for array, stream in zip((y, x), producers, strict=True)}
    expected = np.full(N, 3, np.float32)
    expected[617] = 4
    with gpu.recording() as calls, pytest.raises(ks.TuningError, match="617"):
        kit.tune(kernel_of(64), [y, x, 2.0, N], expect={"y": expected}, jobs=1)
    reads = calls.named("cuMemcpyDtoH")
    assert {each.arguments["source"] for each in reads} == writes.keys()
    assert all(each.follows(writes[each.arguments["source"]]) for each in reads)


def test_a_miss_tunes_once_and_a_hit_is_one_call_on_either_device(gpu, cupy, tmp_path):
    options = {"key": "n", "tuned": tmp_path / "axpy.json"}
    fast = ks.autotuned(kernel_of(64, 256), expect=reference, exam=False, quiet=True, jobs=1, **options)
    y, x = cupy.ones(N, "f4"), cupy.ones(N, "f4")
    with cupy.cuda.Stream() as stream, gpu.recording() as calls:
        fast(y, x, 2.0, N)
    assert (calls.launch.block, calls.launch.stream) == ((256, 1, 1), stream.ptr)
    assert set(y.get()) == {3}
    assert workers_launches(gpu)

    with gpu.recording() as calls:
        fast(x, y, 0.5, N)
    assert len(calls) == 1
    assert calls.launch.unpack("QQfi") == (x.data.ptr, y.data.ptr, 0.5, N)

    with cupy.cuda.Device(1):
        elsewhere = [cupy.ones(N, "f4"), cupy.ones(N, "f4"), 1.0]
    shipped, stream = ks.autotuned(kernel_of(64, 256), on_miss="nearest", **options), gpu.new_stream(device=1)
    with gpu.capturing(stream) as graph:
        fast(*elsewhere, N, stream=stream)
        shipped(*elsewhere, N - 4, stream=stream)
        with pytest.raises(ks.TuningError, match="yet to be checked on such a shape"):
            shipped(*elsewhere, N - 1, stream=stream)
    assert [(each.device, each.block[0]) for each in graph.calls] == [(1, 256)] * 2
    assert not workers_launches(gpu)


def test_a_miss_copies_its_arguments_after_the_given_streams_work(gpu, library):
    def expect(y, x, a, n):
        assert gpu.is_over(written)
        raise InterruptedError  # the rest of the run would show nothing more

    written = gpu.work(stream := gpu.new_stream())
    with pytest.raises(InterruptedError):
        ks.autotuned(kernel_of(64, 256), expect=expect)(library.ones(N), library.ones(N), 2.0, N, stream=stream)


@pytest.mark.system
def test_a_worker_destroys_a_modules_textures_with_it(gpu):
    """It has more configurations than a worker keeps loaded."""
    source = """texture<float, 2> picture;
      __global__ void look(float *out) { out[threadIdx.x] = tex2D(picture, threadIdx.x, block_size_x); }"""
    space, textures = {"block_size_x": list(range(1, 19))}, {"picture": np.ones((4, 64), np.float32)}
    kernel_tuner.tune_kernel("look", source, 64, [np.zeros(64, np.float32)], space, texmem_args=textures, quiet=True)
    counts = collections.Counter(entry["name"] for entry in gpu.take_logs())
    assert counts["cuTexObjectCreate"] >= 18
    assert counts["cuTexObjectDestroy"] == counts["cuArrayDestroy"] == counts["cuModuleUnload"] > 0


def test_an_observer_keeps_the_second_device_busy_from_a_thread_and_its_graph_is_destroyed(gpu):
    def sustained(probe):
        with probe.sustained(0.01):
            return {"registers": probe.resources()[0].registers}

    result = kit.tune(kernel_of(64), observers=[sustained], device=1, exam=False, jobs=1)
    log = gpu.take_logs()
    counts = collections.Counter(entry["name"] for entry in log)
    assert 4 < result.best.metrics["registers"] < 32
    assert {entry["device"] for entry in log} <= {1, None}
    assert counts["cuGraphInstantiateWithFlags"] == counts["cuGraphDestroy"] == counts["cuGraphExecDestroy"] >= 2


@pytest.mark.system
def test_a_function_gets_cupy_arrays_on_their_device_and_its_time_is_that_of_its_launches(
    gpu, cupy, tmp_path, monkeypatch
):
    (tmp_path / "cupy.py").write_text("from fake_cuda.cupy import *")
    monkeypatch.syspath_prepend(tmp_path)
    kernel = kernel_of(64, 256)

    def in_halves(config, x):
        y = cupy.zeros(N, "f4")
        for _ in range(2):
            kernel.using(config)(y, x, 1.0, N)
            y.get()
        return y

    with cupy.cuda.Device(1):
        x = cupy.ones(N, "f4")
    result = kit.tune(ks.Function(in_halves, space=kernel.space), [x], expect=np.full(N, 2), jobs=1)
    assert [kit.by("B", result)[block].time for block in (64, 256)] == pytest.approx([3200e-6, 800e-6], rel=0.01)
    assert {entry["device"] for entry in workers_launches(gpu)} == {1}


def test_numbers_at_a_misaligned_address_are_compared_without_a_kernel_that_would_fault_on_them(gpu):
    device = get_backend("cuda").open(find_device("cuda", 0))
    expected = np.arange(8, dtype=np.float32)
    got = np.where(expected == 5, -1, expected)
    shifted = device.hold(np.frombuffer(b"\0" + got.tobytes(), np.uint8)).part(1, got.nbytes)
    with gpu.recording() as calls:
        mismatch = device.compare(shifted, device.hold(expected.view(np.uint8)), got.dtype, Tolerance())
    assert mismatch == Mismatch(count=1, worst=5)
    assert not calls.launches
