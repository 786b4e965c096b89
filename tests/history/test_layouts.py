"""One small history, saved in many ways."""

import os
from datetime import UTC
from pathlib import Path

import pytest

from estimand.errors import InputError
from estimand.history import sheets
from estimand.history.numbers import Notation
from estimand.history.reading import read_tags
from tests.support.workbooks import workbook

T0, T1 = "2024-03-14T08:00:00Z", "2024-03-14T09:00:00Z"
TAGS = ("FI1", "TI2")
EXPECTED = {"FI1": [(T0, 1.5), (T1, 2.5)], "TI2": [(T0, 30.0), (T1, None)]}
ROWS = f"{T0},1.5,30\n{T1},2.5,Bad\n"
WIDE = "time,FI1,TI2\n" + ROWS
LONG = f"FI1,{T0},1.5\nTI2,{T0},30\nFI1,{T1},2.5\nTI2,{T1},Calc Failed\n"

FORMS = {
    "wide": WIDE,
    "long": "tag,time,value\n" + LONG,
    "semicolons": WIDE.replace(",", ";"),
    "decimal commas": WIDE.replace(",", ";").replace(".", ","),
    "tabs": WIDE.replace(",", "\t"),
    "old line ends": WIDE.replace("\n", "\r"),
    "utf-16": WIDE.replace(",", "\t").encode("utf-16"),
    "byte-order mark": WIDE.encode("utf-8-sig"),
    "padded with NULs": WIDE.replace("1.5", "1.5\0\0"),
    "separator line": "sep=;\n" + WIDE.replace(",", ";"),
    "export details": f"Unit 4\nFrom,{T0}\nTo,{T1}\nRows,2\n\n" + WIDE,
    "description and units": ",Feed flow,Top temperature\nDate /Time ,FI1,TI2\n,t/h,°C\n" + ROWS,
    "tags above the time heading": "Tag,FI1,TI2\nTimestamp,t/h,°C\n" + ROWS,
    "unnamed time column": ",FI1,TI2\n" + ROWS,
    "empty rows and a total": f"time,FI1,TI2\n\n{T0},1.5,30\n , ,\n{T1},2.5,Bad\n,,\nTotal,4,30\n",
    "two files joined": f"time,FI1,TI2\n{T0},1.5,30\ntime,FI1,TI2\n{T1},2.5,Bad\n",
    "unsorted, time last": f"TI2,FI1,time\nBad,2.5,{T1}\n30,1.5,{T0}\n",
    "date and time apart": "Date,Time,FI1,TI2\n14.03.2024,8:00,1.5,30\n14.03.2024,9:00,2.5,Bad\n",
    "date at midnight and time": "Date,Time,FI1,TI2\n2024-03-14 00:00,8:00,1.5,30\n2024-03-14 00:00:00,9:00,2.5,Bad\n",
    "side by side": f"Flow,,,Top,\nDate,FI1,,Date,TI2\n{T0},1.5,,{T1},[-11059] No Good Data\n{T1},2.5,,{T0},30\n",
    "side by side, values first": f"FI1,Date,TI2,Date\n1.5,{T0},Bad,{T1}\n2.5,{T1},30,{T0}\n",
    "side by side under titles": f"FI1,,TI2,\nTime,Value,Time,Value\n{T0},1.5,{T1},Bad\n{T1},2.5,{T0},30\n",
    "periods": f"Start,End,FI1,TI2\n2024-03-14T07:00:00Z,{T0},1.5,30\n{T0},{T1},2.5,Bad\n",
    "quality by name": f"time,FI1,FI1.Quality,TI2,TI2 status\n{T0},1.5,192,30,Good\n{T1},2.5,192,31,Bad\n",
    "quality by place": f"time,FI1,Quality,TI2,Quality\n{T0},1.5,192,30,192\n{T1},2.5,216,31,0\n",
    "quality below the name": f"time,FI1,,TI2,\n,PV,Quality,PV,Quality\n{T0},1.5,OK,30,OK\n{T1},2.5,OK,1,Bad\n",
    "long, after a preamble": f"Pens,FI1,TI2,,\nSaved,{T1},Rows,4\nA,B,C,D,E\n\nPen,When,Value\n" + LONG,
    "an empty cell more": f"time,FI1,TI2\n{T0},1.5,,30\n{T1},2.5,,Bad\n",
    "an empty cell first": f"time,FI1,TI2\n,{T0},1.5,30\n,{T1},2.5,Bad\n",
    "an empty cell more, and a closing separator": f"time,FI1,TI2,\n{T0},,1.5,30,\n{T1},,2.5,Bad,\n",
    "two tables": f"time,FI1\n{T0},1.5\n{T1},2.5\nSum,4\n\n[Top]\nTI2,time\n30,{T0}\nBad,{T1}\n",
    "a wider table below": f"time,FI1\n{T0},1.5\ntime,TI2,FI1,,\n{T0},30,,,\n{T1},Bad,2.5,,\n",
    "columns that change places": f"time,FI1,TI2\n{T0},1.5,30\ntime,TI2,FI1\n{T1},Bad,2.5\n",
    "a table for each tag": f"FI1\nTime,Value\n{T0},1.5\n{T1},2.5\n\nTI2\nTime,Value\n{T0},30\n{T1},Bad\n",
    "a labelled table for each tag": (
        f"Tag,FI1\nTime,Value\n{T0},1.5\n{T1},2.5\nTag,TI2\nTime,Value\n{T0},30\n{T1},Bad\n"
    ),
    "pages": f"Page 1\ntime,FI1,TI2\n{T0},1.5,30\nPage 2\ntime,FI1,TI2\n{T1},2.5,Bad\n",
    "a time of day on day zero": (
        "Date,Time,FI1,TI2\n2024-03-14,1899-12-30 08:00:00,1.5,30\n2024-03-14,1899-12-30 09:00:00,2.5,Bad\n"
    ),
    "WinCC": (
        '"VarName";"TimeString";"VarValue";"Validity";"Time_ms"\n"FI1";"14/03/2024 8:00:00";1,5;1;45365333333,3\n'
        '"TI2";"14/03/2024 8:00:00";30;1;45365333333,3\n"FI1";"14/03/2024 9:00:00";2,5;1;45365375000\n'
        '"TI2";"14/03/2024 9:00:00";0;0;45365375000\n"$RT_OFF$";"14/03/2024 9:30:00";0;2;45365395833,3\n'
        '"$RT_COUNT$";5;;;\n'
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_history(history, form):
    assert history(FORMS[form], tags=TAGS) == EXPECTED


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_its_tags_without_a_config(save, form):
    assert set(read_tags(save(FORMS[form]), UTC).history) == set(TAGS)


@pytest.mark.parametrize(
    ("header", "others"),
    [
        ("time,FI1,FI1,FI1,TI2\n,SP,PV,OP,PV", {"FI1.SP", "FI1.OP"}),
        ("time,FI1,,,TI2\n,Sollwert,Istwert,Stellgrad,Istwert\n,t/h,t/h,%,K", {"FI1.Sollwert", "FI1.Stellgrad"}),
        (",FI1,,,TI2\ntime,Set point,Actual (t/h),Output,Actual", {"FI1.Set point", "FI1.Output"}),
        (",FI1,FI1,FI1,TI2\n,Alapjel,Value,Kimenet,Value", {"FI1.Alapjel", "FI1.Kimenet"}),
    ],
)
def test_a_loop_is_its_measured_value(history, save, header, others):
    text = f"{header}\n{T0},7,1.5,40,30\n{T1},7,2.5,41,Bad\n"
    assert history(text, tags=TAGS, duplicates="first") == EXPECTED
    assert set(read_tags(save(text), UTC).history) == {*TAGS, *others}


def test_a_heading_over_repeated_names_is_part_of_them(history):
    found = history(f",R1,,R2,\ntime,Temp,pH,Temp,pH\n{T0},30,6,31,7\n", tags=["R2/Temp", "R1/pH"])
    assert found == {"R2/Temp": [(T0, 31)], "R1/pH": [(T0, 6)]}


def test_a_title_over_one_loop_leaves_its_names(save):
    assert list(read_tags(save(f"Unit 4\ntime,PV,SP\n,K,K\n{T0},1,2\n"), UTC).history) == ["PV", "SP"]


def test_the_title_of_each_table_names_its_sample_point(labs):
    text = f"Sample point: Inlet\nsampled,Y\n{T0},1\n\nSample point: Outlet\nsampled,Y\n{T1},2\n"
    assert [lab.value for lab in labs(text, tag="Outlet/Y").labs] == [2]
    with pytest.raises(InputError, match="choose from 'Inlet/Y', 'Outlet/Y'"):
        labs(text)


@pytest.mark.parametrize("day", ["1899-12-30", "30.12.1899", "12/31/1899", "1900-01-01", "1904-01-02", "1970-01-01"])
def test_a_duration_saved_as_a_date_times_nothing(history, day):
    text = f"time,Age,FI1,TI2\n{T0},{day} 01:00:00,1.5,30\n{T1},{day} 02:00:00,2.5,Bad\n"
    assert history(text, tags=TAGS) == EXPECTED


def test_a_long_table_is_known_by_its_tags_under_any_headings(history):
    assert history("What,When,How much\n" + LONG, tags=TAGS) == EXPECTED


@pytest.mark.parametrize("tag", ["513HC31114-5.mv", "NO", "0123", "NA", "Quality", "value", "Выход, т/ч"])
def test_names_survive(history, tag):
    assert history(f'time,"{tag}"\n{T0},7\n', tags=[tag]) == {tag: [(T0, 7.0)]}
    assert history(f'tag,time,value\n"{tag}",{T0},7\n123,{T0},8\n', tags=[tag]) == {tag: [(T0, 7.0)]}


def test_a_pipe_is_refused_since_its_first_rows_would_be_lost():
    output, feed = os.pipe()
    os.write(feed, WIDE.encode())
    os.close(feed)
    with os.fdopen(output), pytest.raises(InputError, match="a pipe cannot be read twice"):
        read_tags([Path(f"/dev/fd/{output}")], UTC)


def test_a_legacy_encoding_can_be_named(history):
    assert history(f"time;Kühler\n{T0};7\n".encode("cp850"), tags=["Kühler"], encoding="cp850") == {"Kühler": [(T0, 7)]}


def test_spellings_that_share_a_header_are_different_tags(history):
    assert history(f"time,a,A\n{T0},1,2\n") == {"A": [(T0, 2.0)]}


def test_an_empty_cell_is_no_sample_and_batch_ids_are_text(history):
    cells = ["007", "", "7.0", "0", "I/O Timeout", "B-12 "]
    rows = "".join(f"2024-03-14T0{hour}:00:00Z,{'1' * (hour == 2)},{cell}\n" for hour, cell in enumerate(cells))
    found = history("time,A,ID\n" + rows, batch="ID")
    assert found["A"] == [("2024-03-14T02:00:00Z", 1.0)]
    assert [value for _, value in found["ID"]] == ["007", "7", "", None, "B-12"]


def test_a_column_of_batch_starts_does_not_time_its_neighbours(history):
    rows = "".join(f"2024-03-14T0{hour}:00:00Z,1,2024-03-13T20:00:00Z,{hour}\n" for hour in range(4))
    assert history("time,B,Batch start,A\n" + rows)["A"][3] == ("2024-03-14T03:00:00Z", 3.0)


def test_a_status_tag_is_no_quality_column(history):
    assert history(f"time,A,A_STATUS\n{T0},1,0\n{T1},2,1\n") == {"A": [(T0, 1.0), (T1, 2.0)]}


def test_quality_codes_can_be_declared_good(history):
    text = f"tag,time,value,quality\nA,{T0},1,0\nA,{T1},2,2147483648\n"
    with pytest.raises(InputError, match=r"line 2: the quality '0' .*files.good_quality"):
        history(text)
    assert history(text, good_quality=["0"]) == {"A": [(T0, 1.0), (T1, None)]}


def test_overlapping_files_merge_under_the_configs_spelling(history):
    early = f"time, fi1 ,TI2\n{T0},1.5000001,30\n{T1},No Data,Bad\n"
    late = f"tag,time,value\nFI1 ,{T1},2.5\nFi1,{T0},1.5\n"
    assert history(late, early, tags=TAGS) == EXPECTED


def test_different_values_at_one_time_need_a_decision(history):
    files = f"time,A\n{T0},1\n", f"time,A\n{T1},3\n{T0},2\n"
    with pytest.raises(InputError, match=r"2.csv, line 3: 'A' is 2.0 .* but 1.0 in .*1.csv, line 2.*files.duplicates"):
        history(*files)
    assert history(*files, duplicates="first")["A"] == [(T0, 1.0), (T1, 3.0)]
    assert history(*files, duplicates="last")["A"] == [(T0, 2.0), (T1, 3.0)]


def test_what_is_not_read_is_noted(history, caplog):
    history(f"time,A\n{T0},1\nMean,1\n", f"time,B\n{T0},1\n")
    assert "1.csv, line 3: below the table" in caplog.text
    assert "2.csv: has none of the tags" in caplog.text
    history(f"time,,A\n{T0},5,1\nAfternoon\n{T1},6,1\n")
    assert "1.csv: column 2 has values but no name" in caplog.text
    assert "1.csv, line 3: text among the rows" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        (b"PK\x03\x04 cut short", "save it again"),
        ("Just a letter.\n", "found no table"),
        (ROWS, "found no table"),
        (f"time,FI_1\n{T0},1\n", "no tag 'FI1'; did you mean 'FI_1'"),
        (f"time,FI1\n{T0},\n", "'FI1' has no samples"),
        (f"time,FI1\n{T0},1\n{T1},2,5\n", "line 3: more cells than the header"),
        (f'time,FI1\n{T0},"1\n{T1},2\n', "stray quote"),
        (f"time,FI1\n{T0},1\n,2\n{T1},3\n", "line 3: the row has no time"),
        (f"time,FI1\n{T0},1\n2024-02-30 08:00,2\n", "line 3: '2024-02-30 08:00' is not a time"),
        (f"Date,FI1,,Date,TI2\n,1,,{T0},2\n", "line 2: the row has no time"),
        (f"FI1,,Date,TI2\n1,,{T0},2\n", "'FI1' has no times beside it"),
        ("time,FI1\nnoon,1\n", "line 2: 'noon' is not a time"),
        ("Date,Time,FI1\n2024-03-14,8:00,1\n2024-03-15,,2\n", "line 3: .* is not a time"),
        (f"time,FI1\n{T0},1\nnoon,Bad\n{T1},2\n", "line 3: 'noon' is not a time"),
        (f"time,FI1\n{T0},1\n\ntime,TI2,FI1\n{T1},2,3\n2024-02-30,2,3\n", "line 6: '2024-02-30' is not a time"),
        (f"time,A,FI1,\n{T0},1,,2\n", "line 2: the column 'FI1' is empty, and there are values past the last name"),
        (f"time,A,FI1,B\n{T0},,1,,2\n", "the column 'A' is empty"),
        (f"time,FI1,FI1,FI1\n,K,K,%\n{T0},1,2,3\n", "columns 2 and 4 are both named 'FI1'"),
        (f"time,FI1,FI1\n,SP,OP\n{T0},1,2\n", "'FI1' could mean several series; choose from 'FI1.SP', 'FI1.OP'"),
    ],
)
def test_faults_say_where(history, text, message):
    with pytest.raises(InputError, match=message):
        history(text, tags=["FI1"])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone.csv: cannot read it"):
        read_tags([tmp_path / "gone.csv"], None)


def test_rounded_batch_ids_are_refused(history):
    with pytest.raises(InputError, match="line 2: a spreadsheet has rounded"):
        history(f"time,A,ID\n{T0},1,2.02403E+11\n", batch="ID")


def test_what_the_last_chunk_shows_stale_limit_the_first(history, monkeypatch):
    monkeypatch.setattr(sheets, "CHUNK_CELLS", 1)
    rows = [f"01/02/2024 {n // 3600}:{n // 60 % 60:02}:{n % 60:02};1.234" for n in range(4500)]
    found = history("\n".join(["time;A", *rows, "01/13/2024 0:00:00;2.345,5"]))["A"]
    assert (len(found), found[0]) == (4501, ("2024-01-02T00:00:00Z", 1234.0))


def test_a_workbook_is_read_sheet_by_sheet(history, caplog):
    book = workbook(
        Notes=[["Unit 4"]],
        Early=[["Date", "Time", "FI1", "TI2"], [(45365, "date"), (8 / 24, "clock"), 1.5, 30]],
        Late=[["time", "FI1", "TI2"], [(45365.375, "date"), "2,5", "#N/A"]],
    )
    assert history(book, tags=TAGS) == EXPECTED
    assert "sheet 'Notes': no table" in caplog.text


def test_a_workbooks_own_numbers_are_never_thousands(history):
    book = workbook(Data=[["time", "A"], [T0, 1.234], [T1, "1.234,5"]])
    assert history(book, decimal="comma") == {"A": [(T0, 1.234), (T1, 1234.5)]}


@pytest.mark.parametrize(("tag", "encoding"), [("Kühler", "cp1252"), ("Débit", "cp1252"), ("ÄÖÜ", "utf-8")])
def test_western_text_needs_no_setting(history, tag, encoding):
    assert history(f"time;{tag}\n{T0};7\n".encode(encoding), tags=[tag]) == {tag: [(T0, 7)]}


@pytest.mark.parametrize(("tag", "encoding"), [("Расход", "cp1251"), ("流量", "gbk")])
def test_another_code_page_is_asked_for(history, tag, encoding):
    content = f"time;{tag}\n{T0};7\n".encode(encoding)
    with pytest.raises(InputError, match=r"files\.encoding"):
        history(content, tags=[tag])
    assert history(content, tags=[tag], encoding=encoding) == {tag: [(T0, 7)]}


@pytest.mark.parametrize("title", ["", "Presión;Caudal m³/h\r\n"])
def test_a_quality_heading_in_a_legacy_encoding_still_judges_its_values(history, title):
    rows = "".join(f"2024-03-14T08:{minute:02}:00Z;1,5;{'Gut' if minute else 'Bad'}\r\n" for minute in range(60))
    found = history((title + "Zeit;A;Qualität\r\n" + rows).encode("cp1252"))
    assert [value for _, value in found["A"]] == [None] + [1.5] * 59


def test_without_names_a_western_export_keeps_its_letters(save):
    rows = "".join(f"2024-03-14T08:{minute:02}:00Z;{minute},5\r\n" for minute in range(60))
    assert list(read_tags(save(f"time;Kühler °C\r\n{rows}".encode("cp1252")), UTC).history) == ["Kühler °C"]


@pytest.mark.parametrize("resaved", ["1,001", "1.001", "1 001", "1,001.00"])
def test_a_batch_id_that_one_file_groups_is_one_batch(history, resaved):
    later = f'time;A;ID\n2030-01-01T00:00:00Z;2;"{resaved}"\n2030-01-01T01:00:00Z;2;24.002\n'
    found = history(f"time,A,ID\n{T0},1,1001\n", later, batch="ID")
    assert [value for _, value in found["ID"]] == ["1001", "1001", "24.002"]


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize(
    "late", ["", "Bad", "nan", "inf", "TRUE", "1e3", "5-", "7", "1" * 25, "1.5", "1,5", "1.234.567"]
)
def test_a_cell_means_the_same_whether_or_not_pandas_parses_its_chunk(history, monkeypatch, mark, late):
    monkeypatch.setattr(sheets, "CHUNK_CELLS", 1)
    cells = ["0.5", *["1.234", "", "0.1234567890123456789"] * 1500]
    cells = [cell.replace(".", mark) for cell in cells] + [late]
    text = "time;A\n" + "".join(f"{1_700_000_000 + second};{cell}\n" for second, cell in enumerate(cells))
    parsed = history(text, decimal="comma")
    monkeypatch.setattr(Notation, "certain_decimal_mark", lambda _: None)
    assert parsed == history(text, decimal="comma")
