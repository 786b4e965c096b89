"""A PostgreSQL cluster of the tests' own, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support.processes import free_port, wait_until

PASSWORD = "s3cret p@ss:%/word"
# "plain" is asked for its password in clear, as an LDAP login is.
ACCESS = """
host all postgres 127.0.0.1/32 trust
host all plain 127.0.0.1/32 password
host all all 127.0.0.1/32 scram-sha-256
"""


class Postgres:
    """Its users `reader` and `plain` may change anything, so that only estimand stands in a query's way."""

    def __init__(self, programs, folder):
        self.port, self.process = free_port(), None
        self.url = f"postgresql://127.0.0.1:{self.port}/postgres"
        self._programs, self._data = programs, folder / "data"
        self._as_owner = {"cwd": folder}
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(folder, "nobody")
            self._as_owner["user"] = "nobody"
        command = [programs / "initdb", "-D", self._data, "-U", "postgres", "--no-sync", "--locale=C", "-E", "UTF8"]
        subprocess.run(command, check=True, capture_output=True, **self._as_owner)
        (self._data / "pg_hba.conf").write_text(ACCESS)

    def start(self):
        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories=", "fsync=off"]
        command = [self._programs / "postgres", "-D", self._data, *(f"--{setting}" for setting in settings)]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as_owner)
        ready = [self._programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        wait_until(lambda: subprocess.run(ready).returncode == 0)

    def stop(self):
        """As in a crash: no session is told, and the next start recovers."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def execute(self, statement, *parameters):
        with psycopg.connect(self.url, user="postgres", autocommit=True) as db:
            cursor = db.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def login(self, folder, username="reader", password=PASSWORD):
        """The keys of a connection."""
        (folder / "lims.secret").write_text(f"{password}\n")
        return {"url": self.url, "username": username, "password_file": "lims.secret", "poll": "100ms"}


@pytest.fixture(scope="module")
def postgres():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        pytest.skip("PostgreSQL is not installed")
    # Not in pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="estimand-postgres-") as folder:
        server = Postgres(Path(found).resolve().parent, Path(folder))
        server.start()
        try:
            for user in "reader", "plain":
                server.execute(f"CREATE USER {user} SUPERUSER PASSWORD '{PASSWORD}'")
            yield server
        finally:
            server.stop()
