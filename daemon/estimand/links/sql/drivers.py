"""Which driver serves a URL. The daemon asks this too, so it imports no database library."""

from importlib.util import find_spec

from estimand.errors import InputError

DRIVERS = {
    "postgresql": ("psycopg", "postgresql"),
    "mysql": ("pymysql", "mysql"),
    "mariadb": ("pymysql", "mysql"),
    "mssql": ("pymssql", "mssql"),
    "oracle": ("oracledb", "oracle"),
}
"""By database: the driver for a URL that names none, and the extra that installs it. None of them needs a compiler."""


def url_with_driver(url: str) -> str:
    """Raises InputError if it is one of the extras' drivers, and is not installed."""
    scheme, _, rest = url.partition("://")
    database, _, named = scheme.partition("+")
    database = "postgresql" if database == "postgres" else database
    if database not in DRIVERS:
        return url
    driver, extra = DRIVERS[database]
    if named in ("", driver) and not find_spec(driver):
        raise InputError(f"the driver for {database} is missing; install it with: pip install 'estimand[{extra}]'")
    return f"{database}+{named or driver}://{rest}"
