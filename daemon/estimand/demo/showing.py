"""The whole demo: past batches, a fit, the plant and the daemon."""

import asyncio
import socket
import tempfile
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from http.client import HTTPConnection, HTTPException
from itertools import chain, islice
from pathlib import Path

from rich.console import Console
from rich.status import Status
from rich.text import Text

from estimand.config.loading import load_config
from estimand.config.root import MetricsConfig
from estimand.demo import addresses as at
from estimand.demo.campaign import campaign
from estimand.demo.files import CONFIG, HISTORY, LABS, write_batches
from estimand.demo.lifetime import Child, estimand
from estimand.demo.playing import paced
from estimand.demo.replies import Replies
from estimand.demo.score import DemoScore
from estimand.demo.servers import serve
from estimand.demo.view import live_view
from estimand.errors import InputError
from estimand.store.model_store import ModelStore
from estimand.words import counted

TIMEOUT_SECONDS = 60.0
STEP_SECONDS = 0.2  # between two looks at the fit
FAULTY_EVERY = 3  # batches, from the second that is shown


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
            rows = campaign(1, self.seed, self._is_faulty)
            with self.console.status("simulating"):
                await asyncio.to_thread(write_batches, folder, addresses, rows, self.past_batches)
                first = await asyncio.to_thread(next, rows)

            fit = ("fit", CONFIG, "--history", HISTORY, "--labs", LABS)
            self.say(f"Fitting: estimand {' '.join(fit)}")
            self.say(f"Starting the plant on {addresses.opcua_url} and {addresses.mqtt_url}")
            opcua.close()
            mqtt.close()
            async with AsyncExitStack() as stack:
                fitting = await stack.enter_async_context(estimand(folder, *fit))
                with self.console.status("fitting") as status:
                    servers = await stack.enter_async_context(serve(addresses, "Fermenter", first))
                    await _wait_for_model(folder, fitting, status)

                self.say(f"Starting the daemon: estimand run {CONFIG}")
                metrics.close()
                daemon = await stack.enter_async_context(estimand(folder, "run", CONFIG))
                replies = await stack.enter_async_context(Replies(servers, TIMEOUT_SECONDS, daemon))
                with self.console.status("starting"):
                    is_ready = partial(asyncio.to_thread, _is_ready, addresses.metrics_port)
                    await replies.until(is_ready, "the daemon did not become ready", poll=0.1)

                with live_view(self.console, notes) as update:
                    async for row in paced(islice(chain([first], rows), self.hours), self.speed):
                        await servers.publish(row)
                        self.score.add(row, await replies.estimate(row.time), await servers.written())
                        update(self.score)
                if not self.score.value_count:
                    raise daemon.failure("no estimate with a value came back")
                with self.console.status("drawing the fit's report"):
                    await fitting.finish()

    def say(self, *lines: str) -> None:
        self.console.out("\n".join(lines), highlight=False)

    def _is_faulty(self, number: int) -> bool:
        return number > self.past_batches and (number - self.past_batches) % FAULTY_EVERY == 2

    def _reserve_metrics(self) -> socket.socket:
        if self.metrics_port is None:
            with suppress(InputError):
                return at.reserve(MetricsConfig().address[1])
        return at.reserve(self.metrics_port or 0, "--metrics-port")


def _new_folder(parent: Path | None) -> Path:
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix="estimand-demo-", dir=parent)).absolute()


async def _wait_for_model(folder: Path, fitting: Child, status: Status) -> None:
    """The fit then goes on to draw its report, which the daemon need not wait for."""
    store = ModelStore(load_config(folder / CONFIG), at.SENSOR)
    while fitting.is_running and not store.live_id():
        if step := fitting.log_lines()[-1:]:
            status.update(Text(*step))
        await asyncio.sleep(STEP_SECONDS)
    if not store.live_id():
        raise fitting.ended()


def _is_ready(port: int) -> bool:
    connection = HTTPConnection(at.LOOPBACK, port, timeout=2)
    try:
        connection.request("GET", "/ready")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
