from contextlib import closing

import pytest

from estimand.engine.correction import LabOutcome, Verdict
from estimand.engine.types import LabResult
from estimand.store.ledger import REPEAT_SECONDS, LedgerRow, TimeSource, VerdictRow
from estimand.store.state import State


@pytest.fixture
def state(tmp_path):
    with closing(State(tmp_path)) as opened:
        yield opened


@pytest.fixture
def ledger(state):
    return state.ledger


def deliver(ledger, value, sampled=100.0, reported=200.0, dating=TimeSource.GIVEN):
    return ledger.ingest(LedgerRow(LabResult("L", sampled, reported, value), "broker", dating), reported, 0.0)


def values(ledger):
    return [entry.lab.value for entry in ledger.entries("L")]


def test_the_same_value_is_a_duplicate_and_another_a_revision(state, ledger):
    receipts = [deliver(ledger, 1.0), deliver(ledger, 1.0), deliver(ledger, 2.0, reported=300), deliver(ledger, 1.0)]
    assert (receipts, values(ledger)) == (["added", "duplicate", "revised", "superseded"], [2.0])
    assert [(event.action, event.detail) for event in state.audit.events()] == [
        ("lab_added", "1970-01-01T00:01:40Z: 1.0"),
        ("lab_revised", "1970-01-01T00:01:40Z: 1.0 to 2.0"),
    ]


@pytest.mark.parametrize("by_hand", [None, 1.2])
def test_a_message_sent_again_does_not_undo_an_operators_change(ledger, by_hand):
    deliver(ledger, 12.0)
    ledger.enter(LabResult("L", 100.0, 100.0, by_hand), "ann", 0.0)
    assert deliver(ledger, 12.0) == "duplicate"
    assert ledger.entries("L") == [LedgerRow(LabResult("L", 100.0, 200.0, by_hand), "ann")]
    deliver(ledger, 1.3)
    assert values(ledger) == [1.3]


def test_an_undated_result_that_is_repeated_counts_once_and_a_later_equal_one_counts(ledger):
    arrivals = [(1.0, at * REPEAT_SECONDS / 2) for at in range(10)] + [
        (1.0, 10 * REPEAT_SECONDS),
        (2.0, 10.1 * REPEAT_SECONDS),
        (1.0, 10.2 * REPEAT_SECONDS),
    ]
    for value, at in arrivals:
        deliver(ledger, value, at - 3600, at, TimeSource.ASSUMED)
    assert values(ledger) == [1.0, 1.0, 2.0, 1.0]


def test_a_future_result_stays_out_until_an_operator_vouches_for_it(ledger):
    deliver(ledger, 1.0, dating=TimeSource.FUTURE)
    deliver(ledger, 1.0)
    assert ledger.changed(0, ledger.last_change()) == ledger.pending("L", "s", "m") == []
    ledger.enter(LabResult("L", 100.0, 300.0, 1.0), "ann", 0.0)
    assert [lab.value for lab in ledger.changed(0, ledger.last_change())] == [1.0]


def test_a_verdict_holds_only_for_its_model_and_the_value_judged(ledger):
    deliver(ledger, 1.0)
    (lab,) = ledger.pending("L", "s", "m")
    outcome = LabOutcome("s", "m", lab, Verdict.USED, (1.1, 0.9, 1.3))
    ledger.save_verdicts([VerdictRow(outcome, 200.0, True)])
    assert (ledger.pending("L", "s", "m"), ledger.outcomes("s", "m")) == ([], [outcome])
    assert ledger.pending("L", "s", "other") == ledger.pending("L", "s", None) == [lab]
    ledger.enter(lab._replace(value=None), "ann", 0.0)
    assert (ledger.pending("L", "s", "m"), ledger.outcomes("s", "m")) == ([lab._replace(value=None)], [])
