"""Waits for the daemon's estimates. A plant that moves on only after each gets the same ones on a busy machine."""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable
from typing import Self

from estimand.demo import addresses as at
from estimand.demo.lifetime import Child
from estimand.demo.score import Message
from estimand.demo.servers import Servers
from estimand.errors import InputError
from estimand.times import format_time

POLL_SECONDS = 0.005
STATUS_CODES = {"good": 192, "uncertain": 64, "bad": 0}


class Replies:
    """A wait that takes too long raises InputError, with the end of the log where `daemon` is our own."""

    def __init__(self, servers: Servers, timeout_seconds: float, daemon: Child | None = None) -> None:
        self._servers = servers
        self._timeout_seconds = timeout_seconds
        self._daemon = daemon
        self._latest: Message = {}

    async def __aenter__(self) -> Self:
        await self._servers.mqtt.subscribe(at.ESTIMATE_TOPIC)
        self._listener = asyncio.create_task(self._listen())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listener.cancel()
        await asyncio.gather(self._listener, return_exceptions=True)

    async def estimate(self, time: float) -> Message:
        """The estimate for that scan, once it has come back on both protocols."""
        stamp = format_time(time)

        async def published() -> bool:
            return self._latest.get("time") == stamp

        async def written() -> bool:
            nodes, value = await self._servers.written(), self._latest["value"]
            same = value is None or math.isclose(nodes[at.ESTIMATE_NODE], value, rel_tol=1e-6, abs_tol=1e-12)
            return bool(same and nodes[at.STATUS_NODE] == STATUS_CODES[self._latest["status"]])

        await self.until(published, f"the estimate for {stamp} did not come back over MQTT")
        await self.until(written, f"the estimate for {stamp} did not come back over OPC UA")
        return self._latest

    async def until(self, holds: Callable[[], Awaitable[bool]], failure: str, poll: float = POLL_SECONDS) -> None:
        # Polls are counted, not seconds, so that Ctrl-Z or a closed lid does not use up the timeout.
        for _ in range(round(self._timeout_seconds / poll)):
            if await holds():
                return
            if self._daemon:
                self._daemon.require_running()
            await asyncio.sleep(poll)
        raise self._daemon.failure(failure) if self._daemon else InputError(failure)

    async def _listen(self) -> None:
        async for message in self._servers.mqtt.messages:
            self._latest = json.loads(message.payload)
