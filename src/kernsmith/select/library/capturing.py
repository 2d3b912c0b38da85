"""What a library needs in order to capture its launches: the kernel as plain data, and its arrays' sizes."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kernsmith.core import dtypes
from kernsmith.core.digest import digest
from kernsmith.errors import KernsmithError, UsageError, hint
from kernsmith.export.library.description import Argument, CapturedArgument, Capturing, KeyColumn
from kernsmith.kernel.capturing.file import FORMAT, VERSION, NotCapturable, encode_dtype, plain_entry
from kernsmith.kernel.capturing.recorder import file_stem
from kernsmith.kernel.geometry import Extent, Formula
from kernsmith.kernel.spec import KernelSpec
from kernsmith.select.checks import waivers_in
from kernsmith.select.library.lowering import Lowering, SymbolicArray, Symbols


def capturing(
    spec: KernelSpec,
    own: Sequence[Argument],
    key: Sequence[KeyColumn],
    tuning: Mapping[str, Any],
    describe: Callable[[], tuple[dict[str, Any], list[CapturedArgument]]],
) -> Capturing:
    """Returns what a library writes of each launch that it captures.

    `describe` gives what `KernelSpec.captured` would, and the arguments.
    A kernel for which it raises is exported all the same, and says why when it is asked to capture.
    """
    try:
        data, arguments = describe()
    except KernsmithError as error:
        cause = re.sub(r"^\S+ cannot be exported: | \(the function .*?:\d+\)| at \S+:\d+", "", str(error))
        return Capturing("", {}, [CapturedArgument({"name": each.name}) for each in own], cause)
    kernel = {"name": spec.name, "backend": spec.backend, **data}
    header = {"format": FORMAT, "version": VERSION, "kernel": kernel, "waivers": waivers_in(tuning)}
    # C ends a file's name with a hash of the key's numbers, in which a label is only an index.
    case = digest([each.entry for each in arguments], [(column.name, column.labels) for column in key])
    return Capturing(f"{file_stem(spec)}-{case[:8]}", header, arguments)


def capturing_lowered(
    spec: KernelSpec,
    lowering: Lowering,
    key: Sequence[KeyColumn],
    tuning: Mapping[str, Any],
    sizes: Mapping[str, Extent],
) -> Capturing:
    symbols = lowering.symbols
    counts, own = _given_counts(spec, symbols, sizes), [each for each in symbols.arguments if each.kind != "size"]

    def argument(position: int, each: Argument) -> CapturedArgument:
        if each.kind == "array":
            return _array(spec, each, symbols.arrays[position], counts.get(each.name))
        return captured_value(each, lowering.built_in(position) if each.kind == "built in" else None)

    return capturing(spec, own, key, tuning, lambda: (lowering.captured(), [argument(*e) for e in enumerate(own)]))


def _given_counts(spec: KernelSpec, symbols: Symbols, sizes: Mapping[str, Extent]) -> dict[str, str]:
    if not isinstance(sizes, Mapping):
        raise UsageError(f'sizes gives the elements of arrays by name, as in {{"y": "n"}}, not {sizes!r:.60}')
    arrays = [each.name for each in symbols.arguments if each.kind == "array"]
    for name in (name for name in sizes if name not in arrays):
        raise UsageError(f"sizes: {spec.name} has no array {name}{hint(name, arrays)}")
    formulas = {name: Formula([size], f"size of {name}") for name, size in sizes.items()}
    return {name: symbols.sizes(f"size of {name}", each, spec.defines)[0] for name, each in formulas.items()}


def captured_value(argument: Argument, built_in: Any) -> CapturedArgument:
    """Describes an argument that is no array. Its value counts only if C does not pass it."""
    if argument.kind != "built in" and argument.dtype is not None:
        entry = {"name": argument.name, "kind": "scalar", "dtype": encode_dtype(argument.dtype)}
        return CapturedArgument(entry, argument.dtype.itemsize)
    try:
        return CapturedArgument({"name": argument.name, **plain_entry(built_in)})
    except (NotCapturable, TypeError) as error:
        raise NotCapturable(f"its argument {argument.name} cannot be stored: {error}") from None


def _array(spec: KernelSpec, argument: Argument, array: SymbolicArray, count: str | None) -> CapturedArgument:
    """Describes an array by the lengths that the library is given. One more axis takes the rest of its elements."""
    dtype: dtypes.DType = array.element or np.dtype(np.uint8)
    entry = {"name": argument.name, "dtype": encode_dtype(dtype)} | (
        {"order": "F"} if spec.backend == "fortran" else {}
    )
    axes = [axis for axis in array.read if axis is not None]
    rank = array.rank if axes and array.rank else max([-1, *axes]) + 2 - min([0, *axes])
    shape: list[str | None] = [None] * rank
    for axis in axes:
        shape[axis] = array.axis(axis).formula
    if None in shape:
        shape = ["1" if each is None and axis != shape.index(None) else each for axis, each in enumerate(shape)]
    else:
        count = " * ".join(map(str, shape))
    count = array.axis(None).formula if None in array.read else "1" if argument.by_reference else count
    return CapturedArgument(entry, dtype.itemsize, not argument.is_const, count, shape)
