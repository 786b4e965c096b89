import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import estimand
from estimand.cli.main import app
from estimand.config.loading import load_config

ROWS = np.arange(60)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fermentations(count=8):
    """Sampled every 12 minutes, with two assays in every sixth row."""
    rng, runs = np.random.default_rng(0), []
    for number in range(count):
        feed = rng.uniform(4, 6) + rng.normal(0, 0.2, len(ROWS))
        titre = (feed.cumsum() / 10 + rng.normal(0, 0.05, len(ROWS))).round(2)
        run = {"Time (h)": (ROWS / 5).round(1), "Batch ID": number + 1, "FEED": feed.round(2)}
        run["CO2"] = (titre / 5 + rng.normal(0, 0.1, len(ROWS))).round(2)
        assays = {"TITRE": titre, "BIOMASS": 2 * titre + rng.normal(0, 1, len(ROWS)).round(1)}
        runs.append(pd.DataFrame(run | {tag: np.where(ROWS % 6 == 5, own, np.nan) for tag, own in assays.items()}))
    return pd.concat(runs, ignore_index=True)


def with_dates(table):
    return table.assign(time=pd.date_range("2025-03-01", periods=len(table), freq="12min", tz="UTC"))


def command(*arguments, code=0):
    done = CliRunner().invoke(app, arguments)
    assert done.exit_code == code, done.output
    return done.output + str(done.exception or "")


def written(table, *options):
    table.to_csv("runs.csv", index=False)
    said = command("init", "plant.yaml", "--history", "runs.csv", "--labs", "runs.csv", *options)
    return load_config(Path("plant.yaml")).sensors, said


def test_one_table_of_batches_goes_through_the_commands_that_init_suggests():
    sensors, said = written(fermentations(), "--lab", "TITRE")
    expected = {"inputs": ("FEED", "CO2"), "lab": "TITRE", "every": 720, "batch": {"id": "Batch ID"}}
    assert sensors["titre"].model_dump(exclude_defaults=True) == expected
    assert "times are made up" in said
    assert "fit on the batches before 7," in said
    Path("plant.yaml").write_text(Path("plant.yaml").read_text().replace("    lab:", "    model: pls\n    lab:"))
    fit, replay = (command(*shlex.split(line)) for line in re.findall(r"^  estimand (.*)", said, re.M))
    assert "from 6 batches" in fit
    assert "in-sample" not in replay
    assert set(pd.read_csv("plant-replay.csv").batch.dropna()) == {7, 8}


def test_the_sparse_columns_of_one_table_are_its_labs():
    sensors, _ = written(fermentations())
    assert {one.lab: one.inputs for one in sensors.values()} == dict.fromkeys(["BIOMASS", "TITRE"], ("FEED", "CO2"))


@pytest.mark.parametrize(("options", "every"), [((), 60), (("--every", "12min"), 720)])
def test_rows_without_times_are_a_scan_apart(options, every):
    sensors, said = written(fermentations().drop(columns="Time (h)"), "--lab", "TITRE", *options)
    assert sensors["titre"].every == every
    assert ("give it with --every" in said) == (not options)


def test_a_table_without_times_or_ids_is_explained():
    fermentations().drop(columns=["Time (h)", "Batch ID"]).to_csv("runs.csv", index=False)
    said = command("init", "plant.yaml", "--history", "runs.csv", "--labs", "runs.csv", "--lab", "TITRE", code=1)
    assert "no dates and no batch ids" in said


def test_an_unknown_unit_names_the_option():
    fermentations().rename(columns={"Time (h)": "Time"}).to_csv("runs.csv", index=False)
    arguments = "init", "plant.yaml", "--history", "runs.csv", "--labs", "runs.csv"
    assert "--elapsed-unit" in CliRunner().invoke(app, arguments).exception.args[0]
    command(*arguments, "--elapsed-unit", "h")
    assert load_config(Path("plant.yaml")).files.elapsed_unit == "h"


@pytest.mark.parametrize("name", ["hour", "X17"])
def test_an_age_that_resets_makes_a_batch_unit(name):
    table = with_dates(fermentations(5)).drop(columns=["Batch ID", "BIOMASS"]).rename(columns={"Time (h)": name})
    sensors, _ = written(table, "--lab", "TITRE")
    assert sensors["titre"].inputs == ("FEED", "CO2")
    assert sensors["titre"].batch.model_dump(exclude_defaults=True) == {"age": name, "age_unit": 3600}


def test_a_timer_in_a_continuous_unit_is_no_age_and_no_input():
    table = with_dates(fermentations()).drop(columns=["Batch ID", "BIOMASS", "CO2"])
    sensors, said = written(table.rename(columns={"Time (h)": "SINCE_WASH"}), "--lab", "TITRE")
    assert (sensors["titre"].batch, sensors["titre"].inputs) == (None, ("FEED",))
    assert "only the time since a start: SINCE_WASH" in said


def test_an_age_beside_the_id_keeps_a_first_batch_whose_start_is_not_seen():
    sensors, _ = written(with_dates(fermentations())[20:], "--lab", "TITRE")
    assert (sensors["titre"].batch.id, sensors["titre"].batch.age) == ("Batch ID", "Time (h)")


@pytest.mark.parametrize(("pause", "per_file"), [("1D", True), ("0D", False)])
def test_files_with_dates_are_batches_where_pauses_part_them(pause, per_file):
    table = with_dates(fermentations())
    table["time"] += table["Batch ID"] * pd.Timedelta(pause)
    table[["time", "TITRE"]].dropna().to_csv("labs.csv", index=False)
    for number, run in table.groupby("Batch ID"):
        run[["time", "FEED", "CO2"]].to_csv(f"{number}.csv", index=False)
    command("init", "plant.yaml", "--labs", "labs.csv", *(f"--history={number}.csv" for number in range(1, 9)))
    config = load_config(Path("plant.yaml"))
    assert config.files.batch_per_file == bool(config.sensors["titre"].batch) == per_file


def test_a_tag_that_follows_a_dense_lab_closely_is_no_copy_of_it():
    table = fermentations().drop(columns=["TITRE", "BIOMASS"])
    table["OUR"] = table.CO2 + np.random.default_rng(1).normal(0, 0.1, len(table))
    sensors, _ = written(table.assign(COPY=table.CO2 * 1000), "--lab", "CO2")
    assert sensors["co2"].inputs == ("FEED", "OUR")


def stepped(table, values):
    """The steps come a little later in each batch."""
    return np.array(values)[np.digitize(table.index % len(ROWS) - table["Batch ID"], [15, 35])]


@pytest.mark.parametrize(
    ("tag", "values", "is_phase"),
    [
        ("X1", ["Fill", "Grow", "Feed"], True),
        ("X1", [10, 20, 30], True),
        ("STEP_NO", [5, 120, 40], True),
        ("X1", [200, 350, 500], False),
        ("AIR_SP", [10, 20, 30], False),
        ("PUMP", [0, 1, 0], False),
    ],
)
def test_a_phase_goes_through_the_same_sequence_in_each_batch(tag, values, is_phase):
    table = fermentations()
    sensor = written(table.assign(**{tag: stepped(table, values)}), "--lab", "TITRE")[0]["titre"]
    assert (sensor.batch.phase, tag in sensor.inputs, sensor.grade) == (tag if is_phase else None, not is_phase, None)


@pytest.mark.parametrize(
    ("tag", "codes", "grade"), [("X1", "AB", "X1"), ("Recipe", [101, 205], "Recipe"), ("Operator", "AB", None)]
)
def test_a_code_that_is_constant_in_each_batch_is_the_grade(tag, codes, grade):
    table = fermentations()
    table[tag] = np.array(list(codes))[(table["Batch ID"] > 4).astype(int)]
    sensor = written(table, "--lab", "TITRE")[0]["titre"]
    assert (sensor.grade, sensor.batch.phase, sensor.inputs) == (grade, None, ("FEED", "CO2"))


def test_later_batches_replay_alike_with_the_training_alone_and_with_dates():
    sensor = {"inputs": ["FEED", "CO2"], "lab": "TITRE", "every": "12min", "batch": {"id": "Batch ID"}, "model": "pls"}
    config, table = {"sensors": {"s": sensor}}, fermentations(10)
    early, late = table[table["Batch ID"] <= 7], table[table["Batch ID"] > 7]
    fits = estimand.fit(config, early, early)
    idle = late[:1].assign(**{"Batch ID": 0})
    dated = with_dates(pd.concat([idle, late]).drop(columns="Time (h)"))

    def values(source):
        frame = estimand.replay(config, source, source, models=fits)
        return frame[frame.status == "good"].groupby("batch").head(50).value.to_numpy()

    together = values([early, late])
    assert len(together) == 150
    assert values(late) == pytest.approx(together, abs=0.05)
    assert values(dated) == pytest.approx(together, abs=0.5)
