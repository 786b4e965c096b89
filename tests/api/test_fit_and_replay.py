"""estimand.fit and estimand.replay, beside the commands."""

import html
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import estimand
from estimand.cli.main import app
from estimand.times import format_time
from tests.support.units import column, reactor

SENSOR = {"inputs": ["A", "B", "C", "D"], "lab": "Q", "every": "1min", "model": "pls"}
CONFIG = {"sensors": {"q": SENSOR}}
SPLIT = pd.Timestamp(column().split, unit="s", tz="UTC")


def frames(unit):
    times = pd.to_datetime(unit.times, unit="s", utc=True)
    history = pd.DataFrame({tag: series.values for tag, series in unit.history.items()}, index=times)
    labs = pd.DataFrame([lab[1:4] for lab in unit.labs], columns=["sampled", "reported", "Q"])
    return history, labs.assign(**{name: pd.to_datetime(labs[name], unit="s", utc=True) for name in labs.columns[:2]})


HISTORY, LABS = frames(column())


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("estimand.training.fit_all.MAX_JOBS", 1)


def command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


@pytest.mark.parametrize(("unit", "more"), [(column, {}), (reactor, {"batch": {"id": "BATCH"}, "modes": ["20min"]})])
def test_frames_and_a_dict_give_what_the_commands_give_from_files(unit, more, tmp_path):
    unit, config = unit(), {"sensors": {"q": SENSOR | more}}
    history, labs = frames(unit)
    if more:
        history["BATCH"] = history["BATCH"].replace("", "0")
    fits = estimand.fit(config, history, labs, until=format_time(unit.split))
    replayed = estimand.Replay(config, [history[:500], history[500:]], labs, models=fits)
    assert "q: model not saved" in repr(fits)
    assert "could not be drawn" not in fits._repr_html_() + fits["q"]._repr_html_() + replayed._repr_html_()
    assert not list(tmp_path.iterdir())

    history.to_csv("history.csv")
    labs.to_csv("labs.csv", index=False)
    Path("plant.yaml").write_text(yaml.safe_dump(config))
    files = "plant.yaml --history history.csv --labs labs.csv"
    said = command(f"fit {files} --until {format_time(unit.split)}") + command(f"replay {files} --out out.csv")
    assert all(line in said for line in fits["q"].verdict + replayed["q"].verdict)
    assert f"model {fits.save()['q']}, live" in said
    texts = ["batch", "suspects", "deviating"]
    written = pd.read_csv("out.csv", parse_dates=["time"], dtype={"mode": "Int64"} | dict.fromkeys(texts, str))
    pd.testing.assert_frame_equal(replayed.frame(), written.fillna(dict.fromkeys(texts, "")))


def test_saving_and_promoting():
    first = estimand.fit(CONFIG, HISTORY, LABS, until=SPLIT)
    unsaved = estimand.replay(CONFIG, HISTORY, LABS, models=first["q"])
    assert first["q"].model_id is None
    ids = first.save()
    assert ids == first.save() == {"q": first["q"].model_id}
    assert f"Model {ids['q']}" in first.report().html()
    second = estimand.fit(CONFIG, HISTORY, LABS)["q"].save()
    assert estimand.status(CONFIG)["q"].model == ids["q"]
    pd.testing.assert_frame_equal(estimand.replay(CONFIG, HISTORY, LABS, model=1), unsaved)

    promotion = estimand.promote(CONFIG, "q")
    assert (promotion.model, promotion.previous, promotion.wait()) == (second, ids["q"], "not_running")
    assert estimand.status(CONFIG)["q"].model == second
    Path("plant.yaml").write_text(yaml.safe_dump(CONFIG | {"state": "state"}))
    assert command("audit plant.yaml").count("from a DataFrame") == 2


def test_the_scores_are_those_of_the_labs_listed():
    fits = estimand.fit(CONFIG, HISTORY, LABS, until=SPLIT)
    for sensor in fits["q"], estimand.Replay(CONFIG, HISTORY, LABS, models=fits)["q"]:
        labs = sensor.scored_labs()
        assert sensor.scores.labs == len(labs.merge(LABS, left_on=["sampled", "lab"], right_on=["sampled", "Q"])) > 20
        assert sensor.scores.rmse == pytest.approx(np.sqrt(((labs.lab - labs.value) ** 2).mean()))
        assert sensor.scores.rmse < sensor.scores.last_lab_rmse
    unscored = estimand.Replay(CONFIG, HISTORY, models=fits)["q"]
    assert (unscored.scores.labs, len(unscored.scored_labs())) == (0, 0)


def test_an_unsaved_sensor_feeds_another(tmp_path):
    config = {"sensors": {"echo": SENSOR | {"inputs": ["q", "D"]}, "q": SENSOR}}
    fits = estimand.fit(config, HISTORY, LABS, until=SPLIT)
    values = estimand.replay(config, HISTORY, LABS, models=fits).pivot(index="time", columns="sensor", values="value")
    assert values["echo"].tolist() == pytest.approx(values["q"].tolist(), abs=0.3)
    assert set(estimand.replay(config, HISTORY, LABS, models=fits, sensors="echo").sensor) == {"echo"}
    assert not list(tmp_path.iterdir())


def test_a_sensor_that_cannot_be_fitted_raises_and_loses_no_other():
    config = {"sensors": {"starved": SENSOR | {"lab": "RARE"}, "q": SENSOR}}
    with pytest.raises(estimand.FitError, match=r"(?s)^starved: .*in this error's `fits`: q$") as raised:
        estimand.fit(config, HISTORY, LABS.assign(RARE=LABS.Q[:3]), until=SPLIT)
    fits = pickle.loads(pickle.dumps(raised.value)).fits
    assert (list(fits), list(fits.errors), list(fits.save())) == (["q"], ["starved"], ["q"])
    assert "Not fitted" in fits.report().html()
    assert set(estimand.replay(config, HISTORY, LABS, models=fits).sensor) == {"q"}


def test_a_notebook_gets_the_page_in_a_frame_where_names_stay_text():
    odd = '"><script>'
    config = {"sensors": {"q": SENSOR | {"inputs": ["A", odd]}}}
    shown = estimand.fit(config, HISTORY.rename(columns={"B": odd}), LABS)._repr_html_()
    assert shown.count("<") == 2
    page = html.unescape(shown.split('srcdoc="')[1].split('"')[0])
    assert page.rstrip().endswith("</html>")
    assert "<script" not in page
    assert odd in html.unescape(page)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"config": HISTORY}, "`config` takes a path or a dict, not DataFrame"),
        ({"history": HISTORY.to_numpy()}, "`history` takes a path, a DataFrame or a list of them, not ndarray"),
        ({"labs": None}, "give `history` and `labs`"),
        ({"history": LABS}, "history and labs are not swapped"),
        ({"history": "gone.csv"}, "gone.csv: cannot read it"),
        ({"sensors": "qq"}, "no sensor 'qq'; did you mean 'q'"),
        ({"until": SPLIT.tz_localize(None)}, "`until`: .* has no UTC offset"),
    ],
)
def test_a_wrong_argument_of_fit_is_named(arguments, says):
    with pytest.raises(estimand.InputError, match=says):
        estimand.fit(**{"config": CONFIG, "history": HISTORY, "labs": LABS} | arguments)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({}, "no scan falls after .* an earlier `start`, or fit with `until`"),
        ({"models": None}, "q has no model"),
        ({"models": "1"}, "name a saved model with `model`"),
        ({"model": 1}, "give either `models`"),
        ({"recorded": True}, "give either `history`"),
        ({"config": {"sensors": {"q": SENSOR | {"every": "2min"}}}}, "the fit does not suit the sensor q"),
    ],
)
def test_a_wrong_argument_of_replay_is_named(arguments, says):
    fits = estimand.fit(CONFIG, HISTORY, LABS)
    with pytest.raises(estimand.InputError, match=says):
        estimand.replay(**{"config": CONFIG, "history": HISTORY, "models": fits} | arguments)
