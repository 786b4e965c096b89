import math
import random

import pytest

from estimand.config.protocols.mqtt import MqttAddress
from estimand.engine.types import Sample
from estimand.links.health import LinkHealth
from estimand.links.sparkplug.edge import EdgeNodes
from estimand.links.spec import TagSource
from tests.support.links import link_to, mutations, running, until
from tests.support.mosquitto import Mosquitto, Peer
from tests.support.sparkplug import decode, encode

NOON = 1_700_000_000
VALUES = {"Int8": -128, "Int16": -2, "Int32": -3, "Int64": -4, "UInt8": 255, "UInt16": 65535, "UInt32": 2**32 - 1}
VALUES |= {"UInt64": 2**40, "Float": 0.5, "Double": 0.1, "Boolean": True, "String": "B7"}


def topic(kind, device="plc"):
    return f"spBv1.0/site/{kind}/edge" + (f"/{device}" if kind.startswith("D") else "")


def payload(seq, *metrics):
    return {"timestamp": 1000 * NOON, "metrics": metrics} | ({} if seq is None else {"seq": seq})


def double(value, **more):
    return {"type": "Double", "value": value} | more


def life(number):
    return {"name": "bdSeq", "type": "UInt64", "value": number}


@pytest.fixture(scope="module")
def wire():
    named = {
        "nbirth": payload(0, life(5)),
        "dbirth": payload(1, double(1, name="A", alias=1), double(2, name="B", alias=2)),
        "swapped": payload(1, double(1, name="A", alias=2)),
        "types": payload(1, *({"name": kind, "type": kind, "value": value} for kind, value in VALUES.items())),
        "null": payload(2, double(None, alias=1)),
        "poor": payload(2, double(9, alias=1, properties={"Quality": {"type": "Int32", "value": 500}})),
        "fine": payload(2, double(9, alias=1, properties={"Quality": {"type": "Int32", "value": 192}})),
        "history": payload(2, double(9, alias=1, isHistorical=True)),
        "stranger": payload(2, double(9, alias=7)),
        "by name": payload(9, double(9, name="A", timestamp=1000 * NOON + 500)),
        "old death": payload(None, life(4)),
        "death": payload(None, life(5)),
    } | {seq: payload(seq, double(seq, alias=1)) for seq in range(256)}
    return dict(zip(named, encode(*named.values()), strict=True))


class Host:
    def __init__(self, wire, names="AB", born=True):
        sources = [TagSource(name, MqttAddress(topic=topic("DDATA"), metric=name), name == "String") for name in names]
        self.wire, self.edges = wire, EdgeNodes(sources, LinkHealth("c"))
        if born:
            self.hear("NBIRTH", "nbirth")
            assert self.hear("DBIRTH", "dbirth") == {"A": 1, "B": 2}

    def hear(self, kind, name, device="plc"):
        samples = self.edges.read(topic(kind, device), self.wire.get(name, b"\xff"))
        return {sample.tag: sample.value for sample in samples}

    def asks(self):
        return bool(list(self.edges.rebirth_requests(allowed=True)))


def test_every_scalar_type_is_decoded(wire):
    assert Host(wire, VALUES, born=False).hear("DBIRTH", "types") == VALUES


@pytest.mark.parametrize(
    ("name", "heard"), [("null", {"A": None}), ("poor", {"A": None}), ("fine", {"A": 9}), ("history", {})]
)
def test_only_live_values_of_good_quality_count(wire, name, heard):
    assert Host(wire).hear("DDATA", name) == heard


def test_the_sequence_runs_through_other_devices_and_wraps(wire):
    host = Host(wire)
    for seq in [*range(2, 256), 0, 1]:
        assert host.hear("DDATA", seq, "plc" if seq % 2 else "other") == ({"A": seq} if seq % 2 else {})
    assert not host.asks()


@pytest.mark.parametrize("name", [3, "unreadable"])
def test_a_missed_message_spoils_the_node_and_asks_once_for_a_birth(wire, name):
    host = Host(wire)
    assert host.hear("DDATA", name) == {"A": None, "B": None}
    assert host.hear("DDATA", 4) == {}
    assert [host.asks(), host.asks()] == [True, False]


def test_an_unknown_alias_asks_for_a_birth(wire):
    host = Host(wire)
    assert host.hear("DDATA", "stranger") == {}
    assert host.asks()


def test_a_new_birth_replaces_the_aliases_and_metrics(wire):
    host = Host(wire)
    host.hear("NBIRTH", "nbirth")
    assert host.hear("DBIRTH", "swapped") == {"A": 1, "B": None}
    assert host.hear("DDATA", 2) == {}


def test_a_death_counts_if_it_is_of_this_life(wire):
    host = Host(wire)
    assert host.hear("NDEATH", "old death") == {}
    assert host.hear("NDEATH", "death") == {"A": None, "B": None}
    assert not host.asks()
    assert host.hear("DDATA", "by name") == {}
    assert Host(wire).hear("DDEATH", 2) == {"A": None, "B": None}


def test_a_named_metric_needs_no_birth(wire):
    edges = Host(wire, born=False).edges
    assert edges.read(topic("DDATA"), wire["by name"]) == [Sample("A", 9, NOON + 0.5, report_by_exception=True)]


def test_fuzzed_payloads_give_sound_values_and_a_birth_mends_all(wire, caplog):
    host, chance = Host(wire, [*"AB", *VALUES], born=False), random.Random(1)
    seeds, good = [data for name, data in wire.items() if isinstance(name, str)], 0
    for data in mutations(seeds, 10_000, chance):
        kind = chance.choice(["NBIRTH", "DBIRTH", "DDATA", "DDATA", "NDEATH", "DDEATH", "NCMD"])
        for tag, value, *_ in host.edges.read(topic(kind), data):
            assert value is None or (value.isprintable() if tag == "String" else math.isfinite(value))
            good += value is not None
    assert good > 100
    assert 0 < len(caplog.records) <= 10
    host.hear("NBIRTH", "nbirth")
    assert host.hear("DBIRTH", "dbirth")["A"] == 1


@pytest.mark.parametrize(("rebirth", "dry_run"), [(True, False), (True, True), (False, False)])
async def test_a_rebirth_is_requested_only_where_the_config_allows(wire, tmp_path, rebirth, dry_run):
    with Mosquitto(tmp_path) as broker, Peer(broker.port, "#") as edge:
        edge.publish(topic("DDATA"), wire["by name"], retain=True)
        tags = {"A": {"topic": topic("DDATA"), "metric": "A"}}
        link = link_to(tmp_path, {"url": broker.url, "rebirth": rebirth}, tags, dry_run=dry_run)
        asks = rebirth and not dry_run
        async with running(link) as seen:
            await until(lambda: not asks or edge.heard(topic("NCMD")))
            for kind, name in [("NBIRTH", "nbirth"), ("DBIRTH", "dbirth"), ("DDATA", 2), ("NDEATH", "death")]:
                edge.publish(topic(kind), wire[name])
            await until(lambda: seen.values("A")[-2:] == [2, None] and edge.heard(topic("NDEATH")))
    assert [value for value in seen.values("A") if value] == [1, 2]
    assert len(edge.messages) == 5 + asks
    if asks:
        (metric,) = decode(edge.heard(topic("NCMD"))[0])["metrics"]
        assert (metric["name"], metric["type"], metric["value"]) == ("Node Control/Rebirth", "Boolean", True)
