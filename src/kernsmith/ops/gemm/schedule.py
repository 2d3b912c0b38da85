"""`Schedule`, which says how a product is computed, and the orders in which its blocks may take tiles."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from kernsmith.core.values import Config
from kernsmith.errors import LaunchError, UsageError
from kernsmith.ops.trace.symbolic import minimum, where
from kernsmith.ops.trace.tape import Tape, replay, trace

#: As SPLIT_K, it splits only the tiles of a last, partial wave, and so that every block has the same work.
STREAM_K = 0
#: The values of the parameters that mean the same in every loop. The first is the one that does nothing.
COMMON: Mapping[str, tuple[Any, ...]] = {
    "SPLIT_K": (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, STREAM_K),
    "PACK": ("none", "a", "b", "ab"),
    "LEAD_M": ("out", "in"),
    "LEAD_N": ("out", "in"),
    "LEAD_K": ("a", "b"),
}
#: The values of CLUSTER with which blocks share out a tile's K, and how many blocks that is.
K_CLUSTERS = {"k2": 2, "k4": 4}

Order: TypeAlias = Callable[[Any, Any, Any], tuple[Any, Any]]

_BAND = 8
_MOST_CHECKED = 1 << 24  # tiles


@dataclass(frozen=True)
class Schedule:
    """How a product is computed. In a configuration, these names are in capitals."""

    loop: str
    tile_m: int  # a block's
    tile_n: int
    tile_k: int
    part_m: int  # a thread's, a warp's or a warpgroup's, by the loop
    part_n: int
    stages: int
    shared: str = "swizzled"
    cluster: str = "none"  # two blocks side by side along "m" or "n"; or one of K_CLUSTERS
    swap: bool = False  # the tile's rows are the result's contiguous direction
    store: str = "tma"
    order: str = "grouped"
    split_k: int = 1
    pack: str = "none"  # the operands that are first copied, transformed, into dense workspaces
    lead_m: str = "out"  # whose strides order the indices within a group
    lead_n: str = "out"
    lead_k: str = "a"

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Schedule":
        return cls(**{name.lower(): value for name, value in config.items()})

    @property
    def cluster_shape(self) -> tuple[int, int]:
        return 1 + (self.cluster == "m"), 1 + (self.cluster == "n")

    @property
    def cluster_k(self) -> int:
        return K_CLUSTERS.get(self.cluster, 1)

    @property
    def config(self) -> Config:
        return {name.upper(): value for name, value in vars(self).items()}


#: What a parameter is where nothing has a use for it.
IDLE = Schedule("", 0, 0, 0, 0, 0, 0)


def _by_rows(block: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    return block // columns, block % columns


def _by_columns(block: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    return block % rows, block // rows


def _grouped(block: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    """Goes column by column within each band of rows, so that neighbouring blocks share operands in L2."""
    top = block // (_BAND * columns) * _BAND
    height, within = minimum(rows - top, _BAND), block - top * columns
    return top + within % height, within // height


def _z_order(block: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    """Follows Morton's curve within each whole square of a band."""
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
    """Raises LaunchError if a user's order misses a tile, which would be left unwritten with no other sign."""
    if order in ORDERS.values() or rows * columns > _MOST_CHECKED:
        return
    blocks = np.arange(rows * columns)
    row, column, _ = np.broadcast_arrays(*replay(order, (blocks, np.array(rows), np.array(columns))), blocks)
    if not np.array_equal(np.sort(np.where((column >= 0) & (column < columns), row * columns + column, -1)), blocks):
        raise LaunchError(f"the order {name} does not visit each of {rows} × {columns} tiles once")
