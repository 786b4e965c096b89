"""Exports in the shapes that particular historians and LIMS give them."""

from zoneinfo import ZoneInfo

import numpy as np
import pytest

from estimand.errors import InputError
from estimand.history.reading import read_tags
from estimand.times import format_time

T0, T1 = "2025-03-14T06:00:00Z", "2025-03-14T06:01:00Z"
GOOD_THEN_BAD = [(T0, 81.5), (T1, None)]


@pytest.mark.parametrize(
    ("value", "quality", "good", "bad"),
    [
        ("{}.Value", "{}.Quality", "192", "0"),
        ("{}_PV", "{}_Status", "Good", "Bad"),
        ("{} [m3/h]", "{} Quality", "Good", "Uncertain"),
        ("{}", "Quality ({})", "Good", "Bad"),
        ("{}", "Parameter Status", "GoodNonCascade", "Bad SensorFailure"),
        ("{}_VALUE", "{}_QSTATUS", "Good", "Bad"),
        ("{}", "Good", "True", "False"),
    ],
)
def test_a_quality_in_a_wide_table_finds_its_tag(history, value, quality, good, bad):
    a, b = value.format("FI1"), value.format("FI2")
    header = f"Time,{a},{quality.format('FI1')},{b},{quality.format('FI2')}"
    found = history(f"{header}\n{T0},81.5,{good},1,{good}\n{T1},0,{bad},2,{good}\n", tags=(a, b))
    assert found == {a: GOOD_THEN_BAD, b: [(T0, 1), (T1, 2)]}


@pytest.mark.parametrize(
    ("heading", "first", "second"),
    [("Steam Quality", 95, 96), ("Quality Steam", 95, 96), ("Steam.Status", "Normal", "High"), ("Good", 1, 0)],
)
def test_a_measurement_or_an_alarm_is_no_quality(history, heading, first, second):
    found = history(f"Time,Steam.PV,{heading}\n{T0},1,{first}\n{T1},2,{second}\n", tags=("Steam.PV",))
    assert found == {"Steam.PV": [(T0, 1), (T1, 2)]}


def test_a_status_that_is_blank_for_long_still_counts(history):
    rows = "".join(f"2025-03-13T{minute // 60:02}:{minute % 60:02}Z,1,\n" for minute in range(400))
    assert history(f"Time,A,Status\n{rows}{T0},81.5,\n{T1},0,Bad\n")["A"][-2:] == GOOD_THEN_BAD


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("NAME,IP_TREND_TIME,IP_TREND_VALUE,IP_TREND_QLEVEL", "Good", "Suspect"),
        ("Name,Timestamp,Value,Good", "True", "False"),
        ("tagpath,t_stamp,floatvalue,dataintegrity", "192", "0"),
    ],
)
def test_a_quality_in_a_long_table(history, header, good, bad):
    assert history(f"{header}\nA,{T0},81.5,{good}\nA,{T1},0,{bad}\n") == {"A": GOOD_THEN_BAD}


@pytest.mark.parametrize(
    "text",
    [
        f"tagpath,intvalue,floatvalue,stringvalue,t_stamp\nA,,1.234,,{T0}\nN,5,,,{T0}\nID,,,007,{T0}\n",
        f"TagName,Value,vValue,DateTime\nA,1.234,1.23,{T0}\nN,5,5,{T0}\nID,NULL,007,{T0}\n",
    ],
    ids=["ignition", "wonderware"],
)
def test_each_data_type_may_have_its_column(save, text):
    found = read_tags(save(text), None, text_tags=["ID"]).history
    assert {tag: series.values.tolist() for tag, series in found.items()} == {"A": [1.234], "N": [5], "ID": ["007"]}


def test_a_value_before_its_own_stamp_does_not_take_that_of_another_tag(history):
    header = "id,A_VALUE,A_TIMESTAMP,A_QUALITY,B_VALUE,B_TIMESTAMP,B_QUALITY"
    rows = f"1,81.5,{T0},192,1,2025-03-14T05:00:00Z,192\n2,0,{T1},0,2,2025-03-14T05:30:00Z,192\n"
    assert history(f"{header}\n{rows}", tags=("A_VALUE", "B_VALUE")) == {
        "A_VALUE": GOOD_THEN_BAD,
        "B_VALUE": [("2025-03-14T05:00:00Z", 1), ("2025-03-14T05:30:00Z", 2)],
    }


def test_the_source_stamp_goes_before_that_of_the_server(history):
    assert history(f"Tag,ServerTimestamp,SourceTimestamp,Value\nA,{T1},{T0},1\n") == {"A": [(T0, 1)]}


@pytest.mark.parametrize(
    ("text", "used"),
    [
        ("Time zone: UTC\nTime,A\n2025-03-14 06:00,1\n", "UTC"),
        ("Time zone,America/Chicago\n\nTime,A,B\n2025-03-14 01:00,1,2\n", "America/Chicago"),
        ("TagName,DateTime,Value,wwTimeZone\nA,2025-03-14 06:00,1,UTC\n", "UTC"),
        ("Time zone: Plant time\nTime,A\n2025-03-14 07:00,1\n", "Europe/Berlin"),
    ],
    ids=["title", "name", "column", "unknown"],
)
def test_a_file_may_give_its_time_zone(save, text, used):
    found = read_tags(save(text), ZoneInfo("Europe/Berlin"), tags=["A"])
    assert found.history["A"].times.tolist() == [np.datetime64(T0[:-1], "s").astype(int)]
    assert [note.rpartition("; ")[2] for note in found.notes] == [f"its times are read in {used}"]


@pytest.mark.parametrize(
    "text",
    [
        f",A,,B\nNumber of Values:,2,Number of Values:,1\n{T0},1,{T0},3\n{T1},2,,\n",
        f"A,,B,\nNumber of Values:,2,Number of Values:,1\n{T0},1,{T0},3\n{T1},2,,\n",
        f"Start,*-1d,\nEnd,*,\n,A,B\n{T0},1,3\n{T1},2,\n",
    ],
    ids=["compressed", "names-over-times", "sampled"],
)
def test_the_settings_and_counts_of_pi_datalink_are_no_tag_names(save, text):
    found = read_tags(save(text), None).history
    assert {tag: series.values.tolist() for tag, series in found.items()} == {"A": [1, 2], "B": [3]}


@pytest.mark.parametrize(("heading", "inside", "outside"), [("Spec Status", "OK", "OOS"), ("IN_SPEC", "T", "F")])
def test_a_result_out_of_specification_counts(labs, heading, inside, outside):
    rows = [(14, 181, inside), (15, 281, outside), (16, 183, inside)]
    text = "".join(f"2025-03-{day} 06:00,Y,{value},{verdict}\n" for day, value, verdict in rows)
    assert [lab.value for lab in labs(f"Sampled,Test,Result,{heading}\n{text}").labs] == [181, 281, 183]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Date,Time,AM/PM,A", "3/14/2025,{},{},1"),
        ("Date,Time,A,am/pm", "3/14/2025,{},1,{}"),
        ("Time,,A", "3/14/2025 {},{},1"),
        ("Tag,Time,Period,Value", "A,3/14/2025 {},{},1"),
    ],
)
def test_am_and_pm_may_have_a_column(history, header, row):
    rows = [row.format(*clock) for clock in [("12:30", "AM"), ("1:00", "a.m."), ("1:00", "PM")]]
    times = [time[11:16] for time, _ in history("\n".join([header, *rows]))["A"]]
    assert times == ["00:30", "01:00", "13:00"]


def test_a_time_without_its_am_or_pm_is_an_error(history):
    with pytest.raises(InputError, match=r"line 3.*AM or PM"):
        history("Date,Time,AM/PM,A\n3/14/2025,11:00,AM,1\n3/14/2025,1:00,,2\n")


@pytest.mark.parametrize(
    "text",
    [
        "Date,Time,Analyst,Y\n3/14/2025,06:00,PM,1",
        "Date,Time,Shift,Y\n3/14/2025,06:00,PM,1",
        "Date,Time in,Time sampled,Y\n3/14/2025,08:00,06:00,1",
        "Date,Time,Y\n3/14/2025,6am,1",
        "Date,Heure,Y\n14/03/2025,06h00,1",
    ],
    ids=["analyst", "shift", "two-times", "hour", "french"],
)
def test_the_time_of_day_in_a_lab_sheet(labs, text):
    assert [format_time(lab.sampled) for lab in labs(text).labs] == [T0]


@pytest.mark.parametrize(
    ("heading", "zone", "hour", "noted"),
    [
        ("Time (EST)", "America/New_York", 10, False),
        ("Zeit (MEZ)", "Europe/Berlin", 4, False),
        ("Time (CST)", "America/Chicago", 11, False),
        ("Time (CST)", "Etc/GMT+6", 12, False),
        ("Time (America/New_York)", "UTC", 10, False),
        ("ZEIT_IST", "Europe/Berlin", 4, False),
        ("Time (EST)", "America/Chicago", 11, True),
        ("Time_PDT", "UTC", 13, True),
        ("Zeit (MEZ)", "UTC", 5, True),
    ],
)
def test_a_heading_may_abbreviate_its_zone(save, heading, zone, hour, noted):
    found = read_tags(save(f"{heading},A\n2025-07-14 06:00,1\n"), ZoneInfo(zone))
    assert format_time(found.history["A"].times[0]) == f"2025-07-14T{hour:02}:00:00Z"
    assert bool(found.notes) == noted


def test_an_abbreviation_of_several_zones_needs_one_of_them(history):
    with pytest.raises(InputError, match="CST, which names several"):
        history("Time (CST),A\n2025-07-14 06:00,1\n")


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("Time,B,Sts_00,A,Sts_01", "1,S,81.5,", "1,,0,E"),
        ("Time,Tagname,Value,Status", "A,81.5,", "A,0,E"),
        ("Time,TagName,Value,QualityDetail", "A,81.5,192", "A,0,24"),
        ("Time,TagName,Value,OPCQuality,QualityDetail", "A,81.5,192,252", "A,0,24,24"),
        ("Time,A,QualityDetail", "81.5,192", "0,24"),
        ("Time,A,Qualité", "81.5,192", "0,0"),
        ("Time,Tag,Valor,Calidad", "A,81.5,192", "A,0,0"),
        ("Time,A,A_QC,B,B_QC", "81.5,Good,1,Bad", "0,Bad,1,Good"),
        ("Time,A,State", "81.5,Good", "0,Bad"),
    ],
)
def test_other_headings_of_a_quality(history, header, good, bad):
    assert history(f"{header}\n{T0},{good}\n{T1},{bad}\n") == {"A": GOOD_THEN_BAD}


def test_a_confidence_finds_the_value_of_its_tag(history):
    text = f"Time,A - Value,A - Confidence\n{T0},81.5,100\n{T1},0,0\n"
    assert history(text, tags=("A - Value",)) == {"A - Value": GOOD_THEN_BAD}


@pytest.mark.parametrize(
    ("heading", "first", "second"),
    [("A.Q", 200, 180), ("A Quality", 205, 230), ("Q", 200, 180), ("STS_01", 1, 0), ("Calidad", "Extra", "Normal B")],
)
def test_a_tag_may_be_named_like_a_quality(history, heading, first, second):
    found = history(f"Time,A.PV,{heading}\n{T0},1,{first}\n{T1},2,{second}\n", tags=("A.PV",))
    assert found == {"A.PV": [(T0, 1), (T1, 2)]}


@pytest.mark.parametrize(
    ("header", "tag"),
    [
        ("COMPONENT_NAME,RESULT_VALUE,RESULT_TEXT", "Y,"),
        ("NAME,NUMERIC_ENTRY,FORMATTED_ENTRY", "Y,"),
        ("ANALYTE,NUMRES,FINAL", "Y,"),
        ("Test,Result,Shown", "Y,"),
        ("Y,Y text", ""),
    ],
)
def test_a_limit_may_show_only_in_the_printed_result(labs, header, tag):
    rows = "".join(
        f"2025-03-{day} 06:00,{tag}{cells}\n" for day, cells in [(14, "0.52,0.52"), (15, "0.1,<0.1"), (16, ",>9")]
    )
    assert [lab.value for lab in labs(f"Sampled,{header}\n{rows}").labs] == [0.52, 0.05, 9]


@pytest.mark.parametrize(("header", "row"), [("Test,Result,Spec", "Y,1,<1"), ("Y,Y final", "1,<1")])
def test_a_specification_or_another_test_is_no_printed_result(labs, header, row):
    assert [lab.value for lab in labs(f"Sampled,{header}\n{T0},{row}\n").labs] == [1]
