"""Joins the links to the arbiter, which decides whether this daemon writes or stands by."""

import asyncio
import logging
import random
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from estimand.links.arbiter import TAKEOVER_SECONDS, Arbiter, Destination
from estimand.links.link import WritingLink
from estimand.service.clock import uptime
from estimand.store.status import Role

MAX_SETTLING_SECONDS = 3.5

log = logging.getLogger(__name__)


class Roles:
    """A dry run takes no part: it neither writes nor counts as a standby."""

    def __init__(self, audit: Callable[[str, str, str], None], *, dry_run: bool) -> None:
        self._arbiter = Arbiter(secrets.token_hex(8), uptime, random.random)
        self._arbiter.on_role = self._on_role
        self._audit = audit
        self._dry_run = dry_run
        self._destinations: dict[WritingLink, Destination] = {}
        self._settled_role: Role | None = None

    @property
    def role(self) -> Role:
        return Role.DRY_RUN if self._dry_run else self._arbiter.role

    def set_links(self, links: Iterable[WritingLink]) -> None:
        """A link that replaces another keeps its lease, unless it has something new to look at."""
        if self._dry_run:
            return
        links, old = list(links), self._destinations
        destinations = {}
        for link in links:
            outputs = set(_addresses(links, seen_from=link))
            listen_seconds = link.listen_seconds
            if link.spec.outputs or listen_seconds:
                kept = (one for before, one in old.items() if _watches_no_more(link, before))
                destination = next((one for one in kept if one.listen_seconds == listen_seconds), None)
                destinations[link] = destination or Destination(self._arbiter, listen_seconds)
                link.join(destinations[link], outputs)
        self._destinations = destinations
        self._arbiter.set_destinations(list(self._destinations.values()))

    def is_undecided(self) -> bool:
        """Whether a link is up, and neither writes nor stands by."""
        links = self._destinations
        return self.role is not Role.STANDBY and any(link.health.up and not link.is_writing for link in links)

    def tick(self) -> None:
        self._arbiter.update()

    async def prepare_to_stop(self) -> None:
        """Afterwards the links may write only if the outputs are ours to mark bad."""
        await self._wait_while(self.is_undecided, MAX_SETTLING_SECONDS)
        if self.role is Role.ACTIVE and self._has_successor():
            log.info("handing over to the standby")
            self._arbiter.resign()
            await self._wait_while(lambda: self._arbiter.is_resigning and self._has_successor(), TAKEOVER_SECONDS)
            self._arbiter.resign(False)
            await self._wait_while(self.is_undecided, MAX_SETTLING_SECONDS)

    def _has_successor(self) -> bool:
        return any(link.has_successor for link in self._destinations)

    async def _wait_while(self, condition: Callable[[], bool], seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while condition():
                    await asyncio.sleep(0.02)
                    self._arbiter.update()

    def _on_role(self, role: Role) -> None:
        """A lone daemon listens after each outage, which is no news."""
        if role is Role.LISTENING or role is self._settled_role:
            return
        if role is Role.STANDBY:
            log.info("another daemon writes the outputs, so this one stands by")
        elif self._settled_role:
            log.warning("the other daemon has fallen silent, so this one takes over")
        if role is Role.STANDBY or self._settled_role:
            self._audit("role_changed", "daemon", role.value)
        self._settled_role = role


def _addresses(links: list[WritingLink], seen_from: WritingLink) -> Iterator[tuple[str, str]]:
    """Two daemons that meet at a server may know it by different names, so only the other servers are named."""
    for link in links:
        server = "" if link is seen_from else link.spec.connection.location
        for outputs in link.spec.outputs.values():
            yield from ((server, address) for output in outputs for address in output.addresses)


def _watches_no_more(link: WritingLink, before: WritingLink) -> bool:
    is_same_server = (link.name, link.spec.connection.location) == (before.name, before.spec.connection.location)
    return is_same_server and link.watched_addresses <= before.watched_addresses
