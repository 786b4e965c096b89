"""Batches over their band, the table of alarms, phases, assays and pools."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import estimand
from estimand.offline import batch_selection
from estimand.offline.batch_selection import band_views
from estimand.offline.batch_table import Alarm, BatchRow
from estimand.offline.scan_logs import values_at
from estimand.report.band_chart import alarm_limits
from estimand.report.training_run import training_run
from tests.report.test_pages import figure_texts, words

PHASES = ["<I>FILL", "$HEAT$", "COOL"]
TAG = "<u>FEED"
START, SCANS, IDLE = pd.Timestamp("2024-01-01", tz="UTC"), 36, 4
SENSOR = {"inputs": ["A", "B", TAG], "lab": "Q", "every": "1min", "model": "pls", "batch": {"id": "BATCH"}}


def time_of(batch, age=0):
    return START + pd.Timedelta(minutes=batch * (SCANS + IDLE) + IDLE + age)


def plant(count, cut=(), seed=0):
    """The quality accumulates with the feed, which is cut from the age of 20 in some batches."""
    random, runs = np.random.default_rng(seed), []
    for batch in range(count):
        age = np.arange(-IDLE, SCANS)
        run = pd.DataFrame(random.normal([20, 50, 10], 0.1, (len(age), 3)), columns=SENSOR["inputs"])
        run[TAG] += random.normal(0, 0.3) - 8 * (age >= 20) * (batch in cut)
        run["Q"] = (run[TAG] * (age >= 0)).cumsum().where((age >= 0) & (age % 6 == 5)) + random.normal(0, 0.1, len(age))
        run["BATCH"] = np.where(age >= 0, f"<b>{batch}", "0")
        runs.append(run.assign(PHASE=np.array(PHASES)[age.clip(0) // 12], GRADE="<s>X" if batch % 4 else "Y"))
    history = pd.concat(runs).set_axis(pd.date_range(START, periods=count * len(age), freq="1min", name="time"))
    drawn = history.pop("Q").dropna()
    return history, pd.DataFrame(
        {"sampled": drawn.index, "reported": drawn.index + pd.Timedelta("2min"), "Q": drawn.values}
    )


def fitted_and_replayed(data, batches, **settings):
    config = {"sensors": {"q": SENSOR | settings}}
    fits = estimand.fit(config, *data, until=time_of(batches, -2))
    return fits, estimand.Replay(config, *data, models=fits)


def page(result):
    report = result.report()
    assert not report.drawing_errors
    assert not re.search("<[bius]>", report.html(), re.IGNORECASE)
    return words(report.html()), figure_texts(report.html())


@pytest.fixture(scope="module", autouse=True)
def one_process():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("estimand.training.fit_all.MAX_JOBS", 1)
        yield


@pytest.fixture(scope="module")
def phased():
    data = plant(16, cut=(5, 14))
    return data, *fitted_and_replayed(data, 12, batch={"id": "BATCH", "phase": "PHASE"})


def test_a_replay_gives_each_batchs_first_alarm_and_its_tags(phased):
    *_, replay = phased
    table, frame = replay["q"].batches(), replay.frame()
    assert table.batch.tolist() == [f"<b>{batch}" for batch in range(12, 16)]
    assert table.max_deviation.tolist() == frame.groupby("batch").deviation.max().dropna().tolist()
    (alarmed,) = table.dropna().itertuples()
    assert (alarmed.start, alarmed.first_alarm, alarmed.phase) == (time_of(14), time_of(14, 22), "$HEAT$")
    assert (alarmed.deviating, alarmed.alarm_share) == (TAG, 14 / SCANS)
    assert f"1 of 4 batches raised an alarm: <b>14 ({TAG})." in replay["q"].verdict


@pytest.mark.parametrize(("which", "batch"), [(1, 5), (2, 14)], ids=["fit", "replay"])
def test_a_page_names_the_phases_and_the_batch_in_alarm(phased, which, batch):
    text, drawn = page(phased[which])
    assert {*PHASES, "Aligned age (min)", f"Batch <b>{batch}", TAG, "Band of the good batches"} <= drawn
    assert "Batch age (min)" not in drawn
    assert f"{time_of(batch, 22):%Y-%m-%dT%H:%M:%SZ} in $HEAT$ {TAG}" in text
    scored = [int(re.search(rf"{re.escape(name)} \d 12min 12min (\d+)", text)[1]) for name in PHASES]
    assert sum(scored) == phased[which]["q"].scores.labs
    assert min(scored) > 0.2 * sum(scored)


def test_a_fit_gives_its_batches_too(phased):
    table = phased[1]["q"].batches()
    assert len(table) == 12
    assert table.set_index("batch").first_alarm["<b>5"] == time_of(5, 22)


def test_a_replay_keeps_the_inputs_as_they_were(phased):
    (history, _), _, replay = phased
    (view,) = replay._results["q"].band_views
    assert (view.tags[0], view.trajectories[0].batch.id) == (TAG, "<b>14")
    for one in view.trajectories:
        np.testing.assert_allclose(one.values, history.loc[one.batch.id == history.BATCH, view.tags])


def test_the_drawn_band_is_where_an_inputs_score_passes_its_limit(phased):
    band = phased[1]["q"]._result.model.bands[""]
    for limit in alarm_limits(band, 2):
        x = np.column_stack([band.mean[:, :2], limit])
        np.testing.assert_allclose(band.scores(x, band.edges[:-1])[:, 2], band.limits[2])


def test_what_is_drawn_of_many_long_batches_is_bounded_and_has_the_briefest_alarm(phased):
    model, scans, batches, asked = phased[1]["q"]._result.model, 1000, [], []
    for number in range(2000):
        deviation = np.full(scans, 0.5)
        deviation[501] += number * (number % 7 == 1)
        alarm = Alarm(0.0, 501.0, "", ("B",)) if deviation[501] > 1 else None
        rows = slice(number * scans, (number + 1) * scans)
        batches.append(BatchRow(str(number), str(number % 10), 0.0, rows, deviation, alarm))

    def read(rows, tags):
        asked.append(len(rows))
        return np.zeros((len(rows), len(tags)))

    views = band_views(model, batches, np.tile(np.arange(float(scans)), 2000), read)
    assert len(views) == batch_selection.MAX_GRADES
    assert sum(asked) < 120_000
    for view in views:
        worst = max(one.max_deviation for one in batches if one.grade == view.grade)
        assert (view.tags[0], view.batch_count, view.trajectories[0].deviation.max()) == ("B", 200, worst)


def test_values_are_picked_across_the_pieces_of_the_scans(phased):
    scans = phased[1]["q"]._result.data.scans
    rows = np.array([0, 99, 100, 250])
    picked = values_at([scans[:100], scans[100:100], scans[100:]], scans.times[rows], [2, 0])
    np.testing.assert_array_equal(picked, scans.values[rows][:, [2, 0]])


def test_each_grade_has_its_own_chart_and_a_rare_one_is_not_judged():
    _, replay = fitted_and_replayed(plant(48, cut=(14,)), 12, grade="GRADE")
    text, _ = page(replay)
    assert "Batches over the band of the good ones: <S>X" in text
    assert "The batches' inputs: Y" in text
    assert "All 36 batches" in text
    assert re.search(r"of 27 batches raised an alarm: <b>14 .* Another 9 could not be judged", replay["q"].verdict[-1])


def test_assays_are_drawn_with_their_course_and_none_is_left_out():
    data = plant(18)
    fits, replay = fitted_and_replayed(data, 16, quality="final")
    for result in (fits, replay):
        text, drawn = page(result)
        assert {"Usual course", "In-process assay", "Forecast", "Final result"} <= drawn
        assert not {"Lab, not used", "Lab, left out"} & drawn
        assert "Labs left out None." in text


def test_a_final_result_that_was_not_believed_is_shown_with_its_batch():
    history, labs = plant(19)
    labs = labs[5::6].reset_index(drop=True)
    labs.loc[16, "Q"] = 300
    _, replay = fitted_and_replayed((history, labs), 16)
    assert "Result 300, not used" in page(replay)[1]


def test_a_fits_forecast_moves_with_each_assay_as_it_is_reported():
    history, labs = plant(17)
    # What the inputs cannot tell, and the assays can.
    labs["Q"] += np.random.default_rng(1).normal(0, 40, 17).repeat(6)
    fit = fitted_and_replayed((history, labs), 16, quality="final")[0]["q"]._result
    without = replace(fit, model=replace(fit.model, assays=None))
    values = [training_run(one, None).value.reshape(16, SCANS) for one in (fit, without)]
    np.testing.assert_array_equal(values[0][:, :7], values[1][:, :7])
    errors = [np.std(one[:, 15] - fit.data.values) for one in values]
    assert errors[0] < 0.5 * errors[1]


def test_a_pools_units_show_only_what_is_their_own():
    sensors, histories, all_labs = {}, [], []
    for seed, (name, count) in enumerate({"R1": 5, "R2": 2, "NEW": 0}.items()):
        own = {"inputs": [f"{name}_{tag}" for tag in SENSOR["inputs"]], "lab": f"{name}_Q", "pool": "reactors"}
        sensors[name] = SENSOR | own | {"batch": {"id": f"{name}_BATCH"}}
        if count:
            history, labs = plant(count, seed=seed)
            histories.append(history.add_prefix(f"{name}_"))
            all_labs.append(labs.rename(columns={"Q": f"{name}_Q"})[:: 1 if count > 2 else 5])
    all_labs[0] = all_labs[0].assign(NEW_Q=np.nan)
    fits = estimand.fit({"sensors": sensors}, histories, all_labs)
    text, _ = page(fits["R2"])
    assert "from 2 batches" in text
    assert "<b>1 " in text
    assert "<b>2 " not in text
    text, drawn = page(fits["NEW"])
    assert not drawn
    assert "a new unit" in text
    assert not re.search("This sensor|scored before|less error|Fitted on", text + " ".join(fits["NEW"].verdict))
