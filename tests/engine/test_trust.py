"""Good means good: where labs have borne the model out, and while the lab and the inputs are alive."""

from dataclasses import replace

import numpy as np
import pytest

from estimand.engine.correction_state import Verdict
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.model_runner import ModelRunner
from estimand.engine.sensor import Sensor
from estimand.engine.types import Reason
from estimand.history.series import Series
from estimand.offline.tag_limits import limits_from_samples
from estimand.times import format_time
from tests.support import misbehaving_plant
from tests.support.playback import play
from tests.support.units import (
    MINUTE,
    START,
    Unit,
    batch_config,
    column,
    column_model,
    config_of,
    estimates_of,
    fit,
    lagging,
    reactor,
    scans_of,
    unit_of,
    wander,
)

UNIT = column()
NEW = [lab for lab in UNIT.labs if lab.sampled > UNIT.split]


def run(labs, config=None, unit=UNIT, model=None):
    """The estimates by their row, and the last verdict on each lab."""
    scans = scans_of(unit, config or config_of(), model or column_model(), labs)
    verdicts = {one.lab.sampled: one.verdict for scan in scans for one in scan.results[""].outcomes}
    return {row_of(scan.estimate.time): scan.estimate for scan in scans}, [verdicts.get(lab.sampled) for lab in labs]


def row_of(time):
    return round((time - START) / MINUTE)


def reasons(estimates, start, stop):
    return {estimates[row].reason for row in range(start, stop)}


def changed(labs, value):
    return [lab._replace(value=value(lab.value)) for lab in labs]


def with_labs(unit, labs):
    return Unit(unit.history, labs, unit.truth)


@pytest.mark.parametrize("plant", range(2))
def test_under_mixed_faults_restarts_and_reloads_few_scans_are_wrong_and_good_and_few_alarms_are_needless(plant):
    good, wrong, calm, faults = map(
        np.concatenate, zip(*(misbehaving_plant.run(plant, seed) for seed in range(3)), strict=True)
    )
    assert len(set(faults)) > 8
    assert wrong.mean() < 0.01
    assert good[calm].mean() > 0.97


def shut_down(unit, rows):
    for tag in "ABCD":
        unit = unit.with_values(tag, rows, 0.1 * np.sin(np.arange(rows.stop - rows.start) + ord(tag)))
    return with_labs(unit, [lab for lab in unit.labs if not rows.start <= row_of(lab.sampled) < rows.stop + 10])


def test_a_shutdown_in_the_history_is_named_and_is_no_part_of_the_domain():
    unit = shut_down(shut_down(UNIT, slice(400, 600)), slice(1200, 1300))
    fitted = fit(unit, config_of())
    assert f"{format_time(START + 401 * MINUTE)} to {format_time(START + 600 * MINUTE)}" in fitted.notes[0]
    estimates, _ = run(unit.labs, unit=unit, model=fitted.model)
    assert Reason.OK not in reasons(estimates, 1200, 1301)
    assert reasons(estimates, 1400, 1500) == {Reason.OK}


def test_leave_out_takes_a_period_out_of_the_domain_though_it_has_labs():
    moved = UNIT.history["D"].values + 12 * np.isin(np.arange(1500) // 100, [4, 5, 12])
    unit, period = UNIT.with_values("D", slice(None), moved), [format_time(START + row * MINUTE) for row in (400, 600)]
    for settings, expected in (({}, Reason.OK), ({"leave_out": [period]}, Reason.OUTSIDE_DOMAIN)):
        estimates, _ = run([], config_of(lab_overdue="never"), unit, fit(unit, config_of(**settings)).model)
        assert reasons(estimates, 1210, 1300) == {expected}


def test_a_sound_lab_extends_the_domain_to_its_own_surroundings_only():
    moved = UNIT.history["D"].values + 15 * (np.arange(1500) >= 1200) + 30 * (np.arange(1500) >= 1400)
    estimates, _ = run(
        [lab for lab in NEW if row_of(lab.sampled) < 1400], unit=UNIT.with_values("D", slice(None), moved)
    )
    assert reasons(estimates, 1201, 1210) == {Reason.OUTSIDE_DOMAIN}
    assert np.mean([estimates[row].status == "good" for row in range(1230, 1400)]) > 0.9
    assert reasons(estimates, 1401, 1500) == {Reason.OUTSIDE_DOMAIN}


def test_a_new_code_between_known_ones_needs_a_lab():
    codes = np.where(np.arange(1500) < 1300, np.array([101.0, 102.0, 205.0])[np.arange(1500) // 100 % 3], 150.0)
    unit = UNIT.with_values("D", slice(None), codes)
    estimates, _ = run(NEW, unit=unit, model=fit(unit, config_of()).model)
    assert np.mean([estimates[row].status == "good" for row in range(1001, 1300)]) > 0.95
    assert {(estimates[row].reason, estimates[row].suspects) for row in range(1300, 1310)} == {
        (Reason.OUTSIDE_DOMAIN, ("D",))
    }
    assert estimates[1350].reason is Reason.OK


def without_labs_between(youngest, oldest):
    """The thirteenth batch's reasons by age: without labs at those ages, and with them from the fit on."""
    unit, config = reactor(), batch_config()
    sparse = [lab for lab in unit.labs if not youngest < (row_of(lab.sampled) % 65 - 5) < oldest]
    model = fit(with_labs(unit, sparse), config).model
    runs = (run(labs, config, unit, model)[0] for labs in (sparse, unit.labs))
    return ([estimates[13 * 65 + 5 + age].reason for age in range(60)] for estimates in runs)


def test_batch_ages_that_no_lab_sampled_are_uncertain_until_one_bears_the_model_out():
    before, after = without_labs_between(46, 60)
    assert (set(before[:50]), set(before[53:])) == ({Reason.OK}, {Reason.UNSAMPLED_AGE})
    assert set(after) == {Reason.OK}


def test_batch_ages_stay_uncertain_where_their_labs_show_the_model_to_be_wrong():
    before, after = without_labs_between(20, 50)
    assert set(before[:21]) == {Reason.OK}
    assert set(before[22:45]) == set(after[22:45]) == {Reason.UNSAMPLED_AGE}


@pytest.mark.parametrize(
    "wrong", [lambda _: -9999.0, lambda _: 0.0, lambda v: 1000 * v, lambda v: v / 1000, lambda v: 1.8 * v + 32]
)
def test_impossible_labs_teach_nothing_and_lower_the_status_from_the_second_until_a_sound_one(wrong):
    estimates, verdicts = run(NEW[:10] + changed(NEW[10:13], wrong) + NEW[13:])
    assert verdicts[9:14] == ["used", "impossible", "impossible", "impossible", "used"]
    first, second, sound = (row_of(NEW[index].reported) for index in (10, 11, 13))
    assert reasons(estimates, first, second) == reasons(estimates, sound, sound + 10) == {Reason.OK}
    assert reasons(estimates, second, sound) == {Reason.LAB_FAULTY}
    assert [one.value for one in estimates.values()] == [one.value for one in run(NEW[:10] + NEW[13:])[0].values()]


def test_a_zero_is_impossible_even_where_the_interval_reaches_down_to_it():
    random = np.random.default_rng(0)
    x = wander(random, 1500, 4, 15)
    x[1000:, 0] = -1.5 + 0.1 * x[1000:, 0]
    unit = unit_of(x + 50, 3 + np.exp(x[:, 0]), np.arange(5, 1500, 10), random, noise=0.0)
    unit = with_labs(unit, changed(unit.labs, lambda value: value + 3 * random.integers(2)))
    labs = [lab for lab in unit.labs if lab.sampled > unit.split]
    estimates, verdicts = run(changed(labs, lambda value: value / 1000), unit=unit, model=fit(unit, config_of()).model)
    assert any(one.value < one.upper - one.lower for one in estimates.values() if one.time > unit.split)
    assert set(verdicts) - {None} == {Verdict.IMPOSSIBLE}


def test_a_labs_own_range_takes_the_place_of_the_learnt_one():
    labs = NEW[:10] + changed(NEW[10:], lambda value: value + 100)
    assert run(labs)[1][-2] is Verdict.IMPOSSIBLE
    estimates, verdicts = run(labs, config_of({"Q": {"range": [0, 200]}}))
    assert (verdicts[-2], estimates[1499].reason) == (Verdict.USED, Reason.OK)


def test_a_stuck_lab_is_taken_out_of_the_correction_again():
    labs = NEW[:5] + changed(NEW[5:42], lambda _: NEW[5].value) + NEW[42:]
    estimates, verdicts = run(labs)
    assert verdicts[4:43] == ["used", *["stuck"] * 37, "used"]
    assert reasons(estimates, row_of(NEW[10].reported), row_of(NEW[42].reported)) == {Reason.LAB_FAULTY}
    assert estimates[1499] == run(NEW[:5] + NEW[42:])[0][1499]
    assert Verdict.STUCK not in run(labs, config_of({"Q": {"frozen_after": "never"}}))[1]


def steady_from_1100():
    unit = UNIT
    for tag in "ABC":
        unit = unit.with_values(tag, slice(1100, None), unit.history[tag].values[1100] + 0.03 * (np.arange(400) % 2))
    return unit


def test_a_stuck_lab_stays_so_however_long_the_plant_is_steady_afterwards():
    verdicts = run(NEW[:3] + changed(NEW[3:], lambda _: NEW[3].value), unit=steady_from_1100())[1]
    assert len(verdicts) > 45
    assert set(verdicts[3:]) - {None} == {Verdict.STUCK}


def test_a_lab_that_leaps_and_rests_is_stuck_though_the_plant_is_steady():
    estimates, verdicts = run(NEW[:10] + changed(NEW[15:], lambda _: NEW[9].value + 3), unit=steady_from_1100())
    assert set(verdicts[10:]) - {None} == {Verdict.STUCK}
    assert Reason.OK not in reasons(estimates, row_of(NEW[15].reported), 1500)


def test_a_steady_tag_is_in_range_though_its_noise_in_a_shutdown_has_more_values():
    random = np.random.default_rng(0)
    values = np.concatenate([45 + 1e-3 * random.integers(5, size=900), random.normal(0, 1e-4, 100), [-1e9] * 50])
    limits = limits_from_samples({"A": Series(MINUTE * np.arange(1050.0), values)}, ["A"])["A"]
    assert -1e9 < limits.low < 0 < 45 < limits.high


def test_equal_labs_are_sound_while_the_plant_is_steady_unless_frozen_after_says_otherwise():
    unit = steady_from_1100()
    level = run(NEW[:10], unit=unit)[0][1140].value
    labs = NEW[:10] + changed(NEW[15:], lambda _: level)
    assert Verdict.STUCK not in run(labs, unit=unit)[1]
    assert run(labs, config_of({"Q": {"frozen_after": "1h"}}), unit)[1][-2] is Verdict.STUCK


def test_an_input_frozen_with_a_trace_of_noise_is_lost():
    trace = 1e-4 * np.random.default_rng(0).normal(size=300)
    estimates, _ = run(NEW, unit=UNIT.with_values("B", slice(1200, None), 50 + trace))
    assert {(estimates[row].reason, estimates[row].suspects) for row in range(1220, 1500)} == {
        (Reason.INPUT_REPLACED, ("B",))
    }


def test_losing_an_input_that_hardly_matters_leaves_the_status_good_and_hides_no_other_fault():
    unit = UNIT.with_values("D", slice(1100, None), np.nan)
    unit = unit.with_values("B", slice(1300, None), unit.history["B"].values[1300:] + 15)
    estimates, _ = run([lab for lab in NEW if row_of(lab.sampled) < 1300], unit=unit)
    assert reasons(estimates, 1100, 1300) == {Reason.OK}
    assert {(estimates[row].reason, estimates[row].suspects) for row in range(1301, 1500)} == {
        (Reason.OUTSIDE_DOMAIN, ("B",))
    }


def test_a_quality_that_was_never_negative_is_not_good_below_zero_until_a_lab_is():
    floor = min(lab.value for lab in UNIT.labs if lab.sampled <= UNIT.split)
    unit = with_labs(UNIT, changed(UNIT.labs, lambda value: value - floor))
    model, ramp = fit(unit, config_of()).model, np.clip(np.arange(1500) - 1100, 0, 100) / 100
    unit = unit.with_values(
        "B", slice(None), (1 - ramp) * unit.history["B"].values + ramp * 52.5 + 0.2 * np.sin(np.arange(1500))
    )
    for tag in "AC":
        unit = unit.with_values(
            tag, slice(None), (1 - ramp) * unit.history[tag].values + ramp * 47.3 + 0.2 * np.cos(np.arange(1500))
        )
    estimates, _ = run([], config_of(lab_overdue="never"), unit, model)
    assert estimates[1300].reason is Reason.BELOW_ZERO
    assert min(one.value for one in estimates.values() if one.status == "good") == 0
    lab = NEW[29]._replace(value=estimates[row_of(NEW[29].sampled)].value)
    after = run([lab], config_of(lab_overdue="never"), unit, model)[0][1400]
    assert (after.reason, after.value < 0) == (Reason.OK, True)


def test_a_model_that_does_far_worse_than_the_last_lab_is_not_good():
    random, rows = np.random.default_rng(0), np.arange(1500)
    x = wander(random, 1500, 4, 5)
    truth = 10 + np.where(rows < 1150, lagging(x[:, 0], 1), 0.3 * wander(random, 1500, 1, 500)[:, 0])
    unit = unit_of(x + 50, truth, rows[5::10], random, noise=0.02)
    config = config_of(correction="bias")
    estimates, _ = run(unit.labs, config, unit, fit(unit, config).model)
    assert estimates[1140].reason is Reason.OK
    assert Reason.OK not in reasons(estimates, 1300, 1500)
    assert Reason.MODEL_FAILING in reasons(estimates, 1300, 1500)


def test_a_model_that_failed_its_own_validation_is_not_good_from_its_first_scan():
    random = np.random.default_rng(0)
    unit = unit_of(wander(random, 1500, 4, 5), 10 + np.arange(1500) / 100, np.arange(5, 1500, 10), random, noise=0.02)
    config = config_of(correction="none")
    assert reasons(run([], config, unit, fit(unit, config).model)[0], 1010, 1100) == {Reason.MODEL_FAILING}


@pytest.mark.parametrize("pause", [0, 20_000])
def test_the_correction_follows_a_small_shift_sooner_after_a_run_of_errors_or_a_pause(pause):
    random = np.random.default_rng(0)
    x = wander(random, 1500, 4, 15)
    unit = unit_of(x + 50, 10 + x[:, 0], np.arange(5, 1500, 10), random, noise=0.1)
    config = config_of(model="gpr", lab_overdue="never")
    model = fit(unit, config).model
    later = {tag: Series(one.times[1001:] + pause * MINUTE, one.values[1001:]) for tag, one in unit.history.items()}
    labs = [
        lab._replace(sampled=lab.sampled + pause * MINUTE, reported=lab.reported + pause * MINUTE)
        for lab in unit.labs[101:]
    ]
    without = replace(model, ensemble=replace(model.ensemble, level_variance=0.0))
    lags = []
    for one in model, without:
        estimates = estimates_of(Unit(later, changed(labs, lambda value: value + 0.25), unit.truth), config, one)
        rows = slice(40, 60) if pause else slice(90, 140)
        lags.append(np.mean(unit.truth[1001:][rows] + 0.25 - [estimate.value for estimate in estimates[rows]]))
    assert abs(lags[0]) < 0.5 * lags[1]


def test_a_lab_with_a_guessed_time_counts_for_less():
    lab, row = NEW[0]._replace(value=NEW[0].value + 0.15), row_of(NEW[0].reported)
    alone, exact, guessed = (run(labs)[0][row].value for labs in ([], [lab], [lab._replace(time_error=600.0)]))
    assert 0 < (guessed - alone) / (exact - alone) < 0.1


def test_after_a_promotion_a_value_outside_the_new_models_interval_is_not_good():
    config, old = config_of(lab_overdue="never"), column_model()
    new = replace(old, id="new", scale=replace(old.scale, mean=old.scale.mean + 3))
    sensor, seen = Sensor("q", config, old), set()
    sensor.runners["new"] = ModelRunner("q", config, new)
    for count, scan in enumerate(play(DataClockScheduler(config, {"q": sensor}, 0.0), UNIT.history)):
        own = scan.results["new"].estimate
        if count == 100:
            sensor.promote(sensor.runners["new"])
        elif count > 100 and own.reason is Reason.OK:
            assert (scan.estimate.reason is Reason.OK) == (own.lower <= scan.estimate.value <= own.upper)
            seen.add(scan.estimate.reason)
    assert seen == {Reason.OK, Reason.HANDOVER}
