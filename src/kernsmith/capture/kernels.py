"""Makes a kernel again from what `KernelSpec.captured` gave, with the fingerprints that its owner's kernel has."""

import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernsmith.backends.triton.bundle import BundleDecoder
from kernsmith.build import SourceFile, Sources
from kernsmith.core.expression import Expression
from kernsmith.core.values import Config, decode_config
from kernsmith.errors import LaunchError
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.capturing.file import decode_array
from kernsmith.kernel.capturing.tables import ConfigTable
from kernsmith.kernel.geometry import Formula
from kernsmith.kernel.kernel import Kernel
from kernsmith.kernel.source_spec import SourceSpec
from kernsmith.kernel.spec import Fingerprint, Planned
from kernsmith.space import Space
from kernsmith.triton.function import TritonFunction
from kernsmith.triton.kernel import TritonSpec


@dataclass(frozen=True)
class _StoredFingerprint(Fingerprint):
    text: str = ""

    @property
    def versions(self) -> tuple[str, str]:
        first, _, second = self.text.partition("+")
        return first, second


def _fingerprint(table: ConfigTable, config: Config) -> Fingerprint:
    return _StoredFingerprint((), text=str(table.at("source", config)))


def _sizes(table: ConfigTable, role: str) -> Any:
    """A part of the geometry: its expressions, or a function that looks the configuration's own up."""

    def looked_up(scope: Mapping[str, Any]) -> Any:
        formula = Formula(table.at(role, scope), role)
        return formula.shape(scope, least=0)[: len(formula.texts)]

    return looked_up if table.varies(role) else table.at(role, {})


class CapturedSource(SourceSpec):
    """A kernel from source, whose files are written to a new directory within `scratch`."""

    def __init__(self, data: Mapping[str, Any], scratch: Path) -> None:
        self._table = table = ConfigTable(data)
        builds = [_unpacked(build, Path(tempfile.mkdtemp(dir=scratch))) for build in data["builds"]]

        def of_build(part: Callable[[_Build], Any]) -> Any:
            def chosen(config: Mapping[str, Any]) -> Any:
                return part(builds[table.at("build", config)])

            return chosen if table.varies("build") else chosen({})

        roles = ["block", "grid", *["cluster", "shared_bytes"] * (data["backend"] == "cuda")]
        kernel = Kernel(
            of_build(lambda build: build.source),
            data["name"],
            backend=data["backend"],
            space=table.space,
            constants={symbol: decode_array(each) for symbol, each in data["constants"].items()},
            defines=decode_config(data["defines"]),
            options=of_build(lambda build: build.options),
            requires=[_Requirement(table) if text is None else str(text) for text in data["requires"]],
            **{role: _sizes(table, role) for role in roles},
        )
        self.__setstate__(kernel.spec().__getstate__())

    def fingerprint(self, config: Config) -> Fingerprint:
        return _fingerprint(self._table, config)


@dataclass(frozen=True)
class _Requirement:
    """A requirement that was a function. The table has it as an expression, or lists only those that meet it."""

    table: ConfigTable

    def __call__(self, scope: Mapping[str, Any]) -> Any:
        return "suits" not in self.table or Expression(str(self.table.at("suits", scope)), "requirement")(scope)


@dataclass(frozen=True)
class _Build:
    source: Path
    options: list[str]


def _unpacked(build: Mapping[str, Any], directory: Path) -> _Build:
    (libraries := directory / "libraries").mkdir()
    for name, text in build["files"].items():
        if not re.fullmatch(r"\w+(\.\w+)?", name):
            raise ValueError(f"{name!r:.60} is not the name of a file alone")
        path = (libraries if name in build["libraries"] else directory) / name
        path.write_text(text, encoding="utf-8", errors="surrogateescape")
    places = [f"-I{each}" for each in build["include_dirs"]]
    places += [f"-I{directory}", f"-isystem{libraries}"] * bool(build["libraries"])
    return _Build(directory / next(iter(build["files"])), [*build["options"], *places])


class CapturedTriton(TritonSpec):
    """A Triton function, whose configurations' values and grids are looked up. Making it runs the function's `def`."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        main, *helpers = (SourceFile(**each) for each in data["files"])
        self._table, self._decoder = ConfigTable(data), BundleDecoder(Sources(main, tuple(helpers)))
        function = TritonFunction(self._decoder.decode({"function": 0}))
        super().__init__(function, 1, self._table.space, self._decoder.decode(data["constants"]))
        self.names = tuple(data["arguments"])

    def plan(self, config: Config, arguments: Arguments, suitable: bool = False) -> Planned:
        values, grid = self._looked_up(config, arguments)
        planned = TritonSpec(self._function, grid, Space(), values).plan({}, arguments)
        return replace(planned, scope={**self.named(arguments).scope, **config})

    def _looked_up(self, config: Config, arguments: Arguments) -> tuple[dict[str, Any], Any]:
        """A configuration's values and grid. A library's capture has them as expressions, for any arguments."""
        if "branches" not in self._table:
            return self._decoder.decode(self._table.at("values", config)), self._table.at("grid", config)
        scope = self.named(arguments).scope
        for branch in self._table.at("branches", config):
            if Expression(branch["if"], "heuristic")(scope):
                computed = {name: Expression(text, name)(scope) for name, text in branch["computed"].items()}
                return self._decoder.decode(branch["values"]) | computed, branch["grid"]
        raise LaunchError("its heuristics are undefined for these arguments")

    def fingerprint(self, config: Config) -> Fingerprint:
        return _fingerprint(self._table, config)
