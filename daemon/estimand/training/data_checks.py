"""Whether a history and its labs are enough for a fit, and what to do if not."""

import numpy as np

from estimand.config.root import Config
from estimand.config.sensors import SensorConfig
from estimand.errors import InputError, TooLittleDataError
from estimand.offline.from_history import RunningScans, check_age_pace
from estimand.times import format_time
from estimand.training.data import TrainingData
from estimand.words import counted

MIN_LABS = 15
MIN_LABS_FOR_A_BIAS = 5  # with `model: none`
MAX_GRADES = 50
MIN_BATCHES = 3
MIN_VALID = 0.5  # the share of scans in which an input must have a value


def check_scans(name: str, config: Config, running: RunningScans) -> None:
    settings, scans = config.sensors[name], running.table
    if not len(scans):
        if settings.running and running.last_time > -np.inf:
            raise TooLittleDataError(f"{name}: the unit never runs in the history; check 'running: {settings.running}'")
        if settings.batch and running.last_time > -np.inf:
            raise TooLittleDataError(
                f"{name}: no batch starts in the history; {' and '.join(settings.batch.tags)} must be seen to change, "
                "so export a longer span"
            )
        raise TooLittleDataError(f"{name}: the history has no scan at which every input has had a sample; export more")
    usable = np.isfinite(scans.values)
    watched = usable.any(axis=1).mean()
    of_analyser = settings.signals.behind(settings.analyser.tag) if settings.analyser else []
    of_analyser = [tag for tag in of_analyser if tag not in settings.awaited_tags]
    for tag, valid in zip(settings.signals.columns, usable.mean(axis=0), strict=True):
        if (valid < MIN_VALID * watched or not valid) and not settings.optional_inputs and tag not in of_analyser:
            if formula := settings.signals.formulas.get(tag):
                raise InputError(
                    f"{name}: the formula {formula.text} has a result in only {valid:.0%} of the scans; look for a "
                    "division by zero, an overflow, the log or root of a negative number, or too narrow a 'range'"
                )
            raise InputError(
                f"{name}: the input {tag} has a usable value in only {valid:.0%} of the scans; "
                "check its samples, 'range' and 'stale_after', or remove it from the inputs"
            )
    try:
        check_age_pace(settings.batch, scans)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def check_labs(name: str, settings: SensorConfig, data: TrainingData) -> None:
    count = len(data.labs)
    tag = settings.analyser.tag if settings.analyser else settings.lab
    needed = MIN_LABS_FOR_A_BIAS if settings.model == "none" else MIN_LABS
    if count < needed:
        reasons = [excluded.why for excluded in data.excluded]
        lost = f", besides {counted(len(data.assays), 'in-process assay')}" if data.assays else ""
        lost += "".join(f"; {reasons.count(why)} left out: {why}" for why in dict.fromkeys(reasons))
        span = (
            ""
            if settings.pool
            else f". The history runs from {format_time(data.first_time)} to {format_time(data.last_time)}"
        )
        raise TooLittleDataError(
            f"{name}: a fit needs at least {needed} results of {tag}, and does well from about 100; "
            f"{count} {'is' if count == 1 else 'are'} usable{lost}"
            f"{span}"
        )
    batches = len(np.unique(data.lab_batches))
    if settings.batch and batches < MIN_BATCHES:
        raise TooLittleDataError(
            f"{name}: a fit needs labs from at least {MIN_BATCHES} batches, and does well from about 20; "
            f"it found {counted(batches, 'batch')} with both a known start and labs"
        )
    if data.lab_grades is not None and (grades := len(set(data.lab_grades))) > MAX_GRADES:
        raise InputError(
            f"{name}: {settings.grade} has {grades} values at the labs, and a sensor has at most {MAX_GRADES} grades; "
            "if it is a measurement, make it an input"
        )
    if data.kind.final and (settings.base or settings.gains):
        raise InputError(
            f"{name}: its labs give each batch's final quality, but 'base' and 'gains' are for the quality as it is "
            "now; remove them, or set 'quality: running'"
        )
    if settings.base and settings.scale == "log" and (data.scans.values[data.lab_rows, -1] <= 0).any():
        raise InputError(f"{name}: on a log scale, 'base' must be above zero, and at some labs it is not")
    if not np.ptp(data.values):
        raise InputError(f"{name}: every result of {tag} is {data.values[0]:g}, so there is nothing to learn")
