"""What the audit trail says of a sensor's models, and the pruning that rests on it.

Only the trail marks a model as a renewal's. So where the trail is lost, and cannot tell which models have been live,
nothing is pruned. A model is known by its checksum, since a restore may give it another number.
"""

import time

from estimand.store.audit import Event
from estimand.store.database import transaction
from estimand.store.model_store import ID, ModelStore
from estimand.store.state import State, operator

RENEWED, PRUNED = "model_renewed", "model_pruned"
WENT_LIVE = "model_promoted", "model_live"


class ModelAudit:
    """As the trail stood when this was made."""

    def __init__(self, state: State, store: ModelStore) -> None:
        self._store = store
        events = state.audit.of_models(store.sensor)
        renewals = (event.detail for event in events if event.action == RENEWED)
        self._renewed = {_checksum(detail.partition(",")[0]) for detail in renewals}
        # A promotion also names the model that it replaced, which may have been live only while the daemon was stopped.
        once_live = ID.findall(" ".join(event.detail for event in events if event.action in WENT_LIVE))
        self._once_live = set(map(_checksum, [*once_live, store.live_id() or ""]))

    def is_renewal(self, model_id: str) -> bool:
        return _checksum(model_id) in self._renewed

    def was_live(self, model_id: str) -> bool:
        return _checksum(model_id) in self._once_live

    def untried(self) -> list[str]:
        """The models that are newer than every one that has been live, newest first.

        After a rollback, the others are those that the engineer has rejected or passed over.
        """
        ids = self._store.ids()
        return self._store.newer_than(next(filter(self.was_live, reversed(ids)), None))


def prune(state: State, store: ModelStore, keep: str) -> list[str]:
    """Remove the renewals that were never live, but for `keep`. Gives their ids."""
    # A promotion takes the same lock, so no model goes live between the look and its removal.
    with transaction(state.db, durable=True):
        audit = ModelAudit(state, store)
        unused = [one for one in store.ids() if one != keep and audit.is_renewal(one) and not audit.was_live(one)]
        for model_id in unused:
            store.remove(model_id)
            state.audit.add(Event(time.time(), operator(), PRUNED, store.sensor, model_id))
    return unused


def drop_needless_rows(state: State, store: ModelStore, running: set[str]) -> None:
    """Every model gets a verdict on every result, however old, so state.db would grow with the square of its age.

    All rows of a pruned model go, once the daemon has let it go. A retired renewal keeps what it scored; should it run
    again, it judges the older results anew.
    """
    audit, present = ModelAudit(state, store), store.ids()
    known = state.db.execute("SELECT model FROM corrections WHERE sensor = ?", (store.sensor,)).fetchall()
    for (model_id,) in known:
        if model_id in running or not audit.is_renewal(model_id):
            continue
        own, values = "sensor = ? AND model = ?", (store.sensor, model_id)
        with transaction(state.db):  # one for each model, since the daemon's writes wait meanwhile
            if model_id not in present and not audit.was_live(model_id):
                for table in "verdicts", "judgements", "analyser_results", "corrections":
                    state.db.execute(f"DELETE FROM {table} WHERE {own}", values)
            else:
                unused = "verdict IN ('fitted', 'too_late')"
                state.db.execute(f"DELETE FROM verdicts WHERE {own} AND {unused}", values)
                state.db.execute(f"DELETE FROM judgements WHERE {own} AND {unused} AND NOT live", values)
                state.db.execute(f"DELETE FROM analyser_results WHERE {own}", values)


def _checksum(model_id: str) -> str:
    return model_id.partition("-")[2]
