"""The folder link, and `lab add --file`, which shares its reader."""

import gzip
import os

import pandas as pd
import pytest
from typer.testing import CliRunner

import estimand
from estimand.cli.main import app
from estimand.config.files import Files
from estimand.errors import InputError
from estimand.links.folder import link as folder_link
from estimand.links.folder.listing import FileVersion
from estimand.links.readings import UnfinishedLine
from estimand.offline.lab_exports import read_export
from estimand.store.lab_sources import LabMessage
from estimand.store.polled_labs import Comparison
from estimand.times import format_time
from tests.support.links import link_to, until, write_config
from tests.support.polling import T, polling

FOLDER = {"folder": "drop", "poll": "100ms"}


def table(values, heading="LAB"):
    return f"sampled,{heading}\n" + "".join(f"{format_time(T + at)},{value}\n" for at, value in values.items())


def put(file, text, written=None):
    """Whole, as a careful writer does."""
    file.parent.mkdir(exist_ok=True)
    draft = file.with_suffix(".tmp")
    draft.write_text(text)
    if written:
        os.utime(draft, (written, written))
    draft.replace(file)


def read(tmp_path, data, *, is_still=False):
    file = tmp_path / "export.csv"
    file.write_bytes(data)
    (scratch := tmp_path / "scratch").mkdir(exist_ok=True)
    parts = list(read_export(file, FileVersion.of(file.stat()), is_still, scratch, ["LAB"], None, Files(), None))
    values = [lab.value for part in parts if isinstance(part, Comparison) for lab in part.changes]
    return values, any(isinstance(part, UnfinishedLine) for part in parts)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_last_line_without_its_end_waits_until_the_file_is_still(tmp_path, encoding, line_end):
    data = table({0: 1.5, 10: 12}).rstrip().replace("\n", line_end).encode(encoding)
    assert read(tmp_path, data) == ([1.5], True)
    assert read(tmp_path, data, is_still=True) == ([1.5, 12], False)


def test_a_half_written_header_is_no_fault_and_a_fault_names_the_real_file(tmp_path):
    assert read(tmp_path, b"samp") == ([], True)
    with pytest.raises(InputError, match=f"^{tmp_path}/export.csv, line 3"):
        read(tmp_path, (table({0: 1}) + "2025-03-01 06:00,2\n").encode())


@pytest.mark.parametrize(
    "row", ["2025-13-45,,7", ",,7", "n/a,,<7", "{later},{sooner},7", "{sooner},soon,7", "{sooner},,7,5"]
)
def test_a_row_that_cannot_be_read_holds_up_no_other(tmp_path, row):
    row = row.format(sooner=format_time(T + 5), later=format_time(T + 6))
    first, last = (f"{format_time(T + at)},,{at}\n" for at in (1, 10))
    assert read(tmp_path, f"sampled,reported,LAB\n{first}{row}\n{row}\n{last}".encode()) == ([1, 10], False)
    with pytest.raises(InputError, match=r"export\.csv, line"):
        read(tmp_path, (f"sampled,reported,LAB\n{first}" + f"{row}\n" * 21 + last).encode())


async def test_files_of_several_sample_points_are_not_merged(tmp_path):
    def export(point, at, value):
        return f"Sample point,sampled,LAB\n{point},{format_time(T + at)},{value}\n"

    drop, config = tmp_path / "drop", write_config(tmp_path, FOLDER, {"LAB": {}, "LAB2": {}})
    put(drop / "a.csv", export("Tank 1", 0, 1), written=T)
    put(drop / "b.csv", export("Tank 2", 10, 90))
    put(drop / "c.csv", table({0: 5}, "LAB2"))
    link = link_to(tmp_path, FOLDER, {"LAB": {}, "LAB2": {}}, dry_run=True)
    assert "one of 'Tank 1/LAB', 'Tank 2/LAB'" in (await link.probe(0))[0].problem
    with pytest.raises(InputError, match="LAB: the files have it for several sample points"):
        await link.read_labs()
    async with polling(config) as polled:
        await polled.polls()
        assert (polled.values(), polled.values("LAB2"), list(polled.health.missing)) == ({}, {0: 5}, ["LAB"])
        (drop / "b.csv").unlink()
        await polled.holds({0: 1})
        assert not polled.health.missing
        put(drop / "a.csv", export("Tank 2", 20, 91))
        await polled.polls()
        assert (polled.values(), list(polled.health.missing)) == ({0: 1}, ["LAB"])


def test_a_compressed_export_has_no_last_line(tmp_path):
    assert read(tmp_path, gzip.compress(table({0: 1.5}).encode())) == ([1.5], False)


async def test_exports_come_grow_disagree_and_go(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_link, "STILL_SECONDS", 0.3)
    monkeypatch.setattr(folder_link.FolderLink, "retraction_seconds", 0.0)
    drop, config = tmp_path / "drop", write_config(tmp_path, FOLDER, {"LAB": {}, "LAB2": {}})
    async with polling(config) as polled:
        await until(lambda: "No such file" in polled.health.fault)
        put(drop / "z-monday.csv", table({0: 1, 10: 2}), written=T)
        put(drop / "tuesday.csv", table({10: 2.5, 20: 3, 30: 4}).rstrip(), written=T + 1)
        put(drop / "other.csv", table({0: 9}, "LAB2"))
        put(drop / "broken.csv", table({}) + "2025-03-01 06:00,2\n")
        for stray in "~$tuesday.csv", ".tuesday.csv", "wednesday.csv.part":
            put(drop / stray, table({50: 6}))
        put(drop / "README.txt", "Put the exports here.\n")
        os.mkfifo(drop / "pipe.csv")
        await polled.holds({0: 1, 10: 2.5, 20: 3, 30: 4})
        await polled.holds({0: 9}, "LAB2")
        await polled.polls()
        assert polled.health.warnings == {"unreadable_files": "1 file cannot be read: broken.csv"}

        put(drop / "broken.csv", table({40: 5}))
        put(drop / "tuesday.csv", table({10: 2.5, 30: 4}))
        await polled.holds(values := {0: 1, 10: 2.5, 20: None, 30: 4, 40: 5})
        await polled.polls()
        assert (polled.health.up, polled.health.warnings) == (True, {})

    (drop / "tuesday.csv").unlink()
    async with polling(config) as polled:
        await polled.polls()
        assert (polled.values(), polled.outcomes) == (values, [])


async def test_a_folder_is_checked_and_read_at_once(tmp_path):
    put(tmp_path / "drop" / "a.csv", table({0: 1, 10: 2}), written=T)
    put(tmp_path / "drop" / "b.csv", table({10: 3}).rstrip(), written=T + 1)
    link = link_to(tmp_path, FOLDER, {"LAB": {}}, dry_run=True)
    assert await link.read_labs() == [LabMessage("LAB", 1, T), LabMessage("LAB", 3, T + 10)]
    put(tmp_path / "drop" / "c.csv", table({40: 5}) + "2025-13-45,2\n")
    tag, file = await link.probe(0)
    assert (tag.type, tag.value, tag.address, tag.problem) == ("3 results", 5, "c.csv", "")
    assert "c.csv, line 3" in file.note


def test_a_folder_says_that_it_cannot_be_browsed(tmp_path):
    config = write_config(tmp_path, FOLDER, {"LAB": {}})
    assert "cannot be browsed" in CliRunner().invoke(app, ["check", str(config), "--browse"]).output


def test_an_export_added_by_hand_counts_once(tmp_path):
    config, file = write_config(tmp_path, FOLDER, {"LAB": {}}), tmp_path / "labs.csv"

    def add(text):
        file.write_text(text)
        return CliRunner().invoke(app, ["lab", "add", str(config), "--file", str(file)]).output.splitlines()

    assert "LAB: 3 added." in add(table({0: 1, 10: 2, 20: 3}))
    estimand.withdraw_lab(config, "LAB", format_time(T))
    assert "LAB: 1 revised, 2 already there." in add(table({0: 1, 10: 2, 20: 3.5}))
    assert "LAB: 1 withdrawn." in add(table({10: "2,Cancelled"}, "LAB,Status"))
    frame = pd.DataFrame({"sampled": pd.to_datetime([T, T + 30], unit="s", utc=True), "LAB": [1, 4]})
    assert estimand.add_labs(config, frame).counts == {"LAB": {"duplicate": 1, "added": 1}}
    with pytest.raises(InputError, match="no results for LAB"):
        estimand.add_labs(config, frame.rename(columns={"LAB": "OTHER"}))
