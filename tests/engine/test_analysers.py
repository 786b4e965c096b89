"""An on-line analyser, from the fit to the estimates."""

import numpy as np
import pytest

from estimand.engine.correction_state import CorrectionState, Verdict
from estimand.engine.model_runner import ModelRunner, RunnerState
from estimand.engine.scan_table import ScanTable
from estimand.errors import InputError
from estimand.offline.from_history import HistoryScanner
from estimand.store.codec import pack, unpack
from tests.engine.test_blocks import assert_same, with_faults
from tests.support.analysers import ANALYSER, CYCLE, DELAY, alone, beside_labs, column, held, replayed, with_analyser
from tests.support.units import MINUTE, START, Unit, batch_config, config_of, fit, reactor, scans_of

LATER = slice(1020, None)
ALONE = config_of(analyser=ANALYSER, lab=None)


def rms(errors):
    return float(np.sqrt(np.mean(errors**2)))


def scan_of(time):
    return round((time - START) / MINUTE)


def shown(unit):
    return unit.history["GC"].values


def gas(level, scans):
    return held(level + 0.03 * np.random.default_rng(5).normal(size=scans), delay=0)


def test_each_change_is_a_result_drawn_one_delay_earlier():
    unit, config, fitted = alone()
    table, reasons, outcomes = replayed(unit, config, fitted.model)
    assert fitted.model.analyser.cycle == CYCLE * MINUTE
    assert len(outcomes) > 90
    for outcome in outcomes:
        appeared = scan_of(outcome.lab.reported)
        assert (appeared - scan_of(outcome.lab.sampled), appeared % CYCLE) == (DELAY, DELAY % CYCLE)
        assert (outcome.lab.value, outcome.verdict) == (shown(unit)[appeared], Verdict.USED)
    assert rms((table.value - unit.truth)[LATER]) < 0.2
    assert np.mean(reasons[LATER] == "ok") > 0.95


def test_labs_correct_the_offset_and_it_counts_as_correction():
    unit, config, fitted = beside_labs()
    table, reasons, outcomes = replayed(unit, config, fitted.model)
    assert fitted.model.analyser.offset.initial.level == pytest.approx(-1.15, abs=0.15)
    assert abs(np.mean((table.value - unit.truth)[1300:])) < 0.12
    assert np.mean(reasons[LATER] == "ok") > 0.95
    assert {one.verdict for one in outcomes if scan_of(one.lab.sampled) > 1000} == {Verdict.USED}
    without_labs = replayed(unit, config, fitted.model, labs=[])
    np.testing.assert_allclose(without_labs[0].uncorrected, table.uncorrected, atol=1e-9)
    assert np.mean((without_labs[0].value - table.value)[1400:]) > 0.2
    assert without_labs[1][-1] == "lab_overdue"


def test_a_typo_leaves_the_offset_alone_and_its_revision_is_as_if_it_had_never_been():
    unit, config, fitted = beside_labs()
    sound = replayed(unit, config, fitted.model)[0]
    lab = unit.labs[30]
    others = [one for one in unit.labs if one is not lab]
    labs = [*others, lab._replace(value=lab.value + 3), lab._replace(reported=lab.reported + 100 * MINUTE)]
    table, reasons, _ = replayed(unit, config, fitted.model, labs)
    assert reasons[scan_of(lab.reported) + 1] == "ok"
    assert np.abs(table.value - sound.value)[LATER].max() < 0.15
    after = slice(scan_of(lab.reported) + 100, None)
    np.testing.assert_allclose(table.value[after], sound.value[after], atol=1e-9)


def test_a_held_lab_lowers_the_status_where_the_analyser_has_left_the_model():
    unit, config, fitted = beside_labs()
    lab = unit.labs[30]
    crept = held(np.clip((np.arange(len(unit.times)) - scan_of(lab.sampled) + 40) / 35, 0, 1))
    _, reasons, _ = replayed(unit.with_values("GC", slice(None), shown(unit) + 1.2 * crept), config, fitted.model)
    assert reasons[scan_of(lab.reported) + 1] == "lab_disagrees"


def test_a_second_held_lab_lowers_the_status():
    unit, config, fitted = beside_labs()
    first, second = unit.labs[30:32]
    labs = [*unit.labs[:30], first._replace(value=first.value + 3), second._replace(value=second.value - 3)]
    assert replayed(unit, config, fitted.model, labs)[1][scan_of(second.reported) + 1] == "lab_disagrees"


@pytest.mark.parametrize("case", [alone, beside_labs])
@pytest.mark.parametrize("fault", ["span", "zero and span", "fault code", "put back"])
def test_the_estimate_does_not_follow_a_calibration(case, fault):
    unit, config, fitted = case()
    before = shown(unit)[1202]
    wrong = {
        "zero and span": np.append(gas(0, 15), gas(before + 2.5, 25)),
        "fault code": np.full(40, 999.9),
        "put back": np.append(gas(before + 2.5, 35), [before] * 5),
    }.get(fault, gas(before + 2.5, 40))
    table, reasons, outcomes = replayed(unit.with_values("GC", slice(1203, 1243), wrong), config, fitted.model)
    assert not [
        one
        for one in outcomes
        if 1203 <= scan_of(one.lab.reported) < 1243 and one.lab.tag == "GC" and one.verdict is Verdict.USED
    ]
    switched_off = replayed(unit.with_values("GC", slice(1203, 1243), np.full(40, np.nan)), config, fitted.model)[0]
    np.testing.assert_allclose(table.value[1203:1243], switched_off.value[1203:1243], atol=1e-9)
    assert np.abs(table.value - unit.truth)[1243:1260].max() < 0.8
    if fault != "fault code":
        assert reasons[1230] == "analyser_jumped"
    assert set(reasons[1245:1280]) == {"ok"}


def test_a_leap_that_lasts_is_followed():
    unit, config, fitted = alone()
    table, reasons, _ = replayed(
        unit.with_values("GC", slice(1203, None), shown(unit)[1203:] + 2.5), config, fitted.model
    )
    assert set(reasons[1203:1260]) == {"analyser_jumped"}
    assert rms((table.value - unit.truth - 2.5)[1320:]) < 0.25
    assert np.mean(reasons[1320:] == "ok") > 0.9


@pytest.mark.parametrize("fault", ["stuck", "lost"])
def test_alone_a_dead_analyser_is_named_and_beside_labs_they_take_over(fault):
    def dead(unit):
        return unit.with_values("GC", slice(1100, 1400), shown(unit)[1099] if fault == "stuck" else np.nan)

    unit, config, fitted = alone()
    table, reasons, _ = replayed(dead(unit), config, fitted.model)
    assert set(reasons[1135:1400]) <= {f"analyser_{fault}", "outside_domain", "fault_lingers"}
    assert reasons[1135] == f"analyser_{fault}"
    assert reasons[1410] == "ok"

    unit, config, fitted = beside_labs()
    table, reasons, outcomes = replayed(dead(unit), config, fitted.model)
    stand_ins = [one.verdict for one in outcomes if one.lab.tag == "Q" and 1110 < scan_of(one.lab.sampled) < 1380]
    assert stand_ins == [Verdict.USED] * 6
    assert np.mean(reasons[1100:] == "ok") > 0.9
    assert np.mean(((table.lower < unit.truth) & (unit.truth < table.upper))[1100:]) > 0.8
    width = table.upper - table.lower
    assert width[1200:1400].mean() > 1.3 * width[1020:1100].mean()
    _, reasons, _ = replayed(
        dead(unit).with_values("GC", slice(1400, None), np.nan), config, fitted.model, unit.labs[:28]
    )
    assert reasons[-1] == "lab_overdue"


def test_the_value_after_an_outage_is_no_result():
    unit, config, fitted = alone()
    outcomes = replayed(unit.with_values("GC", np.r_[1200:1211, 1302:1304], np.nan), config, fitted.model)[2]
    appeared = [scan_of(one.lab.reported) for one in outcomes]
    assert [scan for scan in appeared if 1195 < scan < 1220] == [1198, 1213, 1218]
    assert 1308 in appeared


def test_scans_do_not_wait_for_an_analyser_that_is_dead_from_the_start():
    unit, config, fitted = beside_labs()
    unit = unit.without(["GC"], slice(0, 1300))
    table = replayed(unit, config, fitted.model)[0]
    assert len(table) == 1500
    assert_same(
        table[table.times > fitted.model.trained_until], [one.estimate for one in scans_of(unit, config, fitted.model)]
    )


@pytest.mark.parametrize("signal", ["noisy", "filtered"])
def test_a_value_that_wavers_or_settles_gives_one_result_a_cycle(signal):
    unit = column(scans=2400)
    values = np.nan_to_num(held(unit.truth, cycle=10), nan=unit.truth[0])
    if signal == "noisy":
        values += 0.003 * np.random.default_rng(1).normal(size=2400)
    else:
        values[2:] = (values[2:] + values[1:-1] + values[:-2]) / 3
    unit = with_analyser(unit, values)
    model = fit(unit, ALONE).model
    assert model.analyser.cycle == pytest.approx(10 * MINUTE, rel=0.02)
    values[2200:] = values[2200] + (0.003 * np.random.default_rng(2).normal(size=200) if signal == "noisy" else 0)
    _, reasons, outcomes = replayed(unit, ALONE, model)
    used = [one.lab for one in outcomes if one.verdict is Verdict.USED]
    assert 54 <= len(used) <= 61
    assert np.mean([abs(lab.value - unit.truth[scan_of(lab.sampled)]) < 0.02 for lab in used]) > 0.95
    assert "analyser_stuck" in reasons[2200:2290]


def test_a_coarse_analyser_may_rest_on_a_steady_plant_but_not_while_the_model_moves():
    unit = column()
    model = fit(with_analyser(unit, held(np.round(unit.truth))), ALONE).model
    assert model.analyser.resolution == 1
    steady, random = unit, np.random.default_rng(3)
    for tag in "ABCD":
        steady = steady.with_values(
            tag, slice(1050, None), unit.history[tag].values[1050] + 0.1 * random.normal(size=450)
        )
    rests = held(np.round(np.append(unit.truth[:1050], [unit.truth[1050]] * 450)))
    assert set(replayed(with_analyser(steady, rests), ALONE, model)[1][1050:]) == {"ok"}
    assert "analyser_stuck" in replayed(with_analyser(unit, rests), ALONE, model)[1]
    table, reasons, _ = replayed(with_analyser(unit, held(np.round(unit.truth))), ALONE, model)
    assert not any(reason.startswith("analyser") for reason in reasons)
    assert rms((table.value - unit.truth)[LATER]) < 0.35


def test_a_fit_leaves_calibrations_out():
    unit, config, sound = alone()
    for start in 203, 503, 803:
        unit = unit.with_values("GC", slice(start, start + 20), np.append(gas(0, 10), gas(18, 10)))
    fitted = fit(unit, config)
    assert len([one for one in fitted.excluded if "calibration" in one.why]) == 12
    assert fitted.model.usual_error * fitted.model.scale.std < 1.2 * sound.model.usual_error * sound.model.scale.std


def test_a_fit_says_where_the_analyser_never_changes():
    with pytest.raises(InputError, match="the analyser GC changes 0 times"):
        fit(with_analyser(column(), np.full(1500, 3.0)), ALONE)


@pytest.mark.parametrize(
    "settings",
    [
        {"scale": "log"},
        {"model": "none", "base": "A - 0.5 * B"},
        {"grade": "G", "running": "D > 48"},
        {"correction": "none"},
        {"max_step": 0.05},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_blocks_give_the_estimates_of_single_scans(settings):
    unit, config = column(drift=1.0), config_of(analyser=ANALYSER, **settings)
    unit.history["G"] = type(unit.history["A"])(unit.times, np.repeat(np.array([*"ab"] * 5, dtype=object), 150))
    model = fit(unit, config).model
    if "correction" not in settings:
        assert np.nanmedian(np.abs(replayed(unit, config, model)[0].value - unit.truth)[LATER]) < 0.2
    unit = unit.with_values("GC", slice(1103, 1133), gas(15, 30)).with_values("GC", slice(1250, 1380), 11.0)
    faulty = with_faults(unit, 1)
    table = replayed(faulty, config, model)[0]
    assert_same(table[table.times > model.trained_until], [one.estimate for one in scans_of(faulty, config, model)])


def test_a_batch_follows_its_analyser():
    unit, config = reactor(batches=21), batch_config(analyser=ANALYSER | {"delay": "3min"}, lab=None)
    unit = with_analyser(unit, held(unit.truth + 0.01 * np.random.default_rng(0).normal(size=len(unit.truth)), 3, 3))
    table, reasons, outcomes = replayed(unit, config, fit(unit, config).model)
    assert np.nanmax(np.abs(table.value - unit.truth)[920:]) < 0.5
    assert not any(reason.startswith("analyser") for reason in reasons)
    assert sum(one.verdict is Verdict.USED for one in outcomes) > 100


def test_a_restart_gives_the_same_estimates():
    unit, config, fitted = beside_labs()
    unit = unit.with_values("GC", slice(1203, 1243), gas(15, 40)).with_values("GC", slice(1300, 1400), 11.0)
    scans = ScanTable.concatenate(list(HistoryScanner("q", config, unit.history, fitted.model.tag_limits).tables()))
    runner, numbers = ModelRunner("q", config, fitted.model), []
    for lab in unit.labs:
        runner.labs.add(lab)
    for start in range(0, 1500, 37):
        numbers += [block.numbers[0] for block in runner.run(scans[start : start + 37])]
        restarted = ModelRunner("q", config, fitted.model)
        restarted.restore(unpack(RunnerState, pack(runner.checkpoint())))
        restarted.corrector.state = unpack(CorrectionState, pack(runner.corrector.state))
        runner, restarted.labs = restarted, runner.labs
    np.testing.assert_allclose(np.hstack(numbers), replayed(unit, config, fitted.model)[0].value, atol=1e-9)


def test_results_go_on_after_the_clock_is_set_back():
    unit, config, fitted = alone()
    scans = ScanTable.concatenate(list(HistoryScanner("q", config, unit.history, fitted.model.tag_limits).tables()))
    runner, later = ModelRunner("q", config, fitted.model), scans[1400:]
    list(runner.run(scans[:1400]))
    runner.shift(-6 * 3600.0)
    later.times[:] -= 6 * 3600.0
    assert [one.verdict for block in runner.run(later) for one in block.outcomes] == [Verdict.USED] * 20


def test_a_model_does_not_run_under_another_delay_or_without_its_analyser():
    model = alone()[2].model
    for config in config_of(analyser=ANALYSER | {"delay": "9min"}, lab=None), config_of(lab="GC"):
        assert model.incompatibility(config.sensors["q"]) == "it was fitted with 'analyser: {tag: GC, delay: 8min}'"
    assert model.incompatibility(config_of(analyser=ANALYSER).sensors["q"]) == "it was fitted without a lab"


def test_a_fit_leaves_out_the_results_of_a_start_up():
    unit = column()
    cold = unit.history["A"].values[600:620] - np.linspace(40, 10, 20)
    fitted = fit(unit.with_values("A", slice(600, 620), cold), ALONE)
    left_out = {scan_of(one.lab.sampled) for one in fitted.excluded if "start-up" in one.why}
    assert {605, 610, 615, 620} <= left_out <= set(range(595, 665))
    assert fitted.scorecard.rmse(fitted.scorecard.value) < 0.25
    assert "analyser" in fitted.scorecard.holding


def test_the_interval_is_for_a_lab_that_is_noisier_than_the_analyser():
    unit, config, random = column(), config_of(analyser=ANALYSER, model="gpr"), np.random.default_rng(3)
    labs = [lab._replace(value=lab.value + 0.4 * random.normal()) for lab in unit.labs]
    unit = Unit(unit.history, labs, unit.truth)
    table = replayed(unit, config, fit(unit, config).model)[0]
    drawn = unit.truth + 0.4 * random.normal(size=len(unit.truth))
    assert 0.8 < np.mean(((table.lower < drawn) & (drawn < table.upper))[LATER]) < 0.98
