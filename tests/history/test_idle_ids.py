"""A batch id that a file leaves empty while the unit is idle."""

import numpy as np
import pandas as pd
import pytest

from estimand.history.batch_ids import Batches
from estimand.history.reading import read_history
from tests.support.units import MINUTE, START, batch_config

AGES = np.tile(np.arange(-5, 30), 6)
IDS = np.repeat([f"B{number}" for number in range(6)], 35)


def batches_of(has_id):
    times = pd.to_datetime(START + MINUTE * np.arange(len(AGES)), unit="s", utc=True)
    frame = pd.DataFrame({"time": times, "A": np.sin(AGES), "BATCH": np.where(has_id, IDS, None)})
    return Batches.of(read_history([frame], batch_config(inputs=["A"]))["BATCH"])


def test_empty_cells_between_batches_are_idle_time():
    batches = batches_of(AGES >= 0)
    assert batches.first_start_seen
    assert (batches.ends - batches.starts)[:-1].tolist() == [30 * MINUTE] * 5


@pytest.mark.parametrize("has_id", [AGES == 0, (AGES + 5) % 2 == 0], ids=["on change", "at a slower pace"])
def test_elsewhere_an_empty_cell_holds_the_id(has_id):
    batches = batches_of(has_id)
    assert batches.ends[:-1].tolist() == batches.starts[1:].tolist()
