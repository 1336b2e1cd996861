"""Selects and writes the gains file of `tune`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from controller.commissioning.tuning.procedure import TuningResult
from controller.config.dotted_keys import flatten_settings
from controller.config.loader import LoadedConfig, write_sidecar_config
from controller.config.sidecar_files import (
    check_sidecar_file,
    is_marked_simulated,
    read_sidecar_sections,
)
from controller.errors import HallservoError
from controller.storage.files import check_writable
from controller.storage.paths import SIMULATOR_CONFIG_PATH

SIMULATED_GAINS_PATH = Path("hallservo-sim.gains.yaml")


def resolve_gains_path(config: LoadedConfig) -> Path:
    """Return the output path. Simulated gains never go into the package or a real rig's file."""
    is_packaged = config.path.resolve() == SIMULATOR_CONFIG_PATH.resolve()
    path = SIMULATED_GAINS_PATH if is_packaged or config.simulates_hardware else config.gains_path
    for protected_path in (config.path, config.calibration_path, config.model_path):
        if path.resolve() == protected_path.resolve():
            raise HallservoError(
                f"{config.path}: files.gains would overwrite {protected_path}. Use another path."
            )
    check_sidecar_file(config.settings, "calibration", config.calibration_path)
    check_writable(path)
    if path == config.gains_path:
        check_writable(config.calibration_path)
    return path


def _write_direction(config: LoadedConfig, is_reversed: bool) -> None:
    """Update drive.reversed in the calibration file, if it holds another value or the default."""
    path = config.calibration_path
    sections = read_sidecar_sections(path)
    drive = sections.get("drive") or {}
    if drive.get("reversed", False) != is_reversed:
        sections["drive"] = drive | {"reversed": is_reversed}
        simulated = config.settings.simulated or is_marked_simulated(path)
        write_sidecar_config(path, "tune", sections, simulated)


def write_gains(path: Path, config: LoadedConfig, result: TuningResult) -> list[str]:
    """Write the gains, and return the keys that `config` overrides with different values."""
    control = asdict(result.identification.control)
    # The user declares holding_brake; tuning does not identify it.
    del control["holding_brake"]
    sections: dict[str, dict[str, Any]] = {"control": control}
    direction = {"drive": {"reversed": result.reversed}}
    if path == config.gains_path:
        _write_direction(config, result.reversed)
    elif result.reversed != config.settings.drive.reversed:
        # These gains belong to no configuration, so they have no calibration file.
        sections |= direction
    write_sidecar_config(path, "tune", sections, config.settings.simulated)
    current = flatten_settings(config.settings)
    tuned = {
        f"{section}.{name}": value
        for section, values in (sections | direction).items()
        for name, value in values.items()
    }
    overridden = [
        key for key, value in tuned.items() if key in config.explicit_keys and current[key] != value
    ]
    return overridden if path == config.gains_path else []
