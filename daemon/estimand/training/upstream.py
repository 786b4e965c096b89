"""A sensor's estimates over its own training period, for a sensor downstream to be fitted on.

Its real model has seen those labs, and would look far better to the downstream fit than it will ever be live. So each
half of the period is estimated by a model fitted on the other half.
"""

from dataclasses import replace

import numpy as np

from estimand.config.root import Config
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.model import Model
from estimand.engine.sensor import Sensor
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.series import History, Series
from estimand.offline.playback import Progress, play
from estimand.training.fit import fit_sensor
from estimand.training.prepare import current_results, prepare


def held_out_estimates(
    name: str, config: Config, model: Model, history: History, labs: list[LabResult], progress: Progress, jobs: int
) -> tuple[Series, bool]:
    """`history` holds any upstream estimates as tags. False where too few labs left only `model` to use."""
    config, own = config.only([name]), current_results(labs, model.lab)
    middle = own[len(own) // 2].sampled if own else 0.0
    try:
        studies = [
            prepare(name, config, history, part, progress) for part in (own[len(own) // 2 :], own[: len(own) // 2])
        ]
    except InputError:
        return _estimates(name, config, model, history, labs), False
    models = (fit_sensor(config.sensors[name], study, progress, jobs).model for study in studies)
    early, late = (_estimates(name, config, half, history, labs) for half in models)
    return Series(early.times, np.where(early.times < middle, early.values, late.values)), True


def _estimates(name: str, config: Config, model: Model, history: History, labs: list[LabResult]) -> Series:
    """Corrected by every lab as it is reported, as they would have been live."""
    tracks = tuple(member.blank() for member in model.ensemble.members)
    belief = replace(model.initial_state, time=0.0, batch=-1.0, tracks=tracks)
    plant = DataClockScheduler(
        config, {name: Sensor(name, config, replace(model, initial_state=belief, fitted_labs=np.zeros(0)))}
    )
    for lab in labs:
        plant.report(lab)
    rows = [(scan.estimate.time, scan.estimate.value) for scan in play(plant, history)]
    return Series(*np.array(rows, dtype=np.float64).reshape(-1, 2).T)
