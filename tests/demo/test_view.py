import math

import pytest
from rich.console import Console

from estimand.demo.campaign import HOUR, PlantRow
from estimand.demo.score import DemoScore
from estimand.demo.view import screen
from estimand.engine.types import Estimate, LabResult, Reason


@pytest.fixture
def score():
    score, lab = DemoScore(), LabResult("TITRE", HOUR, 2 * HOUR, 0.9)
    # Two batches, so that a lab of the first could leak into the second.
    scans = [(1, 0, 0.0, 0.1, []), (1, 1, 1.0, None, []), (1, 2, 1.2, 1.2, [lab]), (2, 0, 0.0, 0.3, [])]
    for hour, (number, age, truth, value, labs) in enumerate(scans):
        numbers = (Reason.INPUTS_LOST,) if value is None else (Reason.OK, value, value - 0.2, value + 0.2, 1)
        row = PlantRow(hour * HOUR, number, {"AGE": age}, truth, labs)
        score.add(
            row, Estimate(row.time, "titre", *numbers).published(), {"ESTIMATE": 0.3, "STATUS": 192, "HEARTBEAT": 7}
        )
    return score


def test_the_scores(score):
    assert (score.value_count, score.statuses) == (3, {"good": 3, "bad": 1})
    assert score.healthy.rmse == pytest.approx(math.sqrt((0.1**2 + 0.3**2) / 3))
    assert score.healthy.held_rmse == pytest.approx(math.sqrt(0.3**2 / 3))
    assert score.healthy.coverage == pytest.approx(2 / 3)


def test_a_small_terminal_shows_everything(score):
    console = Console(width=80, height=24)
    with console.capture() as capture:
        console.print(screen(score, ["Config: [bold]/plant.yaml"]))
    for part in ("B002 at 0 h, mode 1", "0.300 g/L (0.100 to 0.500)", "error +0.300", "heartbeat 7", "[bold]/plant"):
        assert part in capture.get()


def test_a_faulty_batch_shows_its_alarm_and_is_scored_apart(score):
    for age, deviation, tags in (151, 0.5, ()), (152, 1.7, ("FEED",)), (153, 2.5, ("PH", "FEED")):
        row = PlantRow(age * HOUR, 3, {"AGE": age}, 0.5, [], is_faulty=True)
        estimate = Estimate(row.time, "titre", Reason.OK, 0.9, 0.8, 1.0, 1, deviation=deviation, deviating=tags)
        score.add(row, estimate.published(), score.written)
    console = Console(width=80, height=24)
    with console.capture() as capture:
        console.print(screen(score, []))
    for part in ("B003 at 153 h, mode 1, feed cut", "2.50, ALARM: PH, FEED"):
        assert part in capture.get()
    assert (score.healthy.value_count, score.faulty.rmse) == (3, pytest.approx(0.4))
    assert score.summary()[-1].endswith("1 of 1; B003 at 152 h, for FEED")
