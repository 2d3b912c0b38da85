"""The part of Kernel Tuner's `util` that scripts use."""

import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from kernsmith.backends.plan import Dim3
from kernsmith.compat import caching, formulas, sources
from kernsmith.compat.budget import StopCriterionReached, TuningBudget
from kernsmith.compat.entries import HIGHER_IS_BETTER as objective_default_map
from kernsmith.compat.entries import (
    CompilationFailedConfig,
    Entry,
    ErrorConfig,
    InvalidConfig,
    RuntimeFailedConfig,
    ScriptObjectives,
)
from kernsmith.compat.entries import free_of_cost as copy_without_benchmark_timings
from kernsmith.compat.entries import line_of as get_config_string
from kernsmith.compat.entries import total_timings as get_total_timings
from kernsmith.compat.entries import with_direction as get_objective_defaults
from kernsmith.compat.entries import with_metrics as process_metrics
from kernsmith.compat.formulas import Params
from kernsmith.compat.formulas import problem_size_of as get_problem_size
from kernsmith.compat.formulas import substitute as replace_param_occurrences
from kernsmith.compat.limits import missing_from, unsupported
from kernsmith.compat.open_caches import check_matching_problem_size, close_cache, process_cache, store_cache
from kernsmith.compat.parameters import Parameters, as_tune_params
from kernsmith.compat.script import defines_of
from kernsmith.compat.sources import is_file_name as looks_like_a_filename
from kernsmith.compat.sources import language_of as detect_language
from kernsmith.compat.verifying import taking_atol
from kernsmith.core.files import decode_text
from kernsmith.errors import TuningError

__all__ = [
    "CompilationFailedConfig",
    "ErrorConfig",
    "InvalidConfig",
    "NpEncoder",
    "RuntimeFailedConfig",
    "StopCriterionReached",
    "Timer",
    "TuningBudget",
    "check_matching_problem_size",
    "check_restriction",
    "check_restrictions",
    "check_thread_block_dimensions",
    "close_cache",
    "config_valid",
    "copy_without_benchmark_timings",
    "default_block_size_names",
    "delete_temp_file",
    "detect_language",
    "get_best_config",
    "get_config_string",
    "get_grid_dimensions",
    "get_instance_string",
    "get_kernel_string",
    "get_objective_defaults",
    "get_pareto_results",
    "get_problem_size",
    "get_result_cost",
    "get_smem_args",
    "get_temp_filename",
    "get_thread_block_dimensions",
    "get_total_timings",
    "looks_like_a_filename",
    "normalize_verify_function",
    "objective_default_map",
    "prepare_kernel_string",
    "print_config",
    "print_config_output",
    "process_cache",
    "process_metrics",
    "read_cache",
    "read_file",
    "replace_param_occurrences",
    "setup_block_and_grid",
    "store_cache",
    "write_file",
]

_Name: TypeAlias = str | os.PathLike[str]

default_block_size_names = list(formulas.BLOCK_NAMES)
check_argument_list = unsupported("util.check_argument_list", "tune_kernel and run_kernel check their arguments")


class NpEncoder(json.JSONEncoder):
    def default(self, o: Any) -> Any:
        return o.tolist() if isinstance(o, np.generic | np.ndarray) else super().default(o)


class Timer:
    """A stopwatch, in seconds."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._start = time.perf_counter()

    def get(self) -> float:
        return time.perf_counter() - self._start

    def get_and_reset(self) -> float:
        before, self._start = self._start, time.perf_counter()
        return self._start - before

    def __str__(self) -> str:
        return f"{self.get():.3f} s"


def get_best_config(results: Iterable[Entry], objective: str, objective_higher_is_better: bool = False) -> Entry:
    if not (best := ScriptObjectives([objective], [objective_higher_is_better]).best(results)):
        raise TuningError(f"no result has a {objective} that is a finite number")
    return best[0]


def get_pareto_results(
    results: Iterable[Entry],
    objectives: Sequence[str],
    objective_higher_is_better: Sequence[bool],
    mark_optima: bool = True,
) -> list[Entry]:
    front = ScriptObjectives.of(objectives, objective_higher_is_better).best(results)
    for entry in front * mark_optima:
        entry["optimal"] = True
    return front


def get_result_cost(
    result: Entry, objectives: Sequence[str], objective_higher_is_better: Sequence[bool]
) -> list[float]:
    return [
        min(cost, sys.float_info.max)
        for cost in ScriptObjectives.of(objectives, objective_higher_is_better).costs(result)
    ]


def get_instance_string(params: Params) -> str:
    return "_".join(map(str, params.values()))


def print_config_output(tune_params: Params, params: Params, quiet: bool, metrics: Params | None, units: Any) -> None:
    if not quiet:
        print(get_config_string(params, {*tune_params, "time", *(metrics or ())}, units))


def print_config(config: Params, tuning_options: Any, runner: Any) -> None:
    print_config_output(tuning_options.tune_params, config, runner.quiet, tuning_options.metrics, runner.units)


def config_valid(config: Sequence[Any], tuning_options: Any, max_threads: float) -> bool:
    params = dict(zip(tuning_options.tune_params, config, strict=True))
    fits = check_thread_block_dimensions(params, max_threads, tuning_options.get("block_size_names"))
    return fits and check_restrictions(tuning_options.restrictions, params)


def check_thread_block_dimensions(
    params: Params, max_threads: float, block_size_names: Sequence[str] | None = None
) -> bool:
    return math.prod(get_thread_block_dimensions(params, block_size_names)) <= max_threads


def check_restriction(restrict: Any, params: Params) -> bool:
    return check_restrictions([restrict], params)


def check_restrictions(restrictions: Any, params: Params, verbose: bool = False) -> bool:
    parameters = Parameters(values := as_tune_params(params))
    is_valid = parameters.config(params[name] for name in values) in parameters.space(restrictions)
    if verbose and not is_valid:
        print(f"skipping config {get_instance_string(params)}, reason: config fails restriction")
    return is_valid


def get_thread_block_dimensions(params: Params, block_size_names: Sequence[str] | None = None) -> Dim3:
    return formulas.block_of(params, formulas.block_names(block_size_names, params))


def get_grid_dimensions(
    current_problem_size: Any, params: Params, grid_div: Sequence[Any], block_size_names: Sequence[str] | None
) -> Dim3:
    names = formulas.block_names(block_size_names, params)
    return formulas.ScriptGeometry(current_problem_size, grid_div, names).grid(params)


def setup_block_and_grid(
    problem_size: Any, grid_div: Sequence[Any], params: Params, block_size_names: Sequence[str] | None = None
) -> tuple[Dim3, Dim3]:
    grid = get_grid_dimensions(problem_size, params, grid_div, block_size_names)
    return get_thread_block_dimensions(params, block_size_names), grid


def get_kernel_string(kernel_source: Any, params: Params | None = None) -> str:
    return sources.text_of(kernel_source, params)


def prepare_kernel_string(
    kernel_name: str,
    kernel_string: str,
    params: Params,
    grid: Sequence[int],
    threads: Sequence[int],
    block_size_names: Sequence[str] | None,
    lang: str | None,
    defines: Params | None,
) -> tuple[str, str]:
    """Returns a configuration's kernel name, and its source with the defines before it."""
    left = defines_of(defines, params, grid, threads, formulas.block_names(block_size_names, params))
    constants = list[str]()
    if str(lang).upper() in ("CUDA", "CUPY", "NVCUDA", "PYCUDA"):
        kernel_string, constants, left = sources.with_unroll_factors(kernel_string, left)
    lines = [*(f"#define {name} {value}" for name, value in left.items()), *constants, "#line 1", kernel_string]
    return replace_param_occurrences(kernel_name, params), "\n".join(lines)


def get_smem_args(smem_args: Params, params: Params) -> dict[str, Any]:
    return {name: formulas.evaluate(v, params, "smem_args") if name == "size" else v for name, v in smem_args.items()}


def normalize_verify_function(v: Callable[..., Any] | None) -> Callable[..., Any] | None:
    return v and taking_atol(v)


def read_cache(cachefile: _Name, open_cache: bool = True) -> dict[str, Any]:
    """Reads a cache file, and leaves it as it is, open or closed."""
    cache = caching.recorded(Path(cachefile))
    return {**cache.header, "cache": cache.entries}


def read_file(filename: _Name) -> str | None:
    return decode_text(Path(filename).read_bytes()) if os.path.isfile(filename) else None


def write_file(filename: _Name, string: str) -> None:
    Path(filename).write_text(string, encoding="utf-8", errors="surrogateescape")  # as `read_file` found it


def get_temp_filename(suffix: str | None = None) -> str:
    """Makes an empty file in the working directory, and returns its name."""
    descriptor, name = tempfile.mkstemp(suffix, "temp_", os.getcwd())
    os.close(descriptor)
    return name


def delete_temp_file(filename: _Name) -> None:
    Path(filename).unlink(missing_ok=True)


__getattr__ = missing_from(__name__)
