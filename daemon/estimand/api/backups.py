"""Back a state folder up, and restore it. Both work whether or not the daemon runs."""

import os
from pathlib import Path

from estimand.api.arguments import ConfigLike, PathLike, as_config
from estimand.errors import ArgumentError
from estimand.progress import Progress, silent
from estimand.store.backup import Backup, write_backup
from estimand.store.restore import Restored, restore_backup


def backup(config: ConfigLike, file: PathLike, *, progress: Progress = silent) -> Backup:
    """Write all of the state but the record to one file, which only its owner can read.

    An earlier backup of that name is replaced in one step. Any other file is refused.
    """
    return write_backup(as_config(config), _as_path(file), progress)


def restore(config: ConfigLike, file: PathLike, *, progress: Progress = silent) -> Restored:
    """Add what the state lacks of a backup, and drop nothing. The later revision, withdrawal or promotion stands."""
    return restore_backup(as_config(config), _as_path(file), progress)


def _as_path(file: PathLike) -> Path:
    if not isinstance(file, str | os.PathLike):
        raise ArgumentError(f"`file` takes a path, not {type(file).__name__}")
    return Path(file).expanduser()
