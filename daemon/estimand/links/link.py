"""What the service asks of a connection, whatever its protocol.

The link alone reconnects, never a library beneath it. Each attempt is a fresh session. Only the lab results that wait,
in the inbox or at a broker, outlast it.
"""

import asyncio
import logging
import os
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Coroutine
from typing import Any

from estimand.engine.lab_tally import LabTally
from estimand.engine.types import Estimate, Sample
from estimand.errors import InputError
from estimand.links.arbiter import Destination
from estimand.links.health import LinkHealth
from estimand.links.lab_inbox import LabInbox
from estimand.links.spec import LinkSpec
from estimand.links.types import Listing, Probe, Receiver
from estimand.words import printable

MIN_RETRY_SECONDS = 0.25
MAX_RETRY_SECONDS = 2.0
RETRY_AFTER_REFUSAL_SECONDS = 10.0  # a wrong login, tried too often, locks the account
STABLE_SESSION_SECONDS = 10.0  # a session that lasted this long earns a quick retry


class Link(ABC):
    """What every link has: it stays connected, hands samples and lab results on, and can be checked."""

    def __init__(self, spec: LinkSpec, dry_run: bool) -> None:
        self.name = spec.name
        self.spec = spec
        self.dry_run = dry_run
        self.health = LinkHealth(spec.name)
        self.lab_inbox = LabInbox(spec, self.health, dry_run)
        self.down_since = time.monotonic()
        """When the present or the last outage began."""
        self._samples_at_disconnect = -1

    @abstractmethod
    async def session(self, receiver: Receiver) -> None:
        """Connect, call `on_connect` and serve until something fails. InputError is a fault that needs a person."""

    @abstractmethod
    async def probe(self, listen_seconds: float) -> list[Probe]:
        """Connect once and look at every tag and output, writing nothing. Raises InputError if it cannot connect."""

    @property
    def labs_fault(self) -> str:
        """Why lab results may be going astray, although the link connects; empty if they are not."""
        return ""

    def explain(self, error: BaseException) -> str:
        """A failure in the engineer's words."""
        match error:
            case InputError():
                return str(error)
            case TimeoutError():
                cause = "no answer in time"
            case ConnectionRefusedError():
                cause = "connection refused; check the port, and that the server runs"
            case socket.gaierror():
                cause = "unknown host; check its name"
            case OSError(errno=int(number)):
                cause = os.strerror(number)
            case _:
                cause = str(error) or type(error).__name__
        return f"{self.spec.connection.location}: {printable(cause)}"

    async def run(self, receiver: Receiver) -> None:
        """Stay connected until cancelled. A loss of the connection gives each process tag a bad sample."""
        await self.lab_inbox.load(receiver)
        try:
            await until_one_ends(self._reconnect(receiver), self.lab_inbox.deliver(receiver))
        finally:
            self.health.up = False

    def on_connect(self) -> None:
        """A session calls this once it has subscribed."""
        self.health.up = True
        self.health.fault = ""
        self.health.connects += 1
        self.lab_inbox.on_connect()
        again = f" (reconnect {self.health.connects - 1})" if self.health.connects > 1 else ""
        self.health.log("the connection", f"connected to {self.spec.connection.location}{again}", logging.INFO)

    def on_disconnect(self, receiver: Receiver, error: Exception) -> None:
        """A session calls this before it tidies up, which can be slow when the server hangs."""
        fault = " ".join(self.explain(error).split())
        if fault != self.health.fault:
            self.health.log("the connection", fault)
        if self.health.up:
            self.down_since = time.monotonic()
        self.health.up = False
        self.health.fault = fault
        # With no sample since the last disconnect, the tags are bad already.
        if self.health.samples != self._samples_at_disconnect:
            self._samples_at_disconnect = self.health.samples
            receiver.take_samples([Sample(source.tag, None) for source in self.spec.inputs])

    async def _reconnect(self, receiver: Receiver) -> None:
        loop = asyncio.get_running_loop()
        delay = MIN_RETRY_SECONDS
        while True:
            started_at = loop.time()
            self.lab_inbox.before_connect()
            try:
                await self.session(receiver)
            except Exception as error:
                self.on_disconnect(receiver, error)
                was_stable = loop.time() - started_at > STABLE_SESSION_SECONDS
                delay = MIN_RETRY_SECONDS if was_stable else min(2 * delay, MAX_RETRY_SECONDS)
                await asyncio.sleep(RETRY_AFTER_REFUSAL_SECONDS if isinstance(error, InputError) else delay)


class WritingLink(Link):
    """A link whose protocol has outputs. Once it has joined a destination, it writes only while that allows it."""

    resend_on_connect = False
    """Whether a new session marks the outputs bad, so that the estimates in force must be written again."""
    destination: Destination | None = None

    @property
    @abstractmethod
    def watched_addresses(self) -> frozenset[str]:
        """Where another daemon with our outputs would show."""

    @property
    @abstractmethod
    def listen_seconds(self) -> float | None:
        """How long it takes to see such a daemon; None if there is nowhere to look."""

    @property
    def has_successor(self) -> bool:
        """Whether a standby is known to be there."""
        return False

    @property
    def is_writing(self) -> bool:
        """Whether an estimate would go out now."""
        return self.health.up and self.may_write()

    @abstractmethod
    def join(self, destination: Destination, all_outputs: Collection[tuple[str, str]]) -> None:
        """Called before `run`, and again at each reload. `all_outputs` has each server and address that we write."""

    def may_write(self) -> bool:
        return self.destination is None or self.destination.may_write()

    def on_disconnect(self, receiver: Receiver, error: Exception) -> None:
        super().on_disconnect(receiver, error)
        if self.destination:
            self.destination.report_loss()

    @abstractmethod
    def write(self, estimate: Estimate, labs: LabTally | None = None) -> None:
        """Send an estimate to its sensor's outputs here. Returns at once, and queues none for a reconnect."""

    def heartbeat(self, ticks: int) -> None:
        """Write the heartbeats, if the protocol has any. Returns at once."""

    @abstractmethod
    async def drain(self) -> None:
        """Wait until what was written has left, or the connection is down."""


class BrowsingLink(Link):
    """A link that can list what its server offers."""

    @abstractmethod
    async def browse(self, listen_seconds: float, under: str | None) -> Listing:
        """Connect once and list what lies under an address, writing nothing. Raises InputError if it cannot connect."""


async def until_one_ends(*jobs: Coroutine[Any, Any, None]) -> None:
    """Run jobs side by side; the first to end stops the others, and its error is raised."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        # Before Python 3.12 `wait_for`, which both libraries use, can swallow a cancellation.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=3)
        for task in tasks:
            if not task.cancelled():
                task.exception()  # retrieved, or asyncio would log it
    done.pop().result()
