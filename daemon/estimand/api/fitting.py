"""Fit the sensors of a config."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import pandas as pd

from estimand.api.arguments import ConfigLike, Names, TimeLike, as_config, as_time, chosen_names
from estimand.api.checksums import checked_sources, of_merged_record
from estimand.api.scores import ScoredSensor, batches_frame, delay_lines
from estimand.api.sources import Data, as_sources, read_sources
from estimand.config.root import Config
from estimand.errors import ArgumentError, InputError
from estimand.history.labs import LabFile
from estimand.history.series import History
from estimand.history.summary import TagSummary, summarise
from estimand.offline.from_record import with_record
from estimand.progress import Progress, silent
from estimand.report import summary
from estimand.report.builder import Report
from estimand.report.equation import equation
from estimand.report.sensors import failed_part, fit_part
from estimand.report.sources import CheckedSources
from estimand.report.training_batches import fitted_batches
from estimand.store.files import nearest_existing
from estimand.store.model_audit import RENEWED
from estimand.store.model_store import ModelStore
from estimand.store.state import has_ledger, note_change
from estimand.training import fit_all
from estimand.training.fit import Fit


@dataclass(frozen=True)
class FitContext:
    """What the fits of one call share, without its data."""

    config: Config
    sources: CheckedSources
    recorded: bool
    notes: list[str] = field(default_factory=list)

    def new_report(self) -> Report:
        return Report("Fit report", self.sources, self.notes)


class SensorFit(ScoredSensor):
    """One sensor's fitted model. A notebook shows its report."""

    def __init__(self, name: str, result: Fit, verdict: list[str], context: FitContext) -> None:
        super().__init__(name, None, verdict, result.scorecard)
        self._result = result
        self._context = context
        self.config = context.config
        """Of this sensor, and those that were fitted with it or feed it."""

    @property
    def equation(self) -> str | None:
        """Of the uncorrected estimate, as the report prints it. None for a model that is not linear."""
        return equation(self._result.model, self.config.sensors[self.name].limits)

    def batches(self) -> pd.DataFrame:
        """A row for each training batch, judged by a band that was made without it. Empty for a continuous unit."""
        return batches_frame(fitted_batches(self._result))

    def save(self, *, as_renewal: bool = False) -> str:
        """Write the model to the state folder, and give its id. A sensor's first model goes live.

        A later renewal prunes one that was saved `as_renewal`, unless it has been live.
        """
        if self.model_id is None:
            config, sources = self.config, self._context.sources
            require_writable(config)
            earlier_ids = self._store.ids()
            saved = fit_all.save_fit(config, self.name, self._result)
            if saved.model.id not in earlier_ids:
                names = [source.name for source in (*sources["History"], *sources["Labs"])]
                if self._context.recorded:
                    names.append("the record")
                action = RENEWED if as_renewal else "model_fitted"
                note_change(config.state, action, self.name, f"{saved.model.id}, from {', '.join(names)}")
            self._result, self.model_id = saved, saved.model.id
        return self.model_id

    def report(self) -> Report:
        report = self._context.new_report()
        add_to_report(report, self.name, self)
        return report

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    @property
    def _store(self) -> ModelStore:
        return ModelStore(self.config, self.name)


class Fits(Mapping[str, SensorFit]):
    """The fitted sensors, by name. A notebook shows their report."""

    def __init__(self, results: Mapping[str, SensorFit | InputError], context: FitContext) -> None:
        self.notes = context.notes
        """What could not be taken as written in the labs, and what the record held."""
        self.errors = {name: str(result) for name, result in results.items() if isinstance(result, InputError)}
        """For each sensor that could not be fitted, why."""
        self._fits = {name: result for name, result in results.items() if isinstance(result, SensorFit)}
        self._results = results
        self._context = context

    def __getitem__(self, name: str) -> SensorFit:
        if name in self.errors:
            raise KeyError(self.errors[name])
        return self._fits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def __repr__(self) -> str:
        return "\n".join([*self.notes, *map(repr, self.values()), *self.errors.values()])

    def save(self) -> dict[str, str]:
        """Write the models to the state folder, and give their ids. A sensor's first model goes live."""
        return {name: sensor_fit.save() for name, sensor_fit in self.items()}

    def report(self) -> Report:
        report = self._context.new_report()
        for name, result in self._results.items():
            add_to_report(report, name, result)
        return report

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


class FitError(InputError):
    """One or more sensors could not be fitted. `fits` holds the others."""

    def __init__(self, fits: Fits) -> None:
        super().__init__(fits)
        self.fits = fits

    def __str__(self) -> str:
        lines = list(self.fits.errors.values())
        if self.fits:
            lines.append(f"The other sensors were fitted, and are in this error's `fits`: {', '.join(self.fits)}")
        return "\n".join(lines)


def fit(
    config: ConfigLike,
    history: Data = None,
    labs: Data = None,
    *,
    recorded: bool = False,
    sensors: Names = None,
    until: TimeLike | None = None,
    progress: Progress = silent,
) -> Fits:
    """Fit each sensor's model to past data. Nothing is written until `save()`.

    `config` is a path or a dict. `history` and `labs` are each a path, a DataFrame or a list of them; `recorded` adds
    the daemon's own record. `sensors` names those wanted, and `until` keeps to what was known by that time.

    Raises InputError for a fault in the config or the data, and its subclass FitError if a sensor cannot be fitted.
    """
    job = FitJob(config, history, labs, recorded=recorded, sensors=sensors, until=until)
    results = dict(job.run(job.read(progress), progress))
    fits = Fits({name: results[name] for name in job.sensors}, job.context)
    if fits.errors:
        raise FitError(fits)
    return fits


@dataclass(frozen=True)
class FitData:
    """What a fit learns from."""

    history: History
    labs: LabFile
    exported_tags: dict[str, TagSummary]


class FitJob:
    """`fit` in its steps, for a caller with more sensors than it wants to hold at once."""

    def __init__(
        self,
        config: ConfigLike,
        history: Data,
        labs: Data,
        *,
        recorded: bool,
        sensors: Names,
        until: TimeLike | None,
        loaded: Config | None = None,
    ) -> None:
        """`loaded` is `config` as the caller has read it already."""
        self._history = as_sources("history", history)
        self._labs = as_sources("labs", labs)
        whole_config = loaded or as_config(config)
        self.sensors = chosen_names(sensors, whole_config.sensors)
        self.config = whole_config.for_fitting().with_upstream(whole_config.with_pools(self.sensors))
        if not recorded and not (self._history and (self._labs or not self.config.lab_tags)):
            wanted = "`history` and `labs`" if self.config.lab_tags else "`history`"
            raise ArgumentError(f"give {wanted}, or `recorded` for the daemon's own record")
        self.context = FitContext(self.config, checked_sources(config, self._history, self._labs), recorded)
        self._end = math.inf if until is None else as_time("until", until, self.config.zone)

    def read(self, progress: Progress) -> FitData:
        """Also fills in the context's notes."""
        progress("reading the files", 0.0)
        optional = self.config.optional_tags
        history, lab_file = read_sources(self._history, self._labs, self.config, optional, self._end)
        exported_tags = summarise(history)
        history, labs = fit_all.until(history, lab_file.labs, self._end)
        self.context.notes.extend(lab_file.notes)
        if self.context.recorded:
            progress("reading the record", 0.0)
            history, labs, notes = with_record(self.config, history, labs, self._end)
            self.context.notes.extend(notes)
            self.context.sources["Record"] = [of_merged_record(history, labs)]
        return FitData(history, replace(lab_file, labs=labs), exported_tags)

    def run(self, data: FitData, progress: Progress) -> Iterator[tuple[str, SensorFit | InputError]]:
        """Each sensor as it is done. One that cannot be fitted gives its error, and does not stop the others."""
        for name, result in fit_all.fit_all(self.config, self.sensors, data.history, data.labs.labs, progress):
            if isinstance(result, InputError):
                yield name, result
            else:
                verdict = summary.of_fit(result) + delay_lines(self.config, data.labs, name)
                yield name, SensorFit(name, result, verdict, self.context)


def add_to_report(report: Report, name: str, result: SensorFit | InputError) -> None:
    if isinstance(result, InputError):
        report.add(name, partial(failed_part, name, "Not fitted", str(result)))
    else:
        report.add(name, partial(fit_part, name, result.config, result._result, result.verdict))


def require_writable(config: Config) -> None:
    has_ledger(config.state)  # raises if it is lost, which must be known before a model is saved
    nearest = nearest_existing(config.state / "models")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"{nearest}: cannot save models there ({error.strerror}); check this user's access, or the config's 'state'"
        ) from None
