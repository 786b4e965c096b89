"""A running batch against the band of the good ones: its deviation, and whether it is out of step with its age."""

import math
from typing import NamedTuple

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.config.signals import BASE
from estimand.engine.model import Model
from estimand.engine.scan_table import ScanBlock
from estimand.models.basis import Array
from estimand.models.batch_band import PERSISTENCE_SCANS, lasting
from estimand.models.ensemble import ScanFeatures
from estimand.models.per_scan import PerScan, is_block

MAX_NAMED = 5


class MonitorState(NamedTuple):
    """Of one batch, after a scan."""

    batch_key: float = math.nan
    recent_scores: Array = np.zeros((0, 0))
    step_level: float = 0.0
    """How often the score for another age has doubled, counting its passing of the limit as once."""
    out_of_step_at: float = -math.inf
    """When it last did."""


class Deviation(NamedTuple):
    """Over a block, with a row also for a single scan."""

    by_input: Array
    """Scans × inputs. Above 1 is an alarm; NaN where too few good batches had that age."""
    inputs: tuple[str, ...]
    out_of_step_at: PerScan = -math.inf
    """For each scan; a lab from after this time can bear the model out again."""

    @property
    def values(self) -> Array:
        return np.asarray(self.by_input.max(axis=1))

    def deviating(self, row: int) -> tuple[str, ...]:
        """The greatest first."""
        own = self.by_input[row]
        return tuple(self.inputs[at] for at in np.argsort(-own, kind="stable")[:MAX_NAMED].tolist() if own[at] > 1)


def by_input(scores: Array) -> Array:
    """From lasting scores over their limits: the greater of each input's two."""
    width = scores.shape[1] // 2
    return np.maximum(scores[:, :width], scores[:, width:-1])


class BatchMonitor:
    """No lab has a say in it, and it reads the inputs as they are: a lost one is left out, and not inferred."""

    def __init__(self, model: Model, settings: SensorConfig) -> None:
        self._bands = model.bands
        self._inputs = tuple(tag for tag in model.inputs if tag != BASE)
        self._columns = np.array([settings.signals.columns.index(tag) for tag in self._inputs])
        self.state = MonitorState()

    def advance(self, block: ScanBlock, features: ScanFeatures) -> Deviation | None:
        """None for a grade with too few past batches."""
        band, state = self._bands.get(features.grade or ""), self.state
        if band is None:
            return None
        if state.batch_key != features.batch_key:
            state = MonitorState(features.batch_key, np.zeros((PERSISTENCE_SCANS - 1, len(band.limits))))
        times, ages = np.atleast_1d(features.time), np.atleast_1d(features.age)
        scores = band.scores(np.atleast_2d(block.values).take(self._columns, axis=1), ages) / band.limits
        lasting_scores = lasting(scores, state.recent_scores)

        levels = np.floor(np.log2(np.maximum(2 * lasting_scores[:, -1], 1.0)))
        levels = np.maximum.accumulate(np.append(state.step_level, levels))
        since = np.maximum.accumulate(np.where(np.diff(levels) > 0, times, state.out_of_step_at))
        recent = np.concatenate([state.recent_scores, scores])[1 - PERSISTENCE_SCANS :].copy()
        self.state = MonitorState(state.batch_key, recent, levels.item(-1), since.item(-1))

        deviations = np.where(band.covers(ages)[:, None], by_input(lasting_scores), np.nan)
        return Deviation(deviations, self._inputs, since if is_block(features.time) else since.item())

    def shift(self, step: float) -> None:
        """The clock has been stepped by `step` seconds; negative is backwards."""
        self.state = self.state._replace(out_of_step_at=self.state.out_of_step_at + step)
