"""A state folder to back up and restore, with no daemon."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import estimand
from estimand.config.loading import load_config
from estimand.engine.correction_state import CorrectionState, LabOutcome, Verdict
from estimand.engine.types import LabResult
from estimand.store.database import transaction
from estimand.store.lab_sources import LabMessage
from estimand.store.ledger import LedgerRow, Repeats, TimeSource
from estimand.store.model_store import ModelStore
from estimand.store.state import State, note_change
from estimand.store.verdicts import VerdictRow
from tests.support.units import INPUTS, column_model

T = 1_750_000_000.0


class Machine:
    """Times are given in seconds after T."""

    def __init__(self, folder, sensor="q", host="broker.example", topic="r1", **settings):
        self.state, self.sensor, self.file = folder / "state", sensor, folder.with_suffix(".backup")
        self.config = load_config(
            {
                "state": str(self.state),
                "connections": {"broker": {"url": f"mqtt://{host}"}},
                "tags": {tag: {"connection": "broker", "topic": f"{topic}/{tag}"} for tag in [*INPUTS, "Q"]},
                "sensors": {sensor: {"inputs": INPUTS, "lab": "Q", "every": "1min", "model": "pls"} | settings},
            }
        )
        self.store = ModelStore(self.config, sensor)

    def backup(self):
        return estimand.backup(self.config, self.file).path

    def restore(self, file):
        """Also shows that a second restore changes nothing."""
        restored = estimand.restore(self.config, file)
        before = self.contents()
        assert not estimand.restore(self.config, file).changed
        assert self.contents() == before
        return restored

    def opened(self):
        return closing(State(self.state))

    def fit(self, variant=0, **extra_files):
        model_id = self.store.save(replace(column_model(), lab_overdue=1e6 + variant), extra_files).id
        note_change(self.state, "model_fitted", self.sensor, f"{model_id}, from h.csv")
        return model_id

    def promote(self, model_id):
        estimand.promote(self.config, self.sensor, model_id)

    def enter(self, sampled, value, at):
        with self.opened() as state:
            state.ledger.enter(LabResult("Q", T + sampled, T + at, value), "ann", T + at)

    def receive(self, sampled, value, at, reported=None):
        """Over the link. Without `sampled`, undated."""
        lab = LabResult("Q", T + (at if sampled is None else sampled), T + (reported or at), value)
        row = LedgerRow(lab, "broker", TimeSource.ASSUMED if sampled is None else TimeSource.GIVEN)
        with self.opened() as state, transaction(state.db):
            state.lab_sources.save_last("broker", "Q", LabMessage("Q", value))
            state.lab_sources.save_heard_until({"broker": T + at})
            sent_at = T + at if sampled is None else None
            return state.sent_labs.ingest(row, reported and T + reported, T + at, sent_at, Repeats.SOMETIMES)

    def use(self, model_id, *sample_times, verdict=Verdict.USED):
        """As the daemon saves it. The correction's horizon tells which one it is."""
        with self.opened() as state, transaction(state.db):
            labs = [state.ledger.find("Q", T + sampled).lab for sampled in sample_times]
            outcomes = [LabOutcome(self.sensor, model_id, lab, verdict) for lab in labs]
            state.verdicts.save(VerdictRow(one, one.lab.reported, True) for one in outcomes)
            correction = replace(CorrectionState.initial(column_model()), horizon=float(sample_times[-1]))
            state.checkpoints.save_correction(self.sensor, model_id, correction)

    def correction(self, model_id):
        with self.opened() as state:
            correction = state.checkpoints.correction(self.sensor, model_id)
        return correction and correction.horizon

    def labs(self):
        with self.opened() as state:
            return {row.lab.sampled - T: row.lab.value for row in state.ledger.entries("Q")}

    def events(self):
        with self.opened() as state:
            return state.audit.events()

    def sql(self, *statements):
        with self.opened() as state:
            return [state.db.execute(statement).fetchall() for statement in statements][-1]

    def tables(self):
        with closing(sqlite3.connect(self.state / "state.db")) as db:
            names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            return {name: db.execute(f"SELECT * FROM {name}").fetchall() for (name,) in names}

    def files(self):
        paths = (path for path in self.state.rglob("*") if not path.name.startswith("state.db"))
        return {str(path.relative_to(self.state)): path.is_file() and path.read_bytes() for path in paths}

    def contents(self):
        return self.files(), self.tables()

    def write(self, name, content):
        (self.state / name).parent.mkdir(parents=True, exist_ok=True)
        (self.state / name).write_bytes(content)
