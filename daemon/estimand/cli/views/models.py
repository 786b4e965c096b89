"""The screen of `estimand models`."""

import shlex
from pathlib import Path

from estimand.cli.views.table import say, stamp, table
from estimand.config.root import Config
from estimand.engine.model import Model
from estimand.engine.online_scores import Comparison
from estimand.errors import InputError
from estimand.offline.shadow_trial import ShadowTrial
from estimand.store.model_audit import ModelAudit
from estimand.store.model_store import ModelStore, serial
from estimand.store.reader import StateReader
from estimand.store.status import CATCHING_UP, LIVE, SHADOW
from estimand.words import number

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
    audit = ModelAudit(reader.state, store) if reader else None
    better_id = None

    rows = [("MODEL", "ROLE", "TRAINED UNTIL", "LABS", "RMSE", "LIVE'S", "IN 90%")]
    for model_id, model in reversed(models.items()):
        trial = ShadowTrial(reader, sensor, model, live, audit) if reader and live and audit else None
        comparison = trial.comparison if trial else None
        role = roles.get(model_id, "")
        incompatibility = model.incompatibility(config.sensors[sensor])
        if incompatibility:
            remarks.append(f"{model_id} does not suit this config: {incompatibility}.")
        elif role and role not in RUNNING_ROLES:
            remarks.append(f"{model_id} cannot run in the daemon, whose config may need a reload: {role}.")
        if model is not live and (model_id in newer_ids or role in RUNNING_ROLES):
            remarks.append(" ".join(trial.verdict()) if trial else f"{model_id}: too few labs to tell.")
            # To go back to a model that has been live is the engineer's decision, and so is worth a hint.
            is_choice = trial and audit and (trial.has_won or (trial.is_better and audit.was_live(model_id)))
            if is_choice and not better_id and not incompatibility:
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
        command = ["estimand", "promote", str(config_file), sensor, str(serial(better_id))]
        print(f"  To switch: {shlex.join(command)}")


def _score_cells(comparison: Comparison | None, *, is_live: bool) -> tuple[str, str, str, str]:
    if not comparison:
        return "0", "-", "-", "-"
    error, live_error = comparison.errors
    live_cell = "-" if is_live else number(live_error, 3)
    return str(comparison.labs), number(error, 3), live_cell, f"{comparison.coverages[0]:.0%}"
