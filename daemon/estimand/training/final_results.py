"""Whether a batch sensor's labs give the final quality, and then which of them do."""

from dataclasses import replace

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.engine.alignment import AlignedScans
from estimand.engine.model import LabMatchWindow, UnitKind
from estimand.errors import InputError
from estimand.models.basis import Array, Indices
from estimand.training.scan_interval import LAB_WINDOW_SCANS

RARE = 0.2  # in-process assays for each batch; so few are strays


def kind_and_window(
    name: str, settings: SensorConfig, scans: AlignedScans, sampled: Array, interval: float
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

    window = at_end
    if not _drawn_in_the_next_batch(scans, sampled, at_end, at_its_scan):
        window = replace(at_end, min_age=0.0)
    # No further past a batch's end than samples are drawn, or a short batch's lab would go to the one before it.
    rows = window.match(scans.times, scans.aligned_ages, sampled)
    waits = np.append((sampled - scans.times[rows])[final_marks(scans, rows, window)], 0.0)
    within = min(1.5 * float(np.quantile(waits, 0.9)) + at_end.within / 4, at_end.within)
    return UnitKind.BATCH_FINAL, replace(window, within=within)


def final_marks(scans: AlignedScans, rows: Indices, window: LabMatchWindow) -> np.ndarray:
    """Of results in the order of sampling, at these scans or at −1: those that are a batch's last, and late enough."""
    matched = np.flatnonzero(rows >= 0)
    is_last = np.diff(scans.batch_keys[rows[matched]], append=np.nan) != 0
    marks = np.zeros(len(rows), bool)
    marks[matched] = is_last & (scans.aligned_ages[rows[matched]] >= window.final_age)
    return marks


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


def _drawn_in_the_next_batch(
    scans: AlignedScans, sampled: Array, at_end: LabMatchWindow, at_its_scan: LabMatchWindow
) -> bool:
    """Whether results from early in a batch are the final ones of the batch before, and not its own assays."""
    own, rows = (window.match(scans.times, scans.aligned_ages, sampled) for window in (at_its_scan, at_end))
    early = (own >= 0) & (scans.aligned_ages[own] < at_end.final_age)
    with_result = scans.batch_keys[rows[~early & (rows >= 0)]]
    finals = np.setdiff1d(scans.batch_keys[rows[early & (rows >= 0)]], with_result)
    return len(finals) > 0 and int(early.sum()) - len(finals) <= RARE * len(_ends(scans))


def _one_at_each_end(scans: AlignedScans, sampled: Array, window: LabMatchWindow, interval: float) -> bool:
    within = sampled[(sampled >= scans.times[0]) & (sampled <= scans.times[-1] + window.within)]
    rows = window.match(scans.times, scans.aligned_ages, within)
    in_batches = LabMatchWindow(LAB_WINDOW_SCANS * interval).match(scans.times, scans.ages, within) >= 0
    count = np.count_nonzero((rows >= 0) | in_batches)
    rows, within, ends = rows[rows >= 0], within[rows >= 0], _ends(scans)
    late = scans.ages[rows] >= 0.9 * scans.ages[ends[ends.searchsorted(rows)]]
    near = within - scans.times[rows] <= np.diff(scans.times).max(initial=0) + 0.1 * window.within
    return bool(len(rows) and np.mean(late & near) > 0.8 and count < 1.5 * len(np.unique(scans.batch_keys[rows])))
