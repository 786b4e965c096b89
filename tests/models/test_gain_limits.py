import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

from estimand.models.gain_limits import GainLimits
from estimand.models.kalman import KalmanState


@pytest.mark.parametrize("seed", range(20))
def test_the_state_moves_to_the_most_likely_one_within_the_bounds(seed):
    random = np.random.default_rng(seed)
    factor = random.normal(size=(10, 10)) * random.uniform(0.05, 1, 10)
    state = KalmanState(random.normal(size=10), factor @ factor.T)
    A, frozen = random.normal(size=(6, 8)), random.normal(size=8)
    low, high = np.array([0, 0, -np.inf, -np.inf, 0.2, -1]), np.array([np.inf, np.inf, 0, 0, 0.5, 1])

    moved = GainLimits(A, low, high).enforce(state, 2, frozen).mean

    gains = A @ (state.mean[2:] + frozen)
    bounds = LinearConstraint(A @ factor[2:], low - gains, high - gains)
    best = minimize(lambda u: u @ u, np.zeros(10), jac=lambda u: 2 * u, constraints=bounds, tol=1e-12)
    np.testing.assert_allclose(moved, state.mean + factor @ best.x, atol=1e-4)
