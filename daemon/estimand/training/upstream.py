"""A sensor's estimates over its own training period, for a sensor downstream to be fitted on.

Its real model has seen those labs, and would look far better to the downstream fit than it will ever be live. So each
half of the period is estimated by a model fitted on the other half.
"""

from dataclasses import replace

import numpy as np

from estimand.config.root import Config
from estimand.engine.model import Model
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.series import History, Series
from estimand.offline.estimate_table import run_models
from estimand.offline.from_history import HistoryScanner
from estimand.progress import Progress
from estimand.training.fit import fit_sensor
from estimand.training.input_choice import prepare_chosen
from estimand.training.prepare import current_results
from estimand.training.scan_interval import at_interval, training_interval, with_interval


def held_out_estimates(
    name: str, config: Config, model: Model, history: History, labs: list[LabResult], progress: Progress, jobs: int
) -> tuple[Series, bool]:
    """`history` holds any upstream estimates as tags. False where too few labs left only `model` to use."""
    config, own = config.only([name]), current_results(labs, model.lab)
    try:
        if config.sensors[name].analyser:
            own = prepare_chosen(name, config, history, labs, progress).labs
        half = len(own) // 2
        halves = [
            prepare_chosen(name, config, history, labs, progress, part) for part in (slice(half, None), slice(half))
        ]
    except InputError:
        return _estimates(name, config, [model], history, labs)[0], False
    models = [fit_sensor(config.sensors[name], data, progress, jobs).model for data in halves]
    early, late = _estimates(name, config, models, history, labs)
    return Series(early.times, np.where(early.times < own[half].sampled, early.values, late.values)), True


def _estimates(name: str, config: Config, models: list[Model], history: History, labs: list[LabResult]) -> list[Series]:
    """Corrected by every lab as it is reported, as they would have been live."""
    limits = models[0].tag_limits
    interval = training_interval(name, config, history, limits)
    config = with_interval(config, name, interval)
    tables = HistoryScanner(name, config, history, limits).tables()
    runs = run_models(name, config, [at_interval(_before_any_lab(model), interval) for model in models], tables, labs)
    return [Series(run.estimates.times, run.estimates.value) for run in runs]


def _before_any_lab(model: Model) -> Model:
    blank = tuple(member.blank_state() for member in model.ensemble.members)
    state = replace(model.initial_state, time=0.0, batch_key=-1.0, kalman_states=blank, grades=())
    analyser = model.analyser
    if analyser and analyser.offset:
        unknown = analyser.offset.initial._replace(time=model.trained_from, variance=model.scale.std**2)
        analyser = replace(analyser, offset=replace(analyser.offset, initial=unknown))
    return replace(model, initial_state=state, fitted_labs=np.zeros(0), analyser=analyser)
