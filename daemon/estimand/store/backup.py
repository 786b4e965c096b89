"""Writes a backup. It only reads the state folder."""

import re
import sqlite3
import zipfile
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from estimand.config.root import Config
from estimand.errors import InputError
from estimand.progress import Progress
from estimand.store.backup_drafts import draft_folder
from estimand.store.backup_file import FOLDERS, MANIFEST, MEMBER, exceeded_limit, new_backup, starts_as_backup
from estimand.store.backup_models import ModelHistory, model_checksum, read_live
from estimand.store.backup_origin import manifest_of
from estimand.store.database import MAX_LOCK_WAIT_SECONDS, check_integrity, explained, naming_damage, pragma
from estimand.store.files import sync_folder
from estimand.store.model_store import model_ids
from estimand.store.state import FILE, FORMAT, SCHEMA, has_ledger

DRAFT_PREFIX = ".estimand-backup-"
DRAFT_OF_A_FILE = re.compile(r"\..+\.[0-9]+")


@dataclass
class Backup:
    """What a backup holds."""

    path: Path
    size: int = 0
    """In bytes."""
    models: int = 0
    labs: int = 0
    damaged_models: list[Path] = field(default_factory=list)
    """Their folders. They have been left out."""


def write_backup(config: Config, path: Path, progress: Progress) -> Backup:
    """The file appears in one rename, so a crash or a full disk leaves an earlier one as it was."""
    target = path.resolve()
    _check_target(path, target)
    if not has_ledger(config.state) and not any(map(model_ids, _sensor_folders(config.state))):
        raise InputError(f"{config.state} has no models or lab results to back up; is this the daemon's config?")
    backup = Backup(path)
    try:
        with draft_folder(target.parent, DRAFT_PREFIX) as drafts:
            _write(config, drafts, backup, progress)
            (drafts / "backup").replace(target)
    except (OSError, sqlite3.OperationalError) as error:
        why = str(error)
        if isinstance(error, OSError) and error.strerror:
            is_source = error.filename and DRAFT_PREFIX not in str(error.filename)
            why = f"{error.filename}: {error.strerror}" if is_source else error.strerror
        raise InputError(
            f"{path}: cannot write the backup ({why}); check the free space there, and this user's access. "
            "Any earlier backup is as it was."
        ) from None
    sync_folder(target.parent)
    backup.size = target.stat().st_size
    return backup


def _check_target(path: Path, target: Path) -> None:
    if not target.parent.is_dir():
        raise InputError(f"{path}: there is no folder {target.parent}; make it first")
    if not target.exists():
        return
    if not target.is_file():
        raise InputError(f"{path} is not a file; give a name such as plant.backup")
    with target.open("rb") as file:
        if target.stat().st_size and not starts_as_backup(file):
            raise InputError(f"{path} exists and is not a backup, so it is left alone; name another file")


def _write(config: Config, drafts: Path, backup: Backup, progress: Progress) -> None:
    # In this order, whatever one part names is in the next, even if a model is fitted or promoted meanwhile.
    folders = _sensor_folders(config.state)
    live = {folder.name: found for folder in folders if (found := read_live(folder))}
    manifest = manifest_of(config)
    progress("copying the lab results", 0.0)
    _copy_database(config.state, drafts / FILE)
    with naming_damage(config.state / FILE), closing(sqlite3.connect(drafts / FILE)) as db:
        check_integrity(db)
        backup.labs = db.execute("SELECT count(*) FROM labs WHERE dating != 'moved'").fetchone()[0]
        correction_bytes = db.execute("SELECT total(length(state)) FROM corrections").fetchone()[0]
        history = ModelHistory(db)
    manifest.live = {sensor: history.live_model(sensor, *found) for sensor, found in live.items()}
    models = [folder / model_id for folder in folders for model_id in model_ids(folder)]
    others = [file for folder in FOLDERS for file in _plain_files(config.state / folder)]
    sizes = {MANIFEST: 0, FILE: (drafts / FILE).stat().st_size}
    for file in chain(others, *map(_plain_files, models)):
        with suppress(FileNotFoundError):
            sizes[str(file.relative_to(config.state))] = file.stat().st_size
    if limit := exceeded_limit(sizes):
        raise InputError(f"{config.state}: {limit}; remove old models or reports")

    with new_backup(drafts / "backup", manifest) as archive:
        progress("packing the lab results", 0.0)
        # Corrections, like a model's arrays, hardly shrink.
        archive.write(drafts / FILE, FILE, zipfile.ZIP_STORED if correction_bytes > sizes[FILE] / 2 else None)
        for done, folder in enumerate(models):
            progress("packing the models", done / len(models))
            _add_model(archive, config.state, folder, backup)
        for done, file in enumerate(others):
            progress("packing the other files", done / len(others))
            _add_file(archive, config.state, file)


def _copy_database(state: Path, to: Path) -> None:
    """As it is at one instant, with what its write-ahead log holds."""
    if not has_ledger(state):
        with closing(sqlite3.connect(to)) as db:
            db.executescript(f"{SCHEMA}; PRAGMA user_version = {FORMAT}")
        return
    path = state / FILE
    with explained(path):
        db = sqlite3.connect(path, timeout=MAX_LOCK_WAIT_SECONDS)
    with closing(db), naming_damage(path):
        if pragma(db, "user_version") > FORMAT:
            raise InputError(f"{path}: a newer estimand wrote this file; upgrade")
        db.execute("VACUUM INTO ?", (str(to),))


def _add_model(archive: zipfile.ZipFile, state: Path, folder: Path, backup: Backup) -> None:
    try:
        files = {file.name: file.read_bytes() for file in _plain_files(folder)}
    except FileNotFoundError:
        files = {}
    if model_checksum(files) is None:
        if folder.exists():  # or it has just been pruned
            backup.damaged_models.append(folder)
        return
    for file_name, content in files.items():
        if MEMBER.fullmatch(name := str(folder.relative_to(state) / file_name)):
            # Fitted numbers hardly shrink, and to try would take most of the time.
            archive.writestr(name, content, zipfile.ZIP_STORED if file_name == "arrays.bin" else None)
    backup.models += 1


def _add_file(archive: zipfile.ZipFile, state: Path, file: Path) -> None:
    name = str(file.relative_to(state))
    try:
        with file.open("rb") as stream:
            # A backup that is kept in one of these folders must not go into the next.
            if MEMBER.fullmatch(name) and not starts_as_backup(stream):
                archive.write(file, name)
    except FileNotFoundError:
        pass  # removed meanwhile


def _sensor_folders(state: Path) -> list[Path]:
    models = state / "models"
    return sorted(path for path in models.iterdir() if path.is_dir()) if models.is_dir() else []


def _plain_files(folder: Path) -> list[Path]:
    """Not links, which could put any file that this user can read into the backup."""
    try:
        paths = sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    plain = [path for path in paths if path.is_file() and not path.is_symlink()]
    return [path for path in plain if path.name.isprintable() and not DRAFT_OF_A_FILE.fullmatch(path.name)]
