"""The callable that users hold: it remembers what to do for each form of arguments."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from kernsmith.backends.contract import Start
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.launch.placement import Placement, place
from kernsmith.kernel.launch.probes import Probe, make_probe
from kernsmith.kernel.launch.ready import MISFITS, Ready, make_ready
from kernsmith.kernel.planner import Planner
from kernsmith.values import Config, show

_MAX_FORMS = 4096

_Known: TypeAlias = dict[Hashable, tuple[Start, Callable[[Sequence[Any]], Any], Callable[[Any], Any]]]


class Dispatcher:
    def __init__(self, planner: Planner, device: int | str | None = None) -> None:
        self._planner, self._device = planner, device
        self._tables: dict[tuple[type, ...], tuple[Probe, _Known, frozenset[int]]] = {}  # by the arguments' types

    def __call__(self, *args: Any, stream: Any = None, device: int | str | None = None) -> None:
        """Launch on `stream`, by default the caller's current one. `device` is for host arrays."""
        try:
            probe, known, _ = self._tables[tuple(map(type, args))]
            form, words = probe(args, device)
            start, current_stream, given_stream = known[form]
        except Exception:  # a new form, or an argument so wrong that planning will name it
            pass
        else:
            try:
                return start(current_stream(words) if stream is None else given_stream(stream), words)
            except MISFITS:
                pass
        return self._first_call(args, stream, device)

    def _prepare(self, arguments: Arguments, placement: Placement, stream: Any) -> Ready:
        raise NotImplementedError

    def _first_call(self, args: tuple[Any, ...], stream: Any, device: int | str | None) -> None:
        kernel = self._planner.kernel
        arguments = Arguments(kernel.name, args)
        placement = place(kernel.backend, arguments, self._device if device is None else device)
        stream = placement.current_stream(args) if stream is None else placement.given_stream(stream)
        ready = self._prepare(arguments, placement, stream)

        kinds = tuple(map(type, args))
        table = self._tables.get(kinds)
        if table is None or not ready.watched <= table[2] or len(table[1]) >= _MAX_FORMS:
            watched = ready.watched | (table[2] if table else frozenset())
            table = self._tables[kinds] = (make_probe(kinds, frozenset(arguments.views), watched), {}, watched)
        form, words = table[0](args, device)
        if placement.follows_form and ready.follows_form:
            table[1][form] = (ready.start, placement.current_stream, placement.given_stream)
        ready.start(stream, words)


class Launcher(Dispatcher):
    """One configuration of a kernel, as `Kernel.using` gives it. Call it with the kernel's arguments."""

    def __init__(self, planner: Planner, config: Config) -> None:
        super().__init__(planner)
        self._config = config

    def __repr__(self) -> str:
        return f"<Launcher of {self._planner.kernel.name} at {show(self._config)}>"

    def _prepare(self, arguments: Arguments, placement: Placement, stream: Any) -> Ready:
        return make_ready(self._planner.plan(self._config, arguments, suitable=True), arguments, placement)
