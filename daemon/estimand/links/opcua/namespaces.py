"""Remembers which namespace each `ns=N` of the config meant.

A server may renumber its namespaces at a restart. The same number then names another node, perhaps with a plausible
value, and nothing in the protocol says so.
"""

import asyncio
from urllib.parse import quote

from pydantic import TypeAdapter, ValidationError

from estimand.links.health import LinkHealth
from estimand.links.opcua.spec import OpcUaSpec
from estimand.store.files import write_whole

FIRST_MOVABLE_INDEX = 2  # 0 is the standard's, and 1 is the server's own whatever its URI
URIS_BY_LOCATION = TypeAdapter(dict[str, dict[int, str]])


class NamespaceMemory:
    """The URI that each index had when the daemon first used it, on the server at the connection's address."""

    def __init__(self, spec: OpcUaSpec, health: LinkHealth) -> None:
        self._file = spec.state / "namespaces" / f"{quote(spec.name, safe='')}.json"
        self._location = spec.connection.location
        self._health = health
        self._uris: dict[int, str] = {}
        try:
            self._uris = URIS_BY_LOCATION.validate_json(self._file.read_bytes()).get(self._location, {})
        except FileNotFoundError:
            pass
        except (OSError, ValidationError):
            health.log("the namespaces", f"cannot read {self._file}, so it is made anew")
        self._is_saved = True

    def meant(self, index: int, present_uri: str) -> str:
        """The URI that the config means by this index."""
        if index >= FIRST_MOVABLE_INDEX and index not in self._uris and present_uri:
            self._uris[index] = present_uri
            self._is_saved = False
        return self._uris.get(index, present_uri)

    async def save(self) -> None:
        if self._is_saved:
            return
        self._is_saved = True
        try:
            await asyncio.to_thread(write_whole, self._file, URIS_BY_LOCATION.dump_json({self._location: self._uris}))
        except OSError as error:
            self._health.log("the namespaces", f"cannot keep the server's namespaces in {self._file}: {error.strerror}")
