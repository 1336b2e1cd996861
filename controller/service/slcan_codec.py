"""Conversion between CAN frames and the text lines of the slcan protocol."""

import re

from drivers.canopen_stack.frames import EXTENDED, REMOTE, CanFrame

_SLCAN_FRAME_PATTERN = re.compile(rb"(?:([tr])([0-7]\w{2})|([TR])([01]\w{7}))([0-8])(\w*)")


def parse_slcan_frame(line: bytes) -> CanFrame | None:
    if not (match := _SLCAN_FRAME_PATTERN.fullmatch(line.strip())):
        return None
    frame_type, length = match[1] or match[3], int(match[5])
    try:
        can_id, data = int(match[2] or match[4], 16), bytes.fromhex(match[6].decode())
    except ValueError:
        return None
    can_id |= EXTENDED * frame_type.isupper()
    if frame_type.lower() == b"r":
        return can_id | REMOTE, bytes(length)
    return (can_id, data) if len(data) == length else None


def format_slcan_frame(frame: CanFrame) -> bytes:
    can_id, data = frame
    frame_type = "r" if can_id & REMOTE else "t"
    if can_id & EXTENDED:
        prefix = f"{frame_type.upper()}{can_id & 0x1FFF_FFFF:08X}"
    else:
        prefix = f"{frame_type}{can_id & 0x7FF:03X}"
    payload = "" if can_id & REMOTE else data.hex().upper()
    return f"{prefix}{len(data)}{payload}\r".encode()
