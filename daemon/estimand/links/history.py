"""A server's past samples, whatever its protocol."""

import math
from abc import abstractmethod
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

import numpy as np

from estimand.history.series import History, Series
from estimand.links.link import Link
from estimand.store.lab_sources import LabMessage

LIVE_PAGE_SIZE = 1000  # values; it bounds the time for which one answer holds the daemon's loop


class ServerClock(NamedTuple):
    """What a server says of its own time."""

    lead: float
    """The seconds by which its clock is ahead of this machine's."""
    started: float
    """By its own clock."""


class HistoryReader(Protocol):
    """An open session for reading the past. All times are by the server's clock.

    A tag whose past cannot be read raises NoHistoryError.
    """

    clock: ServerClock

    def samples(self, tag: str, start: float, end: float) -> AsyncIterator[Series]:
        """Up to `end` inclusive, a few pages at a time. The value in force at `start` comes first, with that time."""

    async def lab_results(self, tag: str, start: float, end: float) -> list[LabMessage]:
        """Those that were written after `start` and up to `end`, each with its report time."""

    async def last_stored(self, tag: str, time: float) -> float:
        """The time of the last sample that is stored up to then; -inf for none."""

    async def newest_stamp(self, tags: Collection[str]) -> float:
        """Among the values that these tags have now; -inf for none."""


class NoHistoryError(Exception):
    """The server answers, but does not give this tag's past."""


class HistoryLink(Link):
    """A link whose server may keep history."""

    tags_with_history: frozenset[str] = frozenset()
    """Those for which the server offered it at the last connect."""

    @abstractmethod
    def read_history(self, page_size: int) -> AbstractAsyncContextManager[HistoryReader]:
        """A session of its own, since a slow read must not hold up live samples. A failure is an InputError."""


async def in_windows(streams: Mapping[str, AsyncIterator[Series]]) -> AsyncIterator[tuple[float, History]]:
    """All tags side by side, a stretch of time after another. Each comes with its end, and the last with infinity.

    A tag is read on only when its samples have been given out, so memory does not grow with the length of the past.
    """
    waiting = {tag: Series(np.zeros(0), np.zeros(0)) for tag in streams}
    unfinished = set(streams)
    while unfinished:
        for tag, stream in streams.items():
            while tag in unfinished and not len(waiting[tag]):
                try:
                    waiting[tag] = await anext(stream)
                except StopAsyncIteration:
                    unfinished.remove(tag)
        end = min((waiting[tag].times.item(-1) for tag in unfinished), default=math.inf)
        window = {}
        for tag, series in waiting.items():
            count = int(series.times.searchsorted(end, "right"))
            window[tag], waiting[tag] = series[:count], series[count:]
        yield end, window
