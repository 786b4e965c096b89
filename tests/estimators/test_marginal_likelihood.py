import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, WhiteKernel

from estimand.estimators.gpr import GPR
from estimand.estimators.marginal_likelihood import LEVEL_PRIOR, Drift, Fixed, Linear, MarginalLikelihood, Noise, Radial
from estimand.models.basis import Scaling


def data(rows):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 3))
    y = np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] + 0.1 * random.normal(size=rows)
    return x, (y - y.mean()) / y.std()


def test_the_gradient_equals_finite_differences():
    z, y = data(40)
    lags = np.abs(np.subtract.outer(np.arange(40.0), np.arange(40.0)))
    lags[:20, 20:] = lags[20:, :20] = np.inf
    terms = [Linear(z, np.eye(3)), Radial(Linear(z, np.eye(3))), Drift(lags, 5.0), Fixed(z @ z.T, 0.1)]
    terms.append(Noise(1 + y**2, 0.1))
    evidence = MarginalLikelihood(terms, y)
    theta = evidence.theta + np.random.default_rng(1).normal(size=len(evidence.theta)) / 3
    numeric = approx_fprime(theta, lambda at: evidence.objective(at)[0], 1e-6)
    np.testing.assert_allclose(evidence.objective(theta)[1], numeric, atol=1e-4)


def test_leave_one_out_equals_refitting():
    z, y = data(15)
    evidence = MarginalLikelihood([Fixed(z @ z.T, 1.0), Noise(np.ones(15), 0.3)], y)
    covariance = LEVEL_PRIOR + z @ z.T + 0.3 * np.eye(15)
    expected = y[0] - covariance[0, 1:] @ np.linalg.solve(covariance[1:, 1:], y[1:])
    assert evidence.leave_one_out()[0][0] == pytest.approx(expected, rel=1e-6)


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
