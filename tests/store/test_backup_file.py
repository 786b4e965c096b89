"""Writing a backup, and the files that a restore refuses."""

import errno
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import zipfile
from contextlib import closing
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import estimand
from estimand.cli.main import app
from estimand.errors import InputError
from estimand.store.backup_file import MANIFEST, Manifest, new_backup
from estimand.store.database import DamagedFileError
from tests.support.backups import Machine


@pytest.fixture
def first(tmp_path):
    machine = Machine(tmp_path / "first")
    machine.fit()
    machine.enter(0, 1.5, at=10)
    return machine


def repacked(file, change=lambda members: None, **manifest_fields):
    """With a right checksum."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = Manifest.model_validate_json(members.pop(MANIFEST)).model_copy(update=manifest_fields)
    change(members)
    file.unlink()
    with new_backup(file, manifest) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def with_sql(statement):
    def change(members):
        with closing(sqlite3.connect(":memory:")) as db:
            db.deserialize(members["state.db"])
            db.executescript(statement)
            members["state.db"] = db.serialize()

    return lambda file: repacked(file, change)


def with_member(name, content=b"x"):
    return lambda file: repacked(file, lambda members: members.update({name: content}))


def with_model_file(name, change):
    def edit(members):
        member = next(one for one in members if one.endswith(name))
        members[member] = change(members[member])

    return lambda file: repacked(file, edit)


def flipped(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def link_named(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


FAULTS = {
    "missing": (lambda file: file.unlink(), "no such file"),
    "empty": (lambda file: file.write_bytes(b""), "not a file that"),
    "text": (lambda file: file.write_text("time,A\n" * 50), "not a file that"),
    "another zip": (lambda file: zipfile.ZipFile(file, "w").close(), "not a file that"),
    "truncated": (lambda file: file.write_bytes(file.read_bytes()[:-100]), "cut short"),
    "one bit": (flipped, "checksum"),
    "newer": (lambda file: repacked(file, format=3), "newer estimand"),
    "newer database": (with_sql("PRAGMA user_version = 3"), "newer estimand"),
    "newer model": (with_model_file("model.json", lambda text: text.replace(b": 2,", b": 3,", 1)), "newer estimand"),
    "damaged model": (with_model_file("arrays.bin", lambda numbers: numbers[1:]), "fails its checksum"),
    "no database": (lambda file: repacked(file, lambda members: members.pop("state.db")), "has no state.db"),
    "damaged database": (with_member("state.db", b"x" * 5000), "damaged"),
    "text as a value": (with_sql("UPDATE labs SET value = 'high'"), "a row of labs"),
    "impossible time": (with_sql("UPDATE labs SET sampled = 1e300"), "a row of labs"),
    "missing column": (with_sql("ALTER TABLE labs DROP COLUMN sent"), "damaged"),
    "trigger": (with_sql("CREATE TRIGGER t AFTER DELETE ON labs BEGIN SELECT 1; END"), "not estimand's"),
    "parent": (with_member("../outside"), "no place"),
    "parent inside": (with_member("reports/../../outside"), "no place"),
    "parent as a sensor": (with_member("models/../1-00000000/model.json"), "no place"),
    "parent as a file": (with_member("models/q/1-00000000/.."), "no place"),
    "endless number": (with_member(f"models/q/{'9' * 5000}-00000000/model.json"), "no place"),
    "absolute": (with_member("/reports/outside"), "no place"),
    "the record": (with_member("record.db"), "no place"),
    "link": (with_member(link_named("reports/link"), b"../../outside"), "a link"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_file_is_refused_with_nothing_changed(tmp_path, first, fault):
    spoil, message = FAULTS[fault]
    spoil(first.backup())
    used, unused = Machine(tmp_path / "used"), Machine(tmp_path / "unused")
    used.enter(5, 2.0, at=10)
    before = used.contents(), set(tmp_path.rglob("*"))
    for machine in used, unused:
        with pytest.raises(InputError, match=rf"first\.backup: .*{message}.* Nothing was changed"):
            estimand.restore(machine.config, first.file)
    assert (used.contents(), set(tmp_path.rglob("*"))) == before


@pytest.mark.parametrize(("limit", "value"), [("MAX_FILES", 3), ("MAX_FILE_BYTES", 10**5), ("MAX_TOTAL_BYTES", 10**6)])
def test_neither_command_passes_a_limit(tmp_path, first, monkeypatch, limit, value):
    first.write("reports/large.html", bytes(2 * 10**6))
    first.backup()
    monkeypatch.setattr(f"estimand.store.backup_file.{limit}", value)
    with pytest.raises(InputError, match=r"a backup (holds at most|allows)"):
        Machine(tmp_path / "second").restore(first.file)
    with pytest.raises(InputError, match=r"a backup (holds at most|allows)"):
        first.backup()


@pytest.mark.parametrize(
    ("other", "why"),
    [
        ({"sensor": "p"}, "has none of them"),
        ({"topic": "r2"}, "other topics"),
        ({"host": "b.example"}, "other servers"),
    ],
)
def test_another_plants_backup_is_refused(tmp_path, first, other, why):
    second = Machine(tmp_path / "second", **other)
    second.fit(1)
    before = second.contents()
    with pytest.raises(InputError, match=f"another plant's backup.*{why}"):
        second.restore(first.backup())
    assert second.contents() == before


def test_a_backup_that_the_disk_cannot_hold_is_refused(tmp_path, first, monkeypatch):
    first.write("reports/large.html", bytes(2 * 10**6))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(InputError, match="make room"):
        Machine(tmp_path / "second").restore(first.backup())
    assert not (tmp_path / "second").exists()


def test_a_partner_may_know_the_server_by_another_name(tmp_path, first):
    second = Machine(tmp_path / "second", host="alias.example")
    second.restore(first.backup())
    first.enter(60, 1.6, at=70)
    assert second.restore(first.backup()).labs_added == 1


def test_only_its_owner_can_read_it_from_the_first_byte(tmp_path, first):
    modes = set()

    def look(*_):
        modes.update(stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob(".estimand-backup-*/backup"))
        assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob(".estimand-backup-*")] == [0o700]

    first.backup().chmod(0o644)
    umask = os.umask(0)
    try:
        estimand.backup(first.config, first.file, progress=look)
    finally:
        os.umask(umask)
    assert modes == {0o600} == {stat.S_IMODE(first.file.stat().st_mode)}


def test_it_replaces_only_a_backup(tmp_path, first):
    first.file.write_text("notes")
    for target, message in (first.file, "not a backup"), (tmp_path, "not a file"), (tmp_path / "a" / "b", "no folder"):
        with pytest.raises(InputError, match=message):
            estimand.backup(first.config, target)
    assert first.file.read_text() == "notes"
    first.file.write_bytes(b"")
    first.file.write_bytes(first.backup().read_bytes()[:200])
    assert zipfile.is_zipfile(first.backup())


def test_a_full_disk_leaves_the_earlier_backup(tmp_path, first, monkeypatch):
    earlier = first.backup().read_bytes()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        first.backup()
    assert first.file.read_bytes() == earlier
    assert not list(tmp_path.glob(".*"))


def test_a_kill_leaves_the_earlier_backup_and_the_next_one_tidies_up(tmp_path, first):
    earlier = first.backup().read_bytes()
    config = {"state": str(first.state), "sensors": {"q": {"inputs": ["A"], "lab": "Q", "every": "1s"}}}
    die = "lambda step, _: 'models' in step and os._exit(9)"
    program = f"import os, estimand; estimand.backup({config}, {str(first.file)!r}, progress={die})"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 9
    assert first.file.read_bytes() == earlier
    assert list(tmp_path.glob(".*"))
    first.backup()
    assert not list(tmp_path.glob(".*"))


def test_an_empty_or_damaged_state_does_not_replace_a_backup(tmp_path, first):
    earlier = first.backup().read_bytes()
    with pytest.raises(InputError, match="no models or lab results"):
        estimand.backup(Machine(tmp_path / "second").config, first.file)
    content = (first.state / "state.db").read_bytes()
    first.write("state.db", content[:8192] + b"\xff" * (len(content) - 8192))
    with pytest.raises(DamagedFileError):
        first.backup()
    assert first.file.read_bytes() == earlier


def test_it_holds_no_record_link_or_other_file(tmp_path, first):
    for name in "record.db", "spare", "plant.yaml", "reports/fit.html", "reports/.fit.html.123":
        first.write(name, b"x")
    (first.state / "reports" / "link.html").symlink_to(first.state / "plant.yaml")
    estimand.backup(first.config, first.state / "reports" / "old.backup")
    with zipfile.ZipFile(first.backup()) as archive:
        names = {name for name in archive.namelist() if not name.startswith("models/")}
    assert names == {MANIFEST, "state.db", "reports/fit.html"}


def test_the_commands_say_what_they_did(tmp_path, monkeypatch):
    def run(*words):
        return CliRunner().invoke(app, words, catch_exceptions=False).output

    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text("sensors: {q: {inputs: [A], lab: Q, every: 1s}}\n")
    run("lab", "add", "a.yaml", "Q", "1.5", "--sampled", "2025-03-01T00:00Z")
    assert "0 models, 1 lab result" in run("backup", "a.yaml", "mon")
    assert "Restored 1 new lab result from" in run("restore", "b.yaml", "mon")
    assert "Nothing to add" in run("restore", "b.yaml", "mon")
    assert run("audit", "b.yaml").count("state_restored") == 1
    (tmp_path / "state" / "a" / "models" / "q" / "1-00000000").mkdir(parents=True)
    with pytest.raises(InputError, match="1-00000000: damaged, and left out"):
        run("backup", "a.yaml", "tue")
    assert "Nothing to add" in run("restore", "b.yaml", "tue")
