"""A sensor's saved models, and the baselines that are kept beside each for its replays."""

from estimand.config.root import Config
from estimand.engine.model import Model
from estimand.errors import InputError
from estimand.offline.scorecard import Baselines
from estimand.store.codec import unpack
from estimand.store.model_store import ModelStore

BASELINES_FILE = "yardsticks.bin"


def newest_model(config: Config, name: str) -> Model:
    store = ModelStore(config, name)
    if not (ids := store.ids()):
        raise InputError(f"{name} has no model in {store.folder}; run 'estimand fit' first")
    return store.load(ids[-1])


def baselines_of(config: Config, name: str, model: Model) -> Baselines:
    path = ModelStore(config, name).folder / model.id / BASELINES_FILE
    try:
        return unpack(Baselines, path.read_bytes())
    except (OSError, ValueError, TypeError, LookupError) as error:
        raise InputError(f"{path}: cannot read this part of the model ({error}); restore it, or fit again") from None
