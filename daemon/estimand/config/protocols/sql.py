"""The keys of an SQL database."""

import re
from importlib.metadata import entry_points
from pathlib import Path
from urllib.parse import quote, unquote

from pydantic import ValidationInfo, field_validator

from estimand.config.connections import LabAddress, LoginConnection, PollingConnection
from estimand.config.fields import beside_config

DATABASES = ("sqlite", "postgresql", "postgres", "mysql", "mariadb", "mssql", "oracle")
SQLITE = "sqlite:///"


class SqlConnection(LoginConnection, PollingConnection):
    """A database, by its SQLAlchemy URL."""

    label = "a database"
    example = "postgresql://HOST/DATABASE"

    @classmethod
    def accepts(cls, entry: dict[str, object]) -> bool:
        found = re.match(r"(\w+)(\+\w+)?://", str(entry.get("url")))
        if not found:
            return False
        installed = (point.name.partition(".")[0] for point in entry_points(group="sqlalchemy.dialects"))
        return found[1] in DATABASES or found[1] in installed

    @property
    def sqlite_file(self) -> Path | None:
        return Path(unquote(self.url.removeprefix(SQLITE))) if self.url.startswith(SQLITE) else None

    @field_validator("url")
    @classmethod
    def _holds_no_password(cls, url: str) -> str:
        if re.search(r"(?i)(password|passwd|pwd|secret|token)[\s+]*=", unquote(url)):
            raise ValueError("a URL shows in logs, so it cannot hold a password; use 'username' and 'password_file'")
        return url

    @field_validator("url")
    @classmethod
    def _file_is_beside_config(cls, url: str, info: ValidationInfo) -> str:
        if not url.startswith("sqlite"):
            return url
        # SQLite's options are dropped, since the link sets its own.
        found = re.fullmatch(r"sqlite(?:\+\w+)?:///(?:file:)?([^?]+)(\?.*)?", url)
        if not found or found[1] == ":memory:":
            raise ValueError("write sqlite:///lims.db for a file beside the config, or sqlite:////srv/lims.db")
        return SQLITE + quote(str(beside_config(Path(unquote(found[1])), info)))


class SqlAddress(LabAddress):
    """The rows that are a tag's results."""

    query: str
    """The SELECT that gives a lab's results, in the columns sampled, value and optionally reported."""
