"""A member's filter as the training labs leave it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.isotonic import isotonic_regression

from estimand.estimators.arma_fit import fit_arma
from estimand.estimators.gpr import posterior
from estimand.models.arma import Arma
from estimand.models.basis import Array
from estimand.models.member import BasisOutput, KalmanState, Member, TimeSinceLab
from estimand.training.dataset import Dataset

RECENT = 100  # labs; a frozen member's residual remembers no more
MIN_SPREAD = 1e-4  # of the labs' own; a filter divides by it
FILTERED = ("arma", "adaptive")


class CorrectionSpec(NamedTuple):
    kind: str
    gain: float = 0.0
    """The share of each surprise that the bias update takes."""


def design(member: Member, data: Dataset) -> list[BasisOutput]:
    if member.rate_span:
        columns = np.column_stack([data.totals(member), np.ones(len(data))])
        missed, spreads = np.zeros(len(data)), np.ones(len(data))
    else:
        columns, missed, spreads = member.expand_all(data.x(member.features), data.ages)
    parts = zip((columns @ member.weights).tolist(), columns, missed.tolist(), spreads.tolist(), strict=True)
    return [BasisOutput(*part) for part in parts]


def lapses(data: Dataset) -> list[TimeSinceLab]:
    fresh = np.diff(data.serials, prepend=np.nan) != 0 if data.restarts else np.zeros(len(data), dtype=bool)
    elapsed = np.where(fresh, data.ages, np.diff(data.times, prepend=data.times[0]))
    return [TimeSinceLab(*lapse) for lapse in zip(elapsed.tolist(), fresh.tolist(), strict=True)]


def correct(
    member: Member, data: Dataset, errors: Array, prior: Array, correction: CorrectionSpec
) -> tuple[Member, KalmanState]:
    """Give fitted weights their correction. `errors` are held-out ones: a row a mode, NaN outside that mode."""
    spreads = np.sqrt(np.nanmean(errors**2, axis=1)) + MIN_SPREAD
    if data.length and not data.restarts:
        # To know more of a batch cannot make its final quality less certain; where it seems to, that is chance.
        spreads = np.sqrt(isotonic_regression(spreads**2, increasing=False))
    modes = np.array([member.modes.mode(age) for age in data.ages.tolist()])
    scaled = errors[modes, np.arange(len(data))] / spreads[modes]
    member = replace(
        member,
        spreads=spreads,
        residual=fit_arma(data.times, scaled, data.groups) if correction.kind in FILTERED else Arma((), 1.0),
        corrects=correction.kind != "none",
        adaptive=correction.kind == "adaptive",
        bias_gain=correction.gain * (correction.kind == "bias"),
        relative_noise=0.0,
    )
    return adapt(member, data, prior, freeze=False) if member.adaptive else (member, _follow(member, data))


def _follow(member: Member, data: Dataset) -> KalmanState:
    recent = data[np.arange(len(data))[-RECENT:]]
    track = member.blank()
    for view, lapse, value in zip(design(member, recent), lapses(recent), recent.y.tolist(), strict=True):
        track = member.fold(track, view, lapse, value, 1.0, jump=False)
    return track


def adapt(member: Member, data: Dataset, prior: Array, *, freeze: bool) -> tuple[Member, KalmanState]:
    """The joint posterior of the weights and the residual; with `freeze`, its mean becomes the frozen weights.

    It equals the member's own filter run over all labs, but costs far less: the residual's small filter whitens the
    labs and each basis column alike, and what is left is a linear regression.
    """
    residual, views = member.residual, design(member, data)
    table = np.column_stack([[view.columns for view in views], data.y])
    states, covariance = np.zeros((len(residual.readout), table.shape[1])), residual.start()
    for row, view, lapse, value in zip(table, views, lapses(data), data.y.tolist(), strict=True):
        move, added = member.step(lapse)
        states, covariance = move @ states, move @ covariance @ move.T + added
        readout = view.spread * residual.readout
        reach = covariance @ readout
        variance = float(readout @ reach) + member.noise(view, value)
        row -= readout @ states
        states += np.outer(reach / variance, row)
        covariance -= np.outer(reach, reach) / variance
        row /= math.sqrt(variance)
    weights, doubt = posterior(table[:, :-1], table[:, -1], prior)
    if freeze:
        member = replace(member, weights=weights)
    lift = np.vstack([np.zeros(len(weights)), -states[:, :-1], np.eye(len(weights))])
    joint = lift @ doubt @ lift.T
    joint[1 : 1 + len(states), 1 : 1 + len(states)] += covariance
    mean = np.concatenate([[0.0], states[:, -1] - states[:, :-1] @ weights, weights - member.weights])
    return member, KalmanState(mean, (joint + joint.T) / 2)
