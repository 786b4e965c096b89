"""The page of a fit or a replay: an overview, then a part for each sensor."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from markupsafe import Markup

from estimand.engine.correction import Verdict
from estimand.engine.model import Model
from estimand.engine.types import LabResult
from estimand.offline.replay import SensorReplay
from estimand.offline.scorecard import Scorecard
from estimand.report import batch_charts, time_charts
from estimand.report.page import render
from estimand.report.scores import ScoreRow, parity, scores
from estimand.report.summary import Rating, count_reasons, rate

if TYPE_CHECKING:  # a replay need not wait for scikit-learn
    from estimand.training.fit import Fit

MIN_INFLUENCE = 0.02  # of the greatest influence
MIN_SIGN_CONSISTENCY = (
    0.5  # the mean gain over its root mean square; below this, the sign depends on the operating point
)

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


class InputRow(NamedTuple):
    """One input, in the table of gains."""

    tag: str
    auc: float
    influence: float
    """Over the greatest."""
    slope: float
    effect: str


def fit_part(name: str, fit: "Fit", lines: Sequence[str]) -> Part:
    model = fit.model
    return _part(
        "fit.html",
        name,
        model,
        fit.scorecard,
        lines,
        timeline=time_charts.held_out(fit),
        batches=model.longest_batch and batch_charts.fitted_batches(fit),
        narrowing=fit.narrowing and batch_charts.narrowing(fit.narrowing, model),
        inputs=inputs(fit),
        trials=sorted(fit.trials, key=lambda trial: (-trial.share, trial.rmse)),
        left_out=_by_reason(fit.excluded),
    )


def replay_part(name: str, replay: SensorReplay, lines: Sequence[str]) -> Part:
    model = replay.model
    in_batches = model.longest_batch and np.isfinite(replay.estimates.value).any()
    narrowing = batch_charts.replayed_narrowing(replay) if in_batches and model.kind.final else []
    outcomes = [one for one in replay.outcomes if one.verdict is not Verdict.USED]
    return _part(
        "replay.html",
        name,
        model,
        replay.scorecard,
        lines,
        timeline=len(replay.estimates) and time_charts.replayed(replay),
        batches=in_batches and batch_charts.replayed_batches(replay),
        narrowing=narrowing and batch_charts.narrowing(narrowing, model),
        scans=len(replay.estimates),
        reasons=count_reasons(replay).most_common(),
        influences=Counter(_influences(model)).most_common(),
        suspects=replay.suspects,
        left_out=_by_reason([(one.lab, WHY_UNUSED[one.verdict]) for one in outcomes]),
    )


def failed_part(name: str, words: str, why: str) -> Part:
    rating = Rating("poor", words)
    return Part(name, rating, 0, [], render("sensor.html", name=name, rating=rating, lines=[why], model=None))


def inputs(fit: "Fit") -> list[InputRow]:
    """In the order of the ROC ranking."""
    model, influences = fit.model, _influences(fit.model)
    in_units = model.scale.std * (float(fit.data.values.mean()) if model.scale.log else 1.0)
    sizes = dict(zip(model.inputs, model.sensitivities * in_units / model.domain.std, strict=True))

    def effect(tag: str) -> str:
        if tag not in influences:
            return "not used"
        if influences[tag] < MIN_INFLUENCE:
            return "next to none"
        if abs(fit.slopes[tag]) < MIN_SIGN_CONSISTENCY * sizes[tag]:
            return "± varies"
        return "+ raises" if fit.slopes[tag] > 0 else "− lowers"

    return [
        InputRow(tag, 0.5 + excess, influences.get(tag, 0.0), fit.slopes.get(tag, np.nan), effect(tag))
        for tag, excess in fit.ranking.items()
    ]


def _part(template: str, name: str, model: Model, card: Scorecard, lines: Sequence[str], **own: object) -> Part:
    batches = model.ensemble.resets_per_batch
    rating, table = rate(card, batches=batches), scores(card, batches=batches)
    plot = len(card) and parity(card, model.lab, batches=batches)
    shared = {
        "name": name,
        "model": model,
        "rating": rating,
        "lines": [line for line in lines if line != f"{rating.words}."],
        "labs": len(card),
    }
    html = render(template, scores=table, near_zero=int(card.near_zero.sum()), parity=plot, **shared, **own)
    return Part(name, rating, len(card), table, html)


def _influences(model: Model) -> dict[str, float]:
    return dict(zip(model.inputs, (model.sensitivities / (model.sensitivities.max() or 1.0)).tolist(), strict=True))


def _by_reason(left_out: Sequence[tuple[LabResult, str]]) -> dict[str, list[LabResult]]:
    groups: dict[str, list[LabResult]] = {}
    for lab, why in left_out:
        groups.setdefault(why, []).append(lab)
    return groups
