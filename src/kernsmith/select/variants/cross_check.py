"""Runs, checks and times every variant on one input."""

import contextlib
import functools
import io
import math
import numbers
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

from kernsmith.arrays import overwrite, to_numpy, view_of
from kernsmith.checking.black_box import BlackBox, examine
from kernsmith.checking.time_limit import on_other_data
from kernsmith.core.dtypes import Array
from kernsmith.core.values import Config
from kernsmith.errors import ArgumentError, CompileError, LaunchError, UsageError, shorten
from kernsmith.measure.sampling import summarise, time_calls, time_once
from kernsmith.select.checks import CheckRequest, examine_as_tuned
from kernsmith.select.variants.answers import OutputComparer, VariantOutput, is_status, output_of
from kernsmith.select.variants.copies import Originals, copied, copied_with_originals
from kernsmith.select.variants.kernels import KernelVariant
from kernsmith.select.variants.variant import BoundVariant, FitOptions, UserFunction, Variant
from kernsmith.tuning.devices import keeping_workers
from kernsmith.tuning.trial import Trial

_CLEAR_LOSS = 2.0  # times the best so far
_CONTROLS = 3
_KERNEL_S = 3600.0  # for a kernel's call, since its worker has a time limit of its own
_MOST_ITEMS = 1 << 20  # of an iterator, which may be endless
_LEAST_COST = 1e-30  # a score is a ratio, so a cost of 0 counts as this


@dataclass(frozen=True)
class _FirstRun:
    answer: VariantOutput
    seconds: float
    returned: Any
    call: UserFunction
    is_intact: bool


class CrossCheck:
    """Measures variants on one input, as trials are asked for. `variants` are those allowed, the default first."""

    def __init__(
        self,
        args: Sequence[Any],
        variants: Sequence[Variant],
        kernels: Mapping[str, KernelVariant],
        options: FitOptions,
    ) -> None:
        self._args, self._variants, self._kernels, self._options = args, variants, kernels, options
        self._comparer = OutputComparer(options.rtol, options.atol, args)
        self._runs: dict[str, _FirstRun | Trial] = {}
        self._cutoff_s, self._longest_s, self._copying_s = math.inf, 0.0, 0.0

    def function_trial(self, variant: Variant) -> Trial:
        if isinstance(run := self._first_run(variant), Trial):
            return run
        if self._expected and (mismatch := self._comparer.mismatch(run.answer, self._expected)):
            return Trial({}, "wrong", reason=mismatch)
        if self._options.cost:
            return self._costed(variant, Trial({}, "ok", 1.0, 0.0, verified=bool(self._expected)), run.returned)
        trial = self._timed(run.call, {}, run.seconds, run.is_intact)
        later = self._answer(variant, {}, {}) if trial.time and self._expected else None
        if later and self._expected and (mismatch := self._comparer.mismatch(later, self._expected)):
            return Trial({}, "wrong", reason=f"after its timed calls, {mismatch}")
        return trial

    def examined(self, variant: Variant, trial: Trial) -> Trial:
        """Examines the input's best option with the other variants as controls, which `tune`'s exam lacked."""
        options, expected = self._options, self._expected
        if expected is None:
            return trial
        if not variant.kernel:
            self._first_run(variant)  # which tells how long a call takes
        if options.expect:
            others = [Variant("the reference", options.expect)]
        else:
            others = [other for other in self._variants if other is not variant and self._gives(other, expected)]
        controls = {other.name: functools.partial(self._answer, other, None) for other in others[:_CONTROLS]}
        candidate, fixed = functools.partial(self._answer, variant, trial.config), (*options.as_given, *options.scratch)
        box = BlackBox(self._args, candidate, controls, expected, self._comparer.mismatch, expected.changed, fixed)
        exam, reason = examine(box, repeats=not variant.kernel)
        if reason:
            return Trial(trial.config, "wrong", reason=reason, exam=exam)
        return replace(trial, exam=exam.after(trial.exam))

    def kernel_trials(self, variant: Variant, only: Sequence[Config] | None, **keywords: Any) -> list[Trial]:
        kernel, options = self._kernels[variant.name], self._options
        if failure := self._argument_failure(variant):
            return [replace(failure, config=config) for config in only or kernel.whole or variant.untrained()[:1]]
        expected = None if kernel.checks_itself else self._expected
        trials = kernel.trials(self._args, expected, only, {"rtol": options.rtol, "atol": options.atol, **keywords})
        best_s = min((trial.time for trial in trials if trial.time), default=0.0)
        if options.cost:  # it knows no configuration, so each gets a share by its time
            return [self._costed(variant, replace(t, time=t.time / best_s), None) if t.time else t for t in trials]
        return trials

    def as_called(self, variant: Variant, trial: Trial) -> Trial:
        """Times a kernel's trial again as a whole call, so that it compares with a function's."""
        if not trial.time:
            return trial
        call = BoundVariant(variant, trial.config).call
        try:
            timed = self._timed(call, trial.config, time_once(call, copied(self._args))[0], is_intact=False)
            return replace(timed, exam=trial.exam)
        except (ArgumentError, CompileError, LaunchError) as error:
            return Trial(trial.config, "launch_error", reason=str(error))

    def agrees_with_stored(self, variant: Variant, trials: Iterable[Trial]) -> bool:
        """Tells whether stored trials still hold, though other variants voted when they were judged."""
        if any(trial.status == "wrong" for trial in trials):
            return False
        expected = self._expected
        return not (expected and any(self._comparer.mismatch(each, expected) for each in self._answers[variant.name]))

    def _gives(self, variant: Variant, expected: VariantOutput) -> bool:
        answers = self._answers[variant.name]
        return bool(answers) and not self._comparer.mismatch(answers[0], expected)

    def _answer(self, variant: Variant, config: Config | None, arrays: Mapping[int, Array]) -> VariantOutput | None:
        """Runs a variant with `arrays` in place of some arguments. With no `config`, any that works is used."""
        with on_other_data(_KERNEL_S if variant.kernel else self._longest_s, self._copying_s):
            args, originals = copied_with_originals(self._args)
            for position, values in arrays.items():
                overwrite(args[position], values)
            if not variant.allows(args):
                return None
            if variant.kernel:
                return self._kernels[variant.name].outputs(args, 1, None if config is None else [config])[0]
            return self._run(
                BoundVariant(variant, {}).call, args, is_reference=variant not in self._variants, earlier=originals
            ).answer
        return None

    @cached_property
    def _expected(self) -> VariantOutput | None:
        if expect := self._options.expect:
            return self._run(expect, self._args, is_reference=True).answer
        has_votes = self._options.check and any(self._answers.values())
        return self._comparer.majority(self._answers) if has_votes else None

    @cached_property
    def _answers(self) -> dict[str, list[VariantOutput]]:
        answers: dict[str, list[VariantOutput]] = {variant.name: [] for variant in self._variants}
        for variant in self._variants:
            if variant.kernel:
                if self._argument_failure(variant):
                    continue
                with contextlib.suppress(ArgumentError, CompileError, LaunchError):  # its trials will say so
                    answers[variant.name] = self._kernels[variant.name].outputs(self._args)
            elif isinstance(run := self._first_run(variant), _FirstRun):
                answers[variant.name] = [run.answer]
        return answers

    @cached_property
    def _written(self) -> set[int]:
        """The positions of the arguments that some variant changes."""
        return {position for own in self._answers.values() for answer in own for position in answer.changed}

    def _argument_failure(self, variant: Variant) -> Trial | None:
        try:
            variant.arguments(self._args)
        except Exception as error:
            return _crashed({}, "its args", error)
        return None

    def _first_run(self, variant: Variant) -> _FirstRun | Trial:
        if variant.name not in self._runs:
            try:
                self._runs[variant.name] = self._run(BoundVariant(variant, {}).call, self._args)
            except Exception as error:
                self._runs[variant.name] = _crashed({}, "it", error)
        return self._runs[variant.name]

    def _run(
        self, call: UserFunction, given: Sequence[Any], is_reference: bool = False, earlier: Originals | None = None
    ) -> _FirstRun:
        started, (args, originals) = time.perf_counter(), copied_with_originals(given, earlier)
        seconds, returned = time_once(call, args)
        if isinstance(returned, Iterator) and not isinstance(returned, io.IOBase):  # its work is yet to be done
            drain_s, returned = time_once(_drained, [returned])
            seconds, call = seconds + drain_s, lambda *args, lazy=call: _drained(lazy(*args))
        self._longest_s = max(self._longest_s, seconds)
        answer = output_of(None if self._options.cost == "returned" else returned, args, given, originals)
        self._copying_s = time.perf_counter() - started - seconds
        is_intact = not answer.changed
        changed = {p: each for p, each in answer.changed.items() if p not in self._options.scratch}
        is_argument = returned is not None and id(returned) in map(id, args)
        # An input may need no change, and a status is then still no result, unless a reference returns one too.
        only_reports = is_status(returned) and not self._options.expect
        if self._kernels and (is_argument or changed or only_reports):
            answer = VariantOutput(None, changed)  # it works in place, as a kernel does, which returns nothing
        elif is_reference and not isinstance(returned, numbers.Number | None):
            # It may use its copies as it likes. But what is no array may be a status, beside outputs in the arguments.
            outputs = self._written if changed and not (is_argument or view_of(returned)) else ()
            answer = VariantOutput(answer.returned, {p: each for p, each in changed.items() if p in outputs})
        else:
            answer = VariantOutput(answer.returned, {p: each for p, each in changed.items() if each is not returned})
        return _FirstRun(answer, seconds, returned, call, is_intact)

    def _timed(self, call: UserFunction, config: Config, first_s: float, is_intact: bool) -> Trial:
        """Times a call. One that works in place gets new copies for each sample, so that it does the same work."""
        kept = copied(self._args) if is_intact else ()
        try:
            samples = time_calls(call, lambda: kept or copied(self._args), first_s, is_intact, self._cutoff_s)
        except Exception as error:
            return _crashed(config, "a later call", error)
        median, spread = summarise(samples)
        self._cutoff_s = min(self._cutoff_s, _CLEAR_LOSS * median)
        return Trial(config, "ok", median, spread, len(samples), verified=bool(self._expected))

    def _costed(self, variant: Variant, trial: Trial, returned: Any) -> Trial:
        try:
            cost = self._options.cost(variant.name, *copied(self._args)) if callable(self._options.cost) else returned
        except Exception as error:
            return _crashed(trial.config, "its cost", error)
        if getattr(cost, "shape", None) == ():  # as a library's sum is
            cost = to_numpy(cost).item()
        if not isinstance(cost, numbers.Real) or cost < 0:
            raise UsageError(f"the cost of {variant.name} is {cost!r:.60}; a cost is a number from 0 up")
        if not math.isfinite(cost):
            return Trial(trial.config, "launch_error", reason=f"its cost is {cost}")
        return replace(trial, time=max(float(cost), _LEAST_COST) * (trial.time or 1.0))


def examine_beside(
    variants: Sequence[Variant], name: str, args: Sequence[Any], request: CheckRequest, options: FitOptions
) -> Trial:
    """Checks one configuration of the kernel `name` on an input, as a fit would, on the device of the call."""

    def here(variant: Variant) -> Variant:
        own = {key: value for key, value in variant.tuning.items() if key not in ("devices", "prior")}
        return replace(variant, tuning=own | ({"device": request.device} if variant.name == name else {}))

    variants = [*map(here, variants)]
    kernels = {each.name: KernelVariant(each, each.kernel.spec(), options) for each in variants if each.kernel}
    kernel = kernels[name] = KernelVariant(kernels[name].variant, request.spec, options)  # as it was read for the call
    if kernel.checks_itself:
        return examine_as_tuned(kernel.variant.tuning, request)
    with keeping_workers():
        cross_check = CrossCheck(args, variants, kernels, options)
        [trial] = cross_check.kernel_trials(kernel.variant, [request.config])
        return cross_check.examined(kernel.variant, trial) if trial.status == "ok" else trial


def _drained(items: Iterator[Any]) -> list[Any]:
    return list(islice(items, _MOST_ITEMS))


def _crashed(config: Config, what: str, error: Exception) -> Trial:
    return Trial(config, "crash", reason=shorten(f"{what} raised {type(error).__name__}: {error}", 300))
