"""Replay past data through fitted models, and score the estimates against labs that they had not yet seen."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimand.config.root import Config
from estimand.engine.correction_state import LabOutcome, Verdict
from estimand.engine.model import Model
from estimand.engine.scan_table import ScanTable
from estimand.engine.types import LabResult, Reason
from estimand.history.series import History
from estimand.models.basis import Array, Indices
from estimand.offline.batch_selection import BandView, band_views
from estimand.offline.batch_table import BatchRow, replayed_batches
from estimand.offline.estimate_table import EstimateTable, ModelHistory, run_models
from estimand.offline.from_history import HistoryScanner
from estimand.offline.from_record import tables_for
from estimand.offline.scan_logs import GradeLog, ScanChecksum, values_at
from estimand.offline.scorecard import Baselines, Scorecard, holding_of
from estimand.progress import Progress, silent
from estimand.store.database import explained
from estimand.store.record import require_record
from estimand.store.state import State


class ReplaySpec(NamedTuple):
    """What to replay for one sensor."""

    model: Model
    baselines: Baselines
    start: float
    """The model runs over all the data, but only the scans from here on count."""


class AnalyserScore(NamedTuple):
    """Against an analyser beside the lab, while the status was good. Without the mean, which is its offset."""

    results: int
    error_std: float
    holding_std: float
    """Of holding its last result."""


@dataclass(frozen=True, eq=False)
class SensorReplay:
    """What one sensor did in a replay, from `start` on."""

    model: Model
    start: float
    estimates: EstimateTable
    outcomes: list[LabOutcome]
    """The last word on each lab result, in the order of their sample times."""
    scorecard: Scorecard
    """On the labs that the model went on to use."""
    analyser_score: AnalyserScore | None
    record_sha256: str = ""
    """Of the scans and lab results that it read, if they came from the record."""
    batches: Sequence[BatchRow] = ()
    """Their rows are those of `valid`."""
    band_views: Sequence[BandView] = ()

    @cached_property
    def suspects(self) -> Counter[str]:
        """In how many scans each input was named."""
        return Counter(chain.from_iterable(self.estimates.suspects.tolist()))

    @cached_property
    def valid(self) -> EstimateTable:
        """The estimates that have a value."""
        has_value = np.isfinite(self.estimates.value)
        return self.estimates if has_value.all() else self.estimates[has_value]

    def straddles_the_fit(self, outcome: LabOutcome) -> bool:
        """Whether it was too late only because the fit had already gone past its sample time."""
        return outcome.verdict is Verdict.TOO_LATE and outcome.lab.sampled <= self.model.trained_until

    @property
    def used_labs(self) -> list[LabResult]:
        return [outcome.lab for outcome in self.outcomes if outcome.verdict is Verdict.USED]


def replay_history(
    config: Config,
    specs: Mapping[str, ReplaySpec],
    history: History,
    labs: list[LabResult],
    progress: Progress = silent,
) -> dict[str, SensorReplay]:
    """`specs` has every sensor of the config."""
    history, replays = dict(history), {}
    end = max((history[tag].times[-1] for tag in config.process_tags if history.get(tag)), default=-math.inf)
    order = config.scan_order()
    feeders = {source for name in order for source in config.upstream(name)}

    def show(number: int, done: float) -> None:
        progress("replaying", (number + done) / len(order))

    for number, name in enumerate(order):
        scanner = partial(HistoryScanner, name, config, history, specs[name].model.tag_limits, end)
        grades = GradeLog(specs[name].model.grade_tag)
        runs = _run(name, config, specs[name], grades.follow(scanner().tables(partial(show, number))), labs)
        if name in feeders:
            history[name] = runs[0].estimates.as_input()
        replay = _scored(specs[name], runs, grades)
        if replay.model.kind.batched:
            replay = _with_batches(replay, grades, config.sensors[name].signals.columns, scanner().tables())
        replays[name] = replay
    return replays


def replay_record(
    config: Config, specs: Mapping[str, ReplaySpec], progress: Progress = silent
) -> dict[str, SensorReplay]:
    """The readings that the daemon made, and each lab result, revision and withdrawal at the scan that took it."""
    require_record(config.state, specs)
    replays = {}
    for number, (name, spec) in enumerate(specs.items()):
        progress("replaying", number / len(specs))
        with closing(State(config.state)) as state, explained(state.path):
            labs = state.verdicts.as_taken(spec.model.lab, name)
        grades, checksum = GradeLog(spec.model.grade_tag), ScanChecksum(labs)
        runs = _run(name, config, spec, grades.follow(checksum.follow(tables_for(config, name, spec.model))), labs)
        replay = replace(_scored(spec, runs, grades), record_sha256=checksum.hexdigest())
        if spec.model.kind.batched:
            replay = _with_batches(
                replay, grades, config.sensors[name].signals.columns, tables_for(config, name, spec.model)
            )
        replays[name] = replay
    return replays


def _run(
    name: str, config: Config, spec: ReplaySpec, tables: Iterable[ScanTable], labs: list[LabResult]
) -> list[ModelHistory]:
    baselines = [spec.baselines.last_lab, spec.baselines.linear, spec.baselines.base]
    return run_models(name, config, [spec.model], tables, labs, [model for model in baselines if model])


def _scored(spec: ReplaySpec, runs: list[ModelHistory], grades: GradeLog) -> SensorReplay:
    """`runs` are the model's, the last lab's, the linear model's and any base formula's."""
    latest = {
        outcome.lab.sampled: outcome
        for _, outcome in runs[0].outcomes
        if outcome.verdict is not Verdict.FITTED and outcome.lab.reported >= spec.start
        if outcome.lab.tag == spec.model.lab
    }
    outcomes = [latest[sampled] for sampled in sorted(latest)]
    labs = [outcome.lab for outcome in outcomes if outcome.verdict is Verdict.USED]
    own = runs[0].estimates
    counted = slice(int(own.times.searchsorted(spec.start)), None)

    scored = np.logical_and.reduce([np.isfinite(run.estimates.value) for run in runs]) & (own.times >= spec.start)
    rows = np.flatnonzero(scored)
    matches = spec.model.lab_window.match(own.times[rows], own.ages[rows], np.array([lab.sampled for lab in labs]))
    labs = [lab for lab, match in zip(labs, matches.tolist(), strict=True) if match >= 0]
    rows = rows[matches[matches >= 0]]
    (value, lower, upper), (last_lab, _, _), (linear, _, _), *base = (_before_each_lab(run, labs, rows) for run in runs)
    sampled, values = np.array([(lab.sampled, lab.value) for lab in labs], np.float64).reshape(-1, 2).T
    scorecard = replace(
        Scorecard(sampled, values, value, lower, upper, last_lab, linear),
        uncorrected=own.uncorrected[rows],
        base=base[0][0] if base else None,
        grades=grades.at(own.times[rows]),
        holding=holding_of(spec.model),
        was_good=own.reasons[rows] == Reason.OK.code,
    )
    of_analyser = _analyser_score(spec.model, runs, scored & (own.reasons == Reason.OK.code))
    return SensorReplay(spec.model, spec.start, own[counted], outcomes, scorecard, of_analyser)


def _with_batches(
    replay: SensorReplay, grades: GradeLog, columns: Sequence[str], tables: Iterable[ScanTable]
) -> SensorReplay:
    """`tables` are the scans once more. Only the alarms tell which of them to keep, and all would not fit in memory."""
    model, valid = replay.model, replay.valid

    def read(rows: Indices, tags: list[str]) -> Array:
        return values_at(tables, valid.times[rows], [columns.index(tag) for tag in tags])

    batches = replayed_batches(model, valid, grades)
    return replace(replay, batches=batches, band_views=band_views(model, batches, valid.ages, read))


def _analyser_score(model: Model, runs: list[ModelHistory], counts: NDArray[np.bool_]) -> AnalyserScore | None:
    """Its many results show how well the estimate follows the moves, which a few noisy labs cannot."""
    if not model.analyser or model.analyser.tag == model.lab:
        return None
    latest = {one.lab.sampled: one for _, one in runs[0].outcomes if one.lab.tag == model.analyser.tag}
    results = [one.lab for one in latest.values() if one.verdict is Verdict.USED]
    rows = runs[0].estimates.times.searchsorted([one.sampled for one in results], "right") - 1
    kept = (rows >= 0) & counts[rows]
    if kept.sum() < 2:
        return None
    results, rows = list(compress(results, kept)), rows[kept]
    values = np.array([one.value for one in results], np.float64)
    own, holding = (float(np.std(values - _before_each_lab(run, results, rows)[0])) for run in runs[:2])
    return AnalyserScore(len(results), own, holding)


def _before_each_lab(run: ModelHistory, labs: list[LabResult], rows: Indices) -> np.ndarray:
    """The value, lower and upper end at each lab's scan, as they were without that lab."""
    estimates = run.estimates[rows]
    numbers = np.column_stack([estimates.value, estimates.lower, estimates.upper])
    # The estimate has already seen a result that was reported at the very scan of its sample.
    instant = {
        outcome.lab.sampled: outcome.expected
        for scan, outcome in run.outcomes
        if outcome.expected and outcome.lab.sampled >= scan and labs and outcome.lab.tag == labs[0].tag
    }
    for row, lab in zip(numbers, labs, strict=True):
        row[:] = instant.get(lab.sampled, row)
    return numbers.T
