"""From history and labs to past batches. The engine's batch tracking says where each starts."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from estimand.advice.final_results import final_results
from estimand.advice.phase_runs import BatchPhases, PhaseRun, last_known, longest_silence, read_phases
from estimand.config.advice_entry import AdviceSource
from estimand.config.root import Config
from estimand.config.sensors import SensorConfig
from estimand.engine.lab_checks import is_possible
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.series import History
from estimand.models.basis import Array
from estimand.offline.from_history import HistoryScanner, RunningScans, check_age_pace
from estimand.offline.tag_limits import limits_from_samples
from estimand.training.prepare import current_results

MAX_LOST_SHARE = 0.1  # the share of a batch over which a tag's last value may stand in
MIN_REPEATED_SAMPLES = 10  # samples in one batch; a tag that is sent only on change has fewer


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
    phases: tuple[PhaseRun, ...] = ()
    """In order; none without a phase tag."""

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
        tag: final_results(_results(labs, tag, config), starts, lengths - source.every, batch_tag_times)
        for tag in source.labs
    }
    # The history may stop at a batch's last scan, so one of the usual length counts as finished.
    usual = float(np.median(lengths[:-1])) if len(spans) > 1 else np.inf
    running = scans.times[-1] == last_time and lengths[-1] < usual - source.every
    phases = _phases(source, config, history, [(scans.times[span], scans.ages[span]) for span in spans])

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
        elif phases[index].lost_share > MAX_LOST_SHARE:
            why = f"{source.batch.phase} has no usable value for over {MAX_LOST_SHARE:.0%} of it"
            left_out.append(ExcludedBatch(name, why))
        elif phases[index].change_unseen:
            left_out.append(ExcludedBatch(name, f"{source.batch.phase} was lost when a phase began"))
        elif missing:
            left_out.append(ExcludedBatch(name, f"no usable result of {missing[0]} was sampled at its end"))
        else:
            columns = [last_known(column, np.flatnonzero(np.isfinite(column))) for column in x.T]
            values = dict(zip(source.tags, columns, strict=True))
            quality = {tag: float(finals[tag][index]) for tag in source.labs}
            ages = np.maximum.accumulate(scans.ages[span])
            batches.append(PastBatch(name, ages, float(ages[-1] + source.every), values, quality, phases[index].runs))
    return Past(batches, left_out)


def _phases(
    source: AdviceSource, config: Config, history: History, scans: list[tuple[Array, Array]]
) -> list[BatchPhases]:
    """`scans` holds each batch's scan times and ages."""
    if not (tag := source.batch.phase):
        return [BatchPhases((), 0.0, False)] * len(scans)
    if not history.get(tag):
        raise InputError(f"the history has no value of {tag}; export it, or remove 'phase'")
    stale_after = config.tag(tag).stale_after or longest_silence(history[tag])
    rising = [(times, np.maximum.accumulate(ages)) for times, ages in scans]
    return read_phases(history[tag], stale_after, source.every, rising)


def _scan(source: AdviceSource, config: Config, history: History) -> RunningScans:
    """As a sensor on these tags would."""
    batch = source.batch.model_copy(update={"phase": None})  # a lost phase must not hide the batch
    sensor = SensorConfig.model_construct(inputs=source.tags, lab="", every=source.every, batch=batch)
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
    bounds = config.tag(tag).range
    rows = [
        (lab.sampled, lab.value)
        for lab in current_results(labs, tag)
        if lab.value is not None and is_possible(lab.value, bounds, log=False)
    ]
    return np.array(rows, dtype=np.float64).reshape(-1, 2)
