"""Which sensors lack lab results that they should have, and why. Their estimates are not good meanwhile."""

import time
from collections.abc import Iterable


class LabBlocks:
    """Each part of the daemon reports its own cause. `SensorSet` flags the sensors at each tick."""

    def __init__(self) -> None:
        self._by_cause: dict[str, dict[str, float]] = {}
        """For each sensor, from when the cause counts, by the monotonic clock."""

    def set(self, cause: str, sensors: Iterable[str], grace_seconds: float = 0.0) -> None:
        """The cause holds for these sensors and no others. To say so again does not prolong the grace."""
        start = time.monotonic() + grace_seconds
        earlier = self._by_cause.get(cause, {})
        self._by_cause[cause] = {name: min(start, earlier.get(name, start)) for name in sensors}

    def end_grace(self) -> None:
        for cause, sensors in self._by_cause.items():
            self.set(cause, sensors)

    def sensors(self) -> frozenset[str]:
        now = time.monotonic()
        return frozenset(name for starts in self._by_cause.values() for name, start in starts.items() if start <= now)
