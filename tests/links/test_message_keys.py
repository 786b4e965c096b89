"""Which keys of a message speak of its value, and which only have a like name."""

from types import SimpleNamespace
from unittest.mock import Mock
from zoneinfo import ZoneInfo

import pytest

from estimand.links.health import LinkHealth
from estimand.links.mqtt.inputs import LabRouter
from estimand.links.mqtt.quality import SourceQuality
from tests.support.messages import NOON, Topic, payload

BERLIN = ZoneInfo("Europe/Berlin")
ISO = "2023-11-14T22:13:20Z"
GOOD, BAD = "The operation succeeded. StatusGood (0x0)", "No link. StatusBadNoCommunication (0x80310000)"


def read(message, field="value"):
    return [sample[1:3] for sample in Topic({"A": {"field": field}}, zone=BERLIN).samples(message)]


@pytest.mark.parametrize(
    "beside",
    [
        *({key: ISO} for key in ("timestampUtc", "utc_time", "UTCTimestamp", "sourceTimestampUtc", "measuredAt")),
        *({key: NOON * 1000} for key in ("time_ms", "epochMs", "unixTime", "source_ts", "flow_timestamp_ms")),
        {"timestampUtc": "2023-11-14 22:13:20"},
        {"timeLocal": "2023-11-14 23:13:20"},
        {"timeLocal": "2023-11-14 17:13:20", "timeUtc": "2023-11-14 22:13:20"},
        {"time": NOON, "timestampUtc": NOON - 9},
        {"ts": NOON, "meta": {"timestamp": NOON - 9}},
        {"properties": {"timestamp": ISO}},
    ],
    ids=str,
)
def test_a_stamps_key_may_say_how_it_is_written(beside):
    assert read({"flow": 1.5} | beside, "flow") == [(1.5, NOON)]


@pytest.mark.parametrize(
    ("field", "beside"),
    [
        ("value", {"properties": {"Quality": {"type": "Int32", "value": 500}}}),
        ("value", {"Metadata": {"quality": "Bad"}}),
        ("flow", {"attributes": {"q": False}}),
        ("value", {"status": {"value": "Bad", "timestamp": ISO}}),
        ("pH", {"pHQuality": "Bad"}),
        ("Flow", {"flow_quality": 0}),
    ],
    ids=str,
)
def test_a_quality_may_stand_in_an_object_of_its_own_or_be_spelt_otherwise(field, beside):
    assert read({field: 1.5} | beside, field) == [(None, None)]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("value", {"value": 1.5, "startTime": ISO, "runTime": NOON, "endTimeUtc": ISO, "batch_start_time_ms": NOON}),
        ("value", {"value": 1.5, "time_ms": 2_000_000_000, "seconds": NOON, "sTime": ISO}),
        ("value", {"value": 1.5, "productQuality": "Bad", "batch": {"status": "Failed", "time": ISO}}),
        ("batch", {"batch": 1.5, "batchStatus": "Pending", "batch_time": ISO}),
        ("pump", {"pump": 1.5, "pumpStatus": False}),
        ("dryer.temp", {"dryer": {"temp": 1.5}, "dryerStatus": False, "dryerTime": ISO}),
        ("weight", {"weight": 1.5, "rejected": True, "approved": False}),
        ("F.Value", {"F": {"Value": 1.5}, "Status": {"Value": False, "SourceTimestamp": ISO}}),
    ],
    ids=str,
)
def test_a_like_name_makes_no_value_bad_or_stale(field, message):
    assert read(message, field) == [(1.5, None)]


def test_a_tags_name_may_hold_the_word_for_a_unit():
    assert read({"NS101": 1.5, "NS101_timestamp": ISO}, "NS101") == [(1.5, NOON)]


def telegraf(node, quality, name="opcua", **fields):
    return {"fields": {"Quality": quality} | fields, "name": name, "tags": {"host": "h", "id": node}, "timestamp": NOON}


@pytest.mark.parametrize("match", [None, {"tags.id": "i=2"}, {"tags.host": "h"}], ids=str)
def test_a_bad_quality_without_the_field_goes_to_the_tag_of_its_node(match):
    topic = Topic({"A": {"field": "fields.flow", "match": match}})
    assert topic.values(telegraf("i=2", GOOD, flow=1.5)) == [1.5]
    assert topic.values(telegraf("i=3", BAD), telegraf("i=2", GOOD), telegraf("i=2", BAD, level=3)) == []
    assert topic.values(telegraf("i=2", BAD), telegraf("i=2", GOOD, flow=2.5)) == [None, 2.5]
    assert topic.values([telegraf("i=2", GOOD, flow=3.5), telegraf("i=3", BAD)]) == [3.5]


def test_a_node_is_known_by_the_match_or_by_all_its_last_names():
    matched = Topic({"A": {"field": "fields.flow", "match": {"tags.id": "i=2"}}})
    assert matched.values(telegraf("i=2", BAD)) == [None]
    assert "StatusBad" in matched.check(telegraf("i=2", BAD))["A"].problem
    messages = telegraf("i=2", BAD), telegraf("i=2", GOOD, flow=1.5), telegraf("i=2", BAD, name="other_server")
    assert Topic({"A": {"field": "fields.flow"}}).values(*messages) == [1.5]


def test_an_error_code_in_place_of_a_value_is_a_bad_sample():
    topic = Topic({"A": {"field": "values.flow"}})
    messages = [({"flow": 1.5}, {}), ({"flow": 2.5}, {"level": 3002}), ({"level": 1}, {"flow": 3002}), ({}, {})]
    assert topic.values(*({"values": values, "errors": errors} for values, errors in messages)) == [1.5, 2.5, None]
    topic = Topic({"A": {"field": "tags.value", "match": {"name": "flow"}}})
    instead = {"error": 3002}, {"isNull": True}, {"error": 0}
    assert topic.values(*({"tags": [{"name": "flow"} | each]} for each in instead)) == [None, None]
    assert Topic({"A": {}}).values(*instead) == [None, None]


@pytest.mark.parametrize(
    ("status", "listed", "quality", "note"),
    [
        ("X", (), "WITHDRAWN", "not used, since its 'status' is 'X'"),
        ("R", (), "BAD", "good_quality"),
        ("R", ("R",), "GOOD", "quality from 'status'"),
        ("P", (), "GOOD", "'P', which could be good or bad"),
        ("P", ("A",), "BAD", "not used"),
    ],
)
def test_a_status_of_one_letter_is_heeded_or_shown(status, listed, quality, note):
    topic, message = Topic({"LAB": {}}, good_quality=listed), {"value": 1, "status": status}
    assert topic.results(message)[0].quality.quality is SourceQuality[quality]
    assert note in topic.check(message)["LAB"].note
    assert Topic({"A": {}}).values(message) == [1]


def test_the_log_says_that_a_result_with_an_unknown_status_is_used(caplog):
    inbox = Mock()
    message = SimpleNamespace(topic="t", payload=payload({"value": 1, "status": "P"}), qos=0, retain=False)
    LabRouter(Topic({"LAB": {}}).spec, inbox, LinkHealth("c")).on_message(Mock(), message)
    assert inbox.put.call_count == 1
    assert "a result of LAB is used, but its 'status' is 'P', which could be good or bad" in caplog.text


def test_a_results_sample_may_be_an_object_beside_it():
    message = {"value": 1, "sample": {"status": "Cancelled", "sampledUtc": "2023-11-14 22:13:20"}}
    (result,) = Topic({"LAB": {}}, zone=BERLIN).results(message)
    assert (result.message.sampled, result.quality.quality) == (NOON, SourceQuality.WITHDRAWN)
