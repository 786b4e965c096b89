import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from estimand.estimators.rbf_wpls import RBFWPLS


def curved(rows):
    rng = np.random.default_rng(0)
    x = scale(rng.uniform(size=(rows, 2)))
    return x, 3 + np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] ** 2 + 0.1 * rng.normal(size=rows)


def by_the_book(x, y, query, neighbours, components):
    near = np.argsort(np.linalg.norm(x - query, axis=1))[:neighbours]
    pls = PLSRegression(components, scale=False).fit(rbf_kernel(x[near], x, gamma=0.5), y[near])
    return pls.predict(rbf_kernel([query], x, gamma=0.5)).clip(y[near].min(), y[near].max()).item()


def left_out_errors(x, y, *settings):
    estimates = [by_the_book(np.delete(x, at, 0), np.delete(y, at), x[at], *settings) for at in range(len(y))]
    return estimates - y


@pytest.mark.parametrize(("neighbours", "components"), [(10, 1), (25, 4), (60, 8)])
def test_equals_scikit_learns_pls_on_the_nearest_samples(neighbours, components):
    x, y = curved(60)
    queries = np.random.default_rng(1).normal(size=(10, 2))
    expected = [by_the_book(x, y, query, neighbours, components) for query in queries]
    assert_allclose(RBFWPLS(neighbours, components, gamma=0.5).fit(x, y).predict(queries), expected, rtol=1e-6)


@pytest.mark.parametrize(("offset", "relative"), [(-1.2, True), (-3.0, False)])
def test_components_have_the_least_leave_one_out_error(offset, relative):
    x, y = curved(30)
    y += offset
    errors = np.array([left_out_errors(x, y, 20, components) for components in range(1, 13)])
    best = np.argmin(((errors / y if relative else errors) ** 2).sum(axis=1))
    fitted = RBFWPLS(neighbours=20, gamma=0.5).fit(x, y).predictor_
    assert fitted.components == best + 1
    assert fitted.noise == pytest.approx(np.mean(errors[best] ** 2), rel=1e-4)


def test_a_query_far_from_its_neighbours_stays_within_their_values():
    x = np.append(np.linspace(0, 0.1, 10), np.linspace(9, 10, 10))[:, None]
    y = np.append(np.linspace(0, 1, 10), np.zeros(10))
    assert RBFWPLS(neighbours=10, components=1, gamma=0.1).fit(x, y).predict([[3.0]]) == pytest.approx(1)


def test_a_whole_group_is_left_out_together():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(10), 6)
    x, y = rng.normal(size=(10, 4))[groups], rng.normal(size=10)[groups]
    assert RBFWPLS().fit(x, y).predictor_.noise < 0.01 * y.var()
    assert RBFWPLS().fit(x, y, groups=groups).predictor_.noise > 0.5 * y.var()


def test_the_stored_samples_are_capped():
    x, y = curved(5000)
    model = RBFWPLS(max_samples=80).fit(x, y)
    assert len(model.predictor_.samples) == 80
    assert model.score(x[:200], y[:200]) > 0.9


def test_what_the_daemon_loads_needs_numpy_alone():
    code = "import sys, estimand.models.local_pls, estimand.models.arma; print({'scipy', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
