"""From the config's `gains` to bounds on a member's weights."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from estimand.config.sensors import SensorConfig
from estimand.engine.features import FeatureSpec
from estimand.errors import InputError
from estimand.models.basis import Array, Basis, Indices
from estimand.models.gain_limits import GainLimits
from estimand.training.data import TrainingData
from estimand.words import number

OWN_COLUMN_PRIOR = 0.03  # the variance of the weight of a bounded input's own column
ROUNDING = 1e-6  # of a formula's numerical slope


@dataclass(frozen=True, eq=False)
class GainBounds:
    """A row for each bound: how far each candidate feature follows a lasting unit rise of that input."""

    follows: Array
    low: Array
    high: Array
    """On what the members add to the base, in the standardised units of the labs."""

    @property
    def allow_zero(self) -> bool:
        """If so, a member without inputs keeps them."""
        return bool((self.low <= 0).all() and (self.high >= 0).all())

    def bounded(self, columns: Indices) -> NDArray[np.bool_]:
        return np.asarray(self.follows[:, columns].any(axis=0))

    def with_own_columns(self, basis: Basis, prior: Array, columns: Indices) -> tuple[Basis, Array]:
        """A linear column for each bound, which the fitted kernel may have shrunk away or merged with others."""
        own = self.follows[:, columns].T != 0
        split = 1 + basis.linear.shape[1]
        linear = np.hstack([basis.linear, own / np.maximum(own.sum(axis=0), 1)])
        return replace(basis, linear=linear), np.insert(prior, split, np.full(own.shape[1], OWN_COLUMN_PRIOR))

    def limits(self, bases: list[Basis], columns: Indices) -> GainLimits:
        """Modes are blended with weights that sum to one, so it is enough that each keeps the bounds."""
        count, ends = len(self.low), np.cumsum([basis.size for basis in bases])
        A = np.zeros((len(bases) * count, ends[-1]))
        for mode, basis in enumerate(bases):
            start = ends[mode] - basis.size + 1
            slopes = (self.follows[:, columns] * basis.scaling.inverse_std) @ basis.linear
            A[mode * count : (mode + 1) * count, start : start + basis.linear.shape[1]] = slopes
        # A member without integrals has the same gain at every batch age.
        rows = np.unique(A, axis=0, return_index=True)[1]
        return GainLimits(A[rows], np.tile(self.low, len(bases))[rows], np.tile(self.high, len(bases))[rows])


def gain_bounds(settings: SensorConfig, data: TrainingData, spec: FeatureSpec, lab_std: float) -> GainBounds | None:
    bounds = {tag: bound for tag, bound in settings.gains.items() if tag in data.inputs}
    if not bounds:
        return None
    # An integral follows for as long as it has run, so a gain is bounded at a batch's start and at its end.
    ages = [0.0, float(data.batch_lengths.max())] if spec.integrates else [0.0]
    owners = np.array([*(term.input for term in spec.terms), -1])
    rows = []
    for tag, (low, high) in bounds.items():
        least, most = data.base_slopes.get(tag, (0.0, 0.0))
        room = ROUNDING * max(abs(least), abs(most))
        too_tight = settings.model == "none" and not (low - room <= least and most <= high + room)
        if low - least >= high - most or too_tight:
            raise InputError(
                f"the gain of 'base' in {tag} runs from {number(least)} to {number(most)}, which its 'gains' "
                f"of [{number(low) if low > -math.inf else 'none'}, {number(high) if high < math.inf else 'none'}] "
                "cannot hold; change one or the other"
            )
        index = data.inputs.index(tag)
        for follows in spec.follows(np.array(ages)):
            per_unit = follows * (owners == index) * spec.scaling.inverse_std[index]
            rows.append((per_unit, (low - least) / lab_std, (high - most) / lab_std))
    return GainBounds(*map(np.array, zip(*rows, strict=True)))
