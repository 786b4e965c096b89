"""Run fitted sensors over past data."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from estimand.api.arguments import ConfigLike, Names, PathLike, TimeLike, as_config, as_time, chosen_names
from estimand.api.checksums import checked_sources
from estimand.api.scores import ScoredSensor, batches_frame, delay_lines
from estimand.api.sources import Data, as_sources, read_sources
from estimand.config.root import Config
from estimand.engine.model import Model
from estimand.errors import ArgumentError, InputError
from estimand.offline.estimates_file import estimates_frame, write_estimates
from estimand.offline.replay import ReplaySpec, SensorReplay, replay_history, replay_record
from estimand.offline.saved_models import baselines_of, newest_model
from estimand.offline.scorecard import Baselines
from estimand.progress import Progress, silent
from estimand.report import summary
from estimand.report.builder import Report
from estimand.report.sensors import replay_part
from estimand.report.sources import CheckedSource
from estimand.store.model_store import ModelStore
from estimand.times import format_time, scan_after

if TYPE_CHECKING:
    from estimand.api.fitting import SensorFit

Models: TypeAlias = "Mapping[str, SensorFit] | SensorFit | None"


def replay(
    config: ConfigLike,
    history: Data = None,
    labs: Data = None,
    *,
    models: Models = None,
    recorded: bool = False,
    sensors: Names = None,
    start: TimeLike | None = None,
    model: str | int | None = None,
    progress: Progress = silent,
) -> pd.DataFrame:
    """Run the sensors over past data, exactly as the daemon would have. Gives the columns of estimates.csv.

    `models` is what `fit` gave; without it, each sensor's newest saved model runs, or the one that `model` names.
    `recorded` replays the daemon's own record in place of `history` and `labs`. The estimates begin at `start`, or
    where the training ended. `Replay` takes the same arguments, and has the scores and the report too.
    """
    return Replay(
        config,
        history,
        labs,
        models=models,
        recorded=recorded,
        sensors=sensors,
        start=start,
        model=model,
        progress=progress,
    ).frame()


class ReplayedSensor(ScoredSensor):
    """One sensor's part in a replay."""

    def __init__(self, name: str, result: SensorReplay, verdict: list[str]) -> None:
        super().__init__(name, result.model.id or None, verdict, result.scorecard)
        self._batches = result.batches

    def batches(self) -> pd.DataFrame:
        """A row for each batch, with its first alarm and the tags behind it. Empty for a continuous unit."""
        return batches_frame(self._batches)


class Replay(Mapping[str, ReplayedSensor]):
    """A replay with each sensor's scores, by name. It takes the arguments of `replay`; a notebook shows its report."""

    def __init__(
        self,
        config: ConfigLike,
        history: Data = None,
        labs: Data = None,
        *,
        models: Models = None,
        recorded: bool = False,
        sensors: Names = None,
        start: TimeLike | None = None,
        model: str | int | None = None,
        progress: Progress = silent,
    ) -> None:
        history_sources, lab_sources = as_sources("history", history), as_sources("labs", labs)
        if (recorded and (history_sources or lab_sources)) or not (recorded or history_sources):
            raise ArgumentError("give either `history`, with any `labs`, or `recorded` for the daemon's own record")
        self._sources = checked_sources(config, history_sources, lab_sources)
        config, fits = as_config(config), _as_fits(models)
        names = chosen_names(list(fits) if sensors is None else sensors, config.sensors)
        config = config.with_upstream(names)
        if model is not None and fits:
            raise ArgumentError("give either `models`, or the id of a saved one as `model`")
        if model is not None and len(names) > 1:
            raise ArgumentError("a model belongs to one sensor; add `sensors`")
        start_time = None if start is None else as_time("start", start, config.zone)

        specs = {}
        for name, settings in config.sensors.items():
            if name in fits:
                chosen, baselines = _fitted_model(config, name, fits[name])
            else:
                chosen, baselines = _saved_model(config, name, model if name in names else None)
            first_scan = scan_after(chosen.trained_until, settings.every) if start_time is None else start_time
            specs[name] = ReplaySpec(chosen, baselines, first_scan)
            if not recorded:  # the files need not hold the inputs that `best_inputs` left out
                config = config.with_inputs(name, chosen.inputs)

        progress("reading the files", 0.0)
        switches = set(config.process_tags).difference(config.for_fitting().process_tags)
        chosen_models = {name: spec.model for name, spec in specs.items()}
        past, lab_file = read_sources(history_sources, lab_sources, config, switches, models=chosen_models)
        notes: list[str] = []
        if recorded:
            results = replay_record(config, {name: specs[name] for name in names}, progress)
        else:
            config, notes = _without_missing_switches(config, switches.difference(past))
            results = replay_history(config, specs, past, lab_file.labs, progress)
        self._results = {name: results[name] for name in names}
        if recorded:
            self._sources["Record"] = [
                CheckedSource(f"the scans and results of {name}", results[name].record_sha256) for name in names
            ]
        if not any(len(result.estimates) for result in self._results.values()):
            when = format_time(min(specs[name].start for name in names))
            raise ArgumentError(
                f"no scan falls after {when}; give later history or an earlier `start`, or fit with `until`"
            )

        self.notes = [*lab_file.notes, *notes]
        """What could not be taken as written."""
        self._sensors = {}
        for name, result in self._results.items():
            verdict = summary.of_replay(result) + delay_lines(config, lab_file, name)
            self._sensors[name] = ReplayedSensor(name, result, verdict)

    def __getitem__(self, name: str) -> ReplayedSensor:
        return self._sensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sensors)

    def __len__(self) -> int:
        return len(self._sensors)

    def __repr__(self) -> str:
        """As `estimand replay` prints it."""
        return "\n".join([*self.notes, *map(repr, self.values())])

    def frame(self) -> pd.DataFrame:
        """The rows and columns of estimates.csv."""
        return estimates_frame({name: result.estimates for name, result in self._results.items()})

    def to_csv(self, path: PathLike) -> None:
        """Write estimates.csv."""
        write_estimates(Path(path).expanduser(), {name: result.estimates for name, result in self._results.items()})

    def report(self) -> Report:
        report = Report("Replay report", self._sources, self.notes)
        for name, result in self._results.items():
            report.add(name, partial(replay_part, name, result, self[name].verdict))
        return report

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


def _without_missing_switches(config: Config, missing: set[str]) -> tuple[Config, list[str]]:
    """A `correct_when` whose tags are not in the history counts as true. Gives the notes that say so too."""
    lacking = {name: tags for name, sensor in config.sensors.items() if (tags := missing.intersection(sensor.tags))}
    notes = [
        f"{name}: the history has no {', '.join(sorted(tags))}, so 'correct_when' counts as true."
        for name, tags in lacking.items()
    ]
    return config.without_keys(["correct_when"], list(lacking)), notes


def _as_fits(models: Models) -> "Mapping[str, SensorFit]":
    if models is None:
        return {}
    # Imported here, so that a replay of saved models does not wait for scikit-learn.
    from estimand.api.fitting import SensorFit

    if isinstance(models, SensorFit):
        return {models.name: models}
    if isinstance(models, Mapping) and models and all(isinstance(one, SensorFit) for one in models.values()):
        return models
    raise ArgumentError("`models` takes one or more fits from estimand.fit; name a saved model with `model`")


def _fitted_model(config: Config, name: str, sensor_fit: "SensorFit") -> tuple[Model, Baselines]:
    result = sensor_fit._result
    if why := result.model.incompatibility(config.sensors[name]):
        raise InputError(f"the fit does not suit the sensor {name}: {why}; replay with the fit's config, or fit again")
    return result.model, result.baselines


def _saved_model(config: Config, name: str, wanted: str | int | None) -> tuple[Model, Baselines]:
    store = ModelStore(config, name)
    model = newest_model(config, name) if wanted is None else store.load(store.resolve(str(wanted)))
    return model, baselines_of(config, name, model)
