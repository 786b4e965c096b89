import numpy as np
import pytest

from estimand.engine.lab_matching import LabQueue
from estimand.engine.model import LabMatchWindow
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.series import Series
from estimand.models.scan_features import ScanFeatures
from estimand.offline.replay import ReplaySpec, replay_history
from estimand.training.fit_all import until
from estimand.training.prepare import prepare
from tests.support.units import MINUTE, START, Unit, batch_config, column, config_of, fit, reactor

SCANS = 60


@pytest.mark.parametrize("seed", range(40))
def test_a_fit_pairs_each_lab_with_the_scan_that_the_engine_takes(seed):
    random = np.random.default_rng(seed)
    window = LabMatchWindow(float(random.choice([1.5, 4.0, 12.0])), float(random.choice([0.0, 5.0])))
    times = np.flatnonzero(random.random(SCANS) < 0.9).astype(float)
    ages, estimated = times % 11, random.random(len(times)) < random.random()
    # On the half scan, so that many fall on a scan or on the very edge of the window.
    sampled = np.unique(random.integers(-4, 2 * SCANS + 30, 50)) / 2

    queue, taken = LabQueue(window), []
    for time in sampled.tolist():
        queue.add(LabResult("Q", time, time + float(random.integers(8)), 1.0))
    for time, age, has_estimate in zip(times, ages, estimated, strict=True):
        taken += queue.pop_due(
            time, time, ScanFeatures(time, 0.0, age, np.zeros(0), np.zeros(0)) if has_estimate else None
        )
    taken += queue.pop_due(10.0 * SCANS, 10.0 * SCANS, None)

    times, ages = times[estimated], ages[estimated]
    eligible = times[ages >= window.min_age]
    expected = [max((one for one in eligible if 0 <= time - one <= window.within), default=None) for time in sampled]
    assert [None if scan < 0 else times[scan] for scan in window.match(times, ages, sampled)] == expected
    assert {lab.sampled: scan and scan.time for lab, scan in taken} == dict(zip(sampled, expected, strict=True))


def test_an_hourly_export_is_not_scanned_every_second_and_its_model_runs_at_that_pace():
    unit = column()
    hourly = Unit(
        {tag: Series(START + 7 + 60 * (one.times - START), one.values) for tag, one in unit.history.items()},
        [LabResult("Q", *(START + 7 + 60 * (time - START) for time in lab[1:3]), lab.value) for lab in unit.labs],
        unit.truth,
    )
    config = config_of(every="1s")
    fitted = fit(hourly, config)
    assert len(fitted.data.scans) <= 110_000
    assert fitted.model.incompatibility(config.sensors["q"]) == ""
    history = {tag: one[900:1200] for tag, one in hourly.history.items()}
    spec = ReplaySpec(fitted.model, fitted.baselines, hourly.split + 1)
    card = replay_history(config, {"q": spec}, history, hourly.labs)["q"].scorecard
    assert len(card) == 19
    assert card.rmse(card.value) < 1.3 * fitted.scorecard.rmse(fitted.scorecard.value) < 0.25
    assert card.coverage >= 0.75


def test_a_history_with_one_scan_in_a_batch_says_what_it_needs():
    unit = reactor()
    history, labs = until(unit.history, unit.labs, START + 5 * MINUTE)
    with pytest.raises(InputError, match="a fit needs at least"):
        prepare("q", batch_config(), history, labs, lambda *_: None)


def test_assays_all_through_a_batch_are_a_running_quality_however_long_the_unit_is_idle():
    unit = reactor()
    times = unit.times + np.arange(len(unit.times)) // 65 * 600 * MINUTE
    history = {tag: Series(times, series.values) for tag, series in unit.history.items()}
    rows = np.flatnonzero(np.isin(np.arange(len(times)) % 65, [15, 30, 45, 64]))
    labs = [LabResult("Q", times[row], times[row], unit.truth[row]) for row in rows]
    assert not prepare("q", batch_config(), history, labs, lambda *_: None).kind.final
