"""A refit beside the daemon, on the wall clock."""

import pytest

from estimand.store.model_store import ModelStore
from tests.support.daemon import STEADY, quality
from tests.support.processes import wait_until

pytestmark = pytest.mark.faults


def test_a_renewal_runs_beside_the_daemon_and_its_model_only_in_shadow(site, live, models, figure):
    site.start()
    for count in range(20):
        live.lab(quality(STEADY) + 0.05 * (-1) ** count, live.sample_time())
    wait_until(lambda: len(site.verdicts()) == 20)
    first, before = site.model_id(), [site.metric(name, sensor="s") for name in ("scans_total", "missed_scans_total")]
    files = "--history", models.parent / "history.csv", "--labs", models.parent / "labs.csv"
    done = site.command("fit", ..., "--renew", *files)
    assert "to run in shadow" in done.stdout, done
    second = ModelStore(site.loaded(), "s").ids()[-1]
    wait_until(lambda: site.status().models["s"] == {first: "live", second: "shadow"})
    scans, missed = (site.metric(name, sensor="s") or 0 for name in ("scans_total", "missed_scans_total"))
    figure(f"{missed - (before[1] or 0):.0f} of {scans - before[0]:.0f} scans missed")
    assert "still on trial" in site.command("fit", ..., "--renew").stdout
