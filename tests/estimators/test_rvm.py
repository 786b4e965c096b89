import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.datasets import make_friedman1
from sklearn.linear_model import ARDRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from estimand.estimators.rvm import RVM


def sinc(rows, noise=0.1):
    x = np.linspace(-10, 10, rows)[:, None]
    truth = np.sinc(x[:, 0] / np.pi)
    return x, truth + noise * np.random.default_rng(0).normal(size=rows), truth


def test_agrees_with_scikit_learns_ard_on_the_same_kernel():
    x, y, truth = sinc(100)
    kernel = rbf_kernel(scale(x), gamma=3.0)
    reference = ARDRegression().fit(kernel, y)
    model = RVM(gamma=3.0, linear=False).fit(x, y)
    assert np.sqrt(np.mean((model.predict(x) - reference.predict(kernel)) ** 2)) < 0.02  # a fifth of the noise
    assert model.predictor_.noise == pytest.approx(1 / reference.alpha_, rel=0.15)
    assert np.std(model.predict(x) - truth) < 0.05
    assert model.predictor_.basis.size <= 10


def test_ends_at_a_maximum_of_the_marginal_likelihood():
    x, y, _ = sinc(60)
    fitted = RVM(gamma=3.0).fit(x, y).predictor_
    columns, variances = fitted.basis(x)[0], np.append(fitted.prior, fitted.noise)

    def evidence(variances):
        return multivariate_normal.logpdf(y, cov=columns * variances[:-1] @ columns.T + variances[-1] * np.eye(len(y)))

    for nudge in np.eye(len(variances))[1:]:
        assert max(evidence(variances * 0.5**nudge), evidence(variances * 2**nudge)) < evidence(variances) + 0.01


@pytest.mark.parametrize("gamma", [1e-3, 0.03, 1.0])
def test_wide_kernels_on_noiseless_data_neither_collapse_nor_diverge(gamma):
    x = np.random.default_rng(0).uniform(-1, 1, (600, 2))
    y = x[:, 0] ** 2 + x[:, 0] * x[:, 1]
    assert RVM(gamma=gamma, linear=False).fit(x[:400], y[:400]).score(x[400:], y[400:]) > 0.99


def test_the_vectors_are_capped():
    x, y = make_friedman1(700, 5, noise=0.1, random_state=0)
    model = RVM(gamma=0.05, max_vectors=40).fit(x[:500], y[:500])
    assert 35 < model.predictor_.basis.size <= 41
    assert model.score(x[500:], y[500:]) > 0.95


def test_rows_that_are_no_centres_still_count():
    x, y, truth = sinc(5000, noise=0.5)
    assert np.std(RVM(gamma=3.0, max_centres=40).fit(x, y).predict(x) - truth) < 0.04


def test_a_wavy_response_gets_the_narrow_kernel():
    x = np.random.default_rng(0).uniform(-3, 3, (200, 2))
    assert RVM().fit(x, np.sin(x[:, 0]) * np.cos(x[:, 1])).gamma_ == 0.25 / 2
