"""Exports in the shapes that particular historians and LIMS give them."""

from zoneinfo import ZoneInfo

import numpy as np
import pytest

from estimand.history.reading import read_tags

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
