"""The time zone that a file states for its times: in a heading, in a title, or row by row in a column."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from estimand.history.axes import Axis
from estimand.history.cells import ColumnData, Integers, as_text, groups, tidy
from estimand.history.headings import OFFSET, WINDOWS_ZONE
from estimand.history.notes import Notes, Origin, RowError, quoted
from estimand.history.timestamps import Stamps
from estimand.notation.printed_stamps import ZONE_OFFSETS
from estimand.notation.quality import is_bad

ALSO_WORDS = ("IST", "UT", "WEST", "WET")  # these name a zone only in brackets
ENGLISH_NAMES = {"MEZ": "CET", "MESZ": "CEST"}
SHARED_NAMES = {"CST": ["-06", "+08"], "IST": ["+05:30", "+02"]}
_REGIONS_BY_WINTER_HOURS = {
    -5: "eastern,et",
    -6: "central,ct",
    -7: "mountain,mt",
    -8: "pacific,pt",
    1: "central european",
}
WINTER_HOURS = {name: hours for hours, names in _REGIONS_BY_WINTER_HOURS.items() for name in names.split(",")}
REGION = re.compile(
    r"(?<![a-z])(?<!australian )(?<!aus )(eastern|central european|central|mountain|pacific)"
    r"(?=(?:[ _](?:standard|daylight|summer))?[ _]time|[)\]]|$)"
    r"|(?:^|(?<=[(\[])|(?<=time[ _])|(?<=stamp[ _])|(?<=date[ _]))(?-i:[ECMP]T)(?=[)\]]|$)",
    re.IGNORECASE,
)
SPELT_OUT = re.compile(r"(?:standard|daylight|summer)[ _]time", re.IGNORECASE)
MAX_OFFSET = timedelta(hours=14)
SET_ZONE = "set 'timezone' in the config to the zone of the file's times, such as Europe/Berlin or UTC"
_zone_names = cache(available_timezones)


class AxisZone(NamedTuple):
    """How to read the stamps that have no offset."""

    zone: tzinfo | None
    remedy: str = SET_ZONE
    """What to do if there is no zone."""
    note: str = ""


def zone_of(axis: Axis, configured: tzinfo | None) -> AxisZone:
    """A heading outranks a title, and both outrank the config."""
    headings = [text for column in axis.columns for text in column.headings]
    title = "" if OFFSET.search(axis.name) else axis.zone
    if windows := next(filter(WINDOWS_ZONE.search, [*headings, title]), None):
        return _in_region(windows, _offset(windows), configured)
    if zone := _zone_in_heading(axis):
        return AxisZone(zone)
    usable_title = "" if "local" in axis.name.lower() else title
    zone = _named_zone(usable_title)
    if not zone and (name := _abbreviation(axis, usable_title)):
        return _abbreviated(name, configured)
    # Side by side, a column of times may be headed with its tag, such as PT.
    names = [column.name for column in axis.columns if re.search("time|date|stamp", column.name, re.IGNORECASE)]
    for text in () if zone else (*names, usable_title):
        if region := REGION.search(text):
            return _in_region(text, timedelta(hours=WINTER_HOURS[region[0].lower()]), configured)
    zone = zone or configured
    stated = title or next(filter(SPELT_OUT.search, headings), "")
    if stated and configured and stated != str(configured):
        return AxisZone(zone, note=f"it gives the time zone {quoted(stated)}; its times are read in {zone}")
    return AxisZone(zone)


def with_row_offsets(
    stamps: Stamps,
    axis: Axis,
    cells: ColumnData,
    lines: Integers,
    configured: tzinfo | None,
    origin: Origin,
    notes: Notes,
) -> Stamps:
    """`cells` are those of `axis.row_zones`. An offset in the stamp, or a zone in its heading, outranks them."""
    assert axis.row_zones
    if _zone_in_heading(axis):
        return stamps
    micros, local = stamps.micros.copy(), stamps.local.copy()
    open_rows = np.flatnonzero(stamps.local & (stamps.dates >= 0))
    codes, texts = pd.factorize(as_text(cells[open_rows], verbatim=True))
    for code, places in groups(codes):
        text, rows = tidy(texts[code]), open_rows[places]
        if not text or text == axis.zone or is_bad(text):
            continue
        if (offset := _row_offset(text, configured)) is None:
            raise RowError(
                origin,
                lines[rows[0]],
                f"{quoted(text)} in the column {axis.row_zones.name!r} gives no certain offset from UTC; write it like "
                f"-05:00, or {SET_ZONE}. If that is set, you may delete the column",
            )
        micros[rows] -= offset // timedelta(microseconds=1)
        local[rows] = False
        if configured and any(season.utcoffset() != offset for season in _seasons(configured)):
            notes.add(origin, f"times with {quoted(text)} under {axis.row_zones.name!r} are read in {timezone(offset)}")
    return Stamps(stamps.dates, micros, local)


def _row_offset(text: str, configured: tzinfo | None) -> timedelta | None:
    own = {season.tzname(): season.utcoffset() for season in _seasons(configured)} if configured else {}
    name = text.upper()
    if name in own:
        return own[name]
    if name in SHARED_NAMES:
        return next(iter(own.values())) if configured and _goes_by(configured, name) else None
    written = ZONE_OFFSETS.get(name, name).removeprefix("UTC").removeprefix("GMT").strip()
    written = re.sub(r"^Z$|(?<=:\d\d):00$|[.,]0+$", "", written)
    written = f"UTC+{written}" if written[:1].isdigit() else f"UTC{written}"
    found = OFFSET.fullmatch(written)
    # Three digits, or four without a leading zero, may as well count minutes or seconds.
    is_plain = found and int(found["hours"] or 0) < 24 and not re.fullmatch(r"[-+]?[1-9]\d{2,}", text)
    if is_plain and (offset := _offset(written)) is not None and abs(offset) <= MAX_OFFSET:
        return offset
    if not re.fullmatch(r"[-+]?\d{2,5}", text):
        return None
    readings = timedelta(minutes=int(text)), timedelta(seconds=int(text)), _offset(written)
    return next((offset for offset in readings if offset in own.values()), None)


def _in_region(text: str, winter_offset: timedelta | None, configured: tzinfo | None) -> AxisZone:
    """Such a name gives the winter offset, so only the config can tell when the clocks change."""
    fits = configured and min(season.utcoffset() or timedelta() for season in _seasons(configured)) == winter_offset
    return AxisZone(
        configured if fits else None,
        f"{quoted(text)} names a zone that may keep daylight-saving time. Set 'timezone' in the config to that zone, "
        "or write its full name or its one offset there, as in 'Time (America/New_York)' or 'Time (UTC-05:00)'",
    )


def _abbreviated(name: str, configured: tzinfo | None) -> AxisZone:
    """People write EST for Eastern time all year, so a config's zone that goes by the name stays."""
    if configured and _goes_by(configured, name):
        return AxisZone(configured)
    if name in SHARED_NAMES:
        return AxisZone(
            None,
            f"the file gives the time zone {name}, which names several. Set 'timezone' in the config to the right "
            f"one, or write it in place of {name}, as in 'Time (America/Chicago)' or 'Time (UTC+05:30)'",
        )
    zone = _named_zone(f"UTC{ZONE_OFFSETS[name]}")
    return AxisZone(
        zone,
        note=f"it gives the time zone {name}; its times are read in {zone} all year. If its clocks change "
        f"with the season, write the zone's full name in place of {name}, as in 'Time (America/New_York)'",
    )


def _zone_in_heading(axis: Axis) -> tzinfo | None:
    """As in "Time (UTC)" or "Time (America/Chicago)", or "UTC" alone in the row of units."""
    alone = [text for column in axis.columns for text in column.headings if OFFSET.fullmatch(text.strip("()[] "))]
    if (offset := _offset("; ".join([axis.name, *alone]))) is not None:
        return timezone(offset)
    return next(filter(None, map(_named_zone, re.findall(r"[A-Z][a-z]+/[\w/+-]+", axis.name))), None)


def _named_zone(text: str) -> tzinfo | None:
    """Of a text such as America/Chicago or UTC+1."""
    if "/" in text and text in _zone_names():
        return ZoneInfo(text)
    return timezone(_offset(text) or timedelta()) if OFFSET.fullmatch(text) else None


def _abbreviation(axis: Axis, title: str) -> str | None:
    """As in "Time (EST)" or "Time_EST", or alone in the row of units or in the title."""
    names = re.findall(r"[(\[]([A-Z]+)[)\]]", axis.name)
    for column in axis.columns:
        last_words = [re.split(r"[ _]", column.name)[-1], *(text.strip("()[] ") for text in column.headings[1:])]
        names += [word for word in last_words if word not in ALSO_WORDS]
    return next((name for name in (*names, title) if name in ZONE_OFFSETS), None)


def _goes_by(zone: tzinfo, name: str) -> bool:
    """Whether the zone has that abbreviation in part of the year, or has its offset all year."""
    if ENGLISH_NAMES.get(name, name) in (season.tzname() for season in _seasons(zone)):
        return True
    offsets = {_offset(f"UTC{offset}") for offset in SHARED_NAMES.get(name, [ZONE_OFFSETS[name]])}
    return all(season.utcoffset() in offsets for season in _seasons(zone))


def _seasons(zone: tzinfo) -> list[datetime]:
    return [datetime(datetime.now(UTC).year, month, 1, tzinfo=zone) for month in (1, 7)]


def _offset(heading: str) -> timedelta | None:
    if not (found := OFFSET.search(heading)):
        return None
    hours = int(found["hours"] or 0) % 24 + float((found["fraction"] or "0").replace(",", "."))
    offset = timedelta(hours=hours, minutes=int(found["minutes"] or 0))
    return offset if found["sign"] == "+" else -offset
