"""A fit or a replay in a few plain sentences."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from estimand.engine.correction_state import Verdict
from estimand.engine.types import REASONS, Reason, Status
from estimand.offline.batch_table import BatchRow
from estimand.offline.replay import SensorReplay
from estimand.offline.scorecard import CLEAR_GAIN, Scorecard
from estimand.report.terms import OF_A_LAB, Terms, fit_terms, replay_terms
from estimand.report.training_batches import fitted_batches
from estimand.times import format_duration, format_time
from estimand.words import counted, listed, printable

if TYPE_CHECKING:  # a replay need not wait for scikit-learn
    from estimand.training.fit import Fit

FEW_LABS = 20
MIN_LABS_TO_JUDGE = 5
MAX_LISTED = 5
BASE_BASELINE = "the base formula with a bias update"
STRADDLES = "drawn within the training period, but reported after it"


class Rating(NamedTuple):
    """A verdict's headline."""

    tone: str
    """good, fair, poor or none."""
    words: str


NEW_UNIT = Rating("none", "Not scored: a new unit, with the model of its pool")


def rate(card: Scorecard, terms: Terms = OF_A_LAB) -> Rating:
    if not len(card):
        return Rating("none", f"Not scored: no {terms.source} result to compare with")
    if len(card) < MIN_LABS_TO_JUDGE:
        return Rating("none", f"Too few {terms.result}s to judge: {len(card)} scored")
    if not card.beats_last_lab:
        return Rating("poor", f"No better than {card.holding}{_gain_while_good(card)}")
    own = card.rmse(card.value)
    gain = f"{_saving(own, card.rmse(card.last_lab))} less error than {card.holding}"
    # Where labs are mostly noise, any constant beats the last of them.
    if own >= CLEAR_GAIN * float(card.lab.std()):
        return Rating("poor", f"{gain}, but no better than the {terms.result}s' average")
    if card.base is not None:
        of_base = card.rmse(card.base)
        if own >= CLEAR_GAIN * of_base:
            return Rating(
                "fair", f"{gain}, but {'worse' if CLEAR_GAIN * own > of_base else 'no better'} than {BASE_BASELINE}"
            )
        gain += f", and {_saving(own, of_base)} less than {BASE_BASELINE}"
    if own >= CLEAR_GAIN * card.rmse(card.linear):
        return Rating("fair", f"{gain}, but no better than a linear model")
    return Rating("good", gain)


def _gain_while_good(card: Scorecard) -> str:
    good = card.was_good
    if good is None or good.sum() < MIN_LABS_TO_JUDGE:
        return ""
    own, held = card.rmse(card.value, good), card.rmse(card.last_lab, good)
    return f", though {_saving(own, held)} less error while the status was good" if own < CLEAR_GAIN * held else ""


def _saving(own: float, other: float) -> str:
    return f"{min(1 - own / other, 0.99):.0%}"


def of_scores(card: Scorecard, terms: Terms = OF_A_LAB) -> list[str]:
    lines = [f"{rate(card, terms).words}."]
    if len(card):
        own, last, linear = (card.rmse(values) for values in (card.value, card.last_lab, card.linear))
        of_base = "" if card.base is None else f"{BASE_BASELINE} {card.rmse(card.base):.3g}, "
        lines += [
            f"RMSE {own:.3g} on {counted(len(card), terms.result)}, each scored before it was used; "
            f"{card.holding} gives {last:.3g}, {of_base}and a linear model {linear:.3g}.",
            _other_scores(card, terms),
        ]
        if (good := card.was_good) is not None and 0 < good.sum() < len(card):
            lines.append(
                f"The status was uncertain at {len(card) - good.sum()} of them. On the rest, the RMSE is "
                f"{card.rmse(card.value, good):.3g}, and {card.holding} gives {card.rmse(card.last_lab, good):.3g}."
            )
        if len(card) < FEW_LABS:
            lines.append(f"So few {terms.result}s make these figures rough.")
    return lines


def _other_scores(card: Scorecard, terms: Terms) -> str:
    """Without those that these labs leave undefined."""
    opening = "The" if np.isnan(card.r2) else f"R² {min(card.r2, 0.9999):.4f}; the"
    mean, worst = card.relative_errors(card.value)
    relative = "" if np.isnan(mean) else f"; relative error {mean:.1%} on average and {worst:.1%} at most"
    return f"{opening} 90% interval held {card.coverage:.0%} of the {terms.result}s{relative}."


def of_fit(fit: "Fit") -> list[str]:
    model, data, terms = fit.model, fit.data, fit_terms(fit.model)
    notes = [f"{note[0].upper()}{note[1:]}." for note in fit.notes]
    if model.new_unit:  # its data and scores are those of another unit
        return [f"{NEW_UNIT.words}.", *notes]
    batches = f" from {counted(len(np.unique(data.lab_batches)), 'batch')}" if model.longest_batch else ""
    used = len(data.labs) + len(data.excluded) - len(fit.excluded)
    lines = [
        f"Fitted on {counted(used, terms.result)}{batches}, "
        f"{format_time(model.trained_from)} to {format_time(model.trained_until)}; "
        f"validated {'by whole batches' if batches else 'forward in time'}.",
        *of_scores(fit.scorecard, terms),
    ]
    if fit.narrowing:
        (_, _, first), (_, _, last) = fit.narrowing[0], fit.narrowing[-1]
        lines.append(f"It estimates the final quality; the interval goes from ±{first:.3g} to ±{last:.3g} in a batch.")
    if model.phases:
        phases = (
            f"{printable(name)} ({format_duration(usual)})"
            for name, usual in zip(model.phases.names, model.phases.usual, strict=True)
        )
        lines.append(f"The phases, with their usual durations: {', '.join(phases)}.")
    elif model.modes.boundaries:
        lines.append(f"Modes change at batch age {', '.join(map(format_duration, model.modes.boundaries))}.")
    lines.append(_of_model(fit))
    for why, count in Counter(excluded.why for excluded in fit.excluded).items():
        labs = [f"{format_time(one.lab.sampled)} ({one.lab.value:g})" for one in fit.excluded if one.why == why]
        lines.append(f"{counted(count, terms.result)} left out, {why}: {listed(labs, MAX_LISTED)}.")
    return lines + _of_alarms(fitted_batches(fit), "training batch") + notes


def _of_alarms(batches: Sequence[BatchRow], noun: str) -> list[str]:
    judged = sum(batch.is_judged for batch in batches)
    if not judged:
        return []
    alarms = [printable(f"{one.name} ({', '.join(one.alarm.tags)})") for one in batches if one.alarm]
    named = f": {listed(alarms, MAX_LISTED)}" if alarms else ""
    rest = f" Another {len(batches) - judged} could not be judged." if judged < len(batches) else ""
    return [f"{len(alarms) or ('None' if judged > 1 else 0)} of {counted(judged, noun)} raised an alarm{named}.{rest}"]


def _of_model(fit: "Fit") -> str:
    ensemble, leading = fit.model.ensemble, max(fit.trials, key=lambda trial: trial.share).name
    words = (
        f"A blend of {len(ensemble.members)}, led by {leading}"
        if len(ensemble.members) > 1
        else f"The model is {leading}"
    )
    if ensemble.base and any((member.feature_columns >= 0).any() for member in ensemble.members):
        words += ", on top of the base formula"
    if ensemble.grades:
        words += f", for {counted(len(ensemble.grades.names), 'grade')} of {ensemble.grades.tag}"
    return f"{words}."


def count_reasons(replay: SensorReplay) -> Counter[Reason]:
    """In the order in which they first occur."""
    codes, firsts, counts = np.unique(replay.estimates.reasons, return_index=True, return_counts=True)
    return Counter({REASONS[codes[place]]: int(counts[place]) for place in firsts.argsort()})


def of_replay(replay: SensorReplay) -> list[str]:
    model, times = replay.model, replay.estimates.times
    if not len(times):
        return [f"No scan falls after {format_time(replay.start)}; give later history, or an earlier --from."]
    reasons = count_reasons(replay)
    shares = {status: sum(n for why, n in reasons.items() if why.status is status) / len(times) for status in Status}
    causes = ", ".join(f"{why} {count}" for why, count in reasons.most_common() if why is not Reason.OK)
    lines = [
        f"{counted(len(times), 'scan')}, {format_time(times[0])} to {format_time(times[-1])}: "
        + ", ".join(f"{share:.1%} {status}" for status, share in shares.items())
        + (f" ({causes})." if causes else ".")
    ]
    if times[0] <= model.trained_until:
        lines.append(f"Estimates up to {format_time(model.trained_until)} are in-sample: the model was fitted on them.")
    terms = replay_terms(model)
    lines += of_scores(replay.scorecard, terms)
    if score := replay.analyser_score:
        lines.append(
            f"Against the analyser's {score.results} results while the status was good, the error's standard "
            f"deviation is {score.error_std:.3g}; {replay.scorecard.holding} gives {score.holding_std:.3g}."
        )
    if straddling := sum(map(replay.straddles_the_fit, replay.outcomes)):
        lines.append(f"{counted(straddling, terms.result)} left out, {STRADDLES}.")
    unused = Counter(one.verdict for one in replay.outcomes if not replay.straddles_the_fit(one))
    del unused[Verdict.USED]
    if assays := unused.pop(Verdict.IN_PROCESS, 0):
        use = "served as predictors" if model.assays else "had no effect, since the fit saw too few"
        lines.append(f"Only final results are scored; {counted(assays, 'in-process assay')} {use}.")
    if unused:
        verdicts = ", ".join(f"{count} {why}" for why, count in unused.items())
        lines.append(f"{terms.result.capitalize()}s neither used nor scored: {verdicts}.")
    if replay.suspects:
        named = ", ".join(f"{tag} ({count})" for tag, count in replay.suspects.most_common(MAX_LISTED))
        lines.append(f"Inputs most often behind a lowered status: {named}.")
    return lines + _of_alarms(replay.batches, "batch")
