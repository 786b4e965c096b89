"""A scorecard as a table and parity plots."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from estimand.models.basis import Array
from estimand.offline.scorecard import Scorecard
from estimand.report import figures


class ScoreRow(NamedTuple):
    """NaN where a figure does not apply."""

    method: str
    rmse: float
    mean_relative: float
    max_relative: float
    coverage: float


def scores(card: Scorecard) -> list[ScoreRow]:
    """The sensor, the last lab, the linear model and any base formula; empty without labs."""
    if not len(card):
        return []
    return [
        ScoreRow(
            method,
            card.rmse(values),
            *card.relative_errors(values),
            card.coverage if values is card.value else np.nan,
        )
        for method, values in _methods(card).items()
    ]


@figures.chart
def parity(card: Scorecard, lab: str, source: str) -> Figure:
    methods = _methods(card)
    figure = figures.canvas(0.3 + 9 / len(methods))
    panels = figure.subplots(1, len(methods), sharex=True, sharey=True)
    every = np.concatenate([card.lab, *methods.values()])
    margin = 0.04 * (float(np.ptp(every)) or abs(float(every[0])) or 1.0)
    ends = every.min() - margin, every.max() + margin
    for axes, (method, values) in zip(panels, methods.items(), strict=True):
        axes.plot(ends, ends, color=figures.INK, linewidth=0.7)
        figures.dots(axes, card.lab, values, figures.BLUE if values is card.value else figures.GREY, alpha=0.65)
        axes.set(xlim=ends, ylim=ends, title=method, xlabel=f"{figures.label(lab, 30)} ({source})")
        axes.locator_params(nbins=5)
    panels[0].set_ylabel("Estimate")
    return figure


def _methods(card: Scorecard) -> dict[str, Array]:
    methods = {"This sensor": card.value, card.holding.capitalize(): card.last_lab, "Linear model": card.linear}
    return methods if card.base is None else methods | {"Base formula with a bias update": card.base}
