"""Mosquitto, and a plain client that plays the plant."""

import getpass
import json
import os
import shutil
import socket
import subprocess

import pytest
from paho.mqtt import client as paho

from tests.support.processes import PATIENCE, ServerProcess, wait_until

PROGRAM = shutil.which("mosquitto", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))


class Mosquitto(ServerProcess):
    """`users` maps names to passwords, `acl` is the text of an ACL file, and `tls` and `client_ca` are Certificates.

    Any other keyword is a line of mosquitto.conf.
    """

    def __init__(self, folder, *, users=None, acl=None, tls=None, client_ca=None, **more):
        if not PROGRAM:
            pytest.skip("needs Mosquitto: apt install mosquitto")
        super().__init__(folder)
        self.url = f"{'mqtts' if tls else 'mqtt'}://127.0.0.1:{self.port}"
        settings = {
            "listener": f"{self.port} 127.0.0.1",
            "user": getpass.getuser(),  # started by root, it would become a user that cannot read these files
            "allow_anonymous": str(not users).lower(),
            "set_tcp_nodelay": "true",
            "max_queued_messages": 100_000,
        } | more
        if users:
            settings["password_file"] = passwords = self.folder / "passwords"
            passwords.write_text("".join(f"{name}:{password}\n" for name, password in users.items()))
            subprocess.run(["mosquitto_passwd", "-U", passwords], check=True, capture_output=True)
        if acl:
            settings["acl_file"] = self.folder / "acl"
            settings["acl_file"].write_text(acl)
        if tls:
            settings |= {"certfile": tls.file, "keyfile": tls.key_file}
        if client_ca:
            settings |= {"cafile": client_ca.file, "require_certificate": "true"}
        (self.folder / "mosquitto.conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))

    def command(self):
        return [PROGRAM, "-c", "mosquitto.conf"]

    def wait_ready(self):
        def listening():
            assert self.process.poll() is None, self.log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_until(listening)


class Peer:
    """A client in its own thread, for a `with` block. It listens to `topic`, again after a restart of the broker."""

    def __init__(self, port, topic=None):
        self.messages = []
        self.ready = False
        self._topic = topic
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self.client.reconnect_delay_set(0.1, 0.2)
        self.client.on_connect = self._on_connect
        self.client.on_subscribe = lambda *_: setattr(self, "ready", True)
        self.client.on_disconnect = lambda *_: setattr(self, "ready", False)
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)
        self.client.connect_async("127.0.0.1", port)

    def __enter__(self):
        self.client.loop_start()
        wait_until(lambda: self.ready)
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def _on_connect(self, *_):
        self.client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._topic:
            self.client.subscribe(self._topic, 1)
        else:
            self.ready = True

    def publish(self, topic, payload, *, qos=1, retain=False):
        """A dict goes as JSON. Returns once the broker has it."""
        wait_until(lambda: self.ready)
        payload = json.dumps(payload) if isinstance(payload, (dict, list)) else payload
        self.client.publish(topic, payload, qos, retain).wait_for_publish(PATIENCE)

    def heard(self, topic):
        return [message.payload for message in list(self.messages) if message.topic == topic]
