"""The running batch as a chart of Braille dots, two across and four down in each character."""

from collections.abc import Iterable

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from estimand.demo.penicillin import BATCH_HOURS
from estimand.demo.score import DemoScore

ESTIMATE, TRUTH, LAB, ALARM = "bold cyan", "magenta", "bold yellow", "bold red"
BRAILLE, DOTS = 0x2800, ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
TOP = 1.6  # g/L; above any batch of this plant
MARGIN = 5


class Chart:
    """The estimate, the truth, the labs and the alarms, in whatever room rich gives it."""

    def __init__(self, score: DemoScore) -> None:
        self._tally = score

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width, height = max(options.max_width - MARGIN, 1), max((options.height or 12) - 1, 1)
        cells: dict[tuple[int, int], tuple[str, str]] = {}

        def dots(points: Iterable[tuple[float, float | None]]) -> Iterable[tuple[tuple[int, int], int]]:
            for age, value in points:
                if value is not None:
                    x = round(age / BATCH_HOURS * (2 * width - 1))
                    y = round((1 - min(max(value / TOP, 0), 1)) * (4 * height - 1))
                    yield (y // 4, x // 2), DOTS[x % 2][y % 4]

        points = self._tally.points
        curves = {TRUTH: [(p.age, p.truth) for p in points], ESTIMATE: [(p.age, p.estimate["value"]) for p in points]}
        for style, curve in curves.items():
            for cell, dot in dots(curve):
                cells[cell] = chr(ord(cells.get(cell, chr(BRAILLE))[0]) | dot), style
        for cell, _ in dots((p.age, TOP) for p in points if p.estimate["deviating"]):
            cells[cell] = "!", ALARM
        for cell, _ in dots((age, lab.value) for lab, age in self._tally.labs):
            cells[cell] = "o", LAB

        levels = {cell[0]: level for level in (0.0, TOP / 2, TOP) for cell, _ in dots([(0.0, level)])}
        for line in range(height):
            label = f"{levels[line]:3.1f} ┤" if line in levels else "    │"
            yield Text.assemble((label, "dim"), *(cells.get((line, column), " ") for column in range(width)))
        axis = "0".ljust(width // 2 - 2) + f"{BATCH_HOURS // 2} h"
        yield Text(" " * MARGIN + axis + f"{BATCH_HOURS} h".rjust(width - len(axis)), "dim", no_wrap=True)
