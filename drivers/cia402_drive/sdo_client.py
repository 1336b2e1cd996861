"""The canopen library's SDO client, on an injected frame transport."""

import struct
from collections.abc import Callable

import canopen

from drivers.canopen_stack import frames
from drivers.canopen_stack.frames import CanFrame, NmtCommand
from drivers.canopen_stack.objects import DataType, OdEntry, format_key
from drivers.cia402_drive.device_description import DeviceDescription, get_integer_range
from drivers.errors import DeviceError

FrameExchange = Callable[[CanFrame, Callable[[CanFrame], bool] | None], CanFrame | None]
"""Sends a frame. Given a predicate, returns the first matching frame, or None on timeout."""

_ABORT = 0x80
# "Attempt to read a write-only object" and "no data available".
_UNREADABLE_ABORT_CODES = (0x06010001, 0x08000024)
# The server command specifier for each client command specifier: bits 5 to 7 of byte 0.
_REPLY_SPECIFIERS = {0: 1, 1: 3, 2: 2, 3: 0}


class SdoTimeoutError(DeviceError):
    """The drive does not respond. It may not be powered yet, so a retry can succeed."""


class SdoAbortError(DeviceError):
    def __init__(self, message: str, abort_code: int | None = None) -> None:
        super().__init__(message)
        self.unreadable = abort_code in _UNREADABLE_ABORT_CODES
        """Whether the object exists but has no readable value."""


class DriveSdoClient(canopen.Network):  # type: ignore[misc]
    def __init__(
        self, name: str, node_id: int, description: DeviceDescription, exchange_frame: FrameExchange
    ) -> None:
        super().__init__()
        self.name = name
        self._exchange_frame = exchange_frame
        self.description = description
        self._node = self.add_node(node_id, canopen.ObjectDictionary())

    def send_message(self, can_id: int, data: bytes, remote: bool = False) -> None:
        request = bytes(data)
        specifier = request[0] >> 5

        def is_reply(frame: CanFrame) -> bool:
            reply = frame[1]
            # A late reply to an earlier request has a different object or command specifier.
            object_matches = specifier not in (1, 2) or reply[1:4] == request[1:4]
            specifier_matches = len(reply) == 8 and (
                reply[0] == _ABORT or reply[0] >> 5 == _REPLY_SPECIFIERS[specifier]
            )
            return object_matches and specifier_matches

        if specifier not in _REPLY_SPECIFIERS:
            self._exchange_frame((can_id, request), None)
            return
        reply = self._exchange_frame((can_id, request), is_reply)
        if reply is None:
            raise SdoTimeoutError(
                f"{self.name} does not respond. Check its power, its node id, the bit rate, and "
                "that both ends of the bus have 120 Ω termination."
            )
        self.notify(reply[0], bytearray(reply[1]), 0.0)

    def send_nmt_command(self, command: NmtCommand) -> None:
        self._exchange_frame((frames.NMT, bytes([command, self._node.id])), None)

    def read_integer(self, entry_key: int) -> int:
        entry = self._get_entry(entry_key)
        # A reply without a size indication includes padding.
        data = self.read_bytes(entry_key)[: entry.size]
        return int.from_bytes(data, "little", signed=get_integer_range(entry)[0] < 0)

    def read_bytes(self, entry_key: int) -> bytes:
        try:
            return bytes(self._node.sdo.upload(*divmod(entry_key, 256)))
        except (canopen.SdoAbortedError, canopen.SdoCommunicationError) as error:
            operation = f"reading {self.describe_entry(entry_key)}"
            raise self._create_abort_error(operation, error) from None

    def write_integer(self, entry_key: int, value: int) -> None:
        try:
            data = self._get_entry(entry_key).encode_value(value)
            self._node.sdo.download(*divmod(entry_key, 256), data)
        except (canopen.SdoAbortedError, canopen.SdoCommunicationError, struct.error) as error:
            operation = f"{self.describe_entry(entry_key)} = {value:#x}"
            raise self._create_abort_error(operation, error) from None

    def describe_entry(self, entry_key: int) -> str:
        entry = self.description.entries.get(entry_key)
        return format_key(entry_key) + (f" ({entry.name})" if entry and entry.name else "")

    def _get_entry(self, entry_key: int) -> OdEntry:
        entry = self.description.entries.get(entry_key)
        if entry is None or entry.data_type is DataType.TEXT:
            raise SdoAbortError(
                f"{self.name}: its EDS lacks {format_key(entry_key)}. Check that drive.eds is this "
                "drive's file."
            )
        return entry

    def _create_abort_error(self, operation: str, error: Exception) -> SdoAbortError:
        return SdoAbortError(
            f"{self.name} rejects {operation}: {error}. Look that object up in the drive's manual.",
            getattr(error, "code", None),
        )
