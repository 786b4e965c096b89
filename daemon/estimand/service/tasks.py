"""The tasks that run beside the scan loop."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Tasks:
    """Starts tasks and watches them. The daemon cannot do without any of them, so the first error ends it."""

    def __init__(self, wakeup: asyncio.Event) -> None:
        self.error: BaseException | None = None
        self._wakeup = wakeup
        self._running: set[asyncio.Task[None]] = set()  # asyncio keeps only weak references

    def spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(job)
        self._running.add(task)
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not self.error:
            self.error = error
            self._wakeup.set()
