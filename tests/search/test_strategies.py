"""Strategies, replayed on made-up recordings whose optimum is known."""

import math

import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.formats.recording import Entry, Recording
from kernsmith.report.scores import score_curves
from kernsmith.search.model.strategy import ModelStrategy
from kernsmith.search.registry import STRATEGIES
from kernsmith.search.strategy import Hints, Search
from kernsmith.tuning.geometry import geometry_of

LEARNING = [name for name in STRATEGIES if name not in ("exhaustive", "random")]
SPACE = ks.Space(A=range(1, 13), B=[1, 2, 4, 8, 16, 32], C=range(8), MODE=["x", "y", "z"]).where("A * B <= 256")


def bowl(config, centre=9):
    far = abs(math.log2(config["A"] / centre)) + abs(math.log2(config["B"] / 8)) + abs(config["C"] - 2) / 3
    return 1 + far + (config["MODE"] != "y")


def record(seconds, space=SPACE, block=lambda config: None):
    times = ((config, seconds(config)) for config in space)
    return Recording("k", "d", [Entry(c, "ok" if t else "crash", t, {}, block(c)) for c, t in times])


BOWL = record(bowl)


def score(recording, strategy, budget, seeds=4, **options):
    return score_curves(recording, strategy, budget=budget, seeds=range(seeds), **options)[:, -1].mean()


def configs(result):
    return [trial.config for trial in result.trials]


@pytest.mark.parametrize("strategy", LEARNING)
def test_each_strategy_beats_random_and_repeats_with_its_seed(strategy):
    assert score(BOWL, strategy, 128) > score(BOWL, "random", 128, seeds=20) + 0.1
    first, again, other = (configs(ks.replay(BOWL, strategy=strategy, budget=60, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert len(first) == 60


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("size", [1, 2, 40])
def test_each_strategy_searches_a_small_space_whole_though_most_of_it_fails(strategy, size):
    recording = record(lambda c: 1.0 if c["P"] == size - 1 else None, ks.Space(P=range(size), ONLY=["a"]))
    result = ks.replay(recording, strategy=strategy, budget=1000)
    assert (len(result.trials), result.ended) == (size, "the whole space was searched")


def test_the_model_finds_the_optimum_in_a_few_batches():
    assert score(BOWL, "auto", 64) > 0.97


def test_the_model_learns_where_configurations_fail():
    recording = record(lambda c: None if c["A"] * c["B"] > 24 else bowl(c))
    runs = (ks.replay(recording, budget=100, seed=seed) for seed in range(4))
    failed = [trial.status != "ok" for run in runs for trial in run.trials[50:]]
    assert np.mean(failed) < 0.6 * np.mean([entry.status != "ok" for entry in recording.entries])


def test_the_model_finds_a_best_that_lies_right_beside_failures():
    """Larger tiles and deeper pipelines are faster, until they no longer fit."""
    sizes = [16, 32, 64, 128, 256]
    space = ks.Space(M=sizes, N=sizes, K=sizes, STAGES=range(1, 7), ORDER=range(4))

    def seconds(c):
        if (c["M"] + c["N"]) * c["K"] * c["STAGES"] <= 100_000:
            return (1 + 24 / c["M"] + 24 / c["N"]) * (1 + 24 / c["K"]) * (1 + 2 / c["STAGES"] ** 2)
        return None

    assert score(record(seconds, space), "model", 64, seeds=8) > 0.97


def test_the_model_copes_with_noise():
    rng = np.random.default_rng(0)
    noisy = record(lambda c: bowl(c) * rng.lognormal(0, 0.15))
    assert np.mean([bowl(ks.replay(noisy, budget=80, seed=seed).best.config) for seed in range(4)]) < 1.35


def test_the_model_reads_geometry_and_no_names():
    space = ks.Space(X=range(1, 41), Y=range(1, 41))
    seconds = lambda c: (1 if c["X"] * c["Y"] % 64 == 0 else 3) + abs(math.log(c["X"] * c["Y"] / 384))  # noqa: E731
    shaped = record(seconds, space, lambda c: (c["X"], c["Y"], 1))
    assert score(shaped, "model", 40) > score(record(seconds, space), "model", 40) + 0.1
    entries = [e._replace(config={"block_size_x": e.config["X"], "b": e.config["Y"]}) for e in shaped.entries]
    runs = (ks.replay(each, budget=40) for each in (shaped, Recording("k", "d", entries)))
    assert np.array_equal(*([trial.time for trial in run.trials] for run in runs))


def test_the_model_takes_every_kind_of_value_and_a_maximised_objective():
    space = ks.Space(
        T=[(1, 8), (4, 4), (8, 2), (2, 2)], U=[None, 1, 2, 4], S=[-1.5, 0, 2], D=[np.float32, np.int8, "a"]
    )
    recording = record(lambda c: math.prod(c["T"]) + (c["U"] or 9) + abs(c["S"]) + c["T"][0], space)
    assert ks.replay(recording, budget=48, metrics={"1/s": "1 / time"}, objective="1/s").best.time == 7


def test_a_prior_helps_whole_partial_or_shifted_and_a_false_one_is_overcome():
    shifted = record(lambda c: 5 * bowl(c, centre=7))
    partial = ks.replay(shifted, strategy="random", budget=80)
    other_values = record(lambda c: bowl(c | {"MODE": "y"}), ks.Space(A=[2.2, 8.6, 20], B=[1, 8, 64], C=range(0, 8, 2)))
    cold = score(BOWL, "model", 16)
    for prior in (shifted, partial, other_values):
        assert score(BOWL, "model", 16, prior=prior) > cold + 0.15
    assert score(BOWL, "model", 100, prior=record(lambda c: 1 / bowl(c))) > 0.95
    with pytest.warns(ks.KernsmithWarning, match="a prior is not used"):
        ks.replay(BOWL, budget=5, prior=record(lambda c: 1.0, ks.Space(Z=[1, 2])))


def test_with_no_budget_a_small_space_is_searched_whole_and_a_large_one_until_it_stalls():
    small, large = ks.replay(record(bowl, SPACE.where("C < 2"))), ks.replay(BOWL)
    assert "exhaustive search; the whole space was searched" in small.summary()
    assert "model search; it stopped improving" in large.summary()
    assert (large.best.time, 128 < len(large.trials) < 400) == (1, True)


def test_guessing_changes_no_proposal():
    def proposals(guessing):
        model, asked, guessed = ModelStrategy(Search(SPACE, np.random.default_rng(0), None)), [], []
        for turn in range(90):
            asked.append(model.ask())
            guessed += model.guess(8) if guessing else []
            if turn >= 15:
                model.tell(asked[turn - 15], bowl(asked[turn - 15]))
        return asked, guessed

    asked, guessed = proposals(True)
    assert asked == proposals(False)[0]
    assert np.mean([config in guessed for config in asked]) > 0.8


def test_the_model_climbs_a_space_too_large_to_list():
    space = ks.Space({f"P{i}": range(1, 11) for i in range(15)}).where("P0 + P1 + P2 <= 24", "P3 != P4")
    model, asked = ModelStrategy(Search(space, np.random.default_rng(0), 300, Hints())), []
    cost = lambda config: 1 + sum(abs(math.log(v / (3 + i % 4))) for i, v in enumerate(config.values()))  # noqa: E731
    for turn in range(300):
        asked.append(model.ask())
        if turn >= 15:
            model.tell(asked[turn - 15], cost(asked[turn - 15]))
    assert all(config in space for config in asked)
    assert min(map(cost, asked)) < 0.5 * min(map(cost, space.examples()))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy_runs_live_on_a_space_too_large_to_count(strategy):
    names = [f"P{i}" for i in range(15)]
    space = ks.Space(dict.fromkeys(names, range(10))).where(f"({' + '.join(names)}) % 7 == 0")
    result = kit.tune(kit.kernel("c", space=space), strategy=strategy, budget=40)
    assert len({tuple(config.values()) for config in configs(result) if config in space}) == 40


def test_live_geometry_follows_every_parameter_that_a_function_reads():
    space = ks.Space(A=[0, 1, 2], B=[3, 4], UNREAD=[0, 1])
    kernel = kit.kernel("opencl", space=space, block=lambda p: p["A"] and (p["A"] - 1 and p["B"]) + 1, grid="n // A")
    sizes = geometry_of(kernel.spec(), {"n": 8})(space.rows)[::2]
    np.testing.assert_array_equal(sizes[:, [0, 3]].T, [[0, 0, 1, 1, 4, 5], [np.nan, np.nan, 8, 8, 4, 4]])


def test_a_generator_is_sent_costs_one_or_a_list_at_a_time():
    heard = []

    def strategy(search):
        best = {"A": 9, "B": 8, "C": 2, "MODE": "y"}
        heard.append((yield best))
        heard.append((yield [best | {"MODE": "x"}, best, best | {"B": 32}]))
        heard.append((yield []))

    assert len(ks.replay(BOWL, strategy=strategy).trials) == 2
    assert heard == [1, [2, 1, math.inf], []]
    with pytest.raises(ks.UsageError, match="yields a configuration or a list of them, not 3"):
        ks.replay(BOWL, strategy=lambda search: iter([3]))


def test_autotuned_starts_from_the_nearest_keys_winner(tmp_path):
    kernel, y = kit.timed_kernel("P == 7 ? 10 : 300", {"P": range(10)}), np.zeros(20, np.float32)
    ks.autotuned(kernel, "n", tmp_path / "t.json", quiet=True).tune(y, y.copy(), 1.0, 10)
    later = ks.autotuned(kernel, "n", tmp_path / "t.json", budget=1, quiet=True)
    assert later.config_for(y, y.copy(), 1.0, 20) == {"P": 7}
