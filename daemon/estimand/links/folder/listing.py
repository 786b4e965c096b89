"""Lists a folder's exports. It runs in a child process that stays, so it imports little."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from estimand.errors import InputError

MAX_FILES = 100_000
# Hidden files, the locks of Excel and LibreOffice, transfers under way, backups, and what Windows leaves behind.
STRAY_STARTS = (".", "~")
STRAY_ENDS = (
    *("~", ".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".swp", ".bak", ".lock", ".lck"),
    *(".db", ".ini", ".lnk", ".log", ".md", ".pdf", ".doc", ".docx", ".jpg", ".png"),
)


class FileVersion(NamedTuple):
    """What changes when a file does."""

    written: float
    size: int
    changed_ns: int
    """A copy may keep the time of writing, but not this one."""

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_mtime, status.st_size, status.st_ctime_ns)


def list_exports(folder: Path) -> Iterator[dict[str, FileVersion]]:
    """By name. Folders inside it are not searched."""
    files = {}
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(STRAY_STARTS) or entry.name.casefold().endswith(STRAY_ENDS):
                    continue
                with suppress(OSError):  # it has been moved meanwhile
                    status = entry.stat()
                    if entry.is_file() and status.st_size:
                        files[entry.name] = FileVersion.of(status)
                if len(files) > MAX_FILES:
                    raise InputError(f"{folder} holds more than {MAX_FILES:,} files; move the old ones away")
    except OSError as error:
        raise ConnectionError(f"cannot read the folder: {error.strerror}") from None
    yield files
