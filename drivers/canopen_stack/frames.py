"""The CAN frame type, and the predefined identifiers and NMT codes of CiA 301."""

from enum import IntEnum

CanFrame = tuple[int, bytes]
"""Identifier and data. As in SocketCAN, the identifier includes the `EXTENDED` and `REMOTE` flags,
so a remote or extended frame never matches the standard data frame with the same number."""

EXTENDED = 0x8000_0000
REMOTE = 0x4000_0000

# Base identifiers. All except NMT and SYNC are offset by the node ID.
NMT = 0x000
SYNC = 0x080
EMCY = 0x080
TPDO1 = 0x180
RPDO1 = 0x200
SDO_REPLY = 0x580
SDO_REQUEST = 0x600
HEARTBEAT = 0x700


class NmtState(IntEnum):
    BOOTING = 0x00
    STOPPED = 0x04
    OPERATIONAL = 0x05
    PRE_OPERATIONAL = 0x7F


class NmtCommand(IntEnum):
    START = 0x01
    STOP = 0x02
    ENTER_PRE_OPERATIONAL = 0x80
    RESET_NODE = 0x81
    RESET_COMMUNICATION = 0x82


def compute_frame_bits(data_bytes: int) -> int:
    """Return a standard frame's length with interframe space and worst-case bit stuffing."""
    return 55 + 10 * data_bytes
