"""Each sensor's status, from the state folder."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto

from threadpoolctl import threadpool_limits

from estimand.api.arguments import ConfigLike, as_config
from estimand.engine.analyser_checks import Condition
from estimand.engine.correction_state import AppliedLab, CorrectionState, Verdict
from estimand.engine.gains import Gain, live_gains
from estimand.engine.lab_tally import COUNTED
from estimand.engine.model import Model
from estimand.engine.online_scores import OnlineScore, score
from estimand.engine.types import IDLE, Estimate, LabResult, Reason, Status
from estimand.errors import InputError
from estimand.progress import Progress, silent
from estimand.store.batch_progress import deviating_inputs, phase_name
from estimand.store.model_store import ModelStore
from estimand.store.reader import StateReader, has_run, read_state
from estimand.store.status import CATCHING_UP, SHADOW, DaemonStatus
from estimand.words import number

MIN_SCORED_LABS = 10
MAX_NAMED_TAGS = 5


class Urgency(IntEnum):
    """The order of the sensors on the screen, and of each one's notes."""

    BAD = auto()
    WRITE_REFUSED = auto()
    BATCH_DEVIATES = auto()
    MODEL_FAULT = auto()
    UNCERTAIN = auto()
    LAB_UNUSED = auto()
    GAIN_STRAYS = auto()
    WEAK_MODEL = auto()
    MODEL_WAITING = auto()
    NONE = auto()
    IDLE = auto()


@dataclass
class SensorStatus:
    """One sensor, as `estimand status` shows it."""

    name: str
    estimate: Estimate | None
    """What the outputs hold now, unless the daemon stands by; None if the daemon does not scan the sensor."""
    lab: LabResult | None = None
    """The newest result."""
    score: OnlineScore | None = None
    model: str | None = None
    """The id of the live model."""
    gains: dict[str, Gain] = field(default_factory=dict)
    """By input: the live model's, as the labs have left them."""
    phase: str = ""
    """The running batch's, where the sensor has `batch.phase`."""
    notes: list[tuple[Urgency, str]] = field(default_factory=list, repr=False)

    @property
    def status(self) -> str:
        """good, uncertain or bad; idle between batches; none without an estimate."""
        if self.estimate is None:
            return "none"
        return "idle" if self.estimate.reason in IDLE else self.estimate.status.value

    @property
    def warnings(self) -> list[str]:
        """What needs attention, the most urgent first."""
        return [note for _, note in sorted(self.notes) if note]

    @property
    def error_ratio(self) -> float | None:
        """The running error over that of holding the last lab."""
        return self.score.error / self.score.hold_error if self.score and self.score.hold_error else None

    @property
    def rank(self) -> tuple[Urgency, float]:
        without_notes = Urgency.IDLE if self.status == "idle" else Urgency.NONE
        return min((urgency for urgency, _ in self.notes), default=without_notes), -(self.error_ratio or 0.0)


@dataclass(frozen=True)
class SiteStatus(Mapping[str, SensorStatus]):
    """Each sensor's status, by name."""

    daemon: DaemonStatus | None
    """What the daemon says of itself and its links; None unless it is running."""
    sensors: dict[str, SensorStatus]

    @property
    def running(self) -> bool:
        return self.daemon is not None

    @property
    def active(self) -> bool:
        """Whether this daemon is the one that writes the outputs."""
        return self.daemon is not None and self.daemon.active

    def __getitem__(self, name: str) -> SensorStatus:
        return self.sensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.sensors)

    def __len__(self) -> int:
        return len(self.sensors)


def status(config: ConfigLike, *, progress: Progress = silent) -> SiteStatus:
    """What `estimand status` shows. Until the daemon has first run, only each sensor's live model is known."""
    config = as_config(config)
    if not has_run(config):
        return SiteStatus(
            None, {name: SensorStatus(name, None, model=ModelStore(config, name).live_id()) for name in config.sensors}
        )
    with read_state(config) as reader:
        return SiteStatus(reader.status, sensor_statuses(reader, progress))


def sensor_statuses(reader: StateReader, progress: Progress) -> dict[str, SensorStatus]:
    statuses: dict[str, SensorStatus] = {}
    with threadpool_limits(1):  # after each sensor's gains, the other BLAS threads would spin
        for name in reader.config.sensors:
            progress("reading the sensors", len(statuses) / len(reader.config.sensors))
            statuses[name] = _sensor_status(reader, name)
    return statuses


def _sensor_status(reader: StateReader, name: str) -> SensorStatus:
    scan = reader.in_force(name)
    tag = reader.config.sensors[name].lab
    lab = reader.state.ledger.latest(tag) if tag else None
    sensor = SensorStatus(name, scan.estimate if scan else None, lab)
    if not sensor.estimate:
        sensor.notes.append((Urgency.BAD, _why_no_estimate(reader, name)))
    elif sensor.estimate.reason not in (Reason.OK, *IDLE):
        urgency = Urgency.BAD if sensor.estimate.status is Status.BAD else Urgency.UNCERTAIN
        sensor.notes.append((urgency, _reason_and_suspects(sensor.estimate)))
    if reader.status:
        for link_name, link in reader.status.links.items():
            if refusal := link.refused.get(name):
                sensor.notes.append((Urgency.WRITE_REFUSED, f"{link_name} refuses its writes: {refusal}"))
    try:
        _add_models(reader, sensor)
    except (InputError, OSError, ValueError) as error:
        sensor.notes.append((Urgency.MODEL_FAULT, str(error)))
    if sensor.score and sensor.score.labs >= MIN_SCORED_LABS and sensor.score.error >= sensor.score.hold_error:
        errors = (
            f"{number(sensor.score.error, 3)} against {number(sensor.score.hold_error, 3)} on {sensor.score.labs} labs"
        )
        sensor.notes.append((Urgency.WEAK_MODEL, f"no better than holding the last lab: {errors}"))
    return sensor


def _why_no_estimate(reader: StateReader, name: str) -> str:
    if not reader.running:
        return ""  # the line about the daemon says so
    return "no current scan" if reader.has_sensor(name) else "the daemon does not have this sensor; reload it"


def _reason_and_suspects(estimate: Estimate) -> str:
    if not estimate.suspects:
        return estimate.reason.value
    more = ", ..." if len(estimate.suspects) > MAX_NAMED_TAGS else ""
    return f"{estimate.reason}: {', '.join(estimate.suspects[:MAX_NAMED_TAGS])}{more}"


def _add_models(reader: StateReader, sensor: SensorStatus) -> None:
    store = ModelStore(reader.config, sensor.name)
    promoted_id = store.live_id()
    live_id = reader.live_model(sensor.name) if reader.running else promoted_id
    if fault := reader.fault(sensor.name):
        sensor.notes.append((Urgency.MODEL_FAULT, fault))
    elif promoted_id and promoted_id != live_id:
        sensor.notes.append((Urgency.MODEL_WAITING, f"model {promoted_id} goes live once it has caught up"))
    newer_ids = store.newer_than(promoted_id)
    # One that was live, and was rolled back, waits for nothing.
    if newer_ids and newer_ids[0] != _former_model(reader, sensor.name):
        role = reader.roles(sensor.name).get(newer_ids[0], "")
        doing = {SHADOW: "runs in shadow", CATCHING_UP: "is catching up"}.get(role, "waits")
        sensor.notes.append((Urgency.MODEL_WAITING, f"model {newer_ids[0]} {doing}; see `estimand models`"))
    if not live_id:
        return
    sensor.model = live_id
    if why := _why_lab_is_unused(reader, sensor, live_id):
        sensor.notes.append(
            (Urgency.LAB_UNUSED, f"its newest lab result is not in use ({why}); see `estimand lab list`")
        )
    model = store.read(live_id)
    _add_batch(reader, sensor, model)
    correction = reader.state.checkpoints.correction(sensor.name, live_id) or CorrectionState.initial(model)
    sensor.score = score(correction.labs, across_batches=model.kind.final)
    _add_gains(reader, sensor, model, correction)
    if correction.analyser:
        _add_analyser(reader, sensor, correction.analyser.health.condition, correction.taken)


def _add_batch(reader: StateReader, sensor: SensorStatus, model: Model) -> None:
    estimate = sensor.estimate
    if not estimate or not (model.phases or estimate.deviating):
        return
    scan = reader.record.at(sensor.name, estimate.time, changes=False)
    sensor.phase = phase_name(model, estimate, scan.reading if scan else None)
    if estimate.deviating:
        inputs = deviating_inputs(reader, scan, model if model.id == estimate.model else None) if scan else []
        causes = "; ".join(map(str, inputs or estimate.deviating))
        sensor.notes.append((Urgency.BATCH_DEVIATES, f"the batch deviates ({estimate.deviation:.2f}): {causes}"))


def _add_analyser(reader: StateReader, sensor: SensorStatus, condition: Condition, taken: list[AppliedLab]) -> None:
    if not reader.config.sensors[sensor.name].lab and taken:
        sensor.lab = taken[-1].lab
    estimate = sensor.estimate
    if estimate and estimate.value is not None and condition.reason not in (Reason.OK, estimate.reason):
        sensor.notes.append((Urgency.LAB_UNUSED, f"its analyser is not in use ({condition}); see `estimand lab list`"))


def _add_gains(reader: StateReader, sensor: SensorStatus, model: Model, correction: CorrectionState) -> None:
    settings = reader.config.sensors[sensor.name]
    if model.incompatibility(settings):
        return
    scan = reader.record.at(sensor.name, changes=False)
    reading = scan.reading if scan and scan.inputs == settings.signals.columns else None
    sensor.gains = live_gains(model, correction, settings.signals, reading)
    straying = [(name, gain) for name, gain in sensor.gains.items() if gain.strays]
    for name, gain in sorted(straying, key=lambda item: -abs(item[1].drift))[:MAX_NAMED_TAGS]:
        what = "changed sign" if gain.live * gain.fitted < 0 else "strayed"
        note = f"the gain of {name} has {what}: {number(gain.live, 3)} against the fit's {number(gain.fitted, 3)}"
        sensor.notes.append((Urgency.GAIN_STRAYS, note))


def _former_model(reader: StateReader, name: str) -> str:
    checkpoint = reader.state.checkpoints.sensor(name)
    state = checkpoint.read() if checkpoint else None
    return state.previous_model if state else ""


def _why_lab_is_unused(reader: StateReader, sensor: SensorStatus, model_id: str) -> str:
    """Only beside a value can the result mislead. One that waits for the next scan is as good as used."""
    if not sensor.lab or not sensor.estimate or sensor.estimate.value is None:
        return ""
    if outcomes := reader.state.verdicts.outcomes(sensor.name, model_id, sensor.lab.sampled):
        verdict = outcomes[0].verdict
        return "" if verdict in (*COUNTED, Verdict.FITTED) else verdict
    next_scan = sensor.estimate.time + reader.config.sensors[sensor.name].every
    return "waiting" if sensor.lab.sampled > next_scan else ""
