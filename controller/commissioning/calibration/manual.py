"""`calibrate --manual`: calibration at positions that the operator reads from a micrometer."""

from dataclasses import replace

import numpy as np

from controller.commissioning.calibration import installation
from controller.commissioning.calibration.configuration import (
    load_previous_calibration,
    reject_conflicting_setting,
)
from controller.commissioning.calibration.coordinate_frame import (
    CoordinateFrame,
    PreviousCalibration,
    ZeroSource,
    compute_default_limits,
    fit_frame_to_model,
)
from controller.commissioning.calibration.files import CalibrationFiles
from controller.commissioning.calibration.force_pulses import identify_mechanics
from controller.commissioning.calibration.manual_points import (
    SweepReader,
    build_sweep,
    collect_points,
    load_saved_points,
)
from controller.commissioning.calibration.operator_requests import confirm_motion, request_push
from controller.commissioning.calibration.trace import CalibrationTrace
from controller.commissioning.commissioning_session import RAW_POLARITY, CommissioningSession
from controller.commissioning.operator_interface import OperatorInterface
from controller.config.loader import LoadedConfig
from controller.errors import HallservoError
from controller.service.session import AxisSession
from controller.storage.sweep_file import write_sweep
from models.position.model import PositionModel
from models.position.training.sweep import CalibrationSweep

_HOLDOUT_STRIDE = 5
"""One point in this many is excluded from training and used for validation."""
_PULSE_CLEARANCE_MM = 2.0
_MAX_ATTEMPTS = 3


def run_manual_calibration(
    config: LoadedConfig,
    commissioning: CommissioningSession,
    operator: OperatorInterface,
    write_report: installation.ReportWriter,
    read_sweep: SweepReader,
    zero_source: ZeroSource,
    resume: bool,
) -> installation.CalibrationResults:
    settings = config.settings
    files, previous = CalibrationFiles(config), load_previous_calibration(config)
    points = load_saved_points(files.sweep_path, read_sweep, settings.hall.sensor_count)
    if points and not resume:
        raise HallservoError(
            f"{files.sweep_path} holds {len(points)} points from a previous run. Add --resume to "
            "continue, or delete the file to start again."
        )
    if resume and not points:
        raise HallservoError(
            f"{files.sweep_path} holds no manually entered points for "
            f"{settings.hall.sensor_count} sensors. Omit --resume."
        )
    with commissioning.open_axis(RAW_POLARITY) as session:
        collect_points(session, operator, points, files.sweep_path)
    entered_sweep = build_sweep(points, settings.simulated)
    frame = _select_frame(entered_sweep, previous, zero_source)
    points = {frame.transform_position(entered_mm): scans for entered_mm, scans in points.items()}
    holdout_mm = sorted(points)[_HOLDOUT_STRIDE // 2 : -1 : _HOLDOUT_STRIDE]
    validation_points = {position_mm: points.pop(position_mm) for position_mm in holdout_mm}
    training = build_sweep(points, settings.simulated)
    validation = build_sweep(validation_points, settings.simulated)
    write_sweep(files.validation_path, validation)
    model, assessment = installation.train_and_assess(
        files, training, validation, operator, write_report
    )
    polarity_settings = _identify_polarity(commissioning, operator, model)
    # The attempt files may have been deleted while the prompts waited for the operator.
    write_sweep(files.sweep_path, entered_sweep)
    write_sweep(files.validation_path, validation)
    if not files.report_path.exists():
        write_report(files.report_path, model, training, assessment)
    for name, value in polarity_settings.items():
        reject_conflicting_setting(config, name, value)
    zero_retained = frame.source is not ZeroSource.NEW
    old_limits_mm = previous.limits_mm if zero_retained else None
    low_mm, high_mm = compute_default_limits(model.range_mm, settings, old_limits_mm)
    stops_mm = list(previous.stops_mm) if zero_retained and previous.stops_mm else None
    limits = {"min_mm": low_mm, "max_mm": high_mm, "hard_stops_mm": stops_mm}
    calibration: installation.CalibrationValues = {"drive": polarity_settings, "limits": limits}
    results = installation.install_calibration(
        config, files, model, assessment, calibration, frame.source
    )
    write_sweep(files.sweep_path, training)
    return results


def _select_frame(
    sweep: CalibrationSweep, previous: PreviousCalibration, zero_source: ZeroSource
) -> CoordinateFrame:
    if zero_source is ZeroSource.NEW or not previous.exists:
        return CoordinateFrame(1, 0.0, ZeroSource.NEW)
    frame = None
    if previous.model:
        frame = fit_frame_to_model(previous.model, sweep.positions_mm, sweep.fields_mt)
    if not frame:
        raise HallservoError(
            "The zero cannot be kept: the current model does not fit the sensor readings. The "
            "points are saved. Add `--resume --zero new` to use the positions as entered."
        )
    return frame


def _identify_polarity(
    commissioning: CommissioningSession, operator: OperatorInterface, model: PositionModel
) -> dict[str, bool]:
    """Return `reversed` and, with an encoder, `encoder_reversed`, with `model` as the reference."""
    low_mm, high_mm = model.range_mm
    unset_limits = replace(commissioning.settings.limits, min_mm=None, max_mm=None)
    with commissioning.open_axis(RAW_POLARITY | {"limits": unset_limits}, model) as session:
        operator.show_note("The last step measures the motor's polarity. Remove the micrometer.")
        for _ in range(_MAX_ATTEMPTS):
            request_push(session, operator, "middle")
            if _get_clearance_mm(session, model) > (high_mm - low_mm) / 4:
                break
        confirm_motion(
            session, operator, "The motor will apply force pulses, with less than 1 mm of travel."
        )
        if (clearance_mm := _get_clearance_mm(session, model)) < (high_mm - low_mm) / 5:
            raise HallservoError(
                "The stage is not near the middle, or has no valid position there. The points are "
                "saved: continue with --resume."
            )
        pulse_clearance_mm = min(clearance_mm, _PULSE_CLEARANCE_MM)
        mechanics, pulse = identify_mechanics(
            session, CalibrationTrace.get_estimated_positions, pulse_clearance_mm
        )
    polarity_settings = {"reversed": mechanics.polarity < 0}
    times_s, encoder_positions_mm = pulse.get_encoder_positions()
    if len(times_s):
        estimated_mm = np.interp(times_s, *pulse.get_estimated_positions())
        covariance = np.cov(encoder_positions_mm, estimated_mm)[0, 1]
        polarity_settings["encoder_reversed"] = bool(covariance < 0)
    return polarity_settings


def _get_clearance_mm(session: AxisSession, model: PositionModel) -> float:
    """Return the distance to the nearer end of `model.range_mm`, or 0 without a valid position."""
    status, (low_mm, high_mm) = session.connection.status, model.range_mm
    return status.valid * min(status.position_mm - low_mm, high_mm - status.position_mm)
