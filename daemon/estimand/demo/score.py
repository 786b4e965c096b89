"""What came back from the daemon, beside the simulator's truth."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from estimand.demo.campaign import AGE, HOUR, PlantRow
from estimand.demo.recipes import CUT_FROM, CUT_TO, CUT_UNTIL
from estimand.engine.types import LabResult
from estimand.words import counted

Message = dict[str, Any]
"""An estimate as the daemon publishes it over MQTT."""


class Point(NamedTuple):
    """A scan within a batch."""

    age: float
    truth: float
    estimate: Message


class Arrival(NamedTuple):
    """A lab result that has been reported."""

    lab: LabResult
    age: float
    """Of the batch, when the sample was drawn."""


class Alarm(NamedTuple):
    """A batch's first."""

    age: float
    tags: list[str]


@dataclass
class Totals:
    """Over the healthy batches, or over the faulty ones."""

    alarms: dict[str, Alarm | None] = field(default_factory=dict)
    """By batch, for each that had a deviation at all."""
    value_count: int = 0
    _covered: int = 0
    _squares: float = 0.0
    _held_squares: float = 0.0

    def add(self, batch: str, point: Point, held: float) -> None:
        age, truth, estimate = point
        if estimate["deviation"] is not None and not self.alarms.get(batch):
            self.alarms[batch] = Alarm(age, estimate["deviating"]) if estimate["deviating"] else None
        if estimate["value"] is not None:
            self.value_count += 1
            self._covered += estimate["lower"] <= truth <= estimate["upper"]
            self._squares += (estimate["value"] - truth) ** 2
            self._held_squares += (held - truth) ** 2

    @property
    def rmse(self) -> float:
        return math.sqrt(self._squares / self.value_count)

    @property
    def held_rmse(self) -> float:
        return math.sqrt(self._held_squares / self.value_count)

    @property
    def coverage(self) -> float:
        return self._covered / self.value_count

    def summary(self) -> list[str]:
        return [
            f"  RMSE against the truth          {self.rmse:.4f} g/L",
            f"  RMSE of holding the last lab    {self.held_rmse:.4f} g/L",
            f"  Coverage of the truth           {self.coverage:.0%} (the interval is for 90% of noisy labs)",
            f"  Batches with an alarm           {self._alarms_text()}",
        ]

    def _alarms_text(self) -> str:
        if not self.alarms:
            return "none was judged; that takes more past batches"
        raised = [(batch, alarm) for batch, alarm in self.alarms.items() if alarm]
        latest = [f"{batch} at {alarm.age:.0f} h, for {', '.join(alarm.tags)}" for batch, alarm in raised[-1:]]
        return "; ".join([f"{len(raised)} of {len(self.alarms)}", *latest])


@dataclass
class DemoScore:
    """The latest scan and batch, and the running errors of the whole demo."""

    row: PlantRow | None = None
    estimate: Message = field(default_factory=dict)
    written: dict[str, Any] = field(default_factory=dict)
    """The OPC UA output nodes."""
    points: list[Point] = field(default_factory=list)
    """Of the latest batch, like `labs`."""
    labs: list[Arrival] = field(default_factory=list)
    statuses: Counter[str] = field(default_factory=Counter)
    """Of the scans within batches."""
    healthy: Totals = field(default_factory=Totals)
    faulty: Totals = field(default_factory=Totals)
    lab_count: int = 0
    _start: float = 0.0

    def add(self, row: PlantRow, estimate: Message, written: dict[str, Any]) -> None:
        self.row, self.estimate, self.written = row, estimate, written
        if row.truth is not None and row.values[AGE] == 0:
            self._start, self.points, self.labs = row.time, [], []
        self.labs += [Arrival(lab, (lab.sampled - self._start) / HOUR) for lab in row.labs]
        self.lab_count += len(row.labs)
        if row.truth is None:
            return
        self.points.append(Point(row.values[AGE], row.truth, estimate))
        self.statuses[estimate["status"]] += 1
        # Until a batch's first lab, an operator would assume no product, not the last batch's.
        held = (self.labs[-1].lab.value if self.labs else None) or 0.0
        self.totals.add(row.batch, self.points[-1], held)

    @property
    def totals(self) -> Totals:
        """Of the batches that are like the latest."""
        return self.faulty if self.row and self.row.is_faulty else self.healthy

    @property
    def value_count(self) -> int:
        """Scans within batches whose value came back, the same on both protocols."""
        return self.healthy.value_count + self.faulty.value_count

    def summary(self) -> list[str]:
        statuses = ", ".join(f"{count} {status}" for status, count in self.statuses.most_common())
        estimates, labs = counted(self.value_count, "estimate"), counted(self.lab_count, "lab")
        lines = [
            f"{estimates} came back, the same on MQTT and OPC UA; {labs} went in.",
            f"  Status within batches           {statuses}",
        ]
        fault = f"Faulty batches, with the feed cut to {CUT_TO:.0%} from {CUT_FROM} h to {CUT_UNTIL} h:"
        for title, totals in ("Healthy batches:", self.healthy), (fault, self.faulty):
            if totals.value_count:
                lines += [title, *totals.summary()]
        return lines
