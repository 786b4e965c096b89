"""`correct_when`, `max_step` and `max_correction`, and the count of the labs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import estimand
from estimand.engine.correction_state import Verdict
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.model_runner import ModelRunner
from estimand.engine.sensor import Sensor, SensorState
from estimand.engine.types import Reason
from estimand.offline.from_history import HistoryScanner
from estimand.store.codec import pack, unpack
from estimand.times import format_time
from tests.engine.test_knowledge import replayed, shifted, with_tags
from tests.support.playback import play
from tests.support.units import (
    INPUTS,
    MINUTE,
    START,
    batch_config,
    column,
    column_model,
    config_of,
    reactor,
    reactor_model,
)

ROWS = np.arange(1500)
SHIFT = 2.0 * (ROWS >= 1100)
NUMBERS = ("value", "lower", "upper", "uncorrected")


def shifted_column(switch=1.0):
    return with_tags(shifted(column(), SHIFT), ON=switch * np.ones(1500))


def limited_and_free(unit, **settings):
    return (replayed(unit, config_of(**keys), column_model()).estimates for keys in (settings, {}))


def correction(table):
    return table.value - table.uncorrected


def assert_honest(limited, free):
    """The interval holds what the labs say, and the value is good only near that."""
    assert (limited.lower <= np.minimum(free.lower, limited.value) + 1e-9).all()
    assert (limited.upper >= np.maximum(free.upper, limited.value) - 1e-9).all()
    np.testing.assert_allclose(limited.uncorrected, free.uncorrected)
    is_far = abs(limited.value - free.value) > (free.upper - free.lower) / 2
    assert not (is_far & (limited.reasons == Reason.OK.code)).any()


def test_max_step_ramps_to_the_whole_correction():
    limited, free = limited_and_free(shifted_column(), max_step=0.02)
    assert abs(np.diff(correction(limited))).max() == pytest.approx(0.02)
    assert_honest(limited, free)
    assert (limited.reasons[1150:1180] == Reason.CORRECTION_RAMPING.code).all()
    assert np.median(abs(limited.value - free.value)[1300:]) < 1e-9
    np.testing.assert_array_equal(limited.reasons[1300:], free.reasons[1300:])


def test_max_correction_binds_and_says_so():
    limited, free = limited_and_free(shifted_column(), max_correction=1.9)
    np.testing.assert_allclose(correction(limited), correction(free).clip(-1.9, 1.9), atol=1e-9)
    assert_honest(limited, free)
    binds = (correction(free) > 1.9) & (free.reasons == Reason.OK.code)
    assert binds.sum() > 50
    np.testing.assert_array_equal(limited.reasons == Reason.CORRECTION_AT_LIMIT.code, binds)


def test_what_limits_cut_off_anyway_is_not_withheld():
    unit = shifted_column()
    limited = replayed(unit, config_of(max_correction=1.0, limits=[0, 12]), column_model()).estimates
    at_limit = (limited.value == 12) & (limited.uncorrected < 12)
    assert at_limit.any()
    assert limited.value.max() == 12
    assert Reason.CORRECTION_AT_LIMIT.code not in limited.reasons[at_limit]


@pytest.mark.parametrize("off", [0.0, np.nan])
def test_the_correction_stands_still_while_correct_when_is_false_or_lost(off):
    unit = shifted_column(np.where((ROWS >= 1090) & (ROWS < 1300), off, 1.0))
    limited, free = limited_and_free(unit, correct_when="ON")
    np.testing.assert_allclose(correction(limited)[1090:1300], correction(free)[1089])
    assert_honest(limited, free)
    assert (limited.reasons[1200:1300] == Reason.CORRECTION_HELD.code).all()
    np.testing.assert_allclose(limited.value[1300:], free.value[1300:])


def test_a_correction_that_was_never_enabled_is_zero():
    limited, _ = limited_and_free(shifted_column(0.0), correct_when="ON")
    np.testing.assert_allclose(correction(limited), 0.0)


def test_a_bad_spell_does_not_move_the_correction():
    unit = shifted_column()
    for tag in INPUTS:
        unit = unit.with_values(tag, slice(1150, 1200), np.nan)
    limited, _ = limited_and_free(unit, max_step=0.01)
    assert np.isnan(limited.value[1150:1200]).all()
    assert correction(limited)[1200] - correction(limited)[1149] == pytest.approx(0.01)


def test_a_held_correction_ends_with_its_batch():
    rows = np.arange(len(reactor().times))
    unit = with_tags(shifted(reactor(), 0.3 * (rows >= 720)), ON=1.0 * (rows < 770))
    table = replayed(unit, batch_config(correct_when="ON"), reactor_model()).estimates
    assert correction(table)[770:780] == pytest.approx(0.3, abs=0.15)
    np.testing.assert_allclose(correction(table)[790:840], 0.0)


def scans_with(unit, config, at_row, change):
    """`change` gets the sensor after the scan of that row."""
    sensor = Sensor("q", config, replace(column_model(), id="old"))
    scheduler, scans = DataClockScheduler(config, {"q": sensor}), []
    for lab in unit.labs:
        scheduler.report(lab)
    for rows in slice(1000, at_row), slice(at_row, 1400):
        scans += play(scheduler, {tag: series[rows] for tag, series in unit.history.items()})
        if rows.stop == at_row:
            change(sensor)
    return scans


def numbers_of(scans):
    return pd.DataFrame([scan.estimate for scan in scans])[list(NUMBERS)]


def test_a_ramp_and_the_count_go_on_through_a_restart_and_the_filling_of_a_gap():
    unit, config = shifted_column(), config_of(max_step=0.01)

    def restart(sensor):
        packed = pack(sensor.checkpoint(START + 1160 * MINUTE))
        sensor.live.limiter.applied, sensor.labs = None, None
        sensor.restore(unpack(SensorState, packed))

    def fill(sensor):
        other = ModelRunner("q", config, sensor.live.model)
        other.restore(replace(sensor.live.checkpoint(), applied=None))
        sensor.live.take_filters_of(other)

    steady, *others = (scans_with(unit, config, 1160, change) for change in (lambda _: None, restart, fill))
    for scans in others:
        pd.testing.assert_frame_equal(numbers_of(scans), numbers_of(steady))
        assert scans[-1].labs == steady[-1].labs == (39, Verdict.USED)


@pytest.mark.parametrize("settings", [{"max_step": 0.05}, {"max_correction": 1.0}, {"correct_when": "ON"}], ids=str)
def test_nothing_steps_at_a_promotion(settings):
    """The new model has the shift in its fit, and so needs no correction."""
    unit, config = shifted_column(1.0 * (ROWS < 1200)), config_of(**settings)
    model = column_model()
    new = replace(model, id="new", scale=replace(model.scale, mean=model.scale.mean + 2))

    def promote(sensor):
        runner = ModelRunner("q", config, new)
        past = {tag: series[1100:1249] for tag, series in unit.history.items()}
        for lab in unit.labs[110:]:
            runner.labs.add(lab)
        for table in HistoryScanner("q", config, past, new.tag_limits).tables():
            list(runner.run(table))
        sensor.promote(runner)

    steady, promoted = (scans_with(unit, config, 1250, change) for change in (lambda _: None, promote))
    first = next(at for at, scan in enumerate(promoted) if scan.estimate.model == "new")
    moved = numbers_of(promoted) - numbers_of(steady)
    assert moved[["value", "uncorrected"]].iloc[first].tolist() == pytest.approx([0, 0], abs=1e-9)
    assert moved[["value", "uncorrected"]].diff().abs().max().max() < 0.2
    steps = np.diff([scan.estimate.correction for scan in promoted[first - 1 :]])
    assert abs(steps).max() <= settings.get("max_step", 0 if "correct_when" in settings else 0.2) + 1e-9
    assert promoted[-1].estimate.reason is Reason.OK
    assert promoted[-1].estimate.value == pytest.approx(unit.truth[1398], abs=0.3)
    assert promoted[-1].labs == steady[-1].labs


def test_a_result_that_comes_again_counts_only_if_it_was_revised():
    unit = column()
    again, revised = unit.labs[110], unit.labs[111]._replace(value=unit.labs[111].value + 0.01)

    def resend(sensor):
        sensor.live.labs.add(again)
        sensor.live.labs.add(revised)

    steady, scans = (scans_with(unit, config_of(), 1200, change) for change in (lambda _: None, resend))
    assert scans[-1].labs.used == steady[-1].labs.used + 1


def test_a_replay_needs_no_switch_and_does_not_limit_its_baselines(tmp_path):
    shifted(column(), SHIFT).save(tmp_path)
    files = tmp_path / "history.csv", tmp_path / "labs.csv"
    free, limited = (
        {"state": tmp_path, "sensors": {"q": {"inputs": INPUTS, "lab": "Q", "every": "1min", "model": "pls"} | keys}}
        for keys in ({}, {"correct_when": "ON > 0", "max_correction": 0.5})
    )
    fits = estimand.fit(limited, *files, until=format_time(column().split))
    free, limited = (estimand.Replay(config, *files, models=fits) for config in (free, limited))
    assert limited.notes == ["q: the history has no ON, so 'correct_when' counts as true."]
    assert "uncorrected" in limited.frame()
    assert correction(limited.frame()).max() == pytest.approx(0.5)
    for baseline in "last_lab", "linear":
        np.testing.assert_array_equal(*(getattr(one._results["q"].scorecard, baseline) for one in (free, limited)))
