"""From readings to a model's features, and how far those can be trusted. No lab has a say in any of it.

For each block of scans, the pipeline imputes the lost inputs, checks the rest against the training domain, and runs
the filters. A wrong input stays in filters and integrals long after it has come right. So from the first doubtful
scan on, the filters also run on alternative inputs, in which each doubtful one has another likely value. The
difference between the two estimates is the carry-over error: how much the past doubt still matters.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.config.signals import RUNNING
from estimand.engine.alignment import NOT_STARTED, Alignment, align, align_block, falls_back, text_of
from estimand.engine.features import FilterState
from estimand.engine.input_checks import InputHealth, max_lost_inputs
from estimand.engine.model import Model
from estimand.engine.scan_table import ScanBlock, ScanTable
from estimand.engine.types import Reason, Status
from estimand.models.basis import Array, Indices
from estimand.models.domain import Domain
from estimand.models.grades import GradeChange
from estimand.models.per_scan import (
    PerScan,
    anywhere,
    first,
    first_row,
    is_block,
    last,
    last_row,
    plain,
    previous,
    running_sum,
    where,
)
from estimand.models.phases import PhaseClock
from estimand.models.scan_features import ScanFeatures

OVERRUN = 1.1  # times the longest training batch, or phase
MINOR_LOSS = math.sqrt(1.1**2 - 1)  # of the usual error; to add so much widens the interval by a tenth
NEGLIGIBLE = 0.01  # of the usual error
NO_GRADE = GradeChange()
MAX_NAMED = 5  # inputs behind a reason
NO_INPUTS = np.zeros(0)
# An enum's member is slow to look up, and each scan needs these often.
OK, OK_CODE, REPLACED, BAD = Reason.OK, Reason.OK.code, Reason.INPUT_REPLACED, Status.BAD


class FilterAndRateState(NamedTuple):
    """What a model's features carry from one scan to the next."""

    filters: FilterState
    rate_totals: Array


class PipelineState(NamedTuple):
    """From this and the readings after it, the features follow. Nothing in it is ever changed in place."""

    actual: FilterAndRateState
    alternative: FilterAndRateState | None = None
    """The same past on the alternative inputs; None where no doubt is left."""
    substituted_at: float = 0.0
    suspects: tuple[str, ...] = ()
    """The inputs in which the two pasts differ, the latest first."""
    last_inputs: Array | None = None
    """A lost input goes on from here."""
    grade_change: GradeChange = NO_GRADE
    phase_clock: PhaseClock = NOT_STARTED


class PipelineOutput(NamedTuple):
    """A block's features, and what is wrong with them."""

    features: ScanFeatures | None
    """None where the status is bad."""
    reason: PerScan
    """A `Reason.code`. It leaves the domain and the carry-over aside, on which labs have a say."""
    suspects: tuple[str, ...]
    """The inputs to name, wherever the final reason is one that names any."""
    outside_domain: bool = False
    """That of the training data."""
    present_error: PerScan = 0.0
    carryover_error: PerScan = 0.0
    """The standard errors that come of lost inputs or a change of grade, and of past doubts."""


class FeaturePipeline:
    """One model's features, scan after scan."""

    def __init__(self, model: Model, settings: SensorConfig) -> None:
        columns = settings.signals.columns
        self.model = model
        self.state = PipelineState(FilterAndRateState(FilterState(), model.ensemble.zero_totals()))
        self._filters = model.features.bank
        self._columns = np.array([columns.index(tag) for tag in model.inputs])
        self._grade_tag = model.grade_tag
        context = filter(None, [self._grade_tag, model.phase_tag, settings.running and RUNNING])
        self._context_columns = {name: columns.index(name) for name in context}
        """While one of these is lost, its last value stands."""
        self._forgotten_after = math.inf if model.kind.batched else model.features.forgotten_after

    def input_trouble(self, health: bytes, age: float) -> tuple[Reason, tuple[str, ...]]:
        """What the inputs' health alone does to the status, and which inputs do it."""
        if not any(health):
            return OK, ()
        model, own = self.model, np.frombuffer(health, np.uint8)[self._columns]
        lost = own >= InputHealth.BAD.value
        if np.count_nonzero(lost) > max_lost_inputs(len(own)):
            return Reason.INPUTS_LOST, self._names(np.flatnonzero(lost))
        if anywhere(lost):
            _, errors = model.domain.impute(np.where(lost, np.nan, 0.0), model.domain.region(age))
            if np.linalg.norm(errors * model.sensitivities) > MINOR_LOSS * model.usual_error:
                return Reason.INPUT_REPLACED, self._names(np.flatnonzero(lost))
        doubtful = self._names(np.flatnonzero((own > 0) & ~lost))
        doubtful += tuple(name for name, column in self._context_columns.items() if health[column] >= InputHealth.BAD)
        return Reason.INPUT_UNCERTAIN if doubtful else OK, doubtful

    def blocks(self, table: ScanTable, starts: Indices | None = None) -> Iterator[ScanBlock]:
        """Cut a table so that what `advance` decides at a block's first scan holds for all its scans.

        A block also starts at each row in `starts`.
        """
        if not len(table):
            return
        model = self.model
        ages = align(table, model.phases, model.features.every, self.state.phase_clock).aligned_ages
        regions = model.domain.region(ages)
        breaks = self._filters.breaks(table.times, table.ages) | (np.diff(regions) != 0) | falls_back(table.ages)
        if starts is not None:
            breaks[starts[(starts > 0) & (starts < len(table))] - 1] = True
        for rows in table.block_rows(breaks):
            block = table.block(rows)
            outliers = None
            if is_block(block.time) and self._has_estimate(block, ages.item(rows.start)):
                outliers = self._outliers(block.values.take(self._columns, axis=1), regions.item(rows.start))
            if outliers is None:
                yield block
                continue
            changes = rows.start + 1 + np.flatnonzero(np.diff(outliers, axis=0).any(axis=1))
            for start, stop in pairwise([rows.start, *changes.tolist(), rows.stop]):
                yield table.block(slice(start, stop))

    def advance(self, block: ScanBlock) -> PipelineOutput:
        model, batch = self.model, block.batch
        alignment = self._align(block) if model.phases else None
        age = first(alignment.age) if alignment else batch.age
        reason, suspects = self.input_trouble(block.health, age)
        if batch.reason.status is BAD:
            reason = batch.reason
        elif model.phases and not alignment:
            reason, suspects = Reason.INPUTS_LOST, (model.phases.tag,)
        grade = self._grade_of(block) if self._grade_tag else None
        if self._grade_tag and grade is None and reason.status is not BAD:
            reason, suspects = Reason.INPUTS_LOST, (self._grade_tag,)
        if reason.status is BAD:
            return PipelineOutput(None, reason.code, suspects)

        x, region, has_faults = block.values.take(self._columns, -1), model.domain.region(age), any(block.health)
        outliers = None if reason is REPLACED else self._outliers(first_row(x), region, has_faults)
        alternative_x, substituted, imputation_error = None, suspects, 0.0
        if has_faults and anywhere(np.isnan(x)):
            same_batch = batch.key == self.state.actual.filters.batch_key
            health = np.frombuffer(block.health, np.uint8)[self._columns]
            x, errors = impute_lost(model.domain, x, health, region, self.state.last_inputs if same_batch else None)
            imputation_error = float(np.linalg.norm(errors * model.sensitivities))
            if reason is REPLACED:
                alternative_x = x + errors * model.domain.std
        if outliers is not None:
            outliers = outliers[outliers >= 0]
            substituted = self._names(outliers[:MAX_NAMED])
            alternative_x = x.copy()
            alternative_x[..., outliers] = np.nan
            alternative_x, _ = model.domain.impute(alternative_x, region)

        aligned_age = alignment.age if alignment else None
        row, totals, carryover_error, carried = self._advance_both(block, aligned_age, x, alternative_x, substituted)
        trouble, earlier_offset = self._reason_code(block, alignment), 0.0
        if grade is not None:
            earlier_offset, doubt = self._follow_grade(grade, block.time)
            trouble = first_reason(trouble, (Reason.GRADE_CHANGE, doubt > model.usual_error))
            imputation_error = (imputation_error**2 + doubt**2) ** 0.5
        unreliable = (trouble != OK_CODE) | (carryover_error > model.usual_error)
        if reason is not OK or outliers is not None:
            unreliable = True
        ages, inputs = block.age if aligned_age is None else aligned_age, NO_INPUTS if reason is REPLACED else x
        return PipelineOutput(
            ScanFeatures(block.time, batch.key, ages, row, totals, unreliable, inputs, grade, earlier_offset),
            trouble if reason is OK else reason.code,
            suspects or substituted or carried[:MAX_NAMED],
            outliers is not None,
            imputation_error,
            carryover_error,
        )

    def shift(self, step: float) -> None:
        """The clock has been stepped by `step` seconds; negative is backwards."""

        def shifted(memory: FilterAndRateState) -> FilterAndRateState:
            old = memory.filters
            new = old._replace(time=old.time + step, warm_at=old.warm_at + step, recovered_at=old.recovered_at + step)
            return memory._replace(filters=new)

        state = self.state
        alternative = shifted(state.alternative) if state.alternative else None
        self.state = state._replace(
            actual=shifted(state.actual),
            alternative=alternative,
            substituted_at=state.substituted_at + step,
            grade_change=state.grade_change._replace(time=state.grade_change.time + step),
        )

    def _advance_both(
        self,
        block: ScanBlock,
        aligned_age: PerScan,
        x: Array,
        alternative_x: Array | None,
        substituted: tuple[str, ...],
    ) -> tuple[Array, Array, PerScan, tuple[str, ...]]:
        """The actual feature rows and rate totals, their carry-over error, and the inputs behind that error."""
        actual, alternative, substituted_at, suspects, _, grade_change, phase_clock = self.state
        forgotten_at = substituted_at + self._forgotten_after
        if alternative and (block.batch.key != actual.filters.batch_key or first(block.time) > forgotten_at):
            alternative, suspects = None, ()

        if alternative_x is not None:
            alternative, _, _ = self._advance_one(alternative or actual, block, aligned_age, alternative_x)
            substituted_at, suspects = last(block.time), tuple(dict.fromkeys(substituted + suspects))
        actual, row, totals = self._advance_one(actual, block, aligned_age, x)

        error, carried = 0.0, suspects
        if alternative and alternative_x is None:
            alternative, other_row, other_totals = self._advance_one(alternative, block, aligned_age, x)
            error = abs(self._uncorrected(block, other_row, other_totals) - self._uncorrected(block, row, totals))
            # Once the fault has come out of every lag, a continuous unit's filters only forget it. So the alternative
            # is dropped after the first scan at which the difference is negligible.
            model = self.model
            past_lags = False if model.kind.batched else block.time > substituted_at + model.features.longest_lag
            negligible_so_far = running_sum(past_lags & (error < NEGLIGIBLE * model.usual_error), 0)
            error = where((previous(negligible_so_far, 0) > 0) | (block.time > forgotten_at), 0.0, error)
            if last(negligible_so_far) or last(block.time) > forgotten_at:
                alternative, suspects = None, ()
        self.state = PipelineState(
            actual, alternative, substituted_at, suspects, last_row(x), grade_change, phase_clock
        )
        return row, totals, error, carried

    def _advance_one(
        self, memory: FilterAndRateState, block: ScanBlock, aligned_age: PerScan, x: Array
    ) -> tuple[FilterAndRateState, Array, Array]:
        """Also gives the feature rows and the rate totals."""
        ensemble, (time, _, _, batch, age, _) = self.model.ensemble, block
        filters, row, elapsed, restarted = self._filters.advance(memory.filters, time, x, batch.key, age, aligned_age)
        before = ensemble.zero_totals() if restarted else memory.rate_totals
        totals = ensemble.integrate_rates(before, row, age if aligned_age is None else aligned_age, elapsed)
        return FilterAndRateState(filters, last_row(totals)), row, totals

    def _uncorrected(self, block: ScanBlock, row: Array, totals: Array) -> PerScan:
        """The estimate without any lab since the fit, so that the doubt does not depend on the order of the labs."""
        age = plain(row[..., -1][()])
        return self.model.ensemble.uncorrected(ScanFeatures(block.time, block.batch.key, age, row, totals))

    def _reason_code(self, block: ScanBlock, alignment: Alignment | None) -> PerScan:
        """The code of the first reason, apart from its inputs, for which each scan's features cannot be trusted."""
        if block.batch.reason is not OK:
            return block.batch.reason.code
        model, filters = self.model, self.state.actual.filters
        if alignment and model.phases:
            clock = alignment.clock
            longest = OVERRUN * model.phases.longest.item(clock.phase) + model.features.every
            code = first_reason(
                OK_CODE,
                (Reason.BATCH_OVERRUN, alignment.time_in_phase > longest),
                (Reason.NEW_PHASE, not clock.running),
                (Reason.GAP_BRIDGED, clock.start_unseen),
            )
        else:
            code = OK_CODE
        overrun = not alignment and block.age > OVERRUN * model.longest_batch
        bridging, cold = self._filters.bridging(filters, block.time, block.age), block.time < filters.warm_at
        if not anywhere(overrun | bridging | cold):
            return code
        return first_reason(
            code, (Reason.BATCH_OVERRUN, overrun), (Reason.GAP_BRIDGED, bridging), (Reason.WARMING_UP, cold)
        )

    def _grade_of(self, block: ScanBlock) -> str | None:
        """After a restart, the last grade stands until the tag is heard."""
        return text_of(block.texts, str(self._grade_tag)) or self.state.grade_change.grade

    def _align(self, block: ScanBlock) -> Alignment | None:
        """The phase's clock runs also while too many inputs are lost."""
        assert self.model.phases
        alignment = align_block(self.model.phases, self.state.phase_clock, block, self.model.features.every)
        if alignment:
            self.state = self.state._replace(phase_clock=alignment.clock)
        return alignment

    def _follow_grade(self, grade: str, time: PerScan) -> tuple[PerScan, PerScan]:
        """What is left of the earlier grade's offset, and by how much that may be wrong."""
        grades, change = self.model.ensemble.grades, self.state.grade_change
        assert grades
        if grade != change.grade:
            change = grades.changed(change, grade, first(time) - self.model.features.every)
            self.state = self.state._replace(grade_change=change)
        return grades.remaining(change, time), grades.doubt(change, time)

    def _has_estimate(self, block: ScanBlock, age: float) -> bool:
        return block.batch.reason.status is not BAD and self.input_trouble(block.health, age)[0].status is not BAD

    def _outliers(self, x: Array, region: int, may_be_lost: bool = True) -> Indices | None:
        """A lost input counts at the value that the others imply, and is never to blame."""
        domain = self.model.domain
        if may_be_lost and anywhere(lost := np.isnan(first_row(x))):
            return domain.out_of_domain_inputs(domain.impute(x, region)[0], region, lost)
        return domain.out_of_domain_inputs(x, region)

    def _names(self, columns: Indices) -> tuple[str, ...]:
        return tuple(self.model.inputs[column] for column in columns)


def first_reason(code: PerScan, *checks: tuple[Reason, PerScan]) -> PerScan:
    """For each scan: of this `Reason.code` and the reasons that apply there, the first in rank."""
    for reason, applies in checks:
        if applies is not False and anywhere(applies):
            code = where(applies & (code > reason.code), reason.code, code)
    return code


def impute_lost(
    domain: Domain, x: Array, health: np.ndarray, region: int, last_inputs: Array | None
) -> tuple[Array, Array]:
    """`Domain.impute`, except that a frozen input does not go on from its last value, which was long wrong."""
    if last_inputs is not None:
        last_inputs = np.where(health == InputHealth.FROZEN, np.nan, last_inputs)
    return domain.impute(x, region, last_inputs)
