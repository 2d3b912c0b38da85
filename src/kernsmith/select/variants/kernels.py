"""A kernel as a variant: it is only ever tried in a session's worker, where no configuration can do harm."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from kernsmith.arrays import ArrayView, to_numpy, view_of
from kernsmith.backends import find_device
from kernsmith.checking.options import CheckOptions, listed
from kernsmith.core.digest import digest
from kernsmith.core.dtypes import Array
from kernsmith.core.values import Config, encode
from kernsmith.errors import ArgumentError, CompileError, LaunchError, UsageError
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.function.results import unflatten
from kernsmith.kernel.identity import settings_key
from kernsmith.kernel.spec import KernelSpec
from kernsmith.select.checks import CONCLUSIVE, checks_for, failure_of
from kernsmith.select.choice import ShapeCheck, TuningCase
from kernsmith.select.variants.answers import VariantOutput, output_of
from kernsmith.select.variants.variant import FitOptions, Variant
from kernsmith.select.workload.shared_search import MOST_WINNERS
from kernsmith.space import Space
from kernsmith.tuning.argument_sets import ArgumentSets
from kernsmith.tuning.devices import checked_devices, models_of, require_one_model
from kernsmith.tuning.loop import NothingWorked
from kernsmith.tuning.session import RunFailed, Session, typical_plan
from kernsmith.tuning.trial import Trial
from kernsmith.tuning.tune import tune

_VOTERS = 5  # configurations that vote for a kernel
_MOST_CALLED = 64
_SESSION_KEYWORDS = ("observers", "device", "devices", "timeout", "compile_timeout", "jobs")


class KernelVariant:
    """Measures one kernel's configurations during a fit."""

    def __init__(self, variant: Variant, spec: KernelSpec, options: FitOptions) -> None:
        self._options = options
        #: By its `repr`, each configuration that was examined, with why it failed if it did.
        self._examined: dict[str, str] = {}
        self.variant, self._spec = variant, spec
        #: By its `repr`, the record of each configuration that was tried on the latest input, without a verdict.
        self._tried: dict[str, ShapeCheck] = {}
        size = spec.space.size
        #: All its configurations, if they are few and nothing limits the search.
        self.whole = (
            list(spec.space) if size and size <= min(MOST_WINNERS, variant.tuning.get("budget") or size) else None
        )
        self.checks_itself = bool(variant.tuning.keys() & {"expect", "check"})

    def pin_device_model(self) -> None:
        """Keeps to one device model, so that times compare whatever nodes join a cluster during the fit."""
        if (given := self.variant.tuning.get("devices")) is not None:
            models = models_of(self._spec.backend, devices := checked_devices(given))
            require_one_model(models, "a fit")
            self.variant = replace(
                self.variant, tuning={**self.variant.tuning, "devices": replace(devices, only=models[0])}
            )

    def key(self) -> str:
        """Returns a digest of all that its measurements depend on, beside the input."""
        spec, tuning = self._spec, dict(self.variant.tuning)
        devices = tuning.pop("devices", None)
        device = devices.only if devices else find_device(spec.backend, tuning.get("device"))
        space = {name: encode(choices) for name, choices in spec.space.parameters.items()}
        sources = [astuple(spec.fingerprint(config)) for config in self.whole or self.variant.untrained()[:1]]
        settings = settings_key({**tuning, "args": self.variant.args, "defines": spec.defines}, with_data=True)
        return digest(spec.name, sources, space, spec.space.size, device.name, device.driver, settings)

    def suited(self, configs: Sequence[Config], args: Sequence[Any]) -> list[Config]:
        if not self._spec.has_requirements:
            return list(configs)
        if not self.variant.allows(args):
            return []
        arguments = Arguments(self._spec.name, self.variant.arguments(args))
        return [config for config in configs if self._spec.suits(config, arguments).is_suited]

    def outputs(
        self, args: Sequence[Any], count: int = _VOTERS, only: Sequence[Config] | None = None
    ) -> list[VariantOutput]:
        """Returns the outputs of its first few working configurations, or of `only` these."""
        configs = self.suited(given, args) if (given := only or self.whole) else self._examples(args)
        arguments, worked = self.variant.arguments(args), list[Mapping[str, Array]]()
        if configs:
            tuning = self.variant.tuning
            settings = {name: tuning[name] for name in _SESSION_KEYWORDS if name in tuning}
            with Session(self._spec, arguments, CheckOptions(scratch=tuning.get("scratch", ())), **settings) as session:
                while configs and len(worked) < count:
                    batch, configs = configs[:count], configs[count:]
                    session.compile(batch)
                    for config in batch:
                        with contextlib.suppress(RunFailed):
                            worked.append(session.outputs(config))
        places = self._outputs(args, arguments) if worked else {}
        names = self._spec.named(Arguments(self._spec.name, arguments)).names if worked else ()

        def answer(outputs: Mapping[str, Array]) -> VariantOutput:
            wholes = {place.position: place.on_host(args[place.position]) for place in places.values()}
            for name, place in places.items():
                place.within(wholes[place.position])[...] = outputs[name]
            changed = output_of(None, [wholes.get(p, each) for p, each in enumerate(args)], args).changed
            returned = unflatten({name: each for name, each in outputs.items() if name not in names})  # by a function
            return VariantOutput(returned, {p: each for p, each in changed.items() if p not in self._options.scratch})

        return [answer(outputs) for outputs in worked if places]

    def trials(
        self,
        args: Sequence[Any],
        expected: VariantOutput | None,
        only: Sequence[Config] | None,
        settings: Mapping[str, Any],
    ) -> list[Trial]:
        """Returns the trials of a search, or of `only` these configurations."""
        spec, arguments, settings = self._spec, self.variant.arguments(args), dict(settings)
        if (only := only or self.whole) is not None:
            if not (only := self.suited(only, args)):
                return []
            spec = spec.with_space(Space.of(only)) if spec.space.parameters else spec
            settings |= {"strategy": "exhaustive", "budget": None, "budget_s": None}
            if not self._examined.keys() >= {*map(repr, only)} and self.variant.tuning.get("exam", True):
                settings["exam"] = "all"  # a model may pick one that wins on no input
        elif self._spec.has_requirements and not self._examples(args):
            return []
        try:
            settings |= self._checking(args, arguments, expected)
            trials = self._tuned(spec, arguments, settings)
        except (ArgumentError, RunFailed, CompileError, LaunchError) as error:
            status: Any = "compile_error" if isinstance(error, CompileError) else "launch_error"
            return [Trial(config, status, reason=str(error)) for config in only or self.variant.untrained()[:1]]
        for trial in (trial for trial in trials if trial.exam and not self._examined.get(repr(trial.config))):
            self._examined[repr(trial.config)] = trial.reason
        failed = ((trial, self._examined.get(repr(trial.config))) for trial in trials)
        return [Trial(trial.config, "wrong", reason=why) if why and trial.time else trial for trial, why in failed]

    def take_checks(self, trials: Iterable[Trial]) -> list[ShapeCheck]:
        """Returns what the final trials on one input say of its kind of shape, and starts anew for the next."""
        tried, self._tried = self._tried, {}
        verified = self.checks_itself or bool(self._options.expect)
        judged = (trial for trial in trials if trial.status in CONCLUSIVE and repr(trial.config) in tried)
        return [replace(tried[repr(each.config)], verified=verified, failure=failure_of(each)) for each in judged]

    def _examples(self, args: Sequence[Any]) -> list[Config]:
        """Returns some configurations that suit an input, however few of the space's do."""
        spec = self._spec
        found = self.suited(list(islice(spec.space.examples(), _MOST_CALLED)), args)
        if found or not self.variant.allows(args):
            return found
        try:
            scope = typical_plan(spec, ArgumentSets(spec, self.variant.arguments(args))).scope
            return list(islice(spec.suited_space(scope).examples(), _MOST_CALLED))
        except (UsageError, CompileError, LaunchError):  # as when none does
            return []

    def _tuned(self, spec: KernelSpec, arguments: Sequence[Any], settings: Mapping[str, Any]) -> list[Trial]:
        limits = {
            name: settings[name] for name in ("rtol", "atol") if name not in self.variant.tuning and name in settings
        }
        others = {name: value for name, value in settings.items() if name not in ("rtol", "atol")}
        try:
            result = tune(spec, arguments, **{**self.variant.tuning, **limits, **others}, quiet=True)
        except NothingWorked as failure:
            return list(failure.trials)
        case = TuningCase(spec.name, spec.backend, spec.defines, "", result.architecture, (), {})
        configs = (
            [trial.config for trial in result.trials] if len(result.trials) <= MOST_WINNERS else [result.best.config]
        )
        self._tried |= {
            repr(each.config): each for each in checks_for(spec, case, Arguments(spec.name, arguments), configs)
        }
        return list(result.trials)

    def _checking(
        self, args: Sequence[Any], arguments: Sequence[Any], expected: VariantOutput | None
    ) -> dict[str, Any]:
        """Returns the keywords with which `tune` checks it. Arrays outside the input are scratch."""
        if self.checks_itself:
            return {}
        places, options, own = self._outputs(args, arguments), self._options, self.variant.tuning
        described = Arguments(self._spec.name, arguments)
        names, written = self._spec.named(described).names, self._written(arguments)
        inside = {
            names[p]: place.position for p, view in described.views.items() if (place := _InputView.of(view, args))
        }
        judged = {name: at for name, at in places.items() if expected and at.position not in options.scratch}
        as_given = [name for name, position in inside.items() if position in options.as_given]
        settings: dict[str, Any] = {"as_given": [*listed(own.get("as_given")), *as_given]}
        if expected and expected.returned is not None:
            return settings | {"expect": expected.returned}
        settings["scratch"] = [*listed(own.get("scratch")), *(names[p] for p in written if names[p] not in judged)]
        if expected and judged:
            wholes = {name: expected.changed.get(at.position, args[at.position]) for name, at in judged.items()}
            settings["expect"] = {name: at.within(at.on_host(wholes[name])) for name, at in judged.items()}
        return settings

    def _written(self, arguments: Sequence[Any]) -> list[int]:
        return typical_plan(self._spec, ArgumentSets(self._spec, arguments)).plan.written

    def _outputs(self, args: Sequence[Any], arguments: Sequence[Any]) -> dict[str, "_InputView"]:
        """Locates in the input, by name, each array that the kernel may write. Others are left out."""
        described = Arguments(self._spec.name, arguments)
        names, written = self._spec.named(described).names, self._written(arguments)
        places = {names[p]: place for p in written if (place := _InputView.of(described.views[p], args))}
        if not (places or self.checks_itself):
            raise UsageError(
                f"the kernel {self.variant.name} writes no array of the input, so there is nothing to check: "
                "its args must give the input's own output, or a view of it"
            )
        return places


@dataclass(frozen=True)
class _InputView:
    """A kernel's argument that is an array of the input, or a view into one."""

    position: int
    whole: ArrayView
    part: ArrayView

    @classmethod
    def of(cls, part: ArrayView, args: Sequence[Any]) -> "_InputView | None":
        places = [cls(position, whole, part) for position, each in enumerate(args) if (whole := view_of(each))]
        same = (place for place in places if place.whole.value is part.value)
        return next(chain(same, (place for place in places if place.is_inside())), None)

    def on_host(self, values: Any) -> Array:
        """Copies `values` to the host, laid out as the whole array is."""
        return np.array(to_numpy(values), order="C" if self.whole.contiguous else "F")

    def within(self, host: Array) -> Array:
        whole, part = self.whole, self.part
        if whole.value is part.value:
            return host
        memory = host.ravel("K").view(np.uint8)
        return np.ndarray(part.spec.shape, part.spec.dtype, memory, part.address - whole.address, part.strides)

    def is_inside(self) -> bool:
        whole, part = self.whole, self.part
        is_dense = whole.contiguous or whole.fortran
        return is_dense and whole.overlaps(part) and whole.start <= part.start and part.stop <= whole.stop
