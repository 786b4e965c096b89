"""Times each thing that a user calls, on a small input and on one ten times as large.

python -m tests.benchmarks.commands [--keep FOLDER] [LINE ...]

A LINE is a group, such as `sensors`, or the start of a line in one, such as `record: explain`.

Each group of lines is a generator, which is run once for each size. It gives each line's name, and a function that
measures it.
"""

import argparse
import json
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import psutil

from estimand.demo import furnace
from estimand.store.record import Record
from estimand.times import format_time
from tests.benchmarks import fetching, load, plant, states
from tests.benchmarks.states import END, EVERY, YEAR
from tests.support.mosquitto import Mosquitto, Peer
from tests.support.processes import free_port, wait_until

HERE = Path(__file__).parent
SCALES = 1, 10
MAX_RATIO = 12
MAX_SILENCE = 2.0  # seconds for which a command leaves its terminal unchanged
SCRAPES = 5
HEADINGS = f"  {'':44}{'CPU, s':>14}{'ratio':>7}{'peak, MB':>13}{'ratio':>7}{'silent, s':>11}"


class Cost(NamedTuple):
    cpu: float
    megabytes: float
    silence: float | None = None
    """None for what has no terminal."""


class Line(NamedTuple):
    name: str
    costs: list[Cost]
    """Of the small input and the large one; of one, where there is no input."""

    def ratio(self, field):
        return getattr(self.costs[-1], field) / max(getattr(self.costs[0], field), 0.01)

    @property
    def silence(self):
        return max(cost.silence or 0.0 for cost in self.costs)

    @property
    def missed(self):
        return max(self.ratio("cpu"), self.ratio("megabytes")) > MAX_RATIO or self.silence > MAX_SILENCE

    def __str__(self):
        cells = ""
        for field, form, width in ("cpu", ".2f", 14), ("megabytes", ".0f", 13):
            both = " / ".join(format(getattr(cost, field), form) for cost in self.costs)
            cells += f"{both:>{width}}{f'{self.ratio(field):.1f}' if len(self.costs) > 1 else '':>7}"
        silence = f"{self.silence:.1f}" if self.silence else ""
        return f"  {self.name:44}{cells}{silence:>11}{'  MISS' * self.missed}".rstrip()


class Heading(NamedTuple):
    text: str
    missed = False

    def __str__(self):
        return self.text


def metered(*words):
    command = [sys.executable, "-I", "-S", HERE / "meter.py", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return Cost(**json.loads(done.stdout))


def command(*words):
    return partial(metered, *plant.ESTIMAND, *words)


def python(code, *arguments):
    """A script that gets its `arguments` as `a`. It shows no progress unless it asks for that."""
    script = f"import sys, estimand; a = sys.argv[1:]; {code}"
    return lambda: metered(sys.executable, "-c", script, *arguments)._replace(silence=None)


class Daemon:
    """The daemon of a site from `states`, on the data clock, so that it works only when it is given something."""

    def __init__(self, folder, broker):
        self.file, self.broker, self._process, self._port = folder / "plant.yaml", broker, None, free_port()
        self._log = folder / "log"
        self._content = json.loads(self.file.read_text())
        self._content["connections"]["plant"]["url"] = broker.url
        self._content["metrics"]["listen"] = f"127.0.0.1:{self._port}"
        self.file.write_text(json.dumps(self._content))
        self._state = folder / "state" / "plant"

    def start(self):
        """Until it is ready. It then makes one scan, which the other lines show."""
        self.close()
        with self._log.open("w") as log:
            self._process = psutil.Popen([*plant.ESTIMAND, "run", self.file], stdout=log, stderr=log)
        self._wait(lambda: load.page(self._port, "/ready"))
        cost = self._cost_since(0.0)
        with closing(Record(self._state)) as record, Peer(self.broker.port) as sender:
            last = record.at("s0", changes=False).reading
            message = dict(zip(plant.FIELDS, last.values.tolist(), strict=True), time=last.time + EVERY)
            for name in self._content["sensors"]:
                sender.publish(f"in/{name}", message)
            self._wait(lambda: record.at(name).estimate.time > last.time and record.status().ticks)
        return cost

    def running(self, measure):
        def once_started():
            if not self._process:
                self.start()
            return measure()

        return once_started

    def scrape(self):
        before = load.cpu(self._process)
        assert all(load.page(self._port, "/metrics") for _ in range(SCRAPES))
        cost = self._cost_since(before)
        return cost._replace(cpu=cost.cpu / SCRAPES)

    def reload(self):
        """With one sensor changed."""
        settings = self._content["sensors"]["s0"]
        settings["lab_overdue"] = "999d" if settings["lab_overdue"] == "never" else "never"
        self.file.write_text(json.dumps(self._content))
        before, reloads = load.cpu(self._process), self._log.read_text().count("reloaded")
        self._process.send_signal(signal.SIGHUP)
        self._wait(lambda: self._log.read_text().count("reloaded") > reloads)
        return self._cost_since(before)

    def close(self):
        if self._process:
            self._process.terminate()
            self._process.wait()
            self._process = None

    def _cost_since(self, cpu):
        return Cost(load.cpu(self._process) - cpu, load.megabytes(self._process))

    def _wait(self, condition):
        wait_until(lambda: self._process.poll() is not None or condition(), load.START_PATIENCE)
        assert self._process.poll() is None, self._log.read_text()[-2000:]


def plain(work, folder, scale):
    """No input"""
    yield "--help", command("--help")
    yield "schema", command("schema")
    yield "import estimand", python("")
    yield "import estimand.estimators.RVM", python("from estimand.estimators import RVM")
    yield "furnace", command("furnace", folder / "furnace.csv")
    yield "demo, to its first estimates", command("demo", "--hours", 12, "--metrics-port", 0, "--folder", folder)


def files(work, folder, scale):
    """One sensor's exports of 3.5 and 35 days, with a scan a minute and a lab result an hour"""
    config, *exports = plant.export(folder, "auto", EVERY, 5000 * scale, kinds=1, end=END)
    history, labs = exports[1], exports[3]
    start = format_time(END - EVERY * 5000 * scale)

    fit = cache(command("fit", config, *exports))

    def with_model(measure):
        return lambda: fit() and measure()

    yield "init", command("init", folder / "new.yaml", *exports)
    yield "fit", fit
    yield "replay", with_model(command("replay", config, *exports, "--from", start, "--out", folder / "out.csv"))
    yield "lab add --file", command("lab", "add", config, "--file", labs)
    frames = "import pandas; data = a[0], pandas.read_csv(a[1]), pandas.read_csv(a[2]); "
    yield "estimand.fit, of DataFrames", python(frames + "estimand.fit(*data)", config, history, labs)
    replay = python(frames + "estimand.replay(*data, start=a[3])", config, history, labs, start)
    yield "estimand.replay, of DataFrames", with_model(replay)


def others(work, folder, scale):
    """Inputs of their own"""

    def fetch():
        with fetching.historian(folder, 3 * scale) as arguments:
            return command("fetch", *arguments)()

    past = folder / "furnace.csv"
    furnace.write_past(past, 0, 15 * scale)
    config = HERE.parents[1] / "config" / "furnace.yaml"
    yield "fetch, 3 and 30 hours of 20 tags at 1 Hz", fetch
    yield "advise, 15 and 150 batches", command("advise", config, "--history", past, "--out", folder / "advice.csv")
    yield "simulate, 10 and 100 batches", command("simulate", "--write", folder / "a", "--past-batches", 10 * scale)
    column = "--plant", "column", "--past-days", 20 * scale
    yield "simulate, 20 and 200 days", command("simulate", "--write", folder / "b", *column)


def sensors(work, folder, scale):
    """100 and 1,000 `auto` sensors of ten tags each over MQTT, with 87 lab results each"""
    with site(
        work, work / f"commands-sensors-{scale}", folder, sensors=100 * scale, repeats=1, last_scans=100
    ) as daemon:
        config, running = daemon.file, daemon.running
        yield "run, until ready", daemon.start
        yield "a scrape", running(daemon.scrape)
        yield "a reload", running(daemon.reload)
        yield "check", partial(check, daemon, 100 * scale)
        yield "status", running(command("status", config))
        yield "estimand.status", running(python("estimand.status(a[0])", config))
        yield "explain", running(command("explain", config, "s0"))
        yield "models", running(command("models", config))
        yield "promote", running(command("promote", config, "s0"))
        yield "promote --if-better", running(command("promote", config, "--if-better"))
        yield "lab list", command("lab", "list", config)
        sampled = "--sampled", format_time(END - 600)
        add = cache(command("lab", "add", config, "s0", 10.5, *sampled))
        yield "lab add", add
        yield "lab withdraw", lambda: add() and command("lab", "withdraw", config, "s0", *sampled)()
        yield "audit", command("audit", config)
        yield "batch", partial(batch, config, folder)
        yield from upkeep(daemon, folder)


def record(work, folder, scale):
    """One sensor's record of 36.5 days and of a year, with a scan a minute and a lab result an hour"""
    with site(work, work / f"commands-record-{scale}", folder, sensors=1, repeats=10 * scale) as daemon:
        config, running = daemon.file, daemon.running
        yield "run, until ready", daemon.start
        yield "status", running(command("status", config))
        yield "explain", running(command("explain", config, "s0"))
        earlier = format_time(END - EVERY * YEAR * scale / 20)
        yield "explain, half-way back", running(command("explain", config, "s0", "--at", earlier))
        yield "models", running(command("models", config))
        yield "lab list", command("lab", "list", config)
        yield "audit", command("audit", config)
        yield from upkeep(daemon, folder)


def recorded(work, folder, scale):
    """Such a record of 3.65 and 36.5 days"""

    def renew():
        cost = command("fit", daemon.file, "--renew")()
        assert len(list(folder.rglob("model.json"))) == 2, "no refit was due"
        return cost

    with site(work, folder / "site", folder, sensors=1, repeats=scale) as daemon:
        yield "replay --recorded", command("replay", daemon.file, "--recorded", "--out", folder / "out.csv")
        yield "fit --renew, which fits from the record", daemon.running(renew)


GROUPS = plain, files, others, sensors, record, recorded


@contextmanager
def site(work, made, scratch, **size):
    """The daemon of the site in the folder `made`, which is reused if it is there."""
    if not (made / "done").exists():
        shutil.rmtree(made, ignore_errors=True)
        states.make_site(work, made, **size)
        (made / "done").touch()
    with Mosquitto(scratch) as broker, closing(Daemon(made, broker)) as daemon:
        yield daemon


def check(daemon, count):
    """The messages are retained, so that it need not wait for a plant."""
    with Peer(daemon.broker.port) as sender:
        for name in plant.names(count):
            sender.publish(f"in/{name}", dict.fromkeys(plant.FIELDS, 50.0), retain=True)
        cost = command("check", daemon.file, "--wait", 1)()
        for name in plant.names(count):
            sender.publish(f"in/{name}", b"", retain=True)
    return cost


def batch(config, folder):
    content = json.loads(config.read_text())
    content["sensors"]["s0"]["batch"] = {"id": "BATCH"}
    (folder / "batch.yaml").write_text(json.dumps(content))
    return command("batch", folder / "batch.yaml", "s0", "--start", format_time(END), "--id", "B1")()


def upkeep(daemon, folder):
    file, copy = folder / "plant.backup", shutil.copy(daemon.file, folder)
    backup = cache(command("backup", daemon.file, file))
    restore = cache(lambda: backup() and command("restore", copy, file)())
    yield "backup", backup
    yield "restore, into an empty folder", restore
    yield "restore, with nothing new", lambda: restore() and command("restore", copy, file)()
    yield "repair", lambda: daemon.close() or command("repair", daemon.file)()


def table(work, wanted=("",)):
    yield Heading(HEADINGS)
    for group in GROUPS:
        starts = [start for start in wanted if start.partition(":")[0] in ("", group.__name__)]
        costs = {}
        for scale in SCALES[: 1 if group is plain else None] if starts else ():
            with tempfile.TemporaryDirectory(dir=work) as folder:
                for name, measure in group(work, Path(folder), scale):
                    if f"{group.__name__}: {name}".startswith(tuple(starts)):
                        costs.setdefault(name, []).append(measure())
        if costs:
            yield Heading(f"  {group.__name__}: {group.__doc__}")
            yield from (Line(f"  {name}", both) for name, both in costs.items())


def commands(work):
    """Everything else that a user calls, on a small input and on ten times as much"""
    return list(table(work))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lines", nargs="*", default=[""])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work here, and reuse the sites made before")
    options = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory(prefix="estimand-bench-") as temporary:
        work = (options.keep or Path(temporary)).absolute()
        work.mkdir(parents=True, exist_ok=True)
        for line in table(work, options.lines):
            print(line, flush=True)
            missed |= line.missed
    return int(missed)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    sys.exit(main())
