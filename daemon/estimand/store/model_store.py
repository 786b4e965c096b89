"""A sensor's models on disk: STATE/models/SENSOR/ID/, and the file `live` that names the one in force."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from estimand.config.root import Config
from estimand.engine.model import Model
from estimand.errors import InputError, suggestion
from estimand.store.codec import decode, encode
from estimand.store.files import make_folder, share, sync_folder, write_whole
from estimand.store.migrations import FORMAT

ID = re.compile(r"[0-9]+-[0-9a-f]{8}")


class ModelStore:
    """One sensor's models. A model's folder never changes once it is there."""

    def __init__(self, config: Config, sensor: str) -> None:
        self.sensor, self._settings = sensor, config.sensors[sensor]
        self.folder = config.state / "models" / sensor

    def ids(self) -> list[str]:
        """Oldest first."""
        return model_ids(self.folder)

    def live_id(self) -> str | None:
        try:
            return (self.folder / "live").read_bytes().decode().strip()
        except FileNotFoundError:
            return None

    def newer_than(self, model_id: str | None) -> list[str]:
        """Newest first."""
        ids = self.ids()
        return ids[: ids.index(model_id) : -1] if model_id in ids else []

    def set_live(self, model_id: str) -> None:
        share(self.folder)
        write_whole(self.folder / "live", f"{model_id}\n".encode())

    def resolve(self, name: str) -> str:
        """An id from the whole of it or its serial number."""
        ids = self.ids()
        if found := [known for known in ids if name in (known, str(serial(known)))]:
            return found[0]
        raise InputError(f"{self.sensor} has no model '{name}'; {suggestion(name, ids)}")

    def save(self, model: Model, extra_files: Mapping[str, bytes] = {}) -> Model:
        """Gives the model with its id. `extra_files` are files to keep beside it. A first model goes live."""
        data, numbers = encode(replace(model, id=""))
        digest = content_checksum(data, numbers)
        ids = self.ids()
        if ids and ids[-1].endswith(digest[:8]):
            model = replace(model, id=ids[-1])
        else:
            model = replace(model, id=f"{serial(ids[-1]) + 1 if ids else 1}-{digest[:8]}")
            share(self.folder)
            make_folder(self.folder)
            # Written aside and renamed, so that the daemon never sees half a model.
            draft = Path(tempfile.mkdtemp(prefix=".", dir=self.folder))
            try:
                shutil.copymode(self.folder, draft)
                write_whole(draft / "arrays.bin", numbers)
                stored = {"format": FORMAT, "sha256": digest, "model": data}
                write_whole(draft / "model.json", json.dumps(stored).encode())
                for name, content in extra_files.items():
                    write_whole(draft / name, content)
                draft.rename(self.folder / model.id)
                sync_folder(self.folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        if self.live_id() is None:
            self.set_live(model.id)
        return model

    def remove(self, model_id: str) -> None:
        """Renamed first, so that the daemon never sees half a model."""
        aside = (self.folder / model_id).rename(self.folder / f".removed-{os.getpid()}-{model_id}")
        sync_folder(self.folder)
        shutil.rmtree(aside)

    def read(self, model_id: str) -> Model:
        folder = self.folder / model_id
        try:
            stored = json.loads((folder / "model.json").read_bytes())
            if stored["format"] > FORMAT:
                raise InputError(f"{folder}: a newer estimand wrote this model; upgrade, or fit again")
            numbers = (folder / "arrays.bin").read_bytes()
            if content_checksum(stored["model"], numbers) != stored["sha256"]:
                raise ValueError("its checksum does not match")
            return replace(decode(Model, stored["model"], numbers, stored["format"]), id=model_id)
        except (OSError, ValueError, TypeError, LookupError) as error:
            raise InputError(f"{folder}: cannot read this model ({error}); restore it, or fit again") from None

    def load(self, model_id: str) -> Model:
        """Read a model, and make sure that it suits the sensor as it is configured now."""
        model = self.read(model_id)
        if reason := model.incompatibility(self._settings):
            raise InputError(
                f"model {model_id} does not suit the sensor {self.sensor}: {reason}; "
                "undo that change to the config, or fit and promote a new model"
            )
        return model


def model_ids(sensor_folder: Path) -> list[str]:
    """Oldest first. An id is a serial number and the start of the content's checksum, such as 3-9f2c41aa."""
    try:
        names = os.listdir(sensor_folder)  # noqa: PTH208  # the daemon asks often, and a glob is slow
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(filter(ID.fullmatch, names), key=serial)


def serial(model_id: str) -> int:
    return int(model_id.partition("-")[0])


def content_checksum(data: object, numbers: bytes) -> str:
    digest = hashlib.sha256(json.dumps(data).encode())
    digest.update(numbers)
    return digest.hexdigest()
