"""Position feedback from the Hall sensors or, for calibration and jogging, from the encoder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from controller.core.faults import Fault
from controller.core.feedback.state_estimator import StateEstimator
from controller.core.signals import TickInputs
from drivers.adc.scanner import HallScan
from models.position.estimation.estimator import HallPositionEstimator

# Prediction replaces rejected scans for this long, and for at least one tick at any loop rate.
_MAX_DROPOUT_NS = 3_000_000


@dataclass
class PositionEstimate:
    valid: bool = False
    position_mm: float = 0.0
    velocity_mm_s: float = 0.0
    measured_mm: float = 0.0
    """This tick's unfiltered measurement."""
    measurement_offset_s: float = 0.0
    """The time from the tick to `measured_mm`. Extrapolating back to the tick would add delay."""
    sigma_mm: float = 0.0
    failed_sensors: int = 0
    drift: float = 0.0
    error_message: str = "no scan yet"
    fault_code: int = Fault.POSITION_INVALID.code
    """The fault that an invalid position raises while the axis is enabled."""
    dropout_ticks: int = 0
    encoder_offset_mm: float | None = None
    """Set while the encoder is the feedback source."""
    jogging: bool = False
    """The absolute position is unknown, and the encoder is the source until the axis disables."""


class PositionFeedback:
    def __init__(
        self,
        hall_estimator: HallPositionEstimator | None,
        state_estimator: StateEstimator,
        period_ns: int,
    ) -> None:
        self._hall_estimator = hall_estimator
        self._state_estimator = state_estimator
        self._max_dropout_ticks = max(_MAX_DROPOUT_NS // period_ns, 1)
        self.state = PositionEstimate()

    @property
    def estimate(self) -> PositionEstimate:
        return self.state

    @property
    def position_mm(self) -> float:
        return self.state.position_mm

    def use_encoder(self, offset_mm: float | None) -> None:
        self.state = PositionEstimate(encoder_offset_mm=offset_mm)

    def start_jog(self, start_mm: float) -> None:
        self.state = PositionEstimate(position_mm=start_mm, jogging=True)

    def end_jog(self) -> None:
        self.state = PositionEstimate(position_mm=self.state.position_mm)

    def update_estimate(
        self, inputs: TickInputs, force_n: float | None, load_force_n: float
    ) -> PositionEstimate:
        """`force_n` and `load_force_n` are passed to `StateEstimator.predict_state`."""
        state, state_estimator = self.state, self._state_estimator
        state_estimator.predict_state(inputs.time_ns, force_n, load_force_n)
        encoder_mm = inputs.drive.encoder_mm
        if state.jogging and state.encoder_offset_mm is None and encoder_mm is not None:
            state.encoder_offset_mm = state.position_mm - encoder_mm
        if state.encoder_offset_mm is None:
            sample = self._measure_from_scans(inputs.scans, force_n or 0.0)
        else:
            sample = self._measure_from_encoder(inputs, state.encoder_offset_mm)
        if sample is None:
            state.dropout_ticks += 1
            state.valid &= state.dropout_ticks <= self._max_dropout_ticks
            state.measured_mm, state.measurement_offset_s = state_estimator.position_mm, 0.0
        else:
            sampled_ns, position_mm = sample
            if not state.valid:
                state_estimator.reset_state(inputs.time_ns, position_mm)
            age_s = (inputs.time_ns - sampled_ns) * 1e-9
            at_tick_mm = position_mm + state_estimator.velocity_mm_s * age_s
            state_estimator.correct_state(at_tick_mm, age_s)
            state.measured_mm = position_mm if age_s < 0 else at_tick_mm
            state.measurement_offset_s = max(-age_s, 0.0)
            state.valid, state.dropout_ticks, state.error_message = True, 0, ""
        if not state.valid:
            # Hold the last valid position instead of extrapolating at the last velocity.
            state_estimator.reset_state(inputs.time_ns, state.position_mm)
        state.position_mm = state_estimator.position_mm
        state.velocity_mm_s = state_estimator.velocity_mm_s
        return state

    def _set_error(self, fault: Fault, error_message: str) -> None:
        self.state.fault_code, self.state.error_message = fault.code, error_message

    def _measure_from_encoder(
        self, inputs: TickInputs, offset_mm: float
    ) -> tuple[int, float] | None:
        drive = inputs.drive
        if drive.online and drive.encoder_mm is not None:
            return drive.encoder_ns, drive.encoder_mm + offset_mm
        self._set_error(Fault.DRIVE_LOST, "the drive reports no encoder position")
        return None

    def _measure_from_scans(
        self, scans: Sequence[HallScan], force_n: float
    ) -> tuple[int, float] | None:
        valid_scans = [scan for scan in scans if scan.fields_mt]
        if not valid_scans:
            self._set_error(Fault.SCAN_FAILED, scans[-1].error_message if scans else "no scan")
            return None
        if self._hall_estimator is None:
            self._set_error(Fault.POSITION_INVALID, "there is no model yet")
            return None
        time_ns, fields_mt = average_scans(valid_scans)
        skew_mm = self._state_estimator.velocity_mm_s * valid_scans[0].interval_ns * 1e-9
        measurement = self._hall_estimator.estimate_position(
            fields_mt, len(valid_scans), skew_mm, force_n
        )
        self.state.failed_sensors = measurement.failed_mask
        if not (measurement.valid and math.isfinite(measurement.position_mm)):
            self._set_error(Fault.POSITION_INVALID, measurement.error_message)
            return None
        self.state.sigma_mm, self.state.drift = measurement.sigma_mm, measurement.drift_fraction
        return time_ns, measurement.position_mm


def average_scans(scans: Sequence[HallScan]) -> tuple[int, list[float]]:
    """Return the mean time and fields. Motion within one tick is linear, so the mean suffices."""
    scan_count = len(scans)
    if scan_count == 1:
        return scans[0].time_ns, scans[0].fields_mt
    channels_mt = zip(*[scan.fields_mt for scan in scans], strict=True)
    mean_time_ns = sum([scan.time_ns for scan in scans]) // scan_count
    return mean_time_ns, [sum(channel_mt) / scan_count for channel_mt in channels_mt]
