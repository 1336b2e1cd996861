"""The scope's HTTP server. It accepts only GET requests with an allowed Host header."""

import ipaddress
import socket
import socketserver
import threading
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from controller.errors import USER_ERRORS, HallservoError
from tools.scope.application import ScopeApplication, ScopeResponse

MAX_CLIENTS = 32
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class ScopeServer(socketserver.ThreadingTCPServer):
    """Uses one thread per connection, so that a stalled client does not block the others."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CLIENTS
    application: ScopeApplication

    def __init__(self, address: str, port: int, host_names: Sequence[str] = ()) -> None:
        try:
            self._address = ipaddress.ip_address(address)
        except ValueError:
            raise HallservoError(
                f"--bind {address} is not an IP address. Use a numeric address, such as 10.0.0.5."
            ) from None
        self._allowed_host_names = {"localhost", *(name.lower() for name in host_names)}
        self._connection_semaphore = threading.BoundedSemaphore(MAX_CLIENTS)
        self.address_family = socket.AF_INET6 if self._address.version == 6 else socket.AF_INET
        try:
            super().__init__((address, port), _ScopeRequestHandler)
        except OSError as error:
            raise HallservoError(
                f"Port {port} of {address} cannot be used: {error.strerror}. Choose another --port."
            ) from None

    @property
    def url(self) -> str:
        host = f"[{self._address}]" if self._address.version == 6 else self._address
        return f"http://{host}:{self.server_address[1]}/"

    def is_host_allowed(self, host: str) -> bool:
        """Prevent DNS rebinding, where another site resolves its own name to this machine."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name in self._allowed_host_names:
                return True
            return ipaddress.ip_address(name).is_loopback or not self._address.is_loopback
        except ValueError:
            return False

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._connection_semaphore.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            # OSError means that the client disconnected or timed out.
            with suppress(OSError):
                super().finish_request(request, client_address)
        finally:
            self._connection_semaphore.release()


class _ScopeRequestHandler(BaseHTTPRequestHandler):
    server: ScopeServer
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if not self.server.is_host_allowed(self.headers.get("Host", "")):
            message = "The Host header is not allowed. Use localhost, or add it with --host-name."
            self._send_error_text(HTTPStatus.FORBIDDEN, message)
        elif path != "/" and self.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            self._send_error_text(HTTPStatus.FORBIDDEN, "Cross-origin requests are not allowed.")
        else:
            try:
                response = self.server.application.handle_request(path, dict(parse_qsl(query)))
            except (*USER_ERRORS, OSError) as error:
                self._send_error_text(HTTPStatus.BAD_REQUEST, str(error))
                return
            if response:
                self._write_response(HTTPStatus.OK, response)
            else:
                self._send_error_text(HTTPStatus.NOT_FOUND, "The path was not found.")

    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log: the page polls 5 times per second, which would flood it."""

    def _send_error_text(self, status: HTTPStatus, message: str) -> None:
        content = message.encode(errors="replace")
        self._write_response(status, ScopeResponse("text/plain; charset=utf-8", [content]))

    def _write_response(self, status: HTTPStatus, response: ScopeResponse) -> None:
        self.send_response(status)
        self.send_header("Content-Type", response.content_type)
        for name, value in _RESPONSE_HEADERS.items():
            self.send_header(name, value)
        if response.file_name:
            self.send_header("Content-Disposition", f'attachment; filename="{response.file_name}"')
        self.end_headers()
        for chunk in response.chunks:
            self.wfile.write(chunk)
