"""`Kernel.using` on host arrays, on every backend."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.kernel.source_spec import SourceSpec


@pytest.fixture
def plans(monkeypatch):
    """A list that grows each time a call is planned."""
    made, plan = [], SourceSpec.plan
    monkeypatch.setattr(SourceSpec, "plan", lambda *args, **more: made.append(1) or plan(*args, **more))
    return made


def test_outputs_are_written_back_for_every_size_and_scalar(backend):
    launcher = kit.kernel(backend).using()
    for n, a in [(1000, 2.0), (1000, -0.5), (70, 3), (1, np.float32(2)), (1000, np.float64(4)), (0, 1.0), (70, True)]:
        (y, x, _, _), _ = kit.axpy_data(n)
        expected = y + float(a) * x.astype(np.float64)
        launcher(y, x, a, n)
        np.testing.assert_allclose(y, expected, atol=1e-5)


@pytest.mark.parametrize("grid", ["ceil_div(n, 64)", lambda p: -(-p["n"] // 64)])
def test_a_scalar_that_the_geometry_does_not_read_costs_no_planning(grid, plans):
    launcher, y, x = kit.kernel("opencl", grid=grid).using(), np.zeros(100, np.float32), np.ones(100, np.float32)
    for a in range(10):
        launcher(y, x, float(a), 50)
    assert len(plans) == 1
    launcher(y, x, 1.0, 100)
    assert (y[0], y[99]) == (46, 1)


@pytest.mark.parametrize("read", [lambda p: p.get("a"), lambda p: {**p}["a"], lambda p: p["n"] < 200 or p["a"]])
def test_a_geometry_function_sees_every_change_to_what_it_reads(read):
    launcher = kit.kernel("opencl", "y[i] = 1;", grid=lambda p: int(read(p))).using()
    for a, n in [(1.0, 64), (1.0, 256), (3.0, 256), (2.0, 256)]:
        y = np.zeros(256, np.float32)
        launcher(y, y, a, n)
        assert y.sum() == 64 * a


def test_mistakes_are_named_after_the_call_is_known_too(driver):
    parameters = "GLOBAL float *__restrict y, GLOBAL const float *x, float a, int k, int n"
    launcher = kit.kernel(driver, parameters=parameters).using()
    whole, x = np.zeros(2000, np.float32), np.ones(1000, np.float32)
    y, frozen = whole[:1000], np.zeros(1000, np.float32)
    frozen.flags.writeable = False
    launcher(y, x, 2.0, 0, 1000)
    for args, message in [
        ((y, x.astype(np.float64), 2.0, 0, 1000), "x of axpy .*float64 array"),
        ((y, whole[::2], 2.0, 0, 1000), "strided"),
        ((y, x, 2.0, 2**31, 1000), "k of axpy .*overflows"),
        ((y, x, 1e300, 0, 1000), "a of axpy .*overflows"),
        ((y, x, 2.0, 0.5, 1000), "k of axpy"),
        ((y, x, 2.0, 0), "n missing"),
        ((y, whole[999:1999], 2.0, 0, 1000), "alias"),
        ((frozen, x, 2.0, 0, 1000), "y of axpy is read-only"),
    ]:
        with pytest.raises(ks.ArgumentError, match=message):
            launcher(*args)
    launcher(y, frozen, 2.0, 0, 1000)
    assert set(y) == {2}


def test_arrays_that_alias_do_so_on_the_device(driver):
    y, parameters = np.ones(1000, np.float32), "GLOBAL float *y, GLOBAL const volatile float *x, int n"
    kit.kernel(driver, "y[i] = 5; y[i] += x[i];", parameters).using()(y, y, 1000)
    assert set(y) == {10}


def test_structs_null_pointers_and_scalars_in_arrays_are_read_on_each_call(driver):
    parameters = "GLOBAL float *y, GLOBAL const float *x, Pair p, float a, int n"
    preamble = "typedef struct { int i; float f; } Pair;\n"
    launcher = kit.kernel(driver, "y[i] = (x ? x[i] : 0) + p.i + 1 / p.f + a;", parameters, preamble).using()
    y, x, a = np.zeros(4, np.float32), np.ones(4, np.float32), np.array(0, np.float32)
    for given, pair, expected in [
        (x, (1, 0.5), 14),
        (None, (2, 1), 23),
        (x, (0, 0.0), np.inf),
        (x, (0, -0.0), -np.inf),
    ]:
        a += 10
        launcher(y, given, pair, a, 4)
        assert y[0] == expected


def test_threads_share_a_launcher(driver):
    launcher = kit.kernel(driver).using()

    def accumulate(a):
        y, x = np.zeros(100, np.float32), np.ones(100, np.float32)
        for _ in range(50):
            launcher(y, x, a, 100)
        return set(y)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(accumulate, range(4))) == [{0}, {50}, {100}, {150}]


def test_a_launcher_keeps_no_array_alive(driver):
    launcher, y = kit.kernel(driver).using(), np.zeros(8, np.float32)
    launcher(y, y, 1.0, 8)
    reference = weakref.ref(y)
    del y
    gc.collect()
    assert reference() is None


class Exchanged:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_a_launcher_does_not_keep_a_dlpack_array_of_its_first_call(driver):
    launcher, x = kit.kernel(driver).using(), np.ones(10, np.float32)
    launcher(np.zeros(10, np.float32), Exchanged(x), 1.0, 10)
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


def test_cpu_tensors_and_dlpack_arrays_are_written_in_place(driver, torch):
    launcher, y, x = kit.kernel(driver).using(), torch.zeros(10), np.ones(10, np.float32)
    for args in [(y, x), (Exchanged(y), x), (Exchanged(y.numpy()), Exchanged(x))] * 2:
        launcher(*args, 1.0, 10)
    assert y.tolist() == [6] * 10
    assert kit.tune(kit.kernel(driver), [Exchanged(y), Exchanged(x), 2.0, 10], expect=lambda y, x, a, n: y + 2).verified
    x.flags.writeable = False
    with pytest.raises(ks.ArgumentError, match="read-only"):
        launcher(Exchanged(x), y, 1.0, 10)


def test_a_configuration_is_checked_against_the_space():
    space = ks.Space(P=[1, 2], ONLY=7).where("P < 5")
    kernel = kit.kernel("c", "y[i] = P / 2 + ONLY;", space=space, requires="n % P == 0")
    assert [kit.launched(kernel.using(P=value)) for value in (1, 1.0, 4)] == [7, 7.5, 9]
    assert kernel.using(P=2) is kernel.using({"P": np.int64(2), "ONLY": 7})
    assert kit.launched(pickle.loads(pickle.dumps(kit.kernel("c", block=1, grid=1))).using()) == 2
    for config, message in [({"ONLI": 1}, "did you mean ONLY"), ({}, "a value for P"), ({"P": 5}, '"P < 5"')]:
        with pytest.raises(ks.UsageError, match=message):
            kernel.using(config)
    with pytest.raises(ks.UsageError, match="such as result.best.config, not a Trial"):
        kernel.using(ks.Trial({"P": 1}, "ok"))
    with pytest.raises(ks.LaunchError, match='P=3.* fails the requirement "n % P == 0"'):
        kit.launched(kernel.using(P=3))


def test_tuning_tries_only_what_suits_the_arguments():
    kernel = kit.kernel("c", space={"P": [0, 3, 4, 5]}, requires=["n % P == 0", lambda P, x: len(x) / 200 > P])
    assert [trial.config for trial in kit.tune(kernel).trials] == [{"P": 4}]


def test_a_masked_array_is_taken_only_while_nothing_is_masked():
    launcher, y, x = kit.kernel("c").using(), np.zeros(4, np.float32), np.ma.array(np.ones(4, np.float32), mask=False)
    launcher(y, x, 2.0, 4)
    launcher(y, x, 2.0, 4)
    x[1] = np.ma.masked
    with pytest.raises(ks.ArgumentError, match=r"argument 1 of axpy: it is a masked array.*filled"):
        launcher(y, x, 2.0, 4)
    assert y.tolist() == [4] * 4
