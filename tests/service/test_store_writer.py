import asyncio
from contextlib import closing

from estimand.service.clock import Clock
from estimand.service.store_writer import StoreWriter
from estimand.service.worker_thread import WorkerThread
from estimand.store.record import Record
from estimand.store.state import State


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
        asyncio.run(read_before_and_after_it_exists(StoreWriter(thread, State(tmp_path), Record(tmp_path), Clock())))
    assert caplog.text.count("cannot read it") == 1
