import numpy as np
import pytest

from estimand.estimators.ranking import Rank, rank_inputs


def test_strength_is_the_share_of_pairs_in_order():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(200), rng.normal(size=(200, 2)).round(1)])
    y = x @ [0, 1, -3] + rng.normal(size=200)
    ranks = rank_inputs(x, y)
    assert [(rank.column, rank.sign) for rank in ranks] == [(2, -1), (1, 1), (0, 0)]
    for rank in ranks:
        pairs = np.subtract.outer(x[y > y.mean(), rank.column], x[y <= y.mean(), rank.column])
        assert rank.sign * rank.strength == pytest.approx(np.sign(pairs).mean() / 2)


def test_nothing_explains_a_constant():
    assert rank_inputs(np.arange(7.0)[:, None], np.full(7, 0.1)) == [Rank(0, 0.0, 0)]
