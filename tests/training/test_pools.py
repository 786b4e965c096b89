"""Like units that share a model."""

from functools import cache

import numpy as np
import pytest

from estimand.engine.model import Model
from estimand.engine.types import REASONS
from estimand.errors import InputError
from estimand.history.series import Series
from estimand.offline.estimate_table import run_models
from estimand.offline.from_history import HistoryScanner
from estimand.store.codec import pack, unpack
from estimand.training.fit_all import fit_all
from tests.support.batches import phased, pool_of
from tests.support.units import Unit, column, config_of

OFFSETS = {"R1": -1.0, "R2": 0.0, "R3": 1.0}
A_WEEK = 7 * 86400


def fits_of(config, history, labs, names=None):
    return dict(fit_all(config, names or list(config.sensors), history, labs, lambda *_: None))


@cache
def pooled():
    units = {name: phased(seed, 2, offset) for seed, (name, offset) in enumerate(OFFSETS.items())}
    return fits_of(*pool_of(units | {"R4": None}))


def next_week(name, offset, *, with_labs):
    """The unit, its estimates and their reasons."""
    unit = phased(9, 3, offset)
    history = {tag: Series(series.times + A_WEEK, series.values) for tag, series in unit.history.items()}
    labs = [lab._replace(sampled=lab.sampled + A_WEEK, reported=lab.reported + A_WEEK) for lab in unit.labs]
    config, history, labs = pool_of({name: Unit(history, labs if with_labs else [], unit.truth)})
    model = unpack(Model, pack(pooled()[name].model))
    assert not model.incompatibility(config.sensors[name])
    table = run_models(name, config, [model], HistoryScanner(name, config, history, model.tag_limits).tables(), labs)[
        0
    ][0]
    return unit, table, np.array([REASONS[code].value for code in table.reasons])


@pytest.mark.parametrize("name", OFFSETS)
def test_units_with_two_batches_each_share_a_model_and_keep_their_offsets(name):
    unit, table, _ = next_week(name, OFFSETS[name], with_labs=False)
    assert abs(np.nanmean(table.value - unit.truth)) < 0.2
    assert np.nanstd(table.value - unit.truth) < 0.3
    fitted = pooled()[name]
    assert set(fitted.scorecard.sampled) <= {lab.sampled for lab in fitted.data.labs}
    assert "6 batches" in fitted.notes[0]


def test_a_new_unit_is_uncertain_until_its_labs_bear_the_model_out_and_then_learns_its_offset():
    assert "ok" not in next_week("R4", 2.0, with_labs=False)[2]
    unit, table, reasons = next_week("R4", 2.0, with_labs=True)
    assert reasons[5] == "new_unit"
    last_batch = unit.history["BATCH"].values == "B2"
    assert abs(np.mean((table.value - unit.truth)[last_batch][:5])) < 0.4
    assert np.mean(reasons[last_batch] == "ok") > 0.6


def test_continuous_units_pool_too():
    config, history, labs = pool_of({"T1": column(0, 300), "T2": column(1, 300)}, batch=None, model="pls")
    labs = [lab._replace(value=lab.value + 3 * (lab.tag == "T2_Q")) for lab in labs]
    fits = fits_of(config, history, labs)
    assert fits["T2"].model.scale.mean - fits["T1"].model.scale.mean == pytest.approx(3, abs=0.5)
    assert fits["T2"].slopes["T2_A"] == pytest.approx(1, abs=0.6)
    assert list(fits_of(config, history, labs, ["T2"])) == ["T2"]


def test_a_misspelt_tag_does_not_make_a_unit_new_and_too_few_batches_are_named():
    config, history, labs = pool_of({"R1": phased(0, 1), "R2": phased(1, 1)})
    assert "at least 3 batches" in str(fits_of(config, history, labs)["R1"])
    del history["R2_B"]
    error = fits_of(config, history, labs)["R2"]
    assert isinstance(error, InputError)
    assert "not R2_B" in str(error)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"inputs": ["E"]}, "number of their inputs"),
        ({"every": "2min"}, "differ in 'every'"),
        ({"gains": {"B": "positive"}}, "'gains' of inputs at the same place"),
        ({"best_inputs": 2}, "cannot have 'best_inputs'"),
    ],
)
def test_a_pools_sensors_must_agree(other, message):
    config = config_of(pool="p")
    first = config.sensors["q"].model_dump(include={"inputs", "lab", "model", "pool"}) | {"every": "1min"}
    with pytest.raises(ValueError, match=message):
        type(config).model_validate({"sensors": {"q": first, "r": first | {"lab": "R"} | other}})
