"""Where a batch stood at a scan: its phase, and its deviating inputs beside the band of the good batches."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimand.config.signals import BASE
from estimand.engine.alignment import text_of
from estimand.engine.model import LabMatchWindow, Model
from estimand.engine.scanner import Reading
from estimand.engine.types import Estimate
from estimand.store.feature_rebuild import ModelPast
from estimand.store.reader import StateReader
from estimand.store.record_chunks import RecordedScan
from estimand.words import number


class DeviatingInput(NamedTuple):
    """An input behind an alarm."""

    tag: str
    value: float
    band: tuple[float, float] | None
    """Within these, its value alone raises no alarm at that age. None where the model or the record is gone."""

    def __str__(self) -> str:
        shown = f"{self.tag} is {number(self.value, 4)}"
        if self.band is None:
            return shown
        low, high = self.band
        band = f"the good batches' {number(low, 4)} to {number(high, 4)}"
        if low <= self.value <= high:
            return f"{shown}, within {band}, but out of line with the other inputs"
        return f"{shown}, {'below' if self.value < low else 'above'} {band}"


def phase_name(model: Model, estimate: Estimate, reading: Reading | None) -> str:
    """Empty without phases or a value. The tag comes first, since a phase that is new to the model has no mode."""
    if not model.phases or not estimate.mode or estimate.model != model.id:
        return ""
    return (text_of(reading.texts, model.phases.tag) if reading else None) or model.phases.names[estimate.mode - 1]


def deviating_inputs(reader: StateReader, scan: RecordedScan, model: Model | None) -> list[DeviatingInput]:
    """The worst first. `model` is the one that made the scan's estimate."""
    if not scan.reading or not scan.estimate.deviating:
        return []
    values = dict(zip(scan.inputs, scan.reading.values.tolist(), strict=True))
    bands = _bands(reader, scan, model) if model else {}
    return [DeviatingInput(tag, values[tag], bands.get(tag)) for tag in scan.estimate.deviating]


def _bands(reader: StateReader, scan: RecordedScan, model: Model) -> dict[str, tuple[float, float]]:
    """The record has neither the aligned age nor the grade by which the band went, so the features are rebuilt."""
    sensor, time = scan.estimate.sensor, scan.estimate.time
    settings = reader.config.sensors[sensor]
    if model.incompatibility(settings):
        return {}
    model = replace(model, lab_window=LabMatchWindow(settings.every))
    features = ModelPast(reader.record, sensor, settings, model).features([time]).get(time)
    band = model.bands.get(features.grade or "") if features else None
    if not features or not band:
        return {}
    tags, at = [tag for tag in model.inputs if tag != BASE], band.slices(np.atleast_1d(features.age)).item()
    mean, half_width = band.mean[at], band.spread[at] * band.limits[: len(tags)]
    return dict(zip(tags, zip((mean - half_width).tolist(), (mean + half_width).tolist(), strict=True), strict=True))
