"""What is said where a test finds no effect. tests/benchmarks/advice_power.py checks the figures at length."""

import numpy as np
import pytest

from estimand.advice.batches import Past, PastBatch
from estimand.advice.learning.gain import power_of_test
from estimand.advice.methods import advise
from estimand.config.root import Config
from tests.benchmarks.advice_power import METHODS, found_share

ENTRIES = {
    "curve": {"curve": "A", "lab": "Q", "goal": "maximise", "slices": 4},
    "learning": {"inputs": {"A": {}}, "target": {"lab": "Q", "value": 3}, "slices": 4},
}


def advice_on_noise(method, count, spread=1.0):
    rng, ages = np.random.default_rng(0), np.arange(4.0)
    batches = [PastBatch("1", ages, 4.0, {"A": spread * rng.normal(size=4)}, {"Q": rng.normal()}) for _ in range(count)]
    entry = ENTRIES[method] | {"method": method, "batch": {"id": "B"}, "every": "1s"}
    return advise("a", Config.model_validate({"advice": {"a": entry}}), Past(batches))


@pytest.mark.parametrize("method", ENTRIES)
def test_few_batches_are_too_few_and_many_show_no_effect(method):
    few, many = advice_on_noise(method, 10), advice_on_noise(method, 80)
    assert few.rating.words == "No change: too few batches to tell"
    assert "batches would raise it to 80%" in " ".join(few.lines)
    assert many.rating.words in ("No change", "No change: the inputs show no effect on Q")
    assert "A weaker one may have been missed" in " ".join(many.lines)


def test_inputs_that_never_varied_are_not_said_to_have_no_effect():
    assert advice_on_noise("learning", 20, spread=0.0).rating.words == "No change: the inputs never varied"


def test_many_independent_slices_take_many_batches_however_few_have_run():
    rng = np.random.default_rng(0)
    assert power_of_test(rng.normal(size=(8, 1, 40)), 1).needed >= 80
    assert power_of_test(rng.normal(size=(8, 1, 1)), 1).needed <= 40


@pytest.mark.parametrize("method", METHODS)
def test_the_stated_number_of_batches_finds_an_effect(method):
    rng = np.random.default_rng(0)
    needed = METHODS[method].power(12, rng).needed
    assert found_share(METHODS[method], 12, 20, rng) < 0.5 < found_share(METHODS[method], needed, 20, rng)
