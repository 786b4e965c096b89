"""When the state of a model's filters goes into the record."""

from typing import NamedTuple, Self

from estimand.engine.feature_pipeline import PipelineState
from estimand.engine.sensor import Scan

MAX_BYTES_PER_SCAN = 8  # that one model's checkpoints add to the record
MIN_SCANS_BETWEEN = 1000
OVERHEAD_BYTES = 1000  # besides a state's arrays


class PipelineCheckpoint(NamedTuple):
    """The state of a model's filters just before its scan at `time`."""

    sensor: str
    model: str
    time: float
    until: float
    """The first scan from this time on gets the next checkpoint."""
    state: PipelineState

    @classmethod
    def of(cls, sensor: str, model: str, time: float, every: float, state: PipelineState) -> Self:
        """A large state, as from a long lag, is stored seldom."""
        size = OVERHEAD_BYTES
        for memory in filter(None, (state.actual, state.alternative)):
            size += memory.filters.history.nbytes + memory.filters.values.nbytes + memory.rate_totals.nbytes
        return cls(sensor, model, time, time + every * max(size // MAX_BYTES_PER_SCAN, MIN_SCANS_BETWEEN), state)


class CheckpointSchedule:
    """Gives a model a checkpoint when one is due, and whenever its state is not the one that its last scan left.

    The second rule covers a start, a reload, a step of the clock and the end of a backfill.
    """

    def __init__(self) -> None:
        self._last: dict[str, dict[str, tuple[PipelineState | None, float]]] = {}
        """By sensor and model: the state after the last scan, and when the next checkpoint is due."""

    def after(self, scan: Scan, every: float) -> list[PipelineCheckpoint]:
        sensor, time = scan.estimate.sensor, scan.reading.time
        before = self._last.get(sensor, {})
        now = self._last[sensor] = {}
        checkpoints = []
        for model, result in scan.results.items():
            state, due = before.get(model, (None, time))
            if result.state_before and (result.state_before is not state or time >= due):
                checkpoints.append(PipelineCheckpoint.of(sensor, model, time, every, result.state_before))
                due = checkpoints[-1].until
            now[model] = (result.state_after, due)
        return checkpoints
