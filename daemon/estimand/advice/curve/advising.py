"""From past batches to the advice on one curve."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from markupsafe import Markup

from estimand.advice.batches import Past
from estimand.advice.contract import Advice, AdviceRow
from estimand.advice.curve import charts
from estimand.advice.curve.evidence import CONFIDENCE, Gain
from estimand.advice.curve.limits import CurveLimits
from estimand.advice.curve.phases import find_phases, spread
from estimand.advice.curve.proposal import MAX_P_VALUE, CurveOutcome, CurveProposal, power_of_test, propose
from estimand.advice.curve.slicing import SlicedBatches, slice_batches
from estimand.advice.power import TOO_FEW, Power
from estimand.config.advice_curve import CurveAdvice
from estimand.report.figures import age_unit
from estimand.report.page import number, render
from estimand.report.summary import Rating
from estimand.times import format_duration


@dataclass(frozen=True, eq=False)
class CurveAnalysis:
    """The past batches of one entry, their phases, and the curve proposed from them."""

    settings: CurveAdvice
    sliced: SlicedBatches
    phases: list[slice]
    proposal: CurveProposal

    @cached_property
    def power(self) -> Power | None:
        """Of the test, where it found no link."""
        if self.proposal.outcome is not CurveOutcome.NO_EVIDENCE:
            return None
        return power_of_test(self.sliced.curves, self.phases)

    @property
    def effect(self) -> Gain | None:
        """The expected change of the quality, in its own sign."""
        gain = self.proposal.gain
        if gain is None or self.settings.goal == "maximise":
            return gain
        return Gain(-gain.expected, -gain.upper, -gain.lower)


def analyse_curve(settings: CurveAdvice, past: Past) -> CurveAnalysis:
    sliced, rate = slice_batches(settings, past), settings.rate_limit
    phases = sliced.grid.phases if sliced.grid else find_phases(sliced.x)
    widths = sliced.widths
    spacing = sliced.edges[1] if widths is None else (widths[:-1] + widths[1:]) / 2
    low, high = settings.bounds or (-math.inf, math.inf)
    limits = CurveLimits(
        low, high, rate.change / rate.per * spacing if rate else math.inf, settings.total == "fixed", widths
    )
    objective = sliced.quality if settings.goal == "maximise" else -sliced.quality
    proposal = propose(
        sliced.curves,
        objective,
        sliced.lengths,
        phases,
        limits,
        guarded=settings.step == "guarded",
        skipped=sliced.skipped,
    )
    return CurveAnalysis(settings, sliced, phases, proposal)


def advise_curve(settings: CurveAdvice, past: Past) -> Advice:
    analysis = analyse_curve(settings, past)
    return Advice(
        _rate(analysis), _lines(analysis), _rows(analysis), partial(_draw, analysis), analysis.sliced.left_out
    )


def _slices_beyond_data(analysis: CurveAnalysis) -> int:
    """The slices in which the new curve lies beyond every past batch."""
    curves, new = analysis.sliced.curves, analysis.proposal.new
    slack = 1e-9 * np.abs(curves).max()
    return int(np.sum((new < curves.min(axis=0) - slack) | (new > curves.max(axis=0) + slack)))


def _rate(analysis: CurveAnalysis) -> Rating:
    proposal = analysis.proposal
    if proposal.outcome is not CurveOutcome.CHANGE:
        kept = (proposal.new == proposal.old).all()
        why = f": {TOO_FEW}" if analysis.power and analysis.power.too_few else ""
        return Rating("none", f"No change{why}") if kept else Rating("fair", f"Change only to keep the limits{why}")
    if analysis.settings.step == "paper":
        return Rating("poor", "The paper's step, unguarded")
    if proposal.gain and proposal.gain.lower > 0 and not _slices_beyond_data(analysis):
        return Rating("good", "Try the new curve")
    return Rating("fair", "Try the new curve; the gain is uncertain")


def _lines(analysis: CurveAnalysis) -> list[str]:
    settings, sliced, proposal = analysis.settings, analysis.sliced, analysis.proposal
    power = analysis.power
    curve, lab, (unit, seconds) = settings.curve, settings.lab, age_unit(sliced.edges[-1])
    chance = f"p = {proposal.p_value:.2g}"
    link = f"{len(sliced.quality)} batches show that {curve} is linked to {lab} ({chance})"
    none = f"{len(sliced.quality)} batches show no link between {curve} and {lab} ({chance}, above {MAX_P_VALUE})."
    if power and power.too_few:
        none = f"{power.batches} batches are too few to tell whether {curve} is linked to {lab} ({chance})."
    lines = [
        {
            CurveOutcome.CHANGE: f"{link}." if proposal.p_value <= MAX_P_VALUE else none,
            CurveOutcome.NO_GAIN: f"{link}, but no step within the data and the limits is expected to gain.",
            CurveOutcome.NO_EVIDENCE: none,
            CurveOutcome.SAME_CURVES: f"{curve} is the same in every batch, so none shows what a change would do.",
            CurveOutcome.SAME_QUALITY: f"Apart from a drift or the batch's length, {lab} is the same in every batch.",
        }[proposal.outcome]
    ]
    if power:
        lines.append(power.sentence(lab))
    if (proposal.allowed != proposal.old).any():
        lines.append("The past batches' mean curve breaks 'bounds' or 'rate_limit'; the new one keeps them.")
    if effect := analysis.effect:
        mean = float(sliced.quality.mean())
        share = f", {effect.expected / mean:+.1%} of its mean" if sliced.quality.min() > 0 else ""
        interval = f"{CONFIDENCE:.0%} interval {_signed(effect.lower)} to {_signed(effect.upper)}"
        lines.append(f"Expected change of {lab}: {_signed(effect.expected)}{share} ({interval}).")
    if (proposal.new != proposal.old).any():
        lines.append(_move(analysis))
    if beyond := _slices_beyond_data(analysis):
        lines.append(
            f"In {beyond} of {len(proposal.new)} slices the new curve lies beyond every past batch, "
            "where the expected change is a guess."
        )
    if proposal.outcome is CurveOutcome.CHANGE:
        lines.append("A link is no proof of cause. Try the curve on one batch, then ask again.")
    if sliced.grid:
        lines.append(
            f"The batches are aligned by {settings.batch.phase}. The advice covers each phase's usual length; "
            "where one runs longer, hold its last value."
        )
    elif sliced.lengths.max() > 1.02 * sliced.edges[-1]:
        lines.append(
            f"The advice ends with the shortest batch, at {number(sliced.edges[-1] / seconds)} {unit}; "
            f"the longest ran for {number(sliced.lengths.max() / seconds)} {unit}."
        )
    return [*lines, *sliced.notes]


def _move(analysis: CurveAnalysis) -> str:
    old, new, edges = analysis.proposal.old, analysis.proposal.new, analysis.sliced.edges
    at, (unit, seconds) = int(np.abs(new - old).argmax()), age_unit(edges[-1])
    age = (edges[at] + edges[at + 1]) / 2
    where = f"at {number(age / seconds)} {unit}"
    if grid := analysis.sliced.grid:
        name, phase = next(pair for pair in zip(grid.names, grid.phases, strict=True) if at < pair[1].stop)
        where = f"{format_duration(age - edges[phase.start])} into {name}"
    before, after = (number(np.average(curve, weights=analysis.sliced.widths), 4) for curve in (old, new))
    return (
        f"The mean of {analysis.settings.curve} goes from {before} to {after}. "
        f"The largest move is {_signed(new[at] - old[at])}, {where}."
    )


def _signed(value: float) -> str:
    return f"+{number(value, 2)}" if value > 0 else number(value, 2)


def _rows(analysis: CurveAnalysis) -> list[AdviceRow]:
    edges, old, new = analysis.sliced.edges.tolist(), analysis.proposal.old.tolist(), analysis.proposal.new.tolist()
    sigma = spread(analysis.sliced.curves).tolist()
    if analysis.sliced.grid:
        places = analysis.sliced.grid.columns()
    else:
        places = [{"phase": count} for count, phase in enumerate(analysis.phases, 1) for _ in old[phase]]
    return [
        AdviceRow(analysis.settings.curve, edges[at], edges[at + 1], old[at], new[at], {**place, "spread": sigma[at]})
        for at, place in enumerate(places)
    ]


def _draw(analysis: CurveAnalysis) -> Markup:
    settings, sliced, phases, proposal = analysis.settings, analysis.sliced, analysis.phases, analysis.proposal
    unit, seconds = age_unit(sliced.edges[-1])
    return render(
        "advice_curve.html",
        settings=settings,
        phases=phases,
        grid=sliced.grid,
        rows=_rows(analysis),
        step=proposal.step,
        ages=sliced.edges / seconds,
        unit=unit,
        moves=[float((proposal.new - proposal.old)[phase].mean()) for phase in phases],
        changed=(proposal.new != proposal.old).any(),
        effect=analysis.effect,
        curves=charts.curves(settings, sliced, phases, proposal),
        cosines=charts.cosines(sliced, phases, proposal),
        qualities=charts.qualities(settings.lab, sliced.quality, analysis.effect),
    )
