"""How a choice is checked when it meets a kind of shape that is new to it, and what a tuning run says of its own."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from kernsmith.core.digest import digest
from kernsmith.core.values import Config
from kernsmith.errors import ArgumentError, CompileError, LaunchError, shorten
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.shape_kinds import shape_kind
from kernsmith.kernel.spec import KernelSpec
from kernsmith.select.choice import ShapeCheck, TuningCase
from kernsmith.space import Space

if TYPE_CHECKING:  # an application that meets only known kinds of shape never imports the tuner
    from kernsmith.tuning.trial import Trial

#: The statuses that are the configuration's own doing, and so are stored. Others may come from the machine.
CONCLUSIVE = ("ok", "wrong", "crash")
_TOLERANCES, _ARRAYS = ("rtol", "atol"), ("scratch", "as_given", "padded")
_WAIVERS = (*_TOLERANCES, *_ARRAYS, "exam", "may_differ")


@dataclass(frozen=True)
class CheckRequest:
    """A configuration that is to be checked on a call's arguments."""

    spec: KernelSpec
    config: Config
    arguments: Arguments
    device: int
    #: The configurations that have failed on some shape, and so cannot be controls.
    suspects: Sequence[Config]
    #: What the run that made the nearest choice was told is intended. The caller's own keywords come first.
    waivers: Mapping[str, Any]
    #: The integer arguments and the arrays' sizes.
    sizes: frozenset[int]


@dataclass(frozen=True)
class ChoiceCheck:
    """A way to check a configuration on a call's arguments."""

    #: Whether it compares with a reference, and so outweighs a comparison of configurations with each other.
    has_reference: bool
    run: "Callable[[CheckRequest], Trial]"
    #: The caller's own `rtol` and `atol`, where it gives them.
    tolerances: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def like_tuning(cls, tuning: Mapping[str, Any]) -> "ChoiceCheck":
        """Returns the check that `ks.tune` gives a winner under these keywords."""
        return cls(has_reference(tuning), functools.partial(examine_as_tuned, tuning), _tolerances_in(tuning))


def has_reference(tuning: Mapping[str, Any]) -> bool:
    """Tells whether keywords of `ks.tune` say what is right."""
    if tuning.get("expect") is None:
        return tuning.get("check") is not None
    from kernsmith.checking.options import Majority

    return not isinstance(tuning["expect"], Majority)


def waivers_in(tuning: Mapping[str, Any]) -> dict[str, Any]:
    """Returns as plain data what keywords of `ks.tune` say is intended. A fit may add `may_differ` to them."""
    from kernsmith.checking.options import listed
    from kernsmith.tuning.observing import Observers

    waivers = _tolerances_in(tuning)
    waivers |= {name: sorted(listed(tuning[name]), key=str) for name in _ARRAYS if tuning.get(name)}
    waivers |= {"exam": bool(tuning["exam"])} if "exam" in tuning else {}
    may_differ = tuning.get("may_differ") or Observers(tuning.get("observers", ())).weigh_error
    return waivers | ({"may_differ": True} if may_differ else {})


def _tolerances_in(tuning: Mapping[str, Any]) -> dict[str, Any]:
    def plain(limit: Any) -> Any:
        return {name: float(each) for name, each in limit.items()} if isinstance(limit, Mapping) else float(limit)

    return {name: plain(tuning[name]) for name in _TOLERANCES if tuning.get(name) is not None}


def under(check: ShapeCheck, waivers: Mapping[str, Any]) -> ShapeCheck:
    """Returns a check's record for the tolerances among `waivers`, since a verdict under others says nothing of it."""
    tolerances = {name: waivers[name] for name in _TOLERANCES if name in waivers}
    return replace(check, shape=f"{check.shape} ~{digest(tolerances)[:6]}") if tolerances else check


def examine_as_tuned(tuning: Mapping[str, Any], request: CheckRequest) -> "Trial":
    from kernsmith.checking.options import CheckOptions
    from kernsmith.tuning.tune import examine

    stored = {name: request.waivers[name] for name in _WAIVERS if name in request.waivers}
    checks = CheckOptions(tuning.get("expect"), tuning.get("check"), **stored | waivers_in(tuning))
    limits = {name: tuning[name] for name in ("timeout", "compile_timeout", "jobs") if name in tuning}

    def among(spec: KernelSpec) -> "Trial":
        values = request.arguments.values
        return examine(spec, values, request.config, checks, request.suspects, device=request.device, **limits)

    trial = among(request.spec)
    if trial.status == "ok" and not has_reference(tuning) and (control := _best_fitting_control(request)):
        # Most configurations may drop the same partial tile, and then outvote the few whose tiles are whole.
        return among(request.spec.with_space(Space.of([request.config, control])))
    return trial


def _best_fitting_control(request: CheckRequest) -> Config | None:
    """Returns the configuration whose integers divide most sizes, if they divide more than the checked one's do."""
    spec = request.spec

    def remainders(config: Config) -> int:
        tiles = [value for value in config.values() if isinstance(value, int) and value > 1]
        return sum(size % tile != 0 for tile in tiles for size in request.sizes)

    if not spec.space.parameters or spec.space.size in (1, 2):  # where the vote was unanimous
        return None
    better = (each for each in spec.space.examples() if remainders(each) < remainders(request.config))
    trusted = (each for each in sorted(better, key=remainders) if each not in request.suspects)
    return next((each for each in trusted if spec.suits(each, request.arguments).is_suited), None)


def or_unconfirmed(request: CheckRequest, check: "Callable[[], Trial]") -> "Trial":
    """Returns a check's trial. With no majority, the configuration is passed over, though not held to be wrong."""
    from kernsmith.checking.vote import NoMajority
    from kernsmith.tuning.trial import Trial

    try:
        return check()
    except NoMajority as error:
        return Trial(request.config, "launch_error", reason=str(error))


def failure_of(trial: "Trial") -> str:
    return "" if trial.status == "ok" else shorten(trial.reason or trial.status, 300)


def check_of(spec: KernelSpec, case: TuningCase, config: Config, shape: str) -> ShapeCheck:
    """Returns the record of a check that a configuration has passed, with no reference."""
    return ShapeCheck(replace(case, device="", dtypes=(), key={}), str(spec.fingerprint(config)), config, shape)


def checks_for(spec: KernelSpec, case: TuningCase, arguments: Arguments, configs: Iterable[Config]) -> list[ShapeCheck]:
    """Returns `check_of` for each configuration that can take these arguments."""
    checks = []
    for config in configs:
        with contextlib.suppress(ArgumentError, CompileError, LaunchError):
            kind = shape_kind(spec, config, spec.plan(config, arguments), arguments)
            checks.append(check_of(spec, case, config, kind.name))
    return checks


def checks_from(
    spec: KernelSpec, case: TuningCase, arguments: Arguments, trials: "Sequence[Trial]", verified: bool
) -> list[ShapeCheck]:
    """Returns the checks that some trials on these arguments amount to."""
    failures = {repr(trial.config): failure_of(trial) for trial in trials}
    checks = checks_for(spec, case, arguments, (trial.config for trial in trials if trial.status in CONCLUSIVE))
    return [replace(check, verified=verified, failure=failures[repr(check.config)]) for check in checks]
