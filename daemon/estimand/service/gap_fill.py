"""Fills one gap of one sensor. The sensor goes on scanning meanwhile, and nothing here reaches the plant.

1. The missed scans are made from the history (`gap_scans.py`), and go into the record.
2. The running batch takes the start that the history shows.
3. Each model's filters run over the mended record, and the live ones go on from there.
4. An analyser's results from the gap are taken, and the labs sampled since it began are matched with their scans again.
"""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from estimand.config.root import Config
from estimand.engine.batch_tracking import DEBOUNCE_SCANS, NETWORK_JITTER, BatchContext
from estimand.engine.feature_pipeline import OVERRUN
from estimand.engine.features import MAX_BRIDGED_MEMORIES
from estimand.engine.model import Model
from estimand.engine.model_runner import ModelRunner
from estimand.engine.scanner import Reading, Scanner
from estimand.engine.types import Reason
from estimand.history.series import History, Series
from estimand.links.history import HistoryReader, NoHistoryError, in_windows
from estimand.service.backfill import MAX_SCANS, Backfill, catch_up
from estimand.service.gap_scans import (
    ABSENT,
    KNOWN_BATCH,
    GapScanner,
    HistorySource,
    filled_rows,
    is_same_batch,
    replaced_row,
)
from estimand.service.lab_intake import LabIntake
from estimand.service.sensor_runtime import SensorRuntime
from estimand.service.store_writer import StoreWriter
from estimand.service.worker_thread import WorkerThread
from estimand.store.record import Record
from estimand.store.record_chunks import RecordedScan
from estimand.store.record_rows import ScanRow
from estimand.store.verdicts import VerdictRow
from estimand.times import format_duration, scan_after

MAX_ROWS_AT_ONCE = 2000


@dataclass
class Gap:
    """A time in which a sensor lacked some of its tags."""

    lost_at: float
    """The last time at which it may still have had them."""
    ends_at: float
    """By when it has them again."""
    tags: frozenset[str]


class GapFill:
    """The steps above. Whatever is slow runs on `thread`."""

    def __init__(
        self,
        runtime: SensorRuntime,
        model: Model,
        config: Config,
        gap: Gap,
        writer: StoreWriter,
        labs: LabIntake,
        thread: WorkerThread,
    ) -> None:
        self._runtime = runtime
        self._sensor = runtime.sensor
        self._every = runtime.sensor.settings.every
        self._model = model
        self._config = config
        self._gap = gap
        self._writer = writer
        self._labs = labs
        self._thread = thread
        self._folder = writer.record.path.parent
        self._last_whole: Reading | None = None
        self.start = gap.lost_at
        """The scans after this time are filled."""

    async def find_start(self) -> bool:
        """Says whether any scan is to be filled."""
        await self._writer.flush(scans_only=True)
        await self._writer.run_on_record(self._find_start, self._thread)
        return await self._writer.run_on_record(self._lacks_scans, self._thread)

    async def run(self, readers: Mapping[HistoryReader, list[str]], ensure_current: Callable[[], None]) -> int:
        """Each reader with the tags that it has. Gives the number of scans filled, or raises NoHistoryError.

        So does `ensure_current`, once the fill is out of date.
        """
        sources = [await self._checked_source(reader, tags) for reader, tags in readers.items()]
        scanner = Scanner(self._sensor.name, self._config, self._model.tag_limits)
        scanner.checks.restore(self._sensor.scanner.checks.checkpoint())  # or a frozen input would thaw
        if self._last_whole:
            scanner.resume_batch(self._last_whole.batch, self._last_whole.time)
        gap_scanner = GapScanner(scanner, sources, self._every, self.start, self._gap.ends_at)
        at_end = await self._writer.run_on_record(partial(self._recorded_at, self._gap.ends_at), self._thread)

        count = 0
        streams = {tag: self._samples(reader, tag) for reader, tags in readers.items() for tag in tags}
        async for until, window in in_windows(streams):
            ensure_current()
            count += await self._record_window(gap_scanner, window, until)
        ensure_current()
        if at_end and gap_scanner.last:
            await self._correct_batch(at_end.batch, gap_scanner.last)
        if count:
            await self._rerun_filters(ensure_current)
        return count

    # Where the gap is

    def _find_start(self) -> None:
        """The last scan that had the tags and knew its batch. Without one, as far back as the models remember."""
        model, gap = self._model, self._gap
        memory = max(MAX_BRIDGED_MEMORIES * model.features.memory, OVERRUN * model.longest_batch)
        earliest = gap.ends_at - MAX_SCANS * self._every
        with closing(Record(self._folder)) as record:
            last = record.at(self._sensor.name, gap.lost_at, changes=False)
            end = last.estimate.time if last else gap.ends_at
            self.start = max(end - memory - self._every, earliest)
            if last and last.reading and self._is_whole(last) and end >= earliest:
                self._last_whole = last.reading  # nearly always, and it saves reading the rest
            elif last:
                for scan in record.scans(self._sensor.name, self.start, end):
                    self._last_whole = scan.reading if self._is_whole(scan) else self._last_whole
        if self._last_whole:
            self.start = self._last_whole.time

    def _is_whole(self, scan: RecordedScan) -> bool:
        if not scan.reading or scan.reading.batch.reason not in KNOWN_BATCH:
            return False
        health = [code for tag, code in zip(scan.inputs, scan.reading.health, strict=True) if tag in self._gap.tags]
        return not health or not np.isin(health, ABSENT).all()

    def _lacks_scans(self) -> bool:
        """A short break may fall between two scans."""
        expected = scan_after(self.start, self._every)
        with closing(Record(self._folder)) as record:
            for scan in record.scans(self._sensor.name, expected, self._gap.ends_at):
                if scan.reading:
                    if scan.reading.time > expected or not self._is_whole(scan):
                        return True
                    expected = scan_after(scan.reading.time, self._every)
        return expected <= self._gap.ends_at

    def _recorded_at(self, time: float) -> Reading | None:
        with closing(Record(self._folder)) as record:
            scan = record.at(self._sensor.name, time, changes=False)
        return scan.reading if scan and scan.estimate.time > self.start else None

    def _recorded(self, start: float, end: float) -> dict[float, RecordedScan]:
        """By time, the scans that the sensor made with its present inputs."""
        series = self._runtime.series
        with closing(Record(self._folder)) as record:
            scans = record.scans(series.sensor, start, end)
            return {scan.estimate.time: scan for scan in scans if scan.reading and scan.inputs == series.inputs}

    # Step 1

    async def _checked_source(self, reader: HistoryReader, tags: list[str]) -> HistorySource:
        """History is of use only if its stamps follow the server's clock, and it reaches the end of the gap."""
        lead, started = reader.clock
        used = self._sensor.scanner.signals.behind(*self._model.inputs)
        inputs = [tag for tag in tags if tag in used]
        usual_silence = min((self._model.tag_limits[tag].stale_after for tag in inputs), default=np.inf)
        max_silence = max(usual_silence, DEBOUNCE_SCANS * self._every, NETWORK_JITTER)
        age = time.time() - (await reader.newest_stamp(tags) - lead)
        if age < -NETWORK_JITTER or age > max_silence:
            distance = format_duration(round(abs(age))) if np.isfinite(age) else "far"
            raise NoHistoryError(f"the newest stamp of its tags is {distance} from the server's present time")
        if not inputs:  # a batch tag alone is silent for hours, so only the server's own word counts
            if started - lead > self.start:
                raise NoHistoryError("the server has been restarted, and may have missed a batch's start")
            return HistorySource(tags, max_silence, started - lead)
        for tag in inputs:
            if await reader.last_stored(tag, time.time() + lead) - lead >= self._gap.ends_at - max_silence:
                return HistorySource(tags, max_silence, started - lead)
        raise NoHistoryError("the server's history does not reach the end of the gap")

    async def _samples(self, reader: HistoryReader, tag: str) -> AsyncIterator[Series]:
        lead = reader.clock.lead
        async for series in reader.samples(tag, self.start + lead, self._gap.ends_at + lead):
            yield Series(series.times - lead, series.values)

    async def _record_window(self, gap_scanner: GapScanner, window: History, until: float) -> int:
        readings = gap_scanner.scans(window, until)

        def next_rows() -> list[ScanRow] | None:
            some = list(islice(readings, MAX_ROWS_AT_ONCE))
            if not some:
                return None
            return filled_rows(self._runtime.series, some, self._recorded(some[0].time, some[-1].time))

        count = 0
        while (rows := await self._writer.run_on_record(next_rows, self._thread)) is not None:
            await self._writer.run_on_record(partial(self._writer.record.append, rows))
            count += len(rows)
        return count

    # Step 2

    async def _correct_batch(self, live: BatchContext, last_filled: Reading) -> None:
        """`live` is what the sensor itself made of the gap's last scan."""
        filled = last_filled.batch
        if (
            filled.reason not in (Reason.OK, Reason.NOT_RUNNING)
            or filled.key == live.key
            or not is_same_batch(live, filled, self._every)
        ):
            return
        batch, start = self._sensor.settings.batch, last_filled.time - filled.age
        self._sensor.scanner.correct_batch(live.key, filled, last_filled.time)
        await self._writer.flush(scans_only=True)

        def corrected_rows() -> list[ScanRow]:
            rows = []
            for scan in self._recorded(last_filled.time, np.inf).values():
                if scan.reading and scan.reading.batch.key == live.key:
                    reason, _, _, age = scan.reading.batch
                    age = age if batch and batch.age else scan.reading.time - start
                    reason = Reason.OK if reason is Reason.BATCH_START_UNKNOWN else reason
                    reading = scan.reading._replace(batch=BatchContext(reason, filled.id, filled.key, age))
                    rows.append(replaced_row(self._runtime.series, scan, reading))
            return rows

        rows = await self._writer.run_on_record(corrected_rows, self._thread)
        await self._writer.run_on_record(partial(self._writer.record.append, rows))

    # Steps 3 and 4

    async def _rerun_filters(self, ensure_current: Callable[[], None]) -> None:
        sensor, writer = self._sensor, self._writer
        async with self._runtime.collecting_readings() as new_readings:
            end = self._runtime.last_scan.reading.time if self._runtime.last_scan else self._gap.ends_at
            await writer.flush(scans_only=True)
            backfills = {}
            for model_id, live in sensor.runners.items():
                runner = ModelRunner(sensor.name, self._config, live.model)
                runner.corrector.state = live.corrector.state
                if runner.analyser:
                    runner.analyser.signal.log = []
                backfills[model_id] = Backfill(runner, sensor.settings, self._folder)
                await writer.run_on_record(partial(backfills[model_id].from_record, [], end, self.start), self._thread)
            await catch_up(backfills.values(), new_readings, end, self._thread)
            ensure_current()
            for model_id in backfills.keys() & sensor.runners.keys():
                sensor.runners[model_id].take_filters_of(backfills[model_id].runner)
                self._take_analyser_results(sensor.runners[model_id], backfills[model_id].runner, end)
        level_at = self._runtime.last_scan.reading.time if self._runtime.last_scan else end
        await writer.flush(scans_only=True)
        await writer.run_on_record(partial(writer.record.drop_checkpoints, sensor.name, self.start, level_at))
        for backfill in backfills.values():
            writer.add_checkpoints(one._replace(until=min(one.until, level_at)) for one in backfill.checkpoints)
        for runner in sensor.runners.values():
            self._labs.request_labs_since(runner, self.start)

    def _take_analyser_results(self, runner: ModelRunner, mended: ModelRunner, scan: float) -> None:
        if not (runner.analyser and mended.analyser):
            return
        outcomes = [one for cycle in mended.analyser.signal.log or () for one in runner.analyser.take(cycle)]
        is_live = runner is self._sensor.live
        self._runtime.record_verdicts(runner.model.id, [VerdictRow(one, scan, is_live) for one in outcomes])
