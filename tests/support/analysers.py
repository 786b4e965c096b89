"""A unit with an on-line analyser, which shows a sample every 5 scans, 8 scans after it was drawn."""

from functools import cache

import numpy as np

from estimand.engine.model import Model
from estimand.engine.types import REASONS
from estimand.history.series import Series
from estimand.offline.estimate_table import run_models
from estimand.offline.from_history import HistoryScanner
from estimand.store.codec import pack, unpack
from tests.support.units import Unit, config_of, fit, unit_of, wander

CYCLE, DELAY = 5, 8
ANALYSER = {"tag": "GC", "delay": "8min"}


def held(values, cycle=CYCLE, delay=DELAY):
    """What the tag shows at each scan, if the analyser would read these values."""
    drawn = (np.arange(len(values)) - delay) // cycle * cycle
    return np.where(drawn >= 0, values[np.maximum(drawn, 0)], np.nan)


def with_analyser(unit, shown):
    return Unit(unit.history | {"GC": Series(unit.times, shown)}, unit.labs, unit.truth)


def column(seed=0, scans=1500, drift=0.0):
    """The inputs miss a slow part of the quality. A lab is drawn every 40 scans, and takes 30."""
    random = np.random.default_rng(seed)
    x = wander(random, scans, 4, 30)
    truth = 10 + x[:, 0] - 0.5 * x[:, 1] + 0.5 * wander(random, scans, 1, 300)[:, 0]
    read = truth + 0.03 * random.normal(size=scans) + drift * np.linspace(0.3, 1, scans)
    return unit_of(x + 50, truth, np.arange(22, scans, 40), random, noise=0.03, delay=30, GC=held(read))


@cache
def alone():
    unit, config = column(), config_of(analyser=ANALYSER, lab=None)
    return unit, config, fit(unit, config)


@cache
def beside_labs():
    unit, config = column(drift=1.5), config_of(analyser=ANALYSER)
    return unit, config, fit(unit, config)


def replayed(unit, config, model, labs=None):
    """The estimates, with a row for every scan of the unit; the name of each one's reason; and the outcomes."""
    model = unpack(Model, pack(model))
    tables = HistoryScanner("q", config, unit.history, model.tag_limits).tables()
    table, outcomes = run_models("q", config, [model], tables, unit.labs if labs is None else labs)[0]
    return table, np.array([REASONS[code].value for code in table.reasons]), [outcome for _, outcome in outcomes]
