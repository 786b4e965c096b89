"""Estimate, interval and labs over time."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from estimand.engine.correction_state import Verdict
from estimand.engine.types import IDLE, REASONS, LabResult, Reason, Status
from estimand.models.basis import Array
from estimand.offline.replay import SensorReplay
from estimand.report import figures
from estimand.report.figures import AMBER, BAND, BLUE, FAINT, GREEN, GREY, INK, RED, chart, days, dots
from estimand.report.terms import fit_terms, replay_terms
from estimand.report.thinning import COLUMNS, Curve, periods, thinned
from estimand.report.training_run import TrainingRun

if TYPE_CHECKING:  # a replay need not wait for scikit-learn
    from estimand.training.fit import Fit

MAX_BATCH_NAMES = 16
COLOURS = {"good": GREEN, "uncertain": AMBER, "bad": RED, "idle": FAINT, "alarm": INK}


@chart
def held_out(fit: "Fit") -> Figure:
    """The forecast at each held-out lab, and below it the lab's miss."""
    card, data, figure = fit.scorecard, fit.data, figures.canvas(4.3)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(5, 2))
    order, source = card.sampled.argsort(), fit_terms(fit.model).source.capitalize()
    sampled, lab = card.sampled[order], card.lab[order]
    curve = Curve(sampled, card.value[order], card.lower[order], card.upper[order])
    all_sampled = np.array([one.sampled for one in data.labs])
    batch_keys = data.lab_batches[all_sampled.searchsorted(sampled)]
    usual_gap = np.median(np.diff(all_sampled)) if len(all_sampled) > 1 else np.inf
    breaks = (np.diff(batch_keys) != 0) | (np.diff(sampled) > 10 * usual_gap)
    _estimate(top, curve.broken(breaks))
    _estimate(bottom, Curve(sampled, *(one - curve.value for one in curve[1:])).broken(breaks), line=False)

    _results(top, sampled, lab, f"{source}, held out")
    unscored = ~np.isin(all_sampled, [*sampled, *(excluded.lab.sampled for excluded in fit.excluded)])
    dots(top, days(all_sampled[unscored]), data.values[unscored], FAINT, f"{source}, not scored", zorder=0.9)
    _unused_labs(top, [excluded.lab for excluded in fit.excluded], f"{source}, left out")
    bottom.axhline(0, color=BLUE, linewidth=0.8)
    inside = (curve.lower <= lab) & (lab <= curve.upper)
    dots(bottom, days(sampled), lab - curve.value, INK)
    dots(bottom, days(sampled[~inside]), (lab - curve.value)[~inside], AMBER)
    top.set_ylabel(figures.label(fit.model.lab))
    bottom.set_ylabel(f"{source} − estimate")
    figures.time_axis(bottom)
    figures.legend(top)
    return figure


@chart
def training_period(fit: "Fit", run: TrainingRun) -> Figure:
    """The estimate between the labs, and the periods that the fit left out."""
    model, data, figure = fit.model, fit.data, figures.canvas(3.6)
    axes, scans, source = figure.subplots(), data.scans, fit_terms(model).source.capitalize()
    breaks = (np.diff(scans.times) > 1.5 * data.interval) | (np.diff(scans.batch_keys) != 0)
    broken = np.diff(np.append(0, breaks.cumsum())[run.rows]) > 0
    times = scans.times[run.rows]
    for values, colour, name in (run.uncorrected, GREEN, "Uncorrected"), (run.value, BLUE, "Estimate"):
        curve = Curve(times, values, values, values).broken(broken)
        axes.plot(days(curve.times), curve.value, color=colour, linewidth=0.7, label=name, rasterized=True)
    left_out = {one.lab for one in fit.excluded}
    used = np.array([lab not in left_out for lab in data.labs])
    _results(axes, np.array([lab.sampled for lab in data.labs])[used], data.values[used], source)
    _scale_to(axes, np.append(np.quantile(run.value[data.supported[run.rows]], [0.02, 0.98]), data.values[used]))
    span = np.array([data.first_time, max(data.last_time, data.labs[-1].sampled)])
    axes.set_xlim(*days(span + 0.005 * np.ptp(span) * np.array([-1, 1])))
    marked = {("Not running", GREY): data.stopped, ("Unusual inputs, or left out", AMBER): scans.times[~data.supported]}
    for (name, colour), own in marked.items():
        if len(own):
            _shade(axes, periods(own, np.ones(len(own), bool), data.interval), np.ptp(span) / COLUMNS, colour, name)
    _unused_labs(axes, [excluded.lab for excluded in fit.excluded], f"{source}, left out")
    axes.set_ylabel(figures.label(model.lab))
    figures.time_axis(axes)
    figures.legend(axes)
    return figure


@chart
def replayed(replay: SensorReplay) -> Figure:
    """Every scan, and below it the status."""
    model, times, figure = replay.model, replay.estimates.times, figures.canvas(4.3)
    every = model.features.every
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(5, 1.25 if model.bands else 1))
    estimates = replay.estimates
    _estimate(top, thinned(Curve(times, estimates.value, estimates.lower, estimates.upper), every))
    used = [lab for lab in replay.used_labs if lab.sampled >= times[0]]
    values, source = np.array([lab.value for lab in used]), replay_terms(model).source.capitalize()
    _results(top, np.array([lab.sampled for lab in used]), values, source)
    if (good := estimates.reasons == Reason.OK.code).mean() > 0.5:
        _scale_to(top, np.append([estimates.lower[good].min(), estimates.upper[good].max()], values))
    first, last = days(np.array([times[0], times[-1] + every]))
    if times[0] <= model.trained_until:
        until = min(last, float(days(np.array(model.trained_until))))
        top.axvspan(first, until, color=figures.RULE, linewidth=0, zorder=0, label="In-sample")
    top.set_xlim(first - 0.005 * (last - first), last + 0.005 * (last - first))
    unused = [one.lab for one in replay.outcomes if one.verdict not in (Verdict.USED, Verdict.IN_PROCESS)]
    _unused_labs(top, unused, f"{source}, not used")
    if model.longest_batch:
        _batch_names(top, replay)
    _status(bottom, times, estimates.reasons, estimates.deviation > 1 if model.bands else None, every)
    top.set_ylabel(figures.label(model.lab))
    figures.time_axis(bottom)
    figures.legend(top)
    return figure


def _estimate(axes: Axes, curve: Curve, *, line: bool = True) -> None:
    x, valid = days(curve.times), np.isfinite(curve.value)
    # A point with no neighbour makes no line or band.
    alone = valid & ~np.append(valid[1:], False) & ~np.append(False, valid[:-1])
    joined = bool((valid & ~alone).any())
    if joined:
        if line:
            axes.plot(x, curve.value, color=BLUE, label="Estimate")
        axes.fill_between(x, curve.lower, curve.upper, color=BAND, linewidth=0.5, label="90% interval")
    if alone.any():
        if line:
            dots(
                axes, x[alone], curve.value[alone], BLUE, "" if joined else "Estimate", marker="_", markeredgewidth=1.6
            )
        ends = curve.lower[alone], curve.upper[alone]
        axes.vlines(x[alone], *ends, color=BAND, linewidth=4.5, zorder=1, label="" if joined else "90% interval")


def _results(axes: Axes, sampled: Array, values: Array, name: str) -> None:
    """Many of them go behind the estimate, which they would hide."""
    crowded = len(values) > figures.MAX_VECTORS
    dots(axes, days(sampled), values, GREY if crowded else INK, name, zorder=1.5 if crowded else 3)


def _scale_to(axes: Axes, usual: Array) -> None:
    """What the model makes of a shutdown or a start-up must not flatten the rest."""
    (low, high), margin = axes.get_ylim(), np.ptp(usual) / 3
    if margin:
        axes.set_ylim(max(low, usual.min() - margin), min(high, usual.max() + margin))


def _bars(spans: Array, min_width: float) -> list[tuple[float, float]]:
    """From rows of start and end."""
    starts, ends = spans.T
    return list(zip(days(starts), days(np.maximum(ends - starts, min_width)), strict=True))


def _shade(axes: Axes, spans: Array, min_width: float, colour: str, name: str) -> None:
    bars, full_height = _bars(spans, min_width), axes.get_xaxis_transform()
    axes.broken_barh(bars, (0, 1), color=colour, alpha=0.22, linewidth=0, zorder=0.5, transform=full_height, label=name)


def _unused_labs(axes: Axes, labs: list[LabResult], name: str) -> None:
    """A wild result must not flatten the rest, so it sits on the edge."""
    (first, last), (low, high) = axes.get_xlim(), axes.get_ylim()
    axes.set(xlim=(first, last), ylim=(low, high))
    times, values = np.array([(lab.sampled, lab.value) for lab in labs if lab.value is not None]).reshape(-1, 2).T
    shown = (first <= days(times)) & (days(times) <= last)
    style = {"marker": "x", "markersize": 6, "markeredgewidth": 1.3, "clip_on": False}
    dots(axes, days(times[shown]), values[shown].clip(low, high), RED, name, **style)


def _batch_names(axes: Axes, replay: SensorReplay) -> None:
    valid = replay.valid
    _, starts = np.unique(valid.batch_keys, return_index=True)
    if 0 < len(starts) <= MAX_BATCH_NAMES:
        above = axes.secondary_xaxis("top")
        names = [figures.label(name, 110 // len(starts)) for name in valid.batch_ids[starts]]
        above.set_xticks(days(valid.times[starts]), names, ha="left", fontsize=8)
        above.set_xlabel("Batch", loc="left", color=GREY, fontsize=8)


def _status(
    axes: Axes, times: Array, reasons: NDArray[np.uint8], alarms: NDArray[np.bool_] | None, every: float
) -> None:
    """A lane each, so that a short spell is not hidden by its neighbours, and print needs no colour."""
    lanes = np.array(["idle" if why in IDLE else why.status.value for why in REASONS])
    shown = [status.value for status in Status]
    if np.isin(reasons, [why.code for why in IDLE]).any():
        shown.append("idle")
    min_width = (times[-1] - times[0]) / COLUMNS
    marks = {lane: np.isin(reasons, np.flatnonzero(lanes == lane)) for lane in shown}
    if alarms is not None:
        marks["alarm"] = alarms
    for row, (lane, chosen) in enumerate(marks.items()):
        spans = periods(times, chosen, every)
        axes.broken_barh(_bars(spans, min_width), (row - 0.4, 0.8), color=COLOURS[lane], linewidth=0)
    axes.set_yticks(range(len(marks)), list(marks), fontsize=8)
    axes.set_ylim(len(marks) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
