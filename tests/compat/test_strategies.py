"""Strategies and budgets, in simulation mode."""

import gzip
import importlib
import itertools
import json
import warnings

import numpy as np
import pytest
import scipy.optimize

from kernsmith import FormatError, KernsmithWarning, UsageError
from kernsmith.compat import kernel_tuner
from kernsmith.compat.counterparts import NAMED
from kernsmith.compat.kernel_tuner import strategies, util
from kernsmith.compat.kernel_tuner.energy import energy
from kernsmith.compat.kernel_tuner.strategies import common
from kernsmith.compat.kernel_tuner.strategies.hillclimbers import base_hillclimb
from kernsmith.compat.kernel_tuner.strategies.wrapper import OptAlgWrapper

SPACE = {"block_size_x": [32, 64, 128, 256, 512], "a": list(range(6)), "b": list(range(6))}
COSTS = {"compile_time": 900, "verification_time": 0, "benchmark_time": 100}


def write(path, name, size, space, measure):
    configs = (dict(zip(space, values, strict=True)) for values in itertools.product(*space.values()))
    entries = {",".join(map(str, each.values())): each | measure(**each) | COSTS for each in configs}
    header = {"device_name": "A model", "kernel_name": name, "problem_size": size, "tune_params_keys": list(space)}
    path.write_text(json.dumps({**header, "tune_params": space, "cache": entries}))
    return path


@pytest.fixture
def cache(tmp_path):
    def measure(block_size_x, a, b):
        return {"time": 1.0 + abs(block_size_x - 128) / 64 + abs(a - 4) + abs(b - 1)}

    return write(tmp_path / "bowl.json", "bowl", 9, SPACE, measure)


@pytest.fixture
def simulate(cache):
    def simulate(strategy, seed=0, **options):
        given = {"strategy": strategy, "strategy_options": options, "seed": seed, "quiet": True}
        results, _ = kernel_tuner.tune_kernel(
            "bowl", "absent.cu", 9, [], SPACE, cache=cache, simulation_mode=True, **given
        )
        return [tuple(each[name] for name in SPACE) for each in results]

    return simulate


@pytest.mark.parametrize("name", NAMED)
def test_each_name_spends_its_budget_and_says_once_if_it_is_another(simulate, name):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        tried = simulate(name, max_fevals=30, x0=[64, 2, 3])
    assert len(set(tried)) == len(tried) == 30
    assert tried[0] == (64, 2, 3)
    assert ["the nearest" in str(each.message) for each in said] == [True] * (not NAMED[name].is_same)


def test_options_that_are_not_applied_are_named(simulate):
    with pytest.warns(KernsmithWarning, match="no use for mutation_chance$"):
        assert len(simulate("genetic_algorithm", popsize=5, maxiter=4, mutation_chance=3)) == 20


def test_a_fraction_limits_any_strategy_unless_max_fevals_is_given(simulate):
    assert len(simulate("pso", fraction=0.1)) == len(simulate("random_sample", fraction=0.1))
    with pytest.warns(KernsmithWarning, match="no use for fraction$"):
        assert len(simulate("pso", fraction=0.1, max_fevals=25)) == 25


@pytest.mark.parametrize(("name", "popsize"), [("genetic_algorithm", 26), ("pso", 50)])
def test_maxiter_counts_generations_of_the_strategys_own_population(simulate, name, popsize):
    assert len(simulate(name, maxiter=2)) == 2 * popsize


def test_a_seed_or_numpys_own_repeats_a_search(simulate):
    def seeded_by_numpy(seed):
        np.random.seed(seed)
        return simulate("pso", None, max_fevals=20)

    assert simulate("pso", 1, max_fevals=20) == simulate("pso", 1, max_fevals=20) != simulate("pso", 2, max_fevals=20)
    assert seeded_by_numpy(1) == seeded_by_numpy(1) != seeded_by_numpy(2)


def test_recorded_costs_spend_a_time_limit(simulate):
    assert 25 <= len(simulate("genetic_algorithm", time_limit=30)) <= 30


def test_a_strategy_that_repeats_itself_ends(simulate):
    def stuck(func, searchspace):
        while True:
            func((32, 0, 0))

    assert set(simulate(OptAlgWrapper(stuck))) == {(32, 0, 0)}


def test_what_a_scripts_strategy_measured_but_did_not_return_follows_the_rest(simulate):
    class Forgetful:
        def tune(self, searchspace, runner, tuning_options):
            return runner.run([(32, 0, 0), (128, 4, 1), (64, 0, 0)], tuning_options)[::-2]

    assert simulate(Forgetful()) == [(64, 0, 0), (32, 0, 0), (128, 4, 1)]


def test_a_scripts_strategy_may_hand_over_to_a_named_one(simulate):
    class Opening:
        def tune(self, searchspace, runner, tuning_options):
            runner.run([(512, 5, 5)], tuning_options)
            return strategies.bayes_opt.tune(searchspace, runner, tuning_options)

    tried = simulate(Opening(), max_fevals=50)
    assert (tried[0], len(tried)) == ((512, 5, 5), 50)
    assert (128, 4, 1) in tried


def test_a_gzipped_cache_is_simulated_and_left_alone(cache):
    (packed := cache.with_suffix(".json.gz")).write_bytes(before := gzip.compress(cache.read_bytes()))
    cache.unlink()
    assert kernel_tuner.tune_cache(packed, quiet=True)[1]["best_config"]["time"] == 1
    assert packed.read_bytes() == before


def test_clocks_are_tuned_in_simulation(tmp_path):
    clocks = list(range(1980, 500, -120))

    def measure(nvml_gr_clock, **others):
        watts = 80 + 0.1 * nvml_gr_clock * (1 + 0.0009 * max(nvml_gr_clock - 1260, 0)) ** 2
        return {"time": 1e3 / nvml_gr_clock, "core_freq": nvml_gr_clock, "nvml_power": watts}

    space = {"block_size_x": [1024], "nr_outer": [64], "nr_inner": [1024], "nvml_gr_clock": clocks}
    cache = write(tmp_path / "sweep.json", "fp32_kernel", [4, 64], space, measure)
    freqs, power = energy.get_frequency_power_relation_fp32(0, cache=cache, simulation_mode=True)
    assert energy.fit_power_frequency_model(freqs, power)[0] == pytest.approx(1260, abs=60)
    goal = {"metrics": {"energy": "nvml_power * time"}, "objective": "energy", "quiet": True}
    assert kernel_tuner.tune_cache(cache, **goal)[1]["best_config"]["nvml_gr_clock"] == 1260


def t1(place, kernel=(), **more):
    parameters = [{"Name": name, "Type": "int", "Values": str(values)} for name, values in SPACE.items()]
    y = {
        "Name": "y",
        "Type": "float",
        "MemoryType": "Vector",
        "FillType": "Constant",
        "FillValue": 2,
        "Size": "ProblemSize",
    }
    described = {"Language": "C", "KernelName": "bowl", "KernelFile": "bowl.c", "ProblemSize": 9, "Arguments": [y]}
    document = {
        "ConfigurationSpace": {"TuningParameters": parameters, "Conditions": [{"Expression": "a == b"}]},
        "KernelSpecification": described | dict(kernel),
    }
    (place / "t1.json").write_text(json.dumps(document | more))
    return place / "t1.json"


def test_a_t1_file_is_tuned_within_its_budget(tmp_path):
    (tmp_path / "bowl.c").write_text("float bowl(float *y) { return y[8] + a; }")
    path = t1(tmp_path, Budget=[{"Type": "ConfigurationCount", "BudgetValue": 2}])
    results, _ = kernel_tuner.tune_kernel_T1(path, output_T4=False)
    assert [each["time"] for each in results] == pytest.approx([2, 3])


def test_a_t1_file_is_simulated_into_t4(tmp_path, cache):
    _, t4 = kernel_tuner.tune_kernel_T1(t1(tmp_path, {"SimulationInput": cache.name}), simulation_mode=True)
    assert [each["invalidity"] for each in t4["results"]] == ["correct"] * 30


def test_only_the_caller_names_code_to_run(tmp_path, cache):
    (code := tmp_path / "first.py").write_text("class First:\n def __call__(self, func, space): func(space.list[0])")
    search = {"Name": "First", "Attributes": [{"Name": "custom_search_method_path", "Value": str(code)}]}
    path, options = t1(tmp_path, Search=search), {"simulation_mode": True, "output_T4": False}
    with pytest.raises(UsageError, match="names code to run"):
        kernel_tuner.tune_kernel_T1(path, cache, **options)
    own = {"strategy": "First", "strategy_options": {"custom_search_method_path": code}}
    assert len(kernel_tuner.tune_kernel_T1(path, cache, **own, **options)[0]) == 1
    with pytest.raises(FormatError, match="KernelFile"):
        kernel_tuner.tune_kernel_T1(t1(tmp_path))


@pytest.mark.parametrize("has_init", [True, False])
def test_a_custom_search_method_imports_its_neighbours(tmp_path, cache, has_init):
    (inner := tmp_path / "my-searches" / "greedy").mkdir(parents=True)
    for place in (inner, inner.parent) * has_init:
        (place / "__init__.py").write_text("START = 2")
    (inner / "steps.py").write_text("from .. import START as STEPS" if has_init else "STEPS = 2")
    (code := inner / "few.py").write_text(
        "class Few:\n def __call__(self, func, space):\n  from .steps import STEPS\n  func.eval_all(space.list[:STEPS])"
    )
    own = {"strategy": "Few", "strategy_options": {"custom_search_method_path": code}}
    assert len(kernel_tuner.tune_kernel_T1(t1(tmp_path), cache, simulation_mode=True, output_T4=False, **own)[0]) == 2


@pytest.mark.filterwarnings("ignore:for the strategy")
@pytest.mark.parametrize("name", [*NAMED, "gen_hybrid_vndx", "pymoo_minimize"])
def test_each_strategy_is_a_module_that_takes_its_own_options(simulate, as_kernel_tuner, name):
    module = importlib.import_module(f"kernel_tuner.strategies.{name}")
    assert module is importlib.import_module(f"{strategies.__name__}.{name}")
    defaults = {option: default for option, (_, default) in module._options.items()}
    assert len(simulate(module, max_fevals=3, **defaults)) == 3


@pytest.mark.parametrize("restart", [True, False])
def test_a_scripts_hill_climb_reaches_the_bottom_of_a_bowl(simulate, restart):
    def climb(func, searchspace):
        ends.append(base_hillclimb((512, 0, 5), "adjacent", 100, searchspace, func, restart))

    ends = []
    simulate(OptAlgWrapper(climb))
    assert ends == [[128, 4, 1]]


@pytest.mark.parametrize("method", ["Powell", "SLSQP", "COBYLA"])
def test_a_scripts_strategy_may_call_scipy(simulate, method):
    class Minimize:
        def tune(self, searchspace, runner, tuning_options):
            cost = common.CostFunc(searchspace, tuning_options, runner, scaling=True)
            bounds, start, _ = cost.get_bounds_x0_eps()
            options = common.setup_method_options(method, tuning_options)
            more = common.setup_method_arguments(method, bounds)
            scipy.optimize.minimize(cost, start, method=method, options=options, **more)

    assert len(simulate(Minimize(), x0=[64, 2, 3], max_fevals=4)) > 1


def test_a_simulations_totals_add_up_to_its_real_and_simulated_time(cache):
    watch = util.Timer()
    _, env = kernel_tuner.tune_cache(cache, quiet=True)
    own = [env[name] for name in ("total_framework_time", "total_strategy_time", "overhead_time")]
    assert min(own) > 0
    assert sum(own) < 1000 * watch.get()
    assert env["total_compile_time"] + env["total_benchmark_time"] == env["simulated_time"] == 180_000
