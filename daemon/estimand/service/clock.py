"""The wall time, whose steps happen only where the loop looks for them."""

import time
from functools import partial

MIN_STEP = 0.25

# Time spent suspended has really passed, so it must count as uptime and not as a step.
uptime = partial(time.clock_gettime, time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic


class Clock:
    def __init__(self) -> None:
        self.steps = 0
        self._offset = _offset()

    def now(self) -> float:
        return uptime() + self._offset

    def step(self) -> float:
        """Follow the system's clock; gives the step that it has taken, or 0."""
        if abs(step := _offset() - self._offset) < MIN_STEP:
            return 0.0
        self._offset += step
        self.steps += 1
        return step


def _offset() -> float:
    """A reading that the scheduler interrupted would look like a step."""
    while True:
        before, wall, after = uptime(), time.time(), uptime()
        if after - before < 0.001:
            return wall - after
