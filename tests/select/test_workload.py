"""Many inputs are tuned as one workload."""

import itertools
import time

import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.formats.recording import Entry, Recording
from kernsmith.select.portfolio import WorkloadOptions, best_columns
from kernsmith.select.tuned_file import read_table
from kernsmith.select.workload.shared_search import SharedSearch, spread_order
from kernsmith.tuning.trial import Trial

SIZES = (10, 100, 1000)
INPUTS = [kit.axpy_data(n)[0] for n in SIZES]
#: P = 1, 2 and 3 each win on one size, and take twice as long for each step away from it.
BY_SIZE = "P > 3 ? 4000 : 250 << __builtin_abs(P - (n < 50 ? 1 : n < 500 ? 2 : 3))"


def axpy(y, x, a, n):
    y += a * x


def autotuned(space, extra="", key="n", **options):
    kernel = kit.timed_kernel(BY_SIZE, {"P": space}, extra)
    return ks.autotuned(kernel, key, **{"expect": axpy, "quiet": True, "exam": False} | options)


def chosen(fast):
    return [fast.config_for(*args)["P"] for args in INPUTS]


@pytest.mark.system
def test_each_key_gets_a_choice_that_another_process_finds(tmp_path):
    report = autotuned(range(1, 18), tuned=tmp_path / "t.json").fit(INPUTS)
    assert (report.portfolios["axpy"].score, len(read_table(tmp_path / "t.json").choices)) == (1, 3)
    assert chosen(autotuned(range(1, 18), tuned=tmp_path / "t.json", on_miss="error")) == [1, 2, 3]


@pytest.mark.parametrize(("weights", "wanted"), [(None, 2), ([0, 1, 9], 3)])
def test_one_configuration_for_all_follows_the_weights_and_says_what_it_loses(weights, wanted):
    fast = autotuned([1, 2, 3])
    report = fast.fit(INPUTS, weights=weights, max_configs=1)
    assert chosen(fast) == [wanted] * 3
    assert fast.config_for(*kit.axpy_data(20)[0]) == {"P": wanted}
    portfolio = report.portfolios["axpy"]
    assert portfolio.speeds == pytest.approx([0.5 ** abs(wanted - best) for best in (1, 2, 3)], rel=0.25)
    assert f"1 configuration for 3 inputs: {portfolio.score:.3f} of the best speed" in report.summary()


def test_inputs_that_share_a_key_get_what_serves_them_all():
    fast = autotuned([1, 2, 3], key=())
    fast.fit(INPUTS)
    assert chosen(fast) == [2, 2, 2]


@pytest.mark.system
def test_a_compromise_sits_the_exam_on_an_input_that_it_did_not_win():
    fast = autotuned([1, 2, 3], "if (P == 2 && n == 1000) (void)*(volatile float *)&x[n];", exam=True)
    portfolio = fast.fit(INPUTS, max_configs=1).portfolios["axpy"]
    assert portfolio.configs in ([{"P": 1}], [{"P": 3}])


@pytest.mark.system
def test_a_compromise_is_held_to_the_reference_of_the_fit_on_other_data():
    body = f"if (P != 2 || i != 999) y[i] += a * x[i]; if (!i) busy({BY_SIZE});"
    fast = ks.autotuned(kit.kernel("c", body, preamble=kit.BUSY, space={"P": [1, 2, 3]}), "n", quiet=True)
    y, x, a, n = INPUTS[2]
    inputs = [INPUTS[0], INPUTS[1], (y, np.where(np.arange(n) < 999, x, 0), a, n)]  # which hides the fault
    assert {"P": 2} not in fast.fit(inputs, max_configs=1, expect=axpy).portfolios["axpy"].configs


def test_a_choice_is_not_run_on_an_input_where_the_fit_found_it_wrong():
    fast = autotuned([1], "if (n == 100) y[0] = 7;", key=(), on_miss="error", rtol=1e-3)
    with pytest.warns(ks.KernsmithWarning, match="is wrong on input 1"):
        fast.fit(INPUTS)  # of which the last two have one kind of shape
    with pytest.raises(ks.TuningError, match="got 7.0"):
        fast.config_for(*INPUTS[1])


def test_keys_that_differ_only_in_a_label_get_their_own_choices():
    def double(config, x, mode):
        time.sleep(0.002 * (config["P"] != mode))
        return 2 * x

    fast = ks.autotuned(ks.Function(double, space={"P": ["a", "b"]}), "mode", quiet=True, exam=False)
    fast.fit(inputs := [(np.ones(4), mode) for mode in "ab"])
    assert [fast.config_for(*args)["P"] for args in inputs] == ["a", "b"]


def test_a_fit_finds_the_few_configurations_that_suit_each_input():
    kernel = kit.kernel("c", space={"P": range(2000)}, requires="P == n")
    fast = ks.autotuned(kernel, "n", on_miss="error", quiet=True, exam=False)
    fast.fit(INPUTS[:2], expect=axpy)
    assert [fast.config_for(*args)["P"] for args in INPUTS[:2]] == [10, 100]


def test_a_second_fit_keeps_its_choices_for_the_edited_kernel(tmp_path):
    def from_file():
        kernel = ks.Kernel(tmp_path / "k.c", "axpy", backend="c")
        return ks.autotuned(kernel, "n", tmp_path / "t.json", "error", quiet=True, exam=False)

    (tmp_path / "k.c").write_text(kit.source("c", "y[i] = 1;"))
    (fast := from_file()).fit(INPUTS[:1])
    (tmp_path / "k.c").write_text(kit.source("c", "y[i] = 20;"))
    fast.fit(INPUTS[:1])
    assert kit.launched(fast, 10) == kit.launched(from_file(), 10) == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "3 inputs and 2 weights"),
        ({"weights": [1, -1, 1]}, "from 0 up"),
        ({"weights": [0, 0, 0]}, "not all 0"),
        ({"weights": 3}, "a list of numbers"),
        ({"max_configs": 0}, "max_configs must be a whole number"),
    ],
)
def test_bad_weights_and_limits_are_named(options, message):
    with pytest.raises(ks.UsageError, match=message):
        autotuned([1]).fit(INPUTS, **options)


@pytest.mark.parametrize("seed", range(10))
def test_the_small_set_is_the_best_of_all_sets(seed):
    values = np.random.default_rng(seed).random((12, 9))
    best = max(values[:, list(some)].max(axis=1).sum() for some in itertools.combinations(range(9), 3))
    assert values[:, best_columns(values, 3)].max(axis=1).sum() == pytest.approx(best)


def test_a_configuration_that_runs_everywhere_beats_a_faster_one_that_does_not():
    fast, slow = Trial({"P": 1}, "ok", 1.0), Trial({"P": 2}, "ok", 9.0)
    trials = [[fast, slow], [fast, slow], [Trial({"P": 1}, "wrong"), slow], []]
    found = WorkloadOptions.checked(4, [9, 9, 1, 1], 1).portfolio(trials, range(4), lambda index, trial: trial)
    assert found.chosen == [slow, slow, slow, None]
    assert "not measured: input 3" in found.summary()


def replayed(costs, **tuning):
    """Searches a workload of recordings, and gives each input's trials."""
    space, features = ks.Space(A=range(1, 25), B=range(1, 25)), [{"n": 2.0**index} for index in range(len(costs))]
    shared, found = SharedSearch(features, tuning), {}
    for index in spread_order(features, np.ones(len(costs))):
        times = ((config, costs[index](**config)) for config in space)
        recording = Recording("k", "d", [Entry(c, "ok" if t else "launch_error", t, {}, None) for c, t in times])

        def tune(keywords, recording=recording):
            try:
                return ks.replay(recording, **tuning | keywords).trials
            except ks.TuningError as failure:
                return failure.trials

        found[index] = shared.search(index, tune)
    return [found[index] for index in range(len(costs))]


def test_eighteen_inputs_take_under_three_times_the_builds_of_one_and_each_ends_near_its_optimum():
    costs = [lambda A, B, n=n: 1 + ((A - 4 - n) ** 2 + (B - 20 + n // 2) ** 2) / 100 for n in range(18)]
    found = replayed(costs, budget=100)
    assert len({repr(trial.config) for trials in found for trial in trials}) < 300
    assert np.mean([1 / min(trial.time for trial in trials) for trials in found]) > 0.97


def test_later_inputs_do_not_try_what_could_not_be_launched_on_earlier_ones():
    costs = [lambda A, B, n=n: (A * B <= 300) * (n / A + 9 / B) for n in range(1, 10)]
    found = [trial for trials in replayed(costs, budget=100) for trial in trials]
    failed = [repr(trial.config) for trial in found if trial.status != "ok"]
    assert len(failed) == len(set(failed)) > 0


@pytest.mark.filterwarnings("error")
def test_a_budget_of_one_gives_each_input_one_trial():
    assert [*map(len, replayed([lambda A, B: A + B] * 2, budget=1))] == [1, 1]


def test_an_input_on_which_the_others_configurations_fail_gets_a_whole_search():
    costs = [lambda A, B: (A < 20) * (A + B)] * 2 + [lambda A, B: (A >= 20) * (A + B)]
    assert len(replayed(costs, budget=60)[2]) == 60


@pytest.mark.parametrize("op", ["gemm", "transpose"])
@pytest.mark.system
def test_an_op_fits_its_kernels_and_runs_the_choice(op, tmp_path, monkeypatch):
    arrays = [np.random.default_rng(n).random((n, n), np.float32) for n in (32, 48)]
    where = {"backend": "opencl", "tuned": tmp_path / "t.json"}
    options = {"budget": 3, "max_configs": 1, "exam": False, "quiet": True}
    if op == "gemm":
        gemm = ks.ops.Gemm(**where)
        portfolio, run = gemm.fit([gemm.kernel(a, a) for a in arrays], **options), lambda a: (gemm(a, a), a @ a)
    else:
        kernels = [ks.ops.transpose.kernel(a, **where) for a in arrays]
        portfolio = ks.ops.transpose.fit(kernels, tuned=where["tuned"], **options)
        run = lambda a: (ks.ops.transpose(a, **where), a.T)  # noqa: E731
    assert len(portfolio.configs) == 1
    assert [choice.config for choice in read_table(where["tuned"]).choices] == portfolio.configs * 2
    for a in arrays:
        np.testing.assert_allclose(*run(a), rtol=1e-5)


@pytest.mark.system
def test_an_ops_fit_goes_on_past_an_input_on_which_nothing_works(tmp_path):
    empty, full = (ks.ops.copy.kernel(np.ones(n, np.float32), backend="opencl") for n in (0, 64))
    options = {"tuned": tmp_path / "t.json", "budget": 2, "exam": False, "quiet": True}
    with pytest.warns(ks.KernsmithWarning, match="on input 0"):
        assert [*map(bool, ks.ops.copy.fit([empty, full], **options).chosen)] == [False, True]
    with pytest.raises(ks.TuningError, match="launches nothing"):
        ks.ops.copy.fit([empty], **options)
