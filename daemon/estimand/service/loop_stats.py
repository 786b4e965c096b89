"""What the other parts may know of the scan loop."""

import asyncio
import math
import time

from prometheus_client import Histogram

STALLED_SECONDS = 10.0  # without a tick
LATENCY_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)


class LoopStats:
    """The scan loop's ticks and latency. Only the loop changes them."""

    def __init__(self) -> None:
        self.ticks = 0
        self.ticked = asyncio.Event()
        """Set at each tick."""
        self.latency = Histogram(
            "estimand_scan_latency_seconds",
            "From a scan's time until its estimate was handed to the links; wall clock only.",
            buckets=LATENCY_BUCKETS,
            registry=None,
        )
        self._ticked_at = -math.inf

    def count_tick(self) -> None:
        self.ticks += 1
        self._ticked_at = time.monotonic()
        self.ticked.set()

    def is_ticking(self) -> bool:
        return time.monotonic() - self._ticked_at < STALLED_SECONDS
