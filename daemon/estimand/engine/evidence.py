"""Where labs have borne a model out. An estimate is good only there.

The training labs vouch for the model's domain, and for the grades and batch ages at which they were drawn. A
later lab that is
near its forecast vouches for its own surroundings too, so a plant that moves on is good again after one result.
"""

import math
from typing import NamedTuple

import numpy as np

from estimand.engine.model import Model
from estimand.engine.types import Reason
from estimand.models.basis import Array
from estimand.models.per_scan import PerScan, anywhere, as_column, first, is_block, last, last_row, where
from estimand.models.scan_features import ScanFeatures

MAX_POINTS = 40  # of each kind that the labs since the fit add; the oldest go
MAX_CONTRADICTIONS = 2  # after several misses, one lab near its forecast may be chance


class Evidence(NamedTuple):
    """What the labs since the fit have shown."""

    inputs: tuple[Array, ...] = ()
    """At each lab that bore the model out beyond its training domain."""
    ages: tuple[float, ...] = ()
    """Of each lab that bore it out at a batch age that training had not sampled."""
    borne_out_at: float = -math.inf
    """The scan of the last lab that bore it out anywhere."""
    contradictions: int = 0
    """Recent labs that did not bear it out, less the later ones that did. Any at all suspends `inputs` and `ages`."""
    negative_seen: bool = False
    grades: tuple[str, ...] = ()
    """Those that training had not borne out."""

    def borne_out(self, model: Model, features: ScanFeatures, value: float) -> "Evidence":
        """With one more result that was near its forecast."""
        inputs, ages, grades, domain = self.inputs, self.ages, self.grades, model.domain
        if features.grade is not None and not self.covers_grade(model, features.grade):
            grades = (*grades, features.grade)
        if (
            len(features.inputs)
            and domain.out_of_domain_inputs(features.inputs, domain.region(features.age)) is not None
        ):
            inputs = (*inputs, features.inputs)[-MAX_POINTS:]
        if domain.unsampled(features.age):
            ages = (*ages, features.age)[-MAX_POINTS:]
        return Evidence(
            inputs, ages, features.time, max(self.contradictions - 1, 0), self.negative_seen or value < 0, grades
        )

    def contradicted(self) -> "Evidence":
        return self._replace(contradictions=min(self.contradictions + 1, MAX_CONTRADICTIONS))

    def covers_inputs(self, model: Model, x: Array, age: float) -> PerScan:
        """For each scan, whether a lab has borne the model out near its inputs."""
        if self.contradictions or not self.inputs or not x.shape[-1]:
            return False
        return model.domain.near(x, np.array(self.inputs), model.domain.region(age))

    def covers_grade(self, model: Model, grade: str) -> bool:
        return grade in self.grades or (model.ensemble.grades is not None and grade in model.ensemble.grades.borne_out)

    def covers_age(self, model: Model, age: PerScan) -> PerScan:
        if self.contradictions or not self.ages:
            return False
        return (np.abs(as_column(age) - np.array(self.ages)) <= model.domain.age_tolerance).any(axis=-1)


class UnsupportedScans(NamedTuple):
    """The last run of scans whose inputs were lost, or lay where no lab has borne the model out."""

    start: float = -math.inf
    end: float = -math.inf
    batch_key: float = 0.0
    inputs: Array = np.zeros(0)
    """At the last of them; empty where they were lost."""


class DomainCheck:
    """Holds the pipeline's doubts against the evidence.

    The pipeline knows only the training domain. Inputs beyond it are no fault where a lab has borne the model out, and
    neither is what they leave in the filters.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self.unsupported = UnsupportedScans()

    def note_lost(self, features: ScanFeatures) -> None:
        self._extend(first(features.time), last(features.time), features.batch_key, np.zeros(0))

    def beyond_training(self, features: ScanFeatures, evidence: Evidence) -> PerScan:
        """For scans outside the training domain: the code of each one's reason, which may be OK."""
        model, age = self._model, first(features.age)
        covered = evidence.covers_inputs(model, features.inputs, age)
        if not anywhere(covered):
            self._extend(first(features.time), last(features.time), features.batch_key, last_row(features.inputs))
            return Reason.OUTSIDE_DOMAIN.code
        codes, lingers = [], self._still_unsupported(features, evidence)
        scans = zip(np.ravel(features.time).tolist(), np.ravel(covered), np.atleast_2d(features.inputs), strict=True)
        for time, supported, x in scans:
            if not supported:
                self._extend(time, time, features.batch_key, x.copy())
                codes.append(Reason.OUTSIDE_DOMAIN.code)
                lingers = True
                continue
            # The alternative past has left the actual one for good, so its difference says nothing here.
            start, end, _, _ = self.unsupported
            shows_for = min(end - start + model.features.every, model.features.forgotten_after)
            codes.append(Reason.FAULT_LINGERS.code if lingers and time <= end + shows_for else Reason.OK.code)
        return np.array(codes) if is_block(features.time) else codes[0]

    def carryover(self, features: ScanFeatures, evidence: Evidence, error: PerScan) -> PerScan:
        """The pipeline's carry-over error, where unsupported scans can be behind it."""
        if not self._still_unsupported(features, evidence):
            return 0.0
        if features.batch_key:
            return error
        return where(features.time > self.unsupported.end + self._model.features.forgotten_after, 0.0, error)

    def shift(self, step: float) -> None:
        """The clock has been stepped by `step` seconds; negative is backwards."""
        scans = self.unsupported
        self.unsupported = scans._replace(start=scans.start + step, end=scans.end + step)

    def _still_unsupported(self, features: ScanFeatures, evidence: Evidence) -> bool:
        scans = self.unsupported
        covered_since = evidence.covers_inputs(self._model, scans.inputs, first(features.age))
        return scans.batch_key == features.batch_key and not covered_since

    def _extend(self, start: float, end: float, batch_key: float, inputs: Array) -> None:
        before, spec = self.unsupported, self._model.features
        # A run goes on while the one before it still shows in the filters.
        if start - before.end <= min(before.end - before.start, spec.forgotten_after) + 1.5 * spec.every:
            start = before.start
        self.unsupported = UnsupportedScans(start, end, batch_key, inputs)
