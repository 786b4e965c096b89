import math

import pytest
from rich.console import Console

from estimand.demo.campaign import HOUR, PlantRow
from estimand.demo.score import DemoScore
from estimand.demo.view import screen
from estimand.engine.types import Estimate, LabResult, Reason


@pytest.fixture
def tally():
    tally, lab = DemoScore(), LabResult("TITRE", HOUR, 2 * HOUR, 0.9)
    # Two batches, so that a lab of the first could leak into the second.
    scans = [(1, 0, 0.0, 0.1, []), (1, 1, 1.0, None, []), (1, 2, 1.2, 1.2, [lab]), (2, 0, 0.0, 0.3, [])]
    for hour, (number, age, truth, value, labs) in enumerate(scans):
        numbers = (Reason.INPUTS_LOST,) if value is None else (Reason.OK, value, value - 0.2, value + 0.2, 1)
        row = PlantRow(hour * HOUR, number, {"AGE": age}, truth, labs)
        tally.add(
            row, Estimate(row.time, "titre", *numbers).published(), {"ESTIMATE": 0.3, "STATUS": 192, "HEARTBEAT": 7}
        )
    return tally


def test_the_scores(tally):
    assert (tally.values, tally.statuses) == (3, {"good": 3, "bad": 1})
    assert tally.rmse == pytest.approx(math.sqrt((0.1**2 + 0.3**2) / 3))
    assert tally.held_rmse == pytest.approx(math.sqrt(0.3**2 / 3))
    assert tally.coverage == pytest.approx(2 / 3)


def test_a_small_terminal_shows_everything(tally):
    console = Console(width=80, height=24)
    with console.capture() as capture:
        console.print(screen(tally, ["Config: [bold]/plant.yaml"]))
    for part in ("B002 at 0 h, mode 1", "0.300 g/L (0.100 to 0.500)", "error +0.300", "heartbeat 7", "[bold]/plant"):
        assert part in capture.get()
