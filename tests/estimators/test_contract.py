"""What every model promises."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils.estimator_checks import estimator_checks_generator

from estimand.estimators.base import folds
from estimand.estimators.gpr import GPR
from estimand.estimators.pls import PLS
from estimand.estimators.rbf_wpls import RBFWPLS
from estimand.estimators.rvm import RVM
from estimand.models.basis import Predictor

# Relative errors depend on y's offset by design.
MODELS = [RVM(), GPR(), PLS(), RBFWPLS(relative=False, max_samples=60)]


@pytest.fixture(params=MODELS, ids=lambda model: type(model).__name__)
def model(request):
    return clone(request.param)


def plant(rows=80, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    return x, x[:, 0] - 0.5 * x[:, 1] + 0.3 * np.sin(2 * x[:, 2]) + 0.1 * rng.normal(size=rows)


X, Y = plant()
NEW_X, NEW_Y = plant(200, seed=1)


def rmse(estimates):
    return np.sqrt(np.mean((estimates - NEW_Y) ** 2))


def test_scikit_learns_checks(model):
    for estimator, check in estimator_checks_generator(model):
        if "array_api" not in check.func.__name__:  # it skips itself, and with that the rest
            check(estimator)


def test_learns_and_knows_roughly_how_well(model):
    mean, std = model.fit(X, Y).predict(NEW_X, return_std=True)
    assert rmse(mean) < 0.3
    assert 0.5 < np.sqrt(np.mean(((mean - NEW_Y) / std) ** 2)) < 2


def test_the_exported_predictor_is_the_model(model):
    mean, std = model.fit(X, Y).predict(NEW_X, return_std=True)
    assert_allclose(model.predictor_.predict(NEW_X), (mean, std**2))


def test_one_row_equals_many(model):
    predictor = model.fit(X, Y).predictor_
    singly = np.array([predictor.predict(row) for row in NEW_X])
    assert_allclose(singly.T, predictor.predict(NEW_X), rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(("gain", "offset"), [(1e-6, 0.0), (1e5, -3e7), (-2.0, 273.15)])
def test_units_and_offsets_do_not_matter(model, gain, offset):
    gains, offsets = np.array([1e-5, -3.0, 1e6]), np.array([0.0, 1e4, -5e6])
    mean, std = model.fit(X, Y).predict(NEW_X, return_std=True)
    model.fit(X * gains + offsets, Y * gain + offset)
    new_mean, new_std = model.predict(NEW_X * gains + offsets, return_std=True)
    assert_allclose((new_mean - offset) / gain, mean, atol=2e-3)
    assert_allclose(new_std / abs(gain), std, rtol=1e-2)


def test_a_constant_input_is_ignored_even_when_it_moves_later(model):
    expected = model.fit(X, Y).predict(NEW_X)
    model.fit(np.insert(X, 1, 0.1, axis=1), Y)
    assert_allclose(model.predict(np.insert(NEW_X, 1, 50.0, axis=1)), expected, atol=0.02)


def test_collinear_inputs(model):
    def widen(x):
        return np.column_stack([x, x, x[:, 0] - 2 * x[:, 1]])

    assert rmse(model.fit(widen(X), Y).predict(widen(NEW_X))) < 0.3


def test_only_constant_inputs_give_the_mean(model):
    mean, std = model.fit(np.ones_like(X), Y).predict(NEW_X, return_std=True)
    assert_allclose(mean, Y.mean(), atol=0.3 * Y.std())
    assert_allclose(std, Y.std(), rtol=0.3)


@pytest.mark.parametrize("level", [0.0, 0.1, -4e6])
def test_constant_y(model, level):
    mean, std = model.fit(X, np.full(len(X), level)).predict(NEW_X, return_std=True)
    assert_allclose(mean, level, atol=1e-9)
    assert np.all((std > 0) & (std < 1e-3 * max(abs(level), 1)))


@pytest.mark.parametrize("rows", [1, 2, 3, 5, 8])
def test_few_rows(model, rows):
    mean, std = model.fit(X[:rows], Y[:rows]).predict(NEW_X, return_std=True)
    assert np.all(np.abs(mean) < 30)
    assert np.all(np.isfinite(std) & (std > 0))


def test_a_wild_input_gives_a_bounded_estimate(model):
    assert np.abs(model.fit(X, Y).predict(NEW_X * 1e12)).max() < 100 * Y.std()


@pytest.mark.parametrize("groups", [None, np.repeat(["d", "a", "c", "b"], 20), np.zeros(80)], ids=["no", "four", "one"])
def test_the_same_data_give_the_same_model(model, groups):
    first = model.fit(X, Y, groups=groups).predict(NEW_X, return_std=True)
    assert_array_equal(clone(model).fit(X, Y, groups=groups).predict(NEW_X, return_std=True), first)
    assert rmse(first[0]) < 0.3


@pytest.mark.parametrize("model", [model for model in MODELS if not isinstance(model, RBFWPLS)], indirect=True)
def test_a_filter_that_starts_from_the_prior_finds_the_same_fit(model):
    fitted = model.fit(X, Y + 300).predictor_
    columns, missed = fitted.basis(X)
    weighted = columns.T / (fitted.noise + missed)
    covariance = np.linalg.inv(weighted @ columns + np.diag(1 / fitted.prior))
    refitted = Predictor(fitted.basis, covariance @ weighted @ (Y + 300), covariance, fitted.prior, fitted.noise)
    assert_allclose(refitted.predict(NEW_X)[0], fitted.predict(NEW_X)[0], atol=0.02)


def test_folds_are_blocks_of_time_or_whole_groups():
    assert [held.tolist() for _, held in folds(6, None, 3)] == [[0, 1], [2, 3], [4, 5]]
    splits = [(train.tolist(), held.tolist()) for train, held in folds(5, np.array([2, 2, 0, 1, 0]), 2)]
    assert splits == [([3], [0, 1, 2, 4]), ([0, 1, 2, 4], [3])]
