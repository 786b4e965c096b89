"""A member for batches with phases: one Gaussian process with a part that all phases share, and a part for each.

The sizes of the parts are fitted. So a gain that does not differ between phases stays shared, and a phase with few labs
leans on the others.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from estimand.estimators.gpr import BASIS_SIZE, MAX_LIKELIHOOD_ROWS, Kernel
from estimand.estimators.marginal_likelihood import LEVEL_PRIOR, Fixed, Grouped, KernelTerm, Linear, Radial
from estimand.models.arma import Arma
from estimand.models.basis import Array, Basis, Indices, Scaling
from estimand.models.kalman import KalmanState
from estimand.models.member import Member
from estimand.models.mode_map import ModeMap
from estimand.training.dataset import Dataset
from estimand.training.feature_candidates import FeatureSet
from estimand.training.filter_fit import CorrectionSpec
from estimand.training.gp_members import drifting_kernel, with_weights

MAX_OWN_COLUMNS = 120  # over all phases, both linear and radial; the filter's cost grows with the square of its state
MIN_OWN_SPREAD = 0.1  # of a feature's spread over the batch; less within one phase is noise, and is not magnified
PRIOR_LABS = 8  # a phase's error counts as that of all phases, until it has more labs than this


@dataclass(frozen=True, eq=False)
class PhasedProcess:
    """A candidate member."""

    name: str
    features: FeatureSet
    modes: ModeMap
    relevance: bool
    """Whether each input has a relevance of its own; each filter always has."""
    correction: CorrectionSpec

    def build(self, data: Dataset) -> tuple[Member, KalmanState]:
        features, count, labs = self.features, len(self.modes), data.sample(MAX_LIKELIHOOD_ROWS)
        families = np.hstack([features.by_filter, features.by_input]) if self.relevance else features.by_filter
        rows = data.grid.rows[np.ix_(data.nearby(), features.columns)]
        of_rows, of_labs = self.modes.mode(data.grid.ages[data.nearby()]), self.modes.mode(labs.ages)
        own_rows = [rows[of_rows == mode] if (of_rows == mode).any() else rows for mode in range(count)]
        scaling = Scaling.of(rows)
        own_scalings = [_within(own, scaling) for own in own_rows]

        x, size = labs.x(features.columns), max(float(labs.y.std()), 1e-3)
        z = np.array([own_scalings[mode](row) for mode, row in zip(of_labs, x, strict=True)])
        same_phase = (of_labs == of_labs[:, None]).astype(float)
        linear, radial = Linear(z, families, usual=0.05), Radial(Linear(z, families, usual=0.3), usual=0.02)
        more: list[KernelTerm] = [Fixed(same_phase, 0.2), Grouped(linear, same_phase), Grouped(radial, same_phase)]
        scaled = replace(labs, y=labs.y / size)
        shared, drift, noise, likelihood = drifting_kernel(scaled, scaling(x), families, more=more)
        of_offset, of_linear, of_radial = likelihood.parameters[-3:]
        own = Kernel(
            linear.inverse_lengthscale(of_linear),
            radial.features.inverse_lengthscale(of_radial[1:]),
            math.exp(of_radial[0]),
        )

        share = max(MAX_OWN_COLUMNS // count, 4)
        parts = [own.basis(*pair, share, share) for pair in zip(own_scalings, own_rows, strict=True)]
        parts.append(shared.basis(scaling, rows, BASIS_SIZE // 2))
        levels = [math.exp(of_offset[0]) * size**2] * count + [LEVEL_PRIOR]
        prior = np.concatenate(
            [np.append(level, one[1:] * size**2) for level, (_, one) in zip(levels, parts, strict=True)]
        )
        bases: tuple[Basis, ...] = tuple(replace(basis, amplitude=basis.amplitude * size**2) for basis, _ in parts)

        total = drift.variance + noise
        residual = Arma((replace(drift, variance=max(drift.variance / total, 1e-6)),), noise / total)
        residuals, deviations = likelihood.leave_one_out()
        scales = size * math.sqrt(total) * _relative_errors(residuals / deviations, of_labs, count)
        weights = np.zeros(len(prior))
        member = Member(self.name, features.columns, self.modes, bases, weights, scales, residual, adaptive=True)
        return with_weights(member, data, prior, self.correction)


def _within(rows: Array, overall: Scaling) -> Scaling:
    own = Scaling.of(rows)
    return replace(own, inverse_std=np.minimum(own.inverse_std, overall.inverse_std / MIN_OWN_SPREAD))


def _relative_errors(errors: Array, modes: Indices, count: int) -> Array:
    """Each phase's root mean square, over that of all."""
    squares = np.minimum(errors**2 / (np.mean(errors**2) + 1e-30), 16.0)
    sums, counts = np.bincount(modes, squares, count), np.bincount(modes, minlength=count)
    return np.asarray(np.sqrt((sums + PRIOR_LABS) / (counts + PRIOR_LABS)))
