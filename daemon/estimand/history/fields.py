"""The columns of values in a table, each with the columns that say something about it.

Such a column is known by its heading or by its cells. One that is not known becomes a label all the same, so that
`series_names.py` can see whether it tells series apart.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from estimand.errors import InputError
from estimand.history.cells import TagNames
from estimand.history.column_roles import (
    is_measured,
    is_qualifier,
    is_result_text,
    is_text,
    is_unit_column,
    is_whole,
    label_role,
    marks_limits,
    may_part_series,
    rejects,
)
from estimand.history.header import MIN_FILLED_SHARE, Column
from estimand.history.headings import (
    AS_TEXT,
    BATCH,
    COMPONENT,
    PLACE,
    RESULT,
    TAG,
    TIME,
    TYPED_VALUE,
    VALUE,
)
from estimand.history.labels import Label, Role
from estimand.history.notes import Origin
from estimand.history.quality import QualityColumn
from estimand.history.quality_columns import long_quality, stem, wide_quality
from estimand.notation.numbers import is_number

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
    other_types: tuple[int, ...] = ()
    """Columns that hold the value where this one has none, as `intvalue` does beside `floatvalue`."""
    printed: tuple[int, ...] = ()
    """Columns that repeat a lab's result as text, and may alone have its "<"."""

    @property
    def text_columns(self) -> list[int]:
        indices = [column.index for column in self.qualities] + [c.index for c in (*self.qualifiers, *self.rejections)]
        twins = [*self.other_types, *self.printed]
        return [*indices, self.index, *twins] if twins else indices


def long_field(origin: Origin, others: list[Column], names: TagNames, *, labs: bool) -> tuple[int, Field] | None:
    """The column of tags and that of values, if the table is long."""
    values = [column for column in others if VALUE.fullmatch(column.name)]
    values = values or [column for column in others if RESULT.fullmatch(column.name)][:1]
    with_numbers = [column for column in values if any(map(is_number, column.cells))]
    # InfluxDB has an empty `result` beside `_value`, which may hold text.
    values = with_numbers or [column for column in values if column.cells] or values
    is_wanted = names.wanted if values else names.ends_wanted
    if any(is_wanted(column.name) and not column.called(VALUE) for column in others):
        return None
    header = [column.name for column in others]
    qualities = {column.index: found for column in others if (found := long_quality(column, header))}
    tags = _tag_column(others, qualities, values, names, labs)
    rest = [column for column in others if column is not tags and column.index not in qualities]
    values = values or (rest if len(rest) == 1 else [])
    if not tags or not values or tags in values:
        return None
    if len(values) > 1:
        raise InputError(f"{origin}: {len(values)} columns could hold the values; keep one, named 'value'")
    typed = tuple(c.index for c in rest if not labs and c not in values and TYPED_VALUE.fullmatch(c.name))
    rest = [column for column in rest if column not in values and column.index not in typed]
    qualifiers = tuple(filter(is_qualifier, rest))
    printed = tuple(c.index for c in rest if labs and c not in qualifiers and is_result_text(c, values[0]))
    rejections = tuple(column for column in others if labs and column not in (tags, *values) and rejects(column))
    labels = tuple(
        Label(column.index, column.name, label_role(column), after_name=column.index > tags.index)
        for column in rest
        if column not in (*qualifiers, *rejections) and column.index not in printed and may_part_series(column)
    )
    judges = tuple(qualities.values())
    return tags.index, Field(values[0].index, None, judges, qualifiers, rejections, labels, typed, printed)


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
        if column.index not in qualities and is_text(column) and label_role(column) in roles
        if len(column.cells) >= MIN_FILLED_SHARE * len(values[0].cells)
        if not (is_qualifier(column) or rejects(column) or BATCH.search(column.name))
        if not labs or 1 < len(set(column.cells)) <= len(column.cells) / 2
    ]
    return max(unknown, key=lambda column: len(set(column.cells)), default=None)


def wide_fields(
    origin: Origin, columns: list[Column], times: Column, header: list[str], names: TagNames, *, labs: bool
) -> Iterator[Field]:
    """`header` has the names of the whole table, of which `columns` share their `times`."""
    qualities = {column.index: found for column in columns if (found := wide_quality(column, header, names, labs=labs))}
    free = [column for column in columns if column.index not in qualities and not names.wanted(column.name)]
    qualifiers = [column for column in free if is_qualifier(column) and marks_limits(column)]
    rejections = [column for column in columns if labs and not names.wanted(column.name) and rejects(column)]
    units = [column for column in free if is_text(column) and is_unit_column(column, header)]
    printed = {
        twin: column
        for twin in (free if labs else ())
        if AS_TEXT.search(twin.name) and twin not in qualifiers
        for column in _named_in(twin, [other for other in columns if other is not twin])
        if is_result_text(twin, column)
    }
    described = [column for column in free if column not in (*qualifiers, *rejections, *units, *printed)]
    labels = _lab_labels(described) if labs else _history_labels(described, times)
    aside = {*qualities, *(column.index for column in (*qualifiers, *rejections, *units, *printed))}
    aside |= {label.index for label in labels if labs and label.role is Role.PLACE}
    values = [column for column in columns if column.index not in aside]
    measured = list(filter(is_measured, values)) or values
    tags = {c.index: _name_from_titles(c, times, names) if len(values) == 1 else c.name for c in values}

    own_qualities: dict[int, list[QualityColumn]] = {column.index: [] for column in values}
    bare = Counter(quality.word for judged, quality in qualities.values() if not judged)
    for judged, quality in qualities.values():
        if judged:
            owners = [column for column in values if tags[column.index].casefold() == judged]
            owners = owners or [column for column in values if stem(tags[column.index]) == judged]
        else:  # one bare quality column judges its whole row; of several, each judges the column before it
            owners = values if bare[quality.word] == 1 else _before(quality.index, values)
        for column in owners:
            own_qualities[column.index].append(quality)
    rejected = {
        one: _named_in(one, values) or (_before(one.index, values) if _twins(one, rejections) else values)
        for one in rejections
    }
    qualified = {one: _named_in(one, values) or _qualified(origin, one, qualifiers, measured) for one in qualifiers}
    in_unit = {
        column.index: Label(one.index, one.name, Role.UNIT)
        for one in reversed(units)
        for column in _named_in(one, values) or _before(one.index, measured) or measured[:1]
    }
    for column in values:
        if tag := names.take(tags[column.index], header):
            yield Field(
                column.index,
                tag,
                tuple(own_qualities[column.index]),
                tuple(one for one in qualifiers if column in qualified[one]),
                tuple(one for one in rejections if column in rejected[one]),
                (*labels, in_unit[column.index]) if column.index in in_unit else tuple(labels),
                printed=tuple(twin.index for twin, own in printed.items() if own is column),
            )


def _name_from_titles(column: Column, times: Column, names: TagNames) -> str:
    """Under "Time, Value" the tag stands in a row above."""
    if (column.name and not VALUE.fullmatch(column.name)) or names.wanted(column.name):
        return column.name
    titles = [title for title in column.headings[1:] + times.headings if title]
    titles = [title for title in titles if not TIME.fullmatch(title) and not VALUE.fullmatch(title)]
    return next(filter(names.wanted, titles), titles[0] if titles else column.name)


def _twins(column: Column, alike: list[Column]) -> bool:
    return sum(other.name.partition(".")[0] == column.name.partition(".")[0] for other in alike) > 1


def _before(index: int, values: list[Column]) -> list[Column]:
    """The nearest column of values to the left, if there is one."""
    return [column for column in values if column.index < index][-1:]


def _named_in(column: Column, values: list[Column]) -> list[Column]:
    """The column of values that a heading such as "HAZE unit" names, if any."""
    heading = column.name.casefold()
    named = [
        one
        for one in values
        if one.name and one.name.casefold() in heading
        if re.search(rf"(?<![^\W_]){re.escape(one.name.casefold())}(?![^\W_])", heading)
    ]
    return sorted(named, key=lambda one: len(one.name))[-1:]


def _qualified(origin: Origin, qualifier: Column, qualifiers: list[Column], values: list[Column]) -> list[Column]:
    """Of a qualifier between two results, the ends of the row tell whether qualifiers lead or follow."""
    before = _before(qualifier.index, values)
    after = [column for column in values if column.index > qualifier.index][:1]
    if not before or not after:
        return before or after
    leads, follows = qualifiers[0].index < values[0].index, qualifiers[-1].index > values[-1].index
    if leads != follows:
        return after if leads else before
    raise InputError(
        f"{origin}: the column {qualifier.name!r} could qualify {before[0].name!r} or {after[0].name!r}; "
        f"put the right name in its heading, such as '{after[0].name} qualifier'"
    )


def _lab_labels(columns: list[Column]) -> list[Label]:
    labels = []
    for column in columns:
        role = label_role(column)
        if not may_part_series(column) or role is Role.UNIT:
            continue
        if is_text(column) or (role is Role.PLACE and all(not is_number(c) or c.isdigit() for c in column.cells)):
            labels.append(Label(column.index, column.name, role))
        elif is_whole(column):
            labels.append(Label(column.index, column.name, Role.DETAIL, is_tag=True))
    return labels


def _history_labels(columns: list[Column], times: Column) -> list[Label]:
    """These are tags too. A wide history may have hundreds that are text, so only the likely ones are followed."""
    numeric = [column for column in columns if not is_text(column)]
    shares_times = len(set(times.cells)) < MIN_FILLED_SHARE * len(times.cells)
    has_values = any(VALUE.fullmatch(column.name) for column in columns)
    labels, steady = [], 0
    for column in columns:
        role = label_role(column)
        numbered = is_whole(column) and (role is Role.PLACE or shares_times or has_values)
        if not may_part_series(column) or VALUE.fullmatch(column.name) or not (numbered or is_text(column)):
            continue
        changing = sum(a != b for a, b in pairwise(column.cells)) >= MIN_CHANGING_SHARE * len(column.cells)
        steady += not changing and role is not Role.PLACE
        if changing or role is Role.PLACE or steady <= MAX_STEADY_LABELS:
            if role not in (Role.PLACE, Role.NAME):
                role = Role.UNKNOWN if role is Role.UNKNOWN and len(numeric) <= 1 else Role.DETAIL
            labels.append(Label(column.index, column.name, role, is_tag=True))
    return labels
