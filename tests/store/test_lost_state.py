import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from estimand.cli.main import app
from estimand.store.database import DamagedFileError
from estimand.store.record_writer import RecordWriter
from estimand.store.state import State

SAMPLED = ("--sampled", "2025-03-01T00:00Z")


def without_tables(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as db:
        db.execute("VACUUM")


LOSSES = {
    "emptied": lambda path: path.write_bytes(b""),
    "missing": lambda path: path.unlink(),
    "without tables": without_tables,
    "zeroed": lambda path: path.write_bytes(bytes(8192)),
}


@pytest.fixture
def estimand(tmp_path, monkeypatch):
    monkeypatch.setattr("estimand.store.state.MAX_CREATION_SECONDS", 0.0)
    config = tmp_path / "plant.yaml"
    config.write_text("state: .\nsensors: {q: {inputs: [A], lab: Q, every: 1s}}\n")

    def run(*words):
        words = [str(config) if word is ... else word for word in words]
        return CliRunner().invoke(app, words, catch_exceptions=False).output

    run("lab", "add", ..., "Q", "1.5", *SAMPLED)
    return run


@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_ledger_stops_every_command_until_a_new_one_is_asked_for(tmp_path, estimand, loss):
    RecordWriter(tmp_path).close()
    LOSSES[loss](tmp_path / "state.db")
    for words in (
        ("lab", "add", ..., "Q", "2", *SAMPLED),
        ("lab", "list", ...),
        ("audit", ...),
        ("status", ...),
        ("models", ...),
        ("repair", ...),
    ):
        with pytest.raises(DamagedFileError, match=r"state\.db: .*; restore it .* --new-ledger"):
            estimand(*words)
    assert "begins afresh" in estimand("repair", ..., "--new-ledger")
    assert "ledger_started" in estimand("audit", ...)
    assert len(list(tmp_path.glob("state.db.damaged-*Z"))) == (loss != "missing")


def test_an_emptied_file_is_refused_before_the_first_run_too_and_keeps_its_log(tmp_path, estimand):
    (tmp_path / "state.db").write_bytes(b"")
    (tmp_path / "state.db-wal").write_bytes(b"the last commits")
    with pytest.raises(DamagedFileError, match="is empty"):
        State(tmp_path)
    assert (tmp_path / "state.db-wal").read_bytes() == b"the last commits"


def test_a_sound_ledger_is_never_replaced(estimand):
    assert "state.db is sound" in estimand("repair", ..., "--new-ledger")
    assert "1.5" in estimand("lab", "list", ...)
