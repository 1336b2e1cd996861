"""Moves the axis of an in-process session, with the same object writes as a CANopen master."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from controller.core import commands
from controller.core.cia402.modes.base import convert_to_um
from controller.core.faults import FAULTS_BY_CODE
from controller.core.safety.state_machine import AxisPhase
from controller.core.signals import AxisStatus
from controller.errors import HallservoError
from controller.realtime.messages import TickRecord
from controller.service.session import AxisSession
from drivers.canopen_stack import cia402 as p402

_ENABLE_SEQUENCE = ((p402.CONTROLWORD, p402.SHUTDOWN), (p402.CONTROLWORD, p402.ENABLE_OPERATION))
_PHASE_TIMEOUT_S = 5.0
_MOVE_TIMEOUT_S = 3600.0


def build_move_command(
    position_mm: float, speed_mm_s: float | None = None
) -> commands.WriteObjects:
    start_controlword = p402.ENABLE_OPERATION | p402.NEW_SET_POINT | p402.CHANGE_IMMEDIATELY
    writes = [] if speed_mm_s is None else [(p402.PROFILE_VELOCITY, convert_to_um(speed_mm_s))]
    writes += [
        (p402.MODE, int(p402.OperationMode.PROFILE_POSITION)),
        (p402.TARGET_POSITION, convert_to_um(position_mm)),
        *_ENABLE_SEQUENCE,
        (p402.CONTROLWORD, start_controlword),
        (p402.CONTROLWORD, p402.ENABLE_OPERATION),
    ]
    return commands.WriteObjects(tuple(writes), take_control=True)


def format_active_fault(status: AxisStatus) -> str:
    return FAULTS_BY_CODE[status.fault].format_message(status.fault_detail) if status.fault else ""


class AxisClient:
    """Blocking motion commands. A fault raises HallservoError with the fault's message."""

    def __init__(self, session: AxisSession) -> None:
        self._session = session
        self._connection = session.connection

    def wait_until(self, condition: Callable[[AxisStatus], object], timeout_s: float) -> bool:
        connection = self._connection
        condition_met = self._session.wait_until(
            lambda: connection.status.fault or condition(connection.status), timeout_s
        )
        if connection.status.fault:
            raise HallservoError(format_active_fault(connection.status))
        return condition_met

    def run_for(self, duration_s: float) -> None:
        self.wait_until(lambda _: False, duration_s)

    def enable_axis(self) -> None:
        self._connection.execute_command(commands.WriteObjects(_ENABLE_SEQUENCE, take_control=True))
        self.wait_until(lambda status: status.phase == AxisPhase.RUNNING, _PHASE_TIMEOUT_S)

    def disable_axis(self) -> None:
        self._connection.execute_command(commands.StopAxis())
        self.wait_until(lambda status: status.phase == AxisPhase.OFF, _PHASE_TIMEOUT_S)

    def move_to(self, position_mm: float, speed_mm_s: float | None = None) -> None:
        """Enable the axis, and wait until the demand is at the target. It may not have settled."""
        if self._connection.status.phase != AxisPhase.RUNNING:
            self.enable_axis()
        self.execute_motion(build_move_command(position_mm, speed_mm_s))

    def execute_motion(
        self, command: commands.WriteObjects | commands.SineMove | commands.ApplyTestForce
    ) -> None:
        self._connection.execute_command(command)
        self.wait_until(lambda status: not status.moving, _MOVE_TIMEOUT_S)

    @contextmanager
    def capture_ticks(self) -> Iterator[list[TickRecord]]:
        """Yield a list to which every tick record is appended until the block exits."""
        records: list[TickRecord] = []
        unsubscribe = self._connection.add_subscriber(TickRecord, records.append)
        try:
            yield records
        finally:
            unsubscribe()
