"""An SDO server for expedited and segmented transfers, with a timeout and a bounded buffer."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

from drivers.canopen_stack.object_dictionary import AbortCode, ObjectAccessError, ObjectDictionary
from drivers.canopen_stack.objects import OdValue

TIMEOUT_NS = 1_000_000_000
_TOGGLE_BIT = 0x10
_SEGMENT_BYTES = 7
# Client command specifiers: bits 7 to 5 of a request's first byte.
_DOWNLOAD_SEGMENT, _INITIATE_DOWNLOAD, _INITIATE_UPLOAD, _UPLOAD_SEGMENT, _ABORT = range(5)


@dataclass
class SdoServerState:
    key: int = 0
    direction: str | None = None
    """Either "upload" or "download" during a segmented transfer, and otherwise None."""
    toggle: int = 0
    buffer: bytes = b""
    """The data still to upload, or the data downloaded so far."""
    deadline_ns: int = 0
    deferred_reply: bytes | None = None
    """The confirmation of a download, withheld until `finish_deferred_write`."""


class SdoServer:
    def __init__(
        self,
        dictionary: ObjectDictionary,
        read_object: Callable[[int], OdValue],
        write_object: Callable[[int, OdValue], bool],
    ) -> None:
        """`read_object` and `write_object` raise ObjectAccessError to abort the transfer.

        `write_object` returns False to defer the reply until `finish_deferred_write` is called.
        """
        self._dictionary = dictionary
        self._read_object = read_object
        self._write_object = write_object
        self.state = SdoServerState()

    def reset_state(self) -> None:
        """Discard the transfer in progress and any deferred reply."""
        self.state = SdoServerState()

    def handle_request(self, request: bytes, now_ns: int) -> bytes | None:
        """Return the reply to `request`, or None if there is none or it is deferred."""
        if len(request) != 8:
            return None
        state = self.state
        state.deadline_ns = now_ns + TIMEOUT_NS
        state.deferred_reply = None
        command = request[0] >> 5
        try:
            if command == _DOWNLOAD_SEGMENT:
                return self._handle_download_segment(request)
            if command == _UPLOAD_SEGMENT:
                return self._handle_upload_segment(request)
            state.direction, state.toggle, state.buffer = None, 0, b""
            state.key = request[2] << 16 | request[1] << 8 | request[3]
            if command == _INITIATE_DOWNLOAD:
                return self._start_download(request)
            # Block transfer is not implemented, so a block upload (0xA0) gets a normal upload.
            if command == _INITIATE_UPLOAD or request[0] & 0xE3 == 0xA0:
                return self._start_upload()
            return None if command == _ABORT else self._abort_transfer(AbortCode.UNKNOWN_COMMAND)
        except ObjectAccessError as error:
            return self._abort_transfer(error.code)

    def poll_timeout(self, now_ns: int) -> bytes | None:
        """Return an abort message if a segmented transfer has been idle beyond `TIMEOUT_NS`."""
        if self.state.direction and now_ns > self.state.deadline_ns:
            return self._abort_transfer(AbortCode.TIMED_OUT)
        return None

    def finish_deferred_write(self, abort_code: AbortCode | None) -> bytes | None:
        """Return the deferred confirmation, or an abort message if `abort_code` is given.

        Return None if a later request has cancelled the reply.
        """
        reply, self.state.deferred_reply = self.state.deferred_reply, None
        return self._abort_transfer(abort_code) if reply and abort_code else reply

    def _build_reply(self, command: int, data: bytes = b"") -> bytes:
        return struct.pack("<BHB4s", command, *divmod(self.state.key, 256), data)

    def _abort_transfer(self, code: AbortCode) -> bytes:
        self.state.direction, self.state.buffer = None, b""
        return self._build_reply(0x80, code.to_bytes(4, "little"))

    def _start_upload(self) -> bytes:
        state = self.state
        data = self._dictionary.get_entry(state.key).encode_value(self._read_object(state.key))
        if 1 <= len(data) <= 4:
            # Expedited, with the number of unused bytes in bits 3 and 2.
            return self._build_reply(0x43 | (4 - len(data)) << 2, data)
        state.direction, state.buffer = "upload", data
        return self._build_reply(0x41, len(data).to_bytes(4, "little"))

    def _start_download(self, request: bytes) -> bytes | None:
        entry_size = self._dictionary.get_writable_entry(self.state.key).size
        expedited, size_indicated = request[0] & 2, request[0] & 1
        if expedited:
            data_size = 4 - (request[0] >> 2 & 3) if size_indicated else entry_size
            return self._commit_write(request[4 : 4 + data_size], self._build_reply(0x60))
        if size_indicated:
            _check_data_size(int.from_bytes(request[4:], "little"), entry_size)
        self.state.direction = "download"
        return self._build_reply(0x60)

    def _advance_toggle(self, request: bytes, direction: str) -> int:
        """Validate a segment's `direction` and toggle bit, and return that toggle bit."""
        state, toggle = self.state, request[0] & _TOGGLE_BIT
        if state.direction != direction:
            raise ObjectAccessError(AbortCode.UNKNOWN_COMMAND)
        if toggle != state.toggle:
            raise ObjectAccessError(AbortCode.TOGGLE_NOT_ALTERNATED)
        state.toggle ^= _TOGGLE_BIT
        return toggle

    def _handle_upload_segment(self, request: bytes) -> bytes:
        state, toggle = self.state, self._advance_toggle(request, "upload")
        data, state.buffer = state.buffer[:_SEGMENT_BYTES], state.buffer[_SEGMENT_BYTES:]
        is_last = not state.buffer
        if is_last:
            state.direction = None
        return struct.pack("<B7s", toggle | (_SEGMENT_BYTES - len(data)) << 1 | is_last, data)

    def _handle_download_segment(self, request: bytes) -> bytes | None:
        state, toggle = self.state, self._advance_toggle(request, "download")
        # Bits 3 to 1 are the number of unused bytes, and bit 0 marks the last segment.
        state.buffer += request[1 : 8 - (request[0] >> 1 & 7)]
        if len(state.buffer) > self._dictionary.get_entry(state.key).size:
            raise ObjectAccessError(AbortCode.TOO_LONG)
        reply = struct.pack("<B7x", 0x20 | toggle)
        if not request[0] & 1:
            return reply
        state.direction = None
        return self._commit_write(state.buffer, reply)

    def _commit_write(self, data: bytes, reply: bytes) -> bytes | None:
        entry = self._dictionary.get_entry(self.state.key)
        _check_data_size(len(data), entry.size)
        if self._write_object(self.state.key, entry.decode_value(data)):
            return reply
        self.state.deferred_reply = reply
        return None


def _check_data_size(data_size: int, entry_size: int) -> None:
    if data_size > entry_size:
        raise ObjectAccessError(AbortCode.TOO_LONG)
    if data_size < entry_size:
        raise ObjectAccessError(AbortCode.TOO_SHORT)
