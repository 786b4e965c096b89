import numpy as np
import pytest

from estimand.engine.types import Reason
from tests.support.units import column, column_model, config_of, estimates_of, fit

AT = 1200  # a row after training
SCAN = AT - 1001


def estimates(unit, config=None):
    return estimates_of(unit, config or config_of(), column_model())


def without_labs(unit):
    return estimates_of(unit, config_of(), column_model(), [])


def test_healthy_inputs_give_good_estimates_with_an_interval():
    healthy = estimates(column())
    assert np.mean([one.status == "good" for one in healthy]) > 0.95
    assert all(one.lower < one.value < one.upper for one in healthy)


@pytest.mark.parametrize("fault", ["bad", "silent", "frozen", "absurd", "out of range"])
def test_one_lost_input_is_inferred_from_the_others(fault):
    unit, rows = column(), slice(AT, AT + 100)
    values = {"bad": np.nan, "frozen": unit.history["C"].values[AT], "absurd": 2.4e19, "out of range": 70.0}
    broken = unit.without("C", rows) if fault == "silent" else unit.with_values("C", rows, values[fault])
    config = config_of({"C": {"range": [40, 60]}} if fault == "out of range" else {})
    healthy, inferred = (estimates(one, config)[SCAN + 50 : SCAN + 100] for one in (unit, broken))
    assert {(one.reason, one.suspects) for one in inferred} == {(Reason.INPUT_REPLACED, ("C",))}
    assert unit.error(inferred) < 2 * unit.error(healthy)


def test_an_inferred_input_widens_the_interval():
    healthy, inferred = (estimates(one)[SCAN] for one in (column(), column().with_values("B", AT, np.nan)))
    assert inferred.upper - inferred.lower > 2 * (healthy.upper - healthy.lower)


def test_too_many_lost_inputs_give_no_value_and_the_gap_is_owned_up_to():
    rows = slice(AT, AT + 5)
    given = estimates(column().with_values("A", rows, np.nan).with_values("B", rows, np.nan))
    assert {(one.reason, one.value, one.lower) for one in given[SCAN : SCAN + 5]} == {(Reason.INPUTS_LOST, None, None)}
    assert given[SCAN + 5].reason is Reason.GAP_BRIDGED
    assert given[SCAN + 30].reason is Reason.OK


def test_a_spike_is_held_back():
    healthy, spiked = estimates(column()), estimates(column().with_values("B", AT, 90.0))
    assert (spiked[SCAN].reason, spiked[SCAN].suspects) == (Reason.INPUT_UNCERTAIN, ("B",))
    assert max(abs(a.value - b.value) for a, b in zip(healthy, spiked, strict=True)) < 0.4


def test_a_lasting_move_out_of_the_domain_names_the_input():
    unit, rows = column(), slice(AT, AT + 20)
    moved = without_labs(unit.with_values("D", rows, unit.history["D"].values[rows] + 15))[SCAN + 1 : SCAN + 20]
    assert {(one.reason, one.suspects) for one in moved} == {(Reason.OUTSIDE_DOMAIN, ("D",))}


def test_inputs_that_part_company_are_outside_the_domain_though_each_is_in_range():
    unit = column()
    parted = without_labs(unit.with_values("C", slice(AT, None), 100 - unit.history["C"].values[AT:]))[SCAN + 1 :]
    far = [one for one, a in zip(parted, unit.history["A"].values[AT + 1 :], strict=True) if abs(a - 50) > 1.5]
    assert far
    assert all(one.reason is Reason.OUTSIDE_DOMAIN and "C" in one.suspects for one in far)


def test_a_constant_tag_stays_good_until_it_moves():
    unit = column().with_values("D", slice(None), 5.0).with_values("D", slice(1400, None), 6.0)
    given = estimates_of(unit, config_of(), fit(unit, config_of()).model, unit.labs[:139])
    assert np.mean([one.status == "good" for one in given[:399]]) > 0.95
    assert {(one.reason, one.suspects) for one in given[399:]} == {(Reason.OUTSIDE_DOMAIN, ("D",))}


def test_limits_bound_the_value_and_its_interval():
    given = estimates(column(), config_of(limits=["none", "10"]))
    assert max(one.upper for one in given) == max(one.value for one in given) == 10


def test_once_a_cold_start_is_called_good_it_is_close_to_a_warm_one():
    unit, misses = column(), []
    warm = {one.time: one for one in estimates_of(unit, config_of(), column_model(), [])}
    for start in range(1010, 1400, 20):
        cold = estimates_of(unit.without("ABCD", slice(start)), config_of(), column_model(), [])
        first = next(one for one in cold if one.reason is not Reason.WARMING_UP)
        assert first.time > cold[0].time
        misses.append((first.value - warm[first.time].value) / (first.upper - first.value))
    assert np.sqrt(np.mean(np.square(misses))) < 0.4


def test_a_bad_sample_does_not_thaw_a_frozen_input():
    stuck = column().with_values("B", slice(AT, None), 50.0).with_values("B", slice(AT, None, 25), np.nan)
    assert {one.reason for one in estimates(stuck)[SCAN + 40 :]} == {Reason.INPUT_REPLACED}
