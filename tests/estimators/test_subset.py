import numpy as np
import pytest

from estimand.estimators.subset import SubsetSearch


def test_a_swap_takes_back_the_decoy_that_forward_selection_begins_with():
    x = np.random.default_rng(0).normal(size=(200, 7))
    y = x[:, 0] + x[:, 1] + 0.1 * x[:, 6]
    x[:, 2] = x[:, 0] + x[:, 1] + 0.6 * x[:, 2]
    search = SubsetSearch(x[:, :6], y, np.arange(6))
    start = search.forward(np.arange(6), 2)
    assert start[0] == 2
    found = search.improve(start, 2)
    assert sorted(found.columns) == [0, 1]
    assert found.residuals == pytest.approx(y - x[:, :2] @ np.linalg.lstsq(x[:, :2], y)[0], abs=0.01)


def test_the_limit_is_on_inputs_and_a_kept_one_stays():
    x = np.random.default_rng(1).normal(size=(200, 7))
    y = x[:, 0] + x[:, 1] + 0.5 * x[:, 2] + 0.1 * x[:, 6]
    search = SubsetSearch(x[:, :6], y, np.array([0, 0, 1, 1, 2, 2]))
    found = search.improve(search.forward(np.arange(6), 2, [2]), 2, [2])
    assert sorted(column // 2 for column in found.columns) == [0, 0, 2]
