"""estimand fetch"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from estimand.cli import terminal
from estimand.cli.progress_bar import progress_bar


@terminal.arguments_as_options(start="--from", sensors="--sensor NAME")
def fetch(
    config_file: terminal.ConfigFile,
    start: Annotated[str, typer.Option("--from", metavar="TIME", help="Such as 2025-03-01T00:00Z.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Gets history.csv and labs.csv.")],
    until: Annotated[str | None, typer.Option(metavar="TIME", help="[default: now]")] = None,
    sensors: terminal.SensorNames = [],  # noqa: B006
) -> None:
    """Read the tags' past and the lab results from the plant's servers, into files for `fit`."""
    with progress_bar(logged=True) as progress:
        from estimand.api import fetching

        fetched = fetching.fetch(config_file, out, start=start, until=until, sensors=sensors, progress=progress)
    print(fetched)
    if fetched.history and fetched.labs and not fetched.missing:
        words = ["estimand", "fit", config_file, "--history", fetched.history, "--labs", fetched.labs]
        words += [word for sensor in sensors for word in ("--sensor", sensor)]
        print(f"Next: {shlex.join(map(str, words))}")
