"""What the feature pipeline hands to the ensemble, and what is kept with a lab result."""

from typing import NamedTuple

import numpy as np

from estimand.models.basis import Array
from estimand.models.per_scan import PerScan, is_block


class ScanFeatures(NamedTuple):
    """A model's features at one scan, or over a block of one batch. It is all that a lab needs to know of its scan."""

    time: PerScan
    batch_key: float
    """Any number that is the same throughout a batch and differs between batches; 0 for a continuous unit."""
    age: PerScan
    """The aligned age, where the model has phases."""
    row: Array
    rate_totals: Array
    """The time integral over the batch of each rate member's basis, concatenated."""
    unreliable: PerScan = False
    """Its inputs or filters may be wrong, and then so is what a lab teaches."""
    inputs: Array = np.zeros(0)
    """The scan's own, before any filter; empty where one that matters is lost."""
    grade: str | None = None
    earlier_grade_offset: PerScan = 0.0
    """What is left of it since the last change of grade."""

    def at(self, index: int) -> "ScanFeatures":
        """One scan of a block."""
        if not is_block(self.time):
            return self
        unreliable = self.unreliable[index] if is_block(self.unreliable) else self.unreliable
        row, rate_totals = self.row[index].copy(), self.rate_totals[index].copy()
        inputs = self.inputs[index].copy() if self.inputs.ndim > 1 else self.inputs
        time, age = self.time.item(index), self.age.item(index)
        offset = (
            self.earlier_grade_offset.item(index) if is_block(self.earlier_grade_offset) else self.earlier_grade_offset
        )
        return ScanFeatures(time, self.batch_key, age, row, rate_totals, bool(unreliable), inputs, self.grade, offset)
