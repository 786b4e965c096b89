import numpy as np
import pytest

from estimand.errors import InputError
from estimand.history.series import Series
from estimand.report import summary
from estimand.store.codec import pack
from estimand.times import format_time
from estimand.training.upstream import held_out_estimates
from tests.support.units import (
    MINUTE,
    Unit,
    batch_config,
    column,
    column_model,
    config_of,
    estimates_of,
    fit,
    lagging,
    reactor,
    unit_of,
    wander,
)


def error_of(unit, config):
    return unit.error(estimates_of(unit, config, fit(unit, config).model))


def with_labs(unit, labs):
    return Unit(unit.history, labs, unit.truth)


@pytest.mark.parametrize(
    ("model", "correction"),
    [("auto", "auto"), ("rvm", "adaptive"), ("gpr", "arma"), ("pls", "bias"), ("rbf-wpls", "auto"), ("auto", "none")],
)
def test_every_model_follows_a_continuous_unit_with_an_honest_interval(model, correction):
    unit, config = column(), config_of(model=model, correction=correction)
    fitted = fit(unit, config)
    estimates = {one.time: one for one in estimates_of(unit, config, fitted.model)}
    assert unit.error(estimates.values()) < 0.3 * unit.truth.std()
    assert fitted.scorecard.beats_last_lab
    new = [(lab.value, estimates[lab.sampled]) for lab in unit.labs if lab.sampled in estimates]
    assert np.mean([one.lower <= value <= one.upper for value, one in new]) > 0.75


@pytest.mark.parametrize(
    ("model", "modes"), [("auto", "auto"), ("rvm", "idpc"), ("gpr", ["20min"]), ("rbf-wpls", "none")]
)
def test_every_model_follows_a_batch(model, modes):
    assert error_of(reactor(), batch_config(model=model, modes=modes)) < 0.12 * reactor().truth.std()


def test_without_correction_labs_do_not_move_the_estimate():
    unit, config = column(), config_of(model="auto", correction="none")
    model = fit(unit, config).model
    with_them, without = (estimates_of(unit, config, model, labs) for labs in (unit.labs, []))
    assert [one.value for one in with_them] == pytest.approx([one.value for one in without], abs=1e-9)


def test_the_same_data_give_the_same_model():
    assert pack(fit(column(), config_of()).model) == pack(column_model())


def test_gains_and_ranking_point_at_the_inputs_that_matter():
    fitted = fit(column(), config_of(inputs=["A", "B", "D"]))
    assert list(fitted.ranking) == ["A", "B", "D"]
    assert list(fitted.slopes.values()) == pytest.approx([1, -0.5, 0], abs=0.1)
    assert fit(column(), config_of(inputs=["D", "B", "A"], best_inputs=2)).model.inputs == ("B", "A")


def test_bad_labs_spikes_and_idle_inputs_do_little_harm():
    unit = column()
    labs = list(unit.labs)
    for index, factor in ((10, 10), (40, 0.1), (41, 100), (70, 1.3)):
        labs[index] = labs[index]._replace(value=labs[index].value * factor)
    dirty = with_labs(unit, labs).with_values("A", [105, 333], [2e19, 500]).with_values("D", slice(None), 1.0)
    dirty = dirty.with_values("C", slice(None), unit.history["B"].values * 2)
    fitted = fit(dirty, config := config_of(model="auto"))
    assert [left.lab for left in fitted.excluded] == [labs[index] for index in (10, 40, 41, 70)]
    assert unit.error(estimates_of(dirty, config, fitted.model)) < 1.3 * error_of(unit, config)


def test_a_useless_sensor_is_called_that():
    random = np.random.default_rng(0)
    unit = unit_of(wander(random, 1500, 4, 15), wander(random, 1500, 1, 300)[:, 0], np.arange(5, 1500, 10), random)
    assert "No better than holding the last lab" in " ".join(summary.of_fit(fit(unit, config_of(model="auto"))))


def test_a_sensor_that_beats_noisy_labs_by_staying_constant_is_not_praised():
    random = np.random.default_rng(0)
    unit = unit_of(wander(random, 1500, 4, 15), np.zeros(1500), np.arange(5, 1500, 10), random)
    assert "no better than the labs' average" in " ".join(summary.of_fit(fit(unit, config_of())))


def test_a_known_dead_time_is_used():
    random = np.random.default_rng(0)
    x = wander(random, 1500, 4, 5)
    unit = unit_of(x, np.roll(lagging(x[:, 0], 4), 137), np.arange(145, 1500, 10), random)
    known = config_of(dynamics={"A": {"dead_time": "137min", "filter": "4min"}})
    assert error_of(unit, known) < 0.1 * error_of(unit, config_of())


def test_a_log_scale_suits_a_quality_that_spans_decades():
    unit = column()
    labs = [lab._replace(value=np.exp(2 * (lab.value - 10))) for lab in unit.labs]
    config = config_of(scale="log")
    estimates = estimates_of(unit, config, fit(with_labs(unit, labs), config).model, labs)
    assert min(one.lower for one in estimates) > 0
    assert unit.error([one._replace(value=10 + np.log(one.value) / 2) for one in estimates]) < 0.15


def test_a_date_alone_leaves_out_that_whole_day():
    with pytest.raises(InputError, match="0 are usable; 100 left out: in a period"):
        fit(column(), config_of(leave_out=[["2023-12-30", "2024-01-01"]]))
    assert not fit(column(), config_of(leave_out=[["2023-12-31", "2023-12-31"]])).excluded


def test_a_period_can_be_left_out():
    unit = column()
    period = [format_time(unit.labs[index].sampled) for index in (20, 29)]
    assert [left.lab for left in fit(unit, config_of(leave_out=[period])).excluded] == unit.labs[20:30]


def test_a_mode_with_few_labs_is_merged():
    fitted = fit(reactor(), batch_config(modes=["20min", "22min", "26min"]))
    assert len(fitted.model.modes) < 4
    assert "merged" in fitted.notes[0]


def test_one_lab_a_batch_gives_a_final_quality_whose_interval_narrows():
    unit, config = reactor(batches=60, final=True), batch_config(model="auto", modes="auto")
    estimates = [one for one in estimates_of(unit, config, fit(unit, config).model) if one.batch]
    starts, ends = estimates[-600::60], estimates[-541::60]
    assert unit.error(ends) < 0.4 * unit.error(starts)
    assert all(end.upper - end.lower < (start.upper - start.lower) / 2 for start, end in zip(starts, ends, strict=True))


def test_the_control_systems_batch_clock_serves_once_its_unit_is_right():
    unit = reactor()
    unit.history["AGE"] = Series(unit.times, np.tile(np.arange(-5.0, 60), 15).clip(0))
    with pytest.raises(InputError, match="set 'age_unit' to about 1min"):
        fit(unit, batch_config(batch={"age": "AGE"}))
    assert error_of(unit, batch_config(batch={"age": "AGE", "age_unit": "1min"})) < 0.1


def test_a_quick_scan_of_a_slow_process_does_as_well_as_a_hand_picked_one():
    random, count = np.random.default_rng(0), 45 * 1440
    x = wander(random, count, 4, 360)
    truth = np.roll(lagging(x[:, 0], 180), 60) - 0.7 * np.tanh(lagging(x[:, 1], 90))
    unit = unit_of(x + 0.1 * random.normal(size=x.shape), truth, np.arange(480, count, 480), random, delay=120)
    errors = {}
    for every in ("1min", "30min", "1h"):
        config = config_of(model="auto", every=every)
        estimates = estimates_of(unit, config, fit(unit, config).model)
        errors[every] = unit.error([one for one in estimates if one.time % (60 * MINUTE) == 0])
    assert errors["1min"] < 1.1 * min(errors["30min"], errors["1h"]), errors


@pytest.mark.parametrize(
    ("unit", "config", "message"),
    [
        (with_labs(column(), column().labs[:9]), config_of(), "at least 15 results of Q.* 9 are usable"),
        (with_labs(reactor(), reactor().labs[:20]), batch_config(), "at least 3 batches"),
        (with_labs(column(), [lab._replace(value=2.0) for lab in column().labs]), config_of(), "nothing to learn"),
        (column().with_values("B", slice(100, None), np.nan), config_of(), "input B has a usable value in only 10%"),
        (reactor().with_values("BATCH", slice(None), "B0"), batch_config(), "no batch starts in the history"),
    ],
)
def test_too_little_data_says_what_is_needed(unit, config, message):
    with pytest.raises(InputError, match=message):
        fit(unit, config)


def test_a_tag_that_falls_silent_for_good_is_not_taken_for_one_that_rests():
    assert fit(column().without("D", slice(700, None)), config_of()).model.tag_limits["D"].stale_after < 10 * MINUTE


def test_labs_at_a_detection_limit_leave_an_interval():
    unit = column()
    labs = [lab._replace(value=0.1 + (index in (30, 70))) for index, lab in enumerate(unit.labs)]
    estimates = estimates_of(unit, config_of(), fit(with_labs(unit, labs), config_of()).model, labs)
    assert min(one.upper - one.lower for one in estimates) > 0.1


def test_a_fold_does_not_learn_from_labs_that_were_still_at_the_lab():
    unit = column()
    card = fit(with_labs(unit, [lab._replace(reported=lab.sampled + 4800) for lab in unit.labs]), config_of()).scorecard
    values = np.array([lab.value for lab in unit.labs])
    first = [lab.sampled for lab in unit.labs].index(card.sampled[0])
    assert card.last_lab[0] == pytest.approx(values[first - 8])


def test_a_short_batchs_final_quality_does_not_go_to_the_batch_before():
    unit = reactor(batches=40, final=True)
    end = 65 * 10 + 40
    short = unit.with_values("BATCH", slice(end, 65 * 11), "")
    short.labs = [*unit.labs[:10], early := unit.labs[10]._replace(sampled=unit.times[end - 1]), *unit.labs[11:]]
    data = fit(short, batch_config(modes="auto")).data
    assert data.assays == [early]
    assert unit.labs[9] in data.labs


def test_a_downstream_fit_sees_estimates_of_labs_that_the_upstream_model_had_not_seen():
    random, config = np.random.default_rng(0), config_of(model="rvm", correction="none")
    unit = unit_of(wander(random, 600, 4, 2), random.normal(size=600), np.arange(5, 600, 10), random)
    model = fit(unit, config).model
    series, held_out = held_out_estimates("q", config, model, unit.history, unit.labs, lambda *_: None, 1)
    assert held_out
    assert np.std(series.values[5::10] - unit.truth[5::10]) > 0.95 * unit.truth[5::10].std()


def test_a_single_method_chooses_between_two_time_scales_by_its_own_error():
    trials = [one for one in fit(column(), config_of()).trials if one.name.startswith("PLS on")]
    assert len({one.name for one in trials if "filters" in one.name}) == 2
    assert [one.rmse for one in trials if one.share] == [min(one.rmse for one in trials)]
