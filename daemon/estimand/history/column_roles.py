"""What one column is for, by its heading and its cells."""

import re
from itertools import pairwise

from estimand.history import headings
from estimand.history.detection_limits import QUALIFIER
from estimand.history.header import Column
from estimand.history.headings import (
    BATCH,
    COMPONENT,
    DETAIL,
    PLACE,
    QUALITY,
    UNIT,
)
from estimand.history.labels import Role
from estimand.history.qualifiers import is_answer, is_sign, states_limit
from estimand.history.units import is_formatted, is_unit
from estimand.notation.numbers import TRUTHS, is_number
from estimand.notation.quality import is_bad, is_rejected

MIN_SAMPLE_NUMBERS = 8


def is_qualifier(column: Column) -> bool:
    if headings.BELOW_LIMIT.fullmatch(column.name) or headings.DETECTED.fullmatch(column.name):
        return all(is_answer(cell) or is_sign(cell) for cell in column.cells)
    if any(map(is_number, column.cells)):
        return False
    return bool(QUALIFIER.fullmatch(column.name)) or _only_signs(column)


def is_result_text(column: Column, values: Column) -> bool:
    """Whether it repeats the results as they are printed, with the "<" that a column of numbers cannot hold."""
    numbers = set(filter(is_number, column.cells))
    repeats = bool(numbers) and numbers <= set(values.cells) and any(map(states_limit, column.cells))
    if repeats or headings.RESULT_TEXT.fullmatch(column.name):
        return True
    name, own = column.name.casefold(), values.name.casefold()
    return bool(own and name.startswith(own) and headings.AS_TEXT.fullmatch(name.removeprefix(own).strip(" ._()")))


def marks_limits(column: Column) -> bool:
    """In a wide table, a column headed Flag may as well be a tag."""
    return not QUALIFIER.fullmatch(column.name) or any(is_sign(c) or c in ("U", "ND") for c in column.cells)


def _only_signs(column: Column) -> bool:
    """A column of results may be all "<LOD" too, but has no bare sign."""
    has_name = QUALIFIER.fullmatch(re.split(r"[\W_]", column.name)[-1])
    return any(is_sign(cell) and (len(cell) <= 2 or has_name) for cell in column.cells)


def rejects(column: Column) -> bool:
    if is_rejected(column.name):
        return all(map(is_answer, column.cells))
    if not any(map(is_rejected, column.cells)) or any(map(is_number, column.cells)):
        return False
    # A test that was always cancelled has that word in place of its results, which says nothing of the others.
    known = any(pattern.fullmatch(column.name) for pattern in (QUALITY, DETAIL, QUALIFIER))
    return known or not all(is_bad(cell) or is_rejected(cell) or cell[0] in "<>" for cell in column.cells)


def is_unit_column(column: Column, header: list[str]) -> bool:
    owner, _, word = re.sub(r"[._]", " ", column.name).rpartition(" ")
    named = UNIT.fullmatch(word) and owner.casefold() in (re.sub(r"[._]", " ", name).casefold() for name in header)
    return bool(named) or label_role(column) is Role.UNIT


def is_text(column: Column) -> bool:
    if any(map(is_number, column.cells)):
        return False
    words = {cell for cell in column.cells if not is_bad(cell) and cell.lower() not in TRUTHS and cell[0] not in "<>"}
    return bool(words)


def is_whole(column: Column) -> bool:
    return bool(column.cells) and all(cell.isdecimal() and len(cell) < 20 for cell in column.cells)


def label_role(column: Column) -> Role:
    if UNIT.fullmatch(column.name):
        # A unit may be a part of the plant as well.
        plant = column.name.lower() == "unit" and column.cells and not any(map(is_unit, set(column.cells)))
        return Role.PLACE if plant else Role.UNIT
    if PLACE.fullmatch(column.name) or (not DETAIL.fullmatch(column.name) and _names_places(column)):
        return Role.PLACE
    if COMPONENT.fullmatch(column.name) and not is_whole(column):
        return Role.NAME
    if DETAIL.fullmatch(column.name) or QUALITY.fullmatch(column.name):
        return Role.DETAIL
    has_units = is_text(column) and all(is_unit(cell) and not is_formatted(cell) for cell in set(column.cells))
    return Role.UNIT if has_units and _has_symbols(column) else Role.UNKNOWN


def may_part_series(column: Column) -> bool:
    """Whether it could tell series apart. Analysts and shifts do not, even where their results differ."""
    if label_role(column) is Role.DETAIL and not headings.IDENTITY.search(column.name):
        return False
    return not BATCH.search(column.name)


def _names_places(column: Column) -> bool:
    """As Tank 1 and Tank 2 do, under any heading."""
    texts = set(column.cells)
    named = (re.fullmatch(r"(.+?)[ _-]*(?:\d{1,4}[A-Z]?| [A-Z])", text) for text in texts)
    return 0 < 2 * len(texts) <= len(column.cells) and all(found and PLACE.fullmatch(found[1]) for found in named)


def is_measured(column: Column) -> bool:
    """As opposed to text, a detail, or the rising numbers of the samples."""
    whole = list(map(int, column.cells)) if is_whole(column) else []
    numbers_samples = len(whole) >= MIN_SAMPLE_NUMBERS and all(first < second for first, second in pairwise(whole))
    return not (is_text(column) or DETAIL.fullmatch(column.name) or numbers_samples)


def _has_symbols(column: Column) -> bool:
    """Letters alone, such as A, C and K, need not be units."""
    return any(re.search(r"[/%°]|pp[mb]", cell) for cell in column.cells)
