"""CUPTI's real headers and host API, which need no GPU; and real counts. `cuda_runtime` has the order of the calls."""

import ctypes
import json
import subprocess
import sys

import cupti_kit
import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.backends.cuda import installation
from kernsmith.compat import kernel_tuner
from kernsmith.compat.kernel_tuner.observers.ncu import NCUObserver
from kernsmith.observers import Counters, cupti

READ, WRITTEN = "dram__bytes_read.sum", "dram__bytes_write.sum"
ADDS, THROUGHPUT = (
    "smsp__sass_thread_inst_executed_op_fadd_pred_on.sum",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed",
)


@pytest.mark.cuda_wheels
@pytest.mark.compiler("c++")
@pytest.mark.parametrize("major", [12, 13])
def test_every_structure_and_constant_is_as_the_headers_declare_it(major, tmp_path):
    facts = [f"CUPTI_{name} == {value}" for name, value in cupti.CONSTANTS.items()]
    for function, structure in cupti.STRUCTURES.items():
        name, size = structure.__name__, cupti.declared_size(structure)
        facts.append(f"std::is_same<decltype({function}), CUptiResult({name} *)>::value")
        facts.append(f"{name}_STRUCT_SIZE {'==' if major == 12 else '>='} {size}")
        facts.append(f"sizeof({name}) {'==' if major == 12 else '>='} {ctypes.sizeof(structure)}")
        for field, kind in structure._fields_:
            is_pointer = kind in (ctypes.c_void_p, ctypes.c_char_p) or issubclass(kind, ctypes._Pointer)
            facts.append(f"offsetof({name}, {field}) == {getattr(structure, field).offset}")
            facts.append(f"sizeof({name}::{field}) == {ctypes.sizeof(kind)}")
            facts.append(f"std::is_pointer<decltype({name}::{field})>::value == {int(is_pointer)}")
    headers = ["type_traits", "cupti_target.h", "cupti_profiler_host.h", "cupti_range_profiler.h"]
    lines = [*(f"#include <{each}>" for each in headers), *(f'static_assert({each}, "{each}");' for each in facts)]
    (tmp_path / "facts.cpp").write_text("\n".join(lines))
    cupti_kit.compile_with_headers(major, "-fsyntax-only", tmp_path / "facts.cpp")


SCHEDULES = {
    "one pass": [READ, WRITTEN],
    "two passes": [READ, ADDS],
    "many passes": [THROUGHPUT],
}
MISTAKES = {
    "dram__byte_read.sum": f"no metric dram__byte_read.sum on GH100 (did you mean {READ}?)",
    "dram__bytes_read": f"(did you mean {READ}?)",
    "DRAM__bytes_read.summ": f"(did you mean {READ}?)",
    "dram__bytes_read.sum.per_sec": f"(did you mean {READ}.per_second?)",
    "lts__t_sector_hit_rate.pc": "(did you mean lts__t_sector_hit_rate.pct?)",
    "sm__throughput": f"(did you mean {THROUGHPUT}?)",
    "flops": "no metric flops on GH100 (`ncu --query-metrics --chips gh100` lists",
    "launch__registers_per_thread": "is Nsight Compute's own",
}


@pytest.fixture(scope="module")
def on_gh100():
    """The passes of each schedule, and the error of each mistake. CUPTI stays loaded, so this has its own process."""
    script = f"""
        import json, pathlib
        from kernsmith.observers.counter_schedule import CounterSchedule
        from kernsmith.observers.cupti import Cupti

        def passes(metrics):
            try:
                return CounterSchedule(cupti, "GH100", metrics).passes
            except ks.UsageError as error:
                return str(error)

        cupti = Cupti(pathlib.Path({str(cupti_kit.library_without_driver())!r}))
        cases = {SCHEDULES | {name: [WRITTEN, name] for name in MISTAKES}!r}
        found = {{case: passes(metrics) for case, metrics in cases.items()}}
        found["loaded"] = sorted({{line.split()[-1] for line in open("/proc/self/maps") if "libnvperf" in line}})
        print(json.dumps(found))
    """
    return json.loads(kit.run_script(script))


@pytest.mark.cuda_wheels
def test_the_real_host_api_schedules_metrics_in_passes(on_gh100):
    assert (on_gh100["one pass"], on_gh100["two passes"]) == (1, 2)
    assert on_gh100["many passes"] > 2


@pytest.mark.parametrize("name", MISTAKES)
def test_an_unknown_metric_gets_its_likely_spelling(on_gh100, name):
    assert MISTAKES[name] in on_gh100[name]


def test_cupti_gets_the_libraries_of_its_own_release(on_gh100):
    beside = cupti_kit.library_without_driver().parent.glob("libnvperf_*")
    assert on_gh100["loaded"] == sorted(str(each.resolve()) for each in beside)


def test_cupti_is_found_in_a_toolkit_and_a_missing_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    monkeypatch.setattr(installation, "cuda_major", lambda: 12)
    monkeypatch.setattr(installation, "_toolkit_roots", lambda major: [tmp_path])
    (directory := tmp_path / "extras/CUPTI/lib64").mkdir(parents=True)
    (directory / "libcupti.so.13").touch()
    with pytest.raises(ks.DeviceError, match=r'\(nvidia-cuda-cupti-cu12\).* pip install "\.\[counters\]"'):
        installation.find_cupti()
    (directory / "libcupti.so.12").touch()
    assert installation.find_cupti() == directory / "libcupti.so.12"


def test_a_damaged_cupti_and_one_without_the_range_profiler_are_refused(tmp_path):
    (path := tmp_path / "libcupti.so.12").touch()
    with pytest.raises(ks.DeviceError, match="CUPTI cannot be loaded"):
        cupti.Cupti(path)
    source = b"int cuptiProfilerInitialize(void *p) { return 0; }"
    subprocess.run(["cc", "-shared", "-o", path, "-xc", "-"], input=source, check=True)
    with pytest.raises(ks.DeviceError, match="too old to have the range profiler"):
        cupti.Cupti(path)


def test_readings_are_named_by_their_metrics_or_by_the_user():
    assert Counters(READ).names == [READ]
    assert Counters((READ, WRITTEN, READ)).names == [READ, WRITTEN]
    assert Counters({"read": READ}).names == ["read"]


@pytest.mark.parametrize("metrics", [[], {}, None, "", 3, [READ, 3], {"read": [READ]}, [READ + "\0x"], b"dram"])
@pytest.mark.parametrize("kind", [Counters, NCUObserver])
def test_anything_but_names_is_refused(kind, metrics):
    with pytest.raises(ks.UsageError, match="metrics are names"):
        kind(metrics)


def test_another_backend_is_refused_before_the_search():
    with pytest.raises(ks.DeviceError, match="hardware counters need the cuda backend, and this kernel runs on c$"):
        kit.tune(kit.kernel("c"), observers=[Counters(READ)])


def test_an_ncu_observer_does_not_apply_clocks():
    arguments = ["k", 'extern "C" float k() { return 1; }', 1, [], {"nvml_gr_clock": [1000]}]
    with pytest.raises(ks.UsageError, match="nvml_gr_clock needs an NVMLObserver"):
        kernel_tuner.tune_kernel(*arguments, observers=[NCUObserver([READ])], lang="C", quiet=True)


# On a GPU


def counted(kernel, args, metrics, **options):
    try:
        return kit.tune(kernel, args, observers=[Counters(metrics)], exam=False, **options)
    except ks.DeviceError as error:
        if "hardware counters are not permitted" in str(error):
            pytest.skip(str(error))
        raise


def copy_kernel():
    return kit.kernel("cuda", "y[i] = x[i];", space={"B": [128, 256]}, block="B", grid="ceil_div(n, B)")


@pytest.mark.gpu
def test_the_counted_bytes_of_a_copy_agree_with_its_size():
    """Some of what it wrote is still in L2 when it ends. At 2 GiB, an L2 of 100 MB is under 5% of that."""
    x = np.random.default_rng(0).random(1 << 29, np.float32)  # random, so that the hardware cannot compress it
    result = counted(copy_kernel(), [np.zeros_like(x), x, 0.0, len(x)], [READ, WRITTEN], expect={"y": x})
    assert kit.statuses("B", result) == {128: "ok", 256: "ok"}
    for trial in result.trials:
        assert [trial.metrics[READ], trial.metrics[WRITTEN]] == pytest.approx([x.nbytes, x.nbytes], rel=0.05)


@pytest.mark.gpu
@pytest.mark.parametrize("launches", [1, 2])
def test_every_pass_of_an_in_place_plan_starts_from_the_original_data(launches):
    """A launch adds only to what is below 2. So from the third on, launches on the same data would add nothing."""
    kernel, n = kit.kernel("cuda", "if (y[i] < 2) y[i] = __fadd_rn(y[i], x[i]);"), 1 << 22
    args = [np.zeros(n, np.float32), np.ones(n, np.float32), 0.0, n]
    metrics = {"adds": ADDS, "stores": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum", "busy": THROUGHPUT}
    best = counted(cupti_kit.repeated(kernel, launches), args, metrics, expect={"y": np.full(n, launches)}).best
    assert best.metrics["adds"] == launches * n
    assert best.metrics["stores"] == pytest.approx(launches * n * 4 / 32, rel=0.01)
    assert 0 < best.metrics["busy"] <= 100


@pytest.mark.gpu
def test_counting_leaves_the_times_as_they_are():
    x = np.random.default_rng(0).random(1 << 24, np.float32)
    args, expect = [np.zeros_like(x), x, 0.0, len(x)], {"y": x}
    with_counters = kit.by("B", counted(copy_kernel(), args, [READ, ADDS], expect=expect))
    for block, trial in kit.by("B", kit.tune(copy_kernel(), args, expect=expect, exam=False)).items():
        assert with_counters[block].time == pytest.approx(trial.time, rel=0.05)


@pytest.mark.gpu
def test_kernel_tuners_observer_counts_a_kernels_additions():
    source, n = kit.source("cuda", "y[i] = __fadd_rn(y[i], x[i]);"), 1 << 16
    args = [np.zeros(n, np.float32), np.ones(n, np.float32), np.float32(0), np.int32(n)]
    options = {"observers": [NCUObserver([ADDS])], "exam": False, "quiet": True}
    results, _ = kernel_tuner.tune_kernel("axpy", source, n, args, {"block_size_x": [64, 256]}, **options)
    assert [each[ADDS] for each in results] == [n, n]
