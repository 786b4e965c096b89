"""The independent parts of a fit's steps, side by side."""

import signal
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from multiprocessing import resource_tracker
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
        calls = (delayed(_on_one_core)(work, item) for item in items)
        with ExitStack() as stack:
            with _ctrl_c_postponed():
                pending = Parallel(self._jobs, return_as="generator")(calls)
                stack.callback(_close_quietly, pending)
            yield pending

    @contextmanager
    def getting_ready_for(self, work: Callable[..., object], *, all_but_one: bool = False) -> Iterator[None]:
        """A worker that is sent a function imports its libraries. That takes seconds, which pass meanwhile.

        With `all_but_one`, a core stays free for the caller.
        """
        with self.meanwhile(callable, [work] * (self._jobs - all_but_one)) as pending:
            yield
            list(pending)


@contextmanager
def _ctrl_c_postponed() -> Iterator[None]:
    """For starting workers. They inherit the blocked signal, and so never see Ctrl-C.

    A terminal sends Ctrl-C to the workers too. One that is starting would print a traceback, and so would one whose
    start we broke off. So this process alone takes the signal, once they are launched, and then ends them.
    """
    resource_tracker.ensure_running()  # or joblib would start it, which unblocks the signal
    with ExitStack() as undo:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        if threading.current_thread() is threading.main_thread() and callable(signal.getsignal(signal.SIGINT)):
            # If another thread receives the signal, Python still runs the handler here. Raised again, it waits.
            handler = signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGINT))
            undo.callback(signal.signal, signal.SIGINT, handler)
        yield


def _close_quietly(pending: Generator[object, None, None]) -> None:
    """Abandons any work that is left, as after an error or Ctrl-C.

    joblib would warn of unused results. Its manager thread also ends with a `KeyError` if the workers are killed
    before it has passed on all of their work, which harms nothing but prints a traceback.
    """
    report = threading.excepthook
    threading.excepthook = lambda ended: None if ended.exc_type is KeyError else report(ended)
    try:
        with warnings.catch_warnings(action="ignore"):
            pending.close()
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
