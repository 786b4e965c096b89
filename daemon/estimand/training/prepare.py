"""From history and labs to what a fit works on: clean scans, and each lab paired with its scan or left out."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from estimand.config.root import Config
from estimand.engine.input_checks import TagLimits
from estimand.engine.lab_matching import pair
from estimand.engine.model import LabMatchWindow
from estimand.engine.model_runner import is_possible
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.series import History
from estimand.models.basis import Array, Indices
from estimand.offline.from_history import Scans, scan_history
from estimand.offline.playback import Progress
from estimand.offline.tag_limits import despiked, sampling_habits, with_motion
from estimand.times import format_duration, format_time, parse_period
from estimand.words import counted

MIN_LABS = 15
MIN_BATCHES = 3
MIN_VALID = 0.5  # the share of scans in which an input must have a value


class ExcludedLab(NamedTuple):
    lab: LabResult
    why: str


@dataclass(frozen=True, eq=False)
class TrainingData:
    inputs: tuple[str, ...]
    habits: dict[str, TagLimits]
    scans: Scans
    """Those with an estimate; a lost input is NaN."""
    labs: list[LabResult]
    at: Indices
    """Each lab's scan."""
    left_out: list[ExcludedLab]
    reach: LabMatchWindow
    final: bool
    notes: list[str]

    @property
    def values(self) -> Array:
        return np.array([lab.value for lab in self.labs], dtype=np.float64)

    @property
    def lengths(self) -> Array:
        return _lengths(self.scans)


def current_results(labs: list[LabResult], tag: str) -> list[LabResult]:
    """The last word on each sample, in the order of sampling."""
    latest = {lab.sampled: lab for lab in labs if lab.tag == tag}
    return sorted((lab for lab in latest.values() if lab.value is not None), key=lambda lab: lab.sampled)


def prepare(name: str, config: Config, history: History, labs: list[LabResult], progress: Progress) -> TrainingData:
    settings = config.sensors[name]
    habits = sampling_habits(history, settings.tags, settings.batch)
    scans = scan_history(name, config, history, habits, partial(progress, "scanning the history"))
    _check_scans(name, config, scans)
    joined = np.append(False, (np.diff(scans.times) < 1.5 * settings.every) & (np.diff(scans.serials) == 0))
    for tag, values in zip(settings.inputs, scans.x.T, strict=True):
        if tag in habits and tag not in config.sensors:
            habits[tag] = with_motion(habits[tag], values, joined, settings.every)
            values[:] = despiked(values, joined, habits[tag], settings.every)
    scans = scans.estimable()
    notes = [f"batch {batch} is left out: its start is not in the history" for batch in scans.unknown_starts]

    own = current_results(labs, settings.lab)
    sampled = np.array([lab.sampled for lab in own])
    reach, final = LabMatchWindow(1.5 * settings.every), settings.quality == "final"
    if settings.batch and len(scans.times):
        lengths = _lengths(scans)
        at_end = LabMatchWindow(float(np.median(lengths)), 0.8 * float(np.quantile(lengths, 0.1)))
        final = final or (settings.quality == "auto" and _one_at_each_end(scans, sampled, at_end))
        reach = _final_reach(name, scans, sampled, at_end, settings.every) if final else reach
    at = pair(scans.times, scans.ages, sampled, reach)
    reasons = [_objection(name, config, lab, scan, scans, reach) for lab, scan in zip(own, at.tolist(), strict=True)]
    if final and settings.quality == "final":
        for index in np.flatnonzero(at >= 0):
            if index + 1 < len(at) and at[index + 1] >= 0 and scans.serials[at[index + 1]] == scans.serials[at[index]]:
                reasons[index] = reasons[index] or "a later result gives its batch's final quality"
    kept = [index for index, why in enumerate(reasons) if not why]
    left_out = [ExcludedLab(lab, why) for lab, why in zip(own, reasons, strict=True) if why]
    study = TrainingData(
        settings.inputs, habits, scans, [own[i] for i in kept], at[kept], left_out, reach, final, notes
    )
    _check_labs(name, config, study)
    return study


def with_inputs(study: TrainingData, columns: list[int]) -> TrainingData:
    inputs = tuple(study.inputs[column] for column in columns)
    return replace(study, inputs=inputs, scans=replace(study.scans, x=study.scans.x[:, columns]))


def _lengths(scans: Scans) -> Array:
    return np.array([scans.ages[span.stop - 1] for span in scans.spans()])


def _one_at_each_end(scans: Scans, sampled: Array, reach: LabMatchWindow) -> bool:
    within = sampled[(sampled >= scans.times[0]) & (sampled <= scans.times[-1] + reach.within)]
    at = pair(scans.times, scans.ages, within, reach)
    at, within = at[at >= 0], within[at >= 0]
    ends = np.array([span.stop - 1 for span in scans.spans()])
    late = scans.ages[at] >= 0.9 * scans.ages[ends[ends.searchsorted(at)]]
    near = within - scans.times[at] <= np.diff(scans.times).max(initial=0) + 0.1 * reach.within
    return bool(len(at) and np.mean(late & near) > 0.8 and len(at) < 1.5 * len(np.unique(scans.serials[at])))


def _final_reach(name: str, scans: Scans, sampled: Array, widest: LabMatchWindow, every: float) -> LabMatchWindow:
    """No further past a batch's end than samples are drawn, or a short batch's lab would go to the one before it."""
    if widest.least_age < 2 * every:
        raise InputError(f"{name}: a batch lasts too few scans to estimate its final quality; shorten 'every'")
    at = pair(scans.times, scans.ages, sampled, widest)
    waits = np.append((sampled - scans.times[at])[at >= 0], 0.0)
    return replace(widest, within=min(1.5 * float(np.quantile(waits, 0.9)) + widest.within / 4, widest.within))


def _objection(name: str, config: Config, lab: LabResult, scan: int, scans: Scans, reach: LabMatchWindow) -> str:
    settings = config.sensors[name]
    for start, end in (parse_period(*period, config.zone) for period in settings.leave_out):
        if start <= lab.sampled <= end:
            return "in a period under 'leave_out'"
    assert lab.value is not None
    if not is_possible(lab.value, config.tag(lab.tag).range, settings.limits, log=settings.scale == "log"):
        return "outside the tag's range, the sensor's limits or the log scale"
    if scan >= 0:
        return ""
    if not scans.first_time <= lab.sampled <= scans.last_time + reach.within:
        return "outside the span of the history"
    return "no batch of known age, or too few inputs, at its sample time" if settings.batch else "too few inputs then"


def _check_scans(name: str, config: Config, scans: Scans) -> None:
    settings = config.sensors[name]
    if not len(scans.times):
        if settings.batch and scans.last_time > -np.inf:
            raise InputError(
                f"{name}: no batch starts in the history; {' and '.join(settings.batch.tags)} must be seen to change, "
                "so export a longer span"
            )
        raise InputError(f"{name}: the history has no scan at which every input has had a sample; export more")
    for tag, valid in zip(settings.inputs, np.isfinite(scans.x).mean(axis=0), strict=True):
        if valid < MIN_VALID * np.isfinite(scans.x).any(axis=1).mean() or not valid:
            raise InputError(
                f"{name}: the input {tag} has a usable value in only {valid:.0%} of the scans; "
                "check its samples, 'range' and 'stale_after', or remove it from the inputs"
            )
    if settings.batch and settings.batch.age:
        steps = np.diff(scans.serials) == 0
        pace = float(np.diff(scans.ages)[steps].sum() / max(np.diff(scans.times)[steps].sum(), settings.every))
        if not 0.5 < pace < 2:
            unit = format_duration(settings.batch.age_unit / pace) if pace > 0 else "the right unit"
            raise InputError(f"{name}: {settings.batch.age} does not keep time; set 'age_unit' to about {unit}")


def _check_labs(name: str, config: Config, study: TrainingData) -> None:
    settings, scans, count = config.sensors[name], study.scans, len(study.labs)
    if count < MIN_LABS:
        reasons = [left.why for left in study.left_out]
        lost = "".join(f"; {reasons.count(why)} left out: {why}" for why in dict.fromkeys(reasons))
        raise InputError(
            f"{name}: a fit needs at least {MIN_LABS} results of {settings.lab}, and does well from about 100; "
            f"{count} {'is' if count == 1 else 'are'} usable{lost}. "
            f"The history runs from {format_time(scans.first_time)} to {format_time(scans.last_time)}"
        )
    if settings.batch and (batches := len(np.unique(scans.serials[study.at]))) < MIN_BATCHES:
        raise InputError(
            f"{name}: a fit needs labs from at least {MIN_BATCHES} batches, and does well from about 20; "
            f"it found {counted(batches, 'batch')} with both a known start and labs"
        )
    if not np.ptp(study.values):
        raise InputError(f"{name}: every result of {settings.lab} is {study.values[0]:g}, so there is nothing to learn")
