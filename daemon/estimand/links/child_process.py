"""Runs a link's blocking work in another process.

A database driver or a network share can hang where no thread can be stopped, and their libraries are large. A child
can be killed, and its memory goes with it. A job is a generator function, given by its name so that the daemon need not
import it. Its arguments, which may hold a password, go through a pipe, and what it yields comes back through another.
"""

import asyncio
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import AsyncGenerator
from contextlib import suppress
from pkgutil import resolve_name
from typing import IO, Any

from estimand.errors import InputError

MAX_IMPORT_SECONDS = 120.0
MAX_EXIT_SECONDS = 0.5
LENGTH_BYTES = 8


class ChildProcess:
    """Starts with its first job, and again after a job that was not read to its end. One job at a time."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._is_busy = False

    async def run(self, job: str, *arguments: object, seconds: float) -> AsyncGenerator[Any]:
        """What the job MODULE:FUNCTION yields. Each item may take so many seconds.

        Raises TimeoutError, ChildProcessError if the child dies, and the job's own InputError or ConnectionError.
        """
        process = await self._idle_process()
        assert process.stdin
        self._is_busy = True
        process.stdin.write(pickle.dumps((job, arguments)))
        await self._receive(process, MAX_IMPORT_SECONDS)
        while (item := await self._receive(process, seconds)) is not None:
            if isinstance(item, Exception):
                self._is_busy = False
                raise item
            yield item
        self._is_busy = False

    async def close(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        with suppress(ProcessLookupError):
            process.kill()
        # One that waits for a dead share may outlast even this signal.
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_EXIT_SECONDS):
                await process.communicate()

    async def _idle_process(self) -> asyncio.subprocess.Process:
        if self._process is None or self._is_busy or self._process.returncode is not None:
            await self.close()
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the parent
            )
        return self._process

    async def _receive(self, process: asyncio.subprocess.Process, seconds: float) -> object:
        assert process.stdout
        try:
            async with asyncio.timeout(seconds):
                length = int.from_bytes(await process.stdout.readexactly(LENGTH_BYTES))
                return pickle.loads(await process.stdout.readexactly(length))
        except asyncio.IncompleteReadError:
            raise ChildProcessError("the process that reads it has died; it may have run out of memory") from None
        except TimeoutError:
            await self.close()
            raise


def _serve() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends it to the whole service, and the parent ends us
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints must not pass for an answer
    requests: queue.SimpleQueue[tuple[str, tuple[object, ...]]] = queue.SimpleQueue()

    def listen() -> None:
        """The pipe closes when the parent dies, even while a job hangs."""
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        _run_job(*requests.get(), answers)


def _run_job(name: str, arguments: tuple[object, ...], answers: IO[bytes]) -> None:
    def send(item: object) -> None:
        data = pickle.dumps(item)
        answers.write(len(data).to_bytes(LENGTH_BYTES) + data)
        answers.flush()

    try:
        try:
            job = resolve_name(name)
        finally:
            send("imported")  # the job's own time limit starts here
        for item in job(*arguments):
            send(item)
    except (InputError, ConnectionError) as error:
        send(error)
    except Exception as error:  # as a library's own class, it would make the parent import that library
        send(InputError(f"{type(error).__name__}: {error}"))
    else:
        send(None)


if __name__ == "__main__":
    _serve()
