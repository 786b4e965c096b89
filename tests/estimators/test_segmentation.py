from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import scale

from estimand.estimators.idpc import idpc
from estimand.estimators.segmentation import least_error_cuts, merge_sparse

LEVELS = np.array([[0, 0, 1, 2], [2, 1, 0, 0], [0, 2, 2, 1]])


def recipe(knots, count=5, step=1.0):
    """Batches that hold three levels, and move between them from one knot to the next."""
    rng, ages = np.random.default_rng(0), np.arange(0, 150, step)
    path = np.column_stack([np.interp(ages, knots, np.repeat(level, 2)[1:-1]) for level in LEVELS.T])
    return [(ages, path + rng.normal(size=4) * 5 + 0.05 * rng.normal(size=path.shape)) for _ in range(count)]


def stacked(batches):
    ages, x = zip(*batches, strict=True)
    return np.concatenate(ages), np.vstack(x), np.repeat(np.arange(len(ages)), [len(each) for each in ages])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("count", [1, 2, 4])
def test_cuts_equal_an_exhaustive_search(seed, count):
    rng = np.random.default_rng(seed)
    batches = [(np.arange(float(rows)), scale(rng.normal(size=(rows, 2)).cumsum(axis=0))) for rows in (14, 16, 15)]
    ages, x, labels = stacked(batches)

    def error(cuts):
        modes = [x[np.digitize(ages, cuts) == mode] for mode in range(count)]
        return sum(((m - m.mean(axis=0)) ** 2).sum() if len(m) >= 0.15 * len(x) else np.inf for m in modes)

    expected = min(combinations(range(1, 16), count - 1), key=error)
    assert tuple(least_error_cuts(ages, x, labels, count, least_share=0.15)) == expected


def test_long_batches_are_binned():
    assert_allclose(least_error_cuts(*stacked(recipe([39.9, 40, 99.9, 100], step=0.01)), 3), [40, 100], atol=0.4)


def test_no_cut_is_made_that_gains_nothing_or_does_not_fit():
    ages, labels = np.arange(100.0), np.zeros(100)
    assert least_error_cuts(ages, (ages[:, None] >= 30) * 1.0, labels, 4).tolist() == [30]
    assert least_error_cuts(ages, np.ones((100, 2)), labels, 4).tolist() == []
    assert least_error_cuts(ages, ages[:, None], labels, 4, least_share=0.4).tolist() == [50]


@pytest.mark.parametrize(
    ("labs", "kept"),
    [
        ([3, 3, 3, 3], [10, 20, 30]),
        ([0, 3, 3, 3], [20, 30]),
        ([3, 3, 3, 2], [10, 20]),
        ([9, 1, 2, 9], [10, 30]),
        ([4, 1, 9, 9], [20, 30]),
        ([1, 1, 1, 1], []),
        ([0, 0, 0, 0], []),
    ],
)
def test_a_sparse_mode_joins_its_poorer_neighbour(labs, kept):
    assert merge_sparse([10, 20, 30], np.repeat([0, 10, 20, 30], labs), 3).tolist() == kept


@pytest.mark.parametrize("improved", [True, False])
@pytest.mark.parametrize("step", [1.0, 0.01])
def test_idpc_finds_sharp_modes_and_their_number(step, improved):
    found = idpc(recipe([39.99, 40, 99.99, 100], step=step), improved=improved)
    assert_allclose(found.boundaries, [40, 100], atol=0.5)
    assert found.transitions == (False, False, False)


def test_idpc_makes_a_ramp_a_transition():
    found = idpc(recipe([35, 55, 99.99, 100]), count=3)
    assert found.transitions == (False, True, False, False)
    assert_allclose(found.boundaries, [35, 55, 100], atol=6)


def test_idpc_is_not_moved_by_an_odd_batch():
    batches = recipe([39.99, 40, 99.99, 100]) + recipe([9.99, 10, 29.99, 30], count=1)
    assert idpc(batches, count=3).boundaries.tolist() == [40, 100]


@pytest.mark.parametrize("batches", [[], [(np.arange(3.0), np.eye(3))], [(np.arange(50.0), np.ones((50, 2)))]])
def test_idpc_gives_one_mode_where_there_is_nothing_to_cut(batches):
    found = idpc(batches)
    assert (found.boundaries.tolist(), found.transitions) == ([], (False,))
