"""The quality against batch age: labs, assays, estimates and forecasts."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from estimand.engine.correction_state import Verdict
from estimand.engine.model import Model
from estimand.engine.types import LabResult
from estimand.models.basis import Array, Indices, evenly
from estimand.models.ensemble import NORMAL_QUANTILE
from estimand.offline.batch_table import BatchRow
from estimand.offline.replay import SensorReplay
from estimand.report import figures
from estimand.report.age_axis import AgeAxis
from estimand.report.figures import BAND, BLUE, FAINT, GREY, INK, RED, chart, dots
from estimand.report.training_run import TrainingRun

if TYPE_CHECKING:  # a replay need not wait for scikit-learn
    from estimand.training.fit import Fit

MAX_BATCHES = 40
MAX_POINTS, LEAST_FITTED_POINTS = 300, 40  # of a batch
MAX_FORECASTS, FORECASTS_A_ROW = 20, 4
SCORED_AGES = 20  # at which a replay's final quality is scored

Narrowing = Sequence[tuple[float, float, float]]


class Results(NamedTuple):
    """Lab results, placed among the scans that have an estimate."""

    rows: Indices
    ages: Array
    values: Array

    def of(self, batch: BatchRow) -> "Results":
        own = (batch.rows.start <= self.rows) & (self.rows < batch.rows.stop)
        return Results(self.rows[own], self.ages[own], self.values[own])


class Forecast(NamedTuple):
    """Of one batch's final quality."""

    name: str
    ages: Array
    value: Array
    interval: tuple[Array, Array] | None
    finals: Array
    """Its final result, if it has one."""
    unused: Array
    """A final result that the sensor did not believe."""


def fitted_labs(fit: "Fit", *, used: bool = True) -> Results:
    data = fit.data
    kept = np.isin([lab.sampled for lab in data.labs], [one.lab.sampled for one in fit.excluded], invert=used)
    return Results(data.lab_rows[kept], data.scans.aligned_ages[data.lab_rows[kept]], data.values[kept])


def fitted_assays(fit: "Fit") -> Results:
    rows = fit.data.assay_rows
    return Results(rows, fit.data.scans.aligned_ages[rows], _values(fit.data.assays))


def replayed_results(replay: SensorReplay, verdict: Verdict) -> Results:
    labs, valid = [one.lab for one in replay.outcomes if one.verdict is verdict], replay.valid
    at = replay.model.lab_window.match(valid.times, valid.ages, np.array([lab.sampled for lab in labs]))
    return Results(at[at >= 0], valid.ages[at[at >= 0]], _values(labs)[at >= 0])


def drawn_rows(model: Model, batches: Sequence[BatchRow]) -> Indices:
    """The scans at which these figures need a fitted model's estimate."""
    shown = _evenly(batches, MAX_FORECASTS if model.kind.final else MAX_BATCHES)
    return np.concatenate([np.zeros(0, np.intp), *(_some_rows(batch, LEAST_FITTED_POINTS) for batch in shown)])


def fitted_forecasts(fit: "Fit", batches: Sequence[BatchRow], run: TrainingRun) -> list[Forecast]:
    results = fitted_labs(fit), fitted_labs(fit, used=False)
    ages, found = fit.data.scans.aligned_ages[run.rows], []
    for batch in _evenly(batches, MAX_FORECASTS):
        own = slice(*run.rows.searchsorted([batch.rows.start, batch.rows.stop]))
        found.append(Forecast(batch.name, ages[own], run.value[own], None, *(one.of(batch).values for one in results)))
    return found


def replayed_forecasts(replay: SensorReplay) -> list[Forecast]:
    results, found = [replayed_results(replay, verdict) for verdict in (Verdict.USED, Verdict.HELD)], []
    for batch in _evenly(replay.batches, MAX_FORECASTS):
        own = replay.valid[_some_rows(batch)]
        finals, unused = (one.of(batch).values for one in results)
        found.append(Forecast(batch.name, own.ages, own.value, (own.lower, own.upper), finals, unused))
    return found


def replayed_narrowing(replay: SensorReplay) -> Narrowing:
    """Like `Fit.narrowing`. A batch that has ended counts with its last estimate; the RMSE is NaN without labs."""
    valid, finals = replay.valid, replayed_results(replay, Verdict.USED)
    grid, misses, widths = np.linspace(0, valid.ages.max(), SCORED_AGES + 1), [], []
    # One that was under way when the replay began has no early estimates.
    for batch in (one for one in replay.batches if valid.ages[one.rows.start] <= grid[1]):
        reached = np.maximum.accumulate(valid.ages[batch.rows])
        rows = batch.rows.start + (reached.searchsorted(grid, "right") - 1).clip(0)
        widths.append(valid.upper[rows] - valid.lower[rows])
        misses += [valid.value[rows] - final for final in finals.of(batch).values[-1:]]
    if not widths:
        return []
    errors = np.sqrt(np.mean(np.square(misses), axis=0)) if misses else np.full(len(grid), np.nan)
    return list(zip(grid, errors, np.mean(widths, axis=0) / 2, strict=True))


@chart
def running_quality(model: Model, batches: Sequence[BatchRow], ages: Array, value: Array, labs: Results) -> Figure:
    """`ages` and `value` are of the scans that have an estimate; where the value is NaN, a scan is passed over."""
    axis = AgeAxis(model, float(ages.max()))
    figure = figures.canvas(3.0 + axis.height_of_names())
    axes, lines = figure.subplots(), []
    for batch in _evenly(batches, MAX_BATCHES):
        rows = batch.rows.start + np.flatnonzero(np.isfinite(value[batch.rows]))
        rows = rows[evenly(len(rows), MAX_POINTS)]
        lines.append(axis.line(ages[rows], value[rows]))
    alpha = 0.8 if len(lines) < 8 else 0.4
    axes.add_collection(LineCollection(lines, colors=BLUE, linewidths=0.7, alpha=alpha, rasterized=True))
    axes.autoscale_view()
    crowded = len(labs.values) > figures.MAX_VECTORS
    dots(axes, labs.ages / axis.seconds, labs.values, FAINT if crowded else INK, zorder=0.9 if crowded else 3)
    axes.set_ylabel(figures.label(model.lab, 30))
    axis.apply(axes)
    return figure


@chart
def assay_course(model: Model, batches: Sequence[BatchRow], assays: Results, finals: Results) -> Figure:
    axis = AgeAxis(model, float(np.append(assays.ages, finals.ages).max()))
    figure = figures.canvas(3.3 + axis.height_of_names())
    axes, lines = figure.subplots(), []
    if model.assays:
        course = model.assays.course
        reach = NORMAL_QUANTILE * course.spread
        usual, low, high = model.scale.inverse_transform(course.usual + np.outer([0, -1, 1], reach))
        axes.plot(course.ages / axis.seconds, usual, color=BLUE, linewidth=1.8, label="Usual course", zorder=3.5)
        axes.fill_between(course.ages / axis.seconds, low, high, color=BAND, linewidth=0, label="Its 90% range")
    for batch in _evenly(batches, MAX_BATCHES):
        own = assays.of(batch), finals.of(batch)
        lines.append(np.concatenate([np.column_stack([one.ages / axis.seconds, one.values]) for one in own]))
    axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.5, alpha=0.6, rasterized=True))
    dots(axes, assays.ages / axis.seconds, assays.values, GREY, "In-process assay")
    dots(axes, finals.ages / axis.seconds, finals.values, INK, "Final result", marker="D", clip_on=False)
    axes.set_ylabel(figures.label(model.lab, 30))
    axis.apply(axes)
    figures.legend(axes)
    return figure


@chart
def forecasts(model: Model, batches: Sequence[Forecast]) -> Figure:
    """A panel a batch, all on the same scales."""
    axis = AgeAxis(model, max(float(one.ages.max(initial=0.0)) for one in batches))
    across = min(len(batches), FORECASTS_A_ROW)
    down, width = math.ceil(len(batches) / across), 0.84 * figures.WIDTH / across
    # A fixed layout, since solving one takes seconds for so many panels.
    head = 0.35 + axis.height_of_names(width)
    height = head + 0.5 + 1.5 * down
    figure = figures.canvas(height)
    figure.set_layout_engine("none")
    margins = {"left": 0.08, "right": 0.98, "top": 1 - head / height, "bottom": 0.5 / height}
    panels = figure.subplots(down, across, squeeze=False, gridspec_kw={**margins, "wspace": 0.08, "hspace": 0.12})
    every = np.concatenate([part for one in batches for part in (one.value, one.finals, *(one.interval or ()))])
    low, high = every.min(), every.max()
    margin = 0.06 * (high - low) or 1.0
    for place, (axes, batch) in enumerate(zip(panels.flat, batches, strict=False)):
        x, value, *interval = axis.line(batch.ages, batch.value, *batch.interval or ()).T
        axes.plot(x, value, color=BLUE, label="Forecast", zorder=3)
        if interval:
            axes.fill_between(x, *interval, color=BAND, linewidth=0, label="90% interval", rasterized=True)
        for final in batch.finals:
            axes.axhline(final, color=INK, linestyle="--", linewidth=0.9, label="Final result")
        for final in batch.unused[-1:]:
            axes.text(0.03, 0.04, f"Result {final:.4g}, not used", transform=axes.transAxes, color=RED, fontsize=8)
        name = figures.label(batch.name, int(width / 0.08))
        axes.text(0.03, 0.97, name, transform=axes.transAxes, va="top", fontweight="bold", fontsize=8.5)
        axes.set_ylim(low - margin, high + 3 * margin)
        axes.locator_params(nbins=4)
        axes.tick_params(labelleft=place % across == 0, labelbottom=place + across >= len(batches))
        axis.shade(axes)
        if place < across:
            axis.name(axes, width)
    for axes in panels.flat[len(batches) :]:
        axes.remove()
    figure.supxlabel(axis.label, fontsize=9, y=0)
    figure.supylabel(figures.label(model.lab, 24), fontsize=9, x=0)
    figures.legend_of_panels(figure)
    return figure


@chart
def narrowing(rows: Narrowing, model: Model) -> Figure:
    ages, errors, halves = np.array(rows).T
    axis = AgeAxis(model, float(ages.max()))
    figure = figures.canvas(2.7 + axis.height_of_names())
    axes, x = figure.subplots(), np.minimum(ages, axis.end) / axis.seconds
    axes.plot(x, halves, "o-", color=BLUE, markersize=4, clip_on=False, label="Half the 90% interval")
    axes.plot(x, errors, "s--", color=INK, markersize=3.5, clip_on=False, label="RMSE against the final result")
    axes.set_ylabel(figures.label(model.lab, 30))
    axes.set_ylim(0, 1.1 * float(np.nanmax([errors, halves])) or None)
    axis.apply(axes)
    figures.legend(axes)
    return figure


def _values(labs: Sequence[LabResult]) -> Array:
    return np.array([lab.value for lab in labs], dtype=np.float64)


def _evenly(batches: Sequence[BatchRow], most: int) -> list[BatchRow]:
    return [batches[at] for at in evenly(len(batches), most)]


def _some_rows(batch: BatchRow, most: int = MAX_POINTS) -> Indices:
    return np.asarray(batch.rows.start + evenly(len(batch.deviation), most))
