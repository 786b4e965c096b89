"""Where we do a library's job ourselves, we must be clearly faster at it."""

import json
import socket
from types import SimpleNamespace

from paho.mqtt import client as paho
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from estimand.links.mqtt.packets import Packets
from estimand.service.exposition import exposition, label
from tests.benchmarks.figures import Figure
from tests.benchmarks.numerics import microseconds
from tests.benchmarks.plant import FIELDS, inputs_of, names

BUNCH = 20  # messages, as at 1,000 a second
TOPIC, PAYLOAD = "in/s100", json.dumps(dict.fromkeys(FIELDS, 50.1234)).encode()


def mqtt_jobs(near, far):
    """Ours and paho's: each reads a bunch of messages from the socket, and sends it back."""
    packets, client = Packets(True), paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
    client._sock, client.on_message = near, lambda _client, _data, message: client.publish(TOPIC, message.payload)
    bunch = BUNCH * packets.write(TOPIC, PAYLOAD)

    def ours():
        near.sendall(b"".join([packets.write(TOPIC, message.payload) for message in packets.read(near.recv(1 << 16))]))

    def theirs():
        for _ in range(BUNCH):
            client.loop_read()
        client.loop_write()

    def timed(job):
        far.sendall(bunch)
        job()
        assert far.recv(1 << 16) == bunch

    return [microseconds(timed, [job] * 200) / BUNCH for job in (ours, theirs)]


def metrics_jobs():
    series = [(sensor, tag, 0) for sensor in names(1000) for tag in inputs_of(sensor)]

    def ours(_):
        points = (("health", f"{label('input', tag)},{label('sensor', name)}", value) for name, tag, value in series)
        return exposition(points, {"health": "Health."})

    def theirs(_):
        family = GaugeMetricFamily("estimand_health", "Health.", labels=["sensor", "input"])
        for name, tag, value in series:
            family.add_metric([name, tag], value)
        return generate_latest(SimpleNamespace(collect=lambda: [family]))

    assert ours(None) == theirs(None)
    return [microseconds(job, range(3)) / len(series) for job in (ours, theirs)]


def plumbing(work):
    """Our MQTT messages and metrics text beside the libraries' own"""
    near, far = socket.socketpair()
    with near, far:
        times = {"a message in and out, paho": mqtt_jobs(near, far), "a series, prometheus-client": metrics_jobs()}
    return [
        Figure(f"{what}: {theirs:.1f} µs over our {ours:.1f}", theirs / ours, least=3)
        for what, (ours, theirs) in times.items()
    ]
