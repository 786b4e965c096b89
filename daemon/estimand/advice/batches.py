"""From history and labs to past batches. The engine's batch tracking says where each starts."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from estimand.config.advice_entry import AdviceSource
from estimand.config.root import Config
from estimand.config.sensors import SensorConfig
from estimand.engine.types import ABSURD, LabResult
from estimand.history.series import History
from estimand.models.basis import Array
from estimand.offline.from_history import HistoryScanner, RunningScans, check_age_pace
from estimand.offline.tag_limits import limits_from_samples
from estimand.training.prepare import current_results

MAX_LOST_SHARE = 0.1  # the share of a batch over which a tag's last value may stand in
MIN_REPEATED_SAMPLES = 10  # samples in one batch; a tag that is sent only on change has fewer
MIN_FINAL_AGE_SHARE = 0.9  # of a batch's length; an earlier sample does not show the final quality


@dataclass(frozen=True, eq=False)
class PastBatch:
    """A finished batch, with the tags and results that one entry of advice needs."""

    id: str
    ages: Array
    """Of its scans, in seconds."""
    length: float
    """To the end of the last scan's interval."""
    values: dict[str, Array]
    """By tag, the value held at each scan; always finite."""
    quality: dict[str, float]
    """By lab tag, the final result; there is one for each lab of the source."""

    def means(self, tag: str, edges: Array) -> Array:
        """The time average between each two of these ages. Beyond the scans, the first and last values hold."""
        values = self.values[tag]
        knots = np.concatenate([[min(edges[0], self.ages[0])], self.ages[1:], [max(edges[-1], self.length)]])
        # Taken about the first value, so that a constant stays exactly constant.
        areas = np.append(0.0, np.cumsum((values - values[0]) * np.diff(knots)))
        return np.asarray(values[0] + np.diff(np.interp(edges, knots, areas)) / np.diff(edges))


class ExcludedBatch(NamedTuple):
    """A batch that the advice does not rest on."""

    batch: str
    why: str


@dataclass(frozen=True)
class Past:
    """The batches of a history."""

    batches: list[PastBatch] = field(default_factory=list)
    """Oldest first."""
    left_out: list[ExcludedBatch] = field(default_factory=list)


def past_batches(source: AdviceSource, config: Config, history: History, labs: list[LabResult]) -> Past:
    scans, unknown_starts, _, last_time, _ = _scan(source, config, history)
    left_out = [ExcludedBatch(batch, "its start is not in the history") for batch in unknown_starts]
    if not len(scans.times):
        return Past([], left_out)
    batch_tag_times = history[str(source.batch.age or source.batch.id)].times
    spans = [_while_logged(span, scans.times, batch_tag_times) for span in scans.batch_rows()]
    firsts, lasts = np.array([(span.start, span.stop - 1) for span in spans]).T
    starts, lengths = scans.times[firsts] - scans.ages[firsts], scans.ages[lasts] + source.every
    check_age_pace(source.batch, scans)
    finals = {
        tag: _final_results(_results(labs, tag, config), starts, lengths - source.every, batch_tag_times)
        for tag in source.labs
    }
    # The history may stop at a batch's last scan, so one of the usual length counts as finished.
    usual = float(np.median(lengths[:-1])) if len(spans) > 1 else np.inf
    running = scans.times[-1] == last_time and lengths[-1] < usual - source.every

    batches = []
    for index, span in enumerate(spans):
        name, x = scans.batch_ids[span.start], scans.values[span]
        usable_share = np.isfinite(x).sum(axis=0) / max(round(lengths[index] / source.every), 1)
        missing = [tag for tag in source.labs if np.isnan(finals[tag][index])]
        if running and span is spans[-1]:
            left_out.append(ExcludedBatch(name, "still running where the history ends"))
        elif usable_share.min() < 1 - MAX_LOST_SHARE:
            why = f"{source.tags[usable_share.argmin()]} has no usable value for over {MAX_LOST_SHARE:.0%} of it"
            left_out.append(ExcludedBatch(name, why))
        elif missing:
            left_out.append(ExcludedBatch(name, f"no usable result of {missing[0]} was sampled at its end"))
        else:
            values = {tag: _held(column) for tag, column in zip(source.tags, x.T, strict=True)}
            quality = {tag: float(finals[tag][index]) for tag in source.labs}
            ages = np.maximum.accumulate(scans.ages[span])
            batches.append(PastBatch(name, ages, float(ages[-1] + source.every), values, quality))
    return Past(batches, left_out)


def _scan(source: AdviceSource, config: Config, history: History) -> RunningScans:
    """As a sensor on these tags would."""
    sensor = SensorConfig.model_construct(inputs=source.tags, lab="", every=source.every, batch=source.batch)
    alone = config.model_copy(update={"sensors": {"": sensor}})
    found = HistoryScanner("", alone, history, limits_from_samples(history, sensor.tags, sensor.batch)).running_scans()
    scans = found.table
    # The record closes with a bad sample of every tag, which is no part of a batch.
    if len(scans) > 1 and scans.times[-1] == found.last_time and np.isnan(scans.values[-1]).all():
        return found._replace(table=scans[:-1], last_time=float(scans.times[-2]))
    return found


def _while_logged(span: slice, times: Array, batch_tag_times: Array) -> slice:
    """Some plants log nothing between batches. A batch tag that is sent over and over then shows the end."""
    stamps = batch_tag_times[
        batch_tag_times.searchsorted(times[span.start]) : batch_tag_times.searchsorted(times[span.stop - 1], "right")
    ]
    if len(stamps) < MIN_REPEATED_SAMPLES:
        return span
    return slice(span.start, min(span.stop, int(times.searchsorted(stamps[-1] + np.diff(stamps).max()))))


def _results(labs: list[LabResult], tag: str, config: Config) -> Array:
    """Rows of sample time and value."""
    low, high = config.tag(tag).range or (-ABSURD, ABSURD)
    results = np.array([(lab.sampled, lab.value) for lab in current_results(labs, tag)], dtype=np.float64).reshape(
        -1, 2
    )
    return results[(low <= results[:, 1]) & (results[:, 1] <= high)]


def _next_starts(starts: Array, ends: Array, batch_tag_times: Array) -> Array:
    """When the next batch starts, or may have started unseen.

    The lab's export can go on where the history has a gap or has ended. There the usual idle time is assumed.
    """
    idle = float(np.median(starts[1:] - ends[:-1])) if len(starts) > 1 else 0.0
    stamps = np.union1d(batch_tag_times, ends)
    before_gaps = stamps[np.diff(stamps, append=np.inf) > idle + np.median(ends - starts) / 2]
    unseen = np.maximum(before_gaps[before_gaps.searchsorted(ends)], ends + idle)
    return np.asarray(np.minimum(np.append(starts[1:], np.inf), unseen))


def _final_results(results: Array, starts: Array, last_ages: Array, batch_tag_times: Array) -> Array:
    """Each batch's last result from near its end until the next batch starts; NaN where it has none."""
    sampled, values = results.T
    ends, usual = starts + last_ages, float(np.median(last_ages))
    next_starts = _next_starts(starts, ends, batch_tag_times)
    # Where only the product is sampled, a sample early in a batch is of the batch before.
    batch_of_lab = starts.searchsorted(sampled, "right") - 1
    share = (sampled - starts[batch_of_lab]) / np.maximum(last_ages[batch_of_lab], 1e-9)
    share = share[(batch_of_lab >= 0) & (sampled < next_starts[batch_of_lab])]
    product_only = len(share) < 1.5 * len(starts) and np.sum(
        (share > 0.5) & (share < MIN_FINAL_AGE_SHARE)
    ) <= 0.1 * len(share)
    spilling = next_starts + 0.5 * np.append(last_ages[1:], usual) if product_only else next_starts
    first = sampled.searchsorted(starts + MIN_FINAL_AGE_SHARE * last_ages)
    own, spilt = (sampled.searchsorted(np.minimum(close, ends + usual)) for close in (next_starts, spilling))
    chosen = np.where(own > first, own - 1, np.where(spilt > first, first, -1))
    return np.asarray(np.append(values, np.nan)[chosen])


def _held(values: Array) -> Array:
    """A lost value is the last good one, or the first where there is none yet."""
    good = np.flatnonzero(np.isfinite(values))
    return np.asarray(values[good[(good.searchsorted(np.arange(len(values)), "right") - 1).clip(0)]])
