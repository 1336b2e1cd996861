"""A simulated axis whose every tick is passed to the oracle, with a master's basic operations."""

import struct

from canopen import SdoAbortedError

from tests.scenarios.harness import NODE_ID
from tests.scenarios.legal_use.oracle import MotionOracle

NMT_START, NMT_STOP, NMT_RESET_NODE = 0x01, 0x02, 0x81
_RPDOS = {0x6040: (0x200, "<H"), 0x607A: (0x300, "<i"), 0x60FF: (0x400, "<i")}


class ObservedAxis:
    command_count = 0
    """The writes, NMT commands and local commands of all instances, without cyclic set-points."""

    def __init__(self, axis, limits_mm):
        self._axis = axis
        self.statusword = 0
        self.oracle = MotionOracle(axis.stage.position_mm, limits_mm)
        self._start_ns = axis.now_ns
        axis.master.wait_until = self.wait_until
        axis.master.can_bus.listeners.append(self._handle_frame)
        axis.schedule_periodic(0.02, lambda: axis.send_frame(0x80))
        self.send_nmt(NMT_START)
        self.run_ticks(3)

    @property
    def settings(self):
        return self._axis.session.settings

    def run_ticks(self, tick_count, service_stalled=False):
        axis = self._axis
        for _ in range(tick_count):
            if service_stalled:
                axis.session.loop.run_tick()
            else:
                axis.connection.process_events()
            time_s = (axis.now_ns - self._start_ns) * 1e-9
            self.oracle.check_tick(time_s, axis.stage.position_mm, self.statusword)

    def wait_until(self, condition, timeout_s):
        deadline_s = self.oracle.time_s + timeout_s
        while not condition() and self.oracle.time_s < deadline_s:
            self.run_ticks(1)
        return condition()

    def send_nmt(self, command):
        ObservedAxis.command_count += 1
        self._axis.send_frame(0, [command, NODE_ID])

    def send_rpdo(self, index, value):
        ObservedAxis.command_count += 1
        self._send_rpdo_frame(index, value)

    def send_cyclic_set_point(self, target_um):
        self._send_rpdo_frame(0x607A, target_um)

    def _send_rpdo_frame(self, index, value):
        base_id, value_format = _RPDOS[index]
        self._axis.send_frame(base_id + NODE_ID, struct.pack(value_format, value))

    def read_object(self, index, subindex=None):
        return self._axis.read_object(index, subindex)

    def write_object(self, index, value, subindex=None):
        """Write by SDO, and return whether the value was accepted."""
        ObservedAxis.command_count += 1
        try:
            self._axis.write_object(index, value, subindex)
        except SdoAbortedError:
            return False
        return True

    def execute_local_command(self, command):
        """Send a command as the command line does, and return whether it was accepted."""
        ObservedAxis.command_count += 1
        replies = []
        self._axis.connection.send_command(command, replies.append)
        assert self.wait_until(lambda: replies, 0.1)
        return replies[0] is None

    def _handle_frame(self, frame):
        if frame[0] == 0x180 + NODE_ID:
            self.statusword = int.from_bytes(frame[1][:2], "little")
