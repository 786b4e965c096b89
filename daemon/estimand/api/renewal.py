"""Refit from the record with nobody watching: only where it is due, and leaving nothing to pile up."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from estimand.api.arguments import ConfigLike, Names, as_config, chosen_names
from estimand.api.fitting import FitJob, SensorFit, require_writable
from estimand.api.sources import Data
from estimand.config.root import Config
from estimand.engine.online_scores import MIN_COMPARED
from estimand.errors import InputError
from estimand.offline.from_record import NotRecordedError
from estimand.offline.shadow_trial import ShadowTrial
from estimand.progress import Progress, silent
from estimand.store.model_audit import ModelAudit, drop_needless_rows, prune
from estimand.store.model_store import ModelStore
from estimand.store.reader import has_run, read_state
from estimand.words import counted


@dataclass(frozen=True)
class Renewal:
    """What became of one sensor."""

    sensor: str
    fit: SensorFit | None = None
    """It is saved, and the daemon runs it in shadow."""
    why_not: str = ""
    pruned: list[str] = field(default_factory=list)


def why_no_renewal(config: Config) -> str:
    """Of a pair, only the writer refits. A daemon that has stopped may have been relieved, and scores no shadow."""
    if has_run(config):
        with read_state(config) as reader:
            if reader.status:
                return "" if reader.status.active else "this daemon stands by"
    return "the daemon is not running"


def renew(
    config: ConfigLike, history: Data = None, labs: Data = None, *, sensors: Names = None, progress: Progress = silent
) -> Iterator[Renewal]:
    """Refit and save each sensor that is due. `history` and `labs` fill in where the record has nothing.

    Data that do not suffice are no error. Raises InputError for a fault in the config, the files or the state folder.
    """
    loaded = as_config(config)
    names = chosen_names(sensors, loaded.sensors)
    # One sensor or pool at a time, since a site's whole record need not fit in memory.
    groups = dict.fromkeys(tuple(one for one in loaded.with_pools([name]) if one in names) for name in names)
    for group in groups:
        idle, due = why_no_renewal(loaded), []
        for name in group:
            if reason := idle or _why_not_due(loaded, name):
                yield Renewal(name, why_not=reason)
            else:
                due.append(name)
        if due:
            require_writable(loaded)
            yield from _refit(FitJob(config, history, labs, recorded=True, sensors=due, until=None), progress)


def _why_not_due(config: Config, name: str) -> str:
    store = ModelStore(config, name)
    if not (live_id := store.live_id()):
        return "it has no model yet, and a first one would go live untried; run `estimand fit`"
    try:
        live = store.read(live_id)
    except InputError as error:
        return str(error)
    with read_state(config) as reader:
        audit = ModelAudit(reader.state, store)
        untried = audit.untried()
        for model_id in untried:
            with suppress(InputError):  # one that cannot run needs no place
                trial = ShadowTrial(reader, name, store.load(model_id), live, audit)
                if trial.has_won:
                    return f"{model_id} has won in shadow, and waits for `estimand promote`"
                if model_id == untried[0] and trial.is_open:
                    return f"{model_id} is still on trial, after {counted(trial.new_results, 'result')}"
        count = ShadowTrial(reader, name, live, live, audit).new_results
    if count < MIN_COMPARED:
        return f"the live model has had {counted(count, 'result')} since its fit, and a refit waits for {MIN_COMPARED}"
    return ""


def _refit(job: FitJob, progress: Progress) -> Iterator[Renewal]:
    try:
        data = job.read(progress)
    except NotRecordedError as error:
        yield from (Renewal(name, why_not=str(error)) for name in job.sensors)
        return
    for name, result in job.run(data, progress):
        if isinstance(result, InputError):
            yield Renewal(name, why_not=str(result).removeprefix(f"{name}: "))
            continue
        store, model_id = ModelStore(job.config, name), result.save(as_renewal=True)
        with read_state(job.config) as reader:
            pruned = prune(reader.state, store, keep=model_id)
            drop_needless_rows(reader.state, store, running={*reader.roles(name), store.live_id() or ""})
        yield Renewal(name, result, pruned=pruned)
