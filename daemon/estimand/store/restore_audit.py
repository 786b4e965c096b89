"""Merges a backup's audit trail into ours, by time. Each keeps its own order, even where a clock was wrong."""

import heapq
import sqlite3

from estimand.store.ledger import MAX_SKEW_SECONDS

RESTORED = "state_restored"
COLUMNS = "time, who, action, subject, detail"
OF_ONE_MACHINE = f"(action LIKE 'config%' OR action IN ('model_live', 'ledger_started', '{RESTORED}'))"


def find_new_events(db: sqlite3.Connection, connections: list[str], *, whole: bool) -> None:
    """Puts them in a temporary table. Unless `whole`, what the other daemon did for itself is left out.

    Both daemons of a pair note each result that their links bring, and one such note is enough.
    """
    db.execute(f"CREATE TEMP TABLE our_events AS SELECT {COLUMNS} FROM main.audit")
    db.execute("CREATE INDEX temp.our_events_by_text ON our_events (subject, detail, time)")
    db.execute(
        f"""CREATE TEMP TABLE new_events AS SELECT {COLUMNS} FROM backup.audit AS theirs
        WHERE (? OR NOT {OF_ONE_MACHINE}) AND NOT EXISTS (
            SELECT 1 FROM our_events
            WHERE (subject, detail, action, who) = (theirs.subject, theirs.detail, theirs.action, theirs.who)
            AND (time = theirs.time OR (who IN ({", ".join("?" * len(connections))})
                AND (action = 'lab_added' OR abs(time - theirs.time) < {MAX_SKEW_SECONDS}))))
        ORDER BY rowid""",
        (whole, *connections),
    )


def merge_new_events(db: sqlite3.Connection) -> int:
    """Belongs in a transaction. Gives their number."""
    count, earliest = db.execute("SELECT count(*), min(time) FROM new_events").fetchone()
    if not count:
        return 0
    # The trail is read in the order of its rows, so ours from that time on are written again among the new.
    before = db.execute("SELECT rowid FROM main.audit WHERE time <= ? ORDER BY rowid DESC", (earliest,)).fetchone()
    last_kept = before[0] if before else 0
    db.execute(f"CREATE TEMP TABLE later_events AS SELECT {COLUMNS} FROM main.audit WHERE rowid > ?", (last_kept,))
    db.execute("DELETE FROM main.audit WHERE rowid > ?", (last_kept,))
    trails = [db.execute(f"SELECT * FROM {table} ORDER BY rowid") for table in ("later_events", "new_events")]
    db.executemany("INSERT INTO main.audit VALUES (?, ?, ?, ?, ?)", heapq.merge(*trails, key=lambda event: event[0]))
    return int(count)
