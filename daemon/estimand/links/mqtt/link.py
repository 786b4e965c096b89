"""The MQTT link.

It holds up to two connections. The first carries samples and estimates, in a session that the broker forgets when it
ends. The second carries lab results, in a session that the broker keeps for us. In one shared session a broker would
queue samples too, hand them over as if they were new, and drop lab results once the queue was full of them.
"""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress

import aiomqtt

from estimand.engine.lab_tally import LabTally
from estimand.engine.types import Estimate, Sample
from estimand.errors import InputError
from estimand.links.arbiter import Destination
from estimand.links.link import STABLE_SESSION_SECONDS, BrowsingLink, WritingLink, until_one_ends
from estimand.links.mqtt.beats import Outputs
from estimand.links.mqtt.browse import TagWatcher, TopicWatcher, Watcher, why_silent
from estimand.links.mqtt.client import BrokerDisconnectError, Message, MqttClient, UnreadablePacketError
from estimand.links.mqtt.client_id import default_client_id
from estimand.links.mqtt.connector import Connector
from estimand.links.mqtt.id_clash import require_free_id
from estimand.links.mqtt.inputs import LabRouter, Router, SampleRouter
from estimand.links.mqtt.outputs import Publisher
from estimand.links.mqtt.presence import LISTEN_SECONDS, Presence
from estimand.links.mqtt.security import tls_context
from estimand.links.mqtt.spec import MqttSpec
from estimand.links.mqtt.warnings import BrokerWarnings
from estimand.links.secrets import read_password
from estimand.links.sparkplug.rebirth import RebirthRequester
from estimand.links.types import Listing, Probe, Receiver
from estimand.store.status import Role

MAINTENANCE_SECONDS = 0.25
RESUBSCRIBE_SECONDS = 10.0
MAX_SILENCE_SECONDS = 60.0  # a broker may grant a subscription and deliver nothing
# Woken for each message of so many topics, we would spend more on waking than on the messages.
MIN_TOPICS_FOR_READ_INTERVAL = 100
READ_INTERVAL_SECONDS = 0.1
MIN_SESSIONS_FOR_CLASH = 3  # in a row, each closed by the broker soon after it began


class MqttLink(WritingLink, BrowsingLink):
    """Reads topics and Sparkplug metrics, and publishes estimates."""

    spec: MqttSpec

    def __init__(self, spec: MqttSpec, dry_run: bool) -> None:
        super().__init__(spec, dry_run)
        # A file that cannot be read is refused now, with the config, and not at each attempt to connect.
        read_password(spec.connection)
        tls_context(spec.connection, self.health)
        self._connector = Connector(spec.connection, self.health)
        self._warnings = BrokerWarnings(self.health)
        self._rebirths = RebirthRequester(self.health, allowed=spec.connection.rebirth and not dry_run)
        self._status_topic = None if dry_run else spec.connection.status_topic
        self._publisher: Publisher | None = None
        self._presence: Presence | None = None
        self._said_online = False
        self._withheld: dict[object, Estimate] = {}
        """What goes out if we turn out to be the writer."""
        self._client_id = spec.connection.client_id
        self._short_sessions = 0
        self._short_session_ended_at = -math.inf

    @property
    def labs_fault(self) -> str:
        """Two clients with one id throw each other out in turn, and each gets some of the labs.

        Many brokers close the connection without a reason, so only the run of short sessions shows it.
        """
        is_recent = time.monotonic() - self._short_session_ended_at < STABLE_SESSION_SECONDS
        if self._short_sessions < MIN_SESSIONS_FOR_CLASH or not is_recent:
            return ""
        return (
            f"the broker of '{self.name}' keeps closing the session; if another daemon has the client id "
            f"{self._client_id}, it takes some of the lab results, so give each its own 'client_id'"
        )

    @property
    def watched_addresses(self) -> frozenset[str]:
        return frozenset(self.spec.connection.status_addresses.values())

    @property
    def listen_seconds(self) -> float | None:
        return LISTEN_SECONDS if self._status_topic else None

    @property
    def has_successor(self) -> bool:
        return bool(self._presence and self._presence.has_successor)

    def join(self, destination: Destination, all_outputs: Collection[tuple[str, str]]) -> None:
        self.destination = destination
        destination.on_change = self._follow_role
        if self._status_topic:
            self._presence = self._presence or Presence(self._status_topic, destination, self.health, self._say_online)
            self._presence.outputs = Outputs.of(all_outputs)

    @property
    def _stands_by(self) -> bool:
        return self.destination is not None and self.destination.arbiter.role is Role.STANDBY

    def _follow_role(self) -> None:
        if self._presence:
            self._presence.on_change()
        if self._stands_by:
            self._said_online = False
            self._withheld = {estimate.sensor: estimate for estimate in self._withheld.values()}
            if self._publisher:
                self._publisher.drop_waiting()
        elif self._publisher and self.may_write():
            self._say_online()
            self._publisher.send_waiting()
            withheld, self._withheld = self._withheld, {}
            for estimate in withheld.values():
                self._publisher.write(estimate)

    def _say_online(self) -> None:
        if self._publisher and self._status_topic:
            self._publisher.publish_status(self._status_topic, b"online")
            self._said_online = True

    def _count_lost_session(self, duration: float) -> None:
        if duration > STABLE_SESSION_SECONDS:
            self._short_sessions = 0
        else:
            self._short_sessions += 1
            self._short_session_ended_at = time.monotonic()

    async def _lasting_client_id(self) -> str:
        if self._client_id is None:
            self._client_id = await asyncio.to_thread(default_client_id, self.spec.state, self.name, self.health)
        return self._client_id

    def _temporary_client_id(self) -> str:
        return f"{self.spec.connection.client_id or 'estimand'}{secrets.token_hex(5)}"

    async def session(self, receiver: Receiver) -> None:
        inputs = SampleRouter(self.spec, receiver, self.health)
        client_id = self._temporary_client_id() if self.dry_run else await self._lasting_client_id()
        will = aiomqtt.Will(self._status_topic, b"offline", qos=1, retain=True) if self._status_topic else None
        if not self.health.connects:
            # A link that we replace may have kept these fresh, and we have yet to hear of them.
            receiver.take_samples([Sample(source.tag, None) for source in inputs.edge_nodes.sources])
        presence = self._presence
        if presence and not self.may_write() and (self.spec.connection.client_id or self._short_sessions):
            await require_free_id(self._connector, presence.topic, client_id, self._temporary_client_id())

        def on_message(client: MqttClient, message: Message) -> None:
            if not (presence and presence.on_message(message)):
                inputs.on_message(client, message)

        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(self._connector.connect(on_message, client_id, will=will))
            connected_at = time.monotonic()
            self._warnings.check_retain(client.limits, self._status_topic)
            routers: dict[MqttClient, Router] = {client: inputs}
            if self.spec.labs:
                labs = LabRouter(self.spec, self.lab_inbox, self.health)
                lab_connection = self._connector.connect(
                    labs.on_message, f"{client_id}-labs", persistent=not self.dry_run, version=client.version
                )
                lab_client = await stack.enter_async_context(lab_connection)
                client.socket.follower = lab_client.socket  # so that no sample overtakes a result sent before it
                routers[lab_client] = labs
                if not self.dry_run:
                    self._warnings.check_session(lab_client.session_present, self.lab_inbox.heard_until)
                    self._warnings.check_session_expiry(lab_client.limits)
            publisher = Publisher(client, self.spec, self.health, self.may_write)
            try:
                jobs = [each.until_lost() for each in routers]
                jobs += [presence.run(client, client_id)] if presence else []
                await until_one_ends(*jobs, self._serve(routers, client, inputs, publisher))
            except asyncio.CancelledError:
                if presence:
                    presence.say_goodbye()
                if self._status_topic and self._said_online:  # an orderly disconnect sends no will
                    publisher.publish_status(self._status_topic, b"offline")
                await asyncio.gather(*(each.disconnect() for each in routers))
                raise
            except ConnectionError as error:
                if not isinstance(error, BrokerDisconnectError):
                    self._count_lost_session(time.monotonic() - connected_at)
                raise
            finally:
                self._publisher, self._said_online = None, False
                publisher.close()
                if presence:
                    presence.end_session()

    async def _serve(
        self, routers: dict[MqttClient, Router], client: MqttClient, inputs: SampleRouter, publisher: Publisher
    ) -> None:
        """Subscribe; then keep Sparkplug's timers, retry refused topics and report silent tags, for ever."""
        refused = {each: await self._subscribe(each, router, router.topics) for each, router in routers.items()}
        self._publisher = None if self.dry_run else publisher
        self._follow_role()
        # Under the data clock, the source may wait for each estimate before it sends on.
        if len(inputs.topics) >= MIN_TOPICS_FOR_READ_INTERVAL and not self.spec.data_clock:
            client.socket.read_interval = READ_INTERVAL_SECONDS
        self.on_connect()
        started_at = subscribed_at = time.monotonic()
        while True:
            for topic, request in self._rebirths.due(inputs.edge_nodes, time.monotonic()):
                client.publish(topic, request)
            await asyncio.sleep(MAINTENANCE_SECONDS)
            now = time.monotonic()
            inputs.expire(now)
            self._warnings.expire(now)
            if now - subscribed_at > RESUBSCRIBE_SECONDS:
                refused = {each: await self._subscribe(each, routers[each], refused[each]) for each in routers}
                subscribed_at = now
            if now - started_at > MAX_SILENCE_SECONDS:
                for tag in inputs.silent.keys() - self.health.missing.keys():
                    source = inputs.silent[tag]
                    self.health.mark_missing(tag, inputs.edge_nodes.why_bad(source) or why_silent(source.address))

    async def _subscribe(self, client: MqttClient, router: Router, topics: Collection[str]) -> Collection[str]:
        """Returns those that were refused."""
        refusals = await client.subscribe(list(topics), router.qos)
        if isinstance(router, LabRouter):
            self._warnings.check_lab_qos(client.downgraded)
        for topic in topics:
            for source in router.topics[topic]:
                if topic in refusals:
                    self.health.mark_missing(source.tag, refusals[topic])
                else:
                    self.health.missing.pop(source.tag, None)
        return refusals

    def write(self, estimate: Estimate, labs: LabTally | None = None) -> None:
        if self._publisher and self.may_write():
            if self._withheld:
                self._follow_role()
            self._publisher.write(estimate)
        elif self._publisher or self._stands_by:
            # On the data clock a consumer expects every scan, however many pass while we listen.
            keeps_all = self.spec.data_clock and not self._stands_by
            self._withheld[estimate if keeps_all else estimate.sensor] = estimate
        else:
            self._withheld.pop(estimate.sensor, None)

    async def drain(self) -> None:
        if self._publisher:
            await self._publisher.drain()

    async def probe(self, listen_seconds: float) -> list[Probe]:
        watcher = TagWatcher(self.spec)
        await self._listen(watcher, listen_seconds)
        with suppress(OSError, InputError):  # a broker that allows one connection at a time may be slow to free it
            await self._probe_limits()
        return watcher.rows()

    async def _probe_limits(self) -> None:
        """Gives the warnings that the daemon would give on connecting."""
        warnings = BrokerWarnings(self.health, logging.DEBUG)  # `check` prints them itself
        client_id = self._temporary_client_id()
        lab_topics = sorted({source.address.topic for source in self.spec.labs})
        if lab_topics:
            # Only a client that asks for a lasting session learns how long it lasts. This one stays empty.
            async with self._connector.connect(_ignore, client_id, persistent=True) as client:
                warnings.check_session_expiry(client.limits)
                await client.disconnect()
        async with self._connector.connect(_ignore, client_id) as client:  # and a clean start removes it
            await client.subscribe(lab_topics, LabRouter.qos)
            warnings.check_lab_qos(client.downgraded)
            warnings.check_retain(client.limits, self.spec.connection.status_topic)
            await client.disconnect()

    async def browse(self, listen_seconds: float, under: str | None) -> Listing:
        watcher = TopicWatcher(self.spec, under)
        await self._listen(watcher, listen_seconds)
        return watcher.listing()

    async def _listen(self, watcher: Watcher, listen_seconds: float) -> None:
        try:
            try:
                await self._connect_once(watcher, listen_seconds)
            except UnreadablePacketError:  # the connector now falls back to 3.1.1
                await self._connect_once(watcher, listen_seconds)
        except (OSError, ValueError) as error:
            raise InputError(self.explain(error)) from None

    async def _connect_once(self, watcher: Watcher, listen_seconds: float) -> None:
        async with self._connector.connect(watcher.on_message, self._temporary_client_id()) as client:
            await until_one_ends(client.until_lost(), watcher.watch(client, listen_seconds))
            await client.disconnect()


def _ignore(_client: MqttClient, _message: Message) -> None:
    pass
