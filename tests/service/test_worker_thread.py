import asyncio
import weakref
from contextlib import closing

from estimand.service.worker_thread import WorkerThread
from tests.support.processes import wait_until


class Large:
    def job(self):
        return self


def test_an_idle_thread_holds_neither_its_last_job_nor_the_result():
    async def run(thread):
        return weakref.ref(await thread.run(Large().job))

    with closing(WorkerThread("test")) as thread:
        result = asyncio.run(run(thread))
        wait_until(lambda: result() is None)
        assert result() is None
