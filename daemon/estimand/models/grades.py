"""What a grade adds to the model that all grades share: an offset, and a departure from some of the shared gains."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimand.models.basis import CLIP, Array, Indices
from estimand.models.per_scan import PerScan, plain


@dataclass(frozen=True, eq=False)
class GradeEffects:
    """As the fit found them. Each member's Kalman filter holds what later labs add."""

    tag: str
    names: tuple[str, ...]
    lab_counts: tuple[int, ...]
    feature_columns: Indices
    directions: Array
    """Features × departures. Each is one input, seen through the filters as the shared model sees it."""
    centres: Array
    effects: Array
    """Grades × columns."""
    prior: Array
    """The variance of each effect for a grade without labs."""

    @cached_property
    def _effects_by_name(self) -> dict[str, Array]:
        return dict(zip(self.names, self.effects, strict=True))

    @cached_property
    def borne_out(self) -> frozenset[str]:
        """The offset passes through a lone result whatever it is, so that takes two."""
        return frozenset(name for name, count in zip(self.names, self.lab_counts, strict=True) if count > 1)

    def columns(self, row: Array) -> Array:
        """A 1 for the offset, and then the departures' inputs, standardised."""
        columns = np.ones((*row.shape[:-1], len(self.prior)))
        inputs = row.take(self.feature_columns, axis=-1).dot(self.directions) - self.centres
        columns[..., 1:] = inputs.clip(-CLIP, CLIP)
        return columns

    def effect(self, grade: str | None, columns: Array) -> PerScan:
        """Zero for a grade that the fit has not seen."""
        effects = self._effects_by_name.get(grade or "")
        return 0.0 if effects is None else plain(columns.dot(effects))
