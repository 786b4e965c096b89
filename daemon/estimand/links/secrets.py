"""Passwords and keys, from files or systemd credentials. No message quotes their content."""

import os
from collections.abc import Iterable
from pathlib import Path

from estimand.config.connections import Connection, LoginConnection
from estimand.errors import InputError

MAX_FILE_BYTES = 1 << 20


def secret_path(path: Path) -> Path:
    """Under systemd, the credential of the same name: the service then needs no right to the file itself."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return Path(folder, path.name) if folder and Path(folder, path.name).exists() else path


def check_credential_names(connections: Iterable[Connection]) -> None:
    """One server must never be sent another's password."""
    owners: dict[Path, Path] = {}
    for connection in connections:
        for path in connection.secret_files:
            other = owners.setdefault(secret_path(path), path)
            if other != path and other.name == path.name:
                raise InputError(f"{other} and {path} both match the systemd credential '{path.name}'; rename one")


def read_file(path: Path, key: str) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES)
    except OSError as error:
        raise InputError(f"cannot read the {key} {path}: {error.strerror}") from None


def read_password(connection: LoginConnection) -> str | None:
    if not connection.password_file:
        return None
    path = secret_path(connection.password_file)
    try:
        lines = read_file(path, "password_file").decode("utf-8-sig").strip("\r\n").splitlines()
    except UnicodeDecodeError:
        lines = []
    if len(lines) != 1:
        raise InputError(f"the password_file {path} must hold the password alone, on one line of UTF-8 text")
    return lines[0]
