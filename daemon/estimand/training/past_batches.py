"""The bands of a sensor's good batches, one for each grade, and how each past batch did against its band."""

from collections import defaultdict
from typing import NamedTuple

from estimand.engine.batch_monitor import Deviation, by_input
from estimand.estimators.band_fit import MIN_BATCHES, PastBatch, fit_band, lasting_scores
from estimand.models.basis import Array
from estimand.models.batch_band import BatchBand
from estimand.training.data import TrainingData
from estimand.words import counted, listed

MAX_BATCHES = 200  # the latest of a grade, which make its band


class JudgedBatch(NamedTuple):
    """A training batch, judged by a band that was made without it."""

    rows: slice
    """Of the training data's scans."""
    grade: str
    is_good: bool
    """Whether it is in the band."""
    deviation: Array
    """At each scan."""
    first_tags: tuple[str, ...]
    """Behind its first alarm; none if it had no alarm."""


class PastBatches(NamedTuple):
    """What a fit has found of them."""

    bands: dict[str, BatchBand]
    """By grade, or under the empty text."""
    judged: list[JudgedBatch]
    notes: list[str]


def judge_batches(data: TrainingData) -> PastBatches:
    scans, by_grade = data.scans, defaultdict(list)
    for rows in scans.batch_rows() if data.kind.batched and data.tags else ():
        middle = (rows.start + rows.stop) // 2
        by_grade[data.grades_at(slice(middle, middle + 1))[0] if data.grade_tag else ""].append(rows)

    def past(rows: slice) -> PastBatch:
        return PastBatch(scans.values[rows, : len(data.tags)], scans.aligned_ages[rows])

    found, far, too_few = PastBatches({}, [], []), [], []
    for grade, batches in by_grade.items():
        offered = [rows for rows in batches if data.supported[rows].all()][-MAX_BATCHES:]
        fitted = fit_band(list(map(past, offered)), data.phases.modes.boundaries if data.phases else ())
        if fitted is None:
            too_few.append(grade)
            continue
        found.bands[grade] = fitted.band
        good = {offered[number].start for number in fitted.good}
        far += [scans.batch_ids[rows.start] for rows in offered if rows.start not in good]
        without = {rows.start: band for rows, band in zip(offered, fitted.bands_without, strict=True)}
        for rows in batches:
            band, batch = without.get(rows.start, fitted.band), past(rows)
            scores = lasting_scores(band, batch) / band.limits
            deviation = Deviation(by_input(band, scores, batch.ages), tuple(data.tags))
            first_tags = deviation.deviating(int((deviation.values > 1).argmax()))
            found.judged.append(JudgedBatch(rows, grade, rows.start in good, deviation.values, first_tags))
    found.judged.sort(key=lambda batch: batch.rows.start)
    if far:
        found.notes.append(
            f"{counted(len(far), 'batch')} stood far from the rest, and 'deviation' does not count "
            f"{'it' if len(far) == 1 else 'them'} as good: {listed(far)}"
        )
    if too_few:
        of_grades = f" for {listed(too_few)}" if data.grade_tag else ""
        found.notes.append(f"there is no 'deviation'{of_grades}: it takes at least {MIN_BATCHES} good batches")
    return found
