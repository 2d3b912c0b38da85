"""From a kernel, its arguments and a configuration to a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from kernsmith.build import Unit
from kernsmith.dtypes import DType
from kernsmith.errors import CompileError, KernsmithError, UsageError
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.kernel import Kernel, checked_source
from kernsmith.kernel.signature import Signature, SignatureReader
from kernsmith.kernel.source import Snapshot, take_snapshot
from kernsmith.kernel.syntax.ctype import spell_value
from kernsmith.kernel.syntax.tokens import tokenize
from kernsmith.plan import Launch, Plan
from kernsmith.space.restriction import NamedValues, UnknownName
from kernsmith.values import Config


@dataclass(frozen=True)
class Planned:
    plan: Plan
    names: tuple[str, ...]  # of the arguments
    scope: Mapping[str, Any]  # what geometry and metrics may name


class Planner:
    """Reads the kernel's files once: a later edit is seen by the next planner, not by this one."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._read = lru_cache(maxsize=16)(self._read_source)
        self._match = lru_cache(maxsize=16)(Arguments.match)

    def specialise(self, config: Config, dtypes: Sequence[DType | None] = ()) -> tuple[Unit, Signature]:
        """What to compile. `dtypes` are the array arguments', for template types that nothing else gives."""
        kernel = self.kernel
        snapshot, reader = self._read(self._source(config))
        values = {name: value for name, value in (kernel._defines | config).items() if value is not None}
        texts = kernel._options.defines | {n: spell_value(v, kernel._language) for n, v in values.items()}
        signature = reader.read(texts, dtypes)
        if signature.parameters is None and not snapshot.sources.salt:
            reader.require_kernel(texts)
        for symbol, data in kernel._constants.items():
            reader.check_constant(symbol, data.dtype)
        left_out = set(reader.template_names)
        if not snapshot.has_unseen_code and "##" not in reader.words:
            # A parameter that nothing reads, as when only the grid does, needs no binary of its own.
            left_out |= config.keys() - reader.words - {w for text in texts.values() for w in tokenize(text)}
        defines = tuple(sorted(item for item in texts.items() if item[0] not in left_out))
        symbols = (signature.entry, *kernel._constants)
        return Unit(snapshot.sources, defines, kernel._options.rest, symbols), signature

    def plan(self, config: Config, arguments: Arguments) -> Planned:
        """The grid may be empty, which launches nothing."""
        kernel = self.kernel
        unit, signature = self.specialise(config, arguments.dtypes)
        matched = self._match(arguments, signature.parameters)
        scope = matched.scope | kernel._defines | config
        launch = Launch(
            unit,
            signature.entry,
            matched.operands(scope),
            grid=kernel._grid.shape(scope, least=0),
            block=kernel._block.shape(scope),
            cluster=kernel._cluster.shape(scope),
            shared_bytes=kernel._shared_bytes.count(scope),
            constants=kernel._constant_bytes,
        )
        return Planned(Plan((launch,)), matched.names, scope)

    def _source(self, config: Config) -> str | Path:
        source = self.kernel._source
        if not callable(source):
            return source
        try:
            return checked_source(source(NamedValues(self.kernel._defines | config)))
        except UnknownName as error:
            raise UsageError(f"the source function: {error}") from None
        except KernsmithError:
            raise
        except Exception as error:
            raise CompileError(f"the source function raised {type(error).__name__}: {error}") from error

    def _read_source(self, source: str | Path) -> tuple[Snapshot, SignatureReader]:
        kernel = self.kernel
        snapshot = take_snapshot(source, kernel.name, kernel._options.include_dirs, kernel._options.force_includes)
        return snapshot, SignatureReader(snapshot.texts, snapshot.sources.main.name, kernel.name, kernel._language)
