"""A pair of daemons. tests/benchmarks/standby.py has many more such faults."""

import re
import time

import pytest

from tests.support.pair import LEVEL, Pair
from tests.support.processes import wait_until

pytestmark = pytest.mark.faults


def test_a_killed_writer_on_mqtt(tmp_path, models, figure):
    with Pair(tmp_path, models, "mqtt") as pair:
        for site in pair.sites:
            site.launch()
        first, second = pair.settled()
        outcome = pair.suffer("kill", 7, lab=second.metric("estimate"))
        figure(outcome)
        assert (outcome.silence <= 10, outcome.changes, outcome.step <= 0.1) == (True, 1, True)
        assert (pair.settled(), pair.lacking_labs()) == ([second, first], 0)

        heard = len(pair.plant.heard("out/status"))
        first.kill()  # its will says offline
        wait_until(lambda: pair.plant.heard("out/status")[heard:] == [b"offline", b"online"])


def test_a_frozen_writer_on_opcua_and_then_a_planned_stop(tmp_path, models, figure):
    with Pair(tmp_path, models, "both") as pair:
        first, second = pair.sites
        for site in pair.sites:
            site.widen_lab_window(site.name)
        first.start()
        wait_until(lambda: first.metric("status") == 2)
        pair.lab(first.metric("estimate"))  # the second daemon never counts this one
        wait_until(lambda: pair.server.get("LABS") == 1)
        since = time.monotonic()
        second.start()
        wait_until(lambda: (status := second.status()) and status.links["broker"].peers and status.role == "standby")
        assert re.search(r"Role: STANDBY.+\sis\s+active", second.command("status", ...).stdout, re.DOTALL)
        outcome = pair.suffer("freeze", 8, lab=LEVEL - 0.3)
        figure(outcome)
        assert (outcome.silence <= 15, outcome.together <= 5, pair.settled()) == (True, True, [second, first])

        assert second.stop() == 0
        assert first.metric("active") == 1
        assert first.stop() == 0
        writes = [(name, value) for _, _, name, value in pair.server.timed_writes(since)]
        assert [value for name, value in writes if name == "Q"].count(0) == 1, "only the last to stop marks it bad"
        assert pair.server.get("Q") == 0
        counts = [value for name, value in writes if name == "LABS"]
        assert (counts == sorted(counts), counts[-1]) == (True, 2)
        wait_until(lambda: pair.plant.heard("out/status")[-1] == b"offline")
