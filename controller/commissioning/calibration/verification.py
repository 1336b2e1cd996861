"""`calibrate --verify`: checks the installed model against the encoder, without changing it."""

from dataclasses import replace

import numpy as np

from controller.commissioning.calibration.force_pulses import identify_mechanics
from controller.commissioning.calibration.installation import CalibrationResults, ReportWriter
from controller.commissioning.calibration.operator_requests import confirm_motion
from controller.commissioning.calibration.sweep_runner import SweepRunner
from controller.commissioning.calibration.trace import CalibrationTrace
from controller.commissioning.commissioning_session import (
    CommissioningSession,
    get_encoder_mm,
    select_feedback,
)
from controller.commissioning.operator_interface import OperatorInterface
from controller.config.loader import LoadedConfig
from controller.config.position_model import load_configured_position_model
from controller.config.sidecar_files import check_sidecar_file
from controller.core.settings import AxisParameters
from controller.errors import HallservoError
from controller.service.session import AxisSession
from controller.storage.output_paths import check_output_path
from models.position.model import PositionModel
from models.position.training.assessment import (
    ModelAssessment,
    assess_model,
    evaluate_model,
    format_sensor_names,
)
from models.position.training.sweep import CalibrationSweep

_PULSE_CLEARANCE_MM = 1.0
_MIN_CLEARANCE_MM = 0.3
_TOLERANCE_SIGMAS = 2.5
_TOLERANCE_UM = 5.0
_SCALE_TOLERANCE = 1e-3


def verify_calibration(
    config: LoadedConfig,
    commissioning: CommissioningSession,
    operator: OperatorInterface,
    write_report: ReportWriter,
) -> CalibrationResults:
    settings, count_mm = config.settings, commissioning.encoder_resolution_mm
    report_path = config.model_path.with_suffix(".verify.html")
    check_output_path(report_path, ".html")
    check_sidecar_file(settings, "calibration", config.calibration_path)
    model = load_configured_position_model(settings)
    ends_mm = AxisParameters(settings.control, settings.limits, model.range_mm).travel_mm
    with commissioning.open_axis({}, model) as session:
        _require_clearance_mm(session, model)
        confirm_motion(
            session,
            operator,
            f"The motor will apply force pulses, and then sweep from {ends_mm[0]:.2f} to "
            f"{ends_mm[1]:.2f} mm, with at most {settings.limits.force_n:g} N. Ctrl-C stops it.",
        )
        clearance_mm = _require_clearance_mm(session, model)
        offset_mm = session.connection.status.position_mm - get_encoder_mm(session)
        select_feedback(session, offset_mm)
        mechanics, pulse = identify_mechanics(
            session, CalibrationTrace.get_encoder_positions, clearance_mm, count_mm
        )
        _check_polarity(model, pulse, mechanics.polarity)
        # The hard stops are unmeasured, so the model closes the loop and the encoder monitors it.
        select_feedback(session, None)
        runner = SweepRunner(session, mechanics, ends_mm)
        with operator.track_progress("Sweeping") as report_progress:
            trace = runner.record_round_trip(report_progress, fast=True)
        runner.park_stage()
    scans = trace.build_scan_series(offset_mm, mechanics.delay_s)
    scans, _ = scans.subtract_coupling(model.coupling_mt_per_n).compensate_motion(trace.period_s)
    sweep = CalibrationSweep(*scans.select_rows(), settings.simulated)
    # An incremental encoder has no absolute zero, so the median offset is removed.
    unaligned = evaluate_model(model, sweep.positions_mm, sweep.fields_mt)
    scale_error, shift_mm = 0.0, 0.0
    if unaligned.valid.sum() > 1:
        errors_mm = unaligned.errors_mm[unaligned.valid]
        scale_error = float(np.polyfit(sweep.positions_mm[unaligned.valid], errors_mm, 1)[0])
        shift_mm = float(np.median(errors_mm))
    sweep = replace(sweep, positions_mm=sweep.positions_mm + shift_mm)
    assessment = assess_model(model, sweep)
    failures = _list_failures(assessment, count_mm, scale_error)
    assessment = assessment.apply_failures(failures)
    write_report(report_path, model, sweep, assessment)
    return {
        **assessment.get_metrics(),
        "passed": not failures,
        "failures": failures,
        "simulated": settings.simulated,
        "drift": assessment.evaluation.drift_fractions[-1],
        "scale_error_ppm": 1e6 * scale_error,
        "report": report_path,
    }


def _require_clearance_mm(session: AxisSession, model: PositionModel) -> float:
    status = session.connection.status
    if not status.valid:
        raise HallservoError(
            f"The model gives no valid position: {status.problem}. Push the stage to the middle. "
            "If that does not help, check the magnet and the wiring, or run `hallservo calibrate`."
        )
    low_mm, high_mm = model.range_mm
    clearance_mm = min(status.position_mm - low_mm, high_mm - status.position_mm)
    if clearance_mm < _MIN_CLEARANCE_MM:
        raise HallservoError("The stage is at an end of the model's range. Push it to the middle.")
    return min(clearance_mm, _PULSE_CLEARANCE_MM)


def _check_polarity(model: PositionModel, pulse: CalibrationTrace, polarity: int) -> None:
    times_s, _, fields_mt = pulse.get_scans()
    moved_mm = np.interp(times_s, *pulse.get_encoder_positions())
    evaluation = evaluate_model(model, np.zeros_like(moved_mm), fields_mt)
    if evaluation.valid.mean() < 0.5:
        return  # Too few valid scans to check. The sweep reports the cause.
    # Against a reference of zero, the errors are the estimated positions.
    estimated_mm = evaluation.errors_mm[evaluation.valid]
    ratio = np.polyfit(moved_mm[evaluation.valid] - moved_mm[0], estimated_mm, 1)[0]
    if not 0.7 < ratio < 1.4:
        raise HallservoError(
            f"The model measures {ratio:.1f} mm per mm of encoder travel. Check "
            "drive.encoder_um_per_count. If the encoder was replaced, run `hallservo calibrate`."
        )
    if polarity < 0:
        raise HallservoError(
            "The motor's polarity does not match drive.reversed. If the motor was rewired, run "
            "`hallservo calibrate`."
        )


def _list_failures(assessment: ModelAssessment, count_mm: float, scale_error: float) -> list[str]:
    result, failures = assessment.evaluation, []
    noise_tolerance_um = _TOLERANCE_SIGMAS * result.reported_sigma_um
    tolerance_um = max(noise_tolerance_um, _TOLERANCE_UM, 1e3 * count_mm / 2)
    if assessment.verdict == "unusable":
        failures.append("it is unusable")
    elif result.rmse_um > tolerance_um:
        failures.append(f"its rms error exceeds {tolerance_um:.1f} µm")
    if failures and abs(scale_error) > _SCALE_TOLERANCE:
        failures.append(f"its scale differs from the encoder's by {scale_error:+.2%}")
    if result.drift_fractions[-1] >= 1:
        failures.append("the field has drifted beyond the rated drift")
    if mask := result.failed_masks[-1]:
        sensor_numbers = [bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1]
        failures.append(f"it excludes {format_sensor_names(sensor_numbers)}")
    return failures
