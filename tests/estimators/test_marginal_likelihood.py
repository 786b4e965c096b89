import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, WhiteKernel

from estimand.estimators.gpr import GPR
from estimand.estimators.marginal_likelihood import (
    LEVEL_PRIOR,
    Drift,
    Fixed,
    Grouped,
    Linear,
    MarginalLikelihood,
    Noise,
    Radial,
)
from estimand.models.basis import Scaling


def data(rows):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 3))
    y = np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] + 0.1 * random.normal(size=rows)
    return x, (y - y.mean()) / y.std()


def with_every_term(rows):
    z, y = data(rows)
    lags = np.abs(np.subtract.outer(np.arange(rows), np.arange(rows))).astype(float)
    lags[:20, 20:] = lags[20:, :20] = np.inf
    same_group = (np.arange(rows) % 3 == np.arange(rows)[:, None] % 3).astype(float)
    radial = [Radial(Linear(z, np.eye(3))), Grouped(Radial(Linear(z, np.eye(3)[:, :1])), same_group)]
    return MarginalLikelihood(
        [Linear(z, np.eye(3)), *radial, Drift(lags, 5.0), Fixed(z @ z.T, 0.1), Noise(1 + y**2, 0.1)], y
    )


def test_the_gradient_equals_finite_differences():
    evidence = with_every_term(40)
    theta = evidence.theta + np.random.default_rng(1).normal(size=len(evidence.theta)) / 3
    numeric = approx_fprime(theta, lambda at: evidence.evaluate(at)[0], 1e-6)
    np.testing.assert_allclose(evidence.evaluate(theta)[1]()[0], numeric, atol=1e-3)


def test_a_few_steps_reach_the_optimum_that_scipy_finds():
    evidence = with_every_term(100)

    def cost_and_gradient(theta):
        cost, derivatives = evidence.evaluate(theta)
        return cost, derivatives()[0]

    best = minimize(cost_and_gradient, evidence.theta, jac=True, method="BFGS")
    assert evidence.maximise(15).cost == pytest.approx(best.fun, abs=0.2)


@pytest.mark.parametrize("slope", [0.0, 1.0])
def test_values_without_noise_end_the_search_at_a_tiny_noise(slope):
    z, _ = data(200)
    evidence = MarginalLikelihood([Linear(z, np.eye(3)), Noise(np.ones(200), 0.05)], slope * z[:, 0]).maximise()
    assert 1e-10 < np.exp(evidence.parameters[1][0]) < 1e-8


def test_leaving_out_equals_refitting():
    z, y = data(15)
    evidence = MarginalLikelihood([Fixed(z @ z.T, 1.0), Noise(np.ones(15), 0.3)], y)
    covariance = LEVEL_PRIOR + z @ z.T + 0.3 * np.eye(15)
    expected = y[0] - covariance[0, 1:] @ np.linalg.solve(covariance[1:, 1:], y[1:])
    assert evidence.leave_one_out()[0][0] == pytest.approx(expected, rel=1e-6)
    gains = np.linalg.solve(covariance[2:, 2:], covariance[2:, :2])
    deviations = np.sqrt(np.diag(covariance[:2, :2] - covariance[:2, 2:] @ gains))
    assert evidence.leave_out(np.arange(2)) == pytest.approx((y[:2] - y[2:] @ gains) / deviations, rel=1e-6)


def test_the_reduced_basis_equals_scikit_learns_exact_process():
    x, y = data(100)
    ours = GPR(relevance=False).fit(x, y)
    fitted = ours.kernel_
    kernel = (
        ConstantKernel(LEVEL_PRIOR)
        + ConstantKernel(fitted.linear[0] ** 2) * DotProduct(0.0, "fixed")
        + ConstantKernel(fitted.amplitude) * RBF(1 / (np.sqrt(2) * fitted.inverse_lengthscale))
        + WhiteKernel(ours.predictor_.noise)
    )
    scaling, queries = Scaling.of(x), np.random.default_rng(2).normal(size=(50, 3))
    exact = GaussianProcessRegressor(kernel, optimizer=None).fit(scaling(x), y)
    expected = exact.predict(scaling(queries), return_std=True)
    np.testing.assert_allclose(ours.predict(queries, return_std=True), expected, atol=2e-3)


def test_relevance_finds_the_input_that_bends_the_response():
    stretch = GPR().fit(*data(200)).kernel_.inverse_lengthscale
    assert stretch[0] > 5 * max(stretch[1:])
