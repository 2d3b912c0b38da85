"""Configurations check each other in the arrays that `expect` leaves out."""

import kit
import numpy as np
import pytest
from offering import POSITIVE, N, X, offer, serial, verdict

import kernsmith as ks

TWO_OUTPUTS = "GLOBAL float *y, GLOBAL float *z, GLOBAL const float *x, int n"


def unchecked(body, size=N, values=(1, 2, 3), x=X, backend="c", **options):
    return offer(serial(backend, body, values=values), [np.zeros(size, "f4"), x, x.size], **options)


@pytest.mark.parametrize("values", [(1, 2, 3), (3, 1, 2), (2, 3, 1)])
def test_the_majority_is_right_whichever_runs_first(values):
    result = unchecked("for (int i = 0; i < (V == 3 ? n - 1 : n); i++) y[i] = 2 * x[i];", values=values, jobs=1)
    assert verdict(result).reason.startswith("it departs from the majority of configurations: y[999]: got 0.0")
    assert not result.verified
    assert result.best.exam.passed


@pytest.mark.system
def test_an_output_that_expect_leaves_out_is_compared(driver):
    kernel = serial(driver, "for (int i = 0; i < n; i++) { y[i] = x[i]; if (V != 3) z[i] = x[i]; }", TWO_OUTPUTS)
    args = [np.zeros(N, "f4"), np.zeros(N, "f4"), X, N]
    assert verdict(offer(kernel, args, expect={"y": X})).reason.endswith('if that is intended, pass scratch=["z"]')
    assert verdict(offer(kernel, args, expect=X, scratch="z")).status == "ok"


def test_an_early_minority_is_overturned_and_those_that_it_outvoted_are_restored():
    result = unchecked("for (int i = 0; i < n; i++) y[i] = x[i] + (V > 6);", values=range(9, 0, -1), jobs=1)
    assert kit.statuses("V", result) == {v: "wrong" if v > 6 else "ok" for v in range(1, 10)}
    assert result.best.config == {"V": 6}


@pytest.mark.parametrize("values", [(1, 2), (1, 2, 3), (1, 2, 4, 5)])
def test_with_no_majority_the_error_says_what_to_give(values):
    with pytest.raises(
        ks.TuningError, match=r'in y, and no majority agrees.*y\[\d+\].*expect=, or pass scratch=\["y"\]'
    ):
        unchecked("for (int i = 0; i < n; i++) y[i] = x[i] + V % 3;", values=values)


PARTS = {
    "their number differs": "for (int i = 0; i < n; i++) y[i % (4 * V)] += x[i];",
    "the majority has another number": "for (int i = 0; i < n; i++) y[i % (V == 3 ? 8 : 2)] += x[i];",
    "their terms differ": "for (int i = 0; i < n; i++) y[i / V % 16] += x[i];",
}


@pytest.mark.parametrize("name", PARTS)
def test_partial_sums_are_recognised(name):
    assert verdict(unchecked(PARTS[name], size=16)).status == "ok"


NO_PARTS = {
    "a term is dropped": "for (int i = 0; i < n - (V == 3); i++) y[i % (4 * V)] += x[i];",
    "they are swapped": "for (int i = 0; i < n; i++) y[V == 3 ? 15 - i % 16 : i % 16] += x[i];",
    "columns for rows": "for (int i = 0; i < 256; i++) y[V == 3 ? i % 16 : i / 16] += x[i];",
}


@pytest.mark.parametrize("name", NO_PARTS)
def test_a_fault_does_not_pass_for_partial_sums(name):
    assert "departs from the majority" in verdict(unchecked(NO_PARTS[name], size=16, x=POSITIVE)).reason


def test_partial_sums_are_examined_by_their_total():
    x = np.random.default_rng(1).random(200_003, "f4")
    trial = verdict(unchecked("for (int i = 0; i < n - (V == 3); i++) y[i % (4 * V)] += x[i];", size=16, x=x))
    assert "with x[200002] set to" in trial.reason
    assert "the total of y is" in trial.reason


def test_long_sums_may_be_added_in_any_order():
    body = "float s[64] = {0}; int w = V * V * V; for (int i = 0; i < n; i++) s[i % w] += x[i];"
    x = np.random.default_rng(1).random(1 << 20, "f4")
    assert verdict(unchecked(f"{body} y[0] = 0; for (int j = 0; j < w; j++) y[0] += s[j];", 1, x=x)).status == "ok"


def test_configurations_whose_error_is_measured_are_not_held_to_each_other():
    observers = [ks.observers.Accuracy(X)]
    result = unchecked("for (int i = 0; i < n; i++) y[i] = x[i] * (1 + 0.01f * V);", observers=observers)
    assert verdict(result).metrics["error"] == pytest.approx(0.03, rel=1e-3)


def test_a_check_function_alone_judges_outputs_that_differ():
    body = "static unsigned turn; turn++; for (int i = 0; i < n; i++) y[(i + turn * V) % n] = x[i];"
    result = unchecked(body, check=lambda out: np.array_equal(np.sort(out["y"]), np.sort(X)))
    assert verdict(result).verified


def test_the_store_remembers_the_verdict_until_a_keyword_lifts_it(tmp_path):
    body = "for (int i = 0; i < n; i++) y[i] = x[i] + (V == 3);"
    trials = [verdict(unchecked(body, store=tmp_path, **more)) for more in ({}, {}, {"scratch": ["y"]})]
    assert [(trial.status, trial.reused) for trial in trials] == [("wrong", False), ("wrong", True), ("ok", False)]


def test_a_stored_majority_falls_to_a_larger_one_and_those_that_it_outvoted_are_restored(tmp_path):
    body, options = (
        "for (int i = 0; i < n; i++) y[i] = x[i] + (V > 7);",
        {"values": [9, 8, 1, 2, 3, 4], "store": tmp_path},
    )
    assert unchecked(body, budget=3, strategy="exhaustive", **options).best.config == {"V": 9}
    assert kit.statuses("V", unchecked(body, **options)) == {v: "wrong" if v > 7 else "ok" for v in options["values"]}


def test_winners_that_were_stored_apart_are_compared(tmp_path):
    body = "for (int i = 0; i < n; i++) y[i] = x[i] + (V == 3);"
    for values in ([3], [1, 2]):
        unchecked(body, values=values, store=tmp_path)
    assert verdict(unchecked(body, store=tmp_path)).status == "wrong"


def test_a_parameter_that_nothing_reads_gives_no_more_votes():
    source = "void f(float *y, const float *x, int n) { for (int i = 0; i < n; i++) y[i] = x[i] + (V == 3); }"
    space = ks.Space(V=[1, 2, 3], UNREAD=[1, 2, 3, 4]).where("V == 3 or UNREAD == 1")
    assert offer(ks.Kernel(source, "f", backend="c", space=space), [np.zeros_like(X), X, N]).best.config["V"] == 2


def test_a_list_may_have_any_order_where_no_order_is_common():
    result = unchecked("for (int i = 0; i < n; i++) y[(i + V) % n] = x[i];")
    assert verdict(result).exam.totals == ("y",)
    assert "only its total was judged" in result.summary()
    with pytest.raises(ks.TuningError, match="no majority"):
        unchecked("for (int i = 0; i < n; i++) y[(i + V / 3) % n] = x[i];", values=(1, 2, 3, 4))


def test_a_histogram_is_not_taken_for_partial_sums():
    body = "for (int i = 0; i < n; i++) y[(int)x[i] / (V == 3 ? 2 : 1)]++;"
    assert "departs from the majority" in verdict(unchecked(body, size=16, x=POSITIVE)).reason


def test_an_input_is_an_array_that_the_others_read():
    signature, ones = "float *y, float *z, float *x, int n", np.ones(N, "f4")
    args, options = [np.zeros_like(X), X, ones, N], {"expect": {"y": ones}}
    kernel = serial("c", "for (int i = 0; i < n; i++) y[i] = x[i]; if (V == 3) x[5] = 0;", signature, (2, 3))
    assert verdict(offer(kernel, args, **options)).reason.startswith("the input x was overwritten")
    kernel = serial("c", "for (int i = 0; i < n; i++) { y[i] = x[i]; if (V != 3) z[i] *= 2; }", signature, (2, 3))
    with pytest.raises(ks.TuningError, match="different values in z"):
        offer(kernel, args, **options)
