"""The record's scans, as the sensor would have made them with today's `inputs`, formulas, `every` and `batch`."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from estimand.config.sensors import SensorConfig
from estimand.config.signals import CORRECT_WHEN, RUNNING
from estimand.engine.calculations import Calculations
from estimand.engine.input_checks import InputHealth
from estimand.engine.scan_table import ScanTable
from estimand.engine.types import Reason
from estimand.store.record_chunks import RecordedTable
from estimand.times import MICROSECONDS


def adapt_tables(
    tables: Iterable[RecordedTable], settings: SensorConfig, needed: Collection[str]
) -> Iterator[RecordedTable]:
    """Scans that lack a `needed` input, or the batch, are left out, like those that the daemon never made."""
    signals = settings.signals
    needed = set(signals.behind(*needed)).difference(signals.formulas)
    switch_tags = set(signals.behind(CORRECT_WHEN)).difference(signals.formulas)
    for table, following in pairwise(chain(tables, [None])):
        assert table is not None
        if not needed.issubset(table.inputs):
            continue
        lacks_switch = not switch_tags.issubset(table.inputs)
        if table.inputs != signals.measured:
            table = _rearranged(table, signals.measured)
        if signals.formulas:
            table = _calculated(table, settings)
        if lacks_switch:  # then nothing held the correction
            column = signals.columns.index(CORRECT_WHEN)
            table.scans.values[:, column], table.scans.health[:, column] = 1.0, InputHealth.OK
        if table.every != settings.every:
            table = _resampled(table, settings.every, following.scans.times[0] if following else None)
        scans = table.scans
        if settings.batch:
            continuous = recorded_as_continuous(scans)
            table = table._replace(scans=scans[~continuous], input_times=table.input_times[~continuous])
        else:
            table = table._replace(scans=ScanTable.build(scans.times, scans.values, scans.health, texts=scans.texts))
        if settings.running and len(table.scans):
            table.scans.batch_reasons[_was_down(scans, table.scans, signals.columns.index(RUNNING))] = (
                Reason.NOT_RUNNING.code
            )
        if len(table.scans):
            yield table


def recorded_as_continuous(scans: ScanTable) -> NDArray[np.bool_]:
    """Marks the scans that were made while the sensor had no `batch`."""
    has_no_batch = (scans.batch_keys == 0) & (scans.batch_ids == "")
    return np.asarray(has_no_batch & np.isin(scans.batch_reasons, [Reason.OK.code, Reason.NOT_RUNNING.code]))


def _was_down(recorded: ScanTable, adapted: ScanTable, running_column: int) -> NDArray[np.bool_]:
    """By what the daemon found then, or else by today's formula."""
    recorded_as_down = recorded.times[recorded.batch_reasons == Reason.NOT_RUNNING.code]
    was_down = np.isin(adapted.times, recorded_as_down) | (adapted.values[:, running_column] == 0)
    return np.asarray(was_down & adapted.running)


def _calculated(table: RecordedTable, settings: SensorConfig) -> RecordedTable:
    """By today's formulas, which may not be those that were recorded."""
    scans, signals = table.scans.calculated(Calculations(settings)), settings.signals
    input_times = np.column_stack([table.input_times, *[scans.times] * len(signals.formulas)])
    return RecordedTable(signals.columns, table.every, scans, input_times)


def _rearranged(table: RecordedTable, inputs: tuple[str, ...]) -> RecordedTable:
    """An input that was not recorded is lost."""
    columns = [table.inputs.index(tag) if tag in table.inputs else 0 for tag in inputs]
    recorded = np.array([tag in table.inputs for tag in inputs])
    values = np.where(recorded, table.scans.values[:, columns], math.nan)
    health = np.where(recorded, table.scans.health[:, columns], InputHealth.BAD).astype(np.uint8)
    input_times = np.where(recorded, table.input_times[:, columns], -math.inf)
    return RecordedTable(inputs, table.every, replace(table.scans, values=values, health=health), input_times)


def _resampled(table: RecordedTable, every: float, next_scan: float | None) -> RecordedTable:
    """A recorded scan holds until the next was due. The last of all, with no `next_scan`, does not hold."""
    # In whole microseconds, as the scheduler counts.
    old_step, step = round(table.every * MICROSECONDS), round(every * MICROSECONDS)
    starts = np.rint(table.scans.times * MICROSECONDS).astype(np.int64)
    following = np.append(starts[1:], starts[-1] + 1 if next_scan is None else round(next_scan * MICROSECONDS))
    ends = np.minimum((starts // old_step + 1) * old_step, following)
    first_ticks, end_ticks = -(-starts // step), -(-ends // step)  # rounded up
    counts = end_ticks - first_ticks
    rows = np.repeat(np.arange(len(starts)), counts)
    ticks = np.arange(len(rows)) + (first_ticks - (np.cumsum(counts) - counts))[rows]
    held = table.scans[rows]
    times = ticks * step / MICROSECONDS
    ages = np.where(held.running & (held.batch_ids != ""), held.ages + (times - held.times), held.ages)
    return RecordedTable(table.inputs, every, replace(held, times=times, ages=ages), table.input_times[rows])
