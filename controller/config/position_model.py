"""Loads the configured position model, and checks it against the settings."""

from controller.config.settings import Settings
from controller.config.sidecar_files import check_sidecar_file
from controller.core.settings import AxisParameters
from controller.errors import HallservoError
from controller.storage.position_model_file import read_position_model
from models.position.model import PositionModel, load_bundled_model


def load_configured_position_model(settings: Settings) -> PositionModel:
    # A model is unsafe without the limits and the polarity that were measured with it.
    check_sidecar_file(settings, "calibration", settings.files.calibration)
    path = settings.hall.model
    if path is None and settings.simulated:
        return load_bundled_model()
    if path is None or not path.exists():
        raise HallservoError(
            f"{path or 'hall.model'}: there is no position model. Create one for this rig with "
            "`hallservo calibrate`, or correct hall.model."
        )
    return read_position_model(path)


def check_position_model(model: PositionModel, settings: Settings) -> None:
    name = settings.hall.model or "the reference model"
    if model.simulated and not settings.simulated:
        raise HallservoError(
            f"{name} is a reference model of the simulated rig, and would give wrong positions on "
            "this one. Create a model of this rig with `hallservo calibrate`."
        )
    if model.channel_count != settings.hall.sensor_count and settings.hall.model is None:
        raise HallservoError(
            f"hall.chips reads {settings.hall.sensor_count} sensors, and this simulated rig has no "
            f"position model: the bundled one is for {model.channel_count}. Create one with "
            "`hallservo calibrate`."
        )
    if model.channel_count != settings.hall.sensor_count:
        raise HallservoError(
            f"{name} was trained for {model.channel_count} sensors, but hall.chips reads "
            f"{settings.hall.sensor_count}. Correct hall.chips, or run `hallservo calibrate`."
        )
    min_mm, max_mm = AxisParameters(settings.control, settings.limits, model.range_mm).travel_mm
    if not model.range_mm[0] <= min_mm < max_mm <= model.range_mm[1]:
        raise HallservoError(
            f"limits.min_mm and limits.max_mm give {min_mm:g} to {max_mm:g} mm, but {name} covers "
            f"{model.range_mm[0]:g} to {model.range_mm[1]:g} mm. Set the limits within that range."
        )
