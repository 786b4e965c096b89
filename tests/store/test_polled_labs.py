"""Which changes of a query or a file reach the ledger."""

from contextlib import closing

import pytest

from estimand.config.loading import load_config
from estimand.engine.types import LabResult
from estimand.store.database import transaction
from estimand.store.ledger import LedgerRow
from estimand.store.polled_labs import PolledLab, Present, across_files, compare, standing
from estimand.store.state import State

NOW = 100_000.0
CONFIG = load_config({"sensors": {"s": {"inputs": ["A"], "lab": "Q", "every": "1min"}}})


class Source:
    def __init__(self, state):
        self.state = state

    def gives(self, *rows, file="", written=0.0):
        """Each row is (sampled, reported, value). Returns what the ledger did."""
        labs = standing(PolledLab("Q", *row, file, written) for row in rows)
        changes, retractions = compare(self.state.db, "Q", file, labs)
        taken = self.state.polled_labs.take(changes + retractions, "lims", CONFIG, Present(NOW, NOW, NOW))
        return [result.value for _, result in taken]

    def by_hand(self, sampled, value):
        self.state.ledger.enter(LabResult("Q", sampled, NOW, value), "ann", NOW)

    @property
    def values(self):
        return {row.lab.sampled: row.lab.value for row in self.state.ledger.entries("Q")}


@pytest.fixture
def source(tmp_path):
    with closing(State(tmp_path)) as state:
        yield Source(state)


def test_new_revised_and_back_dated_rows_are_each_taken_once(source):
    assert source.gives((20, 25, 1.0)) == ["added"]
    rows = (20, 25, 1.5), (10, 15, 2.0)
    assert source.gives(*rows) == ["revised", "added"]
    assert source.gives(*rows) == []
    assert source.gives((20, 25, 1.0), (10, 99, 2.0)) == ["revised"]
    assert source.values == {10: 2.0, 20: 1.0}


def test_a_new_result_counts_from_its_report_and_a_revision_from_now(source):
    source.gives((10, 15, 1.0), (20, None, 1.0), (30, 0, 1.0), (40, 45, 1.0), (NOW - 5, None, 1.0))
    source.gives((40, 45, 2.0))
    assert [row.lab.reported for row in source.state.ledger.entries("Q")] == [15, 14420, 14430, NOW, NOW]


def test_a_result_dated_in_the_future_is_not_used(source):
    source.gives((NOW + 3600, None, 1.0))
    assert source.state.ledger.find("Q", NOW + 3600).time_source == "future"


def test_replicates_count_as_their_mean_and_a_later_report_revises_them(source):
    replicates = (10, 15, 1.0), (10, 15, 2.0), (10, 15, None)
    source.gives(*replicates)
    assert source.values == {10: 1.5}
    source.gives(*replicates, (10, 16, 4.0), (10, None, None))
    assert source.values == {10: 4.0}
    source.gives(*replicates)
    assert source.values == {10: 1.5}


@pytest.mark.parametrize("value", [None, 7.0])
def test_a_change_by_hand_stands_until_the_source_has_another_value(source, value):
    older = (5, 6, 3.0)
    source.gives(older, (10, 15, 1.0))
    source.by_hand(10, value)
    for rows in [(10, 15, 1.0)], [(10, 30, 1.0)], [], [(10, 30, None)], [(10, 30, 1.0)]:
        source.gives(older, *rows)
        assert source.values[10] == value
    source.gives(older, (10, 30, 1.1))
    assert source.values[10] == 1.1


def test_a_value_that_turns_null_is_withdrawn_and_can_return(source):
    assert source.gives((10, None, None)) == []
    assert [source.gives((10, 15, value)) for value in (1.0, None, 1.0)] == [["added"], ["withdrawn"], ["added"]]


@pytest.mark.parametrize(
    ("kept", "withdrawn"),
    [
        ([10, 20, 40], [30]),
        ([10, 20, 30], [40]),
        ([30, 40], []),  # a window by sample time
        ([10, 40], []),  # a window by report time, in which the oldest sample was reported last
        ([], []),
    ],
)
def test_a_row_that_vanishes_is_cancelled_unless_a_window_can_have_dropped_it(source, kept, withdrawn):
    rows = {10: (10, 50, 1.0), 20: (20, 21, 2.0), 30: (30, 31, 3.0), 40: (40, 41, 4.0)}
    source.gives(*rows.values())
    source.gives(*(rows[sampled] for sampled in kept))
    assert [sampled for sampled, value in source.values.items() if value is None] == withdrawn


def test_a_file_that_is_replaced_by_other_results_withdraws_none(source):
    source.gives((20, None, 2.0), (30, None, 3.0), file="latest.csv", written=1)
    assert source.gives((10, None, 1.0), (40, None, 4.0), file="latest.csv", written=2) == ["added", "added"]


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize(("reports", "stands"), [((None, None), 2.0), ((15, 15), 2.0), ((16, 15), 1.0)])
def test_of_files_that_disagree_the_later_report_stands_and_then_the_later_file(source, order, reports, stands):
    files = {"a": ((10, reports[0], 1.0), 1), "b": ((10, reports[1], 2.0), 2)}
    for name in order:
        source.gives(files[name][0], file=name, written=files[name][1])
    assert source.values == {10: stands}
    (lab,) = across_files(PolledLab("Q", *row, name, written) for name, (row, written) in files.items())
    assert lab.value == stands
    for written, name in enumerate("aba", 3):  # each grows in turn
        assert source.gives(files[name][0], (written, None, 5.0), file=name, written=written) == ["added"]
    source.gives((10, 17, 3.0), file="a", written=9)
    assert source.values[10] == 3.0


def test_an_old_export_does_not_undo_what_another_link_has_brought(source):
    with transaction(source.state.db):
        for sampled in 10, 20:
            source.state.sent_labs.ingest(LedgerRow(LabResult("Q", sampled, 50, 2.0), "broker"), 50, NOW)
    source.by_hand(20, None)
    assert source.gives((10, 15, 1.0), (20, 50, 2.0), file="old.csv", written=1) == ["superseded", "duplicate"]
    assert source.values == {10: 2.0, 20: None}
