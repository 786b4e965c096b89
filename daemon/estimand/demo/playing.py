"""The campaign against this machine's clock."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import chain
from typing import TypeVar

from estimand.demo.addresses import Addresses
from estimand.demo.campaign import PlantRow
from estimand.demo.servers import ServedRow, serve
from estimand.times import format_time

RowT = TypeVar("RowT", bound=ServedRow)


async def paced(rows: Iterator[RowT], speed: float) -> AsyncIterator[RowT]:
    """At most `speed` rows a second. Lost time is not made up: in a burst, one protocol would outrun the other."""
    clock = asyncio.get_running_loop().time
    # In a thread, since the servers must go on answering while the next batches are computed.
    while row := await asyncio.to_thread(next, rows, None):
        due = clock() + 1 / speed
        yield row
        # Python 3.11's `wait_for`, which the clients use, drops a cancellation that comes just as its result does.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
        await asyncio.sleep(due - clock())


async def play(addresses: Addresses, rows: Iterator[PlantRow], speed: float, say: Callable[[str], None]) -> None:
    """Serve the rows, whether or not anybody listens."""
    first, batch = next(rows), None
    async with serve(addresses, "Fermenter", first) as servers:
        say(f"Serving {addresses.opcua_url} and {addresses.mqtt_url} at {speed:g} h of plant time a second")
        async for row in paced(chain([first], rows), speed):
            await servers.publish(row)
            if row.batch != batch:
                batch = row.batch
                say(f"{format_time(row.time)}  {'idle' if row.truth is None else f'batch {batch} starts'}")
            for lab in row.labs:
                now = "" if row.truth is None else f"; the truth is now {row.truth:.3f}"
                say(f"{format_time(row.time)}  lab {lab.value:.3f} g/L, drawn {format_time(lab.sampled)}{now}")
