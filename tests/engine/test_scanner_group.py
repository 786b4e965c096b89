"""Sensors that are read together get what each would get alone."""

import math

import numpy as np
import pytest

from estimand.config.root import Config
from estimand.engine.input_checks import InputHealth, TagLimits
from estimand.engine.scanner import Scanner, ScannerGroup
from estimand.engine.sensor import Sensor
from estimand.engine.types import Reason, Sample
from estimand.engine.wall_clock import WallClockScheduler
from tests.support.units import INPUTS, MINUTE, START, column_model

SETTINGS = {"lab": "Q", "every": "1min"}
CONFIG = Config.model_validate(
    {
        "tags": {"RATIO": {"formula": "A / B"}},
        "sensors": {
            "plain": SETTINGS | {"inputs": ["A", "B", "C"]},
            "stops": SETTINGS | {"inputs": ["RATIO", "D"], "running": "C > 0"},
            "single": SETTINGS | {"inputs": ["D"]},
            "batch": SETTINGS | {"inputs": ["B", "D"], "batch": {"id": "BATCH"}},
        },
    }
)


def limits(largest_step):
    return dict.fromkeys(INPUTS, TagLimits(0.0, 3 * MINUTE, largest_step, -8.0, 8.0))


@pytest.mark.parametrize("seed", range(3))
def test_a_group_reads_what_each_scanner_reads_alone(seed):
    random = np.random.default_rng(seed)
    alone, grouped = ([Scanner(name, CONFIG, limits(2.0)) for name in CONFIG.sensors] for _ in range(2))
    group, seen = ScannerGroup(grouped), set()
    for scan in range(600):
        now = START + scan * MINUTE
        news = {"BATCH": str(scan // 40 % 3)}
        for tag in INPUTS:
            if random.random() < (0.1 if scan % 100 > 70 else 0.8):
                news[tag] = random.choice([1 + random.normal(), 6.0, 9.0, math.nan], p=[0.85, 0.05, 0.05, 0.05])
        for scanner in alone + grouped:
            for tag in news.keys() & scanner.sinks.keys():
                scanner.sinks[tag].take(news[tag], now)
            if scan == 200:  # a promotion
                scanner.set_limits(limits(1.0))
            if scan == 390:
                scanner.checks.restore([rest._replace(duration=0.0) for rest in scanner.checks.checkpoint()])
        if scan == 485:  # a reload
            group = ScannerGroup(grouped)
        for scanner, reading in zip(alone, group.read(now), strict=True):
            np.testing.assert_equal(reading, scanner.read(now))
            seen |= {*map(InputHealth, reading.health), reading.batch.reason}
    assert seen >= {*InputHealth, Reason.NOT_RUNNING, Reason.NO_BATCH} - {InputHealth.UPSTREAM_UNCERTAIN}


def test_a_sensor_reads_the_estimate_that_another_has_just_made():
    sensors = {"down": SETTINGS | {"inputs": ["up", "A"]}, "up": SETTINGS | {"inputs": INPUTS}}
    config = Config.model_validate({"sensors": sensors})
    both = {"down": Sensor("down", config, None), "up": Sensor("up", config, column_model())}
    plant = WallClockScheduler(config, both, START)
    for minute in range(1, 4):
        now = START + minute * MINUTE
        plant.take([Sample(tag, 50 + minute / 10) for tag in INPUTS], now)
        up, down = plant.advance(now)
        assert down.reading.values[0] == up.estimate.value
