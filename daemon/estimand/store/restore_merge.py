"""The part of a restore that is in state.db.

Whatever takes long is done as the merge is planned, without the write lock, for which a running daemon would wait.
"""

import math
from pathlib import Path
from typing import NamedTuple

from estimand.config.root import Config
from estimand.store.backup_file import Manifest
from estimand.store.backup_models import ModelHistory
from estimand.store.database import snapshot
from estimand.store.model_store import model_ids
from estimand.store.record import Record
from estimand.store.restore_audit import find_new_events, merge_new_events
from estimand.store.restore_checkpoints import Corrections, take_checkpoints
from estimand.store.restore_database import rename_models
from estimand.store.restore_labs import LabCounts, drop_known_labs, merge_labs, merge_polled_labs
from estimand.store.restore_models import ModelPlan
from estimand.store.restore_undated import match_undated
from estimand.store.state import State
from estimand.words import counted, listed


class Situation(NamedTuple):
    """What a restore meets."""

    daemon_running: bool
    same_place: bool
    """The backup is of this very state folder."""
    has_ledger: bool
    """A sound one."""
    lost_ledger: bool


class Merge:
    """Plans the merge as it is made, and changes nothing until `apply`. The backup's database must be attached."""

    def __init__(
        self,
        config: Config,
        manifest: Manifest,
        state: State,
        record: Record | None,
        models: ModelPlan,
        situation: Situation,
        drafts: Path,
    ) -> None:
        self.labs = LabCounts(0, 0, 0)
        self.corrections = 0
        self.other_rows = 0
        """These three are what `apply` has done."""
        self._config, self._manifest = config, manifest
        self._state, self._models, self._situation = state, models, situation
        self._corrections = Corrections(state.db, record)
        # Otherwise the backup's daemon ran beside ours, and its past is not this state's.
        self._is_our_past = situation.same_place or not situation.has_ledger
        with snapshot(db := state.db):
            rename_models(db, models.ids)
            self._undated = match_undated(db, same_place=situation.same_place)
            query = "SELECT tag, max(sampled) FROM backup.labs WHERE dating != 'future' GROUP BY tag"
            self._newest_labs: dict[str, float] = dict(db.execute(query))
            self.shares_labs = drop_known_labs(db) > 0
            find_new_events(db, list(config.connections), whole=self._is_our_past)
            self._unrecorded_promotions = models.settle_promotions(ModelHistory(db), drafts)
            self._plan_corrections()

    def apply(self) -> None:
        """Belongs in a transaction."""
        db, models = self._state.db, self._models
        self.labs = merge_labs(db, self._config.connections)
        self.other_rows = merge_polled_labs(db) + merge_new_events(db) + len(self._unrecorded_promotions)
        for event in self._unrecorded_promotions:
            self._state.audit.add(event)
        for model in self._corrections_to_take:
            if self._manifest.lab_tags.get(model[0]) in self._undated.tags:
                self.other_rows += self._corrections.take_verdicts(model)
            else:
                self._corrections.take(model, as_ours=self._is_our_past)
                self.corrections += 1
        if not self._situation.daemon_running:
            renumbered = {sensor for (sensor, there), here in models.ids.items() if here != there}
            self.other_rows += take_checkpoints(db, renumbered, same_place=self._situation.same_place)
        for sensor in self._outdated:
            newest = self._newest_labs.get(self._config.sensors[sensor].result_tag, 0.0)
            ids = model_ids(self._config.state / "models" / sensor)
            ids += [model.id for model in models.new if model.sensor == sensor]
            self._state.checkpoints.note_lost_labs(sensor, ids, math.nextafter(newest, math.inf))

    def notes(self) -> list[str]:
        notes = []
        if self.labs.kept:
            notes.append(f"Kept the later change to {counted(self.labs.kept, 'lab result')}.")
        if self._undated.deferred:
            notes.append(
                f"Left out {counted(self._undated.deferred, 'undated lab result')}, which this daemon may still get "
                "over its own link. Restore again once it has connected."
            )
        if self._behind:
            notes.append(
                f"{listed(sorted(self._behind))}: this record has no scans for some of the backup's lab results. "
                "To take the backup's correction, stop the daemon and restore again."
            )
        if self._outdated:
            notes.append(
                f"{listed(self._outdated)}: the correction had moved on since the backup, so the status is uncertain "
                "until a newer result is used. Enter any that `estimand lab list` lacks."
            )
        return notes

    def _plan_corrections(self) -> None:
        corrections, situation = self._corrections, self._situation
        new = {(model.sensor, model.id) for model in self._models.new}
        everyone = [(sensor, here) for (sensor, _), here in self._models.ids.items()]
        better = [model for model in everyone if corrections.is_better(model)]
        self._corrections_to_take = [model for model in better if model in new or not situation.daemon_running]
        withheld = set(better) - set(self._corrections_to_take)
        self._behind = {sensor for sensor, model_id in withheld if corrections.lacks_results((sensor, model_id))}
        backup_time = self._manifest.time if self._config.clock == "wall" else None
        sensors = self._config.sensors if situation.lost_ledger else ()
        self._outdated = [sensor for sensor in sensors if corrections.learnt_since(sensor, backup_time)]
