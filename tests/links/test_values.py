"""A link reads text as the reader of files does."""

from zoneinfo import ZoneInfo

import numpy as np
import pytest

from estimand.history.notes import Notes, Origin
from estimand.history.numbers import Notation
from estimand.history.timestamps import Calendar
from estimand.links.values import as_batch_id, as_number, as_time
from estimand.times import AmbiguousTimeError

NOON = 1_700_000_000
BERLIN = ZoneInfo("Europe/Berlin")
NUMBERS = ["12,5", "1.25E+1", "12.5 %", "1,234.5", "1.234,5", "1 234,5", "1'234.5", "−5", "5-", "(5)", "0,125", "１２"]
STAMPS = [
    "14.11.2023 23:13:20 +01:00",
    "11/14/2023 10:13:20 PM UTC",
    "14-Nov-2023 22:13:20Z",
    "2023/11/14 22:13:20 GMT",
]


@pytest.mark.parametrize("text", [*NUMBERS, "TRUE", "false", "Bad", "#N/A", "NaN", "1e20", "1_0", "1,2,3", ""])
def test_a_number_is_that_of_a_file(text):
    numbers, _ = Notation(Origin("history.csv"), ";").read(np.array([text], object), np.array([1]))
    assert as_number(text) == (None if np.isnan(numbers.values[0]) else numbers.values[0])


def test_the_setting_decides_what_a_number_leaves_open():
    assert [as_number("1,234", decimal) for decimal in (None, "comma", "point")] == [None, 1.234, 1234]


@pytest.mark.parametrize("text", [*STAMPS, *(str(NOON * 1000**power) for power in range(4)), f"{NOON}.0"])
def test_a_stamp_is_that_of_a_file(text):
    calendar = Calendar(Origin("history.csv"))
    stamps = calendar.read(np.array([text], object), np.array([1]))
    in_file = (calendar.midnights(None, Notes())[stamps.dates] + stamps.micros) / 1e6
    assert as_time(text, None) == in_file[0] == NOON


@pytest.mark.parametrize("value", [NOON, NOON * 1e3, NOON * 10**6, NOON * 10**9, "14.11.23 23:13:20", 45244.967592593])
def test_times_come_in_any_unit_or_in_local_time(value):
    assert as_time(value, BERLIN) == NOON


def test_a_date_is_never_guessed():
    with pytest.raises(AmbiguousTimeError, match="2023-02-03 or 2023-03-02"):
        as_time("02/03/2023 10:00", BERLIN)
    assert as_time("02/03/2023 10:00", BERLIN, "dmy") == as_time("2023-03-02T09:00Z", None)


@pytest.mark.parametrize("value", [0, 21.5, 5e6, 5e10, 1e30, True, None, [NOON], "noon", "31.02.2023 10:00", "²", "."])
def test_anything_else_is_no_time(value):
    with pytest.raises(ValueError, match="is not a time"):
        as_time(value, BERLIN)


def test_status_text_is_no_batch_id():
    assert [as_batch_id(value) for value in ("I/O Timeout", "Bad", "B7", 10**25)] == [None, None, "B7", str(10**25)]
