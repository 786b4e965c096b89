"""The figures of a curve's advice."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from estimand.advice.curve.evidence import CONFIDENCE, Gain
from estimand.advice.curve.phases import spread
from estimand.advice.curve.proposal import CurveProposal
from estimand.advice.curve.slicing import SlicedBatches
from estimand.advice.phase_marks import age_axis, mark_phases
from estimand.config.advice_curve import CurveAdvice
from estimand.models.basis import Array
from estimand.report import figures
from estimand.report.figures import BAND, BLUE, GREY, INK, RED, chart


@chart
def curves(settings: CurveAdvice, sliced: SlicedBatches, phases: Sequence[slice], proposal: CurveProposal) -> Figure:
    old, new, past = proposal.old, proposal.new, sliced.curves
    changed, sigma = bool((new != old).any()), spread(past)
    figure = figures.canvas(5.2 if changed else 3.4)
    heights = [5, 3] if changed else [5]
    panels = figure.subplots(len(heights), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    ages, whole = age_axis(panels[-1], sliced.edges, aligned=bool(sliced.grid)), panels[0]
    _band(whole, ages, past.min(axis=0), past.max(axis=0), 0.45, "Range of past batches")
    _band(whole, ages, old - sigma, old + sigma, 1.0, "±1σ")
    whole.stairs(old, ages, baseline=None, color=INK, linewidth=1.1, label="Old: their mean")
    whole.set_ylabel(figures.label(settings.curve, 30))
    if changed:
        whole.stairs(new, ages, baseline=None, color=BLUE, linewidth=2, label="New")
        _band(panels[1], ages, -sigma, sigma, 1.0, "")
        panels[1].axhline(0, color=INK, linewidth=1.1)
        panels[1].stairs(new - old, ages, baseline=None, color=BLUE, linewidth=2)
        panels[1].set_ylabel("New less old")
    low, high = whole.get_ylim()
    for count, bound in enumerate([bound for bound in settings.bounds or () if low <= bound <= high]):
        whole.axhline(bound, color=RED, linewidth=0.9, linestyle="--", label="" if count else "Bound")
    for axes in panels:
        mark_phases(axes, ages, phases, _names(sliced, phases) if axes is whole else ())
    figures.legend(whole)
    return figure


@chart
def cosines(sliced: SlicedBatches, phases: Sequence[slice], proposal: CurveProposal) -> Figure:
    figure = figures.canvas(2.7 if sliced.grid else 2.0)  # the phases' names may be slanted
    axes = figure.subplots()
    ages = age_axis(axes, sliced.edges, aligned=bool(sliced.grid))
    axes.bar((ages[:-1] + ages[1:]) / 2, proposal.step.cosines, 0.8 * np.diff(ages), color=GREY)
    axes.set(ylim=(-1.05, 1.05), yticks=(-1, 0, 1), ylabel="cos θ")
    mark_phases(axes, ages, phases, _names(sliced, phases))
    return figure


@chart
def qualities(lab: str, quality: Array, effect: Gain | None) -> Figure:
    figure, mean = figures.canvas(2.6), float(quality.mean())
    axes = figure.subplots()
    figures.dots(axes, np.arange(1.0, len(quality) + 1), quality, GREY, "Past batches")
    axes.axhline(mean, color=INK, linewidth=1, label="Their mean")
    if effect:
        errors = [[max(effect.expected - effect.lower, 0)], [max(effect.upper - effect.expected, 0)]]
        name = f"The mean plus the expected change, with its {CONFIDENCE:.0%} interval"
        place = 1 + 1.03 * len(quality)
        axes.errorbar(place, mean + effect.expected, errors, fmt="o", color=BLUE, capsize=4, linewidth=2, label=name)
    axes.set(xlabel="Batches, oldest first", ylabel=figures.label(lab, 24), xmargin=0.02)
    axes.locator_params(axis="x", integer=True)
    figures.legend(axes)
    return figure


def _band(axes: Axes, ages: Array, low: Array, high: Array, alpha: float, name: str) -> None:
    low, high = np.append(low, low[-1]), np.append(high, high[-1])
    axes.fill_between(ages, low, high, step="post", color=BAND, alpha=alpha, linewidth=0, label=name)


def _names(sliced: SlicedBatches, phases: Sequence[slice]) -> list[str]:
    if sliced.grid:
        return sliced.grid.names
    return [str(count + 1) for count in range(len(phases))] if len(phases) > 1 else []
