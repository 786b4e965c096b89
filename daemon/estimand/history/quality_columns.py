"""Which columns judge values, by their headings and their cells, and which tag each judges."""

import re
from dataclasses import replace
from functools import lru_cache

from estimand.history.cells import TagNames
from estimand.history.header import Column
from estimand.history.headings import (
    ANY_TAG,
    CONFIDENCE,
    MEASURED,
    NUMBERED_STATUS,
    OTHER_QUALITY,
    QUALITY,
    QUALITY_DETAIL,
    SPECIFICATION,
)
from estimand.history.quality import FAULT_LETTERS, QualityColumn, percentage_scale
from estimand.history.sheets import MAX_COLUMNS
from estimand.notation.numbers import TRUTHS
from estimand.notation.quality import is_pending, is_verdict

OPC_WORD = re.compile(r"(?:good|bad|uncertain).*", re.IGNORECASE)
OTHER_VERDICT = re.compile(r"bon(?:ne)?|bu[eo]n[oa]|bom|boa|goed|хорош\w*|良?好", re.IGNORECASE)


def long_quality(column: Column, header: list[str]) -> QualityColumn | None:
    if SPECIFICATION.fullmatch(column.name):
        return None
    if quality := _vendors_quality(column, header):
        return quality
    if (found := QUALITY.fullmatch(column.name)) and not _is_grade(column, found["word"]):
        return _quality_column(column, found["word"])
    if (found := CONFIDENCE.fullmatch(column.name)) and (scale := percentage_scale(column.cells)):
        return QualityColumn(column.index, found["word"], scale)
    return QualityColumn(column.index, "quality") if _has_opc_words(column) else None


def _vendors_quality(column: Column, header: list[str]) -> QualityColumn | None:
    if _asks_if_good(column):
        return QualityColumn(column.index, "isgood")
    return QualityColumn(column.index, "quality") if _is_only_quality_detail(column, header) else None


def _has_opc_words(column: Column) -> bool:
    return all(map(OPC_WORD.fullmatch, column.cells)) and any(map(is_verdict, column.cells))


def _is_only_quality_detail(column: Column, header: list[str]) -> bool:
    """Its codes are those of OPC DA and more, so a plain quality beside it is the better judge."""
    return bool(QUALITY_DETAIL.fullmatch(column.name)) and not any(map(_is_plain_quality, header))


def _is_plain_quality(name: str) -> bool:
    found = QUALITY.fullmatch(name)
    return bool(found and not found["tag"] and "quality" in found["word"].lower())


def _is_grade(column: Column, word: str) -> bool:
    if not OTHER_QUALITY.fullmatch(word):
        return False
    return not any(is_verdict(cell) or OTHER_VERDICT.fullmatch(cell) for cell in column.cells)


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
    if quality := _vendors_quality(column, header):
        return "", quality
    if NUMBERED_STATUS.fullmatch(column.name) and (not column.cells or FAULT_LETTERS & set(column.cells)):
        return "", QualityColumn(column.index, "sts")
    heading = _word_last(column.name)
    if found := CONFIDENCE.fullmatch(heading):
        scale = percentage_scale(column.cells)
        quality = QualityColumn(column.index, found["word"].lower(), scale) if scale else None
    elif (found := QUALITY.fullmatch(heading)) and not any(re.search(r"\d[.,]\d*[1-9]", c) for c in column.cells):
        word = found["word"].lower()
        quality = _quality_column(column, word) if _holds_codes(column, word, labs) else None
    else:
        return None if labs else _quality_by_cells(column, header)
    if not quality:
        return None
    tag = found["tag"].casefold()
    is_named = tag in map(str.casefold, header)
    if not tag or (is_named and (heading == column.name or quality.full_scale)):
        return tag, quality
    if not CONFIDENCE.fullmatch(heading) and not _has_verdicts(column, quality.word):
        return None
    if is_named or tag in map(stem, header):
        return tag, quality
    return ("", replace(quality, word=f"{tag} {quality.word}")) if ANY_TAG.fullmatch(tag) else None


def _holds_codes(column: Column, word: str, labs: bool) -> bool:
    """Whether the cells bear out a heading that may as well be a tag's or a grade's."""
    may_be_measured = word in ("q", "质量")  # a flow, and a mass
    if _is_grade(column, word) or (may_be_measured and _is_measurement(column)):
        return False
    if may_be_measured or word == "status":
        return any(is_verdict(cell) or (labs and is_pending(cell)) for cell in column.cells)
    return True


def _has_verdicts(column: Column, word: str) -> bool:
    """Under a loose heading the cells must tell, since it may be a steam quality of 95 or an alarm status of High."""
    enough = all if word == "status" else any
    return bool(column.cells) and enough(map(is_verdict, column.cells)) and not _is_measurement(column)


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
