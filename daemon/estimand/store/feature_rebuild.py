"""A model's features at a past scan, computed again from the record for a lab result that was sampled then.

The filters start from the last checkpoint before that scan and run over the recorded readings, which gives the live
features again. Scans of format 1 have no checkpoints, and the retention may have taken one. The filters then start
cold, so early that the start no longer shows. Results that lie close together share one run.
"""

import math
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise

from estimand.config.sensors import SensorConfig
from estimand.engine.feature_pipeline import FeaturePipeline, PipelineState
from estimand.engine.lab_matching import features_at
from estimand.engine.model import Model
from estimand.engine.scan_table import ScanTable
from estimand.models.scan_features import ScanFeatures
from estimand.store.codec import unpack
from estimand.store.readings import adapt_tables
from estimand.store.record import Record
from estimand.store.record_checkpoints import PipelineCheckpoint
from estimand.store.record_rows import ScanRow

COLD_START_MEMORIES = 25  # a first-order filter keeps 1e-11 of its start after so many time constants
MAX_COLD_START_SCANS = 200_000


def max_lookback(model: Model) -> float:
    """How many seconds of scans before a lab's sample time its features may need."""
    return model.lab_window.within + max(COLD_START_MEMORIES * model.features.memory, 2 * model.longest_batch)


class ModelPast:
    """What the record has for one model of one sensor."""

    def __init__(
        self,
        record: Record,
        sensor: str,
        settings: SensorConfig,
        model: Model,
        unwritten_rows: Sequence[ScanRow] = (),
        unwritten_checkpoints: Iterable[PipelineCheckpoint] = (),
    ) -> None:
        """The sensor's `unwritten_rows`, and any `unwritten_checkpoints`, may not have reached the file yet."""
        self._record = record
        self._sensor = sensor
        self._settings = settings
        self._model = model
        self._unwritten_rows = unwritten_rows
        self._unwritten_checkpoints = {
            one.time: one for one in unwritten_checkpoints if one.sensor == sensor and one.model == model.id
        }
        self._last_read: tuple[float, PipelineState | None] = math.nan, None

    def tables(self, start: float, end: float) -> Iterator[ScanTable]:
        """The scans from `start` to `end` inclusive, as the model would get them today."""
        recorded = self._record.tables(self._sensor, start, end, self._unwritten_rows)
        for table in adapt_tables(recorded, self._settings, self._model.inputs):
            yield table.scans

    def features(self, sample_times: Iterable[float]) -> dict[float, ScanFeatures]:
        """For a lab sampled at each of these times, where the model has a scan for it."""
        runs: list[tuple[float, list[float]]] = []  # each with its start, and the sample times that it serves
        for sampled in sorted(set(sample_times)):
            start, served = self._start_for(sampled), [sampled]
            if start is None:
                continue
            while runs and start <= runs[-1][1][-1]:
                earlier_start, earlier = runs.pop()
                start, served = min(start, earlier_start), earlier + served
            runs.append((start, served))
        found: dict[float, ScanFeatures] = {}
        for start, served in runs:
            found |= self._run(start, served)
        return found

    def last_checkpoint(self, start: float, end: float) -> tuple[float, PipelineState] | None:
        """The time and state of the last one up to `end`, unless the next was due before `start`."""
        for time in reversed(self._checkpoint_times(start, end)):
            if state := self._state_at(time):
                return time, state
        return None

    def cold_start(self, start: float, end: float) -> float:
        """From when the filters must run without a checkpoint, to be right at the scans from `start` to `end`."""
        earliest = start
        if self._settings.batch:
            for table in self.tables(start, end):
                if table.running.any():
                    row = table.running.argmax()
                    # The key is when the batch was first seen, which holds even if its start has been corrected.
                    earliest = min(start, table.times[row] - table.ages[row], table.batch_keys[row])
                    break
        else:
            earliest -= COLD_START_MEMORIES * self._model.features.memory
        return max(earliest, start - MAX_COLD_START_SCANS * self._settings.every) - self._settings.every

    def _checkpoint_times(self, start: float, end: float) -> list[float]:
        """Of those whose span reaches into `start` to `end`, in order."""
        times = self._record.checkpoint_times(self._sensor, self._model.id, start, end)
        for one in self._unwritten_checkpoints.values():
            times = [time for time in times if not one.time <= time <= one.until]  # as writing it will
            if one.time <= end and one.until >= start:
                times.append(one.time)
        return sorted(times)

    def _state_at(self, time: float) -> PipelineState | None:
        """Of the checkpoint at that time; None where there is none that can be read."""
        if time in self._unwritten_checkpoints:
            return self._unwritten_checkpoints[time].state
        if self._last_read[0] == time:  # it is read to choose where a run starts, and again to start it
            return self._last_read[1]
        if packed := self._record.checkpoint(self._sensor, self._model.id, time):
            with suppress(ValueError, TypeError, LookupError, struct.error):
                self._last_read = time, unpack(PipelineState, packed)
                return self._last_read[1]
        return None

    def _start_for(self, sampled: float) -> float | None:
        """Where a run must start to serve this lab; None where no scan is near enough to be the lab's."""
        earliest_scan = sampled - self._model.lab_window.within
        if checkpoint := self.last_checkpoint(earliest_scan, earliest_scan):
            return checkpoint[0]
        if sampled < self._oldest_scan or next(self.tables(earliest_scan, sampled), None) is None:
            return None
        return self.cold_start(earliest_scan, sampled)

    @cached_property
    def _oldest_scan(self) -> float:
        on_disk = self._record.oldest()
        return min([math.inf if on_disk is None else on_disk, *(row.time for row in self._unwritten_rows)])

    def _run(self, start: float, sample_times: list[float]) -> dict[float, ScanFeatures]:
        """Each checkpoint on the way replaces the state, as a restart or a step of the clock may have done live."""
        pipeline, within = FeaturePipeline(self._model, self._settings), self._model.lab_window.within
        checkpoints = [time for time in self._checkpoint_times(start, sample_times[-1]) if time > start]
        found = {}
        for first, stop in pairwise([start, *checkpoints, math.inf]):
            pipeline.state = self._state_at(first) or pipeline.state
            last = min(math.nextafter(stop, -math.inf), sample_times[-1])
            near = sample_times[bisect_left(sample_times, first) : bisect_right(sample_times, last + within)]
            # As in a live scan, a numerical failure leaves the labs without features.
            with suppress(ArithmeticError, ValueError):
                for sampled, features in zip(near, features_at(pipeline, self.tables(first, last), near), strict=True):
                    if features:
                        found[sampled] = features
        return found
