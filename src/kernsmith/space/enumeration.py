"""Lists a space's valid configurations as columns of indices into its parameters' values.

Parameters are multiplied in one at a time, and each restriction prunes the table as soon as its
names are bound, so the full product is never built. A restriction is evaluated once for each
distinct combination of the values that it reads.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from kernsmith.dtypes import Array
from kernsmith.errors import UsageError
from kernsmith.space.parameters import Parameters, index_dtype
from kernsmith.space.restriction import Restriction, UnknownName
from kernsmith.values import show

MAX_ROWS = 20_000_000

Columns: TypeAlias = dict[str, Array]
_REJECTED, _ACCEPTED, _RAISED = 0, 1, 2


def enumerate_rows(parameters: Parameters, restrictions: Sequence[Restriction]) -> Array:
    """One row for each valid configuration, in the order of `itertools.product`."""
    dtype = index_dtype(parameters)
    columns: Columns = {}
    count, waiting, raised = 1, list(restrictions), []
    for name in (None, *parameters):
        if name is not None:
            size = len(parameters[name])
            if count * size > MAX_ROWS:
                raise UsageError(f"the space is too large to list (over {MAX_ROWS:,} rows at {name})")
            columns = {bound: np.repeat(column, size) for bound, column in columns.items()}
            columns[name] = np.tile(np.arange(size, dtype=dtype), count)
            count *= size
        for restriction in [r for r in waiting if all(n in columns for n in r.names)]:
            waiting.remove(restriction)
            verdicts = _judge(restriction, parameters, columns, count)
            if (verdicts == _RAISED).any():
                raised.append(restriction)
            kept = np.flatnonzero(verdicts)
            if not len(kept):
                raise UsageError(f"{restriction.label} leaves the space empty: no configuration satisfies it")
            columns, count = {bound: column[kept] for bound, column in columns.items()}, len(kept)
    # An error counts only in a configuration that no other restriction rejects: "b != 0" guards "a % b".
    for restriction in raised:
        for row in np.flatnonzero(_judge(restriction, parameters, columns, count) == _RAISED)[:1]:
            _explain(restriction, {name: parameters[name][columns[name][row]] for name in restriction.names})
    return np.stack(list(columns.values()), axis=1) if columns else np.zeros((1, 0), dtype)


def filter_rows(parameters: Parameters, restrictions: Sequence[Restriction], rows: Array) -> Array:
    for restriction in restrictions:
        rows = rows[_judge(restriction, parameters, dict(zip(parameters, rows.T, strict=True)), len(rows)) == _ACCEPTED]
        if not len(rows):
            raise UsageError(f"{restriction.label} leaves the space empty: no configuration satisfies it")
    return rows


def _judge(restriction: Restriction, parameters: Parameters, columns: Columns, count: int) -> Array:
    names = restriction.names
    codes = np.zeros(count, np.int64)
    if math.prod(len(parameters[name]) for name in names) < 2**63:
        for name in names:
            codes = codes * len(parameters[name]) + columns[name]
    else:
        codes = np.arange(count)
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    values = [[parameters[name][i] for i in columns[name][first].tolist()] for name in names]
    combinations = zip(*values, strict=True) if names else [()]
    verdicts = [_verdict(restriction, dict(zip(names, each, strict=True))) for each in combinations]
    return np.array(verdicts, np.uint8)[inverse]


def _verdict(restriction: Restriction, scope: dict[str, Any]) -> int:
    try:
        return _ACCEPTED if restriction.holds(scope) else _REJECTED
    except UnknownName as error:
        raise UsageError(f"{restriction.label}: {error}") from None
    except Exception:
        return _RAISED


def _explain(restriction: Restriction, scope: dict[str, Any]) -> None:
    try:
        bool(restriction.holds(scope))
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"{restriction.label} fails at {show(scope)}: {cause}") from error
