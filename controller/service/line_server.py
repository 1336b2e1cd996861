"""A non-blocking server for line-based protocols, so that no client can stall the service."""

import select
import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress

MAX_CLIENTS = 32
MAX_LINE_BYTES = 4096
_MAX_SEND_BUFFER_BYTES = 1 << 20


class LineConnection:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.closed = False
        self.receive_buffer = b""
        self.last_activity_s = time.monotonic()
        self._send_buffer = bytearray()

    def is_connected(self) -> bool:
        """Unlike `closed`, detect a closed Unix socket even while its lines are still unread."""
        if self.closed:
            return False
        poller = select.poll()
        poller.register(self.connection, select.POLLHUP)
        return not poller.poll(0)

    def send_line(self, line: bytes) -> bool:
        """Return False, and drop the line, if the client has stopped reading."""
        if self.closed or len(self._send_buffer) > _MAX_SEND_BUFFER_BYTES:
            return False
        self._send_buffer += line
        self.flush_send_buffer()
        return True

    def flush_send_buffer(self) -> None:
        # A disconnection is detected by the next read.
        with suppress(OSError):
            if self._send_buffer:
                del self._send_buffer[: self.connection.send(self._send_buffer)]
                self.last_activity_s = time.monotonic()


class LineServer:
    def __init__(
        self,
        listener: socket.socket,
        terminator: bytes,
        on_line: Callable[[LineConnection, bytes], None],
        evict_idle_clients: bool = False,
    ) -> None:
        """At MAX_CLIENTS, a new client is rejected, or replaces the one that is idle longest."""
        self._evict_idle_clients = evict_idle_clients
        self.clients: list[LineConnection] = []
        self._listener = listener
        self._terminator = terminator
        self._on_line = on_line
        self._selector = selectors.EpollSelector()
        listener.setblocking(False)
        listener.listen()
        self._selector.register(listener, selectors.EVENT_READ)

    def fileno(self) -> int:
        return self._selector.fileno()

    def poll_sockets(self) -> None:
        for selector_key, _ in self._selector.select(0):
            if selector_key.data is None:
                self._accept_client()
            elif not selector_key.data.closed:
                self._read_lines(selector_key.data)
        for client in self.clients:
            client.flush_send_buffer()

    def close(self) -> None:
        for client in self.clients.copy():
            self._disconnect_client(client)
        self._selector.close()

    def _accept_client(self) -> None:
        with suppress(OSError):
            connection, _ = self._listener.accept()
            if len(self.clients) >= MAX_CLIENTS:
                if not self._evict_idle_clients:
                    connection.close()
                    return
                self._disconnect_client(min(self.clients, key=lambda item: item.last_activity_s))
            connection.setblocking(False)
            self.clients.append(LineConnection(connection))
            self._selector.register(connection, selectors.EVENT_READ, self.clients[-1])

    def _read_lines(self, client: LineConnection) -> None:
        try:
            received = client.connection.recv(MAX_LINE_BYTES)
            if client.connection.family == socket.AF_INET:
                # With Nagle's algorithm, a delayed ACK would delay the client's next frame.
                client.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        except OSError:
            received = b""
        client.last_activity_s = time.monotonic()
        *lines, client.receive_buffer = (client.receive_buffer + received).split(self._terminator)
        for line in lines:
            self._on_line(client, line)
        if not received or len(client.receive_buffer) > MAX_LINE_BYTES:
            self._disconnect_client(client)

    def _disconnect_client(self, client: LineConnection) -> None:
        client.closed = True
        self.clients.remove(client)
        self._selector.unregister(client.connection)
        client.connection.close()
