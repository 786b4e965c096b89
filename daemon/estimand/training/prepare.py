"""From history and labs to what a fit works on: clean scans, and each lab matched with its scan or excluded."""

from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from estimand.config.root import Config
from estimand.config.sensors import SensorConfig
from estimand.config.signals import BASE
from estimand.engine.alignment import AlignedScans, align
from estimand.engine.calculations import slopes
from estimand.engine.features import BRIDGED_SHARE
from estimand.engine.input_checks import TagLimits, max_lost_inputs
from estimand.engine.lab_checks import is_possible
from estimand.engine.model import LabMatchWindow
from estimand.engine.scan_table import ScanTable, runs
from estimand.engine.types import LabResult
from estimand.history.series import History
from estimand.models.basis import Array
from estimand.offline.from_history import FlaggedSeries, HistoryScanner, RunningScans
from estimand.offline.tag_limits import limits_from_samples, with_limits_from_scans
from estimand.progress import Progress
from estimand.times import parse_period
from estimand.training.analyser_fit import STALE_CYCLES, fit_analyser
from estimand.training.data import ExcludedLab, PoolLayout, TrainingData
from estimand.training.data_checks import check_labs, check_scans
from estimand.training.final_results import final_marks, kind_and_window, unfinished_marks
from estimand.training.phase_fit import fit_phases
from estimand.training.scan_interval import SCANS_A_SAMPLE, training_interval, with_interval
from estimand.training.support import describe, shutdowns, supported

SETTLING_CYCLES = 12  # of an analyser: the longest for which its results are left out after a start-up
MAX_UPSET_SHARE = 0.1  # of its results; more than that are a way in which the unit runs


def _with_columns(scans: AlignedScans, columns: list[int]) -> AlignedScans:
    if columns == list(range(scans.values.shape[1])):
        return scans
    return replace(scans, values=scans.values[:, columns], health=scans.health[:, columns])


def current_results(labs: list[LabResult], tag: str) -> list[LabResult]:
    """The last word on each sample, in the order of sampling."""
    latest = {lab.sampled: lab for lab in labs if lab.tag == tag}
    return sorted((lab for lab in latest.values() if lab.value is not None), key=lambda lab: lab.sampled)


def prepare(
    name: str,
    config: Config,
    history: History,
    labs: list[LabResult],
    progress: Progress,
    part: slice = slice(None),
    layout: PoolLayout | None = None,
) -> TrainingData:
    """`part` keeps to some of the results, in the order of their sample times. A pool's unit may have few or none."""
    settings = config.sensors[name]
    limits = limits_from_samples(history, settings.tags, settings.batch)
    interval = layout.interval if layout else training_interval(name, config, history, limits)
    scanning = with_interval(config, name, interval)

    def scan_and_match() -> tuple[TrainingData, ScanTable]:
        running = HistoryScanner(name, scanning, history, limits).running_scans(
            partial(progress, "scanning the history")
        )
        check_scans(name, config, running)
        return _match_labs(name, config, history, labs, running, limits, interval, part, layout)

    data, scans = scan_and_match()
    if settings.optional_inputs:  # these scans only serve to choose among them
        return data
    # How far a tag steps and how long it rests are learnt where labs show that the unit was running.
    spikes = False
    follows_on = np.append(False, (np.diff(scans.times) < 1.5 * interval) & (np.diff(scans.batch_keys) == 0))
    signals = settings.signals
    analogue = set(signals.behind(*settings.model_inputs)).intersection(signals.measured).difference(signals.texts)
    for tag, column in zip(signals.columns, scans.values.T, strict=True):
        if tag in analogue and tag not in config.sensors:
            limits[tag] = with_limits_from_scans(
                limits[tag], np.where(data.supported, column, np.nan), follows_on, interval
            )
            spikes |= bool((np.abs(np.diff(column)) > limits[tag].largest_step).any())
    if data.analyser:  # a link may send it only once a cycle, whatever the export did
        for tag in set(settings.tags).difference(settings.awaited_tags).intersection(limits):
            stale_after = max(limits[tag].stale_after, STALE_CYCLES * data.analyser.cycle)
            limits[tag] = replace(limits[tag], stale_after=stale_after)
    return scan_and_match()[0] if spikes else data  # the first pass could not know them


def _match_labs(
    name: str,
    config: Config,
    history: History,
    labs: list[LabResult],
    running: RunningScans,
    limits: dict[str, TagLimits],
    interval: float,
    part: slice,
    layout: PoolLayout | None,
) -> tuple[TrainingData, ScanTable]:
    """Also gives the same scans with all their columns, not only the model's inputs."""
    settings = config.sensors[name]
    phases = None
    if settings.phase:
        phases = layout.phases if layout else fit_phases(name, settings.phase, running.table, interval)
        phases = phases and replace(phases, tag=settings.phase)
    whole = align(running.table, phases, interval)
    columns = [settings.signals.columns.index(tag) for tag in settings.model_inputs]
    may_be_lost = len(columns) - 1 if settings.optional_inputs else max_lost_inputs(len(columns))
    estimable = np.isnan(whole.values)[:, columns].sum(axis=1) <= may_be_lost
    needed_texts = set(filter(None, [settings.grade, settings.phase]))
    for run in runs(whole.texts) if needed_texts else ():
        estimable[run] &= needed_texts <= dict(whole.texts[run.start]).keys()
    whole = whole if estimable.all() else whole[estimable]
    scans = _with_columns(whole, columns)

    own = current_results(labs, settings.lab) if settings.lab else []
    past = fit_analyser(name, config, running.table, interval, own) if settings.analyser else None
    own = (past.results if past else own)[part]
    # Among thinned scans, the one that has seen the same samples as a lab is the next.
    sampled = np.array([lab.sampled for lab in own]) + (interval - settings.every)
    if layout:
        kind, window = layout.kind, layout.window
    else:
        kind, window = kind_and_window(name, settings, scans, sampled, np.array([lab.value for lab in own]), interval)
    rows = (LabMatchWindow(0.999 * interval) if past else window).match(scans.times, scans.aligned_ages, sampled)
    data = TrainingData(
        kind=kind,
        inputs=settings.model_inputs,
        tag_limits=limits,
        interval=interval,
        resolution=interval if interval == settings.every else SCANS_A_SAMPLE * interval,
        scans=scans,
        supported=np.ones(len(scans), bool),
        first_time=running.first_time,
        last_time=running.last_time,
        labs=own,
        lab_rows=rows,
        lab_window=window,
        excluded=[],
        notes=[f"batch {batch} is left out: its start is not in the history" for batch in running.unknown_starts],
        grade_tag=settings.grade,
        stopped=running.stopped,
        phases=phases,
    )
    if kind.final:
        data = _with_assays_apart(settings, config, data, sampled)
        own, rows = data.labs, data.lab_rows
    recorded = settings.batch is not None and isinstance(history[settings.batch.tags[0]], FlaggedSeries)
    reasons = _exclusion_reasons(name, config, data, recorded)
    kept = [index for index, why in enumerate(reasons) if not why]
    excluded = data.excluded + [ExcludedLab(lab, why) for lab, why in zip(own, reasons, strict=True) if why]
    if past:
        excluded += [
            ExcludedLab(result, "the analyser leapt away and back, as in a calibration") for result in past.calibrations
        ]
        as_shown = {result.sampled: result for result in past.as_shown}
        data = replace(data, analyser=past.analyser, as_shown=as_shown, notes=data.notes + past.notes)
    data = replace(data, labs=[own[index] for index in kept], lab_rows=rows[kept], excluded=excluded)
    if not layout:
        check_labs(name, settings, data)
    if settings.optional_inputs or not data.labs:
        return data, whole
    data = _with_support(name, config, _without_start_ups(data) if past else data)
    at_labs = whole[data.lab_rows]
    return replace(data, base_slopes=_base_slopes(settings, at_labs), signals_at_labs=at_labs), whole


def _with_assays_apart(settings: SensorConfig, config: Config, data: TrainingData, sampled: Array) -> TrainingData:
    scans, rows, log = data.scans, data.lab_rows, settings.scale == "log"
    is_final, doubts = final_marks(scans, rows, sampled, data.values, data.lab_window)
    is_assay = (rows >= 0) & ~is_final
    if is_assay.any():
        is_assay |= unfinished_marks(scans, rows, ~is_assay & (rows >= 0), data.last_time)
    bounds = config.tag(settings.result_tag).range
    usable = is_assay & np.array([is_possible(value, bounds, log=log) for value in data.values.tolist()], bool)
    usable[list(doubts)] = False
    data = replace(data, excluded=[ExcludedLab(data.labs[place], why) for place, why in doubts.items()])
    labs, assays = list(compress(data.labs, ~is_assay)), list(compress(data.labs, usable))
    return replace(data, labs=labs, lab_rows=rows[~is_assay], assays=assays, assay_rows=rows[usable])


def _base_slopes(settings: SensorConfig, at_labs: ScanTable) -> dict[str, tuple[float, float]]:
    signals, found = settings.signals, {}
    for tag in set(signals.behind(BASE)).intersection(settings.inputs) if settings.base else ():
        step = 1e-4 * float(np.nanstd(at_labs.values[:, signals.columns.index(tag)])) + 1e-7
        parts = [
            slopes(signals, BASE, at_labs.values[rows], at_labs.texts[rows.start], tag, step)
            for rows in runs(at_labs.texts)
        ]
        gains = np.concatenate(parts)
        if settings.scale == "log":
            gains /= at_labs.values[:, signals.columns.index(BASE)]
        if np.isfinite(gains).any():
            found[tag] = float(np.nanmin(gains)), float(np.nanmax(gains))
    return found


def _without_start_ups(data: TrainingData) -> TrainingData:
    """Unlike a lab, an analyser samples on while the unit starts or trips. The filters take a while to forget that."""
    if data.kind.batched or not data.analyser:
        return data
    scans, sampled = data.scans, data.scans.times[data.lab_rows]
    is_usual, in_upset = supported(scans.values, scans.values[data.lab_rows]), np.zeros(len(sampled), bool)
    for rows in (rows for rows in runs(is_usual) if not is_usual[rows.start]):
        start, end = scans.times[rows.start], scans.times[rows.stop - 1]
        settled_at = end + min(2 * (end - start), SETTLING_CYCLES * data.analyser.cycle)
        in_upset |= (sampled >= start) & (sampled <= settled_at)
    if in_upset.mean() > MAX_UPSET_SHARE:
        return data
    why = "the inputs were unlike those at all other results, or had just been, as in a start-up"
    return replace(
        data,
        labs=list(compress(data.labs, ~in_upset)),
        lab_rows=data.lab_rows[~in_upset],
        excluded=data.excluded + [ExcludedLab(lab, why) for lab in compress(data.labs, in_upset)],
    )


def _with_support(name: str, config: Config, data: TrainingData) -> TrainingData:
    scans, notes = data.scans, data.notes
    support = data.supported.copy()
    # A batch is told by its tags, and passes through states on purpose in which it is never sampled.
    if not data.kind.batched and len(data.labs) > 1:
        support = supported(scans.values, scans.values[data.lab_rows])
        lab_gap = float(np.median(np.diff(scans.times[data.lab_rows])))
        if periods := shutdowns(scans.times, support, lab_gap):
            down = f"the unit was down, or unlike it was at any lab, from {describe(periods)}"
            notes = [*notes, f"{down}; in such a state the estimate is not good"]
    for start, end in (parse_period(*period, config.zone) for period in config.sensors[name].leave_out):
        support[(scans.times >= start) & (scans.times <= end)] = False
    return replace(data, supported=support, notes=notes)


def _exclusion_reasons(name: str, config: Config, data: TrainingData, recorded: bool) -> list[str]:
    """For each lab; empty where it is used. `recorded` says that the batches come from the daemon's record."""
    settings, scans, rows = config.sensors[name], data.scans, data.lab_rows.tolist()
    periods = [parse_period(*period, config.zone) for period in settings.leave_out]
    batch_starts = np.array([batch.start for batch in scans.batch_rows()])

    def reason(lab: LabResult, row: int) -> str:
        assert lab.value is not None
        if any(start <= lab.sampled <= end for start, end in periods):
            return "in a period under 'leave_out'"
        if not settings.analyser and not is_possible(
            lab.value, config.tag(lab.tag).range, settings.limits, log=settings.scale == "log"
        ):
            return "outside the tag's range, the sensor's limits or the log scale"
        if row < 0 and not data.first_time <= lab.sampled <= data.last_time + data.lab_window.within:
            return "outside the span of the history"
        if row < 0 and settings.running:
            return "the unit was not running, or had too few inputs, at its sample time"
        if row < 0 and settings.batch:
            return "no batch of known age, or too few inputs, at its sample time"
        if row < 0:
            return "too few inputs then"
        if recorded:  # its integrals would rest on values held while the daemon was down
            seen = (row - batch_starts[batch_starts.searchsorted(row, "right") - 1]) * data.interval
            if scans.ages[row] - seen > max(BRIDGED_SHARE * scans.ages[row], 2 * data.interval):
                return f"over {BRIDGED_SHARE:.0%} of the batch went unseen"
        return ""

    return list(map(reason, data.labs, rows))
