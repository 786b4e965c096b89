"""The state folder as a command finds it, whether the daemon runs, has stopped or has died."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from estimand.config.root import Config
from estimand.engine.types import Reason
from estimand.store.database import RECORD_FILE, explained
from estimand.store.lock import is_held
from estimand.store.record import Record
from estimand.store.record_chunks import RecordedScan
from estimand.store.state import State, has_ledger
from estimand.store.status import LIVE, DaemonStatus

MAX_LAG_SECONDS = 5.0  # by which the record and the stored status may trail the daemon


class StateReader:
    """The record, the state and the daemon's status, opened for one command."""

    def __init__(self, config: Config, record: Record, state: State) -> None:
        self.config = config
        self.record = record
        self.state = state
        self.now = time.time()
        self.last_status = record.status()
        """The daemon's last report, however old."""
        self.running = record.daemon_runs(self.now)
        self.silent = not self.running and is_held(config.state)
        """A daemon is there, but it is starting, hangs or cannot write."""

    @property
    def status(self) -> DaemonStatus | None:
        """None unless the daemon is running."""
        return self.last_status if self.running else None

    def has_sensor(self, sensor: str) -> bool:
        """Whether the running daemon has loaded this sensor."""
        return self.status is not None and sensor in self.status.models

    def roles(self, sensor: str) -> dict[str, str]:
        """What the running daemon does with each of the sensor's models."""
        return self.status.models.get(sensor, {}) if self.status else {}

    def live_model(self, sensor: str) -> str | None:
        """The id of the model whose estimates the running daemon writes."""
        return next((model_id for model_id, role in self.roles(sensor).items() if role == LIVE), None)

    def fault(self, sensor: str) -> str:
        """Why the running daemon does not run the sensor's promoted model."""
        return self.status.model_faults.get(sensor, "") if self.status else ""

    def in_force(self, sensor: str, at: float | None = None) -> RecordedScan | None:
        """What the outputs held at that time, or hold now. The record's last row may be long out of date."""
        on_wall_clock = self.config.clock == "wall"
        if at is None:
            if not self.running:
                return None
            at = self.now if on_wall_clock else math.inf
        row = self.record.at(sensor, at)
        if row is None or row.estimate.reason is Reason.STOPPED:
            return None
        if at == math.inf:
            return row  # the data clock stands still between samples, so the last scan does not age

        lag = MAX_LAG_SECONDS if on_wall_clock else 0.0
        if on_wall_clock and not self.running:
            last_alive = max(self.last_status.time if self.last_status else 0.0, row.estimate.time)
            if at > last_alive + lag:
                return None
        scan = self.record.at(sensor, at, changes=False) or row
        return None if at - scan.estimate.time > scan.every + lag else row


def has_run(config: Config) -> bool:
    return has_ledger(config.state) and (config.state / RECORD_FILE).exists()


@contextmanager
def read_state(config: Config) -> Iterator[StateReader]:
    with closing(State(config.state)) as state, closing(Record(config.state)) as record, explained(state.path):
        yield StateReader(config, record, state)
