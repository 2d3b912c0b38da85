"""`Selector`: from a call's arguments to the configuration that runs. Every kind of choice is made here."""

import copy
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

from kernsmith.arrays import is_capturing, refuse_capture
from kernsmith.backends.contract import DeviceInfo
from kernsmith.core.values import Config, show
from kernsmith.errors import ArgumentError, CompileError, LaunchError, TuningError, UsageError, hint
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.launch.placement import Placement
from kernsmith.kernel.launch.prepared import PreparedLaunch, prepare_launch
from kernsmith.kernel.shape_kinds import ShapeKind, shape_kind
from kernsmith.kernel.spec import KernelSpec, Planned
from kernsmith.select.checks import (
    CONCLUSIVE,
    CheckRequest,
    ChoiceCheck,
    check_of,
    checks_for,
    checks_from,
    failure_of,
    has_reference,
    under,
    waivers_in,
)
from kernsmith.select.choice import Choice, ShapeCheck, TuningCase, sizes_in
from kernsmith.select.header import requirement_texts
from kernsmith.select.stored import Candidate, ChoiceTable, is_current
from kernsmith.select.tuned_file import TunedFile
from kernsmith.space.restriction import Restriction

if TYPE_CHECKING:  # an application that never misses never imports the tuner
    from kernsmith.tuning.result import Result
    from kernsmith.tuning.trial import Trial

_MOST_FAILURES = 64  # of a tuning run, that a tuned file remembers
#: How many untuned configurations are tried where no choice is right.
SUBSTITUTES = 16

#: Offers configurations for a case, the best first: a tuned file's, a learned model's, a cost model's or a default.
Ranker: TypeAlias = Callable[[KernelSpec, TuningCase], Iterable[Candidate]]


@dataclass(frozen=True)
class Call:
    """The call that a configuration is wanted for."""

    case: TuningCase
    arguments: Arguments
    placement: Placement
    stream: Any = None
    prepare: Callable[[Planned, Arguments, Placement], PreparedLaunch] = prepare_launch


@dataclass(frozen=True)
class Selection:
    """A configuration that was selected, and its launch."""

    config: Config
    launch: PreparedLaunch
    #: Whether it launches nothing, and so says nothing of other inputs with the same key.
    is_empty: bool
    #: The tuning run that found it, if there was one.
    result: "Result | None" = None
    #: Why it must not run on this kind of shape; empty if it may.
    mismatch: str = ""


class Selector:
    """Asks its rankers in turn, and takes the first configuration that is valid for the call and right on its shape.

    A valid one is the kernel's own, meets its requirements, launches something, and is accepted by the device. It gets
    the `check` when it first meets a kind of shape. If none is left, `on_miss` is asked to tune, through `tune`.
    """

    def __init__(
        self,
        spec: KernelSpec,
        table: ChoiceTable,
        rankers: Sequence[Ranker] = (),
        check: ChoiceCheck | None = None,
        on_miss: "Callable[[Selector, Call], Result] | None" = None,
    ) -> None:
        self.spec, self.table, self._rankers, self._on_miss = spec, table, rankers, on_miss
        self._check = check or ChoiceCheck.like_tuning({})

    def select(self, call: Call) -> Selection:
        """Returns the first such configuration, ready to launch. Raises TuningError if there is none."""
        rejected: list[Selection] = []
        found = self._first_valid(self._rankers, call, rejected)
        if not found and rejected:  # as when a model has offered only what is wrong here
            found = self._first_valid([self.table.any_key], call, rejected)
        if not found and rejected and (is_capturing(call.stream) or self.table.nearest_key in self._rankers):
            found = self._first_valid([self._substitutes], call, rejected)
        if not found and self._on_miss:
            refuse_capture(call.stream)
            call.placement.wait_for(call.stream)
            with self.table.lock:
                found = self._first_valid([self.table.exact_key], call, rejected) or self._if_empty(call)
                found = found or self._winner(self._on_miss(self, call), call, rejected)
        if found is None:
            raise TuningError(self._explain_miss(call.case, rejected))
        launch = found.launch
        for other in (each.launch for each in rejected):  # which may suit a call that `found` cannot tell from this
            classes = other.classes and other.classes.joined(launch.classes)
            follows = launch.follows_signature and other.follows_signature
            launch = replace(launch, watched=launch.watched | other.watched, follows_signature=follows, classes=classes)
        return replace(found, launch=launch)

    def consider(self, candidate: Candidate, call: Call) -> Selection | None:
        """Prepares a candidate's launch, and checks it if need be. Returns None if it is not valid for the call."""
        try:
            config = self.spec.checked_config(candidate.config, "the tuned file")
            planned = self.spec.plan(config, call.arguments, suitable=True)
        except (UsageError, CompileError, LaunchError):
            if candidate.is_default:
                raise
            return None
        try:
            found = self._prepared(config, call, planned)
        except (CompileError, LaunchError):
            if candidate.is_default:
                raise
            return None
        if candidate.is_trusted or found.is_empty:
            return found
        kind = shape_kind(self.spec, config, planned, call.arguments)
        launch = replace(found.launch, classes=kind.classes.joined(found.launch.classes))
        if (mismatch := self._mismatch(replace(candidate, config=config), kind, call)) is None:
            mismatch = "it is yet to be checked on such a shape: make the call once before capturing a CUDA graph"
            launch = replace(launch, follows_signature=False)
        return replace(found, launch=launch, mismatch=mismatch)

    def reread(self) -> None:
        """Takes up any edit to the kernel, since trials read its files as they are now."""
        if self.spec.is_stale():
            self.spec = copy.copy(self.spec)

    def tune(
        self, case: TuningCase, arguments: Arguments, options: Mapping[str, Any], kept: Collection[Choice] = ()
    ) -> "Result":
        """Calls `ks.tune` with these keywords. The winner replaces the case's choices, but for those to be `kept`."""
        from kernsmith.tuning.tune import tune

        self.reread()
        spec = self.spec if has_reference(options) else self._without_failures(case, arguments)
        result = tune(spec, arguments.values, **options)
        for each in (*reversed(result.others), result):  # of two that differ only in their drivers, the commoner
            there = replace(case, device=each.device, architecture=each.architecture)
            self.keep(there, arguments, [each.best, *each.trials], options, kept)
            self.table.note_run(there, each)
        return result

    def keep(
        self,
        case: TuningCase,
        arguments: Arguments,
        trials: "Sequence[Trial]",
        options: Mapping[str, Any],
        kept: Collection[Choice] = (),
    ) -> None:
        """Makes the first of a run's trials the case's choice, and remembers which of the others were wrong."""
        spec, best = self.spec, trials[0]
        source, requires = str(spec.fingerprint(best.config)), requirement_texts(spec)
        choice = Choice(case, best.config, best.time or 0, best.verified, source, requires, waivers_in(options))
        judged = [best, *[trial for trial in trials if trial.status == "wrong"][:_MOST_FAILURES]]
        new = TunedFile([choice], self._checks(case, arguments, judged, options))
        self.table.add(new, lambda old: old not in kept and is_current(spec, old))

    def keep_failures(
        self, case: TuningCase, arguments: Arguments, trials: "Sequence[Trial]", options: Mapping[str, Any]
    ) -> None:
        """Remembers trials that failed on these arguments, over any pass on another input of the same kind of shape."""
        self.table.add(TunedFile((), self._checks(case, arguments, trials, options)))

    def _checks(
        self, case: TuningCase, arguments: Arguments, trials: "Sequence[Trial]", options: Mapping[str, Any]
    ) -> list[ShapeCheck]:
        checks = checks_from(self.spec, case, arguments, trials, has_reference(options))
        return [under(check, waivers_in(options)) for check in checks]

    def tune_from_neighbours(
        self,
        case: TuningCase,
        arguments: Arguments,
        device: DeviceInfo | None,
        options: Mapping[str, Any],
        kept: Collection[Choice] = (),
    ) -> "Result":
        """As `tune`, starting from what won for the nearest keys. It runs on `device`, unless `devices` are given."""
        from kernsmith.tuning.recordings import recordings

        prior = [*recordings(options.get("prior")), *self.table.priors(self.spec, case)]
        where = {"device": device.index} if device and options.get("devices") is None else {}
        return self.tune(case, arguments, {**options, "prior": prior, **where}, kept)

    def _first_valid(self, rankers: Sequence[Ranker], call: Call, rejected: list[Selection]) -> Selection | None:
        """Returns the first configuration that may run, and adds those that may not to `rejected`."""
        for ranker in rankers:
            has_empty = False
            for candidate in ranker(self.spec, call.case):
                if not (found := self.consider(candidate, call)):
                    continue
                if found.mismatch:
                    rejected.append(found)
                elif found.is_empty and not candidate.is_default:
                    has_empty = True  # right for an empty input, and wrong for one below a tile
                else:
                    if candidate.caveat:
                        self.table.warn_once(candidate.caveat)
                    return found
            if has_empty and (found := self._if_empty(call)):
                return found
        return None

    def _mismatch(self, candidate: Candidate, kind: ShapeKind, call: Call) -> str | None:
        """Returns why a configuration is wrong on a kind of shape, or "" if it is right, or None if nobody can tell."""
        spec, table, check, own = self.spec, self.table, self._check, candidate.own
        wanted = replace(check_of(spec, call.case, candidate.config, kind.name), verified=check.has_reference)
        waivers = own.waivers if own else table.waivers_for(spec, call.case)
        wanted = under(wanted, {**waivers, **check.tolerances})
        is_unverified = own is not None and check.has_reference and not own.verified

        def known() -> str | None:
            if (stored := table.stored_check(wanted)) and stored.verified >= wanted.verified:
                return stored.failure
            return "" if own and self._was_tuned_on(own, kind, call.case) else None

        if (mismatch := known()) is not None or is_capturing(call.stream):
            return mismatch
        with table.lock:
            if (mismatch := known()) is not None:
                return mismatch
            call.placement.wait_for(call.stream)
            suspects = [each.config for each in table.checks_of(spec) if each.failure]
            device = call.placement.context.info.index
            request = CheckRequest(spec, candidate.config, call.arguments, device, suspects, waivers, kind.sizes)
            trial = check.run(request)
            failure = failure_of(trial)
            choices = [replace(own, verified=True)] if own and is_unverified and not failure else []
            keep = table.add if trial.status in CONCLUSIVE else table.keep_in_memory
            keep(TunedFile(choices, [replace(wanted, failure=failure)]))
            return failure

    def _was_tuned_on(self, choice: Choice, kind: ShapeKind, case: TuningCase) -> bool:
        """Tells whether a verified choice, for which no check is stored, shows by its key that it had this shape."""
        is_spelt = self.spec.has_exact_keys or (kind.is_aligned and kind.sizes <= sizes_in(case.key))
        is_version_1 = choice.edition == choice.source  # so its run stored no check, whatever has been checked since
        may_be_edited = is_version_1 and self.spec.has_unseen_inputs(choice.config)
        checks = (each for each in self.table.checks_of(self.spec) if each.config == choice.config)
        has_checks = any(each.failure or not is_version_1 for each in checks)
        return choice.verified and is_spelt and not (has_checks or may_be_edited)

    def _substitutes(self, spec: KernelSpec, case: TuningCase) -> Iterator[Candidate]:
        """Offers untuned configurations where no choice is right: first those that have passed on some shape."""
        passed = (check.config for check in self.table.checks_of(spec) if not check.failure)
        for config in {repr(each): each for each in (*passed, *islice(spec.space.examples(), SUBSTITUTES))}.values():
            yield Candidate(config, "has no choice that is known to be right for such a shape; an untuned one is used")

    def _without_failures(self, case: TuningCase, arguments: Arguments) -> KernelSpec:
        """Returns the spec without the configurations that a reference has shown to be wrong on such a shape."""
        spec = self.spec
        failed = [check for check in self.table.checks_of(spec) if check.failure and check.verified]
        known = {(repr(check.config), check.kind) for check in failed}  # under any tolerances
        here = checks_for(spec, case, arguments, {repr(check.config): check.config for check in failed}.values())
        if not (wrong := [check.config for check in here if (repr(check.config), check.shape) in known]):
            return spec
        label, names = "the list of configurations that are wrong for such a shape", tuple(spec.space.parameters)
        return spec.with_space(
            spec.space.restricted([Restriction(label, names, functools.partial(_is_none_of, wrong))])
        )

    def _prepared(self, config: Config, call: Call, planned: Planned) -> Selection:
        return Selection(config, call.prepare(planned, call.arguments, call.placement), planned.plan.is_empty)

    def _if_empty(self, call: Call) -> Selection | None:
        """Returns an empty launch if every configuration gives one, since there is then nothing to tune."""
        empty = None
        for config in self.spec.space.examples():
            try:
                planned = self.spec.plan(config, call.arguments, suitable=True)
            except (ArgumentError, CompileError, LaunchError):
                continue
            if not planned.plan.is_empty:
                return None
            empty = empty or self._prepared(config, call, planned)
        return empty

    def _winner(self, result: "Result", call: Call, rejected: list[Selection]) -> Selection | None:
        """Returns a run's winner, or the nearest choice if the run was on another device model than the call."""
        if result.device == call.case.device:
            made = (choice for far, choice in self.table.by_distance(call.case) if not far.is_miss)
            own = next(
                (each for each in made if each.config == result.best.config and is_current(self.spec, each)), None
            )
            winner = Candidate(result.best.config, is_default=True, own=own)
            found = self._first_valid([lambda spec, case: [winner]], call, rejected)
        else:
            found = self._first_valid([self.table.nearest_key], call, rejected)
        return found and replace(found, result=result)

    def _explain_miss(self, case: TuningCase, rejected: Sequence[Selection]) -> str:
        if rejected:
            cause = f"{show(rejected[0].config)} cannot be used, since {rejected[0].mismatch}"
            advice = "Tuning on such an input judges the configurations anew"
            return f"{case.kernel} has no configuration that is right for {_describe(case)}: {cause}. {advice}"
        ranked = self.table.by_distance(case)
        hits = [choice for far, choice in ranked if not far.is_miss]
        if not ranked:
            cause = f"there is no choice for it in {', '.join(map(str, self.table.paths)) or 'memory'}"
        elif hits and not any(is_current(self.spec, choice) for choice in hits):
            cause = "the kernel was edited since that was tuned"
        elif hits or self.table.nearest_key in self._rankers:
            cause = f"none of its {len(ranked)} choices is valid for these arguments"
        else:
            cause = f"the nearest is {_describe(ranked[0][1].case)}"
        return f'{case.kernel} has no tuned configuration for {_describe(case)}: {cause}; use on_miss="tune"'


def default(config: Config) -> Ranker:
    """Returns a ranker that offers only this configuration, which is an op's own."""
    return lambda spec, case: [Candidate(config, is_default=True, is_trusted=True)]


def _is_none_of(configs: Sequence[Config], scope: Mapping[str, Any]) -> bool:
    return not any(all(scope[name] == value for name, value in config.items()) for config in configs)


def _describe(case: TuningCase) -> str:
    return f"{show(case.key) if case.key else 'any input'} ({case.columns['dtypes']}) on {case.device}"


def check_tuning(tuning: Mapping[str, Any], owner: str, own: Sequence[str], refused: Collection[str] = ()) -> None:
    """Checks now the keywords that `owner` keeps for a later `tune`. A misspelling may have meant one of its `own`."""
    if tuning:
        from kernsmith.tuning.devices import checked_devices
        from kernsmith.tuning.tune import tune

        known = [name for name in list(inspect.signature(tune).parameters)[2:] if name not in refused]
        for name in tuning.keys() - known:
            raise UsageError(f"{owner} has no option {name}{hint(name, [*own, *known])}")
        if tuning.get("devices") is not None:
            checked_devices(tuning["devices"], tuning.get("device"))
