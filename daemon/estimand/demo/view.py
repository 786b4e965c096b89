"""The demo on a terminal, or as plain lines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.layout import Layout
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from estimand.demo import addresses as at
from estimand.demo import chart
from estimand.demo.campaign import AGE, HOUR
from estimand.demo.recipes import CUT_FROM, CUT_UNTIL
from estimand.demo.score import DemoScore
from estimand.times import format_time
from estimand.words import counted

COLOURS = {"good": "green", "uncertain": "yellow", "bad": "red"}
FRAME_SECONDS = 0.2
Cell = str | Text


@contextmanager
def live_view(console: Console, notes: list[str]) -> Iterator[Callable[[DemoScore], None]]:
    """Gives a function to call after each scan. `notes` stay on the screen."""
    if not console.is_terminal or console.is_dumb_terminal or console.options.ascii_only:
        yield _Lines(console).update
        return
    with Live(console=console, screen=True, auto_refresh=False) as live:
        due = 0.0

        def update(score: DemoScore) -> None:
            nonlocal due
            if monotonic() >= due:
                due = monotonic() + FRAME_SECONDS
                live.update(screen(score, notes), refresh=True)

        yield update


class _Lines:
    """A line for each lab, and each change of the status or of the alarm."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._shown = "", False

    def update(self, score: DemoScore) -> None:
        assert score.row
        status, is_alarm = _status(score).plain, bool(score.estimate["deviating"])
        if score.row.labs or (status, is_alarm) != self._shown:
            parts = [format_time(score.row.time), _batch(score), status]
            parts += [_value(score), f"truth {_truth(score)}"] if score.points and score.row.truth is not None else []
            parts += [f"lab {lab.value:.3f}" for lab in score.row.labs]
            parts += [f"deviation {_deviation(score)}"] if is_alarm else []
            self._console.out("  ".join(parts), highlight=False)
        self._shown = status, is_alarm


def screen(score: DemoScore, notes: list[str]) -> Layout:
    assert score.row
    legend = Text.assemble(
        "Penicillin, g/L   ",
        ("⠒⠒ estimate", chart.ESTIMATE),
        ("  ⠒⠒ truth", chart.TRUTH),
        ("  o lab", chart.LAB),
        ("  ! alarm", chart.ALARM),
    )
    totals = score.totals
    now = _grid(
        ("Batch", _batch(score)),
        ("Estimate", Text(_value(score), chart.ESTIMATE)),
        ("Status", _status(score)),
        ("Deviation", _deviation(score)),
        ("Truth", Text(_truth(score), chart.TRUTH)),
        ("RMSE", f"{totals.rmse:.3f}; holding the last lab {totals.held_rmse:.3f}" if totals.value_count else "-"),
    )
    value, written = score.estimate["value"], score.written
    node = f"{written[at.ESTIMATE_NODE]:.4f}, status {written[at.STATUS_NODE]}, heartbeat {written[at.HEARTBEAT_NODE]}"
    written_back = _grid(
        ("MQTT", f"{'null' if value is None else f'{value:.4f}'}, {score.estimate['status']}"), ("OPC UA", node)
    )
    values = counted(score.value_count, "value")
    layout, top = Layout(), Layout(size=8)
    top.split_row(
        Layout(_panel(now, f"estimand demo   {format_time(score.row.time)}"), ratio=5),
        Layout(_panel(_labs(score), "Labs"), ratio=3),
    )
    layout.split_column(
        top,
        Layout(_panel(chart.Chart(score), legend)),
        Layout(_panel(written_back, f"Written back by the daemon: {values} on both protocols"), size=4),
        Layout(Text("\n".join(notes), "dim", no_wrap=True, overflow="ellipsis"), size=len(notes)),
    )
    return layout


def _panel(content: Table | chart.Chart, title: Cell) -> Panel:
    return Panel(content, title=Text(title) if isinstance(title, str) else title, title_align="left")


def _grid(*rows: tuple[Cell, Cell]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", width=9)
    grid.add_column(no_wrap=True)
    for row in rows:
        grid.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    return grid


def _labs(score: DemoScore) -> Table:
    table = Table(box=None, padding=(0, 1), pad_edge=False, header_style="dim")
    for heading in ("drawn at", "late by", "g/L"):
        table.add_column(heading, justify="right", no_wrap=True)
    for lab, age in reversed(score.labs[-5:]):
        late = (lab.reported - lab.sampled) / HOUR
        table.add_row(f"{age:.0f} h", f"{late:.0f} h", Text(f"{lab.value:.3f}", chart.LAB))
    return table


def _batch(score: DemoScore) -> str:
    if not score.row or score.row.truth is None:
        return "idle"
    age = score.row.values[AGE]
    fault = ", feed cut" if score.row.is_faulty and CUT_FROM <= age < CUT_UNTIL else ""
    return f"{score.row.batch} at {age:.0f} h, mode {score.estimate['mode'] or '-'}{fault}"


def _deviation(score: DemoScore) -> Text:
    deviation, tags = score.estimate["deviation"], score.estimate["deviating"]
    if deviation is None:
        return Text("-")
    if tags:
        return Text(f"{deviation:.2f}, ALARM: {', '.join(tags)}", chart.ALARM)
    return Text(f"{deviation:.2f}, like the good batches", COLOURS["good"])


def _status(score: DemoScore) -> Text:
    status, reason = score.estimate["status"], score.estimate["reason"]
    return Text(status if status == "good" else f"{status} ({reason})", COLOURS[status])


def _value(score: DemoScore) -> str:
    if score.estimate["value"] is None:
        return "-"
    return "{value:.3f} g/L ({lower:.3f} to {upper:.3f})".format_map(score.estimate)


def _truth(score: DemoScore) -> str:
    if not score.row or score.row.truth is None:
        return "-"
    value, truth = score.estimate["value"], score.row.truth
    return f"{truth:.3f} g/L" + ("" if value is None else f", error {value - truth:+.3f}")
