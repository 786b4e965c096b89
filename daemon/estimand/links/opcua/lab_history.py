"""The lab results in the history of a lab's nodes. The rules are those of `labs.py`, with all writes known at once."""

from bisect import bisect_right
from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

from estimand.links.opcua.labs import MAX_PAIRING_SECONDS
from estimand.store.lab_sources import LabMessage


class Write(NamedTuple):
    """A number that a node held: a result, or a sample time."""

    time: float
    value: float


def undated_results(tag: str, values: list[Write]) -> list[LabMessage]:
    """Each change of the value. A historian may store a value again and again, so a repeat is no result."""
    return [LabMessage(tag, value, reported=time) for time, value in _changes(values)]


def dated_results(tag: str, values: list[Write], sample_times: list[Write]) -> list[LabMessage]:
    """A result for each new sample time, with the last value that belongs to it.

    A value belongs to the sample time that was written just after it, if that is nearer than the one before. Otherwise
    it belongs to the one before, or revises it. A sample time without a value of its own has the value that stood.
    """
    values, sample_times = _changes(values), _changes(sample_times)
    written_at = [write.time for write in sample_times]
    values_by_sample: defaultdict[int, list[Write]] = defaultdict(list)
    for write in values:
        after = bisect_right(written_at, write.time)
        wait = written_at[after] - write.time if after < len(written_at) else float("inf")
        lag = write.time - written_at[after - 1] if after else float("inf")
        if write.value == 0 and min(wait, lag) > MAX_PAIRING_SECONDS:
            continue  # it only cleared the node
        values_by_sample[after if wait < min(lag, MAX_PAIRING_SECONDS) else after - 1].append(write)
    results = []
    for place, (time, sampled) in enumerate(sample_times):
        own = values_by_sample[place]
        standing = bisect_right(values, time, key=lambda write: write.time)
        candidates = [write for write in own if write.value != 0] or own or values[max(standing - 1, 0) : standing]
        if candidates:
            results.append(LabMessage(tag, candidates[-1].value, sampled, max(time, candidates[-1].time)))
    return results


def _changes(writes: list[Write]) -> list[Write]:
    return [next(run) for _, run in groupby(writes, key=lambda write: write.value)]
