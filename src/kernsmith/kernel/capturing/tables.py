"""A kernel's space as plain data, and tables in place of the Python functions that it was described with."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kernsmith.core import values
from kernsmith.core.values import Config
from kernsmith.errors import ArgumentError, CompileError, LaunchError
from kernsmith.kernel.capturing.file import NotCapturable
from kernsmith.space import Space

#: A space that has to be listed, and is larger, is cut down to a random sample of this size.
MOST_LISTED = 10_000


def described_space(space: Space, row: Callable[[Config], Mapping[str, Any]], varies: bool) -> dict[str, Any]:
    """The fields `space` and `table` of a capture.

    `row` gives what a configuration makes of the kernel's functions, or raises if it cannot run. It is asked of every
    configuration only if it `varies`, or if the space has to be listed anyway.
    """
    parameters = {name: values.encode(choices) for name, choices in space.parameters.items()}
    if not varies and (texts := space.expressions) is not None:
        own = row(next(space.examples()))
        return {"space": {"parameters": parameters, "restrictions": texts}, "table": {k: [v] for k, v in own.items()}}
    is_small = space.size is not None and space.size <= MOST_LISTED
    points, rows, error = [], list[Mapping[str, Any]](), None
    for point in (space.rows if is_small else space.sample(np.random.default_rng(0), MOST_LISTED)).tolist():
        try:
            rows.append(row(space.config_at(point)) if varies or not rows else rows[0])
            points.append(point)
        except (ArgumentError, CompileError, LaunchError) as failure:
            error = failure
    if not rows:
        raise NotCapturable(f"no configuration of its space can run: {error}")
    columns = {name: [each[name] for each in rows] for name in rows[0]}
    table = {name: own[:1] if own.count(own[0]) == len(own) else own for name, own in columns.items()}
    return {"space": {"parameters": parameters, "configs": points}, "table": table}


class ConfigTable:
    """Reads back the space and the table that `described_space` wrote."""

    def __init__(self, kernel: Mapping[str, Any]) -> None:
        data, self._columns = kernel["space"], kernel["table"]
        self.space = Space(values.decode_config(data["parameters"]))
        self._numbers: dict[object, int] = {}
        if "configs" in data:
            configs: Sequence[Config] = [*map(self.space.config_at, data["configs"])]
            self.space = Space.of(configs) if self.space.parameters else self.space
            self._numbers = {self.space.point_of(config): number for number, config in enumerate(configs)}
        else:
            self.space = self.space.where([*map(str, data["restrictions"])])
        for name, column in self._columns.items():
            if len(column) not in (1, len(self._numbers) or 1):
                raise ValueError(f"its table has {len(column)} rows of {name}")

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def varies(self, name: str) -> bool:
        return len(self._columns[name]) > 1

    def at(self, name: str, scope: Mapping[str, Any]) -> Any:
        """A column's value for the configuration that `scope` holds."""
        if not self.varies(name):
            return self._columns[name][0]
        point = self.space.point_of({parameter: scope[parameter] for parameter in self.space.parameters})
        if point not in self._numbers:
            raise CompileError("the capture does not have this configuration")
        return self._columns[name][self._numbers[point]]
