"""Running a recipe. The first call on arrays of some form plans and builds; later ones allocate and launch."""

import functools
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.launch.dispatch import Dispatcher
from kernsmith.kernel.launch.placement import Placement, place, refuse_capture
from kernsmith.kernel.launch.ready import Ready, make_ready
from kernsmith.ops.gemm import choices, results
from kernsmith.ops.gemm.kernel import GemmKernel
from kernsmith.ops.gemm.layouts import Dual, Split
from kernsmith.ops.gemm.orders import ORDERS
from kernsmith.ops.gemm.problem import bind
from kernsmith.ops.gemm.recipe import Recipe
from kernsmith.ops.gemm.stages import has_main_loop
from kernsmith.ops.trace.tape import Tape
from kernsmith.values import Config

WRAPPERS = {"split": Split, "dual": Dual}
_MOST_REMEMBERED = 1024


class Manner(NamedTuple):
    """All that steers a call, and changes nothing of its result."""

    backend: str | None = None
    tune: bool = False
    schedule: tuple[tuple[str, Any], ...] = ()
    orders: tuple[tuple[str, Tape], ...] = ()
    tuned: Path | None = None

    @property
    def file(self) -> Path:
        return self.tuned.absolute() if self.tuned else choices.default_file()


class Call(Dispatcher):
    """Takes a recipe's arguments. It returns the result, if the recipe has no `out`."""

    def __init__(self, recipe: Recipe, manner: Manner) -> None:
        super().__init__("gemm")
        self._recipe, self._manner = recipe, manner
        _calls.add(self)

    def kernel(self, args: Sequence[Any], device: int | str | None) -> GemmKernel:
        arguments = Arguments(self._name, args)
        placement = self._place(arguments, device)
        return self._kernel(arguments, placement, placement.current_stream(args))[0]

    def _place(self, arguments: Arguments, device: int | str | None) -> Placement:
        return place(results.backend_for(arguments, self._manner.backend), arguments, device)

    def _kernel(
        self, arguments: Arguments, placement: Placement, stream: Any
    ) -> tuple[GemmKernel, results.Allocator | None]:
        recipe, values, allocator = self._recipe, list(arguments.values), None
        if recipe.out is None:
            result = bind(recipe, arguments).result
            allocator = results.allocator(arguments, result.shape, result.dtype)
            recipe = recipe._replace(out=result.form)
            values += [allocator.allocate(stream) for _ in range(result.form[1])]
        orders: Mapping[str, Tape] = ORDERS | dict(self._manner.orders)
        return GemmKernel(recipe, values, placement.context.info, orders), allocator

    def _prepare(self, arguments: Arguments, placement: Placement, stream: Any) -> Ready:
        kernel, allocator = self._kernel(arguments, placement, stream)
        planned = kernel._new_planner().plan(self._config(kernel, stream), kernel._arguments)
        if allocator is None:
            return make_ready(planned, kernel._arguments, placement)
        ready = make_ready(replace(planned, apart=()), kernel._arguments, placement)  # new arrays overlap nothing
        assert kernel._recipe.out
        launch, allocate, word, wrap = (
            ready.start,
            allocator.allocate,
            allocator.word,
            WRAPPERS.get(kernel._recipe.out[0]),
        )

        def start(stream: Any, words: Sequence[Any]) -> Any:
            out = allocate(stream)
            launch(stream, (*words, word(out)))
            return out

        def start_pair(stream: Any, words: Sequence[Any]) -> Any:
            parts = allocate(stream), allocate(stream)
            launch(stream, (*words, *map(word, parts)))
            return wrap and wrap(*parts)

        return replace(ready, start=start_pair if wrap else start)

    def _config(self, kernel: GemmKernel, stream: Any) -> Config:
        manner = self._manner
        if manner.schedule or not has_main_loop(kernel._problem):
            return kernel._checked_config(dict(manner.schedule), "schedule")
        if known := choices.tuned_for(kernel, manner.file, shipped=not manner.tune):
            return known
        if not manner.tune:
            return choices.likeliest(kernel, manner.file)[0][1].config
        refuse_capture(stream)
        config = choices.tune(kernel, manner.file).best.config
        forget_calls()
        return config


call_for = functools.lru_cache(maxsize=_MOST_REMEMBERED)(Call)
_calls: weakref.WeakSet[Call] = weakref.WeakSet()


def forget_calls() -> None:
    """So that each takes up a schedule that has just been tuned."""
    for call in list(_calls):
        call._forget()
