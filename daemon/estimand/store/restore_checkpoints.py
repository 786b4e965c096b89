"""Decides which of a backup's corrections and checkpoints this state's daemon is to go on from.

A daemon rebuilds a correction from the ledger and its record, so the backup's is taken only where that would lose
something: for a model that has no correction here, or whose results were sampled when this record has no scans. The
verdicts go with it, and by them the daemon finds which results it has yet to take. A running daemon would overwrite all
this, so it gets only the corrections of models that are new to it.
"""

import math
import sqlite3
from collections.abc import Collection
from contextlib import suppress

from estimand.store.database import DamagedFileError
from estimand.store.record import Record
from estimand.store.restore_database import MODEL_TABLES, copy_rows
from estimand.store.restore_models import ModelKey

USED = "verdict IN ('used', 'in_process')"
OF_MODEL = "sensor = ? AND model = ?"
MAX_SCAN_AGE = 2.0  # in scans, for the scan at a result's sample time
MAX_HARMLESS_DRIFT = 0.25  # of the correction, as a share of the interval's width
MAX_HARMLESS_SECONDS = 60.0  # from the backup to the last scan, where the drift cannot be told


class Corrections:
    """The methods that change state.db belong in one transaction."""

    def __init__(self, db: sqlite3.Connection, record: Record | None) -> None:
        self._db = db
        self._record = record

    def is_better(self, model: ModelKey) -> bool:
        """Whether the backup's correction holds results that ours cannot get, and none is lost by taking it."""
        if not self._has("backup", model):
            return False
        return not self._has("main", model) or (self.lacks_results(model) and self._can_use_ours_again(model))

    def lacks_results(self, model: ModelKey) -> bool:
        """Whether the backup's daemon has used a result for which ours has no scan."""
        query = f"""SELECT sampled, ours.verdict FROM backup.verdicts AS theirs
            LEFT JOIN main.verdicts AS ours USING (sensor, model, sampled)
            WHERE {OF_MODEL} AND theirs.{USED} AND coalesce(ours.verdict, 'no_inputs') = 'no_inputs'"""
        unused = self._db.execute(query, model).fetchall()
        return any(verdict or not self._has_scan(model[0], sampled) for sampled, verdict in unused)

    def take(self, model: ModelKey, *, as_ours: bool) -> None:
        """Unless `as_ours`, its verdicts do not count as those behind the estimates in our record."""
        if not as_ours:
            self._db.execute(f"UPDATE backup.judgements SET live = 0 WHERE {OF_MODEL}", model)
        self._db.execute(f"DELETE FROM main.verdicts WHERE {OF_MODEL}", model)
        for table in MODEL_TABLES:
            copy_rows(self._db, table, OF_MODEL, *model, replace=table == "corrections")

    def take_verdicts(self, model: ModelKey) -> int:
        """For a correction that must be rebuilt here. They keep the sensor from being good if that loses results."""
        if self._has("main", model):
            return 0
        self._db.execute(f"UPDATE backup.judgements SET live = 0 WHERE {OF_MODEL}", model)
        return sum(copy_rows(self._db, table, OF_MODEL, *model) for table in ("verdicts", "judgements"))

    def learnt_since(self, sensor: str, backup_time: float | None) -> bool:
        """Whether the record shows that the correction moved on after the backup. On the data clock, give no time."""
        if backup_time is None:
            query = "SELECT max(scan) FROM backup.judgements WHERE sensor = ?"
            backup_time = self._db.execute(query, (sensor,)).fetchone()[0] or -math.inf
        if self._record is None:
            return False
        with suppress(DamagedFileError):
            then, last = (self._record.at(sensor, time, changes=False) for time in (backup_time, math.inf))
            if last is None or last.estimate.time <= backup_time:
                return False
            now, before = last.estimate, then.estimate.correction if then else None
            if before is None or now.correction is None or now.lower is None or now.upper is None:
                return now.time - backup_time > MAX_HARMLESS_SECONDS
            return abs(now.correction - before) > MAX_HARMLESS_DRIFT * (now.upper - now.lower)
        return True

    def _has(self, schema: str, model: ModelKey) -> bool:
        return self._db.execute(f"SELECT 1 FROM {schema}.corrections WHERE {OF_MODEL}", model).fetchone() is not None

    def _can_use_ours_again(self, model: ModelKey) -> bool:
        """Those that only we have used must be newer than the backup's, and still have their scans."""
        ours, theirs = (
            {sampled for (sampled,) in self._db.execute(f"SELECT sampled FROM {table} AND {USED}", model)}
            for table in (f"main.verdicts WHERE {OF_MODEL}", f"backup.verdicts WHERE {OF_MODEL}")
        )
        newest = max(theirs, default=-math.inf)
        return all(sampled > newest and self._has_scan(model[0], sampled) for sampled in ours - theirs)

    def _has_scan(self, sensor: str, time: float) -> bool:
        with suppress(DamagedFileError):
            scan = self._record.at(sensor, time, changes=False) if self._record else None
            return scan is not None and time - scan.estimate.time <= MAX_SCAN_AGE * scan.every
        return False


def take_checkpoints(db: sqlite3.Connection, renumbered: Collection[str], *, same_place: bool) -> int:
    """For a stopped daemon, whose next start is then like one after a stop at the time of the backup.

    A sensor's checkpoint names its models, so it is no use to the `renumbered` sensors. The last jump of the clock is
    never taken, since it refers to the other ledger's rows.
    """
    count = 0
    if not db.execute("SELECT 1 FROM main.sensors").fetchone():
        db.executemany("DELETE FROM backup.sensors WHERE sensor = ?", [(sensor,) for sensor in renumbered])
        if count := copy_rows(db, "sensors"):
            count += copy_rows(db, "boot", replace=True) + copy_rows(db, "starts")
    if same_place:
        count += copy_rows(db, "clock_skews")

    # What a link last heard: for a link that has never run here, or from our own link at a later time.
    query = """SELECT connection FROM backup.last_labs UNION SELECT connection FROM backup.listening
        EXCEPT SELECT connection FROM main.last_labs EXCEPT SELECT connection FROM main.listening"""
    connections = db.execute(query).fetchall()
    if same_place:
        query = """SELECT connection FROM backup.listening AS theirs JOIN main.listening AS ours USING (connection)
            WHERE theirs.heard_until > ours.heard_until"""
        connections += db.execute(query).fetchall()
    for (connection,) in connections:
        for table in "last_labs", "listening":
            count += copy_rows(db, table, "connection = ?", connection, replace=True)
    return count
