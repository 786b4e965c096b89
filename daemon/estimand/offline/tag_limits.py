"""Learn from the history how each tag usually behaves, so that the engine can tell when it does not."""

from dataclasses import replace

import numpy as np

from estimand.config.sensors import Batch
from estimand.engine.input_checks import TagLimits
from estimand.engine.lab_checks import NEAR_ZERO
from estimand.engine.model import LabLimits
from estimand.engine.types import ABSURD
from estimand.history.series import History, Series
from estimand.models.basis import Array, Indices

MARGIN = 3.0  # times what the history shows
WILD = 1000.0  # spans; a value this far off is a fault of the instrument or historian, not a state of the process
WELL_SAMPLED = 30
NOISE, LAB_NOISE = 0.1, 0.02  # of the usual step; labs are few, so a chance repeat must be rarer among them
LAB_SPANS = 3.0  # how far a result may lie beyond those in training
CLEAR_OF_ZERO = 0.05  # of their span; among results that stay so far above it, a zero is an empty field
MIN_FROZEN_SCANS, MIN_FROZEN_SECONDS = 10, 600.0  # the least for which a value must stand still to count as frozen


def limits_from_samples(history: History, tags: list[str], batch: Batch | None = None) -> dict[str, TagLimits]:
    """What the samples alone show: the gaps between them, and the values that are no measurement."""
    known = {tag: history[tag] for tag in tags if len(history.get(tag, ()))}
    busiest = max(known.values(), key=len).times if known else np.zeros(0)
    ids = {tag: series for tag, series in known.items() if batch and tag == batch.id}
    changes = np.sort(np.concatenate([np.zeros(0), *(series.times[_changes(series)] for series in ids.values())]))
    limits = {}
    for tag, series in known.items():
        low, high = _plausible(series)
        limits[tag] = TagLimits(MARGIN * _usual_gap(series, busiest, changes), low=low, high=high)
        if tag in ids:
            limits[tag] = _with_starts(limits[tag], series, busiest)
        elif batch and tag == batch.age and len(rises := np.diff(series.values)[np.diff(series.values) > 0]):
            limits[tag] = replace(limits[tag], step=float(np.median(rises)))
    return limits


def with_limits_from_scans(limits: TagLimits, values: Array, joined: Array, every: float) -> TagLimits:
    """Add what the scans show: how far a tag steps and how long it rests. `joined` marks scans that follow on."""
    steps = np.abs(np.diff(values))[joined[1:] > 0]
    steps = steps[np.isfinite(steps)]
    moves = np.flatnonzero(steps)
    # A set-point or a switch rests and leaps by design.
    if len(moves) < max(len(steps) / 50, 20):
        return limits
    noise = NOISE * float(np.median(steps[moves]))
    rest = _longest_rest(steps, noise) * every
    low, high = np.nanquantile(values, [0.005, 0.995])
    return replace(
        limits,
        frozen_after=max(MARGIN * (rest + every), MIN_FROZEN_SCANS * every, MIN_FROZEN_SECONDS),
        largest_step=float(max(MARGIN * np.quantile(steps[moves], 0.995), high - low)),
        noise=noise,
        longest_rest=rest,
    )


def limits_from_labs(values: Array, *, log: bool) -> LabLimits:
    """From the results that a fit used, in the order of their sample times."""
    levels = np.log(values) if log else values
    low, high = levels.min() - LAB_SPANS * np.ptp(levels), levels.max() + LAB_SPANS * np.ptp(levels)
    if log:
        low, high = np.exp([low, min(high, 700.0)])
    elif values.min() > CLEAR_OF_ZERO * np.ptp(values):
        low = max(low, NEAR_ZERO * values.min())
    steps = np.abs(np.diff(values))
    noise = LAB_NOISE * float(np.median(steps[steps > 0])) if steps.any() else 0.0
    repeats = _longest_rest(steps, noise)
    return LabLimits(float(low), float(high), noise, max(round(1.5 * repeats), 1), bool(values.min() >= 0))


def _longest_rest(steps: Array, noise: float) -> int:
    """The most steps in a row that are no larger than the noise."""
    return int(np.diff(np.flatnonzero(steps > noise), prepend=-1, append=len(steps)).max()) - 1


def _changes(ids: Series) -> Indices:
    return np.flatnonzero(ids.values[1:] != ids.values[:-1]) + 1


def _with_starts(limits: TagLimits, ids: Series, busiest: Array) -> TagLimits:
    changes = _changes(ids)
    starts = np.flatnonzero(ids.values[changes].astype(bool))
    if len(starts) < 2:
        return limits
    # Some plants log nothing between batches. For an id that is logged on change, the other tags show that.
    began, heard = ids.times[changes[starts]], ids.times if len(ids) > 2 * len(changes) else busiest
    silence = float(np.quantile(began - heard[np.maximum(heard.searchsorted(began) - 1, 0)], 0.75))
    ended = np.append(ids.times[changes], np.inf)[starts + 1]
    length = float(np.median(busiest[busiest.searchsorted(ended) - 1] - began))
    stale_after = max(limits.stale_after, MARGIN * silence)
    return replace(limits, stale_after=stale_after, step=max(MARGIN * silence, length / 100), short_batch=0.7 * length)


def _usual_gap(series: Series, busiest: Array, changes: Array) -> float:
    """The longest gap that is no outage. `busiest` holds the stamps of the busiest tag.

    A silence of all tags in which the batch id `changes` is idle time, and says nothing of a running unit.
    """
    times = np.append(series.times, max(busiest[-1], series.times[-1]))
    gaps, others = np.diff(times), np.diff(busiest.searchsorted(times))
    running = (np.diff(changes.searchsorted(times, "right")) == 0) | (others > 1)
    if running.any():
        gaps, others = gaps[running], others[running]
    usual = float(np.quantile(gaps, 0.99))
    # A compressed tag rests for long while the others go on; in an outage, all are silent together.
    order = np.argsort(others, kind="stable")
    typical = order[np.cumsum(others[order]).searchsorted(0.9 * others.sum())]
    if others[typical] > 1:
        usual = max(usual, float(gaps[typical]))
    # What happened only once or twice, such as a tag being retired, is not usual.
    return min(usual, float(np.sort(gaps)[-3])) if len(gaps) >= WELL_SAMPLED else usual


def _plausible(series: Series) -> tuple[float, float]:
    if series.values.dtype == object or not len(values := series.values[np.isfinite(series.values)]):
        return -ABSURD, ABSURD
    # Among the distinct values, a code such as -9999 or 1e30 is one outlier however often it is repeated.
    distinct = np.unique(values)
    low, high = np.quantile(distinct, [0.1, 0.9], method="nearest")
    if len(distinct) < 10 or low == high:
        return -ABSURD, ABSURD
    # A steady tag may have fewer distinct values than its noise in a shutdown. A code has no neighbours.
    usual = np.median(values)
    if np.count_nonzero(np.isclose(distinct, usual, rtol=1e-2, atol=0)) > 2:
        low, high = min(low, usual), max(high, usual)
    span = max(high - low, 1e-2 * max(abs(low), abs(high)))
    return float(low - WILD * span), float(high + WILD * span)
