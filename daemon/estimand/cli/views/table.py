"""Tables and sentences for a terminal of 80 columns."""

import math
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

from estimand.times import format_time
from estimand.words import printable

WIDTH = 80


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = (), gap: int = 2) -> list[str]:
    """A line for each row. `right` lists the columns of numbers."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        room = " " * (widths[column] - cell_len(cell))
        return room + cell if column in right else cell + room

    return [(" " * gap).join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells]


def say(text: str, first: str = "", rest: str = "") -> None:
    wrapper = textwrap.TextWrapper(WIDTH, first, rest or first, break_long_words=False, break_on_hyphens=False)
    print(wrapper.fill(printable(" ".join(text.split()))))


def stamp(time: float) -> str:
    """To the second."""
    return format_time(math.floor(time))
