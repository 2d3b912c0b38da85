"""Gives every axis of A, B and the result a label, by `matmul`'s rules or by einsum's."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from kernsmith.errors import ArgumentError, UsageError
from kernsmith.ops.generate.fields import Label, Labels

Shape: TypeAlias = tuple[int, ...]

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_MAX_CHARACTERS = 1000


class Indexing(NamedTuple):
    a: Labels
    b: Labels
    out: Labels
    extents: dict[Label, int]

    def shape(self, labels: Labels) -> Shape:
        return tuple(self.extents[label] for label in labels)


def index(subscripts: str | None, a: Shape, b: Shape) -> Indexing:
    return _of_matmul(a, b) if subscripts is None else _of_einsum(subscripts, a, b)


def _of_matmul(a: Shape, b: Shape) -> Indexing:
    if not (a and b):
        raise ArgumentError(f"matmul takes vectors, matrices or batches of them; a has shape {a}, and b {b}")
    rows, columns = ("m",) * (len(a) > 1), ("n",) * (len(b) > 1)
    if a[-1] != (inner := b[-1 - len(columns)]):
        raise ArgumentError(
            f"a of shape {a} and b of shape {b} cannot be multiplied: a has {a[-1]} columns, b {inner} rows"
        )
    of_a, of_b = (*_batch(len(a) - 2), *rows, "k"), (*_batch(len(b) - 2), "k", *columns)
    out = (*_batch(max(len(a), len(b)) - 2), *rows, *columns)
    return Indexing(of_a, of_b, out, _extents((of_a, of_b), (a, b)))


def _of_einsum(subscripts: str, a: Shape, b: Shape) -> Indexing:
    if len(subscripts) > _MAX_CHARACTERS:
        raise UsageError(f"subscripts may have {_MAX_CHARACTERS:,} characters")
    inputs, arrow, output = "".join(subscripts.split()).partition("->")
    terms = inputs.split(",")
    if len(terms) != 2:
        raise UsageError(f'"{subscripts}" names {len(terms)} operand{"s" * (len(terms) > 1)}, and contract takes two')
    of_a, of_b = (_labels(subscripts, *each) for each in zip(terms, "ab", (a, b), strict=True))
    batch = _batch(max(sum(not label.isalpha() for label in labels) for labels in (of_a, of_b)))
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1))
    before, dots, after = _parse(subscripts, output)
    if batch and not dots:
        raise UsageError(f'"{subscripts}": the operands\' "..." stands for {len(batch)} axes, and the result has none')
    for letter in before + after:
        if output.count(letter) > 1:
            raise UsageError(f'"{subscripts}": the result has the index {letter} twice')
        if letter not in inputs:
            raise UsageError(f'"{subscripts}": the result\'s index {letter} is in neither operand')
    return Indexing(of_a, of_b, (*before, *batch, *after), _extents((of_a, of_b), (a, b)))


def _parse(subscripts: str, term: str) -> tuple[str, ...]:
    if not (match := _TERM.fullmatch(term)):
        raise UsageError(f'"{subscripts}": "{term}" is not letters with at most one "...", as in "ik,kj->ij"')
    return match.groups("")


def _labels(subscripts: str, term: str, name: str, shape: Shape) -> Labels:
    before, dots, after = _parse(subscripts, term)
    spare = len(shape) - len(before + after)
    if spare < 0 or (spare and not dots):
        raise ArgumentError(f'"{subscripts}": "{term}" names {len(before + after)} axes, and {name} has shape {shape}')
    return (*before, *_batch(spare), *after)


def _batch(count: int) -> Labels:
    """Counted from the right, as broadcasting does."""
    return tuple(f"batch{axis}" for axis in reversed(range(count)))


def _extents(labels: Sequence[Labels], shapes: Sequence[Shape]) -> dict[Label, int]:
    """A length of 1 broadcasts from one operand to the other."""
    extents: dict[Label, int] = {}
    for own_labels, shape in zip(labels, shapes, strict=True):
        own: dict[Label, int] = {}
        for label, length in zip(own_labels, shape, strict=True):
            known = own.get(label, length if 1 in (length, extents.get(label, 1)) else extents.get(label))
            if known != length:
                what = f"the index {label}" if label.isalpha() else "a batch axis"
                raise ArgumentError(
                    f"{what} is both {known} and {length} long: a has shape {shapes[0]}, and b {shapes[1]}"
                )
            own[label] = length
        extents |= {label: length for label, length in own.items() if length != 1 or label not in extents}
    return extents
