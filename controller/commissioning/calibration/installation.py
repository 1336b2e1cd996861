"""The final steps of a calibration: train a model, assess it and install it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from controller.commissioning.calibration.coordinate_frame import ZeroSource
from controller.commissioning.calibration.files import CalibrationFiles
from controller.commissioning.operator_interface import OperatorInterface
from controller.config.dotted_keys import apply_overrides
from controller.config.loader import LoadedConfig
from controller.config.position_model import check_position_model
from controller.errors import HallservoError
from models.errors import DataError
from models.position.model import PositionModel
from models.position.training.assessment import ModelAssessment, assess_model
from models.position.training.sweep import CalibrationSweep
from models.position.training.trainer import train_from_sweep

CalibrationResults = dict[str, Any]
CalibrationValues = dict[str, dict[str, Any]]
ReportWriter = Callable[[Path, PositionModel, CalibrationSweep, ModelAssessment], None]
"""Writes the HTML report on a model, a sweep and an assessment to a path."""


def train_and_assess(
    files: CalibrationFiles,
    sweep: CalibrationSweep,
    validation: CalibrationSweep,
    operator: OperatorInterface,
    write_report: ReportWriter,
) -> tuple[PositionModel, ModelAssessment]:
    """Raise HallservoError if the model is unusable. The caller has already saved both sweeps."""
    retention_message = f"The installed model is unchanged, and the sweep is in {files.sweep_path}."
    try:
        with operator.track_progress("Training") as report_progress:
            model = train_from_sweep(sweep, report_progress=report_progress)
        assessment = assess_model(model, validation)
        write_report(files.report_path, model, sweep, assessment)
    except DataError as error:
        raise HallservoError(f"Training failed: {error} {retention_message}") from None
    except KeyboardInterrupt:
        raise HallservoError(f"Interrupted. {retention_message}") from None
    if assessment.verdict == "unusable":
        error_summary = format_error_summary(assessment.get_metrics())
        summary = f"The new model is unusable: {error_summary} See {files.report_path}."
        raise HallservoError("\n".join([summary, *assessment.advice, retention_message]))
    return model, assessment


def install_calibration(
    config: LoadedConfig,
    files: CalibrationFiles,
    model: PositionModel,
    assessment: ModelAssessment,
    calibration: CalibrationValues,
    zero_source: ZeroSource,
) -> CalibrationResults:
    overrides = {
        key: value
        for section, values in calibration.items()
        for name, value in values.items()
        if (key := f"{section}.{name}") not in config.explicit_keys
    }
    settings = apply_overrides(config.settings, overrides)
    try:
        check_position_model(model, settings)
    except HallservoError as error:
        raise HallservoError(f"The new model was not installed: {error}") from None
    files.install_model(model, calibration, same_zero=zero_source is not ZeroSource.NEW)
    return {
        **assessment.get_metrics(),
        "simulated": model.simulated,
        "config": config.path,
        "model": files.model_path,
        "calibration": files.calibration_path,
        "sweep": files.sweep_path,
        "report": files.report_path,
        "zero": zero_source,
        "range_mm": model.range_mm,
        "limits_mm": (settings.limits.min_mm, settings.limits.max_mm),
        "motor_reversed": settings.drive.reversed,
        "encoder_reversed": settings.drive.encoder_reversed,
        "noise_mt": assessment.noise_mt,
        "coupling_mt_per_n": model.coupling_mt_per_n,
    }


def format_error_summary(results: CalibrationResults) -> str:
    if not results["valid_percent"]:
        return "no scan of the validation sweep is valid."
    return (
        f"{results['rmse_um']:.2f} µm rms per scan on the validation sweep, with "
        f"{results['valid_percent']:.1f}% of the scans valid."
    )
