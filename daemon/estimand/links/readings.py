"""What a polling link's child process reports of one query or file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from estimand.store.database import MAX_LOCK_WAIT_SECONDS, explained
from estimand.store.polled_labs import Comparison, PolledLab, compare

MAX_LABS_AT_ONCE = 250  # in one transaction, and one turn of the daemon's loop


class Remarks(NamedTuple):
    """What a reading could not take as written."""

    rejected: list[str]
    """A line for each row that is left out."""
    notes: list[str]


class Contents(NamedTuple):
    """All that a query or a file holds."""

    labs: list[PolledLab]
    remarks: Remarks


class UnfinishedLine:
    """Among the parts of a reading, it says that the file's last line has no line end, and was left out."""


class SamplePoint(NamedTuple):
    """Where a file says that all its results of a tag were sampled."""

    tag: str
    column: str
    name: str


class SamplePoints(frozenset[SamplePoint]):
    """Among the parts of a file's reading, it comes before any result."""


Part = Comparison | Remarks


def parts(tag: str, file: str, labs: list[PolledLab], state_file: Path | None) -> Iterator[Comparison]:
    """A tag's standing results, in the order of their reports. With a state file, only where they differ from it."""
    changes, retractions = labs, list[PolledLab]()
    if state_file:
        uri = f"{state_file.absolute().as_uri()}?mode=ro"
        with explained(state_file), closing(sqlite3.connect(uri, uri=True, timeout=MAX_LOCK_WAIT_SECONDS)) as db:
            changes, retractions = compare(db, tag, file, labs)
    changes = sorted(changes, key=lambda lab: lab.reported or lab.sampled)
    for start in range(0, max(len(changes), len(retractions)), MAX_LABS_AT_ONCE):
        stop = start + MAX_LABS_AT_ONCE
        yield Comparison(changes[start:stop], retractions[start:stop])
