"""What the commands share: their options, progress and printing."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date, tzinfo
from pathlib import Path
from typing import Annotated

import typer

from estimand.errors import InputError, suggestion
from estimand.times import parse_time

RENEW_WITHIN = 30 * 86400  # of a certificate's end


def _no_export(path: Path) -> Path:
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".xls", ".xlsb", ".ods"):
        raise InputError(f"{path} is no YAML config; name the config first, and exports after --history or --labs")
    return path


ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config.", callback=_no_export)]
HistoryFiles = Annotated[list[Path], typer.Option("--history", metavar="FILE", help="A historian export; repeatable.")]
LabFiles = Annotated[list[Path], typer.Option("--labs", metavar="FILE", help="A file of lab results; repeatable.")]
SensorNames = Annotated[list[str], typer.Option("--sensor", metavar="NAME", help="Only this sensor; repeatable.")]


def time_option(option: str, text: str, zone: tzinfo | None) -> float:
    try:
        return parse_time(text, zone)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None


def moment_option(option: str, text: str, zone: tzinfo | None) -> float:
    """For the time of an event, where a date alone would pass for midnight."""
    try:
        day = date.fromisoformat(text.strip())
    except ValueError:
        return time_option(option, text, zone)
    raise InputError(f"{option}: '{text}' has no time of day; write it like {day}T14:30")


def chosen_sensors(names: list[str], known: Iterable[str]) -> list[str]:
    known = list(known)
    for name in names:
        if name not in known:
            raise InputError(f"the config has no sensor '{name}'; {suggestion(name, known)}")
    return list(dict.fromkeys(names)) or known


def print_verdict(title: str, lines: Iterable[str]) -> None:
    print(title, *lines, sep="\n  ", flush=True)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal; elsewhere, a line for each new step. Both go to standard error."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    shown = console.is_terminal
    with Progress(
        *columns, console=console, transient=True, disable=not shown, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("", total=1.0)

        def show(doing: str, done: float) -> None:
            if not shown and doing != bar.tasks[0].description:
                print(doing, file=sys.stderr, flush=True)
            bar.update(task, description=doing, completed=min(done, 0.999))

        yield show
