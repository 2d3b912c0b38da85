"""No bad configuration ends a run."""

import os
import time
import weakref

import kit
import ml_dtypes
import numpy as np
import pytest

import kernsmith as ks

# Each spins for several seconds at most, and then traps.
SPINS = {
    "c": "busy(20e6); __builtin_trap();",
    "opencl": "float s = *x; for (long k = 0; k < 3000000000; ++k) s = s * a - s; *(volatile __global float *)8 = s;",
    "cuda": "for (long long start = clock64(); clock64() - start < 8000000000;); __trap();",
}


@pytest.mark.system
def test_each_failure_gets_its_status_and_all_others_are_measured(driver):
    body = f"""
      #if P == 1
        this does not compile
      #endif
      if (P == 3) y[(long)n << 33] = 1;
      if (P == 5 && i == 0) {{ {SPINS[driver]} }}
      y[i] += a * x[i];"""
    kernel = kit.kernel(driver, body, preamble=kit.BUSY * (driver == "c"), space={"P": range(7)})
    result = kit.tune(kernel, timeout=1)
    assert [trial.status for trial in result.trials] == ["ok", "compile_error", "ok", "crash", "ok", "timeout", "ok"]
    assert all(bool(trial.reason) == (trial.time is None) for trial in result.trials)
    assert "after 1 s" in result.trials[5].reason


@pytest.mark.system
def test_the_ways_that_a_host_kernel_dies_are_told_apart(capfd):
    body = 'if (P == 1) assert(!"sane"); if (P == 2) exit(0); if (P == 3) *(volatile int *)8 = 0; y[i] += a * x[i];'
    result = kit.tune(
        kit.kernel("c", body, preamble="#include <assert.h>\n#include <stdlib.h>\n", space={"P": range(4)})
    )
    reasons = [trial.reason for trial in result.trials]
    assert "SIGABRT" in reasons[1]
    assert "sane" in reasons[1]
    assert "exited with status 0" in reasons[2]
    assert "SIGSEGV" in reasons[3]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("driver", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_refused_or_empty_launch_never_wins(driver):
    kernel = kit.kernel(driver, space={"B": [0, 50, 2000, 1 << 20]}, block="B", grid="n // B if B < 9999 else 1")
    result = kit.tune(kernel, expect=None)
    assert kit.statuses("B", result) == {0: "launch_error", 50: "ok", 2000: "launch_error", 1 << 20: "launch_error"}
    assert "over" in result.trials[3].reason


def test_when_every_configuration_fails_one_error_groups_the_reasons():
    body = "\n#if P < 3\n#error too small\n#endif\n y[i] = P;"
    with pytest.raises(ks.TuningError) as caught:
        kit.tune(kit.kernel("c", body, space={"P": range(5)}))
    assert caught.match("none of the 5 configurations")
    assert caught.match("3 × compile_error: .*too small")
    assert caught.match("2 × wrong: y")
    assert caught.match("The log of P=0:\n.*\n?.*#error too small")


@pytest.fixture
def fickle_compiler(tmp_path, monkeypatch, cache_dir):
    """Hangs on P=1, dies on P=2 and takes a second and a half on P=3, while a flag file exists."""
    script, flag = tmp_path / "cc", tmp_path / "fickle"
    flag.touch()
    script.write_text(f"""#!/bin/sh
        for word; do case $word in *kernsmith_main) source=$word;; esac; done
        if [ -e {flag} ]; then
          grep -q 'define P 1' $source && sleep 30
          grep -q 'define P 2' $source && kill -9 $$
          grep -q 'define P 3' $source && sleep 1.5
        fi
        exec cc "$@"
    """)
    script.chmod(0o755)
    monkeypatch.setenv("CC", str(script))
    return flag


@pytest.mark.system
def test_a_compiler_that_hangs_or_dies_costs_one_trial_and_is_not_remembered(fickle_compiler, tmp_path):
    kernel = kit.kernel("c", "y[i] += a * x[i] + 0 * P;", space={"P": range(4)})
    result = kit.tune(kernel, compile_timeout=4, timeout=1, exam=False, store=tmp_path / "runs")
    assert kit.statuses("P", result) == {0: "ok", 1: "compile_error", 2: "compile_error", 3: "ok"}
    fickle_compiler.unlink()
    assert set(kit.statuses("P", kit.tune(kernel, store=tmp_path / "runs")).values()) == {"ok"}


@pytest.mark.system
def test_a_slow_kernel_within_its_timeout_is_measured():
    assert kit.tune(kit.timed_kernel(300_000, None), timeout=0.8, budget_s=1).best.time == pytest.approx(0.3, rel=0.2)


def test_the_timeout_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("KERNSMITH_TIMEOUT", "0.3")
    start = time.monotonic()
    assert kit.statuses("P", kit.tune(kit.timed_kernel("P * 20e6", {"P": [1, 0]}))) == {1: "timeout", 0: "ok"}
    assert time.monotonic() - start < 15
    monkeypatch.setenv("KERNSMITH_TIMEOUT", "soon")
    with pytest.raises(ks.UsageError, match="KERNSMITH_TIMEOUT .* not 'soon'"):
        kit.tune(kit.kernel("c"))


def test_a_configuration_that_fails_only_as_a_finalist_does_not_win(tmp_path):
    runs = tmp_path / "runs"
    count = f'FILE *f = fopen("{runs}", "a"); fputc(P, f); long runs = ftell(f); fclose(f);'
    body = f"y[i] += a * x[i]; if (!i) {{ busy(P * 3000); {count} if (P == 0 && runs > 1 && seen()) y[0] = 99; }}"
    seen = f'static int seen(void) {{ FILE *f = fopen("{runs}", "r"); int c; while ((c = fgetc(f)) == 0); fclose(f); return c > 0; }}\n'  # noqa: E501
    result = kit.tune(
        kit.kernel("c", body, preamble=f"#include <stdio.h>\n{kit.BUSY}{seen}", space={"P": [0, 1]}), jobs=1
    )
    assert kit.statuses("P", result) == {0: "wrong", 1: "ok"}


def test_a_run_keeps_no_argument_alive(no_collector):
    x, y = np.ones(8, np.float32), np.zeros(8, np.float32)
    kernel = ks.Kernel("void copy(float *y, const float *x) { y[0] = x[0]; }", "copy", backend="c")
    result = ks.tune(kernel, [y, x], expect={"y": np.eye(8)[0]}, quiet=True)
    held = weakref.ref(x)
    del x
    assert result.best.verified
    assert held() is None


@pytest.mark.parametrize("devices", [None, [0, 0]])
@pytest.mark.own_processes
def test_a_run_leaves_no_descriptor_open(devices, no_collector):
    kit.tune(kit.kernel("c"))
    before = len(os.listdir("/proc/self/fd"))
    kit.tune(kit.kernel("c", "if (P) __builtin_trap(); y[i] += a * x[i];", space={"P": [1, 0]}), devices=devices)
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_configuration_with_no_source_or_no_type_costs_one_trial(tmp_path):
    sources = ["#error unsupported", kit.source("c", "y[i] += (T)a * x[i];"), tmp_path / "absent.c"]
    space = {"P": range(3), "T": [ml_dtypes.float8_e4m3fn, np.float32]}
    result = kit.tune(kit.from_source("c", lambda config: sources[config["P"]], space))
    assert [trial.status for trial in result.trials] == ["compile_error"] * 3 + ["ok"] + ["compile_error"] * 2
    with pytest.raises(ks.UsageError, match="cannot read the source"):
        kit.tune(kit.from_source("c", lambda config: sources[2], space))


def test_an_argument_that_is_a_pointer_in_only_some_configurations_costs_those():
    kernel = kit.kernel("c", "y[i] = 1;", "float *y, T z, int n", space={"T": ["float", "float *"]})
    result = kit.tune(kernel, [np.zeros(1, np.float32), np.ones(1, np.float32), 1], expect={"y": 1})
    assert kit.statuses("T", result) == {"float": "ok", "float *": "launch_error"}


@pytest.mark.system
def test_a_static_constructor_that_spins_is_a_timeout():
    kernel = kit.kernel("c++", preamble=f"{kit.BUSY}int slow = (busy(P % 2 * 4e6), 0);\n", space={"P": range(3)})
    assert kit.statuses("P", kit.tune(kernel, timeout=0.5)) == {0: "ok", 1: "timeout", 2: "ok"}
