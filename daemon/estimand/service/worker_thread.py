"""A thread for slow work, so that neither the disk nor a backfill holds up a scan."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from estimand.errors import InputError

T = TypeVar("T")
DISK_FAULTS = (sqlite3.Error, OSError, InputError)  # the last from a database that cannot be opened


class WorkerThread:
    """Jobs run, and their callers resume, in order. Unlike an executor's thread, a stuck one lets the process end."""

    def __init__(self, name: str) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    async def run(self, job: Callable[[], T]) -> T:
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        for job, future in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)
            del job, future  # they may hold a whole backfill, and the next job may be a month away
