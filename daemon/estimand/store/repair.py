"""Checks and mends a state folder on request. Each function needs the daemon's lock, and says what it has done."""

import math
import time
from contextlib import closing
from pathlib import Path

from estimand.config.root import Retention
from estimand.store.audit import Event
from estimand.store.database import (
    RECORD_FILE,
    DamagedFileError,
    check_integrity,
    damaged_name,
    explained,
    move_database,
    transaction,
)
from estimand.store.record_salvage import DAMAGED_FILE
from estimand.store.record_writer import RecordWriter
from estimand.store.state import FILE, State, has_ledger, operator


def repair_record(folder: Path, retention: Retention) -> str:
    path = folder / RECORD_FILE
    if not path.exists():
        return f"{path} does not exist yet."
    with closing(RecordWriter(folder)) as record, explained(path):
        try:
            record.check()
        except DamagedFileError as error:
            record.replace_damaged(error)
        if record.salvaged_since == -math.inf:
            return f"{path} is sound."
        record.salvage(retention.max_size, deadline=math.inf)
    return f"{path} was damaged, and now has the scans that could be read. The old file is {DAMAGED_FILE}."


def repair_state(folder: Path, *, new_ledger: bool) -> str:
    path = folder / FILE
    try:
        if not has_ledger(folder):
            return f"{path} does not exist yet."
        with closing(State(folder)) as state, explained(path):
            check_integrity(state.db)
    except DamagedFileError:
        if not new_ledger:
            raise
    else:
        return f"{path} is sound."

    detail = "in place of a missing file"
    if path.exists():
        kept = damaged_name(path)
        move_database(path, kept)
        detail = f"the old file is {kept.name}"
    with closing(State(folder, afresh=True)) as state, explained(path), transaction(state.db, durable=True):
        state.audit.add(Event(time.time(), operator(), "ledger_started", str(path), detail))
    return f"{path} begins afresh; {detail}. The sensors have no correction until they get lab results."
