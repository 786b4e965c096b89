"""The printed equation, worked out as the report's note says, against the engine's uncorrected estimate."""

import re

import numpy as np
import pytest
from scipy.signal import lfilter

from estimand.history.series import Series
from estimand.offline.estimate_table import run_models
from estimand.offline.from_history import HistoryScanner
from estimand.report.equation import equation
from tests.support.units import MINUTE, Unit, batch_config, column, config_of, fit, lagging, reactor


def worked_out(text, tags, age):
    """Over one run of scans, a minute apart."""

    def delay(x, seconds):
        return x[np.maximum(np.arange(len(x)) - round(seconds / MINUTE), 0)]

    def first_order(x, tau):
        a = np.exp(-MINUTE / tau)
        return lfilter([1 - a], [1, -a], x, zi=[a * x[0]])[0]

    def integral(x, start, end=np.inf):
        return np.cumsum(x * np.diff(age.clip(start, end), prepend=start))

    names = {"delay": delay, "filter": first_order, "integral": integral, "limit": np.clip, "age": age}
    names |= {"exp": np.exp, "log": np.log, "max": np.maximum, "min": np.minimum}
    names |= {re.sub(r"\W", "_", tag): values for tag, values in tags.items()}
    exec(re.sub("`(.+?)`", lambda name: re.sub(r"\W", "_", name[1]), text).replace("\n    ", " "), names)
    return names[re.findall(r"^(\w+) =", text, re.MULTILINE)[-1]]


def assert_equal_to_the_engine(unit, config):
    model = fit(unit, config).model
    tables = HistoryScanner("q", config, unit.history, model.tag_limits).tables()
    table = run_models("q", config, [model], tables, unit.labs)[0].estimates
    text = equation(model, config.sensors["q"].limits)
    has_value = np.isfinite(table.value)
    assert has_value.mean() > 0.8
    for key in np.unique(table.batch_keys[has_value]):
        rows = has_value & (table.batch_keys == key)
        tags = {tag: series.values[rows] for tag, series in unit.history.items()}
        np.testing.assert_allclose(worked_out(text, tags, table.ages[rows]), table.uncorrected[rows], 1e-5, 1e-5)
    return text


def graded_column():
    """After the training, A drifts far out, where the engine clips it."""
    unit = column(scans=900)
    grades = np.repeat(np.array(["X", 'Y "2"', "X"] * 3, dtype=object), 100)
    extra = 3 * lagging(grades != "X", 8) + 0.5 * (grades != "X") * (unit.history["B"].values - 50)
    labs = [lab._replace(value=lab.value + more) for lab, more in zip(unit.labs, extra[5::10], strict=True)]
    unit = unit.with_values("A", slice(700, None), unit.history["A"].values[700:] + np.arange(200) / 15)
    more = {"G": Series(unit.times, grades), "TI-1.PV": unit.history["B"], "x1": unit.history["D"]}
    return Unit(unit.history | more, labs, unit.truth)


@pytest.mark.parametrize(
    "settings",
    [
        {"dynamics": {"A": {"dead_time": "2min", "filter": "3min"}}, "limits": [9, "none"]},
        {"inputs": ["A", "R", "x1"], "base": "0.5 * A - log(`TI-1.PV`)", "grade": "G"},
        {"scale": "log", "base": "A / 5", "grade": "G", "limits": [1, 12]},
        {"model": "none", "base": "A - 20 * R", "grade": "G"},
        {"model": "auto", "inputs": ["A", "B"], "gains": {"A": [0.5, 0.8], "B": "negative"}},
    ],
    ids=["dynamics", "base and grades", "log", "no model", "all bounded"],
)
def test_the_equation_gives_the_uncorrected_estimate(settings):
    text = assert_equal_to_the_engine(graded_column(), config_of({"R": {"formula": "`TI-1.PV` / 50"}}, **settings))
    assert ("filter(offset" in text) == ("grade" in settings)


def test_a_batchs_equation_has_its_modes_and_integrals():
    text = assert_equal_to_the_engine(reactor(batches=9), batch_config())
    assert "integral(" in text
    assert "m2 =" in text


def test_a_final_quality_has_an_equation_too():
    assert_equal_to_the_engine(
        reactor(batches=24, final=True), batch_config(inputs=["A"], modes="auto", correction="bias")
    )


def test_a_base_without_a_correction_is_its_own_equation():
    model = fit(column(scans=300), config_of(base="A - B / 2", model="none", correction="none")).model
    assert equation(model) == "base = A - B / 2\n\nestimate = base"


@pytest.mark.parametrize("settings", [{"model": "rvm"}, {"model": "gpr", "gains": {"A": "positive"}}], ids=str)
def test_a_curved_model_has_none(settings):
    assert equation(fit(column(scans=300), config_of(inputs=["A", "B"], **settings)).model) is None
