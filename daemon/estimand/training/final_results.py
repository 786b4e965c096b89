"""Whether a batch sensor's labs give the final quality, and then which of them do."""

from dataclasses import replace

import numpy as np
from scipy.stats import median_abs_deviation

from estimand.config.sensors import SensorConfig
from estimand.engine.alignment import AlignedScans
from estimand.engine.final_choice import NEAR_END, BatchResult, choose_final
from estimand.engine.model import LabMatchWindow, UnitKind
from estimand.engine.scan_table import runs
from estimand.errors import InputError
from estimand.models.basis import Array, Indices
from estimand.training.scan_interval import LAB_WINDOW_SCANS

RARE = 0.2  # in-process assays for each batch; so few are strays
BEFORE_START = 0.7  # of the idle time; a second sample from later than this may be of the next charge
MIN_LEVEL_BATCHES = 5
CLEAR_SPREADS = 4.5  # median deviations from the median, which are three standard deviations


def kind_and_window(
    name: str, settings: SensorConfig, scans: AlignedScans, sampled: Array, values: Array, interval: float
) -> tuple[UnitKind, LabMatchWindow]:
    at_its_scan = LabMatchWindow(LAB_WINDOW_SCANS * interval)
    if not settings.batch or not len(scans):
        return UnitKind.BATCH_RUNNING if settings.batch else UnitKind.CONTINUOUS, at_its_scan
    ends = _ends(scans)
    final_age = 0.8 * float(np.quantile(scans.aligned_ages[ends], 0.1))
    at_end = LabMatchWindow(float(np.median(scans.ages[ends])), final_age, final_age)
    is_running = settings.quality == "running" or settings.analyser
    if is_running or (settings.quality == "auto" and not _one_at_each_end(scans, sampled, at_end, interval)):
        return UnitKind.BATCH_RUNNING, at_its_scan
    if final_age < 2 * interval:
        raise InputError(f"{name}: a batch lasts too few scans to estimate its final quality; shorten 'every'")

    window = _with_doubts(replace(at_end, min_age=0.0), scans, sampled, values, at_its_scan.within)
    if window.start_level == window.end_level and _drawn_in_the_next_batch(scans, sampled, at_end, at_its_scan):
        window = at_end
    # No further past a batch's end than samples are drawn, or a short batch's lab would go to the one before it.
    rows = window.match(scans.times, scans.aligned_ages, sampled)
    is_final, _ = final_marks(scans, rows, sampled, values, window)
    waits = np.append((sampled - scans.times[rows])[is_final], 0.0)
    within = min(1.5 * float(np.quantile(waits, 0.9)) + at_end.within / 4, at_end.within)
    return UnitKind.BATCH_FINAL, replace(window, within=within)


def final_marks(
    scans: AlignedScans, rows: Indices, sampled: Array, values: Array, window: LabMatchWindow
) -> tuple[np.ndarray, dict[int, str]]:
    """Of results in the order of sampling, at these scans or at −1: the final ones, and why others are in doubt."""
    results = np.column_stack([scans.aligned_ages[rows], sampled - scans.times[rows], values])
    marks = np.zeros(len(rows), bool)
    doubts: dict[int, str] = {}
    for own in _by_batch(scans, rows):
        choice = choose_final(window, list(map(BatchResult._make, results[own].tolist())))
        if choice.final is not None:
            marks[own[choice.final]] = True
        doubts |= {own.item(place): why for place, why in choice.doubts.items()}
    return marks, doubts


def unfinished_marks(scans: AlignedScans, rows: Indices, is_final: np.ndarray, last_time: float) -> np.ndarray:
    """Marks the last of the final results if the data end too soon for it: before its batch, or before the true one."""
    marks, finals, ends = np.zeros(len(rows), bool), np.flatnonzero(is_final), _ends(scans)
    if len(finals) > 1:
        own_ends = ends[ends.searchsorted(rows[finals])]
        leads, lengths = scans.times[own_ends] - scans.times[rows[finals]], scans.ages[own_ends]
        is_cut_off = scans.times[own_ends[-1]] == last_time and lengths[-1] < np.quantile(lengths, 0.25)
        marks[finals[-1]] = is_cut_off or leads[-1] > leads[:-1].max()
    return marks


def _ends(scans: AlignedScans) -> Indices:
    return np.array([batch.stop - 1 for batch in scans.batch_rows()])


def _by_batch(scans: AlignedScans, rows: Indices) -> list[Indices]:
    """The places of each batch's results."""
    matched = np.flatnonzero(rows >= 0)
    return [matched[run] for run in runs(scans.batch_keys[rows[matched]])] if len(matched) else []


def _idle_times(scans: AlignedScans) -> Array:
    """From each batch's last scan to the start of the next; infinite for the last batch."""
    ends = _ends(scans)
    firsts = ends[:-1] + 1
    return np.append(scans.times[firsts] - scans.ages[firsts] - scans.times[ends[:-1]], np.inf)


def _with_doubts(
    window: LabMatchWindow, scans: AlignedScans, sampled: Array, values: Array, least_wait: float
) -> LabMatchWindow:
    """With what tells a result of the next batch from a final one: its level, and how late it is drawn."""
    rows = window.match(scans.times, scans.aligned_ages, sampled)
    first_assays, at_ends, before_starts = _landmarks(scans, rows, sampled, window.final_age)
    start_level, end_level = _levels(values[max(first_assays, before_starts, key=len)], values[at_ends])
    window = replace(window, start_level=start_level, end_level=end_level)
    idle_times = _idle_times(scans)[:-1]
    if len(first_assays) <= RARE * len(at_ends) or not at_ends or not len(idle_times):
        return window
    # Half-way from the next batch's start to its first assay, where both come early.
    before_next_assay = np.quantile(idle_times, 0.1) + np.quantile(scans.ages[rows[first_assays]], 0.1) / 2
    usual_wait = 2 * np.quantile((sampled - scans.times[rows])[at_ends + before_starts], 0.75) + least_wait
    return replace(window, sure_within=float(max(before_next_assay, usual_wait)))


def _landmarks(
    scans: AlignedScans, rows: Indices, sampled: Array, final_age: float
) -> tuple[list[int], list[int], list[int]]:
    """Each batch's first assay, its first result from the end, and a further one from just before the next start."""
    ends, ages = _ends(scans), scans.aligned_ages[rows]
    batches = ends.searchsorted(rows)
    is_near_end = ages >= NEAR_END * scans.aligned_ages[ends[batches]]
    idle_times = _idle_times(scans)[batches]
    # A longer time could hide a whole batch.
    is_before_start = (sampled - scans.times[ends[batches]] > BEFORE_START * idle_times) & (idle_times < final_age)
    first_assays, at_ends, before_starts = [], [], []
    for own in _by_batch(scans, rows):
        first_assays += own[ages[own] < final_age / 2][:1].tolist()
        late = own[ages[own] >= final_age]
        if len(late) > 1 and is_before_start[late[-1]]:
            before_starts.append(late.item(-1))
            late = late[:-1]
        at_ends += (late[is_near_end[late]][:1] if is_near_end[late].any() else late[-1:]).tolist()
    return first_assays, at_ends, before_starts


def _levels(at_starts: Array, at_ends: Array) -> tuple[float, float]:
    """That of the results at a batch's start, and that at its end; both zero unless they are clearly apart."""
    count = min(len(at_starts), len(at_ends))
    if count < MIN_LEVEL_BATCHES:
        return 0.0, 0.0
    start, end = float(np.median(at_starts)), float(np.median(at_ends))
    clear = CLEAR_SPREADS * (1 + MIN_LEVEL_BATCHES / count)  # the spread of few results may well be too small
    start_margin, end_margin = clear * median_abs_deviation(at_starts), clear * median_abs_deviation(at_ends)
    if abs(end - start) <= max(start_margin, end_margin):
        return 0.0, 0.0
    # An end level on the near side, so that a grade which ends nearer to the start keeps its final results.
    direction = np.sign(end - start)
    rises = direction * (at_ends - start)
    return start, start + float(direction * np.quantile(rises[rises > start_margin], 0.1))


def _drawn_in_the_next_batch(
    scans: AlignedScans, sampled: Array, at_end: LabMatchWindow, at_its_scan: LabMatchWindow
) -> bool:
    """Whether results from early in a batch are the final ones of the batch before, and not its own assays."""
    own, rows = (window.match(scans.times, scans.aligned_ages, sampled) for window in (at_its_scan, at_end))
    early = (own >= 0) & (scans.aligned_ages[own] < at_end.final_age)
    with_result = scans.batch_keys[rows[~early & (rows >= 0)]]
    finals = np.setdiff1d(scans.batch_keys[rows[early & (rows >= 0)]], with_result)
    strays, batches_with_labs = int(early.sum()) - len(finals), len(np.unique(scans.batch_keys[rows[rows >= 0]]))
    return len(finals) > max(strays, 1) and strays <= RARE * batches_with_labs


def _one_at_each_end(scans: AlignedScans, sampled: Array, window: LabMatchWindow, interval: float) -> bool:
    within = sampled[(sampled >= scans.times[0]) & (sampled <= scans.times[-1] + window.within)]
    rows = window.match(scans.times, scans.aligned_ages, within)
    in_batches = LabMatchWindow(LAB_WINDOW_SCANS * interval).match(scans.times, scans.ages, within) >= 0
    count = np.count_nonzero((rows >= 0) | in_batches)
    rows, within, ends = rows[rows >= 0], within[rows >= 0], _ends(scans)
    late = scans.ages[rows] >= 0.9 * scans.ages[ends[ends.searchsorted(rows)]]
    near = within - scans.times[rows] <= np.diff(scans.times).max(initial=0) + 0.1 * window.within
    return bool(len(rows) and np.mean(late & near) > 0.8 and count < 1.5 * len(np.unique(scans.batch_keys[rows])))
