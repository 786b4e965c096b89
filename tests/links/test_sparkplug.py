import asyncio
import itertools
import math
import random
import time

import pytest

from estimand.config.protocols.mqtt import MqttAddress
from estimand.engine.types import Sample
from estimand.links.health import LinkHealth
from estimand.links.sparkplug import payload as sparkplug_payload
from estimand.links.sparkplug.edge import UNKNOWN_SIGN, EdgeNodes
from estimand.links.sparkplug.payload import MAX_PAYLOAD_BYTES
from estimand.links.sparkplug.rebirth import RebirthRequester
from estimand.links.spec import TagSource
from tests.support.links import link_to, mutations, running, until
from tests.support.mosquitto import Mosquitto, Peer
from tests.support.sparkplug import decode, encode

NOON = 1_700_000_000
VALUES = {"Int8": -128, "Int16": -2, "Int32": -3, "Int64": -4, "UInt8": 255, "UInt16": 65535, "UInt32": 2**32 - 1}
VALUES |= {"UInt64": 2**40, "Float": 0.5, "Double": 0.1, "Boolean": True, "String": "B7"}


def topic(kind, device="plc"):
    return f"spBv1.0/site/{kind}/edge" + (f"/{device}" if kind.startswith("D") else "")


def payload(seq, *metrics, late=0):
    return {"timestamp": 1000 * (NOON + late), "metrics": metrics} | ({} if seq is None else {"seq": seq})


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
        "next death": payload(None, life(6)),
        "next nbirth": payload(0, life(6), late=9),
        "next dbirth": payload(1, double(11, name="A", alias=2), double(12, name="B", alias=1), late=9),
        "next data": payload(2, double(13, alias=2), late=9),
        "other birth": payload(2, double(0, name="X", alias=9)),
        "compressed": payload(2) | {"uuid": "SPBV1.0_COMPRESSED"},
    } | {seq: payload(seq, double(seq, alias=1)) for seq in range(256)}
    named |= {f"named {seq}": payload(seq, double(seq, name="A")) for seq in range(8)}
    wire = dict(zip(named, encode(*named.values()), strict=True))
    return wire | {f"huge {name}": padded(wire[name]) for name in ("nbirth", "dbirth", "other birth")}


def padded(data):
    """With a body (field 5) of 4 MiB, which takes it past the limit."""
    assert MAX_PAYLOAD_BYTES == 1 << 22
    return data + b"\x2a\x80\x80\x80\x02" + bytes(1 << 22)


def untyped(seq, name, number):
    """An `int_value` without a datatype, as the specification asks of data messages; Eclipse's codec adds one."""
    message = sparkplug_payload._Payload(seq=seq)
    message.metrics.add(name=name.encode(), int_value=number)
    return message.SerializeToString()


class Host:
    def __init__(self, wire, names="AB", born=True):
        sources = [TagSource(name, MqttAddress(topic=topic("DDATA"), metric=name), name == "String") for name in names]
        self.wire, self.edges = wire, EdgeNodes(sources, LinkHealth("c"))
        self.sources = dict(zip(names, sources, strict=True))
        self.rebirths = RebirthRequester(LinkHealth("c"), allowed=True)
        if born:
            self.hear("NBIRTH", "nbirth")
            assert self.hear("DBIRTH", "dbirth") == {"A": 1, "B": 2}

    def hear(self, kind, name, device="plc"):
        samples = self.edges.read(topic(kind, device), self.wire.get(name, b"\xff"))
        return {sample.tag: sample.value for sample in samples}

    def wait(self):
        """For longer than the reorder timeout."""
        return {sample.tag: sample.value for sample in self.edges.expire(math.inf)}

    def asks(self, now=0):
        return bool(list(self.rebirths.due(self.edges, now)))


def test_every_scalar_type_is_decoded(wire):
    host = Host(wire, VALUES, born=False)
    host.hear("NBIRTH", "nbirth")
    assert host.hear("DBIRTH", "types") == VALUES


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


def test_a_lost_message_spoils_the_node_after_the_timeout_and_asks_once_for_a_birth(wire, caplog):
    host = Host(wire)
    assert host.hear("DDATA", 3) == {}
    assert (host.edges.expire(time.monotonic() - 60), host.asks()) == ([], False)
    assert host.wait() == {"A": None, "B": None}
    assert host.hear("DDATA", 4) == {}
    assert [host.asks(), host.asks()] == [True, False]
    assert "a message of the edge node site/edge is missing" in caplog.text


@pytest.mark.parametrize("order", list(itertools.permutations([2, 3, 4])))
def test_swapped_messages_are_taken_in_order(wire, order):
    host = Host(wire)
    samples = [sample for seq in order for sample in host.edges.read(topic("DDATA"), wire[seq])]
    assert [sample.value for sample in samples] == [2, 3, 4]
    assert (host.wait(), host.asks()) == ({}, False)


@pytest.mark.parametrize("before", ["nothing", "life", "death"])
@pytest.mark.parametrize("order", [(1, 0, 2), (1, 2, 0), (0, 2, 1)])
def test_births_that_are_overtaken_still_count(wire, before, order):
    host = Host(wire, born=before != "nothing")
    if before == "life":
        for seq in range(2, 60):
            host.hear("DDATA", seq)
    elif before == "death":
        host.hear("NDEATH", "death")
    messages, values = [("NBIRTH", "next nbirth"), ("DBIRTH", "next dbirth"), ("DDATA", "next data")], {}
    for seq in order:
        values |= host.hear(*messages[seq])
    assert (values, host.wait(), host.asks()) == ({"A": 13, "B": 12}, {}, False)


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_message_from_before_a_birth_is_not_read_with_the_new_aliases(wire, place):
    host, values = Host(wire), {}
    messages = [("NBIRTH", "next nbirth"), ("DBIRTH", "next dbirth"), ("DDATA", "next data")]
    messages.insert(place, ("DDATA", 3))
    for message in messages:
        values |= host.hear(*message)
    assert (values, host.wait()) == ({"A": 13, "B": 12}, {})


def test_what_follows_a_gap_counts_and_what_comes_too_late_does_not(wire):
    host = Host(wire)
    for seq in 6, 3, 5:
        host.hear("DDATA", f"named {seq}")
    assert host.wait() == {"A": 6, "B": None}
    assert host.hear("DDATA", "named 2") | host.wait() == {"A": None, "B": None}


def test_a_repeated_message_is_not_taken_for_one_of_the_next_cycle(wire):
    host = Host(wire)
    host.hear("DDATA", 2)
    host.hear("DDATA", "named 2")
    for seq in [*range(3, 256), 0]:
        host.hear("DDATA", seq, "other")
    assert host.hear("DDATA", 1, "other") == {}


@pytest.mark.parametrize("name", ["huge other birth", "compressed", "unreadable"])
def test_an_unreadable_message_of_another_device_does_no_harm(wire, name):
    host = Host(wire)
    assert host.hear("DBIRTH", name, "other") == {}
    assert (host.hear("DDATA", 3), host.wait(), host.asks()) == ({"A": 3}, {}, False)


def test_a_node_with_an_oversized_birth_still_has_its_devices(wire):
    host = Host(wire, born=False)
    host.hear("NBIRTH", "huge nbirth")
    assert (host.hear("DBIRTH", "dbirth"), host.asks()) == ({"A": 1, "B": 2}, False)
    assert host.hear("NDEATH", "death") == {"A": None, "B": None}


@pytest.mark.parametrize("name", ["compressed", "unreadable"])
def test_an_unreadable_message_spoils_its_device_until_each_metric_is_reported(wire, name):
    host = Host(wire)
    assert host.hear("DDATA", name) == {"A": None, "B": None}
    assert (host.hear("DDATA", 3), host.asks()) == ({"A": 3}, True)


ANSWERS = {
    "none": [],
    "an oversized birth": [("NBIRTH", "nbirth"), ("DBIRTH", "huge dbirth")],
    "an unreadable birth": [("NBIRTH", "nbirth"), ("DBIRTH", "unreadable")],
    "a birth that the broker drops": [("NBIRTH", "nbirth"), ("DDATA", 2)],
    "an alias that no birth has": [("NBIRTH", "nbirth"), ("DBIRTH", "dbirth"), ("DDATA", "stranger")],
    "a death, and then data": [("NBIRTH", "nbirth"), ("NDEATH", "death"), ("DDATA", 2)],
}


@pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
def test_no_answer_keeps_the_requests_for_a_birth_from_backing_off(wire, answer):
    host, asked_at = Host(wire, born=False), []
    for now in range(4000):
        if host.asks(now):
            asked_at.append(now)
            for message in answer:
                host.hear(*message)
                assert not host.asks(now)
            host.wait()
    pauses = [later - earlier for earlier, later in itertools.pairwise(asked_at)]
    assert pauses == [5, 10, 20, 40, 80, 160, 320, 640, 900, 900, 900]


def test_the_back_off_ends_after_a_long_time_without_need(wire):
    host = Host(wire, born=False)
    assert sum(map(host.asks, range(1300))) == 9
    assert [host.asks(now) for now in (1950, 1954, 1955)] == [True, False, True]


def test_a_metric_that_the_birth_lacks_is_named_and_asks_for_no_other(wire):
    host = Host(wire, "ABC", born=False)
    host.hear("NBIRTH", "nbirth")
    host.hear("DBIRTH", "dbirth")
    assert "the birth lists no metric 'C'" in host.edges.why_bad(host.sources["C"])
    assert not host.asks()


def test_a_death_counts_after_its_birth_was_lost(wire):
    host = Host(wire)
    host.hear("DDATA", "named 5")
    assert host.wait()["A"] == 5
    assert host.hear("NDEATH", "next death") == {"A": None, "B": None}


def test_a_dead_device_stays_bad_until_its_birth(wire):
    host = Host(wire)
    host.hear("DDEATH", 2)
    assert (host.hear("DDATA", "named 3"), host.asks()) == ({}, True)


@pytest.mark.parametrize(("number", "value"), [(0, 0), (127, 127), (200, None), (1500, 1500), (2**32 - 3, None)])
def test_an_integer_needs_its_datatype_only_where_it_could_be_negative(wire, number, value):
    (sample,) = Host(wire, born=False).edges.read(topic("DDATA"), untyped(7, "A", number))
    assert sample.value == value


def test_an_integer_takes_its_datatype_from_the_birth(wire):
    host = Host(wire, VALUES, born=False)
    host.hear("NBIRTH", "nbirth")
    host.hear("DBIRTH", "types")
    for seq, (name, value) in enumerate({"Int8": -56, "Int32": 200}.items(), 2):
        assert host.edges.read(topic("DDATA"), untyped(seq, name, 200))[0].value == value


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
    assert 0 < len(caplog.records) <= 12
    host.wait()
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


def sparkplug_link(folder, broker, metrics="A", **connection):
    tags = {name: {"topic": topic("DDATA"), "metric": name} for name in metrics}
    return link_to(folder, {"url": broker.url} | connection, tags)


async def test_a_large_birth_passes_the_broker_and_a_gap_times_out(wire, tmp_path, broker):
    with Peer(broker.port) as edge:
        async with running(link := sparkplug_link(tmp_path, broker, reorder_timeout="0.5s")) as seen:
            edge.publish(topic("NBIRTH"), wire["nbirth"])
            edge.publish(topic("DBIRTH"), wire["dbirth"])
            edge.publish(topic("DBIRTH", "other"), wire["huge other birth"])
            for name in 3, "named 5":
                edge.publish(topic("DDATA"), wire[name])
            await seen.sees("A", 5)
    assert (seen.values("A")[-4:], link.health.rejected) == ([1, 3, None, 5], 0)


async def test_the_back_off_outlasts_a_connection(tmp_path, broker, monkeypatch):
    monkeypatch.setattr("estimand.links.sparkplug.rebirth.MIN_REBIRTH_SECONDS", 500)
    link = sparkplug_link(tmp_path, broker, rebirth=True)
    with Peer(broker.port, "#") as edge:
        for _ in range(3):
            async with running(link):
                pass
        edge.publish("end", "")
        await until(lambda: edge.heard("end"))
    assert len(edge.heard(topic("NCMD"))) == 1


async def probe_while_sending(link, broker, messages):
    with Peer(broker.port) as edge:
        probing = asyncio.create_task(link.probe(0.2))
        while not probing.done():
            for kind, data in messages:
                edge.publish(topic(kind), data)
            await asyncio.sleep(0.02)
    return {row.name: row for row in probing.result()}


@pytest.mark.parametrize("rebirth", [True, False])
async def test_check_reads_integers_without_a_datatype(tmp_path, broker, rebirth):
    messages = [("DDATA", untyped(None, "A", 42)), ("DDATA", untyped(None, "B", 200))]
    rows = await probe_while_sending(sparkplug_link(tmp_path, broker, "AB", rebirth=rebirth), broker, messages)
    assert (rows["A"].value, rows["A"].problem, rows["B"].type) == (42, "", "integer")
    assert rows["B"].problem == ("" if rebirth else UNKNOWN_SIGN)


async def test_check_takes_a_birth_of_the_node_for_no_report(wire, tmp_path, broker):
    rows = await probe_while_sending(
        sparkplug_link(tmp_path, broker, rebirth=True), broker, [("NBIRTH", wire["nbirth"])]
    )
    assert (rows["A"].access, rows["A"].problem) == ("nothing heard", "")
