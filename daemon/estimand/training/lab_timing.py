"""Find labs that are stamped too early, so that the inputs after their stamps explain them best.

A quick regression tries many shifts of the stamps, and the few best get a model with dead times and filters. Such a
model also covers the time before its shift, so the least shift that does about as well as any is the one to report.

On a sound unit too, a later input may tell of a lab: a controller moves it in answer to the quality, or it is measured
downstream. But then the other inputs still act before the stamp, whereas a wrong stamp moves them all. So a shift
counts only if the other inputs bear it out, or if they explain nothing at the stamp and the leading input does not
behave like a controller's output.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.estimators.subset import Subset
from estimand.models.basis import Array, Indices
from estimand.times import format_duration
from estimand.training.data import TrainingData
from estimand.training.responses import LabsToExplain, Responses, best_subset

MAX_SHIFT_SECONDS = 26 * 3600.0  # between two time zones, or from a date's midnight to its last sample
CLOCK_STEP_SECONDS = 900.0  # of time zones
MAX_REACTION_SECONDS = 5400.0  # within which a controller or an operator answers to the quality
MIN_CLEAR_SHIFT_SECONDS = 2400.0  # a shorter one could be the lag of the plant's own instruments
MIN_LABS, MAX_LABS = 25, 300
MAX_INPUTS = 12  # in one model
MAX_CANDIDATES = 30  # inputs that the models choose from
TRIED_DIPS, TRIED_LEADERS = 2, 4
MIN_EVIDENCE = 40.0  # twice the log of the likelihood ratio; real errors have heavy tails, so chance gives up to 30
MIN_SUPPORT = 20.0  # the same, from the inputs other than the leading one
NEGLIGIBLE_EVIDENCE = 8.0
MAX_ERROR_RATIO = 0.92
MAX_ERROR_RATIO_IN_DOUBT = 0.75  # where the process itself could be the cause
RIDGE = 0.03


class LabShift(NamedTuple):
    """The labs are explained better with later stamps."""

    seconds: float
    """The true shift is longer by any dead time of the process."""
    error_ratio: float
    """A linear model's error with the later stamps, over that with the stamps as they are."""
    analyser: str | None = None
    """The tag whose results stood for the labs."""

    @property
    def note(self) -> str:
        shift, gain = format_duration(self.seconds), min(1 - self.error_ratio, 0.99)
        results = f"the results of {self.analyser}" if self.analyser else "the labs"
        advice = (
            "Shorten the analyser's 'delay' by that much, or check the time stamps of its tag, and fit again"
            if self.analyser
            else "Check the time zones of both exports, and that 'sampled' is when the sample was really drawn; "
            "then correct the stamps and fit again"
        )
        return (
            f"{results} seem to be stamped too early, by about {shift}: the inputs {shift} later explain them "
            f"with {gain:.0%} less error, and no model can use inputs that are yet to come. {advice}"
        )


def find_lab_shift(settings: SensorConfig, data: TrainingData) -> LabShift | None:
    if data.kind.final or len(data.labs) < MIN_LABS:
        return None
    # A wrong delay spoils an analyser's offset too.
    data = replace(data, labs=[data.as_shown.get(lab.sampled, lab) for lab in data.labs])
    # The base would be read at the wrong time too, so here it is an input like any other.
    labs = LabsToExplain.of(settings.model_copy(update={"base": None}), data, MAX_LABS)
    responses = Responses(data)
    shifts = _promising_shifts(labs, responses)
    if not shifts:
        return None
    later = np.array([_later_rows(data, labs.rows, shift) for shift in shifts])
    known = np.flatnonzero((later >= 0).all(axis=0))
    if len(known) < MIN_LABS:
        return None
    models = _Models(labs[known], responses, [0.0, *shifts])
    now, fits = models.at(0.0), {shift: models.at(shift) for shift in shifts}
    shift = min(fits, key=lambda one: fits[one].cost)
    evidence = now.cost - fits[shift].cost
    ratio = float(np.linalg.norm(fits[shift].residuals) / (np.linalg.norm(now.residuals) or 1.0))
    if evidence < MIN_EVIDENCE or ratio > MAX_ERROR_RATIO:
        return None
    roles = models.roles(shift, fits[shift])
    shift = models.least_shift(shift, fits[shift].cost + max(NEGLIGIBLE_EVIDENCE, evidence / 20))
    alone = roles.others_later < MIN_SUPPORT
    if alone and roles.others_at_stamp > NEGLIGIBLE_EVIDENCE:
        return None
    if alone and roles.by_its_moves and _could_be_feedback(data, shift):
        return None
    # In a batch, every tag follows the quality's course, and many are moved to suit it.
    in_doubt = alone or shift < MIN_CLEAR_SHIFT_SECONDS or data.kind.batched
    if in_doubt and ratio > MAX_ERROR_RATIO_IN_DOUBT:
        return None
    return LabShift(shift, ratio, settings.analyser.tag if settings.analyser else None)


def _could_be_feedback(data: TrainingData, shift: float) -> bool:
    """A controller answers soon after the draw, and an operator soon after the report."""
    turnaround = float(np.median([lab.reported - lab.sampled for lab in data.labs]))
    reaction = max(MAX_REACTION_SECONDS, 2 * data.resolution)
    return shift <= reaction or turnaround <= shift <= turnaround + reaction


def _later_rows(data: TrainingData, rows: Indices, shift: float) -> Indices:
    """The scans so much later than these; −1 where there is none in the same batch."""
    scans = data.scans
    times = scans.times[rows] + shift + data.interval / 2
    later = scans.times.searchsorted(times, "right") - 1
    found = (times - scans.times[later] < 2 * data.interval) & (scans.batch_keys[later] == scans.batch_keys[rows])
    return np.where(found, later, -1)


def _promising_shifts(labs: LabsToExplain, responses: Responses) -> list[float]:
    """Those at which a ridge regression on the inputs' recent means has its least errors."""
    data = labs.data
    span = float(np.median(data.batch_lengths)) / 4 if data.kind.batched else float(np.ptp(data.scans.times)) / 5
    longest = min(max(MAX_SHIFT_SECONDS, 4 * data.resolution), span)
    step = max(CLOCK_STEP_SECONDS, data.resolution)
    shifts = np.append(step / 2 ** np.arange(1, 6), np.arange(step, longest + 1, step))
    counts = np.unique((shifts[(shifts >= data.resolution) & (shifts <= longest)] / data.interval).round()).astype(int)
    y, errors = labs.whitened(labs.y), np.zeros(len(counts))
    for place, (count, since) in enumerate(zip(counts, np.diff(counts, prepend=0), strict=True)):
        rows = _later_rows(data, labs.rows, count * data.interval)
        x = responses.recent(np.where(rows >= 0, rows, labs.rows), since)
        x = labs.whitened(x - x.mean(axis=0))
        x /= np.linalg.norm(x, axis=0) + 1e-12
        x = x[:, np.argsort(-np.abs(y @ x))[:MAX_CANDIDATES]]
        errors[place] = -(y @ x) @ np.linalg.solve(x.T @ x + RIDGE * np.eye(x.shape[1]), y @ x)
    beside = np.pad(errors, 1, constant_values=np.inf)
    dips = np.flatnonzero(errors <= np.minimum(beside[:-2], beside[2:]))
    dips = dips[np.argsort(errors[dips])[:TRIED_DIPS]]
    # A response takes a while, and a model must see its beginning too.
    places = np.concatenate([dips, dips + 1, dips[:1] + 2 + dips[:1] // 8]).clip(max=len(counts) - 1)
    return [float(count * data.interval) for count in counts[np.unique(places)]]


class _Roles(NamedTuple):
    """What the leading input and the others do in a model with shifted stamps."""

    others_later: float
    others_at_stamp: float
    """The evidence that the other inputs act later too, and that they explain anything at the stamp."""
    by_its_moves: bool
    """No one level of it explains the labs. That is so of a controller's output, whose moves follow the error."""


class _Models:
    """Linear models of the same labs, with the inputs read at shifted times."""

    def __init__(self, labs: LabsToExplain, responses: Responses, shifts: list[float]) -> None:
        """The drift and the bad labs are those that the best of these shifts leaves."""
        self._labs = labs
        self._responses = responses
        self._inputs = np.arange(len(labs.data.inputs))
        fits = [self.at(shift) for shift in shifts]
        if len(self._inputs) > MAX_CANDIDATES:
            self._inputs = np.unique([0, *(one for fit in fits for one in self._inputs_of(fit))])
        self._labs, _ = labs.refitted(min(fits, key=lambda fit: fit.cost))

    def at(self, shift: float) -> Subset:
        return self._fit(self._x(shift))

    def roles(self, shift: float, found: Subset) -> _Roles:
        """`found` is the model at that shift. Its leading input is the one that gains most by being read later."""
        now, later = self._x(0.0), self._x(shift)
        search, owners, columns = self._labs.search(later), np.array(self._inputs_of(found)), np.array(found.columns)
        strongest = sorted(set(owners), key=lambda one: -search.scored(columns[owners != one].tolist()).cost)
        costs = {one: self._fit(np.hstack([now, later[:, [one]]])).cost for one in strongest[:TRIED_LEADERS]}
        leading, nothing = min(costs, key=costs.__getitem__), search.scored([]).cost
        others = self._fit(np.delete(now, leading, axis=1)).cost if now.shape[1] > 1 else nothing
        level = search.scored(search.forward(np.arange(later[0].size), 1)).cost
        return _Roles(costs[leading] - found.cost, nothing - others, nothing - level < (nothing - found.cost) / 2)

    def least_shift(self, shift: float, cost: float) -> float:
        """That reaches this cost, as `shift` does. By bisection, to a scan or a twentieth."""
        interval = self._labs.data.interval
        short, long = 0, round(shift / interval)
        while long - short > max(1, long / 20):
            middle = (short + long) // 2
            if self.at(middle * interval).cost <= cost:
                long = middle
            else:
                short = middle
        return long * interval

    def _x(self, shift: float) -> Array:
        later = _later_rows(self._labs.data, self._labs.rows, shift)
        return self._responses.at(np.where(later >= 0, later, self._labs.rows), self._inputs)

    def _inputs_of(self, fit: Subset) -> list[int]:
        return [column // self._responses.shapes for column in fit.columns]

    def _fit(self, x: Array) -> Subset:
        return best_subset(self._labs.search(x), x.shape, self._responses.plain, min(MAX_INPUTS, x.shape[1]), ())
