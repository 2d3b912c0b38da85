"""`autotuned`: a kernel that picks its configuration by device and input."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from kernsmith.backends.contract import DeviceInfo
from kernsmith.core import dtypes
from kernsmith.core.files import stamp
from kernsmith.core.outputs import write_output
from kernsmith.core.values import Config
from kernsmith.errors import CompileError, FormatError, LaunchError, UsageError, hint
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.capturing.recorder import Subject
from kernsmith.kernel.handle import AnyKernel, KernelHandle, spec_of
from kernsmith.kernel.launch.capture import is_wanted
from kernsmith.kernel.launch.dispatch import Dispatcher
from kernsmith.kernel.launch.placement import Placement
from kernsmith.kernel.launch.prepared import PreparedLaunch
from kernsmith.kernel.paths import fixed_path, with_fixed_paths
from kernsmith.kernel.spec import KernelSpec, Planned
from kernsmith.select.checks import ChoiceCheck, has_reference, waivers_in
from kernsmith.select.choice import Choice, Key, KeyReader, Part, TuningCase, columns
from kernsmith.select.header import header_text, requirement_texts
from kernsmith.select.library.exportable import Example, Exportable, ExportRequest, PlannedForItsArrays, example_of
from kernsmith.select.models.model import Model
from kernsmith.select.models.model_file import read_model
from kernsmith.select.selector import Call, Ranker, Selection, Selector, check_tuning
from kernsmith.select.stored import Candidate, ChoiceTable, is_current
from kernsmith.select.tuned_file import TunedFile
from kernsmith.select.variants.ranker import is_edited_since
from kernsmith.select.variants.variants import Variants
from kernsmith.space.restriction import WatchedValues

if TYPE_CHECKING:  # an application that never misses never imports the tuner
    from kernsmith.export.library.description import ExportedKernel
    from kernsmith.select.models.report import Report
    from kernsmith.tuning.result import Result

File: TypeAlias = str | os.PathLike[str]
_ON_MISS = ("tune", "nearest", "error")
_MOST_EXAMPLES = 32


def autotuned(
    kernel: AnyKernel,
    key: Part | Sequence[Part] = (),
    tuned: File | Sequence[File] | None = None,
    on_miss: Literal["tune", "nearest", "error"] = "tune",
    device: int | str | None = None,
    model: File | None = None,
    **tuning: Any,
) -> "Autotuned":
    """Returns a function that takes a kernel's arguments, and runs the best configuration for them.

    Args:
        key: What the best configuration depends on, beside the device and the arrays' dtypes: argument
            names, expressions such as `"x.shape[0]"`, or functions of arguments that put them in buckets.
        tuned: The file of choices; or several, of which the first is written. None keeps them in memory.
        on_miss: For a key with no choice: tune it now, take the nearest choice that is valid, or raise.
        device: Where calls on host arrays run.
        model: The file of a learned model, which `fit` writes. It answers for a key with no choice, before `on_miss`.
        tuning: For `tune`. Here `expect` is a reference function or a `Baseline`, since inputs vary.
            With `devices`, each device model among them gets a choice.
    """
    spec, paths = spec_of(kernel, "autotuned"), checked_settings(tuned, on_miss, tuning)
    model = None if model is None else fixed_path(model)
    return Autotuned(spec, KeyReader(key), paths, on_miss, device, with_fixed_paths(tuning), model)


def checked_settings(tuned: File | Sequence[File] | None, on_miss: str, tuning: Mapping[str, Any]) -> list[Path]:
    """Refuses a bad `on_miss` or tuning keyword, and returns the paths of the tuned files."""
    if on_miss not in _ON_MISS:
        raise UsageError(f"no on_miss {on_miss!r}{hint(on_miss, _ON_MISS)}")
    check_tuning(tuning, "autotuned", ["key", "tuned", "on_miss", "model"])
    files = [] if tuned is None else [tuned] if isinstance(tuned, str | os.PathLike) else tuned
    return [*map(fixed_path, files)]


def keyed_selector(
    spec: KernelSpec, table: ChoiceTable, on_miss: str, tuning: Mapping[str, Any], models: Sequence[Ranker] = ()
) -> Selector:
    """Returns a selector that asks for the exact key, then the models, and then does as `on_miss` says."""
    rankers = [table.exact_key, *models, *[table.nearest_key] * (on_miss == "nearest")]
    tune = functools.partial(_tune_for, tuning) if on_miss == "tune" else None
    return Selector(spec, table, rankers, ChoiceCheck.like_tuning(tuning), tune)


def _tune_for(tuning: Mapping[str, Any], selector: Selector, call: Call) -> "Result":
    """Tunes on a miss. The key's choices so far do not suit this call, and are kept for those that they do."""
    kept = selector.table.contents().choices
    return selector.tune_from_neighbours(call.case, call.arguments, call.placement.context.info, tuning, kept)


def case_for(table: ChoiceTable, arguments: Arguments, key: Key, device: DeviceInfo | None) -> TuningCase:
    """Returns the case of a call. With no device, it stands for whichever devices a run tunes on."""
    labels = tuple(None if dtype is None else dtypes.label(dtype) for dtype in arguments.dtypes)
    case = replace(table.case, dtypes=labels, key=key)
    return replace(case, device=device.name, architecture=device.architecture) if device else case


class Autotuned(Dispatcher, Exportable):
    """A kernel that is called with its arguments alone. Its source is read at the first call."""

    def __init__(
        self,
        spec: KernelSpec,
        key: KeyReader,
        paths: Sequence[Path],
        on_miss: str,
        device: int | str | None,
        tuning: dict[str, Any],
        model: Path | None,
    ) -> None:
        super().__init__(spec.name, spec.backend, device)
        self._key, self._tuning, self._model = key, tuning, KeyedModel(model, heeds_edits=on_miss != "nearest")
        #: Whether tuning happens on other devices than calls do, so that this machine need have none.
        self._is_spread = tuning.get("devices") is not None
        self._table = ChoiceTable(spec.name, spec.backend, spec.defines, paths, str(model or ""))
        self._selector = keyed_selector(spec, self._table, on_miss, tuning, [self._model.rank])
        self._on_miss = on_miss
        #: What the first call with each key was like, for an export that is given no arguments.
        self._examples: dict[str, Example] = {}

    def __repr__(self) -> str:
        return f"<Autotuned {self._name}, with {len(self._table.contents().choices)} choices>"

    def config_for(self, *args: Any) -> Config:
        """Returns the configuration that a call with these arguments would run. A miss is handled as in a call."""
        arguments = Arguments(self._name, args)
        return dict(self._select(arguments, self._place(arguments, None), None).config)

    def typical_plan(self, args: Sequence[Any]) -> Planned:
        """The plan of a call in some configuration, as a launcher gives it. Nothing is tuned or launched."""
        spec, arguments, errors = self._selector.spec, Arguments(self._name, args), []
        for config in itertools.chain((choice.config for choice in self._own_choices()), spec.space.examples()):
            try:
                return spec.plan(config, arguments)
            except (UsageError, CompileError, LaunchError) as error:
                errors.append(error)
        raise errors[0]

    def tune(self, *args: Any) -> "Result":
        """Tune for these arguments now, whatever is known, and keep the winner."""
        arguments = Arguments(self._name, args)
        device = None if self._is_spread else self._place(arguments, None).context.info
        with self._table.lock:
            self._forget()
            case = case_for(self._table, arguments, self._read_key(arguments)[0], device)
            return self._selector.tune_from_neighbours(case, arguments, device, self._tuning)

    def fit(self, inputs: Iterable[Sequence[Any]], **options: Any) -> "Report":
        """Tune `inputs` as one workload, keep a choice for each key, and learn a model that answers for other keys.

        Args:
            options: Those of `Variants.fit`, such as `weights` and `max_configs`.
        """
        from kernsmith.tuning.devices import checked_devices, keeping_workers, models_of

        inputs = inputs if isinstance(inputs, Sequence) else list(inputs)
        tuning = self._tuning if self._device is None or self._is_spread else self._tuning | {"device": self._device}

        def key_of(*args: Any) -> Key:
            return self._read_key(Arguments(self._name, args))[0]

        with self._table.lock, keeping_workers():
            self._forget()
            self._selector.reread()
            spec, devices = self._selector.spec, options.get("devices", tuning.get("devices"))
            report = self._model.fit(KernelHandle(spec), self._table, inputs, key_of, tuning, **options)
            model = None if devices is None else models_of(spec.backend, checked_devices(devices))[0]
            checking = _with_fit_options(tuning, options)

            def call_on(args: Sequence[Any]) -> tuple[TuningCase, Arguments]:
                arguments = Arguments(self._name, args)
                device = model or self._place(arguments, None).context.info
                return case_for(self._table, arguments, key_of(*args), device), arguments

            portfolio, verified = report.portfolios[spec.name], has_reference(checking)
            for index, trial in enumerate(portfolio.chosen):
                if trial:
                    self._selector.keep(*call_on(inputs[index]), [replace(trial, verified=verified)], checking)
            for index, failures in enumerate(portfolio.failures):
                if failures:
                    self._selector.keep_failures(*call_on(inputs[index]), failures, checking)
        return report

    def precompile(self, arch: str | Iterable[str] | None = None) -> int:
        """Put every choice's binary in the cache, as `ks.precompile` does; by default for the table's architectures."""
        from kernsmith.tuning.precompile import build_units, targets_for

        spec, choices = self._selector.spec, self._own_choices()
        if arch is None and spec.backend == "cuda":
            arch = {choice.case.architecture for choice in choices}
        units = [unit for c in choices for unit in spec.units(c.config, [*map(_dtype, c.case.dtypes)])]
        return build_units(spec, units, targets_for(spec, arch, self._device), None)

    def export_header(self, path: File) -> None:
        """Write the choices as a C header: see `kernsmith tuned export`."""
        spec = self._selector.spec
        choices = [replace(choice, requires=requirement_texts(spec)) for choice in self._table.contents().choices]
        current = TunedFile([choice for choice in choices if is_current(spec, choice)], self._table.checks_of(spec))
        if choices and not current.choices:
            raise UsageError(f"there is nothing to export: {spec.name} was edited since it was tuned")
        write_output(path, header_text(current), spec.stamps)

    def _exported(self, request: ExportRequest) -> "list[ExportedKernel]":
        from kernsmith.select.library.assembly import ChoiceSources, exported_kernels

        spec, examples = self._selector.spec, [*self._examples.values()]
        if isinstance(spec, PlannedForItsArrays):
            if request.tuned:
                raise UsageError(f"{spec.name} cannot be exported with tuned=: give that file to ks.autotuned")
            return [spec.exported(self.config_for(*spec.arguments.values), request)]
        model = self._model.current(spec)
        sources = ChoiceSources(spec, self._key, self._table, model, self._on_miss, self._tuning, self._device)
        return exported_kernels(sources, request, examples)

    def _own_choices(self) -> list[Choice]:
        """Returns the choices whose configurations this kernel has, whether or not it was edited since."""
        spec, own = self._selector.spec, []
        for choice in self._table.contents().choices:
            with contextlib.suppress(UsageError):
                own.append(replace(choice, config=spec.checked_config(choice.config, "the tuned file")))
        return own

    def _prepare(self, arguments: Arguments, placement: Placement, stream: Any) -> PreparedLaunch:
        found = self._select(arguments, placement, stream)
        if not is_wanted():
            return found.launch
        key, waivers = self._read_key(arguments)[0], waivers_in(self._tuning)
        return replace(found.launch, subject=Subject(self._selector.spec, found.config, arguments, key, waivers))

    def _select(self, arguments: Arguments, placement: Placement, stream: Any) -> Selection:
        (key, read), spec = self._read_key(arguments), self._selector.spec
        case = case_for(self._table, arguments, key, placement.context.info)
        try:
            found = self._selector.select(Call(case, arguments, placement, stream))
        finally:
            if self._selector.spec is not spec:  # tuning has read an edited source, even if it then failed
                self._forget()
        return replace(found, launch=replace(found.launch, watched=found.launch.watched | read))

    def _read_key(self, arguments: Arguments) -> tuple[Key, frozenset[int]]:
        """Returns the key, and the positions of the arguments that it read."""
        stored, reads = (choice.config for choice in self._table.contents().choices), set[str]()
        named = self._selector.spec.named(arguments, stored)
        key = self._key.read(WatchedValues(named.scope, reads))
        if len(self._examples) < _MOST_EXAMPLES:
            self._examples.setdefault(repr((arguments.dtypes, key)), example_of(arguments))
        return key, named.positions(reads)


def _with_fit_options(tuning: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Adds to keywords of `ks.tune` what a fit's options say is right or intended, which its choices must keep."""
    from kernsmith.checking.options import listed

    joined = {name: options[name] for name in ("expect", "rtol", "atol") if name in options} | dict(tuning)
    joined |= {name: [*listed(tuning.get(name)), *options.get(name, ())] for name in ("scratch", "as_given")}
    return joined | {"may_differ": not (options.get("check", True) or has_reference(joined))}


def _dtype(label: str | None) -> dtypes.DType | None:
    return dtypes.named(label) if label and label.isidentifier() else None


class KeyedModel:
    """The model of an `autotuned` kernel: a set of one variant, whose features are the sizes in the key.

    Its file may be absent until it is fitted.
    """

    def __init__(self, path: Path | None, heeds_edits: bool) -> None:
        self._path, self._heeds_edits = path, heeds_edits
        self._model: Model | None = None
        self._stamp: object = None

    def rank(self, spec: KernelSpec, case: TuningCase) -> list[Candidate]:
        """Offers the model's configurations, or none if there is no model or the key is far from those it learnt."""
        if (model := self._read()) is None:
            return []
        sizes = _sizes(case.key)
        if len(model.subject.variants) > 1:
            raise FormatError(f"{self._path} chooses among {', '.join(model.subject.variants)}, not for one kernel")
        model.require_match(replace(model.subject, name=spec.name, features=tuple(sizes)), str(self._path))
        is_edited = is_edited_since(model, model.subject.default, spec)
        if is_edited and self._heeds_edits:
            return []
        order = model.ranked([sizes[name] for name in model.features]) or ()
        caveat = "was edited since its model was fitted; the old model is used" * is_edited
        return [Candidate(model.options[index].config, caveat) for index in order]

    def current(self, spec: KernelSpec) -> Model | None:
        """Returns the model, unless there is none or the kernel was edited since it was fitted."""
        model = self._read()
        return None if model is None or is_edited_since(model, model.subject.default, spec) else model

    def _read(self) -> Model | None:
        if self._path and (now := stamp(self._path)) != self._stamp:
            self._model, self._stamp = read_model(self._path) if now else None, now
        return self._model

    def fit(
        self,
        kernel: KernelHandle[KernelSpec],
        table: ChoiceTable,
        inputs: Sequence[Sequence[Any]],
        key_of: Callable[..., Key],
        tuning: Mapping[str, Any],
        **options: Any,
    ) -> "Report":
        if not (inputs and isinstance(inputs[0], tuple | list)):
            raise UsageError(f"{kernel.name} needs inputs to fit on: a list of tuples of arguments")
        shared = {name: tuning[name] for name in ("store", "quiet") if name in tuning}
        own = {name: value for name, value in tuning.items() if name not in shared}
        variants = _KeyedVariants(kernel.name, key_of).add(kernel.name, kernel, **own)
        for name in _sizes(key_of(*inputs[0])):
            variants.feature(name, functools.partial(_size, key_of, name))
        # A key is read once for each signature, so its time does not count.
        options = {"reuse": float("inf"), **shared, **options}
        report = variants.fit(inputs, **options)
        self._model = variants.ranker.fitted_model()
        table.add(TunedFile((), variants.ranker.tables[kernel.name].checks_of(kernel.spec())))
        if self._path:
            variants.save(self._path)
        return report


class _KeyedVariants(Variants):
    def __init__(self, name: str, key_of: Callable[..., Key]) -> None:
        super().__init__(name)
        self._key_of = key_of

    def _labels(self, args: Sequence[Any]) -> dict[str, str]:
        return {name: value for name, value in columns(self._key_of(*args)).items() if isinstance(value, str)}


def _sizes(key: Key) -> dict[str, float]:
    return {name: value for name, value in columns(key).items() if not isinstance(value, str)}


def _size(key_of: Callable[..., Key], name: str, *args: Any) -> float:
    return _sizes(key_of(*args))[name]
