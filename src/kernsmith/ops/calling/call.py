"""Running an op. The first call on arrays of some signature plans and builds; later ones allocate and launch."""

import functools
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

from kernsmith.arrays import Allocator
from kernsmith.cache import settings
from kernsmith.core import values
from kernsmith.core.values import Config
from kernsmith.errors import UsageError
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.capturing.recorder import Subject
from kernsmith.kernel.launch.capture import to_be_captured
from kernsmith.kernel.launch.dispatch import Dispatcher
from kernsmith.kernel.launch.placement import Placement, place
from kernsmith.kernel.launch.prepared import UNSUITED, PreparedLaunch, prepare_launch
from kernsmith.kernel.spec import Planned
from kernsmith.ops.calling.kernel import OpKernel, OpSpec, backend_for, check_backend
from kernsmith.ops.trace.tape import Tape
from kernsmith.select.checks import CheckRequest, ChoiceCheck, examine_as_tuned, or_unconfirmed
from kernsmith.select.selector import Call, Ranker, Selection, Selector
from kernsmith.select.stored import ChoiceTable

if TYPE_CHECKING:
    from kernsmith.select.portfolio import Portfolio
    from kernsmith.select.workload.calls import WorkloadCall
    from kernsmith.tuning.result import Result
    from kernsmith.tuning.trial import Trial

File: TypeAlias = str | os.PathLike[str] | None


class CallOptions(NamedTuple):
    """The options that say how an op runs, and change nothing of its result."""

    backend: str | None = None
    tune: bool = False
    schedule: tuple[tuple[str, Any], ...] = ()
    tuned: Path | None = None
    orders: tuple[tuple[str, Tape], ...] = ()

    def file(self, family: str) -> Path:
        """The tuned file: the user's, or else the family's in the cache directory."""
        return self.tuned.absolute() if self.tuned else settings.directory() / "tuned" / f"{family}.json"


_DEFAULTS = CallOptions()


def checked_options(
    backend: str | None, tune: bool, tuned: File, schedule: Mapping[str, Any] | None, *, resolve: bool = True
) -> CallOptions:
    """Checks the keywords that ops share. Without `resolve`, a relative `tuned` follows the working directory."""
    if backend is None and tuned is None and schedule is None and not tune:
        return _DEFAULTS
    if backend is not None:
        check_backend(backend)
    file = None
    if tuned is not None:
        if not isinstance(tuned, (str, os.PathLike)):
            raise UsageError(f"tuned is a file's path, not {tuned!r:.60}")
        if tuned:
            file = Path(tuned).expanduser().absolute() if resolve else Path(tuned).expanduser()
    if schedule is None:
        return CallOptions(backend, bool(tune), (), file)
    if not isinstance(schedule, Mapping):
        examples = '{"SPLIT_K": 4} or {"THREADS": 128}'
        raise UsageError(f"schedule is a mapping, such as {examples}, not {schedule!r:.60}")
    if tune and schedule:
        raise UsageError("give a schedule or tune one, not both; to search a narrower space, see the op's tune method")
    try:
        # `torch.compile` cannot read `normalise`, which leaves these types as they are.
        fixed = tuple([(n, x if type(x) in (int, str, bool) else values.normalise(x)) for n, x in schedule.items()])
    except TypeError as error:
        raise UsageError(f"schedule: {error}") from None
    return CallOptions(backend, bool(tune), fixed, file)


class NewResult(NamedTuple):
    """How to allocate the result of a call that has no `out`."""

    allocators: Sequence[Allocator]
    #: Makes the result of its arrays, unless it is just one.
    join: Callable[[Sequence[Any]], Any] | None = None
    split: Callable[[Any], Sequence[Any]] = lambda array: [array]


S = TypeVar("S", bound=OpSpec)


class OpCall(Dispatcher, ABC, Generic[S]):
    """One op with fixed options. It takes the op's inputs and perhaps `out`; without `out`, it returns the result."""

    #: Names the default tuned file.
    family: str

    def __init__(self, name: str, options: CallOptions) -> None:
        super().__init__(name)
        self._options = options
        _calls.add(self)

    def kernel(self, args: Sequence[Any], device: int | str | None) -> OpKernel[S]:
        """The call on these arguments as a kernel, which has a new result if they lack `out`."""
        arguments = Arguments(self._name, args)
        placement = self._place(arguments, device)
        spec, result = self._spec(arguments, placement, placement.current_stream(args))
        if result:
            self._before_tuning(spec)
        return OpKernel(spec, self.config_for)

    def config_for(self, spec: S, tuned: Path | None = None) -> Config:
        """The schedule that a call on a spec's own arguments would run. `tuned` is read in place of its own file."""
        placement = place(spec.backend, spec.arguments, spec.device.index)
        return self._fixed_config(spec) or self._select(spec, None, placement, None, tuned).config

    def run(self, args: tuple[Any, ...], device: int | str | None) -> Any:
        """Calls it on the current stream. A known signature is spared the keywords of `__call__`, which take time."""
        try:
            (start, current_stream, _, _), packed = self._probe(args, device)
        except Exception:
            return self(*args, device=device)
        try:
            return start(current_stream(packed), packed)
        except UNSUITED:
            return self(*args, device=device)

    def forget(self) -> None:
        self._forget()

    @abstractmethod
    def _spec(self, arguments: Arguments, placement: Placement, stream: Any) -> tuple[S, NewResult | None]:
        """The call's spec. If there is no `out`, its last arguments are a new result, and a `NewResult` comes too."""

    @abstractmethod
    def _rankers(self, spec: S, table: ChoiceTable) -> list[Ranker]:
        """The rankers to ask about a case that is not in the user's tuned file."""

    @abstractmethod
    def _tune(self, spec: S, file: Path) -> "Result": ...

    def _checks(self, spec: S) -> dict[str, Any]:
        """The keywords of `ks.tune` with which a tuned schedule is compared with others on a new kind of shape."""
        return {}

    def _before_tuning(self, spec: S) -> None:
        """Prepares a newly allocated result for being checked."""

    def _place(self, arguments: Arguments, device: int | str | None) -> Placement:
        return place(backend_for(arguments, self._options.backend), arguments, device)

    def _prepare(self, arguments: Arguments, placement: Placement, stream: Any) -> PreparedLaunch:
        spec, result = self._spec(arguments, placement, stream)
        if (config := self._fixed_config(spec)) is not None:
            return prepare_op(spec.plan(config, spec.arguments), spec.arguments, placement, result)
        found = self._select(spec, result, placement, stream)
        subject = Subject(spec, found.config, spec.arguments, spec.case().key, allocated=result and result.split)
        return to_be_captured(found.launch, subject)

    def _fixed_config(self, spec: S) -> Config | None:
        """The schedule, if the caller has given one or there is nothing to choose."""
        schedule = self._options.schedule
        return spec.checked_config(dict(schedule), "schedule") if schedule or not spec.has_choices else None

    def _select(
        self, spec: S, result: NewResult | None, placement: Placement, stream: Any, tuned: Path | None = None
    ) -> Selection:
        options, prepare = self._options, functools.partial(prepare_op, result=result)

        def tune(selector: Selector, call: Call) -> "Result":
            if result:
                self._before_tuning(spec)
            found = self._tune(spec, file)
            forget_calls()
            return found

        def check(request: CheckRequest) -> "Trial":
            if result:
                self._before_tuning(spec)
            return or_unconfirmed(
                request, lambda: examine_as_tuned(self._checks(spec) | dict(request.waivers), request)
            )

        table = spec.table(file := tuned or options.file(self.family))
        rankers = [table.exact_key, *(() if options.tune else (table.same_revision, *self._rankers(spec, table)))]
        selector = Selector(spec, table, rankers, ChoiceCheck(False, check), tune if options.tune else None)
        return selector.select(Call(spec.case(), spec.arguments, placement, stream, prepare))


_calls: weakref.WeakSet[OpCall[Any]] = weakref.WeakSet()


def forget_calls() -> None:
    """Makes every op choose its schedule anew, so that it takes up one that has just been tuned."""
    for call in list(_calls):
        call.forget()


def fit_calls(calls: "Sequence[WorkloadCall]", weights: Iterable[float] | None, max_configs: int | None) -> "Portfolio":
    """Tunes an op's calls as one workload, and has every op take up the choices."""
    from kernsmith.select.workload.calls import tune_calls

    try:
        return tune_calls(calls, weights, max_configs)
    finally:
        forget_calls()


def prepare_op(
    planned: Planned, arguments: Arguments, placement: Placement, result: NewResult | None
) -> PreparedLaunch:
    """Prepares a launch. With a `result`, each call allocates the last arguments and returns them."""
    if result is None:
        return prepare_launch(planned, arguments, placement)
    prepared = prepare_launch(replace(planned, apart=()), arguments, placement)  # new arrays overlap nothing
    launch, allocators, join = prepared.start, result.allocators, result.join
    allocate, pack = allocators[0].allocate, allocators[0].pack

    def start(stream: Any, packed: Sequence[Any]) -> Any:
        out = allocate(stream)
        launch(stream, (*packed, pack(out)))
        return out

    def start_several(stream: Any, packed: Sequence[Any]) -> Any:
        arrays = [each.allocate(stream) for each in allocators]
        launch(stream, (*packed, *(each.pack(array) for each, array in zip(allocators, arrays, strict=True))))
        return join and join(arrays)

    return replace(prepared, start=start_several if join else start, allocates=True)
