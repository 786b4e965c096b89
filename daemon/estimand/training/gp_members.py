"""Members that are Gaussian processes, fitted together with their drift."""

import math
from dataclasses import dataclass, replace

import numpy as np

from estimand.estimators.base import folds
from estimand.estimators.gpr import BASIS_SIZE, MAX_FOR_EVIDENCE, Kernel, fit_kernel
from estimand.estimators.marginal_likelihood import LEVEL_PRIOR, Drift, Fixed, KernelTerm, Linear, MarginalLikelihood
from estimand.models.arma import Arma, Component
from estimand.models.basis import Array, Basis, Indices, Scaling
from estimand.models.member import KalmanState, Member
from estimand.models.mode_map import ModeMap
from estimand.training.dataset import Dataset
from estimand.training.feature_candidates import FeatureSet
from estimand.training.filter_fit import CorrectionSpec, adapt, correct, design

FOLDS = 4
MIN_IN_MODE = 3
MAX_RADIAL = 320  # over all modes; the filter's cost grows with the square of its state
RATE_STRETCHES = (0.1, 0.25)


def drifting_kernel(
    data: Dataset, z: Array, families: Array, steps: int = 50
) -> tuple[Kernel, Component, float, MarginalLikelihood]:
    """The kernel, the drift and the white noise that best explain these labs together."""
    others: list[KernelTerm] = [Drift(data.lags(), 5 * data.gap), Fixed(np.eye(len(data)), 0.05)]
    kernel, (of_drift, of_noise), evidence = fit_kernel(z, data.y - data.y.mean(), families, others, steps)
    drift = Component("exponential", math.exp(of_drift[0]), math.exp(of_drift[1]))
    return kernel, drift, math.exp(of_noise[0]), evidence


def in_mode(schedule: ModeMap, mode: int, ages: Array) -> Indices:
    """The rows that a mode speaks for, those where it blends with a neighbour included."""
    start = schedule.boundaries[mode - 1] - schedule.overlaps[mode - 1] if mode else -math.inf
    end = schedule.boundaries[mode] + schedule.overlaps[mode] if mode < len(schedule.boundaries) else math.inf
    return np.flatnonzero((ages >= start) & (ages <= end))


def labs_of(schedule: ModeMap, mode: int, data: Dataset) -> Indices:
    """A validation fold can leave a mode nearly empty; it then borrows all the labs."""
    own = in_mode(schedule, mode, data.ages)
    return own if len(own) >= MIN_IN_MODE else np.arange(len(data))


@dataclass(frozen=True, eq=False)
class LevelProcess:
    name: str
    features: FeatureSet
    modes: ModeMap
    relevance: bool
    """Whether each input has a relevance of its own; each filter or lag always has."""
    correction: CorrectionSpec

    def build(self, data: Dataset) -> tuple[Member, KalmanState]:
        features, schedule = self.features, self.modes
        families = np.hstack([features.by_channel, features.by_input]) if self.relevance else features.by_channel
        nearby, modes = data.nearby(), len(schedule)
        bases, priors, drifts, noises = [], [], [], []
        for mode in range(modes):
            labs = data[labs_of(schedule, mode, data)].sample(MAX_FOR_EVIDENCE if modes == 1 else 300)
            rows = data.grid.rows[np.ix_(nearby[in_mode(schedule, mode, data.grid.ages[nearby])], features.columns)]
            rows = np.vstack([rows, labs.x(features.columns)])
            scaling, size = Scaling.of(rows), max(float(labs.y.std()), 1e-3)
            z = scaling(labs.x(features.columns))
            kernel, drift, noise, _ = drifting_kernel(replace(labs, y=labs.y / size), z, families)
            basis, prior = kernel.basis(scaling, rows, min(BASIS_SIZE, MAX_RADIAL // modes))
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
        weights, spreads = np.zeros(len(prior)), np.sqrt(totals)
        member = Member(self.name, features.columns, schedule, tuple(bases), weights, spreads, residual, adaptive=True)
        fitted = adapt(member, data, prior, freeze=True)
        if self.correction.kind == "adaptive":
            return fitted
        errors = np.zeros(len(data))
        for kept, held in folds(len(data), data.groups, FOLDS):
            views = design(adapt(member, data[kept], prior, freeze=True)[0], data[held])
            errors[held] = data.y[held] - [view.uncorrected for view in views]
        by_mode = np.full((modes, len(data)), np.nan)
        for mode in range(modes):
            own = labs_of(schedule, mode, data)
            by_mode[mode, own] = errors[own]
        return correct(fitted[0], data, by_mode, prior, self.correction)


@dataclass(frozen=True, eq=False)
class RateProcess:
    """For a quality that accumulates: the process gives its rate, and the residual wanders from the batch's start."""

    name: str
    features: FeatureSet
    modes = ModeMap()

    def build(self, data: Dataset) -> tuple[Member, KalmanState]:
        rows = data.grid.rows[np.ix_(data.nearby(), self.features.columns)]
        scaling, width = Scaling.of(rows), rows.shape[1]
        kernels = (Kernel(np.ones(width), np.full(width, math.sqrt(gamma / width)), 1.0) for gamma in RATE_STRETCHES)
        fits = (self._fit(kernel.basis(scaling, rows, BASIS_SIZE)[0], data) for kernel in kernels)
        _, member, prior = min(fits, key=lambda fit: fit[0])
        return adapt(member, data, prior, freeze=True)

    def _fit(self, basis: Basis, data: Dataset) -> tuple[float, Member, Array]:
        weights, labs = np.zeros(basis.size + 1), data.sample(MAX_FOR_EVIDENCE)
        member = Member(self.name, self.features.columns, self.modes, (basis,), weights, np.ones(1), Arma((), 0.0))
        member = replace(member, adaptive=True, rate_span=data.length, zero=data.zero)
        steady, linear, radial = np.split(labs.totals(member), [1, 1 + basis.linear.shape[1]], axis=1)
        ages, together = labs.ages / data.length, np.isfinite(labs.lags())
        early, late = np.minimum.outer(ages, ages), np.maximum.outer(ages, ages)
        slopes = Linear(linear, np.eye(linear.shape[1]), usual=3.0)
        fixed = [
            Fixed(steady @ steady.T, 10.0),
            Fixed(radial @ radial.T, 10.0),
            Fixed(together * early, 0.01),
            Fixed(together * early**2 * (3 * late - early) / 2, 0.01),
            Fixed(np.eye(len(labs)), 1e-3),
            Fixed(np.diag((labs.y - data.zero) ** 2), 1e-4),
        ]
        evidence = MarginalLikelihood([slopes, *fixed], labs.y).maximise()
        of_slopes, *rest = evidence.parameters
        of_steady, of_radial, walk, trend, white, relative = np.exp(np.concatenate(rest)).tolist()
        wander = (Component("walk", walk, data.length), Component("trend", trend, data.length))
        prior = np.r_[of_steady, slopes.stretch(of_slopes) ** 2, np.full(radial.shape[1], of_radial), LEVEL_PRIOR]
        member = replace(member, residual=Arma(wander, white), relative_noise=relative)
        return evidence.cost, member, prior
