"""A log that stays short, whatever the plant sends."""

import logging
import time

from estimand.words import printable

PERIOD_SECONDS = 60.0
MAX_LINES = 10  # of each kind, in a period
MAX_LINE_LENGTH = 600

_logger = logging.getLogger(__name__)


class RateLimitedLog:
    """Logs each distinct line once a minute at most, and only the first few lines of each kind."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._logged: dict[str, set[str]] = {}
        self._period_start = time.monotonic()

    def log(self, kind: str, text: str, level: int = logging.WARNING) -> None:
        """Each kind has its own allowance, so that a flood of one hides no other."""
        now = time.monotonic()
        if now - self._period_start > PERIOD_SECONDS:
            self._logged = {}
            self._period_start = now
        logged = self._logged.setdefault(kind, set())
        if len(logged) >= MAX_LINES or text in logged:
            return
        logged.add(text)
        suffix = f" (no more on {kind} for up to a minute)" if len(logged) == MAX_LINES else ""
        _logger.log(level, "%s: %s%s", self._prefix, printable(text[:MAX_LINE_LENGTH]), suffix)
