"""Which sensors a history and its labs can support, and with which inputs: the choices behind `estimand init`."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from estimand.config.sensors import MAX_INPUTS
from estimand.engine.input_checks import STALE_SCANS, max_lost_inputs
from estimand.engine.types import LabResult
from estimand.history.batch_ids import Batches
from estimand.history.series import History, Series
from estimand.models.basis import Array, evenly
from estimand.offline.tag_limits import MARGIN, limits_from_samples
from estimand.times import format_duration, parse_duration
from estimand.training.data_checks import MIN_BATCHES, MIN_LABS
from estimand.training.prepare import current_results
from estimand.training.suggest_analyser import AnalyserTag, as_analyser
from estimand.training.suggest_batch import (
    BatchTags,
    age_of,
    as_clock,
    codes_by_batch,
    suggest_age,
    suggest_phase,
    suggest_recipe,
)
from estimand.training.suggest_exclusions import COPY, Results, lab_fault, name_fault, tag_fault
from estimand.training.suggest_grade import CodedTag, coded_tags, suggest_grade
from estimand.training.suggest_running import Running, suggest_running
from estimand.training.support import Period, shutdowns, supported

INTERVALS = "10ms 20ms 50ms 100ms 200ms 500ms 1s 2s 5s 10s 15s 30s 1min 2min 3min 5min 10min 15min 20min 30min"
INTERVALS += " 1h 2h 3h 4h 6h 8h 12h 24h 7d"
DECIMAL_INTERVALS = "3s 6s 12s 36s 6min 12min"  # as 0.1 min or 0.2 h; only for a history with just that step
JUDGED_TIMES = 5000  # at which the tags are judged
MAX_SCANS = 600_000  # a year of minutes; a fit's time grows with them
MIN_VALID = 0.6  # a margin over what a fit demands, since only some times are judged
MAX_LABS_LOST = 0.2  # scans start once every input has a sample, so a late tag costs the labs before it
SPARSE = 1 / 3  # of the samples of the busiest tag, which an assay has at most
HELD_OUT = 0.25  # of the labs
MIN_LABS_HELD_OUT, MIN_LABS_BEFORE = 5, 2 * MIN_LABS  # a fit may find fewer than are counted here


@dataclass(frozen=True)
class SensorSuggestion:
    """One sensor to write into the config."""

    lab: str
    results: int
    inputs: list[str]
    every: str
    running: Running | None = None
    grade: str | None = None
    analysers: tuple[AnalyserTag, ...] = ()
    """The tags that read like the lab. Those that hold their results are no inputs."""
    hold_out_from: float | None = None
    """A time that leaves enough before it for a fit, and enough after it for a test."""


@dataclass
class ConfigSuggestion:
    """What `estimand init` proposes."""

    sensors: list[SensorSuggestion] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """The names of tags and labs, by the reason."""
    batch: BatchTags | None = None
    """The tags that tell the batch, for all the sensors."""
    shutdowns: dict[str, list[Period]] = field(default_factory=dict)
    """By lab: the periods in which the inputs were unlike those at any of its results."""

    def leave_out(self, name: str, why: str) -> None:
        self.left_out.setdefault(why, []).append(name)

    @property
    def hold_out_from(self) -> float | None:
        """One time for all the sensors."""
        times = [sensor.hold_out_from for sensor in self.sensors if sensor.hold_out_from is not None]
        return max(times) if len(times) == len(self.sensors) else None


@dataclass(frozen=True, eq=False)
class _Tags:
    """What the history offers to every sensor."""

    usable: History
    step: float
    holds: dict[str, float]
    coded: dict[str, CodedTag]
    batches: Batches | None
    recipe: str | None
    every: str | None
    """The scan interval, where it is given."""


def usual_step(history: History) -> float:
    steps = [float(np.median(np.diff(series.times))) for series in history.values() if len(series) > 1]
    return float(np.quantile(steps, 0.25, method="lower")) if steps else 0.0


def suggest_config(
    history: History,
    labs: list[LabResult],
    ids: dict[str, Batches],
    batch: str | None,
    texts: History | None = None,
    *,
    continuous: bool = False,
    every: str | None = None,
) -> ConfigSuggestion:
    """`ids` holds the tags that look like batch ids, and `batch` is the one to use. `texts` has tags read as text.

    Without an id, an age that resets makes it a batch unit, unless it is known to be `continuous`.
    """
    found, results = ConfigSuggestion(), {}
    for tag in dict.fromkeys(lab.tag for lab in labs):
        own = Results(*np.array([(lab.sampled, lab.reported, lab.value) for lab in current_results(labs, tag)]).T)
        if why := name_fault(tag) or lab_fault(tag, own, tag.casefold() in map(str.casefold, ids)):
            found.leave_out(tag, why)
        else:
            results[tag] = own
    lab_names, usable = {tag.casefold() for tag in results}, {}
    others = {tag: one for tag, one in history.items() if tag not in ids and tag.casefold() not in lab_names}
    others = {tag: one for tag, one in others.items() if not name_fault(tag)}
    clocks = {tag: clock for tag, series in others.items() if (clock := as_clock(tag, series))}
    age = None if batch or continuous else suggest_age(clocks, others)
    batches = ids[batch] if batch else clocks[age].batches() if age else None
    if batch and batches and not batches.first_start_seen and (age := age_of(batches, clocks)):
        batches = replace(batches, first_start_seen=True)
    sequences = {
        tag: codes
        for tag, series in others.items()
        if batches and tag not in clocks and (codes := codes_by_batch((texts or {}).get(tag, series), batches))
    }
    phase, most_samples = suggest_phase(sequences), max(map(len, history.values()), default=0)
    if batches:
        found.batch = BatchTags(batch, age, clocks[age].unit if age else None, phase)
    for tag, series in history.items():
        if tag in (batch, age, phase):
            continue
        if tag in ids:
            why = "looks like a batch id; --batch chooses one"
        elif tag in clocks:
            why = "only the time since a start"
        elif not (why := "is a lab result" if tag.casefold() in lab_names else name_fault(tag)):
            why = tag_fault(series, results, SPARSE * most_samples)
        if why:
            found.leave_out(tag, why)
        else:
            usable[tag] = series
    for tag in _assays(usable, results) if batches else ():
        found.leave_out(tag, "sampled only with the lab, so it is an assay and no measurement")
        del usable[tag]
    step = usual_step(usable)
    copies = {tag for why, names in found.left_out.items() if why.startswith(COPY) for tag in names}
    coded = coded_tags(
        {tag: one for tag, one in others.items() if tag != phase and tag not in clocks}, texts or {}, step
    )
    coded = {tag: one for tag, one in coded.items() if tag not in copies}
    recipe = suggest_recipe({tag: codes for tag, codes in sequences.items() if tag not in copies})
    tags = _Tags(usable, step, _holds(usable), coded, batches, recipe, every)
    for tag, own in results.items():
        _propose(found, tag, own, tags)
    _take_out_grades(found)
    return found


def _assays(tags: History, results: dict[str, Results]) -> list[str]:
    """A table of batches has its other assays beside the lab's, and live they would come as late as it does."""
    most = max(map(len, tags.values()), default=0)
    return [
        tag
        for tag, series in tags.items()
        if len(times := series.times[np.isfinite(series.values)]) <= SPARSE * most
        if any(np.isin(times, own.sampled).mean() > 0.8 for own in results.values())
    ]


def _take_out_grades(found: ConfigSuggestion) -> None:
    """A grade is read as text, so it can be an input of no sensor."""
    grades = {sensor.grade for sensor in found.sensors}
    left_out = {why: [name for name in names if name not in grades] for why, names in found.left_out.items()}
    found.left_out = {why: names for why, names in left_out.items() if names}
    found.sensors = [replace(one, inputs=[tag for tag in one.inputs if tag not in grades]) for one in found.sensors]


def _holds(tags: History) -> dict[str, float]:
    """How long each tag's samples hold. The silence after the last is not usual: the tag may have been retired."""
    limits = limits_from_samples(tags, list(tags))
    return {tag: min(one.stale_after, MARGIN * np.diff(tags[tag].times).max()) for tag, one in limits.items()}


def _propose(found: ConfigSuggestion, lab: str, own: Results, offered: _Tags) -> None:
    tags, step, batches = offered.usable, offered.step, offered.batches
    if not tags:
        return found.leave_out(lab, "a lab with no usable input")
    clock = max(tags.values(), key=len).times
    every = offered.every or _interval(step, float(np.median(np.diff(own.sampled))), float(np.ptp(clock)), batches)
    least = STALE_SCANS * parse_duration(every)
    holds = {tag: max(hold, least) for tag, hold in offered.holds.items()}
    times = batches.running(clock) if batches else clock
    times = times[evenly(len(times), JUDGED_TIMES)]
    begin = float(np.median([series.times[0] for series in tags.values()]))
    own = own[(own.sampled >= begin) & (own.sampled <= clock[-1] + (batches.length if batches else 0))]
    if len(own.sampled) < MIN_LABS or not len(times):
        return found.leave_out(lab, f"a lab with fewer than {MIN_LABS} results within the history")
    seen = {tag: _held(series, times, holds[tag]) for tag, series in tags.items()}
    at_labs = {tag: _held(series, own.sampled, holds[tag]) for tag, series in tags.items()}
    alike = [one for tag in tags if (one := as_analyser(tag, tags[tag], step, own.sampled, own.values))]
    # With no other tag, a held analyser is all that a sensor has to go on.
    analysers = [one.tag for one in alike if one.delay is not None and len(alike) < len(tags)]
    for tag in analysers:
        found.leave_out(tag, f"an analyser of {lab}, which as an input would give a fit the answer")
    inputs = _inputs(found, {tag: values for tag, values in seen.items() if tag not in analysers}, tags, own.sampled)
    if not inputs:
        return found.leave_out(lab, "a lab with no usable input")

    usable = own.sampled >= max(tags[tag].times[0] for tag in inputs)
    if batches:
        # The first batch may have begun before the history did.
        usable &= batches.latest(own.sampled) >= (batches.starts[0] <= clock[0] and not batches.first_start_seen)
        if len(np.unique(batches.latest(own.sampled[usable]))) < MIN_BATCHES:
            return found.leave_out(lab, f"a lab with results from fewer than {MIN_BATCHES} whole batches")
    else:
        usable &= np.isnan([at_labs[tag] for tag in inputs]).sum(axis=0) <= max_lost_inputs(len(inputs))
    if usable.sum() < MIN_LABS:
        return found.leave_out(lab, f"a lab with fewer than {MIN_LABS} results while the inputs were good")

    running, measured = None, [tag for tag in inputs if tag not in offered.coded]
    if not batches:
        x, sampled = np.column_stack([seen[tag] for tag in inputs]), own.sampled[usable]
        support = supported(x, np.column_stack([at_labs[tag][usable] for tag in inputs]))
        running = suggest_running(times, seen, sampled, {tag: at_labs[tag][usable] for tag in measured})
        if running and np.count_nonzero(usable & (at_labs[running.tag] > running.threshold)) < MIN_LABS:
            running = None
        if running:
            usable &= ~(at_labs[running.tag] <= running.threshold)
            is_down = seen[running.tag] <= running.threshold
            support, seen = support | is_down, {tag: np.where(is_down, np.nan, seen[tag]) for tag in inputs}
        found.shutdowns[lab] = shutdowns(times, support, float(np.median(np.diff(sampled))))
    own, at_labs = own[usable], {tag: at_labs[tag][usable] for tag in inputs}

    ages = own.sampled - batches.starts[batches.latest(own.sampled)] if batches else None
    coded = {tag: one for tag, one in offered.coded.items() if measured and _may_be_grade(one, own.sampled, batches)}
    if grade := suggest_grade(coded, own.sampled, own.values, at_labs, ages):
        own = own[coded[grade].rows(own.sampled) >= 0]
    elif set(inputs) != {offered.recipe}:
        grade = offered.recipe
    hold_out_from = _hold_out_from(own, times, [seen[tag] for tag in inputs], batches)
    sensor = SensorSuggestion(lab, len(own.sampled), inputs, every, running, grade, tuple(alike), hold_out_from)
    return found.sensors.append(sensor)


def _may_be_grade(tag: CodedTag, sampled: Array, batches: Batches | None) -> bool:
    """A batch has one recipe. A tag that steps within it is a phase or a set-point."""
    known = sampled[tag.rows(sampled) >= 0]
    if len(known) < MIN_LABS or not batches:
        return len(known) >= MIN_LABS
    early = (3 * batches.starts[batches.latest(known)] + known) / 4
    return bool(np.mean(tag.codes[tag.rows(known)] == tag.codes[tag.rows(early)]) > 0.9)


def _inputs(found: ConfigSuggestion, seen: dict[str, Array], tags: History, sampled: Array) -> list[str]:
    watched = np.isfinite(list(seen.values())).any(axis=0).sum()
    inputs: list[str] = []
    for tag, values in seen.items():
        values = values[np.isfinite(values)]
        if len(values) < max(MIN_VALID * watched, 1):
            found.leave_out(tag, "bad or silent for much of the time")
        elif np.mean(sampled < tags[tag].times[0]) > MAX_LABS_LOST:
            found.leave_out(tag, "starts late, so the earlier labs would be lost")
        elif not np.ptp(values):
            found.leave_out(tag, "constant while the unit runs")
        elif len(inputs) == MAX_INPUTS:
            found.leave_out(tag, f"a sensor has at most {MAX_INPUTS} inputs")
        else:
            inputs.append(tag)
    return inputs


def _hold_out_from(own: Results, times: Array, seen: list[Array], batches: Batches | None) -> float | None:
    """Just before a lab is drawn, or its batch starts."""
    first = min(round((1 - HELD_OUT) * len(own.sampled)), len(own.sampled) - MIN_LABS_HELD_OUT)
    start = own.sampled[max(first, min(MIN_LABS_BEFORE, len(own.sampled) - MIN_LABS_HELD_OUT))]
    if batches:
        start = batches.starts[batches.latest(np.array([start]))[0]]
    cut = math.ceil(start) - 1.0
    known = own[own.reported <= cut]
    enough = len(known.values) >= MIN_LABS + MIN_LABS_HELD_OUT and np.ptp(known.values) and cut < times[-1]
    if not enough or (batches and len(np.unique(batches.latest(known.sampled))) <= MIN_BATCHES):
        return None
    valid = np.isfinite(seen)[:, times <= cut]
    return cut if valid.sum(axis=1).min() >= MIN_VALID * valid.any(axis=0).sum() else None


def _held(series: Series, times: Array, hold: float) -> Array:
    rows = series.times.searchsorted(times, "right") - 1
    return np.where((rows >= 0) & (times - series.times[rows] <= hold), series.values[rows], np.nan)


def _interval(step: float, lab_gap: float, span: float, batches: Batches | None) -> str:
    """The history's own step; but scans of under a minute only where labs or batches are quick too."""
    pace = min(lab_gap, batches.length) if batches else lab_gap
    wanted = max(step, min(pace / 200, 60.0), span / MAX_SCANS, 0.01)
    if wanted == step and (exact := format_duration(round(step, 2))) in DECIMAL_INTERVALS.split():
        return exact
    return min(INTERVALS.split(), key=lambda text: abs(np.log(parse_duration(text) / wanted)))
