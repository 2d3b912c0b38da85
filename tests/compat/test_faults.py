"""No bad configuration ends a script's run, or wins it."""

import json
import math
import tracemalloc

import numpy as np
import pytest

from kernsmith import CompileError, DeviceError, KernsmithWarning, LaunchError, TuningError, UsageError
from kernsmith.compat import kernel_tuner
from kernsmith.compat.kernel_tuner import util

ONES = [np.ones(4, np.float32)]
FILL = "for (int i = 0; i < 4; i++) y[i] = 1;"
FAULTS = f"""
#if A == 1
#error refused
#endif
  if (A == 2) abort();
  while (A == 3) {{ *(volatile float *)y = 0; }}
  if (A != 4) {{ {FILL} }}
  if (A == 5) y[4] = 0;
  return A == 6 ? -1 : A;"""


@pytest.mark.system
@pytest.mark.compiler("c++")
def test_each_failure_is_recorded_and_the_rest_are_measured(tune, monkeypatch):
    monkeypatch.setenv("KERNSMITH_TIMEOUT", "0.5")
    y = np.zeros(4, np.float32)
    with pytest.warns(KernsmithWarning) as warned:
        results, env = tune(FAULTS, {"A": range(1, 9)}, y, answer=ONES)
    assert [(type(each.get("__error__")), each.get("invalidity")) for each in results[:6]] == [
        (util.CompilationFailedConfig, None),
        (util.RuntimeFailedConfig, None),
        (util.RuntimeFailedConfig, "timeout"),
        (util.RuntimeFailedConfig, "correctness"),
        (util.RuntimeFailedConfig, "correctness"),
        (util.RuntimeFailedConfig, None),
    ]
    assert env["best_config"]["A"] == 7
    assert any("A=4 failed verification" in (text := str(each.message)) and "y[0]: got 0" in text for each in warned)
    assert not y.any()
    assert json.loads(json.dumps(results))[0]["__error__"] == "CompilationFailedConfig"


@pytest.mark.filterwarnings("ignore:.*cannot win")
def test_when_all_fail_one_error_shows_the_log(tune):
    with pytest.raises(TuningError, match=r"(?s)2 × compile_error.*undeclared"):
        tune("return undeclared;", {"A": [1, 2]})


def test_inputs_are_restored_and_iterations_is_exact(tune):
    results, _ = tune("for (int i = 0; i < 4; i++) y[i] += 1; return y[0];", {"A": [1, 2]}, answer=ONES, iterations=23)
    assert [each["times"] for each in results] == [[1.0] * 23] * 2


@pytest.mark.compiler("c++")
def test_a_verify_that_raises_for_one_rejects_that_one(tune):
    def verify(answer, output):
        np.testing.assert_array_equal(output[0], answer[0])
        return True

    with pytest.warns(KernsmithWarning, match="A=1 failed verification.*AssertionError"):
        _, env = tune(f"if (A > 1) {{ {FILL} }} return A;", {"A": [1, 2]}, answer=ONES, verify=verify)
    assert env["best_config"]["A"] == 2


def test_verify_costs_no_copy_of_an_input_that_is_not_const():
    def verify(answer, output):
        peaks.append(tracemalloc.get_traced_memory()[1])
        return output[1] is None and output[0] == answer[0]

    source = 'extern "C" float total(float *sum, float *x) { *sum = x[7]++; return 1; }'
    x, peaks = np.ones(1 << 23, np.float32), []
    tracemalloc.start()
    try:
        options = {"answer": [np.float32(1), None], "verify": verify, "quiet": True}
        kernel_tuner.tune_kernel("total", source, 1, [np.zeros(1, np.float32), x], {"A": [1, 2]}, **options)
    finally:
        tracemalloc.stop()
    assert len(peaks) >= 2
    assert max(peaks) < x.nbytes / 2


@pytest.mark.filterwarnings("error")
@pytest.mark.system
def test_asking_too_much_of_the_device_is_skipped_without_a_warning(capsys):
    source = "__kernel void k(__global float *y) { __local volatile float t[N]; t[(int)*y] = 1; *y = t[0]; }"
    params = {"block_size_x": [1], "N": [1, 1 << 26]}
    results, _ = kernel_tuner.tune_kernel("k", source, 1, [np.zeros(1, np.float32)], params, verbose=True)
    assert ["__error__" in each for each in results] == [False, True]
    assert f"skipping config 1_{1 << 26} reason" in capsys.readouterr().out


def test_a_metric_that_is_undefined_at_one_does_not_win(tune):
    goal = {"metrics": {"gain": "1 / (A - 1)"}, "objective": "gain", "objective_higher_is_better": True}
    results, env = tune("return 1;", {"A": [1, 2]}, **goal)
    assert math.isnan(results[0]["gain"])
    assert env["best_config"]["A"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"restrictions": ["AA > 0"]}, "did you mean A"),
        ({"restrictions": ["open('x')"]}, "open"),
        ({"restrictions": ["A > 5"]}, "A > 5"),
        ({"answer": [np.ones(3)]}, "answer 0 has 3 elements"),
        ({"answer": np.ones(4)}, "answer is a list"),
        ({"y": np.zeros(4)}, "float64"),
        ({"iterations": 0}, "iterations"),
        ({"strategy": "bayes"}, "did you mean bayes_opt"),
        ({"strategy": "pso", "strategy_options": {"max_feval": 3}}, "did you mean max_fevals"),
        ({"cmem_args": {"c": ONES[0]}}, "for CUDA"),
        ({"lang": "HIP"}, "does not support the language HIP"),
        ({"lang": "julia"}, "does not support the language julia"),
        ({"objective": "tme", "objective_higher_is_better": False}, "did you mean time"),
    ],
)
def test_a_mistake_is_named(tune, options, message):
    with pytest.raises(UsageError, match=message):
        tune("return 1;", {"A": [1, 2]}, **options)


def test_a_missing_compiler_is_named_as_the_script_gave_it(tune):
    with pytest.raises(DeviceError, match="compiler= names absent-cc"):
        tune("return 1;", {"A": [1]}, compiler="absent-cc")


def test_what_cannot_be_tested_imports_and_refuses():
    from kernsmith.compat.kernel_tuner.observers import pmt, powersensor, tegra

    for kind in (pmt.PMTObserver, powersensor.PowerSensorObserver, tegra.TegraObserver):
        with pytest.raises(NotImplementedError, match=f"does not support {kind.__name__}"):
            kind()


def test_run_kernel_survives_a_crash_and_shows_what_is_printed(capsys):
    def run(body, y=ONES[0]):
        source = f'#include <cstdio>\n#include <cstdlib>\nextern "C" void k(float *y) {{ {body} }}'
        return kernel_tuner.run_kernel("k", source, 1, [y], {"A": 3}, quiet=True)

    columns = np.asfortranarray(np.zeros((2, 3), np.float32))
    assert run('printf("A is %d", A); y[1] = 1;', columns)[0].tolist() == [[0, 0, 0], [1, 0, 0]]
    assert capsys.readouterr().out == "A is 3"
    with pytest.raises(LaunchError, match="SIGABRT"):
        run("abort();")
    with pytest.raises(CompileError, match="undeclared"):
        run("undeclared;")
