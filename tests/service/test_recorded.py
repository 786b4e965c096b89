"""The record as a fit's history, and as the past of a model that starts late."""

import math
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.model_runner import ModelRunner
from estimand.engine.scan_table import ScanTable
from estimand.engine.sensor import Sensor
from estimand.engine.types import Reason, Status
from estimand.errors import InputError
from estimand.history.series import Series as Samples
from estimand.offline.from_history import HistoryScanner
from estimand.offline.from_record import with_record
from estimand.offline.tag_limits import limits_from_samples
from estimand.service import backfill
from estimand.service.backfill import Backfill
from estimand.store.feature_rebuild import ModelPast
from estimand.store.ledger import LedgerRow, TimeSource
from estimand.store.readings import adapt_tables
from estimand.store.record import Record
from estimand.store.record_rows import ScanRow, SeriesKey
from estimand.store.record_writer import RecordWriter
from estimand.store.state import State
from estimand.training.prepare import prepare
from tests.support.playback import play
from tests.support.units import MINUTE, START, batch_config, column, column_model, config_of, reactor, reactor_model

CYCLE = 65


def scanned(unit, config):
    return list(play(DataClockScheduler(config, {"q": Sensor("q", config, None)}), unit.history))


def recorded(folder, config, scans, labs=()):
    settings = config.sensors["q"]
    with closing(State(folder)) as state, closing(RecordWriter(folder)) as record:
        record.append(
            [ScanRow.of_scan(SeriesKey("q", settings.signals.columns, settings.every), scan) for scan in scans]
        )
        for lab in labs:
            state.ledger.enter(lab, "ann", 0.0)
    return config.model_copy(update={"state": folder})


def fit_scans(config, history):
    limits = limits_from_samples(history, config.sensors["q"].tags)
    found = HistoryScanner("q", config, history, limits).running_scans()
    return found._replace(table=found.table[np.isnan(found.table.values).sum(axis=1) <= 1])


def assert_same(running_scans, scans):
    found = running_scans.table
    running = [scan.reading for scan in scans if scan.reading.batch.reason.status is not Status.BAD]
    np.testing.assert_array_equal(found.times, [one.time for one in running])
    np.testing.assert_array_equal(found.values, [one.values for one in running])
    np.testing.assert_allclose(found.ages, [one.batch.age for one in running], atol=1e-5)
    np.testing.assert_array_equal(np.diff(found.batch_keys) != 0, np.diff([one.batch.key for one in running]) != 0)


@pytest.mark.parametrize("batch", [None, {"id": "BATCH"}, {"age": "AGE"}, {"id": "BATCH", "age": "AGE"}])
def test_a_fit_scans_what_the_daemon_scanned_and_nothing_in_its_gaps(tmp_path, batch):
    unit, config = reactor().with_values("B", slice(100, 130), math.nan), config_of(batch=batch)
    ages = np.maximum(np.arange(len(unit.times)) % CYCLE - 5, 0) * MINUTE
    unit.history["AGE"] = Samples(unit.times, ages)
    scans = scanned(unit, config)
    del scans[500:504], scans[300:420]
    config = recorded(tmp_path, config, scans)
    assert_same(fit_scans(config, with_record(config, {}, [], math.inf)[0]), scans)


def test_a_resting_tag_stays_fresh_and_a_slow_one_keeps_its_pace(tmp_path):
    unit = column().without(["C"], np.flatnonzero(np.arange(1500) % 30)).without(["D"], np.arange(200, 1400))
    scans = scanned(unit, config_of({tag: {"stale_after": "never"} for tag in "CD"}))
    config = recorded(tmp_path, config_of(), scans, unit.labs)
    study = prepare("q", config, *with_record(config, {}, [], math.inf)[:2], lambda *_: None)
    assert np.isfinite(study.scans.values).all()
    assert study.tag_limits["C"].stale_after == 3 * 30 * MINUTE


def unknown_start(scans, rows):
    for row in rows:
        reading = scans[row].reading
        phase = reading.batch._replace(reason=Reason.BATCH_START_UNKNOWN, age=0.0)
        scans[row] = scans[row]._replace(reading=reading._replace(batch=phase))


def test_an_operators_start_counts_and_an_unknown_one_is_not_guessed(tmp_path):
    unit, config = reactor(), batch_config()
    whole, scans = scanned(unit, config), scanned(unit, config)
    unknown_start(scans, [*range(CYCLE + 5, CYCLE + 30), *range(3 * CYCLE + 5, 4 * CYCLE)])
    config = recorded(tmp_path, config, scans)
    found = fit_scans(config, with_record(config, {}, [], math.inf)[0])
    assert_same(found, whole[: 3 * CYCLE] + whole[4 * CYCLE :])
    assert found.unknown_starts == ["B3"]


def test_labs_after_a_long_gap_in_their_batch_are_left_out_unless_a_file_fills_it(tmp_path):
    unit, config = reactor(), batch_config()
    scans = scanned(unit, config)
    config = recorded(tmp_path, config, scans[: CYCLE + 20] + scans[CYCLE + 40 :], unit.labs)
    excluded = prepare("q", config, *with_record(config, {}, [], math.inf)[:2], lambda *_: None).excluded
    assert [(one.lab.sampled - START) / MINUTE - CYCLE for one in excluded] == [26, 32, 38, 44, 50, 56, 62]
    assert excluded[-1].why == "over 5% of the batch went unseen"
    history, labs, _ = with_record(config, unit.history, [], math.inf)
    assert prepare("q", config, history, labs, lambda *_: None).labs == unit.labs
    assert_same(fit_scans(config, history), scans)


def test_the_record_counts_over_a_file_and_the_file_gives_what_it_lacks(tmp_path):
    unit = column()
    before = config_of(inputs=["A", "B", "C"])
    recorded(tmp_path, before, scanned(unit.with_values("A", slice(800, 810), math.nan), before)[700:])
    config = config_of().model_copy(update={"state": tmp_path})
    with pytest.raises(InputError, match="the record has no D; give an export"):
        with_record(config, {}, [], math.inf)
    found = fit_scans(config, with_record(config, unit.history, [], math.inf)[0])
    assert_same(found, scanned(unit.with_values("A", slice(800, 810), math.nan), config))


def test_withdrawn_future_and_later_labs_are_left_out_and_the_ledger_counts_over_a_file(tmp_path):
    unit = column()
    kept, withdrawn, revised, future, late = unit.labs[:5]
    changes = [kept, withdrawn, withdrawn._replace(value=None), revised._replace(value=1.0), late]
    config = recorded(tmp_path, config_of(), scanned(unit, config_of())[:100], changes)
    with closing(State(tmp_path)) as state:
        state.sent_labs.ingest(LedgerRow(future, "broker", TimeSource.FUTURE), None, 0.0)
    _, labs, notes = with_record(config, {}, [kept, withdrawn, revised], late.reported - 1)
    assert labs == [kept, revised._replace(value=1.0)]
    assert "1 withdrawn and 1 dated in the future" in notes[-1]


def test_a_result_with_an_assumed_time_counts_once_beside_a_file_and_not_at_all_if_too_unsure(tmp_path):
    unit = column()
    config = recorded(tmp_path, config_of(), scanned(unit, config_of())[:100])
    delay = 4 * 3600
    drawn = [
        unit.labs[0]._replace(sampled=START + hour * 3600, reported=START + hour * 3600 + 9000, value=value)
        for hour, value in enumerate([1.1, 1.1, 1.2, 1.3, 1.4, 1.1, 1.5])
    ]
    guessed = [lab._replace(sampled=lab.reported - delay, time_error=delay / 10) for lab in drawn]
    guessed[4], guessed[6] = (guessed[at]._replace(time_error=delay) for at in (4, 6))
    with closing(State(tmp_path)) as state:
        for lab in guessed:
            single = lab._replace(value=float(np.float32(lab.value)))
            state.sent_labs.ingest(LedgerRow(single, "dcs", TimeSource.ASSUMED), None, 0.0, lab.reported)
        state.ledger.enter(guessed[2]._replace(value=None), "ann", 0.0)
        state.ledger.enter(guessed[3]._replace(value=3.1), "ann", 0.0)
    _, labs, notes = with_record(config, {}, drawn[:5], math.inf)
    assert [lab.sampled for lab in labs] == [*(drawn[at].sampled for at in (0, 1, 3, 4)), guessed[5].sampled]
    assert [lab.value for lab in labs] == pytest.approx([1.1, 1.1, 3.1, 1.4, 1.1])
    assert "1 withdrawn and 1 whose sample time is too unsure" in notes[-1]


@pytest.mark.parametrize(("every", "minutes"), [("2min", [0, 2, 6]), ("30s", [0, 0.5, 1, 1.5, 2, 2.5, 6, 6.5, 7])])
def test_readings_follow_a_new_scan_interval_and_leave_gaps_empty(tmp_path, every, minutes):
    unit = column()
    scans = scanned(unit, config_of())
    recorded(tmp_path, config_of(), scans[:3] + scans[6:8])
    with closing(Record(tmp_path)) as record:
        settings = config_of(every=every, inputs=["D", "E"]).sensors["q"]
        (found,) = adapt_tables(record.tables("q"), settings, ["D"])
        assert not list(adapt_tables(record.tables("q"), settings, ["E"]))
    assert ((found.scans.times - START) / MINUTE).tolist() == minutes
    expected = [[unit.history["D"].values[int(minute)], math.nan] for minute in minutes]
    np.testing.assert_array_equal(found.scans.values, expected)
    np.testing.assert_array_equal(found.input_times, [[START + int(minute) * MINUTE, -math.inf] for minute in minutes])


@pytest.mark.parametrize("batches", [False, True])
def test_a_model_that_starts_late_ends_up_as_if_it_had_run_all_along(tmp_path, batches):
    unit, config, model = (
        (reactor(), batch_config(), reactor_model()) if batches else (column(), config_of(), column_model())
    )
    model, scans = replace(model, id="new"), scanned(unit, config)
    past, future = scans[:-30], scans[-30:]
    end = past[-1].reading.time
    *known, late = [lab for lab in unit.labs if lab.sampled <= end]
    late = late._replace(reported=future[0].reading.time)
    steady = ModelRunner("q", config, model)
    for lab in [*known, late]:
        steady.labs.add(lab, None)
    expected = [steady.scan(scan.reading).estimate for scan in scans][-30:]

    recorded(tmp_path, config, past)
    job = Backfill(ModelRunner("q", config, model), config.sensors["q"], tmp_path)
    job.from_record(known, past[-11].reading.time)
    job.from_memory([scan.reading for scan in past[-10:]])
    with closing(Record(tmp_path)) as record:
        past = ModelPast(record, "q", config.sensors["q"], model, (), job.checkpoints)
        assert past.last_checkpoint(late.sampled, late.sampled)
        job.runner.labs.add(late, past.features([late.sampled])[late.sampled])
    found = [job.runner.scan(scan.reading).estimate for scan in future]
    assert [one.reason for one in found] == [one.reason for one in expected]
    np.testing.assert_allclose([one[3:6] for one in found], [one[3:6] for one in expected], atol=1e-9)
    assert job.runner.corrector.state.entries[-1].lab == late
    assert min(one.outcome.lab.sampled for one in job.verdicts if one.outcome.expected) > model.fitted_labs[-1]


def test_catching_up_reads_a_bounded_part_of_the_record(tmp_path, monkeypatch):
    monkeypatch.setattr(backfill, "MAX_SCANS", 100)
    unit, config = column(), config_of()
    recorded(tmp_path, config, scanned(unit, config))
    job = Backfill(ModelRunner("q", config, column_model()), config.sensors["q"], tmp_path)
    job.from_record(unit.labs, unit.times[-1])
    assert job.scans <= 101
    assert 9 <= len(job.runner.corrector.state.entries) <= 10


def test_the_record_serves_other_formulas_than_it_was_made_with(tmp_path):
    unit = column(scans=300)
    unit.history["G"] = Samples(unit.times, np.repeat(np.array(["x", None, "y"], dtype=object), 100))
    settings = {"inputs": ["R", "C", "D"], "grade": "G", "running": "D > 49"}
    old, new = (config_of({"R": {"formula": formula}}, **settings) for formula in ("A / B", "A - B"))
    recorded(tmp_path, old, scanned(unit, old))
    expected = ScanTable.of([scan.reading for scan in scanned(unit, new)])
    assert 0 < expected.running.mean() < 1

    with closing(Record(tmp_path)) as record:
        adapted = [one.scans for one in adapt_tables(record.tables("q"), new.sensors["q"], ["R"])]
    history, _, _ = with_record(new.model_copy(update={"state": tmp_path}), {}, [], math.inf)
    rescanned = list(HistoryScanner("q", new, history, {}, unit.times[-1]).tables())
    for tables in adapted, rescanned:
        np.testing.assert_equal(vars(ScanTable.concatenate(tables)), vars(expected))
