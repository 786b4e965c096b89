"""Models run over past scans, with their estimates as columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from estimand.config.root import Config
from estimand.engine.correction_state import LabOutcome
from estimand.engine.model import Model
from estimand.engine.model_runner import EstimateBlock, ModelRunner
from estimand.engine.scan_table import IS_BAD, ScanTable, boxed
from estimand.engine.types import NAMES_INPUTS, REASONS, LabResult, Reason
from estimand.models.basis import Array, Indices
from estimand.models.per_scan import first
from estimand.offline.from_history import FlaggedSeries

NAMING = np.array([reason in NAMES_INPUTS for reason in REASONS])


@dataclass(frozen=True, eq=False)
class EstimateTable:
    """One model's estimates, a row for each scan. Where the status is bad, the numbers are NaN and the mode is 0."""

    times: Array
    batch_ids: NDArray[np.object_]
    batch_keys: Array
    ages: Array
    """Aligned, where the model has phases and an estimate."""
    reasons: NDArray[np.uint8]
    """The `Reason.code` of each."""
    suspects: NDArray[np.object_]
    """A tuple of input names each."""
    modes: NDArray[np.uint8]
    value: Array
    lower: Array
    upper: Array
    uncorrected: Array
    deviation: Array
    """NaN where it cannot be told."""
    deviating: NDArray[np.object_]

    @classmethod
    def collect(cls, scans: ScanTable, blocks: Iterable[EstimateBlock]) -> Self:
        count = len(scans)
        reasons, modes = np.empty(count, np.uint8), np.empty(count, np.uint8)
        numbers, suspects = np.empty((count, 4)), np.empty(count, dtype=object)
        suspects.fill(())
        ages, deviation, deviating = scans.ages.copy(), np.full(count, np.nan), suspects.copy()
        start = 0
        for block in blocks:
            rows = slice(start, start + np.size(block.time))
            reasons[rows], modes[rows], numbers[rows] = block.reason, block.mode, np.transpose(block.numbers)
            if block.suspects:
                suspects[rows][NAMING[reasons[rows]]] = boxed([block.suspects])
            if block.features:
                ages[rows] = block.features.age
            if block.deviation:
                deviation[rows] = block.deviation.values
                for row in np.flatnonzero(deviation[rows] > 1).tolist():
                    deviating[start + row] = block.deviation.deviating(row)
            start = rows.stop
        bad = IS_BAD[reasons]
        numbers[bad], modes[bad] = np.nan, 0
        deviation[bad], deviating[bad] = np.nan, boxed([()])
        context = scans.times, scans.batch_ids, scans.batch_keys, ages
        value, lower, upper, uncorrected = numbers.T
        return cls(*context, reasons, suspects, modes, value, lower, upper, uncorrected, deviation, deviating)

    @classmethod
    def concatenate(cls, tables: Sequence["EstimateTable"]) -> "EstimateTable":
        if not tables:
            return cls.collect(ScanTable.build(np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0), np.uint8)), [])
        return cls(*(np.concatenate([getattr(table, field.name) for table in tables]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Indices | NDArray[np.bool_]) -> Self:
        columns: list[Any] = [getattr(self, field.name)[rows] for field in fields(self)]
        return type(self)(*columns)

    def as_input(self) -> FlaggedSeries:
        """As a sensor downstream gets them."""
        uncertain = (self.reasons != Reason.OK.code) & ~IS_BAD[self.reasons]
        return FlaggedSeries(self.times, self.value, np.ones(len(self), bool), uncertain)


class ModelHistory(NamedTuple):
    """What one model did over past scans."""

    estimates: EstimateTable
    outcomes: list[tuple[float, LabOutcome]]
    """Each with the time of the scan at which it fell."""


def run_models(
    sensor: str,
    config: Config,
    models: Sequence[Model],
    tables: Iterable[ScanTable],
    labs: Iterable[LabResult],
    baselines: Sequence[Model] = (),
) -> list[ModelHistory]:
    """Run a sensor's models, and then its baselines. Each lab applies from the first scan at or after its report."""
    runners = [ModelRunner(sensor, config, model) for model in models]
    runners += [ModelRunner(sensor, config, model, is_baseline=True) for model in baselines]
    for lab in labs:
        for runner in runners:
            if lab.tag == runner.model.lab:
                runner.labs.add(lab)
    pieces: list[list[EstimateTable]] = [[] for _ in runners]
    outcomes: list[list[tuple[float, LabOutcome]]] = [[] for _ in runners]
    # A block's matrices are too small to share out, and idle BLAS threads would spin on the other cores.
    with threadpool_limits(1):
        for table in tables:
            for runner, own_pieces, own_outcomes in zip(runners, pieces, outcomes, strict=True):
                own_pieces.append(EstimateTable.collect(table, _noting_outcomes(runner.run(table), own_outcomes)))
    return [ModelHistory(EstimateTable.concatenate(pieces.pop(0)), own_outcomes) for own_outcomes in outcomes]


def _noting_outcomes(
    blocks: Iterable[EstimateBlock], outcomes: list[tuple[float, LabOutcome]]
) -> Iterator[EstimateBlock]:
    for block in blocks:
        outcomes.extend((first(block.time), outcome) for outcome in block.outcomes)
        yield block
