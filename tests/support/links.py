"""Runs one link by itself, and records what it hands over."""

import asyncio
import time
from contextlib import asynccontextmanager

import yaml

from estimand.config.loading import load_config
from estimand.engine.types import Estimate, Reason
from estimand.links.registry import make_link
from estimand.store.lab_sources import LabMemory
from tests.support.processes import PATIENCE


def write_config(folder, connection, tags, *, outputs=(), **top):
    """One sensor, `s`, on one connection, `c`. Tags named LAB... are labs, BATCH is the batch id, the rest inputs."""
    inputs = [name for name in tags if not name.startswith(("LAB", "BATCH"))]
    sensor = {"inputs": inputs or ["UNWIRED"], "every": "1s"} | ({"batch": {"id": "BATCH"}} if "BATCH" in tags else {})
    first, *others = [name for name in tags if name.startswith("LAB")] or ["LAB"]
    sensors = {"s": sensor | {"lab": first, "outputs": [{"connection": "c"} | output for output in outputs]}}
    content = {
        "connections": {"c": {key: str(value) for key, value in connection.items()}},
        "tags": {name: {"connection": "c"} | tag for name, tag in tags.items()},
        "sensors": sensors | {f"s{name}": sensor | {"lab": name} for name in others},
    }
    (folder / "plant.yaml").write_text(yaml.safe_dump(content | top))
    return folder / "plant.yaml"


def link_to(folder, connection, tags, *, dry_run=False, **more):
    return make_link(load_config(write_config(folder, connection, tags, **more)), "c", dry_run=dry_run)


def estimate(value, reason=Reason.OK, sensor="s"):
    bounds = (None, None) if value is None else (value - 1, value + 1)
    return Estimate(1_700_000_000.0, sensor, reason, value, *bounds, model="m1")


async def until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.01)
    return outcome


class Recorder:
    def __init__(self, last=None):
        self.samples, self.offered, self.labs, self.deliveries = [], [], [], []
        self.last = {} if last is None else last
        self.disk = asyncio.Event()
        """Clear it to make the disk hang."""
        self.disk.set()

    def take_samples(self, samples):
        self.samples += samples

    async def lab_memory(self):
        return LabMemory(dict(self.last), None)

    async def take_lab(self, delivery):
        if delivery.is_result:
            self.offered.append(delivery.message)
        await self.disk.wait()
        self.last[delivery.source_key] = delivery.message
        if delivery.is_result:
            self.labs.append(delivery.message)
            self.deliveries.append(delivery)

    def values(self, tag):
        return [sample.value for sample in self.samples if sample.tag == tag]

    async def sees(self, tag, value):
        """Waits until the tag's newest sample has this value, and returns the sample."""
        await until(lambda: self.values(tag)[-1:] == [value])
        return next(sample for sample in reversed(self.samples) if sample.tag == tag)


@asynccontextmanager
async def running(link, *, up=True, after=None):
    """`after` is the recorder of an earlier run, whose disk this one goes on with."""
    recorder = Recorder(after and after.last)
    task = asyncio.create_task(link.run(recorder))
    try:
        if up:
            await until(lambda: link.health.up or task.done())
        yield recorder
    finally:
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled(), task.exception()


def mutations(seeds, count, random):
    """Payloads with a few bytes changed, dropped, inserted or borrowed from another."""
    for _ in range(count):
        data = bytearray(random.choice(seeds))
        for _ in range(random.randint(1, 3)):
            start, donor = random.randrange(len(data) + 1), random.choice(seeds)
            piece = random.choice([b"", random.randbytes(1), donor[random.randrange(len(donor)) :][:4]])
            data[start : start + random.randint(0, 2)] = piece
        yield bytes(data)
