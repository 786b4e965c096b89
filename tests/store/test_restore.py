"""What a restore adds, and what it leaves alone."""

import errno
import itertools
import os
import shutil
import stat
import zipfile
from pathlib import Path

import pytest

import estimand
from estimand.config.root import Config
from estimand.engine.correction_state import Verdict
from estimand.errors import InputError
from estimand.store.audit import Event
from estimand.store.database import transaction
from estimand.store.ledger import IngestResult
from estimand.store.lock import sole_daemon
from estimand.store.model_store import ModelStore
from estimand.store.polled_labs import PolledLab, Present, compare
from estimand.store.record_writer import RecordWriter
from estimand.store.state import State, note_change
from tests.support.backups import Machine, T
from tests.support.daemon import BATCH_SENSOR

DAEMONS_ROWS = (
    "INSERT INTO sensors VALUES ('q', '', x'00')",
    "INSERT INTO boot VALUES (1, 'boot', 1.0)",
    "INSERT INTO clock_skews VALUES ('source', 2.0, 1.0)",
    "INSERT INTO starts VALUES ('BATCH', 'B1', 1.0)",
)


@pytest.fixture
def first(tmp_path):
    return Machine(tmp_path / "first")


@pytest.fixture
def second(tmp_path):
    return Machine(tmp_path / "second")


def poll(machine, file, written, value):
    with machine.opened() as state:
        changes = compare(state.db, "Q", file, [PolledLab("Q", T + 500, None, value, file, written)]).changes
        state.polled_labs.take(changes, "broker", machine.config, Present(T + written, T + written, T + written))


@pytest.fixture
def full(first):
    """Has something in every table and folder."""
    old, new = first.fit(), first.fit(1, **{"yardsticks.bin": b"baselines", "renewed": b"", ".timer": b"t"})
    first.promote(new)
    first.receive(0, 1.5, at=10)
    first.use(old, 0)
    first.use(new, 0)
    poll(first, "a.csv", 600, 2.0)
    poll(first, "b.csv", 700, 2.5)
    first.sql(
        *DAEMONS_ROWS,
        f"INSERT INTO analyser_results VALUES ('q', '{new}', 'GC', 1.0, 2.0, 3.0, 'used', NULL, NULL, NULL)",
        f"INSERT INTO lost_labs VALUES ('q', '{new}', 1.0)",
        "INSERT INTO clock_jump VALUES (1.0, 2.0, 1)",
    )
    for name in "certificate/estimand.der", "certificate/estimand.key", "namespaces/dcs.json", "reports/fit.html":
        first.write(name, name.encode())
    first.write("client-ids/broker.json", b"{}")
    return first


def comparable(machine):
    files, tables = machine.contents()
    tables["audit"] = [row for row in tables["audit"] if row[2] != "state_restored"]
    tables["labs"] = [row[:6] + row[7:] for row in tables["labs"]]  # without the change number
    del tables["clock_jump"]
    return files, tables


def test_a_lost_folder_comes_back_whole(full):
    assert all(full.tables().values()), "a new table needs a row here, and its rule in a restore"
    file, before = full.backup(), comparable(full)
    shutil.rmtree(full.state)
    full.restore(file)
    assert comparable(full) == before
    assert stat.S_IMODE((full.state / "certificate" / "estimand.key").stat().st_mode) == 0o600
    assert full.events()[-1].action == "state_restored"


def test_a_states_own_backup_adds_nothing(full):
    before = full.contents()
    assert not full.restore(full.backup()).changed
    assert full.contents() == before


def test_another_machine_gets_no_client_id_and_keeps_its_own_files(full, second):
    second.write("certificate/estimand.der", b"its own")
    second.write("namespaces/dcs.json", b"its own")
    assert second.restore(full.backup()).files == ["reports/fit.html"]
    assert not (second.state / "client-ids").exists()
    assert second.files()["namespaces/dcs.json"] == b"its own"


def test_a_shared_folder_stays_open_to_its_group(full, second):
    second.state.mkdir(parents=True)
    second.state.chmod(0o2770)
    umask = os.umask(0o077)
    try:
        second.restore(full.backup())
    finally:
        os.umask(umask)
    assert all(path.stat().st_mode & stat.S_IRGRP for path in second.state.rglob("*"))
    assert (second.state / "state.db").stat().st_mode & stat.S_IWGRP
    assert stat.S_IMODE(full.file.stat().st_mode) == 0o600


def test_a_running_daemon_gets_models_and_labs_but_no_checkpoints(full, second):
    running = second.fit()
    with second.opened() as state, sole_daemon(second.state):
        restored = second.restore(full.backup())
        assert [lab.value for lab in state.ledger.changed(0, state.ledger.last_change())] == [1.5, 2.5]
    new = full.store.live_id()
    assert (restored.daemon_running, restored.promoted) == (True, {"q": new})
    assert (second.correction(running), second.correction(new)) == (None, 0)
    assert not any(second.tables()[table] for table in ("sensors", "boot", "starts", "listening", "last_labs"))
    assert "stop the daemon and restore again" in restored.notes[0]
    second.restore(full.file)
    assert second.correction(running) == 0


def test_an_overruled_file_does_not_come_back(full, second):
    second.restore(full.backup())
    poll(second, "a.csv", 800, 2.0)
    assert second.labs()[500] == 2.5


# Each step is (machine, how, value, when), and the result was sampled at 0.
HISTORIES = {
    "a revision": ([(0, "receive", 1.0, 10), (1, "receive", 1.0, 11), (0, "enter", 2.0, 20)], 2.0),
    "a withdrawal": ([(0, "receive", 1.0, 10), (1, "receive", 1.0, 11), (0, "enter", None, 20)], None),
    "two revisions": ([(0, "enter", 1.0, 10), (0, "enter", 2.0, 20), (1, "enter", 3.0, 30)], 3.0),
    "back again": ([(0, "enter", 1.0, 10), (1, "enter", 2.0, 20), (0, "enter", None, 30), (0, "enter", 1.0, 40)], 1.0),
    "a late delivery": ([(0, "receive", 1.0, 10), (0, "enter", 2.0, 20), (1, "receive", 1.0, 9000)], 2.0),
    "withdrawn before it came": ([(0, "receive", 1.0, 10), (0, "enter", None, 20), (1, "receive", 1.0, 9000)], None),
    "the lab has the last word": ([(0, "receive", 1.0, 10), (0, "enter", 2.0, 20), (1, "receive", 3.0, 30)], 3.0),
}


@pytest.mark.parametrize("history", HISTORIES)
def test_the_later_change_stands_in_either_direction(first, second, history):
    steps, value = HISTORIES[history]
    for machine, how, given, at in steps:
        getattr((first, second)[machine], how)(0, given, at)
    old = first.backup(), second.backup()
    for machine, file in itertools.product((first, second), old * 2):
        machine.restore(file)
    assert first.labs() == second.labs() == {0: value}
    assert not second.restore(first.backup()).changed
    assert not first.restore(second.backup()).changed


def test_the_later_report_stands_though_the_earlier_arrived_last(first, second):
    first.receive(0, 2.0, at=21, reported=20)
    second.receive(0, 1.0, at=900, reported=10)
    first.restore(second.backup())
    second.restore(first.backup())
    assert first.labs() == second.labs() == {0: 2.0}


def test_a_links_repeat_does_not_undo_a_restored_revision(first, second):
    for machine in first, second:
        machine.receive(0, 1.0, at=10)
    first.enter(0, 2.0, at=20)
    second.restore(first.backup())
    assert second.receive(0, 1.0, at=30) is IngestResult.DUPLICATE
    assert [(one.who, one.action) for one in second.events()][:-1] == [("broker", "lab_added"), ("ann", "lab_revised")]


def test_a_result_that_a_wrong_clock_dated_stays_moved(first, second):
    first.receive(None, 1.0, at=90_000)
    second.restore(first.backup())
    with first.opened() as state, transaction(state.db):
        state.ledger.redate(0, -89_000, T + 1010)
    first.restore(first.file)
    second.restore(first.backup())
    assert first.labs() == second.labs() == {1000: 1.0}


def test_an_undated_result_that_both_daemons_received_counts_once(first, second):
    for at, value in (0, 1.0), (200, 1.0), (4000, 2.0), (8000, 3.0):
        first.receive(None, value, at)
        if at:
            second.receive(None, value, at + 0.25)
    first.enter(4000, 2.5, at=9000)
    second.restore(first.backup())
    assert second.labs() == {0: 1.0, 200.25: 1.0, 4000.25: 2.5, 8000.25: 3.0}
    assert second.receive(None, 3.0, at=8010) is IngestResult.DUPLICATE
    assert not first.restore(second.backup()).changed


def test_a_gateways_repeat_is_the_same_result_for_a_daemon_that_started_later(first, second):
    for at in range(0, 3000, 100):
        first.receive(None, 1.0, at)
    second.receive(None, 1.0, at=2500)
    assert second.restore(first.backup()).labs_added == 0


def test_an_undated_result_waits_while_our_own_link_may_still_bring_it(first, second):
    second.receive(None, 1.0, at=0)
    first.receive(None, 2.0, at=5000)
    assert "Restore again once it has connected" in second.restore(first.backup()).notes[0]
    assert second.labs() == {0: 1.0}
    second.receive(None, 3.0, at=9000)
    second.restore(first.file)
    assert second.labs() == {0: 1.0, 5000: 2.0, 9000: 3.0}


def test_a_correction_from_other_sample_times_is_rebuilt_and_guarded(first, second):
    model = first.fit()
    first.receive(None, 1.0, at=0)
    first.use(model, 0)
    second.receive(None, 1.0, at=0.25)
    second.restore(first.backup())
    assert second.correction(model) is None
    with second.opened() as state:
        assert state.checkpoints.forgotten_lab("q", model, has_correction=False) == T + 0.25


def test_models_are_matched_by_their_checksums(first, second):
    theirs = [first.fit(variant) for variant in (0, 1, 2, 3)]
    ours = [second.fit(variant) for variant in (0, 2)]
    first.enter(0, 1.0, at=10)
    first.use(theirs[1], 0)
    first.promote(theirs[2])
    restored = second.restore(first.backup())
    renumbered = f"3{theirs[1][1:]}"
    assert second.store.ids() == [*ours, renumbered, theirs[3]]
    assert restored.models == {"q": [renumbered, theirs[3]]}
    assert second.store.live_id() == ours[1]
    assert second.store.load(renumbered).lab_overdue == 1e6 + 1
    assert second.correction(renumbered) == 0
    assert [one.detail for one in second.events() if one.action == "model_promoted"] == [
        f"{ours[1]}, in place of {ours[0]}"
    ]
    assert not first.restore(second.backup()).models


def test_the_later_promotion_stands_even_if_it_goes_back(first, second):
    old, new = first.fit(), first.fit(1)
    first.promote(new)
    second.restore(first.backup())
    second.promote(old)
    assert "later promotion" in second.restore(first.file).notes[0]
    first.restore(second.backup())
    assert first.store.live_id() == second.store.live_id() == old


def test_a_first_fit_is_no_promotion(first, second):
    first.fit()
    first.promote(promoted := first.fit(1))
    second.fit(2)
    second.restore(first.backup())
    assert second.store.live_id().endswith(promoted[1:])


def test_a_model_that_does_not_suit_the_config_is_not_promoted(tmp_path, first):
    first.fit()
    first.promote(first.fit(1))
    second = Machine(tmp_path / "second", every="2min")
    own = second.fit()
    assert "does not suit the config" in second.restore(first.backup()).notes[0]
    assert second.store.live_id() == own


def test_a_damaged_model_is_replaced(first):
    model = first.fit()
    file = first.backup()
    first.write(f"models/q/{model}/arrays.bin", b"")
    assert "was damaged" in first.restore(file).notes[0]
    assert first.store.load(model).id == model


def test_our_correction_stays_unless_it_lacks_results_for_want_of_scans(first, second):
    for machine in first, second:
        model = machine.fit()
        machine.enter(0, 1.0, at=10)
        machine.enter(60, 1.0, at=70)
    first.use(model, 0)
    second.use(model, 0, 60)
    second.restore(first.backup())
    assert second.correction(model) == 60
    second.use(model, 0, 60, verdict=Verdict.NO_INPUTS)
    second.restore(first.file)
    assert second.correction(model) == 0
    with second.opened() as state:
        assert [lab.sampled - T for lab in state.verdicts.pending("Q", "q", model)] == [60]


def test_the_audit_trails_merge_by_time_without_the_other_daemons_own_events(first, second):
    first.enter(0, 1.0, at=20)
    with first.opened() as state:
        state.audit.add(Event(T + 25, "daemon", "model_live", "q", "1-00000000"))
    for at in 10, 30:
        second.enter(at, 2.0, at)
    second.restore(first.backup())
    assert [one.time - T for one in second.events()[:-1]] == [10, 20, 30]


def spoil_index(machine):
    [(page,)] = machine.sql("SELECT rootpage FROM sqlite_master WHERE name = 'sqlite_autoindex_labs_1'")
    with (machine.state / "state.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)


def leave_only_the_log(machine):
    with machine.opened() as state:
        state.db.execute("DELETE FROM labs")
        log = (machine.state / "state.db-wal").read_bytes()
    (machine.state / "state.db").unlink()
    machine.write("state.db-wal", log)


LOSSES = {
    "missing": lambda machine: (machine.state / "state.db").unlink(),
    "emptied": lambda machine: machine.write("state.db", b""),
    "zeroed": lambda machine: machine.write("state.db", bytes(8192)),
    "stale log": leave_only_the_log,
    "index": spoil_index,
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_ledger_is_replaced_and_a_later_promotion_stays(first, monkeypatch, loss):
    monkeypatch.setattr("estimand.store.state.MAX_CREATION_SECONDS", 0.0)
    old, new = first.fit(), first.fit(1)
    first.promote(new)
    first.enter(0, 1.0, at=10)
    first.use(old, 0)
    file = first.backup()
    first.enter(60, 2.0, at=70)
    first.promote(old)
    os.utime(first.store.folder / "live", (2 * T, 2 * T))  # a file's time is coarser than the clock's
    RecordWriter(first.state).close()
    LOSSES[loss](first)
    with sole_daemon(first.state), pytest.raises(InputError, match="stop the daemon"):
        first.restore(file)
    first.restore(file)
    assert first.labs() == ({0: 1.0, 60: 2.0} if loss == "index" else {0: 1.0})
    assert (first.store.live_id(), first.correction(old)) == (old, 0)
    assert first.sql("PRAGMA integrity_check") == [("ok",)]
    assert bool(list(first.state.glob("state.db.damaged-*"))) == (loss != "missing")


@pytest.mark.parametrize("has_ledger", [False, True])
def test_a_restore_that_breaks_off_at_any_write_is_safe_and_can_be_repeated(tmp_path, full, monkeypatch, has_ledger):
    def target(name):
        machine = Machine(tmp_path / name)
        if has_ledger:
            machine.enter(90, 9.0, at=100)
        return machine

    file, whole = full.backup(), target("whole")
    whole.restore(file)
    for step in itertools.count():
        machine, calls = target(f"broken-{step}"), itertools.count()

        def fsync(_, calls=calls, step=step):
            if next(calls) == step:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)
        try:
            estimand.restore(machine.config, file)
            break
        except InputError as error:
            message = str(error)
        assert "No space left" in message
        assert all(machine.correction(model) == 0 for model in machine.store.ids())
        estimand.restore(machine.config, file)
        assert comparable(machine) == comparable(whole)
    assert step > 10


def test_a_state_of_format_1_is_backed_up_as_it_is_and_restored_in_todays(tmp_path):
    old, new = (Config.model_validate({"state": str(tmp_path / name), "sensors": {"s": BATCH_SENSOR}}) for name in "ab")
    with zipfile.ZipFile(Path(__file__).with_name("formats") / "1.zip") as archive:
        archive.extractall(old.state)
    before = (old.state / "state.db").read_bytes()
    assert estimand.backup(old, tmp_path / "file").labs == 3
    assert (old.state / "state.db").read_bytes() == before
    estimand.restore(new, tmp_path / "file")
    model = ModelStore(new, "s").load(ModelStore(old, "s").live_id())
    state = State(new.state)
    assert [one.verdict for one in state.verdicts.outcomes("s", model.id)] == ["used", "used", "held"]
    assert len(state.checkpoints.correction("s", model.id).entries) == 3
    assert state.checkpoints.sensor("s").read().batches[0].id == "B9"
    state.close()
    assert not estimand.restore(old, tmp_path / "file").changed


def test_a_pruned_model_comes_back_only_as_the_live_one(first, second):
    first.fit()
    pruned = first.fit(1)
    second.restore(first.backup())
    shutil.rmtree(first.store.folder / pruned)
    note_change(first.state, "model_pruned", "q", pruned)
    assert "was pruned here" in first.restore(second.backup()).notes[0]
    assert pruned not in first.store.ids()
    second.promote(pruned)
    assert first.restore(second.backup()).promoted == {"q": pruned}


def test_a_promotion_during_the_restore_stands(first, second):
    models = [first.fit(variant) for variant in range(3)]
    second.restore(first.backup())
    first.promote(models[1])

    def meanwhile(step, _):
        if step == "making the models live":
            second.promote(models[2])

    assert not estimand.restore(second.config, first.backup(), progress=meanwhile).promoted
    assert second.store.live_id() == models[2]
