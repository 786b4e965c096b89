"""A DataFrame is read like the file with the same columns."""

from datetime import UTC
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from estimand.errors import InputError
from estimand.history.reading import read_all_labs, read_tags

BERLIN = ZoneInfo("Europe/Berlin")
# Over the hour that repeats, and longer than a chunk.
TIMES = pd.date_range("2024-10-26", periods=30_000, freq="10s", tz=BERLIN)
WIDE = pd.DataFrame({"time": TIMES, "A": np.random.default_rng(0).normal(size=len(TIMES)), "B": np.arange(len(TIMES))})
LONG = WIDE.melt("time", var_name="tag")
FORMS = {
    "wide": WIDE,
    "index": WIDE.set_index("time"),
    "index without a name": WIDE.set_index("time").rename_axis(None),
    "naive": WIDE.assign(time=TIMES.tz_localize(None)),
    "text": WIDE.astype(str),
    "objects": WIDE.astype(object),
    "nullable": WIDE.convert_dtypes(),
    "unix": WIDE.assign(time=TIMES.as_unit("s").asi8),
    "date and time": WIDE.assign(date=TIMES.date, time=TIMES.time),
    "shuffled": WIDE.sample(frac=1, random_state=0),
    "long": LONG,
    "long with categories": LONG.astype({"tag": "category"}),
    "long in the index": LONG.set_index(["tag", "time"]),
    "pivoted": LONG.pivot(index="time", columns="tag"),
}


def values(frame, tag="A", **options):
    return read_tags([frame], UTC, tags=[tag], **options).history[tag].values.tolist()


def few(**columns):
    return pd.DataFrame(columns, index=TIMES[: len(next(iter(columns.values())))])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples(form):
    before = FORMS[form].copy()
    history = read_tags([FORMS[form]], BERLIN, tags=["A", "B"]).history
    for tag in "AB":
        assert history[tag].times.tolist() == [time.timestamp() for time in TIMES]
        assert history[tag].values.tolist() == WIDE[tag].tolist()
    pd.testing.assert_frame_equal(FORMS[form], before)


def test_frames_and_files_overlap(tmp_path):
    WIDE[:20].to_csv(tmp_path / "early.csv", index=False)
    assert read_tags([WIDE[10:30], tmp_path / "early.csv"], None).history["A"].values.tolist() == WIDE.A[:30].tolist()
    with pytest.raises(InputError, match=r"history\[1\], row 0: 'A' is 7.0 .* in history\[0\], row 10"):
        read_tags([WIDE[:20], WIDE[10:30].assign(A=7.0)], None)


def test_a_missing_value_is_an_empty_cell_and_text_is_a_bad_sample():
    np.testing.assert_equal(values(few(A=[1.234, np.nan, np.inf, 1e30])), [1.234, np.nan, np.nan])
    mixed = [1.234, None, "Bad", pd.NA, Decimal("2.345"), True, np.float32(0.5)]
    np.testing.assert_equal(values(few(A=mixed)), [1.234, np.nan, 2.345, 1, 0.5])
    np.testing.assert_equal(values(few(A=[1, 2], Quality=[192, 24])), [1, np.nan])


@pytest.mark.parametrize(
    ("ids", "read"),
    [
        ([0, 7, 2**60 + 1], ["", "7", str(2**60 + 1)]),
        ([0.0, np.nan, 7.0, 24.001], ["", "7", "24.001"]),
        (pd.array([0, None, 7]), ["", "7"]),
        (["007", None, "Bad", "B1"], ["007", None, "B1"]),
    ],
)
def test_batch_ids_are_numbers_or_text(ids, read):
    assert values(few(ID=ids), "ID", text_tags={"ID"}) == read


def test_labs():
    frame = pd.DataFrame({"reported": [TIMES[9], pd.NaT, pd.NaT], "Y": [1.234, "<0.2", None]}, index=TIMES[:3])
    read = read_all_labs([frame], None)
    assert [(lab.sampled, lab.value) for lab in read.labs] == [
        (TIMES[0].timestamp(), 1.234),
        (TIMES[1].timestamp(), 0.1),
    ]
    assert (read.labs[0].reported, read.assumed_delay) == (TIMES[9].timestamp(), {"Y"})
    assert read.notes[0].startswith("labs, row 1: Y '<0.2' is taken as 0.1")
    assert read_all_labs([frame[:0]], None, tags=["Y"]).labs == []


@pytest.mark.parametrize(
    ("frame", "says"),
    [
        (FORMS["naive"], "history, row 0: .* has no UTC offset; set 'timezone'"),
        (WIDE.assign(time=WIDE.time.where(WIDE.B != 25_000)), "history, row 25000: the row has no time"),
        (WIDE.drop(columns="time"), "history: found no table"),
        (pd.DataFrame(), "history: found no table"),
        (WIDE.rename(columns={"A": "A1"}), "history: no tag 'A'; did you mean 'A1'"),
        (WIDE.assign(A=np.nan), "history: the tag 'A' has no samples"),
    ],
)
def test_a_fault_names_the_row(frame, says):
    with pytest.raises(InputError, match=says):
        read_tags([frame], None, tags=["A"])
