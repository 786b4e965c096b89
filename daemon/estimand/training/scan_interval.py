"""How often a fit scans its history, so that its cost follows the data and not the sensor's `every`.

An hourly export, scanned every second, would repeat each row 3,600 times. The fit then scans more slowly, though still
many times a sample. Lags and time constants are in seconds, so the model that comes out runs at any interval.
"""

from collections.abc import Mapping
from dataclasses import replace

from estimand.config.root import Config
from estimand.engine.input_checks import TagLimits
from estimand.engine.model import LabMatchWindow, Model
from estimand.history.series import History
from estimand.offline.from_history import HistoryScanner

SCANS_A_SAMPLE = 16  # of the busiest tag; a filter of one sample's length then differs by 6% from a continuous one
CHEAP_SCANS = 100_000  # so many are never thinned
LAB_WINDOW_SCANS = 1.5  # how long after its scan a lab may be sampled


def training_interval(name: str, config: Config, history: History, limits: Mapping[str, TagLimits]) -> float:
    """A multiple of the sensor's `every`."""
    settings = config.sensors[name]
    samples = max((len(history[tag]) for tag in settings.tags if tag in history), default=0)
    scans = len(HistoryScanner(name, config, history, limits))
    return round(settings.every * max(scans // max(SCANS_A_SAMPLE * samples, CHEAP_SCANS), 1), 6)


def with_interval(config: Config, name: str, interval: float) -> Config:
    """With that sensor scanning at this interval."""
    settings = config.sensors[name].model_copy(update={"every": interval})
    return config.model_copy(update={"sensors": config.sensors | {name: settings}})


def at_interval(model: Model, interval: float) -> Model:
    """The same model, for scans at this interval."""
    window = model.lab_window if model.kind.final else LabMatchWindow(LAB_WINDOW_SCANS * interval)
    return replace(model, features=replace(model.features, every=interval), lab_window=window)
