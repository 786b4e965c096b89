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
SETTLED = 10  # times the filters' memory
MOMENTS_AT_ONCE = 500


class Backfill:
    def __init__(self, run: ModelRunner, settings: SensorConfig, folder: Path) -> None:
        self.run = run
        self.judgements: list[VerdictRow] = []
        self.scans = 0
        self._settings, self._folder = settings, folder

    def from_record(self, labs: list[LabResult], end: float) -> None:
        """Up to the scan at `end`. `labs` are the results that the model has yet to take."""
        run, model, within = self.run, self.run.model, self.run.model.lab_window.within
        # A connection that is in the middle of a read cannot write.
        with closing(Record(self._folder)) as record, closing(Record(self._folder)) as writer:
            start, blank = self._span(record, end)
            due = readings(record.scans(run.sensor, start, end), self._settings, model.inputs)
            first = []
            for reading in due:
                if reading.time > blank:
                    first.append(reading)
                    break
                self._scan(reading)
            for lab in labs:
                recorded = run.corrector.state.horizon < lab.sampled <= blank + within
                run.labs.add(lab, record.recall(run.sensor, model.id, lab.sampled, within) if recorded else None)
            for part in first, due:
                self._follow(part, writer, end - HORIZON)

    def from_memory(self, fresh: list[Reading]) -> None:
        with closing(Record(self._folder)) as writer:
            self._follow(fresh, writer, fresh[0].time)

    def _span(self, record: Record, end: float) -> tuple[float, float]:
        """Where to start, and from where on the record lacks this model's moments."""
        name, model = self.run.sensor, self.run.model
        limit = end - MAX_SCANS * self._settings.every
        blank = record.reach_back(name, max(min(model.initial_state.time, end), limit), end, MAX_SCANS)
        if last := record.recall(name, model.id, end, end - blank):
            blank = last.time
        start = blank - SETTLED * model.features.memory
        if self._settings.batch:
            there = record.at(name, blank, changes=False)
            start = there.reading.time - there.reading.batch.age if there and there.reading else blank
        return record.reach_back(name, max(start, limit), end, MAX_SCANS), blank

    def _follow(self, due: Iterable[Reading], writer: Record, keep_from: float) -> None:
        moments: list[ScanFeatures] = []
        for reading in due:
            if (moment := self._scan(reading)) and moment.time >= keep_from:
                moments.append(moment)
            if len(moments) == MOMENTS_AT_ONCE:
                writer.add_moments(self.run.sensor, self.run.model.id, moments)
                moments = []
        writer.add_moments(self.run.sensor, self.run.model.id, moments)

    def _scan(self, reading: Reading) -> ScanFeatures | None:
        self.scans += 1
        # As in a live scan, a numerical failure costs only that scan.
        with suppress(ArithmeticError, ValueError):
            _, moment, outcomes = self.run.scan(reading)
            self.judgements += [VerdictRow(outcome, reading.time, False) for outcome in outcomes]
            return moment
        return None
