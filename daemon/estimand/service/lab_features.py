"""Finds the features of the scan at which a lab result was sampled, on a thread of its own, since that can be slow."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import NamedTuple

from estimand.config.sensors import SensorConfig
from estimand.engine.model_runner import ModelRunner
from estimand.engine.types import LabResult
from estimand.models.scan_features import ScanFeatures
from estimand.service.lab_blocks import LabBlocks
from estimand.service.sensor_runtime import SensorRuntime
from estimand.service.store_writer import STALLED_SECONDS, StoreWriter
from estimand.service.worker_thread import WorkerThread
from estimand.store.feature_rebuild import ModelPast, max_lookback
from estimand.store.record import Record
from estimand.store.record_checkpoints import PipelineCheckpoint
from estimand.store.record_rows import ScanRow

WAITING_FOR_FEATURES = "waiting for features"

FeaturesByTime = dict[float, ScanFeatures]


class _Request(NamedTuple):
    runner: ModelRunner
    settings: SensorConfig
    sample_times: list[float]
    last_scan: float
    """The time of the sensor's last scan when the request was made."""


class LabFeatures:
    """Rebuilds them from the record, and from the scans that still wait for the disk."""

    def __init__(self, writer: StoreWriter, blocks: LabBlocks) -> None:
        self._writer = writer
        self._blocks = blocks
        self._thread = WorkerThread("lab features")

    async def find(
        self, labs: Mapping[ModelRunner, list[LabResult]], runtimes: Mapping[str, SensorRuntime]
    ) -> dict[ModelRunner, FeaturesByTime] | None:
        """Good up to each sensor's last scan at the moment when this returns. None if they cannot be read yet."""
        waiting = [one.sensor for one, own in labs.items() if own and one is runtimes[one.sensor].sensor.live]
        self._blocks.set(WAITING_FOR_FEATURES, waiting, grace_seconds=STALLED_SECONDS)
        found = await self._search(labs, runtimes)
        self._blocks.set(WAITING_FOR_FEATURES, waiting if found is None else ())
        return found

    async def _search(
        self, labs: Mapping[ModelRunner, list[LabResult]], runtimes: Mapping[str, SensorRuntime]
    ) -> dict[ModelRunner, FeaturesByTime] | None:
        found: dict[ModelRunner, FeaturesByTime] = {runner: {} for runner in labs}
        wanted = {runner: [lab.sampled for lab in own if runner.needs_features(lab)] for runner, own in labs.items()}
        first_scans = [min(times) - max_lookback(runner.model) for runner, times in wanted.items() if times]
        if min(first_scans, default=math.inf) < self._writer.record.salvaged_since:
            return None
        replacements = self._writer.record.replacements
        asked: dict[ModelRunner, _Request] = {}
        while any(wanted.values()):
            requests = [
                _Request(runner, runtimes[runner.sensor].sensor.settings, times, _last_scan(runtimes[runner.sensor]))
                for runner, times in wanted.items()
                if times
            ]
            job = partial(self._rebuild, requests, self._writer.unwritten(), self._writer.unwritten_checkpoints())
            answers = await self._writer.try_run("read the scans of lab results", job, self._thread)
            if answers is None or self._writer.record.replacements != replacements:
                return None
            for request, features in zip(requests, answers, strict=True):
                found[request.runner] |= features
                earlier = asked.get(request.runner, request)
                asked[request.runner] = request._replace(sample_times=earlier.sample_times)
            # Scans have gone on meanwhile. A sample time that they have passed belongs to one of them, so ask again.
            wanted = {
                runner: [time for time in times if last_scan < time < _last_scan(runtimes[runner.sensor])]
                for runner, _, times, last_scan in asked.values()
            }
        return found

    def _rebuild(
        self, requests: list[_Request], rows: list[ScanRow], checkpoints: list[PipelineCheckpoint]
    ) -> list[FeaturesByTime]:
        rows_by_sensor: defaultdict[str, list[ScanRow]] = defaultdict(list)
        for row in rows:
            rows_by_sensor[row.series.sensor].append(row)
        answers = []
        with closing(Record(self._writer.record.path.parent)) as record:
            for runner, settings, sample_times, _ in requests:
                past = ModelPast(
                    record, runner.sensor, settings, runner.model, rows_by_sensor[runner.sensor], checkpoints
                )
                answers.append(past.features(sample_times))
        return answers


def _last_scan(runtime: SensorRuntime) -> float:
    return runtime.last_scan.reading.time if runtime.last_scan else -math.inf
