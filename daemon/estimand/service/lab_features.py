"""Finds the features of the scan at which a lab result was sampled, on a thread of its own, since that can be slow."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import NamedTuple

from estimand.config.sensors import SensorConfig
from estimand.engine.model_runner import ModelRunner
from estimand.engine.types import LabResult
from estimand.models.ensemble import ScanFeatures
from estimand.service.sensor_runtime import SensorRuntime
from estimand.service.store_writer import StoreWriter
from estimand.service.worker_thread import WorkerThread
from estimand.store.feature_rebuild import ModelPast
from estimand.store.record import Record
from estimand.store.record_checkpoints import PipelineCheckpoint
from estimand.store.record_chunks import DamagedScansError, ScanRow

FeaturesByTime = dict[float, ScanFeatures]

log = logging.getLogger(__name__)


class _Request(NamedTuple):
    runner: ModelRunner
    settings: SensorConfig
    sample_times: list[float]
    last_scan: float
    """The time of the sensor's last scan when the request was made."""


class LabFeatures:
    """Rebuilds them from the record, and from the scans that still wait for the disk."""

    def __init__(self, writer: StoreWriter) -> None:
        self._writer = writer
        self._thread = WorkerThread("lab features")

    async def find(
        self, labs: Mapping[ModelRunner, list[LabResult]], runtimes: Mapping[str, SensorRuntime]
    ) -> dict[ModelRunner, FeaturesByTime] | None:
        """Good up to each sensor's last scan at the moment when this returns. None if the disk fails."""
        found: dict[ModelRunner, FeaturesByTime] = {runner: {} for runner in labs}
        wanted = {runner: [lab.sampled for lab in own if runner.needs_features(lab)] for runner, own in labs.items()}
        asked: dict[ModelRunner, _Request] = {}
        while any(wanted.values()):
            requests = [
                _Request(runner, runtimes[runner.sensor].sensor.settings, times, _last_scan(runtimes[runner.sensor]))
                for runner, times in wanted.items()
                if times
            ]
            job = partial(self._rebuild, requests, self._writer.unwritten(), self._writer.unwritten_checkpoints())
            answers = await self._writer.try_run("read the scans of lab results", job, self._thread)
            if answers is None:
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
                try:
                    answers.append(past.features(sample_times))
                except DamagedScansError as error:  # to try again would hold up every later result for good
                    log.error("%s: %s; lab results that need them are not used", record.path, error)
                    answers.append({})
        return answers


def _last_scan(runtime: SensorRuntime) -> float:
    return runtime.last_scan.reading.time if runtime.last_scan else -math.inf
