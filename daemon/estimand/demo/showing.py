"""The whole demo: past batches, a fit, the plant and the daemon."""

import asyncio
import json
import math
import socket
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from itertools import chain, islice
from pathlib import Path

from rich.console import Console

from estimand.config.root import MetricsConfig
from estimand.demo import addresses as at
from estimand.demo.campaign import PlantRow, campaign
from estimand.demo.files import CONFIG, HISTORY, LABS, write_files
from estimand.demo.lifetime import Child, estimand
from estimand.demo.playing import paced
from estimand.demo.score import DemoScore, Message
from estimand.demo.servers import Servers, serve
from estimand.demo.view import live_view
from estimand.errors import InputError
from estimand.times import format_time
from estimand.words import counted

TIMEOUT_SECONDS, POLL_SECONDS = 60.0, 0.005
STATUS_CODES = {"good": 192, "uncertain": 64, "bad": 0}


@dataclass
class Demo:
    """The options of `estimand demo`, and what it has seen so far."""

    past_batches: int
    hours: int | None
    """None is endless."""
    speed: float
    seed: int
    metrics_port: int | None
    """None takes the daemon's default if that is free."""
    parent: Path | None
    """Where to make the demo's own folder."""
    console: Console = field(default_factory=Console)
    score: DemoScore = field(default_factory=DemoScore)
    folder: Path | None = None

    async def run(self) -> None:
        with ExitStack() as ports:
            # Each port is held until its server starts, so that nothing else takes it in the meantime.
            opcua, mqtt, metrics = map(ports.enter_context, (at.reserve(0), at.reserve(0), self._reserve_metrics()))
            addresses = at.Addresses(at.port_of(opcua), at.port_of(mqtt), at.port_of(metrics))
            self.folder = folder = _new_folder(self.parent)
            notes = [f"Config:  {folder / CONFIG}", f"Metrics: {addresses.metrics_url}   Ctrl-C stops"]
            self.say(*notes, f"Simulating {counted(self.past_batches, 'past batch')}")
            await asyncio.to_thread(write_files, folder, addresses, self.past_batches, self.seed)

            fit = ("fit", CONFIG, "--history", HISTORY, "--labs", LABS)
            self.say(f"Fitting: estimand {' '.join(fit)}")
            rows = islice(campaign(self.past_batches + 1, self.seed), self.hours)
            async with estimand(folder, *fit) as fitting:
                first = await asyncio.to_thread(next, rows)
                await fitting.finish()

            self.say(f"Starting the plant on {addresses.opcua_url} and {addresses.mqtt_url}")
            opcua.close()
            mqtt.close()
            async with serve(addresses, first) as servers:
                await servers.mqtt.subscribe(at.ESTIMATE_TOPIC)
                self.say(f"Starting the daemon: estimand run {CONFIG}")
                metrics.close()
                async with estimand(folder, "run", CONFIG) as daemon, _Replies(servers, daemon) as replies:
                    await replies.ready(addresses.metrics_port)
                    with live_view(self.console, notes) as update:
                        async for row in paced(chain([first], rows), self.speed):
                            await servers.publish(row)
                            self.score.add(row, await replies.estimate(row), await servers.written())
                            update(self.score)
                    if not self.score.value_count:
                        raise daemon.failure("no estimate with a value came back")

    def say(self, *lines: str) -> None:
        self.console.out("\n".join(lines), highlight=False)

    def _reserve_metrics(self) -> socket.socket:
        if self.metrics_port is None:
            with suppress(InputError):
                return at.reserve(MetricsConfig().address[1])
        return at.reserve(self.metrics_port or 0, "--metrics-port")


class _Replies:
    """Waits for the daemon. The plant moves on only after each reply, so a busy machine gives the same estimates."""

    def __init__(self, servers: Servers, daemon: Child) -> None:
        self._servers = servers
        self._daemon = daemon
        self._latest: Message = {}

    async def __aenter__(self) -> "_Replies":
        self._listener = asyncio.create_task(self._listen())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listener.cancel()
        await asyncio.gather(self._listener, return_exceptions=True)

    async def ready(self, port: int) -> None:
        await self._until(lambda: asyncio.to_thread(_is_ready, port), "the daemon did not become ready", poll=0.1)

    async def estimate(self, row: PlantRow) -> Message:
        """The estimate for this row, once it has come back on both protocols."""
        stamp = format_time(row.time)

        async def published() -> bool:
            return self._latest.get("time") == stamp

        async def written() -> bool:
            nodes, value = await self._servers.written(), self._latest["value"]
            same = value is None or math.isclose(nodes[at.ESTIMATE_NODE], value, rel_tol=1e-6, abs_tol=1e-12)
            return bool(same and nodes[at.STATUS_NODE] == STATUS_CODES[self._latest["status"]])

        await self._until(published, f"the estimate for {stamp} did not come back over MQTT")
        await self._until(written, f"the estimate for {stamp} did not come back over OPC UA")
        return self._latest

    async def _listen(self) -> None:
        async for message in self._servers.mqtt.messages:
            self._latest = json.loads(message.payload)

    async def _until(self, holds: Callable[[], Awaitable[bool]], failure: str, poll: float = POLL_SECONDS) -> None:
        # Polls are counted, not seconds, so that Ctrl-Z or a closed lid does not use up the timeout.
        for _ in range(round(TIMEOUT_SECONDS / poll)):
            if await holds():
                return
            self._daemon.require_running()
            await asyncio.sleep(poll)
        raise self._daemon.failure(failure)


def _new_folder(parent: Path | None) -> Path:
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix="estimand-demo-", dir=parent)).absolute()


def _is_ready(port: int) -> bool:
    connection = HTTPConnection(at.LOOPBACK, port, timeout=2)
    try:
        connection.request("GET", "/ready")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
