import numpy as np
import pytest

from estimand.engine.types import LabResult
from estimand.history.series import Series
from estimand.training.suggest_config import suggest_config

HOURS = np.arange(1.0, 240, 6)
JITTER = np.random.default_rng(0).normal(0, 0.03, len(HOURS))
CLOCK = np.arange(0.0, 241 * 3600, 1800)


def sensors_for(values):
    history = {"FLOW": Series(CLOCK, np.sin(CLOCK / 20_000))}
    labs = [LabResult("X", at, at, value) for at, value in zip(HOURS * 3600, values, strict=True)]
    return [sensor.lab for sensor in suggest_config(history, labs, {}, None).sensors]


@pytest.mark.parametrize(
    "values", [HOURS + JITTER, (HOURS + JITTER) * 60, HOURS / 24, HOURS // 24, HOURS % 50 + JITTER]
)
def test_the_time_since_a_start_makes_no_sensor(values):
    assert sensors_for(values) == []


@pytest.mark.parametrize("values", [0.3 * HOURS + JITTER, HOURS + 100 * JITTER, np.sqrt(HOURS), 5 + JITTER])
def test_a_lab_that_rises_makes_one(values):
    assert sensors_for(values) == ["X"]
