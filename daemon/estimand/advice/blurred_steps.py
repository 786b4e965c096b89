"""Sliced by age, a step that each batch takes at another age becomes a ramp that none of them ran."""

from collections.abc import Iterable, Sequence

import numpy as np

from estimand.advice.batches import PastBatch
from estimand.models.basis import Array
from estimand.report.figures import age_unit
from estimand.report.page import number

CELLS = 60  # over the usual batch; a step is a change within two of them
MIN_STEP_SHARE = 0.4  # of the tag's range in the batch
MIN_STEP_RATIO = 8.0  # over its usual change in two cells, so that noise is no step
MIN_STEPPING_SHARE = 0.7  # of the batches
MIN_CLIMB_SHARE = 0.7  # of its step, which a batch must climb while the mean does
MAX_KEPT_SHARE = 0.65  # of the step; a mean curve that keeps more of it still shows a step


def blurred_step_notes(
    batches: Sequence[PastBatch], tags: Iterable[str], every: float, *, stretch: bool = False
) -> list[str]:
    """A sentence on the first of these tags that has such a step. With `stretch`, ages scale with each batch."""
    usual = float(np.median([batch.length for batch in batches]))
    edges = np.linspace(0, usual, min(CELLS, max(round(usual / every), 3)) + 1)
    for tag in tags:
        curves = np.array([batch.means(tag, edges * (batch.length / usual if stretch else 1)) for batch in batches])
        if cells := _blurred_rise(curves) or _blurred_rise(-curves):
            unit, seconds = age_unit(usual)
            first, last = (number((edges[cell] + 1.5 * edges[1]) / seconds, 2) for cell in cells)
            return [
                f"{tag} steps at an age that varies from batch to batch, mostly from {first} to {last} {unit}. "
                "Averaged by age, that is a ramp which no batch ran. "
                "Name the control system's phase tag as 'phase' under 'batch'."
            ]
    return []


def _blurred_rise(curves: Array) -> tuple[int, int] | None:
    """The cells between which most batches take their greatest step up, if their mean does not show it."""
    rises = curves[:, 2:] - curves[:, :-2]
    steps = rises.max(axis=1)
    least = np.maximum(MIN_STEP_SHARE * np.ptp(curves, axis=1), MIN_STEP_RATIO * np.median(np.abs(rises), axis=1))
    stepping = steps > least + 1e-9 * np.abs(curves).max()
    if stepping.mean() < MIN_STEPPING_SHARE:
        return None
    first, last = np.quantile(rises[stepping].argmax(axis=1), [0.1, 0.9], method="nearest").tolist()
    around, step = curves[stepping, first : last + 3], steps[stepping].mean()
    mean = around.mean(axis=0)
    # The batches must climb with their mean, which spikes, or set-points that were varied at random, do not.
    top = int((mean - np.minimum.accumulate(mean)).argmax())
    climbs = around[:, top] - around[:, mean[: top + 1].argmin()] > MIN_CLIMB_SHARE * steps[stepping]
    return (
        (first, last)
        if climbs.mean() >= MIN_STEPPING_SHARE and (mean[2:] - mean[:-2]).max() < MAX_KEPT_SHARE * step
        else None
    )
