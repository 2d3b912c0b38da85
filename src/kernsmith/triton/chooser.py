"""`Chooser`: asks the `Selector` for an autotuned Triton function's configuration, and keeps its tuned file."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernsmith.arrays import is_capturing, view_of
from kernsmith.cache import BinaryCache, settings
from kernsmith.cache.locks import ForkSafeLock
from kernsmith.checking.options import Majority, listed
from kernsmith.core.digest import digest
from kernsmith.core.files import locked
from kernsmith.core.values import Config, show
from kernsmith.errors import TuningError
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.capturing.recorder import Subject, record
from kernsmith.kernel.launch.placement import place
from kernsmith.select.autotuned import case_for, keyed_selector
from kernsmith.select.checks import has_reference, waivers_in
from kernsmith.select.choice import KeyReader
from kernsmith.select.library.exportable import ExportRequest
from kernsmith.select.selector import Call, Selection, Selector
from kernsmith.select.stored import ChoiceTable
from kernsmith.space import Space
from kernsmith.triton import nested
from kernsmith.triton.addresses import refuse_addresses
from kernsmith.triton.configs import Configs, ConfigsSpec
from kernsmith.triton.function import TritonFunction
from kernsmith.triton.scratch import scratch_parameters
from kernsmith.triton.summary import Site

if TYPE_CHECKING:
    from kernsmith.export.library.description import ExportedKernel
    from kernsmith.select.workload.calls import WorkloadCall
    from kernsmith.tuning.result import Result

_FAULTS = ("wrong", "crash", "timeout")


@dataclass(frozen=True)
class TuningSettings:
    #: The files of choices; None for one in the cache directory.
    paths: list[Path] | None
    on_miss: str
    #: Keywords of `ks.tune`.
    options: dict[str, Any]
    #: `prune_configs_by`, as it was given.
    pruning: Mapping[str, Any] = field(default_factory=dict)
    #: Whether the function was written for Triton's tuner, so that nobody can be asked to mend an error.
    is_takeover: bool = False


def default_options() -> dict[str, Any]:
    return {"quiet": os.environ.get("TRITON_PRINT_AUTOTUNING") != "1"}


class Chooser:
    """Chooses for one function. Its caller lets one thread in at a time."""

    def __init__(self, function: TritonFunction, settings: TuningSettings, site: Site) -> None:
        self._function, self._settings, self._site = function, settings, site
        self._table: ChoiceTable | None = None

    def forget(self) -> None:
        """Drops the choices that are in no file."""
        self._table = None

    def select(
        self,
        spec: ConfigsSpec,
        values: Sequence[Any],
        key: dict[str, Any],
        candidates: list[Any] | Space,
        zeroed: Sequence[str],
    ) -> Selection:
        """Returns the selector's answer for a call. `zeroed` is the function's `reset_to_zero`."""
        table = self._table_for(spec, candidates)
        call = _call(table, spec, values, key)
        table.lock = _TrialLock(call, [*zip(spec.names, values, strict=True), *spec.constants.items()])
        try:
            while True:
                selector = keyed_selector(spec, table, self._settings.on_miss, self._options(spec, values, zeroed))
                try:
                    found = selector.select(call)
                    break
                except TuningError as failure:
                    self._excuse(spec, failure)
        finally:
            table.lock = ForkSafeLock()  # which keeps no tensor alive
        if self._settings.paths is None:
            BinaryCache().note_use(table.paths[0], is_written=found.result is not None)
        self._record(spec, table, found.result)
        return found

    def workload_call(
        self,
        spec: ConfigsSpec,
        values: Sequence[Any],
        key: dict[str, Any],
        candidates: list[Any] | Space,
        zeroed: Sequence[str],
    ) -> "WorkloadCall":
        """Returns a call as a part of a workload. The arguments are those of `select`."""
        from kernsmith.select.workload.calls import WorkloadCall

        table = self._table_for(spec, candidates)
        call = _call(table, spec, values, key)
        refuse_addresses([*zip(spec.names, values, strict=True), *spec.constants.items()])
        options = self._options(spec, values, zeroed) | {"device": call.placement.context.info.index}
        return WorkloadCall(Selector(spec, table), call.case, call.arguments, options)

    def record(
        self,
        spec: ConfigsSpec,
        values: Sequence[Any],
        key: dict[str, Any],
        config: Config,
        zeroed: Sequence[str],
        launch: Callable[[], object],
    ) -> None:
        """Calls `launch`, and captures it unless a CUDA graph is being captured."""
        arguments = Arguments(spec.name, values)
        placement = place(spec.backend, arguments, None)
        if is_capturing(stream := placement.current_stream(values)):
            launch()
        else:
            subject = Subject(spec, config, arguments, key, waivers_in(self._options(spec, values, zeroed)))
            record(subject, functools.partial(placement.wait_for, stream), launch)

    def exported(
        self,
        spec: ConfigsSpec,
        key: KeyReader,
        candidates: list[Any] | Space,
        zeroed: Sequence[str],
        request: ExportRequest,
    ) -> "list[ExportedKernel]":
        from kernsmith.select.library.assembly import ChoiceSources, exported_kernels

        table, options = self._table_for(spec, candidates), self._options(spec, request.args or (), zeroed)
        return exported_kernels(ChoiceSources(spec, key, table, None, self._settings.on_miss, options), request)

    def default_file(self, candidates: list[Any] | Space) -> Path:
        """Names a tuned file after all that decides the winner, so that a new candidate or check tunes again."""
        steering = [*self._function.heuristics, *self._settings.pruning.items(), *self._settings.options.items()]
        texts = [(name, _text_of(value)) for name, value in steering if name != "quiet"]
        version = digest(self._function.sources.key, Configs(candidates).description, texts)[:12]
        return settings.directory() / "tuned" / f"{self._function.name}-{version}.json"

    def _table_for(self, spec: ConfigsSpec, candidates: list[Any] | Space) -> ChoiceTable:
        paths = [self.default_file(candidates)] if self._settings.paths is None else self._settings.paths
        if self._table is None or self._table.paths != paths:
            self._table = ChoiceTable(spec.name, spec.backend, {}, paths)
        return self._table

    def _excuse(self, spec: ConfigsSpec, failure: TuningError) -> None:
        """Raises the failure, unless it would ask a library to name a tensor as scratch, which is then done for it."""
        from kernsmith.checking.vote import NoMajority

        asked = failure.array if isinstance(failure, NoMajority) else ""
        if self._settings.is_takeover and asked in spec.names and asked not in self._site.unjudged:
            self._site.unjudged += [asked]
            return
        if any(trial.status == "crash" for trial in getattr(failure, "trials", ())):
            failure.args = (f"{failure}\nTrials run on copies: a kernel must read no memory but its tensors' own.",)
        raise failure

    def _record(self, spec: ConfigsSpec, table: ChoiceTable, result: "Result | None") -> None:
        """Notes the losers for the summary, with those that another process or a check on a new shape has found."""
        self._site.losers |= {show(check.config): check.failure for check in table.checks_of(spec) if check.failure}
        if result:
            self._site.tunings += 1
            self._site.skipped |= dict.fromkeys(map(show, result.set_aside))
            self._site.losers |= {show(each.config): each.reason for each in result.trials if each.status in _FAULTS}

    def _options(self, spec: ConfigsSpec, values: Sequence[Any], zeroed: Sequence[str]) -> dict[str, Any]:
        """Returns `ks.tune`'s keywords for a call. With no check, the configurations check each other."""
        given = self._settings.options
        options: dict[str, Any] = ({} if "check" in given else {"expect": Majority()}) | given
        if callable(reference := options.get("expect")):
            wanted = inspect.signature(reference).parameters
            fixed = {name: v for name, v in spec.constants.items() if name in wanted and name not in spec.nesting}
            options["expect"] = functools.partial(reference, **fixed)
            if spec.nesting:
                options["expect"] = functools.partial(self._with_nesting, options["expect"], spec)
        tensors = [name for name, value in zip(spec.names, values, strict=True) if view_of(value)]
        if cleared := [name for name in tensors if name in zeroed]:
            options["as_given"] = [*listed(options.get("as_given")), *cleared]
        if self._settings.is_takeover:  # libraries list whole cross products, whose corners spill for minutes
            options["skip_slow_compiles"] = True
        if self._settings.is_takeover and not has_reference(options):
            scratch = {*scratch_parameters(self._function.text, tensors), *self._site.unjudged}
            options["scratch"] = [name for name in tensors if name in scratch]
        return options

    def _with_nesting(self, reference: Any, spec: ConfigsSpec, *copies: Any) -> Any:
        """Calls a reference function with tuples and descriptors where the kernel has them, around the copies."""
        named = dict(zip(spec.names, copies, strict=True))
        named |= {name: nested.replaced(name, spec.constants[name], named.get) for name in spec.nesting}
        return reference(*(named[name] for name in self._function.parameters if name in named))


def _call(table: ChoiceTable, spec: ConfigsSpec, values: Sequence[Any], key: dict[str, Any]) -> Call:
    arguments = Arguments(spec.name, values)
    placement = place(spec.backend, arguments, None)
    return Call(case_for(table, arguments, key, placement.context.info), arguments, placement)


class _TrialLock(ForkSafeLock):
    """What the selector holds while it runs trials for one call, and so the place for what must come before any.

    It also keeps out other processes with the same case, such as the ranks of a job. The selector reads the tuned file
    again once it has the lock, so one rank tunes, and the others take its choice.
    """

    def __init__(self, call: Call, named: Sequence[tuple[str, Any]]) -> None:
        super().__init__()
        self._call, self._named, self._held = call, named, list[contextlib.ExitStack]()

    def __enter__(self) -> None:
        stack, placement = contextlib.ExitStack(), self._call.placement
        if not self._held:
            # The stream may hold a collective, which a rank that waits for this lock could not join.
            placement.wait_for(placement.current_stream(self._call.arguments.values))
            refuse_addresses(self._named)
            with contextlib.suppress(OSError):  # with a read-only cache, each process tunes for itself
                for directory in (settings.directory(), locks := settings.directory() / "locks"):
                    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(locked(locks / digest(repr(self._call.case.identity))[:2]))  # so 256 at most
        self._held.append(stack)

    def __exit__(self, *exception: object) -> None:
        self._held.pop().close()


def _text_of(value: Any) -> str:
    """Returns a text for a value that is the same in every process."""
    if isinstance(value, int | float | str | dict | None):
        return repr(value)
    try:
        return inspect.getsource(value)
    except (OSError, TypeError):
        return type(value).__name__
