"""All that picks a winner examines it."""

import numpy as np
import pytest
from offering import N, X, serial

import kernsmith as ks
from kernsmith.compat import kernel_tuner

LONG = np.random.default_rng(1).random(100_003, "f4")
SLOWER = "if (V != 3) for (volatile int k = 0; k < 300000; k++) {}"
SUM = SLOWER + "double s = 0; for (int i = 0; i < (V == 3 ? n / 8 * 8 : n); i++) s += x[i]; y[0] = s;"


def total(y, x, n):
    y[0] = x.sum(dtype="f8")


def summing():
    return [np.zeros(1, "f4"), LONG, LONG.size]


@pytest.mark.system
def test_check_gives_one_configuration_both_tiers():
    kernel = serial("c", SUM + "if (V == 4) y[0] = 0; if (V == 5) __builtin_trap();")
    trials = [ks.check(kernel, summing(), {"V": v}, expect=total) for v in (2, 3, 4, 5, 6)]
    assert [trial.status for trial in trials] == ["ok", "wrong", "wrong", "crash", "ok"]
    assert trials[1].reason.startswith("marked edges: with x[100002] set to")
    assert (trials[0].verified, trials[0].exam.skipped) == (True, {})
    assert ks.check(kernel, summing(), {"V": 4}).reason.startswith("it departs from the majority")
    with pytest.raises(ks.UsageError, match="check: no parameter W"):
        ks.check(kernel, summing(), {"W": 1})


def test_with_no_other_configuration_the_reference_is_the_control():
    kernel = ks.Kernel(serial("c", SUM).spec()._given, "f", backend="c")
    assert ks.check(kernel, summing(), {"V": 1}, expect=total).status == "ok"
    assert "as with the reference" in ks.check(kernel, summing(), {"V": 3}, expect=total).reason


def test_autotuned():
    fast = ks.autotuned(serial("c", SUM), key=["n"], expect=total, quiet=True)
    assert fast.config_for(*summing())["V"] != 3


def test_kernels_as_variants():
    pick = ks.Variants("sum").add("space", serial("c", SUM)).feature("n", lambda y, x, n: n)
    assert "marked edges" in pick.fit([summing()], expect=total, quiet=True).failures["space"].reason

    pick = ks.Variants("sum")
    for v in (1, 2, 3):
        pick.add(f"v{v}", serial("c", SUM, values=[v]))
    failures = pick.fit([summing()], quiet=True).failures
    assert failures.keys() == {"v3"}
    assert "with argument 1[100002] set to" in failures["v3"].reason


@pytest.mark.system
def test_a_fault_that_all_of_a_variants_configurations_share():
    pick = ks.Variants("sum").add("right", serial("c", SUM, values=[1, 2]))
    pick.add("short", serial("c", SUM.replace("V == 3", "V >= 3").replace("V != 3", "V < 3"), values=[3, 4]))
    assert "marked edges" in pick.fit([summing()], expect=total, quiet=True).failures["short"].reason


def test_a_function_that_hangs_on_other_data_is_left():
    def settle(y, x):
        while not np.allclose(y, x):
            y += (x - y) / 2

    pick = ks.Variants("copy").add("settle", settle).add("copy", lambda y, x: np.copyto(y, x))
    assert not pick.fit([(np.zeros_like(X), X)], cost=lambda name, y, x: len(name) % 3, quiet=True).failures


def sometimes(x, calls=[]):  # noqa: B006
    calls.append(None)
    return float(x.sum(dtype="f8")) * (len(calls) % 4 > 0)


def clobbering(x):
    x[5], value = 0, float(x.sum(dtype="f8"))
    return value


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (lambda x: float(x[:-3].sum(dtype="f8")), "marked edges"),
        (sometimes, "repeated runs"),
        (clobbering, "argument 0[5]: got 0.0"),
    ],
)
def test_functions_as_variants(bad, reason):
    pick = ks.Variants("sum", default="wide").add("bad", bad)
    pick.add("wide", lambda x: float(x.sum(dtype="f8"))).add("narrow", lambda x: float(x.sum()))
    report = pick.fit([(LONG,)], cost=lambda name, x: 1 + (name != "bad"), quiet=True)
    assert report.failures.keys() == {"bad"}
    assert reason in report.failures["bad"].reason


def test_a_function_that_relies_on_zeros():
    pick = ks.Variants("relu", default="clip").add("masked", lambda y, x: np.copyto(y, x, where=x > 0))
    pick.add("maximum", lambda y, x: np.copyto(y, np.maximum(x, 0))).add("clip", lambda y, x: np.copyto(y, x.clip(0)))
    settings = {"cost": lambda name, y, x: 1 + (name != "masked"), "quiet": True}
    assert "poisoned outputs" in pick.fit([(np.zeros(N, "f4"), X)], **settings).failures["masked"].reason
    assert not pick.fit([(np.zeros(N, "f4"), X)], as_given=[0], **settings).failures


def script(body, args, **options):
    source = f'extern "C" void f(float *y, float *x, int n) {{ {body} }}'
    results, env = kernel_tuner.tune_kernel(
        "f", source, 1, [*args[:2], np.int32(args[2])], {"V": [1, 2, 3]}, lang="C", quiet=True, **options
    )
    return env["best_config"]["V"], [entry["V"] for entry in results if "__error__" in entry]


@pytest.mark.parametrize("answer", [None, [np.float32([LONG.sum(dtype="f8")]), None, None]])
def test_kernel_tuners_interface_and_its_cache(answer, tmp_path):
    options = {"answer": answer, "atol": 5, "cache": str(tmp_path / "cache.json")}
    options |= {
        "metrics": {"rank": lambda entry: -entry["V"]},
        "objective": "rank",
        "objective_higher_is_better": False,
    }
    with pytest.warns(ks.KernsmithWarning, match="V=3 failed verification, and cannot win: marked edges"):
        best, failed = script(SUM, summing(), **options)
    assert (best in (1, 2), failed) == (True, [3])
    assert script(SUM, summing(), **options) == (best, [3])
    assert script(SUM, summing(), **options, as_given=["x"]) == (3, [])


def test_a_script_needs_no_majority_and_what_it_gives_no_answer_for_may_differ():
    assert script(f"{SLOWER} y[0] = V;", summing()) == (3, [])
    args = [np.zeros(1, "f4"), np.zeros(8, "f4"), 8]
    assert script(f"{SLOWER} y[0] = 1; x[0] = V == 3;", args, answer=[np.float32([1]), None, None]) == (3, [])


def test_a_script_with_no_data_may_write_its_parameters():
    assert script("y[0] = V / 3;", [np.zeros(1, "f4"), np.zeros(1, "f4"), 1])[1] == []


def test_a_script_with_no_data_is_outvoted_in_an_array_that_it_computes_from_indices():
    body, args = "for (int i = 0; i < n - V / 3; i++) y[i] = i * i;", [np.zeros(99, "f4"), np.zeros(1, "f4"), 99]
    with pytest.warns(ks.KernsmithWarning, match="V=3 failed verification.*majority"):
        assert script(body, args)[1] == [3]


def test_a_fault_that_all_of_a_scripts_configurations_share_is_only_told_of():
    with pytest.warns(ks.KernsmithWarning, match="held against none: it reads past the end of x"):
        assert script(f"{SLOWER} y[0] = x[0] + (x[n] == 12345);", summing()) == (3, [])


@pytest.mark.system
def test_the_ops():
    a = np.random.default_rng(0).standard_normal((40, 24), "f4")
    kernel = ks.ops.transpose.kernel(a, backend="opencl")
    result = ks.ops.transpose.tune(kernel, budget=3)
    assert result.verified
    assert {"unmapped pages", "marked edges", "disturbed threads"} <= {*result.best.exam.passed}
