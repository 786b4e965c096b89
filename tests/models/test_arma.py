import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from statsmodels.tsa.arima.model import ARIMA

from estimand.estimators.arma_fit import fit_arma
from estimand.models.arma import Arma, Component, block_diagonal

DRIFT = Arma((Component("exponential", 4.0, 20.0),), 0.25)
CYCLE = Arma((Component("exponential", 1.0, 80.0), Component("oscillation", 2.0, 60.0, 24.0, 0.5)), 0.1)


def step(model, elapsed):
    transitions = [part.transition(elapsed) for part in model.components]
    return block_diagonal([F for F, _ in transitions]), block_diagonal([Q for _, Q in transitions])


def forecast_rmse(model, times, values, skip):
    state, covariance, readout, errors = np.zeros(len(model.H)), model.initial_covariance(), model.H, []
    for elapsed, value in zip(np.diff(times, prepend=times[0]), values, strict=True):
        move, added = step(model, elapsed)
        state, covariance = move @ state, move @ covariance @ move.T + added
        errors.append(value - readout @ state)
        gain = covariance @ readout / (readout @ covariance @ readout + model.noise)
        state, covariance = state + gain * errors[-1], covariance - np.outer(gain, readout @ covariance)
    return np.sqrt(np.mean(np.square(errors[skip:])))


def draw(model, times, rng):
    origin = np.zeros(len(model.H))
    state, values = rng.multivariate_normal(origin, model.initial_covariance()), []
    for elapsed in np.diff(times, prepend=times[0]):
        move, added = step(model, elapsed)
        state = move @ state + rng.multivariate_normal(origin, added)
        values.append(model.H @ state + np.sqrt(model.noise) * rng.normal())
    return np.array(values)


@pytest.mark.parametrize("phase", [-1.0, 0.0, 0.4, 1.0])
@pytest.mark.parametrize("period", [2.0, 30.0, 3000.0])
def test_an_oscillation_is_a_process_with_the_stated_covariance(period, phase):
    part, omega = Component("oscillation", 2.0, 7.0, period, phase), 2 * np.pi / period
    for lag in (0.0, 0.01, 1.0, 25.0):
        (move, added), (double_move, double_added) = np.array(part.transition(lag)), np.array(part.transition(2 * lag))
        expected = 2 * np.exp(-lag / 7) * (np.cos(omega * lag) + phase * np.sin(omega * lag) / (7 * omega))
        assert (move @ part.initial_covariance)[0, 0] == pytest.approx(expected)
        assert np.linalg.eigvalsh(added).min() > -1e-10
        assert_allclose([move @ move, move @ added @ move.T + added], [double_move, double_added], atol=1e-9)


@pytest.mark.parametrize(
    ("ar", "ma", "order"),
    [
        ([], [], 1),
        ([0.8], [], 1),
        ([-0.7], [], 2),
        ([1.2, -0.7], [], 2),
        ([0.9], [-0.5], 1),
        ([0.7], [0.6], None),
        ([0.3], [-0.8], None),
        ([1.3, -0.6], [0.4], None),
        ([1.3, -0.6], [-0.5], 2),
        ([1.4, -0.45], [0.3], None),
    ],
    ids=str,
)
def test_forecasts_within_five_percent_of_arima_with_the_true_order(ar, ma, order):
    values = lfilter([1, *ma], [1, *np.negative(ar)], np.random.default_rng(7).normal(size=2000))
    times = 3600.0 * np.arange(len(values))
    reference = ARIMA(values[:500], order=(len(ar), 0, len(ma)), trend="n").fit().apply(values).resid[500:]
    fitted = fit_arma(times[:500], values[:500])
    assert forecast_rmse(fitted, times, values, 500) < 1.05 * np.sqrt(np.mean(reference**2))
    assert order in (None, len(fitted.H))


@pytest.mark.parametrize("truth", [DRIFT, CYCLE], ids=["drift", "cycle"])
def test_uneven_and_missing_labs(truth):
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.exponential(3.0, 1200))
    values = draw(truth, times, rng)
    fitted = fit_arma(times[:500], np.where(rng.random(500) < 0.2, np.nan, values[:500]))
    assert forecast_rmse(fitted, times, values, 500) < 1.05 * forecast_rmse(truth, times, values, 500)


def test_a_few_outliers_change_little():
    rng, times = np.random.default_rng(0), np.arange(300.0)
    values = draw(DRIFT, times, rng)
    clean = fit_arma(times, values)
    values[[20, 90, 91, 170, 260]] += [15, -40, 30, 1e6, -12]
    fitted = fit_arma(times, values)
    assert fitted.noise == pytest.approx(clean.noise, rel=0.25)
    assert_allclose(step(fitted, 1.0), step(clean, 1.0), rtol=0.25)


def test_the_state_restarts_in_each_group():
    rng, ages = np.random.default_rng(0), np.arange(5.0)
    truth = Arma((Component("exponential", 4.0, 100.0),), 0.25)
    values = np.concatenate([draw(truth, ages, rng) for _ in range(80)])
    for times in (np.arange(400.0), np.tile(ages, 80)):
        fitted = fit_arma(times, values, np.repeat(np.arange(80), 5))
        assert fitted.components[0].tau > 30
        assert fitted.noise == pytest.approx(0.25, rel=0.3)
    assert fit_arma(np.arange(400.0), values).components[0].tau < 10


def test_units_and_row_order_do_not_matter():
    rng, times = np.random.default_rng(0), np.arange(100.0)
    values = draw(DRIFT, times, rng)
    plain, other = fit_arma(times, values), fit_arma(1.7e9 + 60 * times[::-1], 1e-4 * values[::-1])
    assert other.noise == pytest.approx(1e-8 * plain.noise, rel=1e-3)
    assert other.components[0].tau == pytest.approx(60 * plain.components[0].tau, rel=1e-3)


def test_the_order_is_limited():
    times = np.arange(0.0, 900, 3)
    values = draw(CYCLE, times, np.random.default_rng(0))
    assert [len(fit_arma(times, values, max_order=most).H) for most in (1, 2)] == [1, 2]


def test_only_the_newest_of_very_many_points_count():
    values = np.random.default_rng(0).normal(size=100_000) * np.repeat([10, 1], 50_000)
    fitted = fit_arma(np.arange(len(values)), values)
    assert fitted.noise + fitted.initial_covariance()[0, 0] == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize(
    ("times", "values"),
    [([0], [1]), ([0, 1], [1, -1]), ([5] * 30, range(30)), (range(60), [0] * 60), (range(60), [3] * 60)],
    ids=["one", "two", "same time", "zero", "constant"],
)
def test_degenerate_errors_give_a_usable_model(times, values):
    fitted = fit_arma(times, values)
    assert fitted.noise > 0
    assert np.isfinite(step(fitted, 1.0)).all()


def test_no_errors_are_refused():
    with pytest.raises(ValueError, match="at least one"):
        fit_arma([0.0], [np.nan])
