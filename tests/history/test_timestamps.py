from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from estimand.errors import InputError
from estimand.history.reading import read_tags
from estimand.times import parse_time

BERLIN = "Europe/Berlin"


def table(*stamps, heading="time"):
    return f"{heading};A\n" + "".join(f"{stamp};{row}\n" for row, stamp in enumerate(stamps))


def times(found):
    return [time for time, _ in found["A"]]


@pytest.mark.parametrize(
    "stamp",
    [
        "2024-03-14 13:30:00+00:00",
        "2024-03-14T19:00:00+0530",
        "2024-03-14 08:30:00 -05",
        "2024-03-14 13:30:00 UTC",
        "2024/3/14 14:30",
        "14.03.2024 14:30:00,000",
        "14.03.2024 14.30.00",
        "3/14/2024 2:30:00 PM",
        "14-Mar-24 14:30:00",
        "March 14, 2024 2:30 pm",
        "20240314T143000",
        "２０２４年3月14日 14:30",
        "45365.60417",
        "45365,604166666664",
        "1710423000",
        "1710423000000",
        "1710423000000.0",
        "1710423000000000",
        "1710423000000000000",
        "1.710423e+09",
        "1.710423E12",
        "20240314143000",
        "202403141430",
        "638460198000000000",
        "133548966000000000",
        "/Date(1710423000000)/",
        "Thu Mar 14 14:30:00 2024",
        "Thu Mar 14 09:30:00 EDT 2024",
        "Thu Mar 14 13:30:00 UTC 2024",
        "Thu, 14 Mar 2024 13:30:00 GMT",
        "Thu Mar 14 2024 15:30:00 GMT+0200 (Eastern European Standard Time)",
        "Thursday, March 14th, 2024 at 2:30 p.m.",
        "Donnerstag, 14. März 2024 14:30:00",
        "2024-03-14 14:30:00 +0100 CET",
        "2024-03-14 22:30:00 JST",
        "2024-03-14T14:30+01:00[Europe/Berlin]",
        "14/Mar/2024:13:30:00 +0000",
        "Mar 14, 2024 @ 14:30:00.000",
        "14:30:00 14.03.2024",
        "2024-03-14_14-30-00",
        "2024-03-14-14.30.00.000000",
        "14-MAR-24 02.30.00.000000 PM",
        "DT#2024-03-14-14:30:00",
    ],
)
@pytest.mark.parametrize("heading", ["time", "logged_at"])
def test_forms_of_one_instant(history, stamp, heading):
    assert times(history(table(stamp, heading=heading), zone=BERLIN)) == ["2024-03-14T13:30:00Z"]


def test_a_number_that_a_spreadsheet_has_rounded_is_no_time(history):
    with pytest.raises(InputError, match=r"'1.71042E\+12' is not a time"):
        history(table("1.71042E+12"))


def test_the_ends_of_the_day(history):
    found = history(table("3/14/2024 12:05 AM", "3/14/2024 12:05 PM", "3/14/2024 24:00"))
    assert times(found) == ["2024-03-14T00:05:00Z", "2024-03-14T12:05:00Z", "2024-03-15T00:00:00Z"]


def test_a_stamp_is_the_same_float_as_from_a_link(save):
    stamps = [
        (datetime(2024, 1, 1, tzinfo=UTC) + timedelta(microseconds=n * 7_654_321)).isoformat() for n in range(500)
    ]
    assert read_tags(save(table(*stamps)), None).history["A"].times.tolist() == [parse_time(s, None) for s in stamps]


def test_a_stamp_without_offset_needs_a_zone(history):
    with pytest.raises(InputError, match=r"line 3: '2024-03-14 09:00' has no UTC offset; set 'timezone'"):
        history(table("2024-03-14 08:00Z", "2024-03-14 09:00"), zone=None)


@pytest.mark.parametrize(
    ("heading", "in_utc"),
    [
        ("Time (UTC)", "08:00"),
        ("Date Time, GMT-05:00", "13:00"),
        ("Time (UTC + 8)", "00:00"),
        ("Time (UTC\N{MINUS SIGN}5)", "13:00"),
        ("Time (UTC\N{EN DASH}03:30)", "11:30"),
        ("Time (UTC+5.5)", "02:30"),
        ("Time (GMT+5.30)", "02:30"),
        ("Time (GMT+545)", "02:15"),
        ("Time UTC - 15 min averages", "08:00"),
    ],
)
def test_a_zone_in_the_heading_outranks_the_config(history, heading, in_utc):
    assert times(history(table("2024-03-14 08:00", heading=heading), zone=BERLIN)) == [f"2024-03-14T{in_utc}:00Z"]


@pytest.mark.parametrize(
    ("name", "zone", "in_utc"),
    [
        ("(UTC+01:00) Amsterdam", "Europe/Berlin", ["07:00", "06:00"]),
        ("(UTC-06:00) Central Time (US & Canada)", "America/Chicago", ["14:00", "13:00"]),
        ("(UTC+10:00) Sydney", "Australia/Sydney", ["21:00", "22:00"]),
        ("(GMT) Dublin - London", "Europe/Dublin", ["08:00", "07:00"]),
    ],
)
@pytest.mark.parametrize("header", ["Time {},A", "time,A\n{},kg"])
def test_a_zone_as_windows_names_it_keeps_daylight_saving_time(history, header, name, zone, in_utc):
    text = f"{header.format(name)}\n2024-01-14 08:00,1\n2024-07-14 08:00,2\n"
    assert [time[11:16] for time in times(history(text, zone=zone))] == in_utc
    for other in None, "Asia/Tokyo":
        with pytest.raises(InputError, match=r"may keep daylight-saving time. Set 'timezone'"):
            history(text, zone=other)
    assert times(history(f"{header.format(name)}\n2024-07-14 08:00Z,1\n", zone=None)) == ["2024-07-14T08:00:00Z"]


@pytest.mark.parametrize(("unit", "in_utc"), [("UTC", "08:00"), ("[GMT+2]", "06:00"), ("not UTC", "07:00")])
def test_a_zone_may_stand_in_the_row_of_units(history, unit, in_utc):
    assert times(history(f"time,A\n{unit},kg\n2024-03-14 08:00,1\n", zone=BERLIN)) == [f"2024-03-14T{in_utc}:00Z"]


@pytest.mark.parametrize("heading", ["Dutch time", "Outcome date", "Mgmt time"])
def test_the_letters_within_a_word_name_no_zone(history, heading):
    assert times(history(table("2024-03-14 08:00", heading=heading), zone=BERLIN)) == ["2024-03-14T07:00:00Z"]


@pytest.mark.parametrize(
    ("dates", "first"),
    [
        (["01/02/2024", "13/02/2024"], "2024-02-01"),
        (["01/02/2024", "01/13/2024"], "2024-01-02"),
        (["1-02-13", "14-02-13"], "2013-02-01"),
        (["10-02-13", "14-02-13"], "2013-02-10"),
        (["01.02.2024"], "2024-02-01"),
        (["02/02/2024"], "2024-02-02"),
    ],
)
def test_the_file_tells_day_from_month(history, dates, first):
    assert times(history(table(*dates)))[0] == f"{first}T00:00:00Z"


@pytest.mark.parametrize(
    ("dates", "order", "first"),
    [
        (["01/02/2024", "02/02/2024"], "dmy", "2024-02-01"),
        (["01/02/2024", "02/02/2024"], "mdy", "2024-01-02"),
        (["24-01-13", "24-01-20"], "ymd", "2024-01-13"),
    ],
)
def test_else_the_setting_does(history, dates, order, first):
    with pytest.raises(InputError, match=rf"line 2: '{dates[0]}' could be .*files.date_order"):
        history(table(*dates))
    assert times(history(table(*dates), date_order=order))[0] == f"{first}T00:00:00Z"


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["13/01/2024", "01/14/2024"], "line 3: .* another order than '13/01/2024' in line 2"),
        (["2024-12-01", "13/01/2024"], "line 3: .* a spreadsheet may have swapped"),
    ],
)
def test_mixed_orders_are_refused(history, dates, message):
    with pytest.raises(InputError, match=message):
        history(table(*dates))


@pytest.mark.parametrize("minutes", [10, 60])
@pytest.mark.parametrize("form", ["wide", "newest first", "long by time", "long by tag"])
@pytest.mark.parametrize(
    ("zone", "day"), [(BERLIN, "2024-10-26"), (BERLIN, "2024-03-30"), ("America/Chicago", "2024-11-02")]
)
def test_local_times_across_a_change(save, minutes, form, zone, day):
    start = datetime.fromisoformat(day + "T12:00Z")
    instants = [start + timedelta(minutes=minutes * n) for n in range(1440 // minutes)]
    rows = [(f"{instant.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}", n) for n, instant in enumerate(instants)]
    lines = {
        "wide": ["time,A", *(f"{t},{n}" for t, n in rows)],
        "newest first": ["time,A", *(f"{t},{n}" for t, n in rows[::-1])],
        "long by time": ["tag,time,value", *(f"{tag},{t},{n}" for t, n in rows for tag in "BA")],
        "long by tag": ["tag,time,value", *(f"{tag},{t},{n}" for tag in "BA" for t, n in rows)],
    }[form]
    series = read_tags(save("\n".join(lines)), ZoneInfo(zone)).history["A"]
    assert series.times.tolist() == [instant.timestamp() for instant in instants]
    assert series.values.tolist() == list(range(len(instants)))


@pytest.mark.parametrize("clocks", [["02:30"], ["02:00", "02:00", "02:30", "02:30"], ["02:30", "04:00", "02:10"]])
def test_a_repeated_hour_that_order_cannot_place_is_refused(history, clocks):
    with pytest.raises(InputError, match=rf"line 3: 2024-10-27 {clocks[0]}:00 came twice.*files.repeated_hour"):
        history(table(*(f"2024-10-27 {clock}" for clock in ["01:00", *clocks, "05:00"])), zone=BERLIN)


@pytest.mark.parametrize(("setting", "middle"), [("first", ["00:30"]), ("second", ["01:30"]), ("leave-out", [])])
def test_the_setting_places_a_repeated_hour(history, setting, middle):
    found = history(table("2024-10-27 02:30", "2024-10-27 05:00"), zone=BERLIN, repeated_hour=setting)
    assert [time[11:16] for time in times(found)] == [*middle, "04:00"]


def test_a_time_that_clocks_skipped_is_refused(history):
    with pytest.raises(InputError, match="line 2: clocks in Europe/Berlin skipped 2024-03-31T02:30"):
        history(table("2024-03-31 02:30"), zone=BERLIN)
