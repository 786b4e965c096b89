import json
import math
import random
from contextlib import suppress
from zoneinfo import ZoneInfo

import pytest

from estimand.config.protocols.mqtt import MqttAddress
from estimand.links.mqtt.messages import MAX_JSON_DEPTH, MAX_PAYLOAD_BYTES, read_fields, read_lab, read_samples
from estimand.links.spec import TagSource
from estimand.store.lab_sources import LabMessage
from estimand.times import format_time
from tests.support.links import mutations

NOON = 1_700_000_000
NUMBER = TagSource("A", MqttAddress(topic="t"))
BATCH = TagSource("BATCH", MqttAddress(topic="t"), is_text=True)


def samples(payload, source=NUMBER, zone=None):
    return read_samples(read_fields(payload), [source], zone, False)


@pytest.mark.parametrize(
    ("value", "payloads"),
    [
        (1.5, [b"1.5", b" 1.5\r\n", b"+15e-1", b'"1.5"', b'{"value": "1.5"}', b'\xef\xbb\xbf{"value": 1.5, "x": NaN}']),
        (1.0, [b"true", b"TRUE", b'{"value": true}']),
        (None, [b"", b"Bad", b"NaN", b"-inf", b"1e999", b"1,500", b"1_5", b"null", b'{"value": null}']),
        (None, [b'{"value": NaN}', b'{"value": Infinity}', b'{"value": [1]}', b'{"value": 1%s}' % (b"0" * 400)]),
    ],
)
def test_a_value_is_a_finite_number_or_a_bad_sample(value, payloads):
    assert [samples(payload)[0].value for payload in payloads] == [value] * len(payloads)


def test_a_batch_id_stays_text():
    ids = {b"0123": "0123", b"1e5": "1e5", b"7.0": "7", b'{"value": 7}': "7", b"0": "", b"": "", b"false": ""}
    ids |= {b'{"value": "B7\\u0000\\u0000"}': "B7", b'{"value": "a\\nb"}': None, b'{"value": null}': None}
    assert {payload: samples(payload, BATCH)[0].value for payload in ids} == ids


def test_fields_are_found_by_key_or_path():
    nested = TagSource("A", MqttAddress(topic="t", field="a.b"))
    assert samples(b'{"a": {"b": 1}}', nested)[0].value == 1
    assert samples(b'{"a": {"b": 1}, "a.b": 2}', nested)[0].value == 2
    assert samples(b'{"a": 1}', nested) == samples(b"1", nested) == []


@pytest.mark.parametrize("time", ["2023-11-14T22:13:20Z", "2023-11-14 23:13:20", NOON, 1000 * NOON])
def test_times_come_in_several_forms(time):
    assert samples(json.dumps({"value": 1, "time": time}).encode(), zone=ZoneInfo("Europe/Berlin"))[0].stamp == NOON


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b'{"value": 1, "time": "2023-11-14 23:13:20"}', "no UTC offset"),
        (b'{"value": 1', "neither a bare value nor JSON"),
        (b"[1]", "JSON list"),
        (b'{"a":' * (MAX_JSON_DEPTH + 1) + b"1" + b"}" * (MAX_JSON_DEPTH + 1), "nested more than"),
        (b"[" * MAX_PAYLOAD_BYTES, "neither a bare value nor JSON"),
        (b"1" * (MAX_PAYLOAD_BYTES + 1), "larger than 256 KiB"),
    ],
    ids=range(6),
)
def test_an_unusable_message_is_refused_with_its_cause(payload, cause):
    with pytest.raises(ValueError, match=cause):
        samples(payload)


def test_nesting_up_to_the_limit_is_read():
    payload = b'{"x": [], "a":' * (MAX_JSON_DEPTH - 1) + b'{"a": 1}' + b"}" * (MAX_JSON_DEPTH - 1)
    assert samples(payload, TagSource("A", MqttAddress(topic="t", field=".".join("a" * MAX_JSON_DEPTH))))[0].value == 1


def test_a_lab_has_the_times_that_it_gives():
    assert read_lab({"value": 1, "sampled": NOON, "reported": NOON + 1}, NUMBER, None) == LabMessage(
        "A", 1, NOON, NOON + 1
    )
    assert read_lab({"value": 1, "time": NOON}, NUMBER, None) == LabMessage("A", 1, None, NOON)
    for fields in ({"value": True}, {"value": None}, {"value": math.nan}, {"value": 1, "sampled": "yesterday"}):
        with pytest.raises(ValueError, match="is not a"):
            read_lab(fields, NUMBER, None)


def test_fuzzed_messages_give_sound_values_or_a_refusal():
    seeds = [b"-1.5e3", b'{"value": 1.25, "time": "9999-12-31T23:59:59-12:00", "x": [{"y": null}]}']
    seeds += [b'{"value": "\\ud800", "time": "0001-01-01T00:00:00"}', b'{"value": 2e300, "sampled": 1700000000000}']
    read = 0
    for payload in mutations(seeds, 20_000, random.Random(1)):
        with suppress(ValueError):
            fields = read_fields(payload)
            for tag, value, stamp, *_ in read_samples(fields, [NUMBER, BATCH], ZoneInfo("Asia/Tokyo"), False):
                assert value is None or (value.isprintable() if tag == "BATCH" else math.isfinite(value))
                assert stamp is None or format_time(stamp)
                if tag == "A" and value is not None and payload.startswith(b"{"):
                    assert value == float(json.loads(payload)["value"])
            if lab := read_lab(fields, NUMBER, None):
                assert math.isfinite(lab.value)
                read += 1
    assert 200 < read < 10_000


@pytest.mark.parametrize(("text", "number"), [("<0.1", 0.05), (" > 50", 50), ("0,450", 0.45), ("≤ 1,5", 0.75)])
def test_a_result_may_be_written_as_a_lab_writes_it(text, number):
    assert read_lab({"value": text}, NUMBER, None).value == number


@pytest.mark.parametrize("text", ["1,234", "1,2,3", "(5)", "<", "<<1"])
def test_an_ambiguous_result_is_refused(text):
    with pytest.raises(ValueError, match="is not a number"):
        read_lab({"value": text}, NUMBER, None)
