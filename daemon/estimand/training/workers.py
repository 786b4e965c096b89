"""The independent parts of a fit's steps, side by side."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module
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

    @contextmanager
    def starting(self) -> Iterator[None]:
        """They take seconds to load their libraries, and do so meanwhile. A failure will show in the first `map`."""
        with ThreadPoolExecutor(1) as thread:
            thread.submit(Parallel(self._jobs), [delayed(_load)() for _ in range(self._jobs)])
            yield

    def map(self, doing: str, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        results = []
        self._progress(doing, 0.0)
        for result in Parallel(self._jobs, return_as="generator")(delayed(_on_one_core)(work, item) for item in items):
            results.append(result)
            self._progress(doing, len(results) / len(items))
        return results


def _load() -> None:
    import_module("estimand.training.fit")


@cache
def _thread_pools() -> ThreadpoolController:
    """To find the loaded libraries takes far longer than to limit them."""
    return ThreadpoolController()


def _on_one_core(work: Callable[[T], R], item: T) -> R:
    # Matrices this small gain nothing from threads, and the same data must give the same model on any machine size.
    with _thread_pools().limit(limits=1):
        return work(item)
