"""Keys, the choices that are stored under them, and how far a stored choice is from a call."""

import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, TypeAlias

from kernsmith.arrays import ArraySpec
from kernsmith.core import values
from kernsmith.core.expression import EVALUATION_ERRORS, Scope, without_attributes
from kernsmith.core.values import Config
from kernsmith.errors import KernsmithError, UsageError
from kernsmith.kernel.spec import Fingerprint
from kernsmith.space.restriction import make_restriction

Part: TypeAlias = str | Callable[..., Any]
Key: TypeAlias = dict[str, Any]
_MOST_SIZES = 8


class KeyReader:
    """Reads a key from a call's arguments.

    Each part is an argument's name, an expression or a function. An array stands for its shape.
    """

    def __init__(self, parts: Part | Sequence[Part]) -> None:
        self._parts = list(parts) if isinstance(parts, list | tuple) else [parts]
        for part in self._parts:
            if not (isinstance(part, str) or callable(part)):
                raise UsageError(f"a key is made of argument names, expressions and functions, not {part!r}")
        self._parsed: dict[tuple[str, ...], list[Any]] = {}

    def named_parts(self) -> list[tuple[str, Part]]:
        """Returns each part as an expression or a function, with the name that its value has in a key."""
        return [(p if isinstance(p, str) else f"key{index or ''}", _plain(p)) for index, p in enumerate(self._parts)]

    def read(self, scope: Scope) -> Key:
        if (names := tuple(scope)) not in self._parsed:
            self._parsed[names] = [(n, make_restriction(p, names, "key", "argument")) for n, p in self.named_parts()]
        key: Key = {}
        for name, parsed in self._parsed[names]:
            try:
                value = parsed.holds(scope)
                for each, item in (value if isinstance(value, Mapping) else {name: value}).items():
                    key[str(each)] = values.normalise(item.shape if isinstance(item, ArraySpec) else item)
            except KernsmithError:
                raise
            except EVALUATION_ERRORS as error:
                raise UsageError(f"{parsed.label}: {type(error).__name__}: {error}") from error
        return key


def _plain(part: Any) -> Any:
    return without_attributes(part) if isinstance(part, str) else part


def columns(key: Mapping[str, Any]) -> dict[str, float | str]:
    """Flattens a key into sizes, which are near or far, and labels, which are equal or not."""
    flat: dict[str, float | str] = {}
    for name, value in key.items():
        if isinstance(value, tuple):
            flat |= columns({f"{name}_{index}": item for index, item in enumerate(value)})
        else:
            flat[name] = float(value) if isinstance(value, int | float) else str(value)
    return flat


def sizes_in(key: Mapping[str, Any]) -> set[object]:
    """Returns the sizes in a key, and their products, which are the sizes of arrays that have them for a shape."""
    sizes = [size for size in columns(key).values() if isinstance(size, float)][:_MOST_SIZES]
    return {math.prod(some) for count in range(1, len(sizes) + 1) for some in combinations(sizes, count)}


@dataclass(frozen=True)
class TuningCase:
    """A kernel, a device and an input. It names no driver, so a choice survives an update."""

    kernel: str
    backend: str
    defines: Config
    device: str
    architecture: str
    dtypes: tuple[str | None, ...]  # of the arguments; None for a scalar
    key: Key

    @property
    def subject(self) -> tuple[str, str, str]:
        return self.kernel, self.backend, _spell(self.defines)

    @property
    def identity(self) -> tuple[object, ...]:
        return (*self.subject, self.device, self.dtypes, _spell(self.key))

    @property
    def columns(self) -> dict[str, float | str]:
        return {"dtypes": ",".join(filter(None, self.dtypes))} | columns(dict(sorted(self.key.items())))


@dataclass(frozen=True)
class Choice:
    """The best configuration for one key on one device."""

    case: TuningCase
    config: Config
    time: float
    verified: bool
    source: str  # the kernel's fingerprint when it was tuned
    #: The kernel's requirements as expressions, for a program that has only the tuned file.
    requires: tuple[str, ...] = ()
    #: The keywords of its run that said what is intended, such as `scratch`, for a later check that is given none.
    waivers: Mapping[str, Any] = field(default_factory=dict)

    @property
    def edition(self) -> str:
        """The part of the fingerprint that tells one kernel from another."""
        return Fingerprint.deciding(self.source)

    def is_like(self, other: "Choice") -> bool:
        """Tells whether both name one configuration of one kernel."""
        return self.edition == other.edition and _spell(self.config) == _spell(other.config)


@dataclass(frozen=True)
class ShapeCheck:
    """What became of one configuration on one kind of shape."""

    case: TuningCase  # of which only the kernel and the architecture count
    source: str
    config: Config
    shape: str  # the name of a `ShapeKind`, and after " ~" a digest of any tolerances
    #: Whether it was compared with a reference, and not only with other configurations.
    verified: bool = False
    #: Why it is wrong; empty if it passed.
    failure: str = ""

    @property
    def edition(self) -> str:
        return Fingerprint.deciding(self.source)

    @property
    def kind(self) -> str:
        """The name of its kind of shape, without the tolerances."""
        return self.shape.partition(" ~")[0]

    @functools.cached_property
    def identity(self) -> tuple[str, ...]:
        return (*self.case.subject, self.case.architecture, self.edition, _spell(self.config), self.shape)


@dataclass(frozen=True, order=True)
class Distance:
    """How far a choice's case is from the one wanted. `export/templates/tuned.h.in` ranks the same way."""

    is_miss: bool  # another key, or another architecture
    device: int  # 0: the same model; 1: the same architecture; 2: neither
    labels: int  # how many differ
    ratio: float  # the product of the sizes' ratios, which orders as the sum of their logarithms does


def distance(known: TuningCase, wanted: TuningCase) -> Distance:
    device = 0 if known.device == wanted.device else 1 if known.architecture == wanted.architecture else 2
    ours, theirs = known.columns, wanted.columns
    labels, ratio = len(ours.keys() ^ theirs.keys()), 1.0
    for name in (name for name in ours if name in theirs and ours[name] != theirs[name]):
        first, second = ours[name], theirs[name]
        if isinstance(first, str) or isinstance(second, str):
            labels += 1
        else:
            small, large = sorted(map(_positive, (first, second)))
            ratio *= large / small if small else math.inf
    return Distance(device == 2 or ours != theirs, device, labels, ratio)


def _positive(size: float) -> float:
    return size if size > 0 else 0.5 / (1 - size)


def _spell(config: Config) -> str:
    return json.dumps(values.encode_config(config), sort_keys=True)
