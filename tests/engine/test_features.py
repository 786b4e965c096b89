import math

import numpy as np
import pandas as pd
import pytest

from estimand.engine.features import Feature, FeatureSpec, FilterBank, FilterState
from estimand.models.basis import Scaling

TERMS = (Feature(0), Feature(1, lag=30), Feature(0, tau=50), Feature(1, 20, 40), Feature(0, window=(0, math.inf)))
SPEC = FeatureSpec(10.0, Scaling(np.zeros(2), np.ones(2)), (*TERMS, Feature(1, window=(100, 250))))


def advance(state, time, x, batch_key, age):
    return FilterBank(SPEC).advance(state, time, x, batch_key, age)[:2]


def rows_of(x, scans):
    state, rows = FilterState(), []
    for scan in scans:
        state, row = advance(state, 1000.0 + 10 * scan, x[scan], 1.0, 10.0 * scan)
        rows.append(row)
    return np.array(rows)


def test_features_equal_their_definitions_in_pandas():
    x = np.random.default_rng(0).normal(size=(60, 2))
    first, second, ages = pd.Series(x[:, 0]), pd.Series(x[:, 1]), 10.0 * np.arange(60)
    expected = [
        first,
        second.shift(3).bfill(),
        first.ewm(alpha=1 - math.exp(-10 / 50), adjust=False).mean(),
        second.shift(2).bfill().ewm(alpha=1 - math.exp(-10 / 40), adjust=False).mean(),
        (10 * first * (ages > 0)).cumsum(),
        (10 * second * ((ages > 100) & (ages <= 250))).cumsum(),
        ages,
    ]
    np.testing.assert_allclose(rows_of(x, range(60)), np.column_stack(expected), atol=1e-12)
    _, block = advance(FilterState(), 1000 + ages, x, 1.0, ages)
    np.testing.assert_allclose(block, np.column_stack(expected), atol=1e-12)


@pytest.mark.parametrize("gap", [1, 3, 25])
def test_a_gap_equals_scans_of_the_held_values(gap):
    x = np.random.default_rng(gap).normal(size=(60, 2))
    x[11 : 11 + gap] = x[10]
    scans = [*range(11), *range(11 + gap, 60)]
    np.testing.assert_allclose(rows_of(x, scans), rows_of(x, range(60))[scans], atol=1e-12)


def test_a_new_batch_forgets_the_last():
    x = np.array([1.0, 2.0])
    state, first = advance(FilterState(), 0.0, x, 1.0, 0.0)
    state, _ = advance(state, 10.0, 3 * x, 1.0, 10.0)
    state, again = advance(state, 20.0, x, 2.0, 0.0)
    assert (again.tolist(), state.warm_at) == (first.tolist(), 20.0)


def test_a_continuous_unit_warms_up_for_as_long_as_its_features_remember():
    assert advance(FilterState(), 100.0, np.ones(2), 0.0, 0.0)[0].warm_at == 160.0
