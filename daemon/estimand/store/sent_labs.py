"""What a link's message does to the ledger.

A link may deliver a message again after a crash or a reconnect. The ledger keeps what the link last sent apart from the
value in force, so that a repeat is recognised and does not undo an operator's change. Values that share both sample and
report time are replicates, and their mean is the result. An undated result, which is one that came without a sample
time, is told from a gateway's repeat by its value and by how its source has behaved.
"""

import json
import math
import sqlite3
from statistics import fmean
from typing import NamedTuple

from estimand.engine.types import LabResult
from estimand.store.ledger import (
    MIN_GATEWAY_REPEATS,
    REPEAT_SECONDS,
    IngestResult,
    Ledger,
    LedgerRow,
    Repeats,
    TimeSource,
)


class _Sent(NamedTuple):
    """What a link has last said of a result."""

    reported: float | None
    replicates: list[float]
    changed_by_hand: bool


class SentLabs:
    """Tells a new result from a repeat, a replicate, a revision and a message that has been overtaken."""

    def __init__(self, db: sqlite3.Connection, ledger: Ledger) -> None:
        self._db = db
        self._ledger = ledger

    def ingest(
        self,
        row: LedgerRow,
        stated_report: float | None,
        now: float,
        sent_at: float | None = None,
        repeats: Repeats = Repeats.NEVER,
    ) -> IngestResult:
        """Take a result from a link, within a durable transaction. `sent_at` is given for an undated one."""
        lab = row.lab
        assert lab.value is not None
        if sent_at is not None and self._count_repeat(lab, sent_at, repeats):
            return IngestResult.DUPLICATE
        sent = self._sent(lab.tag, lab.sampled)
        if sent is None and stated_report is not None and self._cancelled_since(lab, stated_report):
            return IngestResult.SUPERSEDED
        replicates = [lab.value]
        if sent:
            # A message that states no report time is later than the last, unless it is that one again.
            if stated_report is None or sent.reported is None:
                same_report = lab.value in sent.replicates
            elif stated_report < sent.reported:
                return IngestResult.DUPLICATE if lab.value in sent.replicates else IngestResult.SUPERSEDED
            else:
                same_report = stated_report == sent.reported
            if same_report:
                if lab.value in sent.replicates:
                    return IngestResult.DUPLICATE
                if sent.changed_by_hand:
                    return IngestResult.SUPERSEDED
                replicates += sent.replicates
        mean = fmean(replicates)
        if sent and mean == fmean(sent.replicates):
            result = IngestResult.DUPLICATE
        else:
            result = self._ledger.put(row._replace(lab=lab._replace(value=mean)), now)
        self._db.execute(
            "UPDATE labs SET sent = ?, sent_reported = ?, replicates = ?, seen = ? WHERE tag = ? AND sampled = ?",
            (mean, stated_report, json.dumps(replicates), sent_at, lab.tag, lab.sampled),
        )
        return IngestResult.REPLICATE if len(replicates) > 1 else result

    def restate(self, row: LedgerRow, stated_report: float | None, now: float, *, is_first: bool) -> IngestResult:
        """Take what a database or a file now holds of a result, within a durable transaction.

        The source has settled replicates and revisions already. A value of None withdraws the result. Where this
        `is_first` that any such source says of it, another link may have brought a later report.
        """
        lab = row.lab
        sent = self._sent(lab.tag, lab.sampled)
        if lab.value is None:
            # What an operator has entered is the operator's to withdraw.
            if sent is None or sent.changed_by_hand:
                return IngestResult.DUPLICATE
        elif sent and lab.value == fmean(sent.replicates):
            return IngestResult.DUPLICATE
        elif is_first and sent and stated_report and sent.reported and stated_report < sent.reported:
            return IngestResult.SUPERSEDED
        result = self._ledger.put(row, now)
        self._db.execute(
            "UPDATE labs SET sent = ?, sent_reported = ?, replicates = NULL WHERE tag = ? AND sampled = ?",
            (lab.value, stated_report, lab.tag, lab.sampled),
        )
        return result

    def cancel(self, row: LedgerRow, stated_report: float | None, now: float) -> IngestResult:
        """Take a link's word that a result is void, within a durable transaction.

        A value names the replicate that is meant, and NaN means all. An undated one must repeat the last value.
        """
        lab = row.lab
        assert lab.value is not None
        sampled = lab.sampled
        if row.time_source is TimeSource.ASSUMED:
            query = "SELECT sampled, sent FROM labs WHERE tag = ? AND seen IS NOT NULL ORDER BY rowid DESC LIMIT 1"
            last = self._db.execute(query, (lab.tag,)).fetchone()
            if last is None or last[1] != lab.value:
                return IngestResult.DUPLICATE
            sampled = last[0]
        sent = self._sent(lab.tag, sampled)
        if sent is None or sent.changed_by_hand or not (math.isnan(lab.value) or lab.value in sent.replicates):
            return IngestResult.DUPLICATE
        if stated_report is not None and sent.reported is not None and stated_report < sent.reported:
            return IngestResult.SUPERSEDED
        left = [] if math.isnan(lab.value) else [value for value in sent.replicates if value != lab.value]
        mean = fmean(left) if left else None
        result = self._ledger.put(row._replace(lab=lab._replace(sampled=sampled, value=mean)), now)
        self._db.execute(
            """UPDATE labs SET sent = ?, sent_reported = coalesce(?, sent_reported), replicates = ?
            WHERE tag = ? AND sampled = ?""",
            (mean, stated_report, json.dumps(left) if left else None, lab.tag, sampled),
        )
        return result

    def last_sent_at(self, tag: str) -> float | None:
        """When the tag's last undated result was last sent."""
        query = "SELECT seen FROM labs WHERE tag = ? AND seen IS NOT NULL ORDER BY rowid DESC LIMIT 1"
        row = self._db.execute(query, (tag,)).fetchone()
        return row[0] if row else None

    def _sent(self, tag: str, sampled: float) -> _Sent | None:
        query = "SELECT value, sent, sent_reported, replicates FROM labs WHERE tag = ? AND sampled = ? AND sent NOTNULL"
        row = self._db.execute(query, (tag, sampled)).fetchone()
        if row is None:
            return None
        value, sent_value, reported, replicates = row
        return _Sent(reported, json.loads(replicates) if replicates else [sent_value], value != sent_value)

    def _cancelled_since(self, lab: LabResult, reported: float) -> bool:
        query = "SELECT 1 FROM labs WHERE tag = ? AND sampled = ? AND sent IS NULL AND sent_reported >= ?"
        return self._db.execute(query, (lab.tag, lab.sampled, reported)).fetchone() is not None

    def _count_repeat(self, lab: LabResult, sent_at: float, repeats: Repeats) -> bool:
        """Says whether an undated result is only the last one again, as a gateway may send it over and over.

        Once a source has shown that it does so, no silence makes the same value a new result.
        """
        query = "SELECT rowid, sent, seen, repeats FROM labs WHERE tag = ? AND seen IS NOT NULL ORDER BY rowid DESC"
        last_two = self._db.execute(f"{query} LIMIT 2", (lab.tag,)).fetchall()
        if repeats is Repeats.NEVER or not last_two:
            return False
        row_id, sent_value, last_sent_at, _ = last_two[0]
        is_gateway = repeats is Repeats.ALWAYS or any(count >= MIN_GATEWAY_REPEATS for *_, count in last_two)
        if sent_value != lab.value or not (is_gateway or abs(sent_at - last_sent_at) < REPEAT_SECONDS):
            return False
        # A broker hands its retained message over at each connect, which is not the source's doing.
        update = "UPDATE labs SET seen = ?1, repeats = repeats + 1 WHERE rowid = ?2 AND seen != ?1"
        self._db.execute(update, (sent_at, row_id))
        return True
