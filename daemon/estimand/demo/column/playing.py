"""Serve the column, by the clock or in step with a daemon whose estimate it controls."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, count

from estimand.demo import addresses as at
from estimand.demo.column.control import GOOD, SET_POINT, PiController, spread, spread_on_labs
from estimand.demo.column.faults import Faults
from estimand.demo.column.files import OUTPUTS
from estimand.demo.column.plant import STEPS_AN_HOUR, ColumnRow, column_after
from estimand.demo.playing import paced
from estimand.demo.replies import Replies
from estimand.demo.servers import Servers, serve
from estimand.errors import InputError
from estimand.times import format_time

MAX_REPLY_SECONDS = 10.0
CONNECT_SECONDS = 1.0  # from the daemon's first heartbeat, by when its other link is up too


class ColumnRun:
    """One run of `estimand simulate --plant column`."""

    def __init__(self, past_days: int, seed: int, *, control: bool, say: Callable[[str], None]) -> None:
        self.column = column_after(past_days, seed)
        self._past_days = past_days
        self._seed = seed
        self._say = say
        self._faults = Faults()
        self._controller = PiController(self.column.reflux) if control else None
        self._truths: list[float | None] = []
        self._good_steps = 0
        self._state = self._fault = ""

    async def play(self, addresses: at.Addresses, hours: int, speed: float) -> None:
        """`hours` is 0 for no end."""
        rows = self._rows(hours * STEPS_AN_HOUR)
        first = next(rows)
        async with serve(addresses, "Column", first, OUTPUTS) as servers:
            self._say(f"Serving {addresses.opcua_url} and {addresses.mqtt_url} at up to {speed:g} h a second")
            async with Replies(servers, MAX_REPLY_SECONDS) as replies:
                if self._controller:
                    await self._wait_for_the_daemon(servers)
                async for row in paced(chain([first], rows), speed * STEPS_AN_HOUR):
                    await servers.publish(row)
                    self._tell(row)
                    if self._controller and row is not first:
                        await self._control(self._controller, row, servers, replies)

    def summary(self) -> list[str]:
        own = spread(self._truths)
        if math.isnan(own):
            return []
        on_labs = spread_on_labs(self._past_days, self._seed, len(self._truths) + 1)
        good = self._good_steps / len(self._truths)
        return [
            f"RMS distance of the true FBP from {SET_POINT:g} °C, after the first 12 h:",
            f"  {own:.2f} °C under PI control on the estimate, which was good {good:.0%} of the time",
            f"  {on_labs:.2f} °C under control on the lab results alone; the ratio is {own / on_labs:.2f}",
        ]

    def _rows(self, steps: int) -> Iterator[ColumnRow]:
        for _ in range(steps) if steps else count():
            yield self._faults.spoil(self.column.step(self._controller.reflux if self._controller else None))

    async def _wait_for_the_daemon(self, servers: Servers) -> None:
        self._say("The controller waits for the daemon's heartbeat; start `estimand run`")
        while not (await servers.written())[at.HEARTBEAT_NODE]:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        await asyncio.sleep(CONNECT_SECONDS)

    async def _control(self, controller: PiController, row: ColumnRow, servers: Servers, replies: Replies) -> None:
        """The controller sees the OPC UA nodes alone. The MQTT message only says when they are up to date."""
        status = 0
        with suppress(InputError):  # without a daemon, it holds
            await replies.estimate(row.time)
            written = await servers.written()
            status = written[at.STATUS_NODE]
            controller.act(written[at.ESTIMATE_NODE], status)
        self._truths.append(row.truth)
        self._good_steps += status == GOOD

    def _tell(self, row: ColumnRow) -> None:
        state = "the column is down" if row.truth is None else f"running on {row.nodes['CRUDE']}"
        fault = self._faults.present
        if state != self._state:
            self._say(f"{format_time(row.time)}  {state}")
        if fault != self._fault:
            self._say(f"{format_time(row.time)}  {fault or 'the fault is over'}")
        self._state, self._fault = state, fault
        for lab in row.labs:
            now = "" if row.truth is None else f"; the truth is now {row.truth:.1f}"
            self._say(f"{format_time(row.time)}  lab {lab.value:.1f} °C, drawn {format_time(lab.sampled)}{now}")
