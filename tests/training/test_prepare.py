import numpy as np
import pytest

from estimand.engine.lab_matching import LabQueue, pair
from estimand.engine.model import LabMatchWindow
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.models.ensemble import ScanFeatures
from estimand.training.fit_all import until
from estimand.training.prepare import prepare
from tests.support.units import MINUTE, START, batch_config, reactor

SCANS = 60


@pytest.mark.parametrize("seed", range(40))
def test_a_fit_pairs_each_lab_with_the_scan_that_the_engine_takes(seed):
    random = np.random.default_rng(seed)
    reach = LabMatchWindow(float(random.choice([1.5, 4.0, 12.0])), float(random.choice([0.0, 5.0])))
    times = np.flatnonzero(random.random(SCANS) < 0.9).astype(float)
    ages, estimated = times % 11, random.random(len(times)) < random.random()
    # On the half scan, so that many fall on a scan or on the very edge of the reach.
    sampled = np.unique(random.integers(-4, 2 * SCANS + 30, 50)) / 2

    queue, taken = LabQueue(reach), []
    for time in sampled.tolist():
        queue.add(LabResult("Q", time, time + float(random.integers(8)), 1.0), None)
    for time, age, sampleable in zip(times, ages, estimated & (ages >= reach.least_age), strict=True):
        taken += queue.due(time, ScanFeatures(time, 0.0, age, np.zeros(0), np.zeros(0)) if sampleable else None)
    taken += queue.due(10.0 * SCANS, None)

    times, ages = times[estimated], ages[estimated]
    paired = [None if scan < 0 else times[scan] for scan in pair(times, ages, sampled, reach)]
    assert {lab.sampled: moment and moment.time for lab, moment in taken} == dict(zip(sampled, paired, strict=True))


def test_a_history_with_one_scan_in_a_batch_says_what_it_needs():
    unit = reactor()
    history, labs = until(unit.history, unit.labs, START + 5 * MINUTE)
    with pytest.raises(InputError, match="a fit needs at least"):
        prepare("q", batch_config(), history, labs, lambda *_: None)
