"""What users stored must open in every later release. formats/N.zip is a state folder that format N wrote."""

import asyncio
import dataclasses
import zipfile
from contextlib import closing
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import pytest

from estimand.config.root import Config
from estimand.engine.correction import CorrectionState
from estimand.engine.model_runner import ModelRunner
from estimand.engine.sensor import SensorState
from estimand.offline.saved_models import baselines_of
from estimand.offline.scorecard import Baselines
from estimand.store.feature_rebuild import ModelPast
from estimand.store.lab_sources import LabMessage
from estimand.store.migrations import FORMAT
from estimand.store.model_store import ModelStore
from estimand.store.record import Record
from estimand.store.record_writer import RecordWriter
from estimand.store.state import State
from estimand.store.stored_names import STORED_TYPES
from tests.support.daemon import BATCH_SENSOR
from tests.support.links import Recorder, link_to, until

FORMATS = Path(__file__).with_name("formats")


def stored_fields(hint, found):
    if (dataclasses.is_dataclass(hint) or hasattr(hint, "_fields")) and hint.__name__ not in found:
        found[hint.__name__] = fields = get_type_hints(hint)
        for part in fields.values():
            stored_fields(part, found)
    for part in get_args(hint):
        stored_fields(part, found)
    return found


def listing():
    found = stored_fields(tuple[Baselines, SensorState, CorrectionState], {})
    for name, fields in found.items():
        assert list(STORED_TYPES[name].fields.values()) == list(fields), f"{name} has a field without a stored name"
    return "".join(f"{name}: {' '.join(fields)}\n" for name, fields in sorted(map(STORED_TYPES.get, found)))


def test_a_change_of_a_stored_field_needs_a_new_format():
    assert listing() == (FORMATS / f"{FORMAT}.txt").read_text()


@pytest.mark.parametrize("version", sorted(int(path.stem) for path in FORMATS.glob("*.zip")))
def test_a_state_folder_opens_whole_and_its_model_gives_the_same_values(tmp_path, version):
    with zipfile.ZipFile(FORMATS / f"{version}.zip") as archive:
        archive.extractall(tmp_path)
    config = Config.model_validate({"state": str(tmp_path), "sensors": {"s": BATCH_SENSOR}})
    shelf = ModelStore(config, "s")
    model = shelf.load(shelf.live_id())
    assert baselines_of(config, "s", model).linear.inputs == model.inputs
    run = ModelRunner("s", config, model)
    with closing(State(tmp_path)) as state, closing(Record(tmp_path)) as record:
        assert [one.verdict for one in state.ledger.outcomes("s", model.id)] == ["used", "used", "held"]
        assert len(state.checkpoints.correction("s", model.id).entries) == 3
        assert state.checkpoints.sensor("s").read().batches[0].id == "B9"
        assert "lab_added" in {event.action for event in state.audit.events()}
        for entry in state.ledger.entries("LAB"):
            run.labs.add(entry.lab)
        scans = [one for one in record.scans("s") if one.reading]
    assert len(scans) == 60
    assert [run.scan(one.reading).estimate.value for one in scans] == pytest.approx([s.estimate.value for s in scans])


def test_a_lab_sampled_under_format_1_gets_the_features_that_it_had_then(tmp_path):
    with zipfile.ZipFile(FORMATS / "1.zip") as archive:
        archive.extractall(tmp_path)
    config = Config.model_validate({"state": str(tmp_path), "sensors": {"s": BATCH_SENSOR}})
    models = ModelStore(config, "s")
    model = models.load(models.live_id())
    with closing(State(tmp_path)) as state, closing(RecordWriter(tmp_path)) as record:
        stored = {entry.lab.sampled: entry.features for entry in state.checkpoints.correction("s", model.id).entries}
        for converting in True, False:
            assert record.converting is converting
            rebuilt = ModelPast(record, "s", config.sensors["s"], model).features(stored)
            for sampled, features in stored.items():
                np.testing.assert_allclose(np.hstack(rebuilt[sampled][:6]), np.hstack(features[:6]), rtol=0, atol=1e-9)
            while record.converting:
                record.maintain(config.record, 0.0)


async def test_a_link_takes_over_its_last_results_of_format_1(tmp_path):
    (tmp_path / "state/plant/links").mkdir(parents=True)
    last = '[["LAB", ["LAB", 1.5, 100.0, 200.0], true], ["LAB\\n7", ["LAB", 2.5, null, 300.0], false]]'
    (tmp_path / "state/plant/links/c.json").write_text(f'{{"format": 1, "last": {last}}}')
    inbox, seen = link_to(tmp_path, {"url": "mqtt://127.0.0.1"}, {"LAB": {"topic": "lab"}}).lab_inbox, Recorder()
    await inbox.load(seen)
    inbox.put("LAB\n7", LabMessage("LAB", 2.5), redelivered=True)
    delivery = asyncio.create_task(inbox.deliver(seen))
    await until(lambda: not inbox.waiting)
    delivery.cancel()
    assert seen.labs == [LabMessage("LAB", 2.5, None, 300.0)]
    assert seen.last == {"LAB": LabMessage("LAB", 1.5, 100.0, 200.0), "LAB\n7": seen.labs[0]}
    assert not (tmp_path / "state/plant/links").exists()


@pytest.mark.parametrize("content", ["{", '{"format": 2}', '{"format": 1, "last": [1]}'])
async def test_a_damaged_file_of_last_results_is_reported_and_stops_nothing(tmp_path, caplog, content):
    (tmp_path / "state/plant/links").mkdir(parents=True)
    (tmp_path / "state/plant/links/c.json").write_text(content)
    inbox = link_to(tmp_path, {"url": "mqtt://127.0.0.1"}, {"LAB": {"topic": "lab"}}).lab_inbox
    await inbox.load(Recorder())
    assert (inbox.waiting, "cannot read" in caplog.text) == (0, True)
