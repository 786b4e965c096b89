"""A config as a dict gets the checks of a file."""

import math
from datetime import date, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import yaml

from estimand.config.loading import load_config
from estimand.errors import InputError

EXAMPLES = Path(__file__).parents[2] / "config"


def sensor(**settings):
    return {"sensors": {"q": {"inputs": ["A"], "lab": "Q", "every": "1min"} | settings}}


@pytest.mark.parametrize("name", ["example", "curve", "furnace"])
def test_a_dict_is_the_same_config_as_its_file(name, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    path = Path(f"{name}.yaml")
    content = {"state": f"state/{name}"} | yaml.safe_load(path.read_text())
    assert load_config(content, sensors=False) == load_config(path, sensors=False)


def test_python_values(tmp_path):
    settings = sensor(
        inputs=pd.Index(["A", 101]),
        every=pd.Timedelta("90s"),
        limits=(np.float64(0), None),
        leave_out=[(date(2024, 1, 1), pd.Timestamp("2024-01-02 12:00"))],
    )
    tags = {101: {"range": np.array([-math.inf, 1e-7]), "stale_after": timedelta(milliseconds=500)}}
    config = load_config(settings | {"timezone": ZoneInfo("Europe/Berlin"), "state": tmp_path, "tags": tags})
    read = config.sensors["q"]
    assert (read.inputs, read.every, read.limits) == (("A", "101"), 90, (0, math.inf))
    assert read.leave_out == (("2024-01-01", "2024-01-02T12:00:00"),)
    assert (config.tag("101").range, config.tag("101").stale_after) == ((-math.inf, 1e-7), 0.5)
    assert (config.timezone, config.state) == ("Europe/Berlin", tmp_path)


ENDLESS = {}
ENDLESS["sensors"] = ENDLESS


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ({}, "config: add the key 'sensors'"),
        (sensor(modell="pls"), "config['sensors']['q']['modell']: unknown key; did you mean 'model'?"),
        (sensor(every=60), "config['sensors']['q']['every']: '60' is not a duration"),
        (sensor(inputs=["A", None]), "config['sensors']['q']['inputs'][1]: the value is missing"),
        (sensor(inputs={"A", "B"}), "config['sensors']['q']['inputs']: a set has no order; give a list"),
        (sensor(model=print), "config['sensors']['q']['model']: expected text, a number, a list or a dict, not"),
        ({"sensors": {"q": {"lab": "Q", "every": "1s"}}}, "config['sensors']['q']: add the key 'inputs'"),
        (
            {"for_each": {"r": [1, 2]}, "sensors": {"q<r>": sensor(every="1")["sensors"]["q"]}},
            "config['sensors']['q<r>']['every']: '1' is not a duration",
        ),
        (ENDLESS, "config['sensors']['sensors']['sensors']: nested deeper"),
    ],
)
def test_a_fault_names_its_keys(config, says):
    with pytest.raises(InputError) as raised:
        load_config(config)
    assert str(raised.value).startswith(says)
    assert "\n" not in str(raised.value)
