"""What a broker allows. Under MQTT 5 it says so in its CONNACK, and drops a client that oversteps."""

from typing import NamedTuple

from paho.mqtt.properties import Properties

SESSION_EXPIRY_SECONDS = 30 * 86400  # what we ask for the session that carries lab results
MAX_IN_FLIGHT = 100  # QoS 1 messages that await their acknowledgement, in each direction
MAX_FILTERS_PER_REQUEST = 8  # AWS IoT hangs up at more, and no CONNACK property tells
# The most that a PUBLISH or SUBSCRIBE of ours adds to its topics and payload: type, length, id and property length.
HEADER_BYTES = 8
BYTES_PER_TOPIC = 3  # its length, and a filter's options


class BrokerLimits(NamedTuple):
    """The defaults are those of a broker that names no limit, as under 3.1.1."""

    max_qos: int = 1
    retains: bool = True
    allows_wildcards: bool = True
    max_packet_bytes: int = 1 << 28
    max_in_flight: int = 20
    """How many of our publishes may await their acknowledgement."""
    session_expiry: int | None = None
    """For how many seconds it keeps the session, where that is not what we asked for."""

    @classmethod
    def from_connack(cls, properties: Properties) -> "BrokerLimits":
        default = cls()
        return cls(
            max_qos=getattr(properties, "MaximumQoS", default.max_qos),
            retains=bool(getattr(properties, "RetainAvailable", True)),
            allows_wildcards=bool(getattr(properties, "WildcardSubscriptionAvailable", True)),
            max_packet_bytes=getattr(properties, "MaximumPacketSize", default.max_packet_bytes),
            max_in_flight=min(getattr(properties, "ReceiveMaximum", default.max_in_flight), MAX_IN_FLIGHT),
            session_expiry=getattr(properties, "SessionExpiryInterval", None),
        )

    def max_payload_bytes(self, topic: str) -> int:
        return self.max_packet_bytes - HEADER_BYTES - _topic_bytes(topic)

    def why_no_subscription(self, topic: str) -> str:
        """Empty if we may ask for it."""
        if not self.allows_wildcards and {"+", "#"} & set(topic):
            return "it allows no wildcards"
        if self.max_payload_bytes(topic) < 0:
            return f"its packets are limited to {self.max_packet_bytes} bytes"
        return ""

    def subscribe_requests(self, topics: list[str]) -> list[list[str]]:
        """The topics in groups, each of which fits in one SUBSCRIBE."""
        longest = max(map(_topic_bytes, topics), default=1)
        size = min((self.max_packet_bytes - HEADER_BYTES) // longest, MAX_FILTERS_PER_REQUEST)
        return [topics[start : start + size] for start in range(0, len(topics), size)]


def _topic_bytes(topic: str) -> int:
    return len(topic.encode()) + BYTES_PER_TOPIC
