"""Members that are Gaussian processes, fitted together with their drift."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from estimand.estimators.base import folds
from estimand.estimators.gpr import BASIS_SIZE, MAX_CANDIDATES, MAX_LIKELIHOOD_ROWS, Kernel, fit_kernel
from estimand.estimators.marginal_likelihood import (
    LEVEL_PRIOR,
    Drift,
    Fixed,
    KernelTerm,
    Linear,
    MarginalLikelihood,
    Noise,
)
from estimand.models.arma import Arma, Component
from estimand.models.basis import Array, Basis, Indices, Scaling, evenly
from estimand.models.kalman import KalmanState
from estimand.models.member import Member
from estimand.models.mode_map import ModeMap
from estimand.training.dataset import Dataset
from estimand.training.feature_candidates import FeatureSet
from estimand.training.filter_fit import CorrectionSpec, joint_posterior, outputs_at_labs, with_correction
from estimand.training.gain_bounds import GainBounds

FOLDS = 4
MIN_IN_MODE = 3
MAX_RADIAL = 320  # over all modes; the filter's cost grows with the square of its state
NEGLIGIBLE_LABS = 300  # a column goes if so many labs could not tell it from noise, nor half of the fit's own
RATE_GAMMAS = (0.1, 0.25)


def drifting_kernel(
    data: Dataset,
    z: Array,
    families: Array,
    steps: int = 50,
    *,
    curved: Array | float = 1.0,
    more: Sequence[KernelTerm] = (),
) -> tuple[Kernel, Component, float, MarginalLikelihood]:
    """The kernel, the drift and the white noise that best explain these labs together.

    Where the labs have grades, an offset for each is the next term, and `more` come last.
    """
    others: list[KernelTerm] = [Drift(data.lags(), 5 * data.gap), Noise(np.ones(len(data)), 0.05)]
    if data.grades is not None:
        others.append(Fixed((data.grades == data.grades[:, None]).astype(float), 1.0))
    y = data.y - data.y.mean()
    kernel, (of_drift, of_noise, *_), likelihood = fit_kernel(z, y, families, [*others, *more], steps, curved)
    drift = Component("exponential", math.exp(of_drift[0]), math.exp(of_drift[1]))
    return kernel, drift, math.exp(of_noise[0]), likelihood


def without_negligible_columns(basis: Basis, prior: Array, rows: Array, least: float) -> tuple[Basis, Array]:
    """Turn the linear and the radial columns to their principal axes, and keep those whose variance exceeds `least`.

    The labs could not tell the others from noise, and a scan costs the square of the columns' number.
    """
    assert basis.whitening is not None
    columns = basis(rows[evenly(len(rows), MAX_CANDIDATES)])[0] * np.sqrt(prior)

    def main_axes(part: Array) -> Array:
        variances, axes = np.linalg.eigh(part.T @ part / len(part))
        return axes[:, min(variances.searchsorted(least), len(variances) - 1) :]

    split = 1 + basis.linear.shape[1]
    linear, radial = main_axes(columns[:, 1:split]), main_axes(columns[:, split:])
    kept = prior[: 1 + linear.shape[1]], prior[split : split + radial.shape[1]]  # each part has one prior throughout
    return replace(basis, linear=basis.linear @ linear, whitening=basis.whitening @ radial), np.concatenate(kept)


def in_mode(modes: ModeMap, mode: int, ages: Array) -> Indices:
    """The rows that a mode speaks for, those where it blends with a neighbour included."""
    start = modes.boundaries[mode - 1] - modes.overlaps[mode - 1] if mode else -math.inf
    end = modes.boundaries[mode] + modes.overlaps[mode] if mode < len(modes.boundaries) else math.inf
    return np.flatnonzero((ages >= start) & (ages < end))


def labs_of(modes: ModeMap, mode: int, data: Dataset) -> Indices:
    """A validation fold can leave a mode nearly empty; it then borrows all the labs."""
    own = in_mode(modes, mode, data.ages)
    return own if len(own) >= MIN_IN_MODE else np.arange(len(data))


@dataclass(frozen=True, eq=False)
class LevelProcess:
    """The process gives the quality itself."""

    name: str
    features: FeatureSet
    modes: ModeMap
    relevance: bool
    """Whether each input has a relevance of its own; each filter or lag always has."""
    correction: CorrectionSpec
    bounds: GainBounds | None = None
    linear: bool = False
    """In all its features, and not only in those with bounds."""

    def build(self, data: Dataset) -> tuple[Member, KalmanState]:
        features, modes, bounds = self.features, self.modes, self.bounds
        bounded = bounds.bounded(features.columns) if bounds else np.zeros(len(features.columns), bool)
        curved = np.where(bounded | self.linear, 0.0, 1.0)
        families = np.hstack([features.by_filter, features.by_input]) if self.relevance else features.by_filter
        nearby, count = data.nearby(), len(modes)
        bases, priors, drifts, noises = [], [], [], []
        for mode in range(count):
            labs = data[labs_of(modes, mode, data)].sample(MAX_LIKELIHOOD_ROWS if count == 1 else 300)
            rows = data.grid.rows[np.ix_(nearby[in_mode(modes, mode, data.grid.ages[nearby])], features.columns)]
            rows = np.vstack([rows, labs.x(features.columns)])
            scaling, size = Scaling.of(rows).linear_in(bounded), max(float(labs.y.std()), 1e-3)
            z = scaling(labs.x(features.columns))
            kernel, drift, noise, _ = drifting_kernel(replace(labs, y=labs.y / size), z, families, curved=curved)
            basis, prior = kernel.basis(scaling, rows, min(BASIS_SIZE, MAX_RADIAL // count))
            basis, prior = without_negligible_columns(basis, prior, rows, noise / max(len(data) / 2, NEGLIGIBLE_LABS))
            if bounds:
                basis, prior = bounds.with_own_columns(basis, prior, features.columns)
            bases.append(replace(basis, amplitude=basis.amplitude * size**2))
            priors.append(np.append(LEVEL_PRIOR, prior[1:] * size**2))
            drifts.append(replace(drift, variance=drift.variance * size**2))
            noises.append(noise * size**2)
        # One residual runs through all modes; only its size changes with them.
        totals = np.array([drift.variance for drift in drifts]) + noises
        white = float(np.exp(np.mean(np.log(noises / totals))))
        tau = float(np.exp(np.mean([math.log(drift.tau) for drift in drifts])))
        residual = Arma((Component("exponential", max(1 - white, 1e-6), tau),), white)
        prior = np.concatenate(priors)
        weights, scales = np.zeros(len(prior)), np.sqrt(totals)
        member = Member(self.name, features.columns, modes, tuple(bases), weights, scales, residual, adaptive=True)
        if bounds:
            member = replace(member, gain_limits=bounds.limits(bases, features.columns))
        return with_weights(member, data, prior, self.correction)


def with_weights(member: Member, data: Dataset, prior: Array, correction: CorrectionSpec) -> tuple[Member, KalmanState]:
    """Fit the weights of an adaptive member, and then give it the correction that is asked for."""
    fitted = joint_posterior(member, data, prior)
    if correction.kind == "adaptive":
        return fitted
    errors = np.zeros(len(data))
    for kept, held in folds(len(data), data.groups, FOLDS):
        without_these, _ = joint_posterior(member, data[kept], prior)
        errors[held] = data.y[held] - outputs_at_labs(without_these, data[held]).uncorrected
    by_mode = np.full((len(member.modes), len(data)), np.nan)
    for mode in range(len(member.modes)):
        own = labs_of(member.modes, mode, data)
        by_mode[mode, own] = errors[own]
    return with_correction(fitted[0], data, by_mode, prior, correction)


@dataclass(frozen=True, eq=False)
class RateProcess:
    """For a quality that accumulates: the process gives its rate, and the residual wanders from the batch's start."""

    name: str
    features: FeatureSet
    modes = ModeMap()

    def build(self, data: Dataset) -> tuple[Member, KalmanState]:
        rows = data.grid.rows[np.ix_(data.nearby(), self.features.columns)]
        scaling, width = Scaling.of(rows), rows.shape[1]
        kernels = (Kernel(np.ones(width), np.full(width, math.sqrt(gamma / width)), 1.0) for gamma in RATE_GAMMAS)
        fits = (self._fit(kernel.basis(scaling, rows, BASIS_SIZE)[0], data) for kernel in kernels)
        _, member, prior = min(fits, key=lambda fit: fit[0])
        return joint_posterior(member, data, prior)

    def _fit(self, basis: Basis, data: Dataset) -> tuple[float, Member, Array]:
        weights, labs = np.zeros(basis.size + 1), data.sample(MAX_LIKELIHOOD_ROWS)
        member = Member(self.name, self.features.columns, self.modes, (basis,), weights, np.ones(1), Arma((), 0.0))
        member = replace(member, adaptive=True, rate_span=data.length, zero=data.zero)
        steady, linear, radial = np.split(labs.rate_totals(member), [1, 1 + basis.linear.shape[1]], axis=1)
        ages, together = labs.ages / data.length, np.isfinite(labs.lags())
        early, late = np.minimum.outer(ages, ages), np.maximum.outer(ages, ages)
        slopes = Linear(linear, np.eye(linear.shape[1]), usual=3.0)
        fixed = [
            Fixed(steady @ steady.T, 10.0),
            Fixed(radial @ radial.T, 10.0),
            Fixed(together * early, 0.01),
            Fixed(together * early**2 * (3 * late - early) / 2, 0.01),
            Noise(np.ones(len(labs)), 1e-3),
            Noise((labs.y + labs.known - data.zero) ** 2, 1e-4),
        ]
        likelihood = MarginalLikelihood([slopes, *fixed], labs.y).maximise()
        of_slopes, *rest = likelihood.parameters
        of_steady, of_radial, walk, trend, white, relative = np.exp(np.concatenate(rest)).tolist()
        wander = (Component("walk", walk, data.length), Component("trend", trend, data.length))
        prior = np.r_[
            of_steady, slopes.inverse_lengthscale(of_slopes) ** 2, np.full(radial.shape[1], of_radial), LEVEL_PRIOR
        ]
        member = replace(member, residual=Arma(wander, white), relative_noise=relative)
        return likelihood.cost, member, prior
