"""Loads the collision model, and checks it and the accelerometer against the settings."""

from pathlib import Path

from controller.config import budget
from controller.config.settings import Settings
from controller.core.tasks.collision_settings import CollisionTaskConfig
from controller.errors import HallservoError
from controller.storage.files import read_bounded
from models.collision.model_file import MAX_BYTES, TrainedCollisionModel, decode_model

# The FIFO must hold this many ticks of samples, so that one late tick causes no overrun.
_MIN_FIFO_TICKS = 2
# The largest relative deviation of a supported chip from its nominal sample rate.
_SAMPLE_RATE_TOLERANCE = 0.1


def load_collision_config(settings: Settings) -> CollisionTaskConfig:
    collision = settings.collision
    if collision.accelerometer_enabled:
        _check_timing(settings)
    if collision.model is None:
        return CollisionTaskConfig()
    content = read_bounded(collision.model, MAX_BYTES)
    if error_message := _find_model_mismatch(decode_model(content, str(collision.model)), settings):
        raise HallservoError(f"{collision.model} {error_message}")
    return CollisionTaskConfig(content, collision.reaction, collision.back_off_mm)


def validate_collision_settings(settings: Settings) -> list[str]:
    """Raise HallservoError for invalid settings. Return a warning for each missing file."""
    collision, warnings = settings.collision, []
    if collision.model and not collision.model.exists():
        warnings.append(
            f"collision.model: {collision.model} does not exist. `collision train` creates it."
        )
        _check_timing(settings)
    else:
        load_collision_config(settings)
    needs_device = collision.accelerometer_enabled and not settings.simulated
    if needs_device and not Path(collision.sensor.device).exists():
        warnings.append(f"{collision.sensor.device} does not exist on this machine.")
    return warnings


def _check_timing(settings: Settings) -> None:
    sensor, rate_hz = settings.collision.sensor, settings.loop.rate_hz
    min_rate_hz = _MIN_FIFO_TICKS * sensor.spec.rate_hz / sensor.spec.fifo_samples
    if rate_hz < min_rate_hz:
        raise HallservoError(
            f"loop.rate_hz is {rate_hz:g}, at which the {sensor.chip}'s FIFO would overrun. "
            f"Use at least {min_rate_hz + 0.499:.0f} Hz."
        )
    scan_utilization = budget.compute_scan_utilization(settings)
    if scan_utilization + sensor.bus_utilisation > budget.MAX_SPI_UTILIZATION:
        raise HallservoError(
            f"collision.sensor takes {sensor.bus_utilisation:.0%} of each tick and the Hall scans "
            f"{scan_utilization:.0%}. Raise collision.sensor.speed_hz, or lower loop.rate_hz."
        )


def _find_model_mismatch(trained_model: TrainedCollisionModel, settings: Settings) -> str | None:
    model, collision = trained_model.model, settings.collision
    remedy = "Train on data from `hallservo collision record` on this rig."
    if trained_model.method != collision.method:
        return (
            f"was trained for the {trained_model.method} method, but collision.method is "
            f"{collision.method}. Change collision.method, or train again."
        )
    if not trained_model.rate_known:
        return f"was trained on files without a sample rate. {remedy}"
    chip_hz = collision.sensor.spec.rate_hz
    if model.channel_count != 3 or abs(model.rate_hz / chip_hz - 1) > _SAMPLE_RATE_TOLERANCE:
        return (
            f"is for {model.channel_count} channels at {model.rate_hz:.0f} Hz, but the "
            f"{collision.sensor.chip} gives 3 at {chip_hz:.0f} Hz. {remedy}"
        )
    if model.motion_axis_count > 1:
        return (
            f"needs the motion of {model.motion_axis_count} axes, but the service provides "
            f"that of one axis. {remedy}"
        )
    return None
