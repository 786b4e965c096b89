import asyncio
import math
import sqlite3
import threading
from contextlib import closing

import pytest

from estimand.engine.sensor import Sensor
from estimand.engine.types import LabResult
from estimand.logs import RateLimitedLog
from estimand.service import store_writer
from estimand.service.clock import Clock
from estimand.service.lab_blocks import LabBlocks
from estimand.service.lab_features import LabFeatures
from estimand.service.sensor_runtime import SensorRuntime
from estimand.service.store_writer import StoreWriter
from estimand.service.worker_thread import WorkerThread
from estimand.store.database import lock_wait
from estimand.store.record_writer import RecordWriter
from estimand.store.state import State
from tests.support.units import MINUTE, START, column_model, config_of


def test_a_job_gives_its_value_and_a_fault_stands_until_the_job_works_again(tmp_path, caplog):
    file = tmp_path / "note"

    async def read_before_and_after_it_exists(writer):
        assert [await writer.try_run("read it", file.read_text) for _ in range(2)] == [None, None]
        assert (list(writer.faults), writer.healthy) == (["read it"], False)
        file.write_text("here")
        assert await writer.try_run("read it", file.read_text) == "here"
        assert (writer.faults, writer.healthy) == ({}, True)
        await writer.close()

    with closing(WorkerThread("disk")) as thread:
        writer = StoreWriter(thread, State(tmp_path), RecordWriter(tmp_path), Clock())
        asyncio.run(read_before_and_after_it_exists(writer))
    assert caplog.text.count("cannot read it") == 1


@pytest.fixture
def writer(tmp_path):
    with (
        closing(WorkerThread("disk")) as thread,
        closing(State(tmp_path)) as state,
        closing(RecordWriter(tmp_path)) as record,
    ):
        yield StoreWriter(thread, state, record, Clock())


def runtime_on(writer):
    sensor = Sensor("q", config_of(), column_model())
    return SensorRuntime(sensor, "", writer, RateLimitedLog("sensors"), started_with_correction=False)


def scan(runtime, minutes):
    for minute in minutes:
        for sink in runtime.sensor.scanner.sinks.values():
            sink.take(50 + math.sin(minute), START + minute * MINUTE)
        runtime.record_scan(runtime.sensor.scan(START + minute * MINUTE))


async def test_scans_that_never_reach_the_record_are_followed_by_a_checkpoint(writer, monkeypatch):
    monkeypatch.setattr(store_writer, "MAX_UNWRITTEN_SCANS", 5)
    runtime = runtime_on(writer)
    scan(runtime, range(10))
    with closing(sqlite3.connect(writer.record.path)) as other, lock_wait(writer.record._db, 0):
        other.execute("BEGIN IMMEDIATE")
        await writer.flush()
    await writer.flush()
    scan(runtime, range(10, 13))
    await writer.flush()
    assert writer.record.oldest() == START + 5 * MINUTE
    assert writer.record.checkpoint_times("q", column_model().id, 0, math.inf) == [START, START + 10 * MINUTE]


async def test_a_scan_made_during_the_search_is_the_one_that_its_lab_gets(writer, monkeypatch):
    runtime, features, scanned = runtime_on(writer), LabFeatures(writer, LabBlocks()), threading.Event()
    runner, rebuild = runtime.sensor.live, features._rebuild
    monkeypatch.setattr(features, "_rebuild", lambda *request: scanned.wait() and rebuild(*request))
    scan(runtime, range(2000, 2010))
    lab = LabResult("Q", START + 2010.5 * MINUTE, START, 10.0)
    search = asyncio.create_task(features.find({runner: [lab]}, {"q": runtime}))
    await asyncio.sleep(0)
    scan(runtime, range(2010, 2013))
    scanned.set()
    assert (await search)[runner][lab.sampled].time == START + 2010 * MINUTE


async def test_a_sensor_whose_labs_are_still_being_rebuilt_is_blocked_after_the_grace(writer, monkeypatch):
    runtime, blocks, done = runtime_on(writer), LabBlocks(), threading.Event()
    features = LabFeatures(writer, blocks)
    monkeypatch.setattr(features, "_rebuild", lambda *request: done.wait() and [{}])
    lab = LabResult("Q", START + 2010.5 * MINUTE, START, 10.0)
    search = asyncio.create_task(features.find({runtime.sensor.live: [lab]}, {"q": runtime}))
    await asyncio.sleep(0)
    assert not blocks.sensors()
    blocks.end_grace()  # as at the daemon's start
    assert blocks.sensors() == {"q"}
    done.set()
    await search
    assert not blocks.sensors()
