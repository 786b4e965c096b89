"""Runs a polling link against a real ledger, without the rest of the daemon."""

import asyncio
import time
from contextlib import asynccontextmanager, closing

from estimand.config.loading import load_config
from estimand.links.registry import make_link
from estimand.store.lab_sources import LabMemory
from estimand.store.polled_labs import Present
from estimand.store.state import State
from tests.support.links import until

T = 1_700_000_000


class Polled:
    """The link's receiver."""

    def __init__(self, config, state):
        self.config, self.state, self.state_file = config, state, state.path
        self.link = make_link(config, "c")
        self.health = self.link.health
        self.outcomes = []
        self._polls, poll = 0, self.link._poll

        async def counted_poll(receiver):
            await poll(receiver)
            self._polls += 1

        self.link._poll = counted_poll

    def take_samples(self, samples):
        assert not samples

    async def lab_memory(self):
        return LabMemory({}, None)

    async def take_polled_labs(self, labs):
        now = time.time()
        taken = self.state.polled_labs.take(labs, "c", self.config, Present(now, now, now))
        self.outcomes += [result.value for _, result in taken]

    def values(self, tag="LAB"):
        """By the seconds from T to the sample."""
        return {row.lab.sampled - T: row.lab.value for row in self.state.ledger.entries(tag)}

    async def holds(self, values, tag="LAB"):
        await until(lambda: self.values(tag) == values)

    async def polls(self, count=2):
        """Of two, one has begun after this call."""
        target = self._polls + count
        await until(lambda: self._polls >= target)


@asynccontextmanager
async def polling(config_file):
    config = load_config(config_file)
    with closing(State(config.state)) as state:
        polled = Polled(config, state)
        task = asyncio.create_task(polled.link.run(polled))
        try:
            yield polled
        finally:
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled(), task.exception()
