"""What a method gives: the rows of the CSV, a verdict and its part of the page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup

from estimand.advice.batches import ExcludedBatch
from estimand.report.summary import Rating


class AdviceRow(NamedTuple):
    """The value advised for one tag over one stretch of the batch."""

    tag: str
    start: float
    end: float
    """Batch ages, in seconds."""
    old: float | None
    new: float
    more: Mapping[str, float | str] = {}
    """The method's own columns."""


@dataclass(frozen=True)
class Advice:
    """What one entry advises for the next batch."""

    rating: Rating
    lines: Sequence[str]
    """The verdict's sentences, for the terminal and the page."""
    rows: Sequence[AdviceRow]
    draw: Callable[[], Markup]
    """Renders the sections between the verdict and the list of batches left out."""
    left_out: Sequence[ExcludedBatch] = ()
    """Past batches that could not be used. A method gives only those that it left out itself."""
