"""Bring a model that starts late to where it would be had it run all along. This runs on a thread of its own."""

from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from estimand.config.sensors import SensorConfig
from estimand.engine.correction import HORIZON
from estimand.engine.model_runner import ModelRunner
from estimand.engine.scanner import Reading
from estimand.engine.types import LabResult
from estimand.models.ensemble import ScanFeatures
from estimand.store.ledger import VerdictRow
from estimand.store.readings import readings
from estimand.store.record import Record

MAX_SCANS = 200_000
SETTLING_MEMORIES = 10  # times the filters' memory
FEATURE_ROWS_AT_ONCE = 500


class Backfill:
    """Runs one model over past readings, and stores its features for the lab results that are still to come."""

    def __init__(self, runner: ModelRunner, settings: SensorConfig, folder: Path) -> None:
        self.runner = runner
        self.verdicts: list[VerdictRow] = []
        self.scans = 0
        self._settings = settings
        self._folder = folder

    def from_record(self, labs: list[LabResult], end: float) -> None:
        """Up to the scan at `end`. `labs` are the results that the model has yet to take."""
        runner, model, within = self.runner, self.runner.model, self.runner.model.lab_window.within
        # A connection that is in the middle of a read cannot write.
        with closing(Record(self._folder)) as record, closing(Record(self._folder)) as writer:
            start, features_end = self._span(record, end)
            to_scan = readings(record.scans(runner.sensor, start, end), self._settings, model.inputs)
            first = []
            for reading in to_scan:
                if reading.time > features_end:
                    first.append(reading)
                    break
                self._scan(reading)
            for lab in labs:
                recorded = runner.corrector.state.horizon < lab.sampled <= features_end + within
                runner.labs.add(lab, record.recall(runner.sensor, model.id, lab.sampled, within) if recorded else None)
            for part in first, to_scan:
                self._scan_and_store(part, writer, end - HORIZON)

    def from_memory(self, new_readings: list[Reading]) -> None:
        with closing(Record(self._folder)) as writer:
            self._scan_and_store(new_readings, writer, new_readings[0].time)

    def _span(self, record: Record, end: float) -> tuple[float, float]:
        """Where to start, and from where on the record lacks this model's features."""
        name, model = self.runner.sensor, self.runner.model
        limit = end - MAX_SCANS * self._settings.every
        features_end = record.reach_back(name, max(min(model.initial_state.time, end), limit), end, MAX_SCANS)
        if last := record.recall(name, model.id, end, end - features_end):
            features_end = last.time
        start = features_end - SETTLING_MEMORIES * model.features.memory
        if self._settings.batch:
            scan = record.at(name, features_end, changes=False)
            start = scan.reading.time - scan.reading.batch.age if scan and scan.reading else features_end
        return record.reach_back(name, max(start, limit), end, MAX_SCANS), features_end

    def _scan_and_store(self, to_scan: Iterable[Reading], writer: Record, keep_from: float) -> None:
        feature_rows: list[ScanFeatures] = []
        for reading in to_scan:
            if (features := self._scan(reading)) and features.time >= keep_from:
                feature_rows.append(features)
            if len(feature_rows) == FEATURE_ROWS_AT_ONCE:
                writer.add_moments(self.runner.sensor, self.runner.model.id, feature_rows)
                feature_rows = []
        writer.add_moments(self.runner.sensor, self.runner.model.id, feature_rows)

    def _scan(self, reading: Reading) -> ScanFeatures | None:
        self.scans += 1
        # As in a live scan, a numerical failure costs only that scan.
        with suppress(ArithmeticError, ValueError):
            _, features, outcomes, _ = self.runner.scan(reading)
            self.verdicts += [VerdictRow(outcome, reading.time, False) for outcome in outcomes]
            return features
        return None
