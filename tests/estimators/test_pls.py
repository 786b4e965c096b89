import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression

from estimand.estimators.pls import PLS


def latent(rows, columns):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(rows, 3))
    x = factors * [5, 2, 1] @ rng.normal(size=(3, columns)) + 0.3 * rng.normal(size=(rows, columns))
    return x, factors.sum(axis=1) + 0.3 * rng.normal(size=rows)


@pytest.mark.parametrize("components", [1, 3, 7])
@pytest.mark.parametrize(("rows", "columns"), [(100, 10), (30, 400)])
def test_equals_pls_on_the_whole_data(rows, columns, components):
    x, y = latent(rows + 20, columns)
    expected = PLSRegression(components).fit(x[:rows], y[:rows]).predict(x[rows:])
    assert_allclose(PLS(components).fit(x[:rows], y[:rows]).predict(x[rows:]), expected, atol=1e-8)


def test_finds_the_number_of_factors():
    assert PLS().fit(*latent(200, 400)).components_ == 3


def test_the_basis_is_uncorrelated_scores():
    x, y = latent(100, 10)
    columns, _ = PLS(4).fit(x, y).predictor_.basis(x)
    assert_allclose(columns.T @ columns / len(x), np.eye(5), atol=1e-8)


@pytest.mark.filterwarnings("error")
def test_an_orthogonal_design_has_one_component_however_many_are_asked():
    x = np.array([[a, b, c] for a in (-1, 1) for b in (-1, 1) for c in (-1, 1)] * 3)
    y = x @ [1.0, 2.0, 0.0]
    model = PLS(10).fit(x, y + x.prod(axis=1))
    assert model.components_ == 1
    assert_allclose(model.predict(x), y, atol=1e-9)


def test_groups_expose_a_fit_that_only_recognises_the_batch():
    rng = np.random.default_rng(0)
    groups = np.tile(np.arange(12), 10)
    x, y = rng.normal(size=(12, 30))[groups], rng.normal(size=12)[groups]
    assert PLS().fit(x, y).predictor_.noise < 0.01 * y.var()
    assert PLS().fit(x, y, groups=groups).predictor_.noise > 0.5 * y.var()
