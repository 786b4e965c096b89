"""The state folder as a command finds it, whether the daemon runs, has stopped or has died."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from estimand.config.root import Config
from estimand.engine.types import Reason
from estimand.store import record, state
from estimand.store.database import explained
from estimand.store.lock import is_held
from estimand.store.record import Record, RecordedScan
from estimand.store.state import State

LAG = 5.0  # by which the record and the pulse may trail the daemon


class StateReader:
    def __init__(self, config: Config, scans: Record, stored: State) -> None:
        self.config, self.record, self.state, self.now = config, scans, stored, time.time()
        self.pulse: dict[str, Any] = scans.pulse() or {}
        self.running = scans.daemon_runs(self.now)
        self.silent = not self.running and is_held(config.state)
        """A daemon is there, but it is starting, hangs or cannot write."""

    def roles(self, sensor: str) -> dict[str, str]:
        """What the running daemon does with each model."""
        return dict(self.pulse["models"].get(sensor, {})) if self.running else {}

    def fault(self, sensor: str) -> str:
        return str(self.pulse["model_faults"].get(sensor, "")) if self.running else ""

    def in_force(self, sensor: str, at: float | None = None) -> RecordedScan | None:
        """What the outputs held at that time, or hold now. The record's last word may be long out of date."""
        wall = self.config.clock == "wall"
        if at is None and not self.running:
            return None
        when = at if at is not None else self.now if wall else float("inf")
        row = self.record.at(sensor, when)
        if row is None or row.estimate.reason is Reason.STOPPED:
            return None
        if at is None and not wall:
            return row
        dead = wall and not self.running and when > max(self.pulse.get("time", 0.0), row.estimate.time) + LAG
        scan = self.record.at(sensor, when, changes=False) or row
        return None if dead or when - scan.estimate.time > scan.every + LAG * wall else row


def has_run(config: Config) -> bool:
    return all((config.state / file).exists() for file in (record.FILE, state.FILE))


@contextmanager
def view(config: Config) -> Iterator[StateReader]:
    with closing(Record(config.state)) as scans, closing(State(config.state)) as stored, explained(config.state):
        yield StateReader(config, scans, stored)
