"""Exchanges beats with other daemons beneath the status topic, and tells the arbiter of them.

We subscribe to our own beats too. A broker keeps a topic's order, so the return of one shows that we may read and write
there, that the others have heard us, and that we have heard all that they sent before it.
"""

import asyncio
import socket
import time
from collections.abc import Callable

from pydantic import ValidationError

from estimand.config.protocols.mqtt import beat_topic
from estimand.links.arbiter import MAX_ANSWER_GAP_SECONDS, TAKEOVER_SECONDS, Destination
from estimand.links.health import LinkHealth
from estimand.links.mqtt.beats import MAX_BEAT_BYTES, Beat, Outputs, State, short_hash
from estimand.links.mqtt.client import Message, MqttClient
from estimand.store.status import Role
from estimand.words import printable

LISTEN_SECONDS = 1.75  # a beat, and a margin
BEAT_SECONDS = 1.0
LISTENING_BEAT_SECONDS = 0.25
MAX_FIRST_ECHO_SECONDS = 2.0  # a broker may grant a subscription, take a publish, and deliver nothing
MAX_ECHO_SECONDS = 10.0  # by when the keep-alive would have ended a dead connection
MAX_HANG_UPS = 2  # some brokers answer a forbidden topic by closing the connection
MAX_PEERS = 16


class Presence:
    """It outlasts the link's sessions. `run` serves one of them."""

    def __init__(
        self, status_topic: str, destination: Destination, health: LinkHealth, announce_online: Callable[[], None]
    ) -> None:
        self.topic = beat_topic(status_topic)
        self.outputs = Outputs.of([])
        self._status_topic = status_topic
        self._destination = destination
        self._arbiter = destination.arbiter
        self._health = health
        self._announce_online = announce_online
        self._host = socket.gethostname()[:64]
        self._client: MqttClient | None = None
        self._client_hash = ""
        self._peers: dict[str, tuple[float, Beat]] = {}
        """By id, the last beat of each daemon with our outputs, and when it came."""
        self._term = self._highest_term = 0
        self._since = 0.0
        self._sent_state: State | None = None
        self._echoed_at: float | None = None
        self._wrote_in_session = False
        self._is_alone = False
        self._hang_ups = 0

    @property
    def has_successor(self) -> bool:
        """Whether a daemon with just our outputs is there to take over."""
        return any(beat.outputs.digest == self.outputs.digest for _, beat in self._peers.values())

    async def run(self, client: MqttClient, client_id: str) -> None:
        self._client_hash = short_hash(client_id)
        self._echoed_at, self._wrote_in_session, self._is_alone = None, False, False
        if self._hang_ups >= MAX_HANG_UPS:
            self._hang_ups = 0  # the next session tries again, in case the cause was another
            self._work_alone(f"the broker closes the connection when we use {self.topic}")
            await asyncio.Future()
        self._hang_ups += 1
        if refusals := await client.subscribe([self.topic, self._status_topic], 0):
            self._health.log("subscriptions", next(iter(refusals.values())))
        self._client = client
        started_at = self._arbiter.clock()
        unanswered_seconds = 0.0  # counted by our own sleeps, so that a freeze does not count
        try:
            while True:
                echoed_at = self._echoed_at
                self._beat()
                is_listening = self._arbiter.role is not Role.STANDBY and self._sent_state != "active"
                await asyncio.sleep(pause := LISTENING_BEAT_SECONDS if is_listening else BEAT_SECONDS)
                unanswered_seconds = unanswered_seconds + pause if self._echoed_at == echoed_at else 0.0
                if unanswered_seconds >= (MAX_ECHO_SECONDS if self._echoed_at else MAX_FIRST_ECHO_SECONDS):
                    self._work_alone(f"our messages on {self.topic} do not come back; allow us to read and write it")
                if self._arbiter.clock() - started_at > MAX_ECHO_SECONDS:
                    self._hang_ups = 0
                self._show_peers()
        finally:
            self._peers = {}
            self._show_peers()

    def say_goodbye(self) -> None:
        if self._client:
            self._send("stopped")

    def end_session(self) -> None:
        self._client = None

    def on_change(self) -> None:
        """The others should hear of a new role at once."""
        if self._client and self._state != self._sent_state:
            self._beat()

    def on_message(self, message: Message) -> bool:
        """Says whether the message was ours to read."""
        topic = message.topic
        if topic == self._status_topic:
            # Each daemon's will says so, since a will cannot follow the role.
            if message.payload == b"offline" and not message.retain and self._client and self._destination.may_write():
                self._announce_online()
        elif topic != self.topic:
            return False
        elif not message.retain and len(message.payload) <= MAX_BEAT_BYTES:
            try:
                self._take(Beat.model_validate_json(message.payload))
            except ValidationError:
                self._health.reject(self.topic, "the message is no daemon's beat")
        return True

    @property
    def _state(self) -> State:
        if self._destination.may_write():
            return "active"
        if self._arbiter.is_resigning:
            return "resigning"
        return "standby" if self._arbiter.role is Role.STANDBY else "listening"

    def _beat(self) -> None:
        state = self._state
        if state == "active":
            if self._sent_state != "active" and self._highest_term >= self._term:
                self._term, self._since = self._highest_term + 1, time.time()
            self._wrote_in_session = True
        self._send(state)

    def _own_beat(self, state: State) -> Beat:
        return Beat(
            id=self._arbiter.id,
            host=self._host,
            client=self._client_hash,
            state=state,
            term=self._term,
            since=self._since,
            sent_at=self._arbiter.clock(),
            outputs=self.outputs,
        )

    def _send(self, state: State) -> None:
        assert self._client
        self._sent_state = state
        payload = self._own_beat(state).model_dump_json().encode()
        if len(payload) <= self._client.limits.max_payload_bytes(self.topic):
            self._client.publish(self.topic, payload)

    def _take(self, beat: Beat) -> None:
        now = self._arbiter.clock()
        if beat.id == self._arbiter.id:
            self._hang_ups = 0
            if now - beat.sent_at <= MAX_ANSWER_GAP_SECONDS:
                self._echoed_at, self._is_alone = now, False
                self._health.warn("works_alone", "")
                self._destination.report_answer(beat.sent_at, untouched=self._wrote_in_session)
        elif beat.outputs.overlap(self.outputs) and self._echoed_at and not self._is_alone:
            self._peers.pop(beat.id, None)
            if beat.state != "stopped" and len(self._peers) < MAX_PEERS:
                self._peers[beat.id] = now, beat
            if beat.state == "active":
                self._highest_term = max(self._highest_term, beat.term)
                self._destination.report_rival(has_better_claim=beat.claim > self._own_beat("active").claim)
            elif beat.state == "resigning":
                self._arbiter.rival_resigns()

    def _show_peers(self) -> None:
        now = self._arbiter.clock()
        self._peers = {id: (at, beat) for id, (at, beat) in self._peers.items() if now - at < TAKEOVER_SECONDS}
        beats = [beat for _, beat in self._peers.values()]
        self._health.peers = [[printable(beat.host), beat.state] for beat in beats]
        host = next((printable(beat.host) for beat in beats if beat.outputs.digest != self.outputs.digest), None)
        text = f"the daemon on {host} has only some outputs in common with this one, and only one of the two writes"
        self._health.warn("outputs_differ", "" if host is None else f"{text}; give both the same config")

    def _work_alone(self, cause: str) -> None:
        self._is_alone = True
        self._health.warn("works_alone", f"{cause}. This daemon works alone, and cannot see whether another writes")
        self._destination.report_blind()
