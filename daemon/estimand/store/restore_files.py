"""Brings a backup's certificate, reports and other plain files into a state folder. None replaces one that is there."""

import os
from pathlib import Path

from estimand.store.backup_file import BackupFile
from estimand.store.files import SHARED, make_folder, sync_folder, write_whole

CERTIFICATE = "certificate"


def missing_files(backup: BackupFile, state: Path, *, same_place: bool, new_ledger: bool) -> list[str]:
    folders = ["namespaces", "reports"]
    if not (state / CERTIFICATE).exists():  # a certificate and its key belong together
        folders.append(CERTIFICATE)
    if same_place:  # two daemons with one client id would take each other's session, and its lab results
        folders.append("client-ids")
    if new_ledger:  # format 1 kept each link's last results there
        folders.append("links")
    return [name for folder in folders for name in backup.names_in(folder) if not (state / name).exists()]


def unpack_files(backup: BackupFile, names: list[str], drafts: Path, state: Path) -> None:
    for name in names:
        write_whole(drafts / name, backup.read(name))
    if not (drafts / CERTIFICATE).exists():
        return
    # The key is for those who may write the state: its owner, and its group if the folder is shared.
    owner = state.stat()
    key_mode = 0o640 if owner.st_mode & SHARED == SHARED else 0o600
    files = list((drafts / CERTIFICATE).iterdir())
    for file in files:
        file.chmod(0o644 if file.suffix == ".der" else key_mode)
    if os.geteuid() == 0:
        for path in (drafts / CERTIFICATE, *files):
            os.chown(path, owner.st_uid, owner.st_gid)


def install_files(names: list[str], drafts: Path, state: Path) -> None:
    if (drafts / CERTIFICATE).exists():
        (drafts / CERTIFICATE).rename(state / CERTIFICATE)
        sync_folder(state)
    for name in names:
        if (drafts / name).exists():
            make_folder((state / name).parent)
            (drafts / name).rename(state / name)
    for folder in {(state / name).parent for name in names}:
        sync_folder(folder)
