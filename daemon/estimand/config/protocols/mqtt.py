"""The keys of MQTT, with Sparkplug B."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from estimand.config.connections import CertificateConnection, Output, ServerConnection, TagAddress
from estimand.config.fields import ConfigError, Duration, File, Name

SPARKPLUG = "spBv1.0/"
MAX_TOPIC_LENGTH = 1000
REORDER_SECONDS = 2.0
MAX_FIELD_STEPS = 50
NO_KEY = "none"


def _one_topic(topic: str) -> str:
    if not 0 < len(topic) <= MAX_TOPIC_LENGTH or not topic.isprintable() or set(topic) & set("+#"):
        raise ValueError(f"write one whole topic of up to {MAX_TOPIC_LENGTH} characters, without '+' or '#'")
    return topic


Topic = Annotated[str, AfterValidator(_one_topic)]


def beat_topic(status_topic: str) -> str:
    """Where the daemons of a pair find each other."""
    return f"{status_topic}/daemons"


def _short_path(path: str) -> str:
    if path.count(".") >= MAX_FIELD_STEPS:
        raise ValueError(f"a path of keys has at most {MAX_FIELD_STEPS} parts")
    return path


KeyPath = Annotated[str, AfterValidator(_short_path)]


class MqttConnection(ServerConnection):
    """An MQTT broker."""

    label = "mqtt://"
    example = "mqtt://HOST"
    default_port = 1883

    client_id: Name | None = None
    """Our name at the MQTT broker, with -labs added for the labs' session; by default, kept in the state folder."""
    status_topic: Topic | None = None
    """The MQTT topic that holds 'online' or 'offline'. A standby finds the writer beneath it."""
    rebirth: bool = False
    """Whether Sparkplug edge nodes may be asked to send all their metrics again."""
    reorder_timeout: Duration = REORDER_SECONDS
    """How long to wait for a Sparkplug message that a later one has overtaken."""

    @property
    def status_addresses(self) -> dict[str, str]:
        return {"status_topic": self.status_topic} if self.status_topic else {}

    @model_validator(mode="after")
    def _password_is_protected(self) -> Self:
        if self.password_file and self.security != "none" and not isinstance(self, MqttTlsConnection):
            message = "mqtt:// would send the password in clear; use mqtts://, or allow it with 'security: none'"
            raise ConfigError(message, "password_file")
        return self


class MqttTlsConnection(MqttConnection, CertificateConnection):
    """An MQTT broker, over TLS."""

    label = "mqtts://"
    example = "mqtts://HOST"
    default_port = 8883

    ca_file: File | None = None
    """The authority that signed the MQTT broker's certificate; by default, those that this machine trusts."""


class MqttAddress(TagAddress):
    """The topic that a tag is read from, and its place in the message."""

    topic: Topic
    """The MQTT topic."""
    field: KeyPath = "value"
    """The key of the value in a JSON message; a.b looks inside a, and a.0 at the start of the list a."""
    match: dict[KeyPath, str] | None = None
    """Keys and values, such as {id: FI101}, that an object on the way to the value must have."""
    quality_field: KeyPath | None = None
    """The key of the value's quality, or 'none'; by default, one with a usual name, such as q or quality."""
    time_field: KeyPath | None = None
    """The key of the value's stamp, or 'none'; by default, one with a usual name, such as time or ts."""
    metric: str | None = None
    """The name of the metric, where `topic` is a Sparkplug B data topic."""

    def __hash__(self) -> int:
        return hash((self.topic, self.key, frozenset((self.match or {}).items())))

    @property
    def is_plain(self) -> bool:
        """Whether it goes by its field alone, with the usual quality and stamp."""
        return not (self.match or self.quality_field or self.time_field)

    @property
    def key(self) -> str:
        """The Sparkplug metric, or else the JSON field."""
        return self.metric or self.field

    @property
    def addresses(self) -> list[str]:
        return [self.topic]

    @property
    def unfit_for_labs(self) -> str:
        return "Sparkplug can lose a message, so a lab needs a plain topic" if self.metric else ""

    @model_validator(mode="after")
    def _metric_goes_with_sparkplug(self) -> Self:
        if self.metric and not re.fullmatch(rf"{re.escape(SPARKPLUG)}[^/]+/(NDATA|DDATA/[^/]+)/[^/]+", self.topic):
            forms = f"{SPARKPLUG}GROUP/NDATA/NODE or {SPARKPLUG}GROUP/DDATA/NODE/DEVICE"
            raise ConfigError(f"a metric's topic is {forms}", "metric")
        if self.topic.startswith(SPARKPLUG) and not self.metric:
            raise ConfigError("this is a Sparkplug topic; add 'metric' to name the value", "topic")
        for key in ("match", "quality_field", "time_field"):
            if self.metric and getattr(self, key) is not None:
                raise ConfigError("a Sparkplug metric has its own name, quality and stamp; remove this", key)
        return self


class MqttOutput(Output):
    """The topic that an estimate is published to."""

    topic: Topic
    """Gets each estimate as JSON, with its status and time."""

    @property
    def addresses(self) -> list[str]:
        return [self.topic]

    @model_validator(mode="after")
    def _topic_is_not_reserved(self) -> Self:
        if self.topic.startswith((SPARKPLUG, "$")):
            raise ConfigError("this topic is reserved for Sparkplug or the broker; choose another", "topic")
        return self
