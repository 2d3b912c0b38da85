"""The quick check, which every trial gets. There is no exam here."""

import re

import numpy as np
import pytest
from offering import N, X, offer, offered, serial, verdict

import kernsmith as ks

TWICE = "for (int i = 0; i < n; i++) y[i] = 2 * x[i];"


@pytest.mark.system
def test_an_input_that_is_declared_const_must_stay_as_it_is(driver):
    body = f"{TWICE} if (V == 3) ((GLOBAL float *)x)[5] = 0;".replace("GLOBAL ", "__global " * (driver == "opencl"))
    reason = offered(driver, body, 2 * X, exam=False).reason
    assert reason == (
        f"the input x was overwritten: x[5] went from {X[5]!s} to 0.0 (1 of 1000 changed); "
        'if that is intended, pass scratch=["x"]'
    )
    assert offered(driver, body, 2 * X, exam=False, scratch=["x"]).status == "ok"


@pytest.mark.parametrize(
    "check", [{"expect": {"y": 2 * X}}, {"check": lambda out: np.array_equal(out["y"], 2 * X)}, {}]
)
def test_an_input_that_the_others_leave_alone_must_too(check):
    kernel = serial("c", f"{TWICE} if (V == 3) x[5] = 0;", "float *y, float *x, int n")
    trial = verdict(offer(kernel, [np.zeros(N, "f4"), X, N], exam=False, **check))
    assert trial.reason.startswith("the input x was overwritten: x[5] went from")


@pytest.mark.parametrize("call", [2, 3, 4])
@pytest.mark.parametrize(
    "check", [{}, {"expect": None}, {"expect": None, "check": lambda out: out["y"][7] == 2 * X[7]}]
)
def test_an_output_that_goes_wrong_in_a_timed_run_is_seen(call, check):
    body = f"static int calls; {TWICE} if (V == 3 && ++calls == {call}) y[7] = 0;"
    reason = offered("c", body, 2 * X, exam=False, jobs=1, **check).reason
    assert re.search(rf"on timed run {call - 1}, y\[7\]: got 0.0", reason)


def test_an_input_that_is_overwritten_only_in_timed_runs_is_seen():
    body = f"static int calls; {TWICE} if (V == 3 && ++calls == 2) ((float *)x)[n - 1] += 1e-6f;"
    assert "the input x was overwritten: x[999]" in offered("c", body, 2 * X, exam=False).reason


def test_expected_values_that_overflow_the_output_are_an_error():
    x = np.full(N, 1e30, "f4")
    kernel = serial("c", "for (int i = 0; i < n; i++) y[i] = x[i] * x[i];")
    with pytest.raises(
        ks.UsageError, match=r"the expected y\[0\] is 1.0\d*e\+60, which overflows the argument's float32"
    ):
        offer(kernel, [np.zeros(N, "f4"), x, N], expect={"y": x.astype("f8") ** 2})
    assert offer(kernel, [np.zeros(N, "f4"), x, N], expect={"y": np.inf}, exam=False).verified


def test_where_only_a_narrow_precision_overflows_only_that_is_wrong():
    source = "void f(T *y, const double *x, int n) { for (int i = 0; i < n; i++) y[i] = x[i]; }"
    kernel, x = ks.Kernel(source, "f", backend="c", space={"T": ["float", "double"]}), X * np.float64(1e50)
    narrow, wide = ks.tune(kernel, [ks.Precision(np.zeros(N), "T"), x, N], expect={"y": x}, quiet=True).trials
    assert (wide.status, narrow.status) == ("ok", "wrong")
    assert "overflows the argument's float32" in narrow.reason


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_each_binary_has_its_own_static_tables(order):
    source = """struct Rule { static constexpr int value[2] = {0, FAST ? 3 : 2}; };
    template <class R> R weight(int i) { static const R table[2] = {0, FAST ? 30 : 20}; return table[i]; }
    void f(int *y, int i) { y[0] = Rule::value[i]; y[1] = weight<int>(i); }"""
    kernel, y = ks.Kernel(source, "f", backend="c++", space={"FAST": order}), np.zeros(2, "i4")
    result = ks.tune(kernel, [y, 1], expect=np.array([2, 20]), quiet=True)
    assert {trial.config["FAST"]: trial.status for trial in result.trials} == {0: "ok", 1: "wrong"}
    for fast in order:
        kernel.using(FAST=fast)(y, 1)
        assert y.tolist() == [2 + fast, 20 + 10 * fast]


@pytest.mark.parametrize("offset", [4, 16, 32, 64, 128, 0])
def test_copies_keep_the_callers_alignment(offset):
    whole = np.zeros(200, "i4")
    y = whole[(-whole.ctypes.data % 256 + offset) // 4 :][:1]
    kernel = ks.Kernel("void f(int *y) { y[0] = 1 + (unsigned long)y % 256; }", "f", backend="c")
    assert ks.tune(kernel, [y], expect={"y": 1 + offset}, exam=False, quiet=True).verified


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scratch": ["Y"]}, r"scratch: no array argument Y \(did you mean y\?\)"),
        ({"as_given": "n"}, "as_given: no array argument n"),
        ({"padded": 3.5}, "padded lists arrays by name"),
        ({"scratch": "y"}, "nothing would be checked"),
        ({"exam": "yes"}, "exam is True, False or"),
    ],
)
def test_a_keyword_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(ks.UsageError, match=message):
        offered("c", TWICE, 2 * X, **options)
