"""Packed files and Parquet."""

import gzip
import io
import subprocess
import sys
import zipfile
from datetime import UTC

import duckdb
import pytest

from estimand.errors import InputError
from estimand.history import containers
from estimand.history.reading import read_all_labs, read_tags
from tests.support.workbooks import workbook

T0, T1 = "2024-03-14T08:00:00Z", "2024-03-14T09:00:00Z"
TEXT = f"time;A\n{T0};1,5\n{T1};2,5\n"


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def parquet(path, query):
    duckdb.connect().execute(f"COPY ({query}) TO '{path}' (FORMAT parquet)")
    return path


PACKED = {
    "gzip": gzip.compress(TEXT.encode()),
    "gzip of UTF-16": gzip.compress(TEXT.encode("utf-16")),
    "zip": zipped({"out/a.csv": TEXT, "__MACOSX/out/._a.csv": "time,A\n0,0"}),
    "zip of several": zipped({"2.csv": f"time,A\n{T1},2.5", "1.csv": f"time,A\n{T0},1.5", "about.txt": "Unit 4"}),
    "zip of a workbook": zipped({"a.xlsx": workbook(Data=[["time", "A"], [T0, 1.5], [T1, 2.5]])}),
}


@pytest.mark.parametrize("form", PACKED)
def test_a_packed_file_is_read_as_what_it_holds(history, labs, form):
    assert history(PACKED[form]) == {"A": [(T0, 1.5), (T1, 2.5)]}
    assert [lab.value for lab in labs(PACKED[form], tag="a").labs] == [1.5, 2.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PACKED["gzip"][:-12], "cannot unpack it"),
        (PACKED["zip"][:-30], "cannot unpack it"),
        (gzip.compress(PACKED["gzip"]), "packed twice"),
        (zipped({"a.csv": ""}), "the archive is empty"),
        (zipped({"a.csv": TEXT, "b.csv": "time,A\nnoon,1"}), "file 'b.csv', line 2: 'noon' is not a time"),
        (b"PAR1 cut short", "cannot read it as Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",  # an archive's bytes hold the time of day
)
def test_damage_is_explained(history, content, message):
    with pytest.raises(InputError, match=message):
        history(content)


def test_what_unpacks_past_the_limit_is_refused(save, tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "MAX_UNPACKED_BYTES", 10**6)
    zeros = b"0" * 2 * 10**6
    paths = save(gzip.compress(zeros), zipped({"a.csv": zeros}), zipped({"xl/workbook.xml": zeros}))
    for path in [*paths, parquet(tmp_path / "a.parquet", "SELECT 0 AS a FROM range(1000000)")]:
        with pytest.raises(InputError, match="unpacks to more than 1 MB and 200 times its own size"):
            read_tags([path], UTC)


@pytest.mark.parametrize(
    "columns",
    [
        "to_timestamp(1700000000 + range) AS time, range / 8 AS A",
        "(range / 8)::DECIMAL(9, 3) AS A, make_timestamp((1700000000 + range) * 1000000) AS __index_level_0__",
        "'A' AS tag, (1700000000 + range) * 1000 AS ts, (range / 8)::FLOAT AS value, NULL AS quality",
    ],
)
def test_parquet(tmp_path, columns):
    path = parquet(tmp_path / "export [1].parquet", f"SELECT {columns} FROM range(5000)")
    series = read_tags([path], UTC).history["A"]
    assert series.times.tolist() == list(range(1_700_000_000, 1_700_005_000))
    assert series.values.tolist() == [row / 8 for row in range(5000)]
    assert len(read_all_labs([path], UTC).labs) == 5000


def test_text_is_read_without_the_parquet_library(save):
    program = "import sys, pathlib, estimand.history.reading as r; r.read_tags([pathlib.Path(sys.argv[1])], None)"
    program += "; print('duckdb' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, *save(TEXT)], text=True) == "False\n"
