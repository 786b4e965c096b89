"""The page of a fit or a replay: an overview, then a part for each sensor."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from markupsafe import Markup

from estimand.config.root import Config
from estimand.config.signals import BASE
from estimand.engine.correction_state import Verdict
from estimand.engine.model import Model
from estimand.engine.types import LabResult
from estimand.offline.replay import SensorReplay
from estimand.offline.scorecard import Scorecard
from estimand.report import batch_sections, time_charts
from estimand.report.equation import equation
from estimand.report.grades import grade_rows
from estimand.report.inputs import MIN_INFLUENCE, InputRow, input_rows, range_rows, shown_inputs, step_responses
from estimand.report.lab_scatter import lab_scatter
from estimand.report.page import render
from estimand.report.scores import ScoreRow, parity, scores
from estimand.report.step_response import StepTests
from estimand.report.summary import NEW_UNIT, STRADDLES, Rating, count_reasons, rate
from estimand.report.terms import Terms, fit_terms, replay_terms

if TYPE_CHECKING:  # a replay need not wait for scikit-learn
    from estimand.training.fit import Fit

MIN_OWN_GAIN = 0.1  # how far a grade's gain must be from another's to be listed, over the mean gain

WHY_UNUSED = {
    Verdict.HELD: "far from the estimate, and not borne out by a later result",
    Verdict.WITHDRAWN: "withdrawn",
    Verdict.TOO_LATE: "reported too late to be used",
    Verdict.NO_INPUTS: "no estimate at its sample time",
    Verdict.IMPOSSIBLE: "outside the tag's range, the sensor's limits or the log scale, or far from all training labs",
    Verdict.STUCK: "one of a run of equal results, while the quality moved",
}


class Part(NamedTuple):
    """One sensor's share of a page. It is rendered at once, so that many sensors' fits need not stay in memory."""

    name: str
    rating: Rating
    labs: int
    scores: list[ScoreRow]
    html: Markup
    model_id: str | None = None
    """Empty for a model that is not saved."""


def fit_part(name: str, config: Config, fit: "Fit", lines: Sequence[str]) -> Part:
    model, settings = fit.model, config.sensors[name]
    if model.new_unit:  # its data and scores are those of another unit
        words = [line for line in lines if line != f"{NEW_UNIT.words}."]
        html = render("sensor.html", name=name, rating=NEW_UNIT, lines=words, model=None)
        return Part(name, NEW_UNIT, 0, [], html, model.id)
    batch, run = batch_sections.of_fit(fit, settings.limits)
    tests = StepTests(model, fit.data, settings.with_inputs(model.inputs).signals)
    rows = input_rows(fit, settings, tests)
    shown = shown_inputs(rows)
    return _part(
        "fit.html",
        name,
        model,
        fit.scorecard,
        fit_terms(model),
        lines,
        timeline=len(fit.scorecard) and time_charts.held_out(fit),
        batch=batch,
        is_fit=True,
        pool=settings.pool,
        training_period=time_charts.training_period(fit, run),
        inputs=rows,
        spare_inputs=fit.spare_inputs.tags if fit.spare_inputs else (),
        step_responses=shown and step_responses(model, tests, shown),
        steps_shown=len(shown),
        ranges=range_rows(fit, config),
        running=settings.running,
        grades=grade_rows(model, fit.scorecard, _own_gains(model, tests, rows)),
        equation=equation(model, settings.limits),
        trials=sorted(fit.trials, key=lambda trial: (-trial.share, trial.rmse)),
        left_out=_by_reason(fit.excluded),
    )


def replay_part(name: str, replay: SensorReplay, lines: Sequence[str]) -> Part:
    model = replay.model
    outcomes = [one for one in replay.outcomes if one.verdict not in (Verdict.USED, Verdict.IN_PROCESS)]
    return _part(
        "replay.html",
        name,
        model,
        replay.scorecard,
        replay_terms(model),
        lines,
        timeline=len(replay.estimates) and time_charts.replayed(replay),
        batch=batch_sections.of_replay(replay),
        is_fit=False,
        grades=grade_rows(model, replay.scorecard, {}),
        scans=len(replay.estimates),
        reasons=count_reasons(replay).most_common(),
        influences=Counter(_influences(model)).most_common(),
        suspects=replay.suspects,
        left_out=_by_reason(
            [(one.lab, STRADDLES if replay.straddles_the_fit(one) else WHY_UNUSED[one.verdict]) for one in outcomes]
        ),
    )


def failed_part(name: str, words: str, why: str) -> Part:
    rating = Rating("poor", words)
    return Part(name, rating, 0, [], render("sensor.html", name=name, rating=rating, lines=[why], model=None))


def _own_gains(model: Model, tests: StepTests, rows: Sequence[InputRow]) -> dict[str, dict[str, float]]:
    """By grade, the gains of the inputs in which the grades differ."""
    grades = model.ensemble.grades
    if not grades:
        return {}
    departing = {model.inputs[model.features.terms[column].input] for column in grades.feature_columns if column >= 0}
    found: dict[str, dict[str, float]] = {name: {} for name in grades.names}
    for row in (row for row in rows if row.tag in departing and row.influence >= MIN_INFLUENCE):
        gains = [float(tests.gains(row.tag, name).mean()) for name in grades.names]
        if np.ptp(gains) > MIN_OWN_GAIN * np.abs(gains).mean():
            for name, gain in zip(grades.names, gains, strict=True):
                found[name][row.tag] = gain
    return found


def _part(
    template: str, name: str, model: Model, card: Scorecard, terms: Terms, lines: Sequence[str], **own: object
) -> Part:
    rating, table = rate(card, terms), scores(card)
    plot = len(card) and parity(card, model.lab, terms.source)
    known_parts = {"the base formula": model.ensemble.base, "the grades' effects": model.ensemble.grades}
    shared = {
        "name": name,
        "model": model,
        "rating": rating,
        "result": terms.result,
        "source": terms.source,
        "lines": [line for line in lines if line != f"{rating.words}."],
        "labs": len(card),
        # The uncorrected estimate knows nothing of the assays, so its errors would overstate the scatter.
        "scatter": lab_scatter(replace(card, uncorrected=card.value) if model.assays else card),
        "known_parts": " and ".join(words for words, part in known_parts.items() if part),
        "input_count": sum(tag != BASE for tag in model.inputs),
    }
    html = render(template, scores=table, near_zero=int(card.near_zero.sum()), parity=plot, **shared, **own)
    return Part(name, rating, len(card), table, html, model.id)


def _influences(model: Model) -> dict[str, float]:
    return dict(zip(model.inputs, (model.sensitivities / (model.sensitivities.max() or 1.0)).tolist(), strict=True))


def _by_reason(left_out: Sequence[tuple[LabResult, str]]) -> dict[str, list[LabResult]]:
    groups: dict[str, list[LabResult]] = {}
    for lab, why in left_out:
        groups.setdefault(why, []).append(lab)
    return groups
