"""Past batches on one grid of slices."""

from dataclasses import dataclass

import numpy as np

from estimand.advice.batches import ExcludedBatch, Past
from estimand.config.advice_curve import CurveAdvice
from estimand.errors import InputError
from estimand.models.basis import Array

MIN_BATCHES, MAX_BATCHES = 10, 300
MIN_LENGTH_SHARE = 0.75  # of the median length; one aborted batch must not cut all the others


@dataclass(frozen=True, eq=False)
class SlicedBatches:
    """Each batch's tags as means over the same slices of age, oldest batch first."""

    edges: Array
    """The batch ages between the slices, from zero to the shortest batch's length."""
    x: Array
    """[batch, slice, tag]; the curve is the first tag."""
    quality: Array
    lengths: Array
    left_out: list[ExcludedBatch]

    @property
    def curves(self) -> Array:
        return self.x[:, :, 0]


def slice_batches(settings: CurveAdvice, past: Past) -> SlicedBatches:
    least = MIN_LENGTH_SHARE * float(np.median([batch.length for batch in past.batches] or 0.0))
    short = f"shorter than {MIN_LENGTH_SHARE:.0%} of the usual batch"
    left_out = [ExcludedBatch(batch.id, short) for batch in past.batches if batch.length < least]
    batches = [batch for batch in past.batches if batch.length >= least]
    left_out += [ExcludedBatch(batch.id, f"older than the newest {MAX_BATCHES}") for batch in batches[:-MAX_BATCHES]]
    batches = batches[-MAX_BATCHES:]
    if len(batches) < MIN_BATCHES:
        too_short = f", and {len(left_out)} {short}" if left_out else ""
        raise InputError(
            f"a curve needs at least {MIN_BATCHES} whole batches with a final {settings.lab}, and does well from "
            f"about 50; found {len(batches)}{too_short}"
        )
    lengths = np.array([batch.length for batch in batches])
    scans = round(lengths.min() / settings.every)
    if scans < 2:
        raise InputError("a batch lasts for only one scan; lower 'every'")
    edges = np.linspace(0, lengths.min(), min(settings.slices, scans) + 1)
    x = np.array([[batch.means(tag, edges) for tag in settings.source.tags] for batch in batches]).transpose(0, 2, 1)
    return SlicedBatches(edges, x, np.array([batch.quality[settings.lab] for batch in batches]), lengths, left_out)
