"""The screen of `estimand status`."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum

from rich.cells import cell_len

from estimand.cli.terminal import RENEW_WITHIN
from estimand.cli.views.table import WIDTH, number, say, stamp, table
from estimand.engine.correction import Verdict
from estimand.engine.online_scores import OnlineScore, score
from estimand.engine.types import Estimate, LabResult, Reason, Status
from estimand.errors import InputError
from estimand.service.housekeeping import fingerprint
from estimand.store.model_store import ModelStore
from estimand.store.reader import StateReader
from estimand.times import format_duration
from estimand.words import counted

MIN_SCORED = 10
MAX_NAMED = 5
HEADINGS = ("SENSOR", "STATUS", "VALUE", "90% RANGE", "BATCH/MODE", "LAB", "AGE", "ERR/HOLD", "MODEL")
NUMBERS = (2, 3, 5, 6, 7)
MAX_BATCH = 10


class Urgency(IntEnum):
    BAD, REFUSED, FAULT, UNCERTAIN, LAB, WEAK, WAITING, NONE, IDLE = range(9)


@dataclass
class Line:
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
    def ratio(self) -> float | None:
        return self.score.error / self.score.hold_error if self.score and self.score.hold_error else None

    @property
    def rank(self) -> tuple[Urgency, float]:
        resting = Urgency.IDLE if self.status == "idle" else Urgency.NONE
        return min((need for need, _ in self.notes), default=resting), -(self.ratio or 0.0)


def print_fleet(seen: StateReader) -> None:
    lines = sorted((_line(seen, name) for name in seen.config.sensors), key=lambda line: line.rank)
    now = seen.now
    if seen.config.clock == "data":
        now = max((row.estimate.time for line in lines if (row := seen.record.at(line.name))), default=0.0)
    _print_daemon(seen, now)
    counts = Counter(line.status for line in lines)
    print(f"Sensors: {', '.join(f'{count} {status}' for status, count in counts.items())}\n")

    rows = [HEADINGS, *(_cells(line, now) for line in lines)]
    used = [column for column in range(len(HEADINGS)) if column < 3 or any(row[column] != "-" for row in rows[1:])]
    rows, right = [tuple(row[column] for column in used) for row in rows], [used.index(c) for c in NUMBERS if c in used]
    # A name is never cut, so one that does not fit gets a line of its own.
    room = WIDTH - max(map(cell_len, table([("", *row[1:]) for row in rows], right, 1)))
    rows = [(row[0] * (cell_len(row[0]) <= room), *row[1:]) for row in rows]
    roomy = table(rows, right)
    heading, *body = roomy if max(map(cell_len, roomy)) <= WIDTH else table(rows, right, 1)
    print(heading)
    for line, text in zip(lines, body, strict=True):
        print(text if cell_len(line.name) <= room else f"{line.name}\n{text}")
        for _, note in sorted(line.notes):
            if note:
                say(note, "  ! ", "    ")
    if "ERR/HOLD" in heading:
        print("\nERR/HOLD: running error over that of holding the last lab; below 1 is better.")


def _print_daemon(seen: StateReader, now: float) -> None:
    pulse = seen.pulse
    if not seen.running:
        since = f"{stamp(pulse['time'])}, {format_duration(round(seen.now - pulse['time']))} ago" if pulse else ""
        if seen.silent:
            say(f"Daemon: SILENT{f' since {since}' * bool(since)}. It is starting, hangs or cannot write its record.")
        elif pulse.get("running", True):
            say(f"Daemon: NOT RUNNING. It died{f' after {since}' * bool(since)}; outputs may still hold old values.")
        else:
            say(f"Daemon: NOT RUNNING. It was stopped at {since}.")
        return
    print(f"Daemon: running; {'the data clock stands at' if seen.config.clock == 'data' else 'it is'} {stamp(now)}")
    troubles = [f"cannot {job}: {why}" for job, why in pulse["disk_faults"].items()]
    if pulse["reload_fault"]:
        troubles.append(f"the last reload was refused, and the config before it runs: {pulse['reload_fault']}")
    elif pulse["config"] != fingerprint(seen.config):
        troubles.append("the config has changed since the daemon read it; reload it")
    for trouble in troubles:
        say(trouble, "  ! ", "    ")
    links = pulse["links"]
    say("Links: " + ", ".join(f"{name} {'up' if link['up'] else 'DOWN'}" for name, link in links.items()), "", "  ")
    for name, link in links.items():
        troubles = [] if link["up"] else [link["fault"] or "connecting"]
        if missing := list(link["missing"]):
            troubles.append(f"{counted(len(missing), 'tag')} not delivered: {', '.join(missing[:MAX_NAMED])}")
        troubles += [
            f"the {whose} certificate is valid until {stamp(expiry)}"
            for whose, expiry in link["certificates"].items()
            if expiry < seen.now + RENEW_WITHIN
        ]
        for trouble in troubles:
            say(f"{name}: {trouble}", "  ! ", "    ")


def _line(seen: StateReader, name: str) -> Line:
    row = seen.in_force(name)
    line = Line(name, row.estimate if row else None, seen.state.ledger.latest(seen.config.sensors[name].lab))
    if not line.estimate:
        loaded = seen.running and name in seen.pulse["models"]
        why = "no current scan" if loaded else "the daemon does not have this sensor; reload it" * seen.running
        line.notes.append((Urgency.BAD, why))
    elif line.estimate.reason not in (Reason.OK, Reason.NO_BATCH):
        reason, suspects = line.estimate.reason, line.estimate.suspects
        named = f": {', '.join(suspects[:MAX_NAMED])}{', ...' * (len(suspects) > MAX_NAMED)}" * bool(suspects)
        line.notes.append((Urgency.BAD if reason.status is Status.BAD else Urgency.UNCERTAIN, reason + named))
    for link, health in seen.pulse["links"].items() if seen.running else ():
        if refusal := health["refused"].get(name):
            line.notes.append((Urgency.REFUSED, f"{link} refuses its writes: {refusal}"))
    try:
        _add_models(seen, line)
    except (InputError, OSError, ValueError) as error:
        line.notes.append((Urgency.FAULT, str(error)))
    if line.score and line.score.labs >= MIN_SCORED and line.score.error >= line.score.hold_error:
        errors = f"{number(line.score.error, 3)} against {number(line.score.hold_error, 3)}"
        line.notes.append((Urgency.WEAK, f"no better than holding the last lab: {errors} on {line.score.labs} labs"))
    return line


def _add_models(seen: StateReader, line: Line) -> None:
    shelf, roles = ModelStore(seen.config, line.name), seen.roles(line.name)
    named = shelf.live_id()
    live = next((model for model, role in roles.items() if role == "live"), None if seen.running else named)
    if fault := seen.fault(line.name):
        line.notes.append((Urgency.FAULT, fault))
    elif named and named != live:
        line.notes.append((Urgency.WAITING, f"model {named} goes live once it has caught up"))
    # One that was live, and was put aside, waits for nothing.
    if (newer := shelf.newer_than(named)) and newer[0] != _former(seen, line.name):
        role = {"shadow": "runs in shadow", "catching up": "is catching up"}.get(roles.get(newer[0], ""), "waits")
        line.notes.append((Urgency.WAITING, f"model {newer[0]} {role}; see `estimand models`"))
    if live:
        line.model = live.partition("-")[0]
        if (lab := line.lab) and (verdict := _unused(seen, line, lab, live)):
            line.notes.append(
                (Urgency.LAB, f"its newest lab result is not in use ({verdict}); see `estimand lab list`")
            )
        if correction := seen.state.memory.correction(line.name, live):
            line.score = score(correction.entries, across_batches=shelf.read(live).final)


def _former(seen: StateReader, sensor: str) -> str:
    state = snapshot.read() if (snapshot := seen.state.memory.snapshot(sensor)) else None
    return state.former if state else ""


def _unused(seen: StateReader, line: Line, lab: LabResult, model: str) -> str:
    """Only beside a value can the result mislead. One that waits for the next scan is as good as used."""
    if not line.estimate or line.estimate.value is None:
        return ""
    if judged := seen.state.ledger.outcomes(line.name, model, lab.sampled):
        return "" if judged[0].verdict in (Verdict.USED, Verdict.FITTED) else judged[0].verdict
    return "waiting" if lab.sampled > line.estimate.time + seen.config.sensors[line.name].every else ""


def _cells(line: Line, now: float) -> tuple[str, ...]:
    estimate, lab = line.estimate or Estimate(now, line.name, Reason.STOPPED), line.lab
    interval = "-" if estimate.value is None else f"{number(estimate.lower)}..{number(estimate.upper)}"
    batch = estimate.batch if len(estimate.batch) <= MAX_BATCH else "…" + estimate.batch[1 - MAX_BATCH :]
    place = f"{batch}/{estimate.mode or '-'}" if batch else "-"
    labs = (number(lab.value), format_duration(round(max(now - lab.sampled, 0)))) if lab else ("-", "-")
    ratio = "-" if line.ratio is None else f"{min(line.ratio, 99):.2f}"
    return line.name, line.status, number(estimate.value), interval, place, *labs, ratio, line.model
