"""Automatic calibration, with the drive's encoder as the position reference."""

from dataclasses import dataclass, replace

import numpy as np

from controller.commissioning.calibration import installation
from controller.commissioning.calibration.configuration import (
    load_previous_calibration,
    reject_conflicting_setting,
)
from controller.commissioning.calibration.coordinate_frame import (
    POSITION_TOLERANCE_MM,
    CoordinateFrame,
    Interval,
    PreviousCalibration,
    ZeroSource,
    fit_frame_to_model,
    plan_sweep_range,
    select_frame,
)
from controller.commissioning.calibration.files import CalibrationFiles
from controller.commissioning.calibration.force_pulses import identify_mechanics
from controller.commissioning.calibration.mechanics import MechanicsEstimate
from controller.commissioning.calibration.operator_requests import confirm_motion
from controller.commissioning.calibration.sweep_runner import SweepRunner, record_standstill
from controller.commissioning.calibration.trace import CalibrationTrace
from controller.commissioning.calibration.travel import get_stop_distance_mm, measure_travel
from controller.commissioning.commissioning_session import (
    RAW_POLARITY,
    CommissioningSession,
    get_encoder_mm,
    select_feedback,
)
from controller.commissioning.operator_interface import OperatorInterface
from controller.config.loader import LoadedConfig
from controller.errors import HallservoError
from controller.service.session import AxisSession
from controller.storage.sweep_file import write_sweep
from models.position.training.motor_coupling import (
    estimate_motor_coupling,
    estimate_sensor_noise_mt,
)
from models.position.training.sweep import CalibrationSweep

_COUNTER_RANGE = 2**32
_PULSE_CLEARANCE_MM = 5.0
_COAST_S = 0.1


@dataclass(frozen=True)
class SweepPlan:
    """The measurements and ranges that precede the sweep. Positions are in the user frame."""

    frame: CoordinateFrame
    stops_mm: Interval
    sweep_mm: Interval
    limits_mm: Interval
    mechanics: MechanicsEstimate
    last_position_mm: float

    @property
    def clearance_mm(self) -> float:
        return min(self.sweep_mm[0] - self.stops_mm[0], self.stops_mm[1] - self.sweep_mm[1])

    @property
    def polarity_settings(self) -> dict[str, bool]:
        direction = self.frame.direction
        return {"reversed": self.mechanics.polarity != direction, "encoder_reversed": direction < 0}


@dataclass(frozen=True)
class SweepResult:
    training: CalibrationSweep
    validation: CalibrationSweep
    encoder_lag_s: float


def run_calibration(
    config: LoadedConfig,
    commissioning: CommissioningSession,
    operator: OperatorInterface,
    write_report: installation.ReportWriter,
    zero_source: ZeroSource,
) -> installation.CalibrationResults:
    files, previous = CalibrationFiles(config), load_previous_calibration(config)
    plan = plan_sweep(config, commissioning, operator, previous, zero_source)
    result = run_sweep(commissioning, operator, plan)
    shift_mm = 0.0
    if previous.model and plan.frame.source is ZeroSource.MODEL:
        # The manual push aligns the zero only to a few µm; the sweep refines it.
        refined_frame = fit_frame_to_model(
            previous.model, result.training.positions_mm, result.training.fields_mt
        )
        shift_mm = refined_frame.offset_mm if refined_frame else 0.0
    training = replace(result.training, positions_mm=result.training.positions_mm + shift_mm)
    validation = replace(result.validation, positions_mm=result.validation.positions_mm + shift_mm)
    write_sweep(files.sweep_path, training)
    write_sweep(files.validation_path, validation)
    model, assessment = installation.train_and_assess(
        files, training, validation, operator, write_report
    )
    stops_mm = [round(stop_mm + shift_mm, 4) for stop_mm in plan.stops_mm]
    limits = {"min_mm": plan.limits_mm[0], "max_mm": plan.limits_mm[1], "hard_stops_mm": stops_mm}
    calibration: installation.CalibrationValues = {
        "drive": plan.polarity_settings,
        "limits": limits,
    }
    results = installation.install_calibration(
        config, files, model, assessment, calibration, plan.frame.source
    )
    return results | {
        "hard_stops_mm": stops_mm,
        "mass_kg": plan.mechanics.mass_kg,
        "friction_n": plan.mechanics.friction_n,
        "encoder_lag_us": 1e6 * result.encoder_lag_s,
    }


def plan_sweep(
    config: LoadedConfig,
    commissioning: CommissioningSession,
    operator: OperatorInterface,
    previous: PreviousCalibration,
    zero_source: ZeroSource,
) -> SweepPlan:
    count_mm, limits = commissioning.encoder_resolution_mm, config.settings.limits
    with commissioning.open_axis(RAW_POLARITY) as session:
        travel = measure_travel(session, operator)
        frame = select_frame(travel, previous, zero_source)
        reject_conflicting_setting(config, "encoder_reversed", frame.direction < 0)
        stops_mm = frame.transform_interval(travel.stops_mm)
        old_limits_mm = None if frame.source is ZeroSource.NEW else previous.limits_mm
        sweep_mm, limits_mm = plan_sweep_range(
            stops_mm, config.settings, config.explicit_keys, old_limits_mm
        )
        confirm_motion(
            session,
            operator,
            f"The hard stops are {travel.length_mm:.2f} mm apart, at {stops_mm[0]:.2f} and "
            f"{stops_mm[1]:.2f} mm. If that is wrong, answer n and correct "
            "drive.encoder_um_per_count.\nThe motor will apply force pulses, sweep from "
            f"{sweep_mm[0]:.2f} to {sweep_mm[1]:.2f} mm and apply sine bursts, with at most "
            f"{limits.force_n:g} N. Ctrl-C stops it.",
        )
        if (clearance_mm := get_stop_distance_mm(session, travel)) < travel.length_mm / 5:
            raise HallservoError(
                f"The stage has moved to {clearance_mm:.1f} mm from a hard stop. Calibrate again, "
                "and leave the stage in the middle of its travel."
            )
        select_feedback(session, -get_encoder_mm(session))
        pulse_clearance_mm = min(clearance_mm, _PULSE_CLEARANCE_MM)
        mechanics, _ = identify_mechanics(
            session, CalibrationTrace.get_encoder_positions, pulse_clearance_mm, count_mm
        )
        session.run_for(_COAST_S)
        last_position_mm = frame.transform_position(get_encoder_mm(session))
    plan = SweepPlan(frame, stops_mm, sweep_mm, limits_mm, mechanics, last_position_mm)
    reject_conflicting_setting(config, "reversed", plan.polarity_settings["reversed"])
    return plan


def run_sweep(
    commissioning: CommissioningSession, operator: OperatorInterface, plan: SweepPlan
) -> SweepResult:
    """Sweep in a new session, because the loop reads the polarity settings only at start-up."""
    overrides = {f"drive.{name}": value for name, value in plan.polarity_settings.items()}
    with commissioning.open_axis(overrides) as session:
        offset_mm = _recover_encoder_offset_mm(session, plan, commissioning.encoder_resolution_mm)
        select_feedback(session, offset_mm)
        noise_mt = estimate_sensor_noise_mt(record_standstill(session).get_scans()[2])
        runner = SweepRunner(session, plan.mechanics, plan.sweep_mm, plan.clearance_mm)
        with operator.track_progress("Sweeping") as report_progress:
            traces = [runner.record_round_trip(report_progress, fast=False)]
        with operator.track_progress("Sweeping again, to validate") as report_progress:
            traces.append(runner.record_round_trip(report_progress, fast=True))
        with operator.track_progress("Measuring the motor's field") as report_progress:
            traces += runner.record_sine_bursts(report_progress)
        runner.park_stage()
    training_scans, validation_scans, *bursts = (
        trace.build_scan_series(offset_mm, plan.mechanics.delay_s) for trace in traces
    )
    period_s = traces[0].period_s
    compensated_scans, _ = training_scans.compensate_motion(period_s)
    coupling = estimate_motor_coupling(compensated_scans, bursts, noise_mt)
    training, lag_s = training_scans.subtract_coupling(coupling).compensate_motion(period_s)
    validation, _ = validation_scans.subtract_coupling(coupling).compensate_motion(period_s, lag_s)
    simulated = commissioning.settings.simulated
    return SweepResult(
        CalibrationSweep(*training.select_rows(), simulated, noise_mt, coupling),
        CalibrationSweep(*validation.select_rows(), simulated, noise_mt, coupling),
        lag_s,
    )


def _recover_encoder_offset_mm(session: AxisSession, plan: SweepPlan, count_mm: float) -> float:
    """Return the frame's offset, corrected for a counter wraparound in the previous session."""
    wrap_mm = _COUNTER_RANGE * count_mm
    jump_mm = get_encoder_mm(session) + plan.frame.offset_mm - plan.last_position_mm
    wrap_count = float(np.round(jump_mm / wrap_mm))
    if abs(moved_mm := jump_mm - wrap_count * wrap_mm) > 3 * POSITION_TOLERANCE_MM:
        raise HallservoError(
            f"The encoder position changed by {moved_mm:.2f} mm while the motor was off. Do not "
            "touch the stage, check that the drive has not restarted, and calibrate again."
        )
    return plan.frame.offset_mm - wrap_count * wrap_mm
