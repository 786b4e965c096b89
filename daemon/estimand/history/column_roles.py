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
    NUMBERED_STATUS,
    OTHER_QUALITY,
    PLACE,
    QUALITY,
    QUALITY_DETAIL,
    SPECIFICATION,
    UNIT,
)
from estimand.history.labels import Role
from estimand.history.qualifiers import is_answer, is_sign, states_limit
from estimand.history.quality import FAULT_LETTERS, QualityColumn, percentage_scale
from estimand.history.sheets import MAX_COLUMNS
from estimand.history.units import is_unit
from estimand.notation.numbers import TRUTHS, is_number
from estimand.notation.quality import is_bad, is_pending, is_rejected, is_verdict

MIN_SAMPLE_NUMBERS = 8
OPC_WORD = re.compile(r"(?:good|bad|uncertain).*", re.IGNORECASE)
OTHER_VERDICT = re.compile(r"bon(?:ne)?|bu[eo]n[oa]|bom|boa|goed|хорош\w*|良?好", re.IGNORECASE)


def long_quality(column: Column, header: list[str]) -> QualityColumn | None:
    if SPECIFICATION.fullmatch(column.name):
        return None
    if _asks_if_good(column):
        return QualityColumn(column.index, "isgood")
    if _is_only_quality_detail(column, header):
        return QualityColumn(column.index, "quality")
    if (found := QUALITY.fullmatch(column.name)) and not _is_grade(column, found["word"]):
        return _quality_column(column, found["word"])
    if (found := CONFIDENCE.fullmatch(column.name)) and (scale := percentage_scale(column.cells)):
        return QualityColumn(column.index, found["word"], scale)
    return QualityColumn(column.index, "quality") if _has_opc_words(column) else None


def _has_opc_words(column: Column) -> bool:
    return all(map(OPC_WORD.fullmatch, column.cells)) and any(map(is_verdict, column.cells))


def _is_only_quality_detail(column: Column, header: list[str]) -> bool:
    """Its codes are those of OPC DA and more, so a plain quality beside it is the better judge."""
    return bool(QUALITY_DETAIL.fullmatch(column.name)) and not any(map(_is_plain_quality, header))


def _is_plain_quality(name: str) -> bool:
    found = QUALITY.fullmatch(name)
    return bool(found and not found["tag"] and "quality" in found["word"].lower())


def _is_grade(column: Column, word: str) -> bool:
    judges = any(is_verdict(cell) or OTHER_VERDICT.fullmatch(cell) for cell in column.cells)
    return bool(OTHER_QUALITY.fullmatch(word)) and not judges


def _is_measurement(column: Column) -> bool:
    """A flow near 200 passes through the good codes of OPC DA, but also through numbers that are no codes."""
    numbers = [int(cell) for cell in column.cells if cell.isdecimal() and len(cell) < 4]
    return any(100 < number < 192 or 219 < number < 256 for number in numbers) and 2 * numbers.count(192) < len(numbers)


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
    if _is_only_quality_detail(column, header):
        return "", QualityColumn(column.index, "quality")
    if NUMBERED_STATUS.fullmatch(column.name) and (not column.cells or FAULT_LETTERS & set(column.cells)):
        return "", QualityColumn(column.index, "sts")
    heading = _word_last(column.name)
    if found := CONFIDENCE.fullmatch(heading):
        scale = percentage_scale(column.cells)
        quality = QualityColumn(column.index, found["word"].lower(), scale) if scale else None
    elif (found := QUALITY.fullmatch(heading)) and not any(re.search(r"\d[.,]\d*[1-9]", c) for c in column.cells):
        word = found["word"].lower()
        may_be_measured = word in ("q", "质量")  # a flow, and a mass
        is_quality = not (may_be_measured or word == "status") or any(map(is_verdict, column.cells))
        is_quality |= labs and any(map(is_pending, column.cells))
        is_quality &= not _is_grade(column, word) and not (may_be_measured and _is_measurement(column))
        quality = _quality_column(column, word) if is_quality else None
    else:
        return None if labs else _quality_by_cells(column, header)
    tag = found["tag"].casefold()
    if not quality:
        return None
    is_named = tag in map(str.casefold, header)
    if not tag or (is_named and (heading == column.name or quality.full_scale)):
        return tag, quality
    # Under a looser heading the cells must tell, since it may be a steam quality of 95 or an alarm status of High.
    verdicts = list(map(is_verdict, column.cells))
    is_alarm = quality.word == "status" and not all(verdicts)
    if not CONFIDENCE.fullmatch(heading) and (not any(verdicts) or is_alarm or _is_measurement(column)):
        return None
    if is_named or tag in map(stem, header):
        return tag, quality
    return ("", replace(quality, word=f"{tag} {quality.word}")) if ANY_TAG.fullmatch(tag) else None


def _quality_by_cells(column: Column, header: list[str]) -> tuple[str, QualityColumn] | None:
    """Good and Bad under a heading such as State, FI101_QC or FI101 Flag."""
    found = re.fullmatch(r"(?:(.+?)[\W_]+)?(?:state|stat|sts|qc|qual|flags?)\W*(?:\.\d+)?", column.name.casefold())
    if not found or not _has_opc_words(column):
        return None
    tag = found[1] or ""
    is_named = not tag or any(tag in (name.casefold(), stem(name)) for name in header)
    return (tag, QualityColumn(column.index, "state")) if is_named else None


def _word_last(name: str) -> str:
    """Quality (FI101) is FI101 Quality."""
    found = re.fullmatch(r"(confidence|quality|status)[\W_]+(.+?)[)\]]?", name, re.IGNORECASE)
    is_plain = QUALITY.fullmatch(name) or CONFIDENCE.fullmatch(name)
    return f"{found[2]} {found[1]}" if found and not is_plain else name


@lru_cache(MAX_COLUMNS)
def stem(name: str) -> str:
    """The tag in a heading such as FI101.Value, FI101_PV or FI101 [m3/h], in lower case."""
    name = re.sub(r"\s*[(\[][^(\[]*[)\]]$", "", name).casefold()
    found = re.fullmatch(r"(.+?)(?: - |[._ /:])([a-z]+)", name)
    return found[1] if found and MEASURED.fullmatch(found[2]) else name


def is_qualifier(column: Column) -> bool:
    if headings.BELOW_LIMIT.fullmatch(column.name) or headings.DETECTED.fullmatch(column.name):
        return all(is_answer(cell) or is_sign(cell) for cell in column.cells)
    if any(map(is_number, column.cells)):
        return False
    return bool(headings.QUALIFIER.fullmatch(column.name)) or _only_signs(column)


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
