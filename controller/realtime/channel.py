"""Non-blocking message channels between the loop and the service."""

import fcntl
import os
import pickle
import select
import struct
from collections import deque
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

_Sent = TypeVar("_Sent", contravariant=True)
_Received = TypeVar("_Received")

_PIPE_BYTES = 1 << 20
_HEADER = struct.Struct("<H?")
"""The length of a fragment, and whether it is the last one of its message."""
# A write of at most PIPE_BUF bytes is atomic.
_FRAGMENT_BYTES = select.PIPE_BUF - _HEADER.size


class MessageChannel(Protocol[_Sent, _Received]):
    peer_closed: bool

    def send_message(self, message: _Sent, droppable: bool = False) -> None: ...

    def receive_messages(self) -> list[_Received]: ...


def create_pipe() -> tuple[int, int]:
    read_fd, write_fd = os.pipe()
    # Above the user's pipe memory quota the default size applies, and records are dropped sooner.
    with suppress(PermissionError):
        fcntl.fcntl(write_fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return read_fd, write_fd


class PipeChannel(Generic[_Sent, _Received]):
    """Unpickling is safe here, because only the loop and the service hold these pipes."""

    def __init__(self, read_fd: int, write_fd: int, max_read_bytes: int) -> None:
        self.peer_closed = False
        self.read_fd = read_fd
        self._write_fd = write_fd
        self._max_read_bytes = max_read_bytes
        self._send_queue: deque[bytes] = deque()
        self._receive_buffer = b""
        self._fragments: list[bytes] = []
        os.set_blocking(read_fd, False)
        os.set_blocking(write_fd, False)
        # Polling is faster than catching the exception that an empty read raises.
        self._poller = select.poll()
        self._poller.register(read_fd, select.POLLIN)

    def send_message(self, message: _Sent, droppable: bool = False) -> None:
        """Never blocks. A `droppable` message is discarded if earlier data is still queued."""
        if droppable and self._send_queue:
            return
        payload = pickle.dumps(message)
        for offset in range(0, len(payload), _FRAGMENT_BYTES):
            fragment = payload[offset : offset + _FRAGMENT_BYTES]
            is_last = offset + _FRAGMENT_BYTES >= len(payload)
            self._send_queue.append(_HEADER.pack(len(fragment), is_last) + fragment)
        self._flush_send_queue()

    def receive_messages(self) -> list[_Received]:
        if self._send_queue:
            self._flush_send_queue()
        if not self._poller.poll(0):
            return []
        received_bytes = os.read(self.read_fd, self._max_read_bytes)
        self.peer_closed = not received_bytes
        data, offset, messages = self._receive_buffer + received_bytes, 0, []
        while len(data) - offset >= _HEADER.size:
            length, is_last = _HEADER.unpack_from(data, offset)
            end = offset + _HEADER.size + length
            if end > len(data):
                break
            self._fragments.append(data[end - length : end])
            offset = end
            if is_last:
                messages.append(pickle.loads(b"".join(self._fragments)))
                self._fragments.clear()
        self._receive_buffer = data[offset:]
        return messages

    def close(self) -> None:
        os.close(self._write_fd)
        os.close(self.read_fd)

    def _flush_send_queue(self) -> None:
        try:
            while self._send_queue:
                os.write(self._write_fd, self._send_queue[0])
                self._send_queue.popleft()
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._send_queue.clear()


class LocalChannel(Generic[_Sent, _Received]):
    """One end of a channel within a single process, for lockstep simulation."""

    def __init__(self, outbox: list[_Sent], inbox: list[_Received]) -> None:
        self.peer_closed = False
        self._outbox = outbox
        self._inbox = inbox

    def send_message(self, message: _Sent, droppable: bool = False) -> None:
        self._outbox.append(message)

    def receive_messages(self) -> list[_Received]:
        messages = self._inbox.copy()
        self._inbox.clear()
        return messages
