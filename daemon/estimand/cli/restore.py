"""estimand restore"""

from pathlib import Path
from typing import Annotated

import typer

from estimand.cli.progress_bar import progress_bar
from estimand.cli.terminal import ConfigFile
from estimand.words import printable

MAX_PROMOTIONS_SHOWN = 10


def restore(
    config_file: ConfigFile,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `estimand backup` wrote.")],
) -> None:
    """Add what the state lacks of a backup, and drop nothing."""
    with progress_bar() as progress:
        from estimand.api import backups

        restored = backups.restore(config_file, file, progress=progress)
    origin = f"the backup of {restored.backup_time:%Y-%m-%dT%H:%M:%SZ} from {restored.backup_host}"
    print(f"Restored {restored.summary()} from {origin}." if restored.changed else f"Nothing to add from {origin}.")
    promotions = [f"{sensor}: model {model} is now the live one." for sensor, model in restored.promoted.items()]
    if len(promotions) > MAX_PROMOTIONS_SHOWN:
        promotions = ["`estimand models` shows which models are now live."]
    for line in promotions + restored.notes:
        print(printable(line))
    if restored.changed and restored.daemon_running:
        print("The running daemon takes this up by itself.")
