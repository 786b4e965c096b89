"""The models in a state folder as a backup and a restore see them, whether or not the config has their sensors."""

import json
import sqlite3
from collections.abc import Mapping
from pathlib import Path

from estimand.store.backup_file import LiveModel
from estimand.store.model_store import ID, content_checksum

MODEL_FILES = ("model.json", "arrays.bin")


def model_checksum(files: Mapping[str, bytes]) -> str | None:
    """From the contents of its `MODEL_FILES`. None if the model is damaged."""
    try:
        stored = json.loads(files["model.json"])
        checksum = content_checksum(stored["model"], files["arrays.bin"])
        return checksum if checksum == stored["sha256"] and isinstance(stored["format"], int) else None
    except (ValueError, TypeError, LookupError, RecursionError):
        return None


def read_live(sensor_folder: Path) -> tuple[str, float] | None:
    """The live model's id, and when the file `live` was written. None if it is missing or holds no id."""
    path = sensor_folder / "live"
    try:
        model_id, written = path.read_bytes().decode(errors="replace").strip(), path.stat().st_mtime
    except (FileNotFoundError, NotADirectoryError):
        return None
    return (model_id, written) if ID.fullmatch(model_id) else None


def pruned_models(db: sqlite3.Connection) -> set[tuple[str, str]]:
    """Each one's sensor, and the start of its checksum."""
    rows = db.execute("SELECT subject, detail FROM audit WHERE action = 'model_pruned'")
    return {(sensor, model_id.partition("-")[2]) for sensor, model_id in rows}


class ModelHistory:
    """What an audit trail says of fits and promotions."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._promoted_at: dict[tuple[str, str], float] = {}
        self._first_fits: dict[str, str] = {}
        query = """SELECT time, action, subject, detail FROM main.audit
            WHERE action IN ('model_fitted', 'model_promoted') ORDER BY rowid"""
        for time, action, sensor, detail in db.execute(query):
            if not (found := ID.match(detail)):
                continue
            if action == "model_fitted":
                self._first_fits.setdefault(sensor, found[0])
            else:
                self._promoted_at[sensor, found[0]] = time

    def has_promotion(self, sensor: str, model_id: str) -> bool:
        return (sensor, model_id) in self._promoted_at

    def live_model(self, sensor: str, model_id: str, written: float) -> LiveModel:
        """Where the audit trail has been lost, the time at which `live` was `written` stands for the promotion."""
        unpromoted = None if self._first_fits.get(sensor) == model_id else written
        return LiveModel(id=model_id, promoted_at=self._promoted_at.get((sensor, model_id), unpromoted))
