"""CanPort against a fake socket with the kernel's failure modes. tests/guest uses a real one."""

import errno
import itertools

import can
import pytest
from can.interfaces.socketcan import SocketcanBus

from drivers.errors import DeviceError
from drivers.linux.can_port import (
    CanLinkState,
    CanPort,
    convert_to_message,
    create_socketcan_factory,
)

SECOND_NS = 10**9
FRAME = (0x181, b"\1\2")


class FakeCanSocket:
    """Reports an error once, before the frames that are already queued."""

    def __init__(self):
        self.rx_queue, self.errno = [], None

    def recv(self, timeout):
        code, self.errno = self.errno, None
        if code:
            raise can.CanOperationError("failed", code)
        return self.rx_queue.pop(0) if self.rx_queue else None

    def shutdown(self):
        self.rx_queue = None


class FakeCanAdapter:
    def __init__(self):
        self.plugged = True

    def open_bus(self):
        if not self.plugged:
            raise OSError(errno.ENODEV, "No such device")
        self.socket = FakeCanSocket()
        return self.socket


@pytest.mark.parametrize("bus_off", [False, True])
def test_a_replugged_adapter_is_reopened_without_a_send(bus_off):
    adapter = FakeCanAdapter()
    port = CanPort("can1", adapter.open_bus, 8)
    if bus_off:
        adapter.socket.rx_queue.append(can.Message(arbitration_id=0x40, is_error_frame=True))
        port.read_frames(0)
        assert port.link_state is CanLinkState.BUS_OFF
    adapter.socket.rx_queue.append(convert_to_message(FRAME))
    adapter.socket.errno, adapter.plugged = errno.ENODEV, False
    assert [port.read_frames(n * SECOND_NS) for n in (1, 2, 3)] == [[], [], []]
    assert port.link_state is CanLinkState.DOWN
    adapter.plugged = True
    port.read_frames(4 * SECOND_NS)
    adapter.socket.rx_queue.append(convert_to_message(FRAME))
    assert (port.read_frames(5 * SECOND_NS), port.link_state) == ([FRAME], CanLinkState.UP)


def test_a_missing_interface_raises_without_logging(caplog):
    with pytest.raises(DeviceError, match=r"nosuchcan7.*ip link"):
        CanPort("nosuchcan7", create_socketcan_factory("nosuchcan7"), 8)
    assert not caplog.records


def test_a_read_never_blocks_when_the_wall_clock_steps_back(monkeypatch):
    timeouts, wall_clock = [], itertools.count(10**9, -3600)

    def receive_nothing(self, timeout):
        timeouts.append(timeout)
        assert timeout == 0
        return None, False

    monkeypatch.setattr(SocketcanBus, "__init__", lambda self, channel: None)
    monkeypatch.setattr(SocketcanBus, "_is_shutdown", True)
    monkeypatch.setattr(SocketcanBus, "_recv_internal", receive_nothing)
    monkeypatch.setattr("can.bus.time", lambda: next(wall_clock))
    assert (CanPort("lo", create_socketcan_factory("lo"), 8).read_frames(0), timeouts) == ([], [0])
