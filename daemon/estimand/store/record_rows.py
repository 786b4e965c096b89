"""How the record lays out one scan as a row.

A row has two parts. Its labels are what seldom changes (the reason, the batch id, the inputs' health, the model ids),
as JSON. Its numbers are doubles, in this order:

    time, value, lower, upper, uncorrected, offset, batch key, batch age,
    each input's value, each input's sample time, and the value, lower and upper end of each of the `models`.

A change of status between scans has only the first five. Either kind ends with the batch's deviation, if there is one.
"""

import json
import math
import struct
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from estimand.engine.calculations import Texts
from estimand.engine.scanner import Reading
from estimand.engine.sensor import Scan
from estimand.engine.types import Estimate, Reason


class SeriesKey(NamedTuple):
    """A sensor with the settings that shape its rows. A change of either begins a new series."""

    sensor: str
    inputs: tuple[str, ...]
    """Its `Signals.columns`."""
    every: float


class RowLabels(NamedTuple):
    """The part of a row that is not numbers. The order of the fields belongs to the format."""

    reason: str
    mode: int | None
    batch: str
    suspects: Sequence[str]
    model: str
    batch_reason: str
    """Empty for a change of status between scans, which has no reading."""
    health: str
    """In hexadecimal, a byte for each input."""
    models: Sequence[str]
    """The shadows that had a value, and the live model while its own estimate differs from the one published."""
    texts: Sequence[Sequence[str]] = ()
    """Pairs of a tag and its text."""
    deviating: Sequence[str] | None = None
    """Left out of a row that has no deviation."""

    @property
    def text_pairs(self) -> Texts:
        return tuple((tag, text) for tag, text in self.texts)


class ScanRow(NamedTuple):
    """A scan or a change of status, ready to be written."""

    time: float
    series: SeriesKey
    labels: str
    numbers: bytes

    @classmethod
    def of_scan(cls, series: SeriesKey, scan: Scan) -> "ScanRow":
        models = {}
        for model, result in scan.results.items():
            own = result.estimate
            if own is not scan.estimate and own.value is not None:
                models[model] = (own.value, own.lower, own.upper)
        return cls.of(series, scan.estimate, scan.reading, scan.offset, models)

    @classmethod
    def of_change(cls, series: SeriesKey, estimate: Estimate) -> "ScanRow":
        return cls.of(series, estimate, None, 0.0, {})

    @classmethod
    def of(
        cls,
        series: SeriesKey,
        estimate: Estimate,
        reading: Reading | None,
        offset: float,
        models: Mapping[str, tuple[float | None, ...]],
    ) -> "ScanRow":
        time, _, reason, value, lower, upper, mode, batch_id, suspects, model, uncorrected, deviation, deviating = (
            estimate
        )
        # A sensor that never has a deviation spends no room on one.
        last_label, last_number = ((), b"") if deviation is None else ((deviating,), _doubles(1).pack(deviation))
        if value is None:
            value = lower = upper = uncorrected = math.nan
        if reading is None:
            labels = _labels_text(reason, mode, batch_id, suspects, model, "", b"", (), (), *last_label)
            return cls(time, series, labels, _doubles(5).pack(time, value, lower, upper, uncorrected) + last_number)
        _, values, health, input_times, (batch_reason, _, batch_key, age), texts = reading
        labels = _labels_text(
            reason, mode, batch_id, suspects, model, batch_reason, health, tuple(models), texts, *last_label
        )
        numbers = _doubles(8).pack(time, value, lower, upper, uncorrected, offset, batch_key, age)
        numbers += values.tobytes() + _doubles(len(input_times)).pack(*input_times)
        for own in models.values():
            numbers += _doubles(3).pack(*own)
        return cls(time, series, labels, numbers + last_number)


@cache
def _doubles(count: int) -> struct.Struct:
    return struct.Struct(f"<{count}d")


@lru_cache(8192)  # a sensor's labels are nearly always those of its last scan
def _labels_text(*fields: object) -> str:
    return json.dumps(fields, separators=(",", ":"), default=bytes.hex)


@lru_cache(8192)
def row_width(labels_text: str, inputs: int) -> int:
    """How many numbers a row with these labels has. Raises ValueError or TypeError where they are damaged."""
    labels = RowLabels(*json.loads(labels_text))
    Reason(labels.reason)
    of_deviation = int(labels.deviating is not None)
    if not labels.batch_reason:
        return 5 + of_deviation
    Reason(labels.batch_reason)
    bytes.fromhex(labels.health)
    return 8 + 2 * inputs + 3 * len(labels.models) + of_deviation
