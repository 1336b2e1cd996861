"""Sends one EMCY message for each new fault or warning, and an error reset when all have gone."""

import struct
from dataclasses import dataclass

from controller.core.faults import Fault, decode_warnings
from controller.core.safety.health_monitor import HealthMonitor
from controller.core.safety.state_machine import StateMachineView
from drivers.canopen_stack.communication import ERROR_REGISTER
from drivers.canopen_stack.node import CanopenNode

# Bits of the error register, object 0x1001.
_GENERIC_ERROR_BIT = 0x01
_COMMUNICATION_ERROR_BIT = 0x10
_PROFILE_ERROR_BIT = 0x20
_MANUFACTURER_ERROR_BIT = 0x80
_ERROR_BITS_BY_EMCY_CLASS = {
    0x81: _COMMUNICATION_ERROR_BIT,
    0x82: _COMMUNICATION_ERROR_BIT,
    0xFF: _MANUFACTURER_ERROR_BIT,
}
# A position at the edge of validity must not flood the bus with errors and error resets.
_NO_POSITION_HOLD_NS = 100_000_000


@dataclass
class EmcyProducerState:
    fault: Fault | None = None
    warning_mask: int = 0
    error_reported: bool = False
    no_position_until_ns: int = 0


class EmcyProducer:
    def __init__(
        self, node: CanopenNode, state_machine: StateMachineView, health_monitor: HealthMonitor
    ) -> None:
        self._node = node
        self._state_machine = state_machine
        self._health_monitor = health_monitor
        self.state = EmcyProducerState()

    def send_pending(self, details: dict[Fault, bytes]) -> None:
        """`details` has the bytes that follow the fault number in some faults' messages."""
        state, now_ns = self.state, self._state_machine.now_ns
        if self._node.stopped:
            return  # A stopped node sends no EMCY, so active errors are reported afterwards.
        if state.error_reported and not self._node.dictionary[ERROR_REGISTER]:
            # An NMT reset has cleared the error register, so every active error is new again.
            self.state = state = EmcyProducerState()
        fault, warning_mask = self._state_machine.fault, self._state_machine.warning_mask
        if warning_mask & Fault.NO_POSITION.warning_bit:
            state.no_position_until_ns = now_ns + _NO_POSITION_HOLD_NS
        elif now_ns < state.no_position_until_ns:
            warning_mask |= Fault.NO_POSITION.warning_bit
        if fault is state.fault and warning_mask == state.warning_mask:
            return
        new_faults = [fault] if fault and fault is not state.fault else []
        new_faults += decode_warnings(warning_mask & ~state.warning_mask)
        state.fault, state.warning_mask = fault, warning_mask
        error_register = _compute_error_register([fault, *decode_warnings(warning_mask)])
        drive_details = struct.pack("<H", self._health_monitor.drive_emcy_code)
        details = {Fault.DRIVE_FAULT: drive_details, **details}
        for new_fault in new_faults:
            if new_fault.emcy_code:
                data = bytes([new_fault.code]) + details.get(new_fault, b"")
                self._node.send_emcy(new_fault.emcy_code, error_register, data)
        if state.error_reported and not error_register:
            self._node.send_emcy(0, 0)
        state.error_reported = bool(error_register)


def _compute_error_register(active_faults: list[Fault | None]) -> int:
    error_register = 0
    for fault in active_faults:
        if fault and fault.emcy_code:
            class_bit = _ERROR_BITS_BY_EMCY_CLASS.get(fault.emcy_code >> 8, _PROFILE_ERROR_BIT)
            error_register |= _GENERIC_ERROR_BIT | class_bit
    return error_register
