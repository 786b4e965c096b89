"""What is kept of a model's correction: its lab results, their verdicts, and the ensemble's states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from estimand.engine.analyser_checks import AnalyserHealth
from estimand.engine.analyser_offset import Jump
from estimand.engine.evidence import Evidence
from estimand.engine.model import Model, Offset
from estimand.engine.types import LabResult
from estimand.models.basis import Array
from estimand.models.ensemble import EnsembleState
from estimand.models.kalman import KalmanState
from estimand.models.scan_features import ScanFeatures


class Verdict(StrEnum):
    """What a model made of a lab result."""

    USED = "used"
    HELD = "held"
    """Far from the estimate, and not borne out by the results after it, so far."""
    WITHDRAWN = "withdrawn"
    FITTED = "fitted"
    """The model was fitted on it."""
    TOO_LATE = "too_late"
    NO_INPUTS = "no_inputs"
    """The sensor had no estimate at the sample time."""
    IMPOSSIBLE = "impossible"
    """Outside the tag's range or the sensor's limits, not positive on a log scale, or far from anything in training."""
    STUCK = "stuck"
    """One of a run of equal results, while the quality moved."""
    IN_PROCESS = "in_process"
    """An assay of a batch whose final quality the sensor estimates, and not, or not yet, its final result."""


FAULTS = (Verdict.IMPOSSIBLE, Verdict.STUCK)
NO_EVIDENCE = Evidence()


class LabOutcome(NamedTuple):
    """What became of a lab result. A later outcome for the same result replaces this one."""

    sensor: str
    model: str
    lab: LabResult
    verdict: Verdict
    expected: tuple[float, float, float] | None = None
    """The value, lower and upper end that the earlier results gave for the sample time."""


@dataclass(frozen=True, eq=False)
class AppliedLab:
    """A result after the horizon."""

    lab: LabResult
    features: ScanFeatures
    verdict: Verdict | None = None
    """None until it has been applied."""
    expected: tuple[float, float, float] | None = None


@dataclass(frozen=True, eq=False)
class PairedLab(AppliedLab):
    """A lab result beside an analyser. The further numbers are standardised, and lack the offset since the fit."""

    forecast: tuple[float, float] | None = None
    """The ensemble's value and standard deviation at its sample time; None until the analyser has got that far."""
    analysed: float | None = None
    """The analyser's value then; None where it had none."""


@dataclass(frozen=True, eq=False)
class OffsetState:
    """The labs behind an analyser's offset. They have a horizon of their own."""

    horizon: float
    at_horizon: Offset
    labs: tuple[PairedLab, ...]
    current: Offset
    results: Array
    """A row for each recent result of the analyser: its sample time, it and its forecast less the uncorrected value,
    and the forecast's standard deviation."""
    jumps: tuple[Jump, ...] = ()


class AnalyserState(NamedTuple):
    """What a correction holds besides, where the ensemble's results come from an analyser."""

    health: AnalyserHealth = AnalyserHealth()
    cycle_at: float = -math.inf
    result_at: float = -math.inf
    """The scans of the last cycle that was taken, and of the last one that gave a result."""
    offset: OffsetState | None = None


@dataclass(frozen=True, eq=False)
class CorrectionState:
    """All that is saved of a model's correction."""

    horizon: float
    at_horizon: EnsembleState
    """With the results up to the horizon."""
    entries: tuple[AppliedLab, ...]
    """The results after the horizon, in the order of their sample times."""
    current: EnsembleState
    """With all of them."""
    evidence: Evidence = NO_EVIDENCE
    evidence_at_horizon: Evidence = NO_EVIDENCE
    """These two go with `current` and `at_horizon`."""
    analyser: AnalyserState | None = None
    assays: tuple[AppliedLab, ...] = ()
    running_batch: float = 0.0
    """These two are for a final quality: the recent results that are not final, and the running batch's key."""

    @property
    def labs(self) -> Sequence[AppliedLab]:
        """The entries; beside an analyser, the lab's own results in their place."""
        if self.analyser and self.analyser.offset:
            return [entry for entry in self.analyser.offset.labs if entry.verdict]
        return self.entries

    @cached_property
    def newest_sample(self) -> float:
        """The sample time of the newest of those labs and the assays; −inf without any."""
        return max((entry.lab.sampled for entry in (*self.labs[-1:], *self.assays[-1:])), default=-math.inf)

    @classmethod
    def initial(cls, model: Model) -> "CorrectionState":
        return cls(model.initial_state.time, model.initial_state, (), model.initial_state)

    def sharing_with(self, model: Model) -> "CorrectionState":
        """For one that was read from disk. Until its horizon moves, it needs no copy of the model's covariances."""
        own, initial = self.at_horizon.kalman_states, model.initial_state.kalman_states
        if not all(map(KalmanState.equals, own, initial)):
            return self
        return replace(self, at_horizon=replace(self.at_horizon, kalman_states=initial))

    @property
    def taken(self) -> list[AppliedLab]:
        """Those labs, less the ones that come from a fault."""
        return [entry for entry in self.labs if entry.verdict not in FAULTS]
