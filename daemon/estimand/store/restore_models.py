"""Brings a backup's models and promotions into a state folder.

A model is known by its checksum, since two machines number their fits independently. One that is new keeps its id,
unless another model has that serial number here. Then it gets the next.
"""

import json
import math
import os
import sqlite3
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from estimand.config.root import Config
from estimand.errors import InputError
from estimand.progress import Progress
from estimand.store.audit import Event
from estimand.store.backup_file import BackupFile, LiveModel, RefusedBackupError, damaged
from estimand.store.backup_models import MODEL_FILES, ModelHistory, model_checksum, read_live
from estimand.store.database import transaction
from estimand.store.files import make_folder, sync_folder, write_whole
from estimand.store.migrations import FORMAT
from estimand.store.model_store import ModelStore, model_ids, serial

ModelKey = tuple[str, str]
"""A sensor and a model's id."""


class NewModel(NamedTuple):
    """A model that the state lacks, or has only damaged."""

    sensor: str
    id: str
    """Here."""
    members: list[str]
    """Its files in the backup."""


class ModelPlan:
    """How a backup's models relate to those of a state folder. Only `install` and `promote` change that folder."""

    def __init__(self, config: Config, backup: BackupFile, pruned: set[ModelKey], progress: Progress) -> None:
        """`pruned` are those that this state has removed on purpose. One comes back only if the backup has it live."""
        self.ids: dict[ModelKey, str] = {}
        """For each model in the backup, its id here."""
        self.new: list[NewModel] = []
        self.has_own = False
        self.shares_one = False
        """Whether the state has a model for one of the backup's sensors, and whether it has one of the same."""
        self.promotions: dict[str, LiveModel] = {}
        """Those of the backup that stand, by sensor."""
        self.notes: list[str] = []
        self._config = config
        self._backup = backup
        self._pruned = pruned
        self._live_before: dict[str, tuple[str, float] | None] = {}
        members: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name in backup.names_in("models"):
            _, sensor, model_id, _ = name.split("/")
            members[sensor][model_id].append(name)
        for done, (sensor, models) in enumerate(members.items()):
            progress("comparing the models", done / len(members))
            self._match(sensor, models)

    def unpack(self, drafts: Path, progress: Progress) -> None:
        """`drafts` gets the layout of a state folder."""
        for done, model in enumerate(self.new):
            progress("unpacking the models", done / len(self.new))
            folder = _folder(drafts, model.sensor) / model.id
            folder.mkdir(parents=True)
            for name in model.members:
                with (folder / Path(name).name).open("xb") as file:
                    file.write(self._backup.read(name))
                    file.flush()
                    os.fsync(file.fileno())
            sync_folder(folder)

    def settle_promotions(self, history: ModelHistory, drafts: Path) -> list[Event]:
        """The later promotion stands. Gives those of ours that stand, and that the audit trail has lost."""
        unrecorded = []
        for sensor, theirs in self._backup.manifest.live.items():
            if not (model_id := self.ids.get((sensor, theirs.id))):
                continue
            folder = _folder(self._config.state, sensor)
            found = self._live_before[sensor] = read_live(folder)
            if found and found[0] == model_id:
                continue
            theirs = theirs.model_copy(update={"id": model_id})
            if not found or not (folder / found[0]).is_dir():
                self.promotions[sensor] = theirs
                continue
            ours = history.live_model(sensor, *found)
            if _time(theirs) <= _time(ours):
                why = "neither was promoted" if ours.promoted_at is None else "that is the later promotion"
                self.notes.append(f"{sensor}: the backup has {model_id} live, but {ours.id} stays, since {why}.")
                if ours.promoted_at is not None and not history.has_promotion(sensor, ours.id):
                    detail = f"{ours.id}, according to the file live"
                    unrecorded.append(Event(ours.promoted_at, "unknown", "model_promoted", sensor, detail))
            elif fault := self._fault(sensor, model_id, drafts):
                self.notes.append(f"{sensor}: {ours.id} stays live, because {fault}. Then restore again.")
            else:
                self.promotions[sensor] = theirs
        return unrecorded

    def install(self, drafts: Path, progress: Progress) -> None:
        """Each appears in one rename, so that the daemon never sees half a model."""
        for done, model in enumerate(self.new):
            progress("adding the models", done / len(self.new))
            folder = _folder(self._config.state, model.sensor)
            make_folder(folder)
            if (folder / model.id).exists():
                kept = folder / f"{model.id}.damaged-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
                (folder / model.id).rename(kept)
                self.notes.append(f"{model.sensor}: model {model.id} was damaged. The old folder is {kept}.")
            (_folder(drafts, model.sensor) / model.id).rename(folder / model.id)
            sync_folder(folder)

    def promote(self, db: sqlite3.Connection, progress: Progress) -> dict[str, str]:
        """Gives the models that it has made live, by sensor."""
        promoted: dict[str, str] = {}
        for sensor, live in self.promotions.items():
            progress("making the models live", len(promoted) / len(self.promotions))
            folder = _folder(self._config.state, sensor)
            with transaction(db):  # `estimand promote` takes this lock too, and one that came meanwhile is later
                if read_live(folder) != self._live_before[sensor] or not (folder / live.id).is_dir():
                    continue
                write_whole(folder / "live", f"{live.id}\n".encode())
                if live.promoted_at is not None:
                    with suppress(OverflowError):  # this time stands for the promotion if the audit trail is lost
                        os.utime(folder / "live", (live.promoted_at, live.promoted_at))
            promoted[sensor] = live.id
        return promoted

    def _match(self, sensor: str, models: dict[str, list[str]]) -> None:
        folder = _folder(self._config.state, sensor)
        ours = {model_id: _checksum_on_disk(folder / model_id) for model_id in model_ids(folder)}
        theirs = {model_id: self._checksum(sensor, model_id) for model_id in sorted(models, key=serial)}
        self.has_own |= bool(ours)
        self.shares_one |= not set(ours.values()).isdisjoint(theirs.values())
        # A store holds a model twice if it was fitted again after another, so each of ours is matched only once.
        unmatched = [model_id for model_id, checksum in ours.items() if theirs.get(model_id, "") != checksum]
        serials = {serial(model_id) for model_id in ours}
        live = self._backup.manifest.live.get(sensor)
        renumbered = 0
        for model_id, checksum in theirs.items():
            here = model_id
            if ours.get(model_id) != checksum:
                same = [one for one in unmatched if ours[one] == checksum]
                same += [one for one in unmatched if ours[one] is None and one.endswith(checksum[:8])]
                if same:
                    unmatched.remove(here := same[0])
                elif (sensor, checksum[:8]) in self._pruned and not (live and live.id == model_id):
                    self.notes.append(f"{sensor}: model {model_id} was pruned here, and is left out.")
                    continue
                elif serial(model_id) in serials or serial(model_id) < renumbered:  # the backup's keep their order
                    renumbered = max(serials) + 1
                    here = f"{renumbered}-{checksum[:8]}"
                    self.notes.append(f"{sensor}: the backup's model {model_id} is {here} here.")
                serials.add(serial(here))
            self.ids[sensor, model_id] = here
            if ours.get(here) is None:
                self.new.append(NewModel(sensor, here, models[model_id]))

    def _checksum(self, sensor: str, model_id: str) -> str:
        backup = self._backup
        names = {file: f"models/{sensor}/{model_id}/{file}" for file in MODEL_FILES}
        files = {file: backup.read(name) for file, name in names.items() if name in backup.sizes}
        if (checksum := model_checksum(files)) is None:
            raise damaged(backup.path, f"model {model_id} of {sensor} fails its checksum")
        if json.loads(files["model.json"])["format"] > FORMAT:
            raise RefusedBackupError(backup.path, f"a newer estimand wrote its model {model_id} of {sensor}; upgrade")
        return checksum

    def _fault(self, sensor: str, model_id: str, drafts: Path) -> str | None:
        """Why `promote` would refuse the model."""
        if sensor not in self._config.sensors:
            return None
        is_new = (_folder(drafts, sensor) / model_id).exists()
        config = self._config.model_copy(update={"state": drafts}) if is_new else self._config
        try:
            reason = ModelStore(config, sensor).read(model_id).incompatibility(config.sensors[sensor])
        except InputError:
            return f"this release cannot read model {model_id}; upgrade"
        return f"model {model_id} does not suit the config: {reason}; use the backup's config" if reason else None


def _folder(state: Path, sensor: str) -> Path:
    return state / "models" / sensor


def _time(live: LiveModel) -> float:
    return -math.inf if live.promoted_at is None else live.promoted_at


def _checksum_on_disk(folder: Path) -> str | None:
    try:
        return model_checksum({name: (folder / name).read_bytes() for name in MODEL_FILES})
    except (FileNotFoundError, NotADirectoryError):
        return None
