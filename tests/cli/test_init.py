import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from estimand.cli.init import init
from estimand.cli.main import app
from estimand.config.files import Files
from estimand.config.formula import parse_formula
from estimand.config.loading import load_config
from estimand.errors import InputError
from tests.support.schema import SCHEMA, complaints, parsed

FILES = ["--history", "history.csv", "--labs", "labs.csv"]
ROWS = np.arange(1200)
DRAWN = ROWS[5::20]
NOISE = np.random.default_rng(0).normal(size=(4, len(ROWS)))
A, B = NOISE[:2].cumsum(axis=1).round(3)
Q = (A - B + NOISE[2]).round(2)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(tags=(), labs=(), step="1min", stamps="%Y-%m-%dT%H:%M:%SZ"):
    times = pd.date_range("2024-02-01", periods=len(ROWS) + 10, freq=step).strftime(stamps)
    pd.DataFrame({"time": times[ROWS], "A": A, "B": B, **dict(tags)}).to_csv("history.csv", index=False)
    results = {"sampled": times[DRAWN], "reported": times[DRAWN + 7], "Q": Q[DRAWN], **dict(labs)}
    pd.DataFrame(results).to_csv("labs.csv", index=False)


def estimand(*arguments):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def written(*options):
    said = estimand("init", "plant.yaml", *FILES, *options)
    assert complaints(parsed(Path("plant.yaml").read_text())) == []
    return load_config(Path("plant.yaml")), said


def held(rows):
    return pd.Series(Q[DRAWN], rows).reindex(ROWS).ffill().to_numpy()


def test_the_config_fits_as_it_stands_and_fit_shows_a_troubled_tag():
    save({"C": np.where(ROWS % 10, NOISE[3].round(2).astype(str), "Bad"), "DEAD": "Bad"})
    config, said = written()
    assert config.sensors["q"].model_dump(exclude_defaults=True) == {"inputs": ("A", "B", "C"), "lab": "Q", "every": 60}
    assert re.search(r"^C +2024-02-01 +20h +1200 +120 +- +-$", said, re.M)
    # One model alone keeps the test quick.
    Path("plant.yaml").write_text(Path("plant.yaml").read_text().replace("    lab:", "    model: pls\n    lab:"))
    said = estimand("fit", "plant.yaml", *FILES)
    assert re.findall(r"^(\w) +2024-02-01", said, re.M) == ["C"]
    assert re.search(r"q: model \S+, live", said)


@pytest.mark.parametrize(
    ("values", "why"),
    [
        (7.5, "constant"),
        (np.where(ROWS % 50 < 25, "Open", "Closed"), "text or bad samples"),
        (np.where(ROWS % 4, "Bad", NOISE[3].astype(str)), "bad or silent"),
        (np.where(ROWS < 200, NOISE[3], np.nan), "bad or silent"),
        (np.where(ROWS > 400, NOISE[3], np.nan), "starts late"),
        (ROWS * 1e9 + 1e11, "only ever rises"),
        (held(DRAWN), "a copy of the lab Q"),
        (held(DRAWN + 7), "a copy of the lab Q"),
        ((held(DRAWN + 12) * 1.8 + 32).round(), "a copy of the lab Q"),
        (np.interp(ROWS, DRAWN, Q[DRAWN]), "a copy of the lab Q"),
    ],
)
def test_an_unusable_tag_is_left_out_with_its_reason(values, why):
    save({"X": values})
    config, said = written()
    assert config.sensors["q"].inputs == ("A", "B")
    assert re.search(f"{why}.*: X", said)
    assert re.search(f"{why}.*: X", Path("plant.yaml").read_text())


def test_an_analyser_stays_and_the_labs_own_column_goes():
    save({"ANALYSER": Q + 0.3 * NOISE[3], "q": Q})
    assert written()[0].sensors["q"].inputs == ("A", "B", "ANALYSER")


def test_a_sensor_for_each_lab_with_enough_results():
    rare = np.where(np.arange(len(DRAWN)) < 14, NOISE[3, DRAWN], np.nan)
    save({"r_2": NOISE[3]}, {"R 2": Q[DRAWN] ** 2, "RARE": rare, "Sample no": DRAWN + 9000, "SAME": 1})
    config, said = written()
    assert {name: one.lab for name, one in config.sensors.items()} == {"q": "Q", "r_2_2": "R 2"}
    assert "fewer than 15 results: RARE" in said


def test_one_file_for_both_needs_the_lab_named():
    save({"Q": Q})
    both = ["init", "plant.yaml", "--history", "history.csv", "--labs", "history.csv"]
    with pytest.raises(InputError, match="--lab"):
        estimand(*both)
    assert not Path("plant.yaml").exists()
    estimand(*both, "--lab", "Q")
    assert load_config(Path("plant.yaml")).sensors["q"].inputs == ("A", "B")


@pytest.mark.parametrize(
    ("name", "values", "evident"),
    [
        ("R1.BatchNo", 1001 + ROWS // 100, True),
        ("R1.ID", [f"B24-{row // 100:03}" for row in ROWS], True),
        ("R1.ID", np.where(ROWS % 100 < 10, 0, 1 + ROWS // 100), True),
        ("DAY", 1 + ROWS // 100, False),
        ("BATCH_STEP", 1 + ROWS // 20 % 8, False),
        ("BATCH_TIME", ROWS % 100, False),
    ],
)
def test_a_batch_id_is_taken_only_where_it_is_evident(name, values, evident):
    save({name: values})
    assert written()[0].text_tags == ({name} if evident else set())


def test_two_batch_ids_wait_for_a_choice():
    save({"BATCH1": 1 + ROWS // 100, "BATCH2": 1 + ROWS // 150})
    config, said = written()
    assert (config.text_tags, config.sensors["q"].inputs) == (set(), ("A", "B"))
    assert "--batch chooses one: BATCH1, BATCH2" in said
    Path("plant.yaml").unlink()
    assert written("--batch", "batch2")[0].text_tags == {"BATCH2"}


@pytest.mark.parametrize(("step", "every"), [("1s", 1), ("58s", 60), ("2h", 7200)])
def test_every_follows_the_history(step, every):
    save(step=step)
    assert written()[0].sensors["q"].every == every


def test_any_name_survives_the_yaml():
    names = [
        "NO",
        "null",
        "~",
        "0123",
        "1e3",
        "a: b",
        "#1",
        "[x]",
        "a,b",
        "*p",
        "<<",
        "<r>",
        "'q\"",
        "\\\\PI\\T°",
        "“温度”",
    ]
    noise = np.random.default_rng(1).normal(size=(len(names), len(ROWS)))
    save([*zip(names, noise, strict=True), ("\x1b[2J", NOISE[3])], {"Y: {%}": Q[DRAWN] ** 2})
    config, said = written()
    assert [(one.lab, one.inputs) for one in config.sensors.values()] == [
        (y, ("A", "B", *names)) for y in ("Q", "Y: {%}")
    ]
    assert parsed(Path("plant.yaml").read_text())["sensors"]["q"]["inputs"] == ["A", "B", *names]
    assert "\x1b" not in said


def test_an_ambiguous_file_names_the_option_and_the_config_keeps_it():
    save(stamps="%d/%m/%Y %H:%M")
    options = []
    for option, value in (("--timezone", "Europe/Berlin"), ("--date-order", "dmy")):
        with pytest.raises(InputError, match=f"set {option} to"):
            written(*options)
        options += [option, value]
    config = written(*options, "--good-quality", "0")[0]
    assert (config.timezone, config.files) == ("Europe/Berlin", Files(date_order="dmy", good_quality=("0",)))


def test_each_setting_of_the_files_is_an_option_and_is_checked():
    assert set(Files.model_fields) <= set(inspect.signature(init).parameters)
    with pytest.raises(InputError, match="--date-order: 'DMY' is not a choice; did you mean 'dmy'"):
        written("--date-order", "DMY")


def test_the_hints_are_a_config_once_their_signs_are_gone():
    save()
    written()
    text = Path("plant.yaml").read_text()
    Path("plant.yaml").write_text(re.sub(r"(?m)^( *)# (?=  |connections:|tags:|outputs:)", r"\1", text))
    config = load_config(Path("plant.yaml"))
    assert (list(config.tags), config.sensors["q"].outputs[0].topic) == (["A", "Q"], "estimates/q")


def test_the_modeline_names_a_schema_beside_it_and_nothing_is_overwritten():
    save()
    written()
    before = Path("plant.yaml").read_text()
    assert Path(re.match(r"# yaml-language-server: \$schema=(.*)", before)[1]).read_text() == SCHEMA.read_text()
    with pytest.raises(InputError, match="never overwrites"):
        written("--timezone", "UTC")
    assert Path("plant.yaml").read_text() == before


def test_hundreds_of_tags_print_little_and_the_worst_are_shown():
    noise = np.random.default_rng(2).normal(size=(300, len(ROWS))).round(2)
    save({f"T{n}": values if n % 2 else 1 for n, values in enumerate(noise)} | {"LAST": "Bad"})
    lines = written()[1].splitlines()
    assert len(lines) < 70
    assert max(len(line) for line in lines if not line.startswith("  estimand ")) <= 80
    assert any(line.startswith("LAST ") for line in lines)


DOWN = (ROWS >= 500) & (ROWS < 560)
CAMPAIGNS = np.array([0, 2, 1, 0, 1, 2, 0, 2, 1, 2, 0, 1])[ROWS // 100]
OFFSETS = np.array([0.0, 12.0, -9.0])[CAMPAIGNS]


@pytest.mark.parametrize("name", ["FEED", "FI-101.PV", "not", "min", "a: 'b' \"c\" #1", "Zulauf Öl"])
def test_a_shutdown_gives_a_formula_for_running(name):
    save({name: np.where(DOWN, 0.5, 80) + NOISE[3] / 10, "T": np.where(DOWN, 140, 180) + NOISE[2]})
    config, said = written()
    formula = parse_formula(config.sensors["q"].running)
    assert formula.names == [name]
    assert formula.text.endswith(" > 20")
    assert "Down from 2024-02-01T08:20:00Z to 2024-02-01T09:19:00Z" in said


@pytest.mark.parametrize(
    "values",
    [
        np.where(DOWN, 0.0, 80 + NOISE[3]),  # a side stream, while the rest goes on and is sampled
        np.where(DOWN, -9999, 80 + NOISE[3]),
        np.where(ROWS % 200 == 0, 0.0, 80 + NOISE[3]),
        np.where(ROWS // 100 % 3, 80 + NOISE[3], 0.0),
    ],
)
def test_a_tag_that_falls_to_zero_alone_is_no_shutdown(values):
    save({"X": values})
    assert written()[0].sensors["q"].running is None


@pytest.mark.parametrize("codes", [["Arab Light", "WTI", "Brent"], [101, 102, 103], [0, 1, 2], ["7", "8", "8A"]])
def test_a_grade_takes_the_place_of_an_input(codes):
    save({"X": np.array(codes)[CAMPAIGNS]}, {"Q": (Q + OFFSETS)[DRAWN], "R": (A + NOISE[3])[DRAWN]})
    config, said = written()
    assert [(one.grade, one.inputs) for one in config.sensors.values()] == [("X", ("A", "B")), (None, ("A", "B"))]
    assert "Left out" not in said


@pytest.mark.parametrize(
    ("tags", "effect"),
    [
        ({"MODE": np.array(["AUTO", "MAN", "CAS"])[CAMPAIGNS]}, 0),
        ({"X": 60 + 10 * CAMPAIGNS}, 8 * CAMPAIGNS),
        ({"TC1.SP": 60 + 10 * CAMPAIGNS}, OFFSETS),
        ({"X": 60 + 10 * CAMPAIGNS, "Y": 60 + 10 * CAMPAIGNS + NOISE[3] / 2}, OFFSETS),
        ({"X": np.round(2 * np.sin(ROWS / 60))}, 3 * np.round(2 * np.sin(ROWS / 60)) ** 2),
    ],
)
def test_a_mode_a_set_point_or_a_coarse_instrument_is_no_grade(tags, effect):
    save(tags, {"Q": (Q + effect)[DRAWN]})
    assert written()[0].sensors["q"].grade is None


def test_a_batchs_recipe_is_its_grade_and_its_phase_is_not():
    phases = np.array(["FILL", "REACT", "COOL", "DRAIN"])[ROWS // 25 % 4]
    tags = {"BATCH": 1 + ROWS // 100, "STEP": phases, "X": np.array(["K", "L", "M"])[CAMPAIGNS]}
    save(tags, {"Q": (Q + OFFSETS + 30 * (phases == "COOL"))[DRAWN]})
    assert written()[0].sensors["q"].grade == "X"


def test_a_held_analyser_is_no_input():
    save({"GC": (A - B + NOISE[3] / 10 + 0.5)[np.maximum(ROWS // 5 * 5 - 10, 0)]}, {"Q": (A - B)[DRAWN]})
    config, said = written()
    assert config.sensors["q"].inputs == ("A", "B")
    assert "GC looks like an analyser" in said
    Path("plant.yaml").write_text(Path("plant.yaml").read_text().replace("# analyser:", "analyser:"))
    analyser = load_config(Path("plant.yaml")).sensors["q"].analyser
    assert (analyser.tag, analyser.delay) == ("GC", 600)


@pytest.mark.parametrize(
    "tags",
    [
        {"BATCH": 1 + ROWS // 100},
        {"FEED": np.where(DOWN, 0, 80 + NOISE[3]), "T": 180 - 40 * DOWN + NOISE[2], "CRUDE": 101 + CAMPAIGNS},
    ],
)
def test_the_suggested_fit_and_replay_work_as_printed(tags):
    save(tags, {"Q": (Q + OFFSETS)[DRAWN]}, stamps="%Y-%m-%d %H:%M")
    Path("history.csv").rename("my history.csv")
    files = ["--history", "my history.csv", "--labs", "labs.csv"]
    said = estimand("init", "my plant/a.yaml", *files, "--timezone", "Asia/Kolkata")
    config = Path("my plant/a.yaml")
    config.write_text(config.read_text().replace("    lab:", "    model: pls\n    lab:"))
    fit, replay = (shlex.split(line)[1:] for line in said.splitlines() if line.startswith("  estimand"))
    assert re.search(r"Fitted on 4\d labs", estimand(*fit))
    assert re.search(r"on 1\d labs, each scored", estimand(*replay))


def test_with_few_labs_none_is_held_out():
    save(labs={"Q": np.where(DRAWN < 400, Q[DRAWN], np.nan)})
    assert written()[1].endswith("any out:\n  estimand fit plant.yaml --history history.csv --labs labs.csv\n")
