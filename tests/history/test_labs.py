import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from estimand.errors import InputError
from estimand.history.reading import read_all_labs
from estimand.links.values import as_result
from estimand.times import format_time


def at(hour):
    return f"2024-03-14T{hour:02}:00:00Z"


def results(found):
    return [(format_time(lab.sampled), format_time(lab.reported), lab.value) for lab in found.labs]


@pytest.mark.parametrize(
    "text",
    [
        f"sampled,reported,Y\n{at(1)},{at(9)},1.5\n{at(2)},{at(5)},2.5\n",
        f"y ,REPORTED,Sampled,Comment\n1.5,{at(9)},{at(1)},late\n2.5,{at(5)},{at(2)},\n",
        f"Sample no,Date sampled,Date received,Date reported,Y\n"
        f"7,{at(1)},{at(3)},{at(9)},1.5\n8,{at(2)},{at(3)},{at(5)},2.5",
        "Sample date;Sample time;Report date;Report time;Y\n"
        "14.03.24;1:00;14.03.24;9:00;1,5\n14.03.24;2:00;14.03.24;5:00;2,5",
        f"sampled,reported,Analysis,Result\n{at(1)},{at(9)},Y,1.5\n{at(1)},{at(9)},Z,7\n{at(2)},{at(5)},Y,2.5\n",
    ],
)
def test_results_come_in_reported_order(labs, text):
    found = labs(text, date_order="dmy")
    assert results(found) == [(at(2), at(5), 2.5), (at(1), at(9), 1.5)]
    assert (found.assumed_delay, found.notes) == (set(), [])


@pytest.mark.parametrize("text", [f"sampled,Y\n{at(1)},1\n", f"sampled,reported,Y\n{at(1)},,1\n"])
def test_the_delay_stands_in_for_reported(labs, text):
    found = labs(text)
    assert (results(found), found.assumed_delay) == ([(at(1), at(3), 1)], {"Y"})


@pytest.mark.parametrize("text", ["sampled,reported,Y\n", "sampled;Y", "sampled,tag,value\n", "Date,Time,Y\n,,\n"])
def test_a_file_may_have_no_rows(labs, text):
    assert labs(text).labs == []


def test_a_repeat_counts_once_and_a_revision_stays(labs):
    text = "sampled,reported,Y\n" + "".join(f"{at(1)},{at(h)},{v}\n" for h, v in [(7, 1), (4, 1), (5, 1), (6, 2)])
    found = labs(text, text, f"sampled,Y\n{at(1)},1\n")
    assert results(found) == [(at(1), at(4), 1), (at(1), at(6), 2), (at(1), at(7), 1)]
    assert found.assumed_delay == set()


@pytest.mark.parametrize("reported", ["", at(5)])
def test_replicates_count_once_as_their_mean_however_often_they_are_exported(labs, reported):
    first = f"sampled,reported,Y\n{at(1)},{reported},2\n"
    both = f"{first}{at(1)},{reported},1\n"
    assert "lines 2, 3: Y has several values" in labs(both).notes[0]
    for files in [both], [both, both], [first, both], [both, first]:
        assert [lab.value for lab in labs(*files).labs] == [1.5]


def test_a_later_report_or_a_later_file_revises_replicates(labs):
    found = labs(f"sampled,reported,Y\n{at(1)},{at(5)},2\n{at(1)},{at(5)},1\n{at(1)},{at(6)},1\n")
    assert [lab.value for lab in found.labs] == [1.5, 1]
    found = labs(f"sampled,Y\n{at(1)},12\n", f"sampled,Y\n{at(1)},1.2\n")
    assert ([lab.value for lab in found.labs], "this one stands" in found.notes[0]) == ([1.2], True)


def quality(count, seed):
    """It wanders about 10, with a standard deviation of about 1."""
    return 10 + lfilter([1], [1, -0.9], np.random.default_rng(seed).normal(0, 0.45, count))


def as_frame(values, step):
    return pd.DataFrame({"sampled": pd.date_range("2024-03-14", periods=len(values), freq=step, tz="UTC"), "Y": values})


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("count", "digits", "rows_per_result", "step"),
    [
        pytest.param(200, 3, [20], "1min", id="steady cycle"),
        pytest.param(8, 3, [20], "1min", id="short export"),
        pytest.param(200, 0, [20], "1min", id="coarsely rounded"),
        pytest.param(200, 1, [7, 8], "1min", id="cycle is no whole number of rows"),
        pytest.param(200, 3, [1, 2], "10min", id="nearly as quick as the rows"),
        pytest.param(60, 2, range(3, 40), "1h", id="a lab's copy, at odd times"),
    ],
)
def test_a_value_that_a_historian_holds_counts_once(labs, seed, count, digits, rows_per_result, step):
    values = quality(count, seed).round(digits)
    frame = as_frame(values.repeat(np.random.default_rng(seed).choice(rows_per_result, count)), step)
    changes = frame[frame.Y.diff() != 0]
    for found in read_all_labs([frame], None), labs(frame.to_csv(index=False)):
        assert [(lab.sampled, lab.value) for lab in found.labs] == [(at.timestamp(), y) for at, y in changes.values]
        assert f"its {len(frame)} rows count as {len(changes)} results" in found.notes[0]


@pytest.mark.parametrize("step", ["10min", "8h"])
@pytest.mark.parametrize("count", [20, 300])
@pytest.mark.parametrize(
    "measured",
    [
        pytest.param(lambda y: y.round(1), id="rounded"),
        pytest.param(lambda y: y.round(), id="coarsely rounded"),
        pytest.param(lambda y: (y / 3).round(), id="nearly constant"),
        pytest.param(lambda y: np.where(y < 10.5, 5.25, y.round(2)), id="mostly below the detection limit"),
        pytest.param(lambda y: y.clip(9.5, 10.5).round(2), id="at both limits"),
    ],
)
def test_a_real_lab_keeps_its_equal_results(measured, count, step):
    for seed in range(20):
        assert len(read_all_labs([as_frame(measured(quality(count, seed)), step)], None).labs) == count


@pytest.mark.parametrize(
    ("cell", "setting", "values", "note"),
    [
        ("<0,1", "half", [0.05], "half the limit"),
        ("< 0.1", "limit", [0.1], "taken as the limit"),
        ("<0.1", "leave-out", [], "left out"),
        ("<-40", "half", [-40], "taken as the limit"),
        (">99", "half", [99], "taken as the limit"),
        ("n.d.", "half", [], "left out"),
        ("(5)", "half", [], "left out"),
        ("<", "half", [], "left out"),
    ],
)
def test_a_cell_that_is_no_plain_number_is_noted(labs, cell, setting, values, note):
    found = labs(f"sampled;Y\n{at(1)};{cell}\n{at(2)};\n", below_limit=setting)
    assert [lab.value for lab in found.labs] == values
    assert len(found.notes) == 1
    assert f"line 2: Y '{cell}'" in found.notes[0]
    assert note in found.notes[0]


@pytest.mark.parametrize("setting", ["half", "limit", "leave-out"])
@pytest.mark.parametrize("cell", ["<0.1", "<= 0,1", "＜0.1", "≤0.1", "<-40", "<0", ">=99", "≥ 99", "<<1"])
def test_a_limit_counts_alike_in_a_file_and_from_a_link(labs, cell, setting):
    in_file = labs(f"sampled;Y\n{at(1)};{cell}\n", below_limit=setting).labs
    assert as_result(cell, setting) == (in_file[0].value if in_file else None)


def test_a_rejected_result_is_left_out(labs):
    found = labs(f"sampled,Y,Status\n{at(1)},1,Approved\n{at(2)},2,Rejected\n")
    assert [lab.value for lab in found.labs] == [1]
    assert "line 3" in found.notes[0]


def test_a_date_alone_is_noted(labs):
    assert "line 2: a date without a time of day" in labs("sampled,Y\n2024-03-14,1\n").notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"sampled,Y1\n{at(1)},1\n", "no tag 'Y'; did you mean 'Y1'"),
        (f"sampled,reported,Y\n{at(5)},{at(1)},1\n", "line 2: reported at .* before it was sampled"),
        (f"sampled,reported,Y\n{at(5)},soon,1\n", "line 2: 'soon' is not a time"),
        (f"reported,Y\n{at(5)},1\n", "add one named 'sampled'"),
        (f"In,Out,Y\n{at(1)},{at(5)},1\n", "'In' or 'Out' could be the sampling time"),
        (f"sampled,reported,Y\n{at(1)},{at(2)},1\n,{at(5)},1\n", "line 3: the row has no time"),
    ],
)
def test_faults_say_where(labs, text, message):
    with pytest.raises(InputError, match=message):
        labs(text)


def test_without_a_config_every_numeric_column_is_a_lab(save):
    found = read_all_labs(save(f"sampled,Y,Z,Analyst\n{at(1)},1,2,AB\n"), None)
    assert ([(lab.tag, lab.value) for lab in found.labs], found.notes) == ([("Y", 1), ("Z", 2)], [])
