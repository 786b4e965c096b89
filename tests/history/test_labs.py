import pytest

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


def test_two_values_for_the_same_times_keep_their_order(labs):
    found = labs(f"sampled,Y\n{at(1)},2\n{at(1)},1\n")
    assert [lab.value for lab in found.labs] == [2, 1]
    assert "line 3: Y has another value" in found.notes[0]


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
