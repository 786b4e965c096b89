"""What a lasting step of one input does to the estimate, with the other inputs held.

The step is made at several operating points: steady states at the inputs of some labs, or else some batches of usual
length. The filters are linear, so the model's own filter bank runs once, on a unit step, and each input's share of
that is added to the points' features. The members, the base and the grades' effects then give the estimate.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from estimand.config.signals import BASE, Signals
from estimand.engine.calculations import slopes
from estimand.engine.features import FilterBank, FilterState
from estimand.engine.model import Model
from estimand.engine.scan_table import runs
from estimand.models.basis import Array, Scaling, evenly
from estimand.models.local_pls import LocalPredictor
from estimand.models.scan_features import ScanFeatures
from estimand.training.dataset import feature_rows, with_imputed_inputs

if TYPE_CHECKING:
    from estimand.training.data import TrainingData

MAX_STEADY_STATES, MAX_BATCHES = 24, 5
MAX_LOCAL_POINTS = 4  # of either kind, where each estimate is a PLS fit of its own
TIMES_SHOWN = 60
MAX_FILTER_STEPS = 2000
SETTLING_TAUS = 5
SETTLED = 0.05  # of the response's greatest size


@dataclass(frozen=True, eq=False)
class StepResponse:
    """In the lab's units, with a row for each operating point."""

    times: Array
    """Since the step, which for a batch comes at its start."""
    moves: Array

    @property
    def settling_time(self) -> float:
        """From which the mean response stays within 5% of where it ends."""
        mean = self.moves.mean(axis=0)
        unsettled = np.flatnonzero(np.abs(mean - mean[-1]) > SETTLED * np.abs(mean).max())
        return self.times.item(unsettled[-1] + 1) if len(unsettled) else 0.0


class StepTests:
    """Steps each of `tags` on a fitted model, as its training labs left it."""

    def __init__(self, model: Model, data: "TrainingData", signals: Signals) -> None:
        assert data.signals_at_labs is not None
        self._model, self._signals = model, signals
        self._spec = replace(model.features, every=data.interval)
        self._owners = np.array([*(term.input for term in model.features.terms), -1])
        batched = model.kind.batched
        count = MAX_LOCAL_POINTS if is_local(model) else MAX_BATCHES if batched else MAX_STEADY_STATES
        labs = evenly(len(data.labs), MAX_STEADY_STATES if batched else count)
        self._at_labs = data.signals_at_labs[labs]
        self._times, self._unit_response, self._rows, scans = (
            self._usual_batches(data, count) if batched else self._steady_states(data, data.lab_rows[labs])
        )
        self._grades = list(data.grades_at(scans)) if model.grade_tag else []

        of_base = signals.formulas[BASE].names if BASE in model.inputs else ()
        numeric = [tag for tag in of_base if tag not in signals.texts]
        self.tags = list(dict.fromkeys(tag for tag in (*model.inputs, *numeric) if tag != BASE))
        """The model's inputs, and the other tags of its base."""
        at_labs = dict(zip(signals.columns, data.signals_at_labs.values.T, strict=True))
        self.spreads = {tag: float(np.nanstd(at_labs[tag])) for tag in numeric}
        """Each tag's standard deviation."""
        self.spreads |= dict(zip(model.inputs, model.domain.std.tolist(), strict=True))

    def step(self, tag: str) -> float:
        """A round number near the tag's standard deviation. The step goes from half of it below to half above."""
        return float(f"{self.spreads[tag] or 1.0:.1g}")

    def response(self, tag: str) -> StepResponse:
        return StepResponse(self._times, self._moves(tag, self._rows, self._unit_response, self._grades))

    def gains(self, tag: str, grade: str | None = None) -> Array:
        """The lasting move for a unit rise, at each operating point; with `grade`, as if that were made there."""
        rows = self._rows if self._model.kind.batched else self._rows[:, :1]
        grades = [grade] * len(rows) if grade else self._grades
        moves = self._moves(tag, rows, self._spec.follows(rows[0, :, -1]), grades)
        return (moves[:, -1] if self._model.kind.final else moves.ravel()) / self.step(tag)

    def _steady_states(self, data: "TrainingData", scans: np.ndarray) -> tuple[Array, Array, Array, np.ndarray]:
        """The times, the features' unit response, the points' feature rows at those times, and a scan of each."""
        spec = self._spec
        longest = max(term.lag + SETTLING_TAUS * term.tau for term in spec.terms)
        times, response = self._filtered_step(max(1.1 * longest, 10 * spec.every))
        # Closest at the start, where the quick filters act, and to either side of each dead time.
        shown = (np.linspace(0, 1, TIMES_SHOWN) ** 2 * (len(times) - 1)).round().astype(np.intp)
        arrivals = (response[:, :-1] > 0).argmax(axis=0)
        shown = np.union1d(shown, np.append(arrivals, arrivals - 1).clip(0))
        x = data.scans.values[scans]
        z = spec.scaling(np.where(np.isnan(x), self._model.domain.centre, x))
        rows = np.pad(z[:, self._owners[:-1]], ((0, 0), (0, 1)))
        return times[shown], response[shown], rows[:, None].repeat(len(shown), axis=1), scans

    def _usual_batches(self, data: "TrainingData", count: int) -> tuple[Array, Array, Array, np.ndarray]:
        """Like `_steady_states`, for the batches whose length is nearest the median."""
        batches, lengths = data.scans.batch_rows(), data.batch_lengths
        chosen = np.argsort(np.abs(lengths - np.median(lengths)), kind="stable")[:count]
        ages, response = self._filtered_step(float(lengths[chosen].min()))
        shown, paths = evenly(len(ages), TIMES_SHOWN), []
        for number in chosen:
            scans = with_imputed_inputs(data.scans[batches[number]], self._model.domain)
            at = np.maximum.accumulate(scans.aligned_ages).searchsorted(ages[shown])
            paths.append(feature_rows(scans, self._spec, at.clip(0, len(scans) - 1)))
        rows = np.array(paths)
        rows[..., -1] = ages[shown]
        return ages[shown], response[shown], rows, np.array([batches[number].stop - 1 for number in chosen])

    def _filtered_step(self, duration: float) -> tuple[Array, Array]:
        """Times since a unit step of every scaled input, and each entry of a feature row at those times."""
        every = self._model.features.every
        every *= max(math.ceil(duration / every / MAX_FILTER_STEPS), 1)
        width = len(self._model.inputs)
        bank = FilterBank(replace(self._spec, every=every, scaling=Scaling(np.zeros(width), np.ones(width))))
        times = np.arange(-1.0, int(duration / every) + 1, dtype=np.float64) * every
        inputs = np.outer(times >= 0, np.ones(width))
        response = bank.advance(FilterState(), times, inputs, 0.0, times.clip(0)).row[1:]
        response[:, -1] = 0.0  # the batch age
        return times[1:], response

    def _moves(self, tag: str, rows: Array, unit_response: Array, grades: list[str]) -> Array:
        """`rows` is points × times × features."""
        model, estimates = self._model, []
        for change in self.step(tag) / 2, -self.step(tag) / 2:
            scaled = np.zeros((len(rows), len(model.inputs) + 1))  # the last is for the batch age
            if tag in model.inputs:
                column = model.inputs.index(tag)
                scaled[:, column] = change * model.features.scaling.inverse_std[column]
            if BASE in model.inputs:
                scaled[:, model.inputs.index(BASE)] = self._change_of_base(tag, change)
            estimates.append(self._estimates(rows + scaled[:, None, self._owners] * unit_response, grades))
        return np.asarray(estimates[0] - estimates[1])

    def _change_of_base(self, tag: str, change: float) -> Array | float:
        """At each steady state; for batches, the mean over the labs."""
        signals, at_labs = self._signals, self._at_labs
        if tag not in signals.behind(BASE):
            return 0.0
        halfway = at_labs.values + change / 2 * (np.array(signals.columns) == tag)
        changes = change * np.concatenate(
            [
                slopes(signals, BASE, halfway[rows], at_labs.texts[rows.start], tag, change / 2)
                for rows in runs(at_labs.texts)
            ]
        )
        known = np.isfinite(changes)
        usual = float(changes[known].mean()) if known.any() else 0.0
        return usual if self._model.kind.batched else np.where(known, changes, usual)

    def _estimates(self, rows: Array, grades: list[str]) -> Array:
        """Points × times. The correction is left out, since no input moves it."""
        ensemble, ages = self._model.ensemble, rows[0, :, -1]
        elapsed = np.diff(ages, prepend=0.0)
        totals = np.concatenate([ensemble.integrate_rates(ensemble.zero_totals(), one, ages, elapsed) for one in rows])
        flat = rows.reshape(-1, rows.shape[-1])
        outputs = ensemble.outputs(ScanFeatures(flat[:, -1], 0.0, flat[:, -1], flat, totals))
        shares, _ = ensemble.weights_and_scale(self._model.initial_state, 0.0)
        levels = np.dot(shares, [output.uncorrected for output in outputs]).reshape(rows.shape[:2])
        if ensemble.grades:
            for own, grade, path in zip(levels, grades, rows, strict=True):
                own += ensemble.grades.effect(grade, ensemble.grades.columns(path))
        return np.asarray(self._model.scale.inverse_transform(levels))


def is_local(model: Model) -> bool:
    """Whether each estimate takes a fit of its own, and so a hundred times as long."""
    return any(isinstance(basis, LocalPredictor) for member in model.ensemble.members for basis in member.bases)
