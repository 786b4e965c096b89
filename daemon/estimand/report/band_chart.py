"""Batches over the band of the good ones: their deviation, and a panel for each of some inputs."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from estimand.config.signals import BASE
from estimand.engine.model import Model
from estimand.models.basis import Array
from estimand.models.batch_band import BatchBand
from estimand.offline.batch_selection import MAX_NAMED, BandView, Trajectory
from estimand.report import figures
from estimand.report.age_axis import AgeAxis
from estimand.report.figures import BAND, INK, RED

NAMED_COLOURS = ("#d62020", "#e07b00", "#8e2fb5", "#0a8a4a", "#111111", "#e8479f", "#8a5a1e", "#9a9a00")
QUIET, OTHER_ALARM = "#4f7396", "#e59a92"
PANEL_HEIGHT = 1.3
LEAST_DEVIATION = 0.1  # the foot of its log scale


@figures.chart
def over_the_band(model: Model, view: BandView) -> Figure:
    """Without a band for that grade, it has the inputs alone."""
    band, batches = model.bands.get(view.grade), view.trajectories
    axis = AgeAxis(model, max(float(one.ages.max()) for one in batches))
    count = len(view.tags) + bool(band)
    figure = figures.canvas(0.9 + axis.height_of_names() + PANEL_HEIGHT * count)
    panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    if band:
        _deviation(panels[0], axis, batches)
    banded = [tag for tag in model.inputs if tag != BASE]
    for column, (axes, tag) in enumerate(zip(panels[bool(band) :], view.tags, strict=True)):
        _lines(axes, axis, batches, [one.values[:, column] for one in batches], tag)
        if band:
            _band(axes, axis, band, banded.index(tag))
        axes.set_title(figures.label(tag, 80), pad=3)
        axes.locator_params(axis="y", nbins=4)
    for axes in panels:
        axis.shade(axes)
    axis.name(panels[0])
    panels[-1].set_xlabel(axis.label)
    _legend(figure, batches, has_band=bool(band))
    return figure


def alarm_limits(band: BatchBand, column: int) -> tuple[Array, Array]:
    """For each slice, the values beyond which that input raises an alarm; NaN where it raises none."""
    reach = np.where(band.regions >= 0, band.limits[column] * band.spread[:, column], np.nan)
    return band.mean[:, column] - reach, band.mean[:, column] + reach


def _band(axes: Axes, axis: AgeAxis, band: BatchBand, column: int) -> None:
    ages = np.minimum(band.edges, axis.end).repeat(2)[1:-1] / axis.seconds
    low, high = (one.repeat(2) for one in alarm_limits(band, column))
    # Around a step, the band can be so wide that it would flatten the batches.
    (bottom, top), known = axes.get_ylim(), np.isfinite(low)
    axes.fill_between(ages, low, high, color=BAND, linewidth=0, zorder=0.5)
    if known.any():
        low, high, span = low[known], high[known], top - bottom
        lowest = min(bottom, np.median(low), max(np.quantile(low, 0.15), bottom - span / 2))
        highest = max(top, np.median(high), min(np.quantile(high, 0.85), top + span / 2))
        margin = 0.05 * (highest - lowest)
        axes.set_ylim(lowest - margin, highest + margin)


def _deviation(axes: Axes, axis: AgeAxis, batches: list[Trajectory]) -> None:
    highest = max(float(np.nan_to_num(one.deviation).max()) for one in batches)
    axes.set_yscale("log")
    axes.set_ylim(LEAST_DEVIATION, max(1.5 * highest, 3.0))
    _lines(axes, axis, batches, [np.maximum(one.deviation, LEAST_DEVIATION) for one in batches], None)
    axes.axhline(1, color=RED, linestyle="--", linewidth=0.9, zorder=2.5)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(NullLocator())
    axes.set_ylabel("Deviation")


def _lines(axes: Axes, axis: AgeAxis, batches: list[Trajectory], values: list[Array], tag: str | None) -> None:
    """A dot marks a named batch's first alarm, if this tag was behind it, or there is no tag."""
    lines = [axis.line(one.ages, own) for one, own in zip(batches, values, strict=True)]
    alarmed = sum(bool(one.batch.alarm) for one in batches)
    alpha = 0.8 if len(lines) < 12 else 0.4
    axes.add_collection(LineCollection(lines[alarmed:], colors=QUIET, linewidths=0.6, alpha=alpha, rasterized=True))
    axes.add_collection(LineCollection(lines[MAX_NAMED:alarmed], colors=OTHER_ALARM, linewidths=0.7, rasterized=True))
    for one, own, line, colour in zip(batches, values, lines, NAMED_COLOURS, strict=False):
        if alarm := one.batch.alarm:
            axes.plot(*line.T, color=colour, linewidth=1.2, zorder=3)
            if tag is None or tag in alarm.tags:
                first = own[(one.deviation > 1).argmax()]
                axes.plot(alarm.age / axis.seconds, first, "o", color=colour, markeredgecolor="white", zorder=4)
    axes.autoscale_view()


def _legend(figure: Figure, batches: list[Trajectory], *, has_band: bool) -> None:
    alarmed = [one.batch for one in batches if one.batch.alarm]
    entries: list[tuple[Line2D | Patch, str]] = [
        (Line2D([], [], color=colour, linewidth=1.8), f"Batch {figures.label(batch.name, 20)}")
        for batch, colour in zip(alarmed, NAMED_COLOURS, strict=False)
    ]
    if len(alarmed) > MAX_NAMED:
        entries.append((Line2D([], [], color=OTHER_ALARM), "Other alarms"))
    if alarmed:
        entries.append((Line2D([], [], color=INK, marker="o", linestyle="none", markersize=4.5), "First alarm"))
    if len(alarmed) < len(batches):
        entries.append((Line2D([], [], color=QUIET), "No alarm" if has_band else "A batch"))
    if has_band:
        entries.append((Patch(color=BAND), "Band of the good batches"))
    handles, labels = zip(*entries, strict=True)
    # In inches. The band's own entry takes one more.
    width = 0.7 + 0.08 * max((len(label) for label in labels[: min(len(alarmed), MAX_NAMED)]), default=0)
    figure.legend(handles, labels, loc="outside upper right", ncols=min(int((figures.WIDTH - 1) / width), 6))
