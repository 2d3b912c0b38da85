"""`FunctionSpec`: a Python function as a kernel spec, whose plan is one call of it."""

import ast
import functools
import inspect
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kernsmith.arrays import ArrayAdapter, ArrayView, adapter_for
from kernsmith.backends.contract import Span
from kernsmith.backends.plan import Plan, Pointer
from kernsmith.backends.python.builds import FUNCTION_UNIT
from kernsmith.backends.python.call import FunctionCall, Locate
from kernsmith.core import dtypes
from kernsmith.core.digest import digest
from kernsmith.core.values import Config, encode_config, show
from kernsmith.errors import ArgumentError, LaunchError, UsageError, hint
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.function.bound import ArrayForm, Bound, Contents
from kernsmith.kernel.function.identity import FunctionIdentity
from kernsmith.kernel.function.results import MOST_RESULTS, Returned
from kernsmith.kernel.identity import definitions, input_key, portable_key
from kernsmith.kernel.spec import Fingerprint, KernelSpec, NamedArguments, Planned
from kernsmith.space import Space
from kernsmith.space.restriction import Condition, Restriction, WatchedValues, make_restriction

if TYPE_CHECKING:  # every session imports this module, and few need cloudpickle
    from kernsmith.kernel.function.pickling import Pickled

_MOST_LOADED = 8  # copies in a worker, which is enough for a winner and its controls
_CACHES = ("_identity", "_payloads")


class Payload:
    """A function and its arguments, ready for workers. Nothing is digested or pickled for a call in this process."""

    def __init__(self, name: str, contents: Contents) -> None:
        self._name, self.contents = name, contents

    @functools.cached_property
    def identity(self) -> FunctionIdentity:
        contents = self.contents
        libraries = [form.adapter.library for form in contents.forms.values()]
        return FunctionIdentity(contents.function, [contents.values, libraries], portable=False)

    @functools.cached_property
    def arguments_key(self) -> str:
        """An object counts by its pickle too, since a library's code may read more of it than the function does."""
        contents = self.contents
        objects = [value for value in contents.values if not callable(value)]
        forms = [(p, dtypes.label(f.view.spec.dtype), f.view.spec.shape) for p, f in contents.forms.items()]
        return digest(input_key(objects), forms, [*map(str, contents.results)])

    @functools.cached_property
    def pickled(self) -> "Pickled":
        from kernsmith.kernel.function.pickling import Pickled

        return Pickled.of(self._name, self.contents, self.identity.functions)


@dataclass(frozen=True)
class LocalCallee:
    """The `FunctionCallee` in the caller's process. It arrives in any other as a `SentCallee`."""

    payload: Payload
    config: Config

    @property
    def key(self) -> str:
        return digest(self.payload.identity.key(self.config), self.payload.arguments_key, encode_config(self.config))

    def __reduce__(self) -> tuple[Any, ...]:
        return SentCallee, (self.key, self.payload.pickled, self.config)

    def bind(self, loaded: dict[str, Any], arrays: Mapping[int, Span], locate: Locate) -> Bound:
        return Bound(self.payload.contents, self.config, arrays, locate)


@dataclass(frozen=True)
class SentCallee:
    key: str
    pickled: "Pickled"
    config: Config

    def bind(self, loaded: dict[str, Any], arrays: Mapping[int, Span], locate: Locate) -> Bound:
        """Each configuration has a copy of its own, so that what one keeps between calls never reaches another."""
        own = f"{self.pickled.token} {self.key}"
        loaded[own] = loaded.pop(own, None) or self.pickled.load()
        for oldest in list(loaded)[:-_MOST_LOADED]:
            del loaded[oldest]
        return Bound(loaded[own], self.config, arrays, locate)


class FunctionSpec(KernelSpec):
    """The spec behind `ks.Function`, which checks the keywords and documents them."""

    #: What the function returns, once a session has found out. It then takes an array for each, as its last.
    results: tuple[Returned, ...] | None = None
    _converts = False

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        signature: inspect.Signature,
        space: Space,
        writes: Collection[str] | None,
        requires: Sequence[Condition],
    ) -> None:
        """`signature` is the function's, without the configuration."""
        super().__init__(name, "python")
        self.function, self._signature, self.space, self.writes = function, signature, space, writes
        self.requires, self.has_requirements = requires, bool(requires)
        self._payloads = weakref.WeakKeyDictionary[Arguments, Payload]()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CACHES}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state, _payloads=weakref.WeakKeyDictionary())

    @property
    def may_return(self) -> bool:
        """False only if its source shows that it never returns a value."""
        found = definitions(self.function.__code__) if inspect.isfunction(self.function) else []
        nodes = [node for each in found for node in ast.walk(each)]
        is_plain = bool(found) and all(isinstance(each, ast.FunctionDef) for each in found)
        return not is_plain or any(isinstance(node, ast.Return) and node.value for node in nodes)

    def returning(
        self, results: Sequence[Returned], converts: bool = False, function: Callable[..., Any] | None = None
    ) -> Self:
        """A copy that has these `results`, and perhaps another function in this one's place."""
        if len(results) > MOST_RESULTS:
            raise UsageError(f"{self.name} returns over {MOST_RESULTS} arrays and numbers: put them in fewer arrays")
        other = object.__new__(type(self))
        other.__setstate__(self.__getstate__())
        other.results, other._converts, other.function = tuple(results), converts, function or self.function
        return other

    def named(self, arguments: Arguments, likely: Iterable[Config] = ()) -> NamedArguments:
        count = len(arguments.values) - len(self.results or ())
        try:
            bound = self._signature.bind(*range(count))
        except TypeError as error:
            declared = ", ".join(["config", *self._signature.parameters])
            raise ArgumentError(f"{self.name}({declared}) cannot take {count} arguments: {error}") from None
        plain = {position: name for name, position in bound.arguments.items() if isinstance(position, int)}
        names = (*(plain.get(p, f"arg{p}") for p in range(count)), *(each.name for each in self.results or ()))
        defaults = {
            name: each.default for name, each in self._signature.parameters.items() if each.default is not each.empty
        }
        given = arguments.described(names)
        return NamedArguments(
            names, defaults | {n: v.item() if isinstance(v, np.number) else v for n, v in given.items()}
        )

    def requirements(self, scope: Mapping[str, Any]) -> list[Restriction]:
        return [make_restriction(each, scope, "requirement", "parameter or argument") for each in self.requires]

    def plan(self, config: Config, arguments: Arguments, suitable: bool = False) -> Planned:
        names, scope = self.named(arguments)
        known, reads = {**scope, **config}, {names[position] for position in arguments.views}
        for unmet in (r for r in self.requirements(known) if suitable and not r.allows(WatchedValues(known, reads))):
            raise LaunchError(f"{show(config)} does not suit these arguments: it fails the {unmet.label}")
        if (payload := self._payloads.get(arguments)) is None:
            payload = self._payloads[arguments] = Payload(self.name, self._contents(arguments, names))
        count, forms = len(payload.contents.values), payload.contents.forms
        may_write = {*names[count:], *(names if self.writes is None else self.writes)}
        operands = tuple(Pointer(p, names[p] in may_write and form.view.writable) for p, form in forms.items())
        call = FunctionCall(
            FUNCTION_UNIT,
            self.name,
            operands,
            callee=LocalCallee(payload, dict(config)),
            call_here=functools.partial(_call, self.function, dict(config)),
        )
        return Planned(Plan((call,), strided=True), names, known, frozenset(reads))

    def fingerprint(self, config: Config) -> Fingerprint:
        requires = ["".join(each.split()) if isinstance(each, str) else each for each in self.requires]
        writes = None if self.writes is None else sorted(self.writes)
        return Fingerprint(["python", self._identity.key(config), portable_key(requires), writes])

    def is_stale(self) -> bool:
        """Whether a kernel's file has changed, or a notebook has defined anew something that the function uses."""
        if "_identity" not in vars(self):
            return False
        is_edited = any(kernel.is_stale() for kernel in self._identity.kernels)
        return is_edited or FunctionIdentity(self.function, portable=True).code != self._identity.code

    @functools.cached_property
    def _identity(self) -> FunctionIdentity:
        return FunctionIdentity(self.function, portable=True)

    def _contents(self, arguments: Arguments, names: tuple[str, ...]) -> Contents:
        """Beside arrays on a device, those on the host are not staged: they travel with the other values."""
        results = self.results or ()
        count = len(names) - len(results)
        views = {position: view for position, view in arguments.views.items() if position < count}
        staged = {position: view for position, view in views.items() if view.home} or views
        forms = {position: self._form(view, names[position]) for position, view in staged.items()}
        for name in {*(self.writes or ())} - {names[position] for position in staged}:
            raise UsageError(f"writes: {self.name} has no array {name}{hint(name, [names[p] for p in staged])}")
        is_on_device = any(view.home for view in staged.values())
        adapter = next(iter(forms.values())).adapter if is_on_device else adapter_for(np.ndarray)
        forms |= {p: ArrayForm(adapter, _bare(arguments.views[p])) for p in range(count, len(names))}
        values = tuple(None if p in staged else value for p, value in enumerate(arguments.values[:count]))
        return Contents(self.function, names[:count], values, forms, results, self._converts)

    def _form(self, view: ArrayView, name: str) -> ArrayForm:
        adapter, what = adapter_for(type(view.value)), f"argument {name} of {self.name}"
        if type(adapter).wrap is ArrayAdapter.wrap:
            raise ArgumentError(
                f"{what} is a {type(view.value).__name__}, which a worker cannot make: "
                "pass a NumPy, PyTorch, CuPy or pyopencl array"
            )
        if isinstance(view.value, np.ndarray) and type(view.value) not in (np.ndarray, np.memmap):
            raise ArgumentError(
                f"{what} is a {type(view.value).__name__}, and trials would get a plain array, which may behave "
                "otherwise: pass np.asarray(array)"
            )
        if view.spec.dtype.hasobject:
            raise ArgumentError(f"{what} holds Python objects: pass a list")
        return ArrayForm(adapter, _bare(view))


def _bare(view: ArrayView) -> ArrayView:
    return ArrayView(None, view.spec, view.strides, 0, writable=view.writable)


def _call(function: Callable[..., Any], config: Config, args: Sequence[Any]) -> Any:
    return function(dict(config), *args)
