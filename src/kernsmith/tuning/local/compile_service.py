"""What a compile process does. It imports little, so that it starts fast."""

import os
from collections.abc import Callable

from kernsmith.backends import get_backend, precompiled
from kernsmith.build import Binary, Unit
from kernsmith.cache import BinaryCache
from kernsmith.errors import CompileError


class CompileService:
    def __init__(self, notify: Callable[[object], None]) -> None:
        os.nice(10)  # with a compiler on every core, the process that feeds the GPU still comes first
        self._cache = BinaryCache()
        precompiled.enable()
        notify("started")

    def build(self, backend: str, unit: Unit, target: str) -> Binary | CompileError:
        try:
            getattr(own := get_backend(backend), "prepare_compile_process", lambda: None)()
            return self._cache.build(own.compiler(), unit, target)
        except CompileError as error:
            return error
