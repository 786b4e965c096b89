"""Past batches on one grid of slices."""

from dataclasses import dataclass

import numpy as np

from estimand.advice.alignment import PhaseGrid, align
from estimand.advice.batches import ExcludedBatch, Past, PastBatch
from estimand.advice.blurred_steps import blurred_step_notes
from estimand.config.advice_curve import CurveAdvice
from estimand.errors import InputError
from estimand.models.basis import Array

MIN_BATCHES, MAX_BATCHES = 10, 300
MIN_LENGTH_SHARE = 0.75  # of the median length; one aborted batch must not cut all the others
MIN_PHASED_LENGTH_SHARE = 0.5  # aligned by phase, a short batch cuts no other


@dataclass(frozen=True, eq=False)
class SlicedBatches:
    """Each batch's tags as means over the same slices, oldest batch first."""

    edges: Array
    """The batch ages between the slices, from zero to the shortest batch's length, or those of `grid`."""
    x: Array
    """[batch, slice, tag]; the curve is the first tag."""
    quality: Array
    lengths: Array
    left_out: list[ExcludedBatch]
    notes: list[str]
    grid: PhaseGrid | None = None
    """Where the batches are aligned by a phase tag."""
    skipped: Array | None = None
    """[batch, phase]; 1 where the batch did not run it."""

    @property
    def curves(self) -> Array:
        return self.x[:, :, 0]

    @property
    def widths(self) -> Array | None:
        """Of the slices, where they differ."""
        return np.diff(self.edges) if self.grid else None


def slice_batches(settings: CurveAdvice, past: Past) -> SlicedBatches:
    share = MIN_PHASED_LENGTH_SHARE if settings.batch.phase else MIN_LENGTH_SHARE
    least = share * float(np.median([batch.length for batch in past.batches] or 0.0))
    short = f"shorter than {share:.0%} of the usual batch"
    left_out = [ExcludedBatch(batch.id, short) for batch in past.batches if batch.length < least]
    batches = [batch for batch in past.batches if batch.length >= least]
    left_out += [ExcludedBatch(batch.id, f"older than the newest {MAX_BATCHES}") for batch in batches[:-MAX_BATCHES]]
    batches = batches[-MAX_BATCHES:]
    _check_count(settings, len(batches), f", and {len(left_out)} {short}" if left_out else "")
    if settings.batch.phase:
        return _by_phase(settings, settings.batch.phase, batches, left_out)
    lengths = np.array([batch.length for batch in batches])
    scans = round(lengths.min() / settings.every)
    if scans < 2:
        raise InputError("a batch lasts for only one scan; lower 'every'")
    edges = np.linspace(0, lengths.min(), min(settings.slices, scans) + 1)
    x = np.array([[batch.means(tag, edges) for tag in settings.source.tags] for batch in batches]).transpose(0, 2, 1)
    quality = np.array([batch.quality[settings.lab] for batch in batches])
    notes = blurred_step_notes(batches, [settings.curve], settings.every)
    return SlicedBatches(edges, x, quality, lengths, left_out, notes)


def _by_phase(
    settings: CurveAdvice, phase_tag: str, batches: list[PastBatch], left_out: list[ExcludedBatch]
) -> SlicedBatches:
    aligned = align(batches, phase_tag)
    _check_count(settings, len(aligned.batches), f", and {len(aligned.left_out)} without one of the usual phases")
    grid = aligned.grid(settings.slices, settings.every)
    if len(grid.edges) < 3:
        raise InputError("a batch lasts for only one scan; lower 'every'")
    curves = _completed(aligned.means(settings.curve, grid, stretch=False), grid)
    quality, lengths = np.array([(batch.quality[settings.lab], batch.length) for batch in aligned.batches]).T
    left_out, skipped = [*left_out, *aligned.left_out], 1.0 * (aligned.lengths == 0)
    return SlicedBatches(grid.edges, curves[:, :, None], quality, lengths, left_out, aligned.notes(), grid, skipped)


def _completed(curves: Array, grid: PhaseGrid) -> Array:
    """Fills the slices that a batch did not run, within the range of those that did.

    A batch that left a phase early keeps its distance from the others, so that the mean does not jump as batches drop
    out, and a phase's length does not show in the curve. One that skipped the phase takes their mean.
    """
    filled = curves.copy()
    for phase in grid.phases:
        entered = np.isfinite(curves[:, phase.start])
        for at in range(phase.start, phase.stop):
            ran = np.isfinite(curves[:, at])
            if (left := entered & ~ran).any():
                change = np.mean(curves[ran, at] - curves[ran, at - 1])
                filled[left, at] = (filled[left, at - 1] + change).clip(curves[ran, at].min(), curves[ran, at].max())
            filled[~entered, at] = filled[entered, at].mean()
    return filled


def _check_count(settings: CurveAdvice, count: int, others: str) -> None:
    if count < MIN_BATCHES:
        raise InputError(
            f"a curve needs at least {MIN_BATCHES} whole batches with a final {settings.lab}, and does well from "
            f"about 50; found {count}{others}"
        )
