"""The work of `Variants.fit`: picks inputs and configurations, measures and stores them, and learns a model."""

import math
import numbers
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from kernsmith.checking.black_box import CHANGING_PROBES
from kernsmith.core import machine
from kernsmith.core.digest import digest
from kernsmith.core.validation import whole_number
from kernsmith.core.values import Config
from kernsmith.errors import TuningError, UsageError, warn
from kernsmith.kernel.identity import code_key, input_key, settings_key
from kernsmith.measure.sampling import time_once
from kernsmith.select.choice import ShapeCheck
from kernsmith.select.models.active_learning import most_uncertain
from kernsmith.select.models.learn import learn
from kernsmith.select.models.model import Model
from kernsmith.select.models.report import Report
from kernsmith.select.models.samples import Option, Sample, VariantSet
from kernsmith.select.portfolio import Portfolio, WorkloadOptions
from kernsmith.select.variants.cross_check import CrossCheck
from kernsmith.select.variants.kernels import KernelVariant
from kernsmith.select.variants.stored_trials import StoredTrials
from kernsmith.select.variants.variant import FitOptions, UserFunction, Variant
from kernsmith.select.workload.shared_search import Features, SharedSearch, spread_order
from kernsmith.tuning import progress, summary
from kernsmith.tuning.devices import DevicesOption, checked_devices, keeping_workers
from kernsmith.tuning.journal import Journal
from kernsmith.tuning.trial import Trial

_BATCH = 5  # inputs that are measured before the model is asked again; fewer for a small budget
_LINE_INTERVAL_S = 5.0
_CHEAP_FEATURE_S = 1e-3


def on_devices(variants: Sequence[Variant], devices: DevicesOption) -> list[Variant]:
    """Returns the variants with each kernel set to be tuned on `devices`."""
    where = {"devices": checked_devices(devices)}
    if not any(each.kernel for each in variants):
        raise UsageError(
            "devices= is for variants that are kernels, and these are functions, which run in this process"
        )
    kept = [{name: value for name, value in each.tuning.items() if name != "device"} for each in variants]
    return [
        replace(each, tuning=own | where) if each.kernel else each for each, own in zip(variants, kept, strict=True)
    ]


@dataclass(frozen=True)
class _MeasuredInput:
    """What is kept of an input beside its sample, since it may be costly to make again."""

    allowed: Sequence[Variant]
    #: Its name in the store, and a digest of the variants that vote on it.
    problem: str
    voters: str
    #: Its dtypes, and whatever else that is no number gives it a choice of its own.
    labels: Sequence[str]


class Training:
    """One run of `Variants.fit`."""

    def __init__(
        self,
        subject: VariantSet,
        variants: Sequence[Variant],
        features: Mapping[str, UserFunction],
        options: FitOptions,
        store: str | os.PathLike[str] | None,
        quiet: bool,
        labels: Callable[[Sequence[Any]], Mapping[str, str]],
    ) -> None:
        if not isinstance(store, str | os.PathLike | None):
            raise UsageError(f'store is a directory, such as "runs/", not {store!r}')
        self._subject, self._features, self._labels = subject, features, labels
        self._options, self._store, self._quiet = options, store, quiet
        self._variants = sorted(variants, key=lambda variant: variant.name != subject.default)
        self._kernels = {
            each.name: KernelVariant(each, each.kernel.spec(), options) for each in variants if each.kernel
        }
        if self._kernels and options.cost == "returned":
            raise UsageError(f"the kernel {next(iter(self._kernels))} returns no cost: give cost a function")
        # A function's time includes launching and waiting, so beside one a kernel's must too.
        self._times_calls = len(self._kernels) < len(variants) and not options.cost
        #: What the fit has shown of each kernel's configurations on the inputs' kinds of shape.
        self.checks: dict[str, list[ShapeCheck]] = {name: [] for name in self._kernels}
        self._keys: dict[str, str] = {}
        self._measured: dict[int, _MeasuredInput] = {}
        self._stored: StoredTrials | None = None
        self._samples: dict[int, Sample] = {}
        self._examined: set[tuple[int, Option]] = set()
        self._searches: dict[str, SharedSearch] = {}  # of the kernels that are not measured whole
        self._winners: dict[str, list[Config]] = {}  # of those searches, once they have all ended
        self._inputs: Sequence[Sequence[Any]] = ()
        self._total, self._said_at = 0, time.monotonic()

    def run(
        self, inputs: Sequence[Sequence[Any]], workload: WorkloadOptions, budget: int | None, reuse: float, seed: int
    ) -> tuple[Model, Report]:
        self._inputs = inputs
        if not (isinstance(reuse, numbers.Real) and float(reuse) > 0):
            raise UsageError(f"reuse must be a number of calls above 0, not {reuse!r}")
        seed = whole_number("seed", seed, least=0)
        self._total = len(inputs) if budget is None else min(whole_number("budget", budget), len(inputs))
        searched = [kernel.variant for kernel in self._kernels.values() if kernel.whole is None]
        described = range(len(inputs)) if searched or self._total < len(inputs) else ()
        features, places = [], list[Features]()
        for index in described:
            features.append(self._described(index, args := self._args(index)).features)
            places.append({**features[-1], **self._labels(args)})
        self._searches = {variant.name: SharedSearch(places, variant.tuning) for variant in searched}
        with ExitStack() as cleanup:
            cleanup.enter_context(keeping_workers())
            for kernel in self._kernels.values():
                kernel.pin_device_model()
            if self._store is not None:
                self._keys = {each.name: self._code_key(each) for each in self._variants}
                self._stored = StoredTrials(cleanup.enter_context(closing(Journal(self._store))), self._subject)
            if self._total == len(inputs):
                for index in spread_order(places, workload.weights) if self._searches else range(len(inputs)):
                    self._measure(index)
            else:
                self._measure_most_uncertain(features, seed)
            self._measure_winners()
            portfolios = {name: self._portfolio(name, workload) for name in self._kernels}
            for index in self._samples:
                self._judge(index)
        samples = [self._samples[index] for index in sorted(self._samples)]
        self._review(samples)
        kept = _within(samples, portfolios) if workload.max_configs else samples
        model, report = learn(self._subject, kept, reuse=reuse, seed=seed)
        report = replace(report, portfolios=portfolios)
        if not self._quiet:
            progress.say(report.summary())
        return model, report

    def _measure_most_uncertain(self, features: Sequence[Mapping[str, float]], seed: int) -> None:
        while left := self._total - len(self._samples):
            count = min(left, min(_BATCH, -(-self._total // 12)) if self._samples else -(-self._total // 2))
            others = [index for index in range(len(features)) if index not in self._samples]
            for place in most_uncertain(
                self._subject, [*self._samples.values()], [features[i] for i in others], count, seed
            ):
                self._measure(others[place])

    def _measure_winners(self) -> None:
        """Measures each search's commonest winners on every input."""
        self._winners = {name: search.winners for name, search in self._searches.items()}
        for index in self._samples if self._winners else ():
            self._measure(index)

    def _portfolio(self, name: str, workload: WorkloadOptions) -> Portfolio:
        """Chooses among a kernel's configurations. Inputs that no feature or label tells apart get the same one."""
        kernel, trials = self._kernels[name], [list[Trial]() for _ in range(len(self._inputs))]
        for index, sample in self._samples.items():
            trials[index] += [trial for option, trial in sample.trials.items() if option.variant == name]
        keys = [
            own and (self._samples[index].features, self._measured[index].labels) for index, own in enumerate(trials)
        ]

        def examined(index: int, trial: Trial) -> Trial:
            if not kernel.variant.tuning.get("exam", True):
                return trial
            cross_check, option = self._cross_check(index), Option(name, trial.config)
            controls = [each.config for each in trials[index] if each.time and each.exam][:1]
            again = cross_check.kernel_trials(kernel.variant, [trial.config, *controls], exam="all")
            judged = next(each for each in again if each.config == trial.config)
            if judged.time and not kernel.checks_itself and (self._options.expect or self._options.check):
                self._examined.add((index, option))
                judged = cross_check.examined(kernel.variant, judged)
            self._update(index, option, trial := replace(trial, exam=judged.exam) if judged.time else judged)
            self.checks[name] += kernel.take_checks([trial])
            return trial

        return workload.portfolio(trials, keys, examined)

    def _measure(self, index: int) -> None:
        args = self._args(index)
        sample = self._samples[index] = self._samples.get(index) or self._described(index, args)
        allowed = [variant for variant in self._variants if variant.allows(args)]
        cross_check = CrossCheck(args, allowed, self._kernels, self._options)
        problem = self._problem(sample, args) if self._stored else ""
        is_voted = self._options.check and not self._options.expect
        voters = digest([self._keys.get(variant.name) for variant in allowed]) if is_voted else ""
        labels = [*(str(getattr(each, "dtype", "")) for each in args), *self._labels(args).values()]
        self._measured[index] = _MeasuredInput(allowed, problem, voters, labels)
        for variant in allowed:
            key = digest(problem, self._keys.get(variant.name))
            earlier = {each: sample.trials.pop(each) for each in list(sample.trials) if each.variant == variant.name}
            stored, stored_voters = self._stored.recall(key) if self._stored else ({}, voters)
            is_rejudged = bool(stored) and stored_voters != voters
            if is_rejudged and not cross_check.agrees_with_stored(variant, stored.values()):
                stored = {}
            known, new = self._wanted(index, variant, stored | earlier), {}
            missing = [c for c in self._winners.get(variant.name, ()) if Option(variant.name, c) not in known]
            if missing or not known:
                trials = self._trials(index, cross_check, variant, missing or None)
                new = {Option(variant.name, trial.config): trial for trial in trials}
            sample.trials.update(known | new)
            if self._stored and (unrecorded := known | new if is_rejudged else new):
                self._stored.add(problem, sample, key, voters, unrecorded)
        if not self._winners:  # else the best so far may yet be examined as one of a portfolio
            self._judge(index, cross_check)
        for name, kernel in self._kernels.items():
            self.checks[name] += kernel.take_checks(t for option, t in sample.trials.items() if option.variant == name)
        if not self._quiet and time.monotonic() - self._said_at >= _LINE_INTERVAL_S:
            self._said_at = time.monotonic()
            progress.say(f"Fitting {self._subject.name}: {len(self._samples)}/{self._total} inputs")

    def _judge(self, index: int, cross_check: CrossCheck | None = None) -> None:
        """Examines an input's best option beside the other variants, and the next best while that fails."""
        while option := self._unexamined(index):
            cross_check = cross_check or self._cross_check(index)
            variant = next(variant for variant in self._variants if variant.name == option.variant)
            self._update(index, option, cross_check.examined(variant, self._samples[index].trials[option]))

    def _update(self, index: int, option: Option, trial: Trial) -> None:
        sample, measured = self._samples[index], self._measured[index]
        sample.trials[option] = trial
        if self._stored:
            key = digest(measured.problem, self._keys.get(option.variant))
            self._stored.add(measured.problem, sample, key, measured.voters, [option])

    def _cross_check(self, index: int) -> CrossCheck:
        return CrossCheck(self._args(index), self._measured[index].allowed, self._kernels, self._options)

    def _unexamined(self, index: int) -> Option | None:
        """Returns an input's best option, if it has yet to be examined beside the other variants."""
        trials = self._samples[index].trials
        times = {option: trial.time for option, trial in trials.items() if trial.time}
        best = min(times, key=times.__getitem__, default=None)
        if best is None or (index, best) in self._examined or not (self._options.expect or self._options.check):
            return None
        # A kernel's own configurations may share a fault, so each meets the other variants at least once.
        is_new = len(self._variants) > 1 and all(best != option for _, option in self._examined)
        self._examined.add((index, best))
        exam, kernel = trials[best].exam, self._kernels.get(best.variant)
        is_done = exam and (trials[best].reused or not (is_new or exam.skipped.keys() & CHANGING_PROBES))
        return None if is_done or (kernel and kernel.checks_itself) else best

    def _wanted(self, index: int, variant: Variant, known: dict[Option, Trial]) -> dict[Option, Trial]:
        """Returns those of the trials so far that count. Of a search, these are the input's winner and the others'."""
        if not (search := self._searches.get(variant.name)):
            return known
        if not self._winners:
            search.add(index, list(known.values()))
            return known
        wanted = [*self._winners[variant.name], *(option.config for option in islice(known, 1))]
        return {option: trial for option, trial in known.items() if option.config in wanted}

    def _trials(
        self, index: int, cross_check: CrossCheck, variant: Variant, only: Sequence[Config] | None
    ) -> list[Trial]:
        if not variant.kernel:
            return [cross_check.function_trial(variant)]
        if only or not (search := self._searches.get(variant.name)):
            trials = cross_check.kernel_trials(variant, only, **{"exam": False} if only else {})
        else:
            found = search.search(index, lambda own: cross_check.kernel_trials(variant, None, store=self._store, **own))
            trials = sorted(found, key=lambda trial: trial.time or math.inf)  # the winner is recorded first
            trials[1:] = [trial for trial in trials[1:] if trial.config in search.winners]
        return [cross_check.as_called(variant, trial) for trial in trials] if self._times_calls else trials

    def _args(self, index: int) -> Sequence[Any]:
        if not isinstance(args := self._inputs[index], tuple | list):
            raise UsageError(
                f"input {index} is a {type(args).__name__}; each input is a tuple of arguments, as in (a,)"
            )
        return args

    def _described(self, index: int, args: Sequence[Any]) -> Sample:
        sample = Sample(str(self._options.key(*args)) if self._options.key else f"input {index}", {}, {})
        for name, feature in self._features.items():
            try:
                seconds, value = time_once(feature, args)
                for _ in range(4 if seconds < _CHEAP_FEATURE_S else 1):  # a first call may import or compile
                    seconds = min(seconds, time_once(feature, args)[0])
                number = math.nan if isinstance(value, str | bytes) or np.ndim(value) else float(value)
            except Exception as error:
                raise UsageError(
                    f"the feature {name} fails on {sample.label}: {type(error).__name__}: {error}"
                ) from error
            if not math.isfinite(number):
                raise UsageError(f"the feature {name} is {value!r:.60} on {sample.label}, not a finite number")
            sample.features[name], sample.feature_s[name] = number, seconds
        return sample

    def _problem(self, sample: Sample, args: Sequence[Any]) -> str:
        return digest(machine.cpu_name(), sample.label if self._options.key else input_key(args))

    def _code_key(self, variant: Variant) -> str:
        code = self._kernels[variant.name].key() if variant.kernel else code_key(variant.code, with_data=True)
        settings = {name: each for name, each in vars(replace(self._options, key=None)).items() if each not in ((), [])}
        return digest(variant.name, code, settings_key(settings, with_data=True), self._times_calls)

    def _review(self, samples: Sequence[Sample]) -> None:
        """Raises if nothing worked, and warns if the default variant is wrong on some input."""
        name, default = self._subject.name, self._subject.default
        trials = [replace(t, config=option.flat) for each in samples for option, t in each.trials.items()]
        if not any(trial.time for trial in trials):
            causes = "".join(f"\n{line}" for line in summary.failures(trials)) or " every constraint was false"
            raise TuningError(f"no variant of {name} worked on any input:{causes}")
        for sample in samples:
            own = [trial for option, trial in sample.trials.items() if option.variant == default]
            if own and all(trial.status == "wrong" for trial in own):
                warn(f"the default of {name}, {default}, is wrong on {sample.label}: {own[0].reason}")
                return


def _within(samples: Sequence[Sample], portfolios: Mapping[str, Portfolio]) -> list[Sample]:
    """Returns the samples without the configurations that work, and that their kernel's portfolio leaves out."""
    chosen = {Option(name, config) for name, portfolio in portfolios.items() for config in portfolio.configs}
    working = {option for sample in samples for option, trial in sample.trials.items() if trial.time}
    dropped = {option for option in working - chosen if option.variant in portfolios}
    return [replace(each, trials={o: t for o, t in each.trials.items() if o not in dropped}) for each in samples]
