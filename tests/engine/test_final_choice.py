"""Which result is a batch's final one. The fit, a replay and the live scans must all find the same."""

from dataclasses import replace

import numpy as np
import pytest

from estimand.engine.correction_state import Verdict
from estimand.engine.final_choice import CHARGE, UNSEEN
from estimand.engine.types import LabResult
from estimand.history.series import Series
from estimand.training.fit_all import until
from estimand.training.prepare import prepare
from tests.support.analysers import replayed
from tests.support.batches import FINAL, fermenter, final_fit
from tests.support.units import MINUTE, START, Unit, scans_of

BATCHES, CYCLE, IDLE, END = 29, 64, 4, 59
FIRST_LATER = 20
UNIT = fermenter()  # it has one more batch, so that the last of these is seen to end
TITRES = UNIT.truth[::CYCLE].tolist()
RISING = {5: 0.1, 30: 0.5, 53: 0.9, END: 1.0}
FLAT = dict.fromkeys(RISING, 1.0)


def time_of(batch, age):
    return START + MINUTE * (batch * CYCLE + IDLE + age)


def lab(batch, age, value):
    return LabResult("Q", time_of(batch, age), time_of(batch, age + 2), value)


def labs_of(course, batches=range(BATCHES)):
    """`course` has the share of the final titre at each age."""
    return [lab(batch, age, share * TITRES[batch]) for batch in batches for age, share in course.items()]


def at(age, without=(), batches=range(BATCHES)):
    return [time_of(batch, age) for batch in batches if batch not in without]


def prepared(labs, history=UNIT.history):
    return prepare("q", FINAL, history, labs, lambda *_: None)


def sample_times(labs):
    return [one.sampled for one in labs]


def finals(labs, history=UNIT.history, live=False):
    """The sample times of those that a fit finds in the first batches, and the running model in the others."""
    unit = Unit(history, sorted(labs), UNIT.truth)
    data = prepared(*reversed(until(history, unit.labs, UNIT.split)))
    model = replace(final_fit().model, lab_window=data.lab_window, fitted_labs=np.array([]))  # a fit is slow
    if live:
        outcomes = [one for scan in scans_of(unit, FINAL, model) for one in scan.results[model.id].outcomes]
    else:
        outcomes = replayed(unit, FINAL, model)[2]
    verdicts = {one.lab.sampled: one.verdict for one in outcomes}
    running = [time for time, verdict in verdicts.items() if verdict not in (Verdict.IN_PROCESS, Verdict.NO_INPUTS)]
    fitted = sample_times(prepared(unit.labs, history).labs)
    split, end = time_of(FIRST_LATER, 0), time_of(BATCHES, 0)
    later = sorted(time for time in running if split < time < end)
    assert later == [time for time in fitted if split < time < end]
    return [time for time in fitted if time < split] + later


def back_to_back():
    """Each id stays until the next batch starts."""
    ids = np.array([f"B{(row - IDLE) // CYCLE}" if row >= IDLE else "" for row in range(len(UNIT.times))], object)
    return UNIT.history | {"BATCH": Series(UNIT.times, ids)}


def without_batches(*batches):
    return UNIT.without(UNIT.history, [batch * CYCLE + row for batch in batches for row in range(1, CYCLE)]).history


def test_labs_may_cover_only_a_part_of_the_history():
    history = fermenter(batches=80).history
    data = prepared(labs_of({8: 0.03, END: 1.0}, range(10, 25)), history)
    assert sample_times(data.labs) == at(END, batches=range(10, 25))


@pytest.mark.parametrize("assays", [{8: 0.03}, {8: 1.0, 15: 1.0}], ids=["one", "two"])
def test_a_stray_assay_does_not_stand_in_for_a_missing_final_result(assays):
    labs = labs_of({END: 1.0}, set(range(BATCHES)) - {6}) + labs_of(assays, [7])
    assert sample_times(prepared(labs).labs) == at(END, without=[6])


@pytest.mark.parametrize(
    ("course", "final_age"),
    [(RISING, END), ({5: 0.1, 30: 0.5, 61: 1.0}, 61), ({END: 1.0}, END), ({5: 3.0, 30: 2.0, END: 1.0}, END)],
    ids=["rising", "drawn after the end", "no assays", "falling"],
)
def test_a_sample_of_the_next_charge_is_not_the_final_result(course, final_age):
    labs = labs_of({-1: 3.2 if course.get(5, 0) > 1 else 0.02} | course)
    assert finals(labs) == at(final_age)


def test_the_fit_names_the_charges_and_keeps_them_out_of_the_assays():
    data = prepared(labs_of({-1: 0.02} | RISING))
    assert sample_times(one.lab for one in data.excluded if one.why == CHARGE) == at(-1, without=[0])
    assert len(data.assays) == 3 * BATCHES


def test_the_charge_is_told_by_its_value_where_batches_run_back_to_back():
    labs = labs_of({-1: 0.02, 5: 0.1, 30: 0.5, 61: 1.0})
    assert finals(labs, back_to_back(), live=True) == at(61)


def test_an_assay_does_not_stand_in_where_only_a_charge_follows_it():
    labs = [one for one in labs_of(RISING) if one.sampled not in at(END, batches=[7, 24])]
    assert finals([*labs, lab(8, -1, 0.5), lab(25, -1, 0.5)]) == at(END, without=[7, 24])


def test_a_batch_that_failed_keeps_its_final_result():
    failed = labs_of({5: 0.1, 30: 0.13, 53: 0.17, END: 0.2}, [7, 24])
    assert finals(labs_of(RISING, set(range(BATCHES)) - {7, 24}) + failed) == at(END)


def test_a_product_that_ends_near_the_start_level_keeps_its_final_results():
    weak = set(range(0, BATCHES, 5))
    labs = labs_of({5: 0.03, END: 1.0}, set(range(BATCHES)) - weak) + labs_of({5: 0.03, END: 0.2}, weak)
    assert finals(labs) == at(END)


def test_a_quality_may_end_where_it_began():
    assert finals(labs_of({5: 1.0, 30: 9.0, 50: 8.0, END: 1.0})) == at(END)


@pytest.mark.parametrize("course", [RISING, FLAT], ids=["rising", "flat"])
def test_the_assays_of_a_batch_that_the_history_lacks_are_not_of_the_one_before(course):
    assert finals(labs_of(course), without_batches(7, 24), live=course is FLAT) == at(END, without=[7, 24])


def test_the_history_may_lack_every_third_batch():
    lost = range(1, BATCHES, 3)
    assert sample_times(prepared(labs_of(FLAT), without_batches(*lost)).labs) == at(END, without=lost)


def test_a_final_result_may_be_drawn_late_where_that_is_the_practice():
    history = without_batches(7, 24)
    assert finals(labs_of({5: 0.1, 30: 0.5, 53: 0.9, 62: 1.0}), history) == at(62, without=[7, 24])


def test_the_labs_may_go_on_where_the_history_ends():
    history = {tag: series[: 20 * CYCLE + 1] for tag, series in UNIT.history.items()}
    assert sample_times(prepared(labs_of(FLAT), history).labs) == at(END, batches=range(20))


def test_a_batch_has_no_final_result_where_a_late_one_may_be_its_own_or_the_next_ones():
    labs = [one for one in labs_of(FLAT) if one.sampled not in at(END, batches=[6, 23])]
    history = without_batches(7, 24)
    assert finals(labs, history) == at(END, without=[6, 7, 23, 24])
    assert sample_times(one.lab for one in prepared(labs, history).excluded if one.why == UNSEEN) == [
        time_of(7, 5),
        time_of(24, 5),
    ]
