"""Which inputs moved a model's uncorrected value from one scan to a later one, and by how much.

The features go from the one scan to the other in small steps. In each step every cause moves in turn, and is given the
change of the value that it makes. So the contributions add up exactly, and two inputs share what they do only together.
This is the Aumann-Shapley rule, also known as integrated gradients.

A cause is an input with all its lags and filters, a tag of the base formula, the grade, or the batch's age. A rate
member adds up its rate over the batch. What it would have added at the first scan's inputs belongs to the age, and the
rest to the inputs that have changed since.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.config.signals import BASE
from estimand.engine.calculations import Texts, evaluate
from estimand.engine.model import Model
from estimand.models.basis import Array
from estimand.models.scan_features import ScanFeatures

GRADE, BATCH_AGE = "(grade)", "(batch age)"
STEPS = 8  # even, since the causes take their turns forwards and backwards alternately


class ExplainedScan(NamedTuple):
    """One end of the comparison."""

    features: ScanFeatures
    values: dict[str, float]
    """By the sensor's `Signals.columns`."""
    texts: Texts


def contributions(
    model: Model, settings: SensorConfig, start: ExplainedScan, end: ExplainedScan, between: Sequence[ScanFeatures] = ()
) -> dict[str, float]:
    """By cause, in lab units. `between` are some scans from `start` to `end`, where both are of one batch."""
    path = _Path(model, settings, start, end, between)
    count = len(path.causes)
    moves = np.zeros(count)
    for step in range(STEPS):
        order = np.arange(count)[:: -1 if step % 2 else 1]
        has_moved = np.arange(count + 1)[:, None] > order.argsort()
        moves[order] += np.diff(path.values((step + has_moved) / STEPS))
    return dict(zip(path.causes, moves.tolist(), strict=True))


class _Path:
    """The model's value where each cause has gone its own share of the way. `shares` is points × causes."""

    def __init__(
        self,
        model: Model,
        settings: SensorConfig,
        start: ExplainedScan,
        end: ExplainedScan,
        between: Sequence[ScanFeatures],
    ) -> None:
        self._model, self._settings = model, settings
        self._start, self._end, self._between = start, end, between
        of_base = settings.signals.formulas[BASE].names if model.ensemble.base else ()
        self._base_tags = [tag for tag in of_base if np.isfinite(start.values[tag] + end.values[tag])]
        if len(self._base_tags) < len(of_base):  # the base was inferred, so its tags did not move it
            self._base_tags = []
        tags = [GRADE if tag == model.grade_tag else tag for tag in self._base_tags]
        self.causes = list(dict.fromkeys([*model.inputs, *tags, GRADE, BATCH_AGE]))
        self._base_causes = [self.causes.index(tag) for tag in tags]
        self._owners = [*(term.input for term in model.features.terms), self.causes.index(BATCH_AGE)]

    def values(self, shares: Array) -> Array:
        model, start, end = self._model, self._start.features, self._end.features
        rows = self._rows(shares, end)
        if model.ensemble.base and self._base_tags:
            rows[:, model.ensemble.base.column] += self._moved_to_tags_of_base(shares)
        features = ScanFeatures(rows[:, -1], 0.0, rows[:, -1], rows, self._rate_totals(shares))
        old, new = (model.ensemble.uncorrected(features._replace(grade=scan.grade)) for scan in (start, end))
        values = model.scale.inverse_transform(old + shares[:, self.causes.index(GRADE)] * (new - old))
        return np.asarray(values.clip(*self._settings.limits) if self._settings.limits else values)

    def _rows(self, shares: Array, scan: ScanFeatures) -> Array:
        first = self._start.features.row
        return np.asarray(first + shares[:, self._owners] * (scan.row - first))

    def _with_ends(self, shares: Array) -> Array:
        return np.vstack([np.zeros(len(self.causes)), shares, np.ones(len(self.causes))])

    def _moved_to_tags_of_base(self, shares: Array) -> Array:
        """What to add to the base's column, so that its change comes with its tags' shares and not with its own."""
        signals, start, end = self._settings.signals, self._start, self._end
        own = dict(zip(self._base_tags, self._with_ends(shares)[:, self._base_causes].T, strict=True))
        numbers = {tag: start.values[tag] + own[tag] * (end.values[tag] - start.values[tag]) for tag in own}
        old_texts, new_texts = (dict.fromkeys(signals.texts) | dict(scan.texts) for scan in (start, end))
        old, new = (evaluate(signals.formulas[BASE].tree, numbers, texts) for texts in (old_texts, new_texts))
        switched = [own[tag] for tag in own if old_texts.get(tag) != new_texts.get(tag)]
        base = old + np.mean(switched, axis=0) * (new - old) if switched else new
        # Where the formula has no result on the way, the change so far is that of the start.
        change = np.nan_to_num(base - base[0])
        return np.asarray(change[1:-1] - shares[:, self.causes.index(BASE)] * change[-1])

    def _rate_totals(self, shares: Array) -> Array:
        start, end = self._start.features, self._end.features
        shares = self._with_ends(shares)
        added = np.zeros((len(shares), len(start.rate_totals)))
        for before, scan in pairwise(self._between):
            rows = self._rows(shares, scan)
            rows[:, -1] = scan.age
            added += self._model.ensemble.rate_steps(rows, rows[:, -1], scan.age - before.age)
        by_inputs = added - added[0]
        by_age = end.rate_totals - start.rate_totals - by_inputs[-1]
        return np.asarray(start.rate_totals + by_inputs + shares[:, [self.causes.index(BATCH_AGE)]] * by_age)[1:-1]
