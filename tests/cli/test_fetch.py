"""What `fetch` writes reads back as the servers had it."""

import asyncio
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

import estimand
from estimand.cli.main import app
from estimand.config.loading import load_config
from estimand.history.reading import read_history, read_labs
from estimand.times import format_time
from tests.support.opcua import OpcUaServer, node
from tests.support.processes import free_port

PAST = 1_700_000_000
PERIOD = {"start": format_time(PAST), "until": format_time(PAST + 1000)}
STORED = {f"T{k}": [(PAST + 10 * step + k / 8, step / 3 + k) for step in range(99)] for k in range(6)}
STORED |= {
    "FAULTY": [(PAST, 1.0), (PAST + 10, 2.0, "Bad"), (PAST + 20, 3.0)],
    "LOT": [(PAST - 500, "-B,1"), (PAST + 50, ""), (PAST + 90, "B2")],
    "ANALYSER": [(PAST - 50, 1.0), (PAST + 400, 2.0), (PAST + 500, 2.0), (PAST + 700, 3.0)],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    nodes = dict.fromkeys([*STORED, "PLAIN"], ("Double", 0.0)) | {"LOT": ("String", "")}
    with OpcUaServer(tmp_path_factory.mktemp("fetch"), nodes) as server:
        for name, samples in STORED.items():
            server.keep_history(name, page=40)
            server.store(name, samples)
        yield server


@pytest.fixture
def plant(server, tmp_path, monkeypatch):
    """Writes plant.yaml for these inputs."""
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("lims.db")) as lims, lims:
        lims.execute("CREATE TABLE results (sampled, reported, value)")
        rows = [(format_time(PAST + at), format_time(PAST + at + 5000), at / 7) for at in (-10, 300, 900, 1100)]
        lims.executemany("INSERT INTO results VALUES (?, ?, ?)", rows)

    def write(inputs, lab="Q", url=server.url):
        tags = {name: {"connection": "dcs", "node": node(name)} for name in [*STORED, "PLAIN"]}
        tags["=A1+B2"] = tags["T0"]
        tags["ANALYSER"]["lab_delay"] = "1min"
        tags["Q"] = {"connection": "lims", "query": "SELECT * FROM results"}
        tags["GATEWAY"] = {"connection": "broker", "topic": "t"}
        connections = {"dcs": {"url": url, "security": "none"}, "lims": {"url": "sqlite:///lims.db"}}
        connections["broker"] = {"url": f"mqtt://127.0.0.1:{free_port()}"}
        sensors = {"q": {"inputs": inputs, "lab": lab, "every": "10s", "batch": {"id": "LOT"}}}
        (tmp_path / "plant.yaml").write_text(
            yaml.safe_dump({"connections": connections, "tags": tags, "sensors": sensors})
        )
        return load_config(tmp_path / "plant.yaml")

    return write


@pytest.mark.parametrize(
    ("others", "heading"), [([], "time,'=A1+B2,FAULTY,LOT"), (["T1", "T2", "T3", "T4", "T5"], "time,tag,value")]
)
def test_the_files_read_back_as_the_servers_had_them(plant, others, heading):
    config = plant(["=A1+B2", "FAULTY", *others])
    command = f"fetch plant.yaml --from {PERIOD['start']} --until {PERIOD['until']} --out past"
    done = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert "Next: estimand fit plant.yaml --history past/history.csv --labs past/labs.csv" in done.stdout

    file = config.state.parents[1] / "past" / "history.csv"
    lines = file.read_text().splitlines()
    assert lines[0] == heading
    assert not [line for line in lines if ",=" in line or ',"-' in line]  # no formula for a spreadsheet
    history = read_history([file], config)
    for tag, stored in [("=A1+B2", STORED["T0"]), *((tag, STORED[tag]) for tag in others)]:
        assert list(zip(history[tag].times, history[tag].values, strict=True)) == stored
    np.testing.assert_equal(history["FAULTY"].values, [1, np.nan, 3])
    assert history["LOT"].values.tolist() == ["-B,1", "", "B2"]
    assert history["LOT"].times.tolist() == [PAST, PAST + 50, PAST + 90]
    labs = read_labs([file.with_name("labs.csv")], config).labs
    assert [lab[1:4] for lab in labs] == [(PAST + at, PAST + at + 5000, at / 7) for at in (300, 900)]


def test_a_lab_in_a_node_gives_a_result_for_each_change(plant):
    config = plant(["T0"], lab="ANALYSER")
    labs = read_labs([estimand.fetch(config, "past", **PERIOD).labs], config).labs
    assert [lab[1:4] for lab in labs] == [(PAST + 340, PAST + 400, 2), (PAST + 640, PAST + 700, 3)]


def test_tags_without_a_past_are_named_and_the_rest_is_written(plant):
    fetched = estimand.fetch(plant(["T0", "PLAIN", "GATEWAY"]), "past", **PERIOD)
    assert fetched.samples == {"T0": 99, "LOT": 3}
    assert "BadHistoryOperationUnsupported" in fetched.missing["PLAIN"]
    assert "keeps no past" in fetched.missing["GATEWAY"]
    assert "Not fetched: GATEWAY" in str(fetched)


async def test_it_works_beside_the_event_loop_of_a_notebook(plant):
    assert asyncio.get_running_loop()
    assert estimand.fetch(plant(["T0"]), "past", **PERIOD).results == {"Q": 2}


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"start": "2001-01-01T00:00Z", "until": "2001-02-01T00:00Z"}, "nothing to fetch.*\n.*no value in this period"),
        ({"start": "2031-01-01T00:00Z"}, "`start` must lie between"),
        ({"start": "2023-11-14"}, "no UTC offset"),
    ],
)
def test_a_wrong_period_is_named_and_nothing_is_written(plant, tmp_path, change, says):
    with pytest.raises(estimand.InputError, match=says):
        estimand.fetch(plant(["T0"]), "past", **PERIOD | change)
    assert not (tmp_path / "past").exists()


def test_a_server_that_is_down_is_named(plant):
    with pytest.raises(estimand.InputError, match="connection refused"):
        estimand.fetch(plant(["T0"], url=f"opc.tcp://127.0.0.1:{free_port()}"), "past", **PERIOD)


def test_no_file_is_overwritten(plant, tmp_path):
    (tmp_path / "labs.csv").write_text("mine")
    with pytest.raises(estimand.InputError, match=r"labs\.csv exists already"):
        estimand.fetch(plant(["T0"]), tmp_path, **PERIOD)
    assert (tmp_path / "labs.csv").read_text() == "mine"
