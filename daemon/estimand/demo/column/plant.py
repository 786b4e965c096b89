"""The top of a crude column, whose quality is the naphtha's final boiling point (FBP).

More reflux for each ton drawn cools the top and lowers the FBP. The feed's rate, temperature and lightness move both,
and each crude has its own level. A slow drift shows in no tag. The figures are plausible, and from no real unit.

Everything random is drawn whatever the reflux does, so two controllers can be compared under the same upsets.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimand.demo.campaign import HOUR, START
from estimand.engine.types import LabResult

STEP = 300.0  # seconds
STEPS_AN_HOUR = round(HOUR / STEP)
STEPS_A_DAY = 24 * STEPS_AN_HOUR
LAB = "FBP"
LAB_STEPS, LAB_DELAY_STEPS, LAB_NOISE = 4 * STEPS_AN_HOUR, (18, 36), 0.5
ANALYSER_STEPS, ANALYSER_DELAY_STEPS, ANALYSER_NOISE = 2, 3, 0.3
TRAY_LAG, DRUM_LAG = 900.0, 1800.0  # seconds
USUAL_FEED, USUAL_REFLUX = 200.0, 70.0  # t/h
SHUTDOWN_EVERY_DAYS, SHUTDOWN_FROM_HOUR, SHUTDOWN_HOURS = 10, 160, 12
TAGS = {
    "FEED": "crude feed, t/h",
    "FEED_TEMP": "furnace outlet, °C",
    "TI-101.PV": "top temperature, °C",
    "P": "top pressure, bar",
    "REFLUX": "t/h",
    "DRAW": "naphtha draw, t/h",
    "CRUDE": "the crude in the feed",
    "GC": "FBP by the online analyser, °C",
}


class Crude(NamedTuple):
    """What a crude adds to the FBP, and the FBP's gain in the top temperature."""

    offset: float
    gain: float


CRUDES = {"LIGHT": Crude(-3.0, 0.8), "MEDIUM": Crude(0.0, 0.9), "HEAVY": Crude(4.0, 1.0)}
SLATE = ["MEDIUM"] * 4 + ["LIGHT"] * 3 + ["MEDIUM"] * 3 + ["HEAVY"] * 2 + ["LIGHT"] * 3
"""The crude in each half of a day, over and over."""


class ColumnRow(NamedTuple):
    """The column at one step."""

    time: float
    nodes: dict[str, float | str | None]
    """None is a bad sample."""
    truth: float | None
    """None while it is shut down."""
    labs: list[LabResult]
    """The results that are reported at this time."""

    @property
    def message(self) -> dict[str, float]:
        """All its tags are on OPC UA."""
        return {}


@dataclass
class _Upset:
    """Wanders about zero."""

    size: float
    hours: float
    value: float = 0.0

    def step(self, random: np.random.Generator) -> float:
        kept = math.exp(-STEP / (self.hours * HOUR))
        self.value = kept * self.value + self.size * math.sqrt(1 - kept**2) * random.normal()
        return self.value


class Column:
    """Call `step` for each next row."""

    def __init__(self, seed: int = 0) -> None:
        self.steps = 0
        self.reflux = USUAL_REFLUX
        self._random = np.random.default_rng(seed)
        self._upsets = {
            "feed": _Upset(10.0, 8),
            "furnace": _Upset(3.0, 5),
            "pressure": _Upset(0.06, 6),
            "draw": _Upset(1.5, 4),
            "lightness": _Upset(1.2, 6),
            "drift": _Upset(1.0, 30),
            "analyser": _Upset(0.5, 150),
        }
        self._operators_move = 0.0
        self._top, self._fbp, self._cooled = 150.0, 172.0, 0.0
        self._drawn: deque[float] = deque([172.0] * (ANALYSER_DELAY_STEPS + 1), ANALYSER_DELAY_STEPS + 1)
        self._shown = 173.0
        self._at_the_lab: list[LabResult] = []

    def step(self, reflux: float | None = None) -> ColumnRow:
        """Without `reflux`, the operators set it: in ratio to the draw, with a move now and then."""
        random, time = self._random, START + self.steps * STEP
        upsets = {name: upset.step(random) for name, upset in self._upsets.items()}
        if random.random() < STEP / (5 * HOUR):
            self._operators_move = random.normal(0, 0.13)
        name = SLATE[2 * self.steps // STEPS_A_DAY % len(SLATE)]
        hour = self.steps / STEPS_AN_HOUR % (24 * SHUTDOWN_EVERY_DAYS)
        is_down = 0 <= hour - SHUTDOWN_FROM_HOUR < SHUTDOWN_HOURS

        feed, furnace, pressure = USUAL_FEED + upsets["feed"], 340 + upsets["furnace"], 1.5 + upsets["pressure"]
        draw = feed / 4 + upsets["draw"]
        self.reflux = 1.4 * draw * math.exp(self._operators_move) if reflux is None else reflux
        ratio, crude = self.reflux / draw, CRUDES[name]
        # The top temperature as it would be at 1.5 bar.
        self._top = _lag(
            self._top, 150 - 16 * math.log(ratio / 1.4) + 0.4 * upsets["furnace"] + upsets["lightness"], TRAY_LAG
        )
        settled = 172 + crude.offset + crude.gain * (self._top - 150) - 6 * (ratio - 1.4) + 0.04 * upsets["feed"]
        self._fbp = _lag(self._fbp, settled + upsets["drift"], DRUM_LAG)
        self._cooled = _lag(self._cooled, float(is_down), 4 * HOUR if is_down else TRAY_LAG)

        flowing = 0.0 if is_down else 1.0
        measured = {
            "FEED": (flowing * feed, 0.5),
            "FEED_TEMP": (furnace - 250 * self._cooled, 0.2),
            "TI-101.PV": (self._top + 25 * math.log(pressure / 1.5) - 100 * self._cooled, 0.1),
            "P": (pressure - 0.4 * self._cooled, 0.003),
            "REFLUX": (flowing * self.reflux, 0.2),
            "DRAW": (flowing * draw, 0.15),
        }
        nodes: dict[str, float | str | None] = {
            tag: max(round(random.normal(value, noise), 3), 0.0) for tag, (value, noise) in measured.items()
        }
        nodes |= {"CRUDE": name, "GC": self._analyser(1 + upsets["analyser"], is_down)}
        row = ColumnRow(time, nodes, None if is_down else self._fbp, self._labs(time, is_down))
        self.steps += 1
        return row

    def _analyser(self, offset: float, is_down: bool) -> float:
        """It holds each result until the next, and has no sample while the column is down."""
        self._drawn.append(self._random.normal(self._fbp + offset, ANALYSER_NOISE))
        if self.steps % ANALYSER_STEPS == 0 and not is_down:
            self._shown = round(self._drawn[0], 2)
        return self._shown

    def _labs(self, time: float, is_down: bool) -> list[LabResult]:
        if self.steps % LAB_STEPS == LAB_STEPS // 2 and not is_down:
            reported = time + STEP * int(self._random.integers(*LAB_DELAY_STEPS, endpoint=True))
            self._at_the_lab.append(LabResult(LAB, time, reported, round(self._random.normal(self._fbp, LAB_NOISE), 1)))
        done = [lab for lab in self._at_the_lab if lab.reported <= time]
        self._at_the_lab = [lab for lab in self._at_the_lab if lab.reported > time]
        return done


def column_after(days: int, seed: int) -> Column:
    """As its history leaves it."""
    column = Column(seed)
    for _ in range(days * STEPS_A_DAY):
        column.step()
    return column


def _lag(value: float, target: float, seconds: float) -> float:
    return target + (value - target) * math.exp(-STEP / seconds)
