"""From what a protocol carries to a tag's value or a time. Text is read as in a file, by the rules in `notation`."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from functools import cache, lru_cache, partial

from estimand.engine.types import ABSURD, batch_id
from estimand.history.detection_limits import counted_as, split_sign
from estimand.notation.numbers import MARKS, read_number
from estimand.notation.quality import is_bad
from estimand.notation.stamps import MAX_SERIAL, read_stamp
from estimand.times import AmbiguousTimeError, parse_time

MAX_TEXT_LENGTH = 200
MAX_UNIX_TIME = datetime(3000, 1, 1, tzinfo=UTC).timestamp()
MIN_UNIX_TIME = 1e8  # 1973; a smaller number is an uptime or a spreadsheet's day, not a Unix time
MAX_COUNTED_TIME = datetime(2200, 1, 1, tzinfo=UTC).timestamp()  # a larger count is in a smaller unit
COUNTS_PER_SECOND = (1, 10**3, 10**6, 10**9)

Converter = Callable[[object], float | str | None]


def as_number(value: object, decimal: str | None = None) -> float | None:
    """None for anything but a usable number, a Boolean, or either as text. `decimal` is the config's setting."""
    if type(value) is float:  # nearly every sample
        return value if -ABSURD < value < ABSURD else None
    if isinstance(value, str):
        if "_" in value or len(value) > MAX_TEXT_LENGTH:
            return None
        try:
            value = float(value)
        except ValueError:
            value = read_number(str(value), MARKS.get(decimal or ""))
    return float(value) if isinstance(value, (float, int)) and -ABSURD < value < ABSURD else None


@cache
def converter(is_text: bool, decimal: str | None) -> Converter:
    """What makes a process tag's value of what its source sends."""
    if is_text:
        return as_batch_id
    return partial(as_number, decimal=decimal) if decimal else as_number


def as_result(value: object, below_limit: str, decimal: str | None = None) -> float | None:
    """A lab's number, also as a lab writes it: <0.1, >50 or 0,45. (5) could be negative or provisional, and is none."""
    if not isinstance(value, str):
        return None if isinstance(value, bool) else as_number(value)
    sign, digits = split_sign(value.strip())
    number = None if digits.startswith("(") or digits.isalpha() else as_number(digits, decimal)
    return None if number is None else counted_as(sign, number, below_limit)


def as_batch_id(value: object) -> str | None:
    if isinstance(value, str):
        text = value.partition("\0")[0].strip()  # a PLC pads its strings
    elif isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        text = str(int(value) if isinstance(value, bool) else value)
    else:
        return None
    return _usable_batch_id(text) if len(text) <= MAX_TEXT_LENGTH else None


@lru_cache(1024)  # an id comes again and again
def _usable_batch_id(text: str) -> str | None:
    return batch_id(text) if text.isprintable() and not is_bad(text) else None


def as_time(value: object, zone: tzinfo | None, date_order: str | None = None) -> float:
    """A stamp in any form that a file may have, or a count of s, ms, µs or ns since 1970. Raises ValueError."""
    text = value[:MAX_TEXT_LENGTH].strip() if isinstance(value, str) else None
    if text is not None and not text.replace(".", "", 1).isdigit():
        try:
            seconds = parse_time(text, zone)
        except AmbiguousTimeError:
            raise
        except ValueError:
            seconds = _written_time(text, zone, date_order)
    elif (count := as_number(value) or 0) >= MIN_UNIX_TIME:
        seconds = counted_time(count)
    elif count > MAX_SERIAL and text is None:
        seconds = 0
    else:  # a spreadsheet's day, or 20250314
        seconds = _written_time(text or str(value)[:MAX_TEXT_LENGTH], zone, date_order)
    if not 0 < seconds < MAX_UNIX_TIME:
        raise ValueError(f"'{str(value)[:40]}' is not a time; write it like 2025-03-01T14:30:00Z, or as Unix time")
    return seconds


def counted_time(count: float) -> float:
    """In the unit that puts it between 1973 and 2200; zero if none does."""
    for unit in COUNTS_PER_SECOND:
        if (seconds := count / unit) < MAX_COUNTED_TIME:
            return seconds if seconds >= MIN_UNIX_TIME else 0
    return 0


@lru_cache(64)  # the values of a message share their stamp
def _written_time(text: str, zone: tzinfo | None, date_order: str | None) -> float:
    """Zero if it is no time."""
    moments = read_stamp(text, date_order)
    if len(moments) > 1:
        dates = " or ".join(str(moment.date()) for moment in moments)
        raise AmbiguousTimeError(f"'{text}' could be {dates}; set 'files.date_order' in the config")
    return parse_time(moments[0].isoformat(), zone) if moments else 0
