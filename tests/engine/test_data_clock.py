import numpy as np
import pytest

from estimand.config.root import Config
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.sensor import Sensor
from estimand.engine.types import Reason, Sample
from estimand.history.series import Series
from tests.support.playback import play, samples_of
from tests.support.units import INPUTS, START, Unit, column, column_model, config_of, estimates_of


def plant_of(config=None):
    config = config or config_of()
    return DataClockScheduler(config, {"q": Sensor("q", config, column_model())})


def send(plant, stamp, tags=INPUTS):
    for tag in tags:
        plant.take([Sample(tag, 50 + stamp % 7 / 100, START + stamp)])
    return [scan.estimate.time - START for scan in plant.advance()]


def test_scans_start_at_the_newest_first_stamp():
    plant = plant_of()
    assert send(plant, 0, "ABC") == []
    assert send(plant, 130, "D") == []
    assert send(plant, 180) == [180]


def test_a_scan_waits_for_every_tag_or_for_one_a_whole_interval_on():
    plant = plant_of()
    assert send(plant, 0) == [0]
    assert send(plant, 60, "ABC") == []
    assert send(plant, 119, "A") == []
    assert send(plant, 120, "A") == [60]


@pytest.mark.parametrize("borne_out_by", ["the next sample", "silence"])
def test_a_long_jump_is_a_gap_that_ends_bad(borne_out_by):
    plant = plant_of()
    send(plant, 0)
    year = 365 * 86400
    assert send(plant, year) == []
    if borne_out_by == "silence":
        plant.tick(2.0)
    else:
        plant.take([Sample(tag, 50.0, START + year + 1) for tag in INPUTS])
    *before, after = [scan.estimate for scan in plant.advance()]
    assert len(before) < 15
    assert before[-1].reason is Reason.INPUTS_LOST
    assert (after.time, after.reason) == (START + year, Reason.WARMING_UP)


@pytest.mark.parametrize("tags", ["A", INPUTS])
def test_one_stamp_far_ahead_runs_no_scan_on_held_values_and_costs_none(tags):
    plant = plant_of()
    plant.take([Sample(tag, 50.0, START) for tag in INPUTS], now=0.0)
    list(plant.advance())
    plant.take([Sample(tag, 99.0, START + 1200) for tag in tags], now=60.0)
    plant.tick(119.0)
    assert list(plant.advance()) == []
    for stamp in range(60, 1200, 60):
        assert send(plant, stamp) == [stamp]
    assert "far ahead" in plant.warnings()[0]
    plant.take([Sample(tag, 50.0, START + 1260) for tag in INPUTS])
    assert [scan.reading.taken[0] - START for scan in plant.advance()] == [1140, 1260]


def test_the_clock_recovers_from_one_tags_stamp_far_ahead_that_it_has_believed():
    plant = plant_of()
    send(plant, 0)
    send(plant, 86400, "A")
    plant.tick(2.0)
    last = send(plant, 0, "")[-1]
    assert last < 900
    for stamp in range(60, 1800, 60):
        assert send(plant, stamp) == [stamp] * (stamp > last)
    assert plant.sensors["q"].estimate.value is not None


def test_the_last_estimate_does_not_stand_while_the_samples_are_too_old_to_use():
    plant = plant_of()
    send(plant, 86400)
    assert send(plant, 0) == plant.tick(0.0) == []
    send(plant, 60)
    assert [one.reason for one in plant.tick(0.0)] == [Reason.INPUTS_LOST]


def test_a_source_that_starts_again_is_pointed_out_and_does_not_revive_the_last_estimate():
    plant = plant_of()
    send(plant, 86400)
    send(plant, 86400 - 60)
    assert plant.warnings() == []
    plant.take([Sample(tag, None) for tag in INPUTS])
    plant.tick(0.0)
    assert send(plant, 0) == plant.tick(0.0) == []
    assert plant.sensors["q"].estimate.value is None
    (warning,) = plant.warnings()
    assert warning.startswith("D sends samples from long before")
    assert plant.warnings() == []


@pytest.mark.parametrize("seed", range(4))
def test_uneven_samples_sent_one_by_one_equal_the_playback(seed):
    random, unit = np.random.default_rng(seed), column()
    history = {}
    for tag, series in unit.history.items():
        times = np.unique(random.uniform(unit.split, unit.split + 9000, 400).round())
        values = np.where(random.random(len(times)) < 0.03, np.nan, np.interp(times, series.times, series.values))
        history[tag] = Series(times, values)[np.abs(times - unit.split - 4000) > 600]
    plant, live = plant_of(), []
    for lab in unit.labs:
        plant.report(lab)
    for sample in sorted((s for tag in history for s in samples_of(tag, history[tag])), key=lambda s: s.stamp):
        plant.take([sample])
        live += [scan.estimate for scan in plant.advance()]
    replayed = estimates_of(Unit(history, unit.labs, unit.truth), config_of(), column_model())
    assert len(live) >= len(replayed) - 1 > 100
    assert live == replayed[: len(live)]


def test_no_estimate_depends_on_later_data():
    unit = column()
    end = unit.split + 200 * 60
    early = Unit({tag: one[one.times <= end] for tag, one in unit.history.items()}, unit.labs, unit.truth)
    known = [lab for lab in unit.labs if lab.reported <= end]
    whole = estimates_of(unit, config_of(), column_model())
    assert estimates_of(early, config_of(), column_model(), known) == whole[:200]


def test_a_lost_link_downgrades_between_scans_and_yields_to_the_same_sample_again():
    plant = plant_of()
    send(plant, 0)
    for tag in "AB":
        plant.take([Sample(tag, None)])
    (lost,) = plant.tick(0.0)
    assert (lost.reason, lost.value, lost.suspects) == (Reason.INPUTS_LOST, None, ("A", "B"))
    send(plant, 0, "AB")
    send(plant, 120, "CD")
    assert plant.sensors["q"].estimate.value is not None


def test_a_sensor_passes_its_value_and_status_to_the_one_that_it_feeds():
    sensors = {
        "down": {"inputs": ["q", "A"], "lab": "R", "every": "2min"},
        "q": {"inputs": INPUTS, "lab": "Q", "every": "1min"},
    }
    config = Config.model_validate({"sensors": sensors})
    plant = DataClockScheduler(config, {"q": Sensor("q", config, column_model()), "down": Sensor("down", config, None)})
    unit = column().with_values("B", slice(100, 120), np.nan).with_values("D", slice(110, 120), np.nan)
    scans = list(play(plant, unit.history))
    upstream = {scan.estimate.time: scan.estimate for scan in scans if scan.estimate.sensor == "q"}
    seen = set()
    for scan in scans:
        if scan.estimate.sensor == "down":
            source = upstream[scan.reading.time]
            np.testing.assert_equal(scan.reading.values[0], np.nan if source.value is None else source.value)
            seen.add((source.status, scan.reading.health[0]))
    assert seen == {("good", 0), ("uncertain", 1), ("bad", 3)}
