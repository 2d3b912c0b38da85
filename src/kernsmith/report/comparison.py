"""The page of `kernsmith compare`: score against trials."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from kernsmith.report import page
from kernsmith.report.scores import Comparison, scores_at, standard_error

_MAX_POINTS = 500
# Okabe and Ito's, which stay distinct to colour-blind readers; grey stands in for their yellow.
_COLOURS = ("0,114,178", "213,94,0", "0,158,115", "204,121,167", "230,159,0", "86,180,233", "0,0,0", "140,140,140")


def comparison_page(comparisons: Sequence[Comparison], budgets: Sequence[int], caption: str) -> str:
    parts = [page.element("p", f"{caption} Each line is a mean, and its band one standard error.")]
    for each in comparisons:
        parts += [page.element("h2", each.title), page.figure(score_figure(each)), page.table(each.table(budgets))]
    return page.page("Strategies compared", parts)


def score_figure(comparison: Comparison) -> Any:
    figure = page.plotly("graph_objects").Figure()
    for (strategy, curves), colour in zip(comparison.curves.items(), cycle(_COLOURS)):
        trials = _some_trials(curves.shape[1])
        scores, name = scores_at(curves, trials), page.plot_text(strategy)
        mean, error = scores.mean(axis=0), np.nan_to_num(standard_error(scores))
        figure.add_scatter(
            x=trials + trials[::-1],
            y=np.concatenate([mean + error, (mean - error)[::-1]]).round(4).tolist(),
            mode="none",
            fill="toself",
            fillcolor=f"rgba({colour},0.15)",
            legendgroup=name,
            showlegend=False,
            hoverinfo="skip",
        )
        figure.add_scatter(
            x=trials, y=mean.round(4).tolist(), mode="lines", line_color=f"rgb({colour})", name=name, legendgroup=name
        )
    return figure.update_layout(
        template="plotly_white",
        height=420,
        margin={"t": 20, "b": 50, "l": 60, "r": 20},
        hovermode="x unified",
        showlegend=True,
        xaxis={"title": "trials", "rangemode": "tozero"},
        yaxis={"title": "score (1 is the optimum)", "range": [0, 1.02], "hoverformat": ".3f"},
    )


def _some_trials(count: int) -> list[int]:
    """Closest together at the start, where a score changes most."""
    if count <= _MAX_POINTS:
        return list(range(1, count + 1))
    return sorted({round(trials) for trials in np.geomspace(1, count, _MAX_POINTS).tolist()})
