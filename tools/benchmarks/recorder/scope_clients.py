"""A process with three scope clients: two poll /view, and one never reads its response."""

import socket
import sys
import time
from http.client import HTTPConnection
from typing import NoReturn

_REFRESH_S = 0.2
_POLLING_CLIENT_COUNT = 2
# The scope closes a stalled connection after 10 s, so reconnect before that timeout.
_STALL_S = 5.0


def _open_stalled_connection(port: int) -> socket.socket:
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    connection.connect(("127.0.0.1", port))
    connection.sendall(b"GET /export.csv HTTP/1.0\r\nHost: localhost\r\n\r\n")
    return connection


def _poll_scope(port: int) -> NoReturn:
    """Request /view as the scope's page does, and print each HTTP status."""
    while True:
        with _open_stalled_connection(port):
            deadline_s = time.monotonic() + _STALL_S
            while time.monotonic() < deadline_s:
                for _ in range(_POLLING_CLIENT_COUNT):
                    connection = HTTPConnection("127.0.0.1", port)
                    connection.request("GET", "/view?span=10&buckets=500")
                    response = connection.getresponse()
                    response.read()
                    print(response.status, flush=True)
                time.sleep(_REFRESH_S)


if __name__ == "__main__":
    _poll_scope(int(sys.argv[1]))
