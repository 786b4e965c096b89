"""What a fit works on."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimand.config.signals import BASE
from estimand.engine.alignment import AlignedScans, text_of
from estimand.engine.input_checks import TagLimits
from estimand.engine.model import AnalyserModel, LabMatchWindow, UnitKind
from estimand.engine.scan_table import ScanTable, boxed
from estimand.engine.types import LabResult
from estimand.models.basis import Array, Indices
from estimand.models.phases import Phases


class ExcludedLab(NamedTuple):
    """A result that the fit leaves out."""

    lab: LabResult
    why: str


class PoolLayout(NamedTuple):
    """What a pool's units have in common, as found from all of them."""

    interval: float
    phases: Phases | None
    kind: UnitKind
    window: LabMatchWindow


@dataclass(frozen=True, eq=False)
class TrainingData:
    """One sensor's past, ready for a fit."""

    kind: UnitKind
    inputs: tuple[str, ...]
    tag_limits: dict[str, TagLimits]
    interval: float
    """Between the scans: the sensor's `every`, or a multiple of it where the history is far coarser."""
    resolution: float
    """The shortest time scale that the scans can show."""
    scans: AlignedScans
    """Those with an estimate; a lost input is NaN."""
    supported: NDArray[np.bool_]
    """Marks the scans that are like those at the labs, and outside `leave_out`. They alone make the domain."""
    first_time: float
    last_time: float
    """Of any scan, with an estimate or not."""
    labs: list[LabResult]
    lab_rows: Indices
    """Each lab's scan."""
    lab_window: LabMatchWindow
    excluded: list[ExcludedLab]
    notes: list[str]
    grade_tag: str | None = None
    base_slopes: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By input, the least and greatest gain of the base formula; of its logarithm, on a log scale."""
    signals_at_labs: ScanTable | None = None
    """The labs' scans with every column of the sensor's `Signals`, and not only the model's inputs."""
    stopped: Array = field(default_factory=lambda: np.zeros(0))
    """The times of the scans at which `running` was false."""
    analyser: AnalyserModel | None = None
    """With one, `labs` are its results on the lab's scale."""
    ranking: dict[str, float] | None = None
    """Where `best_inputs` has chosen the inputs: the ROC ranking of all that it chose from."""
    phases: Phases | None = None
    assays: list[LabResult] = field(default_factory=list)
    assay_rows: Indices = field(default_factory=lambda: np.zeros(0, np.intp))
    """For a final quality: the in-process results, which are not among `labs`, and their scans."""
    as_shown: dict[float, LabResult] = field(default_factory=dict)
    """An analyser's results without their offset from the lab, by their sample times."""

    @property
    def tags(self) -> list[str]:
        """The inputs, less the base."""
        return [tag for tag in self.inputs if tag != BASE]

    @property
    def lab_grades(self) -> NDArray[np.object_] | None:
        return self.grades_at(self.lab_rows) if self.grade_tag else None

    def grades_at(self, rows: Indices | slice) -> NDArray[np.object_]:
        """Of these scans. Each has one, if the sensor has a grade."""
        return boxed([text_of(texts, str(self.grade_tag)) for texts in self.scans.texts[rows]])

    def seen_times(self, last_lab_scan: float) -> Array:
        """The sample times of the results that a model fitted on these data is not to take again, in order."""
        # Labs that were left out count too, unless they came after the training data.
        end = max(self.last_time, self.labs[-1].sampled)
        seen = [lab.sampled for lab in self.labs] + [one.lab.sampled for one in self.excluded]
        # Those of a batch that has not ended are still to serve as its assays.
        seen += [lab.sampled for lab in self.assays if lab.sampled <= last_lab_scan]
        return np.array(sorted(time for time in seen if time <= end))

    @property
    def values(self) -> Array:
        return np.array([lab.value for lab in self.labs], dtype=np.float64)

    @property
    def batch_lengths(self) -> Array:
        return np.array([self.scans.ages[rows.stop - 1] for rows in self.scans.batch_rows()])

    @property
    def lab_batches(self) -> Array:
        """The key of each lab's batch."""
        return self.scans.batch_keys[self.lab_rows]
