import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from estimand.store.record import Record
from estimand.store.status import LIVE, DaemonStatus


def test_the_status_of_format_1_is_read_and_written_back(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("formats") / "1.zip") as archive:
        archive.extractall(tmp_path)
    with closing(Record(tmp_path)) as record:
        status = record.status()
        assert list(status.models["s"].values()) == [LIVE]
        assert [link.connects for link in status.links.values()] == [1]
        changed = replace(status, ticks=7, reload_fault="cannot read caf\udce9.yaml")
        assert DaemonStatus.from_json(changed.to_json()) == changed
