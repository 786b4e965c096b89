"""The row that runs `fetch`."""

import math
import sqlite3
from contextlib import closing, contextmanager

import yaml

from estimand.times import format_time
from tests.benchmarks.figures import Figure
from tests.benchmarks.live import scratch
from tests.benchmarks.plant import command
from tests.support.opcua import OpcUaServer, node

START = 1_700_000_000
# With stamps of their own, the file has a row a sample, which costs the most to write and to read.
STAGGER = 0.013  # seconds from one tag's stamps to the next tag's
PERIODS = {f"T{number}": 3000 + 1117 * number for number in range(20)}


@contextmanager
def historian(folder, hours):
    """Serves a plant's past, and gives the arguments with which `fetch` reads it into `folder`."""
    end = START + hours * 3600
    rows = []
    for sampled in range(START + 7200, end, 7200):
        value = sum(math.sin(sampled / period) for period in list(PERIODS.values())[:5]) + 0.1 * math.sin(sampled**2)
        rows.append((format_time(sampled), 20 + value))
    with closing(sqlite3.connect(folder / "lims.db")) as lims, lims:
        lims.execute("CREATE TABLE results (sampled, value)")
        lims.executemany("INSERT INTO results VALUES (?, ?)", rows)
    with OpcUaServer(folder, dict.fromkeys(PERIODS, ("Double", 0)), kind="node-opcua") as server:
        for number, (tag, period) in enumerate(PERIODS.items()):
            server.generate_history(tag, period, number * STAGGER)
        config = {
            "connections": {"dcs": {"url": server.url, "security": "none"}, "lims": {"url": "sqlite:///lims.db"}},
            "tags": {tag: {"connection": "dcs", "node": node(tag)} for tag in PERIODS},
            "sensors": {"q": {"inputs": list(PERIODS), "lab": "Q", "every": "1min"}},
        }
        config["tags"]["Q"] = {"connection": "lims", "query": "SELECT * FROM results"}
        (folder / "plant.yaml").write_text(yaml.safe_dump(config))
        yield folder / "plant.yaml", "--from", format_time(START), "--until", format_time(end), "--out", folder


def fetch_and_fit(work, days):
    folder = scratch(work)
    with historian(folder, 24 * days) as arguments:
        fetched = command("fetch", *arguments)
    fitted = command("fit", folder / "plant.yaml", "--history", folder / "history.csv", "--labs", folder / "labs.csv")
    size = (folder / "history.csv").stat().st_size / 1e6
    (folder / "history.csv").unlink()
    return fetched, fitted, size


def fetch(work):
    """A month of one-second history for 20 tags, from node-opcua into a fit"""
    (short, _, _), (fetched, fitted, size) = fetch_and_fit(work, 3), fetch_and_fit(work, 30)
    return [
        Figure("fetch, elapsed", fetched.elapsed, "s"),
        Figure("fetch, CPU", fetched.cpu, "s"),
        Figure("fetch, peak memory", fetched.megabytes, "MB"),
        Figure("fetch, CPU over that of three days", fetched.cpu / short.cpu, most=12),
        Figure("fetch, memory over that of three days", fetched.megabytes / short.megabytes, most=1.2),
        Figure("the file", size, "MB"),
        Figure("fit, elapsed", fitted.elapsed, "s"),
        Figure("fit, CPU", fitted.cpu, "s"),
        Figure("fit, peak memory", fitted.megabytes, "MB", most=650),
    ]
