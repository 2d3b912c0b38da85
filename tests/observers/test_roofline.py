import dataclasses

import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.backends import find_device, get_backend
from kernsmith.observers import Roofline, ceilings


def rates(trial, flops, nbytes):
    """The ceilings that a trial's shares imply."""
    return flops / trial.time / trial.metrics["compute_share"], nbytes / trial.time / trial.metrics["memory_share"]


@pytest.mark.parametrize("driver", ["c", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_trial_is_held_against_the_same_measured_ceilings(driver):
    kernel = kit.kernel(driver, space={"HEAVY": [0, 1]})
    roofline = Roofline(flops="n * (1e6 if HEAVY else 1e-6)", bytes=lambda values: 12 * values["y"].size)
    light, heavy = kit.tune(kernel, observers=[roofline]).trials
    flops_s, bytes_s = rates(light, 1e-6 * kit.N, 12 * kit.N)
    assert rates(heavy, 1e6 * kit.N, 12 * kit.N) == pytest.approx((flops_s, bytes_s))
    assert 1e6 < flops_s < 1e15
    assert 1e6 < bytes_s < 1e14
    assert light.metrics["roofline"] == light.metrics["memory_share"] > light.metrics["compute_share"]
    assert heavy.metrics["roofline"] == heavy.metrics["compute_share"] > heavy.metrics["memory_share"]


def test_an_opencl_devices_ceilings_are_measured_too():
    info = find_device("opencl", None)
    device, kernels = get_backend("opencl").open(info), ceilings.Kernels(info, np.dtype(np.float32))
    assert 1e6 < ceilings.arithmetic_rate(device, kernels) < 1e15
    assert 1e6 < ceilings.copy_rate(device, kernels) < 1e14


def test_the_arithmetic_kernel_does_every_operation_that_is_counted():
    kernels = ceilings.Kernels(find_device("c", None), np.dtype(np.float64))
    values = np.random.default_rng(0).uniform(-1, 1, kernels.size)
    chains = values + np.arange(kernels.defines["CHAINS"])[:, None] / 128
    for _ in range(kernels.defines["STEPS"]):
        chains = chains * chains - float(np.float32(1.9))
    kernel = ks.Kernel(kernels.path, "multiply_add", backend="c", defines=kernels.defines)
    assert kit.tune(kernel, [values, 1], expect={"values": chains.mean(0)}, atol=1e-5).verified


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_kernels_compile_for_a_gpu(nvrtc, dtype):
    gpu = dataclasses.replace(find_device("c", None), backend="cuda", kind="gpu", platform="CUDA", max_threads=1024)
    assert nvrtc.compile(ceilings.Kernels(gpu, np.dtype(dtype)).unit, "sm_90").names.keys() == {"copy", "multiply_add"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs flops= or bytes="),
        ({"flops": -1}, "flops must come to a number from 0 up, not -1"),
        ({"bytes": "12 *"}, 'Roofline\'s bytes "12 \\*"'),
        ({"flops": 1, "dtype": np.float16}, "float32 or float64, not float16"),
        ({"bytes": "12 * nn"}, "no parameter or argument nn \\(did you mean n\\?\\)"),
    ],
)
def test_a_mistake_is_reported_before_the_run(options, message):
    with pytest.raises(ks.UsageError, match=message):
        kit.tune(kit.kernel("c"), observers=[Roofline(**options)])


@pytest.mark.gpu
def test_a_streaming_kernel_on_a_gpu_is_near_its_roofline():
    args, _ = kit.axpy_data(1 << 26)
    kernel = kit.kernel("cuda", block=256, grid="ceil_div(n, 256)")
    readings = kit.tune(kernel, args, observers=[Roofline("2 * n", "12 * n")]).best.metrics
    assert 0.5 < readings["memory_share"] < 1.1
    assert 0.001 < readings["compute_share"] < 0.1


@pytest.mark.system
def test_other_clocks_have_their_own_ceilings(machine):
    kernel = kit.kernel("c++", space={"CORE": [600, 900], "P": [0, 1]})
    observers = [ks.observers.Clocks("CORE", settle_s=0.001, gpu=machine.gpu), Roofline(1e9, dtype=np.float64)]
    trials = kit.tune(kernel, observers=observers).trials
    assert trials[0].metrics.keys() == {"roofline", "compute_share"}
    floors = {(t.config["CORE"], f"{t.metrics['roofline'] * t.time:.9e}") for t in trials}
    assert len(floors) == len({rate for _, rate in floors}) == 2
