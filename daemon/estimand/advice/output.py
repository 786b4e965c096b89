"""advice.csv and the page."""

import csv
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from markupsafe import Markup

from estimand.advice.batches import ExcludedBatch
from estimand.advice.contract import Advice
from estimand.report.page import render
from estimand.report.sensors import Part
from estimand.report.summary import Rating
from estimand.words import as_cell, listed

COLUMNS = ("advice", "tag", "start_s", "end_s", "old", "new")
MAX_LISTED_BATCHES = 5


def advice_rows(given: Mapping[str, Advice]) -> list[dict[str, object]]:
    return [
        dict(zip(COLUMNS, (name, row.tag, row.start, row.end, row.old, row.new), strict=True)) | dict(row.more)
        for name, advice in given.items()
        for row in advice.rows
    ]


def advice_columns(given: Mapping[str, Advice]) -> list[str]:
    """Those of every method, then each method's own."""
    own = [column for advice in given.values() for row in advice.rows for column in row.more]
    return list(dict.fromkeys([*COLUMNS, *own]))


def write_advice(path: Path, given: Mapping[str, Advice]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, advice_columns(given), lineterminator="\n")
        table.writeheader()
        table.writerows({column: _cell(value) for column, value in row.items()} for row in advice_rows(given))


def verdict_text(name: str, advice: Advice) -> str:
    return "\n  ".join([f"{name}: {advice.rating.words}", *advice.lines, *left_out_lines(advice.left_out)])


def left_out_lines(left_out: Sequence[ExcludedBatch]) -> list[str]:
    lines = []
    for why, count in Counter(excluded.why for excluded in left_out).items():
        names = listed([excluded.batch for excluded in left_out if excluded.why == why], MAX_LISTED_BATCHES)
        lines.append(f"Left out {'batch' if count == 1 else 'batches'} {names}: {why}.")
    return lines


def advice_part(name: str, advice: Advice) -> Part:
    html = render("advice_entry.html", name=name, advice=advice, body=advice.draw())
    return Part(name, advice.rating, 0, [], html)


def refusal(why: str) -> Advice:
    return Advice(Rating("poor", "No advice"), [why], [], Markup)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return as_cell(value)
    return f"{value:.10g}" if isinstance(value, float) else value
