"""The MQTT link."""

import asyncio
import hashlib
import secrets
import socket
import time
from collections.abc import Collection
from contextlib import AsyncExitStack

import aiomqtt

from estimand.engine.types import Estimate, Sample
from estimand.errors import InputError
from estimand.links.link import BrowsingLink, WritingLink, until_one_ends
from estimand.links.mqtt.browse import TagWatcher, TopicWatcher, Watcher, why_silent
from estimand.links.mqtt.client import Client
from estimand.links.mqtt.dialer import Dialer
from estimand.links.mqtt.inputs import LabRouter, Router, SampleRouter
from estimand.links.mqtt.outputs import Publisher
from estimand.links.mqtt.security import tls_context
from estimand.links.mqtt.spec import MqttSpec
from estimand.links.secrets import read_password
from estimand.links.types import Listing, Probe, Receiver

UPKEEP = 0.25
RESUBSCRIBE = 10.0
BUSY, REST = 100, 0.02  # woken for each message of so many topics, we would spend more on waking than on them
UNHEARD = 60.0  # a broker may grant a subscription and deliver nothing


class MqttLink(WritingLink, BrowsingLink):
    """Reads topics and Sparkplug metrics, and publishes estimates."""

    spec: MqttSpec

    def __init__(self, spec: MqttSpec, dry_run: bool) -> None:
        super().__init__(spec, dry_run)
        read_password(spec.connection)
        tls_context(spec.connection, self.health)
        self._dialer = Dialer(spec.connection, self.health)
        self._status_topic = None if dry_run else spec.connection.status_topic
        self._publisher: Publisher | None = None

    def _identifier(self, visiting: bool) -> str:
        """A broker gives a session, with its queued labs, to whoever comes with its name. 23 letters suit all."""
        given = self.spec.connection.client_id
        if visiting:
            return f"{given or 'estimand'}{secrets.token_hex(5)}"
        place = f"{socket.gethostname()}\n{self.spec.state.resolve()}\n{self.name}"
        return given or f"estimand{hashlib.sha256(place.encode()).hexdigest()[:10]}"

    async def session(self, receiver: Receiver) -> None:
        inputs, identifier = SampleRouter(self.spec, receiver, self.health), self._identifier(self.dry_run)
        will = aiomqtt.Will(self._status_topic, b"offline", qos=1, retain=True) if self._status_topic else None
        if not self.health.connects:
            # A link that we replace may have kept these fresh, and we have yet to hear of them.
            receiver.take_samples([Sample(source.tag, None) for source in inputs.edges.sources])
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(self._dialer.connect(inputs.on_message, identifier, will=will))
            routes: dict[Client, Router] = {client: inputs}
            if self.spec.labs:
                # Labs have the lasting session to themselves. In it a broker would queue samples too, hand them
                # over as if they were new, and drop labs once the queue was full of them.
                labs = LabRouter(self.spec, self.labs, self.health)
                second = self._dialer.connect(
                    labs.on_message, f"{identifier}-labs", persistent=not self.dry_run, versions=(client.version,)
                )
                client.sibling = await stack.enter_async_context(second)
                routes[client.sibling] = labs
            publisher = Publisher(client, self.spec, self.health)
            try:
                await until_one_ends(*map(Client.until_lost, routes), self._serve(routes, client, inputs, publisher))
            except asyncio.CancelledError:
                if self._status_topic:  # an orderly leave sends no will
                    publisher.announce(self._status_topic, b"offline")
                await asyncio.gather(*map(Client.leave, routes))
                raise
            finally:
                self._publisher = None
                publisher.close()

    async def _serve(
        self, routes: dict[Client, Router], client: Client, inputs: SampleRouter, publisher: Publisher
    ) -> None:
        refused = {each: await self._subscribe(each, router, router.topics) for each, router in routes.items()}
        if self._status_topic:
            publisher.announce(self._status_topic, b"online")
        self._publisher = None if self.dry_run else publisher
        if len(inputs.topics) >= BUSY and not self.spec.data_clock:  # whose source may wait for each answer
            client.rest = REST
        self.connected()
        started = tried = time.monotonic()
        while True:
            for topic, request in inputs.edges.rebirths(self.spec.connection.rebirth and not self.dry_run):
                client.send(topic, request)
            await asyncio.sleep(UPKEEP)
            if (now := time.monotonic()) - tried > RESUBSCRIBE:
                refused = {each: await self._subscribe(each, routes[each], refused[each]) for each in routes}
                tried = now
            if now - started > UNHEARD:
                for tag in inputs.unheard.keys() - self.health.missing.keys():
                    self.health.mark_missing(tag, why_silent(inputs.unheard[tag].address))

    async def _subscribe(self, client: Client, router: Router, topics: Collection[str]) -> Collection[str]:
        """Returns those that were refused."""
        refusals = await client.subscribe_all(dict.fromkeys(topics, router.qos))
        for topic in topics:
            for source in router.topics[topic]:
                if topic in refusals:
                    self.health.mark_missing(source.tag, refusals[topic])
                else:
                    self.health.missing.pop(source.tag, None)
        return refusals

    def write(self, estimate: Estimate) -> None:
        if self._publisher:
            self._publisher.write(estimate)

    async def drain(self) -> None:
        if self._publisher:
            await self._publisher.drain()

    async def probe(self, patience: float) -> list[Probe]:
        watcher = TagWatcher(self.spec)
        await self._visit(watcher, patience)
        return watcher.rows()

    async def browse(self, patience: float, under: str | None) -> Listing:
        watcher = TopicWatcher(under)
        await self._visit(watcher, patience)
        return watcher.listing()

    async def _visit(self, watcher: Watcher, patience: float) -> None:
        try:
            async with self._dialer.connect(watcher.on_message, self._identifier(visiting=True)) as client:
                await until_one_ends(client.until_lost(), watcher.watch(client, patience))
                await client.leave()
        except (OSError, ValueError) as error:
            raise InputError(self.explain(error)) from None
