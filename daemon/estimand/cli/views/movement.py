"""The part of `estimand explain` that says what moved the value."""

import math

from estimand.cli.views.table import say, table
from estimand.engine.contributions import BATCH_AGE, GRADE, ExplainedScan
from estimand.engine.types import text_key
from estimand.errors import InputError
from estimand.store.movement import CORRECTION, movement
from estimand.store.reader import StateReader
from estimand.store.record_chunks import RecordedScan
from estimand.times import format_duration, format_time
from estimand.words import counted, number

MAX_CAUSES = 12
DIGITS = 3  # of the greatest move, or of the interval's width if that is greater


def print_movement(reader: StateReader, scan: RecordedScan, since: float | None) -> None:
    print()
    try:
        found = movement(reader, scan, since)
    except InputError as error:
        say(f"What moved the value cannot be told: {error}.")
        return
    reference, moves = found.reference.estimate, dict(found.moves)
    earlier = format_duration(round(scan.estimate.time - reference.time, 3))
    what = "when the last lab was sampled" if found.is_of_lab else f"{earlier} earlier"
    say(f"What moved the value since {format_time(reference.time)}, {what}:")

    width = (scan.estimate.upper or 0.0) - (scan.estimate.lower or 0.0)
    total, greatest = sum(moves.values()), max(width, *map(abs, moves.values()))
    decimals = min(max(DIGITS - 1 - math.floor(math.log10(greatest or 1.0)), 0), 12)
    own_lines = {name: moves.pop(name) for name in list(moves) if name.startswith("(") and name.endswith(")")}
    ranked = sorted(moves, key=lambda name: -abs(moves[name]))
    lines = {name: moves[name] for name in ranked[:MAX_CAUSES]}
    if rest := ranked[MAX_CAUSES:]:
        lines[f"({counted(len(rest), 'other input')})"] = sum(moves[name] for name in rest)
    always = {CORRECTION, GRADE} if found.end.features.grade else {CORRECTION}
    lines |= {name: move for name, move in own_lines.items() if name in always or round(move, decimals)}

    def signed(move: float) -> str:
        return f"{round(move, decimals) + 0.0:+.{decimals}f}"  # never -0.0

    rows = [("CAUSE", "THEN", "NOW", "MOVE")]
    rows += [(name, _shown(name, found.start), _shown(name, found.end), signed(move)) for name, move in lines.items()]
    rows.append(("In all", number(reference.value, 5), number(scan.estimate.value, 5), signed(total)))
    print(*table(rows, right=(1, 2, 3)), sep="\n")


def _shown(cause: str, scan: ExplainedScan) -> str:
    if cause == GRADE:
        return scan.features.grade or ""
    if cause == BATCH_AGE:
        return format_duration(round(scan.features.age))
    if text := dict(scan.texts).get(cause):
        return text_key(text)
    return number(scan.values[cause], 6) if cause in scan.values else ""
