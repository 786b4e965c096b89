"""Refit from the record with nobody watching: only where it is due, and leaving nothing to pile up."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

from estimand.api.arguments import ConfigLike, Names, as_config, chosen_names
from estimand.api.fitting import FitJob, SensorFit, require_writable
from estimand.api.sources import Data
from estimand.config.root import Config
from estimand.engine.online_scores import MIN_COMPARED
from estimand.errors import InputError, TooLittleDataError
from estimand.offline.from_record import NotRecordedError
from estimand.offline.shadow_trial import ShadowTrial
from estimand.progress import Progress, silent
from estimand.store.model_audit import ModelAudit, drop_needless_rows, prune
from estimand.store.model_store import ModelStore
from estimand.store.reader import StateReader, has_run, read_state
from estimand.words import counted


@dataclass(frozen=True)
class Renewal:
    """What became of one sensor."""

    sensor: str
    fit: SensorFit | None = None
    """It is saved, and the daemon runs it in shadow."""
    why_not: str = ""
    pruned: list[str] = field(default_factory=list)


def renew(
    config: ConfigLike, history: Data = None, labs: Data = None, *, sensors: Names = None, progress: Progress = silent
) -> Iterator[Renewal]:
    """Refit and save each sensor that is due. `history` and `labs` fill in where the record has nothing.

    Too little data is no error. Any other fault of a sensor raises InputError, once the others have had their turn.
    """
    loaded, errors = as_config(config), list[str]()
    due: dict[str, list[str]] = {}  # by pool, or else by sensor
    for name, reason in _why_not_due(loaded, chosen_names(sensors, loaded.sensors), errors).items():
        if reason:
            yield Renewal(name, why_not=reason)
        else:
            due.setdefault(loaded.sensors[name].pool or name, []).append(name)
    # One sensor or pool at a time, since a site's whole record need not fit in memory.
    for group in due.values():
        reasons = _why_not_due(loaded, group, errors)  # again, since the fits before it may have taken hours
        yield from (Renewal(name, why_not=reason) for name, reason in reasons.items() if reason)
        if still_due := [name for name, reason in reasons.items() if not reason]:
            require_writable(loaded)
            job = FitJob(config, history, labs, recorded=True, sensors=still_due, until=None, loaded=loaded)
            yield from _refit(job, errors, progress)
    if errors:
        raise InputError("\n".join(dict.fromkeys(errors)))


def _why_not_due(config: Config, names: list[str], errors: list[str]) -> dict[str, str]:
    """Empty for a sensor that is due. One whose live model cannot be read is left out, and adds to `errors`."""
    with read_state(config) if has_run(config) else nullcontext() as reader:
        # Of a pair, only the writer refits. A daemon that has stopped may have been relieved, and scores no shadow.
        if not reader or not reader.status:
            return dict.fromkeys(names, "the daemon is not running")
        if not reader.status.active:
            return dict.fromkeys(names, "this daemon stands by")
        reasons = {}
        for name in names:
            try:
                reasons[name] = _why_models_need_no_refit(reader, name)
            except InputError as error:
                errors.append(str(error))
        return reasons


def _why_models_need_no_refit(reader: StateReader, name: str) -> str:
    store = ModelStore(reader.config, name)
    if not (live_id := store.live_id()):
        return "it has no model yet, and a first one would go live untried; run `estimand fit`"
    live, audit = store.read(live_id), ModelAudit(reader.state, store)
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


def _refit(job: FitJob, errors: list[str], progress: Progress) -> Iterator[Renewal]:
    try:
        data = job.read(progress)
    except NotRecordedError as error:
        yield from (Renewal(name, why_not=str(error)) for name in job.sensors)
        return
    except InputError as error:
        errors.append(str(error))
        return
    for name, result in job.run(data, progress):
        if isinstance(result, TooLittleDataError):
            yield Renewal(name, why_not=str(result).removeprefix(f"{name}: "))
        elif isinstance(result, InputError):
            errors.append(str(result))
        else:
            yield Renewal(name, result, pruned=_save_and_prune(result))


def _save_and_prune(fitted: SensorFit) -> list[str]:
    store, model_id = ModelStore(fitted.config, fitted.name), fitted.save(as_renewal=True)
    with read_state(fitted.config) as reader:
        pruned = prune(reader.state, store, keep=model_id)
        drop_needless_rows(reader.state, store, running={*reader.roles(fitted.name), store.live_id() or ""})
    return pruned
