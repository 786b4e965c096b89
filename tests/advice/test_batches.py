import numpy as np
import pytest

from estimand.advice.batches import past_batches
from estimand.config.advice_entry import AdviceSource
from estimand.config.sensors import Batch
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.series import Series
from tests.support.units import config_of

MINUTE, START, LENGTH = 60.0, 1.8e9, 40


def plant(idle=5, count=5):
    """Tag A is 100 times the batch's number plus its age in minutes. The first scan is idle."""
    rows = [(0, 0)]
    for batch in range(1, count + 1):
        rows += [(batch, age) for age in range(LENGTH)] + [(0, 0)] * idle
    ids, ages = np.array(rows).T
    times = START + MINUTE * np.arange(len(rows))
    names = np.array([str(one or "") for one in ids], dtype=object)
    return {"A": Series(times, 100.0 * ids + ages), "BATCH": Series(times, names), "AGE": Series(times, 1.0 * ages)}


def lab(batch, age, value, idle=5):
    sampled = START + MINUTE * (1 + (batch - 1) * (LENGTH + idle) + age)
    return LabResult("Q", sampled, sampled + 1, value)


def past_of(history, labs=None, batch=None):
    source = AdviceSource(("A",), batch or Batch(id="BATCH"), MINUTE, () if labs is None else ("Q",))
    return past_batches(source, config_of(), history, labs or [])


def finals(past):
    return {batch.id: batch.quality["Q"] for batch in past.batches}


def test_a_batch_has_its_ages_values_and_slice_means():
    past = past_of(plant())
    second = past.batches[1]
    assert (second.id, second.length, past.left_out) == ("2", LENGTH * MINUTE, [])
    np.testing.assert_array_equal(second.values["A"], 200 + second.ages / MINUTE)
    np.testing.assert_allclose(second.means("A", MINUTE * np.array([0, 1.5, 40])), [200 + 1 / 3, 200 + 779.5 / 38.5])


def test_batches_that_the_history_cuts_are_listed():
    past = past_of({tag: series[10:-20] for tag, series in plant().items()})
    assert [batch.id for batch in past.batches] == ["2", "3", "4"]
    assert past.left_out == [("1", "its start is not in the history"), ("5", "still running where the history ends")]


def test_a_history_may_stop_at_a_batchs_last_scan():
    assert len(past_of(plant(idle=0)).batches) == 5


def test_a_short_loss_is_held_and_a_long_one_leaves_the_batch_out():
    history = plant()
    history["A"].values[[11, 12, *range(50, 60)]] = np.nan
    past = past_of(history)
    assert past.batches[0].values["A"][9:13].tolist() == [109, 109, 109, 112]
    assert past.left_out == [("2", "A has no usable value for over 10% of it")]


def test_a_batch_ends_where_the_log_does():
    history = plant(idle=60)
    logged = (history["BATCH"].values != "") | (np.arange(len(history["A"])) == 0)
    labs = [lab(batch, 39, batch, idle=60) for batch in range(1, 6)]
    past = past_of({tag: series[logged] for tag, series in history.items()}, labs)
    assert [batch.length for batch in past.batches] == [LENGTH * MINUTE] * 5


def test_the_final_quality_is_the_last_word_on_the_last_sample():
    labs = [lab(batch, age, batch + age / 100) for batch in (1, 2, 3, 4) for age in (5, 25, 37, 39)]
    labs += [lab(2, 39, 7.0), lab(3, 39, None), lab(5, 25, 9.0)]
    past = past_of(plant(), labs)
    assert finals(past) == pytest.approx({"1": 1.39, "2": 7.0, "3": 3.37, "4": 4.39})
    assert past.left_out == [("5", "no usable result of Q was sampled at its end")]


def test_a_product_sample_drawn_in_the_next_batch_is_of_the_one_before():
    labs = [lab(batch, 43, batch, idle=0) for batch in (1, 2, 4, 5)]
    assert finals(past_of(plant(idle=0), labs)) == {"1": 1, "2": 2, "4": 4, "5": 5}


def test_an_early_running_sample_is_not_of_the_batch_before():
    labs = [lab(batch, age, batch, idle=0) for batch in range(1, 6) for age in (3, 25, 39) if (batch, age) != (2, 39)]
    assert finals(past_of(plant(idle=0), labs)) == {"1": 1, "3": 3, "4": 4, "5": 5}


@pytest.mark.parametrize("ages", [(5, 25, 39), (43,)])
@pytest.mark.parametrize("lost", [slice(226, None), slice(136, 225), slice(136, 240)])
def test_the_labs_of_a_batch_that_the_history_lacks_are_not_those_of_the_one_before(lost, ages):
    logged = np.ones(1 + 8 * 45, bool)
    logged[lost] = False
    history = {tag: series[logged] for tag, series in plant(count=8).items()}
    found = finals(past_of(history, [lab(batch, age, batch) for batch in range(1, 9) for age in ages]))
    assert len(found) >= 5
    assert found == {name: int(name) for name in found}


def test_a_late_sample_counts_while_the_history_shows_the_unit_idle():
    history = plant(count=6)
    history["BATCH"].values[226:] = ""
    labs = [lab(batch, age, batch) for batch in range(1, 6) for age in (5, 25, 39)]
    assert finals(past_of(history, [*labs, lab(5, 60, 7.0)]))["5"] == 7


def test_the_plants_own_clock_must_keep_time():
    assert len(past_of(plant(), batch=Batch(age="AGE", age_unit="1min")).batches) == 5
    with pytest.raises(InputError, match="set 'age_unit' to about 1min"):
        past_of(plant(), batch=Batch(age="AGE"))


def test_an_early_assay_is_no_final_result_where_most_finals_are_missing():
    labs = [lab(batch, 8, 0.9) for batch in range(1, 11)] + [lab(batch, 39, 35.0) for batch in (2, 5, 6)]
    assert finals(past_of(plant(count=10), labs)) == {"2": 35, "5": 35, "6": 35}


def test_an_early_assay_is_no_final_result_where_the_labs_cover_part_of_the_history():
    labs = [lab(batch, age, value) for batch in (8, 9, 10) for age, value in ((8, 0.9), (39, 35.0))]
    assert finals(past_of(plant(count=10), labs)) == {"8": 35, "9": 35, "10": 35}


@pytest.mark.parametrize("assays", [[(8, 0.9)], [(8, 35.1), (15, 35.2)]])
def test_a_rare_in_process_assay_is_not_the_product_of_the_batch_before(assays):
    labs = [lab(batch, 39, 35 + batch / 100) for batch in range(1, 21) if batch != 6]
    assert "6" not in finals(past_of(plant(count=20), labs + [lab(7, *assay) for assay in assays]))


@pytest.mark.parametrize("final_age", [39, 43])
def test_a_sample_of_the_charge_drawn_just_before_the_start_is_not_of_the_batch_before(final_age):
    course = ((-1, 0.5), (10, 8.0), (30, 28.0), (final_age, 35.0))
    labs = [lab(batch, age, value) for batch in range(1, 6) for age, value in course]
    assert finals(past_of(plant(), labs)) == dict.fromkeys("12345", 35)
