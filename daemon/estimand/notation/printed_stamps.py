"""The ways in which programs print an instant, rewritten in a spelling that `stamps.py` reads."""

import re
from decimal import Decimal

MAX_PRINTED_LENGTH = 120
# Windows and .NET count tenths of a microsecond from the years 1601 and 1. By first digit, their counts in 1970.
TICKS_AT_EPOCH = {"1": 116_444_736 * 10**9, "6": 621_355_968 * 10**9}

_ZONES_BY_OFFSET = {
    "+00": "UT WET",
    "+01": "CET MEZ WEST BST",
    "+02": "CEST MESZ EET SAST",
    "+03": "EEST MSK",
    "+08": "AWST HKT SGT",
    "+09": "JST KST",
    "+10": "AEST",
    "+11": "AEDT",
    "+12": "NZST",
    "+13": "NZDT",
    "-03": "BRT",
    "-04": "EDT",
    "-05": "EST CDT",
    "-06": "MDT",
    "-07": "MST PDT",
    "-08": "PST",
    "": "CST IST",  # each names several zones, so the config's zone decides
}
ZONE_OFFSETS = {name: offset for offset, names in _ZONES_BY_OFFSET.items() for name in names.split()}
_ZONE = re.compile(rf"(?<![A-Za-z])({'|'.join(ZONE_OFFSETS)})$")

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_REWRITES = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"^/?Date\((\d{13})(?:[+-]\d{4})?\)/?$", r"\1"),  # .NET's JSON
        (r"^(?:L?DTL?#|')|'$", ""),  # IEC 61131-3, and text that is guarded from a spreadsheet
        (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? |^(?:mo|di|mi|do|fr|sa|so)(?:[a-z]*tag|ttwoch)?\.?,? ", ""),
        (r"(?<=\d)(?:st|nd|rd|th)\b| (?:at|um|@)(?= )| Uhr$", ""),
        (r"([ap])\. ?m\.", r"\1m"),
        (r"(?<=\d )(\d\d?) ?([ap]m)$", r"\1:00 \2"),
        (r"(?<=\d )(\d\d?) ?h ?(\d\d)$", r"\1:\2"),  # French
        (r"([+-]\d\d:?\d\d|Z) ?(?:\[.+\]|\(.+\)|[A-Z]{3,5}(?: m=\S+)?|[+-]\d+|\w+/[\w/]+)$", r"\1"),  # a zone's name
        (rf"^([a-z]{{3}} \d\d?) ({_CLOCK}(?: \S+)?) (\d{{4}})$", r"\1 \3 \2"),  # C's ctime, and Java
        (rf"^({_CLOCK}),? (\d.+|[a-z]{{3}}.+)$", r"\2 \1"),
        (r"^(\d{4}-\d\d-\d\d)[T _-](\d\d)[-_h](\d\d)(?:[-_m](\d\ds?))?(?=$|[.Z])", r"\1 \2:\3:\4"),  # as in file names
        (r"(?<=:\d\d)[:s]$", ""),
    )
]


def respelled(text: str) -> str:
    """Text that is no such stamp may come back changed, but is still no stamp."""
    if len(text) > MAX_PRINTED_LENGTH:
        return text
    text = " ".join(text.split())
    if re.fullmatch(r"[\d.,]+(?:[eE]\+?\d\d?)?", text, re.ASCII):
        return _number(text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return _ZONE.sub(lambda zone: ZONE_OFFSETS[zone[1]], text)


def _number(text: str) -> str:
    if re.fullmatch(r"\d[.,]\d+[eE]\+?\d+", text):
        if re.fullmatch(r"\d.\d{1,5}E\+\d+", text):  # a spreadsheet has rounded it by hours
            return text
        text = format(Decimal(text.replace(",", ".")), "f")
    whole, _, fraction = text.replace(",", ".").partition(".")
    if not whole.isdigit():
        return text
    if len(whole) in (12, 14, 17) and whole.startswith(("19", "20")):
        return f"{whole[:8]}T{whole[8:14]:0<6}" + (f".{whole[14:] or fraction}" if whole[14:] or fraction else "")
    if len(whole) in (13, 16, 19):  # milliseconds, microseconds or nanoseconds
        return f"{whole[:10]}.{whole[10:]}{fraction}"
    if len(whole) == 18 and whole[0] in TICKS_AT_EPOCH:
        return format(Decimal(int(whole) - TICKS_AT_EPOCH[whole[0]]).scaleb(-7), "f")
    return text
