"""Tests the conversion between CAN frames and slcan lines."""

from hypothesis import given
from hypothesis import strategies as st

from controller.service.slcan_codec import format_slcan_frame, parse_slcan_frame
from drivers.canopen_stack.frames import EXTENDED, REMOTE


@given(
    st.integers(0, 0x7FF),
    st.sampled_from([0, EXTENDED, REMOTE, REMOTE | EXTENDED]),
    st.binary(max_size=8),
)
def test_slcan_frame_round_trip(can_id, flags, data):
    frame = can_id | flags, bytes(len(data)) if flags & REMOTE else data
    assert parse_slcan_frame(format_slcan_frame(frame)) == frame


@given(st.binary(max_size=30) | st.text("trTR0178Fg_", max_size=16).map(str.encode))
def test_slcan_parser_returns_valid_frame_or_none(line):
    frame = parse_slcan_frame(line)
    assert frame is None or (len(frame[1]) <= 8 and frame[0] & ~(EXTENDED | REMOTE) < 1 << 29)
