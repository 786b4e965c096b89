"""Fit the sensors of a config, each after those that feed it."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from graphlib import TopologicalSorter

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from estimand.config.root import Config
from estimand.engine.model import Model
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.series import History
from estimand.offline.saved_models import BASELINES_FILE, newest_model
from estimand.progress import Progress, prefixed, silent
from estimand.store.codec import pack
from estimand.store.model_store import ModelStore
from estimand.training.fit import Fit, fit_sensor
from estimand.training.input_choice import prepare_chosen
from estimand.training.pool_fit import fit_pool
from estimand.training.upstream import held_out_estimates
from estimand.training.workers import Workers
from estimand.words import counted

MAX_JOBS = 8


def fit_all(
    config: Config, names: Sequence[str], history: History, labs: list[LabResult], progress: Progress
) -> Iterator[tuple[str, Fit | InputError]]:
    """Writes nothing. A sensor that cannot be fitted gives its error, and does not stop the others."""
    feeders = {source for name in names for source in config.all_upstream(name)}
    upstream: dict[str, Model | None] = {}  # None for one that could not be fitted
    jobs = min(cpu_count(), MAX_JOBS)
    for pool in dict.fromkeys(filter(None, (config.sensors[name].pool for name in names))):
        for name, of_unit in _fit_pool(pool, config, history, labs, prefixed(progress, pool), jobs).items():
            if name in names:
                upstream[name] = of_unit.model if isinstance(of_unit, Fit) else None
                yield name, of_unit
    alone = [name for name in names if not config.sensors[name].pool]
    order = TopologicalSorter({name: [one for one in config.all_upstream(name) if one in alone] for name in alone})
    order.prepare()
    while order.is_active():
        ready = order.get_ready()
        work = [_job(config, name, history, labs, upstream) for name in ready]
        side_by_side, doing = len(ready) >= jobs, f"fitting {counted(len(ready), 'sensor')}"
        fitting: AbstractContextManager[Iterator[Fit | InputError]]
        if side_by_side:
            progress(doing, 0.0)
            fitting = Workers(jobs, silent).meanwhile(operator.call, [partial(job, silent, 1) for job in work])
        else:
            fitting = nullcontext(job(prefixed(progress, name), jobs) for name, job in zip(ready, work, strict=True))
        with fitting as fits:
            for done, (name, fit) in enumerate(zip(ready, fits, strict=True), 1):
                if name in feeders:
                    upstream[name] = fit.model if isinstance(fit, Fit) else None
                if side_by_side:
                    progress(doing, done / len(ready))
                yield name, fit
        order.done(*ready)


def save_fit(config: Config, name: str, fit: Fit) -> Fit:
    """Gives the fit with its model's id. A sensor's first model goes live."""
    return replace(fit, model=ModelStore(config, name).save(fit.model, {BASELINES_FILE: pack(fit.baselines)}))


def until(history: History, labs: list[LabResult], end: float) -> tuple[History, list[LabResult]]:
    """What was known at that time."""
    known = {tag: series[: int(np.searchsorted(series.times, end, "right"))] for tag, series in history.items()}
    return known, [lab for lab in labs if lab.reported <= end]


def _fit_pool(
    pool: str, config: Config, history: History, labs: list[LabResult], progress: Progress, jobs: int
) -> Mapping[str, Fit | InputError]:
    try:
        with threadpool_limits(1):
            return fit_pool(pool, config, history, labs, progress, jobs)
    except InputError as error:
        return {name: type(error)(f"{name} is not fitted: {error}") for name in config.pool(pool)}


def _job(
    config: Config, name: str, history: History, labs: list[LabResult], upstream: Mapping[str, Model | None]
) -> partial[Fit | InputError]:
    """With only its own part of the data, since that may have to travel to another process."""
    feeders = config.all_upstream(name)
    team = [config.sensors[one] for one in (name, *feeders)]
    tags, lab_tags = {tag for one in team for tag in one.tags}, {one.lab for one in team}
    own_history = {tag: history[tag] for tag in tags & history.keys()}
    own_labs = [lab for lab in labs if lab.tag in lab_tags]
    return partial(
        _fit, config, name, own_history, own_labs, {one: upstream[one] for one in feeders if one in upstream}
    )


def _fit(
    config: Config,
    name: str,
    history: History,
    labs: list[LabResult],
    upstream: Mapping[str, Model | None],
    progress: Progress,
    jobs: int,
) -> Fit | InputError:
    """A sensor that feeds this one and is not in `upstream` has its model in the state folder."""
    feeders = config.all_upstream(name)
    try:
        if failed := [source for source, model in upstream.items() if model is None]:
            raise InputError(f"{name}: not fitted, because its input {min(failed)} could not be")
        with threadpool_limits(1), Workers(jobs, progress).getting_ready_for(fit_sensor, all_but_one=True):
            history, notes = dict(history), []
            for source in (one for one in config.scan_order() if one in feeders):
                step = prefixed(progress, f"its input {source}")
                model = upstream.get(source) or newest_model(config, source)
                history[source], held_out = held_out_estimates(source, config, model, history, labs, step, jobs)
                if not held_out:
                    notes.append(f"these figures are too hopeful: {source} has too few labs to hold any out")
            data = prepare_chosen(name, config, history, labs, progress)
            return fit_sensor(config.sensors[name], replace(data, notes=data.notes + notes), progress, jobs)
    except InputError as error:
        return error
