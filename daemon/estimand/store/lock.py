"""One daemon to a state folder. The kernel drops the lock however its holder ends."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from estimand.errors import InputError
from estimand.store.files import make_folder, share

TRIES, PAUSE = 10, 0.05  # `is_held` takes the lock for an instant


@contextmanager
def sole_daemon(state: Path) -> Iterator[None]:
    share(state)
    make_folder(state)
    # The folder itself is locked: a lock file could be deleted, or be left with the wrong owner.
    folder = os.open(state, os.O_RDONLY)
    try:
        for _ in range(TRIES):
            if _take(folder, fcntl.LOCK_EX):
                break
            time.sleep(PAUSE)
        else:
            message = "another estimand is running on this state; stop it, or give this config its own 'state'"
            raise InputError(f"{state}: {message}")
        yield
    finally:
        os.close(folder)


def is_held(state: Path) -> bool:
    folder = os.open(state, os.O_RDONLY)
    try:
        return not _take(folder, fcntl.LOCK_SH)
    finally:
        os.close(folder)


def _take(folder: int, kind: int) -> bool:
    try:
        fcntl.flock(folder, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
