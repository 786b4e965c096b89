import numpy as np

from estimand.training.feature_candidates import FeatureSet


def two_inputs_through_two_filters(name, columns):
    return FeatureSet(name, name, np.array(columns), np.tile(np.eye(2), (2, 1)), np.eye(2).repeat(2, axis=0))


def test_joined_sets_have_each_feature_once_under_its_input_and_one_filter():
    filters, lags = map(two_inputs_through_two_filters, ("filters", "lags"), ([0, 1, 2, 3], [0, 1, 6, 7]))
    both = filters.with_those_of(lags)
    assert (both.name, both.columns.tolist()) == ("filters and lags", [0, 1, 2, 3, 6, 7])
    np.testing.assert_array_equal(both.by_input, np.tile(np.eye(2), (3, 1)))
    np.testing.assert_array_equal(both.by_filter, np.eye(3).repeat(2, axis=0))
    assert filters.with_those_of(filters) is filters
