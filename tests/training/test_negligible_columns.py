import numpy as np

from estimand.estimators.gpr import Kernel
from estimand.models.basis import Scaling
from estimand.training.gp_members import without_negligible_columns


def test_fewer_columns_stand_for_the_same_process():
    random, least = np.random.default_rng(0), 1e-5
    rows = random.normal(size=(400, 3)) @ random.normal(size=(3, 12))
    scaling, kernel = Scaling.of(rows), Kernel(np.full(12, 0.3), np.full(12, 0.1), 2.0)
    whole, prior = kernel.basis(scaling, rows, 128)
    basis, prior = without_negligible_columns(whole, prior, rows, least)
    assert (basis.linear.shape[1], len(prior)) == (3, basis.size)
    assert basis.size < whole.size / 2

    z, (columns, missed) = scaling(rows), basis(rows)
    exact = prior[0] + 0.3**2 * z @ z.T + 2 * np.exp(-np.square(0.1 * (z[:, None] - z)).sum(axis=-1))
    error = exact - (columns * prior) @ columns.T
    assert np.abs(error).mean() < 10 * least
    np.testing.assert_allclose(missed, error.diagonal(), atol=1e-9)
