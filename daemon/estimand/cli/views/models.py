"""The screen of `estimand models`."""

import shlex
from pathlib import Path

from estimand.cli.views.table import number, say, stamp, table
from estimand.config.root import Config
from estimand.engine.model import Model
from estimand.engine.online_scores import MIN_COMPARED, Comparison, compare
from estimand.errors import InputError
from estimand.store.model_store import ModelStore
from estimand.store.reader import StateReader
from estimand.words import counted

ROLES = ("live", "shadow", "catching up")


def print_models(config_file: Path, config: Config, name: str, seen: StateReader | None) -> None:
    shelf, roles = ModelStore(config, name), seen.roles(name) if seen else {}
    if not (ids := shelf.ids()):
        return print(f"{name}: no model yet; run `estimand fit`")
    named = shelf.live_id()
    live_id = next((model for model, role in roles.items() if role == "live"), named)
    found: dict[str, Model] = {}
    remarks = []
    for model_id in ids:
        try:
            found[model_id] = shelf.read(model_id)
        except InputError as error:
            remarks.append(str(error))
    live, newer, best = found.get(live_id or ""), shelf.newer_than(live_id), None

    rows = [("MODEL", "ROLE", "TRAINED UNTIL", "LABS", "RMSE", "LIVE'S", "IN 90%")]
    for model_id, model in reversed(found.items()):
        duel = _duel(seen, name, model, live) if seen and live else None
        role = roles.get(model_id, "")
        if misfit := model.incompatibility(config.sensors[name]):
            remarks.append(f"{model_id} does not suit this config: {misfit}.")
        elif role and role not in ROLES:
            remarks.append(f"{model_id} cannot run in the daemon, whose config may need a reload: {role}.")
        if model is not live and (model_id in newer or role in ROLES):
            remarks.append(_verdict(model_id, duel))
            if not best and not misfit and duel and duel.clear and duel.errors[0] < duel.errors[1]:
                best = model_id
        if role not in ROLES:
            role = "live" if model is live else "promoted" if model_id == named else "waiting" * (model_id in newer)
        figures = ("0", "-", "-", "-")
        if duel:
            theirs = "-" if model is live else number(duel.errors[1], 3)
            figures = str(duel.labs), number(duel.errors[0], 3), theirs, f"{duel.coverages[0]:.0%}"
        rows.append((model_id, role or "retired", stamp(model.trained_until), *figures))
    print(name, *table(rows, right=(3, 4, 5, 6)), sep="\n  ")
    if newer and not (seen and seen.running):
        remarks.append("The daemon is not running, so no model is being scored.")
    for remark in remarks:
        say(remark, "  ", "    ")
    if best:
        print(f"  To switch: {shlex.join(['estimand', 'promote', str(config_file), name, best.partition('-')[0]])}")
    return None


def _duel(seen: StateReader, name: str, model: Model, live: Model) -> Comparison | None:
    after = max(max([one.trained_until, *one.fitted_labs[-1:].tolist()]) for one in (model, live))
    own, theirs = (seen.state.ledger.outcomes(name, one.id, after) for one in (model, live))
    return compare(own, theirs, after)


def _verdict(model_id: str, duel: Comparison | None) -> str:
    if not duel or duel.labs < MIN_COMPARED:
        return (
            f"{model_id}: too few labs to tell. It shares {counted(duel.labs if duel else 0, 'new result')} with the "
            f"live model, and a verdict needs {MIN_COMPARED}."
        )
    own, theirs = duel.errors
    if not duel.clear:
        return f"{model_id}: no clear difference from the live model on {duel.labs} labs; it could be chance."
    size = f"{abs(own / theirs - 1):.0%} {'lower' if own < theirs else 'higher'}" if theirs else "higher"
    return f"{model_id} is {'better' if own < theirs else 'worse'} than the live model: its error is {size}."
