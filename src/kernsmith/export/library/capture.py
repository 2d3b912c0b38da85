"""The part of a kernel's C file that records its launches under `KERNSMITH_CAPTURE`."""

import json
from collections.abc import Iterator

from kernsmith.export import c_text
from kernsmith.export.c_text import LONGEST_STRING
from kernsmith.export.library.c_formulas import FormulaWriter
from kernsmith.export.library.description import CapturedArgument, ExportedKernel
from kernsmith.export.library.interface import template
from kernsmith.export.library.tables import array, braced

_MOST_ELEMENTS = 2**44


def capture_text(kernel: ExportedKernel, formulas: FormulaWriter) -> str:
    """Returns the C that defines `ks_may_capture` and `ks_run_and_capture`. It must follow the driver's part."""
    rank = max((len(each.shape) for each in kernel.capture.arguments), default=0)
    own = "\n".join([*_tables(kernel), *_shaping(kernel, formulas), ""])
    shared = (template(f"capture/{name}.c") for name in ("file", kernel.driver, "record"))
    return "\n".join([f"enum {{ KS_MOST_RANK = {rank or 1} }};\n", template("capture/types.c"), own, *shared])


def _tables(kernel: ExportedKernel) -> Iterator[str]:
    """Yields the capture's tables. Each has one entry more than it needs, since C has no empty array."""
    capture = kernel.capture
    start = _unclosed(capture.header)
    pieces = (start[at : at + LONGEST_STRING] for at in range(0, len(start), LONGEST_STRING))
    yield f"static const char ks_capture_stem[] = {c_text.string(capture.stem)};"
    yield f"static const char ks_capture_refusal[] = {c_text.string(capture.refusal[:LONGEST_STRING])};"
    yield array("char *const", "ks_header_start", [*map(c_text.string, pieces), "0"])
    yield array("ks_parameter", "ks_parameters", [*map(_parameter, capture.arguments), "{0, 0, 0, 0, 0, 0, 0}"])
    texts = [[c_text.string(json.dumps(text)) for text in (each.name, *each.labels)] for each in kernel.key]
    rows = ", ".join(braced(*each) for each in (*texts, ["0"]))
    yield "/* The name of each part of the key, and then its labels. */"
    yield f"static const char *const ks_key_texts[][{max(map(len, texts), default=1)}] = {{{rows}}};"


def _unclosed(fields: object) -> str:
    """Returns a JSON object without its last brace, so that C can add to it."""
    return json.dumps(fields)[:-1]


def _parameter(argument: CapturedArgument) -> str:
    texts = map(c_text.string, (argument.entry["name"], _unclosed(argument.entry)))
    flags = map(int, (argument.is_array, argument.is_written, bool(argument.strides)))
    return braced(*texts, argument.item_bytes, *flags, len(argument.shape))


def _shaping(kernel: ExportedKernel, formulas: FormulaWriter) -> Iterator[str]:
    def number(formula: str | None) -> str:
        return (
            "-1" if formula is None else f"(double)ks_whole({formulas.number(formula)}, 0, {_MOST_ELEMENTS}.0, &ks_ok)"
        )

    yield "\nstatic int ks_shape_arrays(const double *ks_values, ks_record *ks_records) {"
    yield "  int ks_ok = 1;\n  (void)ks_values, (void)ks_records;"
    for index, each in enumerate(kernel.capture.arguments):
        yield from [f"  ks_records[{index}].count = {number(each.count)};"] * each.is_array
        for part, sizes in {"shape": each.shape, "strides": each.strides}.items():
            yield from (f"  ks_records[{index}].{part}[{axis}] = {number(size)};" for axis, size in enumerate(sizes))
    yield "  return ks_ok;\n}"
