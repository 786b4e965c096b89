"""The real daemon on a restored state."""

import shutil
import time
from dataclasses import replace

import pytest

import estimand
from estimand.store.codec import pack
from estimand.store.model_store import ModelStore
from tests.support.daemon import STEADY, Site, quality, seconds
from tests.support.processes import wait_until

TRUTH = quality(STEADY)
FADING = 0.25  # part of a correction fades while no lab comes


def teach(site, live, level):
    """Gives the estimate once labs have brought it there."""

    def settled():
        count = len(site.verdicts())
        live.lab(level + count % 3 / 1000, live.sample_time())
        wait_until(lambda: len(site.verdicts()) > count)
        estimate = live.next()
        return estimate["status"] == "good" and abs(estimate["value"] - level) < 0.05 and estimate

    return wait_until(settled)


def test_a_running_daemon_without_a_record_takes_the_model_its_correction_and_later_labs(tmp_path, site, live, models):
    site.start()
    live.next(status="good")
    taught = teach(site, live, TRUTH + 1.5)
    file = estimand.backup(site.file, tmp_path / "backup").path
    site.kill()

    writer = Site(tmp_path / "writer", models, site.config["connections"]["broker"]["url"])
    shutil.rmtree(writer.state)
    estimand.restore(writer.loaded(), file)
    shutil.rmtree(site.state)
    site.start(page="/metrics")
    site.wait_for("no_model")
    since = time.time()
    assert estimand.restore(site.file, file).daemon_running
    live.next(status="good")
    for estimate in live.estimates_since(since):
        assert estimate["status"] != "good" or estimate["value"] == pytest.approx(taught["value"], abs=FADING)

    store = ModelStore(writer.loaded(), "s")
    newer = store.save(replace(store.read(store.live_id()), lab_overdue=1e6)).id
    estimand.promote(writer.file, "s")
    sampled = live.next(status="good")["time"]
    estimand.add_lab(writer.file, "s", TRUTH + 1.51, sampled)
    estimand.restore(site.file, estimand.backup(writer.file, file).path)
    live.next(model=newer)
    wait_until(lambda: site.verdicts().get(seconds({"time": sampled})) in ("used", "held"))


def test_a_correction_that_has_moved_on_since_the_backup_is_not_good_until_the_next_result(tmp_path, site, live):
    site.start()
    live.lab(TRUTH, seconds(live.next(status="good")))
    wait_until(site.correction)
    file = estimand.backup(site.file, tmp_path / "backup").path
    teach(site, live, TRUTH + 1.5)
    site.stop()
    (site.state / "state.db").unlink()
    assert "had moved on since the backup" in estimand.restore(site.file, file).notes[0]
    since = time.time()
    site.start()
    live.next(reason="labs_blocked")
    assert "good" not in {one["status"] for one in live.estimates_since(since)}
    teach(site, live, TRUTH + 1.5)

    file = estimand.backup(site.file, file).path
    live.next()
    site.stop()
    before = pack(site.correction())
    (site.state / "state.db").unlink()
    assert not estimand.restore(site.file, file).notes
    assert pack(site.correction()) == before
    site.start()
    assert live.next(status="good")["value"] == pytest.approx(TRUTH + 1.5, abs=FADING)
