"""What to add to this daemon's lab counts, so that each goes on from the one in its node.

Each daemon counts the labs since its own first run, and a controller takes any change of count for a result. The
offsets are kept on disk. To work them out anew at each start would hide a result that came while the daemon was down.
"""

import asyncio
from collections.abc import Collection
from urllib.parse import quote

from pydantic import TypeAdapter, ValidationError

from estimand.links.health import LinkHealth
from estimand.links.opcua.spec import OpcUaSpec
from estimand.store.files import write_whole

OFFSETS = TypeAdapter(dict[str, int | None])


class CountOffsets:
    """Those of one connection."""

    def __init__(self, spec: OpcUaSpec, nodes: Collection[str], health: LinkHealth) -> None:
        self._file = spec.state / "lab-counts" / f"{quote(spec.name, safe='')}.json"
        self._health = health
        self.by_node: dict[str, int | None] = dict.fromkeys(nodes, 0)
        """None where another daemon has written the node since this one did."""
        try:
            kept = OFFSETS.validate_json(self._file.read_bytes())
            self.by_node |= {node: kept[node] for node in nodes if node in kept}
        except FileNotFoundError:
            pass
        except (OSError, ValidationError):
            health.log("the lab counts", f"cannot read {self._file}, so it is made anew")
            self.forget()
        self._saved = dict(self.by_node)

    def forget(self) -> None:
        self.by_node.update(dict.fromkeys(self.by_node))

    def go_on_from(self, node: str, shown: int | None, own_count: int) -> None:
        """`shown` is the count in the node, if that could be read."""
        offset = self.by_node[node]
        if shown is None:
            self.by_node[node] = offset or 0
        elif offset is None or shown > own_count + offset:  # a higher count is not ours either
            self.by_node[node] = shown - own_count

    async def save(self) -> None:
        if self._saved == self.by_node:
            return
        self._saved = dict(self.by_node)
        try:
            await asyncio.to_thread(write_whole, self._file, OFFSETS.dump_json(self._saved))
        except OSError as error:
            self._health.log("the lab counts", f"cannot keep the lab counts in {self._file}: {error.strerror}")
