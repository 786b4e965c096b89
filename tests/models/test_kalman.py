import numpy as np
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

from estimand.models import kalman


def test_the_filter_equals_that_of_statsmodels():
    random = np.random.default_rng(0)
    F, Q, R = np.array([[0.8, 0.3], [-0.3, 0.8]]), np.array([[0.5, 0.1], [0.1, 0.2]]), 0.3
    H, y = random.normal(size=(30, 4)), random.normal(size=30)
    whole_F, whole_Q = np.eye(4), np.zeros((4, 4))
    whole_F[:2, :2], whole_Q[:2, :2] = F, Q
    reference = KalmanFilter(
        1, 4, transition=whole_F, selection=np.eye(4), state_cov=whole_Q, obs_cov=[[R]], tolerance=0
    )
    reference.bind(y[:, None].copy())
    reference["design"] = H.T[None]
    reference.initialize_known(np.zeros(4), np.eye(4))
    expected = reference.filter()

    state = kalman.KalmanState(np.zeros(4), np.eye(4))
    for step, (row, value) in enumerate(zip(H, y, strict=True)):
        mean, variance = kalman.project(state, row)
        np.testing.assert_allclose(variance + R, expected.forecasts_error_cov[0, 0, step])
        state = kalman.update(state, kalman.gain(state, row, R), value - mean)
        np.testing.assert_allclose(state.mean, expected.filtered_state[:, step], atol=1e-12)
        np.testing.assert_allclose(state.covariance, expected.filtered_state_cov[..., step], atol=1e-12)
        state = kalman.predict(state, F, Q)
