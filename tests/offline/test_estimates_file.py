import csv

import numpy as np

from estimand.engine.scan_table import boxed
from estimand.engine.types import Reason
from estimand.offline.estimate_table import EstimateTable
from estimand.offline.estimates_file import write_estimates

NUMBERS = [0.1 + 0.2, -1e-7, 1e22, 3.0, np.inf, np.nan]
IDS = ["a,b", 'the "best"', "two\nlines", "=1+1", "NaN", ""]


def six_estimates():
    """The last is bad."""
    times, numbers, nothing = 60.0 * np.arange(6), np.array(NUMBERS), np.full(6, np.nan)
    reasons = np.array([Reason.OK.code] * 5 + [Reason.FAULT.code], np.uint8)
    modes, names = np.array([1] * 5 + [0], np.uint8), boxed([()] * 5 + [("F,1", "T2")])
    return EstimateTable(times, boxed(IDS), times, times, reasons, names, modes, *[numbers] * 4, nothing, names)


def written(path, estimates):
    write_estimates(path, estimates)
    with path.open(newline="") as file:
        return list(csv.DictReader(file, strict=True))


def test_numbers_and_awkward_texts_come_back_as_they_were(tmp_path):
    *good, bad = written(tmp_path / "estimates.csv", {"q": six_estimates()})
    assert [float(row["value"]) for row in good] == NUMBERS[:-1]
    assert [row["batch"] for row in good] == ["a,b", 'the "best"', "two\nlines", "'=1+1", "NaN"]
    assert {(row["mode"], row["deviation"]) for row in good} == {("1", "")}
    assert [bad[name] for name in ("value", "lower", "upper", "mode", "uncorrected")] == [""] * 5
    assert (bad["time"], bad["status"], bad["suspects"]) == ("1970-01-01T00:05:00Z", "bad", "F,1; T2")


def test_without_estimates_there_is_only_the_header(tmp_path):
    assert written(tmp_path / "estimates.csv", {"q": six_estimates()[:0]}) == []
    assert (tmp_path / "estimates.csv").read_text().count("\n") == 1
