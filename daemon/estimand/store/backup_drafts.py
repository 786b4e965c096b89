"""The private folders in which a backup or a restore does its work."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Without `wait`, raises BlockingIOError where another process has the lock."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


@contextmanager
def draft_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """Only this user can enter it. Those that a killed process has left behind are removed first."""
    for old in parent.iterdir():
        if old.name.startswith(prefix):
            with suppress(OSError), locked(old, wait=False):
                if any(old.iterdir()):  # an empty one may be about to be locked
                    shutil.rmtree(old)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as name, locked(Path(name)):
        yield Path(name)
