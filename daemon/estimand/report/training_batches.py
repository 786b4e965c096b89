"""A fit's own batches as rows of the table of batches."""

from typing import TYPE_CHECKING

import numpy as np

from estimand.offline.batch_table import BatchRow, first_alarm

if TYPE_CHECKING:  # a replay need not wait for scikit-learn
    from estimand.training.fit import Fit


def fitted_batches(fit: "Fit") -> list[BatchRow]:
    """Each was judged by a band that was made without it."""
    model, data, scans = fit.model, fit.data, fit.data.scans
    if not model.kind.batched or model.new_unit:
        return []
    judged, found = {one.rows.start: one for one in fit.batches}, []
    for rows in scans.batch_rows():
        own, times, middle = judged.get(rows.start), scans.times[rows], (rows.start + rows.stop) // 2
        grade = data.grades_at(slice(middle, middle + 1))[0] if data.grade_tag else ""
        deviation = own.deviation if own else np.full(len(times), np.nan)
        alarm = first_alarm(model, deviation, times, scans.aligned_ages[rows], own.first_tags) if own else None
        in_band = bool(own and own.is_good)
        found.append(BatchRow(scans.batch_ids[middle], grade, times.item(0), rows, deviation, alarm, (), in_band))
    return found
