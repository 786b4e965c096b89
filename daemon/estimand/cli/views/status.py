"""The screen of `estimand status`."""

from collections import Counter
from collections.abc import Iterable

from rich.cells import cell_len

from estimand.api.monitoring import MAX_NAMED_TAGS, SensorStatus
from estimand.cli.terminal import RENEW_WITHIN
from estimand.cli.views.table import WIDTH, say, stamp, table
from estimand.engine.types import Estimate, Reason
from estimand.store.reader import StateReader
from estimand.store.status import DaemonStatus, LinkStatus, Role, fingerprint
from estimand.times import format_duration
from estimand.words import counted, number, printable

MAX_BATCH_LETTERS = 10  # of its id, and of its phase
HEADINGS = ("SENSOR", "STATUS", "VALUE", "90% RANGE", "BATCH/MODE", "LAB", "AGE", "ERR/HOLD", "MODEL")
ALWAYS_SHOWN = {"SENSOR", "STATUS", "VALUE"}
RIGHT_ALIGNED = {"VALUE", "90% RANGE", "LAB", "AGE", "ERR/HOLD"}
ROLES: dict[str, str] = {
    Role.ACTIVE: "active",
    Role.STANDBY: "STANDBY, so none of the estimates below is written",
    Role.LISTENING: "LISTENING; it writes nothing until it can see that no other daemon does",
}


def print_status(reader: StateReader, statuses: Iterable[SensorStatus], *, with_gains: bool) -> None:
    sensors = sorted(statuses, key=lambda sensor: sensor.rank)
    now = reader.now
    if reader.config.clock == "data":
        last_scans = [reader.record.at(sensor.name) for sensor in sensors]
        now = max((scan.estimate.time for scan in last_scans if scan), default=0.0)
    if reader.status:
        _print_running_daemon(reader, reader.status, now)
    else:
        say(_absent_daemon(reader))
    counts = Counter(sensor.status for sensor in sensors)
    deviating = sum(bool(sensor.estimate and sensor.estimate.deviating) for sensor in sensors)
    alarms = f"; {deviating} with a deviating batch" if deviating else ""
    print(f"Sensors: {', '.join(f'{count} {status}' for status, count in counts.items())}{alarms}\n")
    _print_table(sensors, now)
    if with_gains or len(sensors) == 1:
        _print_gains(sensors)
    elif any(sensor.gains for sensor in sensors):
        print("For each input's gain, add --gains.")


def _print_gains(sensors: list[SensorStatus]) -> None:
    for sensor in filter(lambda sensor: sensor.gains, sensors):
        rows = [("INPUT", "GAIN", "FITTED", "DRIFT", "")]
        for name, gain in sensor.gains.items():
            drift = f"{round(gain.drift, 1) + 0.0:.1f}"  # never -0.0
            rows.append((name, number(gain.live, 3), number(gain.fitted, 3), drift, "!" if gain.strays else ""))
        print(f"\nGains of {sensor.name}:", *table(rows, right=(1, 2, 3)), sep="\n")
    if any(sensor.gains for sensor in sensors):
        print("\nGAIN: lab units for each unit of the input. DRIFT: beyond 1 either way is far.")


def _print_table(sensors: list[SensorStatus], now: float) -> None:
    cells = [_cells(sensor, now) for sensor in sensors]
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
    for sensor, text in zip(sensors, texts[1:], strict=True):
        if cell_len(sensor.name) > name_width:
            print(sensor.name)
        print(text)
        for warning in sensor.warnings:
            _print_note(warning)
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
    say(f"Role: {_role(status)}", "", "  ")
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


def _role(status: DaemonStatus) -> str:
    others = sorted({(host, role) for link in status.links.values() for host, role in link.peers})
    own = ROLES.get(status.role, status.role)
    return "; ".join([own, *(f"the daemon on {host} is {role}" for host, role in others)])


def _link_problems(link: LinkStatus, now: float) -> list[str]:
    problems = []
    if not link.up:
        problems.append(link.fault or "connecting")
    if missing := list(link.missing):
        problems.append(f"{counted(len(missing), 'tag')} not delivered: {', '.join(missing[:MAX_NAMED_TAGS])}")
    problems += link.warnings.values()
    for owner, expiry in link.certificates.items():
        if expiry < now + RENEW_WITHIN:
            problems.append(f"the {owner} certificate is valid until {stamp(expiry)}")
    return problems


def _shortened(name: str) -> str:
    """Like names differ at their ends."""
    return "…" + name[1 - MAX_BATCH_LETTERS :] if len(name) > MAX_BATCH_LETTERS else name


def _cells(sensor: SensorStatus, now: float) -> tuple[str, ...]:
    estimate = sensor.estimate or Estimate(now, sensor.name, Reason.STOPPED)
    interval = "-" if estimate.value is None else f"{number(estimate.lower)}..{number(estimate.upper)}"
    mode = _shortened(printable(sensor.phase)) or estimate.mode or "-"
    batch_and_mode = f"{_shortened(estimate.batch)}/{mode}" if estimate.batch or sensor.phase else "-"
    lab = lab_age = "-"
    if sensor.lab:
        lab = number(sensor.lab.value)
        lab_age = format_duration(round(max(now - sensor.lab.sampled, 0)))
    ratio = "-" if sensor.error_ratio is None else f"{min(sensor.error_ratio, 99):.2f}"
    model_number = sensor.model.partition("-")[0] if sensor.model else "-"
    return (
        sensor.name,
        sensor.status,
        number(estimate.value),
        interval,
        batch_and_mode,
        lab,
        lab_age,
        ratio,
        model_number,
    )
