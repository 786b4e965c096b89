"""advice.csv and the page."""

import csv
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from markupsafe import Markup

from estimand.advice.batches import Past
from estimand.advice.contract import Advice
from estimand.offline.estimates_file import as_text
from estimand.report.page import render
from estimand.report.sensors import Part
from estimand.report.summary import Rating

COLUMNS = ("advice", "tag", "start_s", "end_s", "old", "new")


def write_advice(path: Path, given: Mapping[str, Advice]) -> None:
    rows = [
        dict(zip(COLUMNS, (name, row.tag, row.start, row.end, row.old, row.new), strict=True)) | dict(row.more)
        for name, advice in given.items()
        for row in advice.rows
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        columns = dict.fromkeys([*COLUMNS, *(column for row in rows for column in row)])
        table = csv.DictWriter(file, list(columns), lineterminator="\n")
        table.writeheader()
        table.writerows({column: _cell(value) for column, value in row.items()} for row in rows)


def left_out_lines(past: Past) -> list[str]:
    lines = []
    for why, count in Counter(left.why for left in past.left_out).items():
        names = ", ".join([left.batch for left in past.left_out if left.why == why][:5])
        more = f" and {count - 5} more" * (count > 5)
        lines.append(f"Left out {'batch' if count == 1 else 'batches'} {names}{more}: {why}.")
    return lines


def advice_part(name: str, advice: Advice, past: Past) -> Part:
    html = render("advice_entry.html", name=name, advice=advice, body=advice.draw(), past=past)
    return Part(name, advice.judgement, 0, [], html)


def refusal(why: str) -> Advice:
    return Advice(Rating("poor", "No advice"), [why], [], Markup)


def advice_page(title: str, parts: Sequence[Part], files: Mapping[str, Sequence[Path]], notes: Sequence[str]) -> str:
    return render("parts.html", kind="entry", plural="entries", title=title, parts=parts, files=files, notes=notes)


def _cell(value: object) -> object:
    return as_text(value) if isinstance(value, str) else f"{value:.10g}" if isinstance(value, float) else value
