"""Tests the pipe channel between the loop and the service."""

from hypothesis import given
from hypothesis import strategies as st

from controller.realtime.channel import PipeChannel, create_pipe


def create_channel_pair(max_read_bytes=1 << 16):
    (a_read_fd, b_write_fd), (b_read_fd, a_write_fd) = create_pipe(), create_pipe()
    channel_a = PipeChannel(a_read_fd, a_write_fd, max_read_bytes)
    channel_b = PipeChannel(b_read_fd, b_write_fd, max_read_bytes)
    return channel_a, channel_b


@given(st.lists(st.integers(0, 20_000), max_size=8), st.integers(100, 9000))
def test_messages_of_any_size_arrive_intact_and_in_order(sizes, max_read_bytes):
    sender, receiver = create_channel_pair(max_read_bytes)
    sent = [bytes([index]) * size for index, size in enumerate(sizes)]
    for message in sent:
        sender.send_message(message)
    sender.close()
    received = []
    while not receiver.peer_closed:
        received += receiver.receive_messages()
    receiver.close()
    assert received == sent


def test_stalled_reader_drops_records_but_not_replies():
    sender, receiver = create_channel_pair()
    for number in range(5000):
        sender.send_message((number, bytes(1000)), droppable=True)
    sender.send_message("reply")
    received = []
    while "reply" not in received:
        sender.receive_messages()
        received += receiver.receive_messages()
    numbers = [number for number, _ in received[:-1]]
    assert numbers == list(range(len(numbers)))
    assert 0 < len(numbers) < 1100
    sender.close()
    receiver.close()
