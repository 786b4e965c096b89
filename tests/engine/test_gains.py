"""The live gains, and the inputs' contributions to a move."""

from functools import cache

import numpy as np
import pytest

from estimand.engine.contributions import BATCH_AGE, GRADE, ExplainedScan, contributions
from estimand.engine.correction_state import CorrectionState
from estimand.engine.gains import live_gains
from estimand.engine.model_runner import ModelRunner
from estimand.offline.from_history import HistoryScanner
from tests.engine.test_knowledge import with_tags
from tests.support.units import batch_config, config_of, fit, reactor, scans_of, unit_of, wander

SCANS = 1500


def linear_unit(scans=SCANS, later_gain=-0.5):
    """C is nearly A, and D is idle. The gain of B is −0.5 at first."""
    random = np.random.default_rng(3)
    x = wander(random, scans, 4, 15)
    x[:, 2] = x[:, 0] + 0.02 * x[:, 2]
    truth = 10 + x[:, 0] + np.where(np.arange(scans) < SCANS, -0.5, later_gain) * x[:, 1]
    return unit_of(x + 50, truth, np.arange(5, scans, 20), random)


def gains_after(unit, config, model):
    runner = ModelRunner("q", config, model)
    for lab in unit.labs:
        runner.labs.add(lab)
    for table in HistoryScanner("q", config, unit.history, model.tag_limits).tables():
        list(runner.run(table))
    return live_gains(model, runner.corrector.state, config.sensors["q"].signals, None)


@cache
def adaptive_model():
    return fit(linear_unit(), config_of(model="gpr", correction="adaptive")).model


def test_the_gains_start_as_the_fits():
    model = adaptive_model()
    gains = live_gains(model, CorrectionState.initial(model), config_of().sensors["q"].signals, None)
    assert all(gain.live == gain.fitted and not gain.drift for gain in gains.values())
    assert [gains["A"].live + gains["C"].live, gains["B"].live, gains["D"].live] == pytest.approx(
        [1, -0.5, 0], abs=0.05
    )


def test_only_a_gain_that_has_truly_changed_strays():
    healthy, changed = (gains_after(linear_unit(9000, gain), config_of(), adaptive_model()) for gain in (-0.5, 0.5))
    assert not any(gain.strays for gain in healthy.values())
    assert [name for name, gain in changed.items() if gain.strays] == ["B"]
    assert changed["B"].fitted == pytest.approx(-0.5, abs=0.1)


@cache
def graded():
    """The base is right in R = A / E, and misses B, whose gain depends on the grade."""
    random = np.random.default_rng(4)
    x, e = wander(random, SCANS, 4, 15), 10 + 0.2 * wander(random, SCANS, 1, 15)[:, 0]
    is_light = np.arange(SCANS) // 150 % 2 == 1
    truth = 4 * (x[:, 0] + 50) / e + np.where(is_light, 3 + x[:, 1], 0.5 * x[:, 1])
    unit = unit_of(x + 50, truth, np.arange(2, SCANS, 5), random, noise=0.02)
    unit = with_tags(unit, E=e, CRUDE=np.where(is_light, "light", "heavy").astype(object))
    config = config_of({"R": {"formula": "A / E"}}, inputs=["A", "B", "D"], base="4 * R", grade="CRUDE")
    model = fit(unit, config).model
    return unit, config.sensors["q"], model, scans_of(unit, config, model)


def explained(settings, scan):
    values = dict(zip(settings.signals.columns, scan.reading.values.tolist(), strict=True))
    return ExplainedScan(scan.results[""].features, values, scan.reading.texts)


def test_a_gain_includes_the_base_and_the_grade():
    _, settings, model, scans = graded()
    initial, reading = CorrectionState.initial(model), scans[0].reading
    gains = live_gains(model, initial, settings.signals, reading)
    assert initial.current.grade == "HEAVY"
    assert gains["A"].live == pytest.approx(4 / reading.values[settings.signals.columns.index("E")], abs=0.03)
    assert gains["B"].live == pytest.approx(0.5, abs=0.1)
    assert "A" not in live_gains(model, initial, settings.signals, None)


def test_contributions_add_up_and_name_the_tags_of_the_base_and_the_grade():
    _, settings, model, scans = graded()
    before, after = scans[20], scans[130]
    start, end = explained(settings, before), explained(settings, after)
    assert (start.features.grade, end.features.grade) == ("HEAVY", "LIGHT")
    moves = contributions(model, settings, start, end)
    assert sum(moves.values()) == pytest.approx(after.estimate.uncorrected - before.estimate.uncorrected)
    assert moves["R"] == pytest.approx(4 * (end.values["R"] - start.values["R"]))
    assert moves["B"] == pytest.approx(0.75 * (end.values["B"] - start.values["B"]), abs=0.1)
    assert moves[GRADE] == pytest.approx(3 + 0.5 * (start.values["B"] + end.values["B"] - 100) / 2, abs=0.15)
    assert [moves["(base)"], moves["A"], moves["D"]] == pytest.approx([0, 0, 0], abs=0.05)


def test_in_a_batch_the_age_gets_the_usual_growth_and_an_input_what_it_added():
    unit, config = reactor(), batch_config(model="auto", modes="auto")
    model, settings = fit(unit, config).model, config.sensors["q"]
    # The quality grows by a tenth of A − 49 a scan.
    unit = unit.with_values("A", slice(720, 780), np.where(np.arange(60) <= 25, 50.0, 50.4) + 0.01 * np.sin(range(60)))
    scans = [
        scan for scan in scans_of(unit, config, model, []) if unit.times[745] <= scan.reading.time <= unit.times[775]
    ]
    between = [scan.results[""].features for scan in scans]
    moves = contributions(model, settings, explained(settings, scans[0]), explained(settings, scans[-1]), between)
    assert sum(moves.values()) == pytest.approx(scans[-1].estimate.uncorrected - scans[0].estimate.uncorrected)
    assert [moves[BATCH_AGE], moves["A"]] == pytest.approx([3.0, 1.2], abs=0.3)
