"""Logs the faults, warnings and power state transitions found in the tick records."""

from controller.core.faults import FAULTS_BY_CODE, decode_warnings
from controller.core.signals import AxisStatus
from controller.realtime import messages
from controller.service.log import Logger
from drivers.canopen_stack.cia402 import decode_power_state

_POWER_STATE_MASK = 0x6F


class StateChangeLogger:
    def __init__(self, log: Logger) -> None:
        self._log = log
        self._previous_status: AxisStatus | None = None

    def __call__(self, record: messages.TickRecord) -> None:
        status, previous = record.outputs.signals, self._previous_status
        self._previous_status = status
        if status.fault and (previous is None or status.fault != previous.fault):
            fault = FAULTS_BY_CODE[status.fault]
            self._log.error(fault.format_message(status.fault_detail), fault=fault.name)
        if new_warnings := status.warnings & ~(previous.warnings if previous else 0):
            for warning in decode_warnings(new_warnings):
                if warning.emcy_code or status.problem:
                    self._log.warning(warning.format_message(status.problem), warning=warning.name)
        if previous is None or (status.statusword ^ previous.statusword) & _POWER_STATE_MASK:
            state = decode_power_state(status.statusword).name
            position_mm = round(status.position_mm - status.zero_mm, 4)
            self._log.info("state", state=state, position_mm=position_mm)
