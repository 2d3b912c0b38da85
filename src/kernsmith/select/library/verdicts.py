"""What the stored checks allow a library, which cannot check anything for itself.

A configuration that has never failed may run on any shape. One that has failed on some kind of shape may run only on
the kinds on which it has passed. A kind is told by what C can see of a call: integers, alignments and the sizes that it
is given. Where that makes a failed kind look like one that passed, the failure counts.
"""

import re
from collections.abc import Iterator, Sequence

from kernsmith.export.library.description import Argument, Condition
from kernsmith.kernel.shape_kinds import SizeClasses
from kernsmith.select.choice import ShapeCheck
from kernsmith.select.library.lowering import SymbolicArray, Symbols
from kernsmith.select.library.tracing import formula_of

#: One argument in the name of a `ShapeKind`: a scalar's classes; or an array's dtype, classes and alignment.
_PART = re.compile(r"(?:([-\d:,]+)|(\S.*?)\[([\d:,]*)\]@(\d+))(?: |$)")


def conditions_from(
    checks: Sequence[ShapeCheck], classes: SizeClasses, symbols: Symbols, dtypes: Sequence[str | None] | None
) -> Iterator[Condition]:
    """Yields the conditions that hold on the kinds of shape where one configuration is known to be right."""
    alike = [(check, parts) for check in checks if _has_dtypes(parts := _parts(check), dtypes, bool(check.failure))]
    passed: dict[str, None] = {}
    for check, parts in alike:
        formula = " and ".join(["1", *_tests(parts, classes, symbols, is_exact=bool(check.failure))])
        if check.failure:
            yield Condition((f"not ({formula})",), f"it is wrong on such a shape: {check.failure}")
        else:
            passed[formula] = None
    elsewhere = ", and it is wrong on another" * any(check.failure for check in checks)
    yield Condition((*passed,), f"it has not been checked on such a shape{elsewhere}")


def _parts(check: ShapeCheck) -> list[tuple[str, ...]]:
    return _PART.findall(check.kind)


def _has_dtypes(parts: Sequence[tuple[str, ...]], dtypes: Sequence[str | None] | None, has_failed: bool) -> bool:
    """Tells whether a check was on these dtypes. A failure with a null pointer counts for any array in its place."""
    pairs = zip(parts, dtypes or (), strict=False)
    return all((part[1] or None) == dtype or (has_failed and not part[1]) for part, dtype in pairs)


def _tests(parts: Sequence[tuple[str, ...]], classes: SizeClasses, symbols: Symbols, is_exact: bool) -> Iterator[str]:
    """Yields the formulas that hold on a kind of shape. Unless `is_exact`, better aligned arrays pass them too."""
    own = [each for each in symbols.arguments if each.kind != "size"]
    for position, (argument, (scalar, _, sizes, alignment)) in enumerate(zip(own, parts, strict=False)):
        if alignment and (array := symbols.arrays.get(position)):
            yield from _aligned(argument, int(alignment), is_exact and int(alignment) < classes.alignment)
            for formula, size in _known_sizes(array, sizes.split(",") if sizes else []):
                yield from _in_class(formula, size, classes)
        elif argument.kind == "number" and scalar.count(":") == 1 and argument.dtype and argument.dtype.kind != "f":
            yield from _in_class(argument.variable, scalar, classes)


def _aligned(argument: Argument, alignment: int, is_no_better: bool) -> Iterator[str]:
    yield f"{argument.low_bits} % {alignment} == 0"
    if is_no_better:
        yield f"{argument.low_bits} % {2 * alignment} != 0"


def _known_sizes(array: SymbolicArray, sizes: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Pairs the classes with formulas. They are of the array's size, or else of its axes and then any strides."""
    if len(sizes) == 1 and (array.is_whole or None in array.read):
        yield formula_of(array.size), sizes[0]
    elif len(sizes) == array.rank or (array.rank is None and len(sizes) > 1):
        axes = [axis for axis in array.read if axis is not None and -len(sizes) <= axis < len(sizes)]
        yield from ((array.axis(axis).formula, sizes[axis]) for axis in sorted(axes))


def _in_class(formula: str, size_class: str, classes: SizeClasses) -> Iterator[str]:
    """Undoes `SizeClasses.of_size`."""
    dividing, place = map(int, size_class.split(":"))
    limits = sorted(classes.limits)
    yield from (f"{formula} > {limit}" for limit in limits[:place][-1:])
    yield from (f"{formula} <= {limit}" for limit in limits[place:][:1])
    yield f"{formula} % {dividing} == 0"
    others = [each for each in sorted(classes.divisors) if dividing % each]
    yield from (f"{formula} % {a} != 0" for a in others if not any(a % b == 0 for b in others if b < a))
