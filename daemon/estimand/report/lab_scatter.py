"""How far the lab scatters by itself. No estimate can come closer to the labs than that.

Replicates measure it. Without them, the uncorrected estimate's errors are split into a drift, which one lab shares with
the next, and white noise, which it does not. The white noise also holds whatever else changes between two labs and is
not in the model, so it is an upper limit of the lab's scatter. Its interval is that of the profile likelihood.
"""

import math
from typing import NamedTuple

import numpy as np

from estimand.models.basis import Array
from estimand.offline.scorecard import Scorecard

MIN_PAIRS, MIN_LABS, MAX_LABS = 5, 20, 1000
MAX_REPLICATE_GAP = 0.05  # of the usual time between labs
CHI_SQUARED = 2.706  # 90%, for one degree of freedom
NOISE_STEPS = 600
DRIFT_SHARES = 1 / (1 + np.geomspace(1e-3, 1e3, 41))  # of the errors' variance
DRIFT_GAPS = np.geomspace(1.0, 300.0, 9)  # time constants, in usual times between labs


class LabScatter(NamedTuple):
    """A standard deviation in the lab's units, and its 90% confidence interval."""

    std: float
    low: float
    high: float
    pairs: int
    """Of replicates; zero where it is the white noise."""

    def rest_of(self, rmse: float) -> tuple[float, float, float]:
        """What that error is without the scatter, and the interval of this."""
        rest, low, high = (math.sqrt(max(rmse**2 - std**2, 0.0)) for std in (self.std, self.high, self.low))
        return rest, low, high


def lab_scatter(card: Scorecard) -> LabScatter | None:
    """None where the labs are too few to tell."""
    if len(card) < 2 * MIN_PAIRS:
        return None
    order = card.sampled.argsort()
    times = card.sampled[order]
    # Not the median, which is the replicates' own gap where every sample has some.
    usual_gap = float(np.quantile(np.diff(times), 0.8))
    if of_replicates := _of_replicates(times, card.lab[order], usual_gap):
        return of_replicates
    if len(card) < MIN_LABS or card.uncorrected is None:
        return None
    errors = (card.lab - card.uncorrected)[order][-MAX_LABS:]
    if not errors.std():
        return None
    # The white noise is a part of the corrected estimate's error too, so it cannot be greater.
    std, low, high = np.minimum(_white_noise(times[-MAX_LABS:] / usual_gap, errors), card.rmse(card.value)).tolist()
    return LabScatter(std, low, high, 0)


def _of_replicates(times: Array, values: Array, usual_gap: float) -> LabScatter | None:
    from scipy.special import chdtri  # slow to load

    close = np.flatnonzero(np.diff(times) <= MAX_REPLICATE_GAP * usual_gap)
    # The first two of each cluster, so that no result counts twice.
    differences = np.diff(values)[close[np.diff(close, prepend=-2) > 1]]
    pairs = len(differences)
    # Mostly equal results are copies of one, or rounded too coarsely to show their scatter.
    if pairs < MIN_PAIRS or np.count_nonzero(differences) < pairs / 2:
        return None
    squares = float(differences @ differences) / 2
    low, high = np.sqrt(squares / chdtri(pairs, [0.05, 0.95])).tolist()
    return LabScatter(math.sqrt(squares / pairs), low, high, pairs)


def _white_noise(times: Array, errors: Array) -> tuple[float, float, float]:
    """One scalar Kalman filter for each time constant and share of the drift, all at once, at a variance of one."""
    drift, tau = (grid.ravel() for grid in np.meshgrid(DRIFT_SHARES, DRIFT_GAPS))
    x, P = np.zeros(len(drift)), drift.copy()
    squares, log_determinant = np.zeros(len(drift)), np.zeros(len(drift))
    for gap, error in zip(np.diff(times, prepend=times[0]), errors - errors.mean(), strict=True):
        F = np.exp(-gap / tau)
        x, P = F * x, F * F * (P - drift) + drift
        S, innovation = P + 1 - drift, error - x
        x, P = x + P / S * innovation, P - P * P / S
        squares += innovation**2 / S
        log_determinant += np.log(S)
    noises = errors.std() * np.geomspace(1e-3, 2.0, NOISE_STEPS)
    variances = noises[:, None] ** 2 / (1 - drift)
    deviance = (squares / variances + len(errors) * np.log(variances) + log_determinant).min(axis=1)
    likely = noises[deviance <= deviance.min() + CHI_SQUARED]
    return noises.item(deviance.argmin()), likely.item(0), likely.item(-1)
