import numpy as np
import pytest

from estimand.models.kalman import KalmanState
from estimand.store.codec import pack, unpack


@pytest.mark.parametrize(("asymmetry", "most_bytes"), [(0.0, 42_000), (1e-15, 82_000)])
def test_a_covariance_comes_back_exactly_and_takes_half_the_room_if_it_is_symmetric(asymmetry, most_bytes):
    half = np.random.default_rng(0).normal(size=(100, 100))
    covariance = half + half.T
    covariance[3, 7] += asymmetry
    packed = pack(KalmanState(half[:, 0], covariance))
    found = unpack(KalmanState, packed)
    assert np.array_equal(found.covariance, covariance)
    assert np.array_equal(found.mean, half[:, 0])
    assert len(packed) < most_bytes
