"""The swarm and its limits, against exact solvers."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, lsq_linear, minimize

from estimand.advice.learning.limits import StepLimits
from estimand.advice.learning.swarm import least_squares


def problem(inputs, outputs, effort, seed):
    random = np.random.default_rng(seed)
    lagging = np.tril(0.8 ** np.abs(np.subtract.outer(np.arange(inputs), np.arange(inputs))))[-outputs:]
    gain = random.normal(size=(outputs, inputs)) if seed % 2 else lagging
    error = gain @ random.normal(1, 2, inputs) + random.normal(0, 0.3, outputs)
    box = -random.uniform(0.2, 2, inputs), random.uniform(0.2, 2, inputs)
    return np.vstack([gain, effort * np.eye(inputs)]), np.append(error, np.zeros(inputs)), box


@pytest.mark.parametrize("effort", [0.03, 0.3])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (3, 1), (10, 10), (20, 1), (40, 20)])
def test_with_a_box_alone_it_comes_within_one_percent_of_the_exact_optimum(inputs, outputs, effort):
    bound = 0
    for seed in range(4):
        matrix, goal, box = problem(inputs, outputs, effort, seed)
        found = least_squares(matrix, goal, np.zeros(inputs), box, lambda x, box=box: np.clip(x, *box), seed)
        exact = lsq_linear(matrix, goal, box, method="bvls")
        assert np.all((box[0] <= found) & (found <= box[1]))
        assert ((matrix @ found - goal) ** 2).sum() / 2 <= 1.01 * exact.cost
        bound += np.count_nonzero(exact.active_mask)
    assert bound, "without an active bound, plain least squares would do"


@pytest.mark.parametrize("seed", range(4))
def test_with_a_rate_limit_it_comes_within_one_percent_of_slsqp(seed):
    matrix, goal, (low, high) = problem(10, 10, 0.3, seed)
    limits = StepLimits(low[None], high[None], np.array([0.3])).tightened()
    box = limits.low[0], limits.high[0]
    found = least_squares(matrix, goal, np.zeros(10), box, lambda x: limits.repair(x[:, None])[:, 0], seed)

    def cost(x):
        return ((matrix @ x - goal) ** 2).sum()

    rate = LinearConstraint(np.diff(np.eye(10), axis=0), -0.3, 0.3)
    exact = minimize(cost, np.zeros(10), bounds=np.c_[low, high], constraints=rate, method="SLSQP")
    assert np.abs(np.diff(found)).max() == pytest.approx(0.3)
    assert cost(found) == pytest.approx(exact.fun, rel=0.01)


def test_a_seed_gives_the_same_answer():
    matrix, goal, box = problem(10, 10, 0.3, 1)
    one, two = (least_squares(matrix, goal, np.zeros(10), box, lambda x: np.clip(x, *box), 7) for _ in range(2))
    assert np.array_equal(one, two)


@pytest.mark.parametrize("seed", range(5))
def test_a_repaired_curve_keeps_every_limit_and_then_stays(seed):
    random = np.random.default_rng(seed)
    low, high = -random.uniform(0, 3, (2, 12)), random.uniform(0, 3, (2, 12))
    limits = StepLimits(low, high, np.array([0.4, np.inf])).tightened()
    curves = limits.repair(random.normal(0, 3, (50, 2, 12)))
    assert np.all((curves >= low - 1e-12) & (curves <= high + 1e-12))
    assert np.abs(np.diff(curves[:, 0])).max() <= 0.4 + 1e-12 < np.abs(np.diff(curves[:, 1])).max()
    assert np.allclose(limits.repair(curves), curves)
