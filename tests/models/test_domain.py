import numpy as np
import pytest

from estimand.estimators.domain_fit import fit_domain


@pytest.mark.parametrize("seed", range(5))
def test_a_scan_is_outside_exactly_where_the_index_or_one_input_is_beyond_its_limit(seed):
    random = np.random.default_rng(seed)
    mixing = random.normal(size=(4, 4)) * [1, 10, 0.1, 1000]
    x = 50 + random.uniform(-1, 1, size=(2000, 4)) @ mixing
    domain = fit_domain(x, np.zeros(len(x)), np.zeros(len(x)))
    scans = 50 + random.normal(size=(500, 4)) * random.uniform(0, 3, size=(500, 1)) @ mixing
    (region,), z = domain.regions, (scans - domain.centre) / domain.std
    index = np.einsum("si,ij,sj->s", z - region.mean, region.index, z - region.mean)
    expected = (index > 1) | (np.abs(z) > domain.univariate_limit).any(axis=1)
    assert 0.1 < expected.mean() < 0.9
    assert [domain.out_of_domain_inputs(scan, 0) is not None for scan in scans] == expected.tolist()
