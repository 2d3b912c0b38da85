"""`Problem`: a descriptor on arrays of given types, shapes and strides. It says nothing of tiles."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

from kernsmith.core.dtypes import DType
from kernsmith.ops.gemm.descriptor import Float32Mode
from kernsmith.ops.gemm.outputs import Output, ReducedOutput, ResultType
from kernsmith.ops.gemm.semirings import PLUS_TIMES, Semiring
from kernsmith.ops.generate.fields import Extents, Field, Labels, Source, TableSource, Tensor, combined, dense, stacked
from kernsmith.ops.trace.c_code import F32, Kind
from kernsmith.ops.trace.integers import Arithmetic


@dataclass(frozen=True)
class Operator:
    """A product's arithmetic: its semiring, and the types that it is computed in."""

    semiring: Semiring
    a: Kind  # the elements, as their transforms leave them
    b: Kind
    sum: Kind
    real: DType  # what integers become where a fraction may result
    arithmetic: Arithmetic  # of integers, in the semiring and after it
    float32: Float32Mode = "never"
    swapped: bool = False  # `a` is the caller's B
    members: int = 1  # of B's stack, each with a sum of its own
    scale_depth: int = 0  # if the problem has scales, how many neighbours along K share them
    weight_bits: int = 0  # if the problem has `weights`, how many each takes

    @property
    def zero(self) -> Any:
        return self.semiring.zero_in(self.sum.dtype)

    @property
    def is_real_product(self) -> bool:
        return self.semiring == PLUS_TIMES and not self.sum.pair

    @property
    def suits_tensor_cores(self) -> bool:
        """Whether they may multiply its elements as they are, if they have an instruction for that type."""
        return self.is_real_product and (self.a.dtype != F32 or self.float32 == "tf32")

    def add(self, x: Any, y: Any) -> Any:
        return self.semiring.add(x, y, self.arithmetic)

    def accumulate(self, total: Any, a: Any, b: Any) -> Any:
        first, second = (b, a) if self.swapped else (a, b)
        return self.semiring.accumulate(total, first, second, self.arithmetic)


class Scales(NamedTuple):
    """What the elements of A and B are multiplied by. Tensor cores apply them to the sum of each stretch of K."""

    a: Field
    b: Field


class Weights(NamedTuple):
    """The parts of a quantised B, whose elements are (stored − zeros) × scales."""

    stored: Tensor  # of bytes
    scales: Field
    zeros: Field | None = None


@dataclass(frozen=True)
class Groups:
    """Stretches of the rows or of the depth, one for each index of the batch."""

    ends: TableSource
    along: Literal["rows", "depth"]
    #: Once it is scheduled, the workspace that lists each tile's stretch.
    spans: int = -1


@dataclass(frozen=True)
class StreamK:
    """How the tiles of a last, partial wave are shared out along K."""

    units: int  # a whole wave, though the last may get no share
    tiles: int
    steps: int  # of a tile
    share: int  # of a unit, in steps
    #: The workspaces for the sums of each stretch, and for how many stretches of each tile are done.
    sums: int
    counts: int


@dataclass(frozen=True)
class Problem:
    """D[batch, rows, columns] = d(sum over depth of a[batch, rows, depth] × b[batch, columns, depth])."""

    extents: Extents
    batch: Labels  # none of these four has a label of extent 1
    rows: Labels
    columns: Labels
    depth: Labels
    a: Field
    b: Field
    operands: tuple[Source, ...]  # what the outputs' functions take after the sums
    outputs: tuple[Output, ...]
    operator: Operator
    results: tuple[ResultType, ...]
    out: Labels  # of the whole result, before any reduction
    scales: Scales | None = None
    groups: Groups | None = None
    #: The sums as an earlier launch found them. Only a tile in which one cannot be used is summed.
    given_sums: Field | None = None
    stream: StreamK | None = None
    #: What each member of `b` is computed from, for a loop that unpacks it in its own way.
    weights: tuple[Weights, ...] = ()

    def size(self, labels: Labels) -> int:
        return math.prod(self.extents[label] for label in labels)

    @property
    def sizes(self) -> dict[str, int]:
        groups = {"batch": self.batch, "m": self.rows, "n": self.columns, "k": self.depth}
        return {name: self.size(labels) for name, labels in groups.items()}

    @property
    def typical_sizes(self) -> dict[str, int]:
        """The sizes of one product of the batch, if groups are even."""
        sizes = self.sizes
        if self.groups is None:
            return sizes
        name = "m" if self.groups.along == "rows" else "k"
        return sizes | {name: -(-sizes[name] // sizes["batch"])}

    @property
    def ragged(self) -> Labels:
        """The label along which a tile may start anywhere, since a group does."""
        return getattr(self, self.groups.along) if self.groups else ()

    @property
    def whole(self) -> list[Output]:
        return [each for each in self.outputs if not isinstance(each, ReducedOutput)]

    @property
    def reduced(self) -> list[ReducedOutput]:
        return [each for each in self.outputs if isinstance(each, ReducedOutput)]

    @property
    def d(self) -> Field:
        """The epilogue. It takes the sums first, and gives the values of the `whole` outputs and then of the others."""
        outputs = (*self.whole, *self.reduced)
        return Field(self.operands, lambda *values: tuple(each.value(*values) for each in outputs))

    @property
    def sinks(self) -> list[Tensor]:
        """Where the `whole` outputs go."""
        return [each.sinks[0] for each in self.whole]

    @property
    def lead(self) -> Tensor:
        """The tensor that the tiles follow. If nothing is stored whole, it is a row-major one that does not exist."""
        labels = tuple(label for label in reversed(self.out) if self.extents[label] != 1)
        return next(iter(self.sinks), None) or dense(Kind(self.operator.a.dtype), labels, (), self.extents)[0]

    @property
    def sources(self) -> list[Source]:
        """All that a main loop reads and writes."""
        fields = (self.a, self.b, *(self.scales or ()), *filter(None, [self.given_sums]))
        totals = [each.totals for each in self.reduced if each.totals]
        return [*(source for each in fields for source in each.sources), *self.operands, *self.sinks, *totals]

    @property
    def needs_main_loop(self) -> bool:
        """Whether only a main loop can apply the epilogue, so that K is never split."""
        return bool(self.groups or self.reduced or self.b.stack)

    @property
    def is_transposable(self) -> bool:
        return not (self.b.stack or (self.groups and self.groups.along == "rows"))

    @property
    def lies_along_rows(self) -> bool:
        """Whether the result does, and the operands may change places so that it does not."""
        within = [label for label in self.lead.fastest() if label not in self.batch]
        return self.is_transposable and bool(within) and within[0] in self.rows

    def transposed(self) -> Self:
        """The same sums, with the operands' places exchanged."""
        old, scales = self.operator, self.scales and Scales(self.scales.b, self.scales.a)
        swapped = replace(old, a=old.b, b=old.a, swapped=not old.swapped)
        turned = replace(self, rows=self.columns, columns=self.rows, a=self.b, b=self.a)
        return replace(turned, operator=swapped, scales=scales, weights=())

    def with_scales_applied(self) -> Self:
        """The same sums, of float32 elements that are scaled as they are loaded."""
        if self.scales is None:
            return self
        a, b = (_times(each.members, own.members) for each, own in zip((self.a, self.b), self.scales, strict=True))
        wide = replace(self.operator, a=Kind(F32), b=Kind(F32), scale_depth=0)
        return replace(self, a=a, b=b, operator=wide, scales=None)


def _times(values: Sequence[Field], scales: Sequence[Field]) -> Field:
    return stacked([combined(operator.mul, pair) for pair in zip(values, scales, strict=True)])
