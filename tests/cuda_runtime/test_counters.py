"""`Counters` in a worker, on the stand-in CUPTI. There, metric i reads i + 1 times the launches in its range."""

import cupti_kit
import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.compat import kernel_tuner
from kernsmith.compat.kernel_tuner.observers.ncu import NCUObserver
from kernsmith.observers import Counters
from kernsmith.observers.cupti import CONSTANTS

pytestmark = [pytest.mark.own_processes, pytest.mark.compiler("c++")]

READ, ADDS = "dram__bytes_read.sum", "smsp__sass_thread_inst_executed_op_fadd_pred_on.sum"  # two passes
INSUFFICIENT_PRIVILEGES, UNKNOWN = 35, 999


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    pytest.importorskip("cuda.bindings.driver")
    cupti_kit.build_stand_in(directory := tmp_path_factory.mktemp("cupti"))
    return directory


@pytest.fixture(autouse=True)
def _on_stand_in(stand_in, monkeypatch):
    monkeypatch.syspath_prepend(stand_in)


def kernel_of(*blocks):
    return kit.kernel("cuda", space={"B": list(blocks)}, block="B", grid="ceil_div(n, B)")


def tune(kernel, *observers, **options):
    return kit.tune(kernel, observers=observers, **{"exam": False, "jobs": 1} | options)


def sessions(gpu):
    """The calls to CUPTI from each enabling to its disabling, without the prefix of their names."""
    found = []
    for entry in gpu.take_logs():
        if (name := entry["name"].removeprefix("cuptiRangeProfiler")) == "Enable":
            found.append([])
        if found and entry["name"].startswith("cupti"):
            found[-1].append(entry | {"name": name})
    return found


@pytest.mark.system
def test_each_pass_counts_one_run_from_restored_arrays_and_nothing_is_timed_under_the_profiler(gpu):
    args, expect = kit.axpy_data()

    def left_by_the_passes(probe):
        with probe.borrow_plan(1) as staged:
            return {"off_by": abs(staged.outputs["y"]() - expect["y"]).max()}

    counters, options = Counters({"read": READ, "adds": ADDS, "again": READ}), {"metrics": {"both": "read + adds"}}
    result = tune(kernel_of(64, 256), counters, left_by_the_passes, args=args, expect=expect, device=1, **options)
    for block, seconds in {64: 1600e-6, 256: 400e-6}.items():
        trial = kit.by("B", result)[block]
        assert trial.metrics == {"read": 1, "adds": 2, "again": 1, "both": 3, "off_by": pytest.approx(0, abs=1e-5)}
        assert trial.time == pytest.approx(seconds, rel=0.01)

    rehearsal, *trials = sessions(gpu)
    assert not any(each["work"] for each in rehearsal[1:])
    assert len(trials) >= 2
    one_pass = [
        ("Start", {"cuMemcpyDtoDAsync", "sweep"}),
        ("PushRange", set()),
        ("PopRange", {"axpy"}),
        ("Stop", set()),
    ]
    for enable, *calls in trials:
        assert enable["detail"] == gpu.primary[1].handle
        assert [(each["name"], set(each["work"])) for each in calls if each["name"] in dict(one_pass)] == one_pass * 2
        assert not any(each["work"] for each in calls if each["name"] not in dict(one_pass))
        assert all(each["is_idle"] for each in calls)
        assert [each["detail"] for each in calls if each["name"] == "SetConfig"] == [CONSTANTS["AutoRange"]]
        assert calls[-1]["name"] == "Disable"


def test_a_plan_of_several_launches_is_counted_as_a_whole():
    args, _ = kit.axpy_data()
    expect = {"y": args[0] + 6 * args[1].astype(float)}
    best = tune(cupti_kit.repeated(kernel_of(64), 3), Counters([READ, ADDS]), args=args, expect=expect).best
    assert best.metrics == {READ: 3, ADDS: 6}


@pytest.mark.system
def test_a_function_is_counted_without_what_checks_it(gpu, cupy, stand_in):
    (stand_in / "cupy.py").write_text("from fake_cuda.cupy import *")
    kernel = kernel_of(64)

    def twice(config, y, x):
        for _ in range(2):
            kernel.using(config)(y, x, 1.0, kit.N)
        return y

    args = [cupy.zeros(kit.N, "f4"), cupy.ones(kit.N, "f4")]
    result = tune(ks.Function(twice, space=kernel.space), Counters(READ), args=args, expect=np.full(kit.N, 2))
    assert result.best.metrics == {READ: 2}
    assert [each["work"] for each in sessions(gpu)[-1] if each["name"] == "PopRange"] == [["axpy", "axpy"]]


@pytest.mark.parametrize(
    ("metric", "failure", "error", "message"),
    [
        (READ, f"cuptiRangeProfilerStart:1={INSUFFICIENT_PRIVILEGES}", ks.DeviceError, "not permitted: run as root"),
        ("dram__bytes_red.sum", "", ks.UsageError, f"did you mean {READ}"),
    ],
)
def test_a_refusal_is_one_error_before_the_search(gpu, monkeypatch, metric, failure, error, message):
    monkeypatch.setenv(cupti_kit.FAILURES, failure)
    with pytest.raises(error, match=message):
        tune(kernel_of(64, 256), Counters(metric))
    assert "axpy" not in {entry["kernel"] for entry in gpu.take_logs()}


def test_a_failed_pass_loses_only_its_readings_and_turns_the_profiler_off(gpu, monkeypatch):
    monkeypatch.setenv(cupti_kit.FAILURES, f"cuptiRangeProfilerStop:2={UNKNOWN}")  # the first is the rehearsal's
    with pytest.warns(ks.KernsmithWarning, match="cuptiRangeProfilerStop failed with CUPTI_ERROR_UNKNOWN"):
        result = tune(kernel_of(64, 256), Counters(READ))
    assert kit.statuses("B", result) == {64: "ok", 256: "ok"}
    assert result.trials[1].metrics == {READ: 1}
    assert [each["name"] for each in sessions(gpu)[1][-2:]] == ["Stop", "Disable"]


def test_a_worker_whose_profiler_stays_on_is_given_up(monkeypatch):
    monkeypatch.setenv(cupti_kit.FAILURES, f"cuptiRangeProfilerDisable:2={UNKNOWN}")
    with pytest.raises(ks.TuningError, match="crash: the profiler could not be turned off"):
        tune(kernel_of(64), Counters(READ))


def test_kernel_tuners_observer_gives_each_configuration_its_counters():
    (y, x, a, n), _ = kit.axpy_data()
    observer, space = NCUObserver([READ, ADDS]), {"block_size_x": [64, 256]}
    options = {"observers": [observer], "metrics": {"both": lambda p: p[READ] + p[ADDS]}, "exam": False, "quiet": True}
    args = [y, x, np.float32(a), np.int32(n)]
    results, _ = kernel_tuner.tune_kernel("axpy", kit.source("cuda"), n, args, space, **options)
    assert [(each[READ], each[ADDS], each["both"]) for each in results] == [(1, 2, 3)] * 2
    assert observer.get_results() == {READ: 1, ADDS: 2}
