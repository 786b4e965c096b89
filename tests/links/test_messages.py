import json
import math
import random
from zoneinfo import ZoneInfo

import pytest

from estimand.links.mqtt.messages import MAX_JSON_DEPTH, MAX_PAYLOAD_BYTES, read_content
from estimand.links.mqtt.quality import SourceQuality
from estimand.store.lab_sources import LabMessage
from estimand.times import format_time
from tests.support.links import mutations
from tests.support.messages import NOON, Topic

BERLIN = ZoneInfo("Europe/Berlin")


def samples(payload, zone=None, **address):
    return Topic({"A": address}, zone=zone).samples(payload)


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
    assert {payload: Topic({"BATCH": {}}).values(payload)[0] for payload in ids} == ids


@pytest.mark.parametrize(
    ("field", "message", "values"),
    [
        ("a.b", {"a": {"b": 1}}, [1]),
        ("a.b", {"a": {"b": 1}, "a.b": 2}, [2]),
        ("a.b", {"a": 1}, []),
        ("a.b", b"1", []),
        ("a.b.c.d", {"a": {"b": 0}, "a.b": {"c.d": 3}}, [3]),
        ("a.1", {"a": [4, 5]}, [5]),
        ("a.2", {"a": [4, 5]}, []),
        ("1.0.v", [[{"v": 1}], [{"v": 2}]], [2]),
        ("a.40001", {"a": [{"40001": 6}]}, [6]),
        ("value", [{"value": 7}, {"other": 8}, 9, None], [7]),
        ("value", [], []),
    ],
)
def test_fields_are_found_by_key_path_or_position(field, message, values):
    assert Topic({"A": {"field": field}}).values(message) == values


@pytest.mark.parametrize(
    ("match", "values"),
    [
        ({"id": "7"}, [1]),
        ({"id": "08"}, [2]),
        ({"id": "8"}, []),
        ({"on": "True"}, [2]),
        ({"unit": "U1", "id": "7"}, [1]),
        ({"unit": "U2", "id": "7"}, []),
        ({"meta.site": "S", "id": "08"}, [2]),
    ],
)
def test_a_match_is_on_any_object_on_the_way(match, values):
    message = {
        "unit": "U1",
        "id": 7,
        "meta": {"site": "S"},
        "d": [{"id": 7.0, "v": 1}, {"id": "08", "on": True, "v": 2}],
    }
    assert Topic({"A": {"field": "d.v", "match": match}}).values(message) == values


def test_an_outer_object_may_match_where_an_inner_has_the_same_key():
    topic = Topic({"A": {"field": "d.0.v", "match": {"name": "R1"}}})
    assert topic.values(*({"name": name, "d": [{"name": "pH", "v": 7}]} for name in ("R1", "R2"))) == [7]


GOOD = [
    *({"q": code} for code in (True, "true", 192, 216.0, "192", "0xC0", 0x12C0, "Good", None, "")),
    *({"StatusCode": code} for code in (0, 0x0096_0000, 0x480, "Good", {}, {"value": 0}, "Good (0x00000000)")),
    *({"status": code} for code in (0, 1, 503, "OK", "Running", "no error", "default", [1], {"fan": "failed"})),
    *({"qc": 2}, {"qc": 3}, {"Questionable": False}, {"isGood": 1}, {"other_quality": "Bad"}, {"x": {"q": 0}}),
    *({"q": 12.5}, {"quality": "premium"}, {"t": 21.5}, {"time": "long"}, {"ts": 123_456_789}, {"ts": 0}),
]
BAD = [
    *({"Q": code} for code in (False, "FALSE", 0, 24, 64, "0", 500, 516, -2_147_483_136, 0x8000_0000, "Bad_Stale")),
    *({"status_code": code} for code in (0x8000_0000, 0x4090_0000, "0x80310000", "BadTimeout", {"_value": 1 << 31})),
    *({"status": code} for code in (False, "offline", "SensorFault", "Comm Fail", 0x8031_0000, {"Code": 1 << 30})),
    *({"isValid": False}, {"is_bad": True}, {"OpcQuality": 0}, {"dataQuality": "bad"}, {"qual": 24}),
    *({"qc": 0}, {"qc": 1}, {"Questionable": True}, {"valid": "no"}, {"value_quality": "Uncertain"}),
    *({"quality": {"name": "Error_Configuration"}}, {"q": True, "status": "Error"}, {"tags": {"Quality": "Bad"}}),
]


@pytest.mark.parametrize(("beside", "value"), [(each, 1) for each in GOOD] + [(each, None) for each in BAD], ids=str)
def test_a_quality_counts_beside_the_value_or_around_it(beside, value):
    assert [(sample.value, sample.stamp) for sample in samples({"value": 1} | beside)] == [(value, None)]
    assert samples({"value": {"x1": 1}} | beside, field="value.x1")[0].value == value


def test_a_key_shows_by_its_values_whether_it_is_a_quality():
    def read(key, *codes):
        return Topic({"A": {}}).values(*({"value": 1, key: code} for code in codes))

    assert read("status", "Heating", "OK", "Drifting", "Running", "OK") == [1, 1, None, 1, 1]
    assert read("q", 12.5, 12, 0) == [1, 1, 1]
    assert read("q", 192, 100, 12.5, 0) == [1, None, 1, None]


@pytest.mark.parametrize(
    ("key", "codes", "values"),
    [
        ("probe_ok", [True, False, 1, 0, "yes", "no", "Drifting"], [1, None, 1, None, 1, None, None]),
        ("status", [0, 3, 1 << 31], [1, None, None]),
        ("status", [192, 0], [1, None]),
        ("error", [False, True, 0, 4], [1, None, 1, None]),
        ("Qual", [192, 0, 64], [1, None, None]),
    ],
)
def test_the_config_may_name_the_quality(key, codes, values):
    topic = Topic({"A": {"quality_field": key}})
    assert topic.values(*({"value": 1, key: code, "q": False} for code in codes)) == values


def test_the_config_may_list_good_codes():
    topic = Topic({"A": {"quality_field": "status"}, "B": {"field": "b"}}, good_quality=("1", "0x", "Heating"))
    assert topic.values(*({"value": 5, "status": code} for code in (1, 0, "heating"))) == [5, None, 5]
    assert topic.values({"b": 5, "q": 1}) == [None]  # OPC DA's numbers keep their meaning


def test_a_key_that_is_turned_off_or_read_as_a_tag_is_no_quality_or_stamp():
    message = {"value": 1, "q": 0, "t": NOON}
    assert samples(message, quality_field="none", time_field="none")[0][:3] == ("A", 1, None)
    topic = Topic({"A": {}, "FLOW": {"field": "q"}, "TOTAL": {"field": "t"}})
    assert sorted(sample[:3] for sample in topic.samples(message)) == [
        ("A", 1, None),
        ("FLOW", 0, None),
        ("TOTAL", NOON, None),
    ]


def test_a_quality_that_is_read_as_a_tag_still_guards_other_objects():
    topic = Topic({"A": {"field": "d.v", "match": {"id": "a"}}, "B": {"field": "d.q", "match": {"id": "b"}}})
    assert topic.values({"d": [{"id": "a", "v": 1, "q": False}]}) == [None]


@pytest.mark.parametrize(
    "key", ["time", "T", "ts", "_timestamp", "timestamp_ms", "SourceTimestamp", "value_time", "t_stamp"]
)
@pytest.mark.parametrize("time", ["2023-11-14T22:13:20Z", "14.11.2023 23:13:20", NOON, f"{NOON}000", NOON * 10**9])
def test_times_come_in_several_forms(key, time):
    assert samples({"value": 1, key: time}, BERLIN)[0].stamp == NOON


def test_the_nearest_stamp_counts_unless_the_config_names_one():
    message = {"time": NOON + 1, "at": NOON + 2, "d": [{"v": 1, "ServerTimestamp": NOON + 3, "SourceTimestamp": NOON}]}
    names = {None: NOON, "at": NOON + 2, "d.ServerTimestamp": NOON + 3, "d.0.ServerTimestamp": NOON + 3, "gone": None}
    assert {name: samples(message, field="d.v", time_field=name)[0].stamp for name in names} == names


@pytest.mark.parametrize("form", ["2023-11-14 23:13:{}", "23:13:{} on day 318 of 2023"])
def test_a_stamp_that_is_no_instant_still_shows_a_repeat(form):
    messages = [{"value": 1, "timestamp": form.format(second)} for second in (20, 21, 21, 21, 22)]
    assert [sample[1:3] for sample in Topic({"A": {}}).samples(*messages)] == [(1, None)] * 3


@pytest.mark.parametrize(
    ("message", "address", "data_clock", "cause"),
    [
        ({"value": 1, "time": "2023-11-14 23:13:20"}, {}, False, "no UTC offset"),
        ({"value": 1, "ts": "2023-11-14 23:13:20"}, {}, True, "no UTC offset"),
        ([{"value": 1, "ts": f"2023-11-14 23:13:2{n}"} for n in (1, 0)], {}, False, "no UTC offset"),
        ({"value": 1, "at": "noon"}, {"time_field": "at"}, False, "'at': 'noon' is not a time"),
    ],
)
def test_a_stamp_that_is_needed_must_be_readable(message, address, data_clock, cause):
    topic = Topic({"A": address}, data_clock=data_clock)
    assert topic.samples(message) == []
    assert cause in topic.refusals[0]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_a_buffer_is_read_in_the_order_of_its_stamps(order):
    message = [{"id": 100 + n, "value": n, "ts": NOON + n, "q": n != 1} for n in order]
    assert Topic({"A": {}}).values(message) == [2]
    assert Topic({"A": {}}, data_clock=True).values(message) == [0, None, 2]


def test_values_with_one_stamp_keep_the_order_of_their_buffer():
    oldest_first = [{"value": value, "ts": NOON + second} for value, second in enumerate((0, 1, 1))]
    assert Topic({"A": {}}).values(oldest_first, oldest_first[::-1]) == [2, 2]


@pytest.mark.parametrize(
    ("message", "match"),
    [
        ([{"id": "a", "value": 1, "t": NOON}, {"id": "b", "value": 2, "t": NOON + 1}], None),
        ([{"id": 1, "value": 1}, {"id": 2, "value": 2}], None),
        ([{"value": 1}, {"value": 2}], None),
        ([{"id": "a", "part": "PV", "value": 1}, {"id": "a", "part": "SP", "value": 2}], {"id": "a"}),
    ],
)
def test_a_tag_that_fits_several_things_in_a_message_is_bad(message, match):
    topic = Topic({"A": {"match": match}})
    assert topic.values(message) == [None]
    assert "choose one with 'match" in topic.refusals[0]


def test_a_tag_is_bad_while_names_take_turns_on_its_topic():
    turns = [{"name": name, "value": value} for name, value in [("a", 1), ("b", 2)] * 3]
    topic = Topic({"A": {}})
    assert topic.values(*turns) == [1, None, None, None, None, None]
    assert "whose name is 'a' and 'b'" in topic.refusals[0]
    assert topic.values(*turns[:1] * 101)[-2:] == [None, 1]
    assert None not in Topic({"A": {"match": {}}}).values(*turns)


@pytest.mark.parametrize("key", ["id", "tag"])
def test_the_first_value_under_another_name_is_not_used(key):
    messages = [{key: name, "value": value} for name, value in [("FI101", 1)] * 2 + [("TI102", 2)] * 3]
    assert Topic({"A": {}}).values(*messages) == [1, 1, None, 2, 2]


def test_a_name_that_never_comes_back_soon_stops_counting():
    assert set(Topic({"A": {}}).values(*({"value": 1, "key": f"k{n}"} for n in range(50)))[17:]) == {1}


@pytest.mark.parametrize(
    "beside", [lambda n: {"id": n % 256}, lambda n: {"id": f"m{n}"}, lambda n: {"measurement": n % 2}]
)
def test_a_counter_is_no_name(beside):
    assert set(Topic({"A": {}}).values(*({"value": 1} | beside(n) for n in range(600)))) == {1}


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b'{"value": 1', "neither a bare value nor JSON"),
        (b'{"a":' * (MAX_JSON_DEPTH + 1) + b"1" + b"}" * (MAX_JSON_DEPTH + 1), "nested more than"),
        (b"[" * MAX_PAYLOAD_BYTES, "neither a bare value nor JSON"),
        (b"1" * (MAX_PAYLOAD_BYTES + 1), "larger than 256 KiB"),
    ],
    ids=range(4),
)
def test_an_unusable_message_is_refused_with_its_cause(payload, cause):
    with pytest.raises(ValueError, match=cause):
        read_content(payload)


def test_nesting_up_to_the_limit_is_read():
    payload = b'{"x": [], "a":' * (MAX_JSON_DEPTH - 1) + b'{"a": 1}' + b"}" * (MAX_JSON_DEPTH - 1)
    assert samples(payload, field=".".join("a" * MAX_JSON_DEPTH))[0].value == 1


def test_the_quick_way_gives_the_samples_of_the_general_one():
    parts = {"a": [1, "x"], "b": [{"c": 2}, {"c": 3, "q": 0}, {"c": 3, "t": NOON}, [{"c": 4}], 5], "b.c": [6]}
    parts |= {"ts": [NOON + 1, 7, "2023-11-14 23:13:20"], "time": [NOON + 2], "a_q": [0], "status": ["OK", "Odd"]}
    chance = random.Random(2)
    messages = [{key: chance.choice(parts[key]) for key in parts if chance.random() < 0.4} for _ in range(2000)]
    tags = {"A": {"field": "a"}, "C": {"field": "b.c"}}
    quick, general = Topic(tags), Topic(tags | {"NEVER": {"field": "n", "match": {"k": "v"}}})
    for message in messages:
        message["name"] = "n"
        assert sorted(quick.samples(message)) == sorted(general.samples(message)), message


def labs(message, **address):
    topic = Topic({"LAB": address})
    return [result.message[1:] for result in topic.results(message)], " ".join(topic.refusals)


def test_a_lab_has_the_times_that_it_gives():
    assert labs({"value": 1, "sampled": NOON, "reported": NOON + 1, "ts": NOON + 2}) == ([(1, NOON, NOON + 1)], "")
    assert (
        labs({"value": 1, "time": NOON}) == labs({"value": 1, "at": NOON}, time_field="at") == ([(1, None, NOON)], "")
    )
    for message in ({"value": True}, {"value": None}, {"value": math.nan}, {"value": 1, "sampled": "yesterday"}):
        results, refusal = labs(message)
        assert not results
        assert "is not a" in refusal


def test_a_labs_times_have_other_usual_names():
    assert labs({"value": 1, "sampled_at": NOON, "reportedAt": NOON + 1}) == ([(1, NOON, NOON + 1)], "")
    assert labs({"value": 1, "sample_time": 30}) == ([(1, None, None)], "")
    assert "no UTC offset" in labs({"value": 1, "SampleTime": "2023-11-14 23:13"})[1]


@pytest.mark.parametrize("key", ["point", "Location"])
def test_the_results_of_two_sample_points_are_not_merged(key):
    message = [{key: "top", "value": 1, "sampled": NOON}, {key: "bottom", "value": 9, "sampled": NOON + 600}]
    assert labs(message)[0] == []
    assert labs(message, match={key: "top"}) == ([(1, NOON, None)], "")


def test_a_message_may_hold_many_results():
    def sample(number, *results):
        return {"id": f"S{number}", "Sampled": NOON + number, "results": [{"test": t, "value": v} for t, v in results]}

    message = [sample(2, ("FBP", 2), ("RVP", 9), ("FBP", 2.5)), sample(1, ("FBP", 1)), sample(3, ("FBP", "lost"))]
    results, refusal = labs(message, field="results.value", match={"test": "FBP"})
    assert results == [(1, NOON + 1, None), (2, NOON + 2, None), (2.5, NOON + 2, None)]
    assert "'lost' of LAB is not a number" in refusal
    assert labs(message, field="results.value") == (
        [],
        "LAB: it would mix the values whose test is 'FBP' and 'RVP'; choose one with 'match: {test: ...}'",
    )


@pytest.mark.parametrize(
    ("status", "quality"),
    [("Approved", "GOOD"), ("Revised", "GOOD"), ("Pending", "BAD"), ("REJECTED", "WITHDRAWN"), ("Void", "WITHDRAWN")],
)
def test_a_result_has_its_status(status, quality):
    (result,) = Topic({"LAB": {}}).results({"value": 1, "sampled": NOON, "status": status})
    assert (result.message, result.quality.quality) == (LabMessage("LAB", 1, NOON), SourceQuality[quality])


def test_fuzzed_messages_give_sound_values_or_a_refusal():
    seeds = [b"-1.5e3", b'{"value": 1.25, "time": "9999-12-31T23:59:59-12:00", "x": [{"y": null}]}']
    seeds += [b'{"value": "\\ud800", "time": "0001-01-01T00:00:00"}', b'{"value": 2e300, "sampled": 1700000000000}']
    seeds += [b'[{"id": "a", "value": "1,5", "q": {"Code": 1e999}, "ts": {"seconds": 17e8}}, {"status": "0x40"}]']
    seeds += [b'{"value": 3, "t": "14.11.2023 11:13:20 PM +01:00", "tags": {"id": [], "q": NaN}, "Type": {}}']
    topic, read = Topic({"A": {}, "BATCH": {}, "LAB": {}}, zone=ZoneInfo("Asia/Tokyo")), 0
    for payload in mutations(seeds, 20_000, random.Random(1)):
        try:
            content = read_content(payload)
        except ValueError:
            continue
        for tag, value, stamp, *_ in topic.samples(payload):
            assert value is None or (value.isprintable() if tag == "BATCH" else math.isfinite(value))
            assert stamp is None or format_time(stamp)
            if tag == "A" and value is not None and payload.startswith(b"{") and not isinstance(content["value"], str):
                assert value == float(json.loads(payload)["value"])
        for result in topic.results(payload):
            assert result.quality.cause or math.isfinite(result.message.value)
            read += 1
    assert 200 < read < 10_000


@pytest.mark.parametrize(("text", "number"), [("<0.1", 0.05), (" > 50", 50), ("0,450", 0.45), ("≤ 1,5", 0.75)])
def test_a_result_may_be_written_as_a_lab_writes_it(text, number):
    assert labs({"value": text}) == ([(number, None, None)], "")


@pytest.mark.parametrize("text", ["1,234", "1,2,3", "(5)", "<", "<<1"])
def test_an_ambiguous_result_is_refused(text):
    assert labs({"value": text}) == ([], f"the result {text!r} of LAB is not a number")


@pytest.mark.parametrize(
    ("field", "beside", "value"),
    [
        ("value", {"success": False}, None),
        ("value", {"success": True, "stale": False}, 1.5),
        ("flow", {"stale": True}, None),
        ("value", {"error": True}, None),
        ("value", {"error": 1, "good": 0}, 1.5),
        ("speed", {"error": True, "good": False}, 1.5),
        ("v", {"tagQuality": "Bad"}, None),
        ("flow", {"flowQuality": "Bad"}, None),
        ("steamQuality", {"steamQuality_status": "Bad"}, None),
        ("flow", {"tempQuality": "Bad"}, 1.5),
        ("value", {"quality": "Last Known Value"}, None),
    ],
)
def test_flags_and_compound_keys_are_qualities(field, beside, value):
    assert Topic({"A": {"field": field}}).values({field: 1.5} | beside) == [value]


@pytest.mark.parametrize(
    ("beside", "value", "quality"),
    [
        ({"qualifier": "<"}, 0.617, SourceQuality.GOOD),
        ({"spec_operator": "<"}, 1.234, SourceQuality.GOOD),
        ({"approved": False}, 1.234, SourceQuality.BAD),
        ({"status": "Not Approved"}, 1.234, SourceQuality.BAD),
        ({"rejected": True}, 1.234, SourceQuality.WITHDRAWN),
        ({"resultStatus": "Rejected"}, 1.234, SourceQuality.WITHDRAWN),
    ],
)
def test_a_lims_marks_a_result_in_fields_of_its_own(beside, value, quality):
    (result,) = Topic({"LAB": {}}, decimal="comma").results({"value": 1.234} | beside)
    assert (result.message.value, result.quality.quality) == (value, quality)


@pytest.mark.parametrize(
    ("times", "sampled"),
    [
        ({"SAMPLED_DATE": format_time(NOON)}, NOON),
        ({"collectionTime": NOON}, NOON),
        ({"sampleDate": "2023-11-14"}, None),
        ({"sampleDate": "2023-11-14T00:00:00Z", "sampleTime": "06:00"}, None),
    ],
)
def test_a_sample_date_counts_only_with_its_time_of_day(times, sampled):
    (result,) = Topic({"LAB": {}}, zone=BERLIN).results({"value": 1} | times)
    assert result.message.sampled == sampled
