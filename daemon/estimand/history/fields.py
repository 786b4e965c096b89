"""The columns of values in a table, each with the columns that say something about it.

Such a column is known by its heading or by its cells. One that is not known becomes a label all the same, so that
`series_names.py` can see whether it tells series apart.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from estimand.errors import InputError
from estimand.history import headings
from estimand.history.batch_ids import HEADING as BATCH
from estimand.history.cells import TagNames
from estimand.history.header import MIN_FILLED_SHARE, Column
from estimand.history.headings import COMPONENT, CONFIDENCE, DETAIL, PLACE, QUALITY, RESULT, TAG, TIME, UNIT, VALUE
from estimand.history.labels import Label, Role
from estimand.history.notes import Origin
from estimand.history.qualifiers import is_answer, is_sign
from estimand.history.quality import QualityColumn, percentage_scale
from estimand.history.units import is_unit
from estimand.notation.numbers import TRUTHS, is_number
from estimand.notation.quality import is_bad, is_rejected, is_verdict

OPC_WORD = re.compile(r"(?:good|bad|uncertain).*", re.IGNORECASE)
MIN_CHANGING_SHARE = 0.25
MAX_STEADY_LABELS = 2


@dataclass(frozen=True)
class Field:
    """A column of values."""

    index: int
    tag: str | None
    """None where each row names its own."""
    qualities: tuple[QualityColumn, ...]
    qualifiers: tuple[Column, ...]
    """Columns that mark a value as beyond a limit."""
    rejections: tuple[Column, ...]
    """Columns that mark a lab result as rejected or cancelled."""
    labels: tuple[Label, ...]

    @property
    def text_columns(self) -> list[int]:
        return [column.index for column in self.qualities] + [c.index for c in (*self.qualifiers, *self.rejections)]


def long_field(origin: Origin, others: list[Column], names: TagNames, *, labs: bool) -> tuple[int, Field] | None:
    """The column of tags and that of values, if the table is long."""
    values = [column for column in others if VALUE.fullmatch(column.name)]
    values = values or [column for column in others if RESULT.fullmatch(column.name)][:1]
    is_wanted = names.wanted if values else names.ends_wanted
    if any(is_wanted(column.name) and not column.called(VALUE) for column in others):
        return None
    qualities = {column.index: found for column in others if (found := _long_quality(column))}
    tags = _tag_column(others, qualities, values, names, labs)
    rest = [column for column in others if column is not tags and column.index not in qualities]
    values = values or (rest if len(rest) == 1 else [])
    if not tags or not values or tags in values:
        return None
    if len(values) > 1:
        raise InputError(f"{origin}: {len(values)} columns could hold the values; keep one, named 'value'")
    rest = [column for column in rest if column not in values]
    qualifiers = tuple(filter(_is_qualifier, rest))
    rejections = tuple(column for column in others if labs and column not in (tags, *values) and _rejects(column))
    labels = tuple(
        Label(column.index, column.name, _role(column), after_name=column.index > tags.index)
        for column in rest
        if column not in (*qualifiers, *rejections) and not BATCH.search(column.name)
    )
    return tags.index, Field(values[0].index, None, tuple(qualities.values()), qualifiers, rejections, labels)


def _tag_column(
    others: list[Column], qualities: dict[int, QualityColumn], values: list[Column], names: TagNames, labs: bool
) -> Column | None:
    called = [column for column in others if TAG.fullmatch(column.name)]
    if values:
        called += [column for column in others if COMPONENT.fullmatch(column.name) and column not in called]
    holding = [column for column in others if any(map(names.wanted, column.cells))]
    if labs:  # a sample point is no analyte, unless the config says so
        called = [column for column in called if column in holding or not PLACE.fullmatch(column.name)]
    wanted_names = {column.index: sum(map(names.ends_wanted, set(column.cells))) for column in called}
    if any(wanted_names.values()) and (labs or any(column in holding for column in called)):
        return max(called, key=lambda column: wanted_names[column.index])
    if found := [column for column in called if not all(map(is_number, column.cells))] or called or holding:
        return found[0]
    if len(values) != 1 or names.wanted(values[0].name):
        return None
    # Beside a column of values, text in every row names them, whatever its heading.
    roles = (Role.UNKNOWN,) if labs else (Role.UNKNOWN, Role.PLACE)
    unknown = [
        column
        for column in others
        if column.index not in qualities and _is_text(column) and _role(column) in roles
        if len(column.cells) >= MIN_FILLED_SHARE * len(values[0].cells)
        if not (_is_qualifier(column) or _rejects(column) or BATCH.search(column.name))
        if not labs or 1 < len(set(column.cells)) <= len(column.cells) / 2
    ]
    return max(unknown, key=lambda column: len(set(column.cells)), default=None)


def _long_quality(column: Column) -> QualityColumn | None:
    if found := QUALITY.fullmatch(column.name):
        return _quality_column(column, found["word"])
    if (found := CONFIDENCE.fullmatch(column.name)) and (scale := percentage_scale(column.cells)):
        return QualityColumn(column.index, found["word"], scale)
    if column.cells and all(map(OPC_WORD.fullmatch, column.cells)) and any(map(is_verdict, column.cells)):
        return QualityColumn(column.index, "quality")
    return None


def _quality_column(column: Column, word: str) -> QualityColumn:
    in_percent = "qualit" in word.lower() and percentage_scale(column.cells, needs_full=True) == 100
    return QualityColumn(column.index, word.lower(), 100 if in_percent else None)


def wide_fields(
    origin: Origin, columns: list[Column], times: Column, header: list[str], names: TagNames, *, labs: bool
) -> Iterator[Field]:
    """`header` has the names of the whole table, of which `columns` share their `times`."""
    qualities = {column.index: found for column in columns if (found := _wide_quality(column, header, names))}
    free = [column for column in columns if column.index not in qualities and not names.wanted(column.name)]
    qualifiers = [column for column in free if _is_qualifier(column) and _marks_limits(column)]
    rejections = [column for column in columns if labs and not names.wanted(column.name) and _rejects(column)]
    units = [column for column in free if _is_text(column) and _is_unit_column(column, header)]
    described = [column for column in free if column not in (*qualifiers, *rejections, *units)]
    labels = _lab_labels(described) if labs else _history_labels(described, times)
    aside = {*qualities, *(column.index for column in (*qualifiers, *rejections, *units))}
    aside |= {label.index for label in labels if labs and label.role is Role.PLACE}
    values = [column for column in columns if column.index not in aside]
    measured = [c for c in values if names.wanted(c.name) or not (_is_text(c) or DETAIL.fullmatch(c.name))] or values
    qualified = {column.index: _qualified(origin, column, qualifiers, measured) for column in qualifiers}

    for column in values:
        name = _name_from_titles(column, times, names) if len(values) == 1 else column.name
        if not (tag := names.take(name, header)):
            continue
        # One bare quality column judges its whole row; of several, each judges the column before it.
        own_qualities = tuple(
            quality
            for index, (judged, quality) in qualities.items()
            if judged == name.casefold()
            or (not judged and (_is_alone(quality, qualities) or _before(index, values) is column))
        )
        own_rejections = tuple(
            one
            for one in rejections
            if (_named_in(one, measured) or (_before(one.index, values) if _twins(one, rejections) else column))
            is column
        )
        own_units = [
            Label(one.index, one.name, Role.UNIT)
            for one in units
            if (_named_in(one, measured) or _before(one.index, measured) or measured[0]) is column
        ]
        yield Field(
            column.index,
            tag,
            own_qualities,
            tuple(one for one in qualifiers if qualified[one.index] is column),
            own_rejections,
            (*labels, *own_units[:1]),
        )


def _name_from_titles(column: Column, times: Column, names: TagNames) -> str:
    """Under "Time, Value" the tag stands in a row above."""
    if (column.name and not VALUE.fullmatch(column.name)) or names.wanted(column.name):
        return column.name
    titles = [title for title in column.headings[1:] + times.headings if title]
    titles = [title for title in titles if not TIME.fullmatch(title) and not VALUE.fullmatch(title)]
    return next(filter(names.wanted, titles), titles[0] if titles else column.name)


def _wide_quality(column: Column, header: list[str], names: TagNames) -> tuple[str, QualityColumn] | None:
    """For a quality column, also the tag in its heading. PUMP_STATUS, or a measured QUALITY, is a tag."""
    if names.wanted(column.name):
        return None
    if found := CONFIDENCE.fullmatch(column.name) or _word_first(column.name):
        scale = percentage_scale(column.cells)
        quality = QualityColumn(column.index, found["word"].lower(), scale) if scale else None
    elif (found := QUALITY.fullmatch(column.name)) and not any(re.search(r"\d[.,]\d*[1-9]", c) for c in column.cells):
        is_quality = found["word"].lower() not in ("status", "q") or any(map(is_verdict, column.cells))
        quality = _quality_column(column, found["word"]) if is_quality else None
    else:
        return None
    tag = found["tag"].casefold()
    return (tag, quality) if quality and (not tag or tag in map(str.casefold, header)) else None


def _word_first(name: str) -> re.Match[str] | None:
    return re.fullmatch(r"(?P<word>confidence)[\W_]+(?P<tag>.+?)[)\]]?", name, re.IGNORECASE)


def _is_alone(quality: QualityColumn, qualities: dict[int, tuple[str, QualityColumn]]) -> bool:
    return sum(not judged and other.word == quality.word for judged, other in qualities.values()) == 1


def _twins(column: Column, alike: list[Column]) -> bool:
    return sum(other.name.partition(".")[0] == column.name.partition(".")[0] for other in alike) > 1


def _before(index: int, values: list[Column]) -> Column | None:
    return next((column for column in reversed(values) if column.index < index), None)


def _named_in(column: Column, values: list[Column]) -> Column | None:
    """The column of values that a heading such as "HAZE unit" names."""
    words = [
        one for one in values if one.name and re.search(rf"(?i)(?<![^\W_]){re.escape(one.name)}(?![^\W_])", column.name)
    ]
    return max(words, key=lambda one: len(one.name), default=None)


def _qualified(origin: Origin, qualifier: Column, qualifiers: list[Column], values: list[Column]) -> Column | None:
    """Of a qualifier between two results, the ends of the row tell whether qualifiers lead or follow."""
    if named := _named_in(qualifier, values):
        return named
    before = _before(qualifier.index, values)
    after = next((column for column in values if column.index > qualifier.index), None)
    if not before or not after:
        return before or after
    leads, follows = qualifiers[0].index < values[0].index, qualifiers[-1].index > values[-1].index
    if leads != follows:
        return after if leads else before
    raise InputError(
        f"{origin}: the column {qualifier.name!r} could qualify {before.name!r} or {after.name!r}; "
        f"put the right name in its heading, such as '{after.name} qualifier'"
    )


def _is_qualifier(column: Column) -> bool:
    if headings.BELOW_LIMIT.fullmatch(column.name) or headings.DETECTED.fullmatch(column.name):
        return all(is_answer(cell) or is_sign(cell) for cell in column.cells)
    if any(map(is_number, column.cells)):
        return False
    return bool(headings.QUALIFIER.fullmatch(column.name)) or _only_signs(column)


def _marks_limits(column: Column) -> bool:
    """In a wide table, a column headed Flag may as well be a tag."""
    return not headings.QUALIFIER.fullmatch(column.name) or any(is_sign(c) or c in ("U", "ND") for c in column.cells)


def _only_signs(column: Column) -> bool:
    """A column of results may be all "<LOD" too, but has no bare sign."""
    has_name = headings.QUALIFIER.fullmatch(re.split(r"[\W_]", column.name)[-1])
    return any(is_sign(cell) and (len(cell) <= 2 or has_name) for cell in column.cells)


def _rejects(column: Column) -> bool:
    if is_rejected(column.name):
        return all(map(is_answer, column.cells))
    if not any(map(is_rejected, column.cells)) or any(map(is_number, column.cells)):
        return False
    # A test that was always cancelled has that word in place of its results, which says nothing of the others.
    known = any(pattern.fullmatch(column.name) for pattern in (QUALITY, DETAIL, headings.QUALIFIER))
    return known or not all(is_bad(cell) or is_rejected(cell) or cell[0] in "<>" for cell in column.cells)


def _is_unit_column(column: Column, header: list[str]) -> bool:
    owner, _, word = re.sub(r"[._]", " ", column.name).rpartition(" ")
    named = UNIT.fullmatch(word) and owner.casefold() in (re.sub(r"[._]", " ", name).casefold() for name in header)
    return bool(named) or _role(column) is Role.UNIT


def _is_text(column: Column) -> bool:
    words = {cell for cell in column.cells if not is_bad(cell) and cell.lower() not in TRUTHS and cell[0] not in "<>"}
    return bool(words) and not any(map(is_number, column.cells))


def _is_whole(column: Column) -> bool:
    return bool(column.cells) and all(cell.isdigit() for cell in column.cells)


def _role(column: Column) -> Role:
    if UNIT.fullmatch(column.name):
        # A unit may be a part of the plant as well.
        plant = column.name.lower() == "unit" and column.cells and not any(map(is_unit, set(column.cells)))
        return Role.PLACE if plant else Role.UNIT
    if PLACE.fullmatch(column.name):
        return Role.PLACE
    if COMPONENT.fullmatch(column.name) and not _is_whole(column):
        return Role.NAME
    if DETAIL.fullmatch(column.name) or QUALITY.fullmatch(column.name):
        return Role.DETAIL
    return (
        Role.UNIT
        if _is_text(column) and all(map(is_unit, set(column.cells))) and _has_symbols(column)
        else Role.UNKNOWN
    )


def _has_symbols(column: Column) -> bool:
    """Letters alone, such as A, C and K, need not be units."""
    return any(re.search(r"[/%°]|pp[mb]", cell) for cell in column.cells)


def _lab_labels(columns: list[Column]) -> list[Label]:
    labels = []
    for column in columns:
        role = _role(column)
        if BATCH.search(column.name) or role is Role.UNIT:
            continue
        if _is_text(column) or (role is Role.PLACE and all(not is_number(c) or c.isdigit() for c in column.cells)):
            labels.append(Label(column.index, column.name, role))
        elif _is_whole(column):
            labels.append(Label(column.index, column.name, Role.DETAIL, is_tag=True))
    return labels


def _history_labels(columns: list[Column], times: Column) -> list[Label]:
    """These are tags too. A wide history may have hundreds that are text, so only the likely ones are followed."""
    numeric = [column for column in columns if not _is_text(column)]
    shares_times = len(set(times.cells)) < MIN_FILLED_SHARE * len(times.cells)
    has_values = any(VALUE.fullmatch(column.name) for column in columns)
    labels, steady = [], 0
    for column in columns:
        role = _role(column)
        numbered = _is_whole(column) and (role is Role.PLACE or shares_times or has_values)
        if BATCH.search(column.name) or VALUE.fullmatch(column.name) or not (numbered or _is_text(column)):
            continue
        changing = sum(a != b for a, b in pairwise(column.cells)) >= MIN_CHANGING_SHARE * len(column.cells)
        steady += not changing and role is not Role.PLACE
        if changing or role is Role.PLACE or steady <= MAX_STEADY_LABELS:
            if role not in (Role.PLACE, Role.NAME):
                role = Role.UNKNOWN if role is Role.UNKNOWN and len(numeric) <= 1 else Role.DETAIL
            labels.append(Label(column.index, column.name, role, is_tag=True))
    return labels
