"""What an engineer signs: step responses, ranges, grades, the base as a baseline, and checksums."""

import hashlib
import json
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import yaml

import estimand
from estimand.api.checksums import checked_sources
from estimand.engine.types import Reason
from estimand.history.series import Series
from estimand.offline.estimate_table import run_models
from estimand.offline.from_history import HistoryScanner
from estimand.offline.replay import ReplaySpec, replay_history
from estimand.offline.scorecard import Scorecard
from estimand.report.inputs import range_rows
from estimand.report.sensors import fit_part
from estimand.report.step_response import StepTests
from estimand.report.summary import of_fit, of_replay, of_scores, rate
from estimand.report.terms import OF_A_LAB, OF_AN_ANALYSER
from estimand.report.training_run import training_run
from tests.report.test_pages import figure_texts, words
from tests.support import analysers
from tests.support.units import MINUTE, Unit, batch_config, column, config_of, fit, reactor

TAGS = {"<i>": {"formula": "2 * B"}}
SETTINGS = {"inputs": ["A", "<i>"], "base": "0.01 * A ** 2 + 0.1 * D", "dynamics": {"A": {"dead_time": "2min"}}}


def replayed(unit, config, model, labs=()):
    tables = HistoryScanner("q", config, unit.history, model.tag_limits).tables()
    return run_models("q", config, [model], tables, labs)[0].estimates


@cache
def with_base():
    unit, config = column(), config_of(TAGS, **SETTINGS)
    return unit, config, fit(unit, config)


@pytest.mark.parametrize("tag", ["A", "D"], ids=["an input", "only in the base"])
def test_a_step_response_is_what_the_engine_does(tag):
    unit, config, fitted = with_base()
    tests = StepTests(fitted.model, fitted.data, config.sensors["q"].signals)
    response, step = tests.response(tag), tests.step(tag)
    # Around the first operating point, with no input checks to take the steady values for frozen ones.
    levels = {name: series.values[fitted.data.lab_rows[0]] for name, series in unit.history.items()}
    history = {name: Series(unit.times, np.full(1500, level)) for name, level in levels.items()}
    history[tag].values[:] += np.where(np.arange(1500) < 10, -step / 2, step / 2)
    estimate = replayed(Unit(history, [], None), config, replace(fitted.model, tag_limits={})).uncorrected
    moves = estimate[10:] - estimate[0]
    np.testing.assert_allclose(response.moves[0], moves[(response.times / MINUTE).astype(int)], atol=1e-9)
    assert tests.gains(tag)[0] * step == pytest.approx(moves[-1])


def test_a_batchs_step_response_grows_with_its_integral():
    config = batch_config()
    fitted = fit(reactor(), config)
    response = StepTests(fitted.model, fitted.data, config.sensors["q"].signals).response("A")
    step = float(f"{fitted.model.domain.std[0]:.1g}")
    np.testing.assert_allclose(response.moves.mean(axis=0) / step, response.times / 600, atol=0.6)


def test_the_valid_range_ends_where_the_status_does():
    unit, config = column(), config_of(inputs=["A"])
    fitted = fit(unit, config)
    low, high = map(float, range_rows(fitted, config)[0].valid.split(" to "))
    domain = fitted.model.domain
    alone = replace(domain, regions=tuple(replace(one, index=one.index * 1e-9) for one in domain.regions))
    ramp = np.linspace(low - 1, high + 1, 1500)
    table = replayed(
        unit.with_values("A", slice(None), ramp), config, replace(fitted.model, domain=alone, tag_limits={})
    )
    inside = ramp[table.reasons != Reason.OUTSIDE_DOMAIN.code]
    assert (inside[0], inside[-1]) == pytest.approx((low, high), abs=0.06)


def test_the_estimate_between_the_labs_is_the_engines_and_follows_the_truth():
    unit, config = column(), config_of()
    fitted = fit(unit, config)
    run = training_run(fitted, None)
    np.testing.assert_allclose(run.uncorrected, replayed(unit, config, fitted.model).uncorrected[run.rows])
    errors = [np.std(values - unit.truth[run.rows]) for values in (run.value, run.uncorrected)]
    assert errors[0] < 0.9 * errors[1]


@pytest.mark.parametrize(
    ("base_error", "tone", "says"),
    [(2, "good", "and 50% less than the base"), (1, "fair", "no better than the base"), (0.5, "fair", "worse than")],
)
def test_the_verdict_says_whether_the_model_beats_the_base(base_error, tone, says):
    lab = 10 * np.arange(30.0)
    card = Scorecard(lab, lab, lab + 1, lab, lab, lab + 5, lab + 3, base=lab + base_error)
    assert rate(card).tone == tone
    assert says in rate(card).words


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A shutdown in training, and a grade <b>Y with an offset of 3 and twice the gain in B."""
    folder, unit, scans = tmp_path_factory.mktemp("site"), column(), np.arange(1500)
    grades = np.repeat(np.array(["X", "<b>Y"] * 7 + ["NEW"], dtype=object), 100)
    extra = (grades == "<b>Y") * (3 - 0.5 * (unit.history["B"].values - 50))
    labs = [lab._replace(value=lab.value + more) for lab, more in zip(unit.labs, extra[5::10], strict=True)]
    more = {"G": Series(unit.times, grades), "FEED": Series(unit.times, 100.0 * ((scans < 420) | (scans >= 470)))}
    Unit(unit.history | more, labs, None).save(folder)
    sensor = {"inputs": ["A", "B"], "lab": "Q", "every": "1min", "model": "pls", "base": "A * (G != '<u>')"}
    sensor |= {"grade": "G", "running": "FEED > 20", "gains": {"A": [0.5, 1.5]}}
    (folder / "plant.yaml").write_text(yaml.safe_dump({"sensors": {"q": sensor}}))
    files = [folder / name for name in ("plant.yaml", "history.csv", "labs.csv")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("estimand.training.fit_all.MAX_JOBS", 1)
        fits = estimand.fit(*files, until="2024-01-01T16:39Z")
    fits.save()
    return files, fits, fits.report().html()


def test_a_fit_page_has_the_grades_the_shutdown_the_bounds_and_the_equation(site):
    _, fits, html = site
    text = words(html)
    rows = re.findall(r"(<B>Y|X) (\d+) (\S+) B (\S+) (\d+) (\S+)", text)
    (labs, offset, gain, _, error), (x_labs, x_offset, x_gain, _, _) = np.array([row[1:] for row in rows], float)
    assert (labs, x_labs) == (49, 45)
    assert (offset - x_offset, gain, x_gain, error) == pytest.approx((3, -1, -0.5, 0), abs=0.15)
    assert float(re.search(r"A \S+ \+ raises (\S+) constant 0.5 to 1.5", text)[1]) == pytest.approx(1, abs=0.1)
    assert {"Not running", "Bound from 'gains'", "Base formula with a bias update"} <= figure_texts(html)
    assert words(fits["q"].equation.replace("<", "&lt;")) in text
    assert not re.search("<[biu]>", html, re.IGNORECASE)


def test_a_replay_scores_the_saved_base_and_each_grade(site):
    files, *_ = site
    replay = estimand.Replay(*files)
    scored, text = replay["q"].scored_labs(), words(replay.report().html())
    new = scored[scored.sampled >= "2024-01-01T23:20Z"]
    count, error = re.search(r"NEW 0 – (\d+) (\S+)", text).groups()
    assert (int(count), float(error)) == pytest.approx((len(new), (new.lab - new.value).mean()), rel=0.01)
    assert "less than the base formula with a bias update" in replay["q"].verdict[1]


def test_a_page_has_the_inputs_that_were_chosen_and_those_left_out():
    config = config_of(inputs=["C", "D", "A", "B"], base="0.5 * B", best_inputs=2, gains={"A": "positive"})
    text = words(fit_part("q", config, fit(column(), config), []).html)
    assert float(re.search(r" B \S+ − lowers (\S+)", text)[1]) == pytest.approx(-0.5, abs=0.1)
    assert re.search(r" D \S+ not used", text)


def test_the_base_baseline_is_the_usual_bias_update():
    unit, config, fitted = with_base()
    base = 0.01 * unit.history["A"].values ** 2 + 0.1 * unit.history["D"].values
    table = replayed(unit, config, fitted.baselines.base, unit.labs)
    bias = table.value - base
    lab, row = unit.labs[120], 1205
    assert bias[row + 5] == pytest.approx(bias[row] + 0.3 * (lab.value - table.value[row]))
    assert np.ptp(bias[row - 5 : row + 5]) < 1e-9


def test_a_page_has_the_checksum_of_each_file_and_the_models_id(site):
    files, fits, html = site
    for path in files:
        assert f"{path.name} {hashlib.sha256(path.read_bytes()).hexdigest()}" in words(html)
    assert f"Model q {fits['q'].model_id}" in words(html)


def test_a_frame_and_a_dict_have_the_documented_checksums():
    def checksums(config, frame):
        sources = checked_sources(config, [frame], [])
        return sources["Config"][0].sha256, sources["History"][0].sha256

    frame = pd.DataFrame({"A": [1.0, 2.0], "G": ["x", None]})
    rows = pd.util.hash_pandas_object(frame, categorize=False).to_numpy().tobytes()
    assert checksums({"b": 1, "a": ["x"]}, frame) == (
        hashlib.sha256(b'{"a": ["x"], "b": "1"}').hexdigest(),
        hashlib.sha256(json.dumps(["A", "G"]).encode() + rows).hexdigest(),
    )


def test_a_replay_gives_the_error_at_the_good_scans_apart():
    lab = 10 * np.arange(30.0)
    value = lab + np.where(lab < 20, 50, 1)
    card = Scorecard(lab, lab, value, lab, lab, lab + 5, lab + 3, was_good=lab >= 20)
    says = "The status was uncertain at 2 of them. On the rest, the RMSE is 1, and holding the last lab gives 5."
    assert says in of_scores(card, OF_A_LAB)
    assert "on 30 analyser results" in " ".join(of_scores(card, OF_AN_ANALYSER))


def test_beside_a_lab_a_fit_counts_the_analysers_results_and_a_replay_scores_both():
    unit, config, fitted = analysers.beside_labs()
    assert re.match(r"Fitted on \d+ analyser results", of_fit(fitted)[0])
    spec = ReplaySpec(fitted.model, fitted.baselines, unit.split + MINUTE)
    replay = replay_history(config, {"q": spec}, unit.history, unit.labs)["q"]
    score, estimates = replay.analyser_score, replay.estimates
    assert score.results == pytest.approx(len(estimates) / analysers.CYCLE, rel=0.15)
    # The analyser's own noise is small, so this is about the error against the truth.
    assert score.error_std == pytest.approx(np.std(estimates.value - unit.truth[-len(estimates) :]), rel=0.4)
    assert score.error_std < score.holding_std
    assert f"on {len(replay.scorecard)} labs" in " ".join(of_replay(replay))


@pytest.mark.parametrize(("error", "ending"), [(1, ", though 50% less error while the status was good"), (2, "")])
def test_a_red_verdict_says_if_it_rests_on_uncertain_estimates(error, ending):
    lab = 10 * np.arange(30.0)
    card = Scorecard(lab, lab, lab + np.where(lab > 10, error, 20), lab, lab, lab + 2, lab + 3, was_good=lab > 10)
    assert rate(card) == ("poor", f"No better than holding the last lab{ending}")
