"""From what a protocol carries to a tag's value or a time."""

import math
import re
from datetime import UTC, datetime, tzinfo

from estimand.engine.types import batch_id
from estimand.history.detection_limits import counted_as, split_sign
from estimand.times import parse_time

MAX_TEXT_LENGTH = 200
MAX_UNIX_TIME = datetime(3000, 1, 1, tzinfo=UTC).timestamp()
MIN_UNIX_TIME = 1e8  # 1973; a smaller number is an uptime or a spreadsheet's day, not a Unix time


def as_number(value: object) -> float | None:
    """None for anything but a finite number, a Boolean, or a number written as text."""
    if type(value) is float:  # nearly every sample
        return value if math.isfinite(value) else None
    if not isinstance(value, (float, int, str)) or (isinstance(value, str) and "_" in value):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_result(value: object, below_limit: str) -> float | None:
    """A lab's number, also as a lab writes it: <0.1, >50 or 0,45. 1,234 could be either, and is none."""
    if not isinstance(value, str):
        return None if isinstance(value, bool) else as_number(value)
    sign, digits = split_sign(value.strip())
    if not re.fullmatch(r" *[+-]?[1-9]\d{0,2},\d{3}", digits):
        digits = digits.replace(",", ".")
    number = as_number(digits)
    return None if number is None else counted_as(sign, number, below_limit)


def as_batch_id(value: object) -> str | None:
    if isinstance(value, str):
        text = value.partition("\0")[0].strip()  # a PLC pads its strings
    elif isinstance(value, (float, int)) and as_number(value) is not None:
        text = str(int(value) if isinstance(value, bool) else value)
    else:
        return None
    return batch_id(text) if len(text) <= MAX_TEXT_LENGTH and text.isprintable() else None


def as_time(value: object, zone: tzinfo | None) -> float:
    """ISO 8601 text, or a count of seconds or milliseconds since 1970. Raises ValueError."""
    if isinstance(value, str):
        seconds = parse_time(value[:MAX_TEXT_LENGTH], zone)
    else:
        count = as_number(value) or 0
        seconds = count / 1000 if count > MAX_UNIX_TIME else count
        if seconds < MIN_UNIX_TIME:
            seconds = 0
    if not 0 < seconds < MAX_UNIX_TIME:
        raise ValueError("the time is neither ISO 8601 text nor a count of seconds or milliseconds since 1970")
    return seconds
