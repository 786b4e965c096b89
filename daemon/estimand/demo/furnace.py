"""A small magnesia furnace to try advice on. It keeps its history in the export that `advise` reads.

It is not the schedule's model. Its current falls short of the set-point, its electrical loss grows with the square of
the current, its shell heats up through the batch, and its preheat depends on the heat that earlier charges took.
"""

import csv
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from estimand.errors import InputError
from estimand.models.basis import Array
from estimand.times import format_time

HEADER = ["time", "BATCH", "SETPOINT", "CURRENT", "POWER", "HEAT"]
START = 1735718400.0  # 2025-01-01 08:00 UTC
TICK, TICKS, CYCLE = 600.0, 60, 72  # a batch runs for ten hours of every twelve
CHARGES = 10
USUAL_CURRENT = 15.0  # kA
MAX_CURRENT = 30.0
PAST_BATCHES = 15

KW_PER_KA = math.sqrt(3) * 190 * 0.9
RESISTANCE = 2.3  # kW per kA², of the three leads and electrodes
SHELL_LOSS, SHELL_HOURS = 0.26, 2.5  # the share of the heat that a warm shell loses, and its lag
TOP_LOSS = 330.0  # kW
PREHEAT, MELT_HOURS = 0.11, 1.2  # the share of the heat taken up that passes to later charges, and its lag


def melt(set_points: Array, random: np.random.Generator, noise: float = 1.0) -> Array:
    """From a set-point for each tick to rows of that, the current, the power and the heat that the charge takes up."""
    grid, draught = 1 + random.normal(0, 0.002 * noise), 1 + random.normal(0, 0.01 * noise)
    shell = stored = 0.0
    rows = []
    for set_point in set_points:
        current = 0.98 * set_point * (1 + random.normal(0, 0.003 * noise))
        power = KW_PER_KA * grid * current
        released = power - RESISTANCE * current**2
        shell += (SHELL_LOSS * released - shell) * TICK / 3600 / SHELL_HOURS
        heat = max(released - shell - TOP_LOSS * draught + PREHEAT * stored, 0.0)
        stored += (heat - stored) * TICK / 3600 / MELT_HOURS
        rows.append((set_point, current, power, heat + random.normal(0, 10 * noise)))
    return np.array(rows)


def write_past(history: Path, seed: int, batches: int = PAST_BATCHES) -> None:
    """Batches at about a constant current, which the operators trim for each charge."""
    with history.open("x", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerows([HEADER, _idle(START - TICK)])
        for number in range(1, batches + 1):
            random = np.random.default_rng([seed, number])
            by_charge = USUAL_CURRENT * (1 + 0.02 * random.normal(size=CHARGES))
            table.writerows(_rows(number, np.repeat(by_charge, TICKS // CHARGES), random))


def run_batch(history: Path, advice: Path, seed: int) -> int:
    """Adds a batch that follows the advice for SETPOINT, and gives its number."""
    set_points = _advised(advice)
    lines = history.read_text(encoding="utf-8", errors="replace").splitlines()
    if lines[:1] != [",".join(HEADER)] or len(lines) % CYCLE != 2:
        raise InputError(f"{history} is not as the simulated furnace wrote it; start again in a new folder")
    number = len(lines) // CYCLE + 1
    with history.open("a", newline="") as file:
        rows = _rows(number, set_points, np.random.default_rng([seed, number]))
        csv.writer(file, lineterminator="\n").writerows(rows)
    return number


def _advised(advice: Path) -> Array:
    ages, set_points = (np.arange(TICKS) + 0.5) * TICK, np.full(TICKS, np.nan)
    with advice.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        try:
            for row in csv.DictReader(file):
                if row["tag"] == "SETPOINT":
                    set_points[(float(row["start_s"]) <= ages) & (ages < float(row["end_s"]))] = float(row["new"])
        except (KeyError, TypeError, ValueError, csv.Error):
            raise InputError(f"{advice} is not as 'estimand advise' wrote it; run that again") from None
    if not np.all((set_points >= 0) & (set_points <= MAX_CURRENT)):
        raise InputError(f"{advice} must advise a SETPOINT of 0 to {MAX_CURRENT:.0f} kA for all ten hours")
    return set_points


def _rows(number: int, set_points: Array, random: np.random.Generator) -> Iterator[list[object]]:
    start = START + (number - 1) * CYCLE * TICK
    for tick, (set_point, *measured) in enumerate(melt(set_points, random).tolist()):
        yield [format_time(start + tick * TICK), number, f"{set_point:.10g}", *(f"{one:.5g}" for one in measured)]
    yield from (_idle(start + tick * TICK) for tick in range(TICKS, CYCLE))


def _idle(time: float) -> list[object]:
    return [format_time(time), *[0] * (len(HEADER) - 1)]
