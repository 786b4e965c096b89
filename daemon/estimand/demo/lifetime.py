"""Stopping in good order: on a signal, and with no child process left behind."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from estimand.errors import InputError

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
POLL_SECONDS = 0.05
GRACE_SECONDS = 5.0  # for a child to end by itself
MAX_LOG_LINES = 12


def run_until_signal(work: Coroutine[Any, Any, None]) -> int | None:
    """Returns the signal that ended the work, if one did. Further signals do not cut its clean-up short."""
    caught: list[int] = []

    async def main() -> None:
        task = asyncio.ensure_future(work)

        def stop(number: int) -> None:
            if not caught:
                task.cancel()
            caught.append(number)

        for number in SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(main())
    return caught[0] if caught else None


@dataclass(frozen=True)
class Child:
    """An `estimand` command that the demo has started."""

    command: str
    process: subprocess.Popen[bytes]
    log: Path

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def log_lines(self) -> list[str]:
        return self.log.read_text(errors="replace").splitlines()

    def failure(self, what: str) -> InputError:
        tail = self.log_lines()[-MAX_LOG_LINES:]
        return InputError("\n".join([f"{what}. The end of {self.log}:", *tail]))

    def require_running(self) -> None:
        if not self.is_running:
            raise self.ended()

    async def finish(self) -> None:
        while self.is_running:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        if self.process.returncode:
            raise self.ended()

    def ended(self) -> InputError:
        return self.failure(f"'estimand {self.command}' ended with status {self.process.returncode}")


@asynccontextmanager
async def estimand(folder: Path, command: str, *arguments: str) -> AsyncIterator[Child]:
    """Run a command in `folder`, with its output in COMMAND.log there."""
    log = folder / f"{command}.log"
    with log.open("wb") as output:
        # Started without an await, so that no cancellation falls between its start and the `finally`.
        # In a session of its own, so that Ctrl-C reaches us alone and its workers can be ended with it.
        process = subprocess.Popen(  # noqa: ASYNC220
            [sys.executable, "-m", "estimand", command, *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield Child(command, process, log)
    finally:
        try:
            process.terminate()
            for _ in range(round(GRACE_SECONDS / POLL_SECONDS)):
                if process.poll() is not None:
                    break
                await asyncio.sleep(POLL_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
