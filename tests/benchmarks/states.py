"""State folders as a daemon would have left them, made without waiting for one.

One sensor really runs for `SCANS` scans. A longer record repeats those at earlier times, and every other sensor gets
a copy of the results.
"""

import shutil
from contextlib import closing
from functools import cache
from typing import NamedTuple

import numpy as np

from estimand.config.loading import load_config
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.sensor import Sensor
from estimand.engine.types import LabResult
from estimand.history.series import Series
from estimand.offline.saved_models import BASELINES_FILE, newest_model
from estimand.store.checkpoints import SensorCheckpoint
from estimand.store.database import transaction
from estimand.store.ledger import LedgerRow
from estimand.store.model_store import ModelStore
from estimand.store.record_checkpoints import CheckpointSchedule
from estimand.store.record_rows import ScanRow, SeriesKey
from estimand.store.record_writer import RecordWriter
from estimand.store.state import State
from estimand.store.verdicts import VerdictRow
from tests.benchmarks import plant
from tests.benchmarks.plant import LAB_DELAY, LAB_EVERY, inputs_of, simulate
from tests.support.playback import play

EVERY = 60  # seconds
YEAR = 365 * 1440  # scans
SCANS = YEAR // 100
FITTED = "fitted-long-ago"
END = 1_750_032_000.0  # of every record


class Run(NamedTuple):
    sensor: Sensor
    scans: list
    verdicts: list


@cache
def real_run(work):
    """Of an `auto` sensor, whose training ended over a year before."""
    folder = work / FITTED
    if not (folder / "state" / "plant" / "reports").exists():
        end = END - EVERY * (YEAR + 1)
        plant.command("fit", *plant.export(folder, "auto", EVERY, plant.TRAINING, kinds=1, end=end))
    config = load_config(folder / "plant.yaml")
    sensor = Sensor("s0", config, newest_model(config, "s0"))
    scheduler = DataClockScheduler(config, {"s0": sensor})
    x, quality = simulate(0, SCANS, run=1)
    times = END - EVERY * np.arange(SCANS)[::-1]
    for row in range(LAB_EVERY, SCANS - LAB_DELAY, LAB_EVERY):
        scheduler.report(LabResult("s0_lab", times.item(row), times.item(row + LAB_DELAY), quality.item(row)))
    scans = list(play(scheduler, {tag: Series(times, one) for tag, one in zip(inputs_of("s0"), x.T, strict=True)}))
    outcomes = [(one, scan) for scan in scans for one in scan.results[scan.estimate.model].outcomes]
    return Run(sensor, scans, [VerdictRow(outcome, scan.reading.time, True) for outcome, scan in outcomes])


def make_site(work, folder, sensors, repeats, last_scans=SCANS):
    """Each sensor's record has the `last_scans` of the run, and its ledger all the labs, both `repeats` times over."""
    run = real_run(work)
    plant.site(folder, [run.sensor.live.model], sensors, {"url": "mqtt://127.0.0.1"}, plant.over_mqtt, clock="data")
    config = load_config(folder / "plant.yaml")
    model_id = ModelStore(config, "s0").live_id()
    shutil.copy(next((work / FITTED).rglob(BASELINES_FILE)), ModelStore(config, "s0").folder / model_id)  # for a replay
    with closing(State(config.state)) as state, closing(RecordWriter(config.state)) as record:
        for name in config.sensors:
            sensor = Sensor(name, config, newest_model(config, name))
            for earlier in reversed(range(repeats)):
                shift = -earlier * SCANS * EVERY
                _add_labs(state, sensor, run.verdicts, shift)
                _add_scans(record, sensor, run.scans[-last_scans:], shift)
                record.maintain(config.record, END + shift)
            sensor.live.restore(run.sensor.live.checkpoint())
            with transaction(state.db):
                state.checkpoints.save_sensors([SensorCheckpoint.of(sensor, END)])
                state.checkpoints.save_correction(name, sensor.live.model.id, run.sensor.live.corrector.state)


def _add_labs(state, sensor, verdicts, shift):
    with transaction(state.db):
        for outcome, scan, live in verdicts:
            _, sampled, reported, value, _ = outcome.lab
            lab = LabResult(sensor.settings.lab, sampled + shift, reported + shift, value)
            state.sent_labs.ingest(LedgerRow(lab, "plant"), lab.reported, lab.reported)
            own = outcome._replace(sensor=sensor.name, model=sensor.live.model.id, lab=lab)
            state.verdicts.save([VerdictRow(own, scan + shift, live)])


def _add_scans(record, sensor, scans, shift):
    series, model = SeriesKey(sensor.name, sensor.settings.inputs, EVERY), sensor.live.model.id
    rows, checkpoints, schedule = [], [], CheckpointSchedule()
    for scan in scans:
        now = scan.reading.time + shift
        reading = scan.reading._replace(time=now, taken=(now,) * len(series.inputs))
        rows.append(ScanRow.of(series, scan.estimate._replace(time=now, model=model), reading, 0.0, {}))
        if not shift:
            checkpoints += [one._replace(sensor=sensor.name, model=model) for one in schedule.after(scan, EVERY)]
    record.append(rows, checkpoints)
