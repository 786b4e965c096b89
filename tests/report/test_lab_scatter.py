"""The lab's scatter, from errors whose parts are known."""

import numpy as np
import pytest

from estimand.offline.scorecard import Scorecard
from estimand.report.lab_scatter import lab_scatter
from tests.support.units import wander


def card_of(times, lab):
    zero = np.zeros(len(lab))
    return Scorecard(times, lab, zero, zero, zero, zero, zero, uncorrected=zero)


def test_the_white_noise_is_told_from_the_drift_and_its_interval_is_honest():
    random, found = np.random.default_rng(0), []
    for _ in range(40):
        errors = 5 + wander(random, 150, 1, 20)[:, 0] + 0.4 * random.normal(size=150)
        found.append(lab_scatter(card_of(3600.0 * np.arange(150), errors)))
    assert np.median([one.std for one in found]) == pytest.approx(0.4, rel=0.1)
    assert np.mean([one.low <= 0.4 <= one.high for one in found]) >= 0.8
    assert np.median([one.high - one.low for one in found]) < 0.2


def test_replicates_give_the_scatter_however_the_quality_jumps():
    random = np.random.default_rng(1)
    times = (8 * 3600.0 * np.arange(100)[:, None] + [0, 60]).ravel()
    quality = 3 * random.normal(size=100).repeat(2)
    scatter = lab_scatter(card_of(times, quality + 0.2 * random.normal(size=200)))
    assert scatter.pairs == 100
    assert 0.16 < scatter.low < 0.2 < scatter.high < 0.25
    assert lab_scatter(card_of(times, quality)).pairs == 0  # copies are no replicates


def test_few_labs_give_no_figure():
    assert lab_scatter(card_of(np.arange(15.0), np.sin(np.arange(15.0)))) is None
