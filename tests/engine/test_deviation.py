"""A batch going wrong, and one that is out of step with its age."""

from functools import cache

import numpy as np
import pytest

from estimand.estimators.band_fit import PastBatch, fit_band, lasting_scores
from estimand.times import format_time
from estimand.training.past_batches import judge_batches
from estimand.training.prepare import prepare
from tests.support.analysers import replayed
from tests.support.batches import fermenter
from tests.support.units import batch_config, fit

CYCLE = 64
CONFIG = batch_config()
ROWS = np.arange(25 * CYCLE + 30, 25 * CYCLE + 50)


@cache
def model():
    return fit(fermenter(), CONFIG).model


def shifted(unit, tag, rows, by):
    return unit.with_values(tag, rows, unit.history[tag].values[rows] + by)


def judged(unit, config=CONFIG):
    return judge_batches(prepare("q", config, unit.history, unit.labs, lambda *_: None))


@pytest.mark.parametrize(("tag", "by", "named"), [("B", -2.5, {"B"}), ("D", 2.5, {"C", "D"})])
def test_a_tag_that_leaves_its_band_or_its_partner_alarms_at_the_third_scan(tag, by, named):
    table = replayed(shifted(fermenter(), tag, ROWS, by), CONFIG, model())[0]
    assert (table.deviation[ROWS[0] - 5 : ROWS[2]] < 1).all()
    assert (table.deviation[ROWS[2:]] > 1).mean() > 0.7
    assert set(table.deviating[ROWS[np.argmax(table.deviation[ROWS])]][: len(named)]) == named
    assert table.deviation[ROWS[-1] + 3] < 1


def test_a_lost_input_raises_no_alarm_and_an_idle_unit_has_no_deviation():
    table = replayed(fermenter().with_values("C", ROWS, np.nan), CONFIG, model())[0]
    assert (table.deviation[ROWS] < 1).all()
    assert np.isnan(table.deviation[25 * CYCLE : 25 * CYCLE + 4]).all()


def test_about_one_good_batch_in_twenty_alarms():
    def batches(seed, count):
        unit = fermenter(seed, count)
        x = np.column_stack([unit.history[tag].values for tag in "ABCD"]).reshape(count, CYCLE, 4)[:, 4:]
        return [PastBatch(one, np.arange(60.0)) for one in x]

    alarms, out_of_step = [], []
    for seed in range(5):
        band = fit_band(batches(seed, 20)).band
        peaks = np.array([(lasting_scores(band, one) / band.limits).max(axis=0) for one in batches(seed + 50, 60)])
        alarms.append(peaks[:, :-1].max(axis=1) > 1)
        out_of_step.append(peaks[:, -1] > 1)
    assert np.mean(alarms) < 0.08
    assert np.mean(out_of_step) < 0.03


def test_a_bad_training_batch_is_not_among_the_good_ones():
    unit = shifted(fermenter(), "B", np.arange(7 * CYCLE + 20, 8 * CYCLE), -5)
    period = [format_time(unit.times[3 * CYCLE + row]) for row in (20, 30)]
    found = judged(unit, batch_config(leave_out=[period]))
    assert [number for number, batch in enumerate(found.judged) if not batch.is_good] == [3, 7]
    assert found.judged[7].first_tags[0] == "B"
    assert found.notes[0].endswith("B7")


def test_each_grade_has_its_own_band_and_a_rare_one_has_none():
    unit = fermenter()
    grades = np.repeat(["a", "b"] * 14 + ["rare"] * 2, CYCLE).astype(object)
    unit = shifted(unit, "B", grades == "b", 10)
    unit.history["GRADE"] = type(unit.history["A"])(unit.times, grades)
    found = judged(unit, batch_config(grade="GRADE"))
    assert found.bands["B"].mean[:, 1].mean() - found.bands["A"].mean[:, 1].mean() == pytest.approx(10, abs=0.3)
    assert set(found.bands) == {"A", "B"}
    assert "no 'deviation' for RARE" in found.notes[-1]


def test_a_held_batch_is_uncertain_until_a_lab_bears_the_model_out():
    unit, start = fermenter(), 25 * CYCLE + 20
    rest = np.arange(start, 26 * CYCLE)
    held = np.maximum(rest - 25, start)
    for tag in "ABCD":
        noise = 0.05 * np.random.default_rng(0).normal(size=len(rest))
        unit = unit.with_values(tag, rest, unit.history[tag].values[held] + noise)
    reasons = replayed(unit, CONFIG, model(), [lab for lab in unit.labs if lab.sampled < unit.times[start]])[1]
    assert set(reasons[start + 25 : 26 * CYCLE]) == {"out_of_step"}
    assert "out_of_step" not in reasons[26 * CYCLE :]
    assert replayed(unit, CONFIG, model())[1][26 * CYCLE - 1] != "out_of_step"


def test_a_deviating_batch_is_uncertain_for_as_long_again_unless_a_later_lab_bears_the_model_out():
    rows = ROWS[:12]
    unit = shifted(fermenter(), "D", rows, 2.5)
    reasons = replayed(unit, CONFIG, model(), [])[1]
    assert "ok" not in reasons[rows[2] : rows[-1] + 8]
    assert "batch_deviates" in reasons[rows[-1] : rows[-1] + 8]
    assert "batch_deviates" not in reasons[rows[-1] + 12 :][:20]
    assert "batch_deviates" not in replayed(shifted(unit, "D", ROWS[12:], 2.5), CONFIG, model())[1][ROWS[-1] + 6 :][:8]
