import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from estimand.api.sources import as_sources, read_sources
from estimand.config.root import Config
from estimand.errors import InputError
from estimand.history.batch_ids import Batches
from estimand.notation.elapsed import heads_elapsed_time, stated_unit
from estimand.times import parse_time
from tests.support import workbooks

AGES = np.arange(10)
RUNS = {f"B{n}": pd.DataFrame({"Time (min)": AGES * 2, "A": n + AGES / 4, "Y": n * 10.0 + AGES}) for n in (1, 2, 10)}
TABLE = pd.concat(RUNS, names=["Batch ID", None]).reset_index(level=0).reset_index(drop=True)
BY_AGE = [(name, age * 120.0, value) for name, run in RUNS.items() for age, value in enumerate(run.A)]
FINALS = [("B1", 1080.0, 5.0), ("B10", 1080.0, 7.0)]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(history, labs=None, id_tag="Batch ID", every="2min", **files):
    """The samples of A and the results of Y, each as (batch, age, value); then the notes, and the history."""
    sensor = {"inputs": ["A"], "lab": "Y", "every": every, "batch": {"id": id_tag}}
    config = Config.model_validate({"timezone": "UTC", "files": files, "sensors": {"s": sensor}})
    past, lab_file = read_sources(as_sources("history", history), as_sources("labs", labs), config)
    batches = Batches.of(past[id_tag])

    def by_age(times, values):
        numbers = batches.latest(np.array(times))
        return list(zip(batches.ids[numbers], times - batches.starts[numbers], values, strict=True))

    results = by_age([lab.sampled for lab in lab_file.labs], [lab.value for lab in lab_file.labs])
    return by_age(past["A"].times, past["A"].values), results, "\n".join(lab_file.notes), past


def saved(content, name="table.csv", **options):
    Path(name).write_text(content if isinstance(content, str) else content.to_csv(**{"index": False} | options))
    return name


def workbook(name="book.xlsx", **sheets):
    tables = {title: [list(frame), *frame.astype(object).to_numpy().tolist()] for title, frame in sheets.items()}
    Path(name).write_bytes(workbooks.workbook(**tables))
    return name


def timed(heading, times):
    return TABLE.assign(**{"Time (min)": np.tile(times, 3)}).rename(columns={"Time (min)": heading})


LAYOUTS = {
    "minutes": TABLE,
    "seconds": timed("t [s]", AGES * 120),
    "hours": timed("elapsed_time_h", AGES / 30),
    "hh:mm:ss": timed("Time", [f"00:{age * 2:02}:00" for age in AGES]),
    "hh:mm": timed("Time (hh:mm)", [f"0:{age * 2:02}" for age in AGES]),
    "durations": timed("Elapsed", pd.to_timedelta(AGES * 2, "min")),
    "time of day": timed("Time", [f"{(1430 + age * 2) // 60 % 24}:{(50 + age * 2) % 60:02}:00" for age in AGES]),
    "a clock that runs on": TABLE.assign(**{"Time (min)": np.arange(30) * 2}),
    "row order": TABLE.drop(columns="Time (min)"),
    "batches in turn": TABLE.sort_values("Time (min)", kind="stable"),
    "id in the first row": TABLE.assign(**{"Batch ID": TABLE["Batch ID"].where(TABLE["Time (min)"] == 0)}),
    "start date": TABLE.assign(**{"Start date": np.repeat(["2025-03-01", "2025-03-04", "2025-03-09"], 10)}),
    "long": TABLE.melt(["Batch ID", "Time (min)"], var_name="Tag", value_name="Value"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("as_file", [True, False])
def test_each_layout_gives_the_same_batches_and_labs(layout, as_file):
    source = saved(LAYOUTS[layout]) if as_file else LAYOUTS[layout]
    samples, results, notes, past = read(source, source)
    assert samples == BY_AGE
    assert results == [(name, age * 120.0, value) for name, run in RUNS.items() for age, value in enumerate(run.Y)]
    assert "times are made up: 3 batches" in notes
    assert Batches.of(past["Batch ID"]).first_start_seen
    assert 0 < past["A"].times[0] < past["A"].times[-1] < parse_time("1977-01-01T00:00Z", None)


def test_titles_units_totals_and_a_decimal_comma():
    body = TABLE.to_csv(index=False, header=False, sep=";", decimal=",")
    text = f"Plant 2, exported 2025-03-01 10:00\nVolume;100\n\nBatch ID;Time;A;Y\n;min;kg;g/L\n{body}\nMean;;3,5;40\n"
    assert read(saved(text))[0] == BY_AGE


@pytest.mark.parametrize("heading", ["T", "Heat", "H", "min", "Time constant", "Residence time (h)", "TH", "Dosage"])
def test_a_measurement_is_no_elapsed_time(heading):
    assert not heads_elapsed_time(heading)


@pytest.mark.parametrize(("heading", "unit"), [("hour", "h"), ("Batch age, days", "d"), ("Zeit in min", "min")])
def test_the_unit_in_a_heading(heading, unit):
    assert heads_elapsed_time(heading)
    assert stated_unit(heading) == unit


@pytest.mark.parametrize(
    ("table", "unit"), [(timed("Time", AGES * 2), "min"), (timed("Age", [f"{age * 2}:00" for age in AGES]), "min")]
)
def test_an_unknown_unit_needs_the_setting(table, unit):
    with pytest.raises(InputError, match=r"files\.elapsed_unit"):
        read(saved(table))
    assert read(saved(table), elapsed_unit=unit)[0] == BY_AGE


def zipped():
    with zipfile.ZipFile("runs.zip", "w") as archive:
        for name, run in RUNS.items():
            archive.writestr(f"export/{name}.csv", run.to_csv(index=False))
    return "runs.zip"


NOTES = {
    "Notes": pd.DataFrame({"Date": ["01/02/2025", "soon"], "Version": [1, 2], "Text": ["A is in kg", "Y"]}),
    "Tags": pd.DataFrame({"Column": ["Time", "A", "Y"], "Meaning": ["since the start", "feed", "titre"]}),
    "Limits": pd.DataFrame({"Low": AGES, "High": AGES + 1}),
}
SOURCES = {
    "files": lambda: [saved(run, f"{name}.csv") for name, run in RUNS.items()],
    "files in row order": lambda: [saved(run[["A", "Y"]], f"{name}.csv") for name, run in RUNS.items()],
    "sheets": lambda: workbook(**NOTES, **RUNS),
    "workbooks": lambda: [workbook(f"{name}.xlsx", Data=run, **NOTES) for name, run in RUNS.items()],
    "zip": zipped,
    "frames": lambda: RUNS,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_one_sheet_or_file_a_batch(kind):
    samples, results, *_ = read(SOURCES[kind](), saved("Batch,Y\nb10,7\nB1,5\n"))
    assert (samples, results) == (BY_AGE, FINALS)


def test_a_sheet_of_final_qualities_beside_the_batches():
    runs = {name: run.drop(columns="Y") for name, run in RUNS.items()}
    book = workbook(Quality=pd.DataFrame({"Batch": ["B1", "B10"], "Y": [5, 7]}), **runs)
    assert read(book, book)[:2] == (BY_AGE, FINALS)


@pytest.mark.parametrize("title", ["Notes", "Sheet2"])
def test_notes_do_not_spoil_a_workbook_with_dates(history, title):
    data = pd.DataFrame({"time": ["2025-03-01T00:00:00Z"], "A": [1.5]})
    workbook(**{title: pd.DataFrame({"Time": ["morning", "later"], "A": ["was recalibrated", "is fine"]})}, Data=data)
    assert history(Path("book.xlsx").read_bytes()) == {"A": [("2025-03-01T00:00:00Z", 1.5)]}


def test_lab_files_are_paired_with_batches_by_name():
    labs = [saved("Time (min),Y\n4,1\nfinal,2\n", "B02_labs.csv"), saved("Time (min),Y\n4,1\n", "B3_labs.csv")]
    _, results, notes, _ = read(RUNS, labs)
    assert results == [("B2", 240.0, 1.0), ("B2", 1080.0, 2.0)]
    assert "the history has no batch 'B3_labs'" in notes


def test_a_final_quality_in_every_row_is_known_only_at_the_end():
    table = TABLE.assign(Y=TABLE["Batch ID"].map({"B1": 5, "B10": 7}))
    assert read(table, table)[1] == FINALS


def test_an_elapsed_time_that_begins_again_begins_a_batch():
    samples, *_ = read(saved(TABLE.drop(columns="Batch ID"), "runs.csv"))
    assert [name for name, age, _ in samples if not age] == ["runs-1", "runs-2", "runs-3"]


def test_batch_zero_is_a_batch():
    samples, results, *_ = read(TABLE.assign(**{"Batch ID": np.repeat([0, 1, 2], 10)}), saved("Batch,Y\n0,5\n"))
    assert (samples[0], results) == (("batch 0", 0.0, 1.0), [("batch 0", 1080.0, 5.0)])


def test_a_batch_that_is_exported_from_its_middle_keeps_its_age(caplog):
    assert read(TABLE[5:])[0] == BY_AGE[5:]
    assert "no rows for its first 10min" in caplog.text


def test_later_files_move_no_earlier_batch():
    early, whole = read(TABLE[:20])[3]["A"].times, read([TABLE[:20], TABLE[20:]])[3]["A"].times
    assert early.tolist() == whole[:20].tolist()


@pytest.mark.parametrize(
    ("history", "labs", "message"),
    [
        ([TABLE, TABLE.assign(A=0)], None, "give each batch an id of its own"),
        (timed("time", ["1.71042E+12"] * 10), None, "is not a time"),
        (TABLE, TABLE[["Batch ID", "Y"]], "nothing says when each was sampled"),
        (timed("Time (min)", [*AGES[:5], "soon", *AGES[6:]]), None, "row 5: 'soon' is not an elapsed time"),
        (timed("Time (d)", AGES * 1000), None, "check the unit of the elapsed time"),
    ],
)
def test_faults_are_named(history, labs, message):
    with pytest.raises(InputError, match=message):
        read(history, labs)


def test_a_table_with_other_columns_below_is_not_misread():
    text = RUNS["B1"].to_csv(index=False) + RUNS["B2"][["Time (min)", "Y", "A"]].to_csv(index=False)
    with pytest.raises(InputError, match="line 12: another table begins"):
        read(saved(text))


def dated(lengths, skipped=0):
    """Batches back to back, in which A warms up from about 20."""
    noise = np.random.default_rng(0).normal(0, 0.1, sum(lengths))
    table = pd.DataFrame({"Batch ID": np.repeat([f"B{n + 1}" for n in range(len(lengths))], lengths)})
    table["A"] = 80 - 60 * np.exp(-table.groupby("Batch ID").cumcount() / 20) + noise
    return table.set_index(pd.date_range("2025-03-01", periods=len(table), freq="2min", tz="UTC"))[skipped:]


@pytest.mark.parametrize("lengths", [(100, 90, 110, 95, 105), (100,) * 6])
@pytest.mark.parametrize("skipped", [0, 4, 15, 60])
def test_a_history_keeps_its_first_batch_only_if_it_begins_with_it(lengths, skipped):
    assert Batches.of(read(dated(lengths, skipped))[3]["Batch ID"]).first_start_seen == (not skipped)


def test_tags_that_do_not_show_a_start_are_no_evidence():
    table = dated((100, 90, 110, 95, 105))
    table["A"] = np.random.default_rng(0).normal(size=len(table))
    assert not Batches.of(read(table)[3]["Batch ID"]).first_start_seen


def test_labs_by_batch_beside_a_history_with_dates():
    labs = pd.read_csv(io.StringIO("Batch,Time (h),Y\nB2,1,4\nB2,,5\nB3,,6\n"))
    _, results, notes, _ = read(dated((100, 90, 110)), labs)
    assert results == [("B2", 3600.0, 4.0), ("B2", 89 * 120.0, 5.0)]
    assert "row 2: outside its batch, or the history lacks that batch's start or end" in notes
    assert "made up" not in notes


@pytest.mark.parametrize("labs", [TABLE[["Y"]].assign(Z=1), TABLE[["Y"]].assign(reported="2025-03-01T10:00Z")])
def test_labs_with_neither_a_sampling_time_nor_a_batch_are_refused(labs):
    with pytest.raises(InputError, match="when the samples were taken"):
        read(dated((10, 12)), labs)


def test_one_file_with_dates_a_batch():
    files = [saved(run[["A"]], f"{name}.csv", index=True) for name, run in dated((10, 12)).groupby("Batch ID")]
    with pytest.raises(InputError, match=r"files\.batch_per_file"):
        read(files)
    samples, results, *_ = read(files, saved("Batch,Y\nB2,5\n"), batch_per_file=True)
    assert [(name, age) for name, age, _ in samples][9:11] == [("B1", 1080.0), ("B2", 0.0)]
    assert results == [("B2", 1320.0, 5.0)]


def test_rounded_batch_ids_are_refused():
    rounded = TABLE.drop(columns="Time (min)").assign(**{"Batch ID": "2.02403E+11"})
    with pytest.raises(InputError, match="line 2: a spreadsheet has rounded the batch id"):
        read(saved(rounded))


@pytest.mark.parametrize("cell", ["N/A", "#N/A", "-"])
def test_a_result_of_no_batch_does_not_count_for_the_batch_above_it(cell):
    _, results, notes, _ = read(saved(TABLE), saved(f"Batch,Y\nB1,5\n{cell},99\nB10,7\n", "labs.csv"))
    assert results == FINALS
    assert f"line 3: the history has no batch '{cell}'" in notes
