import pytest

from estimand.config.connections import Tag
from estimand.engine.clock_skew import ClockSkewEstimator
from estimand.engine.sensor import Sensor
from estimand.engine.types import Reason, Sample
from estimand.engine.wall_clock import WallClockScheduler
from tests.support.units import INPUTS, START, batch_config, column_model, config_of, reactor_model


def plant_of(config=None, model=None):
    config = config or config_of()
    return WallClockScheduler(config, {"q": Sensor("q", config, model or column_model())}, START)


def run(plant, minutes, stamp=lambda now: None, **flags):
    """Samples arrive every 20 s; gives each scan's estimate."""
    estimates = []
    for now in [START + 60 * minute + second for minute in minutes for second in (20, 40, 60)]:
        for tag in INPUTS:
            plant.take([Sample(tag, 50 + now % 7 / 100, stamp(now), **flags)], now)
        estimates += [scan.estimate for scan in plant.advance(now + 0.01)]
    return estimates


def test_a_late_driver_gets_only_the_newest_scan():
    plant = plant_of()
    assert [scan.estimate.time - START for scan in plant.advance(START + 200)] == [180]
    assert plant.missed == {"q": 2}


def test_silent_tags_go_bad_between_scans():
    plant = plant_of()
    run(plant, range(1))
    assert plant.tick(START + 659) == []
    assert [(one.reason, one.value) for one in plant.tick(START + 661)] == [(Reason.INPUTS_LOST, None)]
    assert plant.tick(START + 662) == []


def test_a_tag_that_its_link_vouches_for_stays_fresh():
    plant = plant_of()
    run(plant, range(1), stamp=lambda now: 0.0, report_by_exception=True)
    (scan,) = plant.advance(START + 86400)
    assert scan.estimate.value is not None


@pytest.mark.parametrize("skew", [-7200, 7200])
def test_a_source_whose_clock_is_off_is_not_blinded(skew):
    assert all(one.value is not None for one in run(plant_of(), range(30), lambda now: now + skew))


@pytest.mark.parametrize("wrong", [0.0, 4e9])
def test_one_wrong_stamp_does_not_blind_a_tag(wrong):
    estimates = run(plant_of(), range(30), lambda now: wrong if now == START + 120 else now)
    assert all(one.value is not None for one in estimates)


def test_a_gateway_that_repeats_an_old_reading_goes_stale():
    estimates = run(plant_of(), range(30), lambda now: min(now, START + 300))
    assert {one.reason for one in estimates[16:]} == {Reason.INPUTS_LOST}


def lost(estimates):
    return {one.reason for one in estimates} == {Reason.INPUTS_LOST}


def usable(estimates):
    return all(one.value is not None for one in estimates)


@pytest.mark.parametrize("skew", [-7200, 0, 7200])
def test_a_backlog_is_never_forgiven_however_steady_and_is_named_once(skew):
    plant = plant_of()
    run(plant, range(5), lambda now: now - skew)
    assert lost(run(plant, range(5, 600), lambda now: now - skew - 3600)[11:])
    assert [text for text in plant.warnings() if text.startswith("A arrives 1h later") and "max_clock_lag" in text]
    assert plant.warnings() == []
    assert usable(run(plant, range(600, 605), lambda now: now - skew))


def test_a_backlog_that_creeps_goes_stale():
    estimates = run(plant_of(), range(700), lambda now: now - 0.02 * (now - START))
    assert usable(estimates[:450])
    assert lost(estimates[520:])


def test_an_old_stamp_after_a_long_silence_is_old():
    plant = plant_of()
    plant.take([Sample(tag, 50.0, START) for tag in INPUTS], START)
    assert lost(run(plant, range(600, 605), lambda now: now - 3000))


def test_a_clock_that_drifts_for_years_stays_fresh():
    estimator = ClockSkewEstimator()
    for elapsed in range(0, 2 * 365 * 86400, 3600):
        assert estimator.taken_at(START + elapsed * (1 - 1e-4), START + elapsed, False) > START + elapsed - 1


def test_a_clock_that_was_ahead_may_be_set_right():
    plant = plant_of()
    run(plant, range(5), lambda now: now + 7200)
    assert usable(run(plant, range(5, 30), lambda now: now - 1))


@pytest.mark.parametrize(("setting", "is_usable"), [({}, False), ({"max_clock_lag": "61min"}, True)])
def test_a_reload_forgives_a_lag_only_where_the_config_says_so(setting, is_usable):
    old = plant_of()
    run(old, range(5), lambda now: now)
    run(old, range(5, 30), lambda now: now - 3600)
    config = config_of()
    plant = plant_of(config.model_copy(update={"tags": dict.fromkeys(INPUTS, Tag(**setting))}))
    plant.take_over_from(old)
    estimates = run(plant, range(30, 40), lambda now: now - 3600)
    assert usable(estimates) if is_usable else lost(estimates)


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_our_own_clock_neither_ages_a_source_nor_forgives_its_backlog(step):
    for backlog, expected in (0, usable), (1800, lost):
        plant = plant_of()
        run(plant, range(5), lambda now: now - 7200)
        plant.on_clock_step(step, START + 300 + step)
        minutes = range(5 + step // 60, 35 + step // 60)
        assert expected(run(plant, minutes, lambda now: now - step - 7200 - backlog)[11:])  # noqa: B023


def test_a_backlog_is_not_taken_for_the_present():
    plant = plant_of()
    for count in range(100):
        for tag in INPUTS:
            plant.take([Sample(tag, 50.0, START - 7200 + 20 * count)], START + count / 2)
    assert [scan.estimate.reason for scan in plant.advance(START + 60)] == [Reason.INPUTS_LOST]


@pytest.mark.parametrize(("stamp", "fresh"), [(None, False), (START - 3600, False), (START - 5, True)])
def test_a_retained_message_is_only_as_fresh_as_its_stamp(stamp, fresh):
    plant = plant_of()
    for tag in INPUTS:
        plant.take([Sample(tag, 50.0, stamp, retained=True)], START + 1)
    (scan,) = plant.advance(START + 60)
    assert (scan.estimate.value is not None) == fresh


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_our_own_clock_leaves_the_batch_age_alone(step):
    plant = plant_of(batch_config(), reactor_model())
    plant.take([Sample("BATCH", "")], START)
    plant.take([Sample("BATCH", "B1")], START + 30)
    run(plant, range(5))
    plant.on_clock_step(step, START + 301 + step)
    (scan,) = plant.advance(START + 360 + step)
    assert scan.reading.batch.age == 330
    assert scan.estimate.value is not None
    assert plant.missed == {"q": 0}
