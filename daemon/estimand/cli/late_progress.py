"""Progress for a command that is usually over at once, and that a timer may run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from estimand.cli.terminal import progress_bar

QUIET_SECONDS = 2.0


@contextmanager
def late_progress() -> Iterator[Callable[[str, float], None]]:
    """Like `progress_bar`, but shows nothing at first. A timer starts it, since one step may take long."""
    lock = threading.Lock()
    latest = ("Starting", 0.0)
    bar: Callable[[str, float], None] | None = None

    def start() -> None:
        nonlocal bar
        with lock:
            bar = stack.enter_context(progress_bar())
            bar(*latest)

    def show(doing: str, done: float) -> None:
        nonlocal latest
        with lock:
            latest = doing, done
            if bar:
                bar(*latest)

    with ExitStack() as stack:
        timer = threading.Timer(QUIET_SECONDS, start)
        timer.start()
        try:
            yield show
        finally:
            timer.cancel()
            timer.join()
