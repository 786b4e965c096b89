from dataclasses import replace
from unittest.mock import ANY

import numpy as np
import pytest

from estimand.engine import correction
from estimand.engine.correction_state import CorrectionState, Verdict
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.model_runner import ModelRunner
from estimand.engine.sensor import Sensor
from estimand.engine.types import LabResult, Reason
from estimand.store.codec import pack, unpack
from tests.support.playback import play
from tests.support.units import (
    Unit,
    batch_config,
    column,
    column_model,
    config_of,
    estimates_of,
    fit,
    reactor,
    reactor_model,
    scans_of,
)

UNIT = column()
NEW = [lab for lab in UNIT.labs if lab.sampled > UNIT.split][:40]
END = float(UNIT.times[-1])


def run(labs, config=None):
    scans = scans_of(UNIT, config or config_of(), column_model(), labs)
    outcomes = [one for scan in scans for result in scan.results.values() for one in result.outcomes]
    return [scan.estimate for scan in scans], {one.lab.sampled: one.verdict for one in outcomes}


def raised(labs, by):
    return [lab._replace(value=lab.value + by) for lab in labs]


def test_a_lab_applies_at_the_first_scan_from_its_report():
    lab = NEW[0]._replace(reported=NEW[0].reported + 1)
    moved = [a.time for a, b in zip(run([])[0], run([lab])[0], strict=True) if a.value != b.value]
    assert moved[0] == NEW[0].reported + 60


@pytest.mark.parametrize("seed", range(6))
def test_the_correction_depends_on_what_stands_not_on_how_it_came(seed):
    random, arrivals = np.random.default_rng(seed), []
    for lab in NEW:
        early, late, again = np.sort(random.uniform(lab.sampled, END, 3)).tolist()
        arrivals.append(lab._replace(reported=late))
        if random.random() < 0.3:
            arrivals += [lab._replace(reported=early, value=lab.value * 10), lab._replace(reported=again)]
        if random.random() < 0.2:
            arrivals += [LabResult("Q", lab.sampled + 60, early + 60, 9.0), LabResult("Q", lab.sampled + 60, END, None)]
    assert run(arrivals)[0][-1] == run(NEW)[0][-1]


def test_closing_old_labs_changes_no_estimate_and_makes_older_ones_too_late(monkeypatch):
    labs = [*NEW[1:], NEW[20]._replace(reported=END - 600, value=NEW[20].value + 0.1)]
    whole = run(labs)[0]
    monkeypatch.setattr(correction, "REVISION_WINDOW_SECONDS", 600.0)
    estimates, verdicts = run([*labs, NEW[0]._replace(reported=END - 60)])
    assert estimates == whole
    assert verdicts[NEW[0].sampled] is Verdict.TOO_LATE


def test_a_typo_is_held_back_and_flagged_until_the_next_lab():
    typo = NEW[10]._replace(value=NEW[10].value + 5)
    estimates, verdicts = run([*NEW[:10], typo, *NEW[11:]])
    assert verdicts[typo.sampled] is Verdict.HELD
    assert [one.value for one in estimates] == pytest.approx([one.value for one in run(NEW[:10] + NEW[11:])[0]])
    flagged = [one.time for one in estimates if one.reason is Reason.LAB_DISAGREES]
    assert (flagged[0], flagged[-1] + 60) == (typo.reported, NEW[11].reported)


def test_a_real_shift_gets_through_with_its_second_lab():
    estimates, verdicts = run(NEW[:10] + raised(NEW[10:], 5))
    after = [a.value - b.value for a, b in zip(estimates, run(NEW)[0], strict=True) if a.time >= NEW[11].reported]
    assert after == pytest.approx([5] * len(after), abs=0.4)
    assert set(verdicts.values()) == {Verdict.USED}


def test_each_unusable_lab_says_why():
    labs = [UNIT.labs[3], NEW[0]._replace(value=-1.0), LabResult("Q", NEW[1].sampled, NEW[1].reported, None)]
    plant = DataClockScheduler(config := config_of(limits=[0, 20]), {"q": Sensor("q", config, column_model())})
    for lab in [*labs, NEW[2]]:
        plant.report(lab)
    blind = UNIT.without("ABCD", slice(1010, 1040))
    verdicts = [one.verdict for scan in play(plant, blind.history) for one in scan.results[""].outcomes]
    assert verdicts == [Verdict.FITTED, Verdict.IMPOSSIBLE, Verdict.WITHDRAWN, Verdict.NO_INPUTS]


def test_long_without_labs_the_estimate_is_uncertain_and_wider():
    estimates = run(NEW[:5])[0]
    soon = next(one for one in estimates if one.time == NEW[4].reported)
    assert (soon.reason, estimates[-1].reason) == (Reason.OK, Reason.LAB_OVERDUE)
    assert estimates[-1].upper - estimates[-1].lower > soon.upper - soon.lower


def test_a_lab_that_comes_after_its_batch_is_used_but_leaves_no_bias_in_the_next():
    unit, config = reactor(), batch_config(correction="bias")
    model = fit(unit, config).model
    late = [lab._replace(reported=lab.sampled + 1800, value=lab.value + 0.05) for lab in unit.labs[119:120]]
    scans = scans_of(unit, config, model, late)
    assert [one.verdict for scan in scans for one in scan.results[""].outcomes] == [Verdict.USED]
    assert [scan.estimate.value for scan in scans] == [one.value for one in estimates_of(unit, config, model, [])]


def test_a_sensor_restored_in_mid_batch_goes_on_as_if_it_had_never_stopped():
    unit, config, model = reactor(), batch_config(), reactor_model()
    stop, sensor = float(unit.times[65 * 12 + 42]), Sensor("q", config, model)
    plant = DataClockScheduler(config, {"q": sensor})
    for lab in unit.labs:
        plant.report(lab)
    list(play(plant, {tag: one[one.times <= stop] for tag, one in unit.history.items()}))
    state, corrected = sensor.checkpoint(stop), sensor.live.corrector.state

    successor = Sensor("q", config, model)
    successor.restore(unpack(type(state), pack(state)))
    successor.live.corrector.state = unpack(type(corrected), pack(corrected))
    plant = DataClockScheduler(config, {"q": successor})
    for lab in unit.labs:
        if lab.reported > stop:
            plant.report(lab)
    resumed = [scan.estimate for scan in play(plant, {tag: one[one.times > stop] for tag, one in unit.history.items()})]
    assert resumed == [one for one in estimates_of(unit, config, model) if one.time > stop]


def test_a_change_of_model_makes_no_step_and_its_offset_fades():
    config, old = config_of(), column_model()
    new = replace(old, id="new", scale=replace(old.scale, mean=old.scale.mean + 1))
    sensor = Sensor("q", config, old)
    sensor.runners["new"] = ModelRunner("q", config, new)
    lead = []
    for count, scan in enumerate(play(DataClockScheduler(config, {"q": sensor}), UNIT.history)):
        lead.append(scan.estimate.value - scan.results[""].estimate.value)
        if count == 100:
            sensor.promote(sensor.runners["new"])
    assert np.abs(np.diff(lead)).max() < 0.04
    assert (lead[101], lead[-1]) == pytest.approx((0, 1), abs=1e-9)


def test_no_lab_is_overdue_from_before_the_model_began_to_run():
    late_start = Unit({tag: one[1400:] for tag, one in UNIT.history.items()}, [], UNIT.truth)
    reasons = [one.reason for one in estimates_of(late_start, config_of(), column_model())]
    assert (reasons[30], reasons[-1]) == (Reason.OK, Reason.LAB_OVERDUE)


def test_two_typos_in_a_row_are_never_good_and_are_undone_by_the_next_lab():
    estimates, verdicts = run(NEW[:10] + raised(NEW[10:12], 9) + NEW[12:])
    assert UNIT.error([one for one in estimates if one.status == "good"]) < 0.15
    assert [verdicts[lab.sampled] for lab in NEW[9:13]] == ["used", "held", "held", "used"]
    assert estimates[-1] == run(NEW[:10] + NEW[12:])[0][-1]._replace(lower=ANY, upper=ANY)


def test_what_labs_taught_during_an_input_fault_is_not_trusted_after_it():
    rows = slice(1100, 1206)
    faulty = UNIT.with_values("B", rows, UNIT.history["B"].values[rows] + 10)
    good = [one for one in estimates_of(faulty, config_of(), column_model()) if one.status == "good"]
    assert max(UNIT.error([one]) for one in good) < 0.5
    assert sum(one.time > UNIT.times[1250] for one in good) > 200


@pytest.mark.parametrize("count", [3, 40])
def test_a_correction_from_disk_shares_the_models_covariances_only_until_its_horizon_moves(count, monkeypatch):
    monkeypatch.setattr(correction, "REVISION_WINDOW_SECONDS", 0.0)
    model, scans = column_model(), scans_of(UNIT, config_of(), column_model(), [])
    runner = ModelRunner("q", config_of(), model)
    for lab in [lab for lab in UNIT.labs if lab.sampled > UNIT.split][:count]:
        runner.labs.add(lab)
    for scan in scans:
        runner.scan(scan.reading)
    saved = pack(runner.corrector.state)
    state = unpack(CorrectionState, saved).sharing_with(model)
    assert (state.at_horizon.kalman_states is model.initial_state.kalman_states) == (count == 3)
    assert pack(state) == saved
