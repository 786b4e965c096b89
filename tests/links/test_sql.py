"""The SQL link, against SQLite and a real PostgreSQL."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import psutil
import pytest

from estimand.config.files import Files
from estimand.config.loading import load_config
from estimand.config.protocols.sql import SqlConnection
from estimand.errors import InputError
from estimand.links.sql import database, drivers
from estimand.links.sql import link as sql_link
from estimand.links.sql.database import Database
from estimand.links.sql.rows import read_row
from estimand.links.sql.statement import only_select
from estimand.store.lab_sources import LabMessage
from estimand.times import format_time
from tests.support.links import link_to, until, write_config
from tests.support.polling import T, polling
from tests.support.postgres import PASSWORD, postgres  # noqa: F401

BERLIN = ZoneInfo("Europe/Berlin")
SQLITE = {"url": "sqlite:///lims.db", "poll": "100ms"}
ALL = "SELECT * FROM results"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) sampled, 1 value FROM n"


@pytest.fixture
def lims(tmp_path):
    with closing(sqlite3.connect(tmp_path / "lims.db", isolation_level=None, timeout=60)) as db:
        db.execute("CREATE TABLE results (sampled, reported, value)")
        db.execute(f"INSERT INTO results VALUES ({T}, {T + 5}, 1.0), ({T + 10}, NULL, '<0,4'), ({T + 20}, NULL, 3)")
        yield db


@pytest.mark.parametrize(
    ("row", "files", "sampled", "value"),
    [
        ((datetime(2025, 3, 1, 12, tzinfo=UTC), None, Decimal("0.45")), {}, "2025-03-01T12:00:00Z", 0.45),
        ((datetime.fromisoformat("2025-07-01 12:00"), None, "0,45"), {}, "2025-07-01T10:00:00Z", 0.45),
        ((date(2025, 3, 1), "", "<0.1"), {}, "2025-02-28T23:00:00Z", 0.05),
        (("2025-03-01 12:00:00.250", None, " 7 "), {}, "2025-03-01T11:00:00.250000Z", 7),
        (("01/03/2025 12:00", None, "1,234"), {"date_order": "dmy", "decimal": "comma"}, "2025-03-01T11:00:00Z", 1.234),
        ((Decimal(T), None, Decimal("NaN")), {}, format_time(T), None),
        ((T * 1000, None, "pending"), {}, format_time(T), None),
        (("2025-10-26 02:30", "2025-10-26T01:10Z", 1), {"repeated_hour": "second"}, "2025-10-26T00:30:00Z", 1),
        (("2025-10-26 02:30", "2025-10-26 05:00", 1), {"repeated_hour": "second"}, "2025-10-26T01:30:00Z", 1),
    ],
)
def test_a_row_is_read_whatever_its_types(row, files, sampled, value):
    lab = read_row("Q", row, BERLIN, Files(**files))
    assert (format_time(lab.sampled), lab.value) == (sampled, value)


@pytest.mark.parametrize(
    ("sampled", "zone", "why"),
    [
        ("2025-10-26 02:30", BERLIN, "files.repeated_hour"),
        ("2025-03-30 02:30", BERLIN, "skipped"),
        ("2025-03-01 12:00", None, "timezone"),
        ("01/03/2025 12:00", BERLIN, "date_order"),
        ("soon", BERLIN, "not a time"),
        (None, BERLIN, "no sample time"),
    ],
)
def test_a_sample_time_is_never_guessed(sampled, zone, why):
    with pytest.raises(ValueError, match=why):
        read_row("Q", (sampled, None, 1.0), zone, Files())


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM results RETURNING *",
        "SELECT 1; COMMIT; DELETE FROM results",
        "SELECT 1 COMMIT DELETE FROM results",
        "SELECT 1DELETE FROM results",
        "SELECT * INTO copy FROM results",
        "WITH gone AS (DELETE FROM results RETURNING *) SELECT * FROM gone",
        r"SELECT 'a\''; DELETE FROM results; --'",
        "SELECT $$'$$; DELETE FROM results; --'",
        "SELECT 1 AS [it's]; DELETE FROM results; --'",
        "EXEC tidy_up",
    ],
)
def test_anything_but_one_select_is_refused(query):
    with pytest.raises(InputError, match="only reads"):
        only_select(query, database_guards=False)


def test_quoted_text_and_comments_may_say_anything():
    query = "-- don't delete; ever\n/* update */ SELECT [set], last_update, \"into\" FROM r WHERE a = 'x;''drop'"
    assert only_select(f"{query}; -- done\n", database_guards=False) == query


@pytest.mark.parametrize(
    "query",
    [
        "WITH gone AS (DELETE FROM guarded RETURNING *) SELECT * FROM gone",
        "SELECT now() AS sampled, empty_it() AS value",
        "SELECT now() AS sampled, nextval('counter') AS value",
        "SELECT set_config('transaction_read_only', 'off', false) AS sampled, empty_it() AS value",
    ],
)
def test_postgresql_is_not_changed_by_a_select_that_writes(postgres, query):  # noqa: F811
    postgres.execute("""DROP TABLE IF EXISTS guarded; CREATE TABLE guarded AS SELECT now() sampled, 1 AS value;
        CREATE SEQUENCE IF NOT EXISTS counter;
        CREATE OR REPLACE FUNCTION empty_it() RETURNS int AS 'DELETE FROM guarded; SELECT 1' LANGUAGE sql""")
    lims = Database(SqlConnection(url=postgres.url, username="reader"), PASSWORD)
    lims.connect()
    with pytest.raises(InputError, match="the query fails"):
        lims.rows(query, 60)
    assert len(lims.rows("SELECT sampled::text, value FROM guarded WHERE 'a:b' LIKE '%:b' AND '%s' = '%s';", 60)) == 1
    lims.disconnect()
    assert postgres.execute("SELECT is_called FROM counter") == [(False,)]


def test_sqlite_is_not_changed_and_a_result_set_has_a_limit(tmp_path, lims, monkeypatch):
    before = (tmp_path / "lims.db").read_bytes()
    reader = Database(SqlConnection(url=f"sqlite:///{tmp_path}/lims.db"), None)
    reader.connect()
    with pytest.raises(InputError, match="readonly"):
        reader.rows("WITH a AS (SELECT 1) DELETE FROM results RETURNING *", 60)
    monkeypatch.setattr(database, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="more than 2 rows"):
        reader.rows(ALL, 60)
    reader.disconnect()
    assert (tmp_path / "lims.db").read_bytes() == before


@pytest.mark.parametrize("status", ["Cancelled", "VOID", "withdrawn", "Pending review"])
def test_a_row_whose_status_says_cancelled_holds_no_result(tmp_path, lims, status):
    reader = Database(SqlConnection(url=f"sqlite:///{tmp_path}/lims.db"), None)
    reader.connect()
    rows = reader.rows(f"SELECT 1 SAMPLED, 2 Value, '{status}' status UNION SELECT 3, 4, 'A'", 60)
    reader.disconnect()
    assert rows == {(1, None, None), (3, None, 4)}


def test_a_password_goes_in_clear_only_where_allowed_and_is_never_shown(postgres):  # noqa: F811
    with pytest.raises(InputError, match="password authentication failed") as refusal:
        Database(SqlConnection(url=postgres.url, username="reader"), "mistaken").connect()
    assert "mistaken" not in str(refusal.value)
    with pytest.raises(InputError, match="in clear"):
        Database(SqlConnection(url=postgres.url, username="plain"), PASSWORD).connect()
    allowed = Database(SqlConnection(url=postgres.url, username="plain", security="none"), PASSWORD)
    allowed.connect()
    assert allowed.rows("SELECT 1 AS sampled, 2 AS value", 60) == {(1, None, 2)}
    allowed.disconnect()


@pytest.mark.parametrize(
    ("connection", "tags", "message"),
    [
        ({"url": "postgresql://me:hunter2@lims.example/lims"}, {}, "cannot hold a login"),
        ({"url": "postgresql://lims.example/lims?password=hunter2"}, {}, "cannot hold a password"),
        ({"url": "mssql+pyodbc:///?odbc_connect=DSN%3Dlims%3BPWD%3Dhunter2"}, {}, "cannot hold a password"),
        ({"url": "sqlite://lims.db"}, {}, "write sqlite:///lims.db"),
        (SQLITE | {"poll": "0s"}, {}, "100ms or more"),
        (SQLITE | {"folder": "drop"}, {}, "not both"),
        (SQLITE, {"LAB": {}}, "give 'query'"),
        (SQLITE, {"A": {"query": ALL}}, "gives only lab results"),
        ({"folder": "drop"}, {"LAB": {}, "A": {}}, "gives only lab results"),
    ],
)
def test_a_mistake_in_the_config_is_explained(tmp_path, connection, tags, message):
    with pytest.raises(InputError, match=message) as error:
        load_config(write_config(tmp_path, connection, {"LAB": {"query": ALL}} | tags), live=True)
    assert "hunter2" not in str(error.value)


def test_a_missing_driver_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(drivers, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install 'estimand\[postgresql\]'"):
        link_to(tmp_path, {"url": "postgres://lims.example/lims"}, {"LAB": {"query": ALL}})


async def test_all_results_can_be_read_at_once_without_a_state(tmp_path, lims):
    labs = await link_to(tmp_path, SQLITE, {"LAB": {"query": ALL}}, dry_run=True).read_labs()
    assert labs == [LabMessage("LAB", 1.0, T, T + 5), LabMessage("LAB", 0.2, T + 10), LabMessage("LAB", 3.0, T + 20)]
    assert not (tmp_path / "state").exists()


async def test_a_check_shows_the_newest_result_and_each_query_s_fault(tmp_path, lims):
    lims.execute("INSERT INTO results VALUES ('noon', NULL, 4)")
    queries = ALL, "SELECT value FROM results", "SELECT * FROM absent", "SELECT '2025-03-01 12:00' sampled, 1 value"
    tags = {f"LAB{number}": {"query": query} for number, query in enumerate(queries)}
    sound, *faulty = await link_to(tmp_path, SQLITE, tags).probe(0)
    assert (sound.type, sound.value, sound.stamp, sound.problem) == ("3 results", 3, T + 20, "")
    assert "1 row left out" in sound.note
    for row, why in zip(faulty, ["must give sampled, value", "no such table", "set 'timezone'"], strict=True):
        assert why in row.problem


async def test_a_missing_file_is_not_made(tmp_path):
    with pytest.raises(InputError, match=r"lims\.db: No such file"):
        await link_to(tmp_path, SQLITE, {"LAB": {"query": ALL}}).read_labs()
    assert not (tmp_path / "lims.db").exists()


async def test_changes_arrive_beside_a_broken_and_an_endless_query(tmp_path, lims, monkeypatch):
    monkeypatch.setattr(sql_link, "MAX_QUICK_QUERY_SECONDS", 0.5)
    monkeypatch.setattr(sql_link, "MAX_QUERY_SECONDS", 3600)
    before = set(psutil.Process().children())
    tags = {"LAB": {"query": ALL}, "LAB1": {"query": "SELECT * FROM later"}, "LAB2": {"query": ENDLESS}}
    async with polling(write_config(tmp_path, SQLITE, tags)) as polled:
        await polled.holds({0: 1.0, 10: 0.2, 20: 3.0})
        await until(lambda: len(set(psutil.Process().children()) - before) == 2)
        # The endless query is set apart now. After one slow answer, another would wait behind it for good.
        monkeypatch.setattr(sql_link, "MAX_QUICK_QUERY_SECONDS", 60)
        assert list(polled.health.missing) == ["LAB1"]
        lims.execute("CREATE TABLE later AS SELECT * FROM results LIMIT 1")
        lims.execute(f"DELETE FROM results WHERE sampled = {T + 10}")
        lims.execute("UPDATE results SET value = 'lost' WHERE value = 3")
        await polled.holds({0: 1.0, 10: None, 20: None})
        await polled.holds({0: 1.0}, "LAB1")
        await polled.polls()
        assert (polled.health.up, polled.health.connects, polled.health.missing) == (True, 1, {})
        assert sorted(polled.outcomes) == ["added"] * 4 + ["withdrawn"] * 2
    await until(lambda: set(psutil.Process().children()) <= before)  # an earlier test's idle workers may have left


async def test_a_query_that_waits_for_a_lock_is_reported_and_recovers(tmp_path, lims, monkeypatch):
    monkeypatch.setattr(sql_link, "MAX_QUICK_QUERY_SECONDS", 0.2)
    monkeypatch.setattr(sql_link, "MAX_QUERY_SECONDS", 0.3)
    monkeypatch.setattr(sql_link, "MIN_REST_FACTOR", 1)
    lims.execute("BEGIN EXCLUSIVE")
    async with polling(write_config(tmp_path, SQLITE, {"LAB": {"query": ALL}})) as polled:
        await until(lambda: "took more than 300ms" in polled.health.missing.get("LAB", ""))
        lims.execute("COMMIT")
        await polled.holds({0: 1.0, 10: 0.2, 20: 3.0})
        await until(lambda: not polled.health.missing)
