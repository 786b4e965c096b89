"""Where in a source something stands, and what a reading could not take as written."""

from collections.abc import Iterable
from dataclasses import dataclass

from estimand.errors import InputError

MAX_LISTED_LINES = 3


@dataclass(frozen=True)
class Origin:
    """A file, a worksheet or a DataFrame, as messages name it. The readers count a sheet's lines from 1."""

    name: str
    unit: str = "line"
    first_line: int = 0
    """The line that users know as number 0."""

    def __str__(self) -> str:
        return self.name

    def line(self, line: int) -> str:
        return f"{self.unit} {line - self.first_line}"

    def at(self, *lines: int) -> str:
        """Such as "labs.csv, lines 4, 9, 12 and 7 more"."""
        numbers = sorted({line - self.first_line for line in lines})
        if not numbers:
            return self.name
        listed = ", ".join(map(str, numbers[:MAX_LISTED_LINES]))
        if len(numbers) > MAX_LISTED_LINES:
            listed += f" and {len(numbers) - MAX_LISTED_LINES} more"
        unit = self.unit if len(numbers) == 1 else f"{self.unit}s"
        return f"{self.name}, {unit} {listed}"


class RowError(InputError):
    """A fault of one row, without which the others can be read."""

    def __init__(self, origin: Origin, line: int, fault: str) -> None:
        super().__init__(f"{origin.at(line)}: {fault}")
        self.row = origin, int(line)

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (str(self),)


def quoted(cell: str) -> str:
    return repr(cell.strip()[:60])


class Notes:
    """Gathers the lines that share a message."""

    def __init__(self) -> None:
        self._lines: dict[tuple[Origin, str], list[int]] = {}

    def add(self, origin: Origin, message: str, lines: Iterable[int] = ()) -> None:
        self._lines.setdefault((origin, message), []).extend(lines)

    def extend(self, other: "Notes") -> None:
        for (origin, message), lines in other._lines.items():
            self.add(origin, message, lines)

    def written(self) -> list[str]:
        return [f"{origin.at(*lines)}: {message}" for (origin, message), lines in self._lines.items()]
