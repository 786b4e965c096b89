"""Servers as child processes on loopback, which a test can kill, restart and freeze."""

import signal
import socket
import subprocess
import time
from collections import deque

PATIENCE = 60  # seconds; only a failing test waits this long
RESERVED_PORTS = 50  # more than one test needs

_reservations = deque()


def free_port():
    """The port stays bound here, so that Linux gives it to nobody else while its server starts or is down.

    A server can still listen on it, because both sides set SO_REUSEADDR.
    """
    if len(_reservations) == RESERVED_PORTS:
        _reservations.popleft().close()
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    _reservations.append(reservation)
    return reservation.getsockname()[1]


def wait_until(condition, seconds=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return outcome


class ServerProcess:
    """Use it in a `with` block. A subclass gives `command()` and `wait_ready()`. The port outlasts a restart."""

    def __init__(self, folder):
        self.port = free_port()
        self.folder = folder / f"{type(self).__name__.lower()}-{self.port}"
        self.folder.mkdir(parents=True)
        self.log = self.folder / "log"
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        try:
            self.wait_ready()
        except BaseException:
            self.kill()
            raise

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def restart(self):
        self.kill()
        self.start()

    def freeze(self):
        """Its sockets stay open, and nothing answers."""
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
