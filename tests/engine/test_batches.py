import math

import numpy as np
import pytest

from estimand.config.connections import Tag
from estimand.engine.batch_tracking import BatchAgeTracker, BatchIdTracker
from estimand.engine.input_checks import TagLimits
from estimand.engine.types import Reason
from estimand.history.series import Series
from estimand.models.mode_map import ModeMap
from tests.support.units import INPUTS, batch_config, estimates_of, fit, reactor, reactor_model, scans_of


def clock_after(*samples):
    clock = BatchIdTracker(Tag(), TagLimits(), 60.0)
    for time, value in samples:
        clock.confirm_id(time - 1)
        clock.take(value, time)
    return clock


@pytest.mark.parametrize(
    ("samples", "reason", "age"),
    [
        ([], Reason.INPUTS_LOST, 0),
        ([(0, "7")], Reason.BATCH_START_UNKNOWN, 0),
        ([(0, 0.0), (4000, 7.0), (4500, "7")], Reason.OK, 1000),
        ([(0, "6"), (4000, "7"), (4500, " ")], Reason.NO_BATCH, 0),
        ([(0, ""), (100, "7"), (200, None)], Reason.BATCH_TAG_LOST, 4900),
        ([(0, ""), (100, "7"), (200, None), (4000, "7")], Reason.OK, 4900),
        ([(0, "6"), (200, None), (4000, "7")], Reason.BATCH_START_UNKNOWN, 0),
        ([(0, "6"), (3990, None), (4000, "7")], Reason.OK, 1000),
        ([(0, "6"), (60, "6"), (120, "6"), (4900, "7")], Reason.BATCH_START_UNKNOWN, 0),
        ([(0, ""), (60, "7"), (120, "7"), (180, "7")], Reason.BATCH_TAG_LOST, 4940),
        ([(0, "6"), (1, "6"), (4000, "7")], Reason.OK, 1000),
        ([(0, ""), (100, "7"), (900, ""), (960, "7")], Reason.OK, 4900),
    ],
    ids=[
        "no sample yet",
        "joined in mid-batch",
        "one id in two spellings",
        "idle",
        "link down",
        "same batch after an outage",
        "another batch after an outage",
        "another batch after a blink",
        "a periodic id fell silent over the start",
        "a periodic id falls silent",
        "one duplicate of an id sent on change",
        "a bounce",
    ],
)
def test_the_age_is_known_or_the_batch_is_bad(samples, reason, age):
    context = clock_after(*samples).context(5000.0)
    assert (context.reason, context.age) == (reason, age)


def test_an_operator_can_set_the_start_of_the_running_batch_alone():
    clock = clock_after((1000, "7"))
    assert not clock.set_start("6", 400.0)
    assert clock.set_start("7", 400.0)
    assert clock.context(1200.0).age == 800


def test_the_control_systems_clock_marks_batches_by_falling_back():
    clock = BatchAgeTracker(60.0)
    ages = [0, 60, 120, math.nan, 240, 30, 0]
    contexts = [clock.context(1000.0 + 60 * scan, age, None) for scan, age in enumerate(ages)]
    assert [context.age for context in contexts] == [0, 60, 120, 180, 240, 30, 0]
    assert [context.reason for context in contexts[3:]] == [
        Reason.BATCH_TAG_LOST,
        Reason.OK,
        Reason.OK,
        Reason.NO_BATCH,
    ]
    assert contexts[1].key == contexts[4].key != contexts[5].key


def test_modes_follow_the_age_and_idle_scans_are_bad():
    for scan in scans_of(reactor(), batch_config(), reactor_model()):
        context, estimate = scan.reading.batch, scan.estimate
        if context.id:
            assert estimate.mode == 1 + (context.age >= 1200)
        else:
            assert (estimate.reason, estimate.value) == (Reason.NO_BATCH, None)


def test_shares_are_continuous_and_sum_to_one():
    modes = ModeMap((10.0, 12.0, 60.0), 100.0)
    shares = modes.weights(np.arange(12000) / 100)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert np.abs(np.diff(shares, axis=0)).max() < 0.02
    assert shares[[500, 1100, 3000, 9000]].tolist() == np.eye(4).tolist()


def test_a_batch_that_overruns_is_uncertain():
    unit = reactor().with_values("BATCH", slice(65 * 13 + 5, None), "B13")
    assert estimates_of(unit, batch_config(), reactor_model())[-1].reason is Reason.BATCH_OVERRUN


def test_a_gap_leaves_the_batchs_integrals_in_doubt_but_not_the_next_batchs():
    rows = slice(65 * 12 + 30, 65 * 12 + 45)
    unit = reactor().with_values("A", rows, np.nan).with_values("C", rows, np.nan)
    last = {one.batch: one.reason for one in estimates_of(unit, batch_config(), reactor_model())}
    assert (last["B12"], last["B13"]) == (Reason.GAP_BRIDGED, Reason.OK)


START = 65 * 12 + 5  # of the batch B12


def in_b12(unit, config=None, model=None):
    estimates = estimates_of(unit, config or batch_config(), model or reactor_model(), [])
    return [one for one in estimates if one.batch == "B12"]


def with_age(step):
    unit = reactor()
    unit.history["AGE"] = Series(unit.times, np.tile(np.arange(-5, 60), 15).clip(0) // step * step * 60.0)
    return unit


@pytest.mark.parametrize(("scans", "value"), [(38, np.nan), (5, 60.0)], ids=["lost", "outside the domain"])
def test_an_input_fault_lingers_in_the_integrals(scans, value):
    last = in_b12(reactor().with_values("A", slice(START + 2, START + 2 + scans), value))[-1]
    assert (last.reason, last.suspects[0]) == (Reason.FAULT_LINGERS, "A")


def test_a_start_within_a_gap_of_the_history_is_unknown():
    unit = reactor()
    assert {one.reason for one in in_b12(unit.without(unit.history, range(START, START + 8)))} == {
        Reason.BATCH_START_UNKNOWN
    }


def test_an_id_logged_on_change_times_a_batch_only_while_the_inputs_are_heard():
    unit, ids = reactor(), reactor().history["BATCH"].values
    repeats = np.flatnonzero(np.append(False, ids[1:] == ids[:-1]))
    unit = unit.without(["BATCH"], repeats)
    model = fit(unit, batch_config()).model
    assert in_b12(unit, model=model)[-1].reason is Reason.OK
    assert in_b12(unit.without(INPUTS, range(START - 18, START)), model=model)[-1].reason is Reason.BATCH_START_UNKNOWN


def test_idle_time_without_rows_is_not_taken_for_a_running_batch():
    unit = reactor()
    running = np.flatnonzero(unit.history["BATCH"].values)
    times = unit.times + 3600 * (np.arange(len(unit.times)) // 65)
    labs = [lab._replace(sampled=times[unit.times.searchsorted(lab.sampled)], reported=0.0) for lab in unit.labs]
    unit.history, unit.labs = {tag: Series(times, one.values)[running] for tag, one in unit.history.items()}, labs
    assert 59 * 60 <= fit(unit, batch_config()).model.longest_batch <= 70 * 60


def test_a_coarse_batch_clock_does_as_well_as_a_fine_one_and_a_stuck_one_is_flagged():
    config = batch_config(batch={"id": "BATCH", "age": "AGE"})
    fine, coarse = with_age(1), with_age(6)
    model = fit(coarse, config).model
    assert coarse.error(in_b12(coarse, config, model)) < 2 * fine.error(in_b12(fine, config, fit(fine, config).model))
    stuck = coarse.with_values("AGE", slice(START + 12, START + 60), 720.0)
    assert in_b12(stuck, config, model)[-1].reason is Reason.BATCH_TAG_LOST
