"""The HTTP port. It answers GET on three paths, and can change nothing."""

import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import TCPServer, ThreadingMixIn
from typing import Any

MAX_CLIENTS = 32
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Page = Callable[[], tuple[bool, bytes]]
"""Gives whether all is well, and the body."""


class HttpServer(ThreadingMixIn, HTTPServer):
    """Serves the metrics and the two health checks, each request on a thread of its own."""

    daemon_threads = True

    def __init__(self, address: tuple[str, int]) -> None:
        """Binds at once, so that a busy port shows before anything else has started."""
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.pages: dict[str, Page] = {}
        self._client_slots = threading.BoundedSemaphore(MAX_CLIENTS)
        super().__init__(address, _Handler)

    def start(
        self, metrics: Callable[[], bytes], healthy: Callable[[], bool], why_not_ready: Callable[[], str]
    ) -> None:
        self.pages = {
            "/metrics": lambda: (True, metrics()),
            "/healthy": lambda: (True, b"healthy\n") if healthy() else (False, b"the scan loop has stalled\n"),
            "/ready": lambda: (False, f"{why}\n".encode()) if (why := why_not_ready()) else (True, b"ready\n"),
        }
        threading.Thread(target=self.serve_forever, args=(0.1,), name="http", daemon=True).start()

    def stop(self) -> None:
        if self.pages:
            self.shutdown()
        self.server_close()

    def server_bind(self) -> None:
        # HTTPServer would look up the host's name, which hangs on a network without DNS.
        TCPServer.server_bind(self)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._client_slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass  # the client left
        finally:
            self._client_slots.release()


class _Handler(BaseHTTPRequestHandler):
    server: HttpServer
    timeout = 10

    def do_GET(self) -> None:
        if page := self.server.pages.get(self.path.partition("?")[0]):
            ok, body = page()
            self.send_response(HTTPStatus.OK if ok else HTTPStatus.SERVICE_UNAVAILABLE)
        else:
            body = b"there are /metrics, /healthy and /ready\n"
            self.send_response(HTTPStatus.NOT_FOUND)
        self.send_header("Content-Type", CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""
