"""What follows each tick at the disk's pace: writing, and looking for what commands and signals have asked."""

import asyncio
import logging
from itertools import count

from estimand.service.lab_intake import LabIntake
from estimand.service.model_manager import ModelManager
from estimand.service.reload import Reloader
from estimand.service.sensor_set import SensorSet
from estimand.service.status import StatusReporter
from estimand.service.store_writer import StoreWriter
from estimand.store.batch_starts import BatchStart
from estimand.times import format_time

ROUNDS_PER_MAINTENANCE = 2
MAX_DRY_RUN_BYTES = 500 * 10**6  # its record is a temporary file, perhaps in memory

log = logging.getLogger(__name__)


class Housekeeping:
    """Does its jobs one after another, so none of them meets a reload half-way."""

    def __init__(
        self,
        sensors: SensorSet,
        labs: LabIntake,
        models: ModelManager,
        reloader: Reloader,
        writer: StoreWriter,
        reporter: StatusReporter,
        ticked: asyncio.Event,
        *,
        dry_run: bool,
    ) -> None:
        self._sensors = sensors
        self._labs = labs
        self._models = models
        self._reloader = reloader
        self._writer = writer
        self._reporter = reporter
        self._ticked = ticked
        self._dry_run = dry_run

    async def run(self) -> None:
        for round_number in count():
            await self._ticked.wait()
            self._ticked.clear()
            await self._reloader.reload_if_requested()
            await self._models.poll()
            await self._poll_batch_starts()
            self._labs.request_poll()
            await self._writer.flush()
            if round_number % ROUNDS_PER_MAINTENANCE == 0:
                await self.maintain_record(running=True)

    async def maintain_record(self, *, running: bool) -> None:
        """Store the daemon's status, and drop the scans that the retention no longer covers."""
        retention = self._sensors.config.record
        if self._dry_run:
            retention = retention.model_copy(update={"max_size": min(retention.max_size, MAX_DRY_RUN_BYTES)})
        await self._writer.maintain_record(self._reporter.status(running=running), retention, self._sensors.time())

    async def _poll_batch_starts(self) -> None:
        starts = await self._writer.try_run("read batch starts", self._writer.state.batch_starts.pending)
        for start in starts or ():
            if start not in self._writer.changes.finished_batch_starts:
                self._apply_batch_start(start)

    def _apply_batch_start(self, start: BatchStart) -> None:
        """A start waits until the batch id has been heard, and lapses if another batch is running then."""
        trackers = {}
        for runtime in self._sensors.runtimes.values():
            batch, tracker = runtime.sensor.settings.batch, runtime.sensor.scanner.id_tracker
            if batch and tracker and batch.id == start.tag:
                trackers[runtime] = tracker
        if any(tracker.lost(self._sensors.time_of(runtime.sensor)) for runtime, tracker in trackers.items()):
            return
        used = False
        for runtime, tracker in trackers.items():
            used |= tracker.set_start(start.batch, start.start)
            self._sensors.save(runtime)
        self._writer.changes.finished_batch_starts[start] = None
        if used:
            log.info("%s: batch %s began at %s", start.tag, start.batch, format_time(start.start))
        else:
            log.warning("%s: batch %s is not running, so its start is not used", start.tag, start.batch)
