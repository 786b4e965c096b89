"""What one column is for, by its heading and its cells."""

import re
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

from estimand.history import headings
from estimand.history.cells import TagNames
from estimand.history.header import Column
from estimand.history.headings import (
    ANY_TAG,
    BATCH,
    COMPONENT,
    CONFIDENCE,
    DETAIL,
    MEASURED,
    PLACE,
    QUALITY,
    SPECIFICATION,
    UNIT,
)
from estimand.history.labels import Role
from estimand.history.qualifiers import is_answer, is_sign
from estimand.history.quality import QualityColumn, percentage_scale
from estimand.history.sheets import MAX_COLUMNS
from estimand.history.units import is_unit
from estimand.notation.numbers import TRUTHS, is_number
from estimand.notation.quality import is_bad, is_pending, is_rejected, is_verdict

MIN_SAMPLE_NUMBERS = 8
OPC_WORD = re.compile(r"(?:good|bad|uncertain).*", re.IGNORECASE)


def long_quality(column: Column) -> QualityColumn | None:
    if SPECIFICATION.fullmatch(column.name):
        return None
    if _asks_if_good(column):
        return QualityColumn(column.index, "isgood")
    if found := QUALITY.fullmatch(column.name):
        return _quality_column(column, found["word"])
    if (found := CONFIDENCE.fullmatch(column.name)) and (scale := percentage_scale(column.cells)):
        return QualityColumn(column.index, found["word"], scale)
    if column.cells and all(map(OPC_WORD.fullmatch, column.cells)) and any(map(is_verdict, column.cells)):
        return QualityColumn(column.index, "quality")
    return None


def _asks_if_good(column: Column) -> bool:
    """As in the PI Web API. With numbers, a column headed Good may count the good parts."""
    is_headed = re.fullmatch(r"good(?:\.\d+)?", column.name, re.IGNORECASE)
    return bool(is_headed and column.cells) and all(cell.lower() in TRUTHS for cell in column.cells)


def _quality_column(column: Column, word: str) -> QualityColumn:
    in_percent = "qualit" in word.lower() and percentage_scale(column.cells, needs_full=True) == 100
    return QualityColumn(column.index, word.lower(), 100 if in_percent else None)


def wide_quality(column: Column, header: list[str], names: TagNames, *, labs: bool) -> tuple[str, QualityColumn] | None:
    """For a quality column, also the tag in its heading. PUMP_STATUS, or a measured QUALITY, is a tag."""
    if names.wanted(column.name):
        return None
    if _asks_if_good(column):
        return "", QualityColumn(column.index, "isgood")
    heading = _word_last(column.name)
    if found := CONFIDENCE.fullmatch(heading):
        scale = percentage_scale(column.cells)
        quality = QualityColumn(column.index, found["word"].lower(), scale) if scale else None
    elif (found := QUALITY.fullmatch(heading)) and not any(re.search(r"\d[.,]\d*[1-9]", c) for c in column.cells):
        is_quality = found["word"].lower() not in ("status", "q") or any(map(is_verdict, column.cells))
        is_quality |= labs and any(map(is_pending, column.cells))
        quality = _quality_column(column, found["word"]) if is_quality else None
    else:
        return None
    tag = found["tag"].casefold()
    if not quality:
        return None
    is_named = tag in map(str.casefold, header)
    if not tag or (is_named and (heading == column.name or quality.full_scale)):
        return tag, quality
    # Under a looser heading the cells must tell, since it may be a steam quality of 95 or an alarm status of High.
    verdicts = list(map(is_verdict, column.cells))
    if not any(verdicts) or (quality.word == "status" and not all(verdicts)):
        return None
    if is_named or tag in map(stem, header):
        return tag, quality
    return ("", replace(quality, word=f"{tag} {quality.word}")) if ANY_TAG.fullmatch(tag) else None


def _word_last(name: str) -> str:
    """Quality (FI101) is FI101 Quality."""
    found = re.fullmatch(r"(confidence|quality|status)[\W_]+(.+?)[)\]]?", name, re.IGNORECASE)
    is_plain = QUALITY.fullmatch(name) or CONFIDENCE.fullmatch(name)
    return f"{found[2]} {found[1]}" if found and not is_plain else name


@lru_cache(MAX_COLUMNS)
def stem(name: str) -> str:
    """The tag in a heading such as FI101.Value, FI101_PV or FI101 [m3/h], in lower case."""
    name = re.sub(r"\s*[(\[][^(\[]*[)\]]$", "", name).casefold()
    found = re.fullmatch(r"(.+)[._ /:]([a-z]+)", name)
    return found[1] if found and MEASURED.fullmatch(found[2]) else name


def is_qualifier(column: Column) -> bool:
    if headings.BELOW_LIMIT.fullmatch(column.name) or headings.DETECTED.fullmatch(column.name):
        return all(is_answer(cell) or is_sign(cell) for cell in column.cells)
    if any(map(is_number, column.cells)):
        return False
    return bool(headings.QUALIFIER.fullmatch(column.name)) or _only_signs(column)


def marks_limits(column: Column) -> bool:
    """In a wide table, a column headed Flag may as well be a tag."""
    return not headings.QUALIFIER.fullmatch(column.name) or any(is_sign(c) or c in ("U", "ND") for c in column.cells)


def _only_signs(column: Column) -> bool:
    """A column of results may be all "<LOD" too, but has no bare sign."""
    has_name = headings.QUALIFIER.fullmatch(re.split(r"[\W_]", column.name)[-1])
    return any(is_sign(cell) and (len(cell) <= 2 or has_name) for cell in column.cells)


def rejects(column: Column) -> bool:
    if is_rejected(column.name):
        return all(map(is_answer, column.cells))
    if not any(map(is_rejected, column.cells)) or any(map(is_number, column.cells)):
        return False
    # A test that was always cancelled has that word in place of its results, which says nothing of the others.
    known = any(pattern.fullmatch(column.name) for pattern in (QUALITY, DETAIL, headings.QUALIFIER))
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
    return (
        Role.UNIT if is_text(column) and all(map(is_unit, set(column.cells))) and _has_symbols(column) else Role.UNKNOWN
    )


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
