"""Our default name at a broker, which gives a session, with its queued labs, to whoever comes with that name.

The name is derived once, from the host name, the state folder's path and the connection's name, and then kept in the
state folder. It stays through a change of host name, a move of the folder, and a restore to the same place. A copy
anywhere else must not share it. So the file also holds the place at which the name was last used, and the inode numbers
of its folders, which a copy does not keep.
"""

import hashlib
import json
import socket
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from estimand.links.health import LinkHealth
from estimand.store.files import write_whole

FOLDER = "client-ids"


class _StoredId(NamedTuple):
    client_id: str
    place: str
    inodes: list[int]


def default_client_id(state: Path, connection: str, health: LinkHealth) -> str:
    """This waits for the disk."""
    file = state / FOLDER / f"{quote(connection, safe='')}.json"
    place = f"{socket.gethostname()}\n{state.resolve()}\n{connection}"
    client_id = _derived(place)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        inodes = [state.stat().st_ino, file.parent.stat().st_ino]
        stored = _read(file, health)
        if stored and (stored.inodes == inodes or stored.place == place):
            client_id = stored.client_id
        elif stored:
            client_id = _derived(f"{place}\n{inodes}")  # the original may once have had this very place
            health.log("the client id", f"{state} is a copy, so it gets the client id {client_id} for itself")
        current = _StoredId(client_id, place, inodes)
        if current != stored:
            write_whole(file, json.dumps(current._asdict()).encode())
    except OSError as error:
        health.log("the client id", f"cannot keep the client id in {file}: {error.strerror}")
    return client_id


def _derived(text: str) -> str:
    """With -labs added it has 23 letters, which suit all brokers."""
    return f"estimand{hashlib.sha256(text.encode()).hexdigest()[:10]}"


def _read(file: Path, health: LinkHealth) -> _StoredId | None:
    try:
        return _StoredId(**json.loads(file.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        health.log("the client id", f"{file} is damaged; the client id is derived anew")
        return None
