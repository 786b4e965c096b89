"""Gives each column a name of its own, where one heading stands over several and another row tells them apart.

    KT40      KT40    KT40            Tank 1          Tank 2
    Setpoint  Output  Value           Level   Temp    Level   Temp

The first gives KT40.Setpoint, KT40.Output and KT40, and the second Tank 1/Level and so on. A heading may be written
only once, as over merged cells.
"""

import re

from estimand.history.detection_limits import QUALIFIER
from estimand.history.headings import CONFIDENCE, DETAIL, MEASURED, NOT_MEASURED, QUALITY, UNIT, VALUE
from estimand.history.units import is_unit

Row = list[str]
REPLICATE = re.compile(r"(?:rep\w*|run|trial|test|inj\w*|#)?\W*\d\d?", re.IGNORECASE)


def distinct_names(header: list[Row], name_row: int, runs: list[list[int]], *, labs: bool) -> Row:
    """`header` has the rows from the top down. Each of `runs` has the columns between two columns of times."""
    names = list(header[name_row])
    others = sorted((number for number in range(len(header)) if number != name_row), key=lambda n: abs(n - name_row))
    for run in runs:
        if pair := _loops_and_roles(header, name_row, others, run):
            loops, roles = pair
            for loop, columns in _by_heading(_spread(loops, run), run).items():
                for index, name in zip(columns, _with_roles(loop, [roles[index] for index in columns]), strict=True):
                    names[index] = name
        for name, columns in _by_heading(names, run).items():
            if len(columns) == 1 or describes_a_value(name):
                continue
            for number in others:
                row = _spread(header[number], run) if number < name_row else header[number]
                cells = [row[index] for index in columns]
                if len(set(cells)) < len(cells) or not all(cells):
                    continue
                if not (labs and all(REPLICATE.fullmatch(cell) or DETAIL.fullmatch(cell) for cell in cells)):
                    for index, cell in zip(columns, cells, strict=True):
                        names[index] = f"{cell}/{name}" if labs or number < name_row else f"{name}.{cell}"
                break
    return names


def _loops_and_roles(header: list[Row], name_row: int, others: list[int], run: list[int]) -> tuple[Row, Row] | None:
    """Two rows, one of them that of the names, if the second tells the measured values from the rest."""
    for number in others:
        for loops, roles in (header[name_row], header[number]), (header[number], header[name_row]):
            groups = _by_heading(_spread(loops, run), run)
            words = [[roles[index] for index in columns] for columns in groups.values()]
            # A lone title over PV, SP and OP is no name of a loop, nor are their units.
            titles = [loops[index] for index in run if loops[index]]
            if roles is header[name_row] and (number > name_row or len(titles) < 2 or all(map(is_unit, titles))):
                continue
            shared = [own for own in words if len(own) > 1]
            if shared and all(len(set(own)) == len(own) and all(own) for own in shared):
                known = [word for own in shared for word in own if _is_role(word)]
                spelt_out = len(titles) == len(run)
                if 2 * len(known) > sum(map(len, shared)) or (spelt_out and any(map(MEASURED.fullmatch, known))):
                    return loops, roles
    return None


def _with_roles(loop: str, roles: list[str]) -> list[str]:
    values = [role for role in roles if not describes_a_value(role) or VALUE.fullmatch(role)]
    measured = [role for role in roles if MEASURED.fullmatch(_bare(role))]
    if not measured and len(values) == 1 < len(roles):
        measured = values
    return [loop if [role] == measured or len(roles) == 1 else f"{loop}.{role}" for role in roles]


def _bare(role: str) -> str:
    """Without a unit in brackets."""
    return re.sub(r"\s*[(\[].*", "", role)


def _is_role(word: str) -> bool:
    return describes_a_value(word) or any(pattern.fullmatch(_bare(word)) for pattern in (MEASURED, NOT_MEASURED))


def describes_a_value(name: str) -> bool:
    judges = QUALITY.fullmatch(name) or CONFIDENCE.fullmatch(name)
    return bool(judges and not judges["tag"]) or any(pattern.fullmatch(name) for pattern in (VALUE, UNIT, QUALIFIER))


def _spread(row: Row, run: list[int]) -> Row:
    """Each heading also over the empty cells to its right."""
    spread, last = list(row), ""
    for index in run:
        spread[index] = last = row[index] or last
    return spread


def _by_heading(row: Row, run: list[int]) -> dict[str, list[int]]:
    columns: dict[str, list[int]] = {}
    for index in run:
        if row[index]:
            columns.setdefault(row[index], []).append(index)
    return columns
