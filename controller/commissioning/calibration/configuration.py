"""Loads the configuration to calibrate, and the results of its previous calibration."""

from contextlib import suppress
from pathlib import Path

from controller.commissioning.calibration.coordinate_frame import PreviousCalibration
from controller.config.loader import LoadedConfig, load_config
from controller.core.settings import AxisParameters
from controller.errors import USER_ERRORS, HallservoError
from controller.storage.files import write_atomic
from controller.storage.paths import SIMULATOR_CONFIG_PATH
from controller.storage.position_model_file import read_position_model
from models.position.model import PositionModel

_SIMULATOR_COPY_PATH = Path("calibration-sim") / SIMULATOR_CONFIG_PATH.name


def load_calibration_config(path: Path, simulate: bool) -> LoadedConfig:
    """Load `path`. The bundled configuration is copied first, to keep the package unmodified."""
    if path.resolve() == SIMULATOR_CONFIG_PATH.resolve():
        path = _SIMULATOR_COPY_PATH
        if not path.exists():
            write_atomic(path, SIMULATOR_CONFIG_PATH.read_bytes())
    config = load_config(path, simulate)
    if simulate and not load_config(path).settings.simulated and _has_real_calibration(config):
        raise HallservoError(
            f"{config.model_path} is the real rig's calibration, and --sim would replace it. Run "
            "the simulator on a copy of the configuration in another directory."
        )
    return config


def _try_read_model(config: LoadedConfig) -> PositionModel | None:
    with suppress(*USER_ERRORS):
        return read_position_model(config.model_path)
    return None


def _has_real_calibration(config: LoadedConfig) -> bool:
    model = _try_read_model(config)
    files_exist = config.model_path.exists() or config.calibration_path.exists()
    return not model.simulated if model else files_exist


def load_previous_calibration(config: LoadedConfig) -> PreviousCalibration:
    settings, model = config.settings, _try_read_model(config)
    stops_mm = settings.limits.hard_stops_mm
    simulated_only = model and model.simulated and not settings.simulated
    if simulated_only or not (config.model_path.exists() or stops_mm):
        return PreviousCalibration()
    range_mm = model.range_mm if model else None
    return PreviousCalibration(
        exists=True,
        model=model if model and model.channel_count == settings.hall.sensor_count else None,
        stops_mm=stops_mm,
        limits_mm=AxisParameters(settings.control, settings.limits, range_mm).travel_mm,
        encoder_reversed=settings.drive.encoder_reversed,
    )


def reject_conflicting_setting(config: LoadedConfig, name: str, measured: bool) -> None:
    """Reject an explicit `drive.<name>` that differs from `measured`: it would take precedence."""
    if f"drive.{name}" in config.explicit_keys and getattr(config.settings.drive, name) != measured:
        raise HallservoError(
            f"{config.path}: drive.{name} is {str(not measured).lower()}, but the measured value "
            f"is {str(measured).lower()}. Remove that line, and calibrate again."
        )
