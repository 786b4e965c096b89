import math
from contextlib import closing

import pytest

from estimand.engine.correction_state import LabOutcome, Verdict
from estimand.engine.types import LabResult
from estimand.store.ledger import REPEAT_SECONDS, LedgerRow, Repeats, TimeSource
from estimand.store.state import State
from estimand.store.verdicts import VerdictRow


@pytest.fixture
def state(tmp_path):
    with closing(State(tmp_path)) as opened:
        yield opened


def deliver(state, value, sampled=100.0, reported=200.0, dating=TimeSource.GIVEN):
    return state.sent_labs.ingest(LedgerRow(LabResult("L", sampled, reported, value), "broker", dating), reported, 0.0)


def values(state):
    return [entry.lab.value for entry in state.ledger.entries("L")]


def cancel(state, value, sampled=100.0, reported=300.0, dating=TimeSource.GIVEN):
    return state.sent_labs.cancel(LedgerRow(LabResult("L", sampled, reported, value), "broker", dating), reported, 0.0)


def test_a_cancellation_withdraws_only_what_it_names(state):
    assert (cancel(state, 1.0), values(state)) == ("duplicate", [])
    for value in (1.0, 2.0):
        deliver(state, value)
    assert [cancel(state, 3.0), cancel(state, 1.0, reported=150)] == ["duplicate", "superseded"]
    assert (cancel(state, 1.0), values(state)) == ("revised", [2.0])
    assert (cancel(state, math.nan), values(state)) == ("withdrawn", [None])
    assert (deliver(state, 2.0), values(state)) == ("superseded", [None])
    assert (deliver(state, 2.0, reported=400), values(state)) == ("added", [2.0])
    state.ledger.enter(LabResult("L", 100.0, 100.0, 2.5), "ann", 0.0)
    assert (cancel(state, math.nan, reported=500), values(state)) == ("duplicate", [2.5])


def test_an_undated_cancellation_must_repeat_the_last_value(state):
    state.sent_labs.ingest(
        LedgerRow(LabResult("L", 100.0, 200.0, 1.0), "broker", TimeSource.ASSUMED), None, 0.0, sent_at=200.0
    )
    receipts = [cancel(state, value, 170.0, dating=TimeSource.ASSUMED) for value in (2.0, math.nan, 1.0)]
    assert (receipts, values(state)) == (["duplicate", "duplicate", "withdrawn"], [None])


def test_the_same_value_is_a_duplicate_and_another_a_revision(state):
    receipts = [deliver(state, 1.0), deliver(state, 1.0), deliver(state, 2.0, reported=300), deliver(state, 1.0)]
    assert (receipts, values(state)) == (["added", "duplicate", "revised", "superseded"], [2.0])
    assert [(event.action, event.detail) for event in state.audit.events()] == [
        ("lab_added", "1970-01-01T00:01:40Z: 1.0"),
        ("lab_revised", "1970-01-01T00:01:40Z: 1.0 to 2.0"),
    ]


@pytest.mark.parametrize("by_hand", [None, 1.2])
def test_a_message_sent_again_does_not_undo_an_operators_change(state, by_hand):
    deliver(state, 12.0)
    state.ledger.enter(LabResult("L", 100.0, 100.0, by_hand), "ann", 0.0)
    assert deliver(state, 12.0) == "duplicate"
    assert state.ledger.entries("L") == [LedgerRow(LabResult("L", 100.0, 200.0, by_hand), "ann")]
    assert deliver(state, 12.1) == "superseded"
    assert deliver(state, 12.0, reported=300) == "duplicate"
    deliver(state, 1.3, reported=400)
    assert values(state) == [1.3]


def test_replicates_count_once_as_their_mean_until_a_later_report_or_an_operator_revises(state):
    receipts = [deliver(state, value) for value in (10.0, 12.0, 10.0, 12.0, 11.0, 12.0)]
    assert (receipts[:4], values(state)) == (["added", "replicate", "duplicate", "duplicate"], [11.0])
    deliver(state, 10.0, reported=300)
    assert values(state) == [10.0]
    deliver(state, 12.0)
    deliver(state, 11.0, reported=300)
    assert values(state) == [10.5]
    state.ledger.enter(LabResult("L", 100.0, 400.0, 9.0), "ann", 0.0)
    deliver(state, 11.0, reported=300)
    assert values(state) == [9.0]


def deliver_undated(state, value, at, repeats=Repeats.SOMETIMES):
    row = LedgerRow(LabResult("L", at - 3600, at, value, 360.0), "broker", TimeSource.ASSUMED)
    return state.sent_labs.ingest(row, None, at, at, repeats)


@pytest.mark.parametrize(
    ("repeats", "arrivals", "results"),
    [
        pytest.param(Repeats.SOMETIMES, "1@0 1@10 1@20 2@20.1 1@20.2", [1, 1, 1, 2, 1], id="equal results"),
        pytest.param(Repeats.SOMETIMES, "1@0 1@0.1 1@0.2 1@10", [1, 1], id="a sender's retries"),
        pytest.param(Repeats.SOMETIMES, "1@0 1@0.5 1@1 1@1.5 1@2 1@99 2@100 2@200", [1, 2], id="gateway, and stops"),
        pytest.param(Repeats.SOMETIMES, "1@0 1@0 1@0 1@0 1@0 1@0 1@10", [1, 1], id="retained"),
        pytest.param(Repeats.ALWAYS, "1@0 1@10 2@20 2@30", [1, 2], id="slow register"),
        pytest.param(Repeats.NEVER, "1@0 1@0.1", [1, 1], id="node written twice"),
    ],
)
def test_an_undated_result_counts_once_however_often_it_is_repeated(state, repeats, arrivals, results):
    for arrival in arrivals.split():
        value, at = map(float, arrival.split("@"))
        deliver_undated(state, value, at * REPEAT_SECONDS, repeats)
    assert values(state) == results


def test_a_guess_keeps_its_error_on_every_way_to_a_model(state):
    deliver_undated(state, 1.0, 5000.0)
    (lab,) = state.ledger.changed(0, state.ledger.last_change())
    assert (lab.time_error, state.verdicts.pending("L", "s", "m")) == (360, [lab])
    state.verdicts.save([VerdictRow(LabOutcome("s", "m", lab, Verdict.USED), 5001.0, True)])
    assert state.verdicts.as_taken("L", "s") == [lab._replace(reported=5001.0)]


NOW, DAY = 1e9, 86400.0


def sample_times(state):
    return [entry.lab.sampled - NOW for entry in state.ledger.entries("L")]


@pytest.mark.parametrize("step", [DAY, -DAY, 1800])
def test_results_that_a_wrong_clock_has_dated_move_when_it_comes_back(state, step):
    deliver_undated(state, 1.0, NOW - 100)
    state.clock_jumps.on_step(step, NOW + step)
    deliver_undated(state, 2.0, NOW + step + 5)
    dating = TimeSource.FUTURE if step < 0 else TimeSource.GIVEN
    state.sent_labs.ingest(LedgerRow(LabResult("L", NOW - 60, NOW + step + 6, 3.0), "broker", dating), None, 0.0)
    change = state.ledger.last_change()
    assert state.clock_jumps.on_step(-step, NOW + 10) == 2
    assert state.ledger.changed(change, state.ledger.last_change()) == [
        LabResult("L", NOW + step - 3595, NOW + 10, None, 360),
        LabResult("L", NOW - 3595, NOW + 5, 2.0, 360),
        LabResult("L", NOW - 60, NOW + 6, 3.0),
    ]
    assert sample_times(state) == [-3700, -3595, -60]
    assert deliver_undated(state, 2.0, NOW + 20) == "duplicate"


def test_a_clock_may_go_wrong_or_come_back_while_the_daemon_is_stopped(state):
    state.clock_jumps.on_start(NOW - 50, NOW + DAY)
    deliver_undated(state, 1.0, NOW + DAY + 5)
    state.clock_jumps.on_step(-DAY, NOW + 10)
    state.clock_jumps.on_step(DAY, NOW + DAY + 200)
    deliver_undated(state, 2.0, NOW + DAY + 205)
    state.clock_jumps.on_start(NOW + DAY + 210, NOW + 300)
    assert sample_times(state) == [-3595, -3395]


def test_a_clock_that_goes_back_wrongly_moves_nothing(state):
    state.clock_jumps.on_start(NOW - 50, NOW)
    deliver_undated(state, 1.0, NOW + 5)
    state.clock_jumps.on_step(-DAY, NOW - DAY + 10)
    state.clock_jumps.on_step(DAY, NOW + 20)
    assert (sample_times(state), state.ledger.last_change()) == ([-3595], 1)


def test_a_future_result_stays_out_until_an_operator_vouches_for_it(state):
    deliver(state, 1.0, dating=TimeSource.FUTURE)
    deliver(state, 1.0)
    assert state.ledger.changed(0, state.ledger.last_change()) == state.verdicts.pending("L", "s", "m") == []
    state.ledger.enter(LabResult("L", 100.0, 300.0, 1.0), "ann", 0.0)
    assert [lab.value for lab in state.ledger.changed(0, state.ledger.last_change())] == [1.0]


def test_a_verdict_holds_only_for_its_model_and_the_value_judged(state):
    deliver(state, 1.0)
    (lab,) = state.verdicts.pending("L", "s", "m")
    outcome = LabOutcome("s", "m", lab, Verdict.USED, (1.1, 0.9, 1.3))
    state.verdicts.save([VerdictRow(outcome, 200.0, True)])
    assert (state.verdicts.pending("L", "s", "m"), state.verdicts.outcomes("s", "m")) == ([], [outcome])
    assert state.verdicts.pending("L", "s", "other") == state.verdicts.pending("L", "s", None) == [lab]
    state.ledger.enter(lab._replace(value=None), "ann", 0.0)
    assert (state.verdicts.pending("L", "s", "m"), state.verdicts.outcomes("s", "m")) == (
        [lab._replace(value=None)],
        [],
    )
