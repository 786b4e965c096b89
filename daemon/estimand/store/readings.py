"""The record's scans, as the sensor would have made them with today's `inputs`, `every` and `batch`."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.engine.input_checks import InputHealth
from estimand.engine.scan_table import ScanTable
from estimand.engine.types import Reason
from estimand.store.record_chunks import RecordedTable
from estimand.times import MICROSECONDS


def adapt_tables(
    tables: Iterable[RecordedTable], settings: SensorConfig, needed: Collection[str]
) -> Iterator[RecordedTable]:
    """Scans that lack a `needed` input, or the batch, are left out, like those that the daemon never made."""
    for table, following in pairwise(chain(tables, [None])):
        assert table is not None
        if not set(needed).issubset(table.inputs):
            continue
        if table.inputs != settings.inputs:
            table = _rearranged(table, settings.inputs)
        if table.every != settings.every:
            table = _resampled(table, settings.every, following.scans.times[0] if following else None)
        scans = table.scans
        if settings.batch:
            continuous = (scans.batch_reasons == Reason.OK.code) & (scans.batch_keys == 0) & (scans.batch_ids == "")
            table = table._replace(scans=scans[~continuous], input_times=table.input_times[~continuous])
        else:
            table = table._replace(scans=ScanTable.build(scans.times, scans.values, scans.health))
        if len(table.scans):
            yield table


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
