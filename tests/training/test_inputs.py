"""Input choice, spare inputs and lab times."""

import numpy as np
import pandas as pd
import pytest

import estimand
from estimand.engine.types import Status
from estimand.errors import InputError
from estimand.history.series import Series
from estimand.progress import silent
from estimand.report import summary
from estimand.training.input_choice import prepare_chosen
from estimand.training.lab_timing import find_lab_shift
from tests.support.units import (
    INPUTS,
    MINUTE,
    Unit,
    batch_config,
    column,
    config_of,
    estimates_of,
    fit,
    lagging,
    reactor,
    unit_of,
    wander,
)

DECOYS = [f"X{number}" for number in range(20)]
DRAWN = np.arange(25, 1500, 10)


def crowded(truth_of=lambda x: lagging(x[:, 0], 3) - np.roll(x[:, 1], 12) + x[:, 2] ** 2 / 2, **more):
    """The decoys follow A. D is idle."""
    random = np.random.default_rng(0)
    x = wander(random, 1500, 4, 5)
    decoys = x[:, :1] + 0.5 * wander(random, 1500, len(DECOYS), 5)
    truth = 20 + truth_of(x) + 0.5 * wander(random, 1500, 1, 200)[:, 0]
    return unit_of(x + 50, truth, DRAWN, random, **dict(zip(DECOYS, decoys.T, strict=True)), **more)


def prepared(unit, config):
    return prepare_chosen("q", config, unit.history, unit.labs, silent)


def chosen(unit, **settings):
    return prepared(unit, config_of(**{"inputs": INPUTS + DECOYS, "best_inputs": 3} | settings)).tags


def test_a_lag_a_dead_time_and_a_curve_are_found_among_decoys_despite_bad_labs():
    unit = crowded()
    for index in (7, 60, 110):
        unit.labs[index] = unit.labs[index]._replace(value=10 * unit.labs[index].value)
    assert chosen(unit) == ["A", "B", "C"]
    assert set(chosen(crowded(), ranking="roc")) <= {"A", *DECOYS}


@pytest.mark.parametrize("ranking", ["joint", "roc"])
def test_an_input_that_the_engineer_believes_in_is_kept(ranking):
    believed = {"gains": {"D": "positive"}, "dynamics": {"X3": {"filter": "2min"}}, "ranking": ranking}
    assert chosen(crowded(), best_inputs=1, **believed) == ["D", "X3"]
    assert {"D", "X3"} < set(chosen(crowded(), **believed))


def test_the_choice_is_for_what_the_base_and_the_grades_leave():
    grade = np.arange(1500) // 30 % 2
    unit = crowded(lambda x: 3 * x[:, 0] + x[:, 1] + 6 * grade, GRADE=np.array(["M", "N"], object)[grade])
    unit = unit.with_values("D", slice(None), unit.history["D"].values + 6 * grade)
    assert chosen(unit, best_inputs=1, base="3 * A", grade="GRADE") == ["B"]


@pytest.mark.parametrize("final", [False, True])
def test_in_a_batch_the_input_that_accumulates_is_chosen(final):
    assert prepared(reactor(batches=30, final=final), batch_config(best_inputs=1)).tags == ["A"]


def test_inputs_that_are_not_chosen_do_not_matter_however_bad():
    unit = crowded(lambda x: x[:, 0] - x[:, 1])
    history = unit.history | {"X0": unit.history["X0"][900:], "X1": unit.history["X1"][:0]}
    for tag in DECOYS[2:]:
        history[tag] = Series(unit.times, np.where(np.arange(1500) // 100 % 4 == 1, np.nan, unit.history[tag].values))
    unit = Unit(history, unit.labs, unit.truth).with_values("D", slice(None), np.nan)
    configs = config_of(inputs=INPUTS + DECOYS, best_inputs=2), config_of(inputs=["A", "B"])
    fits = [fit(unit, config) for config in configs]
    many, two = (estimates_of(unit, config, one.model) for config, one in zip(configs, fits, strict=True))
    assert [(one.value, one.status) for one in many] == [(one.value, one.status) for one in two]
    assert np.mean([one.status is Status.GOOD for one in many]) > 0.8
    assert "3 inputs had too few usable values to be chosen: D, X0, X1." in summary.of_fit(fits[0])
    with pytest.raises(InputError, match="the input D has a usable value in only 0%"):
        chosen(unit, gains={"D": "positive"})


def test_the_files_need_only_the_chosen_inputs(tmp_path):
    column().save(tmp_path)
    sensor = {"inputs": ["A", "B", "C", "D"], "lab": "Q", "every": "1min", "model": "pls", "best_inputs": 2}
    config, labs = {"state": str(tmp_path), "sensors": {"q": sensor}}, tmp_path / "labs.csv"
    history = pd.read_csv(tmp_path / "history.csv")
    fits = estimand.fit(config, history[:1000].assign(C=None), labs)
    assert len(estimand.replay(config, history.drop(columns=["C", "D"]), labs, models=fits)) == 500


def test_an_analysers_results_serve_the_choice_and_show_too_long_a_delay():
    unit = column()
    unit.history["GC"] = Series(unit.times, unit.truth[np.maximum(np.arange(1500) // 5 * 5 - 10, 0)])
    right, wrong = ({"analyser": {"tag": "GC", "delay": delay}} for delay in ("10min", "70min"))
    assert chosen(unit, inputs=["A", "B", "D"], best_inputs=2, **right) == ["A", "B"]
    config = config_of(**wrong)
    found = find_lab_shift(config.sensors["q"], prepared(unit, config))
    assert found.seconds == pytest.approx(3600, rel=0.1)
    assert "Shorten the analyser's 'delay'" in found.note


def test_an_idle_input_and_one_of_two_copies_could_go_together():
    unit = column()
    unit = unit.with_values("C", slice(None), 2 * unit.history["A"].values)
    fitted = fit(unit, config_of())
    assert fitted.spare_inputs.tags in [("A", "D"), ("C", "D")]
    assert any(line.startswith("These 2 inputs could go together") for line in summary.of_fit(fitted))
    assert not any("stamped too early" in note for note in fitted.notes)
    assert fit(unit, config_of(inputs=["A", "B", "D"], dynamics={"D": {"dead_time": "1min"}})).spare_inputs is None


def test_an_input_that_acts_only_through_a_curve_or_by_grade_is_not_spare():
    sign = np.arange(1500) // 100 % 2 * 2 - 1
    grades = np.where(sign > 0, "M", "N").astype(object)
    unit = crowded(lambda x: x[:, 0] + x[:, 1] ** 2 / 2 + sign * x[:, 2] / 2 + x[:, 2] / 8, GRADE=grades)
    assert fit(unit, config_of(model="gpr", grade="GRADE")).spare_inputs.tags == ("D",)


def shift_found(unit, minutes=0):
    labs = [lab._replace(sampled=lab.sampled - minutes * MINUTE) for lab in unit.labs]
    config = config_of()
    return find_lab_shift(config.sensors["q"], prepared(Unit(unit.history, labs, unit.truth), config))


@pytest.mark.parametrize("minutes", [20, 60, 180])
def test_labs_that_are_stamped_too_early_are_found(minutes):
    found = shift_found(column(), minutes)
    assert found.seconds == pytest.approx(minutes * MINUTE, rel=0.1)
    assert "stamped too early, by about" in found.note


@pytest.mark.parametrize("measured", [0.0, 1.0])
def test_a_controller_that_answers_to_the_quality_is_not_taken_for_wrong_stamps(measured):
    random = np.random.default_rng(0)
    x, truth = wander(random, 3000, 4, 15), wander(random, 3000, 1, 30)[:, 0]
    x[:, 2] = 0.0
    for row in range(5, 3000):
        x[row, 2] = x[row - 1, 2] - 0.1 * truth[row - 5]
        truth[row] += measured * (x[row, 0] - x[row, 1]) + x[row, 2]
    assert shift_found(unit_of(x + 50, truth, np.arange(25, 3000, 20), random)) is None


def test_a_tag_from_downstream_is_not_taken_for_wrong_stamps():
    unit = column()
    assert shift_found(unit.with_values("D", slice(None), np.roll(unit.truth, 45))) is None
