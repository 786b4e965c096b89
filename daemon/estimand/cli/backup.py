"""estimand backup"""

from pathlib import Path
from typing import Annotated

import typer

from estimand.cli.progress_bar import progress_bar
from estimand.cli.terminal import ConfigFile
from estimand.errors import InputError
from estimand.words import counted, listed


def backup(
    config_file: ConfigFile,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file, or an earlier backup to replace.")],
) -> None:
    """Write all of the state but the record to one file, also while the daemon runs."""
    with progress_bar() as progress:
        from estimand.api import backups

        written = backups.backup(config_file, file, progress=progress)
    size = f"{written.size / 1e6:.1f} MB" if written.size >= 1e6 else f"{written.size / 1e3:.0f} kB"
    print(f"Wrote {written.path} ({size}): {counted(written.models, 'model')}, {counted(written.labs, 'lab result')}.")
    if written.damaged_models:
        folders = listed([str(folder) for folder in written.damaged_models])
        raise InputError(f"{folders}: damaged, and left out; restore an earlier backup, or remove the folder")
