"""A connection to a database that can only read. It blocks, so it belongs in the child process."""

import re
import sqlite3
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import sqlalchemy
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from estimand.config.protocols.sql import SqlConnection
from estimand.errors import InputError
from estimand.links.sql.drivers import url_with_driver
from estimand.links.sql.statement import only_select
from estimand.notation.quality import is_bad, is_pending, is_rejected

MAX_CAUSE_LETTERS = 300
MAX_ROWS = 1_000_000
MAX_SQLITE_LOCK_SECONDS = 3600.0  # the link gives up sooner
READ_ONLY_TRANSACTIONS = ("postgresql", "mysql", "mariadb", "oracle")
TLS_MODES = ("require", "verify-ca", "verify-full")

Row = tuple[object, object, object]
"""The columns sampled, reported and value."""


class Database:
    """Every query runs in a transaction of its own, which is rolled back."""

    def __init__(self, settings: SqlConnection, password: str | None) -> None:
        self._settings = settings
        self.password = password
        self._connection: sqlalchemy.Connection | None = None
        try:
            self._engine = _engine(settings, password)
        except ImportError as error:
            advice = "install it with pip, or name no driver in the URL"
            raise InputError(f"the driver {error.name or error} is missing; {advice}") from None
        except (ArgumentError, ValueError) as error:
            raise InputError(f"{settings.location}: {self._explain(error)}; check the URL") from None

    def connect(self) -> None:
        """Raises InputError if the login is refused, and otherwise ConnectionError."""
        self.disconnect()
        try:
            self._connection = self._engine.connect()
        except (SQLAlchemyError, OSError) as error:
            cause = self._explain(error)
            if "authentication method requirement" in cause:
                cause = (
                    "the server asks for the password in clear; "
                    "add ?sslmode=verify-full to the URL, or allow it with 'security: none'"
                )
            if re.search(r"(?i)password|login|logon|access denied", cause):
                raise InputError(f"{self._settings.location}: {cause}") from None
            raise ConnectionError(cause) from None

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def rows(self, query: str, max_seconds: float) -> set[Row]:
        """Raises ConnectionError if the connection is lost, and otherwise InputError."""
        connection, dialect = self._connection, self._engine.dialect.name
        if connection is None:
            raise ConnectionError("the connection was lost")
        query = only_select(query, database_guards=dialect in (*READ_ONLY_TRANSACTIONS, "sqlite"))
        try:
            try:
                return self._select(connection, query, max_seconds)
            finally:
                connection.rollback()
        except SQLAlchemyError as error:
            if isinstance(error, DBAPIError) and error.connection_invalidated:
                raise ConnectionError(self._explain(error)) from None
            raise InputError(f"the query fails: {self._explain(error)}") from None

    def _select(self, connection: sqlalchemy.Connection, query: str, max_seconds: float) -> set[Row]:
        dialect = connection.dialect.name
        if dialect in READ_ONLY_TRANSACTIONS:
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        if dialect == "postgresql":  # it would go on with a query whose client has given up
            connection.exec_driver_sql(f"SET LOCAL statement_timeout = {round(1000 * (max_seconds + 1))}")
        # Without parameters, a driver leaves ':' and '%' alone.
        options = {"no_parameters": True, "stream_results": True}
        with connection.exec_driver_sql(query, execution_options=options) as result:
            sampled, reported, value, status = _positions(list(result.keys()))
            rows = result.fetchmany(MAX_ROWS + 1)
        if len(rows) > MAX_ROWS:
            raise InputError(f"the query gives more than {MAX_ROWS:,} rows; keep it to this test's recent results")
        return {
            (
                row[sampled],
                None if reported is None else row[reported],
                None if status is not None and _is_no_result(row[status]) else row[value],
            )
            for row in rows
        }

    def _explain(self, error: Exception) -> str:
        """The driver's words, without the query that it may quote, and the same at each attempt."""
        cause = error.orig if isinstance(error, DBAPIError) else error
        text = (cause.strerror if isinstance(cause, OSError) else None) or str(cause)
        if self.password:
            text = re.sub(rf"(?<!\w){re.escape(self.password)}(?!\w)", "***", text)
        text = re.sub(r"(?ms)^(LINE \d+:|Help:).*| \(CONNECTION_ID=\S+\)", "", text.replace("\\n", " "))
        return " ".join(text.split())[:MAX_CAUSE_LETTERS]


def _engine(settings: SqlConnection, password: str | None) -> sqlalchemy.Engine:
    if file := settings.sqlite_file:
        return sqlalchemy.create_engine("sqlite://", creator=partial(_open_sqlite, file), poolclass=sqlalchemy.NullPool)
    url = sqlalchemy.make_url(url_with_driver(settings.url)).set(username=settings.username, password=password)
    if url.get_driver_name() == "psycopg":
        defaults = {"application_name": "estimand"}
        if password and settings.security != "none" and url.query.get("sslmode") not in TLS_MODES:
            defaults["require_auth"] = "!password"
        url = url.set(query={**defaults, **url.query})
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)


def _open_sqlite(file: Path) -> sqlite3.Connection:
    file.open("rb").close()  # SQLite would not say why it cannot
    db = sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True, timeout=MAX_SQLITE_LOCK_SECONDS)
    db.text_factory = lambda data: data.decode(errors="replace")  # one such cell must not fail the whole query
    return db


def _positions(columns: Sequence[str]) -> tuple[int, int | None, int, int | None]:
    """Of sampled, reported, value and status. Other columns are allowed, and not read."""
    names = [name.casefold() for name in columns]
    if names.count("sampled") != 1 or names.count("value") != 1:
        raise InputError(
            f"the query gives the columns {', '.join(columns)}; it must give sampled, value and optionally reported, "
            "as in SELECT drawn_at AS sampled, result AS value"
        )
    positions = {name: position for position, name in enumerate(names)}
    return positions["sampled"], positions.get("reported"), positions["value"], positions.get("status")


def _is_no_result(status: object) -> bool:
    return isinstance(status, str) and (is_bad(status) or is_rejected(status) or is_pending(status))
