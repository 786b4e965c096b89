"""What a fit learns of an analyser, and the results that it takes from the analyser's tag.

1. The tag's steps show its noise, its cycle, and how long a change takes to settle.
2. With those, the tag is read as the daemon reads it. Results between a leap and its return are a calibration.
3. Labs beside it give its offset through time, which puts each result on the lab's scale.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import RidgeCV

from estimand.config.root import Config
from estimand.engine import analyser_offset
from estimand.engine.analyser_checks import QUIET_CALIBRATIONS
from estimand.engine.analyser_signal import HeldValue
from estimand.engine.lab_checks import is_possible
from estimand.engine.model import AnalyserModel, Offset, OffsetModel
from estimand.engine.scan_table import ScanTable
from estimand.engine.types import LabResult
from estimand.errors import InputError, TooLittleDataError
from estimand.models.basis import Array
from estimand.models.ensemble_update import OUTLIER
from estimand.offline.tag_limits import LAB_NOISE, MARGIN, limits_from_labs
from estimand.times import format_duration
from estimand.words import counted

MIN_CHANGES = 4
NOISE_QUARTILES = 17  # lower quartiles of the steps; for normal noise, that is over five standard deviations
COARSE_SHARE = 0.1  # of the cycles that repeat, or of the usual step that the rounding takes
MIN_STUCK_CYCLES = 4
STALE_CYCLES = 3
MIN_CYCLE_SCANS, MIN_CYCLE_SECONDS = 10, 120.0  # the lesser counts, for a tag that is not held at all
CALIBRATION_CYCLES, MIN_CALIBRATION_SECONDS = 5, 3600.0
LEAP = 3.0  # times the step that nine results in ten stay within
DRIFT_RATIOS = np.geomspace(0.02, 20, 13)  # of the offset's variance from lab to lab over the noise; gains 0.13 to 0.95
MIN_PAIRS_FOR_DRIFT = 8
DEFAULT_DRIFT_RATIO = 0.25  # a gain of 0.4
MAD_TO_STD = 1.4826
RIDGE_PENALTIES = np.geomspace(1e-2, 1e6, 9)


class AnalysedPast(NamedTuple):
    """What stands in for the lab results in a fit."""

    analyser: AnalyserModel
    results: list[LabResult]
    """On the lab's scale, in the order of sampling, with the labs that were drawn while the analyser gave none."""
    as_shown: list[LabResult]
    """Its own results, without the offset."""
    calibrations: list[LabResult]
    notes: list[str]


def fit_analyser(name: str, config: Config, scans: ScanTable, every: float, labs: list[LabResult]) -> AnalysedPast:
    """From the scans of a unit that runs, which are `every` apart, and the sensor's labs if it has any."""
    settings = config.sensors[name]
    assert settings.analyser
    tag, log = settings.analyser.tag, settings.scale == "log"
    times, values = scans.times, scans.values[:, settings.signals.columns.index(tag)]
    analyser = _signal(name, config, times, values, every)
    results, repeats = [], 0
    for result, is_new, _ in HeldValue().cycles(analyser, every, times, values):
        repeats = 0 if is_new else repeats + 1
        counts = is_new or (analyser.resolution and repeats <= analyser.max_repeats)
        if counts and result.value is not None and is_possible(result.value, settings.limits, log=log):
            results.append(result)
    if len(results) < MIN_CHANGES:
        raise InputError(f"{name}: {tag} gives too few results that the sensor's 'limits' and 'scale' allow")

    calibration = settings.analyser.calibration
    away = _calibrations(results, log, analyser.calibration if calibration is None else calibration)
    calibrations = [result for result, is_away in zip(results, away, strict=True) if is_away]
    results = [result for result, is_away in zip(results, away, strict=True) if not is_away]
    raw = np.array([result.value for result in results])
    steps = np.abs(np.diff(_levels(results, log)))
    analyser = replace(
        analyser,
        limits=limits_from_labs(raw, log=log),
        usual_step=float(np.median(steps[steps > 0])) if steps.any() else 0.0,
        resolution=analyser.resolution / (float(np.median(raw)) if log else 1.0),
    )
    note = f"the analyser {tag} gave {counted(len(results), 'result')}, one every {format_duration(analyser.cycle)}"
    past = AnalysedPast(analyser, results, results, calibrations, [note])
    if not settings.lab:
        return past
    lab_range = config.tag(settings.lab).range
    sound = [
        lab for lab in labs if lab.value is not None and is_possible(lab.value, lab_range, settings.limits, log=log)
    ]
    sound = [lab for lab in sound if times[0] <= lab.sampled <= times[-1]]
    inputs = scans.values[:, [settings.signals.columns.index(one) for one in settings.model_inputs]]
    at_results, at_labs = (
        inputs[np.maximum(times.searchsorted([one.sampled for one in part], "right") - 1, 0)]
        for part in (results, sound)
    )
    return _with_offset(past, settings.lab, sound, _quick_parts(at_results, at_labs, _levels(results, log)), log)


def _signal(name: str, config: Config, times: Array, values: Array, every: float) -> AnalyserModel:
    """All that is needed to read the tag."""
    settings = config.sensors[name].analyser
    assert settings
    steps = np.where(np.diff(times) < 1.5 * every, np.abs(np.diff(values)), np.nan)
    deadband = _noise(values, steps)
    moves = steps > deadband
    if moves.sum() < MIN_CHANGES:
        raise TooLittleDataError(
            f"{name}: the analyser {settings.tag} changes {counted(int(moves.sum()), 'time')} in the history; "
            "check its samples, 'range' and 'stale_after', or export more"
        )
    # A filter on the signal spreads each change over several scans, with a longer rest after them.
    edges = np.flatnonzero(np.diff(moves, prepend=False, append=False))
    starts, bursts = edges[::2], edges[1::2] - edges[::2]
    settling = 0.0
    if (
        len(starts) >= MIN_CHANGES
        and 1 < np.quantile(bursts, 0.25) <= np.quantile(bursts, 0.9) <= np.median(np.diff(starts)) / 2
    ):
        settling = (float(np.median(bursts)) - 1) * every
    changes = starts if settling else np.flatnonzero(moves)
    unbroken = np.diff(np.isnan(steps).cumsum()[changes]) == 0
    rests = np.diff(times[changes])[unbroken] if unbroken.any() else np.diff(times[changes])
    # Most rests last one cycle, give or take a scan. Equal results make some of them two or more.
    cycle = float(np.mean(rests[rests <= np.quantile(rests, 0.2) * 1.4 + every * (np.quantile(rests, 0.2) > every)]))
    repeated_share = float(np.mean(rests > 1.5 * cycle + every / 2))
    if cycle < 1.5 * every:
        cycle = max(cycle, min(MIN_CYCLE_SCANS * every, MIN_CYCLE_SECONDS))

    usual_step = float(np.median(steps[moves]))
    rounding = float(np.quantile(steps[moves], 0.02, method="lower"))
    is_coarse = repeated_share > COARSE_SHARE or rounding > COARSE_SHARE * usual_step
    return AnalyserModel(
        tag=settings.tag,
        delay=settings.delay,
        cycle=cycle,
        settling=settling,
        deadband=max(deadband, LAB_NOISE * usual_step),
        resolution=rounding if is_coarse else 0.0,
        usual_step=usual_step,
        max_repeats=max(MIN_STUCK_CYCLES, round(2 * float(np.quantile(rests, 0.95)) / cycle)),
        calibration=max(CALIBRATION_CYCLES * cycle, MIN_CALIBRATION_SECONDS),
        limits=limits_from_labs(values[np.isfinite(values)][:2], log=False),
    )


def _noise(values: Array, steps: Array) -> float:
    """How far a held value wavers; zero where it does not, or where the small steps add up to the signal."""
    if not (steps > 0).any():
        return 0.0
    limit = NOISE_QUARTILES * float(np.quantile(steps[steps > 0], 0.25))
    is_start = np.append(True, ~(steps <= limit))
    wavering = np.abs(values - values[np.flatnonzero(is_start)][is_start.cumsum() - 1])[~is_start]
    low, high = np.nanquantile(values, [0.25, 0.75])
    band = 2 * float(np.quantile(wavering, 0.95))
    # Noise leaves a value no further from the start of its rest than from the scan before.
    stays = np.quantile(wavering, 0.95) <= 1.5 * np.quantile(steps[(steps > 0) & (steps <= limit)], 0.95)
    is_held = stays and (steps > limit).sum() >= MIN_CHANGES and band < (high - low) / 4
    return 1.25 * band if is_held and np.mean(steps[steps > 0] <= limit) > 0.45 else 0.0


def _levels(results: list[LabResult], log: bool) -> Array:
    values = np.array([result.value for result in results], float)
    return np.log(values) if log else values


def _calibrations(results: list[LabResult], log: bool, duration: float) -> NDArray[np.bool_]:
    """Marks the results from a leap up to the one that leaps back."""
    levels, times = _levels(results, log), np.array([result.sampled for result in results])
    steps, away = np.abs(np.diff(levels)), np.zeros(len(results), bool)
    if not duration or not steps.any():
        return away
    leaps = np.flatnonzero(steps > LEAP * np.quantile(steps[steps > 0], 0.9)) + 1
    returned = 0
    for place, start in enumerate(leaps.tolist()):
        later = leaps[place + 1 : times[leaps].searchsorted(times[start] + QUIET_CALIBRATIONS * duration, "right")]
        back = later[np.abs(levels[later] - levels[start - 1]) < np.abs(levels[later - 1] - levels[start - 1]) / 2]
        if start > returned and len(back):
            returned = back[0]
            away[start : returned + (levels[returned] == levels[start - 1])] = True
    return away


def _quick_parts(at_results: Array, at_labs: Array, levels: Array) -> tuple[Array, Array]:
    """What the inputs explain of the results' steps, at the results and at the labs.

    No model is fitted yet, so this stands in for it between two results.
    """
    centre = np.nanmedian(np.where(np.isnan(at_results).all(axis=0), 0.0, at_results), axis=0)
    x, x_at_labs = (np.nan_to_num(part - centre) for part in (at_results, at_labs))
    scale = np.where(x.any(axis=0), np.sqrt(np.mean(x**2, axis=0)), 1.0)
    weights = (
        RidgeCV(RIDGE_PENALTIES, fit_intercept=False).fit(np.diff(x / scale, axis=0), np.diff(levels)).coef_ / scale
    )
    return x @ weights, x_at_labs @ weights


def _with_offset(
    past: AnalysedPast, lab_tag: str, labs: list[LabResult], quick_parts: tuple[Array, Array], log: bool
) -> AnalysedPast:
    analyser, results = past.analyser, past.results
    times, levels = np.array([result.sampled for result in results]), _levels(results, log)
    pairs, alone = [], []
    slow_parts = (levels - quick_parts[0])[:, None]
    for lab, level in zip(labs, (_levels(labs, log) - quick_parts[1]).tolist(), strict=True):
        if near := analyser_offset.interpolated(times, slow_parts, lab.sampled, analyser.cycle):
            pairs.append((lab.sampled, level - near[0]))
        else:
            alone.append(lab)
    lab_times, differences = _without_outliers(np.array(pairs).reshape(-1, 2)).T
    gap = float(np.median(np.diff(lab_times))) if len(lab_times) > 1 else 86400.0
    noise, ratio = _noise_and_drift(lab_times / gap, differences, analyser)
    _, _, filtered, variances, smoothed = _filter(lab_times / gap, differences, ratio)
    initial = Offset(labs[-1].sampled if labs else times.item(0), 0.0, float(levels.var()))
    if len(lab_times):
        initial = initial._replace(level=filtered[-1], variance=noise * variances[-1])
        levels = levels + np.interp(times, lab_times, smoothed)
    values = np.exp(levels) if log else levels

    limits = limits_from_labs(values, log=log)
    of_labs = (
        limits_from_labs(np.array([lab.value for lab in labs]), log=log) if len(labs) > MIN_PAIRS_FOR_DRIFT else None
    )
    limits = replace(limits, noise=of_labs.noise, max_repeats=of_labs.max_repeats) if of_labs else limits
    waits = [late.reported - early.sampled for early, late in pairwise(labs)]
    overdue = MARGIN * float(np.quantile(waits, 0.95)) if waits else math.inf
    offset = OffsetModel(initial, noise, noise * ratio / gap, limits, overdue)

    note = f"no result of {lab_tag} was drawn beside the analyser's, so its offset is unknown until one comes"
    if len(lab_times):
        size = f"{math.expm1(-initial.level):+.1%}" if log else f"{-initial.level:+.3g}"
        note = f"by {counted(len(lab_times), 'result')} of {lab_tag}, the analyser read {size} off at the end"
    on_scale = [result._replace(value=value) for result, value in zip(results, values.tolist(), strict=True)]
    merged = sorted(on_scale + alone, key=lambda result: result.sampled)
    return AnalysedPast(replace(analyser, offset=offset), merged, past.as_shown, past.calibrations, [*past.notes, note])


def _without_outliers(pairs: Array) -> Array:
    """Less the differences that stand far from their neighbours."""
    if len(pairs) < 5:
        return pairs
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(pairs[:, 1], 2, "reflect"), 5)
    departures = np.abs(pairs[:, 1] - np.median(windows, axis=1))
    spread = MAD_TO_STD * np.median(np.abs(np.diff(pairs[:, 1]))) / math.sqrt(2) or departures.std()
    return np.asarray(pairs[departures <= OUTLIER * spread])


def _noise_and_drift(times: Array, differences: Array, analyser: AnalyserModel) -> tuple[float, float]:
    """The noise's variance, and the drift's over it, by the likelihood. Few pairs leave the drift at a usual value."""
    ratios = DRIFT_RATIOS.tolist() if len(times) >= MIN_PAIRS_FOR_DRIFT else [DEFAULT_DRIFT_RATIO]
    (_, noise, *_), ratio = min((_filter(times, differences, ratio), ratio) for ratio in ratios)
    # The analyser's usual step counts as one more error, so that two pairs which happen to agree do not decide.
    count = max(len(times) - 1, 0)
    return (count * noise + analyser.usual_step**2 / (1 + count)) / (count + 1), ratio


def _filter(times: Array, differences: Array, ratio: float) -> tuple[float, float, list[float], list[float], Array]:
    """A random walk in noise of variance 1. Gives its cost and noise, and the levels, variances and smoothed ones."""
    levels, variances, squares, cost = differences[:1].tolist(), [1.0], 0.0, 0.0
    drifts = (ratio * np.diff(times)).tolist()
    for difference, drift in zip(differences[1:].tolist(), drifts, strict=True):
        prior, error = variances[-1] + drift, difference - levels[-1]
        squares, cost = squares + error**2 / (prior + 1), cost + math.log(prior + 1)
        variances.append(prior / (prior + 1))
        levels.append(levels[-1] + variances[-1] * error)
    smoothed = np.array(levels)
    for at in reversed(range(len(drifts))):
        smoothed[at] += variances[at] / (variances[at] + drifts[at]) * (smoothed[at + 1] - levels[at])
    noise = squares / max(len(drifts), 1)
    return cost + len(drifts) * math.log(noise + 1e-300), noise, levels, variances, smoothed
