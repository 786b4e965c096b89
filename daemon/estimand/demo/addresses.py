"""Where the simulated plant can be reached."""

import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from estimand.errors import InputError

LOOPBACK = "127.0.0.1"
NAMESPACE = "urn:estimand:demo"
SENSOR = "titre"
ESTIMATE_NODE, STATUS_NODE, HEARTBEAT_NODE = "ESTIMATE", "STATUS", "HEARTBEAT"
# Under a root of their own, so that they cannot be taken for a real plant's on a shared broker.
ANALYSER_TOPIC, LAB_TOPIC, ESTIMATE_TOPIC = (f"estimand-demo/{leaf}" for leaf in ("analysers", "lab", "estimate"))


@dataclass(frozen=True)
class Addresses:
    """The ports of the plant's two servers, and of the daemon's metrics."""

    opcua_port: int
    mqtt_port: int
    metrics_port: int
    broker: str | None = None
    """The URL of the user's broker, in place of the embedded one on `mqtt_port`."""

    def __post_init__(self) -> None:
        try:
            url = urlsplit(self.mqtt_url)
            usable = url.scheme == "mqtt" and url.hostname and url.port != 0 and url.username is None
        except ValueError:
            usable = False
        if not usable:
            raise InputError("--broker: write mqtt://HOST or mqtt://HOST:PORT; the plant uses neither TLS nor a login")

    @property
    def opcua_url(self) -> str:
        return f"opc.tcp://{LOOPBACK}:{self.opcua_port}"

    @property
    def mqtt_url(self) -> str:
        return self.broker or f"mqtt://{LOOPBACK}:{self.mqtt_port}"

    @property
    def metrics_url(self) -> str:
        return f"http://{LOOPBACK}:{self.metrics_port}/metrics"


def reserve(port: int, option: str = "") -> socket.socket:
    """Hold a loopback port until the socket is closed; 0 takes any free one. `option` is how the user sets it."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError:
        raise InputError(f"port {port} is in use or not allowed; choose another with {option}") from None


def port_of(held: socket.socket) -> int:
    return int(held.getsockname()[1])
