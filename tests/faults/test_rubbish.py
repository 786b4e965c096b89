"""Malformed and oversized payloads at the running daemon. tests/links fuzzes each decoder by itself."""

import json
import random
import time

import pytest

from tests.support.daemon import STEADY, quality, seconds
from tests.support.processes import wait_until

pytestmark = pytest.mark.faults

COUNT = 10_000
EDGE = "spBv1.0/plant/NDATA/edge"
NOT_NUMBERS = ["NaN", "Infinity", "-1e999", "null", '"bad"', '"5,000"', "[5]", '{"a":5}', '""', "9" * 5000]
WRONG_TIMES = ['"2024-01-01T00:00"']
# Beside an input, such a key is taken for no stamp at all.
NOT_TIMES = ['"2024-13-01T00:00Z"', '"9999-12-31T23:59-23:00"', '"yesterday"', "-1", "1e400", "[]"]


def rubbish(rng, topic):
    """Never a usable value: where a number is readable, something else spoils the message."""
    key, time_key = ("value", "sampled") if topic == "lab" else (rng.choice("ABC"), "time")
    whole = json.dumps({key: rng.uniform(-50, 50), time_key: "2024-01-01T00:00:00Z"}).encode()
    at = rng.randrange(1, len(whole))
    match rng.randrange(8):
        case 0:
            return whole[:at]
        case 1:
            return whole[:at] + bytes([rng.choice([0, 1, 0xC0, 0xFF])]) + whole[at:]
        case 2:
            return b"\xff" + rng.randbytes(rng.randrange(300))
        case 3:
            return f'{{"{key}": {rng.choice(NOT_NUMBERS)}}}'.encode()
        case 4:
            times = WRONG_TIMES + NOT_TIMES if topic == "lab" else WRONG_TIMES
            return f'{{"{key}": 9, "{time_key}": {rng.choice(times)}}}'.encode()
        case 5:
            depth = rng.choice([17, 200, 5000])
            return f'{{"{key}": 9, "x": {"[" * depth}{"]" * depth}}}'.encode()
        case 6 if rng.random() < 0.05:
            return whole + b" " * rng.choice([300_000, 2_000_000])
        case _:
            return f"\x1b[2J\nERROR forged {rng.random()}".encode()


def test_rubbish_gives_no_crash_no_wrong_estimate_and_a_short_log(site, live, figure):
    site.add_sensor("edge")
    site.config["sensors"]["edge"]["inputs"] = [*STEADY, "SPARK"]
    site.config["tags"]["SPARK"] = {"connection": "broker", "topic": EDGE, "metric": "flow"}
    launched = time.time()
    site.start()
    began = seconds(live.next(status="good"))
    rng = random.Random(6)
    for _ in range(COUNT):
        topic = rng.choice(["in", "in", "lab", EDGE])
        live.publish(topic, rubbish(rng, topic))
    live.lab(quality(STEADY), began)
    wait_until(site.verdicts, 120)
    live.next(status="good")
    wait_until(lambda: site.metric("link_rejected_messages_total") > 0.8 * COUNT)  # labs can overtake the others
    rejected = site.metric("link_rejected_messages_total")
    assert site.metric("link_connects_total") == 1
    assert site.stop() == 0

    scans = [one for one in site.recorded("edge") if one.reading]
    assert {value for one in scans for value in one.reading.values if value == value} == {5.0}
    given = [estimate for estimate in live.estimates() if estimate["value"] is not None]
    assert all(estimate["lower"] < quality(STEADY) < estimate["upper"] for estimate in given)
    assert [entry.lab.value for entry in site.ledger()] == [quality(STEADY)]
    minutes = 1 + (scans[-1].estimate.time - launched) // 60
    figure(f"{rejected:.0f} of {COUNT} rejected whole; {len(site.lines)} lines of log, {len(site.log)} characters")
    assert len(site.lines) < 60 * minutes
    assert "\x1b" not in site.log
    assert not any(line.startswith("ERROR") for line in site.lines)
