"""The order in which blocks take tiles: (block, rows, columns) -> (row, column). It decides what L2 holds."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from kernsmith.errors import LaunchError, UsageError
from kernsmith.ops.trace.functions import minimum, where
from kernsmith.ops.trace.tape import Tape, replay, trace

Order: TypeAlias = Callable[[Any, Any, Any], tuple[Any, Any]]

_BAND = 8
_MOST_CHECKED = 1 << 24  # tiles


def _by_rows(block: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    return block // columns, block % columns


def _by_columns(block: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    return block % rows, block // rows


def _grouped(block: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    """Column by column, within a band of rows."""
    top = block // (_BAND * columns) * _BAND
    height, within = minimum(rows - top, _BAND), block - top * columns
    return top + within % height, within // height


def _z_order(block: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    """Morton's curve within each whole square of a band."""
    row, column = _grouped(block, rows, columns)
    top, left, turn = row & -_BAND, column & -_BAND, (column & 7) * _BAND + (row & 7)
    down, across = ((bits & 1) | (bits >> 1 & 2) | (bits >> 2 & 4) for bits in (turn, turn >> 1))
    is_whole = (top + _BAND <= rows) & (left + _BAND <= columns)
    return where(is_whole, top + down, row), where(is_whole, left + across, column)


def traced(orders: Mapping[str, Order]) -> dict[str, Tape]:
    if not (isinstance(orders, Mapping) and all(isinstance(name, str) for name in orders)):
        raise UsageError(f"orders is a mapping from names to functions, not {orders!r:.60}")
    return {name: trace(f"the order {name}", order, 3, results=2) for name, order in orders.items()}


ORDERS = traced({"grouped": _grouped, "row": _by_rows, "column": _by_columns, "z": _z_order})


def check_order(name: str, order: Tape, rows: int, columns: int) -> None:
    """A user's order that missed a tile would leave it unwritten, with no other sign."""
    if order in ORDERS.values() or rows * columns > _MOST_CHECKED:
        return
    blocks = np.arange(rows * columns)
    row, column, _ = np.broadcast_arrays(*replay(order, (blocks, np.array(rows), np.array(columns))), blocks)
    if not np.array_equal(np.sort(np.where((column >= 0) & (column < columns), row * columns + column, -1)), blocks):
        raise LaunchError(f"the order {name} does not visit each of {rows} × {columns} tiles once")
