"""Times are seconds since the Unix epoch and durations are seconds; here they meet their text forms."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, tzinfo
from functools import lru_cache

UNITS = {"d": 86400.0, "h": 3600.0, "min": 60.0, "s": 1.0, "ms": 0.001}
MICROSECONDS = 1_000_000


def parse_duration(text: str) -> float:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d{1,12})?) ?([a-z]+)", text.strip().lower())
    if not match or match[2] not in UNITS:
        raise ValueError(f"'{text}' is not a duration; write a number and a unit, such as 200ms, 10s, 5min, 4h or 7d")
    return round(float(match[1]) * UNITS[match[2]], 6)


def format_duration(seconds: float) -> str:
    """To three digits, in a form that `parse_duration` reads."""
    size = abs(seconds)
    unit = "d" if size >= 864_000 else next((u for u in ("h", "min", "s") if size >= UNITS[u]), "ms" if size else "s")
    return f"{float(f'{seconds / UNITS[unit]:.3g}'):g}{unit}"


class AmbiguousTimeError(ValueError):
    """The text is a time, but not one instant: its zone or the order of its day and month is open."""


def parse_time(text: str, zone: tzinfo | None) -> float:
    """An ISO 8601 time; `zone` applies where it has no offset."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"'{text[:40]}' is not a time; write it like 2025-03-01T14:30:00Z") from None
    if moment.tzinfo is None:
        if zone is None:
            raise AmbiguousTimeError(f"'{text}' has no UTC offset; add one, or set 'timezone' in the config")
        moment = moment.replace(tzinfo=zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise AmbiguousTimeError(f"'{text}' falls in a daylight-saving change in {zone}; add its UTC offset")
    return moment.timestamp()


def parse_period(start: str, end: str, zone: tzinfo | None) -> tuple[float, float]:
    """Its first and last instant. From 1 to 9 March includes the 9th."""
    with suppress(ValueError):
        end = f"{date.fromisoformat(end.strip())}T23:59:59.999"
    return parse_time(start, zone), parse_time(end, zone)


def to_datetime(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


@lru_cache(8)  # every sensor's scan falls on the same instant
def format_time(time: float) -> str:
    return to_datetime(time).isoformat().replace("+00:00", "Z")


def scan_at_or_before(time: float, every: float) -> float:
    # In whole microseconds, so that a scan and a stamp of the same instant are the same float.
    step = round(every * MICROSECONDS)
    return round(time * MICROSECONDS) // step * step / MICROSECONDS


def scan_after(time: float, every: float) -> float:
    step = round(every * MICROSECONDS)
    return (round(time * MICROSECONDS) // step + 1) * step / MICROSECONDS


def scan_at_or_after(time: float, every: float) -> float:
    scan = scan_at_or_before(time, every)
    return scan if math.isclose(scan, time, rel_tol=0, abs_tol=5e-7) else scan_after(time, every)
