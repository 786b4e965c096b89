"""The `connections` and `tags` sections, and a sensor's `outputs`: where things are in the plant."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, field_validator, model_validator

from estimand.config.fields import Bounds, Duration, File, MisplacedError, Name, PositiveDuration, Section

SCHEMES = {"opc.tcp": "opcua", "mqtt": "mqtt", "mqtts": "mqtt"}
PORTS = {"opc.tcp": 4840, "mqtt": 1883, "mqtts": 8883}
SPARKPLUG = "spBv1.0/"

# The keys that only some connections take.
KEY_SCHEMES = {
    "publish_interval": ("opc.tcp",),
    "server_fingerprint": ("opc.tcp",),
    "certificate_file": ("opc.tcp", "mqtts"),
    "ca_file": ("mqtts",),
    "client_id": ("mqtt", "mqtts"),
    "status_topic": ("mqtt", "mqtts"),
    "rebirth": ("mqtt", "mqtts"),
}


def _node_id(node: str) -> str:
    identifier = r"i=[0-9]{1,10}|s=.+|g=[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|b=[\w+/=]+"
    if not re.fullmatch(rf"(ns=[0-9]{{1,4}};|nsu=[^;]+;)?({identifier})", node):
        raise ValueError("write a node id, such as nsu=urn:plant;s=FIC101.PV; `estimand check --browse` lists them")
    return node


def _one_topic(topic: str) -> str:
    if not 0 < len(topic) <= 1000 or not topic.isprintable() or set(topic) & set("+#"):
        raise ValueError("write one whole topic of up to 1000 characters, without '+' or '#'")
    return topic


NodeId = Annotated[str, AfterValidator(_node_id)]
Topic = Annotated[str, AfterValidator(_one_topic)]


class Connection(Section):
    url: str
    """opc.tcp://HOST:PORT, mqtts://HOST or mqtt://HOST."""
    security: Literal["encrypted", "none"] = "encrypted"
    """'none' allows OPC UA without encryption, and a password in clear."""
    username: Name | None = None
    """The account to log in with."""
    password_file: File | None = None
    """The file that holds the password; a systemd credential of the same name goes first."""
    certificate_file: File | None = None
    """Our own certificate. For OPC UA the default is one made in the state folder."""
    key_file: File | None = None
    """The private key of `certificate_file`; a systemd credential of the same name goes first."""
    server_fingerprint: str | None = None
    """The SHA-256 fingerprint of the OPC UA server's certificate, as `estimand check` shows it."""
    publish_interval: Duration = 1.0
    """How often an OPC UA server sends changes."""
    ca_file: File | None = None
    """The authority that signed the MQTT broker's certificate; by default, those that this machine trusts."""
    client_id: Name | None = None
    """Our name at the MQTT broker, with -labs added for the labs' session; by default, made from host and state."""
    status_topic: Topic | None = None
    """The MQTT topic that holds 'online' or 'offline'."""
    rebirth: bool = False
    """Whether Sparkplug edge nodes may be asked to send all their metrics again."""

    @property
    def scheme(self) -> str:
        return urlsplit(self.url).scheme

    @property
    def protocol(self) -> str:
        return SCHEMES[self.scheme]

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return str(parts.hostname), parts.port or PORTS[parts.scheme]

    @field_validator("url")
    @classmethod
    def _known_scheme(cls, url: str) -> str:
        # No message here repeats the URL, which may hold a password.
        if "@" in url:
            raise ValueError("a URL shows in logs, so it cannot hold a login; use 'username' and 'password_file'")
        try:
            parts = urlsplit(url)
            usable = parts.scheme in SCHEMES and parts.hostname and parts.port != 0 and not parts.query
        except ValueError:
            usable = False
        if not usable:
            raise ValueError("write opc.tcp://HOST:PORT, mqtts://HOST or mqtt://HOST")
        return url

    @field_validator("server_fingerprint")
    @classmethod
    def _sha256(cls, given: str | None) -> str | None:
        digits = given and re.sub(r"[:\s]", "", given).lower()
        if digits is not None and not re.fullmatch(r"[0-9a-f]{64}", digits):
            raise ValueError("write the 64 hexadecimal digits of the SHA-256 fingerprint that `estimand check` shows")
        return digits

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key, schemes in KEY_SCHEMES.items():
            if getattr(self, key) != Connection.model_fields[key].default and self.scheme not in schemes:
                raise MisplacedError(f"this applies only to {' and '.join(f'{s}://' for s in schemes)}", key)
        needs = {"password_file": "username", "certificate_file": "key_file", "key_file": "certificate_file"}
        for key, needed in needs.items():
            if getattr(self, key) and not getattr(self, needed):
                raise MisplacedError(f"add '{needed}'", key)
        if self.password_file and self.scheme == "mqtt" and self.security != "none":
            message = "mqtt:// would send the password in clear; use mqtts://, or allow it with 'security: none'"
            raise MisplacedError(message, "password_file")
        if self.protocol == "opcua" and self.security == "none" and (self.server_fingerprint or self.certificate_file):
            raise MisplacedError("with 'none' no certificate is used or checked; remove one or the other", "security")
        return self


class Tag(Section):
    connection: Name | None = None
    node: NodeId | None = None
    """The OPC UA node, such as nsu=urn:plant;s=FIC101.PV."""
    sampled_node: NodeId | None = None
    """For a lab result, the OPC UA node with the time at which the sample was drawn."""
    topic: Topic | None = None
    """The MQTT topic."""
    field: str = "value"
    """The key of the value in a JSON message; a.b looks inside a."""
    metric: str | None = None
    """The name of the metric, where `topic` is a Sparkplug B data topic."""
    range: Bounds | None = None
    """[low, high]; a value outside is a bad sample."""
    stale_after: PositiveDuration | None = None
    """How long a sample holds; by default, learnt from the history."""
    frozen_after: PositiveDuration | None = None
    """How long the value may stay exactly the same; by default, learnt from the history."""
    lab_delay: Duration = 4 * 3600.0
    """The time from sampling to report, for a lab result that gives only one of them."""

    @model_validator(mode="after")
    def _has_connection(self) -> Self:
        if self.connection is None and (self.node or self.topic):
            raise MisplacedError("add 'connection' to say which server has it")
        if self.sampled_node and self.node in (None, self.sampled_node):
            raise MisplacedError("give the result's value in another node, under 'node'", "sampled_node")
        topic = self.topic or ""
        if self.metric and not re.fullmatch(rf"{re.escape(SPARKPLUG)}[^/]+/(NDATA|DDATA/[^/]+)/[^/]+", topic):
            forms = f"{SPARKPLUG}GROUP/NDATA/NODE or {SPARKPLUG}GROUP/DDATA/NODE/DEVICE"
            raise MisplacedError(f"a metric's topic is {forms}", "metric")
        if topic.startswith(SPARKPLUG) and not self.metric:
            raise MisplacedError("this is a Sparkplug topic; add 'metric' to name the value", "topic")
        return self


class Output(Section):
    connection: Name
    topic: Topic | None = None
    """Gets each estimate as JSON."""
    node: NodeId | None = None
    """Gets the value, unless it is bad."""
    status_node: NodeId | None = None
    """Gets 192 for good, 64 for uncertain and 0 for bad."""
    heartbeat_node: NodeId | None = None
    """Counts the daemon's ticks."""

    @model_validator(mode="after")
    def _one_protocol(self) -> Self:
        if self.topic and (self.status_node or self.heartbeat_node):
            raise MisplacedError("a message carries its own status and time; remove the nodes", "topic")
        if self.topic and self.topic.startswith((SPARKPLUG, "$")):
            raise MisplacedError("this topic is reserved for Sparkplug or the broker; choose another", "topic")
        return self


def check_address(address: Tag | Output, connection: Connection, *place: str | int) -> None:
    """A tag or output must be addressed in its connection's protocol."""
    needed, foreign = ("node", "topic") if connection.protocol == "opcua" else ("topic", "node")
    if getattr(address, foreign) or not getattr(address, needed):
        raise MisplacedError(f"'{address.connection}' is {connection.url}, so give '{needed}', not '{foreign}'", *place)
