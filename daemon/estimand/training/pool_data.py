"""The training data of a pool: its units' histories laid end to end, under the first unit's names."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from estimand.config.root import Config
from estimand.config.sensors import SensorConfig
from estimand.engine.alignment import align
from estimand.engine.scan_table import ScanTable, boxed, runs
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.series import History
from estimand.offline.from_history import HistoryScanner
from estimand.offline.tag_limits import limits_from_samples
from estimand.progress import Progress, prefixed
from estimand.training.data import PoolLayout, TrainingData
from estimand.training.final_results import kind_and_window
from estimand.training.phase_fit import fit_phases
from estimand.training.prepare import current_results, prepare
from estimand.training.scan_interval import training_interval, with_interval
from estimand.words import listed

Scans = TypeVar("Scans", bound=ScanTable)


class Unit(NamedTuple):
    """A sensor of the pool that has labs to learn from."""

    name: str
    settings: SensorConfig
    data: TrainingData
    shift: float
    """What is added to its times in the pool's data."""


def prepare_units(
    config: Config, names: list[str], history: History, labs: list[LabResult], progress: Progress
) -> list[Unit]:
    """Those of these sensors that have any usable lab."""
    names = [name for name in names if _has_history(name, config, history, names)]
    if not names:
        return []
    limits = {
        name: limits_from_samples(history, config.sensors[name].tags, config.sensors[name].batch) for name in names
    }
    interval = min(training_interval(name, config, history, limits[name]) for name in names)
    tables = {}
    for name in names:
        scanner = HistoryScanner(name, with_interval(config, name, interval), history, limits[name])
        if len(table := scanner.running_scans(partial(progress, "scanning the history")).table):
            tables[name] = table
    if not tables:
        return []
    # Far enough apart that neither a filter nor a residual reaches from one unit into the next.
    span = max(table.times[-1] for table in tables.values()) - min(table.times[0] for table in tables.values())
    shifts = {name: number * 4.0 * round(span + interval + 1) for number, name in enumerate(tables)}
    layout = _layout(config, tables, shifts, labs, interval)
    units = []
    for name in tables:
        data = prepare(name, config, history, labs, prefixed(progress, name), layout=layout)
        units += [Unit(name, config.sensors[name], data, shifts[name])] if data.labs else []
    return units


def pooled(units: list[Unit]) -> TrainingData:
    first = units[0]
    starts = np.cumsum([0, *(len(unit.data.scans) for unit in units[:-1])])

    def moved(results: list[LabResult], unit: Unit) -> list[LabResult]:
        return [one._replace(sampled=one.sampled + unit.shift, reported=one.reported + unit.shift) for one in results]

    scans = [_moved(unit.name, unit.data.scans, unit.shift, unit.settings, first.settings) for unit in units]
    base_slopes = {}
    for place, tag in enumerate(first.data.inputs):
        if own := [one for unit in units if (one := unit.data.base_slopes.get(unit.data.inputs[place]))]:
            base_slopes[tag] = min(low for low, _ in own), max(high for _, high in own)
    return replace(
        first.data,
        scans=type(scans[0]).concatenate(scans),
        supported=np.concatenate([unit.data.supported for unit in units]),
        last_time=units[-1].data.last_time + units[-1].shift,
        labs=[lab for unit in units for lab in moved(unit.data.labs, unit)],
        lab_rows=np.concatenate([unit.data.lab_rows + start for unit, start in zip(units, starts, strict=True)]),
        assays=[lab for unit in units for lab in moved(unit.data.assays, unit)],
        assay_rows=np.concatenate([unit.data.assay_rows + start for unit, start in zip(units, starts, strict=True)]),
        excluded=[one for unit in units for one in unit.data.excluded],
        notes=[],
        base_slopes=base_slopes,
        signals_at_labs=None,
    )


def _has_history(name: str, config: Config, history: History, pool: list[str]) -> bool:
    """A new unit has none of its own tags there, though it may share some, such as the ambient temperature."""
    tags = config.sensors[name].tags
    shared = {tag for other in pool if other != name for tag in config.sensors[other].tags}
    missing = [tag for tag in tags if tag not in history]
    if missing and any(history.get(tag) for tag in tags if tag not in shared):
        raise InputError(f"{name}: the history has some of its tags, but not {listed(missing)}; check their spelling")
    return all(history.get(tag) for tag in tags)


def _layout(
    config: Config, tables: dict[str, ScanTable], shifts: dict[str, float], labs: list[LabResult], interval: float
) -> PoolLayout:
    """One unit's few batches could not tell it."""
    first = next(iter(tables))
    settings, parts, results = config.sensors[first], [], []
    for name, table in tables.items():
        without_inputs = replace(table, values=table.values[:, :0], health=table.health[:, :0])
        parts.append(_moved(name, without_inputs, shifts[name], config.sensors[name], settings))
        start, end = table.times[0], table.times[-1] + np.ptp(table.times)
        own = current_results(labs, config.sensors[name].result_tag)
        results += [(lab.sampled + shifts[name], lab.value) for lab in own if start <= lab.sampled <= end]
    scans = ScanTable.concatenate(parts)
    phases = fit_phases(first, settings.phase, scans, interval) if settings.phase else None
    sampled, values = np.array(results, np.float64).reshape(-1, 2).T
    aligned, sampled = align(scans, phases, interval), sampled + (interval - settings.every)
    return PoolLayout(interval, phases, *kind_and_window(first, settings, aligned, sampled, values, interval))


def _moved(name: str, scans: Scans, shift: float, own: SensorConfig, first: SensorConfig) -> Scans:
    """Later by `shift`, with the grade and the phase under the first unit's tags."""
    tags = {old: new for old, new in ((own.grade, first.grade), (own.phase, first.phase)) if old}
    texts, ids = scans.texts.copy(), scans.batch_ids.copy()
    for rows in runs(texts):
        texts[rows] = boxed([tuple((tags[tag], text) for tag, text in texts[rows.start] if tag in tags)])
    for rows in runs(ids):
        ids[rows] = f"{ids[rows.start]} of {name}"
    keys = np.where(scans.batch_keys, scans.batch_keys + shift, 0.0)
    return replace(scans, times=scans.times + shift, batch_keys=keys, batch_ids=ids, texts=texts)
