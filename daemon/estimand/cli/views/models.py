"""The screen of `estimand models`."""

import shlex
from pathlib import Path

from estimand.cli.views.table import say, stamp, table
from estimand.config.root import Config
from estimand.engine.model import Model
from estimand.engine.online_scores import MIN_COMPARED, Comparison, compare
from estimand.errors import InputError
from estimand.store.model_store import ModelStore
from estimand.store.reader import StateReader
from estimand.store.status import CATCHING_UP, LIVE, SHADOW
from estimand.words import counted, number

RUNNING_ROLES = (LIVE, SHADOW, CATCHING_UP)


def print_models(config_file: Path, config: Config, sensor: str, reader: StateReader | None) -> None:
    """`reader` is None where the daemon has never run."""
    store = ModelStore(config, sensor)
    model_ids = store.ids()
    if not model_ids:
        print(f"{sensor}: no model yet; run `estimand fit`")
        return
    models: dict[str, Model] = {}
    remarks = []
    for model_id in model_ids:
        try:
            models[model_id] = store.read(model_id)
        except InputError as error:
            remarks.append(str(error))
    roles = reader.roles(sensor) if reader else {}
    promoted_id = store.live_id()
    live_id = (reader.live_model(sensor) if reader else None) or promoted_id
    live = models.get(live_id or "")
    newer_ids = store.newer_than(live_id)
    better_id = None

    rows = [("MODEL", "ROLE", "TRAINED UNTIL", "LABS", "RMSE", "LIVE'S", "IN 90%")]
    for model_id, model in reversed(models.items()):
        comparison = _compare_with_live(reader, sensor, model, live) if reader and live else None
        role = roles.get(model_id, "")
        incompatibility = model.incompatibility(config.sensors[sensor])
        if incompatibility:
            remarks.append(f"{model_id} does not suit this config: {incompatibility}.")
        elif role and role not in RUNNING_ROLES:
            remarks.append(f"{model_id} cannot run in the daemon, whose config may need a reload: {role}.")
        if model is not live and (model_id in newer_ids or role in RUNNING_ROLES):
            remarks.append(_verdict(model_id, comparison))
            if not better_id and not incompatibility and _is_better(comparison):
                better_id = model_id
        if role not in RUNNING_ROLES:
            if model is live:
                role = LIVE
            elif model_id == promoted_id:
                role = "promoted"
            else:
                role = "waiting" if model_id in newer_ids else "retired"
        rows.append((model_id, role, stamp(model.trained_until), *_score_cells(comparison, is_live=model is live)))

    print(sensor, *table(rows, right=(3, 4, 5, 6)), sep="\n  ")
    if newer_ids and not (reader and reader.running):
        remarks.append("The daemon is not running, so no model is being scored.")
    for remark in remarks:
        say(remark, "  ", "    ")
    if better_id:
        command = ["estimand", "promote", str(config_file), sensor, better_id.partition("-")[0]]
        print(f"  To switch: {shlex.join(command)}")


def _compare_with_live(reader: StateReader, sensor: str, model: Model, live: Model) -> Comparison | None:
    """On the results that neither was fitted on."""
    after = max(_end_of_training(model), _end_of_training(live))
    if not reader.config.sensors[sensor].lab:
        results = reader.state.analyser_results
        return compare(results.outcomes(sensor, model.id), results.outcomes(sensor, live.id), after)
    ledger = reader.state.ledger
    return compare(ledger.outcomes(sensor, model.id, after), ledger.outcomes(sensor, live.id, after), after)


def _end_of_training(model: Model) -> float:
    return float(model.fitted_labs.max(initial=model.trained_until))


def _is_better(comparison: Comparison | None) -> bool:
    return comparison is not None and comparison.clear and comparison.errors[0] < comparison.errors[1]


def _score_cells(comparison: Comparison | None, *, is_live: bool) -> tuple[str, str, str, str]:
    if not comparison:
        return "0", "-", "-", "-"
    error, live_error = comparison.errors
    live_cell = "-" if is_live else number(live_error, 3)
    return str(comparison.labs), number(error, 3), live_cell, f"{comparison.coverages[0]:.0%}"


def _verdict(model_id: str, comparison: Comparison | None) -> str:
    if not comparison or comparison.labs < MIN_COMPARED:
        shared = counted(comparison.labs if comparison else 0, "new result")
        return (
            f"{model_id}: too few labs to tell. It shares {shared} with the live model, "
            f"and a verdict needs {MIN_COMPARED}."
        )
    if not comparison.clear:
        return f"{model_id}: no clear difference from the live model on {comparison.labs} labs; it could be chance."
    error, live_error = comparison.errors
    verdict, difference = ("better", "lower") if error < live_error else ("worse", "higher")
    if live_error:
        difference = f"{abs(error / live_error - 1):.0%} {difference}"
    return f"{model_id} is {verdict} than the live model: its error is {difference}."
