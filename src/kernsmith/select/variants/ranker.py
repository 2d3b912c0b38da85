"""`VariantRanker`, which picks a variant for each input, and has a kernel checked on each new kind of shape."""

import functools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernsmith.core.digest import digest
from kernsmith.core.values import Config
from kernsmith.errors import FormatError, TuningError, UsageError, hint, warn
from kernsmith.kernel.identity import code_key
from kernsmith.kernel.spec import Fingerprint, KernelSpec
from kernsmith.select.checks import CheckRequest, or_unconfirmed
from kernsmith.select.models.model import Model
from kernsmith.select.models.model_file import read_model
from kernsmith.select.models.samples import VariantSet
from kernsmith.select.selector import SUBSTITUTES
from kernsmith.select.stored import ChoiceTable
from kernsmith.select.variants.variant import BoundVariant, FitOptions, ShapeGuard, UserFunction, Variant

if TYPE_CHECKING:
    from kernsmith.tuning.trial import Trial


class VariantRanker:
    """A set of variants with its features, and perhaps a model. It never changes."""

    def __init__(
        self,
        name: str,
        default: str | None,
        variants: Mapping[str, Variant],
        features: Mapping[str, UserFunction],
        model: Model | None = None,
        expect: UserFunction | None = None,
    ) -> None:
        self.name, self.default, self.variants, self.features, self.model = name, default, variants, features, model
        self._options = FitOptions.of(model.subject.checks if model else {}, expect)
        #: The checks of each variant that is a kernel.
        self.tables = self._tables() if model else {}
        self._bound = [self._bind(variants[each.variant], each.config) for each in (model.options if model else ())]
        self._kept = [features[name] for name in (model.features if model else ())]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it without its loaded kernels."""
        return type(self), (self.name, self.default, self.variants, self.features, self.model, self._options.expect)

    def first(self, args: Sequence[Any]) -> BoundVariant:
        """Returns the first variant that may take this input: in the model's order, then the default and the rest."""
        known = None
        if model := self.model:
            values = [feature(*args) for feature in self._kept]
            try:
                values = [*map(float, values)]  # NumPy's scalars compare ten times as slowly
            except (OverflowError, TypeError, ValueError):
                values = [*map(_number, model.features, values)]
            if (known := model.within_ranges(values)) is not None:
                bound = self._bound[model.best_for(known)]
                if bound.allows is None or bound.allows(*args):
                    return bound
        for bound in self._allowed(args, known):
            return bound
        raise TuningError(f"no variant of {self.name} can take this input: each fails its constraint, or never worked")

    def first_confirmed(self, args: Sequence[Any]) -> BoundVariant:
        """As `first`, but a kernel is passed over unless it is right on this kind of shape."""
        if (first := self.first(args)).is_confirmed is None or first.is_confirmed(args):
            return first
        values = [_number(name, self.features[name](*args)) for name in self.fitted_model().features]
        substitutes = (bound for bound in self._substitutes if bound.allows is None or bound.allows(*args))
        for bound in chain(self._allowed(args, self.fitted_model().within_ranges(values)), substitutes):
            if bound.is_confirmed is None or bound.is_confirmed(args):
                return bound
        raise TuningError(
            f"no variant of {self.name} is known to be right for this input: each failed its check on such a shape, or "
            "had no majority and needs expect=, or could not be checked because a CUDA graph is being captured"
        )

    def with_model(self, model: Model, expect: UserFunction | None = None) -> "VariantRanker":
        return VariantRanker(self.name, self.default, self.variants, self.features, model, expect)

    def with_file(self, path: str | os.PathLike[str], expect: UserFunction | None = None) -> "VariantRanker":
        """Returns a ranker with a saved model. One that was fitted for other variants or features is refused."""
        model = read_model(Path(path).expanduser())
        model.require_match(self.declared(), str(path))
        for option in model.options:
            try:
                if kernel := self.variants[option.variant].kernel:
                    kernel.spec().checked_config(option.config, f"the variant {option.variant}")
                elif option.config:
                    raise UsageError(f"the variant {option.variant} was a kernel, and is a function")
            except UsageError as error:
                raise FormatError(f"{path} no longer matches {self.name}: {error}; fit it again") from None
        for each in self.variants.values():
            if each.kernel and is_edited_since(model, each.name, each.kernel.spec()):
                warn(f"the variant {each.name} was edited since {path} was fitted; fit it again to choose well")
        return self.with_model(model, expect)

    def fitted_model(self) -> Model:
        if self.model is None:
            raise UsageError(f"{self.name} has no model yet: fit or load one")
        return self.model

    def declared(self) -> VariantSet:
        if not self.variants:
            raise UsageError(f"{self.name} has no variants yet: add some")
        default = next(iter(self.variants)) if self.default is None else self.default
        if default not in self.variants:
            raise UsageError(
                f"the default of {self.name} is {default!r}, which is no variant{hint(default, self.variants)}"
            )
        return VariantSet(self.name, tuple(self.variants), tuple(self.features), default)

    def _tables(self) -> dict[str, ChoiceTable]:
        """Returns each kernel's checks. A verdict depends on the other variants, so an edit to any starts anew."""
        specs = {each.name: each.kernel.spec() for each in self.variants.values() if each.kernel}
        described = (
            [name, code_key(None if each.kernel else each.code), code_key(each.args), sorted(each.tuning)]
            for name, each in self.variants.items()
        )
        owner = specs and digest(self.name, sorted(described, key=lambda each: each[0]), self._options.stored)
        return {name: ChoiceTable(s.name, s.backend, s.defines, (), f"{owner} {name}") for name, s in specs.items()}

    def _allowed(self, args: Sequence[Any], known: Sequence[float] | None) -> Iterator[BoundVariant]:
        """Yields the variants whose constraints hold. `known` has the features, unless they are beyond the model."""
        order = () if not self.model else self.model.fallback if known is None else self.model.order_for(known)
        yield from (bound for index in order if (bound := self._bound[index]).allows is None or bound.allows(*args))
        yield from (bound for bound in self._unranked if bound.allows is None or bound.allows(*args))

    def _bind(self, variant: Variant, config: Config) -> BoundVariant:
        has_reference = bool(self._options.expect or variant.tuning.keys() & {"expect", "check"})
        if variant.name not in self.tables or not (has_reference or self._options.check):
            return BoundVariant(variant, config)
        check = functools.partial(self._check, variant)
        return BoundVariant(variant, config, ShapeGuard(self.tables[variant.name], has_reference, check))

    def _check(self, variant: Variant, args: Sequence[Any], request: CheckRequest) -> "Trial":
        from kernsmith.select.variants.cross_check import examine_beside

        others = [each for each in self.variants.values() if each.allows(args)]
        return or_unconfirmed(request, lambda: examine_beside(others, variant.name, args, request, self._options))

    @functools.cached_property
    def _substitutes(self) -> list[BoundVariant]:
        """Further configurations of each kernel, for a shape on which all others are wrong."""
        kernels = [(each, each.kernel.space) for each in self.variants.values() if each.kernel]
        bound = (
            self._bind(each, config) for each, space in kernels for config in islice(space.examples(), SUBSTITUTES)
        )
        return [each for each in bound if each.option not in self.fitted_model().failed]

    @functools.cached_property
    def _unranked(self) -> list[BoundVariant]:
        """The variants to try where the model offers none, the default first."""
        first, failed = self.declared().default, self.model.failed if self.model else ()
        variants = sorted(self.variants.values(), key=lambda variant: variant.name != first)
        bound = (self._bind(variant, config) for variant in variants for config in variant.untrained())
        return [each for each in bound if each.option not in failed]


def fingerprint_of(spec: KernelSpec) -> Fingerprint:
    """Returns the fingerprint that a model holds of a kernel."""
    return spec.fingerprint(next(spec.space.examples()))


def is_edited_since(model: Model, variant: str, spec: KernelSpec) -> bool:
    """Tells whether a kernel has changed since a model was fitted, if the model can tell."""
    return variant in model.subject.sources and not fingerprint_of(spec).matches(model.subject.sources[variant])


def _number(feature: str, value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        raise UsageError(f"the feature {feature} is {value!r:.60}, not a number") from None
