"""Fit the sensors of a config, each after those that feed it, and shelve their models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from graphlib import TopologicalSorter

import numpy as np
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from estimand.config.root import Config
from estimand.engine.model import Model
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.series import History
from estimand.offline.playback import Progress
from estimand.offline.scorecard import Baselines
from estimand.store.codec import pack, unpack
from estimand.store.model_store import ModelStore
from estimand.training.fit import Fit, fit_sensor
from estimand.training.prepare import prepare
from estimand.training.upstream import held_out_estimates
from estimand.words import counted

YARDSTICKS = "yardsticks.bin"
MAX_JOBS = 8


def fit_all(
    config: Config, names: Sequence[str], history: History, labs: list[LabResult], progress: Progress
) -> Iterator[tuple[str, Fit | InputError]]:
    """A sensor that cannot be fitted gives its error, and does not stop the others."""
    order = TopologicalSorter({name: [one for one in config.upstream(name) if one in names] for name in names})
    order.prepare()
    failed: set[str] = set()
    jobs = min(cpu_count(), MAX_JOBS)
    while order.is_active():
        ready = order.get_ready()
        work = [_job(config, name, history, labs, failed) for name in ready]
        side_by_side, doing = len(ready) >= jobs, f"fitting {counted(len(ready), 'sensor')}"
        if side_by_side:
            progress(doing, 0.0)
            fits = Parallel(jobs, return_as="generator")(delayed(job)(_silent, 1) for job in work)
        else:
            fits = (job(partial(_named, progress, name), jobs) for name, job in zip(ready, work, strict=True))
        for done, (name, fit) in enumerate(zip(ready, fits, strict=True), 1):
            if isinstance(fit, Fit):
                saved = ModelStore(config, name).save(fit.model, {YARDSTICKS: pack(fit.yardsticks)})
                fit = replace(fit, model=saved)
            else:
                failed.add(name)
            if side_by_side:
                progress(doing, done / len(ready))
            yield name, fit
        order.done(*ready)


def newest_model(config: Config, name: str) -> Model:
    shelf = ModelStore(config, name)
    if not (ids := shelf.ids()):
        raise InputError(f"{name} has no model in {shelf.folder}; run 'estimand fit' first")
    return shelf.load(ids[-1])


def baselines_of(config: Config, name: str, model: Model) -> Baselines:
    path = ModelStore(config, name).folder / model.id / YARDSTICKS
    try:
        return unpack(Baselines, path.read_bytes())
    except (OSError, ValueError, TypeError, LookupError) as error:
        raise InputError(f"{path}: cannot read this part of the model ({error}); restore it, or fit again") from None


def sources(config: Config, name: str) -> list[str]:
    """The sensors that feed this one, however indirectly."""
    found = dict.fromkeys(config.upstream(name))
    for other in reversed(config.scan_order()) if found else ():
        if other in found:
            found |= dict.fromkeys(config.upstream(other))
    return list(found)


def until(history: History, labs: list[LabResult], end: float) -> tuple[History, list[LabResult]]:
    """What was known at that time."""
    known = {tag: series[: int(np.searchsorted(series.times, end, "right"))] for tag, series in history.items()}
    return known, [lab for lab in labs if lab.reported <= end]


def _job(
    config: Config, name: str, history: History, labs: list[LabResult], failed: set[str]
) -> partial[Fit | InputError]:
    """With only its own part of the data, since that may have to travel to another process."""
    team = [config.sensors[one] for one in (name, *sources(config, name))]
    tags, lab_tags = {tag for one in team for tag in one.tags}, {one.lab for one in team}
    own = {tag: history[tag] for tag in tags & history.keys()}
    return partial(_fit, config, name, own, [lab for lab in labs if lab.tag in lab_tags], set(failed))


def _fit(
    config: Config, name: str, history: History, labs: list[LabResult], failed: set[str], progress: Progress, jobs: int
) -> Fit | InputError:
    feeders = sources(config, name)
    try:
        if broken := failed.intersection(feeders):
            raise InputError(f"{name}: not fitted, because its input {min(broken)} could not be")
        with threadpool_limits(1):
            history, notes = dict(history), []
            for source in (one for one in config.scan_order() if one in feeders):
                step = partial(_named, progress, f"its input {source}")
                model = newest_model(config, source)
                history[source], held_out = held_out_estimates(source, config, model, history, labs, step, jobs)
                if not held_out:
                    notes.append(f"these figures are too hopeful: {source} has too few labs to hold any out")
            study = prepare(name, config, history, labs, progress)
            return fit_sensor(config.sensors[name], replace(study, notes=study.notes + notes), progress, jobs)
    except InputError as error:
        return error


def _named(progress: Progress, name: str, doing: str, done: float) -> None:
    progress(f"{name}: {doing}", done)


def _silent(doing: str, done: float) -> None:
    """A worker process has no terminal."""
