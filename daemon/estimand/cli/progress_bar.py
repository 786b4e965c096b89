"""Shows on standard error that a command is at work. A command loads its libraries inside it, since that takes time."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from estimand.progress import Progress, silent

QUIET_SECONDS = 0.7  # most commands are over by then


@contextmanager
def progress_bar(doing: str = "starting", *, logged: bool = False) -> Iterator[Progress]:
    """On a terminal, a bar that goes again at the end. Elsewhere nothing, or if `logged`, a line for each new step.

    Printing is slow beneath a bar, so print a long table after it.
    """
    if sys.stderr.isatty():
        with _late_bar(doing) as show:
            yield show
    else:
        yield _step_lines() if logged else silent


@contextmanager
def _late_bar(first_step: str) -> Iterator[Progress]:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True, soft_wrap=True),  # or what is printed meanwhile would get line breaks
        refresh_per_second=4,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    task = bar.add_task(first_step, total=1.0)
    timer = threading.Timer(QUIET_SECONDS, bar.start)
    timer.start()
    try:
        yield lambda doing, done: bar.update(task, description=doing, completed=min(done, 0.999))
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()


def _step_lines() -> Progress:
    last_step = ""

    def show(doing: str, done: float) -> None:
        nonlocal last_step
        if doing != last_step:
            print(doing, file=sys.stderr, flush=True)
        last_step = doing

    return show
