"""`bind`: the problem that a descriptor poses on given arguments.

`docs/gemm.md` states the rules by which the type of the elements is chosen.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kernsmith.core import dtypes
from kernsmith.core.dtypes import DType
from kernsmith.errors import ArgumentError, UsageError
from kernsmith.kernel.arguments import Arguments
from kernsmith.ops.gemm.binding import Operand, OperandBinder, on_diagonal
from kernsmith.ops.gemm.descriptor import GemmDescriptor, Side
from kernsmith.ops.gemm.endings import Reduced, Whole, endings_of
from kernsmith.ops.gemm.indexing import GROUP, Indexing, index
from kernsmith.ops.gemm.outputs import Output, OutputBinder, ReducedOutput, simplified
from kernsmith.ops.gemm.problem import Groups, Operator, Problem, Scales, Weights
from kernsmith.ops.gemm.semirings import PLUS_TIMES, semiring_named, semiring_over
from kernsmith.ops.generate.fields import Coordinate, Field, Labels, Tensor, combined, constant, stacked
from kernsmith.ops.trace.c_code import BOOL, F32, F64, CodeBuilder, CValue, Kind, widest, working
from kernsmith.ops.trace.integers import Arithmetic
from kernsmith.ops.trace.pairs import Pair
from kernsmith.ops.trace.symbolic import cast, where
from kernsmith.ops.trace.tape import Tape, replay

_TENSOR_CORE_BYTES = ("float8_e4m3fn", "float8_e5m2", "int8")
_WEIGHT_BYTES = ("float8_e4m3fn", "int8", "uint8")


@dataclass(frozen=True)
class _Fields:
    """Makes fields of operands, over a product's labels."""

    binder: OperandBinder
    indexing: Indexing
    arithmetic: Arithmetic  # in transforms

    def broadcast(self, operand: Operand, labels: Labels | None = None, role: str = "the result") -> Field:
        labels = self.indexing.of_operand(operand.name, operand.shape) if labels is None else labels
        field = self.binder.field(operand, labels, self.indexing.extents, role)
        return on_diagonal(field, labels, 0) if operand.is_diagonal else field

    def transformed(self, side: Side, parts: Sequence[Operand], labels: Labels, role: str) -> list[Field]:
        """A field for each member. Of a diagonal, it has the values throughout each row."""
        count, tape = side.members, side.transform
        members = [self.binder.field(part, labels, self.indexing.extents, role) for part in parts[:count]]
        if tape is None:
            return members
        more = [self.broadcast(part, labels, role) for part in parts[count:]]
        return [combined(lambda *values: replay(tape, values, self.arithmetic), [each, *more]) for each in members]


class _Factors(NamedTuple):
    """What is multiplied, and how."""

    a: Field
    b: list[Field]  # each member
    scales: list[Field]  # of A and then of each B, if `a` and `b` are the stored values of operands with scales
    operator: Operator
    weights: tuple[Weights, ...]


def bind(descriptor: GemmDescriptor, arguments: Arguments) -> Problem:
    """If the descriptor has no `out`, the arguments end before the result's."""
    binder, endings = OperandBinder(descriptor, arguments), endings_of(descriptor)
    of_a, of_b = ([binder.take(form) for form in side.forms] for side in (descriptor.a, descriptor.b))
    scalars = [binder.take(form) for form in (descriptor.alpha, descriptor.beta) if form]
    of_c = [binder.take(form) for form in descriptor.c.forms] if descriptor.c else []
    operands = [binder.take(form) for form in descriptor.operands]
    ends = binder.take(descriptor.groups) if descriptor.groups else None
    outs = [binder.take(form) for form in descriptor.out]
    if outs and len(outs) != len(endings):
        raise ArgumentError(f"out is for {len(outs)} of the results, and there are {len(endings)}")
    if descriptor.c and not of_c and (endings[1:] or not isinstance(endings[0], Whole)):
        raise UsageError("beta can scale out only if that is the one result, and is stored whole: pass c")

    indexing = _indexing(descriptor, of_a[0], of_b[: descriptor.b.members], ends)
    out_view, code = arguments.views.get(outs[0].first) if outs else None, CodeBuilder(binder.real)
    asked, stored = (
        out_view.spec.dtype if out_view else descriptor.out_dtype,
        [x for x in binder.stored if x is not None],
    )
    fields = _Fields(binder, indexing, semiring_named(descriptor.semiring).arithmetic(stored, asked))
    a, b, scales, operator, weights = _factors(descriptor, fields, of_a, of_b, code, asked)

    c = [_c(descriptor.c, fields, of_c or outs)] if descriptor.c else []
    terms = [*map(fields.broadcast, scalars), *c, *map(fields.broadcast, operands)]
    finish = combined(_finishing(descriptor, operator.arithmetic), terms, len(b))
    if scales and not operator.scale_depth:
        finish, scales = _after_scales(finish, scales), []
    for operand, labels in ((of_a[0], indexing.a), (of_b[0], indexing.b)):
        if operand.is_diagonal and labels[-1] != labels[-2]:
            finish = _only_on_diagonal(finish, labels, operator)
    if not (_summed(indexing) or ends) and any(isinstance(ending, Reduced) for ending in endings):
        finish, a, b = _after_products(finish, a, b, operator), constant(0), [constant(0)] * len(b)

    output_binder = OutputBinder(descriptor, indexing, binder, code, operator.a.dtype, operator.arithmetic)
    results, outputs = [], []
    for ending, out in itertools.zip_longest(endings, outs):
        value = functools.partial(_value, finish, ending.value, operator.arithmetic)
        sample = Field(finish.sources, value).sample(code, *[code.load("x", operator.sum)] * len(b))
        bound = output_binder.bind(ending, value, sample, out)
        results.append(bound.type)
        outputs += simplified(bound.outputs, indexing)

    return Problem(
        indexing.extents,
        *_kept(indexing, [a, *scales[:1]], [*b, *scales[1:]], outputs),
        depth=_summed(indexing),
        a=a,
        b=stacked(b),
        operands=finish.sources,
        outputs=tuple(outputs),
        operator=operator,
        results=tuple(results),
        out=indexing.out,
        scales=Scales(scales[0], stacked(scales[1:])) if scales else None,
        groups=Groups(binder.ends(ends), "rows" if indexing.has_grouped_rows else "depth") if ends else None,
        weights=weights,
    )


def _factors(
    descriptor: GemmDescriptor,
    fields: _Fields,
    of_a: list[Operand],
    of_b: list[Operand],
    code: CodeBuilder,
    asked: DType | None,
) -> _Factors:
    """`asked` is the result's type, if the caller has set it."""
    binder, indexing = fields.binder, fields.indexing
    loaded = fields.transformed(descriptor.a, of_a, indexing.a, "a") + fields.transformed(
        descriptor.b, of_b, indexing.b, "b"
    )
    loaded, scales = _bytes_and_scales(descriptor, binder, indexing, of_a, of_b) or (loaded, [])
    if 0 in indexing.shape(_summed(indexing)):  # there may be no scale to read, and the sum needs none
        scales = [constant(1.0)] * len(scales)
    samples = [each.sample(code) for each in loaded]
    element = element_type(code, samples, binder.stored)
    kinds = [Kind(element, code.kind_of(each).pair) for each in samples]
    if len({*kinds[1:]}) > 1:
        raise ArgumentError("the members of a Stack must be all real, all complex or all dual")
    operator = _operator(descriptor, code, semiring_named(descriptor.semiring).arithmetic([element], asked), *kinds[:2])
    if depth := _scale_depth(scales, _summed(indexing)):
        operator = replace(operator, sum=Kind(F32), scale_depth=depth)
    a, *b = map(_as_elements, loaded, kinds)
    is_narrow = operator.is_real_product and element.itemsize == 2 and operator.real == F32
    if weights := _weights(descriptor, binder, indexing, of_b) if is_narrow else ():
        operator = replace(operator, weight_bits=4 if of_b[0].form.layout == "int4" else 8)
    return _Factors(a, b, scales, operator, weights)


def _weights(
    descriptor: GemmDescriptor, binder: OperandBinder, indexing: Indexing, of_b: list[Operand]
) -> tuple[Weights, ...]:
    """The parts of each B, if all are quantised to one type and have no transform."""
    if descriptor.b.transform or not all(each.form.has_scales for each in of_b):
        return ()
    found, types = [], set()
    for member in of_b:
        values, *factors = binder.scaled_parts(member, indexing.b)
        stored, is_int4 = values.sources[0], member.form.layout == "int4"
        if not isinstance(stored, Tensor) or stored.kind.dtype.name not in _WEIGHT_BYTES:
            return ()
        if is_int4 and indexing.b[-2:-1] != _summed(indexing):  # a byte's two halves must be terms of one sum
            return ()
        found.append(Weights(stored, *factors))
        types.add((stored.kind, is_int4))
    return tuple(found) if len(types) == 1 else ()


def _c(side: Side, fields: _Fields, parts: list[Operand]) -> Field:
    labels = fields.indexing.out
    if not parts:
        raise UsageError("beta is not 0, so there must be something to scale: pass c, or out")
    (c,) = fields.transformed(side, parts, labels, "the result")
    return on_diagonal(c, labels, 0) if parts[0].is_diagonal else c


def _value(finish: Field, tape: Tape, arithmetic: Arithmetic, *values: Any) -> Any:
    return replay(tape, finish.compute(*values), arithmetic)


def _indexing(descriptor: GemmDescriptor, a: Operand, members: Sequence[Operand], ends: Operand | None) -> Indexing:
    b = members[0]
    for other in members:
        if other.shape != b.shape or other.is_diagonal != b.is_diagonal:
            raise ArgumentError(
                f"the members of a Stack have one shape, and all or none are diagonal: {b.name} is {b.shape}, "
                f"and {other.name} is {other.shape}"
            )
    if ends and "diagonal" in (a.form.layout, b.form.layout):
        raise ArgumentError("a product with groups takes no Diagonal")
    return _without_diagonals(index(descriptor.subscripts, a.shape, b.shape, ends.shape if ends else None), a, b)


def _without_diagonals(indexing: Indexing, a: Operand, b: Operand) -> Indexing:
    """Merges the two indices of a diagonal operand, which removes the sum over one of them."""
    for side, operand in enumerate((a, b)):
        pair = (indexing.a, indexing.b)[side][-2:]
        if operand.is_diagonal and not {*pair} <= {*indexing.out}:
            gone, kept = sorted(pair, key=indexing.out.__contains__)
            of_a, of_b = (
                tuple(kept if label == gone else label for label in each) for each in (indexing.a, indexing.b)
            )
            indexing = indexing._replace(a=of_a, b=of_b)
    return indexing


def _bytes_and_scales(
    descriptor: GemmDescriptor, binder: OperandBinder, indexing: Indexing, of_a: list[Operand], of_b: list[Operand]
) -> tuple[list[Field], list[Field]] | None:
    """The stored values of A and of each B, and their scales, if tensor cores could multiply those values as they are.

    Any other operand with scales is scaled as it is loaded.
    """
    is_scaled = all(each.form.layout in ("scaled", "quantized") and each.form.arity == 2 for each in (*of_a, *of_b))
    if not is_scaled or descriptor.a.transform or descriptor.b.transform or len({*indexing.a} - {*indexing.out}) != 1:
        return None
    parts = [binder.scaled_parts(of_a[0], indexing.a), *(binder.scaled_parts(each, indexing.b) for each in of_b)]
    first, *others = {values.plain.kind.dtype.name if values.plain else "" for values, _ in parts}
    if others or first not in _TENSOR_CORE_BYTES or semiring_named(descriptor.semiring) != PLUS_TIMES:
        return None
    if {*indexing.b} - {*indexing.out, *indexing.a, *[GROUP] * indexing.is_grouped}:
        return None
    return [values for values, _ in parts], [combined(lambda x: _rounded(x, F32), [scales]) for _, scales in parts]


def _scale_depth(scales: Sequence[Field], summed: Labels) -> int:
    """How many neighbours along K share all their scales; 0 if no scale varies there."""
    sources = [source for each in scales for source in each.sources if isinstance(source, Tensor)]
    return math.gcd(*(each.blocks.get(label, 1) for each in sources for label in summed if label in each.strides))


def _after_scales(finish: Field, scales: Sequence[Field]) -> Field:
    """Multiplies each sum by the scales of A and of its own B first."""
    members = len(scales) - 1

    def compute(*values: Any) -> Any:
        sums, (of_a, *of_b), inputs = values[:members], values[members : 2 * members + 1], values[2 * members + 1 :]
        return finish.compute(*(total * (of_a * own) for total, own in zip(sums, of_b, strict=True)), *inputs)

    return combined(compute, [*scales, *(Field((source,)) for source in finish.sources)], members)


def _after_products(finish: Field, a: Field, b: Sequence[Field], operator: Operator) -> Field:
    """With one term in each sum, the epilogue can multiply. An axis that A and B share can then be reduced too."""

    def compute(*values: Any) -> Any:
        of_a, *rest = values[len(b) :]
        return finish.compute(*(operator.accumulate(operator.zero, of_a, x) for x in rest[: len(b)]), *rest[len(b) :])

    return combined(compute, [a, *b, *(Field((source,)) for source in finish.sources)], len(b))


def _operator(descriptor: GemmDescriptor, code: CodeBuilder, arithmetic: Arithmetic, a: Kind, b: Kind) -> Operator:
    semiring = semiring_over(descriptor.semiring, working(a.dtype))
    product = semiring.multiply(code.load("x", a), code.load("x", b), arithmetic)
    kind = code.kind_of(semiring.add(product, product, arithmetic))
    if not dtypes.is_float(kind.dtype) and isinstance(zero := semiring.zero, float) and zero % 1 > 0:
        kind = replace(kind, dtype=code.real)
    total = replace(kind, dtype=working(kind.dtype))
    float32 = descriptor.float32 if a.dtype == F32 else "never"
    return Operator(semiring, a, b, total, code.real, arithmetic, float32, members=descriptor.b.members)


def _as_elements(field: Field, kind: Kind) -> Field:
    return field if field.plain and field.plain.kind == kind else combined(lambda x: _rounded(x, kind.dtype), [field])


def _only_on_diagonal(finish: Field, labels: Labels, operator: Operator) -> Field:
    """Makes sums off the diagonal empty, for a diagonal operand whose two indices both reach the result."""
    gap, count = Coordinate({labels[-2]: 1, labels[-1]: -1}), operator.members

    def compute(*values: Any) -> Any:
        sums = (where(values[count] == 0, total, operator.zero) for total in values[:count])
        return finish.compute(*sums, *values[count + 1 :])

    return Field((gap, *finish.sources), compute)


def _rounded(value: Any, dtype: DType) -> Any:
    """Rounds a value in a kernel, and leaves it exact in the NumPy reference, where integers get the kernel's type."""
    if isinstance(value, np.ndarray) and dtype.kind in "iu":
        return value.astype(working(dtype))
    return cast(value, dtype) if isinstance(value.first if isinstance(value, Pair) else value, CValue) else value


def _finishing(descriptor: GemmDescriptor, arithmetic: Arithmetic) -> Callable[..., tuple[Any, ...]]:
    """The function from the sums, alpha, beta, C and the operands to the epilogue's arguments."""

    def finish(*values: Any) -> tuple[Any, ...]:
        sums, rest = values[: descriptor.b.members], list(values[descriptor.b.members :])
        if descriptor.alpha:
            alpha = rest.pop(0)
            sums = tuple(arithmetic("multiply", alpha, total) for total in sums)
        if descriptor.beta:
            addend = arithmetic("multiply", rest.pop(0), rest.pop(0))
            sums = tuple(arithmetic("add", total, addend) for total in sums)
        return *sums, *rest

    return finish


def _summed(indexing: Indexing) -> Labels:
    labels = dict.fromkeys(reversed((*indexing.b, *indexing.a)))
    unsummed = (*indexing.out, *[GROUP] * indexing.is_grouped)
    return tuple(x for x in labels if x not in unsummed and indexing.extents[x] != 1)


def _kept(
    indexing: Indexing, a: Sequence[Field], b: Sequence[Field], outputs: Sequence[Output]
) -> tuple[Labels, Labels, Labels]:
    """Sorts the result's labels into batch, rows and columns. A batch axis of one operand only is more rows or columns.

    A label that is reduced is alone in the rows or the columns.
    """
    group = (GROUP,) if indexing.is_grouped else ()
    kept = [label for label in reversed(indexing.out) if indexing.extents[label] != 1 and label not in group]
    rows = tuple(x for x in kept if x in indexing.a and not any(each.varies(x) for each in b))
    columns = tuple(x for x in kept if x not in rows and not any(each.varies(x) for each in a))
    reduced = {each.label for each in outputs if isinstance(each, ReducedOutput)}
    rows, columns = (tuple(x for x in labels if x in reduced)[:1] or labels for labels in (rows, columns))
    for label in reduced.difference(rows, columns):
        raise ArgumentError(
            f"axis {indexing.out.index(label)} of the result cannot be reduced: an epilogue reduces along at most "
            "one axis that only A has, and one that only B has"
        )
    batch = tuple(x for x in kept if x not in rows + columns)
    return batch + tuple(x for x in group if indexing.extents[x] != 1), rows, columns


def element_type(code: CodeBuilder, values: Sequence[Any], stored: Sequence[DType | None]) -> DType:
    """The type that is multiplied, from the transformed `values` of A and each B, and their `stored` types."""
    firm = [dtype for value, own in zip(values, stored, strict=True) if (dtype := _firm_type(code, value, own))]
    computed = widest(*(code.kind_of(value).dtype for value in values))
    if len(firm) == len(values):
        return functools.reduce(_promoted, firm)
    floats = [dtype for dtype in firm if dtypes.is_float(dtype) and dtype.itemsize > 1]
    return functools.reduce(_promoted, floats) if floats else computed


def _firm_type(code: CodeBuilder, value: Any, stored: DType | None) -> DType | None:
    """The type that a value insists on. None if it was computed from bytes or integers, and takes the other's."""
    dtype, first = code.kind_of(value).dtype, value.first if isinstance(value, Pair) else value
    if isinstance(first, CValue) and first.bits:  # as it was loaded, or cast
        return dtype
    if stored is not None and dtypes.is_float(stored) and stored.itemsize > 1 and dtypes.is_float(dtype):
        return F64 if dtype == F64 else stored
    return None


def _promoted(x: DType, y: DType) -> DType:
    """Promotes as NumPy does, but a byte joins any wider float, and floats that NumPy cannot order give float32."""
    if x == y:
        return x
    narrow, wide = sorted((x, y), key=lambda dtype: (dtype.itemsize, dtypes.is_float(dtype)))
    if narrow == BOOL or (narrow.itemsize == 1 and wide.itemsize > 1 and dtypes.is_float(wide)):
        return wide
    if dtypes.is_float(x) or dtypes.is_float(y):
        return np.result_type(*(widest(each) if dtypes.is_float(each) else each for each in (x, y)), F32)
    return widest(x, y)
