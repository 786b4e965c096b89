"""A fitted model: everything that a sensor needs besides its config. It never changes."""

import math
from dataclasses import dataclass

from estimand.config.sensors import SensorConfig
from estimand.engine.features import FeatureSpec
from estimand.engine.input_checks import TagLimits
from estimand.models.basis import Array
from estimand.models.domain import Domain
from estimand.models.ensemble import Ensemble, EnsembleState
from estimand.models.mode_map import ModeMap
from estimand.times import format_duration


@dataclass(frozen=True)
class LabScale:
    """Between the lab's units and the standardised ones in which the members work."""

    centre: float
    spread: float
    log: bool = False

    def transform(self, value: float) -> float:
        return ((math.log(value) if self.log else value) - self.centre) / self.spread

    def inverse_transform(self, level: float) -> float:
        value = level * self.spread + self.centre
        return math.exp(min(value, 700.0)) if self.log else value


@dataclass(frozen=True)
class LabMatchWindow:
    """Which scan a lab result belongs to: the last one, at or before its sample time, that is within these."""

    within: float
    least_age: float = 0.0
    """A final quality drawn early in the next batch still belongs to the one before."""


@dataclass(frozen=True, eq=False)
class Model:
    id: str
    inputs: tuple[str, ...]
    lab: str
    tag_limits: dict[str, TagLimits]
    domain: Domain
    features: FeatureSpec
    scale: LabScale
    ensemble: Ensemble
    initial_state: EnsembleState
    """As the training labs left it."""
    gains: Array
    """The root mean square move of the standardised estimate for a lasting move of each input by its spread."""
    usual_error: float
    """The standardised estimate's usual standard deviation on held-out labs."""
    modes: ModeMap
    longest_batch: float
    """Zero for a continuous unit."""
    final: bool
    """Whether it estimates the quality at the end of the batch."""
    lab_window: LabMatchWindow
    lab_overdue: float
    fitted_labs: Array
    """The sample times of the labs that the fit saw, in order."""
    trained_from: float
    trained_until: float

    def incompatibility(self, sensor: SensorConfig) -> str:
        """Why this model cannot serve that sensor; empty where it can."""
        if missing := [tag for tag in self.inputs if tag not in sensor.inputs]:
            return f"it needs the input {', '.join(missing)}"
        if self.lab != sensor.lab:
            return f"it was fitted on the lab {self.lab}"
        if self.features.every != sensor.every:
            return f"it was fitted with 'every: {format_duration(self.features.every)}'"
        if bool(self.longest_batch) != bool(sensor.batch):
            return f"it was fitted {'with' if self.longest_batch else 'without'} 'batch'"
        return ""
