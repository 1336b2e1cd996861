"""Checks that the position model matches the configuration and the sensor readings."""

from collections.abc import Iterator

from controller.commissioning.diagnostics.position_probe import probe_position
from controller.config.position_model import check_position_model, load_configured_position_model
from controller.config.settings import Settings
from controller.errors import USER_ERRORS
from controller.realtime.backend import Backend
from models.position.estimation.estimator import PositionMeasurement
from models.position.model import PositionModel
from tools.doctor.check_result import CheckResult
from tools.doctor.sensor_checks import list_channel_names

_CALIBRATE_REMEDY = "`hallservo calibrate`"


def check_model_file(settings: Settings) -> tuple[CheckResult, PositionModel | None]:
    path = settings.hall.model
    if path and not path.exists():
        return CheckResult("model", "warn", f"{path} does not exist yet.", _CALIBRATE_REMEDY), None
    try:
        model = load_configured_position_model(settings)
        check_position_model(model, settings)
    except USER_ERRORS as error:
        return CheckResult("model", "fail", str(error)), None
    low_mm, high_mm = model.range_mm
    message = f"{path or 'The reference model'} covers {low_mm:.2f} to {high_mm:.2f} mm."
    return CheckResult("model", "ok", message), model


def check_position(
    settings: Settings, model: PositionModel, backend: Backend
) -> Iterator[CheckResult]:
    measurement, swapped_channels, last_scan_error = probe_position(settings, model, backend)
    channels = list_channel_names(settings.hall)
    if measurement is None:
        yield CheckResult("position", "fail", f"{last_scan_error}.", "Check for a loose wire.")
    elif swapped_channels:
        first, second = swapped_channels
        message = f"The wires of sensors {first + 1} and {second + 1} are swapped."
        remedy = f"Swap {channels[first]} and {channels[second]}."
        yield CheckResult("position", "fail", message, remedy)
    elif not measurement.valid:
        remedy = (
            "Push the stage to the middle, and compare the sensors' order in `hallservo sensors`. "
            f"If the magnet or the sensors were moved or turned, run {_CALIBRATE_REMEDY}."
        )
        message = f"The position is invalid: {measurement.error_message}."
        yield CheckResult("position", "fail", message, remedy)
    else:
        yield from _check_valid_measurement(measurement, channels)


def _check_valid_measurement(
    measurement: PositionMeasurement, channels: list[str]
) -> Iterator[CheckResult]:
    for index, channel in enumerate(channels):
        if measurement.failed_mask >> index & 1:
            message = f"Sensor {index + 1} disagrees with the model, and is excluded."
            remedy = f"Check its wire to {channel}. If it was replaced, run {_CALIBRATE_REMEDY}."
            yield CheckResult("position", "fail", message, remedy)
    message = (
        f"{measurement.position_mm:.3f} mm ± {1e3 * measurement.sigma_mm:.1f} µm, with "
        f"{measurement.drift_fraction:.0%} of the drift that the model can reject."
    )
    if measurement.drift_fraction >= 1:
        yield CheckResult("position", "warn", message, _CALIBRATE_REMEDY)
    else:
        yield CheckResult("position", "ok", message)
