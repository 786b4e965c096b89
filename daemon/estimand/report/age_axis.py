"""The horizontal axis of a chart by batch age, with the phases or modes on it."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from estimand.engine.model import Model
from estimand.models.basis import Array
from estimand.offline.batch_table import phase_numbers
from estimand.report import figures

LETTER_WIDTH, LINE_HEIGHT = 0.075, 0.13  # inches, of a name in capitals
MAX_LETTERS, MAX_UPRIGHT_LETTERS = 30, 14
FULL_WIDTH = figures.WIDTH - 0.8


class AgeAxis:
    """Ages are in seconds, and aligned where the model has phases."""

    def __init__(self, model: Model, oldest: float = 0.0) -> None:
        """`oldest` is the greatest age to show, if that may be beyond the training batches."""
        phases, self._model = model.phases, model
        self.end = float(phases.usual.sum()) if phases else max(model.longest_batch, oldest)
        unit, self.seconds = figures.age_unit(self.end)
        self.label = f"{'Aligned' if phases else 'Batch'} age ({unit})"
        self._edges = np.append(phases.starts if phases else [0.0, *model.modes.boundaries], self.end) / self.seconds
        self._names = phases.names if phases else tuple(str(mode) for mode in range(1, len(self._edges)))

    def line(self, ages: Array, *values: Array) -> Array:
        """Rows of x and the values. It breaks between two phases, where the aligned age leaps."""
        changes = np.flatnonzero(np.diff(phase_numbers(self._model, ages))) + 1
        return np.insert(np.column_stack([ages / self.seconds, *values]), changes, np.nan, axis=0)

    def shade(self, axes: Axes) -> None:
        """Every other phase or mode."""
        axes.set_xlim(0, self._edges[-1])
        if len(self._names) > 1:
            axes.grid(False, axis="x")
            spans = [(start, end - start) for start, end in pairwise(self._edges)][1::2]
            style: dict[str, Any] = {"color": figures.GREY, "alpha": 0.1, "linewidth": 0, "zorder": 0}
            axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), **style)

    def name(self, axes: Axes, width: float = FULL_WIDTH) -> None:
        """The phases or modes, above axes that are so many inches wide. They stand upright where they do not fit."""
        if len(self._names) < 2:
            return
        level = self._fits(width)
        middles, names, last = [], [], -np.inf
        for name, (start, end) in zip(self._names, pairwise(self._edges), strict=True):
            middle = (start + end) / 2
            if level or (middle - last) / self._edges[-1] * width >= LINE_HEIGHT:
                middles.append(last := middle)
                names.append(figures.label(name, MAX_LETTERS if level else MAX_UPRIGHT_LETTERS))
        above = axes.secondary_xaxis("top")
        above.set_xticks(middles, names, rotation=0 if level else 90, fontsize=8, color=figures.INK)
        above.tick_params(length=0 if level else 2)
        above.spines["top"].set_visible(False)

    def height_of_names(self, width: float = FULL_WIDTH) -> float:
        """In inches."""
        if len(self._names) < 2:
            return 0.0
        longest = min(max(map(len, self._names)), MAX_UPRIGHT_LETTERS)
        return 0.08 + (LINE_HEIGHT if self._fits(width) else longest * LETTER_WIDTH)

    def apply(self, axes: Axes) -> None:
        """To the only axes of a figure."""
        self.shade(axes)
        self.name(axes)
        axes.set_xlabel(self.label)

    def _fits(self, width: float) -> bool:
        room = np.diff(self._edges) / self._edges[-1] * width
        return all(
            min(len(name), MAX_LETTERS) * LETTER_WIDTH <= own for name, own in zip(self._names, room, strict=True)
        )
