"""Calculated tags, shutdowns, grades, a base formula and gains, from the fit to the estimates."""

from functools import cache

import numpy as np
import pytest

from estimand.engine.correction_state import Verdict
from estimand.engine.model import Model
from estimand.engine.sensor import Sensor
from estimand.engine.types import Reason
from estimand.errors import InputError
from estimand.history.series import Series
from estimand.offline.estimate_table import run_models
from estimand.offline.from_history import HistoryScanner
from estimand.store.codec import pack, unpack
from tests.support.units import (
    MINUTE,
    START,
    Unit,
    batch_config,
    column,
    config_of,
    fit,
    lagging,
    reactor,
    unit_of,
    wander,
)

OK = Reason.OK.code


def replayed(unit, config, model):
    """Each column of the estimates has a row for every scan of the unit."""
    model = unpack(Model, pack(model))
    tables = HistoryScanner("q", config, unit.history, model.tag_limits).tables()
    return run_models("q", config, [model], tables, unit.labs)[0]


def rms(errors):
    return float(np.sqrt(np.mean(errors**2)))


def with_tags(unit, **tags):
    return Unit(unit.history | {tag: Series(unit.times, values) for tag, values in tags.items()}, unit.labs, unit.truth)


def shifted(unit, shift):
    """The quality, and so the labs, move by this at each scan."""
    labs = [lab._replace(value=lab.value + shift[round((lab.sampled - START) / MINUTE)]) for lab in unit.labs]
    return Unit(unit.history, labs, unit.truth + shift)


def test_a_calculated_input_is_lost_with_any_tag_behind_it():
    config = config_of({"R": {"formula": "A / S"}, "S": {"formula": "E + 1"}}, inputs=["R", "B", "D"])
    unit = with_tags(column(), E=0.001 * wander(np.random.default_rng(1), 1500, 1, 15)[:, 0])
    model = fit(unit, config).model
    assert rms((replayed(unit, config, model).estimates.value - unit.truth)[1000:]) < 0.15
    for rows, value in (slice(1100, 1140), 0.0005), (slice(1130, 1140), np.nan), (slice(1130, 1140), -1.0):
        table = replayed(unit.with_values("E", rows, value), config, model).estimates
        assert table.reasons[1139] == Reason.INPUT_REPLACED.code
        assert table.suspects[1139] == ("R",)
    changed = config_of({"R": {"formula": "A * S"}, "S": {"formula": "E+1"}}, inputs=["R", "B", "D"])
    assert model.incompatibility(changed.sensors["q"]) == "it was fitted with R = A / S"


@cache
def with_shutdowns():
    down = np.isin(np.arange(1500), [*range(300, 400), *range(1100, 1200)])
    unit = with_tags(shifted(column(), 5.0 * down), FEED=np.where(down, 0.0, 100.0))
    config = config_of(running="FEED > 20")
    return unit, config, fit(unit, config), down


def test_a_shutdown_gives_no_estimate_and_teaches_nothing():
    unit, config, fitted, down = with_shutdowns()
    table, outcomes = replayed(unit, config, fitted.model)
    np.testing.assert_array_equal(table.reasons == Reason.NOT_RUNNING.code, down)
    assert [one.why for one in fitted.excluded if "not running" in one.why] == [fitted.excluded[0].why] * 10
    assert [one.verdict for _, one in outcomes].count(Verdict.NO_INPUTS) == 10
    assert rms((table.value - unit.truth)[1220:]) < 0.15


def test_the_last_answer_stands_while_running_is_lost():
    unit, config, fitted, _ = with_shutdowns()
    table = replayed(unit.with_values("FEED", np.r_[1150:1160, 1300:1310], np.nan), config, fitted.model).estimates
    assert table.reasons[1155] == Reason.NOT_RUNNING.code
    assert (table.reasons[1305], table.suspects[1305]) == (Reason.INPUT_UNCERTAIN.code, ("(running)",))


def test_a_trip_shows_before_the_next_scan():
    _, config, fitted, _ = with_shutdowns()
    sensor = Sensor("q", config, fitted.model)
    for tag, value in {"A": 50, "B": 50, "C": 50, "D": 50, "FEED": 100}.items():
        sensor.scanner.sinks[tag].take(value, START)
    assert sensor.scan(START).estimate.value is not None
    sensor.scanner.sinks["FEED"].take(0.0, START + 1)
    assert sensor.recheck_status(START + 1)[2:4] == (Reason.NOT_RUNNING, None)


@cache
def with_grades(model="auto"):
    """Campaigns of 100 scans. The rare grade has four labs in training, and NEW comes only after it."""
    names = np.repeat(np.array([*"ABABABABAB", *"CABAB", "NEW", "A", "NEW"], dtype=object), 100)
    names[460:500] = "C"
    unit = column(scans=1800)
    offsets = np.array([{"A": 0.0, "B": 3.0, "C": -4.0, "NEW": 9.0}[name] for name in names])
    unit = with_tags(shifted(unit, offsets + 0.5 * (names == "B") * (unit.history["B"].values - 50)), G=names)
    config = config_of(grade="G", model=model)
    training = Unit({tag: one[:1500] for tag, one in unit.history.items()}, unit.labs, unit.truth)
    return unit, config, fit(training, config).model


@pytest.mark.parametrize("kind", ["auto", "pls"])
def test_grades_share_a_model_and_a_rare_one_works(kind):
    unit, config, model = with_grades(kind)
    table = replayed(unit, config, model).estimates
    assert rms((table.value - unit.truth)[1001:1100]) < 0.2
    assert rms((table.value - unit.truth)[1100:1500]) < 0.15
    assert (table.reasons[1001:1500] == OK).mean() > 0.85
    assert table.reasons[1100] == Reason.GRADE_CHANGE.code


@pytest.mark.parametrize("lab_every", [3, 45])
def test_a_change_of_grade_has_the_lag_that_the_labs_show_and_is_uncertain_while_they_cannot(lab_every):
    random, names = np.random.default_rng(5), np.repeat(np.array(["A", "B"] * 10, dtype=object), 90)
    x = wander(random, len(names), 4, 15)
    truth = lagging(x[:, 0] + 5.0 * (names == "B"), 8)
    unit = unit_of(x + 50, truth, np.arange(40, len(names), lab_every), random, G=names)
    config = config_of(grade="G")
    model = fit(unit, config).model
    table = replayed(unit, config, model).estimates[1200:]
    is_good = table.reasons == OK
    assert np.abs(table.value - truth[1200:])[is_good].max() < 0.5
    assert is_good.mean() > (0.7 if lab_every == 3 else 0.4)
    if lab_every == 3:
        assert model.ensemble.grades.lag == pytest.approx(8 * MINUTE, rel=0.2)


def test_a_new_grade_is_uncertain_until_its_second_lab_and_is_then_remembered():
    unit, config, model = with_grades()
    table = replayed(unit, config, model).estimates
    assert set(table.reasons[1500:1520]) == {Reason.NEW_GRADE.code}
    assert table.lower[1501] < unit.truth[1501] < table.upper[1501]
    assert (table.reasons[1520:1600] == OK).all()
    assert rms((table.value - unit.truth)[1600:1710]) < 0.2


def test_a_typo_as_a_new_grades_first_lab_is_never_good():
    unit, config, model = with_grades()
    labs = [lab._replace(value=lab.value + 4) if lab is unit.labs[150] else lab for lab in unit.labs]
    table = replayed(Unit(unit.history, labs, unit.truth), config, model).estimates
    errors = np.abs(table.value - unit.truth)[1500:][table.reasons[1500:] == OK]
    assert errors.max() < 1
    assert len(errors) > 200


def test_each_grade_remembers_its_own_correction():
    unit, config, model = with_grades()
    unit = shifted(unit, 1.5 * (unit.history["G"].values == "A") * (np.arange(1800) >= 1100))
    table = replayed(unit, config, model).estimates
    errors = table.value - unit.truth
    assert table.reasons[1209] == Reason.CORRECTION_UNCONFIRMED.code
    # Before the first lab of A's next campaign, and of B's.
    assert rms(errors[1300:1310]) < 0.35
    assert rms(errors[1400:1410]) < 0.35


def test_a_grade_is_the_same_in_any_letter_case_and_stands_while_it_is_lost():
    unit, config, model = with_grades()
    changed = unit.with_values("G", slice(1220, 1240), "b").with_values("G", slice(1250, 1255), None)
    table, sound = (replayed(one, config, model).estimates for one in (changed, unit))
    np.testing.assert_allclose(table.value[1200:1260], sound.value[1200:1260])
    assert (table.reasons[1230], table.reasons[1252]) == (OK, Reason.INPUT_UNCERTAIN.code)


def test_a_batchs_recipe_is_a_grade():
    unit = reactor(batches=18)
    names = np.repeat(np.array(["X", "Y"] * 9, dtype=object), 65)
    unit = with_tags(shifted(unit, 2.0 * (names == "Y")), G=names)
    errors = []
    for config in batch_config(grade="G"), batch_config():
        table = replayed(unit, config, fit(unit, config).model).estimates
        errors.append(np.sqrt(np.nanmean((table.value - unit.truth)[780:] ** 2)))
    assert errors[0] < errors[1] / 2


def curved_unit(labs=60):
    random = np.random.default_rng(3)
    x = wander(random, 900, 4, 15)
    x[600:, 0] += np.minimum(np.arange(300) / 10, 9)
    truth = np.exp(0.3 * x[:, 0]) + 0.3 * x[:, 1] + 2
    return unit_of(x + 50, truth, np.linspace(5, 590, labs).astype(int), random, noise=0.02)


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_a_base_keeps_its_shape_beyond_the_training_data(scale):
    unit, config = curved_unit(), config_of(base="exp(0.3 * (A - 50)) + 2", scale=scale)
    fitted = fit(unit, config)
    table = replayed(unit, config, fitted.model).estimates
    assert rms((table.value / unit.truth - 1)[700:]) < (0.02 if scale == "linear" else 0.15)
    assert fitted.slopes["B"] == pytest.approx(0.3, rel=0.2)
    assert OK not in table.reasons[700:]  # no lab has borne it out there


def test_without_a_model_the_base_runs_on_five_labs():
    unit, base = curved_unit(labs=5), "exp(0.3 * (A - 50)) + 0.3 * (B - 50)"
    for correction, missed, tolerance in ("auto", 0, 0.05), ("none", 2, 1e-9):
        config = config_of(inputs=["A", "B"], base=base, model="none", correction=correction)
        table = replayed(unit, config, fit(unit, config).model).estimates
        np.testing.assert_allclose(table.value[600:], unit.truth[600:] - missed, atol=tolerance)
        assert (table.upper[600:620] > unit.truth[600:620] - 0.02).all()


def steady_gain(unit, config, model, tag, distance):
    """Of the estimate after all the unit's labs, with that input so far from its mean."""
    values = []
    for step in 0.0, 1.0:
        moved = unit.with_values(tag, slice(-500, None), unit.history[tag].values[-500:] + distance + step)
        labs = [lab for lab in unit.labs if lab.reported < unit.times[-500]]
        values.append(replayed(Unit(moved.history, labs, unit.truth), config, model).estimates.value[-1])
    return values[1] - values[0]


@pytest.mark.parametrize(
    "settings",
    [{"model": "auto"}, {"correction": "bias"}, {"model": "gpr", "base": "0.4 * A"}, {"grade": "G"}],
    ids=["auto", "bias", "base", "grade"],
)
def test_gains_hold_against_the_data_far_out_and_after_every_lab(settings):
    unit = with_tags(column(scans=2400), G=np.repeat(np.array(["X", "Y"] * 4, dtype=object), 300))
    config = config_of(inputs=["A", "B", "D"], gains={"A": [1.2, 1.5], "B": "positive"}, **settings)
    model = fit(Unit({tag: one[:900] for tag, one in unit.history.items()}, unit.labs, unit.truth), config).model
    reversed_later = shifted(unit, -2 * (unit.history["A"].values - 50) * (np.arange(2400) > 600))
    for distance in 0, 30:
        assert 1.2 - 1e-3 < steady_gain(reversed_later, config, model, "A", distance) < 1.5 + 1e-3
        assert steady_gain(reversed_later, config, model, "B", distance) > -1e-3


def test_a_batchs_gain_keeps_its_sign_in_every_mode():
    config = batch_config(model="auto", gains={"A": "negative"})
    assert fit(reactor(), batch_config()).slopes["A"] > 1
    assert fit(reactor(), config).slopes["A"] < 1e-6


def test_a_base_that_breaks_its_own_gains_is_refused():
    with pytest.raises(InputError, match="the gain of 'base' in A runs from 2 to 2"):
        fit(column(), config_of(base="2 * A", model="none", gains={"A": "negative"}))
