"""How much of its disk the record may take. The ledger is on the same disk, and comes first.

The record grows until only a reserve is free, and shrinks when something else takes from that reserve. It gives up at
most one reserve's worth a day, and another whenever a lab result finds no room. Without that limit, another program's
runaway log would consume the whole record and fill the disk all the same.
"""

import math
import shutil
import time
from contextlib import suppress
from pathlib import Path

MAX_RESERVE_BYTES = 200 * 10**6
MAX_RESERVE_SHARE = 0.25  # of the disk
MIN_RECORD_BYTES = 10**6
YIELD_PERIOD_SECONDS = 86400.0
SPARE_FILE = "spare"
SPARE_BYTES = 2 * 10**6


class DiskSpace:
    """The free space on the disk of a state folder."""

    def __init__(self, folder: Path) -> None:
        self.reserve = min(MAX_RESERVE_BYTES, int(MAX_RESERVE_SHARE * shutil.disk_usage(folder).total))
        self._folder = folder
        self._largest_size = 0
        """Of the record, in this period."""
        self._period_start = -math.inf

    def max_record_size(self, present_size: int) -> int:
        if time.monotonic() - self._period_start > YIELD_PERIOD_SECONDS:
            self.start_period()
        self._largest_size = max(self._largest_size, present_size)
        available = present_size + self._free() - self.reserve
        return max(available, min(self._largest_size - self.reserve, present_size), MIN_RECORD_BYTES)

    def start_period(self) -> None:
        """Let the record give up another reserve's worth."""
        self._period_start = time.monotonic()
        self._largest_size = 0

    def is_nearly_full(self) -> bool:
        return self._free() <= 2 * SPARE_BYTES

    def keep_spare(self) -> None:
        """SQLite needs room even to delete, so a spare file holds some for that."""
        spare = self._folder / SPARE_FILE
        if not spare.exists() and not self.is_nearly_full():
            with suppress(OSError):
                spare.write_bytes(bytes(SPARE_BYTES))

    def release_spare_if_full(self) -> None:
        if self._free() < SPARE_BYTES / 2:
            (self._folder / SPARE_FILE).unlink(missing_ok=True)

    def _free(self) -> int:
        return shutil.disk_usage(self._folder).free
