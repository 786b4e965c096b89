"""A model's steady-state gains: how far a lasting rise of one input moves the estimate, with the others held.

They are found by nudging each input's features either way at some operating points. The live gains and the fit's are
taken at the same points, those of the latest labs, so that they differ only by what the labs have taught.

A gain's drift is its change over the most that is allowed. An input's effect is its gain times its standard deviation.
A fitted effect is taken to be right within a tolerance, at least the model's usual error, and the live one may be a
factor of two beyond that band. So an input that hardly matters may change its sign, and one that matters may not.
Inputs that move together can trade weight without any effect on the estimate, so a change counts only as far as it
also shows when the other inputs follow as they usually do.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimand.config.signals import BASE, Signals
from estimand.engine.calculations import slopes
from estimand.engine.correction_state import CorrectionState, Verdict
from estimand.engine.features import REAL_AGE, FeatureSpec
from estimand.engine.model import Model
from estimand.engine.scan_table import MAX_BLOCK_SCANS
from estimand.engine.scanner import Reading
from estimand.models.basis import Array, evenly
from estimand.models.ensemble import Ensemble, EnsembleState
from estimand.models.scan_features import ScanFeatures

NUDGE = 0.5  # standard deviations, either way, by which an input is moved to find its gain
BASE_NUDGE = 1e-4  # likewise, for the slope of a formula
RECENT_LABS, MAX_POINTS = 30, 10
MAX_GAIN_FACTOR = 2.0  # by which a gain may grow or shrink; a controller's usual gain margin
TOLERANCE_SHARE = 0.25  # of the strongest input's effect


class Gain(NamedTuple):
    """Of one input, in lab units for each unit of it."""

    live: float
    fitted: float
    drift: float
    """Beyond 1 either way, the gain has changed sign or strayed far from the fit's."""

    @property
    def strays(self) -> bool:
        return abs(self.drift) > 1


class OperatingPoints(NamedTuple):
    """A row for each."""

    rows: Array
    """Of features."""
    inputs: Array
    levels: Array
    """The quality there, in lab units."""


def nudged_slopes(
    ensemble: Ensemble, spec: FeatureSpec, rows: Array, estimate: Callable[[ScanFeatures], Array]
) -> Array:
    """Inputs × rows, after any leading axes of `estimate`: its slope in each scaled input.

    A rate is taken to have run at the row's level for the whole batch so far.
    """
    owners = np.array([*(term.input for term in spec.terms), -1])
    nudges, width = NUDGE * spec.follows(rows[:, -1]), len(spec.scaling.mean)
    at_once, parts = max(MAX_BLOCK_SCANS // (2 * len(rows)), 1), []
    for start in range(0, width, at_once):
        own = owners == np.arange(start, min(start + at_once, width))[:, None, None]
        nudged = np.array([rows + own * nudges, rows - own * nudges])
        flat = nudged.reshape(-1, rows.shape[1])
        ages = flat[:, -1]
        levels = estimate(ScanFeatures(ages, 0.0, ages, flat, ensemble.rate_steps(flat, ages, ages)))
        above, below = np.moveaxis(levels.reshape(*levels.shape[:-1], *nudged.shape[:-1]), -3, 0)
        parts.append((above - below) / (2 * NUDGE))
    return np.concatenate(parts, axis=-2)


def live_gains(model: Model, correction: CorrectionState, signals: Signals, reading: Reading | None) -> dict[str, Gain]:
    """For the grade of the last lab. `reading` serves for those tags of a base that are not inputs."""
    ensemble, grade = model.ensemble, correction.current.grade
    points = _points_of_labs(model, correction) or _usual_points(model)

    def estimates(features: ScanFeatures) -> Array:
        outputs = ensemble.outputs(features._replace(grade=grade))

        def just_after_its_last_lab(state: EnsembleState) -> Array:
            at = features._replace(time=np.full_like(features.time, state.time), batch_key=state.batch_key, grade=grade)
            return np.asarray(ensemble.forecast(state, at, outputs).value)

        return np.array([just_after_its_last_lab(state) for state in (correction.current, model.initial_state)])

    per_unit = nudged_slopes(ensemble, model.features, points.rows, estimates)
    per_unit *= model.features.scaling.inverse_std[:, None]
    lab_units = model.scale.std * (points.levels if model.scale.log else np.ones(1))
    if ensemble.base:
        per_unit[:, model.inputs.index(BASE)] = 0.0
        per_unit += _base_slopes(model, points, signals, reading)[:, None] / ensemble.base.lab_std
    live, fitted = (per_unit * lab_units).mean(axis=-1)
    drifts = _drifts(model, points, live, fitted, model.usual_error * float(lab_units.mean()))
    gains = zip(model.inputs, map(Gain, live.tolist(), fitted.tolist(), drifts.tolist()), strict=True)
    return {name: gain for name, gain in gains if name != BASE and np.isfinite(gain).all()}


def _points_of_labs(model: Model, correction: CorrectionState) -> OperatingPoints | None:
    labs = [
        entry
        for entry in correction.entries
        if entry.verdict is Verdict.USED and entry.features.grade == correction.current.grade
        if entry.features.inputs.size and not entry.features.unreliable
    ][-RECENT_LABS:]
    if len(labs) < MAX_POINTS:  # so few would stand for only a corner of the domain, or of a batch
        return None
    labs = [labs[at] for at in evenly(len(labs), MAX_POINTS)]
    return OperatingPoints(
        *map(np.array, zip(*((one.features.row, one.features.inputs, one.lab.value) for one in labs), strict=True))
    )


def _usual_points(model: Model) -> OperatingPoints:
    """The training data's mean; over a batch, at several ages."""
    spec, domain = model.features, model.domain
    shares = np.ones(1) if model.kind.final or not model.kind.batched else (np.arange(MAX_POINTS) + 0.5) / MAX_POINTS
    ages = model.longest_batch * shares
    inputs = domain.centre + domain.std * np.array([domain.regions[at].mean for at in domain.region(ages)])
    rows = spec.follows(ages)
    rows[:, :-1] *= spec.scaling(inputs)[:, [term.input for term in spec.terms]]
    rows[:, [*(term.input == REAL_AGE for term in spec.terms), True]] = ages[:, None]
    return OperatingPoints(rows, inputs, model.scale.inverse_transform(np.zeros(len(ages))))


def _base_slopes(model: Model, points: OperatingPoints, signals: Signals, reading: Reading | None) -> Array:
    """The formula's mean slope in each input; of its logarithm, on a log scale. NaN where that cannot be told."""
    values = np.full((len(points.rows), len(signals.columns)), reading.values if reading else np.nan)
    values[:, [signals.columns.index(name) for name in model.inputs]] = points.inputs
    level = points.inputs[:, model.inputs.index(BASE)] if model.scale.log else 1.0
    behind, found = set(signals.behind(BASE)) - {BASE}, np.zeros(len(model.inputs))
    for index, name in enumerate(model.inputs):
        if name in behind:
            step = BASE_NUDGE * model.domain.std[index]
            found[index] = np.mean(slopes(signals, BASE, values, reading.texts if reading else (), name, step) / level)
    return found


def _drifts(model: Model, points: OperatingPoints, live: Array, fitted: Array, usual_error: float) -> Array:
    domain = model.domain
    covariance = np.mean([domain.regions[at].covariance for at in domain.region(points.rows[:, -1])], axis=0)
    spread = np.sqrt(covariance.diagonal())
    effect, change = np.nan_to_num([fitted, live - fitted]) * domain.std * spread
    with_others = (covariance / np.outer(spread, spread)).dot(change)
    change = change.clip(np.minimum(with_others, 0.0), np.maximum(with_others, 0.0))
    tolerance = max(usual_error, TOLERANCE_SHARE * np.abs(effect).max())
    ahead = effect * np.where(change < 0, -1, 1)  # seen in the direction of the change
    edge = ahead + tolerance
    limit = np.where(edge > 0, edge * MAX_GAIN_FACTOR, edge / MAX_GAIN_FACTOR)
    return np.asarray(change / (limit - ahead))
