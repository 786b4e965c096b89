"""The machine's clock, without surprises.

The system's time may be set at any moment. This clock is the uptime plus an offset, and the offset follows the system
only when the scan loop calls `follow_step`, so that the sensors can be moved by the same step.
"""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from estimand.store.clocks import Boot

MIN_STEP_SECONDS = 0.25
BOOT_ID_FILE = Path("/proc/sys/kernel/random/boot_id")

# Time spent suspended has really passed, so it must count as uptime and not as a step.
uptime = partial(time.clock_gettime, time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic


class Clock:
    """Seconds since the Unix epoch."""

    def __init__(self) -> None:
        self.steps = 0
        self._offset = _offset()

    def now(self) -> float:
        return uptime() + self._offset

    def boot(self) -> Boot:
        with suppress(OSError):
            return Boot(BOOT_ID_FILE.read_text().strip(), self._offset)
        return Boot("", self._offset)

    def follow_step(self) -> float:
        """Follow the system's clock; gives the step that it has taken, or 0."""
        step = _offset() - self._offset
        if abs(step) < MIN_STEP_SECONDS:
            return 0.0
        self._offset += step
        self.steps += 1
        return step


def _offset() -> float:
    """The system's time less the uptime. A reading that the operating system interrupted would look like a step."""
    while True:
        before, wall, after = uptime(), time.time(), uptime()
        if after - before < 0.001:
            return wall - after
