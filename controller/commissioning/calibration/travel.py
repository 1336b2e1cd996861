"""Measures the travel and the encoder's direction while the operator pushes the stage."""

from dataclasses import dataclass

import numpy as np

from controller.commissioning.calibration.operator_requests import request_push
from controller.commissioning.commissioning_session import get_encoder_mm, select_feedback
from controller.commissioning.operator_interface import OperatorInterface
from controller.errors import HallservoError
from controller.realtime.messages import TickRecord
from controller.service.session import AxisSession
from models.arrays import FloatArray
from models.position.training.sweep_statistics import MAX_STROKE_MM

MIN_TRAVEL_MM = 3.0
_SAMPLE_SPACING_MM = 0.02
_MIN_FIELD_RANGE_MT = 1.0
_MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class TravelMeasurement:
    """Positions are raw encoder positions."""

    stops_mm: tuple[float, float]
    """In ascending order."""
    direction: int
    """1 if the encoder counted up during the push from the low end, otherwise -1."""
    positions_mm: FloatArray
    fields_mt: FloatArray
    """One scan for each of `positions_mm`."""

    @property
    def length_mm(self) -> float:
        return self.stops_mm[1] - self.stops_mm[0]


def measure_travel(session: AxisSession, operator: OperatorInterface) -> TravelMeasurement:
    """On return, the stage is near the middle and the position feedback is the encoder."""
    select_feedback(session, 0.0)
    samples: dict[int, tuple[float, ...]] = {}
    stops_mm = [get_encoder_mm(session)] * 2

    def record_sample(tick: TickRecord) -> None:
        if (current_mm := tick.inputs.drive.encoder_mm) is not None:
            stops_mm[:] = min(stops_mm[0], current_mm), max(stops_mm[1], current_mm)
        position_mm, scan = tick.outputs.signals.position_mm, tick.inputs.scans[0]
        if scan.fields_mt:
            samples[round(position_mm / _SAMPLE_SPACING_MM)] = (position_mm, *scan.fields_mt)

    unsubscribe = session.connection.add_subscriber(TickRecord, record_sample)
    request_push(session, operator, "low")
    first_mm = get_encoder_mm(session)
    request_push(session, operator, "high")
    pushed_mm = get_encoder_mm(session) - first_mm
    unsubscribe()
    _check_push(abs(pushed_mm), stops_mm[1] - stops_mm[0])
    rows = np.reshape(sorted(samples.values()), (-1, 1 + session.settings.hall.sensor_count))
    if not len(rows) or np.ptp(rows[:, 1:], axis=0).max() < _MIN_FIELD_RANGE_MT:
        raise HallservoError(
            "The Hall readings did not change as the stage moved. Check the magnet, and the "
            "sensors' supply and wiring with `hallservo doctor`."
        )
    direction = 1 if pushed_mm > 0 else -1
    travel = TravelMeasurement((stops_mm[0], stops_mm[1]), direction, rows[:, 0], rows[:, 1:])
    for _ in range(_MAX_ATTEMPTS):
        request_push(session, operator, "middle")
        stop_distance_mm = get_stop_distance_mm(session, travel)
        if stop_distance_mm > travel.length_mm / 4:
            return travel
        operator.show_note(f"The stage is only {stop_distance_mm:.1f} mm from a hard stop.")
    raise HallservoError(
        "The stage does not stay near the middle with the motor off. Mount the axis horizontally, "
        "or counterbalance its load, during calibration."
    )


def get_stop_distance_mm(session: AxisSession, travel: TravelMeasurement) -> float:
    """Return the distance to the nearer stop."""
    current_mm = get_encoder_mm(session)
    return min(current_mm - travel.stops_mm[0], travel.stops_mm[1] - current_mm)


def _check_push(pushed_mm: float, length_mm: float) -> None:
    if not MIN_TRAVEL_MM <= length_mm <= MAX_STROKE_MM:
        raise HallservoError(
            f"The encoder measured a travel of {length_mm:.4g} mm, outside the supported "
            f"{MIN_TRAVEL_MM:g} to {MAX_STROKE_MM:g} mm. Push the stage from stop to stop, and "
            "check the encoder's cable and drive.encoder_um_per_count."
        )
    if pushed_mm < length_mm / 2:
        raise HallservoError(
            f"The stage moved {length_mm:.1f} mm, but only {pushed_mm:.1f} mm between the two "
            "presses of Enter. Calibrate again, and hold it against each stop as you press Enter."
        )
