"""The pages as `fit` and `replay` write them, for small simulated plants."""

import base64
import csv
import re
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from estimand.cli.main import app
from estimand.errors import InputError
from estimand.offline.scorecard import Scorecard
from estimand.report import page, time_charts
from estimand.report.scores import scores
from estimand.times import format_time

START = 1_704_067_200
ODD = r"$\x$<b>温度"


def estimand(*words):
    return CliRunner().invoke(app, [str(word) for word in words])


def plant(folder, sensors, history, labs):
    """Gives the arguments that name its files. The tables' rows start with a minute."""
    (folder / "plant.yaml").write_text(yaml.safe_dump({"sensors": sensors}, sort_keys=False))
    for name, (header, *rows) in {"history.csv": history, "labs.csv": labs}.items():
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *([format_time(START + 60 * at), *rest] for at, *rest in rows)])
    return folder / "plant.yaml", "--history", folder / "history.csv", "--labs", folder / "labs.csv"


def column(folder, names=("sharp",)):
    """ODD follows A and falls with <i>; WALK is a random walk that they know nothing of."""
    random = np.random.default_rng(1)
    x = random.normal(size=(150, 2)).repeat(10, axis=0) + random.normal(0, 0.01, (1500, 2))
    quality, walk = 20 + 2 * x[:, 0] - x[:, 1] + random.normal(0, 0.1, 1500), random.normal(size=1500).cumsum()
    quality[305] = 9999
    common = {"inputs": ["A", "<i>"], "every": "1min", "model": "pls"}
    sensors = {
        "sharp": common | {"lab": ODD, "limits": [0, 100]},
        "useless": common | {"lab": "WALK", "correction": "none"},
        "starved": common | {"lab": "RARE"},
    }
    labs = [[at, quality[at], walk[at], 1 if at < 50 else ""] for at in range(5, 1500, 10)]
    history = [["time", "A", "<i>"], *([at, *row] for at, row in enumerate(x))]
    return plant(folder, {name: sensors[name] for name in names}, history, [["sampled", ODD, "WALK", "RARE"], *labs])


def reactor(folder, lab_ages, **settings):
    random, history, labs = np.random.default_rng(2), [["time", "BATCH", "FEED"], [0, 0, 0]], [["sampled", "Q"]]
    for batch in range(24):
        start, feed = 10 + 300 * batch, random.uniform(1, 2) + random.normal(0, 0.1, 31)
        history += [[start + age, f"$<b>{batch}$", feed[age]] for age in range(31)] + [[start + 31, 0, 0]]
        labs += [[start + age, 5 + feed[: age + 1].sum() + random.normal(0, 0.1)] for age in lab_ages]
    sensor = {"inputs": ["FEED"], "lab": "Q", "every": "1min", "batch": {"id": "BATCH"}, "model": "pls"}
    return plant(folder, {"q": sensor | settings}, history, labs)


def until(minute):
    return "--until", format_time(START + 60 * minute)


def written(result):
    html = Path(re.search(r"^Report: (.+)$", result.stdout, re.MULTILINE)[1]).read_text(encoding="utf-8")
    assert "could not be drawn" not in html
    return html


def words(html):
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", html)).split())


def figure_texts(html):
    images = (ElementTree.fromstring(base64.b64decode(one)) for one in re.findall(r'base64,([^"]+)', html))
    return {text.text for image in images for text in image.findall(".//{*}text")}


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setattr("estimand.training.fit_all.MAX_JOBS", 1)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    files = column(tmp_path_factory.mktemp("column"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("estimand.training.fit_all.MAX_JOBS", 1)
        return files, estimand("fit", *files, *until(1100))


def test_a_fit_page_gives_the_printed_verdict_the_gain_signs_and_the_labs_left_out(fitted):
    files, result = fitted
    text = words(written(result))
    assert len(list(files[0].parent.glob("state/plant/reports/sharp-1-*.html"))) == 1
    assert f"This sensor {page.number(float(re.search(r'RMSE ([0-9.]+)', result.stdout)[1]))}" in text
    assert float(re.search(r" A [\d.]+ \+ raises (\S+)", text)[1]) == pytest.approx(2, abs=0.2)
    assert float(re.search(r" <i> [\d.]+ − lowers (\S+)", text)[1]) == pytest.approx(-1, abs=0.2)
    assert "2024-01-01T05:05:00Z 9999 outside the tag's range" in text


def test_names_stay_text_and_the_page_needs_nothing_else(fitted):
    html = written(fitted[1])
    assert ODD in words(html)
    assert ODD in figure_texts(html)
    assert not re.search(r"<(b|i|script|link)\b|url\(|@import", html)
    assert all(address.startswith(("data:", "#")) for address in re.findall(r'(?:src|href)="([^"]*)', html))


def test_each_of_several_sensors_is_linked_from_the_top_with_its_verdict(tmp_path):
    html = written(estimand("fit", *column(tmp_path, ("sharp", "useless", "starved"))))
    overview = words(html.split("</nav>")[0])
    assert re.search(
        r"sharp \d+% less error .* useless No better than holding the last lab .* starved Not fitted", overview
    )
    links = re.findall(r'<a href="#(sensor-\d)">(\w+)', html)
    assert len(links) == 3
    assert links == re.findall(r'<article id="(sensor-\d)">.*?<h2>(\w+)', html, re.DOTALL)


def test_a_replay_without_labs_says_that_it_is_not_scored(fitted, tmp_path):
    result = estimand("replay", *fitted[0][:3], "--out", tmp_path / "out.csv")
    html = written(result)
    assert (tmp_path / "out-report.html").exists()
    assert "Not scored" in html
    assert "Parity" not in html
    assert {"good", "uncertain", "bad"} <= figure_texts(html)


@pytest.mark.parametrize(("minute", "says"), [(1499, "1 scan,"), (0, "in-sample")])
def test_a_replay_of_any_period_has_a_page(fitted, tmp_path, minute, says):
    start = format_time(START + 60 * minute)
    assert says in written(estimand("replay", *fitted[0], "--out", tmp_path / "out.csv", "--from", start))


def test_a_replay_without_a_scan_fails_and_leaves_the_last_file_alone(fitted, tmp_path):
    (out := tmp_path / "out.csv").write_text("earlier")
    done = estimand("replay", *fitted[0], "--out", out, "--from", format_time(START + 60 * 9000))
    assert (done.exit_code, out.read_text()) == (1, "earlier")
    assert "no scan falls after" in str(done.exception)


def test_a_batch_sensor_shows_its_modes_and_batch_ids(tmp_path):
    files = reactor(tmp_path, (4, 10, 20, 28), modes=["15min"])
    assert "modes, which change at 15min" in words(written(estimand("fit", *files, *until(6000))))
    assert "$<b>21$" in figure_texts(written(estimand("replay", *files, "--out", tmp_path / "out.csv")))


def test_a_final_quality_shows_its_interval_by_batch_age(tmp_path):
    files, out = reactor(tmp_path, (30,)), ("--out", tmp_path / "out.csv")
    for command in (("fit", *files, *until(6000)), ("replay", *files, *out), ("replay", *files[:3], *out)):
        assert "Half the 90% interval" in figure_texts(written(estimand(*command)))


def test_relative_errors_omit_results_near_zero():
    lab, value = np.array([1e-6, 10, 20]), np.array([0.5, 11, 20])
    own, last, _ = scores(Scorecard(np.arange(3.0), lab, value, value - 0.6, value + 0.6, 2 * lab, lab))
    assert (own.mean_relative, own.max_relative, own.coverage) == pytest.approx((0.05, 0.1, 2 / 3))
    assert last.mean_relative == pytest.approx(1)


def test_a_page_that_cannot_be_written_loses_no_model(tmp_path):
    result = estimand("fit", *column(tmp_path), "--report", tmp_path / "labs.csv" / "page.html")
    assert isinstance(result.exception, InputError)
    assert "The models are saved" in str(result.exception)
    assert (tmp_path / "state/plant/models/sharp/live").exists()


def test_a_fault_in_a_figure_stops_no_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(time_charts, "held_out", lambda fit: 1 / 0)
    result = estimand("fit", *column(tmp_path, ("sharp", "useless")))
    assert result.exit_code == 0
    assert "cannot draw" in result.stderr
    assert len(list(tmp_path.glob("state/plant/models/*/live"))) == 2


def test_by_default_only_a_report_is_replaced(fitted, tmp_path):
    command, path = ("replay", *fitted[0], "--out", tmp_path / "out.csv"), tmp_path / "out-report.html"
    assert written(estimand(*command)) == written(estimand(*command))
    path.write_text("my notes")
    assert "name another with --report" in estimand(*command).stderr
    assert path.read_text() == "my notes"


def test_the_page_may_not_replace_another_file_of_the_command(fitted, tmp_path):
    files, out = fitted[0], tmp_path / "out.csv"
    for path in (files[0], files[2], out):
        assert "name another" in str(estimand("replay", *files, "--out", out, "--report", path).exception)
    assert not out.exists()


def test_numbers_are_rounded_without_misleading():
    assert [page.number(one) for one in (0.5, 123.4, 999.7, 12345.6, 4.58e-8, np.nan)] == [
        *("0.500", "123", "1000", "12346", "4.58e-08", "–")
    ]
    assert [page.percent(one) for one in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
