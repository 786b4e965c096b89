"""The age axis of a chart over the batch, and the phases on it."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from estimand.models.basis import Array
from estimand.report.figures import FAINT, GREY, age_unit, label

LETTERS_ACROSS = 110  # that fit over a chart's width
MAX_LETTERS = 16
USUAL_AGE = "Age of a batch whose phases have their usual lengths"


def age_axis(axes: Axes, edges: Array, *, aligned: bool) -> Array:
    """Labels the axis, and gives the slices' edges in its unit."""
    unit, seconds = age_unit(edges[-1])
    axes.set_xlabel(f"{USUAL_AGE if aligned else 'Batch age'} ({unit})")
    return edges / seconds


def mark_phases(axes: Axes, ages: Array, phases: Sequence[slice], names: Sequence[str] = ()) -> None:
    """Lines between the phases, and any names above them. A name that is too long for its phase is slanted."""
    axes.set_xlim(0, ages[-1])
    axes.grid(False, axis="x")
    for phase in phases[1:]:
        axes.axvline(ages[phase.start], color=FAINT, linewidth=1)
    for name, phase in zip(names, phases, strict=False):
        start, end, text = ages[phase.start], ages[phase.stop], label(name, MAX_LETTERS)
        fits = len(text) <= max(LETTERS_ACROSS * (end - start) / ages[-1] / 1.3, 2)
        axes.text(
            (start + end) / 2,
            1.01,
            text,
            transform=axes.get_xaxis_transform(),
            ha="center" if fits else "left",
            va="bottom",
            rotation=0 if fits else 45,
            rotation_mode="anchor",
            color=GREY,
        )
