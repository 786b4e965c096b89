"""A running batch against the band of the good ones: its deviation, and whether it is out of step with its age."""

import math
from typing import NamedTuple

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.config.signals import BASE
from estimand.engine.model import Model
from estimand.engine.scan_table import ScanBlock
from estimand.models.basis import Array
from estimand.models.batch_band import PERSISTENCE_SCANS, BatchBand, lasting
from estimand.models.per_scan import PerScan, is_block
from estimand.models.scan_features import ScanFeatures

MAX_NAMED = 5


class MonitorState(NamedTuple):
    """Of one batch, after a scan."""

    batch_key: float = math.nan
    recent_scores: Array = np.zeros((0, 0))
    step_level: float = 0.0
    """How often the score for another age has doubled, counting its passing of the limit as once."""
    out_of_step_at: float = -math.inf
    """When it last did."""
    alarm_start: float = -math.inf
    alarm_end: float = -math.inf
    """The first and last scan of the latest alarm."""


class Deviation(NamedTuple):
    """Over a block, with a row also for a single scan."""

    by_input: Array
    """Scans × inputs. Above 1 is an alarm; NaN where too few good batches had that age."""
    inputs: tuple[str, ...]
    out_of_step_at: PerScan = -math.inf
    alarm_start: PerScan = -math.inf
    """For each scan, since when the batch is out of step, and since when an alarm lasts or lingers; else −∞."""

    @property
    def values(self) -> Array:
        return np.asarray(self.by_input.max(axis=1))

    def deviating(self, row: int) -> tuple[str, ...]:
        """The greatest first."""
        own = self.by_input[row]
        return tuple(self.inputs[at] for at in np.argsort(-own, kind="stable")[:MAX_NAMED].tolist() if own[at] > 1)


def by_input(band: BatchBand, scores: Array, ages: Array) -> Array:
    """From lasting scores over their limits: the greater of each input's two, or NaN at an age that the band lacks."""
    width = scores.shape[1] // 2
    return np.where(band.covers(ages)[:, None], np.maximum(scores[:, :width], scores[:, width:-1]), np.nan)


class BatchMonitor:
    """No lab has a say in it, and it reads the inputs as they are: a lost one is left out, and not inferred."""

    def __init__(self, model: Model, settings: SensorConfig) -> None:
        self._bands = model.bands
        self._every = settings.every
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
        deviations = by_input(band, lasting_scores, ages)

        # What an alarm has done to the batch is taken to linger for as long again.
        start, end, alarm_starts = state.alarm_start, state.alarm_end, []
        for time, is_alarm in zip(times.tolist(), (deviations.max(axis=1) > 1).tolist(), strict=True):
            lingers = time - end <= end - start
            if is_alarm:
                start, end = start if lingers or time - end < 1.5 * self._every else time, time
            alarm_starts.append(start if is_alarm or lingers else -math.inf)
        self.state = MonitorState(state.batch_key, recent, levels.item(-1), since.item(-1), start, end)
        if is_block(features.time):
            return Deviation(deviations, self._inputs, since, np.array(alarm_starts))
        return Deviation(deviations, self._inputs, since.item(), alarm_starts[0])

    def shift(self, step: float) -> None:
        """The clock has been stepped by `step` seconds; negative is backwards."""
        times = {name: getattr(self.state, name) + step for name in ("out_of_step_at", "alarm_start", "alarm_end")}
        self.state = self.state._replace(**times)
