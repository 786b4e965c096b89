"""What was read of each tag, as a table of 80 columns."""

from rich.cells import cell_len

from estimand.history.summary import Period, TagSummary
from estimand.times import format_duration, format_time
from estimand.words import counted, printable

MAX_ROWS = 50
NAME_WIDTH = 18
ROW = "{:>10} {:>7} {:>8} {:>7} {:>12} {:>12}"
# The share of bad samples, and of the span in one gap or one flat stretch, that deserves notice.
MUCH_BAD, LONG_GAP, LONG_FLAT = 0.05, 0.1, 0.25


def severity(tag: TagSummary) -> float:
    """One or more where the tag deserves notice."""
    span = tag.last - tag.first or 1.0
    return max(
        tag.bad / tag.samples / MUCH_BAD, _longest(tag.gaps) / span / LONG_GAP, _longest(tag.flat) / span / LONG_FLAT
    )


def tag_table(tags: dict[str, TagSummary]) -> list[str]:
    chosen = set(sorted(tags, key=lambda name: -severity(tags[name]))[:MAX_ROWS])
    lines = [f"{'Tag':{NAME_WIDTH}} " + ROW.format("From (UTC)", "Span", "Samples", "Bad", "Gaps (max)", "Flat (max)")]
    for name, tag in tags.items():
        if name not in chosen:
            continue
        if cell_len(label := printable(name)[:200]) > NAME_WIDTH:
            lines.append(label)
            label = ""
        span = format_time(tag.first)[:10], format_duration(tag.last - tag.first)
        cells = ROW.format(*span, tag.samples, tag.bad or "-", _periods(tag.gaps), _periods(tag.flat))
        lines.append(label + " " * (NAME_WIDTH + 1 - cell_len(label)) + cells)
    if len(tags) > len(chosen):
        lines.append(f"and {counted(len(tags) - len(chosen), 'more tag')}, in no worse a state")
    return lines


def print_notable(tags: dict[str, TagSummary]) -> None:
    if notable := {name: tag for name, tag in tags.items() if severity(tag) >= 1}:
        print("Tags with many bad samples, a long gap or a long flat stretch:", *tag_table(notable), sep="\n")


def _longest(periods: list[Period]) -> float:
    return periods[0][1] - periods[0][0] if periods else 0.0


def _periods(periods: list[Period]) -> str:
    return f"{len(periods)} ({format_duration(_longest(periods))})" if periods else "-"
