"""No wrong configuration wins."""

import kit
import ml_dtypes
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.checking.tolerances import tolerance_for
from kernsmith.core.comparison import agree

FACTOR = "y[i] += P * x[i];"


@pytest.mark.system
def test_wrong_nan_and_missing_output_are_named_and_never_win(driver):
    body = """if (P == 0 || P == 4) y[i] = a * x[i];
              if (P == 2) y[i] = a * x[i] + (i == 77 ? 0.5f : i == 3 ? 0.01f : 0);
              if (P == 3) y[i] = i == 5 ? (a - 2) / (a - 2) : a * x[i];"""
    y, x = np.zeros(100, np.float32), np.full(100, 1.5, np.float32)
    result = kit.tune(kit.kernel(driver, body, space={"P": range(5)}), [y, x, 2.0, 100], expect={"y": 2 * x}, jobs=1)
    assert kit.statuses("P", result) == {0: "ok", 1: "wrong", 2: "wrong", 3: "wrong", 4: "ok"}
    reasons = [trial.reason for trial in result.trials]
    assert reasons[1].startswith("y[0]: got 0.0 (as before the run), expected 3.0 (the worst of 100 wrong")
    assert reasons[2].startswith("y[77]: got 3.5, expected 3.0 (the worst of 2 wrong")
    assert reasons[3].startswith("y[5]: got nan, expected 3.0")
    assert [trial.time is None for trial in result.trials] == [False, True, True, True, False]


def test_a_reference_with_too_few_parameters_is_told_what_it_gets_and_its_own_errors_pass():
    with pytest.raises(ks.UsageError, match="expect is called with all 4 of the kernel's arguments"):
        kit.tune(kit.kernel("c"), expect=lambda y, x: y + 2 * x)
    with pytest.raises(TypeError, match="has no len"):
        kit.tune(kit.kernel("c"), expect=lambda y, x, a, n: len(n))


@pytest.mark.system
def test_a_write_just_past_either_end_is_caught_even_unverified(driver):
    body = """y[i] += a * x[i];
              if (P == 1 && i == 0) y[n] += a * x[n];
              if (P == 2 && i == 0) y[-1] = x[-1];
              if (P == 3 && i == 0) x[n + 200] = 0;"""
    kernel = kit.kernel(driver, body, kit.AXPY.replace("const ", ""), space={"P": [1, 2, 3, 0]})
    result = kit.tune(kernel, expect=None)
    assert [trial.reason for trial in result.trials] == [
        "a write past the end of y: at element 1000 of 1000",
        "a write before the start of y: at element -1 of 1000",
        "a write past the end of x: at element 1200 of 1000",
        "",
    ]


def test_an_in_place_kernel_is_restored_and_the_callers_arrays_are_unchanged(driver):
    args, expect = kit.axpy_data()
    result = kit.tune(kit.kernel(driver, space={"P": [1, 2, 3]}), args, expect=expect)
    assert [trial.verified for trial in result.trials] == [True] * 3
    np.testing.assert_array_equal(args[:2], kit.axpy_data()[0][:2])


def test_a_kernel_that_appends_never_overflows_while_it_is_timed():
    kernel = kit.kernel("c", "if (*count >= n) __builtin_trap(); out[(*count)++] = i;", "int *out, int *count, int n")
    args = [np.zeros(50, np.int32), np.zeros(1, np.int32), 50]
    assert kit.tune(kernel, args, expect={"out": np.arange(50), "count": 50}).best.samples > 1


def test_a_check_that_cannot_tell_a_kernel_that_does_nothing_warns():
    args, _ = kit.axpy_data()
    with pytest.warns(ks.KernsmithWarning, match="cannot tell a kernel that does nothing") as caught:
        kit.tune(kit.kernel("c"), [*args[:2], 0.0, kit.N], expect={"y": args[0]})
    assert caught[0].filename == kit.__file__


def in_place(y, x, a, n):
    y += a * x


@pytest.mark.parametrize(
    "how",
    [
        lambda right: {"expect": right},
        lambda right: {"expect": [right, None, None, None]},
        lambda right: {"expect": lambda y, x, a, n: {"y": y + a * x}},
        lambda right: {"expect": in_place},
        lambda right: {"expect": ks.Baseline(P=2)},
        lambda right: {"check": lambda outputs: np.allclose(outputs["y"], right, atol=1e-5)},
        lambda right: {"check": lambda outputs: np.isclose(outputs["y"], right, atol=1e-5)},
        lambda right: {"check": lambda outputs: np.testing.assert_allclose(outputs["y"], right, atol=1e-5)},
    ],
    ids=["array", "list", "reference", "in-place reference", "baseline", "check", "bools", "assertion"],
)
def test_every_kind_of_check(how):
    args, expect = kit.axpy_data()
    result = kit.tune(kit.kernel("c", FACTOR, space={"P": [1, 2, 3]}), args, **how(expect["y"]))
    assert kit.statuses("P", result) == {1: "wrong", 2: "ok", 3: "wrong"}
    assert result.verified
    np.testing.assert_array_equal(args[0], kit.axpy_data()[0][0])


def test_a_baseline_and_the_users_check_on_every_device(driver):
    seen = []
    kernel = kit.kernel(driver, "y[i] = P / 2;", space={"P": [2, 3, 4]})
    result = kit.tune(kernel, expect=ks.Baseline(P=3), check=lambda outputs: seen.append(outputs["y"][-1]))
    assert kit.statuses("P", result) == {2: "ok", 3: "ok", 4: "wrong"}
    assert set(seen) == {1}


def test_a_baseline_that_fails_ends_the_run_with_its_reason():
    kernel = kit.kernel("c", "if (P) __builtin_trap();", space={"P": [0, 1]})
    with pytest.raises(ks.TuningError, match=r"the baseline P=1 failed \(crash\)"):
        kit.tune(kernel, expect=ks.Baseline(P=1))


def test_tolerances_can_be_overridden():
    kernel = kit.kernel("c", "y[i] += a * x[i] + 0.01f * P;", space={"P": [0, 1, 100]})
    assert kit.statuses("P", kit.tune(kernel)) == {0: "ok", 1: "wrong", 100: "wrong"}
    assert kit.statuses("P", kit.tune(kernel, atol={"y": 0.02})) == {0: "ok", 1: "ok", 100: "wrong"}


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16])
def test_default_tolerances_pass_rounding_and_catch_a_dropped_term(dtype, scale):
    terms = np.random.default_rng(0).standard_normal((4096, 500)) * scale
    exact = terms.astype(np.longdouble).sum(axis=0).astype(np.float64).astype(dtype)
    summed = np.cumsum(terms.astype(np.result_type(dtype, np.float32)), axis=0)
    tolerance = tolerance_for(exact, None, None)
    assert agree(summed[-1].astype(dtype), exact, tolerance)
    assert not agree(summed[-2].astype(dtype), exact, tolerance)


def test_an_outlier_does_not_hide_errors_elsewhere():
    expected = np.array([1e30, *[np.finfo(np.float32).max] * 20, 1, 2, 3], np.float32)
    got = expected.copy()
    got[-1] = 3.01
    assert not agree(got, expected, tolerance_for(expected, None, None))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expect": {"Y": 0}}, r"no array argument Y \(did you mean y\?\)"),
        ({"expect": {"y": np.zeros(7)}}, r"shape \(7,\), and the argument \(1000,\)"),
        ({"expect": {"y": 1j}}, "cannot hold"),
        ({"expect": {}}, "nothing would be checked"),
        ({"expect": ks.Baseline(Q=1)}, "no parameter Q"),
        ({"rtol": -1}, "rtol must be a number"),
        ({"check": lambda outputs: outputs["why"]}, "no output why"),
        ({"check": lambda outputs: np.abs(outputs["y"]).max()}, r"\(float32\), which is no verdict"),
        ({"check": lambda outputs: "mismatch"}, "no verdict"),
        ({"check": lambda outputs: (y > 0 for y in outputs["y"])}, "no verdict"),
    ],
)
def test_a_check_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(ks.UsageError, match=message):
        kit.tune(kit.kernel("c"), **options)


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("shift", [0, 1])
def test_a_references_copies_alias_as_the_arguments_do(library, shift):
    def reference(y, x, a, n):
        for i in range(1, n):
            y[i] = x[i - 1] + a

    library = pytest.importorskip(library)
    z = library.zeros(9, dtype=library.float32)
    args = [z[1:], z[:-1], 1.0, 8] if shift else [z, z, 1.0, 8]
    assert kit.tune(kit.kernel("c", "if (i) y[i] = x[i - 1] + a;"), args, expect=reference).verified
    assert not z.any()
