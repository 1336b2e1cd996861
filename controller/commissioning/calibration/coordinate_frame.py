"""Selects the user frame's zero and direction, the sweep range and the software limits."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from scipy.stats import siegelslopes

from controller.commissioning.calibration.travel import TravelMeasurement
from controller.config.settings import Settings
from controller.core.settings import AxisParameters
from controller.errors import HallservoError
from models.arrays import FloatArray
from models.position.model import PositionModel
from models.position.training.assessment import evaluate_model

_CLEARANCE_MM = 1.0
_CLEARANCE_FRACTION = 1 / 8
_LIMIT_OVERTRAVEL_MM = 0.1
POSITION_TOLERANCE_MM = 0.1
_SCALE_TOLERANCE = 0.01
_MAX_ROWS = 1500
_NEW_ZERO_HINT = "Use `--zero new` to define a new zero, and then correct every stored position."

Interval = tuple[float, float]


class ZeroSource(StrEnum):
    KEEP = "keep"
    MODEL = "model"
    STOPS = "stops"
    NEW = "new"


@dataclass(frozen=True)
class PreviousCalibration:
    """The usable results of the previous calibration."""

    exists: bool = False
    model: PositionModel | None = None
    """Also None if the file is unreadable, or its channel count is not hall.sensor_count."""
    stops_mm: Interval | None = None
    limits_mm: Interval | None = None
    encoder_reversed: bool = False


@dataclass(frozen=True)
class CoordinateFrame:
    """User position = `direction` * reference position + `offset_mm`."""

    direction: int
    offset_mm: float
    source: ZeroSource

    def transform_position(self, reference_mm: float) -> float:
        return self.direction * reference_mm + self.offset_mm

    def transform_interval(self, reference_mm: Interval) -> Interval:
        low_mm, high_mm = sorted(map(self.transform_position, reference_mm))
        return low_mm, high_mm


def compute_clearance_mm(stops_mm: Interval) -> float:
    return min(_CLEARANCE_MM, _CLEARANCE_FRACTION * (stops_mm[1] - stops_mm[0]))


def fit_frame_to_model(
    model: PositionModel, reference_mm: FloatArray, fields_mt: FloatArray
) -> CoordinateFrame | None:
    """Return the frame that maps `reference_mm` to `model`'s estimates, or None if none fits."""
    stride = -(-len(reference_mm) // _MAX_ROWS)
    reference_mm = reference_mm[::stride]
    result = evaluate_model(model, np.zeros_like(reference_mm), fields_mt[::stride])
    valid_reference_mm, estimated_mm = reference_mm[result.valid], result.errors_mm[result.valid]
    covered_mm = min(np.ptp(model.range_mm), np.ptp(reference_mm))
    if result.valid.mean() < 0.2 or np.ptp(estimated_mm) < covered_mm / 2:
        return None
    slope, intercept_mm = siegelslopes(estimated_mm, valid_reference_mm)
    residuals_mm = estimated_mm - slope * valid_reference_mm - intercept_mm
    if np.median(np.abs(residuals_mm)) > POSITION_TOLERANCE_MM / 2:
        return None
    if abs(abs(slope) - 1) > _SCALE_TOLERANCE:
        raise HallservoError(
            f"The current model measures {abs(slope):.3f} mm per mm of reference travel. Check "
            "drive.encoder_um_per_count, or the entered positions. If the model is wrong: "
            f"{_NEW_ZERO_HINT}"
        )
    direction = 1 if slope > 0 else -1
    offset_mm = float(np.median(estimated_mm - direction * valid_reference_mm))
    return CoordinateFrame(direction, offset_mm, ZeroSource.MODEL)


def _fit_frame_to_stops(
    previous: PreviousCalibration, travel: TravelMeasurement
) -> CoordinateFrame | None:
    stops_mm = previous.stops_mm
    if stops_mm is None:
        return None
    if abs(stops_mm[1] - stops_mm[0] - travel.length_mm) > 2 * POSITION_TOLERANCE_MM:
        return None
    offset_mm = (sum(stops_mm) - travel.direction * sum(travel.stops_mm)) / 2
    return CoordinateFrame(travel.direction, offset_mm, ZeroSource.STOPS)


def select_frame(
    travel: TravelMeasurement, previous: PreviousCalibration, zero_source: ZeroSource
) -> CoordinateFrame:
    if zero_source is ZeroSource.NEW or (zero_source is ZeroSource.KEEP and not previous.exists):
        frame = CoordinateFrame(travel.direction, 0.0, ZeroSource.NEW)
        low_stop_mm, _ = frame.transform_interval(travel.stops_mm)
        low_mm = low_stop_mm + compute_clearance_mm(travel.stops_mm)
        return replace(frame, offset_mm=-low_mm)
    model_frame = None
    if previous.model and zero_source is not ZeroSource.STOPS:
        model_frame = fit_frame_to_model(previous.model, travel.positions_mm, travel.fields_mt)
    stops_frame = None if zero_source is ZeroSource.MODEL else _fit_frame_to_stops(previous, travel)
    if model_frame and stops_frame:
        middle_mm = sum(travel.stops_mm) / 2
        difference_mm = abs(
            model_frame.transform_position(middle_mm) - stops_frame.transform_position(middle_mm)
        )
        if difference_mm > POSITION_TOLERANCE_MM:
            raise HallservoError(
                f"The current model and the hard stops put the zero {difference_mm:.2f} mm apart. "
                "If the sensors or the magnet have been moved, use `--zero stops`; otherwise use "
                "`--zero model`."
            )
    if model_frame:
        return model_frame
    if stops_frame is None:
        causes = {
            ZeroSource.MODEL: "the current model does not fit the sensor readings",
            ZeroSource.STOPS: "the hard stops are unknown, or their distance has changed",
        }
        cause = causes.get(zero_source) or ", and ".join(causes.values())
        raise HallservoError(f"The zero cannot be kept: {cause}. {_NEW_ZERO_HINT}")
    # Without a model, only this check detects a push that started at the high end.
    if (stops_frame.direction < 0) != previous.encoder_reversed:
        raise HallservoError(
            "The push direction is opposite to that of the previous calibration. Start again at "
            "the low end or, if the encoder's direction has changed, invert the sign of "
            "drive.encoder_um_per_count."
        )
    return stops_frame


def plan_sweep_range(
    stops_mm: Interval,
    settings: Settings,
    explicit_keys: frozenset[str],
    old_limits_mm: Interval | None,
) -> tuple[Interval, Interval]:
    """Return the sweep range, and the software limits inside it."""
    stop_clearance_mm = compute_clearance_mm(stops_mm)
    sweep_mm = [stops_mm[0] + stop_clearance_mm, stops_mm[1] - stop_clearance_mm]
    limits_mm = list(compute_default_limits((sweep_mm[0], sweep_mm[1]), settings, old_limits_mm))
    for end_index, (name, outward) in enumerate((("min_mm", -1), ("max_mm", 1))):
        requested_mm = getattr(settings.limits, name)
        if f"limits.{name}" not in explicit_keys or requested_mm is None:
            continue
        bound_mm = stops_mm[end_index] - outward * (stop_clearance_mm / 2 + _LIMIT_OVERTRAVEL_MM)
        if outward * (requested_mm - bound_mm) > 0:
            raise HallservoError(
                f"limits.{name} is {requested_mm:g}, but the hard stops are at {stops_mm[0]:.2f} "
                f"and {stops_mm[1]:.2f} mm, and the sweep must pass the limit without reaching "
                f"them. Set it no further out than {bound_mm:.2f}, or remove the key."
            )
        limits_mm[end_index] = requested_mm
        sweep_mm[end_index] = outward * max(
            outward * sweep_mm[end_index], outward * requested_mm + _LIMIT_OVERTRAVEL_MM
        )
    if limits_mm[0] >= limits_mm[1]:
        raise HallservoError(
            f"The software limits would be {limits_mm[0]:g} to {limits_mm[1]:g} mm, which leaves "
            "no travel. Correct limits.min_mm or limits.max_mm."
        )
    return (sweep_mm[0], sweep_mm[1]), (limits_mm[0], limits_mm[1])


def compute_default_limits(
    range_mm: Interval, settings: Settings, old_limits_mm: Interval | None
) -> Interval:
    """Retain an old limit that is close to the new one, so that a target at it remains valid."""
    unset_limits = replace(settings.limits, min_mm=None, max_mm=None)
    new_limits_mm = AxisParameters(settings.control, unset_limits, range_mm).travel_mm
    tolerance_mm = (new_limits_mm[0] - range_mm[0]) / 2
    low_mm, high_mm = (
        old_mm if abs(new_mm - old_mm) < tolerance_mm else round(new_mm, 2)
        for new_mm, old_mm in zip(new_limits_mm, old_limits_mm or (np.inf, np.inf), strict=True)
    )
    return low_mm, high_mm
