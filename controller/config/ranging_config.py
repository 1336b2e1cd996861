"""Loads the ultrasonic array's calibration, and checks it against the settings."""

from pathlib import Path

from controller.core.tasks.ranging_settings import RangingSettings, RangingTaskConfig
from controller.errors import HallservoError
from controller.storage.ranging_file import read_ranging_calibration
from controller.storage.state_files import (
    RANGING_FILE_NAME,
    RigType,
    find_state_file,
    read_file_rig,
)


def get_ranging_calibration_path(
    settings: RangingSettings, state_directory: Path | None, rig: RigType
) -> Path | None:
    """Return the file to write. A simulation never replaces one that may be a real array's."""
    path = settings.learned
    is_protected = path and read_file_rig(path) in ("hardware", "unknown")
    if path and not (is_protected and rig == "simulator"):
        return path
    return state_directory / RANGING_FILE_NAME if state_directory else None


def find_ranging_calibration(
    settings: RangingSettings, state_directory: Path | None, rig: RigType
) -> Path | None:
    """Return the file to read, or None if there is none."""
    candidates = [get_ranging_calibration_path(settings, state_directory, rig), settings.learned]
    if state_directory and not settings.learned:
        candidates.append(find_state_file(state_directory, RANGING_FILE_NAME))
    return next((path for path in candidates if path and path.exists()), None)


def load_ranging_config(
    settings: RangingSettings, state_directory: Path | None, rig: RigType
) -> RangingTaskConfig:
    """An unusable calibration file sets `error_message`, so that the axis can still run."""
    try:
        if not (
            settings.enabled and (path := find_ranging_calibration(settings, state_directory, rig))
        ):
            return RangingTaskConfig(settings)
        calibration, gains, _ = read_ranging_calibration(path)
    except (HallservoError, OSError) as error:
        return RangingTaskConfig(settings, error_message=str(error))
    if rig == "hardware" and read_file_rig(path) == "simulator":
        error_message = f"{path} is for a simulated array. Run `hallservo ultrasonic learn`."
        return RangingTaskConfig(settings, error_message=error_message)
    if (calibration.shape, calibration.floor_mm) != (settings.wiring.shape, settings.floor_mm):
        error_message = (
            f"{path} is for a {calibration.shape[0]} × {calibration.shape[1]} array at "
            f"{calibration.floor_mm:g} mm, which does not match ranging.wiring and "
            "ranging.floor_mm. Run `hallservo ultrasonic learn`."
        )
        return RangingTaskConfig(settings, error_message=error_message)
    return RangingTaskConfig(settings, calibration, gains)
