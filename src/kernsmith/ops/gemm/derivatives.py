"""A product's cotangents, which are products too.

With S = f(A) ⊗ g(B) and D = finish(S, the rest), the pullback of `finish` is the epilogue of a product that gives dS.
Then dA = dS ⊗ g(B), with the pullback of f as its epilogue, and likewise dB. A stack has an S for each member.
Groups of rows make dB a product with groups along K, and the reverse.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernsmith.arrays import adapter_for
from kernsmith.core import dtypes
from kernsmith.core.dtypes import DType
from kernsmith.ops.calling.function import dtype_of, is_one, summed_to
from kernsmith.ops.gemm.descriptor import PLAIN, Float32Mode, GemmDescriptor
from kernsmith.ops.gemm.endings import Ending, Reduced, endings_of
from kernsmith.ops.gemm.indexing import GROUP, RAGGED
from kernsmith.ops.gemm.problem import Operator
from kernsmith.ops.gemm.terms import Factor, Term, Terms, by_index, lettered, plain, subscripts_of
from kernsmith.ops.generate.fields import Labels
from kernsmith.ops.trace import reductions
from kernsmith.ops.trace.c_code import BOOL, F32, I32, part_of
from kernsmith.ops.trace.derivatives import gives_complex, pruned, pullback, reads
from kernsmith.ops.trace.symbolic import clamp, exp, where
from kernsmith.ops.trace.tape import Tape, replay, trace

_MOST_REMEMBERED = 1024
_MOST_ROWS = 2**31 - 1
_width = operator.attrgetter("itemsize")
_FIRST: Tape = (("return", 0),)
_SECOND: Tape = (("return", 1),)
_TRUE: Tape = (("return", (bool, True)),)
_TIMES: Tape = (("multiply", 1, 2), ("return", 3))

cached_pullback = functools.lru_cache(maxsize=_MOST_REMEMBERED)(pullback)


class Products(NamedTuple):
    """Calls products with the same options."""

    run: Callable[[GemmDescriptor, Sequence[Any]], Any]
    float32: Float32Mode

    def contract(
        self,
        subscripts: str | None,
        a: Factor,
        b: Factor,
        epilogue: Tape | None,
        terms: Sequence[Term],
        dtype: DType,
        groups: Term | None = None,
    ) -> Any:
        forms, ends = tuple([term.form for term in terms]), groups and groups.form
        descriptor = GemmDescriptor(
            subscripts, "plus_times", a.side, b.side, None, None, None, forms, epilogue, ends, (), dtype, self.float32
        )
        return self.run(descriptor, [arg for term in (*a.terms, *b.terms, *terms, groups) if term for arg in term.args])

    def map(self, tape: Tape, like: Any, terms: Sequence[Term], dtype: DType) -> Any:
        """An elementwise function of `terms`, in the shape of `like`. The tape has one more input first, unread."""
        factor = Factor([plain(like)])
        return self.contract("...,...->...", factor, factor, tape, terms, dtype)

    def fitted(self, cotangent: Any, array: Any) -> Any:
        """A cotangent in the shape and dtype of an array that was broadcast and promoted."""
        total, dtype = summed_to(cotangent, array.shape), dtype_of(array)
        if dtype_of(total) == dtype:
            return total
        return self.map(_SECOND if dtype.kind == "c" else (("real", 1), ("return", 2)), total, [plain(total)], dtype)


class _Weight(NamedTuple):
    """The cotangent of one output's values, before any reduction."""

    value: Tape  # the output's
    arrays: list[Any]  # a factor; and for `logsumexp`, its result


class Pullback:
    """The cotangents of one call, from those of its outputs. `slope` is dD/dS, if the forward product stored it."""

    def __init__(
        self,
        products: Products,
        descriptor: GemmDescriptor,
        args: Sequence[Any],
        types: Operator,
        given: Sequence[Any],
        slope: Any = None,
    ) -> None:
        self._products, self._descriptor, self._args = products, descriptor, args
        self._terms = terms = Terms.of(descriptor, args)
        self._members, self._sum_dtype = terms.b.members, types.sum.dtype if types.sum.dtype.kind == "f" else F32
        self._kinds = (*[bool(types.sum.pair)] * self._members, *[term.is_complex for term in terms.rest])
        ranks = len(terms.a.terms[0].shape), len(terms.b.terms[0].shape)
        self._indexing = lettered(descriptor.subscripts, *ranks, bool(terms.groups))

        outputs = zip(endings_of(descriptor), finish_tapes(descriptor), given, strict=True)
        inexact = [
            (ending, tape, self._as_computed(ending, tape, array))
            for ending, tape, array in outputs
            if dtypes.is_inexact(dtype_of(array))
        ]
        whole = [array for ending, _, array in inexact if not isinstance(ending, Reduced)]
        own = types.a.dtype if types.sum.dtype.kind == "f" else F32
        real = max([*[part_of(dtype_of(array)) for array in whole], own], key=_width)
        self._real, self._like = real if real.itemsize > 1 else F32, whole[0] if whole else None
        self._weights = [
            self._through_reduction(ending, tape, array) if isinstance(ending, Reduced) else _Weight(tape, [array])
            for ending, tape, array in inexact
        ]
        arrays = [array for weight in self._weights for array in weight.arrays]
        self._operands = [*terms.rest, *map(plain, arrays)]
        #: The arrays that some tapes give, in the shape of the whole result.
        self._made: dict[Tape, Any] = (
            {(("return", len(self._kinds)),): whole[0]} if len(given) == len(whole) == 1 else {}
        )
        if slope is not None:
            self._made[self._tape(0)] = products.map(_TIMES, given[0], [plain(given[0]), plain(slope)], self._real)

    def cotangents(self, wanted: Sequence[bool]) -> list[Any]:
        (a, b, rest, _), indexing, found = self._terms, self._indexing, [None] * len(self._args)

        def add(term: Term, whole: Any) -> None:
            own = self._products.fitted(whole, self._args[term.first])
            found[term.first] = own if found[term.first] is None else found[term.first] + own

        def is_wanted(term: Term) -> bool:
            return term.form == PLAIN and wanted[term.first]

        if self._members > 1 and any(map(is_wanted, (*a.terms, *b.terms))):
            self._make_together([self._tape(member) for member in range(self._members)])
        for member, one in enumerate(map(b.member, range(self._members))):
            for own, labels, other, others in ((a, indexing.a, one, indexing.b), (one, indexing.b, a, indexing.a)):
                for position, term in ((n, term) for n, term in enumerate(own.terms) if is_wanted(term)):
                    factors = [(Factor([plain(self._of_input(member))]), indexing.out), (other, others)]
                    add(term, self._of_factor(factors if own is a else factors[::-1], own, labels, position))
        for position, term in enumerate(rest, self._members):
            if is_wanted(term):
                whole = self._of_input(position)
                add(term, self._by_group(whole) if self._has_group_axis(term) else whole)
        return found

    def _as_computed(self, ending: Ending, tape: Tape, cotangent: Any) -> Any:
        """The cotangent of an output that is real, though perhaps stored in a complex array, is real."""
        is_complex = gives_complex(tape, self._kinds)
        is_complex = gives_complex(ending.after, [is_complex]) if isinstance(ending, Reduced) else is_complex
        return cotangent.real if dtype_of(cotangent).kind == "c" and not is_complex else cotangent

    def _again(self, epilogue: Tape, operands: Sequence[Term], dtype: DType) -> Any:
        """Computes the sums again, with another epilogue."""
        a, b, _, groups = self._terms
        return self._products.contract(self._descriptor.subscripts, a, b, epilogue, operands, dtype, groups)

    def _through_reduction(self, ending: Reduced, tape: Tape, cotangent: Any) -> _Weight:
        products, rest, count = self._products, self._terms.rest, len(self._kinds)
        whole = self._terms.indexing(self._descriptor.subscripts)
        (shape,) = ending._replace(keepdims=True).shapes(whole.shape(whole.out))
        cotangent, dtype = cotangent.reshape(shape), self._sum_dtype
        is_complex = gives_complex(tape, self._kinds)
        reduce = functools.partial(getattr(reductions, ending.name), axis=ending.axis, keepdims=True)
        if ending.name == "max":  # equal values must be found among the very bits that were compared
            values = self._again(tape, rest, dtype)
            result = products.map(trace("a derivative", lambda _, x: reduce(x), 2), values, [plain(values)], dtype)
        elif ending.name != "sum" or ending.after != _FIRST:
            reducing = trace("a derivative", lambda *inputs: reduce(replay(tape, inputs)), count)
            result = self._again(reducing, rest, np.result_type(dtype, 1j) if is_complex else dtype)
        if ending.after != _FIRST:
            after = pullback(ending.after, (is_complex,), 0)
            after = trace("a derivative", lambda _, *pair: replay(after, pair), 3)
            cotangent = products.map(after, result, [plain(result), plain(cotangent)], dtype_of(result))
        if ending.name != "max":
            return _Weight(tape, [cotangent] if ending.name == "sum" else [cotangent, result])
        is_greatest = products.map(
            trace("a derivative", lambda _, x, y: x == y, 3), values, [plain(values), plain(result)], dtype
        )
        return _Weight(tape, [is_greatest * (cotangent / summed_to(is_greatest, shape))])

    def _tape(self, position: int) -> Tape:
        """The tape that gives the cotangent of a sum or of one of the rest, from those and the weights' arrays."""
        weights = tuple([(weight.value, len(weight.arrays)) for weight in self._weights])
        return _weighed_pullback(weights, self._kinds, position)

    def _dtype(self, position: int) -> DType:
        return np.result_type(max(self._real, F32, key=_width), np.complex64) if self._kinds[position] else self._real

    def _reads_sums(self, tape: Tape) -> bool:
        return any(reads(tape, member) for member in range(self._members))

    def _make_together(self, tapes: Sequence[Tape]) -> None:
        """Makes the cotangents of all the sums in one product."""
        if any(map(self._reads_sums, tapes)):
            count = self._members + len(self._operands)
            together = trace("a derivative", lambda *inputs: [replay(each, inputs) for each in tapes], count, 0, None)
            self._made |= dict(zip(tapes, self._again(together, self._operands, self._dtype(0)), strict=True))

    def _of_input(self, position: int) -> Any:
        """The cotangent of a sum or of one of the rest, in the result's shape. A bias shares the sum's."""
        if (tape := self._tape(position)) not in self._made:
            is_map = self._members == 1 and self._like is not None and not self._reads_sums(tape)
            if is_map and not any(map(self._has_group_axis, self._terms.rest)):
                self._made[tape] = self._products.map(tape, self._like, self._operands, self._dtype(position))
            else:
                self._made[tape] = self._again(tape, self._operands, self._dtype(position))
        return self._made[tape]

    def _has_group_axis(self, term: Term) -> bool:
        return self._indexing.has_grouped_rows and len(term.shape) > len(self._indexing.out)

    def _by_group(self, whole: Any) -> Any:
        """Sums over each group's rows. The rows past the last group have used its operands."""
        groups, out = self._terms.groups, self._indexing.out
        assert groups
        (count,), ends = groups.shape, groups.args[0]
        is_last = by_index((count,), lambda group: group == int(count) - 1)
        widen = trace("a derivative", lambda _, last, end: where(last, _MOST_ROWS, clamp(end, 0, _MOST_ROWS)), 3)
        ends = self._products.map(widen, ends, [is_last, groups], I32)
        # The other factor has the rows too, since the derivative of this product takes their number from it.
        column = Factor([plain(whole[tuple(slice(None if x == RAGGED else 1) for x in out)])])
        ones = self._products.contract(subscripts_of(out, out, RAGGED), column, column, _TRUE, [], BOOL)
        subscripts = subscripts_of(out, RAGGED, [GROUP, *(label for label in out if label != RAGGED)])
        factors, dtype = (Factor([plain(whole)]), Factor([plain(ones)])), max(dtype_of(whole), F32, key=_width)
        sums = self._products.contract(subscripts, *factors, None, [], dtype, plain(ends))
        return sums.reshape(
            (count, *[1 if x == RAGGED else length for x, length in zip(out, whole.shape, strict=True)])
        )

    def _of_factor(self, factors: Sequence[tuple[Factor, Labels]], own: Factor, labels: Labels, position: int) -> Any:
        """The cotangent of one term of A or B, in that matrix's shape. `factors` are dS and the other matrix."""
        products, groups = self._products, self._terms.groups
        (first, of_first), (second, of_second) = factors if not groups or RAGGED in factors[0][1] else factors[::-1]
        shape, array = own.terms[0].shape, own.terms[position].args[0]
        lengths = [*zip(of_first + of_second, first.terms[0].shape + second.terms[0].shape, strict=True)]
        lengths += [(GROUP, groups.shape[0])] if groups else []
        known, long = {label for label, _ in lengths}, {label for label, length in lengths if not is_one(length)}
        is_kept = [
            label in known and (label in long) != is_one(length) and label not in labels[:axis]
            for axis, (label, length) in enumerate(zip(labels, shape, strict=True))
        ]
        subscripts = subscripts_of(of_first, of_second, [x for x, kept in zip(labels, is_kept, strict=True) if kept])
        is_complex = any(term.is_complex for factor in (first, second) for term in factor.terms)
        tape = _through_transform(own.transform, tuple([term.is_complex for term in own.terms]), position, is_complex)
        dtype = dtype_of(array)
        if all(is_kept) and tape == _FIRST and adapter_for(type(array)).is_by_columns(array):
            # Autograd would copy a weight's gradient into the weight's own layout.
            swapped = subscripts_of(of_first, of_second, [*labels[:-2], labels[-1], labels[-2]])
            return products.contract(swapped, first, second, None, [], dtype, groups).mT
        if all(is_kept):
            epilogue, terms = (None, []) if tape == _FIRST else (tape, list(own.terms))
            return products.contract(subscripts, first, second, epilogue, terms, dtype, groups)

        # The matrix was broadcast, summed over by itself, or read along a diagonal.
        wide = max(part_of(dtype), F32, key=_width)
        total = products.contract(subscripts, first, second, None, [], np.result_type(wide, 1j) if is_complex else wide)
        total = total.reshape(tuple(length if kept else 1 for length, kept in zip(shape, is_kept, strict=True)))
        pairs = [(labels.index(label), axis) for axis, label in enumerate(labels) if label in labels[:axis]]

        def on_diagonals(*indices: Any) -> Any:
            return functools.reduce(operator.and_, [indices[i] == indices[j] for i, j in pairs])

        mask = by_index(shape, on_diagonals) if pairs else plain(True)
        masked = trace("a derivative", lambda _, on, *values: where(on, replay(tape, values), 0), len(own.terms) + 3)
        return products.map(masked, own.terms[0].args[0], [mask, plain(total), *own.terms], dtype)


@functools.lru_cache(maxsize=_MOST_REMEMBERED)
def _weighed_pullback(weights: tuple[tuple[Tape, int], ...], kinds: tuple[bool, ...], position: int) -> Tape:
    """Adds up the outputs' pullbacks. Each weight is an output's tape, and how many arrays its cotangent is made of."""

    def total(*symbols: Any) -> Any:
        inputs, arrays, parts = symbols[: len(kinds)], list(symbols[len(kinds) :]), []
        for value, count in weights:
            weight = arrays.pop(0)
            if count == 2:
                weight = weight * exp(replay(value, inputs) - arrays.pop(0))
            if reads(value, position):
                parts.append(replay(cached_pullback(value, kinds, position), (*inputs, weight)))
        return functools.reduce(operator.add, parts) if parts else 0.0

    count = len(kinds) + sum(count for _, count in weights)
    return pruned(trace("a derivative", total, count), count)


@functools.lru_cache(maxsize=_MOST_REMEMBERED)
def _through_transform(transform: Tape | None, kinds: tuple[bool, ...], position: int, is_complex: bool) -> Tape:
    """An epilogue that takes the cotangent of a transform's value and then its operands, and gives one of theirs."""
    tape = pullback(transform or _FIRST, kinds, position)

    def epilogue(total: Any, *values: Any) -> Any:
        cotangent = replay(tape, (*values, total))
        return cotangent.real if is_complex and not kinds[position] else cotangent

    return trace("a derivative", epilogue, len(kinds) + 1)


@functools.lru_cache(maxsize=_MOST_REMEMBERED)
def finish_tapes(descriptor: GemmDescriptor) -> list[Tape]:
    """For each output, all that is done to the sums before any reduction, as one function of them and the rest."""
    members, of_c = descriptor.b.members, len(descriptor.c.forms) if descriptor.c else 0

    def finish(tape: Tape, *values: Any) -> Any:
        sums, rest = values[:members], list(values[members:])
        if descriptor.alpha:
            alpha = rest.pop(0)
            sums = tuple(alpha * total for total in sums)
        if descriptor.c:
            addend = rest.pop(0) * replay(descriptor.c.transform or _FIRST, [rest.pop(0) for _ in range(of_c)])
            sums = tuple(total + addend for total in sums)
        return replay(tape, (*sums, *rest))

    count = members + bool(descriptor.alpha) + bool(descriptor.beta) + of_c + len(descriptor.operands)
    return [
        pruned(trace("the epilogue", functools.partial(finish, each.value), count), count)
        for each in endings_of(descriptor)
    ]
