"""The columns beside a value: sample points, components, units, qualifiers, statuses and confidences."""

from datetime import UTC

import numpy as np
import pandas as pd
import pytest

from estimand.errors import InputError
from estimand.history.reading import read_all_labs, read_tags
from tests.support.workbooks import workbook

COUNT = 12
LOW = [round(3 + 0.4 * np.sin(n), 2) for n in range(COUNT)]
HIGH = [round(80 + 3 * np.cos(n), 1) for n in range(COUNT)]
ALSO_LOW = [round(3 + 0.4 * np.cos(2 * n), 2) for n in range(COUNT)]


def at(row, minute=0):
    return f"2024-03-{14 + row // 24}T{row % 24:02}:{minute:02}:00Z"


def table(header, *patterns, count=COUNT):
    """Each pattern gives a row for every hour."""
    rows = [
        pattern.format(
            t=at(n),
            soon=at(n, 3),
            later=at(n, 30),
            n=n,
            low=LOW[n],
            high=HIGH[n],
            also=ALSO_LOW[n],
            who=("Ana", "Bo", "Cy")[n % 3],
        )
        for n in range(count)
        for pattern in patterns
    ]
    return "\n".join([header, *rows, ""])


def by_tag(found):
    results = {}
    for lab in sorted(found.labs, key=lambda lab: lab.sampled):
        results.setdefault(lab.tag, []).append(lab.value)
    return results


@pytest.fixture(params=["csv", "workbook", "frame"])
def source(request, save):
    def source(text):
        rows = [line.split(",") for line in text.splitlines()]
        if request.param == "frame":
            return [pd.read_csv(save(text)[0])]
        return save(text if request.param == "csv" else workbook(Data=rows))

    return source


POINTS = {"Inlet/Y": HIGH, "Outlet/Y": LOW}
SERIES = {
    "long": (table("sampled,Test,Location,Result", "{t},Y,Inlet,{high}", "{later},Y,Outlet,{low}"), POINTS),
    "wide": (table("Vessel,sampled,Y", "Inlet,{t},{high}", "Outlet,{t},{low}"), POINTS),
    "point before analyte": (table("Point,Analyte,sampled,Value", "Inlet,Y,{t},{high}", "Outlet,Y,{t},{low}"), POINTS),
    "point in a narrow table": (table("Point,sampled,Y", "Inlet,{t},{high}", "Outlet,{t},{low}"), POINTS),
    "German": (table("Probenahmestelle,Datum,Analyse,Ergebnis", "Inlet,{t},Y,{high}", "Outlet,{t},Y,{low}"), POINTS),
    "unknown, by level": (table("Mintavétel,sampled,Y", "Inlet,{t},{high}", "Outlet,{later},{low}"), POINTS),
    "a product is a stream": (table("Product,sampled,Y", "Inlet,{t},{high}", "Outlet,{later},{low}"), POINTS),
    "unknown, by shared times": (
        table("Hely,sampled,Test,Value", "East,{t},Y,{low}", "West,{t},Y,{also}"),
        {"East/Y": LOW, "West/Y": ALSO_LOW},
    ),
    "unknown, sampled in rounds": (
        table("sampled,FV,Y", "{t},FV1,{low}", "{soon},FV2,{also}"),
        {"FV1/Y": LOW, "FV2/Y": ALSO_LOW},
    ),
    "known by its cells": (
        table("Sample,sampled,Y", "Tank 1,{t},{low}", "Tank 2,{later},{also}"),
        {"Tank 1/Y": LOW, "Tank 2/Y": ALSO_LOW},
    ),
    "shifts that differ": (
        table("sampled,Shift,Y", "{t},Day,{low}", "{later},Night,{high}"),
        {"Y": [value for pair in zip(LOW, HIGH, strict=True) for value in pair]},
    ),
    "numbered vessels": (
        table("sampled,Reactor,Y", "{t},1,{low}", "{later},2,{also}"),
        {"1/Y": LOW, "2/Y": ALSO_LOW},
    ),
    "a unit of the plant": (
        table("sampled,Unit,Test,Value", "{t},R-1,Y,{low}", "{later},R-2,Y,{also}"),
        {"R-1/Y": LOW, "R-2/Y": ALSO_LOW},
    ),
    "components": (
        table("sampled,Test,Component,Value", "{t},GC,Light,{low}", "{t},GC,Heavy,{high}"),
        {"Light": LOW, "Heavy": HIGH},
    ),
    "components that tests share": (
        table("sampled,Test,Component,Value", "{t},D86,T50,{low}", "{t},D86,T90,{high}", "{t},Sim,T50,{also}"),
        {"D86/T50": LOW, "D86/T90": HIGH, "Sim/T50": ALSO_LOW},
    ),
    "a result beside a component": (
        table("sampled,Test,Component,Value", "{t},pH,,{low}", "{t},pH,Temp,{high}"),
        {"pH": LOW, "pH/Temp": HIGH},
    ),
    "points and components": (
        table("Tank,sampled,Test,Component,Value", "A,{t},GC,C3,{low}", "A,{t},GC,C4,{high}", "B,{t},GC,C3,{also}"),
        {"A/C3": LOW, "A/C4": HIGH, "B/C3": ALSO_LOW},
    ),
    "analytes under an unknown heading": (
        table("Vizsgálat,sampled,Result", "Ash,{t},{low}", "Fat,{later},{also}"),
        {"Ash": LOW, "Fat": ALSO_LOW},
    ),
    "one point": (table("Sample point,sampled,Test,Value", "Inlet,{t},Y,{low}"), {"Y": LOW}),
    "a point for each analyte": (
        table("Sample point,sampled,Test,Value", "Inlet,{t},Y,{low}", "Outlet,{t},Z,{high}"),
        {"Y": LOW, "Z": HIGH},
    ),
    "details, long": (
        table("Sample ID,sampled,Test,Value,Operator,Comment", "S-{n},{t},Y,{low},{who},seen by {who}"),
        {"Y": LOW},
    ),
    "details, wide": (table("Sample ID,sampled,Analyst,Lot,Y", "S-{n},{t},{who},L{n},{low}"), {"Y": LOW}),
    "an operator beside a result": (table("sampled,Operator,Result", "{t},{who},{low}"), {"Result": LOW}),
}


@pytest.mark.parametrize("form", SERIES)
def test_series_are_named_alike_with_and_without_a_config(source, form):
    text, expected = SERIES[form]
    found = read_all_labs(source(text), UTC)
    assert (by_tag(found), found.notes) == (expected, [])
    for name, values in expected.items():
        assert by_tag(read_all_labs(source(text), UTC, tags=[name])) == {name: values}
    assert by_tag(read_all_labs(source(text), UTC, tags=list(expected))) == expected


@pytest.mark.parametrize("form", [form for form in SERIES if SERIES[form][1] is POINTS])
def test_the_analyte_alone_gets_the_choices(labs, form):
    with pytest.raises(InputError, match=r"'Y' could mean several series; choose from 'Inlet/Y', 'Outlet/Y'"):
        labs(SERIES[form][0])
    with pytest.raises(InputError, match=r"no tag 'Inlt/Y'; did you mean 'Inlet/Y'"):
        labs(SERIES[form][0], tag="Inlt/Y")


def test_a_file_for_each_point(save, labs):
    files = table("Tank,sampled,Y", "Inlet,{t},{high}"), table("sampled,Y,Tank", "{t},{low},Outlet")
    assert by_tag(read_all_labs(save(*files), UTC)) == POINTS
    assert by_tag(labs(files[1], tag="outlet/Y")) == {"outlet/Y": LOW}


def test_a_result_without_its_point_is_left_out(save):
    found = read_all_labs(save(SERIES["wide"][0] + f",{at(20)},5\n"), UTC)
    assert by_tag(found) == POINTS
    assert "line 26: Y has no 'Vessel'; left out" in found.notes[0]


def test_an_unknown_column_that_shows_nothing_is_noted_and_can_be_named(labs):
    text = table("sampled,Test,Value,Kezelő", "{t},Y,{low},{who}")
    assert by_tag(found := labs(text)) == {"Y": LOW}
    assert "the column 'Kezelő' varies ('Ana', 'Bo', 'Cy') and is not read" in found.notes[0]
    assert by_tag(labs(text, tag="Bo/Y")) == {"Bo/Y": LOW[1::3]}


@pytest.mark.parametrize(("heading", "first", "second"), [("Analyst", "Ana", "Bo"), ("Ism", "A", "B"), ("Rep", 1, 2)])
def test_replicates_stay_one_series(labs, heading, first, second):
    text = table(f"sampled,{heading},Y", f"{{t}},{first},{{low}}", f"{{t}},{second},{{also}}")
    assert by_tag(labs(text))["Y"] == pytest.approx(np.mean([LOW, ALSO_LOW], axis=0))


def test_a_samples_own_name_parts_nothing(labs):
    text = table("Minta,sampled,Y", "S{n},{t},{low}", "S{n},{t},{low}1")
    assert by_tag(labs(text))["Y"] == pytest.approx(LOW, abs=0.01)


def test_grades_that_last_stay_one_series(labs):
    values = LOW[:6] + HIGH[6:]
    rows = "".join(f"{at(n)},{'Soft' if n < 6 else 'Hard'},{value}\n" for n, value in enumerate(values))
    assert by_tag(labs("sampled,Fajta,Y\n" + rows)) == {"Y": values}


HISTORIES = {
    "vendor's heading": (table("Pen,Time,Value", "F1,{t},{low}", "T2,{later},{also}"), ["F1", "T2"]),
    "with a server": (table("Host,Pen,Time,Value,EU", "H,F1,{t},{low},t/h", "H,T2,{t},{also},K"), ["F1", "T2"]),
    "German": (table("Zeit,Kanal,Istwert", "{t},F1,{low}", "{later},T2,{also}"), ["F1", "T2"]),
    "no known heading": (table("Mikor,Mi,Mennyi", "{t},F1,{low}", "{t},T2,{also}"), ["F1/Mennyi", "T2/Mennyi"]),
    "numbered tags": (table("Time,ID,Value", "{t},17,{low}", "{t},18,{also}"), ["17/Value", "18/Value"]),
    "assets": (table("Asset,Attribute,Time,Value", "R1,T,{t},{low}", "R2,T,{later},{also}"), ["R1/T", "R2/T"]),
    "wide by vessel": (table("Time,Reactor,T", "{t},R1,{low}", "{later},R2,{also}"), ["R1/T", "R2/T"]),
    "a tag's parameters": (table("Tag,Parameter,Time,Value", "F,PV,{t},{low}", "F,SP,{t},{also}"), ["F/PV", "F/SP"]),
}


@pytest.mark.parametrize("form", HISTORIES)
def test_tags_are_told_apart(source, form):
    text, tags = HISTORIES[form]
    for wanted in None, tags:
        history = read_tags(source(text), UTC, tags=wanted).history
        assert [history[tag].values.tolist() for tag in tags] == [LOW, ALSO_LOW]


def test_a_state_in_a_wide_history_parts_nothing(save):
    rows = "".join(f"{at(n)},{LOW[n] + 50 * (n // 4)},{HIGH[n]},T{n // 4},Step {n // 2}\n" for n in range(COUNT))
    found = read_tags(save("time,A,B,Tank,Stage\n" + rows), UTC)
    assert (list(found.history), found.notes) == (["A", "B", "Tank", "Stage"], [])


@pytest.mark.parametrize(
    ("header", "plain", "below", "above"),
    [
        ("sampled,Test,Qualifier,Value", "Y,,3", "Y,<,4", "Y,>,9"),
        ("sampled,Test,Value,Operator", "Y,3,=", "Y,4,<=", "Y,9,>="),
        ("sampled,Test,Value,Flag", "Y,3,", "Y,4,U", "Y,9,GT"),
        ("sampled,Test,Value,Jel", "Y,3,", "Y,<4,<", "Y,9,>"),
        ("sampled,Test,Value,Detect flag", "Y,3,Y", "Y,4,N", "Y,9,Y"),
        ("sampled,Y,Below LOQ", "3,no", "4,yes", "9,no"),
        ("sampled,,Y", ",3", "<,4", ">,9"),
        ("sampled,Z,Y_flag,Y", "1,,3", "1,<LOD,4", "1,>,9"),
        ("sampled,Sign,Z,Sign,Y", "<,1,,3", ",1,<,4", ",1,>,9"),
        ("sampled,Y,Flag,Z,Flag", "3,,1,<", "4,<,1,", "9,>,1,"),
    ],
)
def test_a_qualifier_counts_as_the_sign_before_a_result(source, header, plain, below, above):
    text = f"{header}\n{at(0)},{plain}\n{at(1)},{below}\n{at(2)},{above}\n"
    assert by_tag(read_all_labs(source(text), UTC))["Y"] == [3, 2, 9]


def test_a_qualifier_between_two_results_is_refused(labs):
    with pytest.raises(InputError, match="'Flag' could qualify 'Z' or 'Y'"):
        labs(f"sampled,Z,Flag,Y\n{at(0)},1,<,2\n")


def test_an_unknown_qualifier_is_noted(labs):
    found = labs(f"sampled,Test,Value,Qualifier\n{at(0)},Y,1,J\n")
    assert (by_tag(found), "a code such as 'J'" in found.notes[0]) == ({"Y": [1]}, True)


def test_a_tag_beyond_a_limit_is_a_bad_sample(history):
    assert history(f"tag,time,value,flag\nA,{at(0)},1,\nA,{at(1)},2,>\n") == {"A": [(at(0), 1), (at(1), None)]}


@pytest.mark.parametrize(("heading", "late", "last"), [("Mark", "<", [0.5]), ("Sample state", "Void", [])])
def test_a_mark_counts_long_after_the_first_rows(labs, heading, late, last):
    rows = "".join(f"{1_700_000_000 + 7200 * n},{2 + n % 7},\n" for n in range(400))
    found = labs(f"sampled,Y,{heading}\n{rows}1800000000,1,{late}\n")
    assert by_tag(found)["Y"][400:] == last


@pytest.mark.parametrize(
    ("header", "kept", "rejected"),
    [
        ("Y,Sample status", "1,Approved", "2,Rejected"),
        ("State,Y", "Done,1", "CANCELED,2"),
        ("Y,Remark", "1,", "2,void"),
        ("Y,Cancelled", "1,no", "2,yes"),
        ("Test,Value,Freigabe", "Y,1,frei", "Y,2,storniert"),
        ("Test,Value,Status", "Y,1,Approved", "Y,2,Withdrawn"),
        ("Test,Value,Qualifier", "Y,1,", "Y,2,R"),
    ],
)
def test_a_rejected_result_is_not_used(source, header, kept, rejected):
    found = read_all_labs(source(f"sampled,{header}\n{at(0)},{kept}\n{at(1)},{rejected}\n"), UTC)
    assert by_tag(found) == {"Y": [1]}
    assert "Y '2' is rejected or cancelled; left out" in found.notes[0]


def test_another_test_that_was_cancelled_rejects_nothing(labs):
    assert by_tag(labs(f"sampled,Y,Z\n{at(0)},1,Cancelled\n")) == {"Y": [1]}


def test_a_later_rejection_withdraws_a_result_and_a_later_approval_stands(labs):
    approved, rejected = (f"sampled,Y,Status\n{at(0)},1,{status}\n" for status in ("Approved", "Rejected"))
    assert (by_tag(labs(approved, rejected)), by_tag(labs(rejected, approved))) == ({}, {"Y": [1]})
    assert labs(f"sampled,reported,Y,Status\n{at(0)},{at(2)},1,Void\n{at(0)},{at(1)},1,OK\n").labs == []


@pytest.mark.parametrize("order", [1, -1])
def test_the_last_of_two_rejections_counts_in_either_order_of_rows(labs, order):
    rows = [f"{at(0)},{at(hour)},1,{status}\n" for hour, status in enumerate(["Rejected", "Approved", "Rejected"], 1)]
    assert labs("sampled,reported,Y,Status\n" + "".join(rows[::order])).labs == []


@pytest.mark.parametrize("header", ["sampled,Test,Value,UOM", "sampled,Remark,Y,Y unit", "sampled,Test,Value,Egység"])
@pytest.mark.parametrize(
    ("usual", "other", "value", "taken", "outcome"),
    [
        ("mg/L", "µg/l", 2500, [2.5], "converted"),
        ("%", "ppm", 25000, [2.5], "converted"),
        ("g/cm3", "kg/m³", 2500, [2.5], "converted"),
        ("g/L", "Mg/L", 2500, [2.5], "converted"),
        ("Mg/L", "g/L", 0.0025, [2.5], "converted"),
        ("g/cm3", "Mg/m3", 2.5, [2.5], "converted"),
        ("Mg/m3", "kg/m3", 2500, [2.5], "converted"),
        ("g/L", "Mg/L", 0, [0], "converted"),
        ("mg/L", "ppm", 2.5, [2.5], "taken as it stands"),
        ("°C", "°F", 37, [], "left out"),
    ],
)
def test_a_series_keeps_to_one_unit(labs, header, usual, other, value, taken, outcome):
    rows = "".join(f"{at(n)},Y,{n},{usual}\n" for n in (1, 2, 3))
    found = labs(f"{header}\n{at(0)},Y,{value},{other}\n{rows}")
    assert by_tag(found) == {"Y": [*taken, 1, 2, 3]}
    assert f"line 2: Y is in {other} here, but mostly in {usual}; {outcome}" in found.notes[0]


def test_a_tag_keeps_its_unit_from_file_to_file_whatever_the_spelling(history, caplog):
    early = f"tag,time,value,unit\nA,{at(0)},1,kg/m3\nA,{at(1)},2,KG/M3\n"
    found = history(early, f"tag,time,value,units\nA,{at(2)},3000,mg/L\n")
    assert ([value for _, value in found["A"]], len(caplog.records)) == ([1, 2, 3], 1)


@pytest.mark.parametrize(
    ("header", "row", "good", "bad"),
    [
        ("Tag,Value,Confidence", "A,5,{}", 100, 0),
        ("Tag,Value,PercentGood", "A,5,{}", 97.5, 12.5),
        ("Tag,Value,Quality", "A,5,{}", 100, 0),
        ("Tag,Value,Minőség", "A,5,{}", "Good", "Bad"),
        ("A,Confidence", "5,{}", 1, 0.2),
        ("A,% Good", "5,{}", "100 %", "0 %"),
        ("A,B,A.Confidence,B.Confidence", "5,6,{},100", 100, -1),
        ("Confidence (A),A", "{},5", 100, 40),
        ("B,Conf,A,Conf", "6,0,5,{}", 100, 0),
    ],
)
def test_a_low_confidence_makes_a_bad_sample(source, header, row, good, bad):
    found = read_tags(source(f"time,{header}\n{at(0)},{row.format(good)}\n{at(1)},{row.format(bad)}\n"), UTC)
    np.testing.assert_equal(found.history["A"].values, [5, np.nan])
    assert (set(found.history) - {"B"}, found.notes) == ({"A"}, [])


def test_a_total_leaves_a_confidence_what_it_is(history):
    found = history(f"time,A,Confidence\n{at(0)},1,100\n{at(1)},2,50\nTotal,3,150\n")
    assert found == {"A": [(at(0), 1), (at(1), None)]}


FEW_TURNS = {
    "one round": [(at(0), "North", 41), (at(0, 10), "South", 3)],
    "three at once": [(at(0), "North", 41), (at(0), "South", 40), (at(0), "West", 42)],
    "lettered": [(at(n), side, level + n / 10) for n in (0, 1) for side, level in (("A", 41), ("B", 3))],
    "seldom": [(at(n), "North", 41 + n / 10) for n in range(40)] + [(at(n, 30), "South", 3) for n in (9, 29)],
    "once": [(at(n), "North", 41 + n / 10) for n in range(40)] + [(at(9), "South", 3)],
}
ONE_STREAM = {
    "analysts": [(at(0), "Ana", 41), (at(8), "Bo", 3)],
    "bottles": [(at(0), f"S{n}", 41 + n / 10) for n in range(3)],
    "remarks": [(at(n), *(("upset", 41) if n % 5 == 2 else ("", 3 + n / 100))) for n in range(20)],
    "a short campaign": [(at(n), *(("Hard", 41) if n == 5 else ("Soft", 3 + n / 100))) for n in range(20)],
}


@pytest.mark.parametrize("form", FEW_TURNS | ONE_STREAM)
def test_points_that_seldom_take_turns_are_not_merged(labs, form):
    text = "sampled,Hol,Y\n" + "".join("{},{},{}\n".format(*row) for row in (FEW_TURNS | ONE_STREAM)[form])
    if form in ONE_STREAM:
        assert labs(text).labs
    else:
        with pytest.raises(InputError, match="by the column 'Hol', 'Y' could mean several series"):
            labs(text)


@pytest.mark.parametrize("text", ["Y,Status\n{},3,Pending", "Test,Result,Status\n{},Y,3,Preliminary", "Y\n{},FALSE"])
def test_what_is_not_yet_a_result_is_left_out(labs, text):
    found = labs(f"sampled,{text.format(at(0))}\n")
    assert (found.labs, "left out" in found.notes[0]) == ([], True)


def test_the_analysts_names_do_not_split_a_wide_files_results(source):
    text = "sampled,Y,Who\n" + "".join(f"{at(n)},{LOW[n]},{('Ann', 'Bob')[n % 2]}\n" for n in range(COUNT))
    assert by_tag(read_all_labs(source(text), UTC)) == {"Y": LOW}
