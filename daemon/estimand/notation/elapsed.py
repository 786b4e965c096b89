"""The time since a batch's start as it is written: a number under a heading with its unit, or hh:mm:ss."""

import re

UNITS = {"ms": 0.001, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86_400.0}
_WORDS = {
    "ms": "ms|msec|milliseconds?",
    "s": "s|secs?|seconds?|sek|sekunden?",
    "min": "mins?|minutes?|minuten|mm:ss",
    "h": "h|hrs?|hours?|std|stunden?|heures?|horas?|h?h:mm(?::ss)?",
    "d": "d|days?|tage|jours?",
}
_UNIT = "|".join(f"(?P<{unit}>{words})" for unit, words in _WORDS.items())
_OF = r"(?:elapsed|batch|process|run|culture|cultivation|fermentation|reaction|relative|rel|sampl(?:e|ing)|prozess)"
_NAME = rf"(?:{_OF}[\W_]*)*(?:time|age|elapsed|eft|(?:lauf)?zeit|temps|tiempo)"
_NAME += r"(?:[\W_]*(?:elapsed|(?:since|from)[\W_]*\w+?))?"
_WITH_UNIT = re.compile(rf"(?:(?:{_NAME}|{_OF})[\W_]*(?:in[\W_]+)?|t[\W_]+)(?:{_UNIT})\W*", re.IGNORECASE)
_WITHOUT_UNIT = re.compile(rf"(?:{_NAME}|(?-i:t))(?:\W*|\s*[(\[].*)", re.IGNORECASE)
_UNIT_ALONE = re.compile(rf"\W*(?:{_UNIT})\W*", re.IGNORECASE)
_SPELT_OUT = re.compile(r"(?:second|minute|hour|day)s?|hrs?", re.IGNORECASE)  # H and min may be anything
_CLOCK = re.compile(
    r"(?:(?P<days>\d{1,4})(?: ?d(?:ays?)?,? |\.(?=\d\d:\d\d:)))?"
    r"(?P<first>\d{1,5}):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?:[.,](?P<fraction>\d{1,9}))?"
)


def heads_elapsed_time(heading: str) -> bool:
    return any(form.fullmatch(heading) for form in (_WITH_UNIT, _WITHOUT_UNIT, _SPELT_OUT))


def stated_unit(heading: str) -> str | None:
    """A key of UNITS, from a heading such as "Time (min)", or from a cell in a row of units."""
    found = _WITH_UNIT.fullmatch(heading) or _UNIT_ALONE.fullmatch(heading)
    return found.lastgroup if found else None


def is_duration(cell: str) -> bool:
    """Whether it is written like 26:30:00 or 1 day, 2:30:00."""
    return bool(_CLOCK.fullmatch(cell))


def duration_seconds(cell: str, unit: str | None) -> float | None:
    """Of a cell for which `is_duration` holds. None for one such as 12:30, unless the unit is h or min."""
    found = _CLOCK.fullmatch(cell)
    assert found
    days, first, second = int(found["days"] or 0), int(found["first"]), int(found["second"])
    fraction = float(f"0.{found['fraction'] or 0}")
    if found["third"]:
        return days * UNITS["d"] + first * UNITS["h"] + second * UNITS["min"] + int(found["third"]) + fraction
    if unit not in ("h", "min"):
        return None
    return days * UNITS["d"] + (first + (second + fraction) / 60) * UNITS[unit]
