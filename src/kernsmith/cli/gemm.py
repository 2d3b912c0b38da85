"""`kernsmith gemm`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernsmith.cli.options import AsJson, Device, SeveralDevices, parse_devices, refuse_both
from kernsmith.cli.output import require_file, say, say_json
from kernsmith.core.outputs import FileKind, require_replaceable
from kernsmith.errors import UsageError

if TYPE_CHECKING:
    from kernsmith.ops.gemm.table import Shape

_MOST_ELEMENTS = 1 << 31


def gemm(
    shapes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MxNxK[:NT]]...", help="T marks a transposed A or B. By default, 25 usual shapes."),
    ] = None,
    dtype: Annotated[
        str, typer.Option(metavar="TYPE", help="Of A and B. Floats of one size share choices.")
    ] = "bfloat16",
    tf32: Annotated[bool, typer.Option("--tf32", help="Tune the products that pass tf32=True.")] = False,
    budget: Annotated[int, typer.Option(min=1, metavar="N", help="The trials for each shape.")] = 32,
    tuned: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default, the one that every product reads.")
    ] = None,
    backend: Annotated[str | None, typer.Option(metavar="cuda|opencl", help="By default, the best here.")] = None,
    device: Device = None,
    devices: SeveralDevices = None,
    as_json: AsJson = False,
) -> None:
    """Make a table of matrix-product schedules for your own device.

    Products of these shapes then run the winners, and those of similar shapes start from them.

    \b
    Examples:
      kernsmith gemm
      kernsmith gemm 16x4096x4096:NT 2048x2048x2048 --dtype float32 --tf32
    """
    from kernsmith.core.values import show
    from kernsmith.ops import Gemm
    from kernsmith.ops.gemm.table import SHAPES, tune_table
    from kernsmith.ops.trace.symbolic import checked_dtype
    from kernsmith.report.answer import quantity

    listed, element = [*map(_parse_shape, shapes)] if shapes else SHAPES, checked_dtype(dtype, "--dtype")
    refuse_both(device, devices)
    if tuned:
        require_file(tuned)
        require_replaceable(tuned, FileKind.TUNED)
    product = Gemm(tf32=tf32, backend=backend, device=device, tuned=tuned)
    several, winners = None if devices is None else parse_devices(devices), []
    for shape, result in tune_table(product, listed, element, budget=budget, devices=several):
        best = result.best
        winners.append({"shape": str(shape), "time": best.time, "config": best.config})
        if not as_json:
            say(f"{shape}: {quantity('time', best.time)} with {show(best.config)}")
    if as_json:
        say_json({"winners": winners})


def _parse_shape(text: str) -> "Shape":
    from kernsmith.ops.gemm.table import Shape

    size = "([1-9][0-9]{0,9})"
    if not (found := re.fullmatch(rf"{size}[x×]{size}[x×]{size}(?::([NT]{{2}}))?", text)):
        raise UsageError(f"{text!r:.60} is no shape: write MxNxK, as in 16x4096x4096, and add :NT if B is transposed")
    m, n, k = map(int, found.groups()[:3])
    if max(m * n, m * k, k * n) > _MOST_ELEMENTS:
        raise UsageError(f"{text} is too large: a matrix may have {_MOST_ELEMENTS:,} elements")
    return Shape(m, n, k, found[4] or "NN")
