"""A member's Kalman filter as the training labs leave it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.isotonic import isotonic_regression

from estimand.estimators.arma_fit import fit_arma
from estimand.estimators.gpr import posterior
from estimand.models import kalman
from estimand.models.arma import Arma, block_diagonal
from estimand.models.basis import Array
from estimand.models.kalman import KalmanState
from estimand.models.member import BasisOutput, Measurement, Member, TimeSinceLab
from estimand.training.dataset import Dataset

RECENT_LABS = 100  # a frozen member's residual remembers no more
MIN_RESIDUAL_SCALE = 1e-4  # of the labs' own spread; a filter divides by it
FILTERED = ("arma", "adaptive")


class CorrectionSpec(NamedTuple):
    """How labs are to correct a member."""

    kind: str
    gain: float = 0.0
    """The share of each innovation that the bias update takes."""


def outputs_at_labs(member: Member, data: Dataset) -> BasisOutput:
    return member.output(data.grid.rows[data.grid_rows], data.ages, data.rate_totals(member))


def times_since_lab(data: Dataset) -> list[TimeSinceLab]:
    """From each lab to the one before it."""
    new_batch = (np.diff(data.batch_keys, prepend=np.nan) != 0) & data.resets_per_batch
    elapsed = np.where(new_batch, data.ages, np.diff(data.times, prepend=data.times[0]))
    return list(map(TimeSinceLab, elapsed.tolist(), new_batch.tolist()))


def with_correction(
    member: Member, data: Dataset, errors: Array, prior: Array, correction: CorrectionSpec
) -> tuple[Member, KalmanState]:
    """Give fitted weights their correction. `errors` are held-out ones: a row a mode, NaN outside that mode."""
    scales = np.sqrt(np.nanmean(errors**2, axis=1)) + MIN_RESIDUAL_SCALE
    if data.kind.final:
        # To know more of a batch cannot make its final quality less certain; where it seems to, that is chance.
        scales = np.sqrt(isotonic_regression(scales**2, increasing=False))
    modes = member.modes.mode(data.ages)
    scaled = errors[modes, np.arange(len(data))] / scales[modes]
    member = replace(
        member,
        residual_scales=scales,
        residual=fit_arma(data.times, scaled, data.groups) if correction.kind in FILTERED else Arma((), 1.0),
        corrects=correction.kind != "none",
        adaptive=correction.kind == "adaptive",
        bias_gain=correction.gain if correction.kind == "bias" else 0.0,
        relative_noise=0.0,
    )
    if member.adaptive:
        return joint_posterior(member, data, prior)
    return member, _filter_recent_labs(member, data)


def _filter_recent_labs(member: Member, data: Dataset) -> KalmanState:
    recent = data[np.arange(len(data))[-RECENT_LABS:]]
    state, outputs = member.blank_state(), outputs_at_labs(member, recent)
    for row, since_lab in enumerate(times_since_lab(recent)):
        state = member.update(state, outputs.at(row), since_lab, Measurement(recent.y.item(row)))
    return state


def joint_posterior(member: Member, data: Dataset, prior: Array) -> tuple[Member, KalmanState]:
    """The posterior of the weights and the residual together. The weights' mean becomes the frozen weights.

    It equals the member's own filter run over all labs, but costs far less: the residual's small filter whitens the
    labs and each basis column alike, and what is left is a linear regression.
    """
    residual, outputs = member.residual, outputs_at_labs(member, data)
    scales = np.broadcast_to(outputs.residual_scale, len(data)).tolist()
    noises = np.broadcast_to(member.R(outputs, data.y + data.known), len(data)).tolist()
    table = np.column_stack([outputs.columns, data.y])
    state = KalmanState(np.zeros((len(residual.H), table.shape[1])), residual.initial_covariance())
    for row, since_lab, scale, R in zip(table, times_since_lab(data), scales, noises, strict=True):
        transitions = member.transitions(since_lab)
        F, Q = block_diagonal([F for F, _ in transitions]), block_diagonal([Q for _, Q in transitions])
        state = kalman.predict(state, F, Q)
        H = scale * residual.H
        gain = kalman.gain(state, H, R)
        row -= H.dot(state.mean)  # now the innovation
        state = kalman.update(state, gain, row)
        row /= math.sqrt(gain.S)

    weights, weights_covariance = posterior(table[:, :-1], table[:, -1], prior)
    if member.gain_limits:
        weights = member.gain_limits.enforce(KalmanState(weights, weights_covariance)).mean
    member = replace(member, weights=weights)
    # The residual is what the filter made of the labs, less what it made of the columns times the weights.
    of_columns, of_labs = state.mean[:, :-1], state.mean[:, -1]
    jacobian = np.vstack([np.zeros(len(weights)), -of_columns, np.eye(len(weights))])
    covariance = jacobian @ weights_covariance @ jacobian.T
    covariance[1 : 1 + len(of_labs), 1 : 1 + len(of_labs)] += state.covariance
    mean = np.concatenate([[0.0], of_labs - of_columns @ weights, np.zeros(len(weights))])
    return member, KalmanState(mean, (covariance + covariance.T) / 2)
