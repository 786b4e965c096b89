import json
import os
from contextlib import closing
from dataclasses import replace
from stat import S_ISDIR

import numpy as np
import pytest

from estimand.errors import InputError
from estimand.store.audit import Event
from estimand.store.model_store import ModelStore
from estimand.store.state import State
from tests.support.units import column, column_model, config_of, estimates_of


def shelf_in(folder, **settings):
    return ModelStore(config_of(**settings).model_copy(update={"state": folder}), "q")


def test_a_stored_model_gives_the_same_estimates(tmp_path):
    saved = shelf_in(tmp_path).save(column_model())
    loaded = shelf_in(tmp_path).load(saved.id)
    before, after = (np.array([one[3:6] for one in estimates_of(column(), config_of(), m)]) for m in (saved, loaded))
    np.testing.assert_allclose(after, before, rtol=1e-12)


def test_only_the_first_model_goes_live_and_an_equal_one_is_not_kept_twice(tmp_path):
    shelf = shelf_in(tmp_path)
    first, again = shelf.save(column_model()), shelf.save(column_model())
    second = shelf.save(replace(column_model(), lab_overdue=1.0))
    assert shelf.ids() == [first.id, second.id]
    assert shelf.live_id() == first.id == again.id
    assert shelf.resolve("2") == second.id


@pytest.mark.parametrize(("name", "content"), [("arrays.bin", b"\0" * 99), ("model.json", b"{"), ("model.json", b"[]")])
def test_a_damaged_model_is_refused(tmp_path, name, content):
    shelf = shelf_in(tmp_path)
    saved = shelf.save(column_model())
    (shelf.folder / saved.id / name).write_bytes(content)
    with pytest.raises(InputError, match="cannot read this model"):
        shelf.load(saved.id)


def test_a_model_of_a_later_format_is_refused(tmp_path):
    shelf = shelf_in(tmp_path)
    saved = shelf.save(column_model())
    (shelf.folder / saved.id / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="a newer estimand"):
        shelf.load(saved.id)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"inputs": ["A", "B"]}, "needs the input C, D"), ({"every": "2min"}, "every: 1min"), ({"lab": "R"}, "lab Q")],
)
def test_a_model_is_refused_for_a_sensor_that_has_changed(tmp_path, change, message):
    saved = shelf_in(tmp_path).save(column_model())
    with pytest.raises(InputError, match=message):
        shelf_in(tmp_path, **change).load(saved.id)


def test_inputs_may_be_reordered_or_added_under_a_model():
    reordered = estimates_of(column(), config_of(inputs=["D", "C", "B", "A"]), column_model())
    assert reordered == estimates_of(column(), config_of(), column_model())


def test_a_model_and_its_promotion_are_synced_with_every_name_that_leads_to_them(tmp_path, monkeypatch):
    store, synced = shelf_in(tmp_path / "state"), {}

    def note_sync(descriptor):
        stat = os.fstat(descriptor)
        synced[stat.st_ino] = {entry.name for entry in os.scandir(descriptor)} if S_ISDIR(stat.st_mode) else None

    monkeypatch.setattr(os, "fsync", note_sync)
    store.save(column_model())
    second = store.save(replace(column_model(), lab_overdue=1.0))
    for path in tmp_path.rglob("*"):
        assert path.stat().st_ino in synced
        assert path.name in synced[path.parent.stat().st_ino]
    synced.clear()
    store.set_live(second.id)
    assert list(synced) == [(store.folder / "live").stat().st_ino, store.folder.stat().st_ino]


def test_a_sensors_model_events_are_found_without_reading_the_whole_trail(tmp_path):
    with closing(State(tmp_path)) as state:
        for number in range(2000):
            state.audit.add(Event(number, "lims", "lab_added", "q"))
        state.audit.add(fitted := Event(1.0, "ann", "model_fitted", "q", "1-00000000"))
        state.audit.add(fitted._replace(subject="other"))
        state.db.set_progress_handler(lambda: True, 1000)  # stops a query of over so many steps
        assert state.audit.of_models("q") == [fitted]
