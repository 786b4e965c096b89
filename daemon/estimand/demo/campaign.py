"""Batch after batch as the plant shows them: tags once an hour, idle time between batches, late and noisy labs."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple

import numpy as np

from estimand.demo.penicillin import BATCH_HOURS, Log, ferment
from estimand.demo.recipes import Recipe, draw_recipe, with_feed_cut
from estimand.engine.types import LabResult

HOUR = 3600.0
START = datetime(2020, 1, 1, tzinfo=UTC).timestamp()
IDLE_HOURS = 12
CYCLE_HOURS = IDLE_HOURS + BATCH_HOURS + 1
LAB_EVERY, LAB_DELAYS, LAB_NOISE = 12, (3, 6), 0.01  # h, h, g/L
SIDE_BY_SIDE = 25  # batches; stepping this many takes hardly longer than one

BATCH, AGE, LAB, IDLE = "BATCH", "AGE", "TITRE", "0"


class Instrument(NamedTuple):
    """A tag: the simulator's variable that it shows, and its description."""

    variable: str
    meaning: str


DCS = {
    "AIR": Instrument("aeration", "aeration, L/h"),
    "AGITATOR": Instrument("agitator_power", "agitator power, W"),
    "FEED": Instrument("feed", "glucose feed, L/h"),
    "VOLUME": Instrument("volume", "broth volume, L"),
    "BASE": Instrument("base", "base flow, L/h"),
    "COOLANT": Instrument("coolant", "coolant flow, L/h"),
}
ANALYSERS = {
    "DO": Instrument("oxygen", "dissolved oxygen, g/L"),
    "CO2": Instrument("co2", "carbon dioxide, mmol/L"),
    "PH": Instrument("ph", "pH"),
}
INPUTS = DCS | ANALYSERS


class PlantRow(NamedTuple):
    """One hour of the plant."""

    time: float
    number: int
    """Of the batch that is running, or is next."""
    values: dict[str, float]
    """The inputs and the batch age in hours."""
    truth: float | None
    """The penicillin in g/L; None between batches."""
    labs: list[LabResult]
    """The results that are reported at this time."""
    is_faulty: bool = False
    """Of the batch."""

    @property
    def batch(self) -> str:
        return IDLE if self.truth is None else f"B{self.number:03d}"

    @property
    def nodes(self) -> dict[str, float | str]:
        return {tag: self.values[tag] for tag in (*DCS, AGE)} | {BATCH: self.batch}

    @property
    def message(self) -> dict[str, float]:
        return {tag: self.values[tag] for tag in ANALYSERS}


def campaign(first: int = 1, seed: int = 0, is_faulty: Callable[[int], bool] = lambda _: False) -> Iterator[PlantRow]:
    """Endless rows from batch `first` on. A batch's times and values follow from its number and the seed alone.

    Each batch whose number `is_faulty` has its feed cut.
    """

    def recipe(number: int) -> Recipe:
        usual = draw_recipe(number, seed)
        return with_feed_cut(usual) if is_faulty(number) else usual

    for group in count(first, SIDE_BY_SIDE):
        numbers = range(group, group + SIDE_BY_SIDE)
        log = ferment([recipe(number) for number in numbers])
        for index, number in enumerate(numbers):
            yield from _cycle(log, index, number, seed, is_faulty(number))


def _cycle(log: Log, index: int, number: int, seed: int, is_faulty: bool) -> Iterator[PlantRow]:
    """The charged vessel waits, the batch runs, and the emptying lasts until the last lab is in."""
    start = START + ((number - 1) * CYCLE_HOURS + IDLE_HOURS // 2) * HOUR
    truth = log["penicillin"][index].tolist()
    labs = _labs(truth, start, np.random.default_rng([seed, number, 1]))
    columns = {tag: log[instrument.variable][index].tolist() for tag, instrument in INPUTS.items()}
    for hour in range(-(IDLE_HOURS // 2), CYCLE_HOURS - IDLE_HOURS // 2):
        age, time = min(max(hour, 0), BATCH_HOURS), start + hour * HOUR
        values = {tag: float(f"{column[age]:.6g}") for tag, column in columns.items()}
        values[AGE] = float(age if age == hour else 0)
        reported = [lab for lab in labs if lab.reported == time]
        yield PlantRow(time, number, values, truth[age] if age == hour else None, reported, is_faulty)


def _labs(truth: list[float], start: float, rng: np.random.Generator) -> list[LabResult]:
    labs = []
    for age in range(rng.integers(1, LAB_EVERY, endpoint=True), len(truth), LAB_EVERY):
        sampled, delay = start + age * HOUR, int(rng.integers(*LAB_DELAYS, endpoint=True))
        labs.append(
            LabResult(LAB, sampled, sampled + delay * HOUR, round(max(0.0, rng.normal(truth[age], LAB_NOISE)), 3))
        )
    return labs
