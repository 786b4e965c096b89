"""Whether the lab itself, and the model, can still be believed.

A lab gets the checks that an input gets: a range that was learnt in training, and a test of liveliness. Unlike an
input, it has a second opinion in the model. A result far outside the range is a fault unless the model expected it,
and a run of equal results is one only if the model says that the quality moved, or did not leap with the lab.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from estimand.config.connections import Tag
from estimand.config.sensors import SensorConfig
from estimand.engine.model import Model
from estimand.engine.types import ABSURD, LabResult
from estimand.models.ensemble import NORMAL_QUANTILE
from estimand.models.ensemble_update import OUTLIER
from estimand.models.scan_features import ScanFeatures

MOVED = NORMAL_QUANTILE  # usual errors, by which the model must have moved while the lab stood still
NEAR_ZERO = 0.1  # of a positive quality's least result, or of its estimate
FAILING = ((8, 2.0, 1.0), (30, 1.5, 0.75))
"""Over so many labs, the model fails with this multiple of the error of holding the last lab, if its error is also at
least this multiple of its usual one."""
MAX_SCORED_LABS = max(count for count, _, _ in FAILING)


class LabAtScan(Protocol):
    """A result with the features at its sample time."""

    @property
    def lab(self) -> LabResult: ...

    @property
    def features(self) -> ScanFeatures: ...


class ScoredLab(NamedTuple):
    """In standardised units."""

    error: float
    hold_error: float
    """Of the result before it, taken as the estimate."""


class LabChecks:
    """One model's checks of its lab tag. The tag's own settings go before what was learnt."""

    def __init__(self, model: Model, settings: SensorConfig, tag: Tag) -> None:
        self._model = model
        self._learnt = model.lab_limits
        self._bounds = tag.range, settings.limits
        self._has_range = tag.range is not None
        self._frozen_after = tag.frozen_after

    def possible(self, value: float) -> bool:
        """By the config alone."""
        return is_possible(value, *self._bounds, log=self._model.scale.log)

    def possible_assay(self, value: float) -> bool:
        """The sensor's `limits` are those of the final quality, which an in-process assay need not keep."""
        return is_possible(value, self._bounds[0], log=self._model.scale.log)

    def believable(self, value: float, expected: float, *, surprising: bool) -> bool:
        """Within the learnt range, or foreseen by the model. The tag's own `range` takes the learnt one's place."""
        low, high = self._learnt.low, self._learnt.high
        if self._has_range or low <= value <= high:
            return True
        # A wide interval may reach down to zero, but that does not foresee a zero.
        near_zero = low > 0 and value < min(low, NEAR_ZERO * expected)
        return not (surprising or near_zero)

    def repeats(self, lab: LabResult, before: LabResult) -> bool:
        return (
            lab.value is not None and before.value is not None and abs(lab.value - before.value) <= self._learnt.noise
        )

    def stuck(self, run: Sequence[LabAtScan], before: LabAtScan | None) -> bool:
        """Whether these results, each of which repeats the one before, come from a lab or analyser that is stuck."""
        if self._frozen_after is not None:
            return run[-1].lab.sampled - run[0].lab.sampled > self._frozen_after
        if len(run) - 1 <= self._learnt.max_repeats:
            return False
        usual_error = self._model.usual_error
        lowest = highest = self._residual(run[0])
        # A dead analyser often leaps to the end of its scale, and rests there.
        if before and abs(lowest - self._residual(before)) > OUTLIER * usual_error:
            return True
        for entry in run[1:]:
            residual = self._residual(entry)
            lowest, highest = min(lowest, residual), max(highest, residual)
            if highest - lowest > MOVED * usual_error:
                return True
        return False

    def _residual(self, entry: LabAtScan) -> float:
        """The result less the uncorrected estimate, standardised."""
        model = self._model
        if entry.lab.value is None or not self.possible(entry.lab.value):
            return math.nan  # which is never beyond a limit
        uncorrected = model.ensemble.uncorrected(entry.features)
        return float(model.scale.transform(entry.lab.value) - uncorrected)


def model_fails(labs: Sequence[ScoredLab], usual_error: float) -> bool:
    """Whether the model has lately done clearly worse than holding the last lab."""
    for count, multiple, least in FAILING:
        if len(labs) >= count:
            # The worst is left out: one lab, such as the first after two typos, must not decide.
            others = sorted(labs[-count:], key=lambda lab: abs(lab.error))[:-1]
            own, hold = (math.hypot(*errors) / math.sqrt(count - 1) for errors in zip(*others, strict=True))
            if own > multiple * hold and own > least * usual_error:
                return True
    return False


def is_possible(value: float, *bounds: tuple[float, float] | None, log: bool) -> bool:
    within = all(low <= value <= high for low, high in filter(None, bounds))
    return within and (value > 0 or not log) and abs(value) < ABSURD
