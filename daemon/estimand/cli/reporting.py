"""What fit and replay share: the sensors to work on, and their verdicts on the terminal and in a page."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from estimand.cli import terminal
from estimand.config.loading import load_config
from estimand.config.root import Config
from estimand.errors import InputError
from estimand.history.labs import LabFile
from estimand.report.page import is_page, write_page
from estimand.report.sensors import Part, failed_part, sensors_page
from estimand.times import format_duration
from estimand.training import fit_all


def load_sensors(config_file: Path, wanted: list[str]) -> tuple[Config, list[str]]:
    """The config with only these sensors and those that feed them, and the names of the former."""
    config = load_config(config_file)
    names = terminal.chosen_sensors(wanted, config.sensors)
    return config.only([one for name in names for one in (name, *fit_all.sources(config, name))]), names


def delay_lines(config: Config, read: LabFile, lab: str) -> list[str]:
    if lab not in read.assumed_delay:
        return []
    delay = format_duration(config.tag(lab).lab_delay)
    return [f"The labs have no 'reported' time, so the tag's lab_delay of {delay} was assumed."]


def refuse_overwrite(option: str, path: Path, others: Sequence[Path]) -> None:
    if path.resolve() in [other.resolve() for other in others]:
        raise InputError(f"{option} {path} is one of this command's other files; name another")


class Report:
    """A page in the making. No fault in it stops the work that it describes."""

    def __init__(
        self,
        title: str,
        chosen: Path | None,
        config: Path,
        history: list[Path],
        labs: list[Path],
        page: Callable[..., str] = sensors_page,
    ) -> None:
        self.title, self.chosen, self.page = title, chosen, page
        self.files: Mapping[str, list[Path]] = {"Config": [config], "History": history, "Labs": labs}
        self.parts: dict[str, Part] = {}
        if chosen:
            refuse_overwrite("--report", chosen, [config, *history, *labs])
            if chosen.exists() and not chosen.is_file():
                raise InputError(f"--report {chosen} is not a file; give a name such as report.html")

    def add(self, name: str, draw: Callable[[], Part]) -> None:
        try:
            self.parts[name] = draw()
        except Exception as error:
            print(f"{name}: cannot draw its part of the report: {error!r}", file=sys.stderr)
            self.parts[name] = failed_part(name, "This part could not be drawn", repr(error))

    def write(self, default: Path, names: Sequence[str], notes: Sequence[str], kept: str) -> None:
        """A failure fails the command only if --report asked for the page. `kept` says what is safe all the same."""
        path = self.chosen or default
        try:
            if not self.chosen and path.exists() and not is_page(path):
                raise FileExistsError("a file that is no report has that name")
            write_page(path, self.page(self.title, [self.parts[name] for name in names], self.files, notes))
        except OSError as error:
            message = f"{path}: cannot write the report ({error.strerror or error}); name another with --report. {kept}"
            if self.chosen:
                raise InputError(message) from None
            print(message, file=sys.stderr)
        else:
            print(f"Report: {path}")
