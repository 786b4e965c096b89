"""`best_inputs`: choose among a sensor's inputs, and prepare its data as if the config named only those."""

from dataclasses import replace

import numpy as np

from estimand.config.root import Config
from estimand.config.sensors import SensorConfig
from estimand.config.signals import BASE
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.estimators.ranking import rank_inputs
from estimand.history.series import History, Series
from estimand.progress import Progress
from estimand.training.data import TrainingData
from estimand.training.data_checks import MIN_VALID
from estimand.training.prepare import prepare
from estimand.training.responses import LabsToExplain, Responses, best_subset, medians
from estimand.words import counted, listed

MAX_LABS = 600
ROUNDS = 3  # of choosing the inputs, and fitting the drift to what they leave


def prepare_chosen(
    name: str, config: Config, history: History, labs: list[LabResult], progress: Progress, part: slice = slice(None)
) -> TrainingData:
    """`prepare`, with the inputs that `best_inputs` leaves. The others cost it no scan and no lab."""
    settings = config.sensors[name]
    if not settings.optional_inputs:
        return prepare(name, config, history, labs, progress, part)
    everything = prepare(name, config, _from_the_start(settings, history), labs, progress, part)
    progress("choosing inputs", 0.0)
    usable, ranking = _usable(settings, everything), roc_ranking(everything)
    if not usable:
        raise InputError(
            f"{name}: no input has a usable value in {MIN_VALID:.0%} of the scans; "
            "check their samples, 'range' and 'stale_after'"
        )
    believed = [tag for tag in settings.inputs if tag not in settings.optional_inputs]
    count = min(max(settings.best_inputs or 0, len(believed)), len(usable))
    if settings.ranking == "roc" or count == len(usable):
        chosen = list(dict.fromkeys(believed + [tag for tag in ranking if tag in usable]))[:count]
    else:
        chosen = _jointly(settings, everything, usable, believed, count)
    data = prepare(name, config.with_inputs(name, chosen), history, labs, progress, part)

    notes = [f"'best_inputs' chose {len(chosen)} of {len(settings.inputs)} inputs: {listed(data.tags)}"]
    if len(chosen) < count:
        notes[0] += "; no other adds more than chance would"
    if poor := [tag for tag in settings.inputs if tag not in usable]:
        notes.append(f"{counted(len(poor), 'input')} had too few usable values to be chosen: {listed(poor)}")
    limits = everything.tag_limits | data.tag_limits
    return replace(data, tag_limits=limits, notes=data.notes + notes, ranking=ranking)


def roc_ranking(data: TrainingData) -> dict[str, float]:
    """Each input's AUC − 0.5, the greatest in size first."""
    scans = data.scans
    x = scans.values[data.lab_rows]
    if data.kind.final:
        means = [np.ma.masked_invalid(scans.values[rows]).mean(axis=0).filled(np.nan) for rows in scans.batch_rows()]
        x = np.array(means)[np.unique(scans.batch_keys, return_inverse=True)[1][data.lab_rows]]
    if np.isnan(x).any():
        x = np.where(np.isnan(x), medians(scans.values), x)
    ranks = rank_inputs(x, data.values)
    return {data.inputs[rank.column]: rank.sign * rank.strength for rank in ranks if data.inputs[rank.column] != BASE}


def _from_the_start(settings: SensorConfig, history: History) -> History:
    """Scans begin once every tag has a sample, so one that comes late or never is given a bad sample before that."""
    start = min((history[tag].times[0] for tag in settings.tags if history.get(tag)), default=0.0)
    padded = dict(history)
    for tag in settings.signals.measured:
        series = history.get(tag) or Series(np.zeros(0), np.zeros(0))
        if tag not in settings.signals.texts and not (series and series.times[0] == start):
            padded[tag] = Series(np.append(start, series.times), np.append(np.nan, series.values))
    return padded


def _usable(settings: SensorConfig, data: TrainingData) -> list[str]:
    """Those that a fit would not refuse. If it refuses one that the engineer believes in, it is to say so."""
    valid = np.isfinite(data.scans.values).mean(axis=0)
    poor = {tag for tag, share in zip(data.inputs, valid, strict=True) if share < MIN_VALID}
    return [tag for tag in settings.inputs if tag not in poor.intersection(settings.optional_inputs)]


def _jointly(
    settings: SensorConfig, data: TrainingData, usable: list[str], believed: list[str], count: int
) -> list[str]:
    labs, responses = LabsToExplain.of(settings, data, MAX_LABS), Responses(data)
    x = responses.at(labs.rows, np.array([data.inputs.index(tag) for tag in usable]))
    kept = [usable.index(tag) for tag in believed]
    found = best_subset(labs.search(x), x.shape, responses.plain, count, kept)
    for _ in range(ROUNDS - 1):
        labs, sound = labs.refitted(found)
        x = x[sound]
        found = best_subset(labs.search(x), x.shape, responses.plain, count, kept)
    # The members are not linear, and make more of a weak input than this search does.
    search, plain = labs.search(x), np.flatnonzero(np.arange(x[0].size) % responses.shapes < responses.plain)
    columns = search.extend(found.columns or search.forward(plain, 1), plain, count)
    return [usable[index] for index in sorted({column // responses.shapes for column in columns})]
