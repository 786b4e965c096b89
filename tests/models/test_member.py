import numpy as np
import pytest

from estimand.engine.model import UnitKind
from estimand.models.arma import Arma, Component
from estimand.models.basis import Basis, Scaling
from estimand.models.kalman import KalmanState
from estimand.models.member import Measurement, Member, TimeSinceLab
from estimand.models.mode_map import ModeMap
from estimand.training.dataset import Dataset, Grid
from estimand.training.filter_fit import joint_posterior, outputs_at_labs, times_since_lab

BASIS = Basis(Scaling(np.zeros(2), np.ones(2)), np.eye(2), np.zeros(2), np.zeros((0, 2)))
PRIOR = np.array([2.0, 1.0, 0.5])
RESIDUAL = Arma((Component("exponential", 0.4, 7.0), Component("walk", 0.2, 30.0)), 0.1)


def member_of(**settings):
    return Member("", np.arange(2), ModeMap(), (BASIS,), np.zeros(3), np.ones(1), RESIDUAL, **settings)


def uneven_batches(seed):
    random = np.random.default_rng(seed)
    serials, ages = np.repeat([100.0, 200.0, 300.0], 8), np.sort(random.uniform(0, 50, (3, 8))).ravel()
    grid = Grid(serials + ages, serials, np.column_stack([random.normal(size=(24, 2)), ages]))
    return Dataset(
        UnitKind.BATCH_RUNNING,
        grid,
        np.arange(24),
        random.normal(size=24) / 2,
        grid.times,
        np.arange(24),
        0.0,
        50.0,
        np.zeros(24),
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_filter_and_its_shortcut_both_equal_the_exact_gaussian_process(seed):
    data, member = uneven_batches(seed), member_of(adaptive=True)
    columns, lags = BASIS(data.x(np.arange(2)))[0], data.lags()
    walk = 0.2 * np.minimum.outer(data.ages, data.ages) / 30 * np.isfinite(lags)
    covariance = columns * PRIOR @ columns.T + 0.4 * np.exp(-lags / 7) + walk + 0.1 * np.eye(24)
    gain = np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])
    exact = (gain @ data.y[:-1], covariance[-1, -1] - gain @ covariance[:-1, -1])

    state = member.blank_state()
    state.covariance[-3:, -3:] = np.diag(PRIOR)
    outputs, since = outputs_at_labs(member, data), times_since_lab(data)
    for row in range(23):
        state = member.update(state, outputs.at(row), since[row], Measurement(data.y[row]), 10.0)
    assert member.forecast(state, outputs.at(23), since[23]) == pytest.approx(exact)
    fitted, state = joint_posterior(member, data[np.arange(23)], PRIOR)
    assert fitted.forecast(state, outputs_at_labs(fitted, data).at(23), since[23]) == pytest.approx(exact)


def test_the_bias_update_takes_its_share_of_each_innovation_up_to_a_limit():
    member = member_of(bias_gain=0.3)
    output, state = member.output(np.zeros(3), 0.0, np.zeros(0)), KalmanState(np.zeros(3), np.zeros((3, 3)))
    assert member.update(state, output, TimeSinceLab(0.0, False), Measurement(0.5)).mean[0] == pytest.approx(0.15)
    assert member.update(state, output, TimeSinceLab(0.0, False), Measurement(50.0)).mean[0] == pytest.approx(
        0.9 * np.sqrt(0.1)
    )
