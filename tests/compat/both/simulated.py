import itertools
import json
from pathlib import Path

import kernel_tuner
import numpy as np
from findings import configs, note, printed, refusal
from kernel_tuner import tune_cache, tune_kernel, util
from kernel_tuner.accuracy import error_metric_from_name
from kernel_tuner.energy import energy
from kernel_tuner.interface import strategy_map
from kernel_tuner.searchspace import Searchspace
from kernel_tuner.strategies.common import CostFunc
from kernel_tuner.strategies.wrapper import OptAlgWrapper

space = {"block_size_x": [32, 64, 128, 256], "tile": [1, 2, 4], "nvml_gr_clock": [1500, 900]}
entries = {}
for block, tile, clock in itertools.product(*space.values()):
    time = (abs(block - 100) + 10 * abs(tile - 2) + 7) * 1000 / clock
    outcome = {"time": time, "times": [time], "nvml_energy": time * clock**2 / 1e6}
    costs = {
        "compile_time": 1000,
        "verification_time": 0,
        "benchmark_time": 1000,
        "strategy_time": 0,
        "framework_time": 0,
    }
    params = dict(zip(space, (block, tile, clock), strict=True))
    entries[f"{block},{tile},{clock}"] = (
        params | ({"time": "RuntimeFailedConfig"} if block * tile > 512 else outcome) | costs
    )
header = {"device_name": "A model", "kernel_name": "k", "problem_size": 99, "tune_params_keys": list(space)}
Path("model.json").write_text(json.dumps({**header, "tune_params": space, "objective": "time", "cache": entries}))


def simulate(params=space, size=99, **options):
    return tune_kernel("k", "__global__ void k() {}", size, [], params, cache="model", simulation_mode=True, **options)


def steady(result):
    varying = ("strategy_time", "framework_time")
    return {name: str(value) if name == "__error__" else value for name, value in result.items() if name not in varying}


@note
def every_result_and_the_winner():
    results, env = simulate()
    return [*map(steady, results)], steady(env["best_config"]), sorted(env), env["simulated_time"], env["device_name"]


@note
def what_is_printed():
    return printed(lambda: simulate(restrictions=["block_size_x == 256"], metrics={"rate": "1 / time"}))


@note
def objectives():
    rate = {"metrics": {"GFLOP/s": lambda p: 1e3 / p["time"]}, "objective": "GFLOP/s"}
    joules = {"objective": "nvml_energy", "objective_higher_is_better": False}
    both = {"objectives": {"time": False, "nvml_energy": False}}
    return [steady(simulate(**each)[1]["best_config"]) for each in (rate, joules)], [
        *map(steady, simulate(**both)[1]["best_config"])
    ]


@note
def budgets():
    given = ({}, {"fraction": 0.5}, {"max_fevals": 5}, {"max_fevals": 500}, {"fraction": 1, "time_limit": 9})
    return [len(simulate(strategy="random_sample", strategy_options=each)[0]) for each in given]


@note
def strategy_names():
    return sorted(strategy_map)


@note
def a_whole_cache():
    results, env = tune_cache("model.json", restrictions=["tile > 1"])
    return configs(results, space), steady(env["best_config"])


@note
def refusals():
    return [
        refusal(lambda: simulate(size=98)),
        refusal(lambda: simulate(dict(reversed(space.items())))),
        refusal(lambda: simulate({**space, "tile": [3]})),
        refusal(lambda: simulate(strategy="no_such")),
        refusal(lambda: simulate(strategy="pso", strategy_options={"no_such": 1})),
        refusal(lambda: simulate(objective="nvml_energy")),
    ]


@note
def own_strategies():
    class Backwards:
        def tune(self, searchspace, runner, tuning_options):
            return [each for each in runner.run(searchspace.sorted_list()[::-1], tuning_options) if each]

    class Walk:
        def __call__(self, func, searchspace):
            for config in searchspace.sorted_list(sort_last_param_first=True):
                costs.append(func(config))

    class Scaled:
        def tune(self, searchspace, runner, tuning_options):
            cost = CostFunc(searchspace, tuning_options, runner, scaling=True)
            bounds, start, eps = cost.get_bounds_x0_eps()
            costs.extend([bounds, start, eps, cost(start), cost([0.3, 0.7, 0.4])])
            return cost.results

    costs, options = [], {"strategy_options": {"max_fevals": 6, "x0": [64, 2, 900]}}
    return [
        configs(simulate(strategy=s, **options)[0], space) for s in (Backwards(), OptAlgWrapper(Walk()), Scaled())
    ], costs


@note
def repeats_of_an_own_strategy():
    def returning(func, searchspace):
        for place in (0, 1, 0, 2, 1):
            func(searchspace.sorted_list()[place])

    results = simulate(strategy=OptAlgWrapper(returning))[0]
    return configs(results, space), [each["time"] for each in results]


@note
def searchspace():
    made = Searchspace({"a": [1, 2, 4, 8], "b": [3, 5, 7], "c": [0]}, ["a != 2", "a * b < 50"], 1024)
    methods = ("Hamming", "adjacent", "strictly-adjacent", "Hamming-adjacent", "closest-param-indices")
    near = [sorted(made.get_neighbors(config, method)) for method in methods for config in ((4, 5, 0), (2, 3, 0))]
    return made.size, made.sorted_list(), near, made.get_true_tunable_params(), made.is_param_config_valid((8, 7, 0))


@note
def searchspace_as_numbers():
    made = Searchspace({"a": [8, 2, 4], "b": [0.5, -1.5], "c": ["y", "x"], "d": [7]}, ["a in range(3, 9)"], 1024)
    bounds = made.get_param_indices_lower_bounds(), made.get_param_indices_upper_bounds()
    near = [sorted(made.get_param_neighbors((8, 0.5, "y", 7), index, "Hamming", False)) for index in range(4)]
    return sorted(made.get_list_numpy_numeric().tolist()), made.tune_param_is_numeric, bounds, near


@note
def strategy_options():
    return {
        name: {option: each[1] for option, each in module._options.items()} for name, module in strategy_map.items()
    }


@note
def prepared_sources():
    params, names = {"tile": 2, "loop_unroll_factor_i": 4}, util.default_block_size_names
    return [
        sorted(util.prepare_kernel_string("k", "text", params, (3, 1, 1), (8, 1, 1), names, lang, None)[1].split("\n"))
        for lang in ("CUDA", "C")
    ]


@note
def error_metrics():
    right, got = np.random.default_rng(0).uniform(0.5, 2, (2, 50))
    names = ("MSE", "rmse", "nrmse", "abs", "avg rel error", "rmsre", "male", "rmsle", "max", "max-rel")
    return [f"{error_metric_from_name(name)(right, got):.12g}" for name in names]


@note
def utilities():
    params = {"block_size_x": 32, "tile": 2, "time": 1.23456}
    return [
        util.get_config_string(params, units={"time": "ms"}),
        util.get_instance_string(params),
        util.setup_block_and_grid(
            (100, "tile"), (["block_size_x", "tile"], None, None), params, util.default_block_size_names
        ),
        util.check_restrictions(["tile > 2"], params, False),
        util.process_metrics(dict(params), {"double": "2 * time"}),
        util.get_objective_defaults("GB/s", None),
        util.detect_language("__kernel void k() {}"),
        util.replace_param_occurrences("tile*tiles", params),
        sorted(util.read_cache("model.json", open_cache=False)),
        json.dumps({"a": np.arange(2), "b": np.float32(1)}, cls=util.NpEncoder),
        kernel_tuner.__version__,
    ]


@note
def power_model():
    clocks = np.arange(600, 2000, 150)
    model = energy.estimated_power(clocks - 600, 700, 0.8, 0.6, 3.5)
    ridge, _, scaling = energy.fit_power_frequency_model(clocks, 90 * model)
    return np.round(model, 9), round(ridge, -1), scaling, energy.get_frequency_range_around_ridge(1300, clocks, 20, 5)
