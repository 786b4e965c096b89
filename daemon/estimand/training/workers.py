"""The independent parts of a fit's steps, side by side."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from estimand.progress import Progress

T = TypeVar("T")
R = TypeVar("R")


class Workers:
    """Runs the independent parts of a step side by side."""

    def __init__(self, jobs: int, progress: Progress) -> None:
        self._jobs = jobs
        self._progress = progress

    def map(self, doing: str, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        results = []
        self._progress(doing, 0.0)
        with self.meanwhile(work, items) as pending:
            for result in pending:
                results.append(result)
                self._progress(doing, len(results) / len(items))
        return results

    @contextmanager
    def meanwhile(self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[Iterator[R]]:
        """Gives the results, which are made while the caller goes on. With one job, each is made as it is taken."""
        pending = Parallel(self._jobs, return_as="generator")(delayed(_on_one_core)(work, item) for item in items)
        try:
            yield pending
        finally:
            with _quietly():
                pending.close()

    @contextmanager
    def getting_ready_for(self, work: Callable[..., object], *, all_but_one: bool = False) -> Iterator[None]:
        """A worker that is sent a function imports its libraries. That takes seconds, which pass meanwhile.

        With `all_but_one`, a core stays free for the caller.
        """
        with self.meanwhile(callable, [work] * (self._jobs - all_but_one)) as pending:
            yield
            list(pending)


@contextmanager
def _quietly() -> Iterator[None]:
    """For abandoning work, after an error or Ctrl-C.

    joblib would warn of unused results. Its manager thread also ends with a `KeyError` if the workers are killed
    before it has passed on all of their work, which harms nothing but prints a traceback.
    """
    report = threading.excepthook
    threading.excepthook = lambda ended: None if ended.exc_type is KeyError else report(ended)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        threading.excepthook = report


@cache
def _thread_pools() -> ThreadpoolController:
    """To find the loaded libraries takes far longer than to limit them."""
    return ThreadpoolController()


def _on_one_core(work: Callable[[T], R], item: T) -> R:
    # Matrices this small gain nothing from threads, and the same data must give the same model on any machine size.
    with _thread_pools().limit(limits=1):
        return work(item)
