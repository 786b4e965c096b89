"""Lab results at QoS 1, across kills of the daemon."""

import json
import random
import time

import pytest

from estimand.store.codec import pack
from estimand.times import format_time
from tests.support.daemon import EVERY, LATER, STEADY, Plant, Site, quality, wander
from tests.support.mosquitto import Mosquitto
from tests.support.processes import wait_until

pytestmark = pytest.mark.faults

LABS, KILLS = 1000, 20
HISTORY = wander(LABS, 3)


def results():
    """A little out of order, with a few typos and a real shift."""
    rng = random.Random(4)
    values = [quality(inputs) + rng.gauss(0, 0.1) + 2 * (scan > 600) for scan, inputs in enumerate(HISTORY)]
    for scan in rng.sample(range(LABS), 5):
        values[scan] *= 10
    labs = [(round(LATER + scan * EVERY, 1), value) for scan, value in enumerate(values)]
    return sorted(labs, key=lambda lab: lab[0] + rng.uniform(0, 5 * EVERY))


def send(plant, labs):
    for sampled, value in labs:
        stamp = format_time(sampled)
        sent = plant.client.publish("lab", json.dumps({"value": value, "sampled": stamp, "reported": stamp}), qos=1)
    sent.wait_for_publish(25)


def begin(site, plant):
    site.config["clock"] = "data"
    site.start()
    plant.play(HISTORY)
    wait_until(lambda: site.metric("record_backlog_scans") == 0)


def finish(site, plant):
    wait_until(lambda: len(site.ledger()) == LABS and site.metric("labs_waiting") == 0, 120)
    plant.play([STEADY] * 2, first=2 * LABS)
    wait_until(lambda: len(site.verdicts()) == LABS)
    assert site.stop() == 0


def test_each_result_is_kept_once_and_the_correction_is_that_of_an_unbroken_run(site, plant, tmp_path, models, figure):
    labs, rng, share, cut_short = results(), random.Random(5), LABS // KILLS, 0
    begin(site, plant)
    for kill in range(KILLS):
        first = kill * share
        send(plant, labs[first : first + 10])
        plant.play([STEADY], first=LABS + kill)  # so that some are folded, and perhaps saved, before the kill
        time.sleep(rng.choice([0, 1.1]))
        send(plant, labs[first + 10 : first + 40])
        time.sleep(rng.uniform(0, 0.02))
        site.kill()
        cut_short += len(site.ledger()) < first + 40
        send(plant, labs[first + 40 : first + share])
        site.start()
    finish(site, plant)

    with Mosquitto(tmp_path) as broker, Plant(broker.port) as other:
        unbroken = Site(tmp_path / "unbroken", models, broker.url)
        try:
            begin(unbroken, other)
            send(other, labs)
            finish(unbroken, other)
        finally:
            unbroken.kill()

    figure(f"{cut_short} of {KILLS} kills fell while results were on their way")
    assert [(entry.lab.sampled, entry.lab.value) for entry in site.ledger()] == sorted(labs)
    assert [event.action for event in site.audit("lab_added", "lab_revised")] == ["lab_added"] * LABS
    assert site.verdicts() == unbroken.verdicts()
    assert list(site.verdicts().values()).count("used") > 0.95 * LABS
    assert pack(site.correction()) == pack(unbroken.correction())


def test_each_undated_result_is_kept_once_and_in_order(site, live):
    values, rng = [quality(STEADY) + number / 10_000 for number in range(300)], random.Random(6)
    site.start()
    for first in range(0, len(values), 50):
        for value in values[first : first + 50]:
            sent = live.client.publish("lab", str(value), qos=1)
        sent.wait_for_publish(25)
        time.sleep(rng.uniform(0, 0.05))
        site.kill()
        site.start()
    wait_until(lambda: site.ledger() and site.ledger()[-1].lab.value == values[-1])
    assert [entry.lab.value for entry in site.ledger()] == values
