"""What users stored must open in every later release. formats/N.zip is a state folder that format N wrote.

write_format.py makes them. From format 2 on, each also holds its config and a backup.
"""

import asyncio
import dataclasses
import math
import zipfile
from contextlib import closing
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import pytest

import estimand
from estimand.config.loading import load_config
from estimand.config.root import Config
from estimand.engine.correction_state import CorrectionState
from estimand.engine.feature_pipeline import FeaturePipeline, PipelineState
from estimand.engine.lab_matching import features_at
from estimand.engine.model_runner import ModelRunner
from estimand.engine.sensor import SensorState
from estimand.offline.saved_models import baselines_of
from estimand.offline.scorecard import Baselines
from estimand.store.codec import encode, unpack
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
VERSIONS = sorted(int(path.stem) for path in FORMATS.glob("*.zip"))


def unpacked(version, folder):
    """Gives the config of that state folder."""
    with zipfile.ZipFile(FORMATS / f"{version}.zip") as archive:
        archive.extractall(folder)
    if version == 1:
        return Config.model_validate({"state": str(folder), "sensors": {"s": BATCH_SENSOR}})
    return load_config(folder / "plant.yaml")


def live_models(config):
    stores = [ModelStore(config, name) for name in config.sensors]
    return {store.sensor: store.load(store.live_id()) for store in stores}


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


@pytest.mark.parametrize("version", VERSIONS)
def test_a_state_folder_opens_whole_and_its_model_gives_the_same_values(tmp_path, version):
    config = unpacked(version, tmp_path)
    shelf = ModelStore(config, "s")
    model = shelf.load(shelf.live_id())
    assert baselines_of(config, "s", model).linear.inputs == model.inputs
    run = ModelRunner("s", config, model)
    with closing(State(tmp_path)) as state, closing(Record(tmp_path)) as record:
        assert [one.verdict for one in state.verdicts.outcomes("s", model.id)] == ["used", "used", "held"]
        assert len(state.checkpoints.correction("s", model.id).entries) == 3
        assert state.checkpoints.sensor("s").read().batches[0].id == "B9"
        assert "lab_added" in {event.action for event in state.audit.events()}
        for entry in state.ledger.entries("LAB"):
            run.labs.add(entry.lab)
        scans = [one for one in record.scans("s") if one.reading]
    assert len(scans) == 60
    assert [run.scan(one.reading).estimate.value for one in scans] == pytest.approx([s.estimate.value for s in scans])


def assert_same(found, stored):
    """Two stored objects, apart from rounding."""
    if dataclasses.is_dataclass(stored):
        found, stored = ([getattr(one, part.name) for part in dataclasses.fields(one)] for one in (found, stored))
    if isinstance(stored, tuple | list):
        for pair in zip(found, stored, strict=True):
            assert_same(*pair)
    else:
        assert found == pytest.approx(stored, abs=1e-9, nan_ok=True)


@pytest.mark.parametrize("version", VERSIONS)
def test_each_sensors_baselines_correction_and_checkpoint_open(tmp_path, version):
    config = unpacked(version, tmp_path)
    with closing(State(tmp_path)) as state:
        for name, model in live_models(config).items():
            assert baselines_of(config, name, model).linear.lab == model.lab
            assert state.checkpoints.correction(name, model.id).current.time > model.trained_until
            assert list(state.checkpoints.sensor(name).read().runners) == [model.id]


@pytest.mark.parametrize("version", VERSIONS)
def test_each_model_gives_the_recorded_estimates_and_the_stored_correction_again(tmp_path, version):
    config = unpacked(version, tmp_path)
    with closing(State(tmp_path)) as state, closing(Record(tmp_path)) as record:
        for name, model in live_models(config).items():
            runner = ModelRunner(name, config, model)
            for entry in state.ledger.entries(model.lab):
                runner.labs.add(entry.lab)
            scans = [one for one in record.scans(name) if one.reading]
            assert sum(one.estimate.value is not None for one in scans) > len(scans) / 2
            for one in scans:
                estimate = runner.scan(one.reading).estimate
                for number in "value", "uncorrected", "mode", "deviation":
                    assert_same(getattr(estimate, number), getattr(one.estimate, number))
            stored = state.checkpoints.correction(name, model.id)
            assert_same(runner.corrector.state.current.kalman_states, stored.current.kalman_states)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_filters_go_on_from_each_checkpoint_in_the_record_as_they_did_live(tmp_path, version):
    config = unpacked(version, tmp_path)
    with closing(Record(tmp_path)) as record:
        for name, model in live_models(config).items():
            settings = config.sensors[name]
            past = ModelPast(record, name, settings, model)
            valid = [one.reading.time for one in record.scans(name) if one.reading and one.estimate.value is not None]
            checkpoints = record.checkpoint_times(name, model.id, -math.inf, math.inf)
            assert checkpoints or version == 1
            for start in checkpoints:
                sampled = [time for time in valid if time >= start][::10]
                from_first, resumed = FeaturePipeline(model, settings), FeaturePipeline(model, settings)
                resumed.state = unpack(PipelineState, record.checkpoint(name, model.id, start))
                live = features_at(from_first, past.tables(-math.inf, math.inf), sampled)
                assert any(live)
                assert_same(features_at(resumed, past.tables(start, math.inf), sampled), live)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_backup_restores_the_models_the_labs_and_the_corrections(tmp_path, version):
    config, backup = unpacked(version, tmp_path / "old"), tmp_path / "old/plant.backup"
    if version == 1:  # which had no backups, so this is one made just after an upgrade
        estimand.backup(config, backup)
    restored = config.model_copy(update={"state": tmp_path / "new"})
    estimand.restore(restored, backup)
    models = live_models(config)
    assert encode(live_models(restored)) == encode(models)
    with closing(State(config.state)) as old, closing(State(restored.state)) as new:
        for name, model in models.items():
            assert encode(baselines_of(restored, name, model)) == encode(baselines_of(config, name, model))
            assert new.ledger.entries(model.lab) == old.ledger.entries(model.lab) != []
            assert new.verdicts.outcomes(name, model.id) == old.verdicts.outcomes(name, model.id) != []
            results = new.analyser_results.outcomes(name, model.id)
            assert results == old.analyser_results.outcomes(name, model.id)
            assert bool(results) == bool(model.analyser)
            correction = new.checkpoints.correction(name, model.id)
            assert encode(correction) == encode(old.checkpoints.correction(name, model.id))


def test_a_lab_sampled_under_format_1_gets_the_features_that_it_had_then(tmp_path):
    config = unpacked(1, tmp_path)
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
