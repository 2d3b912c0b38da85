"""Puts a kernel's key, choices, model and checks together with its lowering, in the order that the `Selector` asks."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from kernsmith.arrays import ArraySpec
from kernsmith.backends import driver_of
from kernsmith.core import dtypes, values
from kernsmith.core.values import Config, show
from kernsmith.errors import ArgumentError, CompileError, DeviceError, FormatError, LaunchError, UsageError, warn
from kernsmith.export.library.description import Cubin, ExportedConfig, ExportedKernel, KeyColumn, LearnedModel, Row
from kernsmith.export.library.interface import checked_name, library_name
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.source_spec import SourceSpec
from kernsmith.kernel.spec import KernelSpec
from kernsmith.select.checks import ChoiceCheck, under
from kernsmith.select.choice import Choice, KeyReader, ShapeCheck, columns
from kernsmith.select.library.capturing import capturing_lowered
from kernsmith.select.library.exportable import Example, ExportRequest, example_of
from kernsmith.select.library.lowering import Lowerable, Lowering, LoweringContext, SymbolicArray, SymbolicShape
from kernsmith.select.library.source_lowering import SourceLowering
from kernsmith.select.library.substitutes import Coverage
from kernsmith.select.library.tracing import FormulaSymbol
from kernsmith.select.library.verdicts import conditions_from
from kernsmith.select.models.model import Model
from kernsmith.select.models.model_file import header_text
from kernsmith.select.selector import SUBSTITUTES
from kernsmith.select.stored import ChoiceTable, is_current
from kernsmith.tuning.precompile import targets_for

_CANNOT_RUN = (ArgumentError, CompileError, LaunchError)
_DRIVERS: dict[str, Literal["host", "opencl", "cuda"]] = {
    **dict.fromkeys(("c", "c++", "fortran"), "host"),
    "opencl": "opencl",
    "cuda": "cuda",
}
Labels = tuple[str | None, ...]


@dataclass(frozen=True)
class ChoiceSources:
    """All that a kernel's choice depends on."""

    spec: KernelSpec
    key: KeyReader
    table: ChoiceTable
    model: Model | None
    on_miss: str
    #: Its keywords of `ks.tune`.
    tuning: Mapping[str, Any]
    device: int | str | None = None


def exported_kernels(
    sources: ChoiceSources, request: ExportRequest, calls: Sequence[Example] = ()
) -> list[ExportedKernel]:
    """Describes a kernel once for each set of dtypes: that of `args`, or else those of its choices or its `calls`."""
    spec = sources.spec
    if not isinstance(spec, SourceSpec | Lowerable) or driver_of(spec.backend) not in _DRIVERS:
        what = "a Python function" if spec.backend.startswith("python") else f"for the backend {spec.backend}"
        raise UsageError(f"{spec.name} cannot be exported: it is {what}")
    if request.grid is not None:
        raise UsageError(f"{spec.name} has a grid of its own: grid= is for a function under ks.triton.autotune")
    family = library_name(spec.name) if request.name is None else checked_name(request.name)
    if request.tuned:
        sources = replace(sources, table=ChoiceTable(spec.name, spec.backend, spec.defines, [request.tuned]))
    choices = _current_choices(sources)
    if request.args is not None:
        calls = [example_of(Arguments(spec.name, request.args))]
    tuned = [choice.case.dtypes for choice in choices] * (request.args is None)
    seen = sorted({*(tuned or map(_labels, calls))}, key=str)
    distinct = [each for each in seen if not any(_covers(spec, other, each) for other in seen)]
    sets: list[Labels | None] = [*distinct] or [None]
    configs, targets = [choice.config for choice in choices], _targets(sources, choices, request.arch)
    if request.default is not None:
        configs.append(spec.checked_config(request.default, f"the default of {spec.name}"))

    kernels = []
    for labels, name in zip(sets, _names(family, sets), strict=True):
        examples = [each for each in calls if _labels(each) == labels]
        context = LoweringContext(name, labels, examples, request.args, choices, configs, targets, sources.device)
        lowering = SourceLowering(spec, context) if isinstance(spec, SourceSpec) else spec.lowering(context)
        kernels.append(_Assembly(sources, request, context, lowering).kernel(family))
    return kernels


def _current_choices(sources: ChoiceSources) -> list[Choice]:
    """Returns the choices, of which the verified ones win a tie."""
    spec, stored = sources.spec, sources.table.contents().choices
    current = [choice for choice in stored if is_current(spec, choice)]
    if stored and not current:
        if sources.on_miss == "error":
            raise UsageError(f"there is nothing to export: {spec.name} was edited since it was tuned")
        warn(f"{spec.name} was edited since it was tuned, and is exported untuned")
    whole = (replace(choice, config=spec.checked_config(choice.config, "the tuned file")) for choice in current)
    return sorted(whole, key=lambda choice: not choice.verified)


def _labels(example: Example) -> Labels:
    return tuple(dtypes.label(each.dtype) if isinstance(each, ArraySpec) else None for each in example)


def _covers(spec: KernelSpec, labels: Labels | None, other: Labels) -> bool:
    """Tells whether the function for some dtypes takes the calls with others too, which differ in null pointers.

    Triton compiles a null pointer in, and in Fortran the lack of a dtype may mean a scalar.
    """
    if spec.backend in ("triton", "fortran") or labels is None or labels == other or len(labels) != len(other):
        return False
    return all(theirs in (ours, None) for ours, theirs in zip(labels, other, strict=True))


def _names(family: str, sets: Sequence[Labels | None]) -> list[str]:
    """Tells several sets of dtypes apart by those of the arrays in which they differ."""
    if len(sets) == 1:
        return [family]
    differing = [each for each in itertools.zip_longest(*(labels or () for labels in sets)) if len({*each}) > 1]
    own = zip(*dict.fromkeys(differing), strict=True)
    return [library_name("_".join([family, *map(str, each)])) for each in own]


def _targets(sources: ChoiceSources, choices: Sequence[Choice], arch: Sequence[str] | None) -> list[str]:
    if driver_of(sources.spec.backend) != "cuda":
        return []
    try:
        targets = targets_for(sources.spec, arch or {c.case.architecture for c in choices} or None, sources.device)
    except DeviceError as error:
        raise DeviceError(
            f'{sources.spec.name} is untuned, so name its architectures, as arch="sm_90" or --arch sm_90: {error}'
        ) from None
    return sorted(targets, key=lambda target: -int(target.removeprefix("sm_").rstrip("af")))


class _Assembly:
    """Gathers the options of one `NAME_launch`."""

    def __init__(
        self, sources: ChoiceSources, request: ExportRequest, context: LoweringContext, lowering: Lowering
    ) -> None:
        self._sources, self._request, self._context, self._lowering = sources, request, context, lowering
        self._spec, self._choices = sources.spec, context.choices
        self._options: list[ExportedConfig] = []
        self._indices: dict[str, int | None] = {}
        self._errors: list[Exception] = []
        self._checks = self._deciding_checks()

    def kernel(self, family: str) -> ExportedKernel:
        lowering, key = self._lowering, self._key()
        rows, model = [*self._rows(key)], self._model(key)
        needs_exact_key = self._sources.on_miss == "error" and bool(rows)
        substitutes = [] if needs_exact_key else self._substitutes()
        self._require_every_target()
        capture = capturing_lowered(self._spec, lowering, key, self._sources.tuning, self._request.sizes or {})
        options = [*map(self._guarded, self._options)]  # last, when all the sizes that C is given are known
        sizes = [each.name.lower() for each in lowering.symbols.arguments if each.kind == "size"]
        notes = [f"{', '.join(sizes)}: an array's number of elements, or its length along an axis."] * bool(sizes)
        return ExportedKernel(
            self._context.name,
            family,
            _DRIVERS[driver_of(self._spec.backend)],
            lowering.symbols.arguments,
            options,
            capture,
            key,
            rows,
            model,
            substitutes,
            needs_exact_key,
            lowering.apart,
            [*lowering.notes, *notes],
        )

    def _key(self) -> list[KeyColumn]:
        symbols, parts = self._lowering.symbols, self._sources.key.named_parts()
        self._learn_ranks()
        found: list[KeyColumn] = []
        for name, part in parts:
            label, read = symbols.reader(part, "key", {})
            traced = symbols.tracer.trace(label, lambda: _flattened(name, read()))  # noqa: B023 - it is called at once
            layouts = {tuple((n, isinstance(v, str)) for n, v in each.items()) for _, each in traced.ways()}
            if len(layouts) != 1:
                raise UsageError(f"{self._spec.name} cannot be exported: its {label} is not always of one form")
            for column, is_label in layouts.pop():
                labels = [*dict.fromkeys(each[column] for _, each in traced.ways())] if is_label else []
                formula = traced.formula(lambda each: labels.index(each[column]) if labels else each[column])  # noqa: B023
                found.append(KeyColumn(column, formula, labels))
        by_name = {column.name: column for column in found}
        tuned = (each.case.columns for each in self._choices if columns(each.case.key).keys() == by_name.keys())
        return [by_name[name] for name in next(tuned, by_name) if name in by_name]  # so ratios round as in Python

    def _learn_ranks(self) -> None:
        """Finds the arrays' ranks in an example call, or in tuned keys, where a shape has a column for each axis."""
        symbols = self._lowering.symbols
        for flat in (columns(choice.case.key) for choice in self._choices):
            for name, array in symbols.scope.items():
                for spelling in (name, f"{name}.shape", f"shape({name})") * isinstance(array, SymbolicArray):
                    axes = (f"{spelling}_{axis}" for axis in itertools.count())
                    found = itertools.takewhile(lambda each: each in flat and each not in symbols.scope, axes)  # noqa: B023
                    array.rank = len([*found]) or array.rank
        for example in self._context.examples[:1]:
            symbols.learn_ranks(example)

    def _rows(self, key: Sequence[KeyColumn]) -> Iterator[Row]:
        layout = {column.name: bool(column.labels) for column in key}
        rounded = [each.variable for each in self._lowering.symbols.arguments if each.dtype == np.float32]
        singles = [column.name for column in key if column.formula in rounded]  # which Python has as doubles
        for choice in self._choices:
            case, flat = choice.case, columns(choice.case.key)
            if {name: isinstance(each, str) for name, each in flat.items()} != layout:
                continue
            if (option := self._option(choice.config)) is None:
                warn(f"{self._context.name} is exported without its choice {show(choice.config)}: {self._errors[-1]}")
            else:
                own = self._context.dtypes
                has_other_dtypes = case.dtypes != own and not _covers(self._spec, own, case.dtypes)
                flat |= {name: float(np.float32(flat[name])) for name in singles}
                yield Row(case.device, case.architecture, flat, has_other_dtypes, option)

    def _model(self, key: Sequence[KeyColumn]) -> LearnedModel | None:
        if (model := self._sources.model) is None:
            return None
        sizes = [column.name for column in key if not column.labels]
        if len(model.subject.variants) > 1:
            raise FormatError(f"the model of {self._spec.name} chooses among {', '.join(model.subject.variants)}")
        model.require_match(replace(model.subject, name=self._spec.name, features=tuple(sizes)), "its model")
        options, name = [self._option(each.config) for each in model.options], f"of_{self._context.name}"
        return LearnedModel(header_text(model, name), f"{name}_model", model.features, options)

    def _substitutes(self) -> list[int]:
        """Offers them in Python's order, but only those that suit some input which the options so far do not."""
        spec, lowering, default = self._spec, self._lowering, self._request.default
        found = [] if default is None else [self._option(self._context.configs[-1])]
        if None in found:
            raise self._errors[-1]
        passed = [check.config for check in self._checks if not check.failure]
        candidates = itertools.chain((each.config for each in self._choices), passed, spec.space.examples())
        with contextlib.suppress(*_CANNOT_RUN):  # which shows the sizes that C is given
            lowering.requirements(next(spec.space.examples()))
        coverage = Coverage(lowering.symbols.arguments, itertools.chain(*spec.space.parameters.values()))
        for config in (each.config for each in self._options if not self._has_failed(each.config)):
            coverage.add(lowering.requirements(config))
        for config in (each for each in candidates if not self._has_failed(each)):
            if (coverage.is_whole and self._options) or len(found) >= SUBSTITUTES or len(self._errors) > SUBSTITUTES:
                break
            with contextlib.suppress(*_CANNOT_RUN):
                needs = lowering.requirements(config)
                if (not self._options or coverage.gains_from(needs)) and (option := self._option(config)) is not None:
                    found.append(option)
                    coverage.add(needs)
        if self._request.checked_only:
            found += map(self._option, passed)
        return [each for each in dict.fromkeys(found) if each is not None]

    def _option(self, config: Config) -> int | None:
        """Returns the index of a configuration's option, which is built at its first mention; None if it cannot run."""
        if (identity := _identity(config)) not in self._indices:
            try:
                self._options.append(ExportedConfig(config, self._lowering.variants(config)))
                self._indices[identity] = len(self._options) - 1
            except _CANNOT_RUN as error:
                if getattr(error, "transient", False):
                    raise
                self._indices[identity] = None
                self._errors.append(error)
        return self._indices[identity]

    def _require_every_target(self) -> None:
        if not self._options:
            raise self._errors[0] if self._errors else UsageError(f"every configuration of {self._spec.name} is wrong")
        programs = (step.program for each in self._options for built in each.variants for step in built.steps)
        if missing := {*self._context.targets} - {each.target for each in programs if isinstance(each, Cubin)}:
            raise UsageError(
                f"{self._spec.name} cannot be exported for {min(missing)}: nothing of it is built for that"
            )

    def _deciding_checks(self) -> list[ShapeCheck]:
        """Returns the checks that were made under the tolerances that hold now, on any architecture."""
        given = ChoiceCheck.like_tuning(self._sources.tuning).tolerances
        waivers = [{**choice.waivers, **given} for choice in self._choices] or [{**given}]

        def decides(check: ShapeCheck) -> bool:
            bare = replace(check, shape=check.kind)
            return any(under(bare, each).shape == check.shape for each in waivers)

        return [*filter(decides, self._sources.table.checks_of(self._spec))]

    def _checks_of(self, config: Config) -> list[ShapeCheck]:
        return [check for check in self._checks if _identity(check.config) == _identity(config)]

    def _has_failed(self, config: Config) -> bool:
        return any(check.failure for check in self._checks_of(config))

    def _guarded(self, option: ExportedConfig) -> ExportedConfig:
        if not (self._request.checked_only or self._has_failed(option.config)):
            return option
        checks, classes = self._checks_of(option.config), self._lowering.size_classes(option.config)
        more = (*conditions_from(checks, classes, self._lowering.symbols, self._context.dtypes),)
        return replace(option, variants=[replace(each, conditions=each.conditions + more) for each in option.variants])


def _identity(config: Config) -> str:
    return values.identity(tuple(sorted(config.items(), key=lambda item: item[0])))


def _flattened(name: str, value: Any) -> dict[str, Any]:
    """As `KeyReader.read` and then `columns`, for a value that may hold symbols."""
    if isinstance(value, Mapping):
        return {column: v for each, item in value.items() for column, v in _flattened(str(each), item).items()}
    if isinstance(value, SymbolicArray):
        value = value.shape
    if isinstance(value, tuple | list | SymbolicShape):
        return _flattened(name, {f"{name}_{index}": item for index, item in enumerate(value)})
    return {name: value} if isinstance(value, FormulaSymbol) else columns({name: values.normalise(value)})
