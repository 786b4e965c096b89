"""What a lower error does not show of a shadow. Each check gives its objection, or the empty text."""

import math

import numpy as np

from estimand.config.signals import BASE
from estimand.engine.correction_state import CorrectionState
from estimand.engine.gains import live_gains
from estimand.engine.model import Model
from estimand.engine.model_runner import ModelRunner
from estimand.engine.online_scores import Comparison, Outcomes
from estimand.engine.types import Reason
from estimand.models.ensemble import COVERAGE, NORMAL_QUANTILE
from estimand.store.feature_rebuild import ModelPast
from estimand.store.reader import StateReader
from estimand.words import listed, number

RECENT_LABS, MAX_MISSED_SHARE = 20, 0.25
MIN_COVERAGE_SHORTFALL = 0.1  # that counts, however many labs there are
MAX_WIDTH_FACTOR = 2.5  # over the interval that the errors call for
GAIN_ROUNDING = 1e-3  # of a bound, and of the lab's standard deviation for one of the input
MAX_LOSS_OF_GOOD = 0.1  # as a share of the time
STATUS_SAMPLES = 500
MIN_RANGE_KEPT = 0.5


def missed_labs(own: Outcomes, of_live: Outcomes) -> str:
    """A comparison leaves out the results that a model had no estimate for, and ends when the model stops running."""
    scored = {outcome.lab.sampled for outcome in own if outcome.expected}
    recent = [outcome.lab.sampled for outcome in of_live if outcome.expected][-RECENT_LABS:]
    missed = sum(sampled not in scored for sampled in recent)
    if missed > MAX_MISSED_SHARE * len(recent):
        return f"it had no estimate for {missed} of the last {len(recent)} results"
    return ""


def dishonest_interval(comparison: Comparison) -> str:
    """A flaw is no objection where the live model has it worse."""
    own, of_live = comparison.coverages
    by_chance = 2 * math.sqrt(COVERAGE * (1 - COVERAGE) / comparison.labs)
    if own < min(COVERAGE - max(by_chance, MIN_COVERAGE_SHORTFALL), of_live):
        return f"its {COVERAGE:.0%} interval held only {own:.0%} of the results"
    own, of_live = comparison.half_widths
    needed = NORMAL_QUANTILE * comparison.errors[0]
    if own > max(MAX_WIDTH_FACTOR * needed, of_live):
        return f"its interval is ±{number(own, 2)}, where its errors call for ±{number(needed, 2)}"
    return ""


def broken_gains(reader: StateReader, sensor: str, model: Model) -> str:
    """A model is held only to the `gains` of its own fit, and the config may have changed since."""
    settings = reader.config.sensors[sensor]
    if not settings.gains:
        return ""
    correction = reader.state.checkpoints.correction(sensor, model.id) or CorrectionState.initial(model)
    scan = reader.record.at(sensor, changes=False)
    reading = scan.reading if scan and scan.inputs == settings.signals.columns else None
    gains = live_gains(model, correction, settings.signals, reading)
    for tag, (low, high) in settings.gains.items():
        found, room = [0.0], 0.0  # of an input that the model lacks
        if tag in model.inputs:
            if tag not in gains:
                return f"its gain in {tag} cannot be calculated now, and the config's 'gains' bound it"
            level = math.exp(model.scale.mean) if model.scale.log else 1.0
            room = GAIN_ROUNDING * level * model.scale.std / model.domain.std.item(model.inputs.index(tag))
            found = [gains[tag].live, gains[tag].fitted]
        for gain in found:
            if abs(gain - min(max(gain, low), high)) > room + GAIN_ROUNDING * abs(gain):
                return f"its gain in {tag} is {number(gain, 3)}, which is outside the config's 'gains'"
    return ""


def seldom_good(reader: StateReader, sensor: str, model: Model) -> str:
    """The record has no status of a shadow, so this runs it again. It can take as long as a replay."""
    last = reader.record.at(sensor, changes=False)
    start = max(model.trained_until, reader.record.oldest() or 0.0)
    if not last or last.estimate.time <= start:
        return ""
    moments = np.linspace(start, last.estimate.time, STATUS_SAMPLES + 1)[1:]
    rows = [reader.record.at(sensor, moment, changes=False) for moment in moments.tolist()]
    given = {row.estimate.time: row.estimate for row in rows if row and row.estimate.time > start}
    times = np.array([time for time, estimate in given.items() if estimate.value is not None])
    if not len(times):
        return ""
    of_live = sum(estimate.reason is Reason.OK for estimate in given.values()) / len(times)

    runner, good = ModelRunner(sensor, reader.config, model), 0
    for lab in reader.state.verdicts.as_taken(model.lab, sensor):
        if runner.needs_features(lab) or lab.value is None:
            runner.labs.add(lab)
    past = ModelPast(reader.record, sensor, reader.config.sensors[sensor], model)
    for table in past.tables(past.cold_start(min(model.initial_state.time, start), times[-1]), times[-1]):
        reasons = [np.broadcast_to(block.reason, np.size(block.time)) for block in runner.run(table)]
        if reasons:
            good += int((np.concatenate(reasons)[np.isin(table.times, times)] == Reason.OK.code).sum())
    if good / len(times) < of_live - MAX_LOSS_OF_GOOD:
        return f"its status would have been good {good / len(times):.0%} of the time, against {of_live:.0%}"
    return ""


def lost_knowledge(model: Model, live: Model) -> str:
    """What the live model was trained on and this one was not. The labs in shadow may never have gone there."""
    lost = []
    if model.ensemble.grades and live.ensemble.grades:
        lost += [
            f"the grade {name}" for name in sorted(live.ensemble.grades.borne_out - model.ensemble.grades.borne_out)
        ]
    if model.phases and live.phases:
        lost += [f"the phase {name}" for name in live.phases.names if name not in model.phases.names]
    for tag in live.inputs:
        if tag in model.inputs and tag != BASE:
            lost += _lost_values(tag, model, live)
    return f"its training lacks {listed(lost)}" if lost else ""


def _lost_values(tag: str, model: Model, live: Model) -> list[str]:
    low, high = _range(model, tag)
    codes = [[code for code in one.domain.codes if one.inputs[code.input] == tag] for one in (model, live)]
    match codes:
        case [[own], [of_live]]:
            lost = [value for value in of_live.values if np.abs(own.values - value).min() > own.tolerance]
            return [f"{tag} = {value:g}" for value in lost]
        case [[], [of_live]]:
            return [f"{tag} = {value:g}" for value in of_live.values if not low <= value <= high]
    live_low, live_high = _range(live, tag)
    if min(high, live_high) - max(low, live_low) < MIN_RANGE_KEPT * (live_high - live_low):
        return [f"most of the range of {tag}"]
    return []


def _range(model: Model, tag: str) -> tuple[float, float]:
    at, domain = model.inputs.index(tag), model.domain
    reach = domain.univariate_limit.item(at) * domain.std.item(at)
    return domain.centre.item(at) - reach, domain.centre.item(at) + reach
