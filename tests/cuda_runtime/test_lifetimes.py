"""What is allocated, copied and freed, and when. The `gpu` fixture fails a test that frees too early, or twice."""

import gc
import weakref

import kit
import numpy as np
import pytest
import scipy.sparse

import kernsmith as ks
from kernsmith.backends.cuda.texture import TextureObject
from kernsmith.backends.host.page_lock import is_page_locked, page_lock
from kernsmith.backends.plan import Texture


def copied_bytes(calls, direction):
    return sum(each.arguments["nbytes"] for each in calls.named(f"cuMemcpy{direction}"))


@pytest.mark.usefixtures("no_collector")
def test_host_arrays_are_copied_in_and_only_the_written_one_back_and_all_is_freed(gpu):
    launcher = kit.kernel("cuda").using()
    for seed in range(2):
        args, expect = kit.axpy_data(1000, seed)
        args[1] = np.concatenate([args[1], args[1]])
        with gpu.recording() as calls:
            launcher(*args)
        np.testing.assert_allclose(args[0], expect["y"], atol=1e-6)
        assert (copied_bytes(calls, "HtoD"), copied_bytes(calls, "DtoH")) == (12_000, 4_000)
        assert all(map(calls.launch.follows, calls.named("cuMemcpyHtoD")))
        assert calls.allocations
        assert all(block.is_freed for block in calls.allocations)


def test_a_call_that_only_reads_a_host_array_waits_and_copies_nothing_back(gpu, library):
    y = library.ones(8)
    with gpu.recording() as calls:
        kit.kernel("cuda").using()(y, np.ones(8, np.float32), 1.0, 8)
    assert calls.launch.pointers[0] == library.address(y)
    assert (copied_bytes(calls, "HtoD"), copied_bytes(calls, "DtoH")) == (32, 0)
    assert gpu.is_over(calls.launch)


def test_a_call_that_waits_reports_its_kernels_fault(gpu, cupy):
    with gpu.failing("cuStreamSynchronize", "ILLEGAL_ADDRESS"), pytest.raises(ks.KernsmithError, match="faulted"):
        kit.kernel("cuda").using()(cupy.ones(8, "f4"), np.ones(8, np.float32), 1.0, 8)


def test_a_tensor_on_the_host_is_copied_like_any_host_array(gpu, torch):
    launcher, x = kit.kernel("cuda").using(), torch.ones(8, device="cuda")
    for y in (torch.ones(8, device="cuda"), torch.ones(8), torch.ones(8, device="cuda")):
        with gpu.recording() as calls:
            launcher(y, x, 2.0, 8)
        assert (calls.launch.pointers[0] == y.data_ptr()) == y.is_cuda
        assert set(y.tolist()) == {3}


def test_host_arrays_that_overlap_do_so_on_the_device(gpu):
    whole = np.arange(12, dtype=np.float32)
    with gpu.recording() as calls:
        kit.kernel("cuda").using()(whole[8:], whole[2:], 1.0, 4)
    y, x = calls.launch.pointers
    assert y - x == 24
    assert whole.tolist() == [*range(8), 10, 12, 14, 16]


@pytest.mark.parametrize("function", ["cuMemcpyHtoD", "cuLaunchKernel", "cuMemcpyDtoH"])
def test_a_call_that_fails_frees_its_copies_and_leaves_the_arrays_alone(gpu, function):
    launcher, y = kit.kernel("cuda").using(), np.ones(8, np.float32)
    with gpu.recording() as calls, gpu.failing(function, "ILLEGAL_ADDRESS"), pytest.raises(ks.KernsmithError):
        launcher(y, y.copy(), 1.0, 8)
    gc.collect()
    assert calls.allocations
    assert all(block.is_freed for block in calls.allocations)
    assert set(y) == {1}


@pytest.mark.usefixtures("no_collector")
def test_a_launcher_keeps_no_array_alive(gpu, library, exchange):
    launcher, ones = kit.kernel("cuda").using(), np.ones(8, np.float32)
    for make in (lambda: library.ones(8), lambda: exchange.InterfaceArray(ones, stream=1)):
        for _ in range(2):
            with gpu.recording() as calls:
                launcher(make(), make(), 1.0, 8)
            assert [gpu.block_at(address).is_freed for address in calls.launch.pointers] == [True, True]
    reference = weakref.ref(host := ones.copy())
    launcher(host, ones, 1.0, 8)
    del host
    assert reference() is None


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("kind", ["InterfaceArray", "DLPackArray"])
def test_an_array_that_names_no_stream_lives_until_its_launch_has_run(gpu, exchange, kind):
    launcher, stream = kit.kernel("cuda").using(), gpu.new_stream(1)

    def launched():
        with gpu.recording() as calls:
            launcher(*(getattr(exchange, kind)(np.ones(8, np.float32), 1) for _ in range(2)), 1.0, 8, stream=stream)
        assert not calls.waits
        return [*map(gpu.block_at, calls.launch.pointers)]

    early = launched() + launched()
    gc.collect()
    assert not any(block.is_freed for block in early)
    gpu.synchronize(1, stream)
    late = launched()
    assert [block.is_freed for block in early + late] == [True] * 4 + [False] * 2
    gpu.synchronize(1, stream)
    gc.collect()
    assert all(block.is_freed for block in late)


def test_a_captured_dlpack_array_lives_as_long_as_the_graph(gpu, exchange):
    with gpu.capturing(stream := gpu.new_stream()) as graph:
        arrays = (exchange.DLPackArray(np.ones(8, np.float32)) for _ in range(2))
        kit.kernel("cuda").using()(*arrays, 1.0, 8, stream=stream)
    gc.collect()
    gpu.replay(graph)
    gpu.synchronize(0)
    gpu.cuGraphDestroy(graph.handle)
    gc.collect()
    assert all(gpu.block_at(address).is_freed for address in graph.calls.launch.pointers)


def test_the_copy_back_to_a_page_locked_array_is_awaited(gpu):
    page_lock(memory := np.zeros(32, np.uint8))
    with gpu.recording() as calls:
        kit.kernel("cuda").using()(memory.view(np.float32), np.ones(8, np.float32), 1.0, 8)
    (download,) = calls.named("cuMemcpyDtoH")
    assert any(each.follows(download) for each in calls.named("cuStreamSynchronize"))


def test_a_module_outlives_its_kernel_since_queued_work_may_use_it(gpu, cupy):
    with gpu.recording() as calls:
        kernel = kit.kernel("cuda", preamble="// Loaded by no other test.\n")
        kernel.using()(cupy.ones(8, "f4"), cupy.ones(8, "f4"), 1.0, 8)
        del kernel
        gc.collect()
    assert not gpu.is_over(calls.launch)
    assert not calls.launch.module.is_freed


def with_scale(scale):
    return kit.kernel("cuda", "y[i] = scale;", preamble="__constant__ float scale;\n", constants={"scale": scale})


def test_kernels_with_different_constants_do_not_overwrite_each_others(gpu, cupy):
    y, stream = cupy.ones(8, "f4"), gpu.new_stream()
    with gpu.recording() as calls:
        for scale in (2, 3, 2):
            with_scale(np.float32(scale)).using()(y, y, 1.0, 8, stream=stream)
    variables = [variable for each in calls.launches for variable in each.module.variables.values()]
    assert [each.data.view(np.float32).item() for each in variables] == [2, 3, 2]
    assert all(map(calls.launches[-1].follows, calls.named("cuMemcpyHtoD")))
    assert len(calls.named("cuModuleLoad")) == 2


def test_a_module_whose_constant_does_not_fit_is_unloaded(gpu, cupy):
    with gpu.recording() as calls, pytest.raises(ks.LaunchError, match="holds 4 bytes"):
        with_scale(np.ones(2, np.float32)).using()(cupy.ones(8, "f4"), cupy.ones(8, "f4"), 1.0, 8)
    (loaded,) = calls.named("cuModuleLoad")
    assert loaded.resource.is_freed


@pytest.mark.parametrize("current", [None, 1])
def test_memory_is_page_locked_once_and_unlocked_once_as_it_goes(gpu, current):
    gpu.set_device(current)
    memory, before = np.zeros(4096, np.uint8), gpu.thread_state
    address = memory.ctypes.data
    with gpu.recording() as calls:
        page_lock(memory)
        page_lock(memory)
        assert is_page_locked(address + 100)
        del memory
    assert calls.named("cuMemHost").names == ["cuMemHostRegister", "cuMemHostUnregister"]
    assert not is_page_locked(address)
    assert gpu.thread_state == before


@pytest.mark.parametrize("current", [None, 0])
def test_a_workspace_is_freed_on_its_own_device_whichever_is_current(gpu, cupy, current):
    with cupy.cuda.Device(1):
        a, out = cupy.ones((256, 256), "f4"), cupy.ones((256, 256), "f4")
    gpu.set_device(current)
    with gpu.recording() as calls:
        ks.ops.matmul(a, a, out=out, schedule={"LOOP": "fma", "SPLIT_K": 2})
    (workspace,) = calls.named("cuMemAllocFromPoolAsync")
    assert workspace.resource.is_freed


def test_a_thread_with_no_context_frees_its_copies_of_host_arrays(gpu, in_new_thread):
    with gpu.recording() as calls:
        in_new_thread(kit.launched, kit.kernel("cuda").using())
    assert [each.resource.is_freed for each in calls.named("cuMemAlloc")] == [True, True]


def test_a_sparse_matrix_that_is_dropped_during_a_capture_leaves_the_graph_whole(gpu):
    with gpu.recording() as calls:
        product = ks.ops.spmv(scipy.sparse.identity(8, np.float32), format="csr_scalar")
    with gpu.capturing(gpu.new_stream()):
        del product
        gc.collect()
    assert {each.resource.is_freed for each in calls.named("cuMemAlloc")} == {True}


@pytest.mark.parametrize("refused", ["cuMemcpy3D", "cuTexObjectCreate"])
def test_a_texture_that_the_driver_refuses_leaves_no_array_behind(gpu, refused):
    texture = Texture("picture", bytes(64), np.dtype(np.int32), (4, 4), filter="linear")
    refusal = pytest.raises(ks.LaunchError, match="making the texture picture")
    with gpu.recording() as calls, gpu.failing(refused, "INVALID_VALUE"), refusal:
        TextureObject(texture)
    assert len(calls.named("cuArray3DCreate")) == len(calls.named("cuArrayDestroy")) == 1
