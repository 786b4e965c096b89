"""What the commands share: their arguments, options and notes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from estimand.errors import ArgumentError, InputError
from estimand.words import counted, printable

RENEW_WITHIN = 30 * 86400  # of a certificate's end
MAX_NOTES = 20


def _refuse_export(path: Path) -> Path:
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".xls", ".xlsb", ".ods"):
        raise InputError(f"{path} is no YAML config; name the config first, and exports after --history or --labs")
    return path


ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config.", callback=_refuse_export)]
HistoryFiles = Annotated[list[Path], typer.Option("--history", metavar="FILE", help="A historian export; repeatable.")]
LabFiles = Annotated[list[Path], typer.Option("--labs", metavar="FILE", help="A file of lab results; repeatable.")]
SensorNames = Annotated[list[str], typer.Option("--sensor", metavar="NAME", help="Only this sensor; repeatable.")]
ReportBesideOut = Annotated[
    Path | None, typer.Option("--report", metavar="FILE", help="The HTML page to write. [default: beside --out]")
]
Recorded = Annotated[
    bool, typer.Option("--recorded", help="Use the daemon's own record and lab results, alone or with files.")
]


def print_notes(notes: Sequence[str]) -> None:
    """Those on what a file holds, which may be very many."""
    for note in notes[:MAX_NOTES]:
        print(printable(note))
    if len(notes) > MAX_NOTES:
        print(f"And {counted(len(notes) - MAX_NOTES, 'more note')}.")


@contextmanager
def arguments_as_options(**renamed: str) -> Iterator[None]:
    """A decorator for a command: in a message, the API's `until` becomes --until, or what `renamed` says."""
    options = {"history": "--history FILE", "labs": "--labs FILE"} | renamed
    try:
        yield
    except ArgumentError as error:
        raise InputError(re.sub(r"`(\w+)`", lambda found: options.get(found[1], f"--{found[1]}"), str(error))) from None
