"""Write formats/N.zip, a state folder of the present format, with the real `estimand fit` and the real daemon.

    python -m tests.store.write_format

Run it once, just before the release that brings the format. It needs Mosquitto. Beside the state, the archive holds
the config, plant.yaml, and a backup, plant.backup.
"""

import json
import sqlite3
import sys
import tempfile
import uuid
import zipfile
from contextlib import chdir, closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import yaml

import estimand
from estimand.store.backup_origin import manifest_of
from estimand.store.disk_space import SPARE_FILE
from estimand.store.migrations import FORMAT
from estimand.store.record_packing import CHUNK_ROWS
from estimand.store.state import operator
from estimand.times import format_time
from tests.support import analysers, batches, daemon, units
from tests.support.daemon import EVERY, LATER, Plant, Site
from tests.support.mosquitto import Mosquitto
from tests.support.processes import wait_until

ARCHIVE = Path(__file__).resolve().with_name("formats") / f"{FORMAT}.zip"
# In place of this machine's.
HOST, USER, CONFIG, STATE = "plant-pc", "engineer", "/etc/estimand/plant.yaml", "/var/lib/estimand/plant"
SCANS_AFTER_RESTART = 40
LIVE_SCANS = CHUNK_ROWS + SCANS_AFTER_RESTART
FORMULAS = {"column_RATIO": {"formula": "column_C / column_D"}}
SENSORS = {
    "column": {
        "inputs": ["column_A", "column_B", "column_RATIO", "column_PUMPS"],
        "base": "column_A - 40",
        "grade": "column_GRADE",
        "gains": {"column_B": "negative"},
        "analyser": {"tag": "column_GC", "delay": "8min"},
        "max_step": 0.02,
    },
    "reactor": {
        "inputs": ["reactor_A", "reactor_B", "reactor_C"],
        "batch": {"id": "reactor_BATCH", "phase": "reactor_PHASE"},
        "model": "rbf-wpls",
    },
    "fermenter": {
        "inputs": ["fermenter_A", "fermenter_B", "fermenter_C"],
        "batch": {"id": "fermenter_BATCH"},
        "quality": "final",
        "model": "pls",
    },
}


def graded_column(scans=1200):
    """The grade and the number of pumps alternate. The analyser reads high, and leaps while the daemon runs."""
    random = np.random.default_rng(0)
    x, is_heavy = units.wander(random, scans, 4, 30), np.arange(scans) // 130 % 2
    truth = (
        10 + x[:, 0] - 0.5 * x[:, 1] + np.sin(x[:, 1]) + 2 * is_heavy + 0.2 * units.wander(random, scans, 1, 300)[:, 0]
    )
    bias = 0.4 + 2 * (np.arange(scans) > scans - 200)
    shown = analysers.held(truth + bias + 0.03 * random.normal(size=scans))
    grades = np.array(["light", "heavy"], dtype=object)[is_heavy]
    more = {"GC": shown, "GRADE": grades, "PUMPS": 1.0 + np.arange(scans) // 170 % 2}
    return units.unit_of(x + 50, truth, np.arange(22, scans, 20), random, delay=15, **more)


def tables_of(name, unit):
    """Its history and labs, by time. They end at LATER, 20 scans before the unit does, and so within a batch."""
    shift = LATER - unit.times[-20]
    history = pd.DataFrame({f"{name}_{tag}": one.values for tag, one in unit.history.items()}, unit.times + shift)
    labs = pd.DataFrame([(lab.sampled + shift, lab.reported + shift, lab.value) for lab in unit.labs])
    labs.columns = ["sampled", "reported", f"{name}_LAB"]
    return history.replace({"": "0"}).round(4).loc[:LATER], labs[labs.reported <= LATER].round(4)


def add_sensor(site, name, history, labs):
    """Wire it to the broker, and fit it to all but the last LIVE_SCANS."""
    outputs = [{"connection": "broker", "topic": f"out/{name}"}]
    site.config["sensors"][name] = SENSORS[name] | {"lab": f"{name}_LAB", "every": "1min", "outputs": outputs}
    site.config["tags"] |= {tag: {"connection": "broker", "topic": f"in/{name}", "field": tag} for tag in history}
    site.config["tags"][f"{name}_LAB"] = {"connection": "broker", "topic": f"lab/{name}"}
    site.write()
    past = history.iloc[:-LIVE_SCANS]
    past.rename(index=format_time).to_csv("history.csv", index_label="time")
    known = labs[labs.reported <= past.index[-1]].copy()
    known[["sampled", "reported"]] = known[["sampled", "reported"]].map(format_time)
    known.to_csv("labs.csv", index=False)
    files = "--history", "history.csv", "--labs", "labs.csv", "--report", "report.html"
    done = site.command("fit", ..., "--sensor", name, *files)
    assert done.returncode == 0, done.stderr


def play(site, plant, tables, rows):
    """The labs go first. The daemon holds each until its report time, so no scan can overtake one."""
    for name, (history, labs) in tables.items():
        scans = history.iloc[rows]
        for sampled, reported, value in labs[labs.reported.isin(scans.index)].to_numpy().tolist():
            times = {"sampled": format_time(sampled), "reported": format_time(reported)}
            plant.publish(f"lab/{name}", {"value": value} | times)
            wait_until(lambda: has_lab(site, f"{name}_LAB", sampled))  # noqa: B023
        for time, values in scans.to_dict("index").items():
            plant.publish(f"in/{name}", {"time": format_time(time)} | values)
        wait_until(lambda: format_time(time) in {one["time"] for one in plant.estimates(name)})  # noqa: B023


def has_lab(site, tag, sampled):
    with site.stored() as state:
        return any(entry.lab.sampled == sampled for entry in state.ledger.entries(tag))


def has_chunks(site):
    with closing(sqlite3.connect(site.state / "record.db")) as db:
        return db.execute("SELECT count(*) FROM chunks").fetchone()[0] > 0


def play_common_sensor(site, plant):
    """The sensor `s` has the same story in every format: 60 scans of batch B9, two labs that are used, and one held."""
    rows = [row | {"BATCH": "B9" if scan >= 3 else "0"} for scan, row in enumerate(daemon.wander(60, 1))]
    for age, error in (2, 0.0), (4, 0.2), (5, 4.0):
        plant.lab(daemon.quality(rows[round(age / EVERY)]) + error, LATER + age, LATER + 6)
    wait_until(lambda: len(site.ledger()) == 3)
    plant.play(rows)


def run_plant(broker):
    """Fit the sensors and run the daemon, in the working directory."""
    models = Path("models")
    daemon.fit_model(Path(), "batch", daemon.BATCH_SENSOR, 4880)
    (models / "continuous").mkdir()  # a Site begins with this model, which is not needed here
    site = Site(Path(), models, broker.url)
    site.add_sensor("s", "batch")
    site.config["clock"] = "data"
    site.config["tags"] |= FORMULAS
    simulated = {"column": graded_column(), "reactor": batches.phased(0, 18), "fermenter": batches.fermenter(0, 25)}
    tables = {name: tables_of(name, unit) for name, unit in simulated.items()}
    for name, (history, labs) in tables.items():
        add_sensor(site, name, history, labs)

    with Plant(broker.port) as plant:
        try:
            site.start()
            play(site, plant, tables, slice(-LIVE_SCANS, -SCANS_AFTER_RESTART))
            wait_until(lambda: has_chunks(site))
            # A restart gives each model a pipeline checkpoint with warm filters.
            assert site.stop() == 0, site.log
            site.start()
            play(site, plant, tables, slice(-SCANS_AFTER_RESTART, None))
            play_common_sensor(site, plant)
            assert site.stop() == 0, site.log
        finally:
            site.kill()
    return site


def replace_machine_names(site):
    with site.stored() as state:
        state.db.execute("UPDATE audit SET who = ? WHERE who = ?", (USER, operator()))
        state.db.execute("UPDATE audit SET subject = ? WHERE action = 'config_loaded'", (CONFIG,))
        state.db.execute("UPDATE boot SET boot_id = ?", (str(uuid.UUID(int=0)),))
        state.db.execute("VACUUM")  # or the old text would stay in the file
    for file in site.state.glob("client-ids/*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"place": f"{HOST}\n{STATE}\n{file.stem}"}))


def add_config_and_backup(site):
    (site.state / "plant.yaml").write_text(yaml.safe_dump(site.config | {"state": "."}))
    manifest = manifest_of(site.loaded()).model_copy(update={"host": HOST, "state": STATE})
    with patch("estimand.store.backup.manifest_of", return_value=manifest):
        estimand.backup(site.file, site.state / "plant.backup")


def main():
    if ARCHIVE.exists():
        sys.exit(f"{ARCHIVE} exists, and a released format's folder is never written again")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Mosquitto(Path(folder)) as broker:
        site = run_plant(broker)
        replace_machine_names(site)
        add_config_and_backup(site)
        (site.state / SPARE_FILE).unlink()  # it only holds room on the disk
        files = {path.relative_to(site.state): path for path in sorted(site.state.rglob("*")) if path.is_file()}
        for name, path in files.items():
            assert folder.encode() not in path.read_bytes(), f"{name} holds a path of this machine"
        with zipfile.ZipFile(ARCHIVE, "x", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
            for name, path in files.items():
                archive.write(path, name)
    print(f"wrote {ARCHIVE}, {ARCHIVE.stat().st_size // 1000} kB; now run tests/store/test_formats.py")


if __name__ == "__main__":
    main()
