"""The search for a front, on made-up problems whose front is known."""

import math

import ml_dtypes
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.formats.recording import Entry, Recording
from kernsmith.search.model.features import Encoder
from kernsmith.search.model.front import _TIE, Front
from kernsmith.search.model.strategy import ModelStrategy
from kernsmith.search.strategy import Hints, Search

SPACE = ks.Space(TERMS=range(1, 9), A=range(1, 9), B=[1, 2, 4, 8, 16], MODE=["x", "y", "z"])


def costs(config):
    """TERMS trades time for error, and the rest only waste time: one point of the front for each TERMS."""
    waste = abs(config["A"] - 6) / 4 + abs(math.log2(config["B"] / 4)) / 2 + (config["MODE"] != "y")
    return config["TERMS"] * (1 + waste), 10.0 ** -config["TERMS"]


def record(measure=costs):
    outcomes = ((config, *measure(config)) for config in SPACE)
    return Recording("k", "d", [Entry(config, "ok", time, {"error": error}, None) for config, time, error in outcomes])


TRADE = record()


def found(recording=TRADE, objective=("time", "error"), budget=96, **options):
    """The TERMS at which the true front was reached."""
    front = ks.replay(recording, objective=objective, budget=budget, **options).pareto()
    return {trial.config["TERMS"] for trial in front if trial.time == trial.config["TERMS"]}


def drive(space, measure, count, aims=2, seed=0, guessing=False):
    model, asked = ModelStrategy(Search(space, np.random.default_rng(seed), count, Hints(aims=aims))), []
    for turn in range(count):
        asked.append(model.ask())
        if guessing:
            assert not any(config in asked for config in model.guess(3))
        if turn >= 15:
            model.tell_all(asked[turn - 15], measure(asked[turn - 15]))
    return asked


@pytest.mark.parametrize("seed", range(2))
def test_the_model_finds_the_whole_front_where_random_search_finds_little(seed):
    assert found(seed=seed) == set(range(1, 9))
    assert len(found(seed=seed, strategy="random")) <= 3


@pytest.mark.parametrize(
    ("error", "direction"),
    [(lambda terms: 8.0 - terms, "min"), (lambda terms: 4.0 - terms, "min"), (lambda terms: 2.0**terms, "max")],
    ids=["zero", "both signs", "maximised"],
)
def test_a_cost_may_be_zero_or_negative(error, direction):
    recording = record(lambda config: (costs(config)[0], error(config["TERMS"])))
    assert len(found(recording, {"time": "min", "error": direction})) >= 7


def test_the_front_is_followed_up_to_a_limit():
    assert found(limits="error < 2e-5") == {5, 6, 7, 8}


def test_a_prior_speeds_the_search():
    assert len(found(budget=40, prior=TRADE)) >= len(found(budget=40)) + 2


def test_proposals_depend_on_the_seed_and_not_on_guessing():
    assert drive(SPACE, costs, 40) == drive(SPACE, costs, 40, guessing=True) != drive(SPACE, costs, 40, seed=1)


@pytest.mark.parametrize("outcome", [(math.inf, math.inf), (0.0, 1.0)])
def test_a_space_is_searched_whole_though_its_outcomes_teach_nothing(outcome):
    assert sorted(config["P"] for config in drive(ks.Space(P=range(40)), lambda config: outcome, 40)) == [*range(40)]


@pytest.mark.system
def test_three_aims_are_spread_over_in_a_space_too_large_to_list():
    def waste(config):
        return sum(abs(math.log(config[name] / 4)) for name in "ABCD")

    def measure(config):
        return [cost * (1 + waste(config)) for cost in (config["X"], config["Y"], 1 / (config["X"] * config["Y"]))]

    asked = drive(ks.Space(dict.fromkeys("XYABCD", range(1, 11))), measure, 96, aims=3)
    assert np.median([*map(waste, asked[-32:])]) < 0.5 * np.median([*map(waste, asked[:16])])
    assert len({(config["X"], config["Y"]) for config in asked[-32:]}) >= 12


@pytest.mark.parametrize("aims", [2, 3])
def test_a_sure_candidate_gains_the_volume_that_only_it_covers(aims):
    rng = np.random.default_rng(0)
    points = np.vstack([np.eye(aims), rng.uniform(0.2, 0.7, (5, aims)), np.full(aims, 0.75)])
    front = Front(points.T, np.ones(len(points)), np.arange(len(points) - 1))
    samples = rng.uniform(-0.6, 0.75, (50_000, aims))  # from the reference to the candidate
    volume = 1.35**aims * np.mean(~(samples[:, None] <= points[:-1] + _TIE).all(axis=2).any(axis=1))
    sure = np.full(points.T.shape, 1e-4), np.ones(len(points), bool)
    assert front.gains(*sure)[-1] == pytest.approx(volume, rel=0.05)
    front.expect(len(points) - 1)
    assert front.gains(*sure)[-1] < 0.01 * volume


def test_dtypes_of_like_width_are_near_each_other():
    space = ks.Space(T=[np.float16, np.float64, ml_dtypes.bfloat16, np.float32])
    rows = np.arange(4)[:, None]
    points = Encoder(Search(space, np.random.default_rng(0), None, Hints(aims=2)), rows).encode(rows)[0]
    _, to_float64, to_bfloat16, to_float32 = np.linalg.norm(points - points[0], axis=1)
    assert to_bfloat16 < to_float32 < to_float64
