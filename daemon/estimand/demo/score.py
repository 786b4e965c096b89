"""What came back from the daemon, beside the simulator's truth."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from estimand.demo.campaign import AGE, HOUR, PlantRow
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
    value_count: int = 0
    """Scans within batches whose value came back, the same on both protocols."""
    lab_count: int = 0
    _start: float = 0.0
    _covered: int = 0
    _squares: float = 0.0
    _held_squares: float = 0.0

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
        if estimate["value"] is not None:
            # Until a batch's first lab, an operator would assume no product, not the last batch's.
            held = (self.labs[-1].lab.value if self.labs else None) or 0.0
            self.value_count += 1
            self._covered += estimate["lower"] <= row.truth <= estimate["upper"]
            self._squares += (estimate["value"] - row.truth) ** 2
            self._held_squares += (held - row.truth) ** 2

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
        statuses = ", ".join(f"{count} {status}" for status, count in self.statuses.most_common())
        estimates, labs = counted(self.value_count, "estimate"), counted(self.lab_count, "lab")
        return [
            f"{estimates} came back, the same on MQTT and OPC UA; {labs} went in.",
            f"  Status within batches           {statuses}",
            f"  RMSE against the truth          {self.rmse:.4f} g/L",
            f"  RMSE of holding the last lab    {self.held_rmse:.4f} g/L",
            f"  Coverage of the truth           {self.coverage:.0%} (the interval is for 90% of noisy labs)",
        ]
