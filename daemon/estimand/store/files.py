"""Files in the state folder: who may change them, and writes that a crash cannot leave half done."""

import errno
import os
import stat
from pathlib import Path

SHARED = stat.S_ISGID | stat.S_IWGRP


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.absolute().parents) if folder.exists())


def share(state: Path) -> None:
    """In a folder that belongs to a group, let that group change whatever this process makes, even as root."""
    if nearest_existing(state).stat().st_mode & SHARED == SHARED:
        os.umask(0o007)


def write_whole(path: Path, content: bytes) -> None:
    """On disk when this returns. A reader finds the old content or the new."""
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


def make_folder(folder: Path) -> None:
    """With any parents that it lacks. On disk when this returns."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    """A file's name is part of its folder, so a new or changed name outlasts a power cut only after this."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)
