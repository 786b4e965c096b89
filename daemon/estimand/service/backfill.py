"""Bring a model that starts late to where it would be had it run all along. This runs on a thread of its own."""

import math
from collections import deque
from collections.abc import Collection
from contextlib import closing
from functools import partial
from pathlib import Path

from estimand.config.sensors import SensorConfig
from estimand.engine.model_runner import ModelRunner
from estimand.engine.scan_table import ScanTable
from estimand.engine.scanner import Reading
from estimand.engine.types import LabResult
from estimand.models.per_scan import first
from estimand.service.worker_thread import WorkerThread
from estimand.store.feature_rebuild import ModelPast
from estimand.store.record import Record
from estimand.store.record_checkpoints import PipelineCheckpoint
from estimand.store.verdicts import VerdictRow

MAX_SCANS = 200_000


class Backfill:
    """Runs one model over past readings. It writes nothing, and leaves its verdicts and checkpoints to the caller."""

    def __init__(self, runner: ModelRunner, settings: SensorConfig, folder: Path) -> None:
        self.runner = runner
        self.verdicts: list[VerdictRow] = []
        self.checkpoints: list[PipelineCheckpoint] = []
        """For the lab results that were sampled in that past and are still to come."""
        self.scans = 0
        self._settings = settings
        self._folder = folder
        self._next_checkpoint = -math.inf

    def from_record(self, labs: list[LabResult], end: float, changed_after: float | None = None) -> None:
        """From where its training or its last run ended, up to the scan at `end`. It has yet to take `labs`.

        Where the record has been `changed_after` some time, it runs from there instead.
        """
        runner, model = self.runner, self.runner.model
        limit = end - MAX_SCANS * self._settings.every
        start = max(min(model.initial_state.time, end), limit) if changed_after is None else changed_after
        latest_start = end if changed_after is None else start
        if runner.analyser:
            taken_until = min(max(start, runner.analyser.own.cycle_at), latest_start)
            start = latest_start = taken_until - runner.analyser.signal.warm_up
        with closing(Record(self._folder)) as record:
            past = ModelPast(record, runner.sensor, self._settings, model)
            if checkpoint := past.last_checkpoint(start, latest_start):
                start, runner.pipeline.state = checkpoint
                earlier = [lab for lab in labs if lab.sampled <= start + model.lab_window.within]
                features = past.features(lab.sampled for lab in earlier if runner.needs_features(lab))
            else:
                self._next_checkpoint = start  # none while the cold start still shows
                start, features = max(past.cold_start(start, end), limit), {}
            for lab in labs:
                runner.labs.add(lab, features.get(lab.sampled))
            for table in past.tables(start, end):
                self._run(table)

    def from_memory(self, new_readings: list[Reading]) -> None:
        self._run(ScanTable.of(new_readings))

    def _run(self, table: ScanTable) -> None:
        runner = self.runner
        state = runner.pipeline.state
        for block in runner.run(table):
            time = first(block.time)
            if time >= self._next_checkpoint:
                checkpoint = PipelineCheckpoint.of(runner.sensor, runner.model.id, time, self._settings.every, state)
                self.checkpoints.append(checkpoint)
                self._next_checkpoint = checkpoint.until
            self.verdicts += [VerdictRow(outcome, time, False) for outcome in block.outcomes]
            state = runner.pipeline.state
        self.scans += len(table)


async def catch_up(backfills: Collection[Backfill], new: deque[Reading], end: float, thread: WorkerThread) -> None:
    """Run them over the scans made since `end`, until they are level with the sensor."""
    while readings := [reading for reading in new if reading.time > end]:
        new.clear()
        for backfill in backfills:
            await thread.run(partial(backfill.from_memory, readings))
