"""Moves an axis without a valid position by a short distance, using the drive's encoder."""

import math
from typing import Any

from controller.core import commands
from controller.core.safety.state_machine import AxisPhase
from controller.errors import HallservoError
from controller.realtime.messages import TickRecord
from controller.service.api_types import ResponseCallback
from controller.service.axis_client import build_move_command
from controller.service.loop_connection import format_rejection
from controller.service.session import AxisSession
from drivers.canopen_stack import cia402 as p402

MAX_JOG_DISTANCE_MM = 2.0
JOG_SPEED_MM_S = 2.0
_SETTLING_TIME_NS = 300_000_000


class JogHandler:
    """Handles the `jog` request, and responds once the motor is disabled again."""

    def __init__(self, session: AxisSession) -> None:
        self._session = session
        self._encoder_offset_mm: float | None = None
        """The last valid position minus the encoder's. None after the drive has been offline."""
        session.connection.add_subscriber(TickRecord, self._update_encoder_offset)

    def __call__(self, request: dict[str, Any], send_response: ResponseCallback) -> None:
        session, distance_mm = self._session, float(request["distance_mm"])
        drive = session.connection.latest_record.inputs.drive
        if not drive.online or drive.encoder_mm is None:
            raise HallservoError(
                "A jog needs the drive's encoder. Check that the drive is ready and that "
                "drive.encoder_um_per_count is set, or push the disabled stage by hand."
            )
        start_mm = self._compute_start_position(distance_mm, drive.encoder_mm)
        speed_mm_s = min(JOG_SPEED_MM_S, session.settings.limits.speed_mm_s)
        target_mm = start_mm + distance_mm - session.connection.status.zero_mm
        start_encoder_mm = drive.encoder_mm

        def handle_reply(error_message: str | None) -> None:
            if error_message:
                send_response({"error": format_rejection(error_message)})
            else:
                self._monitor_jog(command_id, start_encoder_mm, send_response)

        command = commands.JogMove(start_mm, build_move_command(target_mm, speed_mm_s))
        command_id = session.connection.send_command(command, handle_reply)

    def _update_encoder_offset(self, record: TickRecord) -> None:
        drive, status = record.inputs.drive, record.outputs.signals
        if not drive.online or drive.encoder_mm is None:
            self._encoder_offset_mm = None
        elif status.valid:
            self._encoder_offset_mm = status.position_mm - drive.encoder_mm

    def _compute_start_position(self, distance_mm: float, encoder_mm: float) -> float:
        """Return a start position from which `distance_mm` ends within the software limits.

        It derives from the encoder if the offset is known. Otherwise the move is centred.
        """
        session = self._session
        min_mm, max_mm = session.travel_mm
        max_distance_mm = min(MAX_JOG_DISTANCE_MM, max_mm - min_mm)
        if not 0 < abs(distance_mm) <= max_distance_mm:
            raise HallservoError(
                f"A jog moves by up to {max_distance_mm:g} mm in either direction, and not by 0. "
                "Use several jogs for a longer distance."
            )
        start_mm = (min_mm + max_mm - distance_mm) / 2
        if self._encoder_offset_mm is not None:
            start_mm = encoder_mm + self._encoder_offset_mm
            margin_mm = max_mm - start_mm if distance_mm > 0 else start_mm - min_mm
            if abs(distance_mm) > margin_mm:
                position_mm = start_mm - session.connection.status.zero_mm
                raise HallservoError(
                    f"The encoder puts the stage at {position_mm:.2f} mm, with "
                    f"{max(margin_mm, 0):.2f} mm to the software limit in that direction. "
                    "Reduce the distance, or reverse it."
                )
        return min(max(start_mm, min_mm - min(distance_mm, 0)), max_mm - max(distance_mm, 0))

    def _monitor_jog(
        self, command_id: int, start_encoder_mm: float, send_response: ResponseCallback
    ) -> None:
        """Stop the axis after the move has settled, and respond when local control ends."""
        connection = self._session.connection
        stop_ns, at_limit = math.inf, False

        def handle_tick_record(record: TickRecord) -> None:
            nonlocal stop_ns, at_limit
            status, now_ns = record.outputs.signals, record.inputs.time_ns
            if not status.local:
                unsubscribe()
                end_encoder_mm = record.inputs.drive.encoder_mm
                moved_mm = None if end_encoder_mm is None else end_encoder_mm - start_encoder_mm
                send_response({"moved_mm": moved_mm, "at_limit": at_limit})
            elif status.phase != AxisPhase.RUNNING or status.moving:
                stop_ns = math.inf
            elif now_ns >= stop_ns:
                at_limit = bool(status.statusword & p402.INTERNAL_LIMIT)
                # Unlike StopAxis, this cannot stop a master that has taken control meanwhile.
                connection.cancel_command(command_id)
                stop_ns = math.inf
            else:
                stop_ns = min(stop_ns, now_ns + _SETTLING_TIME_NS)

        unsubscribe = connection.add_subscriber(TickRecord, handle_tick_record)
