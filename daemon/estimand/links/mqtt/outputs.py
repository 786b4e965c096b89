"""Publishes estimates. They are never retained: a stored good value would look current long after we died.

Only the answer to a QoS 1 publish shows that a topic is denied or that the broker hangs, and it doubles the cost.
So each topic is confirmed every 10 to 20 seconds and the connection every second; what lies between goes at QoS 0.
A broker that takes only QoS 0 confirms nothing, and there a publish counts as done once it is sent.
"""

import asyncio
import random
import time
from collections.abc import Callable

from paho.mqtt.reasoncodes import ReasonCode

from estimand.engine.types import Estimate
from estimand.links.health import LinkHealth
from estimand.links.mqtt.client import MqttClient
from estimand.links.mqtt.messages import write_estimate
from estimand.links.mqtt.spec import MqttSpec

NO_SENSOR = ""  # in place of a sensor's name, for the status topic
CONFIRM_TOPIC_SECONDS = 10.0
CONFIRM_CONNECTION_SECONDS = 1.0
STALLED_SECONDS = 1.5  # with no answer for this long, estimates would only pile up in the socket


class Publisher:
    """Lives for one connection, so nothing waits for a reconnect. Behind a slow broker, the newest estimate wins."""

    def __init__(self, client: MqttClient, spec: MqttSpec, health: LinkHealth, may_write: Callable[[], bool]) -> None:
        self._may_write = may_write
        self._client = client
        self._health = health
        self._topics = {sensor: [output.topic for output in outputs] for sensor, outputs in spec.outputs.items()}
        self._limits = client.limits
        self._keeps_all = spec.data_clock
        """There a consumer expects every scan, and a burst of them can itself keep us from reading an answer."""
        topics = [topic for its_topics in self._topics.values() for topic in its_topics]
        self._max_payload_bytes = min(map(self._limits.max_payload_bytes, topics), default=0)
        """What fits on every topic."""
        self._next_confirm_at: dict[str, float] = {}
        self._in_flight: dict[int, tuple[str, str]] = {}
        """By message id, the sensor and topic of each publish that awaits its acknowledgement."""
        self._waiting: dict[str, tuple[str, bytes]] = {}
        """By topic, the sensor and payload that wait for room among those in flight."""
        self._refusals: dict[str, str] = {}
        self._last_progress_at = 0.0
        self._closed = False
        client.on_acknowledged = self._on_acknowledged

    def write(self, estimate: Estimate) -> None:
        if not (topics := self._topics.get(estimate.sensor)):
            return
        try:
            payload = write_estimate(estimate)
        except ValueError as error:
            self._health.record_write(estimate.sensor, str(error))
            self._next_confirm_at.update(dict.fromkeys(topics, 0.0))
            return
        if len(payload) > self._max_payload_bytes:
            topics = self._refuse_oversized(estimate.sensor, payload)
        now = time.monotonic()
        for topic in topics:
            if self._in_flight and now - self._last_progress_at > STALLED_SECONDS and not self._keeps_all:
                self._waiting[topic] = estimate.sensor, payload
            elif earlier := self._waiting.pop(topic, None):  # it waited only for its turn to be confirmed
                self._client.publish(topic, earlier[1])
                self._waiting[topic] = estimate.sensor, payload
            elif (
                now >= self._next_confirm_at.get(topic, 0) or now - self._last_progress_at > CONFIRM_CONNECTION_SECONDS
            ):
                self._waiting[topic] = estimate.sensor, payload
                self.send_waiting()
            else:
                self._client.publish(topic, payload)

    def publish_status(self, topic: str, status: bytes) -> None:
        if len(self._in_flight) < self._limits.max_in_flight:
            self._send_confirmed(topic, NO_SENSOR, status, self._limits.retains)
        else:  # it is our last word, and cannot wait
            self._client.publish(topic, status, self._limits.retains)

    async def drain(self) -> None:
        while not self._closed and (self._waiting or self._in_flight or self._client.has_unsent):  # noqa: ASYNC110
            await asyncio.sleep(0.005)

    def drop_waiting(self) -> None:
        """Drop the estimates that wait, since another daemon has taken over."""
        self._waiting.clear()

    def close(self) -> None:
        self._closed = True

    def _refuse_oversized(self, sensor: str, payload: bytes) -> list[str]:
        """The broker would drop the connection. Returns the sensor's topics on which the payload fits."""
        fitting = [topic for topic in self._topics[sensor] if len(payload) <= self._limits.max_payload_bytes(topic)]
        for topic in self._topics[sensor]:
            if topic not in fitting:
                self._record(sensor, topic, f"its packets are limited to {self._limits.max_packet_bytes} bytes")
        return fitting

    def send_waiting(self) -> None:
        while self._waiting and len(self._in_flight) < self._limits.max_in_flight and self._may_write():
            topic = next(iter(self._waiting))
            self._send_confirmed(topic, *self._waiting.pop(topic))

    def _send_confirmed(self, topic: str, sensor: str, payload: bytes, retain: bool = False) -> None:
        now = time.monotonic()
        if not self._in_flight:
            self._last_progress_at = now
        self._next_confirm_at[topic] = now + CONFIRM_TOPIC_SECONDS * random.uniform(1, 2)
        if self._limits.max_qos:
            self._in_flight[self._client.publish_confirmed(topic, payload, retain)] = sensor, topic
        else:
            self._client.publish(topic, payload, retain)
            self._record(sensor, topic, "")

    def _on_acknowledged(self, mid: int, reason: ReasonCode) -> None:
        if mid not in self._in_flight:
            return
        sensor, topic = self._in_flight.pop(mid)
        self._last_progress_at = time.monotonic()
        self._record(sensor, topic, str(reason) if reason.is_failure else "")
        self.send_waiting()

    def _record(self, sensor: str, topic: str, why_refused: str) -> None:
        """`why_refused` is empty for a publish that succeeded."""
        if why_refused:
            self._refusals[topic] = f"the broker refused the publish to {topic} ({why_refused})"
            self._next_confirm_at[topic] = 0
        else:
            self._refusals.pop(topic, None)
        if sensor:
            refusals = [self._refusals[each] for each in self._topics[sensor] if each in self._refusals]
            self._health.record_write(sensor, refusals[0] if refusals else "")
        elif why_refused:
            self._health.log("writes", self._refusals[topic])
