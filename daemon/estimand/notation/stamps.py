"""Time stamps as they are written: a date, a time of day and perhaps an offset."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from estimand.notation.printed_stamps import respelled
from estimand.notation.shapes import PLAIN, shape_of
from estimand.times import MICROSECONDS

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
    r"(?P<hour>99?)(?::|\.(?=99\.99|99\s*[ap]m)|(?=9999(?!9)))(?P<minute>99)"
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
    ("epoch", r"(?P<a>9{10})(?:[.,]?(?P<part>(?:999){1,3}|(?<=[.,])9+))?(?=\s*$)"),
)
_FORMS = [(order, re.compile(rf"\s*{form}(?:[T\s,_:-]+{_CLOCK})?\s*", re.IGNORECASE)) for order, form in _DATES]
_CLOCK_ALONE = re.compile(rf"(?=99?[:.]){_CLOCK}", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"\s*9+[.,]?9*(?:[eE]\+?99?)?\s*")


@lru_cache(maxsize=4096)
def stamp_form(shape: str) -> tuple[str, re.Match[str]] | None:
    matches = ((order, pattern.fullmatch(shape)) for order, pattern in _FORMS if len(shape) <= MAX_CELL_LENGTH)
    return next(((order, match) for order, match in matches if match), None)


def usual_spelling(cell: str) -> str:
    """A stamp in a spelling that `stamp_form` knows. Any other text stays no stamp."""
    return cell if stamp_form(shape_of(cell)) else respelled(cell)


def is_stamp(cell: str, *, numbers: bool = False) -> bool:
    """With `numbers`, also a stamp that could be a plain number: a serial day, Unix time or 20240131."""
    if not numbers and _PLAIN_NUMBER.fullmatch(shape_of(cell)):
        return False
    return bool(stamp_form(shape_of(usual_spelling(cell))))


def is_numeric_instant(cell: str) -> bool:
    """Whether a number lies where times of this century do, as Unix time or as 20240131143000."""
    if not _PLAIN_NUMBER.fullmatch(shape_of(cell)):
        return False
    return bool(re.fullmatch(r"[12]\d{9}(?:(?:\d{3}){1,3}|[.,]\d+)?|20\d{6}T[\d.]+", usual_spelling(cell).strip()))


def states(cell: str, part: str) -> bool:
    """Whether a stamp gives its "hour", or its "zone"."""
    form = stamp_form(shape_of(usual_spelling(cell)))
    return bool(form and (form[1][part] or form[0] == "epoch" or (part == "hour" and form[1].groupdict().get("part"))))


def is_clock(cell: str) -> bool:
    return bool(_CLOCK_ALONE.fullmatch(shape_of(cell).strip()))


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


class StampFields:
    """The fields of stamps that share a shape, and so have their digits in the same places."""

    def __init__(self, match: re.Match[str], cells: list[str]) -> None:
        self._match = match
        self._digits = np.frombuffer("".join(cells).encode("ascii", "replace"), np.uint8).reshape(len(cells), -1)

    def text(self, name: str) -> str:
        return (self._match.groupdict().get(name) or "").lower()

    def number(self, name: str, decimals: int = 0) -> NDArray[np.int64]:
        """With `decimals`, the field is what follows a decimal mark, cut or padded to that many digits."""
        size = len(self.text(name)[: decimals or None])
        total = np.zeros(len(self._digits), np.int64)
        for place in range(size):
            total = total * 10 + (self._digits[:, self._match.start(name) + place] - ord("0"))
        return total * int(10 ** max(decimals - size, 0))

    def possible_orders(self) -> str:
        """Of day, month and year, where the form does not tell."""
        return "dmy mdy ymd" if len(self.text("a")) == len(self.text("c")) == 2 else "dmy mdy"

    def date(self, order: str) -> NDArray[np.int64]:
        """The fields a, b and c in one number."""
        if order in ("serial", "epoch"):
            return self.number("a") if order == "serial" else np.zeros(len(self._digits), np.int64)
        return (
            self.number("a") * 10**6 + (self.number("b") + MONTHS.get(self.text("month"), 0)) * 10**4 + self.number("c")
        )

    def micros(self, order: str) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        hour, minute, second = self.number("hour"), self.number("minute"), self.number("second")
        valid = (minute < 60) & (second < 60) & (hour * 3600 + minute * 60 + second <= 86_400)
        if half := self.text("half"):
            valid &= (hour <= 12) | (half == "pm")
            hour = hour % 12 + 12 * (half == "pm")
        valid &= (self.number("hours") < 15) & (self.number("minutes") < 60)
        offset = (self.number("hours") * 60 + self.number("minutes")) * (-1 if self.text("sign") == "-" else 1)
        micros = ((hour * 60 + minute - offset) * 60 + second) * MICROSECONDS + self.number("fraction", 6)
        if order == "epoch":
            micros = self.number("a") * MICROSECONDS + self.number("part", 6)
        elif order == "serial" and self.text("part"):
            # A fraction of a day is rounded in print; take the whole second that it stands for.
            seconds = self.number("part", 12) * 86_400 / 1e12
            whole = np.abs(seconds - seconds.round()) <= max(86_400 / 10 ** len(self.text("part")), 0.001)
            micros = (np.where(whole, seconds.round(), seconds.round(3)) * MICROSECONDS).round().astype(np.int64)
        return micros, valid


def read_stamp(text: str, date_order: str | None) -> list[datetime]:
    """What one stamp may mean when no others help: nothing if it is no stamp, two times if it could be either."""
    text = usual_spelling(text)
    if not (form := stamp_form(shape_of(text))):
        return []
    order, fields = form[0], StampFields(form[1], [text.translate(PLAIN)])
    (micros,), (valid,) = fields.micros(order)
    key = int(fields.date(order)[0])
    orders = (order or fields.possible_orders()).split()
    days = {each: day for each in orders if valid and (day := day_number(each, key)) is not None}
    if date_order in days:
        days = {date_order: days[date_order]}
    elif "dmy" in days and fields.text("mark") == ".":  # no country writes the month first with dots
        days = {"dmy": days["dmy"]}
    start = datetime(1970, 1, 1, tzinfo=UTC if states(text, "zone") else None)
    return [start + timedelta(days=day, microseconds=int(micros)) for day in sorted(set(days.values()))]
