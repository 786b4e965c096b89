"""Which of one batch's lab results is its final one. A fit and a running model both decide it here.

It is the last one, if that was drawn late enough. But a result from around the batch's end may be of the next batch: a
sample of its charge, drawn before the batch id changed, or an assay of a batch that went unseen. The rule needs only
the batch's own results and what the fit has learnt, so it does not depend on when or in which order they are reported.
"""

from collections.abc import Sequence
from typing import NamedTuple

from estimand.engine.model import LabMatchWindow

CHARGE = "drawn at a batch's end but like the results at a start, so it may be of the next charge"
UNSEEN = "drawn so long after its batch was last seen that it may be of the next one"

MAX_CHARGE_PROGRESS = 0.25  # of the way from the start level to that which the batch has reached
NEAR_END = 0.95  # of a batch's length


class BatchResult(NamedTuple):
    """A lab result that is matched to a scan of the batch."""

    age: float
    """Of that scan."""
    wait: float
    """From that scan to the sample."""
    value: float


class FinalChoice(NamedTuple):
    """By places among a batch's results. The rest of them are in-process assays."""

    final: int | None
    doubts: dict[int, str]
    """Why each of these may be of another batch."""


def choose_final(window: LabMatchWindow, results: Sequence[BatchResult]) -> FinalChoice:
    """`results` are in the order of sampling."""
    doubts: dict[int, str] = {}
    last, reached = None, 1.0
    for place, (age, wait, value) in enumerate(results):
        progress = _progress(window, value)
        if age >= window.final_age and wait > window.sure_within:
            doubts[place] = UNSEEN
        elif age >= window.final_age and progress < MAX_CHARGE_PROGRESS * reached:
            doubts[place] = CHARGE
        else:
            last = place
            if age >= window.final_age / 2:  # a batch that fails stays near the start level, but does not fall back
                reached = min(progress, 1.0)
    if last is None or results[last].age < window.final_age:
        return FinalChoice(None, doubts)
    # A doubtful result may be the true final one after all. Only another from the very end can take its place.
    return FinalChoice(last if results[last].age >= NEAR_END * results[-1].age else None, doubts)


def _progress(window: LabMatchWindow, value: float) -> float:
    """0 at the start level and 1 at the end level; always 1 where the two cannot be told apart."""
    rise = window.end_level - window.start_level
    return (value - window.start_level) / rise if rise else 1.0
