import subprocess
import sys
import time

import pytest
import yaml
from typer.testing import CliRunner

from estimand.cli import check
from estimand.cli.main import app
from estimand.links.opcua import browse
from tests.support.mosquitto import Mosquitto, Peer
from tests.support.opcua import OpcUaServer, node
from tests.support.processes import free_port

NODES = {"FLOW": ("Float", 1.5), "ID": ("String", "B\x1b[2J7"), "OUT": ("Double", 0), "LOCKED": ("Int16", 0)}


@pytest.fixture(scope="module")
def connections(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    with OpcUaServer(folder, NODES) as server, Mosquitto(folder) as broker, Peer(broker.port) as peer:
        server.protect("LOCKED")
        peer.publish("r1/gas", {"co2": 3.25, "probe": {"o2": 19}, "time": time.time() - 20 * 86400}, retain=True)
        yield {"dcs": {"url": server.url, "security": "none"}, "broker": {"url": broker.url}}
        assert server.writes() == []


@pytest.fixture
def config(connections):
    output = {"connection": "dcs", "node": node("OUT"), "status_node": "none"}
    return {
        "connections": dict(connections),
        "tags": {
            "FLOW": {"connection": "dcs", "node": node("FLOW")},
            "CO2": {"connection": "broker", "topic": "r1/gas", "field": "co2"},
            "LAB": {"connection": "broker", "topic": "r1/lab"},
        },
        "sensors": {"s": {"inputs": ["FLOW", "CO2"], "lab": "LAB", "every": "1s", "outputs": [output]}},
    }


def run(folder, config, *options):
    (folder / "plant.yaml").write_text(yaml.safe_dump(config))
    result = CliRunner().invoke(app, ["check", str(folder / "plant.yaml"), "--wait", "0.5", *options])
    assert result.exception is None or isinstance(result.exception, SystemExit), result.exception
    return result.exit_code, "\n".join(" ".join(line.split()) for line in result.output.splitlines())


def test_a_sound_config_gives_a_table(config, tmp_path):
    code, text = run(tmp_path, config)
    assert code == 0
    assert "FLOW Float 1.5 " in text
    assert f"read, write {node('OUT')}" in text
    assert "CO2 number 3.25 20d read, retained r1/gas co2" in text
    assert "LAB - - - nothing heard r1/lab" in text
    assert text.endswith("No problems.")
    assert [path.name for path in tmp_path.iterdir()] == ["plant.yaml"]


def test_each_problem_is_named(config, tmp_path):
    config["tags"]["FLOW"]["range"] = [0, 1]
    config["tags"]["CO2"]["field"] = "CO_2"
    config["tags"]["GONE"] = {"connection": "dcs", "node": node("GONE")}
    config["tags"]["TEXT"] = {"connection": "dcs", "node": node("ID")}
    config["tags"]["MUTE"] = {"connection": "broker", "topic": "r1/mute"}
    config["sensors"]["s"]["inputs"] += ["GONE", "TEXT", "MUTE"]
    config["sensors"]["s"]["outputs"][0]["status_node"] = node("LOCKED")
    config["connections"]["spare"] = {"url": f"opc.tcp://127.0.0.1:{free_port()}", "security": "none"}
    code, text = run(tmp_path, config)
    assert code == 1
    assert "FLOW: 1.5 is outside its range [0, 1]" in text
    assert "CO2: the message has no field 'CO_2'; did you mean 'co2'?" in text
    assert "GONE: the server has no node" in text
    assert "TEXT: it holds no number" in text
    assert "MUTE: no field 'value' has arrived on r1/mute" in text
    assert "s status: this login may not write to it" in text
    assert "connection refused" in text
    assert text.endswith("7 problems.")
    assert "\x1b" not in text


def test_browsing_needs_no_tags(config, tmp_path):
    del config["tags"]
    code, text = run(tmp_path, config, "--browse")
    assert code == 0
    assert all(node(name) in text for name in NODES)
    assert "probe.o2 number 19 20d read, retained r1/gas" in text
    assert "ServerStatus" not in text
    _, text = run(tmp_path, config, "--browse", "--match", "flow", "--connection", "dcs")
    assert [name for name in NODES if node(name) in text] == ["FLOW"]
    assert run(tmp_path, config, "--under", "r2", "--connection", "broker")[1].strip().endswith("Nothing found.")
    assert "is not a node id" in run(tmp_path, config, "--under", "r2", "--connection", "dcs")[1]


def test_browsing_is_bounded(config, tmp_path, monkeypatch):
    monkeypatch.setattr(browse, "MAX_NODES", 5)
    monkeypatch.setattr(check, "MAX_LISTED", 1)
    _, text = run(tmp_path, config, "--browse", "--connection", "dcs")
    assert "And 2 more" in text
    assert "stopped at its limit" in text


def test_help_loads_no_protocol():
    program = "import sys, estimand.cli.check; sys.exit(bool({'asyncua', 'aiomqtt', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_keys_that_were_taken_are_shown(config, tmp_path):
    assert "CO2: no quality seen, stamp from 'time'" in run(tmp_path, config)[1]


def test_the_listed_lines_work_as_they_stand(config, broker, tmp_path):
    names = ["NO", "007", "a: b #c", 'it\'s "x", {y}', "null", "Tür\xa01", "a\\b", "*x", "<<", "line\nbreak", "🌡"]
    with Peer(broker.port) as peer:
        peer.publish("odd/[a], b: c", {"d": [{"id": name, "v": n} for n, name in enumerate(names)]}, retain=True)
        peer.publish("odd/keys", {name: 20 + n for n, name in enumerate(names)}, retain=True)
    config["connections"]["broker"] = {"url": broker.url}
    file = tmp_path / "plant.yaml"
    file.write_text(yaml.safe_dump({"connections": config["connections"], "sensors": config["sensors"]}))
    output = CliRunner().invoke(app, ["check", str(file), "--browse", "--wait", "0.5"]).output
    lines = "\n".join(line for line in output.splitlines() if ": {connection: " in line)
    assert yaml.safe_load(lines)["FLOW"] == {"connection": "dcs", "node": node("FLOW")}
    inputs = [name for name in yaml.safe_load(lines) if name != "ID"]
    sensors = {"s": {"inputs": inputs, "lab": "LAB", "every": "1s"}}
    text = yaml.safe_dump({"connections": config["connections"], "sensors": sensors})
    file.write_text(f"{text}tags:\n{lines}\n  LAB: {{connection: broker, topic: lab}}\n")
    result = CliRunner().invoke(app, ["check", str(file), "--wait", "0.5"])
    assert result.output.endswith("No problems.\n"), result.output
    values = sorted(
        int(line.split(" number ")[1].split()[0]) for line in result.output.splitlines() if " number " in line
    )
    assert values == [*range(len(names)), *range(20, 20 + len(names))]


def test_browsing_needs_only_the_connections(tmp_path, connections):
    code, text = run(tmp_path, {"connections": connections}, "--browse")
    assert (code, "FLOW" in text, "r1/gas" in text) == (0, True, True)
