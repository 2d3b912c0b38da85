"""Kernel Tuner's strategies by name: their options, their budgets, and which of ours stands for each."""

# ruff: noqa: C408 (options read as keywords)

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kernsmith.core.validation import whole_number
from kernsmith.errors import UsageError, hint, warn

APPLIED = ("max_fevals", "time_limit", "x0", "constraint_aware", "searchspace_construction_options")
_AWARE = {"constraint_aware": True}
_CLIMBING = {"neighbor": "Hamming", "restart": True, "order": None, "randomize": True}
_BREEDING = dict(
    popsize=20, crossover_operator="two-point-crossover", crossover_prob=1.0, mutation_prob=0.1, ref_dirs_list=[]
)


@dataclass(frozen=True)
class Counterpart:
    """The strategy of ours that stands for one of Kernel Tuner's."""

    ours: str
    #: Whether ours is the same algorithm, and not only the nearest.
    is_same: bool
    #: The options of Kernel Tuner's strategy, with its defaults. Most steer its code, and so mean nothing to ours.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    #: The options that it reads and does not list.
    unlisted: str = ""
    #: The number of evaluations when `max_fevals` is not given.
    budget: int | None = None

    @property
    def options(self) -> list[str]:
        return [*self.defaults, *self.unlisted.split()]


NAMED = {
    "brute_force": Counterpart("exhaustive", True),
    "random_sample": Counterpart("random", True, {"fraction": 0.1}),
    "genetic_algorithm": Counterpart(
        "genetic", True, dict(popsize=26, maxiter=90, method="single_point", mutation_chance=55, **_AWARE)
    ),
    "simulated_annealing": Counterpart("annealing", True, dict(T=0.1, T_min=0.0001, alpha=0.9975, maxiter=1, **_AWARE)),
    "pso": Counterpart("swarm", True, dict(popsize=50, maxiter=190, w=0.5, c1=3.5, c2=1.0, **_AWARE)),
    "diff_evo": Counterpart(
        "evolution",
        True,
        dict(popsize=16, popsize_times_dimensions=True, maxiter=10**15, F=0.7, CR=0.6, method="best1bin", **_AWARE),
    ),
    "greedy_ils": Counterpart(
        "local", True, dict(neighbor="Hamming", restart=True, no_improvement=50, random_walk=0.3), budget=100
    ),
    "bayes_opt": Counterpart(
        "model",
        True,
        dict(covariancekernel="matern32", covariancelengthscale=1.5, method="multi-ultrafast")
        | dict(samplingmethod="lhs", popsize=20),
        "methodparams multi_af_names multi_af_discount_factor multi_afs_required_improvement_factor "
        "samplingcriterion samplingiterations pruneparameterspace",
        budget=100,
    ),
    "mls": Counterpart("local", False, _CLIMBING | {"restart": False}, budget=100),
    "greedy_mls": Counterpart("local", False, _CLIMBING, budget=100),
    "ordered_greedy_mls": Counterpart("local", False, _CLIMBING | {"randomize": False}, budget=100),
    "minimize": Counterpart("local", False, {"method": "L-BFGS-B"}, "maxiter"),
    "basinhopping": Counterpart("local", False, {"method": "L-BFGS-B", "T": 1.0}, "maxiter"),
    "hybrid_vndx": Counterpart(
        "local",
        False,
        dict(budget=5000, k=5, cand_pool=8, restart_iter=100, tabu_size=300, elite_size=5)
        | dict(temp0=1.0, cooling=0.995, **_AWARE),
    ),
    "dual_annealing": Counterpart("annealing", False, {"method": "COBYLA"}, "maxiter"),
    "pyatf_strategies": Counterpart(
        "annealing", False, dict(searchtechnique="simulated_annealing", use_searchspace_cache=False)
    ),
    "firefly_algorithm": Counterpart(
        "swarm", False, dict(popsize=20, maxiter=100, B0=1.0, gamma=1.0, alpha=0.2, **_AWARE)
    ),
    "adaptive_tabu_greywolf": Counterpart(
        "swarm",
        False,
        dict(budget=5000, pack_size=8, tabu_factor=3, shake_rate=0.2, jump_rate=0.15, stagn_limit=80)
        | dict(restart_ratio=0.3, t0=1.0, t_decay=5.0, t_min=0.0001, **_AWARE),
    ),
    "skopt": Counterpart(
        "model",
        False,
        dict(learner="RF", acq_func="gp_hedge", lie_strategy="cl_max", kappa=1.96, num_initial=None)
        | dict(batch_size=1, skopt_kwargs={}),
    ),
    "nsga2": Counterpart("model", False, _BREEDING),
    "nsga3": Counterpart("model", False, _BREEDING),
}


def announce(name: str, options: Mapping[str, Any]) -> None:
    """Refuses the names and options that Kernel Tuner would, and warns where our search differs from its own."""
    if name not in NAMED:
        raise UsageError(f"no strategy {name!r}{hint(name, NAMED)}; your own is an object with a tune method")
    counterpart, known = NAMED[name], [*APPLIED, "fraction", *NAMED[name].options]
    for option in (option for option in options if option not in known):
        raise UsageError(f"the strategy {name} has no option {option}{hint(option, known)}")
    unread = [option for option in options if option not in APPLIED and option not in _sizing(counterpart, options)]
    if unread or not counterpart.is_same:
        how = "" if counterpart.is_same else ", the nearest that it has"
        rest = f"; that has no use for {', '.join(unread)}" if unread else ""
        warn(f'for the strategy {name}, kernsmith runs its "{counterpart.ours}" search{how}{rest}')


def _sizing(counterpart: Counterpart, options: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns the options other than `max_fevals` and `time_limit` that can set the length of this search."""
    if "max_fevals" in options and counterpart.ours != "random":
        return ()
    if "fraction" in options or counterpart.ours == "random":
        return ("fraction",)
    return ("maxiter", "popsize") if "maxiter" in options and "popsize" in counterpart.options else ("budget",)


def default_budget(counterpart: Counterpart, options: Mapping[str, Any], size: int | None) -> int | None:
    if "fraction" in _sizing(counterpart, options):
        fraction = options.get("fraction", 0.1)
        if not (isinstance(fraction, numbers.Real) and 0 < float(fraction) <= 1):
            raise UsageError(f"fraction is a share of the space, above 0 and up to 1; not {fraction!r}")
        if size is None and "time_limit" not in options:
            raise UsageError("the space is too large to count, so a fraction of it needs max_fevals or time_limit")
        return size and math.ceil(size * float(fraction))
    if "maxiter" in _sizing(counterpart, options):
        popsize = options.get("popsize", counterpart.defaults["popsize"])
        return whole_number("maxiter", options["maxiter"]) * whole_number("popsize", popsize)
    return whole_number("budget", options["budget"]) if "budget" in options else counterpart.budget
