"""A fitted model: everything that a sensor needs besides its config. It never changes."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.engine.features import FeatureSpec
from estimand.engine.input_checks import TagLimits
from estimand.models.assays import AssayModel
from estimand.models.basis import Array, Indices
from estimand.models.batch_band import BatchBand
from estimand.models.domain import Domain
from estimand.models.ensemble import Ensemble, EnsembleState
from estimand.models.mode_map import ModeMap
from estimand.models.per_scan import PerScan, plain
from estimand.models.phases import Phases
from estimand.times import format_duration


class UnitKind(StrEnum):
    """What kind of unit a model is for, and which quality of it."""

    CONTINUOUS = "continuous"
    BATCH_RUNNING = "batch_running"
    """The quality of a batch as it is now."""
    BATCH_FINAL = "batch_final"
    """The quality that a batch will have at its end."""

    @property
    def batched(self) -> bool:
        return self is not UnitKind.CONTINUOUS

    @property
    def final(self) -> bool:
        return self is UnitKind.BATCH_FINAL


@dataclass(frozen=True)
class LabScale:
    """Between the lab's units and the standardised ones in which the members work."""

    mean: float
    std: float
    log: bool = False

    def transform(self, value: float) -> float:
        return ((math.log(value) if self.log else value) - self.mean) / self.std

    def inverse_transform(self, levels: PerScan) -> PerScan:
        values = levels * self.std + self.mean
        return plain(np.exp(np.minimum(values, 700.0))) if self.log else values


@dataclass(frozen=True)
class LabMatchWindow:
    """Which scan a lab result belongs to: the last one with an estimate, at or before its sample time, within these."""

    within: float
    min_age: float = 0.0
    """Above zero where final results are drawn early in the next batch, so that they go to the one before."""
    final_age: float = 0.0
    """The least age at which a batch's last result is its final one."""
    sure_within: float = math.inf
    """A result from longer after its batch's last scan may be an assay of a next batch that went unseen."""
    start_level: float = 0.0
    end_level: float = 0.0
    """Results at a batch's start and at its end, in the lab's units. They are equal unless they differ clearly."""

    def match(self, times: Array, ages: Array, sampled: Array) -> Indices:
        """Each sample time's place among these scans; −1 where it has none."""
        eligible = np.flatnonzero(ages >= self.min_age)
        if not len(eligible):
            return np.full(len(sampled), -1)
        latest = times[eligible].searchsorted(sampled, "right") - 1
        scans = eligible[latest]
        return np.where((latest >= 0) & (sampled - times[scans] <= self.within), scans, -1)


@dataclass(frozen=True)
class LabLimits:
    """What is believable of the lab, as learnt from the training results. All is in the lab's units."""

    low: float
    high: float
    noise: float
    """A result within this of the one before repeats it."""
    max_repeats: int
    """In a row."""
    never_negative: bool


class Offset(NamedTuple):
    """The lab less the analyser, in the lab's units or as the difference of their logarithms."""

    time: float
    level: float
    variance: float
    outlier: float = 0.0
    """The error of a lab that waits for the next one to confirm it."""


@dataclass(frozen=True)
class OffsetModel:
    """How an analyser's offset from the lab moves, in the units of `Offset`."""

    initial: Offset
    """As the training labs left it. Its time is that of the last."""
    noise: float
    """The variance of one lab less the analyser."""
    drift: float
    """The variance that the offset gains in a second."""
    lab_limits: LabLimits
    lab_overdue: float


@dataclass(frozen=True)
class AnalyserModel:
    """How an analyser behaves, as learnt from its tag."""

    tag: str
    delay: float
    cycle: float
    settling: float
    """How long the tag takes to reach a new value."""
    deadband: float
    """A change no larger than this is noise on the held value."""
    resolution: float
    """Of an analyser so coarse that it often repeats a result; otherwise zero."""
    usual_step: float
    """From one result to the next. On a log scale, this and the resolution are relative."""
    max_repeats: int
    """Cycles in a row without a change."""
    calibration: float
    """For how long results are held after a leap."""
    limits: LabLimits
    offset: OffsetModel | None = None
    """None without a lab."""

    @property
    def lookback(self) -> float:
        """The longest time from a sample to the scan that takes its result."""
        return self.delay + self.settling + self.cycle / 2


@dataclass(frozen=True, eq=False)
class Model:
    """What `estimand fit` makes."""

    id: str
    kind: UnitKind
    inputs: tuple[str, ...]
    lab: str
    tag_limits: dict[str, TagLimits]
    lab_limits: LabLimits
    domain: Domain
    features: FeatureSpec
    scale: LabScale
    ensemble: Ensemble
    initial_state: EnsembleState
    """As the training labs left it."""
    sensitivities: Array
    """The root mean square move of the standardised estimate for a lasting move of each input by its std."""
    usual_error: float
    """The standardised estimate's usual standard deviation on held-out labs."""
    held_out_errors: Array
    """For each of the last held-out labs: the estimate's standardised error, and that of holding the last lab."""
    modes: ModeMap
    longest_batch: float
    """Zero for a continuous unit."""
    lab_window: LabMatchWindow
    lab_overdue: float
    fitted_labs: Array
    """The sample times of the labs that the fit saw, in order."""
    trained_from: float
    trained_until: float
    formulas: dict[str, str] = field(default_factory=dict)
    """Those behind its inputs, by column."""
    analyser: AnalyserModel | None = None
    phases: Phases | None = None
    bands: dict[str, BatchBand] = field(default_factory=dict)
    """Of the good batches: by grade, or under the empty text."""
    assays: AssayModel | None = None
    new_unit: bool = False
    """It comes from a pool, and no lab of this sensor's own has borne it out."""

    @property
    def grade_tag(self) -> str | None:
        return self.ensemble.grades.tag if self.ensemble.grades else None

    @property
    def phase_tag(self) -> str | None:
        return self.phases.tag if self.phases else None

    def was_fitted_on(self, sampled: float) -> bool:
        at = int(self.fitted_labs.searchsorted(sampled))
        return at < len(self.fitted_labs) and self.fitted_labs.item(at) == sampled

    def incompatibility(self, sensor: SensorConfig) -> str:
        """Why this model cannot serve that sensor; empty where it can."""
        formulas = {name: "".join(formula.text.split()) for name, formula in sensor.signals.formulas.items()}
        for name, text in self.formulas.items():
            if formulas.get(name) != "".join(text.split()):
                return f"it was fitted with {name.strip('()')} = {text}"
        if self.grade_tag and self.grade_tag != sensor.grade:
            return f"it was fitted with 'grade: {self.grade_tag}'"
        if self.phase_tag and self.phase_tag != sensor.phase:
            return f"it was fitted with 'phase: {self.phase_tag}'"
        if missing := [tag for tag in self.inputs if tag not in sensor.model_inputs]:
            return f"it needs the input {', '.join(missing)}"
        if self.analyser:
            tag, delay = self.analyser.tag, self.analyser.delay
            if not sensor.analyser or (sensor.analyser.tag, sensor.analyser.delay) != (tag, delay):
                return f"it was fitted with 'analyser: {{tag: {tag}, delay: {format_duration(delay)}}}'"
            if sensor.lab and not self.analyser.offset:
                return "it was fitted without a lab"
        if self.lab != (sensor.result_tag if self.analyser else sensor.lab):
            return f"it was fitted on the lab {self.lab}"
        if self.features.every != sensor.every:
            return f"it was fitted with 'every: {format_duration(self.features.every)}'"
        if self.kind.batched != bool(sensor.batch):
            return f"it was fitted {'with' if self.kind.batched else 'without'} 'batch'"
        return ""
