"""Messages in the layouts of real gateways: the daemon reads them, and `check` finds and guards their tags."""

import pytest

from estimand.links.mqtt.topic_survey import topic_rows
from estimand.times import format_time
from tests.support.messages import NOON, Topic

UA_BAD = 0x8031_0000
FLOW, LEVEL = "Line1.FI101", "Line1.LI102"


def kepware(points, time):
    values = [{"id": name, "v": value, "q": good, "t": time * 1000} for name, value, good in points]
    return [{"timestamp": (time + 9) * 1000, "values": values}]


def siemens(points, time):
    values = [{"id": name, "qc": 3 * good, "ts": format_time(time), "val": value} for name, value, good in points]
    return [{"seq": time % 1000, "vals": values}]


def siemens_series(points, time):
    def record(age):
        values = [{"id": name, "qc": 3 * good, "val": value - age} for name, value, good in points]
        return {"ts": format_time(time - age), "vals": values}

    return [{"seq": 1, "records": [record(1), record(0)]}]


def pubsub(fields, time):
    body = {"DataSetWriterId": 4, "SequenceNumber": time % 1000, "Timestamp": format_time(time), "Payload": fields}
    return [{"MessageId": f"{time:032x}", "MessageType": "ua-data", "PublisherId": "plc", "Messages": [body]}]


def pubsub_reversible(points, time):
    fields = {name: {"Value": {"Type": 11, "Body": v}} if good else {"Status": UA_BAD} for name, v, good in points}
    return pubsub(fields, time)


def pubsub_variants(points, time):
    fields = {name: {"Type": 11, "Body": v} if good else {"Type": 19, "Body": UA_BAD} for name, v, good in points}
    return pubsub(fields, time)


def pubsub_verbose(points, time):
    bad = {"Status": {"Code": UA_BAD, "Symbol": "BadNoCommunication"}}
    stamp = {"SourceTimestamp": format_time(time)}
    return pubsub(
        {name: {"UaType": 11, "Value": v} | stamp | ({} if good else bad) for name, v, good in points}, time + 9
    )


def opc_publisher(points, time):
    def data_value(value, good):
        status = {} if good else {"StatusCode": {"Symbol": "Uncertain", "Code": 1 << 30}}
        return {"Value": value, "SourceTimestamp": format_time(time)} | status

    return [
        [{"NodeId": f"nsu=urn:a;s={n}", "DisplayName": "PV", "Value": data_value(v, good)} for n, v, good in points]
    ]


def telegraf(points, time):
    texts = {True: "The operation succeeded. StatusGood (0x0)", False: "No link. StatusBadNoCommunication (0x80310000)"}
    return [
        {
            "name": "opcua",
            "tags": {"host": "gw", "id": name},
            "fields": {"pv": v, "Quality": texts[good]},
            "timestamp": time,
        }
        for name, v, good in points
    ]


def sitewise(points, time):
    def entry(value, good, age):
        stamp = {"timeInSeconds": time - age, "offsetInNanos": 0}
        return {"quality": "GOOD" if good else "BAD", "timestamp": stamp, "value": {"doubleValue": value - age}}

    return [{"propertyAlias": n, "propertyValues": [entry(v, good, 0), entry(v, True, 1)]} for n, v, good in points]


def thingsboard(points, time):
    def entry(value, good, age):
        return {"ts": (time - age) * 1000, "values": {"pv": value - age if good else None}}

    return [{name: [entry(v, good, 0), entry(v, good, 1)] for name, v, good in points}]


def ignition(points, time):
    return [
        {"tagPath": name, "value": v, "qualityCode": 192 if good else -2_147_483_132, "timestamp": time * 1000}
        for name, v, good in points
    ]


def node_red(points, time):
    return [
        {
            "topic": name,
            "payload": v,
            "statusCode": {"value": 0 if good else UA_BAD},
            "sourceTimestamp": format_time(time),
        }
        for name, v, good in points
    ]


def highbyte(points, time):
    return [
        {"_name": name, "_model": "Loop", "_timestamp": time * 1000, "_quality": "Good" if good else "Bad", "pv": v}
        for name, v, good in points
    ]


def umh(points, time):
    return [{"timestamp_ms": time * 1000} | {name: v if good else None for name, v, good in points}]


ADDRESSES = {
    kepware: {"field": "values.v", "match": {"id": FLOW}},
    siemens: {"field": "vals.val", "match": {"id": FLOW}},
    siemens_series: {"field": "records.vals.val", "match": {"id": FLOW}},
    pubsub_reversible: {"field": f"Messages.Payload.{FLOW}.Value.Body", "match": {"DataSetWriterId": "4"}},
    pubsub_variants: {"field": f"Messages.Payload.{FLOW}.Body", "match": {"DataSetWriterId": "4"}},
    pubsub_verbose: {"field": f"Messages.Payload.{FLOW}.Value", "match": {"DataSetWriterId": "4"}},
    opc_publisher: {"field": "Value.Value", "match": {"NodeId": f"nsu=urn:a;s={FLOW}"}},
    telegraf: {"field": "fields.pv", "match": {"tags.id": FLOW}},
    sitewise: {"field": "propertyValues.value.doubleValue", "match": {"propertyAlias": FLOW}},
    thingsboard: {"field": f"{FLOW}.values.pv"},
    ignition: {"match": {"tagPath": FLOW}},
    node_red: {"field": "payload", "match": {"topic": FLOW}},
    highbyte: {"field": "pv", "match": {"_name": FLOW}},
    umh: {"field": FLOW},
}
each_gateway = pytest.mark.parametrize("gateway", ADDRESSES)


def stream(gateway, seconds=3):
    """The two tags change places from message to message."""
    points = [(FLOW, 70.5, True), (LEVEL, 25.5, True)]
    return [message for n in range(seconds) for message in gateway(points[:: (-1) ** n], NOON + 10 * n)]


@each_gateway
def test_a_tag_has_its_own_value_quality_and_stamp(gateway):
    topic = Topic({"A": ADDRESSES[gateway]})
    assert [sample[1:3] for sample in topic.samples(*stream(gateway))] == [(70.5, NOON + 10 * n) for n in range(3)]
    assert topic.values(*gateway([(LEVEL, 25.5, False), (FLOW, 70.5, True)], NOON)) == [70.5]
    assert topic.values(*gateway([(LEVEL, 25.5, True), (FLOW, 70.5, False)], NOON)) == [None]
    assert topic.values(*gateway([(LEVEL, 25.5, False)], NOON)) == []
    assert topic.refusals == []


@each_gateway
def test_check_finds_nothing_wrong_with_a_sound_tag(gateway):
    row = Topic({"A": ADDRESSES[gateway]}).check(*stream(gateway))["A"]
    assert (row.value, row.stamp, row.problem) == (70.5, NOON + 20, "")
    assert "stamp from '" in row.note


@pytest.mark.parametrize("gateway", [each for each, address in ADDRESSES.items() if FLOW in str(address.get("match"))])
def test_a_tag_without_its_match_is_noticed(gateway):
    topic = Topic({"A": ADDRESSES[gateway] | {"match": None}})
    (key,) = ADDRESSES[gateway]["match"]
    assert f"choose one with 'match: {{{key}: ...}}'" in topic.check(*stream(gateway, 1))["A"].problem
    assert topic.values(*stream(gateway))[-1] is None


@each_gateway
@pytest.mark.parametrize("seconds", [1, 3])
def test_each_listed_address_reads_the_value_of_its_row(gateway, seconds):
    rows = list(topic_rows(Topic({}).spec, "t", stream(gateway, seconds), "read"))
    assert {"topic": "t"} | ADDRESSES[gateway] in [row.keys for row in rows]
    assert {70.5, 25.5} <= {row.value for row in rows}
    for row in rows:
        assert (
            Topic({"BATCH" if row.type == "text" else "A": row.keys}).values(*stream(gateway, seconds))[-1] == row.value
        )


def listed(*messages):
    return [(row.keys.get("field"), row.keys.get("match")) for row in topic_rows(Topic({}).spec, "t", messages, "read")]


def test_a_listing_takes_positions_only_where_no_key_tells_values_apart():
    assert listed({"d": [{"v": 1}, {"v": 2}], "e": [3]}) == [("d.0.v", None), ("d.1.v", None), ("e.0", None)]
    assert ("v", {"k": "b"}) in listed([{"k": "a", "v": 1}, {"k": "b", "v": 2}])
    assert ("v", {"id": "2"}) in listed([{"id": 1, "v": 1}, {"id": 2, "v": 2}])


@pytest.mark.parametrize(
    "beside",
    [lambda n: {"id": n}, lambda n: {"id": f"m{n}"}, lambda n: {"mode": "auto" if n < 3 else "manual"}],
)
def test_a_counter_or_a_mode_needs_no_match(beside):
    messages = [{"value": 10.5 * n} | beside(n) for n in range(6)]
    assert listed(*messages)[0] == (None, None)
    assert Topic({"A": {}}).check(*messages)["A"].problem == ""


def test_check_notices_mixing_under_any_key():
    messages = [{"k": name, "value": value + n / 10} for n in range(3) for name, value in (("a", 70), ("b", 25))]
    assert "whose k is 'a' and 'b'" in Topic({"A": {}}).check(*messages)["A"].problem


@pytest.mark.parametrize(
    ("address", "problem"),
    [
        ({"field": "value.v"}, "no field 'value.v'; did you mean 'values.v'?"),
        ({"field": "values"}, "it holds a list; choose a field in it: values.id, values.v"),
        ({"match": {"ID": FLOW}}, "has the key 'ID'; did you mean 'id'?"),
        ({"match": {"id": "Line1.FI1O1"}}, f"did you mean '{FLOW}'?"),
        ({"match": {"id": LEVEL}}, "its 'q' is false"),
        ({"quality_field": "qq"}, "no 'qq', its quality_field; did you mean 'q'?"),
    ],
)
def test_check_says_what_to_mend(address, problem):
    base = ADDRESSES[kepware] if address.get("field") != "values" else {}
    messages = kepware([(FLOW, 70.5, True), (LEVEL, 25.5, False)], NOON)
    assert problem in Topic({"A": base | address}).check(*messages)["A"].problem


def test_check_notices_tags_with_one_address():
    assert "LAB2 reads the same topic and field" in Topic({"LAB1": {}, "LAB2": {}}).check()["LAB1"].problem
    assert "B reads the same" in Topic({"A": {}, "B": {}}).check({"name": "a", "value": 1})["A"].problem
    assert Topic({"A": {}, "B": {}}).check(b"1")["A"].problem == ""  # one signal may serve two units
