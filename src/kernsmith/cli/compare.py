"""`kernsmith compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from kernsmith.errors import UsageError, hint

_BUDGETS = (50, 100, 200)


def compare(
    recordings: Annotated[
        list[Path], typer.Argument(metavar="RECORDING...", help="Stores, journals, Kernel Tuner caches or T4 results.")
    ],
    strategy: Annotated[list[str] | None, typer.Option(help="Repeat for several; by default all that search.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each strategy on each recording.")] = 10,
    budget: Annotated[
        list[int] | None, typer.Option(min=1, help="Trials to score at; repeat for several. By default 50, 100, 200.")
    ] = None,
    prior: Annotated[
        list[Path] | None, typer.Option(help="A recording to start from; repeat for several. None is its own prior.")
    ] = None,
    in_flight: Annotated[int, typer.Option(min=1, help="Proposals made before the first outcome is known.")] = 16,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="A page that plots score against trials.")
    ] = None,
) -> None:
    """Replay strategies on recordings, and score how near they come to the optimum."""
    from kernsmith.report.comparison import comparison_page
    from kernsmith.report.scores import Comparison, overall, score_curves
    from kernsmith.tuning import recordings as reading

    strategies, budgets = _strategies(strategy or ()), sorted(set(budget or _BUDGETS))
    if output:
        _check_output(output, [*recordings, *(prior or ())])
    loaded = {path: reading.load(path) for path in recordings}
    priors = {path: reading.recordings(path) for path in prior or ()}
    caption = (
        f"Score: the optimum's time ÷ the best time found. {seeds} seed{'s' * (seeds > 1)}, {in_flight} in flight"
        + (f", starting from {', '.join(path.name for path in priors)}." if priors else ".")
    )
    print(caption, flush=True)
    comparisons = []
    for path, recording in loaded.items():
        others = [each for other, found in priors.items() if not _is_same(other, path) for each in found]
        curves = {
            name: score_curves(
                recording, name, budget=budgets[-1], seeds=range(seeds), prior=others, in_flight=in_flight
            )
            for name in strategies
        }
        subject = "" if recording.kernel == path.name else f" of {recording.kernel} on {recording.device}"
        comparisons.append(Comparison(f"{path}: {len(recording.entries):,} configurations{subject}", curves))
        _print(comparisons[-1].title, comparisons[-1].table(budgets))
    if len(comparisons) > 1:
        comparisons.insert(0, overall(comparisons))
        _print(comparisons[0].title, comparisons[0].table(budgets))
    if output:
        _write(output, comparison_page(comparisons, budgets, caption))


def _strategies(given: Sequence[str]) -> list[str]:
    from kernsmith.search.registry import STRATEGIES

    for name in given:
        if name != "auto" and name not in STRATEGIES:
            raise UsageError(f"no strategy {name!r}{hint(name, ['auto', *STRATEGIES])}")
    return list(dict.fromkeys(given)) or [name for name in STRATEGIES if name != "exhaustive"]


def _check_output(output: Path, inputs: Sequence[Path]) -> None:
    """Before the runs, which may take minutes."""
    from kernsmith.report.page import plotly

    plotly("graph_objects")
    if not output.parent.is_dir():
        raise UsageError(f"cannot write {output}: there is no directory {output.parent}")
    if any(_is_same(output, path) for path in inputs):
        raise UsageError(f"{output} is one of the recordings, and would be lost: name a page")


def _is_same(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


def _print(title: str, rows: Sequence[Sequence[str]]) -> None:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
    title = "".join(letter if letter.isprintable() else "?" for letter in title)  # a file's text steers no terminal
    print("", title, *lines, sep="\n", flush=True)


def _write(output: Path, text: str) -> None:
    from kernsmith.files import write_atomically

    try:
        write_atomically(output, text.encode(errors="replace"))
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from None
    print(f"\nWrote {output}")
