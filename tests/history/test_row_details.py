"""Zones, hours, qualities and units that an export gives in unusual places."""

from zoneinfo import ZoneInfo

import pytest

from estimand.errors import InputError
from estimand.history.reading import read_tags
from estimand.times import format_time

T0, T1 = "2025-03-14T06:00:00Z", "2025-03-14T06:01:00Z"


def clocks(samples):
    return [stamp[11:16] for stamp, _ in samples]


@pytest.mark.parametrize(
    ("heading", "summer", "winter", "zone"),
    [
        ("TZ", "EDT", "EST", "UTC"),
        ("Zone", "EDT", "EST", "America/New_York"),
        ("UTC Offset", "-04:00", "-05:00", "Europe/Berlin"),
        ("utc_offset", "-4", "-5.0", "UTC"),
        ("Time zone", "UTC-4", "GMT-0500", "UTC"),
        ("UTC Offset (min)", "-240", "-300", "America/New_York"),
    ],
)
def test_each_row_may_give_its_zone(history, heading, summer, winter, zone):
    text = f"Time,{heading},A\n2025-11-02 01:30,{summer},1\n2025-11-02 01:40,{winter},2\n"
    assert clocks(history(text, zone=zone)["A"]) == ["05:30", "06:40"]


def test_a_zone_may_change_far_down(history):
    rows = "".join(f"2025-11-01 {minute // 60}:{minute % 60:02},CDT,1\n" for minute in range(400))
    text = f"Time,TZ,A\n{rows}2025-11-02 01:30,CST,2\n"
    assert clocks(history(text, zone="America/Chicago")["A"])[::400] == ["05:00", "07:30"]
    with pytest.raises(InputError, match="line 402: 'CST' in the column 'TZ' gives no certain offset"):
        history(text)


@pytest.mark.parametrize("offset", ["300", "-300", "60", "soon"])
def test_a_doubtful_offset_is_refused(history, offset):
    with pytest.raises(InputError, match="no certain offset"):
        history(f"Time,UTC Offset,A\n2025-03-14 06:00,{offset},1\n")


@pytest.mark.parametrize(("heading", "stamp"), [("Time (UTC)", "2025-03-14 06:00"), ("Time", T0)])
def test_an_offset_is_not_applied_twice(history, heading, stamp):
    assert history(f"{heading},UTC Offset,A\n{stamp},01:00,1\n")["A"] == [(T0, 1)]


def test_a_labs_times_take_the_rows_zone(labs):
    (lab,) = labs("sampled,reported,TZ,Y\n2025-03-14 07:00,2025-03-14 07:01,CET,1\n").labs
    assert (format_time(lab.sampled), format_time(lab.reported)) == (T0, T1)


@pytest.mark.parametrize("heading", ["Time ET", "Time (ET)", "Eastern Standard Time", "Time (Eastern)"])
def test_a_regions_name_needs_its_zone_in_the_config(history, heading):
    text = f"{heading},A\n2025-07-14 06:00,1\n"
    assert clocks(history(text, zone="America/Toronto")["A"]) == ["10:00"]
    with pytest.raises(InputError, match="names a zone"):
        history(text, zone="America/Chicago")


@pytest.mark.parametrize(
    ("heading", "first", "second", "expected"),
    [
        ("Ora", "06.00", "14.30", ["06:00", "14:30"]),
        ("Time", "06.00", "14.30", ["06:00", "14:30"]),
        ("Hour", "6", "14", ["06:00", "14:00"]),
        ("Hour,Minute", "6,5", "14,30", ["06:05", "14:30"]),
        ("Hour,AM/PM", "6,AM", "2,PM", ["06:00", "14:00"]),
        ("Clock", "11.00 AM", "2.30 PM", ["11:00", "14:30"]),
    ],
)
def test_a_short_time_of_day_joins_its_date(history, heading, first, second, expected):
    assert clocks(history(f"Date,{heading},A\n2025-03-14,{first},1\n2025-03-15,{second},2\n")["A"]) == expected


def test_a_stamp_may_have_a_point_before_am_or_pm(history):
    assert clocks(history("Time,A\n14/03/2025 11.00 AM,1\n14/03/2025 2.30 p.m.,2\n")["A"]) == ["11:00", "14:30"]


@pytest.mark.parametrize(("first", "second"), [("6.00", "6.50"), ("6", "6.5"), ("0.25", "0.33")])
def test_decimal_hours_do_not_pass_for_minutes(history, first, second):
    with pytest.raises(InputError, match="is not a time"):
        history(f"Date,Hour,A\n2025-03-14,{first},1\n2025-03-15,{second},2\n")


@pytest.mark.parametrize(("second", "noted"), [("2025-03-15", True), ("2025-03-14 00:01", False)])
def test_a_history_of_dates_gets_a_note_on_midnight(save, second, noted):
    found = read_tags(save(f"Date,A\n2025-03-14,1\n{second},2\n"), ZoneInfo("UTC"))
    assert any("midnight" in note for note in found.notes) == noted


def influx(good, last):
    rows = [(0, T0, 81.5, "value"), (0, T1, 0, "value"), (1, T0, good, "quality"), (1, T1, last, "quality")]
    lines = [f",_result,{table},{time},{value},{field},plant,A\n" for table, time, value, field in rows]
    return ",result,table,_time,_value,_field,_measurement,tag\n" + "".join(lines)


@pytest.mark.parametrize("tags", [None, ["A/value"], ["A"]], ids=["all", "field", "tag"])
@pytest.mark.parametrize(("good", "bad"), [("192", "0"), ("Good", "Bad")])
def test_a_bad_quality_in_a_row_of_its_own_is_refused(save, tags, good, bad):
    with pytest.raises(InputError, match=r"line 5: the field 'quality'.*pivot"):
        read_tags(save(influx(good, bad)), None, tags=tags)


def test_a_bad_quality_in_a_table_of_its_own_is_refused(save):
    header = ",result,table,_time,_value,_field,tag"
    text = f"{header}\n,,0,{T0},0,value,A\n\n#default,_result,,,,,\n{header}\n,,1,{T0},Bad,quality,A\n"
    with pytest.raises(InputError, match="the field 'quality'"):
        read_tags(save(text), None)


def test_influx_qualities_are_read_if_all_good_or_pivoted(history):
    assert history(influx("192", "192"), tags=["A/value"])["A/value"] == [(T0, 81.5), (T1, 0)]
    rows = f",_result,0,{T0},plant,A,192,81.5\n,_result,0,{T1},plant,A,0,0\n"
    assert history(f",result,table,_time,_measurement,tag,quality,value\n{rows}")["A"] == [(T0, 81.5), (T1, None)]


@pytest.mark.parametrize("tags", [None, ["A", "B"]], ids=["all", "wanted"])
@pytest.mark.parametrize("unit", [" °C", "°C", " m³/h", " kWh"])
def test_formatted_values_get_a_note_and_spare_their_neighbour(save, tags, unit):
    found = read_tags(save(f"Time,B,A\n{T0},1,81.5{unit}\n{T1},9,81.7{unit}\n"), None, tags=tags)
    assert found.history["B"].values.tolist() == [1, 9]
    assert [note for note in found.notes if "'A'" in note and "export unformatted data" in note]


def test_a_file_of_only_formatted_values_gets_the_note(save):
    found = read_tags(save(f"Time,A,B\n{T0},81.5 °C,2 bar\n{T1},81.7 °C,3 bar\n"), None)
    assert sum("export unformatted data" in note for note in found.notes) == 2


def test_tags_that_are_named_like_zones_stay_tags(save):
    rows = "2025-03-14 06:00,1,3,5\n2025-03-14 06:01,2,3,6\n2025-03-14 06:02,3,3,7\n"
    found = read_tags(save(f"PT,TZ,Oven_TZ,Zone\n{rows}"), ZoneInfo("UTC")).history
    assert {tag: format_time(series.times[0]) for tag, series in found.items()} == {"TZ": T0, "Oven_TZ": T0, "Zone": T0}
