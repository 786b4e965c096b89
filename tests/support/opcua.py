"""Two OPC UA servers with the same controls: asyncua's, and node-opcua as one that shares no code with our client.

Each is a program that reads its settings from a file, and then answers lines of JSON on its standard input.
"""

import json
import select
import shutil
import sys
import threading
from pathlib import Path

import pytest

from tests.support.processes import PATIENCE, ServerProcess

HERE = Path(__file__).parent
KINDS = ("asyncua", "node-opcua")
NAMESPACE = "urn:test:plant"


def node(name):
    return f"nsu={NAMESPACE};s={name}"


def need_npm_package(name):
    if not shutil.which("node") or not (HERE / "node_modules" / name).exists():
        pytest.skip(f"needs Node.js and {name}: npm install --prefix tests/support --no-package-lock")


class OpcUaServer(ServerProcess):
    """`nodes` maps names to (type, first value); a DateTime is in Unix seconds. A restart brings those values back.

    With a `certificate` it insists on encryption, and admits only the DER certificates in the folder `trusted`.
    `limit` is the most nodes in a request. Change `settings` before a restart to get another server. A type such as
    "Float[]" is an array. node-opcua also takes the settings `capabilities`, `token_lifetime` and `clock_lag`, in ms.
    """

    def __init__(self, folder, nodes, *, kind="asyncua", certificate=None, users=None, limit=None, **settings):
        if kind == "node-opcua":
            need_npm_package(kind)
        super().__init__(folder)
        self.kind, self.url = kind, f"opc.tcp://127.0.0.1:{self.port}"
        self.trusted = self.folder / "trusted"
        self.trusted.mkdir()
        self.settings = {
            "port": self.port,
            "namespaces": [NAMESPACE],  # each gets all the nodes, so a wrong index reads a wrong value
            "nodes": nodes,
            "certificate": certificate and [str(certificate.file), str(certificate.key_file)],
            "users": users,
            "limit": limit,
        } | settings
        self._lock = threading.Lock()

    def command(self):
        (self.folder / "settings.json").write_text(json.dumps(self.settings | {"namespace": NAMESPACE}))
        if self.kind == "asyncua":
            return [sys.executable, HERE / "asyncua_server.py"]
        return ["node", HERE / "node_opcua_server.js"]

    def wait_ready(self):
        self._ask("writes")

    def set(self, name, value, *, stamp=None, status="Good"):
        self._ask("set", name, value, stamp, status)

    def keep_history(self, name, page=10_000):
        """The history holds only what is given to `store`. node-opcua pages as the client asks."""
        self._ask("keep_history", name, page)

    def generate_history(self, name, period, offset=0):
        """node-opcua only. A value each second for all time, `offset` after it: 50 + 10 sin(t / period), with noise."""
        self._ask("generate_history", name, period, offset)

    def store(self, name, samples):
        """Each is a time, a value and perhaps a status, at rising times."""
        self._ask("store", name, [(*sample, "Good")[:3] for sample in samples])

    def get(self, name):
        return self._ask("get", name)

    def add(self, name, kind, value):
        self._ask("add", name, kind, value)

    def remove(self, name):
        self._ask("remove", name)

    def protect(self, name, read_only=True):
        self._ask("protect", name, read_only)

    def define(self, kind, members, layout="Structure"):
        """A structure's type, which `add` then takes with a dict as the value. asyncua's can be defined again.

        `members` maps names to types. "Float[]" is an array, and "Float?" is optional.
        """
        self._ask("define", kind, members, layout)

    def delay(self, name, seconds, status="BadTimeout"):
        """Like a gateway that retries its device, node-opcua answers a write to this node late, with this status."""
        self._ask("delay", name, seconds, status)

    def hold(self, name, status="BadTimeout"):
        """A delay that lasts until `release`."""
        self.delay(name, 3600, status)

    def release(self, name):
        """Ends the delay, and answers the writes that wait."""
        self._ask("release", name)

    def add_folder(self, name, variables):
        """In node-opcua."""
        self._ask("add_folder", name, variables)

    def add_polled(self, name):
        """A node that node-opcua must poll."""
        self._ask("add_polled", name)

    def sampling_intervals(self, name):
        """In milliseconds, of node-opcua's monitored items on this node."""
        return self._ask("sampling_intervals", name)

    def writes(self):
        """The clients' accepted writes so far, in order, each as [name, value]."""
        return self._ask("writes")

    def reset_each_write(self, name):
        """Like a controller's watchdog, asyncua puts the node back to 0 at once."""
        self._ask("reset_each_write", name)

    def timed_writes(self, since):
        """asyncua only. Each is [monotonic time, a number for the client's session, name, value]."""
        return self._ask("timed_writes", since)

    def move_namespace(self):
        """From the next start on, another namespace has our index, with nodes of the same names that hold -1."""
        self.settings["namespaces"] = [
            f"urn:test:other{len(self.settings['namespaces'])}",
            *self.settings["namespaces"],
        ]

    def _ask(self, *request):
        with self._lock:
            print(json.dumps(request), file=self.process.stdin, flush=True)
            answered = select.select([self.process.stdout], [], [], PATIENCE)[0] and self.process.stdout.readline()
        assert answered, self.log.read_text()
        return json.loads(answered)
