"""Adds to a state folder what it lacks of a backup.

Everything is first checked and unpacked in a draft folder. The state then changes in an order that is safe to break off
and to repeat: state.db in one transaction, then the models and other files, and last the files `live`. So no model can
run before its lab results and its correction are there.
"""

import math
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from estimand.config.root import Config
from estimand.errors import InputError
from estimand.progress import Progress
from estimand.store.audit import Event
from estimand.store.backup_drafts import draft_folder, locked
from estimand.store.backup_file import BackupFile, RefusedBackupError, damaged, open_backup
from estimand.store.backup_models import pruned_models
from estimand.store.backup_origin import manifest_of, other_servers, same_place, why_foreign
from estimand.store.database import (
    MAX_LOCK_WAIT_SECONDS,
    RECORD_FILE,
    DamagedFileError,
    check_integrity,
    damaged_name,
    database_files,
    explained,
    transaction,
)
from estimand.store.files import make_folder, nearest_existing, share, sync_folder
from estimand.store.lock import sole_daemon
from estimand.store.record import Record
from estimand.store.restore_audit import RESTORED
from estimand.store.restore_database import MAX_TIME, unpack_database
from estimand.store.restore_files import install_files, missing_files, unpack_files
from estimand.store.restore_merge import Merge, Situation
from estimand.store.restore_models import ModelPlan
from estimand.store.restore_salvage import salvage
from estimand.store.state import FILE, State, has_ledger, operator
from estimand.times import format_time, to_datetime
from estimand.words import counted, printable

DRAFT_PREFIX = ".restore-"


@dataclass
class Restored:
    """What a restore has added to the state."""

    backup_time: datetime
    backup_host: str
    daemon_running: bool = False
    changed: bool = False
    """False if the state already had everything."""
    models: dict[str, list[str]] = field(default_factory=dict)
    """By sensor, the ids that the new models have here."""
    promoted: dict[str, str] = field(default_factory=dict)
    """By sensor, the model that has been made live."""
    labs_added: int = 0
    labs_changed: int = 0
    """Revised or withdrawn."""
    corrections: int = 0
    files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def counts(self) -> dict[str, int]:
        return {
            "model": sum(map(len, self.models.values())),
            "new lab result": self.labs_added,
            "changed lab result": self.labs_changed,
            "correction": self.corrections,
            "other file": len(self.files),
        }

    def summary(self) -> str:
        parts = [counted(count, noun) for noun, count in self.counts().items() if count]
        if self.promoted:
            parts.append(f"the choice of model for {counted(len(self.promoted), 'sensor')}")
        return ", ".join(parts) or "only entries of the audit trail or the daemon's checkpoints"


def restore_backup(config: Config, path: Path, progress: Progress) -> Restored:
    with open_backup(path, progress) as backup:
        job = _Restore(config, backup, progress)
        try:
            job.run()
        except (OSError, sqlite3.OperationalError) as error:
            why = error.strerror if isinstance(error, OSError) and error.strerror else error
            raise InputError(
                f"{config.state}: the restore broke off ({why}); check the disk's free space, and this user's access "
                "to it, and restore again. Nothing that the state held is lost."
            ) from None
    return job.result


class _Restore:
    def __init__(self, config: Config, backup: BackupFile, progress: Progress) -> None:
        self._config, self._state = config, config.state
        self._backup = backup
        self._progress = progress
        self._here = manifest_of(config)
        self._same_place = same_place(self._here, backup.manifest)
        if not 0 <= backup.manifest.time < MAX_TIME:
            raise damaged(backup.path, "its time is no date")
        if why := why_foreign(self._here, backup.manifest):
            raise self._foreign(why, "If the config has changed that much since, restore with the config of that time")
        self.result = Restored(to_datetime(backup.manifest.time), printable(backup.manifest.host))

    def run(self) -> None:
        self._require_room([FILE])
        share(self._state)
        with ExitStack() as stack:
            for folder in (*reversed((self._state / "models").absolute().parents), self._state / "models"):
                if not folder.exists():
                    make_folder(folder)
                    stack.callback(_remove_if_empty, folder)
            stack.enter_context(locked(self._state / "models"))  # one restore at a time
            try:
                stack.enter_context(sole_daemon(self._state))  # or a daemon could start with half of it
            except InputError:
                self.result.daemon_running = True
            self._restore(stack.enter_context(draft_folder(self._state, DRAFT_PREFIX)))

    def _restore(self, drafts: Path) -> None:
        backup, result, progress = self._backup, self.result, self._progress
        progress("unpacking the lab results", 0.0)
        unpack_database(backup, drafts / "backup.db")
        situation = Situation(result.daemon_running, self._same_place, *self._check_ledger())
        is_new = not situation.has_ledger
        models = ModelPlan(self._config, backup, set() if is_new else self._pruned_models(), progress)
        result.files = missing_files(backup, self._state, same_place=self._same_place, new_ledger=is_new)
        self._require_room([*result.files, *(name for model in models.new for name in model.members)])
        models.unpack(drafts, progress)
        unpack_files(backup, result.files, drafts, self._state)

        progress("merging the lab results", 0.0)
        # A new state.db is made aside, since an empty one would pass for a ledger without results.
        with closing(State(drafts if is_new else self._state, afresh=is_new)) as state:
            salvaged = salvage(self._state / FILE, state.db) if is_new else 0
            self._merge(state, models, situation, drafts)
            if is_new:
                state.db.execute("PRAGMA main.wal_checkpoint(TRUNCATE)")  # to close it would hide a full disk
        if is_new and (kept := _install_ledger(drafts / FILE, self._state / FILE)):
            found = counted(salvaged, "lab result")
            result.notes.insert(0, f"{FILE} was damaged; {found} could be read from it. The old file is {kept}.")
        models.install(drafts, progress)
        install_files(result.files, drafts, self._state)
        with closing(State(self._state)) as state:
            result.promoted = models.promote(state.db, progress)
        result.notes += models.notes

    def _require_room(self, names: list[str]) -> None:
        """A running daemon needs the disk too, so it must not be filled in vain."""
        needed = sum(self._backup.sizes.get(name, 0) for name in names)
        free = shutil.disk_usage(nearest_existing(self._state)).free
        if needed > free:
            why = f"it needs {needed / 1e6:.1f} MB more, and {self._state} has {free / 1e6:.1f} MB free; make room"
            raise RefusedBackupError(self._backup.path, why)

    def _check_ledger(self) -> tuple[bool, bool]:
        """Whether the state has a sound state.db, and whether it has lost one."""
        self._progress("checking the state", 0.0)
        path = self._state / FILE
        try:
            if not has_ledger(self._state):
                return False, False
            with explained(path), closing(sqlite3.connect(path, timeout=MAX_LOCK_WAIT_SECONDS)) as db:
                check_integrity(db)
        except DamagedFileError as error:
            if self.result.daemon_running:
                raise InputError(f"{path}: {error.cause}; stop the daemon, and restore again") from None
            return False, True
        return True, False

    def _pruned_models(self) -> set[tuple[str, str]]:
        with closing(sqlite3.connect(self._state / FILE, timeout=MAX_LOCK_WAIT_SECONDS)) as db:
            return pruned_models(db)

    def _merge(self, state: State, models: ModelPlan, situation: Situation, drafts: Path) -> None:
        result, manifest = self.result, self._backup.manifest
        state.db.execute("ATTACH ? AS backup", (str(drafts / "backup.db"),))
        state.db.execute("PRAGMA backup.synchronous = OFF")
        with _record_of(self._state) as record:
            merge = Merge(self._config, manifest, state, record, models, situation, drafts)
        if other_servers(self._here, manifest) and models.has_own and not (models.shares_one or merge.shares_labs):
            why = "it read from other servers, and shares no model or lab result with this state"
            raise self._foreign(why, "To take it over all the same, restore it into an empty state folder")

        with transaction(state.db, durable=True):
            merge.apply()
            for model in models.new:
                result.models.setdefault(model.sensor, []).append(model.id)
            result.promoted = {sensor: live.id for sensor, live in models.promotions.items()}
            result.labs_added, result.labs_changed = merge.labs.added, merge.labs.changed
            result.corrections = merge.corrections
            result.changed = any((*result.counts().values(), result.promoted, merge.other_rows, situation.lost_ledger))
            if result.changed:
                detail = f"{result.summary()}, from {result.backup_host} at {format_time(math.floor(manifest.time))}"
                file = printable(str(self._backup.path.absolute()))
                state.audit.add(Event(time.time(), operator(), RESTORED, file, detail))
        result.notes += merge.notes()

    def _foreign(self, why: str, advice: str) -> RefusedBackupError:
        manifest = self._backup.manifest
        origin = printable(f"{manifest.state} on {manifest.host}"[:300])
        return RefusedBackupError(self._backup.path, f"this is another plant's backup, of {origin}: {why}. {advice}")


@contextmanager
def _record_of(state: Path) -> Iterator[Record | None]:
    """None where it is missing or damaged, which the daemon deals with."""
    with ExitStack() as stack:
        record = None
        with suppress(DamagedFileError):
            if (state / RECORD_FILE).exists():
                record = stack.enter_context(closing(Record(state)))
        yield record


def _install_ledger(new: Path, path: Path) -> Path | None:
    """Gives the old file's new name, if there was one. Its write-ahead log would damage the new, so it goes too."""
    kept = damaged_name(path)
    for old, aside in zip(database_files(path)[:-1], database_files(kept), strict=False):
        with suppress(FileNotFoundError):
            old.rename(aside)
    if path.exists():
        kept.hardlink_to(path)  # not renamed, since a folder without the file could pass for a new one
    sync_folder(path.parent)
    new.replace(path)
    sync_folder(path.parent)
    return kept if kept.exists() else None


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
