"""Replay history through fitted models, and score the estimates against labs that they had not yet seen."""

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from estimand.config.root import Config
from estimand.engine.correction import LabOutcome, Verdict
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.lab_matching import pair
from estimand.engine.model import Model
from estimand.engine.model_runner import ModelRunner
from estimand.engine.scanner import Reading
from estimand.engine.sensor import Scan, Sensor
from estimand.engine.types import Estimate, LabResult, Reason
from estimand.history.series import History
from estimand.models.basis import Array
from estimand.models.ensemble import ScanFeatures
from estimand.offline.playback import play
from estimand.offline.scorecard import Baselines, Scorecard

REASONS = list(Reason)
SCORED = ("value", "lower", "upper", "last_lab", "linear")
COLUMNS = ("time", "serial", "age", "mode", "reason", *SCORED)


class Trace:
    """What one sensor did in a replay, from `start` on."""

    def __init__(self, model: Model, yardsticks: Baselines, start: float) -> None:
        self.model, self.start = model, start
        self.shadows = [replace(yardsticks.last_lab, id="last_lab"), replace(yardsticks.linear, id="linear")]
        self.outcomes: dict[float, LabOutcome] = {}
        """By sample time."""
        self.suspects: Counter[str] = Counter()
        """In how many scans each input was named."""
        self.batches: dict[float, str] = {}
        """The ids, by serial."""
        self._numbers = array("d")
        self._instant: dict[float, list[float]] = {}

    def __len__(self) -> int:
        return len(self._numbers) // len(COLUMNS)

    def column(self, name: str) -> Array:
        """One of COLUMNS, for every scan. A reason is its place in REASONS.

        A bad estimate is NaN, and so are the yardsticks away from the labs.
        """
        return np.frombuffer(self._numbers).reshape(-1, len(COLUMNS))[:, COLUMNS.index(name)].copy()

    def note(self, scan: Scan) -> None:
        estimate, phase = scan.estimate, scan.reading.batch
        own, *others = scan.results.values()
        for outcome in own.outcomes:
            sampled = outcome.lab.sampled
            if outcome.verdict is not Verdict.FITTED and outcome.lab.reported >= self.start:
                self.outcomes[sampled] = outcome
            if outcome.expected and sampled >= estimate.time:
                # Reported at once, so this scan's estimate has already seen it.
                seen = [one.expected for other in others for one in other.outcomes if one.lab.sampled == sampled]
                self._instant[sampled] = [*outcome.expected, *(one[0] if one else np.nan for one in seen)]
        if estimate.time >= self.start:
            values = (estimate.value, estimate.lower, estimate.upper, *(other.estimate.value for other in others))
            self._numbers.extend((estimate.time, phase.key, phase.age, estimate.mode or 0))
            self._numbers.append(REASONS.index(estimate.reason))
            self._numbers.extend([np.nan if value is None else value for value in values])
            self.suspects.update(estimate.suspects)
            self.batches[phase.key] = phase.id

    def scorecard(self) -> Scorecard:
        """On the labs that the model went on to use."""
        labs = [one.lab for _, one in sorted(self.outcomes.items()) if one.verdict is Verdict.USED]
        table = np.column_stack([self.column(name) for name in SCORED])
        valid = np.isfinite(table).all(axis=1)
        sampled = np.array([lab.sampled for lab in labs])
        at = pair(self.column("time")[valid], self.column("age")[valid], sampled, self.model.lab_window)
        table = table[valid]
        rows = [
            (lab.sampled, lab.value, *self._instant.get(lab.sampled, table[scan]))
            for lab, scan in zip(labs, at.tolist(), strict=True)
            if scan >= 0
        ]
        return Scorecard(*np.array(rows, dtype=np.float64).reshape(-1, 2 + len(SCORED)).T)


class _YardstickRun(ModelRunner):
    """Follows every scan, but spends time on an estimate only where a lab result will be compared with it."""

    def __init__(self, sensor: str, config: Config, model: Model, labs: list[LabResult]) -> None:
        super().__init__(sensor, config, model)
        self._sampled = [*sorted(lab.sampled for lab in labs if lab.tag == model.lab), np.inf]

    def estimate(
        self, reading: Reading, moment: ScanFeatures, reason: Reason, suspects: tuple[str, ...], doubt: float
    ) -> Estimate:
        if self._sampled[bisect_left(self._sampled, moment.time)] - moment.time > self.model.lab_window.within:
            return Estimate(moment.time, self.sensor, Reason.STOPPED)
        return super().estimate(reading, moment, reason, suspects, doubt)


def replay(
    config: Config,
    traces: Mapping[str, Trace],
    history: History,
    labs: list[LabResult],
    progress: Callable[[float], None] | None = None,
) -> Iterator[Estimate]:
    """Gives each sensor's estimates from its trace's start on, and fills in the traces."""
    sensors = {name: Sensor(name, config, trace.model) for name, trace in traces.items()}
    for name, trace in traces.items():
        sensors[name].runners |= {shadow.id: _YardstickRun(name, config, shadow, labs) for shadow in trace.shadows}
    plant = DataClockScheduler(config, sensors)
    for lab in labs:
        plant.report(lab)
    for scan in play(plant, history, progress):
        trace = traces[scan.estimate.sensor]
        trace.note(scan)
        if scan.estimate.time >= trace.start:
            yield scan.estimate
