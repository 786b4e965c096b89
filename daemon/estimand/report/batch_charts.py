"""Figures against batch age."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from estimand.engine.model import Model
from estimand.models.basis import Array, Indices, evenly
from estimand.offline.replay import SensorReplay
from estimand.report import figures
from estimand.report.figures import BLUE, GREY, INK, chart, dots

if TYPE_CHECKING:  # a replay need not wait for scikit-learn
    from estimand.training.fit import Fit

MAX_BATCHES = 40
MAX_POINTS = 300
MAX_PANELS = 6
SCORED_AGES = 20  # at which a replay's final quality is scored

Narrowing = Sequence[tuple[float, float, float]]


@chart
def fitted_batches(fit: "Fit") -> Figure:
    """The labs, and the inputs that move the estimate most."""
    data, model = fit.data, fit.model
    scans = data.scans
    lab_panels = 0 if model.kind.final else 1
    columns = np.argsort(-model.sensitivities, kind="stable")[: MAX_PANELS - lab_panels].tolist()
    count = len(columns) + lab_panels
    rows = math.ceil(count / 3)
    figure = figures.canvas(0.4 + 2.1 * rows)
    panels = [figure.add_subplot(rows, min(count, 3), place + 1) for place in range(count)]
    unit, seconds = figures.age_unit(model.longest_batch)
    if not model.kind.final:
        kept = ~np.isin([lab.sampled for lab in data.labs], [excluded.lab.sampled for excluded in fit.excluded])
        dots(panels[0], scans.aligned_ages[data.lab_rows[kept]] / seconds, data.values[kept])
        panels[0].set_title(f"{figures.label(model.lab, 30)} (lab)")
    for axes, column in zip(panels[-len(columns) :], columns, strict=True):
        _trajectories(axes, scans.batch_keys, scans.aligned_ages / seconds, scans.values[:, column])
        axes.set_title(figures.label(data.inputs[column], 36))
    for axes in panels:
        _modes(axes, model, model.longest_batch, seconds)
    figure.supxlabel(f"Batch age ({unit})", fontsize=9)
    return figure


@chart
def replayed_batches(replay: SensorReplay) -> Figure:
    figure, valid = figures.canvas(3.0), np.isfinite(replay.estimates.value)
    axes, ages = figure.subplots(), replay.estimates.ages[valid]
    unit, seconds = figures.age_unit(replay.model.longest_batch)
    _trajectories(axes, replay.estimates.batch_keys[valid], ages / seconds, replay.estimates.value[valid])
    at, values = _matched_labs(replay)
    dots(axes, ages[at] / seconds, values, clip_on=False)
    _modes(axes, replay.model, max(float(ages.max()), replay.model.longest_batch), seconds)
    axes.set(xlabel=f"Batch age ({unit})", ylabel=figures.label(replay.model.lab, 30))
    return figure


@chart
def narrowing(rows: Narrowing, model: Model) -> Figure:
    figure, (ages, errors, halves) = figures.canvas(2.7), np.array(rows).T
    axes, (unit, seconds) = figure.subplots(), figures.age_unit(model.longest_batch)
    axes.plot(ages / seconds, halves, "o-", color=BLUE, markersize=4, label="Half the 90% interval")
    axes.plot(ages / seconds, errors, "s--", color=INK, markersize=3.5, label="RMSE against the batch's lab")
    axes.set(xlabel=f"Batch age ({unit})", ylabel=figures.label(model.lab, 30))
    axes.set_ylim(0, 1.1 * float(np.nanmax([errors, halves])) or None)
    figures.legend(axes)
    return figure


def replayed_narrowing(replay: SensorReplay) -> Narrowing:
    """Like `Fit.narrowing`. A batch that has ended counts with its last estimate; the RMSE is NaN without labs."""
    valid = replay.valid
    batch_keys, ages, value, lower, upper = valid.batch_keys, valid.ages, valid.value, valid.lower, valid.upper
    at, labs = _matched_labs(replay)
    grid, finals = (
        np.linspace(0, ages.max(), SCORED_AGES + 1),
        dict(zip(batch_keys[at].tolist(), labs.tolist(), strict=True)),
    )
    batches = _batches(batch_keys)
    # One that was under way when the replay began has no early estimates.
    whole = [rows for rows in batches if ages[rows[0]] <= grid[1]]
    if not whole:
        return []
    picks = np.array([rows[(ages[rows].searchsorted(grid, "right") - 1).clip(0)] for rows in whole])
    misses = [value[rows] - finals[batch_keys[rows[0]]] for rows in picks if batch_keys[rows[0]] in finals]
    errors = np.sqrt(np.mean(np.square(misses), axis=0)) if misses else np.full(len(grid), np.nan)
    return list(zip(grid, errors, (upper - lower)[picks].mean(axis=0) / 2, strict=True))


def _matched_labs(replay: SensorReplay) -> tuple[Indices, Array]:
    """The used labs' places among the scans with an estimate, and their values."""
    labs = replay.used_labs
    at = replay.model.lab_window.match(replay.valid.times, replay.valid.ages, np.array([lab.sampled for lab in labs]))
    return at[at >= 0], np.array([lab.value for lab in labs], dtype=np.float64)[at >= 0]


def _batches(batch_keys: Array) -> list[Indices]:
    return np.split(np.arange(len(batch_keys)), np.flatnonzero(np.diff(batch_keys)) + 1)


def _trajectories(axes: Axes, batch_keys: Array, ages: Array, values: Array) -> None:
    batches = _batches(batch_keys)
    shown = [batches[one][evenly(len(batches[one]), MAX_POINTS)] for one in evenly(len(batches), MAX_BATCHES)]
    lines = [np.column_stack([ages[rows], values[rows]]) for rows in shown]
    alpha = 0.8 if len(lines) < 8 else 0.4
    axes.add_collection(LineCollection(lines, colors=BLUE, linewidths=0.7, alpha=alpha, rasterized=True))
    axes.autoscale_view()


def _modes(axes: Axes, model: Model, longest: float, seconds: float) -> None:
    edges = np.array([0.0, *model.modes.boundaries, longest]) / seconds
    axes.set_xlim(0, edges[-1])
    axes.grid(False, axis="x")
    if len(edges) > 2:
        low, high = axes.get_ylim()
        axes.set_ylim(low, high + 0.1 * (high - low))
        for mode, (start, end) in enumerate(pairwise(edges), 1):
            if mode % 2 == 0:
                axes.axvspan(start, end, color=GREY, alpha=0.13, linewidth=0, zorder=0)
            place = axes.get_xaxis_transform()
            axes.text((start + end) / 2, 0.98, str(mode), transform=place, ha="center", va="top", color=GREY)
