"""Keeps ages true through steps of this machine's clock, and keeps the sources' clock skews through restarts.

A step while the daemon runs moves every stored time with it. So does a step while it was stopped, which shows as a
change in the time of the machine's boot. After a reboot nothing links the old times to the new. If the clock then
proves to have been wrong, a batch from before the reboot loses its start, since either time may be the right one.
"""

import logging
import time

from estimand.engine.batch_tracking import DEBOUNCE_SCANS
from estimand.engine.clock_skew import ClockSkew
from estimand.service.clock import MIN_STEP_SECONDS, Clock
from estimand.service.sensor_set import SensorSet
from estimand.service.store_writer import StoreWriter
from estimand.times import format_duration

SAVE_SKEWS_SECONDS = 5.0
MAX_UNSAVED_CHANGE_SECONDS = 1.0
MAX_UNSAVED_AGE_SECONDS = 3600.0  # a restart allows for the drift since the saved time
MAX_HARMLESS_STEP_SECONDS = 60.0  # to a batch's age

log = logging.getLogger(__name__)


class ClockKeeper:
    """Reads state.db as it is made, so it must be made before the disk's thread has work."""

    def __init__(self, sensors: SensorSet, writer: StoreWriter, clock: Clock) -> None:
        self._sensors = sensors
        self._writer = writer
        self._clock = clock
        self._saved_skews = writer.state.clocks.skews()
        self._skews_saved_at = time.monotonic()
        self._batches_from_before_boot: dict[str, float] = {}
        """By sensor, the batch's key."""
        sensors.scheduler.restore_skews(self._saved_skews)
        last_boot, boot = writer.state.clocks.boot(), clock.boot()
        if last_boot and boot.id and last_boot.id == boot.id:
            if abs(boot.time - last_boot.time) >= MIN_STEP_SECONDS:
                self._apply_step(boot.time - last_boot.time)
        elif sensors.config.clock == "wall":
            self._note_batches_from_before_boot()
        writer.changes.boot = boot

    def follow_step(self) -> float:
        """Gives the step by which the sensors have been moved, or 0."""
        step = self._clock.follow_step()
        return step if step and self._apply_step(step) else 0.0

    def save_due(self) -> None:
        if time.monotonic() - self._skews_saved_at >= SAVE_SKEWS_SECONDS:
            self.save_skews()

    def save_skews(self) -> None:
        """Those that have changed enough to matter."""
        self._skews_saved_at = time.monotonic()
        for source, skew in self._sensors.scheduler.skews().items():
            if _differs(skew, self._saved_skews.get(source)):
                self._saved_skews[source] = skew
                self._writer.changes.skews[source] = skew

    def _apply_step(self, step: float) -> bool:
        self._writer.changes.boot = self._clock.boot()
        if not self._sensors.scheduler.on_clock_step(step, self._clock.now()):
            return False
        for name in self._batches_from_before_boot.keys() & self._sensors.runtimes.keys():
            self._doubt_batch_start(name, abs(step))
        self._sensors.save_all()
        self.save_skews()
        direction = "on" if step > 0 else "back"
        log.warning("this machine's clock was set %s by %s; ages are kept", direction, format_duration(abs(step)))
        return True

    def _note_batches_from_before_boot(self) -> None:
        for name, runtime in self._sensors.runtimes.items():
            tracker = runtime.sensor.scanner.id_tracker
            if tracker and tracker.state.id:
                self._batches_from_before_boot[name] = tracker.state.key
                self._doubt_batch_start(name, tracker.state.known_until - self._clock.now())

    def _doubt_batch_start(self, name: str, clock_error: float) -> None:
        sensor = self._sensors.runtimes[name].sensor
        tracker = sensor.scanner.id_tracker
        tolerance = max(MAX_HARMLESS_STEP_SECONDS, DEBOUNCE_SCANS * sensor.settings.every)
        if tracker and tracker.state.key == self._batches_from_before_boot[name] and clock_error > tolerance:
            tracker.state = tracker.state._replace(start=None)
            del self._batches_from_before_boot[name]


def _differs(skew: ClockSkew, saved: ClockSkew | None) -> bool:
    if saved is None or abs(skew.time - saved.time) > MAX_UNSAVED_AGE_SECONDS:
        return True
    return abs(skew.seconds - saved.seconds) > MAX_UNSAVED_CHANGE_SECONDS
