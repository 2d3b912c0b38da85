"""What a process has loaded stays bounded, and nothing that is in use goes."""

import gc
import multiprocessing
import sys
import weakref

import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.backends.host.library import Library
from kernsmith.backends.opencl.program import OpenCLProgram
from kernsmith.cache.once import Once
from kernsmith.kernel.launch import dispatch, modules
from kernsmith.ops.calling.call import forget_calls

cl = pytest.importorskip("pyopencl")
cla = pytest.importorskip("pyopencl.array")


@pytest.fixture
def unloaded(monkeypatch, no_collector):
    """Makes room for one module, and lists those that are unloaded."""
    gone = []

    def noting(unload):
        return lambda module: gone.append(weakref.ref(module)) or unload(module)

    monkeypatch.setattr(modules, "_modules", Once(1, modules._LoadedModule.release))
    for kind in (Library, OpenCLProgram):
        monkeypatch.setattr(kind, "unload", noting(kind.unload))
    return gone


def filling(backend, value):
    return kit.kernel(backend, f"y[i] = {value};").using()


@pytest.mark.parametrize("backend", ["c", "opencl"])
def test_only_a_module_that_no_launcher_holds_is_unloaded_and_it_can_come_back(backend, unloaded):
    held = filling(backend, 1)
    assert kit.launched(held) == 1
    assert [kit.launched(filling(backend, value)) for value in (2, 3, 2)] == [2, 3, 2]
    assert [module() for module in unloaded] == [None, None]
    assert kit.launched(held) == 1


def test_an_opencl_kernel_that_is_still_queued_outlives_its_program(unloaded):
    queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))
    y, x, gate = cla.to_device(queue, np.zeros(8, "f4")), cla.empty(queue, 8, "f4"), cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue, wait_for=[gate])
    try:
        filling("opencl", 2)(y, x, 1.0, 8)
        assert kit.launched(filling("c", 1)) == 1
        assert len(unloaded) == 1
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert y.get().tolist() == [2] * 8


@pytest.mark.system
def test_the_modules_of_captured_numbers_go_with_their_calls(unloaded):
    a = np.arange(4, dtype=np.float32).reshape(2, 2)
    for scale in (2.5, 3.5):
        forget_calls()
        product = ks.ops.matmul(a, a, epilogue=lambda acc: acc * scale, backend="opencl")  # noqa: B023
        np.testing.assert_array_equal(product, a @ a * scale)
    assert unloaded


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_unloads_nothing_of_its_parents(unloaded):
    assert kit.launched(filling("opencl", 2)) == 2
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int(kit.launched(filling("c", 1)) != 1 or bool(unloaded)))
    )
    child.start()
    child.join(60)
    status = child.exitcode
    child.kill()
    assert status == 0


def test_new_sizes_of_host_arrays_leave_nothing_behind(monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_SIGNATURES", 10)
    launcher, counts = filling("opencl", 2), []
    for sizes in (range(1, 21), range(1001, 1101)):
        assert {kit.launched(launcher, n) for n in sizes} == {2}
        gc.collect()
        counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 100
