"""From readings to a model's features, and how far those can be trusted. No lab has a say in any of it.

For each block of scans, the pipeline imputes the lost inputs, checks the rest against the training domain, and runs
the filters. A wrong input stays in filters and integrals long after it has come right. So from the first doubtful
scan on, the filters also run on alternative inputs, in which each doubtful one has another likely value. The
difference between the two estimates is the carry-over error: how much the past doubt still matters.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from estimand.engine.features import FilterBank, FilterState
from estimand.engine.input_checks import InputHealth, max_lost_inputs
from estimand.engine.model import Model
from estimand.engine.scan_table import ScanBlock, ScanTable
from estimand.engine.types import Reason, Status
from estimand.models.basis import Array, Indices
from estimand.models.domain import Domain
from estimand.models.ensemble import ScanFeatures
from estimand.models.per_scan import (
    PerScan,
    anywhere,
    first,
    first_row,
    last,
    last_row,
    previous,
    running_sum,
    where,
)

OVERRUN = 1.1  # times the longest training batch
FORGOTTEN_WARM_UPS = 3  # after so many warm-up times, a continuous unit's filters have forgotten a fault
NEGLIGIBLE = 0.01  # of the usual error
MAX_NAMED = 5  # inputs behind a reason
OK, BAD = Reason.OK, Status.BAD  # an enum's member is slow to look up, and each scan needs these often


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


class PipelineOutput(NamedTuple):
    """A block's features, and what is wrong with them."""

    features: ScanFeatures | None
    """None where the status is bad."""
    reason: PerScan
    """A `Reason.code`."""
    suspects: tuple[str, ...]
    """The inputs to name, wherever the reason is one that names any."""
    input_error: PerScan = 0.0
    """The standard error that lost and doubtful inputs add to the standardised estimate."""


class FeaturePipeline:
    """One model's features, scan after scan."""

    def __init__(self, model: Model, inputs: Sequence[str]) -> None:
        """`inputs` names the columns of the readings, among which are the model's own."""
        self.model = model
        self.state = PipelineState(FilterAndRateState(FilterState(), model.ensemble.zero_totals()))
        self._filters = FilterBank(model.features)
        self._columns = np.array([inputs.index(tag) for tag in model.inputs])
        self._longest_lag = max(term.lag for term in model.features.terms)
        self._forgotten_after = FORGOTTEN_WARM_UPS * model.features.warm_up

    def input_trouble(self, health: bytes) -> tuple[Reason, tuple[str, ...]]:
        """What the inputs' health alone does to the status, and which inputs do it."""
        if not any(health):
            return OK, ()
        own = {tag: health[column] for tag, column in zip(self.model.inputs, self._columns.tolist(), strict=True)}
        lost = tuple(tag for tag, state in own.items() if state >= InputHealth.BAD)
        if lost:
            return Reason.INPUTS_LOST if len(lost) > max_lost_inputs(len(own)) else Reason.INPUT_REPLACED, lost
        doubtful = tuple(tag for tag, state in own.items() if state)
        return Reason.INPUT_UNCERTAIN if doubtful else OK, doubtful

    def blocks(self, table: ScanTable, starts: Indices | None = None) -> Iterator[ScanBlock]:
        """Cut a table so that what `advance` decides at a block's first scan holds for all its scans.

        A block also starts at each row in `starts`.
        """
        if not len(table):
            return
        domain = self.model.domain
        breaks = self._filters.breaks(table.times, table.ages)
        regions = domain.region(table.ages)
        breaks |= np.diff(regions) != 0
        x = table.values.take(self._columns, axis=1)
        x[np.isnan(x).any(axis=1) | ~table.running] = np.nan  # such scans are not checked against the domain
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(regions)) + 1).tolist(), len(table)]):
            outliers = domain.out_of_domain_inputs(x[start:stop], regions.item(start))
            if outliers is not None:
                breaks[start : stop - 1] |= np.diff(outliers, axis=0).any(axis=1)
        if starts is not None:
            breaks[starts[(starts > 0) & (starts < len(table))] - 1] = True
        yield from map(table.block, table.block_rows(breaks))

    def advance(self, block: ScanBlock) -> PipelineOutput:
        model, batch = self.model, block.batch
        reason, suspects = self.input_trouble(block.health)
        if batch.reason.status is BAD:
            reason = batch.reason
        if reason.status is BAD:
            return PipelineOutput(None, reason.code, suspects)

        x, input_error = block.values.take(self._columns, axis=-1), 0.0
        region = model.domain.region(batch.age)
        alternative_x, substituted = None, suspects
        if reason is Reason.INPUT_REPLACED:
            same_batch = batch.key == self.state.actual.filters.batch_key
            health = np.frombuffer(block.health, np.uint8)[self._columns]
            x, errors = impute_lost(model.domain, x, health, region, self.state.last_inputs if same_batch else None)
            input_error = float(np.linalg.norm(errors * model.sensitivities))
            alternative_x = x + errors * model.domain.std
        elif (outliers := model.domain.out_of_domain_inputs(first_row(x), region)) is not None:
            outliers = outliers[outliers >= 0]
            substituted = tuple(model.inputs[column] for column in outliers[:MAX_NAMED])
            alternative_x = x.copy()
            alternative_x[..., outliers] = np.nan
            alternative_x, _ = model.domain.impute(alternative_x, region)

        features, carryover_error, carried = self._advance_both(block, x, alternative_x, substituted)
        trouble = self._reason_code(block, alternative_x is not None, carryover_error)
        return PipelineOutput(
            features._replace(unreliable=trouble != OK.code) if anywhere(trouble != OK.code) else features,
            trouble if reason is OK else reason.code,
            suspects or substituted or carried[:MAX_NAMED],
            input_error + carryover_error,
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
            actual=shifted(state.actual), alternative=alternative, substituted_at=state.substituted_at + step
        )

    def _advance_both(
        self, block: ScanBlock, x: Array, alternative_x: Array | None, substituted: tuple[str, ...]
    ) -> tuple[ScanFeatures, PerScan, tuple[str, ...]]:
        """The actual features, their carry-over error, and the inputs behind that error."""
        actual, alternative, substituted_at, suspects, _ = self.state
        continuous = not self.model.kind.batched
        forgotten_at = substituted_at + self._forgotten_after if continuous else math.inf
        if block.batch.key != actual.filters.batch_key or first(block.time) > forgotten_at:
            alternative, suspects = None, ()

        if alternative_x is not None:
            alternative, _ = self._advance_one(alternative or actual, block, alternative_x)
            substituted_at, suspects = last(block.time), tuple(dict.fromkeys(substituted + suspects))
        actual, features = self._advance_one(actual, block, x)

        error, carried = 0.0, suspects
        if alternative and alternative_x is None:
            alternative, other_features = self._advance_one(alternative, block, x)
            error = abs(self._uncorrected_estimate(other_features) - self._uncorrected_estimate(features))
            # Once the fault has come out of every lag, a continuous unit's filters only forget it. So the alternative
            # is dropped after the first scan at which the difference is negligible.
            past_lags = block.time > substituted_at + self._longest_lag if continuous else False
            negligible_so_far = running_sum(past_lags & (error < NEGLIGIBLE * self.model.usual_error), 0)
            error = where((previous(negligible_so_far, 0) > 0) | (block.time > forgotten_at), 0.0, error)
            if last(negligible_so_far) or last(block.time) > forgotten_at:
                alternative, suspects = None, ()
        self.state = PipelineState(actual, alternative, substituted_at, suspects, last_row(x))
        return features, error, carried

    def _advance_one(
        self, memory: FilterAndRateState, block: ScanBlock, x: Array
    ) -> tuple[FilterAndRateState, ScanFeatures]:
        ensemble, key = self.model.ensemble, block.batch.key
        filters, row, elapsed, restarted = self._filters.advance(memory.filters, block.time, x, key, block.age)
        before = ensemble.zero_totals() if restarted else memory.rate_totals
        totals = ensemble.integrate_rates(before, row, block.age, elapsed)
        return FilterAndRateState(filters, last_row(totals)), ScanFeatures(block.time, key, block.age, row, totals)

    def _uncorrected_estimate(self, features: ScanFeatures) -> PerScan:
        """The estimate without any lab since the fit, so that the doubt does not depend on the order of the labs."""
        return self.model.ensemble.forecast(self.model.initial_state, features).uncorrected

    def _reason_code(self, block: ScanBlock, inputs_in_doubt: bool, carryover_error: PerScan) -> PerScan:
        """The code of the first reason for which each scan's features cannot be trusted."""
        if block.batch.reason is not OK:
            return block.batch.reason.code
        model, filters = self.model, self.state.actual.filters
        code = OK.code
        for reason, applies in (  # from the last in rank to the first
            (Reason.WARMING_UP, block.time < filters.warm_at),
            (Reason.GAP_BRIDGED, self._filters.bridging(filters, block.time, block.age)),
            (Reason.FAULT_LINGERS, carryover_error > model.usual_error),
            (Reason.OUTSIDE_DOMAIN, inputs_in_doubt),
            (Reason.BATCH_OVERRUN, block.age > OVERRUN * model.longest_batch),
        ):
            if anywhere(applies):
                code = where(applies, reason.code, code)
        return code


def impute_lost(
    domain: Domain, x: Array, health: np.ndarray, region: int, last_inputs: Array | None
) -> tuple[Array, Array]:
    """`Domain.impute`, except that a frozen input does not go on from its last value, which was long wrong."""
    if last_inputs is not None:
        last_inputs = np.where(health == InputHealth.FROZEN, np.nan, last_inputs)
    return domain.impute(x, region, last_inputs)
