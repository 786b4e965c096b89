import numpy as np
import pytest

from estimand.demo.column.control import GOOD, SET_POINT, PiController, spread, spread_on_labs
from estimand.demo.column.faults import Faults
from estimand.demo.column.plant import STEPS_A_DAY, column_after


def rows_at(reflux, days=4):
    column = column_after(20, seed=0)
    return [column.step(reflux) for _ in range(days * STEPS_A_DAY)]


def test_the_reflux_lowers_the_end_point_and_leaves_the_upsets_as_they_were():
    low, high = rows_at(65.0), rows_at(75.0)
    assert [row.nodes["FEED"] for row in low] == [row.nodes["FEED"] for row in high]
    moves = np.array([more.truth - less.truth for less, more in zip(low, high, strict=True)])[50:]
    assert moves == pytest.approx(-10 / 3, rel=0.2)


def test_the_analyser_holds_a_result_from_its_delay_ago():
    rows = rows_at(None)
    shown, truth = np.array([(row.nodes["GC"], row.truth) for row in rows]).T
    changes = np.flatnonzero(np.diff(shown))[5:] + 1
    assert set(changes % 2) == {0}
    assert np.argmin([np.std(shown[changes] - truth[changes - delay]) for delay in range(7)]) == 3


def test_each_fault_comes_once_in_four_days():
    faults, sound = Faults(), rows_at(None)
    pairs = [(row, faults.spoil(row)) for row in sound]
    assert sum(row.labs != spoilt.labs for row, spoilt in pairs) == 1
    assert sum(spoilt.nodes["TI-101.PV"] is None for _, spoilt in pairs) == 36
    assert len({spoilt.nodes["GC"] for _, spoilt in pairs[38 * 12 : 46 * 12]}) == 1


def test_on_the_truth_the_controller_beats_the_labs_and_it_holds_on_any_other_status():
    column, truths = column_after(20, seed=0), []
    controller = PiController(column.reflux)
    for _ in range(4 * STEPS_A_DAY):
        truths.append(column.step(controller.reflux).truth)
        controller.act(truths[-1], GOOD)
    assert spread(truths) < spread_on_labs(20, 0, len(truths)) / 2
    held = controller.reflux
    controller.act(SET_POINT + 9, 64)
    assert controller.reflux == held
