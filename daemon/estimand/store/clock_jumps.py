"""Mends the times of the lab results that arrived while this machine's clock was wrong.

When the clock jumps, nobody can say which side of the jump is right, so the jump is only noted. A start of the daemon
counts as a jump too, from the last time at which it was heard. If the clock then takes the jump back, it was wrong in
between, and the results that were dated by it move by the same step.
"""

import sqlite3
from typing import NamedTuple

from estimand.store.database import transaction
from estimand.store.ledger import MAX_SKEW_SECONDS, Ledger

SCHEMA = "CREATE TABLE IF NOT EXISTS clock_jump (origin REAL, target REAL, last_row INTEGER);"


class _Jump(NamedTuple):
    origin: float
    target: float
    last_row: int
    """The ledger's newest row at the jump."""


class ClockJumps:
    """The last jump that still stands. The methods give the number of results that they have mended."""

    def __init__(self, db: sqlite3.Connection, ledger: Ledger) -> None:
        self._db = db
        self._ledger = ledger

    def on_start(self, last_heard: float | None, now: float) -> int:
        """The clock may have come back while the daemon was stopped."""
        with transaction(self._db, durable=True):
            jump = self._last()
            if jump and jump.origin - MAX_SKEW_SECONDS <= now < jump.target - MAX_SKEW_SECONDS:
                return self._take_back(jump, jump.origin - jump.target, now)
            if last_heard is not None:
                self._note(last_heard, now)
            return 0

    def on_step(self, step: float, now: float) -> int:
        """The clock has been set on by `step`, to `now`."""
        if abs(step) <= MAX_SKEW_SECONDS:
            return 0
        with transaction(self._db, durable=True):
            jump = self._last()
            if jump:
                is_opposite = (step > 0) != (jump.target > jump.origin)
                # A step that puts the jump's end before its beginning goes too far to be a return.
                if is_opposite and jump.target + step >= jump.origin - MAX_SKEW_SECONDS:
                    return self._take_back(jump, step, now)
            self._note(now - step, now)
            return 0

    def _last(self) -> _Jump | None:
        row = self._db.execute("SELECT origin, target, last_row FROM clock_jump").fetchone()
        return _Jump(*row) if row else None

    def _note(self, origin: float, target: float) -> None:
        self._db.execute("DELETE FROM clock_jump")
        self._db.execute("INSERT INTO clock_jump VALUES (?, ?, ?)", (origin, target, self._ledger.last_row()))

    def _take_back(self, jump: _Jump, step: float, now: float) -> int:
        self._db.execute("DELETE FROM clock_jump")
        return self._ledger.redate(jump.last_row, step, now)
