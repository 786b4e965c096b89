"""Parts the rows of a tag or analyte into series, by their labels, and names each POINT/ANALYTE.

This is done once all files are read, since each may hold one sample point. A column parts series if its heading says
so, or else if the data show it (`interleaving.py`). Once it parts any, it is in the name of all. A config may leave out
of a name what is not needed, and may add any label to it.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

from estimand.errors import InputError
from estimand.history.cells import TagNames, tidy
from estimand.history.headings import VALUE
from estimand.history.interleaving import keeps_apart
from estimand.history.labels import Label, LabelCodes, Role
from estimand.history.notes import Notes
from estimand.history.read_context import ReadContext
from estimand.history.spool import Held
from estimand.history.tag_rows import TagRows, label_texts, with_label
from estimand.history.units import in_one_unit
from estimand.words import printable

MAX_LISTED_CHOICES = 16
MAX_LISTED_LABELS = 3
MIN_ROWS_TO_RECUR = 8  # among fewer rows, each sample point may occur only once

ByName = dict[str, list[TagRows]]
HeldByTag = dict[str, list[Held[TagRows]]]
Chosen = dict[Label, str]
"""A text for each of some columns."""


def name_series(parts: Iterable[TagRows], context: ReadContext) -> Iterator[tuple[str, list[TagRows]]]:
    """The wanted series that the rows name, possibly without a row; or all that have rows.

    The rows of a wanted series come out of the spool only when its turn comes.
    """
    names, notes, labs = context.names, context.notes, context.labs
    by_tag: HeldByTag = {}
    columns: dict[str, dict[str, LabelCodes]] = {}
    for part in parts:
        by_tag.setdefault(part.tag, []).append(context.holder(part.times)(part))
        columns.setdefault(part.tag, {}).update(_columns([part]))
    parting: dict[str, Label] = {}
    for tag, own_columns in columns.items():
        own = _loaded(by_tag[tag]) if own_columns else []
        for key, column in own_columns.items():
            if key not in parting and _parts_series(own, column.label, labs):
                parting[key] = column.label
    labels = sorted(parting.values(), key=lambda label: label.index)
    found = _all_series(by_tag, labels, notes, labs) if names.takes_all else _wanted_series(by_tag, labels, names)
    for name, own in found:
        own = [part if part.tag == name else part._replace(tag=name) for part in own if len(part.times)]
        _note_unread_columns(own, notes)
        yield name, in_one_unit(own, notes)


def choices(name: str, options: Iterable[str]) -> str:
    listed = [f"'{printable(option)}'" for option in options]
    more = ", ..." if len(listed) > MAX_LISTED_CHOICES else ""
    return f"'{name}' could mean several series; choose from {', '.join(listed[:MAX_LISTED_CHOICES])}{more}"


def _loaded(parts: list[Held[TagRows]]) -> list[TagRows]:
    return [held() for held in parts]


def _columns(parts: list[TagRows]) -> dict[str, LabelCodes]:
    return {column.label.key: column for part in parts for column, _ in part.labels}


def _parts_series(parts: list[TagRows], label: Label, labs: bool) -> bool:
    if label.role is Role.UNIT:
        return False
    texts = {text.casefold() for text in label_texts(parts, label.key)}
    if label.role not in (Role.PLACE, Role.NAME) or label.is_tag:
        return len(texts) > 1 and keeps_apart(parts, label, labs=labs)
    rows = sum(len(part.times) for part in parts)
    only_numbers_rows = len(texts) == rows >= MIN_ROWS_TO_RECUR and any(map(str.isdigit, texts))
    return len(texts if label.role is Role.NAME else texts - {""}) > 1 and not only_numbers_rows


def _split(parts: list[TagRows], labels: list[Label]) -> list[tuple[Chosen, list[TagRows]]]:
    series: list[tuple[Chosen, list[TagRows]]] = [({}, [part for part in parts if len(part.times)])]
    for label in labels:
        series = [
            (chosen | ({label: text} if text else {}), rows)
            for chosen, own in series
            for text, rows in with_label(own, label.key).items()
        ]
    return [(chosen, own) for chosen, own in series if own]


def _name(tag: str | None, chosen: Chosen) -> str:
    follows = [label for label in chosen if label.role is Role.NAME and label.after_name]
    leading = [text for label, text in chosen.items() if label not in follows]
    return "/".join([*leading, *([tag] if tag else []), *(chosen[label] for label in follows if chosen[label] != tag)])


def _all_series(
    by_tag: HeldByTag, labels: list[Label], notes: Notes, labs: bool
) -> Iterator[tuple[str, list[TagRows]]]:
    """It empties `by_tag`, so that the caller can let go of each series."""
    series = [
        (tag, *one) for tag in list(by_tag) for one in _labelled(tag, _split(_loaded(by_tag.pop(tag)), labels), notes)
    ]
    # Where each component belongs to one test, the name of the test adds nothing.
    tests: dict[str, set[str]] = {}
    for tag, chosen, _ in series:
        component = next((text for label, text in chosen.items() if label.role is Role.NAME and label.after_name), "")
        tests.setdefault(component.casefold(), set()).add(tag)
    short = labs and all(name and len(own) == 1 and not VALUE.fullmatch(name) for name, own in tests.items())
    found: ByName = {}
    for tag, chosen, parts in series:
        found.setdefault(_name(None if short else tag, chosen), []).extend(parts)
    return ((name, found.pop(name)) for name in list(found))


def _labelled(
    tag: str, series: list[tuple[Chosen, list[TagRows]]], notes: Notes
) -> Iterator[tuple[Chosen, list[TagRows]]]:
    """Without the rows that lack a label, and so could belong to another series."""
    most = max((len(chosen) for chosen, _ in series), default=0)
    for chosen, parts in series:
        fuller = (other for other, _ in series if chosen.items() < other.items())
        missing = (label for other in fuller for label in other if label not in chosen and label.role is not Role.NAME)
        if len(chosen) == most or not (lacking := next(missing, None)):
            yield chosen, parts
            continue
        for part in parts:
            notes.add(part.origin, f"{tag} has no {lacking.heading!r}; left out", part.lines.tolist())


def _wanted_series(by_tag: HeldByTag, labels: list[Label], names: TagNames) -> Iterator[tuple[str, list[TagRows]]]:
    """It empties `by_tag`, so that the caller can let go of each series."""
    for tag in by_tag:
        if not names.wanted(tag):  # only a part of a name, so offer the whole names in its place
            names.seen.pop(tag, None)
            parts = _loaded(by_tag[tag])
            places = [column.label for column in _columns(parts).values() if column.label.role is Role.PLACE]
            names.seen |= dict.fromkeys(_name(tag, chosen) for chosen, _ in _split(parts, labels or places))
    candidates: dict[str, HeldByTag] = {}
    for name, wanted in names.exact.items():
        tags = by_tag if "/" in name else [wanted] * (wanted in by_tag)
        candidates[name] = {tag: by_tag[tag] for tag in tags if tag == wanted or _labels_in(name, tag)}
    by_tag.clear()
    for name, wanted in names.exact.items():
        found = []
        for tag, held in candidates.pop(name).items():
            rows = _loaded(held) if tag == wanted else _rows_named(_labels_in(name, tag), _loaded(held))
            if rows is not None:
                found.append(_one_series(wanted, tag, rows, labels))
        if found:
            yield wanted, list(chain(*found))


def _one_series(wanted: str, tag: str, parts: list[TagRows], labels: list[Label]) -> list[TagRows]:
    series = _split(parts, labels)
    # A test's name alone means its results without a component, if it has any.
    plain = [one for one in series if all(label.role is not Role.NAME for label in one[0])]
    if 0 < len(plain) < len(series):
        series, parts = plain, [part for _, own in plain for part in own]
    if len(series) > 1:
        options = [_name(tag, chosen) for chosen, _ in _labelled(tag, series, Notes())]
        columns = [label.heading for label in labels if len({chosen.get(label) for chosen, _ in series}) > 1]
        if len(options) > 1:
            raise InputError(f"{parts[0].origin}: by the column {columns[0]!r}, {choices(wanted, options)}")
    return parts


def _labels_in(name: str, tag: str) -> str:
    """What a name such as Tank 2/Haze has besides the tag; nothing if it is no name of this tag."""
    before, has_tag, after = f"/{name.casefold()}/".rpartition(f"/{tidy(tag).casefold()}/")
    return f"{before}/{after}".strip("/") if has_tag else ""


def _rows_named(rest: str, parts: list[TagRows]) -> list[TagRows] | None:
    """The rows that have the labels in the `rest` of a name; None if there are no such labels."""
    columns = {id(column): column for part in parts for column, _ in part.labels if not column.too_many}
    if not any(len(part.times) for part in parts) and columns:
        return []
    keys: dict[str, list[str]] = {}
    for column in columns.values():
        for text in column.texts[1:]:
            keys.setdefault(text.casefold(), []).append(column.label.key)
    while rest:
        fitting = [text for text in keys if f"{rest}/".startswith(f"{text}/")]
        if not fitting:
            return None
        text = max(fitting, key=len)
        rest = rest[len(text) + 1 :]
        # Files may head the same column differently.
        parts = [
            rows
            for part in parts
            for key in [key for key in keys[text] if part.label(key)][:1]
            for label, own in with_label([part], key).items()
            if label.casefold() == text
            for rows in own
        ]
    return parts


def _note_unread_columns(parts: list[TagRows], notes: Notes) -> None:
    for key, column in _columns(parts).items():
        label = column.label
        if label.is_tag or label.role in (Role.DETAIL, Role.UNIT):
            continue
        if column.too_many or (label.role is Role.UNKNOWN and len(label_texts(parts, key)) > 1):
            examples = [repr(text[:30]) for text in column.texts[1 : MAX_LISTED_LABELS + 1]]
            examples += ["..."] * (len(column.texts) > MAX_LISTED_LABELS + 1)
            fix = "if it tells sample points or vessels apart, head it 'Sample point'"
            fault = f"the column {label.heading!r} varies ({', '.join(examples)}) and is not read"
            notes.add(column.origin, f"{fault}; {fix}")
