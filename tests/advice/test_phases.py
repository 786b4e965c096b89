"""Advice on batches whose phases vary in length. FEED runs in REACT alone, and the quality rises with it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from estimand.advice.batches import PastBatch
from estimand.advice.blurred_steps import blurred_step_notes
from estimand.api.advising import advise
from estimand.errors import InputError

CURVE = {"method": "curve", "curve": "FEED", "lab": "Q", "goal": "maximise", "slices": 12}
LEARNING = {"method": "learning", "inputs": {"FEED": {}}, "target": {"lab": "Q", "value": 13}, "slices": 5}
RECIPE = ["HEAT", "REACT", "COOL"]
BOTH = pytest.mark.parametrize("entry", [CURVE, LEARNING], ids=["curve", "learning"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plant(recipe=lambda batch: RECIPE):
    """Twenty batches. Each has one feed rate, which is its quality too."""
    rng, rows, labs = np.random.default_rng(0), [], []
    for batch in range(1, 21):
        feed = 10 + rng.standard_normal()
        rows += [(0, "IDLE", 0.0)] * 4
        for phase in recipe(batch):
            rows += [(batch, phase, feed * (phase == "REACT"))] * rng.integers(12, 28)
        labs.append((len(rows) - 1, feed + 0.1 * rng.standard_normal()))
    history = pd.DataFrame([*rows, *rows[:4]], columns=["BATCH", "PHASE", "FEED"])
    history.index = pd.date_range("2025-01-01", periods=len(history), freq="1min", tz="UTC", name="time")
    return history, pd.DataFrame([(history.index[row], value) for row, value in labs], columns=["sampled", "Q"])


def advised(entry, history, labs, phase="PHASE"):
    history.to_csv("history.csv")
    labs.to_csv("labs.csv", index=False)
    entry = entry | {"batch": {"id": "BATCH", "phase": phase}, "every": "1min"}
    return advise({"advice": {"feed": entry}}, "history.csv", "labs.csv")


def check_step(advice, phases=RECIPE):
    """No slice mixes the feed of REACT with the zero around it, and the advice raises that feed."""
    rows = advice.frame()
    feeding = rows.phase.str.startswith("REACT")
    assert rows.phase.unique().tolist() == phases
    assert not rows[~feeding][["old", "new"]].to_numpy().any()
    assert rows.old[feeding].between(7, 12.5).all()
    assert (rows.new[feeding] > rows.old[feeding] + 0.1).all()
    return rows


@BOTH
def test_the_advice_has_the_step_of_the_batches(entry):
    advice = advised(entry, *plant())
    rows = check_step(advice)
    assert len(rows) == entry["slices"]
    assert not rows.groupby("phase").phase_start_s.first().any()
    np.testing.assert_allclose(rows.phase_end_s - rows.phase_start_s, rows.end_s - rows.start_s)
    assert "ramp" not in repr(advice)
    assert "Time in the phase" in advice._repr_html_()


@BOTH
def test_without_the_phase_tag_the_ramp_is_named(entry):
    assert "a ramp which no batch ran" in repr(advised(entry, *plant(), phase=None))


@pytest.mark.parametrize("shape", ["fixed step", "ramp", "noise", "spikes", "random stairs"])
def test_other_curves_get_no_word_of_a_ramp(shape):
    ages = np.arange(120.0)
    for seed in range(10):
        rng = np.random.default_rng(seed)
        draw = {
            "fixed step": lambda rng=rng: 20.0 * (ages > 41),
            "ramp": lambda rng=rng: (ages - rng.uniform(10, 50)).clip(0, 40),
            "noise": lambda rng=rng: ages / 30,
            "spikes": lambda rng=rng: 50.0 * (ages == rng.integers(120)),
            "random stairs": lambda rng=rng: 50 * rng.standard_normal(10).repeat(12),
        }[shape]
        batches = [PastBatch("", ages, 120.0, {"A": draw() + rng.standard_normal(120)}, {}) for _ in range(15)]
        assert blurred_step_notes(batches, ["A"], 1.0) == []


@BOTH
@pytest.mark.parametrize(("every", "phases"), [(4, RECIPE), (1.5, ["HEAT", "REACT", "HOLD", "COOL"])])
def test_a_phase_goes_on_after_a_hold(entry, every, phases):
    held = ["HEAT", "REACT", "HOLD", "REACT", "COOL"]
    advice = advised(entry, *plant(lambda batch: held if batch % every < 1 else RECIPE))
    check_step(advice, phases)
    assert "HOLD" in repr(advice)


@BOTH
def test_a_phase_that_the_recipe_repeats_is_advised_for_each_visit(entry):
    advice = advised(entry, *plant(lambda _: ["REACT", "HEAT", "REACT"]))
    check_step(advice, ["REACT", "HEAT", "REACT (2)"])


@BOTH
def test_a_skipped_phase_is_advised_from_the_batches_that_ran_it(entry):
    advice = advised(entry, *plant(lambda batch: RECIPE[batch % 4 == 0 : 2 if batch == 7 else 3]))
    check_step(advice)
    assert "HEAT in 5" in repr(advice)
    assert advice["feed"].left_out == [("7", "it lacks the phase COOL, which nearly all run")]


def test_the_idle_phase_left_over_at_a_batchs_ends_is_no_phase():
    history, labs = plant()
    history.loc[(history.BATCH.shift() == 0) | (history.BATCH.shift(-1) == 0), "PHASE"] = "IDLE"
    advice = advised(CURVE, history, labs)
    check_step(advice)
    assert "IDLE" not in repr(advice)


@pytest.mark.parametrize("form", ["case", "on change", "numbers"])
def test_any_form_of_the_phase_tag_gives_the_same_advice(form):
    history, labs = plant()
    clean, names = advised(CURVE, history, labs).frame(), history.PHASE
    history["PHASE"] = {
        "case": names.where(history.BATCH % 2 == 0, names.str.title()),
        "on change": names.where(names != names.shift()),
        "numbers": names.map({"IDLE": 9.0, "HEAT": 0.0, "REACT": 1.0, "COOL": 2.0}),
    }[form]
    pd.testing.assert_frame_equal(
        advised(CURVE, history, labs).frame().drop(columns="phase"), clean.drop(columns="phase")
    )


@pytest.mark.parametrize("lost", ["", "Bad", "0"])
def test_a_lost_phase_tag_holds_within_a_phase_and_else_leaves_the_batch_out(lost):
    history, labs = plant()
    react = history[history.PHASE == "REACT"].groupby("BATCH").groups
    history.loc[history.BATCH == 3, "PHASE"] = lost
    history.loc[react[5][4:7], "PHASE"] = lost
    history.loc[react[8][:9], "PHASE"] = lost
    advice = advised(CURVE, history, labs)
    check_step(advice)
    assert [left.batch for left in advice["feed"].left_out] == ["3", "8"]


def test_the_limits_allow_for_slices_of_unequal_width():
    history, labs = plant(lambda _: ["HEAT", "REACT", "REACT", "COOL"])
    history["FEED"] += 5 + np.random.default_rng(1).standard_normal(21)[history.BATCH] * (history.PHASE != "REACT")
    rate = {"rate_limit": {"change": 0.2, "per": "1min"}}
    curve = advised(CURVE | rate | {"slices": 5, "total": "fixed"}, history, labs).frame()
    assert (curve.new - curve.old) @ (curve.end_s - curve.start_s) == pytest.approx(0, abs=1e-3)
    for rows in (curve, advised(LEARNING | {"inputs": {"FEED": rate}}, history, labs).frame()):
        slopes = rows.new.diff() / ((rows.start_s + rows.end_s) / 120).diff()
        assert slopes.abs().max() == pytest.approx(0.2, rel=1e-4)


def test_a_model_batch_is_aligned_by_its_own_phases():
    history, labs = plant()
    history["T"] = 2 * history.FEED
    model = history[history.BATCH == 2].assign(T=lambda rows: 26.0 * (rows.PHASE == "REACT"))
    entry = LEARNING | {"target": {"tag": "T", "file": Path("model.csv").resolve()}}
    model.to_csv("model.csv")
    rows = check_step(advised(entry, history, labs))
    assert rows.target.tolist() == (26.0 * (rows.phase == "REACT")).tolist()
    for wrong, message in ((model[model.PHASE != "COOL"], "never COOL"), (model[["T"]], "model.csv.*PHASE")):
        wrong.to_csv("model.csv")
        with pytest.raises(InputError, match=message):
            advised(entry, history, labs)


def test_a_tag_that_names_no_phase_is_refused():
    history, labs = plant()
    with pytest.raises(InputError, match="give the tag that names the phase"):
        advised(CURVE, history.assign(PHASE=range(len(history))), labs)
    with pytest.raises(InputError, match="'FEED' is the phase"):
        advised(CURVE, history, labs, phase="FEED")
