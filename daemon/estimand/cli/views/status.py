"""The screen of `estimand status`."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum, auto

from rich.cells import cell_len

from estimand.cli.terminal import RENEW_WITHIN
from estimand.cli.views.table import WIDTH, number, say, stamp, table
from estimand.engine.correction import Verdict
from estimand.engine.online_scores import OnlineScore, score
from estimand.engine.types import Estimate, LabResult, Reason, Status
from estimand.errors import InputError
from estimand.store.model_store import ModelStore
from estimand.store.reader import StateReader
from estimand.store.status import CATCHING_UP, SHADOW, DaemonStatus, LinkStatus, fingerprint
from estimand.times import format_duration
from estimand.words import counted

MIN_SCORED_LABS = 10
MAX_NAMED_TAGS = 5
MAX_BATCH_LETTERS = 10
HEADINGS = ("SENSOR", "STATUS", "VALUE", "90% RANGE", "BATCH/MODE", "LAB", "AGE", "ERR/HOLD", "MODEL")
ALWAYS_SHOWN = {"SENSOR", "STATUS", "VALUE"}
RIGHT_ALIGNED = {"VALUE", "90% RANGE", "LAB", "AGE", "ERR/HOLD"}


class Urgency(IntEnum):
    """The order of the sensors on the screen, and of each one's notes."""

    BAD = auto()
    WRITE_REFUSED = auto()
    MODEL_FAULT = auto()
    UNCERTAIN = auto()
    LAB_UNUSED = auto()
    WEAK_MODEL = auto()
    MODEL_WAITING = auto()
    NONE = auto()
    IDLE = auto()


@dataclass
class SensorLine:
    """One sensor's row of the table, and the notes under it."""

    name: str
    estimate: Estimate | None
    lab: LabResult | None = None
    score: OnlineScore | None = None
    model: str = "-"
    notes: list[tuple[Urgency, str]] = field(default_factory=list)

    @property
    def status(self) -> str:
        if self.estimate is None:
            return "none"
        return "idle" if self.estimate.reason is Reason.NO_BATCH else self.estimate.status

    @property
    def error_ratio(self) -> float | None:
        """The running error over that of holding the last lab."""
        return self.score.error / self.score.hold_error if self.score and self.score.hold_error else None

    @property
    def rank(self) -> tuple[Urgency, float]:
        without_notes = Urgency.IDLE if self.status == "idle" else Urgency.NONE
        return min((urgency for urgency, _ in self.notes), default=without_notes), -(self.error_ratio or 0.0)


def print_status(reader: StateReader) -> None:
    lines = sorted((_sensor_line(reader, name) for name in reader.config.sensors), key=lambda line: line.rank)
    now = reader.now
    if reader.config.clock == "data":
        last_scans = [reader.record.at(line.name) for line in lines]
        now = max((scan.estimate.time for scan in last_scans if scan), default=0.0)
    if reader.status:
        _print_running_daemon(reader, reader.status, now)
    else:
        say(_absent_daemon(reader))
    counts = Counter(line.status for line in lines)
    print(f"Sensors: {', '.join(f'{count} {status}' for status, count in counts.items())}\n")
    _print_table(lines, now)


def _print_table(lines: list[SensorLine], now: float) -> None:
    cells = [_cells(line, now) for line in lines]
    shown = [
        column
        for column, heading in enumerate(HEADINGS)
        if heading in ALWAYS_SHOWN or any(row[column] != "-" for row in cells)
    ]
    rows = [[row[column] for column in shown] for row in (HEADINGS, *cells)]
    right = [column for column, heading in enumerate(rows[0]) if heading in RIGHT_ALIGNED]
    # A name is never cut, so one that does not fit gets a line of its own.
    name_width = WIDTH - max(map(cell_len, table([("", *row[1:]) for row in rows], right, gap=1)))
    for row in rows:
        if cell_len(row[0]) > name_width:
            row[0] = ""
    texts = table(rows, right)
    if max(map(cell_len, texts)) > WIDTH:
        texts = table(rows, right, gap=1)

    print(texts[0])
    for line, text in zip(lines, texts[1:], strict=True):
        if cell_len(line.name) > name_width:
            print(line.name)
        print(text)
        for _, note in sorted(line.notes):
            if note:
                _print_note(note)
    if "ERR/HOLD" in rows[0]:
        print("\nERR/HOLD: running error over that of holding the last lab; below 1 is better.")


def _print_note(text: str) -> None:
    say(text, "  ! ", "    ")


def _absent_daemon(reader: StateReader) -> str:
    last = reader.last_status
    since = after = ""
    if last:
        when = f"{stamp(last.time)}, {format_duration(round(reader.now - last.time))} ago"
        if not last.running and not reader.silent:
            return f"Daemon: NOT RUNNING. It was stopped at {when}."
        since, after = f" since {when}", f" after {when}"
    if reader.silent:
        return f"Daemon: SILENT{since}. It is starting, hangs or cannot write its record."
    return f"Daemon: NOT RUNNING. It died{after}; outputs may still hold old values."


def _print_running_daemon(reader: StateReader, status: DaemonStatus, now: float) -> None:
    clock = "the data clock stands at" if reader.config.clock == "data" else "it is"
    print(f"Daemon: running; {clock} {stamp(now)}")
    for job, why in status.disk_faults.items():
        _print_note(f"cannot {job}: {why}")
    if status.reload_fault:
        _print_note(f"the last reload was refused, and the config before it runs: {status.reload_fault}")
    elif status.config != fingerprint(reader.config):
        _print_note("the config has changed since the daemon read it; reload it")
    links = ", ".join(f"{name} {'up' if link.up else 'DOWN'}" for name, link in status.links.items())
    say(f"Links: {links}", "", "  ")
    for name, link in status.links.items():
        for problem in _link_problems(link, reader.now):
            _print_note(f"{name}: {problem}")


def _link_problems(link: LinkStatus, now: float) -> list[str]:
    problems = []
    if not link.up:
        problems.append(link.fault or "connecting")
    if missing := list(link.missing):
        problems.append(f"{counted(len(missing), 'tag')} not delivered: {', '.join(missing[:MAX_NAMED_TAGS])}")
    for owner, expiry in link.certificates.items():
        if expiry < now + RENEW_WITHIN:
            problems.append(f"the {owner} certificate is valid until {stamp(expiry)}")
    return problems


def _sensor_line(reader: StateReader, name: str) -> SensorLine:
    scan = reader.in_force(name)
    lab = reader.state.ledger.latest(reader.config.sensors[name].lab)
    line = SensorLine(name, scan.estimate if scan else None, lab)
    if not line.estimate:
        line.notes.append((Urgency.BAD, _why_no_estimate(reader, name)))
    elif line.estimate.reason not in (Reason.OK, Reason.NO_BATCH):
        urgency = Urgency.BAD if line.estimate.status is Status.BAD else Urgency.UNCERTAIN
        line.notes.append((urgency, _reason_and_suspects(line.estimate)))
    if reader.status:
        for link_name, link in reader.status.links.items():
            if refusal := link.refused.get(name):
                line.notes.append((Urgency.WRITE_REFUSED, f"{link_name} refuses its writes: {refusal}"))
    try:
        _add_models(reader, line)
    except (InputError, OSError, ValueError) as error:
        line.notes.append((Urgency.MODEL_FAULT, str(error)))
    if line.score and line.score.labs >= MIN_SCORED_LABS and line.score.error >= line.score.hold_error:
        errors = f"{number(line.score.error, 3)} against {number(line.score.hold_error, 3)} on {line.score.labs} labs"
        line.notes.append((Urgency.WEAK_MODEL, f"no better than holding the last lab: {errors}"))
    return line


def _why_no_estimate(reader: StateReader, name: str) -> str:
    if not reader.running:
        return ""  # the line about the daemon says so
    return "no current scan" if reader.has_sensor(name) else "the daemon does not have this sensor; reload it"


def _reason_and_suspects(estimate: Estimate) -> str:
    if not estimate.suspects:
        return estimate.reason.value
    more = ", ..." if len(estimate.suspects) > MAX_NAMED_TAGS else ""
    return f"{estimate.reason}: {', '.join(estimate.suspects[:MAX_NAMED_TAGS])}{more}"


def _add_models(reader: StateReader, line: SensorLine) -> None:
    store = ModelStore(reader.config, line.name)
    promoted_id = store.live_id()
    live_id = reader.live_model(line.name) if reader.running else promoted_id
    if fault := reader.fault(line.name):
        line.notes.append((Urgency.MODEL_FAULT, fault))
    elif promoted_id and promoted_id != live_id:
        line.notes.append((Urgency.MODEL_WAITING, f"model {promoted_id} goes live once it has caught up"))
    newer_ids = store.newer_than(promoted_id)
    # One that was live, and was rolled back, waits for nothing.
    if newer_ids and newer_ids[0] != _former_model(reader, line.name):
        role = reader.roles(line.name).get(newer_ids[0], "")
        doing = {SHADOW: "runs in shadow", CATCHING_UP: "is catching up"}.get(role, "waits")
        line.notes.append((Urgency.MODEL_WAITING, f"model {newer_ids[0]} {doing}; see `estimand models`"))
    if not live_id:
        return
    line.model = live_id.partition("-")[0]
    if why := _why_lab_is_unused(reader, line, live_id):
        line.notes.append((Urgency.LAB_UNUSED, f"its newest lab result is not in use ({why}); see `estimand lab list`"))
    if correction := reader.state.checkpoints.correction(line.name, live_id):
        line.score = score(correction.entries, across_batches=store.read(live_id).kind.final)


def _former_model(reader: StateReader, sensor: str) -> str:
    checkpoint = reader.state.checkpoints.snapshot(sensor)
    state = checkpoint.read() if checkpoint else None
    return state.former if state else ""


def _why_lab_is_unused(reader: StateReader, line: SensorLine, model_id: str) -> str:
    """Only beside a value can the result mislead. One that waits for the next scan is as good as used."""
    if not line.lab or not line.estimate or line.estimate.value is None:
        return ""
    if outcomes := reader.state.ledger.outcomes(line.name, model_id, line.lab.sampled):
        verdict = outcomes[0].verdict
        return "" if verdict in (Verdict.USED, Verdict.FITTED) else verdict
    next_scan = line.estimate.time + reader.config.sensors[line.name].every
    return "waiting" if line.lab.sampled > next_scan else ""


def _cells(line: SensorLine, now: float) -> tuple[str, ...]:
    estimate = line.estimate or Estimate(now, line.name, Reason.STOPPED)
    interval = "-" if estimate.value is None else f"{number(estimate.lower)}..{number(estimate.upper)}"
    batch = estimate.batch
    if len(batch) > MAX_BATCH_LETTERS:
        batch = "…" + batch[1 - MAX_BATCH_LETTERS :]
    batch_and_mode = f"{batch}/{estimate.mode or '-'}" if batch else "-"
    lab = lab_age = "-"
    if line.lab:
        lab = number(line.lab.value)
        lab_age = format_duration(round(max(now - line.lab.sampled, 0)))
    ratio = "-" if line.error_ratio is None else f"{min(line.error_ratio, 99):.2f}"
    return line.name, line.status, number(estimate.value), interval, batch_and_mode, lab, lab_age, ratio, line.model
