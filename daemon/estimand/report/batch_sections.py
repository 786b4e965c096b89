"""The sections of a page that only a batch sensor has."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from estimand.engine.correction_state import Verdict
from estimand.engine.model import Model
from estimand.models.basis import Array
from estimand.offline.batch_selection import BandView, band_views, worst_first
from estimand.offline.batch_table import BatchRow, phase_numbers
from estimand.offline.replay import SensorReplay
from estimand.offline.scorecard import Scorecard
from estimand.report import batch_charts
from estimand.report.band_chart import over_the_band
from estimand.report.batch_charts import MAX_FORECASTS, Forecast, Narrowing, Results
from estimand.report.training_batches import fitted_batches
from estimand.report.training_run import TrainingRun, training_run

if TYPE_CHECKING:  # a replay need not wait for scikit-learn
    from estimand.training.fit import Fit

MAX_OPEN_ROWS, MAX_ROWS = 30, 2000  # of the table of batches; the second is of its folded part


class PhaseRow(NamedTuple):
    """NaN where nothing was scored."""

    name: str
    usual: float
    longest: float
    labs: int
    """For a final quality, the assays."""
    mean_error: float
    rmse: float
    """For a final quality, of the forecast at the phase's end."""


class BatchSections(NamedTuple):
    """What batches.html shows. A figure that does not apply is empty."""

    batches: Sequence[BatchRow]
    bands: list[tuple[BandView, str]]
    phases: list[PhaseRow]
    running_quality: str = ""
    assays: str = ""
    forecasts: str = ""
    narrowing: str = ""

    @property
    def open_rows(self) -> Sequence[BatchRow]:
        """All of a few batches; of many, the worst alarms."""
        if len(self.batches) <= MAX_OPEN_ROWS:
            return self.batches
        return sorted(worst_first(self.batches)[:MAX_OPEN_ROWS], key=lambda batch: batch.start)

    @property
    def folded_rows(self) -> Sequence[BatchRow]:
        return self.batches[-MAX_ROWS:] if len(self.batches) > MAX_OPEN_ROWS else []

    @property
    def forecasts_shown(self) -> int:
        return min(len(self.batches), MAX_FORECASTS)


def of_fit(fit: "Fit", limits: tuple[float, float] | None) -> tuple[BatchSections | None, TrainingRun]:
    """Also the run over the training period, which has the scans that these figures need."""
    model, data, batches = fit.model, fit.data, fitted_batches(fit)
    run = training_run(fit, limits, batch_charts.drawn_rows(model, batches))
    if not batches:
        return None, run
    ages, labs = data.scans.aligned_ages, batch_charts.fitted_labs(fit)
    views = band_views(
        model, batches, ages, lambda rows, tags: data.scans.values[rows[:, None], [*map(data.inputs.index, tags)]]
    )
    if model.kind.final:
        assays, forecasts = batch_charts.fitted_assays(fit), batch_charts.fitted_forecasts(fit, batches, run)
        return _of_final(model, batches, views, assays, labs, forecasts, fit.narrowing), run
    value = np.full(len(ages), np.nan)
    value[run.rows] = run.value
    scored = data.lab_rows[np.searchsorted([lab.sampled for lab in data.labs], fit.scorecard.sampled)]
    figure = batch_charts.running_quality(model, batches, ages, value, labs)
    return BatchSections(batches, _bands(model, views), _phases(model, fit.scorecard, ages[scored]), figure), run


def of_replay(replay: SensorReplay) -> BatchSections | None:
    model, batches, valid = replay.model, replay.batches, replay.valid
    if not batches:
        return None
    labs = batch_charts.replayed_results(replay, Verdict.USED)
    if model.kind.final:
        assays = batch_charts.replayed_results(replay, Verdict.IN_PROCESS)
        forecasts, narrowing = batch_charts.replayed_forecasts(replay), batch_charts.replayed_narrowing(replay)
        return _of_final(model, batches, replay.band_views, assays, labs, forecasts, narrowing)
    scored = model.lab_window.match(valid.times, valid.ages, replay.scorecard.sampled)
    phases = _phases(model, replay.scorecard, valid.ages[scored])
    figure = batch_charts.running_quality(model, batches, valid.ages, valid.value, labs)
    return BatchSections(batches, _bands(model, replay.band_views), phases, figure)


def _of_final(
    model: Model,
    batches: Sequence[BatchRow],
    views: Sequence[BandView],
    assays: Results,
    finals: Results,
    forecasts: Sequence[Forecast],
    narrowing: Narrowing,
) -> BatchSections:
    return BatchSections(
        batches,
        _bands(model, views),
        _phases_of_final(model, assays.ages, narrowing),
        assays=batch_charts.assay_course(model, batches, assays, finals) if len(assays.rows) else "",
        forecasts=batch_charts.forecasts(model, forecasts),
        narrowing=batch_charts.narrowing(narrowing, model) if narrowing else "",
    )


def _bands(model: Model, views: Sequence[BandView]) -> list[tuple[BandView, str]]:
    return [(view, over_the_band(model, view)) for view in views]


def _phases(model: Model, card: Scorecard, ages: Array) -> list[PhaseRow]:
    """`ages` are those of the scorecard's labs."""
    if not (phases := model.phases):
        return []
    rows, numbers = [], phase_numbers(model, ages)
    for number, name in enumerate(phases.names):
        errors = (card.lab - card.value)[numbers == number]
        mean, rmse = (errors.mean(), np.sqrt(np.mean(errors**2))) if len(errors) else (np.nan, np.nan)
        rows.append(PhaseRow(name, phases.usual[number], phases.longest[number], len(errors), mean, rmse))
    return rows


def _phases_of_final(model: Model, assay_ages: Array, narrowing: Narrowing) -> list[PhaseRow]:
    if not (phases := model.phases):
        return []
    rows, counts = [], np.bincount(phase_numbers(model, assay_ages), minlength=len(phases.names)).tolist()
    for number, (name, end) in enumerate(zip(phases.names, phases.usual.cumsum(), strict=True)):
        rmse = next((error for age, error, _ in reversed(narrowing) if age <= end), np.nan)
        rows.append(PhaseRow(name, phases.usual[number], phases.longest[number], counts[number], np.nan, rmse))
    return rows
