"""Batches whose phases differ in length, with a phase tag."""

import numpy as np
import pytest

from estimand.errors import InputError
from estimand.models.phases import PhaseClock, Phases
from estimand.store.checkpoints import _batch_setting
from tests.support.analysers import replayed
from tests.support.batches import PHASED, PHASES, phased, phased_fit
from tests.support.units import MINUTE, Unit, batch_config, fit

THREE = Phases("PHASE", ("A", "B", "C"), np.array([30.0, 60.0, 30.0]), np.array([40.0, 90.0, 40.0]))


def later(unit):
    """The scans of running batches after the training."""
    return (unit.times > unit.split) & np.isfinite(unit.truth)


def rows_of(unit, batch, phase):
    return np.flatnonzero((unit.history["BATCH"].values == batch) & (unit.history["PHASE"].values == phase))


def test_each_phase_is_a_mode_with_its_own_gains():
    unit, model = phased(), phased_fit().model
    assert model.phases.names == tuple(name.upper() for name in PHASES)
    table, reasons, _ = replayed(unit, PHASED, model)
    rows = later(unit)
    assert table.modes[rows].tolist() == [list(PHASES).index(name) + 1 for name in unit.history["PHASE"].values[rows]]
    assert np.sqrt(np.mean((table.value - unit.truth)[rows] ** 2)) < 0.15
    assert np.mean(reasons[rows] == "ok") > 0.85


def test_a_hold_costs_no_accuracy_and_a_long_one_is_uncertain():
    unit = phased(holds={10: 70})
    table, reasons, _ = replayed(unit, PHASED, phased_fit().model)
    rows = rows_of(unit, "B10", "react")
    assert np.abs(table.value - unit.truth)[rows].max() < 1
    assert reasons[rows[-1]] == "batch_overrun"
    assert reasons[rows_of(unit, "B11", "charge")[3]] == "ok"


def test_an_unknown_phase_is_uncertain_and_the_one_before_goes_on_after_it():
    unit = phased()
    rows = rows_of(unit, "B9", "react")
    table, reasons, _ = replayed(unit.with_values("PHASE", rows[4:9], "Hold"), PHASED, phased_fit().model)
    assert set(reasons[rows[4:9]]) == {"new_phase"}
    assert np.ptp(table.ages[rows[4:10]]) == 0
    assert reasons[rows[10]] == "ok"


def test_a_lost_phase_tag_stands_and_a_change_in_a_gap_leaves_the_phase_in_doubt():
    unit, model = phased(), phased_fit().model
    heat = rows_of(unit, "B9", "heat")
    table, reasons, _ = replayed(unit.with_values("PHASE", heat[2:5], None), PHASED, model)
    assert (set(reasons[heat[2:5]]), set(table.modes[heat])) == ({"input_uncertain"}, {2})

    clock = THREE.tick(PhaseClock(), 1.0, 0.0, "A", 1.0)
    clock = THREE.tick(clock, 1.0, 100.0, "C", 1.0)
    assert (clock.elapsed.tolist(), clock.start_unseen) == ([30.0, 60.0, 10.0], True)
    assert not THREE.tick(clock, 2.0, 0.0, "A", 1.0).start_unseen


def test_the_aligned_age_rises_and_stays_within_its_phase():
    ages = THREE.aligned_age(1, np.append(np.arange(600.0), 1e9))
    assert ages[0] == 30
    assert (np.diff(ages) > 0).all()
    assert ages[-1] < 90


def test_a_phase_without_labs_is_uncertain():
    unit = phased()
    in_heat = set(unit.times[unit.history["PHASE"].values == "heat"])
    unit = Unit(unit.history, [lab for lab in unit.labs if lab.sampled not in in_heat], unit.truth)
    reasons = replayed(unit, PHASED, fit(unit, PHASED).model)[1]
    assert "ok" not in reasons[later(unit) & (unit.history["PHASE"].values == "heat")]


@pytest.mark.parametrize(("values", "message"), [("run", "never changes"), (None, "more than 40 values")])
def test_a_tag_that_tells_no_phases_is_refused(values, message):
    unit = phased()
    with pytest.raises(InputError, match=message):
        fit(unit.with_values("PHASE", slice(None), values or (unit.times // MINUTE % 97).astype(str)), PHASED)


def test_modes_by_age_do_not_go_with_a_phase_tag():
    with pytest.raises(ValueError, match="each phase is a mode"):
        batch_config(batch={"id": "BATCH", "phase": "PHASE"})


def test_a_running_batch_outlasts_the_upgrade_and_a_new_phase_tag():
    assert _batch_setting(PHASED.sensors["q"]) == '{"id":"BATCH","age":null,"age_unit":1.0}'
