"""Time stamps as they are written: a date, a time of day and perhaps an offset."""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache

from estimand.notation.shapes import shape_of

EPOCH = date(1970, 1, 1)
SERIAL_OF_EPOCH = 25_569  # spreadsheets count days from 30 December 1899
MAX_SERIAL = 73_000  # about the year 2100
MAX_CELL_LENGTH = 60
ORDERS = ("dmy", "mdy", "ymd")
_MONTH_NAMES = "jan feb mar|mär|mrz apr may|mai jun jul aug sep oct|okt nov dec|dez"
MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES.split(), 1) for name in names.split("|")}

# The patterns match shapes, in which every digit is a 9. A date's fields are a, b and c as written;
# `order` says what they are, where the form alone tells.
_MONTH = rf"(?P<month>{'|'.join(MONTHS)})[a-z]*"
_CLOCK = (
    r"(?P<hour>99?)(?::|\.(?=99\.99)|(?=9999(?!9)))(?P<minute>99)"
    r"(?:[:.]?(?P<second>99)(?:(?:[.,]|:(?=999(?!9)))(?P<fraction>9+))?)?\s*(?P<half>[ap]m)?"
    r"\s*(?P<zone>z|(?:utc|gmt)?\s*(?P<sign>[+-])(?P<hours>99?)(?::?(?P<minutes>99))?(?: utc)?|utc|gmt)?"
)
_DATES = (
    ("ymd", r"(?P<a>9999)[-/.年](?P<b>99?)[-/.月](?P<c>99?)日?"),
    ("ymd", r"(?P<a>9999)(?P<b>99)(?P<c>99)"),
    ("ymd", rf"(?P<a>9999)[-/ ]{_MONTH}[-/ ](?P<c>99?)"),
    ("dmy", rf"(?P<a>99?)[-/. ]*{_MONTH}[-/., ]*(?P<c>9999|99)"),
    ("dmy", rf"{_MONTH}[-/. ]+(?P<a>99?)[-/, ]+(?P<c>9999|99)"),
    ("", r"(?P<a>99?)(?P<mark>[-/.]) ?(?P<b>99?)(?P=mark) ?(?P<c>9999|99)"),
    ("serial", r"(?P<a>99999)(?:[.,](?P<part>9+)(?=\s*$))?"),
    ("epoch", r"(?P<a>9{10})(?:[.,]?(?P<part>999|(?<=[.,])9+))?(?=\s*$)"),
)
_FORMS = [(order, re.compile(rf"\s*{form}(?:[T\s,_:-]+{_CLOCK})?\s*", re.IGNORECASE)) for order, form in _DATES]


@lru_cache(maxsize=4096)
def stamp_form(shape: str) -> tuple[str, re.Match[str]] | None:
    matches = ((order, pattern.fullmatch(shape)) for order, pattern in _FORMS if len(shape) <= MAX_CELL_LENGTH)
    return next(((order, match) for order, match in matches if match), None)


def is_stamp(cell: str, *, numbers: bool = False) -> bool:
    """With `numbers`, also a stamp that could be a plain number: a serial day, Unix time or 20240131."""
    shape = shape_of(cell)
    return bool(stamp_form(shape)) and (numbers or not re.fullmatch(r"\s*9+[.,]?9*\s*", shape))


def states(cell: str, part: str) -> bool:
    """Whether a stamp gives its "hour", or its "zone"."""
    form = stamp_form(shape_of(cell))
    return bool(form and (form[1][part] or form[0] == "epoch" or (part == "hour" and form[1].groupdict().get("part"))))


def is_clock(cell: str) -> bool:
    return bool(re.fullmatch(rf"(?=99?:|99?\.99\.99){_CLOCK}", shape_of(cell).strip(), re.IGNORECASE))


def day_number(order: str, key: int) -> int | None:
    """Days since the epoch, of a date whose fields are the digits AAAABBCCCC; None if it is no date in that order."""
    if order == "epoch":
        return 0
    if order == "serial":
        return key - SERIAL_OF_EPOCH if SERIAL_OF_EPOCH < key < MAX_SERIAL else None
    field = dict(zip(order, (key // 10**6, key // 10**4 % 100, key % 10**4), strict=True))
    year = field["y"] + (2000 if field["y"] < 70 else 1900 if field["y"] < 100 else 0)
    with suppress(ValueError):
        return (date(year, field["m"], field["d"]) - EPOCH).days if 1900 < year < 2200 else None
    return None
