"""The real daemon on a real PostgreSQL, through a crash of each."""

import psutil
import pytest

from estimand.times import to_datetime
from tests.support.daemon import EVERY, PAST, STEADY, quality, seconds
from tests.support.postgres import PASSWORD, postgres  # noqa: F401
from tests.support.processes import wait_until

pytestmark = pytest.mark.faults

TRUTH = quality(STEADY)
OLD_RESULTS = 3000


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_no_result_is_lost_or_doubled(site, live, postgres):  # noqa: F811
    def report(sampled, value):
        postgres.execute("INSERT INTO results VALUES (%s, now(), %s, 'FBP:95%%')", to_datetime(sampled), value)

    def recent():
        return {row.lab.sampled: row.lab.value for row in site.ledger()[OLD_RESULTS + 1 :]}

    postgres.execute(f"""CREATE TABLE results (sampled timestamptz, reported timestamptz, value numeric, test text);
        INSERT INTO results SELECT to_timestamp({PAST} - 3600 * i), NULL, 17, 'FBP:95%'
        FROM generate_series(1, {OLD_RESULTS}) i""")
    report(fitted := PAST + 24 * EVERY, TRUTH)
    site.config["connections"]["lims"] = postgres.login(site.file.parent)
    site.config["tags"]["LAB"] = {"connection": "lims", "query": "SELECT * FROM results WHERE test LIKE '%:95%'"}
    site.start()
    wait_until(site.ledger)
    (child,) = psutil.Process(site.process.pid).children()
    assert PASSWORD not in str([child.cmdline(), child.environ()])
    site.kill()  # most likely among the old results
    wait_until(lambda: has_ended(child))

    site.start()
    first, second, third = (seconds(live.next(status="good")) for _ in range(3))
    report(second, TRUTH + 0.25)
    wait_until(lambda: site.verdicts().get(second) == "used")
    assert site.verdicts()[fitted] == "fitted"

    report(third, TRUTH)
    postgres.stop()
    wait_until(lambda: site.metric("link_up", connection="lims") == 0)
    live.next(status="good")
    postgres.start()
    report(first, TRUTH - 0.125)
    report(second, TRUTH + 0.125)
    wait_until(lambda: recent() == {first: TRUTH - 0.125, second: TRUTH + 0.125, third: TRUTH})
    wait_until(lambda: [site.verdicts().get(sampled) for sampled in (first, second, third)] == ["used"] * 3)

    site.config["connections"]["lims"]["poll"] = "200ms"
    assert site.reload()
    postgres.execute("UPDATE results SET value = NULL WHERE sampled = %s", to_datetime(third))
    wait_until(lambda: site.verdicts().get(third) == "withdrawn")
    assert site.stop() == 0
    counts = [len(site.audit(f"lab_{action}")) for action in ("added", "revised", "withdrawn")]
    assert counts == [OLD_RESULTS + 4, 1, 1]
    assert PASSWORD not in site.log
